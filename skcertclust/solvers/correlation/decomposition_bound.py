"""Bounds a component that is too large for the SDP by the sum of the bounds of disjoint subsets.

Where each subset is a union of an optimal clustering's clusters, the sum of their optima is the
optimum less the positive weight between subsets. So subsets grow along heavy edges, by
agglomeration up to a maximum size, as in the coarsening of Karypis and Kumar (1998).
"""

from functools import partial

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import renumber_labels, split_indices_by_label
from ..._utils.typing import Array
from ...certificate.correlation import feasible_sdp_dual
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ...problems.correlation.union_find import find_root, label_components
from ..cost_model import estimate_work
from ..decomposition import Subproblem, create_subproblem, run_decomposition, run_subproblem
from ..method import SolverFunction, SolverOptions
from ..progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    run_with_work_limit,
)
from ..state import SolverState
from .cluster_bound import bound_clusters
from .heuristics.iterated_search import run_iterated_search
from .heuristics.multilevel_local_search import SignedGraph, contract_graph
from .low_rank_sdp import choose_rank, estimate_cycle_work
from .methods import has_dense_pairs

# Smaller subsets prove too little for their overhead. If the budget is short, some get no bound.
_MIN_SUBSET_SIZE, _MAX_SUBSET_SIZE = 500, 6000

# The proofs hold one multiplier for each pair within a subset. Subsets stop at this many bytes.
_MAX_PROOF_BYTES = 5e8

# Subsets are planned for this many times the work of a first SDP cycle, which covers their
# presolve.
_WORK_PER_CYCLE = 2.5

# Each round has this many times the work of the last, and takes all if it would leave less.
_ROUND_GROWTH = 5.0

# The primal search gets this fraction of a round first, since the subsets follow its clusters.
_PRIMAL_FRACTION = 0.12

# On a sparse graph, a first SDP cycle leaves a gap of this fraction of the positive weight. The gap
# falls with the square of the work.
_FIRST_CYCLE_GAP = 0.015

# An SDP cycle proves little if it needs more than this many times the available work.
_MAX_CYCLE_RATIO = 3.0

# The maximum size of the agglomeration grows by this factor in each pass.
_SIZE_GROWTH = 2.0


@jit_fastmath
def _merge_groups(first: Array, second: Array, sizes: Array, max_size: float) -> Array:
    """Kruskal's algorithm on the ordered edges, up to ``max_size``. Returns the merged groups."""
    parents, sizes = np.arange(len(sizes)), sizes.copy()
    for edge in range(len(first)):
        a, b = find_root(parents, first[edge]), find_root(parents, second[edge])
        if a != b and sizes[a] + sizes[b] <= max_size:
            parents[max(a, b)], sizes[min(a, b)] = min(a, b), sizes[a] + sizes[b]
    return label_components(parents)


def find_subsets(problem: CorrelationProblem, labels: Array, max_size: int) -> WorkGenerator[Array]:
    """Subset labels (n_points,), which keep each cluster of at most ``max_size`` points whole."""
    n_points, pairs = problem.n_points, problem.pairs
    is_whole = np.bincount(labels)[labels] <= max_size
    subsets = renumber_labels(np.where(is_whole, labels, labels.max() + 1 + np.arange(n_points)))
    attraction = build_csr(np.maximum(pairs.data, 0.0), pairs.indices, pairs.indptr)
    graph, groups, limit = SignedGraph(attraction, np.ones(n_points), 0.0), subsets, 1.0
    while limit < max_size:
        n_entries, graph = graph.adjacency.nnz, contract_graph(graph, groups)
        edges, sizes = graph.adjacency.tocoo(), graph.node_weights
        first, second, weights = (a[edges.row < edges.col] for a in (*edges.coords, edges.data))
        order = np.argsort(-weights / np.sqrt(sizes[first] * sizes[second]), kind="stable")
        limit = min(_SIZE_GROWTH * max(limit, np.median(sizes)), max_size)
        groups = _merge_groups(first[order], second[order], sizes, limit)
        subsets = groups[subsets]
        yield Progress(
            estimate_work(
                python_calls=200, scalar_ops=12 * n_entries, sorted_elements=3 * len(order)
            )
        )
    return subsets


def _estimate_subset_work(size: int, labels: Array) -> float:
    """The work for a subset of ``size`` points, which holds its share of the clusters."""
    return estimate_cycle_work(size, choose_rank(labels, size / len(labels)))


