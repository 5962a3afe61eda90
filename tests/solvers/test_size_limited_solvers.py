"""The assignment step, the local search and the bounds under size limits."""

from itertools import combinations

import exact_oracle
import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from skcertclust import CertifiedKMeans
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.composite import DecompositionProof
from skcertclust.certificate.field_validation import CertificateError
from skcertclust.certificate.kmeans.closed_form import KMeansClosedFormProof
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.certificate.kmeans.size_proofs import (
    SizeConstrainedLagrangianProof,
    SizeConstrainedPricingSolver,
)
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.problems.kmeans.size_constraint import SizeConstraint, SizeLimits
from skcertclust.solvers.kmeans.constraint_registry import create_handler
from skcertclust.solvers.kmeans.size_constraint.transportation import (
    Transportation,
    TransportationProblem,
    solve_transportation,
)
from skcertclust.solvers.progress import run_to_completion
from skcertclust.solvers.state import SolverState


def add_limits(problem, size_min, size_max):
    constraint = SizeConstraint.from_limits(problem, SizeLimits(size_min, size_max), 1.0, 0.0)
    return problem.replace_constraints((constraint,))


def build_problem(X, k, size_min, size_max):
    return add_limits(KMeansProblem(X, np.ones(X.shape[0]), k), size_min, size_max)


def solve_assignment_lp(costs, sizes, limits):
    n_points, k = costs.shape
    loads = sparse.kron(np.ones((1, n_points)), sparse.eye(k))
    return linprog(
        costs.ravel(),
        sparse.vstack([-loads, loads]),
        np.repeat([-limits[0], limits[1]], k),
        sparse.kron(sparse.eye(n_points), np.ones((1, k))),
        sizes,
    ).fun


