"""Look for inputs on which a default fit gives a needlessly wide gap.

python benchmarks/sweep.py --seed 0              # 60 k-means inputs, and 20 graphs and affinities
python benchmarks/sweep.py --seed 0 --only 3 17  # some of them

Sizes are drawn on logarithmic scales. Where the default gap exceeds 1%, the forced methods run with
the same work. The exit status is 1 if one of them halves the gap, or if a k-means gap without size
limits exceeds 15% for k up to 30.
"""

import argparse
import sys
import time
from typing import NamedTuple
from unittest import mock

import numpy as np
from scipy import sparse
from sklearn import preprocessing
from sklearn.base import clone

from skcertclust import CertifiedKMeans, SDPCorrelationClustering
from skcertclust.solvers import loop

N_KMEANS_INPUTS, N_GRAPHS = 60, 20

DISTRIBUTIONS = ("gaussian", "lognormal", "student", "one-hot", "sparse")
GRAPH_KINDS = ("modularity", "rbf", "signed", "nearest_neighbors")

MIN_COMPARED_GAP, MAX_GAP_RATIO, MAX_KMEANS_GAP, MAX_BOUNDED_K = 0.01, 2.0, 0.15, 30


class Input(NamedTuple):
    name: str
    X: object
    model: object


class Result(NamedTuple):
    index: int
    name: str
    gap: float
    forced_gap: float
    work: float
    seconds: float
    method: str
    has_failed: bool

    def __str__(self):
        return (
            f"{self.index:2} {self.name:58} gap {self.gap:7.2%}  forced {self.forced_gap:7.2%}  "
            f"work {self.work:5.1f}  {self.seconds:5.1f} s  {self.method}"
            + "  FAILED"
            * self.has_failed
        )


def draw_integer(rng, low, high):
    return round(low * (high / low) ** rng.random())


