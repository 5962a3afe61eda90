"""The primal heuristics for k-means, against direct evaluation of their definitions."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs

from skcertclust._utils import threads
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.kmeans.heuristics.hartigan import (
    find_two_nearest,
    run_hartigan,
    update_centers,
)
from skcertclust.solvers.kmeans.heuristics.initialization import find_initial_labels
from skcertclust.solvers.kmeans.heuristics.swap_search import run_swap_search
from skcertclust.solvers.kmeans.spatial_order import compute_spatial_order
from skcertclust.solvers.progress import run_to_completion
from skcertclust.solvers.state import SolverState

FORMATS = pytest.mark.parametrize("to_format", [np.asarray, sparse.csr_array], ids=["dense", "csr"])


def make_weighted_points(n_points, n_features):
    rng = np.random.default_rng(n_features)
    points = rng.normal(size=(n_points, n_features))
    points[:, 1:] *= rng.random((n_points, n_features - 1)) < 0.5
    return points, rng.uniform(0.1, 3.0, n_points)


def compute_reference_cost(points, weights, labels):
    cost = 0.0
    for label in np.unique(labels):
        members, member_weights = points[labels == label], weights[labels == label]
        residuals = members - np.average(members, axis=0, weights=member_weights)
        cost += member_weights @ (residuals**2).sum(axis=1)
    return cost


@FORMATS
@pytest.mark.parametrize(("n_features", "k"), [(2, 9), (12, 3)])
def test_find_two_nearest_matches_cdist(to_format, n_features, k):
    points, weights = make_weighted_points(100, n_features)
    centers = points[:k] + 0.1
    labels, *actual = find_two_nearest(KMeansProblem(to_format(points), weights, k), centers)
    distances = cdist(points, centers, "sqeuclidean")
    np.testing.assert_array_equal(labels, distances.argmin(axis=1))
    np.testing.assert_allclose(actual, np.sort(distances)[:, :2].T, rtol=1e-10)


@FORMATS
@pytest.mark.parametrize(("n_features", "k"), [(2, 7), (3, 2), (12, 4)])
def test_no_single_move_improves_hartigan_result(to_format, n_features, k):
    points, weights = make_weighted_points(80, n_features)
    problem = KMeansProblem(to_format(points), weights, k)
    labels, _, cost = run_to_completion(run_hartigan(problem, points[:k], tolerance=0.0))
    assert cost == pytest.approx(compute_reference_cost(points, weights, labels), rel=1e-12)
    for index, label in np.ndindex(len(points), k):
        moved = labels.copy()
        moved[index] = label
        assert compute_reference_cost(points, weights, moved) >= cost * (1.0 - 1e-9)


@FORMATS
def test_hartigan_refills_an_empty_cluster(to_format):
    points, weights = make_weighted_points(50, 4)
    problem = KMeansProblem(to_format(points), weights, 3)
    labels = run_to_completion(run_hartigan(problem, np.vstack([points[:2], np.full(4, 1e3)])))[0]
    assert set(labels) == {0, 1, 2}


@pytest.mark.parametrize("offset", [0.0, 1e7])
def test_sparse_cost_is_accurate_far_from_the_origin(offset):
    points, weights = make_weighted_points(60, 5)
    points[:, 0] += offset
    labels, problem = np.arange(60) % 3, KMeansProblem(sparse.csr_array(points), weights, 3)
    cost = run_to_completion(update_centers(problem, labels, 3))[1]
    assert cost == pytest.approx(compute_reference_cost(points, weights, labels), rel=1e-9)


def test_swap_search_beats_kmeans_with_any_thread_count(monkeypatch):
    points, k = make_blobs(5000, 6, centers=20, cluster_std=2.0, random_state=0)[0], 14
    problem, results = KMeansProblem(points, np.ones(len(points)), k), []
    for n_threads in (1, 3):
        monkeypatch.setattr(threads, "get_thread_count", lambda count=n_threads: count)
        state = SolverState(problem, np.arange(len(points)) % k, 0.0, np.random.default_rng(0))
        with threads.manage_threads():
            history = [
                (progress.work, state.primal_bound) for progress in run_swap_search(state, 30)
            ]
        results.append((history, state.incumbent.tolist()))
    assert results[0] == results[1]
    assert state.primal_bound <= KMeans(k, n_init=10, random_state=0).fit(points).inertia_ * 1.0001


@pytest.mark.parametrize("has_outlier", [False, True])
def test_initial_labels_of_separated_data_account_for_points_outside_the_sample(has_outlier):
    rng, n_points = np.random.default_rng(0), 100_000
    expected = rng.integers(2, size=n_points)
    points = rng.random((n_points, 2)) + 3.0 * expected[:, None]
    if has_outlier:
        points[-1], expected = 1e6, np.arange(n_points) == n_points - 1
    labels = find_initial_labels(KMeansProblem(points, np.ones(n_points), 2), rng)[0]
    np.testing.assert_array_equal(labels == labels[0], expected == expected[0])


def test_spatial_order_is_a_permutation_with_short_steps():
    points = np.random.default_rng(0).random((2000, 2))
    order = compute_spatial_order(points)
    np.testing.assert_array_equal(np.sort(order), np.arange(2000))
    assert np.linalg.norm(np.diff(points[order], axis=0), axis=1).mean() < 0.06
