"""Each correlation solver against brute force or an independent solver."""

from functools import cache
from itertools import combinations, permutations, product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from skcertclust import SDPCorrelationClustering
from skcertclust.certificate.composite import BranchProof
from skcertclust.certificate.correlation.edge_contraction import compute_contracted_groups
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr
from skcertclust.solvers.correlation import cycle_separation
from skcertclust.solvers.correlation.branch_and_price.restricted_master import RestrictedMasterLP
from skcertclust.solvers.correlation.branch_and_price.sos_decomposition import (
    decompose_reduced_cost,
)
from skcertclust.solvers.correlation.connected_components import ComponentDecomposition
from skcertclust.solvers.correlation.cycle_packing import CyclePackingSolver, run_cycle_packing
from skcertclust.solvers.correlation.edge_contraction import find_contractions
from skcertclust.solvers.correlation.heuristics import multilevel_local_search
from skcertclust.solvers.correlation.heuristics.tabu_search import run_tabu_search
from skcertclust.solvers.progress import run_to_completion
from skcertclust.solvers.state import SolverState

parametrize_seed = pytest.mark.parametrize("seed", range(5))


def make_weights(n_points, seed, density=1.0):
    rng = np.random.default_rng(seed)
    shape = (n_points, n_points)
    upper = np.triu(rng.normal(size=shape) * (rng.random(shape) < density), 1)
    return upper + upper.T


def make_state(weights, default_weight=0.0):
    """Singletons on a problem whose zero ``weights`` are not stored."""
    i, j = np.nonzero(np.triu(weights))
    pairs = build_symmetric_csr(i, j, weights[i, j], len(weights))
    problem = CorrelationProblem(pairs, default_weight)
    return SolverState(problem, np.arange(len(weights)), 0.0, np.random.default_rng(0))


@cache
def list_partitions(n_points):
    partitions = [(0,)]
    for _ in range(n_points - 1):
        partitions = [(*labels, last) for labels in partitions for last in range(max(labels) + 2)]
    return np.array(partitions)


def list_subsets(n_points):
    return np.array(list(product((0.0, 1.0), repeat=n_points)))


def compute_costs(weights, labels):
    is_joined = labels[..., :, None] == labels[..., None, :]
    return np.where(is_joined, -weights, weights).clip(0.0).sum(axis=(-2, -1)) / 2


def compute_optimum(weights):
    return compute_costs(weights, list_partitions(len(weights))).min()


def list_cycle_inequalities(weights):
    """The edge sets of all simple cycles with exactly one negative edge."""
    cycles = set()
    for size in range(3, len(weights) + 1):
        for points in permutations(range(len(weights)), size):
            edges = list(zip(points, points[1:] + points[:1]))
            if weights[edges[-1]] < 0 and all(weights[edge] > 0 for edge in edges[:-1]):
                cycles.add(frozenset(map(frozenset, edges)))
    return cycles


@parametrize_seed
def test_cycle_separation_finds_a_cycle_through_an_edge_if_one_exists(seed):
    weights = make_weights(7, seed, density=0.6)
    state, cycles = make_state(weights), list_cycle_inequalities(weights)
    assert cycles
    pairs = state.problem.pairs.tocoo()
    for entry, (i, j) in enumerate(zip(pairs.row, pairs.col)):
        solver = CyclePackingSolver(state)
        solver.edges.values[:] = 0.0
        seeds = np.array([[i, j, entry]], dtype=np.int64)
        cycle_separation.separate_cycles(solver.edges, solver.pool, seeds, 0.5, 1e6, 2000)
        points = solver.build_proof().points.tolist()
        # The search may return a closed walk, which is a valid inequality too.
        edges = list(zip(points, points[1:] + points[:1]))
        if any(frozenset((i, j)) in cycle for cycle in cycles):
            assert {i, j} in map(set, edges)
        if edges:
            assert [np.sign(weights[edge]) for edge in edges] == [1] * (len(edges) - 1) + [-1]


@parametrize_seed
def test_cycle_packing_reaches_the_lp_over_all_cycles(seed):
    weights = make_weights(7, seed)
    edges = list(combinations(range(7), 2))
    cycles = list_cycle_inequalities(weights)
    matrix = np.array([[frozenset(edge) in cycle for edge in edges] for cycle in cycles], float)
    expected = linprog([abs(weights[edge]) for edge in edges], -matrix, -np.ones(len(matrix))).fun
    state = make_state(weights)
    run_to_completion(run_cycle_packing(state))
    assert 0.98 * expected <= state.dual_bound <= compute_optimum(weights)


@parametrize_seed
@pytest.mark.parametrize("is_implicit", [False, True])
def test_star_separation_finds_a_maximal_star_if_one_is_violated(seed, is_implicit):
    weights = make_weights(8, seed)
    state = make_state(weights.clip(0.0), -1.0) if is_implicit else make_state(weights)
    for center in range(8):
        neighbors = np.flatnonzero(weights[center] > 0).tolist()
        stars = [
            set(leaves)
            for size in range(2, 8)
            for leaves in combinations(neighbors, size)
            if all(weights[pair] < 0 for pair in combinations(leaves, 2))
        ]
        maximal_stars = [star for star in stars if not any(star < other for other in stars)]
        covered = set()
        for offset in range(7):
            solver = CyclePackingSolver(state)
            solver.edges.values[:] = 0.0
            seeds = np.array([[center, offset]])
            cycle_separation.separate_stars(solver.edges, solver.pool, seeds, 0.5, 1e6)
            if points := solver.build_proof().points.tolist():
                assert points[0] == center
                assert set(points[1:]) in maximal_stars
                covered.update(points[1:])
        assert covered == set().union(*stars)