def draw_samples(rng, distribution, n_samples, n_features, n_components):
    """A mixture with unequal sizes, whose variance decays over the features by a power law."""
    components = rng.choice(n_components, n_samples, p=rng.dirichlet(np.full(n_components, 2.0)))
    if distribution == "sparse":
        n_words = 10 * n_features
        ranks = (n_words ** rng.random((n_samples, 12))).astype(int) - 1
        ranks[:, ::2] += rng.integers(n_words, size=n_components)[components, None]
        indices = np.repeat(np.arange(n_samples), 12), ranks.ravel() % n_words
        return preprocessing.normalize(sparse.csr_array((np.ones(ranks.size), indices)))
    scales = np.arange(1, n_features + 1) ** -rng.uniform(0.0, 1.0)
    means = rng.uniform(0.3, 2.0) * rng.normal(size=(n_components, n_features))[components]
    noise = rng.normal(size=means.shape)
    if distribution == "student":
        noise /= np.sqrt(rng.chisquare(3, (n_samples, 1)) / 3)
    if distribution == "lognormal":
        return scales * np.exp(0.7 * (means + noise))
    if distribution == "one-hot":
        levels = np.digitize((means + noise)[:, : max(n_features // 4, 2)], [-1.0, 0.0, 1.0])
        return np.eye(4)[levels].reshape(n_samples, -1)
    return scales * (means + noise)


def draw_kmeans_input(rng, distribution):
    n_samples, n_features = draw_integer(rng, 300, 100_000), draw_integer(rng, 2, 500)
    k = draw_integer(rng, 2, 100)
    X = draw_samples(rng, distribution, n_samples, n_features, draw_integer(rng, 1, 30))
    traits, limits = [], {}
    if rng.random() < 0.25 and not sparse.issparse(X):
        traits.append("outliers")
        X[: draw_integer(rng, 1, n_samples / 100)] *= draw_integer(rng, 5, 100)
    if rng.random() < 0.25:
        traits.append("duplicates")
        X = X[np.minimum(*rng.integers(n_samples, size=(2, n_samples)))]
    if rng.random() < 0.25:
        traits.append("limits")
        limits = {"size_max": int(rng.choice([1.0, 1.3, 2.0]) * n_samples / k) + 1}
    name = " ".join([distribution, "{}x{}".format(*X.shape), f"k={k}", *traits])
    return Input(name, X, CertifiedKMeans(k, random_state=0, **limits))


def draw_planted_graph(rng, n_nodes):
    """A block model with heavy-tailed degrees. Returns the edges, and which of them join blocks."""
    block_size, n_edges = draw_integer(rng, 10, n_nodes / 3), n_nodes * draw_integer(rng, 2, 15)
    activity = rng.pareto(2.5, n_nodes) + 1.0
    first = rng.choice(n_nodes, n_edges, p=activity / activity.sum())
    second = np.minimum(
        first - first % block_size + rng.integers(block_size, size=n_edges), n_nodes - 1
    )
    is_mixed = rng.random(n_edges) < rng.uniform(0.05, 0.4)
    second[is_mixed] = rng.integers(n_nodes, size=is_mixed.sum())
    edges = np.unique(np.sort(np.c_[first, second][first != second]), axis=0).T
    return edges, edges[0] // block_size != edges[1] // block_size


def draw_graph_input(rng, kind):
    n_nodes = draw_integer(rng, 300, 12_000)
    model = SDPCorrelationClustering(affinity="precomputed", random_state=0)
    if kind in ("rbf", "nearest_neighbors"):
        shape = n_nodes, draw_integer(rng, 2, 500)
        X = draw_samples(rng, rng.choice(DISTRIBUTIONS[:3]), *shape, draw_integer(rng, 2, 30))
        return Input("{} {}x{}".format(kind, *shape), X, model.set_params(affinity=kind))
    edges, is_cut = draw_planted_graph(rng, n_nodes)
    weights = np.ones(len(is_cut))
    if kind == "signed":
        weights[is_cut != (rng.random(len(is_cut)) < 0.1)] = -1.0
    model.set_params(threshold=0.0 if kind == "signed" else "modularity")
    S = sparse.csr_array((weights, tuple(edges)), shape=(n_nodes, n_nodes))
    return Input(f"{kind} {n_nodes} nodes, {len(weights)} edges", S + S.T, model)


def draw_input(seed, index):
    rng = np.random.default_rng([seed, index])
    if index < N_KMEANS_INPUTS:
        return draw_kmeans_input(rng, DISTRIBUTIONS[index % len(DISTRIBUTIONS)])
    return draw_graph_input(rng, GRAPH_KINDS[index % len(GRAPH_KINDS)])


def fit_forced_methods(X, model, default):
    """The least gap of the forced methods at the work of the certificate ``default``."""
    effort, gaps = default.history["work"][-1] / measure_effort_unit(X, model), [1.0]
    for method in ("batches", "sdp") if isinstance(model, CertifiedKMeans) else ("sdp",):
        try:
            forced = clone(model).set_params(method=method, effort=effort, store_proof=False)
            gaps.append(forced.fit(X).certificate_.gap)
        except ValueError as error:
            if "Use method='auto'" not in str(error):
                raise
    return min(gaps)


def measure_effort_unit(X, model):
    """The work of ``effort=1``, which no public attribute holds."""
    with mock.patch.object(loop, "ProgressBar", wraps=loop.ProgressBar) as create_bar:
        clone(model).set_params(effort=0).fit(X)
    return create_bar.call_args.args[0].budget.work_per_effort


def run_input(seed, index):
    (name, X, model), start_time = draw_input(seed, index), time.perf_counter()
    certificate = model.fit(X).certificate_
    seconds, gap, forced_gap = time.perf_counter() - start_time, certificate.gap, np.nan
    if gap > MIN_COMPARED_GAP:
        forced_gap = fit_forced_methods(X, model, certificate)
    is_bounded = getattr(model, "n_clusters", np.inf) <= MAX_BOUNDED_K and not model.size_max
    has_failed = gap > MAX_GAP_RATIO * forced_gap or (is_bounded and gap > MAX_KMEANS_GAP)
    work = certificate.history["work"][-1]
    return Result(index, name, gap, forced_gap, work, seconds, certificate.method, has_failed)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", type=int, nargs="+", metavar="INDEX")
    arguments, results = parser.parse_args(), []
    for index in arguments.only or range(N_KMEANS_INPUTS + N_GRAPHS):
        results.append(run_input(arguments.seed, index))
        print(results[-1], flush=True)
    print("\nThe ten widest gaps:", *sorted(results, key=lambda each: -each.gap)[:10], sep="\n")
    return any(result.has_failed for result in results)


if __name__ == "__main__":
    sys.exit(main())
