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
from ..budget import MAX_AUTO_WORK, Budget
from ..cost_model import estimate_work
from ..decomposition import Subproblem, create_subproblem, run_decomposition, run_subproblem
from ..method import SolverFunction, SolverOptions
from ..progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    count_work,
    run_with_work_limit,
)
from ..state import SolverState
from .cluster_bound import bound_clusters
from .heuristics.iterated_search import run_iterated_search
from .heuristics.multilevel_local_search import SignedGraph, contract_graph
from .low_rank_sdp import choose_rank, estimate_cycle_work
from .methods import estimate_cycles_work, has_dense_pairs, prefers_low_rank_sdp, should_favor_sdp

# Smaller subsets prove too little for their overhead. If the budget is short, some get no bound.
_MIN_SUBSET_SIZE = 500

# The proofs hold one multiplier for each pair within a subset. Subsets stop at this many bytes.
_MAX_PROOF_BYTES = 5e8

# A useful bound takes this many times the work of a first SDP cycle, presolve and search included.
# Subsets are planned for more, since they are smaller and converge further.
_REQUIRED_CYCLES, _WORK_PER_CYCLE = 2.0, 2.5

# Each round has this many times the work of the last, and takes all if it would leave less.
_ROUND_GROWTH = 5.0

# The primal search gets this fraction of a round first, since the subsets follow its clusters.
_PRIMAL_FRACTION = 0.12

# A relative gap above _MAX_USEFUL_GAP says little. The search then gets the work beyond that of
# effort=1, up to _MAX_PRIMAL_FRACTION of a round or until _MAX_FAILURES trials in a row fail.
_MAX_USEFUL_GAP, _MAX_PRIMAL_FRACTION, _MAX_FAILURES = 0.5, 0.7, 20

# On a sparse graph, a first SDP cycle leaves a gap of this fraction of the positive weight. The gap
# falls with the square of the work.
_FIRST_CYCLE_GAP = 0.015

# An SDP cycle proves little if it needs more than this many times the available work.
_MAX_CYCLE_RATIO = 2.5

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


def _split_large_clusters(labels: Array, max_size: int) -> Array:
    """The points of each cluster above ``max_size`` become singletons."""
    is_whole = np.bincount(labels)[labels] <= max_size
    return renumber_labels(np.where(is_whole, labels, labels.max() + 1 + np.arange(len(labels))))


def find_subsets(problem: CorrelationProblem, labels: Array, max_size: int) -> WorkGenerator[Array]:
    """Subset labels (n_points,), which keep each cluster of at most ``max_size`` points whole."""
    n_points, pairs = problem.n_points, problem.pairs
    subsets = _split_large_clusters(labels, max_size)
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
    size, work_per_point = feasible_sdp_dual.MAX_POINTS, work / (_WORK_PER_CYCLE * len(labels))
    while size > _MIN_SUBSET_SIZE and _estimate_subset_work(size, labels) > size * work_per_point:
        size = int(0.9 * size)
    return size


def _select_core(problem: CorrelationProblem, labels: Array, max_size: int) -> Array:
    """Subset 0 takes the clusters that are tied most to the others, and subset 1 what is left."""
    groups = _split_large_clusters(labels, max_size)
    sizes = np.bincount(groups)
    order = np.argsort(-np.bincount(groups, _sum_cut_weights(problem, groups)) / sizes)
    return np.isin(groups, order[np.cumsum(sizes[order]) > max_size]).astype(np.int64)


def _sum_cut_weights(problem: CorrelationProblem, subsets: Array) -> Array:
    """Each point's positive weight to the other subsets, of shape (n_points,)."""
    pairs = problem.pairs.tocoo(copy=False)
    is_cut = (subsets[pairs.row] != subsets[pairs.col]) & (pairs.data > 0.0)
    return np.bincount(pairs.row[is_cut], pairs.data[is_cut], problem.n_points)


