"""
How good is a Leiden partition?
===============================

Louvain and Leiden search for communities of high modularity. Each seed can give another partition,
and neither says how much better the best one is. A certificate does.
"""

# %%
# A graph with six planted communities, and a partition from each of 30 seeds. Partitions from
# igraph or leidenalg are certified in the same way.
import matplotlib.pyplot as plt
import networkx as nx
import numpy as np

from skcertclust import SDPCorrelationClustering, certify_correlation

graph = nx.random_partition_graph([20, 18, 16, 14, 12, 10], 0.3, 0.025, seed=2)
partitions = [
    nx.community.leiden_communities(graph, metric="modularity", seed=seed) for seed in range(30)
]
modularities = [nx.community.modularity(graph, partition) for partition in partitions]

# %%
# Certify a typical run. The second number is proven: no partition of this graph exceeds it.
typical = partitions[np.argsort(modularities)[len(partitions) // 2]]
certificate = certify_correlation(graph, typical, threshold="modularity", random_state=0)
modularity, upper_bound = certificate.modularity_bounds
print(f"Modularity {modularity:.4f}, upper bound {upper_bound:.4f}: {certificate.stop_reason}")

# %%
# The estimator searches and proves in one call.
model = SDPCorrelationClustering("precomputed", threshold="modularity", random_state=0)
print(model.fit(graph).certificate_)

_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
positions = nx.spring_layout(graph, seed=0)
colors = plt.get_cmap("tab10")(model.labels_)
nx.draw(graph, positions, left, node_color=colors, node_size=45, edge_color="0.8")
left.set_title(f"The estimator's {model.n_clusters_} communities")
right.plot(sorted(modularities), "o", color="0.5", label="Leiden")
right.axhline(model.certificate_.modularity_bounds[1], label="Proven upper bound")
right.set(xlabel="Run, by modularity", ylabel="Modularity")
right.legend(loc="lower right")
plt.show()
