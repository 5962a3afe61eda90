"""The work that a default correlation fit requires, and the fast paths for dense affinities."""

from fractions import Fraction
from unittest import mock

import exact_oracle
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.datasets import make_blobs

from skcertclust import SDPCorrelationClustering
from skcertclust._utils.threads import manage_threads
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.correlation import closed_form, feasible_sdp_dual
from skcertclust.problems.correlation import affinity
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr
from skcertclust.solvers import budget
from skcertclust.solvers.correlation import cannot_link_search, decomposition_bound, methods, solve
from skcertclust.solvers.correlation.heuristics import multilevel_local_search
from skcertclust.solvers.correlation.heuristics.iterated_search import find_initial_labels
from skcertclust.solvers.progress import run_to_completion

BASE_WORK = 0.1


@pytest.fixture
def small_budget(monkeypatch):
    """Scale the work of effort=1 down with the test's input."""
    monkeypatch.setattr(budget, "_BASE_WORK", BASE_WORK)


def make_planted_graph(n_nodes, cross_fraction=0.2):
    """Five edges for each node, within groups of 100 except for ``cross_fraction`` of them."""
    rng = np.random.default_rng(0)
    first, second = rng.integers(n_nodes, size=(2, 5 * n_nodes))
    is_within = rng.random(len(first)) >= cross_fraction
    second = np.where(is_within, first - first % 100 + second % 100, second)
    first, second = np.unique(np.sort(np.c_[first, second][first != second]), axis=0).T
    return build_symmetric_csr(first, second, np.ones(len(first)), n_nodes)


def make_problem(weights, default_weight=0.0):
    upper = sparse.triu(sparse.coo_array(weights), 1)
    pairs = build_symmetric_csr(upper.row, upper.col, upper.data, len(weights))
    return CorrelationProblem(pairs, default_weight)


def fit_modularity(graph, **parameters):
    parameters |= {"threshold": "modularity", "random_state": 0}
    certificate = SDPCorrelationClustering("precomputed", **parameters).fit(graph).certificate_
    assert certificate.verify(graph) >= certificate.lower_bound
    return certificate


@pytest.mark.usefixtures("small_budget")
@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_default_budget_covers_the_sdp_and_a_numeric_effort_does_not_grow(affinity):
    X = make_blobs(800, 70, centers=6, cluster_std=25.0, random_state=0)[0]
    parameters = {"gamma": 5e-5} if affinity == "rbf" else {}
    model = SDPCorrelationClustering(affinity, threshold="mean", random_state=0, **parameters)
    default = model.fit(X).certificate_
    fixed = model.set_params(effort=1).fit(X).certificate_
    assert default.verify(X) > 0.8 * default.objective
    assert fixed.gap > default.gap
    assert fixed.history["work"][-1] < 0.6 * default.history["work"][-1]


@pytest.mark.usefixtures("small_budget")
def test_each_large_component_gets_an_sdp_bound():
    graph = sparse.block_diag([make_planted_graph(800), make_planted_graph(600)], "csr")
    assert fit_modularity(graph).gap < 0.1


@pytest.mark.usefixtures("small_budget")
def test_gap_grows_gradually_beyond_the_sdp_limit(monkeypatch):
    monkeypatch.setattr(feasible_sdp_dual, "MAX_POINTS", 1100)
    monkeypatch.setattr(decomposition_bound, "MAX_AUTO_WORK", 1.0)
    certificate = fit_modularity(make_planted_graph(1200))
    assert certificate.method == "batches" and certificate.gap < 0.25  # two halves leave 50%


@pytest.mark.usefixtures("small_budget")
def test_search_gets_the_budget_where_no_useful_bound_is_affordable(monkeypatch):
    monkeypatch.setattr(feasible_sdp_dual, "MAX_POINTS", 600)
    graph = make_planted_graph(4000, cross_fraction=0.6)
    default, fixed = fit_modularity(graph), fit_modularity(graph, effort=1)
    assert default.objective < fixed.objective and default.lower_bound > 0.0
    assert default.history["work"][-1] < 4.0 * fixed.history["work"][-1]


@pytest.mark.usefixtures("small_budget")
def test_default_budget_covers_the_contraction_of_a_star(monkeypatch):
    monkeypatch.setattr(solve, "_MAX_CONTRACTED_POINTS", 0)
    leaves = np.arange(1, 2000)
    assert fit_modularity(build_symmetric_csr(0 * leaves, leaves, np.ones(1999), 2000)).is_optimal


