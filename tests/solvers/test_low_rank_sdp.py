"""The Burer-Monteiro solver, its proof, and the bounds for graphs that are too large for it."""

from dataclasses import replace
from fractions import Fraction
from itertools import permutations

import exact_oracle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import make_blobs

from skcertclust import SDPCorrelationClustering
from skcertclust._utils.threads import manage_threads
from skcertclust.certificate import eigenvalue_bounds
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.correlation import feasible_sdp_dual
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr
from skcertclust.solvers.budget import Budget
from skcertclust.solvers.correlation.decomposition_bound import find_subsets
from skcertclust.solvers.correlation.heuristics.iterated_search import find_initial_labels
from skcertclust.solvers.correlation.low_rank_sdp import run_low_rank_sdp
from skcertclust.solvers.correlation.star_packing import run_star_packing
from skcertclust.solvers.progress import run_to_completion
from skcertclust.solvers.sdp import burer_monteiro
from skcertclust.solvers.sdp.lanczos import estimate_top_eigenvalue
from skcertclust.solvers.sdp.panels import RowPanels
from skcertclust.solvers.state import SolverState


def make_state(weights, default_weight=0.0):
    """The nonzero entries above the diagonal are the stored pairs."""
    upper, rng = sparse.triu(sparse.coo_array(weights), 1), np.random.default_rng(0)
    pairs = build_symmetric_csr(upper.row, upper.col, upper.data, weights.shape[0])
    problem = CorrelationProblem(pairs, default_weight)
    return SolverState(problem, run_to_completion(find_initial_labels(problem, rng)), 0.0, rng)


def run_solver(state, work_limit):
    budget = Budget(effort=work_limit / Budget().work_per_effort)
    for progress in run_low_rank_sdp(state, budget):
        budget.work_done += progress.work
    return budget.work_done


def compute_optimum(problem):
    weights = exact_oracle.to_rational(problem.to_dense())
    return exact_oracle.enumerate_correlation_costs(weights).find_optimum().cost


def make_ring_graph(n_cliques, size, rng):
    """Dense random groups of nodes, each with one edge to the next."""
    blocks = [np.triu(rng.random((size, size)) < 0.25, 1) for _ in range(n_cliques)]
    graph = sparse.block_diag([sparse.coo_array(block) for block in blocks], "lil", dtype=float)
    first = size * np.arange(n_cliques)
    graph[first, np.roll(first, 1) + 1] = 1.0
    return sparse.csr_array(graph + graph.T)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("seed", range(2))
def test_bound_matches_clarabel_with_all_triangle_cuts(seed):
    cvxpy = pytest.importorskip("cvxpy")
    state = make_state(np.random.default_rng(seed).choice([-1.0, 1.0], size=(14, 14)))
    weights, A = state.problem.to_dense(), cvxpy.Variable((14, 14), PSD=True)
    i, j, h = np.array([cut for cut in permutations(range(14), 3) if cut[1] < cut[2]]).T
    constraints = [A >= 0, cvxpy.diag(A) == 1, A[i, j] + A[i, h] - A[j, h] <= 1]
    objective = 0.5 * (weights.clip(0.0).sum() - cvxpy.sum(cvxpy.multiply(weights, A)))
    expected = cvxpy.Problem(cvxpy.Minimize(objective), constraints).solve(cvxpy.CLARABEL)
    run_solver(state, 0.3)
    assert 0.995 * expected <= state.dual_bound <= (1.0 + 1e-6) * expected


@pytest.mark.parametrize("scale", [1.0, 1e-100, 1e100])
@pytest.mark.parametrize("decades", [0, 3, 30])
def test_bound_is_at_most_the_exact_optimum(scale, decades):
    rng = np.random.default_rng(decades)
    state = make_state(scale * rng.normal(size=(8, 8)) * 10 ** rng.uniform(-decades, 0, (8, 8)))
    run_solver(state, 0.05)
    assert Fraction(state.dual_bound) <= compute_optimum(state.problem)
    assert state.dual_bound > 0.9 * state.primal_bound


