"""
Territories of equal demand
===========================

k-means gives a dense town one large cluster, and the countryside a small one. With `sample_weight`,
`size_min` and `size_max` even out the demand, and links add rules about single customers. The
certificates show what each constraint costs.
"""

# %%
# 300 customers in a town, two villages and the countryside, to be divided among four drivers.
import matplotlib.pyplot as plt
import numpy as np

from skcertclust import CertifiedKMeans, links_from_pairs

rng = np.random.default_rng(0)
X = np.vstack(
    [
        rng.normal([0, 0], 0.7, size=(140, 2)),
        rng.normal([5, 2], 1.0, size=(70, 2)),
        rng.normal([1, 5], 1.0, size=(50, 2)),
        rng.uniform([-3, -3], [8, 7], size=(40, 2)),
    ]
)
demand = np.ceil(rng.lognormal(2.0, 0.7, size=len(X)))

# %%
# Each driver gets 24 to 26% of the demand. The three shops of a chain keep one driver, and two
# competitors in the same village must have different ones.
chain, competitors = [5, 150, 220], [160, 161]
links = {
    "must_link": np.where(np.isin(np.arange(len(X)), chain), "chain", None),
    "cannot_link": links_from_pairs(competitors[:1], competitors[1:], ids=range(len(X))),
}
limits = {"size_min": 0.24, "size_max": 0.26}
models = {
    "No constraints": CertifiedKMeans(4, random_state=0).fit(X, sample_weight=demand),
    "Equal demand": CertifiedKMeans(4, random_state=0, **limits).fit(X, sample_weight=demand),
    "With links": CertifiedKMeans(4, random_state=0, **limits).fit(X, None, demand, **links),
}
for model in models.values():
    print(model.certificate_)

# %%
# Each bound holds among the clusterings that satisfy its constraints. So most of the increase in
# cost is due to them, and no better search could avoid it.
free, limited, _ = (model.certificate_ for model in models.values())
print(f"The limits add at least {limited.lower_bound / free.objective - 1:.0%} to the cost.")

_, axes = plt.subplots(1, 3, figsize=(11, 4), layout="constrained", sharey=True)
for ax, (title, model) in zip(axes, models.items()):
    colors = plt.get_cmap("tab10")(model.labels_)
    ax.scatter(*X.T, color=colors, s=1.5 * demand, linewidths=0)
    shares = np.bincount(model.labels_, demand) / demand.sum()
    for center, share in zip(model.cluster_centers_, shares):
        box = {"boxstyle": "round", "facecolor": "white", "alpha": 0.85}
        ax.text(*center, f"{share:.0%}", ha="center", va="center", bbox=box, fontsize=8)
    ax.set(title=f"{title}: cost {model.inertia_:,.0f}", aspect="equal")
for rows, marker, label in ((chain, "s", "chain"), (competitors, "^", "competitors")):
    ax.scatter(
        *X[rows].T, 70, colors[rows], marker=marker, edgecolors="black", label=label, zorder=4
    )
ax.legend(loc="lower right")
plt.show()
