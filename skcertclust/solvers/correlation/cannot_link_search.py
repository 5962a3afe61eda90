"""Local search under cannot-link groups that are too large to expand into pairs.

The other solvers see a Lagrangian relaxation, whose clusterings may be infeasible or poor. Here a
hash table from (cluster, group) to the point that holds that group keeps every clustering feasible.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from ...certificate.claims import compute_relative_gap
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem, find_entry
from ..budget import read_clock
from ..loop import SolveResult
from ..method import SolverOptions
from .heuristics.iterated_search import drop_entries, select_better_regions
from .heuristics.multilevel_local_search import SignedGraph, build_signed_graph
from .postsolve import postsolve_labels
from .solve import run_initial_search, solve_from_labels

# The number of annealing sweeps is _ANNEALING_ENTRIES / nnz, clipped to _ANNEALING_SWEEP_RANGE.
_ANNEALING_ENTRIES = 1e7
_ANNEALING_SWEEP_RANGE = 2, 100

# The first and last temperature, as fractions of the mean positive weight.
_TEMPERATURE_RANGE = 0.6, 0.1

# Nearly all moves of a local search occur within this many sweeps.
_DESCENT_SWEEPS = 4

# The enumeration, the last repair and the fitted attributes take the work of this many copies.
_RESERVED_COPIES = 70.0

# A move must gain more than this fraction of the point's positive degree, its rounding error.
_MIN_RELATIVE_GAIN = 1e-13


@jit_strict
def _move_points(
    indptr: Array, indices: Array, adjacency: Array, node_weights: Array, default_weight: float,
    group_indptr: Array, groups: Array, labels: Array, temperatures: Array,
    rng: np.random.Generator,
) -> None:  # fmt: skip
    """At each temperature, move each point to its best other cluster by the Metropolis rule.

    A point may evict one point that shares a group, which becomes a singleton. ``groups`` holds
    the CSR indices of each point's groups.
    """
    n_points, n_groups = len(labels), groups.max() + 1
    cluster_weights, sizes = np.zeros(n_points), np.zeros(n_points, dtype=np.int64)
    inner_weights, point_of_key = np.zeros(n_points), {-1: -1}
    for i in range(n_points):
        cluster_weights[labels[i]] += node_weights[i]
        sizes[labels[i]] += 1
        for q in range(group_indptr[i], group_indptr[i + 1]):
            point_of_key[labels[i] * n_groups + groups[q]] = i
        for p in range(indptr[i], indptr[i + 1]):
            inner_weights[i] += adjacency[p] * (labels[indices[p]] == labels[i])
    empty = [c for c in range(n_points) if not sizes[c]]
    weight_to_cluster, is_active = np.zeros(n_points), np.ones(n_points, dtype=np.bool_)

    def move_point(point: int, target: int) -> None:
        source, inner_weights[point] = labels[point], 0.0
        for p in range(indptr[point], indptr[point + 1]):
            label, is_active[indices[p]] = labels[indices[p]], True
            inner_weights[indices[p]] += adjacency[p] * (int(label == target) - (label == source))
            inner_weights[point] += adjacency[p] * (label == target)
        for q in range(group_indptr[point], group_indptr[point + 1]):
            point_of_key.pop(source * n_groups + groups[q])
            point_of_key[target * n_groups + groups[q]] = point
        labels[point], is_active[point] = target, True
        for cluster, sign in ((source, -1), (target, 1)):
            cluster_weights[cluster] += sign * node_weights[point]
            sizes[cluster] += sign
        if not sizes[source]:
            empty.append(source)

    def get_current_weight(point: int) -> float:
        others_weight = cluster_weights[labels[point]] - node_weights[point]
        return inner_weights[point] + default_weight * node_weights[point] * others_weight

    def try_move(i: int, threshold: float) -> None:
        positive_degree = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            weight_to_cluster[labels[indices[p]]] += adjacency[p]
            positive_degree += max(adjacency[p], 0.0)
        target, evicted, best_weight = -1, -1, 0.0 if sizes[labels[i]] > 1 else -np.inf
        for p in range(indptr[i], indptr[i + 1]):
            c = labels[indices[p]]
            if c == labels[i] or adjacency[p] <= 0.0:
                continue
            weight = weight_to_cluster[c] + default_weight * node_weights[i] * cluster_weights[c]
            conflict_point = -1
            for q in range(group_indptr[i], group_indptr[i + 1]):
                if c * n_groups + groups[q] in point_of_key:
                    member = point_of_key[c * n_groups + groups[q]]
                    weight = weight if conflict_point < 0 or conflict_point == member else -np.inf
                    conflict_point = member
            if conflict_point >= 0:
                entry = find_entry(indptr, indices, i, conflict_point)
                weight -= adjacency[entry] if entry >= 0 else 0.0
                weight -= default_weight * node_weights[i] * node_weights[conflict_point]
                weight -= get_current_weight(conflict_point)
            if weight > best_weight and (conflict_point < 0 or sizes[c] > 1):
                target, evicted, best_weight = c, conflict_point, weight
        for p in range(indptr[i], indptr[i + 1]):
            weight_to_cluster[labels[indices[p]]] = 0.0
        if best_weight - get_current_weight(i) > _MIN_RELATIVE_GAIN * positive_degree - threshold:
            if evicted >= 0:
                move_point(evicted, empty.pop())
            move_point(i, target if target >= 0 else empty.pop())

    for sweep in range(len(temperatures)):
        temperature = temperatures[sweep]
        for i in range(n_points):
            if is_active[i]:
                is_active[i] = temperature > 0.0
                try_move(i, rng.exponential(temperature) if temperature > 0.0 else 0.0)


def build_cannot_link_membership(original: OriginalCorrelationProblem) -> Matrix:
    """A CSR array (n_points, n_groups). No two points of a column may share a cluster."""
    constraints, points = original.constraints, original.point_of_sample
    cannot_link, pairs = constraints.cannot_link, constraints.cannot_link_pairs
    if cannot_link is None:  # each listed pair is a group of two
        cannot_link = np.full(len(points), -1)
    rows = np.flatnonzero(cannot_link >= 0)
    groups = np.r_[cannot_link[rows], len(points) + np.repeat(np.arange(len(pairs)), 2)]
    entries = np.ones(len(groups)), (points[np.r_[rows, pairs.ravel()]], groups)
    return sparse.csr_array(entries, shape=(original.problem.n_points, len(points) + len(pairs)))


def _drop_separated_pairs(graph: SignedGraph, groups: Matrix) -> SignedGraph:
    """Omit pairs within a group, whose weights no feasible move reads."""
    group_of_point = -1 - np.arange(groups.shape[0])
    grouped = np.flatnonzero(np.diff(groups.indptr))
    group_of_point[grouped] = groups.indices[groups.indptr[grouped]]
    return drop_entries(graph, group_of_point, np.equal)


def _run_local_search(
    graph: SignedGraph, groups: Matrix, labels: Array, rng: np.random.Generator, temperatures: Array
) -> Array:
    """A sweep at each of the ``temperatures``, and then a descent. Returns the new labels."""
    adjacency, labels = graph.adjacency, labels.copy()
    _move_points(
        adjacency.indptr, adjacency.indices, adjacency.data, graph.node_weights,
        graph.default_weight, groups.indptr, groups.indices, labels,
        np.r_[temperatures, np.zeros(_DESCENT_SWEEPS)], rng,
    )  # fmt: skip
    return labels


def _choose_temperatures(graph: SignedGraph) -> Array:
    weights = graph.adjacency.data
    scale = weights.sum(where=weights > 0.0) / max(np.count_nonzero(weights > 0.0), 1)
    n_sweeps = int(np.clip(_ANNEALING_ENTRIES / (len(weights) + 1), *_ANNEALING_SWEEP_RANGE))
    return scale * np.geomspace(*_TEMPERATURE_RANGE, n_sweeps)


def build_point_problem(original: OriginalCorrelationProblem) -> CorrelationProblem:
    """The user's weights between the points, which no step of presolve has changed."""
    problem = original.sample_problem
    if original.constraints.must_link is None:
        return problem
    return problem.contract_groups(original.point_of_sample)[0]


