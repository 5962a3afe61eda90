"""
k-means on stochastic balls
===========================

Iguchi, Mixon, Peterson and Villar ("Probably certifiably correct k-means clustering",
arXiv:1509.07983) draw points from :math:`k` unit balls in :math:`m` dimensions, with centers
:math:`\\Delta` apart. They give a closed-form certificate for the planted clustering, which holds
with a probability that tends to 1 with the number of points once
:math:`\\Delta > 2 + k^2/m`, for equidistant centers. An earlier certificate, by Awasthi and others,
needs :math:`\\Delta > 2\\sqrt{2}\\,(1 + 1/\\sqrt{m})`.
"""

# %%
# Where the planted clustering is certified
# -----------------------------------------
# Each cell is the fraction of draws of two balls whose planted labels are proved optimal within
# 0.01%. Both theorems are sufficient conditions, and the closed form works well below them. Under
# :math:`\Delta = 2` the balls overlap, and in few dimensions the planted labels are then seldom
# optimal at all. In many dimensions hardly a point lies in the overlap.
import os
import time

import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import adjusted_rand_score

from skcertclust import CertifiedKMeans, certify_kmeans
from skcertclust.datasets import make_stochastic_balls

FULL = os.environ.get("SKCERTCLUST_FULL") == "1"
seeds, n_points, effort = (range(20), 400, 1.0) if FULL else (range(4), 100, 0.1)
dimensions = 2 ** np.arange(1, 7)
separations = np.linspace(1.25, 5.0, 31 if FULL else 16)


def measure_certified_fraction(method, m, separation):
    draws = (make_stochastic_balls(n_points, m, 2, separation, random_state=s) for s in seeds)
    options = {"method": method, "effort": 0 if method == "closed-form" else effort}
    return np.mean([certify_kmeans(X, y, **options, random_state=0).is_optimal for X, y in draws])


figure, axes = plt.subplots(1, 3, figsize=(9, 4), sharey=True, layout="constrained")
m = np.geomspace(2**0.5, 2**6.5)
for ax, method in zip(axes, ("closed-form", "sdp", "auto")):
    fractions = [
        [measure_certified_fraction(method, d, s) for d in dimensions] for s in separations
    ]
    cells = ax.pcolormesh(np.log2(dimensions), separations, fractions, cmap="Blues", vmin=0, vmax=1)
    curves = [
        *ax.plot(np.log2(m), 2 + 4 / m, "C1", label=r"$2 + k^2/m$"),
        *ax.plot(np.log2(m), 8**0.5 * (1 + m**-0.5), "C1--", label=r"$2\sqrt{2}(1 + 1/\sqrt{m})$"),
    ]
    ax.set_xticks(np.log2(dimensions), dimensions)
    ax.set(title=f'method="{method}"', xlabel="Dimension $m$", ylim=separations[[0, -1]])
axes[0].set_ylabel(r"Separation $\Delta$")
figure.colorbar(cells, label="Fraction of draws certified")
_ = figure.legend(handles=curves, loc="outside lower center", ncols=2)

# %%
# Time against the number of points
# ---------------------------------
# The paper's test is randomized and quasilinear. The closed form here is deterministic, and takes
# two passes over the rows. The balls are in six dimensions at :math:`\Delta = 2.3`, and the times
# are those of the machine that built this page. A cross would mark a draw that was not certified.
largest_power = {"closed-form": 20 if FULL else 18, "sdp": 11 if FULL else 10}
sizes = {method: 2 ** np.arange(4, power + 1) for method, power in largest_power.items()}
sizes["cvxpy"] = np.array([16, 24, 32, 48, 64, 80] if FULL else [16, 24, 32, 48])


def time_certification(method, n):
    X, y = make_stochastic_balls(n, 6, 2, 2.3, random_state=0)
    start_time = time.process_time()
    certificate = certify_kmeans(X, y, method=method, effort=np.inf, random_state=0)
    return time.process_time() - start_time, certificate.is_optimal


_, ax = plt.subplots(layout="constrained")
for method, ns in sizes.items():
    time_certification(method, 16)  # imports and compilation are not what is being timed
    seconds, is_certified = np.array([time_certification(method, n) for n in ns]).T
    ax.loglog(ns, seconds, "o-", label=f'method="{method}"')
    ax.loglog(ns[is_certified == 0], seconds[is_certified == 0], "kx", markersize=12)
ax.set(xlabel="Number of points", ylabel="CPU seconds to certify")
_ = ax.legend()

# %%
# Disjoint is not enough
# ----------------------
# Two unit circles at :math:`\Delta = 2.08` do not touch, and yet k-means does better by cutting
# into one of them. So no method can certify the planted clustering. We prove another one optimal.
X, y = make_stochastic_balls(2000, 2, 2, 2.08, surface=True, random_state=0)
planted = certify_kmeans(X, y, random_state=0)
best = CertifiedKMeans(2, random_state=0).fit(X)
print("planted:", planted)
print("best:   ", best.certificate_)

_, axes = plt.subplots(1, 2, figsize=(9, 2.9), sharey=True, layout="constrained")
for ax, name, certificate in zip(axes, ("Planted", "Optimal"), (planted, best.certificate_)):
    ax.scatter(*X.T, c=np.array(["C0", "C1"])[certificate.labels], s=4)
    ax.set(title=f"{name}: cost {certificate.objective:.1f}", xlabel="$x_1$", aspect="equal")
_ = axes[0].set_ylabel("$x_2$")

# %%
# Balls with outliers
# -------------------
# The theorems assume that every point comes from a ball. Here 300 do, and others are scattered
# around them. The closed form depends on the point that is nearest to a boundary, so a few outliers
# defeat it. ``"auto"`` still proves an optimum, and that optimum still keeps the balls apart.
counts = [0, 2, 5, 10, 20, 40]
outcomes = np.zeros((len(counts), 3))
for row, count in enumerate(counts):
    for seed in seeds:
        X, y = make_stochastic_balls(300, 4, 3, 4.0, random_state=seed)
        outliers = np.random.default_rng(seed).uniform(X.min(0) - 2, X.max(0) + 2, (count, 4))
        closed_form, auto = (
            CertifiedKMeans(3, method=method, effort=effort, random_state=0).fit(np.r_[X, outliers])
            for method in ("closed-form", "auto")
        )
        outcomes[row] += [
            closed_form.certificate_.is_optimal,
            auto.certificate_.is_optimal,
            adjusted_rand_score(y, auto.labels_[: len(y)]) == 1,
        ]

_, ax = plt.subplots(figsize=(6.4, 3.8), layout="constrained")
labels = ['certified by "closed-form"', 'certified by "auto"', "balls recovered exactly"]
for fractions, style, label in zip(outcomes.T / len(seeds), ("o-", "s-", "kx:"), labels):
    ax.plot(counts, fractions, style, label=label)
ax.set(xlabel="Number of outliers", ylabel="Fraction of draws")
ax.legend()
plt.show()