@pytest.mark.parametrize("seed", range(48))
def test_transportation_agrees_with_an_lp_solver(seed):
    rng = np.random.default_rng(seed)
    n_points, k = (1300, 2) if seed < 2 else (rng.integers(12, 300), rng.integers(2, 12))
    if seed >= 36:  # only some clusters are candidates
        n_points, k = rng.integers(150, 250), rng.integers(33, 140)
    X = rng.normal(size=(n_points, 3)) ** 3
    X = [X, np.rint(X), X + 30.0 * (rng.random((n_points, 1)) < 0.2), 0.0 * X][seed % 4]
    sizes = rng.integers(1, 50 if seed % 3 == 1 else 2, n_points)
    centers, slack = X[rng.integers(n_points, size=k)], rng.choice([0, 0, 3, 500], size=2)
    limits = max(sizes.sum() // k - slack[0], 1), -(-sizes.sum() // k) + slack[1]
    costs = cdist(X, centers, "sqeuclidean")
    expected = solve_assignment_lp(costs, sizes, limits)
    points = sparse.csr_array(X) if seed % 5 == 4 else X
    problem = TransportationProblem(points, sizes, *np.repeat(limits, k).reshape(2, k))
    for previous in (None, Transportation(None, rng.normal(size=k), None)):
        labels, potentials, *_ = run_to_completion(solve_transportation(problem, centers, previous))
        reduced_costs = costs + potentials
        dual_objective = sizes @ reduced_costs.min(axis=1)
        dual_objective -= np.maximum(*np.outer(limits, potentials)).sum()
        assert dual_objective == pytest.approx(expected, rel=1e-7, abs=1e-7)
        if sizes.max() == 1:
            loads = np.bincount(labels, minlength=k)
            assert limits[0] <= loads.min() <= loads.max() <= limits[1]
            assert costs[np.arange(n_points), labels].sum() == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_local_search_leaves_no_improving_move_or_exchange(seed):
    X = np.random.default_rng(seed).normal(size=(22, 3))
    problem = build_problem(X, 5, 3, 5)
    labels, _, cost = run_to_completion(create_handler(problem).run_local_search(X[:5]))
    assert cost == pytest.approx(problem.compute_cost(labels))
    neighbors = [np.where(np.arange(22) == i, a, labels) for i in range(22) for a in range(5)]
    for pair in map(list, combinations(range(22), 2)):
        neighbors.append(labels.copy())
        neighbors[-1][pair] = labels[pair[::-1]]
    assert min(map(problem.compute_cost, neighbors)) >= cost * (1.0 - 1e-6)


def test_state_rejects_infeasible_labels():
    problem = build_problem(np.array([[0.0], [0.1], [0.2], [1.0]]), 2, 2, 2)
    state = SolverState(problem, np.array([0, 1, 0, 1]), 0.0, np.random.default_rng(0))
    assert not state.update_incumbent(np.array([0, 0, 0, 1]), 0.02)
    assert state.update_incumbent(np.array([0, 0, 1, 1]))


def test_proofs_without_limits_are_checked_on_the_relaxation():
    problem = build_problem(np.array([[0.0], [0.01], [0.02], [1.0]]), 2, 2, 2)
    result = Checker().check_proof(KMeansClosedFormProof(np.array([0, 0, 0, 1])), problem)
    assert result.bound == pytest.approx(2e-4)
    assert result.unique_optimum is None
    whole = DecompositionProof(np.zeros(4, dtype=int), (KMeansEnumerationProof(),))
    assert Checker().check_proof(whole, problem).bound == pytest.approx(2e-4)
    nested = DecompositionProof(
        np.zeros(4, int), (SizeConstrainedLagrangianProof(np.ones(4), None, 0),)
    )
    with pytest.raises(CertificateError, match="SizeConstraint"):
        Checker().check_proof(nested, problem)


def test_cached_results_depend_on_the_constraints():
    X = np.array([[0.0], [0.01], [0.02], [0.03], [1.0]])
    loose, proof = build_problem(X, 2, 1, 4), KMeansEnumerationProof()
    relaxed = loose.relax_constraints()
    tight = add_limits(relaxed, 2, 3)
    for problem, limits in [(tight, (2, 3)), (loose, (1, 4)), (tight, (2, 3)), (relaxed, None)]:
        expected = exact_oracle.enumerate_kmeans_costs(X, 2, limits=limits).find_optimum().cost
        assert Checker().check_proof(proof, problem).bound == pytest.approx(float(expected))
    smaller, larger = loose.constraints[0].split_size_range(loose, 0, 2)
    assert len({loose.constraints, smaller.constraints, larger.constraints}) == 3


def test_merged_points_intersect_their_size_ranges():
    problem = build_problem(np.arange(8.0)[:, None], 2, 2, 6)
    for point, size, side in [(1, 4, 0), (3, 2, 1), (5, 4, 1)]:
        problem = problem.constraints[0].split_size_range(problem, point, size)[side]
    child, postsolve_bound = problem.merge_points(1, 3)
    ranges = child.constraints[0].compute_size_ranges(7).tolist()
    assert ranges == [[2, 6], [3, 4], [2, 6], [2, 6], [5, 6], [2, 6], [2, 6]]
    assert postsolve_bound(0.0) < np.inf == child.merge_points(1, 4)[1](0.0)


@pytest.mark.parametrize("seed", range(20))
def test_exact_pricing_finds_the_best_feasible_cluster(seed):
    rng = np.random.default_rng(seed)
    X, duals = rng.random((12, 1 + seed % 3)), rng.normal(rng.choice([-0.3, 0.0, 0.3]), 0.1, 12)
    problem = build_problem(X, 3, int(rng.integers(1, 5)), int(rng.integers(4, 9)))
    solver = SizeConstrainedPricingSolver(
        problem, SizeConstrainedLagrangianProof(duals, None, -100.0), 1e-7
    )
    list(solver.iter_slices())
    limits = problem.constraints[0].limits
    expected = max(
        duals[rows].sum() - len(rows) * X[rows].var(axis=0).sum()
        for size in range(limits.size_min, limits.size_max + 1)
        for rows in map(list, combinations(range(12), size))
    )
    assert expected <= solver.pricing_upper_bound <= expected + 2e-7


@pytest.mark.parametrize("seed", range(4))
def test_sdp_branching_reaches_the_enumerated_optimum(seed):
    X = np.random.default_rng(seed).normal(size=(10, 4)) ** 3 * 1e-40 + 1e-35
    model = CertifiedKMeans(3, size_min=3, size_max=4, method="sdp", gap_tol=1e-6, random_state=0)
    certificate = model.fit(X).certificate_
    expected = exact_oracle.enumerate_kmeans_costs(X, 3, limits=(3, 4)).find_optimum().cost
    assert certificate.is_optimal
    assert certificate.verify(X) <= expected
