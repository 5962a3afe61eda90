"""
Choosing k with a proven elbow
==============================

An elbow plot shows what an optimizer found, so one unlucky fit can add a bend or hide one.
``kmeans_path`` brackets the true optimum at each k.
"""

# %%
import matplotlib.pyplot as plt
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from skcertclust import KMeansPathDisplay, kmeans_path

centers = [(0, 0), (7, 1), (15, 0), (2, 8), (10, 9), (17, 7)]
X, _ = make_blobs([200, 40, 120, 60, 150, 30], centers=centers, random_state=0)
path = kmeans_path(X, range(1, 11), random_state=0)
table = pd.DataFrame(path).set_index("n_clusters").drop(columns="estimator")
print(table.to_string(float_format="{:.5g}".format))

# %%
# On the left, single runs of Lloyd's algorithm bend in different places. The band of the proven
# curve is thinner than its line, so its bend belongs to the data. On the right are two estimates,
# without proof, of how distinct the clusters are and how well they survive resampling.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
for seed in range(5):
    costs = [
        KMeans(k, init="random", n_init=1, random_state=seed).fit(X).inertia_ for k in table.index
    ]
    left.plot(table.index, costs, color="0.75", label=None if seed else "runs from random starts")
KMeansPathDisplay(path).plot(left, score_ax=right)
left.set_yscale("log")
plt.show()

# %%
# Each k comes with its fitted estimator, so there is nothing to refit.
best = path.estimator[table.silhouette.argmax()]
print(best.n_clusters, "clusters:", best.certificate_)
