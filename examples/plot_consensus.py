"""
A consensus of several clusterings
==================================

Given many clusterings of the same rows, which one clustering disagrees with them least? Count a
disagreement for each input and each pair that it treats differently. The minimizer, called the
median partition, is the correlation clustering of the inputs' votes.
"""

# %%
# Each input sees a random part of the pixels of some handwritten digits, and has its own k.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from skcertclust import SDPCorrelationClustering

X, digits = load_digits(n_class=6, return_X_y=True)
X, digits = X[:300], digits[:300]
rng = np.random.default_rng(0)
inputs = [
    KMeans(rng.integers(4, 9), random_state=seed).fit_predict(X[:, rng.permutation(64)[:24]])
    for seed in range(25)
]

# %%
# A pair's weight is its votes for "same" minus its votes for "different". The weights are
# integers, so the bound can be rounded up, and ``gap_tol=0`` can be met exactly.
votes = sum(np.where(labels[:, None] == labels, 1, -1) for labels in inputs)
consensus = SDPCorrelationClustering("precomputed", gap_tol=0, random_state=0).fit(votes)
print(consensus.n_clusters_, "clusters:", consensus.certificate_)

# %%
# The proof is about agreement with the inputs. Here the consensus also follows the digits better
# than most of them do, which no certificate could promise.
_, (left, right) = plt.subplots(1, 2, figsize=(9, 3.8), layout="constrained")
order = np.argsort(consensus.labels_, kind="stable")
image = left.imshow(votes[np.ix_(order, order)], cmap="RdBu", vmin=-25, vmax=25)
left.set(xlabel="Rows, by consensus cluster", ylabel="Rows, by consensus cluster")
plt.colorbar(image, label='Net votes for "same"')
right.hist([adjusted_rand_score(digits, labels) for labels in inputs], color="0.7", label="inputs")
right.axvline(adjusted_rand_score(digits, consensus.labels_), linewidth=3, label="consensus")
right.set(xlabel="Adjusted Rand index against the digits", ylabel="Clusterings")
right.locator_params(axis="y", integer=True)
right.legend()
plt.show()
