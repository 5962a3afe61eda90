"""
Correlation clustering with noisy input
=======================================

Mathieu and Schudy ("Correlation clustering with noisy input", SODA 2010) plant a clustering of
:math:`n` objects, and corrupt each "same or different" judgment with probability :math:`p`. They
show that a semidefinite relaxation recovers the clustering exactly if every cluster has at least
:math:`c\\sqrt{n}` objects, for a constant :math:`c`, even when an adversary answers for the
corrupted pairs.

Below, a draw is *recovered* when the fit returns exactly the planted clustering, and *proved* when
a certificate also shows that no clustering costs less. What can be proved depends on the budget,
which the reduced sweep keeps small.
"""

# %%
# Recovery against cluster size and noise
# ---------------------------------------
# Random noise reverses every corrupted pair. Our adversary follows a second clustering, so its
# errors are fewer, but consistent with each other. It is not the worst possible adversary.
import os

import cvxpy
import matplotlib.pyplot as plt
import numpy as np
from sklearn.metrics import adjusted_rand_score

from skcertclust import SDPCorrelationClustering, certify_correlation
from skcertclust.datasets import make_noisy_correlation

FULL = os.environ.get("SKCERTCLUST_FULL") == "1"
seeds, n, effort = (range(20), 576, 1.0) if FULL else (range(3), 256, 0.15)
NOISES = {"flip": "Random noise", "adversary": "Adversarial noise"}


def fit(S, effort, threshold=0):
    model = SDPCorrelationClustering("precomputed", threshold=threshold, gap_tol=0)
    return model.set_params(effort=effort, random_state=0).fit(S)