@parametrize_seed
def test_column_generation_matches_the_lp_over_all_subsets(seed):
    weights, subsets = make_weights(9, seed), list_subsets(9)
    column_weights = ((subsets @ weights) * subsets).sum(axis=1) / 2
    expected = -linprog(-column_weights, subsets.T, np.ones(9)).fun
    rng = np.random.default_rng(seed)
    master = RestrictedMasterLP(weights, np.ones(9), np.eye(9, dtype=bool), rng)
    run_to_completion(master.generate_columns())
    assert master.duals.sum() == pytest.approx(expected, abs=1e-5)
    assert (subsets @ master.duals - column_weights).min() > -1e-5
    assert (master.primal_values @ master.columns).max() < 1 + 1e-6


@parametrize_seed
@pytest.mark.parametrize("default_weight", [0.0, -0.2, 0.05])
def test_multilevel_search_ends_in_a_local_optimum(seed, default_weight):
    state = make_state(make_weights(25, seed, density=0.4), default_weight)
    graph = multilevel_local_search.build_signed_graph(state.problem)
    weights = state.problem.to_dense()
    search = multilevel_local_search.run_multilevel_search(graph, state.incumbent, state.rng)
    labels = run_to_completion(search)
    neighbors = np.tile(labels, (25, 26, 1))
    for point in range(25):
        neighbors[point, :, point] = np.arange(26)
    assert compute_costs(weights, neighbors).min() >= compute_costs(weights, labels) - 1e-9


@parametrize_seed
def test_tabu_search_finds_the_optimum(seed):
    weights, rng = make_weights(8, seed), np.random.default_rng(seed)
    labels, _ = run_tabu_search(weights.astype(np.float32), np.zeros(8, dtype=np.int64), 500, rng)
    assert compute_costs(weights, labels) == pytest.approx(compute_optimum(weights))


@parametrize_seed
def test_sos_decomposition_sums_to_the_reduced_cost_and_bounds_it(seed):
    weights, X = make_weights(8, seed), list_subsets(8)
    duals = weights.clip(0.0).sum(axis=1) / 4
    order, factor, edge_splits = run_to_completion(decompose_reduced_cost(weights, duals))
    weights, duals = weights[np.ix_(order, order)], duals[order]
    reduced_costs = X @ duals - ((X @ weights) * X).sum(axis=1) / 2
    assert sorted(order) == list(range(8))
    assert not np.tril(factor[:-1], -1).any()
    assert edge_splits.min() >= 0.0

    gram = factor @ factor.T
    quadratic = -weights - 2 * gram[:-1, :-1]
    np.fill_diagonal(quadratic, 0.0)
    linear = duals - gram.diagonal()[:-1] - 2 * gram[-1, :-1]
    squares = ((X @ factor[:-1] + factor[-1]) ** 2).sum(axis=1)
    remainder = X @ linear + ((X @ quadratic) * X).sum(axis=1) / 2 - gram[-1, -1]
    assert_allclose(squares + remainder, reduced_costs, atol=1e-9)

    # The identity holds for any factor. This one must also leave a remainder with a high minimum.
    assert remainder.min() > reduced_costs.min() - 0.1 * duals.sum()


@parametrize_seed
def test_edge_contraction_keeps_the_optimum(seed):
    weights = make_weights(8, seed)
    weights[1], weights[:, 1] = weights[0], weights[0]
    weights[0, 1] = weights[1, 0] = 0.1  # twins
    weights[2, 3] = weights[3, 2] = 30.0  # a dominant edge
    np.fill_diagonal(weights, 0.0)
    pairs, _ = run_to_completion(find_contractions(make_state(weights)))
    groups = compute_contracted_groups(8, pairs)
    assert groups[0] == groups[1]
    assert groups[2] == groups[3]
    contracted_optimum = compute_costs(weights, list_partitions(groups.max() + 1)[:, groups]).min()
    assert contracted_optimum == pytest.approx(compute_optimum(weights))


def test_component_enumeration_finds_the_optimum_and_counts_its_work():
    weights = make_weights(8, 0)
    state = make_state(np.kron(np.eye(3), weights))
    work_without_enumeration = ComponentDecomposition(state, enumerates=False).setup_work
    assert ComponentDecomposition(state, enumerates=True).setup_work > work_without_enumeration
    assert_allclose([state.dual_bound, state.primal_bound], 3 * compute_optimum(weights))


def test_fit_closes_the_gap_by_branching():
    weights = np.sign(make_weights(20, 0))
    model = SDPCorrelationClustering("precomputed", threshold=0, gap_tol=0, random_state=0)
    expected = model.fit(weights).certificate_.objective
    certificate = model.set_params(method="sdp").fit(weights).certificate_
    (component_proof,) = certificate.proof.proofs
    assert isinstance(component_proof, BranchProof)
    assert certificate.is_optimal
    assert certificate.objective == expected
    certificate.verify(weights)