def _choose_subset_size(labels: Array, work: float) -> int:
    """The largest size at which ``work`` covers all subsets."""
    size, work_per_point = _MAX_SUBSET_SIZE, work / (_WORK_PER_CYCLE * len(labels))
    while size > _MIN_SUBSET_SIZE and _estimate_subset_work(size, labels) > size * work_per_point:
        size = int(0.9 * size)
    return size


def _should_bound_clusters(state: SolverState[CorrelationProblem], size: int, work: float) -> bool:
    """Whether subsets of ``size`` would cut most clusters, and ``work`` covers no SDP cycle."""
    n_points, sizes = state.problem.n_points, np.bincount(state.incumbent)
    return bool(sizes @ sizes > size * n_points) and (
        n_points > feasible_sdp_dual.MAX_POINTS
        or estimate_cycle_work(n_points, choose_rank(state.incumbent)) > _MAX_CYCLE_RATIO * work
    )


def _is_worth_decomposing(
    state: SolverState[CorrelationProblem], subsets: Array, work: float
) -> bool:
    """Whether the weight between subsets is under the gap that one SDP leaves after ``work``."""
    problem = state.problem
    if problem.n_points > feasible_sdp_dual.MAX_POINTS:
        return True
    pairs, weights = problem.pairs, np.maximum(problem.pairs.data, 0.0)
    is_cut = np.repeat(subsets, np.diff(pairs.indptr)) != subsets[pairs.indices]
    n_cycles = work / estimate_cycle_work(problem.n_points, choose_rank(state.incumbent))
    return bool(weights[is_cut].sum() < _FIRST_CYCLE_GAP / n_cycles**2 * weights.sum())


def _solve_subsets(
    state: SolverState[CorrelationProblem],
    subsets: Array,
    solve: SolverFunction,
    options: SolverOptions,
    work_limit: float,
    subproblems: list[Subproblem],
) -> ProgressIterator:
    """Solve the subsets, largest first, with work in proportion to their pairs."""
    budget, labels, n_bytes = options.budget, state.incumbent, 0
    members = sorted(split_indices_by_label(subsets, int(subsets.max()) + 1), key=len, reverse=True)
    remaining_pairs = np.cumsum([len(points) ** 2 for points in members[::-1]])[::-1]
    for points, n_pairs in zip(members, remaining_pairs):
        work_limit = min(work_limit, budget.estimate_remaining_work())
        if work_limit <= 0.0 or n_bytes > _MAX_PROOF_BYTES:
            break
        subproblems.append(create_subproblem(state, points, labels))
        substate = subproblems[-1].state
        min_work = _estimate_subset_work(len(points), substate.incumbent)
        work = min(max(work_limit * len(points) ** 2 / n_pairs, min_work), work_limit)
        yield Progress(2.0 * substate.problem.estimate_copy_work())
        share = budget.create_child(work / budget.work_per_effort)
        yield from run_subproblem(solve, substate, options, share)
        work_limit, n_bytes = work_limit - share.work_done, n_bytes + 2 * len(points) ** 2


def run_decomposition_bound(
    state: SolverState[CorrelationProblem], solve: SolverFunction, options: SolverOptions
) -> ProgressIterator:
    """Run rounds of growing subsets, until they reach their limit or one SDP would be better."""
    problem, budget = state.problem, options.budget
    if problem.n_points <= feasible_sdp_dual.MAX_POINTS and has_dense_pairs(problem):
        return
    work, size, has_cluster_bound = budget.work_per_effort, 0, False
    while size < _MAX_SUBSET_SIZE:
        if (available := budget.estimate_remaining_work()) < _ROUND_GROWTH * work:
            work = available
        if (size := _choose_subset_size(state.incumbent, work)) >= problem.n_points:
            return
        search = run_iterated_search(state, max_failures=problem.n_points)
        yield from run_with_work_limit(search, _PRIMAL_FRACTION * work)
        if _should_bound_clusters(state, size, available):
            if not has_cluster_bound:
                yield from run_decomposition(state, partial(bound_clusters, state, budget))
            has_cluster_bound = True
            if work == available:
                return
        else:
            subsets = yield from find_subsets(
                problem, problem.find_components(state.incumbent), size
            )
            if not _is_worth_decomposing(state, subsets, work):
                return
            arguments = state, subsets, solve, options, (1.0 - _PRIMAL_FRACTION) * work
            yield from run_decomposition(state, partial(_solve_subsets, *arguments))
        work *= _ROUND_GROWTH
