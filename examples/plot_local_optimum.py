"""
Catching a local optimum
========================

``KMeans`` runs once by default, and says nothing when that run goes wrong. A certificate shows
that it did, and ``CertifiedKMeans`` repairs it from the very same centers.
"""

# %%
# Twenty-five blobs on a grid leave no doubt about the answer. Still, some seeds miss it.
import matplotlib.pyplot as plt
import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from skcertclust import CertificateDisplay, CertifiedKMeans, certify_kmeans

grid = [(x, y) for x in range(5) for y in range(5)]
X, _ = make_blobs(1500, centers=grid, cluster_std=0.13, random_state=0)
runs = [KMeans(25, random_state=seed).fit(X) for seed in range(20)]
worst_run = max(runs, key=lambda run: run.inertia_)

certificate = certify_kmeans(X, centers=worst_run.cluster_centers_, random_state=0)
print(certificate)
print("Why the work stopped:", certificate.stop_reason)
print(f"The best clustering found costs {certificate.best_objective:.1f}.")

# %%
# An open gap could be the fault of a weak bound. The reason ``"suboptimal"`` rules that out: a
# better clustering was found. It is in ``best_labels``, and fitting the estimator finds it too.
repaired = CertifiedKMeans(25, init=worst_run.cluster_centers_, random_state=0).fit(X)
print(repaired.certificate_)
excess = np.array([run.inertia_ for run in runs]) / repaired.inertia_ - 1
print(f"{(excess > 0.01).sum()} of {len(runs)} runs of KMeans were over 1% above the optimum.")

_, axes = plt.subplots(1, 2, figsize=(8, 4.2), sharey=True, layout="constrained")
for ax, model in zip(axes, (worst_run, repaired)):
    ax.scatter(*X.T, c=model.labels_, cmap="tab20", s=6)
    ax.scatter(*model.cluster_centers_.T, c="black", marker="x")
    ax.set(title=f"{type(model).__name__}: inertia {model.inertia_:.1f}", xlabel="Feature 1")
_ = axes[0].set_ylabel("Feature 2")

# %%
# The fit first lowers the cost, and then raises the bound to meet it.
CertificateDisplay.from_estimator(repaired)
plt.show()