def measure_recovery(n_clusters, p, noise):
    counts = np.zeros(2)
    for seed in seeds:
        sizes = [n // n_clusters] * n_clusters
        S, y = make_noisy_correlation(sizes, p, noise=noise, random_state=seed)
        model = fit(S, effort / 5)  # finding the clustering takes less than proving it
        if adjusted_rand_score(y, model.labels_) == 1:
            certificate = model.certificate_
            if not certificate.is_optimal:
                certificate = certify_correlation(S, y, method="sdp", effort=effort, random_state=0)
            counts += [1, certificate.gap == 0]
    return counts / len(seeds)


def plot_recovery(x, xlabel, series):
    """``series`` gives each curve's name the (n_clusters, p) of its points."""
    figure, axes = plt.subplots(
        2, 2, figsize=(9, 5), sharex=True, sharey=True, layout="constrained"
    )
    for column, (noise, title) in zip(axes.T, NOISES.items()):
        for (name, points), style in zip(series.items(), ("o-", "s--", "x:")):
            fractions = np.array([measure_recovery(*point, noise) for point in points])
            for ax, fraction in zip(column, fractions.T):
                ax.plot(x, fraction, style, label=name, fillstyle="none")
        column[0].set_title(title)
        column[1].set_xlabel(xlabel)
    axes[0, 0].set_ylabel("Fraction recovered")
    axes[1, 0].set_ylabel("Fraction proved")
    figure.legend(handles=axes[0, 0].lines, loc="outside lower center", ncols=3)


counts = np.array([32, 16, 8, 4, 2])
rates = {"0.1": 0.1, "0.2": 0.2, "1/3": 1 / 3}
series = {f"p = {name}": [(k, p) for k in counts] for name, p in rates.items()}
plot_recovery(n / counts / n**0.5, r"Cluster size / $\sqrt{n}$", series)

# %%
# The same, with the size held and :math:`p` raised to 1/3.
ps = np.linspace(1 / 15, 1 / 3, 9 if FULL else 5)
series = {rf"size {n**0.5 / k:g}$\sqrt{{n}}$": [(k, p) for p in ps] for k in (8, 4, 2)}
plot_recovery(ps, "Probability $p$ that a pair is corrupted", series)

# %%
# The relaxed matrix
# ------------------
# The relaxation looks for a positive semidefinite matrix with a unit diagonal and no negative
# entry, in place of the 0/1 matrix of a clustering. cvxpy solves it here, apart from this package.
# Under light noise its answer is the planted matrix itself. Under heavy noise it is fractional, and
# its value falls short of the bound that our cuts and branching prove.
figure, axes = plt.subplots(2, 3, figsize=(9, 6), sharex=True, sharey=True, layout="constrained")
for column, (name, p) in zip(axes.T, rates.items()):
    S, _ = make_noisy_correlation([18, 15, 12], p, shuffle=False, random_state=0)
    A = cvxpy.Variable(S.shape, PSD=True)
    cost = (S.clip(min=0).sum() - cvxpy.sum(cvxpy.multiply(S, A))) / 2
    relaxation = cvxpy.Problem(cvxpy.Minimize(cost), [cvxpy.diag(A) == 1, A >= 0])
    value = relaxation.solve(cvxpy.SCS, eps=1e-6)
    model = SDPCorrelationClustering("precomputed", method="sdp", random_state=0).fit(S)
    bound, objective = model.certificate_.lower_bound, model.certificate_.objective
    print(f"p = {name}: relaxation {value:.1f}, our bound {bound:g}, our clustering {objective:g}")
    column[0].imshow(S > 0, cmap="Blues")
    image = column[1].imshow(A.value, cmap="Blues", vmin=0, vmax=1)
    column[0].set_title(f"Input, p = {name}")
    column[1].set(title="Relaxed matrix", xlabel="Object")
for ax in axes[:, 0]:
    ax.set_ylabel("Object")
_ = figure.colorbar(image, ax=axes, label='1 is "same"', shrink=0.6)

# %%
# Beyond the theorem
# ------------------
# The paper leaves two questions open. Can a large cluster be recovered when the other objects are
# singletons? And can the size go below :math:`\sqrt{n}`? The second is tied to finding a clique
# planted in a random graph, for which no polynomial method is known at such sizes. For cliques we
# set the threshold to 0.9, so that a missing edge outweighs nine present ones.
#
# The search finds both, at sizes near :math:`\sqrt{n}`. That settles neither question: :math:`n` is
# small, and the gaps stay open, since an optimum must also fit the noise among the other objects.
size_ratios = np.array([0.4, 0.7, 1.0, 1.5, 2.5])
n_objects = 400 if FULL else 150


def fit_cluster_among_singletons(size, seed):
    S, y = make_noisy_correlation([size] + [1] * (n_objects - size), 0.1, random_state=seed)
    return fit(S, effort / 2), y == 0


def fit_planted_clique(size, seed):
    rng = np.random.default_rng(seed)
    edges = np.triu(rng.random((n_objects, n_objects)) < 0.5, 1)
    members = rng.permutation(n_objects) < size
    return fit(
        (edges | edges.T | np.outer(members, members)).astype(float), effort / 2, 0.9
    ), members


experiments = {
    "One cluster among singletons, p = 0.1": fit_cluster_among_singletons,
    "Planted clique": fit_planted_clique,
}
figure, axes = plt.subplots(1, 2, figsize=(9, 3.8), sharey=True, layout="constrained")
for ax, (title, experiment) in zip(axes, experiments.items()):
    sizes = np.round(size_ratios * n_objects**0.5).astype(int)
    results = np.zeros((len(sizes), 2))
    for row, size in enumerate(sizes):
        for model, members in (experiment(size, seed) for seed in seeds):
            is_found = np.array_equal(model.labels_ == model.labels_[members][0], members)
            results[row] += np.array([is_found, model.certificate_.gap]) / len(seeds)
    ax.plot(sizes / n_objects**0.5, results, "o-", label=["fraction recovered exactly", "mean gap"])
    ax.set(title=title, xlabel=r"Planted size / $\sqrt{n}$")
axes[0].set_ylabel("Fraction")
figure.legend(handles=axes[0].lines, loc="outside lower center", ncols=2)
plt.show()