def _label_matching(original: OriginalCorrelationProblem, pairs: Array) -> Array:
    """Labels (n_points,) of the components of the matched ``pairs`` of samples."""
    n_points, endpoints = original.problem.n_points, original.point_of_sample[pairs.T]
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(endpoints)), shape=(n_points, n_points))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def solve(
    original: OriginalCorrelationProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    start: Array | None = None,
) -> SolveResult:
    """Find a proof, and a clustering that also obeys the groups which the problem relaxes.

    ``start``, (n_points,), is a candidate incumbent.
    """
    relaxed_labels = run_initial_search(original.problem, options, rng)
    if original.constraints.group_duals is None:
        return solve_from_labels(original, options, rng, relaxed_labels, start)
    problem, groups = build_point_problem(original), build_cannot_link_membership(original)
    graph = _drop_separated_pairs(build_signed_graph(problem), groups)

    def repair_labels(labels: Array) -> Array:
        feasible = original.to_point_labels(postsolve_labels(original, labels))
        if not budget.can_finish(0.0):
            return feasible
        return _run_local_search(graph, groups, feasible, rng, np.empty(0))

    start_time, budget = read_clock(), options.budget
    if budget.time_limit is not None:
        reserve = _RESERVED_COPIES * problem.estimate_copy_work()
        budget.time_limit = max(budget.time_limit - reserve, 0.0)
    best = repair_labels(_label_matching(original, original.constraints.group_duals[0]))
    repair_seconds, temperatures = read_clock() - start_time, _choose_temperatures(graph)
    is_open = (
        compute_relative_gap(
            original.compute_objective(best[original.point_of_sample]),
            original.postsolve_bound(0.0),
        )
        > options.gap_tol
    )
    if is_open and budget.can_finish(repair_seconds):
        best = select_better_regions(problem, best, repair_labels(relaxed_labels))
    if is_open and budget.can_finish(repair_seconds * (1.0 + len(temperatures) / _DESCENT_SWEEPS)):
        best = select_better_regions(
            problem, best, _run_local_search(graph, groups, best, rng, temperatures)
        )
    if start is not None:
        best = select_better_regions(problem, best, np.unique(start, return_inverse=True)[1])
    try:
        result = solve_from_labels(original, options, rng, relaxed_labels, best)
    finally:
        if (partial_result := options.context.result) is not None:  # it is set after Ctrl-C too
            state = partial_result.state
            labels = repair_labels(state.incumbent) if is_open and budget.can_finish(0.0) else best
            state.incumbent = select_better_regions(problem, labels, best)
    # The relaxation's optimum may be infeasible, and then its closed gap shows no better labels.
    return replace(result, stop_reason="stalled") if result.stop_reason == "gap_tol" else result