def test_expired_time_limit_shortens_the_search_under_cannot_link_groups(monkeypatch):
    monkeypatch.setattr(solve, "_MIN_SEARCH_SECONDS", -1.0)
    monkeypatch.setattr(budget, "_GRACE_SECONDS", 0.0)
    graph, groups = make_planted_graph(3000, cross_fraction=1.0), np.arange(3000) % 3
    model = SDPCorrelationClustering("precomputed", threshold=0.5, absent="unknown", effort=0)
    call_counts = []
    for time_limit in (None, 1e-9):
        with (
            mock.patch.object(
                multilevel_local_search, "_run_sweep", wraps=multilevel_local_search._run_sweep
            ) as sweeps,
            mock.patch.object(
                cannot_link_search, "_move_points", wraps=cannot_link_search._move_points
            ) as repairs,
        ):
            model.set_params(time_limit=time_limit, random_state=0).fit(graph, cannot_link=groups)
        call_counts.append((sweeps.call_count, repairs.call_count))
        assert len(np.unique(3 * model.labels_ + groups)) == 3000
    assert call_counts[1][0] < call_counts[0][0] and call_counts[1][1] <= 1 < call_counts[0][1]


@pytest.mark.parametrize("scale", [1.0, 1e-90, 1e90, 1e-140, 1e140])
@pytest.mark.parametrize("separation", [0.0, 0.9, 3.0, 1e8])
def test_rbf_from_products_is_within_the_kernel_error(scale, separation, monkeypatch):
    monkeypatch.setattr(affinity, "_BLOCK_ROWS", 4)
    X = np.random.default_rng(0).normal(size=(10, 64)) + 1e3
    X[:4] += separation
    X[1], X[9] = X[0], 1e160 / max(scale, 1.0)
    X, gamma = scale * X, 1.0 / (128.0 * scale**2)
    actual, expected = affinity.compute_upper_kernel(X, gamma), exact_oracle.compute_rbf(X, gamma)
    errors = [abs(Fraction(actual[pair]) - expected[pair]) for pair in zip(*np.triu_indices(10))]
    assert max(errors) <= affinity.compute_kernel_error(X) and actual[0, 1] == 1.0


@pytest.mark.parametrize("density", [0.02, 0.1])
def test_upper_kernel_of_sparse_rows_matches_the_full_kernel(density):
    X = sparse.random_array((300, 100), density=density, format="csr", rng=0)
    rbf = affinity.apply_rbf(affinity.compute_cross_distances(X, X), 0.3)
    for gamma, expected in ((0.3, rbf), (None, affinity.compute_cosine(X, X))):
        actual = affinity.compute_upper_kernel(X, gamma)
        assert_allclose(np.triu(actual), np.triu(expected), atol=1e-14)


@pytest.mark.parametrize("default_weight", [0.0, -0.1, 0.1])
def test_search_with_a_weight_table_ends_at_a_local_optimum(default_weight):
    rng = np.random.default_rng(0)
    weights = rng.normal(-0.05, size=(400, 400)) * (rng.random((400, 400)) < 0.9)
    problem = make_problem(weights, default_weight)
    with mock.patch.object(
        multilevel_local_search, "sum_by_cluster", wraps=multilevel_local_search.sum_by_cluster
    ) as spy:
        labels = run_to_completion(find_initial_labels(problem, rng))
    sums = problem.to_dense() @ np.eye(labels.max() + 2)[labels]
    assert spy.called and (sums[np.arange(400), labels] >= sums.max(axis=1) - 1e-9).all()


@pytest.mark.parametrize("default_weight", [0.0, -0.1])
@manage_threads(1)
def test_closed_form_is_refuted_only_where_its_check_fails(default_weight):
    rng, labels, outcomes = np.random.default_rng(0), np.arange(300) % 3, set()
    for noise in np.linspace(0.2, 4.0, 12):
        weights = (labels[:, None] == labels) - 0.5 + noise * rng.normal(size=(300, 300))
        problem = make_problem(weights * (rng.random((300, 300)) < 0.9), default_weight)
        result = Checker().check_proof(closed_form.CorrelationClosedFormProof(labels), problem)
        outcomes.add((methods._is_closed_form_refuted(problem, labels), result.bound > 0.0))
    assert outcomes - {(False, False)} == {(True, False), (False, True)}