def _predict_gap(state: SolverState[CorrelationProblem], subsets: Array, work: float) -> float:
    """The positive weight between ``subsets``, plus the gap of their SDPs after ``work``."""
    problem, sizes = state.problem, np.bincount(subsets)
    size = int(sizes.max())
    cycle_work = _estimate_subset_work(size, state.incumbent) * (sizes @ sizes) / size**2
    if cycle_work > _MAX_CYCLE_RATIO * work:
        return np.inf
    weights = _FIRST_CYCLE_GAP * (cycle_work / work) ** 2 * problem.compute_positive_degrees()
    return 0.5 * float((weights + _sum_cut_weights(problem, subsets)).sum())


def _plan_subsets(
    state: SolverState[CorrelationProblem], work: float
) -> WorkGenerator[tuple[Array | None, float]]:
    """The best subset labels for ``work`` and their predicted gap. None stands for the clusters.

    The candidates are the largest subset that one SDP takes, and subsets that ``work`` covers well.
    """
    problem, max_points = state.problem, feasible_sdp_dual.MAX_POINTS
    n_points, size = problem.n_points, _choose_subset_size(state.incumbent, work)
    if n_points <= max_points and has_dense_pairs(problem):  # any split cuts most of the cost
        if _estimate_subset_work(n_points, state.incumbent) < _MAX_CYCLE_RATIO * work:
            size = n_points
        return np.argsort(np.argsort(state.incumbent, kind="stable")) // size, 0.0
    labels = problem.find_components(state.incumbent)
    candidates: list[tuple[Array | None, float]] = [(None, np.inf)]
    if n_points < 2 * max_points:
        core = _select_core(problem, labels, max_points)
        if np.count_nonzero(core) <= max_points:
            candidates.append((core, _predict_gap(state, core, work)))
    if (sizes := np.bincount(labels)) @ sizes <= size * n_points and size < n_points:
        subsets = yield from find_subsets(problem, labels, size)
        candidates[0] = subsets, _predict_gap(state, subsets, work)
    yield Progress(10.0 * problem.estimate_copy_work())
    return min(candidates, key=lambda candidate: candidate[1])


def estimate_required_work(
    state: SolverState[CorrelationProblem], budget: Budget
) -> WorkGenerator[float]:
    """The work for a useful bound or, where none is within reach, for the clustering."""
    if not prefers_low_rank_sdp(state):
        return 0.0
    if not should_favor_sdp(state):
        return estimate_cycles_work(state.problem)
    if (n_points := state.problem.n_points) <= feasible_sdp_dual.MAX_POINTS:
        return _REQUIRED_CYCLES * _estimate_subset_work(n_points, state.incumbent)
    if (yield from _plan_subsets(state, MAX_AUTO_WORK))[1] < _MAX_USEFUL_GAP * state.primal_bound:
        return MAX_AUTO_WORK
    return budget.work_per_effort / (1.0 - _MAX_PRIMAL_FRACTION)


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
    """Run rounds of growing work, until the subsets reach their limit or one SDP is better."""
    problem, budget = state.problem, options.budget
    work, is_last, has_cluster_bound = budget.work_per_effort, False, False
    while not is_last:
        available = budget.estimate_remaining_work()
        if is_last := available < _ROUND_GROWTH * work:
            work = available
        size = _choose_subset_size(state.incumbent, work)
        if work <= 0.0 or size >= problem.n_points:
            return
        subsets, gap = yield from _plan_subsets(state, work)
        if subsets is not None and not subsets.any():
            return
        primal_work = _PRIMAL_FRACTION * work
        if gap >= _MAX_USEFUL_GAP * state.primal_bound:
            spare_work = min(work - budget.work_per_effort, _MAX_PRIMAL_FRACTION * work)
            primal_work = max(primal_work, spare_work)
        search = run_with_work_limit(run_iterated_search(state, _MAX_FAILURES), primal_work)
        primal_work = (yield from count_work(search))[1]
        if subsets is not None:
            subsets = (yield from _plan_subsets(state, work - primal_work))[0]
        if subsets is not None:
            arguments = state, subsets, solve, options, work - primal_work
            yield from run_decomposition(state, partial(_solve_subsets, *arguments))
        elif not has_cluster_bound:
            yield from run_decomposition(state, partial(bound_clusters, state, budget))
            has_cluster_bound = True
        work, is_last = _ROUND_GROWTH * work, is_last or size == feasible_sdp_dual.MAX_POINTS
