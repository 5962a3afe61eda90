import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs
from sklearn.metrics import silhouette_score

from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.kmeans.silhouette import estimate_silhouette


def estimate_from_rows(X, labels, weights=None, seed=0):
    weights = np.ones(len(labels)) if weights is None else weights.astype(float)
    problem = KMeansProblem(X, weights, labels.max() + 1)
    return estimate_silhouette(problem, labels, 1.0, np.random.default_rng(seed))


GENERATORS = {
    "blobs": lambda _: make_blobs(4000, 30, centers=80, cluster_std=8.0, random_state=0)[0],
    "plane": lambda rng: rng.random((4000, 2)),
    "heavy-tails": lambda rng: rng.lognormal(0.0, 2.0, (4000, 5)),
    "sparse": lambda rng: sparse.random_array((4000, 300), density=0.01, format="csr", rng=rng),
}


@pytest.mark.parametrize("k", [3, 60, 800])
@pytest.mark.parametrize("name", GENERATORS)
def test_estimate_is_near_the_exact_silhouette(name, k):
    X = GENERATORS[name](np.random.default_rng(0))
    labels = KMeans(k, init="random", n_init=1, max_iter=10, random_state=0).fit_predict(X)
    expected = silhouette_score(X, labels)
    for seed in range(2):
        actual = estimate_from_rows(X, labels, seed=seed)
        assert actual == pytest.approx(expected, rel=0.03, abs=0.002)  # some are near 0


def test_estimate_with_skewed_weights_is_near_that_of_repeated_rows():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(3000, 8)), rng.zipf(2.2, 3000).clip(max=300)
    labels = KMeans(40, random_state=0).fit_predict(X, sample_weight=weights)
    expected = silhouette_score(X.repeat(weights, axis=0), labels.repeat(weights))
    assert estimate_from_rows(X, labels, weights) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_few_points_are_exact_with_singletons_duplicates_and_empty_clusters(container, offset):
    rng = np.random.default_rng(0)
    X, labels = rng.integers(4, size=(200, 3)).astype(float), 2 * rng.integers(3, size=200)
    X[100:] += offset
    labels[100:] += 6
    labels[0] = 1
    expected = silhouette_score(squareform(pdist(X)), labels, metric="precomputed")
    assert estimate_from_rows(container(X), labels) == pytest.approx(expected, rel=1e-6)


def test_equal_rows_in_different_clusters_have_silhouette_zero():
    assert estimate_from_rows(np.ones((6, 2)), np.arange(6) % 2) == 0.0


def test_memory_is_linear_for_millions_of_rows():
    n_rows, k = 2_000_000, 200
    X = np.linspace(0.0, k, n_rows, endpoint=False)[:, None]
    tracemalloc.start()
    actual = estimate_from_rows(X, X[:, 0].astype(np.int64))
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # At distance t from the middle of a unit interval, a = 1/4 + t**2 and b = 1 - t.
    t = np.linspace(0.0, 0.5, 10_001)
    assert actual == pytest.approx(np.mean(1.0 - (0.25 + t**2) / (1.0 - t)), rel=0.02)
    assert peak_bytes < 150 * n_rows