@pytest.mark.parametrize("max_float32_points", [0, 100])
def test_proof_with_a_lowered_diagonal_proves_nothing(max_float32_points, monkeypatch):
    monkeypatch.setattr(burer_monteiro, "_MAX_FLOAT32_POINTS", max_float32_points)
    state = make_state(np.random.default_rng(0).normal(size=(30, 30)))
    run_solver(state, 0.1)
    proof, checker = state.proof, Checker(verifying=True)
    assert proof.pair_duals.dtype == (np.float32 if max_float32_points else np.int16)
    assert checker.check_proof(proof, state.problem).bound >= state.dual_bound > 0.0
    tampered = replace(proof, diagonal=proof.diagonal - state.absolute_gap / 15)
    assert checker.check_proof(tampered, state.problem).bound == 0.0


def test_solver_fits_its_budget_and_does_not_depend_on_the_thread_count():
    X = make_blobs(720, 5, centers=6, cluster_std=3.0, random_state=0)[0]
    weights = np.exp(-0.02 * ((X[:, None] - X) ** 2).sum(axis=2))
    states = [make_state(weights - weights.mean()) for _ in range(2)]
    for n_threads, state in enumerate(states, start=1):
        with manage_threads(n_threads):
            assert 0.2 < run_solver(state, 0.3) < 0.36
    assert_array_equal(states[0].proof.diagonal, states[1].proof.diagonal)
    assert states[0].dual_bound > 0.95 * states[0].primal_bound


def test_lanczos_interval_contains_the_top_eigenvalue():
    rng = np.random.default_rng(0)
    upper, diagonal = np.triu(rng.normal(size=(200, 200)), 1), rng.normal(size=200) - 28.0
    expected = np.linalg.eigvalsh(upper + upper.T + np.diag(diagonal))[-1]
    start, panels = rng.normal(size=200), RowPanels(200, False)
    value, error, _ = estimate_top_eigenvalue(upper, diagonal, start, 1e-6, panels)
    assert value - 1e-9 <= expected <= value + error < expected + 0.1


@pytest.mark.parametrize("margin", [1e-9, -1e-9])
def test_blocked_cholesky_succeeds_only_on_a_positive_definite_matrix(margin, monkeypatch):
    monkeypatch.setattr(eigenvalue_bounds, "_BLOCK_ORDER", 16)
    factor = np.random.default_rng(0).normal(size=(64, 65))
    matrix = factor.T @ factor + margin * np.eye(65)
    actual = np.triu(matrix)
    assert eigenvalue_bounds._try_cholesky(actual) == (margin > 0.0)
    if margin > 0.0:
        assert_allclose(np.triu(actual).T @ np.triu(actual), matrix, atol=1e-12)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, 1e200])
def test_blocked_cholesky_fails_on_an_overflowing_entry_in_any_block(value, monkeypatch):
    monkeypatch.setattr(eigenvalue_bounds, "_BLOCK_ORDER", 2)
    for i, j in zip(*np.triu_indices(5, 1)):
        matrix = np.eye(5)
        matrix[i, j] = value
        with np.errstate(all="ignore"):
            assert not eigenvalue_bounds._try_cholesky(matrix)


@pytest.mark.parametrize("max_size", [25, 130])
def test_parts_obey_the_size_limit_and_keep_smaller_clusters_whole(max_size):
    problem = make_state(make_ring_graph(12, 40, np.random.default_rng(0)), -0.01).problem
    labels = np.arange(480) // 40
    parts = run_to_completion(find_subsets(problem, labels, max_size))
    assert max_size / 2 < np.bincount(parts).max() <= max_size
    assert (len(set(zip(labels, parts))) == 12) == (max_size >= 40)


def test_fit_bounds_a_component_beyond_the_sdp_limit_in_parts(monkeypatch):
    monkeypatch.setattr(feasible_sdp_dual, "MAX_POINTS", 600)
    graph = make_ring_graph(30, 40, np.random.default_rng(0))
    model = SDPCorrelationClustering("precomputed", threshold=0.02, effort=0.3, random_state=0)
    certificate = model.fit(graph).certificate_
    assert certificate.method == "batches" and certificate.gap < 0.1
    assert certificate.verify(graph) == certificate.lower_bound


def test_star_packing_proves_the_optimum_of_a_star():
    weights = np.zeros((7, 7))
    weights[3] = weights[:, 3] = 1.0
    state = make_state(weights, -1.0)
    run_star_packing(state)
    assert state.dual_bound == pytest.approx(5.0) and compute_optimum(state.problem) == 5


def test_solver_does_not_start_without_the_budget_for_a_proof():
    state = make_state(np.random.default_rng(0).normal(size=(300, 300)))
    assert run_solver(state, 0.005) == state.dual_bound == 0.0
