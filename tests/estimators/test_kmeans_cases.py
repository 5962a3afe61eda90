"""Degenerate inputs with known answers, and the SDP against an independent solver."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer, load_iris, load_wine, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.preprocessing import scale

from skcertclust import CertifiedKMeans, SDPCorrelationClustering
from skcertclust.datasets import make_stochastic_balls
from skcertclust.solvers.correlation.sdp_relaxation import CorrelationSDPRelaxation
from skcertclust.solvers.kmeans.sdp_relaxation import KMeansSDPRelaxation
from skcertclust.solvers.sdp.cutting_plane import SDPNodeSolver
from skcertclust.solvers.state import SolverState, run_until_gap_closed


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


def fit_to_optimality(X, n_clusters, sample_weight=None, **parameters):
    """Fit at defaults, and require a proof of optimality that verifies."""
    model = CertifiedKMeans(n_clusters, **{"random_state": 0, **parameters})
    certificate = model.fit(X, sample_weight=sample_weight).certificate_
    assert certificate.is_optimal, certificate
    assert certificate.verify(X, sample_weight) == certificate.lower_bound
    assert certificate.objective == model.inertia_
    assert_array_equal(model.predict(X), model.labels_)
    return model


def assert_optimum(model, cost):
    assert model.inertia_ == pytest.approx(cost, rel=1e-9, abs=0.0)
    assert model.certificate_.lower_bound <= cost


def solve_one_dimensional(values, n_clusters):
    """By dynamic programming: optimal clusters of one column are intervals."""
    values, size = np.sort(values), len(values)
    costs = np.full((size + 1, size + 1), np.inf)
    for first in range(size):
        offsets = values[first:] - values[first]
        counts = np.arange(1, len(offsets) + 1)
        costs[first, first + 1 :] = np.cumsum(offsets**2) - np.cumsum(offsets) ** 2 / counts
    best = costs[0]
    for _ in range(n_clusters - 1):
        best = (best[:, None] + costs).min(axis=0)
    return best[-1]


GRID = np.indices((3, 3), dtype=float).reshape(2, -1).T
LONG_INDICES = sparse.csr_array(([1.0, 2.0, 10.0, 11.0], np.zeros(4, np.int64), np.arange(5)))

CASES = {
    "float32 offset": ((make_column(0, 1, 3, 4) + 1e5).astype(np.float32), {2: 1}),
    "offset": (make_column(0, 1, 3, 4) + 1e10, {2: 1}),
    "sparse offset": (sparse.csr_array(make_column(0, 1, 3, 4) + 1e10), {2: 1}),
    "int64 indices": (LONG_INDICES, {2: 1}),
    "outlier": (make_column(0, 1, 2, 3, 1e9), {2: 5, 3: 1}),
    "far groups": (make_column(0, 1, 3, 1e9, 1e9 + 1, 1e9 + 3), {2: 28 / 3, 4: 1}),
    "powers": (make_column(1, 4, 16, 64, 256, 1024, 4096, 16384), {6: 126}),
    "one cluster": (make_column(0, 1, 2, 3, 4) + 1e9, {1: 10}),
    "one-hot": (np.eye(9), {3: 6}),
    "grid": (GRID, {3: 9 / 2, 4: 17 / 6, 7: 1}),
    "beyond prices": (np.array([[3.0, 3], [1, 2], [0, 3], [3, 1], [2, 2], [0, 3]]), {3: 7 / 3}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(("name", "k"), [(name, k) for name in CASES for k in CASES[name][1]])
def test_known_optimum(name, k, seed):
    X, costs = CASES[name]
    model = fit_to_optimality(X, k, random_state=seed)
    assert_optimum(model, costs[k])
    assert set(model.labels_) == set(range(k))


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = fit_to_optimality(make_column(0, 0, 1, 1), 3)
    assert model.labels_.tolist() == [0, 0, 1, 1]
    assert model.cluster_centers_.shape == (3, 1)
    assert (model.inertia_, model.certificate_.gap) == (0.0, 0.0)


def test_a_far_row_of_weight_zero_is_only_labeled():
    for far, label in ((1e12, 1), (-1e300, 0)):
        model = fit_to_optimality(make_column(0, 1, 10, 11, far), 2, [1, 1, 1, 1, 0])
        assert_optimum(model, 1)
        assert model.labels_.tolist() == [0, 0, 1, 1, label]


def test_an_init_that_empties_a_cluster():
    model = fit_to_optimality(make_column(0, 0, 3, 3, 4), 3, init=make_column(1, -3, 6))
    assert_optimum(model, 0)
    assert model.labels_.tolist() == [1, 1, 0, 0, 2]


def test_an_init_at_a_local_optimum():
    corners = [[0.0, 0.0], [0.0, 1.0], [4.0, 0.0], [4.0, 1.0]]
    assert_optimum(fit_to_optimality(corners, 2, init=[[2.0, 0.0], [2.0, 1.0]]), 1)


@pytest.mark.parametrize("seed", range(40))
def test_iris_for_any_seed(seed):
    assert_optimum(fit_to_optimality(load_iris().data, 3, random_state=seed), 78.85144142614601)


@pytest.mark.parametrize(
    ("load", "prepare", "k", "cost"),
    [
        (load_wine, np.asarray, 3, 2370689.69),
        (load_wine, scale, 3, 1277.92849),
        (load_breast_cancer, np.asarray, 2, 77943099.9),
    ],
)
def test_real_data(load, prepare, k, cost):
    assert fit_to_optimality(prepare(load().data), k).inertia_ == pytest.approx(cost, rel=1e-8)


def test_separate_balls_are_the_unique_optimum():
    X, y = make_stochastic_balls(20_000, 6, 2, 2.3, random_state=0)
    model = fit_to_optimality(X, 2)
    assert model.certificate_.is_unique
    assert_array_equal(model.labels_, y)


@pytest.mark.parametrize(("n_features", "distance"), [(2, 1e3), (2, 1e6), (2, 1e9), (30, 1e9)])
class TestBadlyScaled:
    @staticmethod
    def generate_blobs(n_samples, n_features, seed):
        """Two blobs that touch, so that the one-pass bounds do not suffice."""
        return make_blobs(n_samples, centers=4.0 * np.eye(2, n_features), random_state=seed)[0]

    def test_outliers_become_clusters(self, n_features, distance):
        X = self.generate_blobs(200, n_features, 0)
        outliers = distance * np.outer([1.0, -3.0], np.ones(n_features))
        model = fit_to_optimality(np.vstack([X, outliers]), 4)
        assert_optimum_matches(model, [fit_to_optimality(X, 2)])

    def test_far_groups_are_solved_as_if_alone(self, n_features, distance):
        groups = [self.generate_blobs(100, n_features, seed) + seed * distance for seed in range(2)]
        model = fit_to_optimality(np.vstack(groups), 4)
        assert_optimum_matches(model, [fit_to_optimality(group, 2) for group in groups])


def assert_optimum_matches(model, parts):
    cost = sum(part.inertia_ for part in parts)
    assert model.certificate_.lower_bound <= cost
    assert model.inertia_ == pytest.approx(cost, rel=1e-4)


@pytest.mark.parametrize("k", [2, 5, 12])
@pytest.mark.parametrize("n_small_columns", [0, 3, 30])
def test_one_feature_of_large_scale(k, n_small_columns):
    rng = np.random.default_rng(0)
    large_feature = rng.lognormal(10.0, 2.0, 300).round(2)
    small = rng.integers(5, size=(300, n_small_columns))
    model = fit_to_optimality(np.c_[large_feature, small], k)
    # The other columns add at most their own variance to the optimum of the large feature.
    minimum = solve_one_dimensional(large_feature, k)
    maximum = minimum + ((small - small.mean(axis=0)) ** 2).sum()
    assert model.certificate_.lower_bound <= maximum
    assert minimum * (1 - 1e-12) <= model.inertia_ <= maximum * (1 + 1e-4)


def assert_douglas_rachford_agrees(reference, data, relaxation):
    assert reference.gap > 1e-3  # else both solvers would only have to find the cost
    original = reference.statement.build_problem(*data)
    labels = original.to_point_labels(reference.labels)
    state = SolverState(original.problem, labels, 0.0, np.random.default_rng(0))
    node_solver = SDPNodeSolver(state, relaxation)
    for _ in range(3):  # each call returns once the bound stalls
        list(run_until_gap_closed(state, node_solver.tighten_bound(with_cuts=False)))
    assert original.postsolve_bound(state.dual_bound) == pytest.approx(
        reference.verify(*data), rel=1e-5
    )


@pytest.mark.parametrize("seed", range(3))
def test_kmeans_relaxation_agrees_with_clarabel(seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(22, 4)), rng.uniform(0.5, 2.0, 22) if seed % 2 else None
    model = CertifiedKMeans(2 + seed, method="cvxpy", random_state=0)
    certificate = model.fit(X, sample_weight=weights).certificate_
    assert_douglas_rachford_agrees(certificate, (X, weights), KMeansSDPRelaxation)


@pytest.mark.parametrize("seed", range(3))
def test_correlation_relaxation_agrees_with_clarabel(seed):
    S = np.triu(np.random.default_rng(seed).normal(size=(22, 22)), 1)
    model = SDPCorrelationClustering(
        affinity="precomputed", threshold=0.0, method="cvxpy", random_state=0
    )
    assert_douglas_rachford_agrees(model.fit(S).certificate_, (S, None), CorrelationSDPRelaxation)
