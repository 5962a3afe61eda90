"""Bounds a component that is too large for the SDP by the sum of the bounds of disjoint parts.

Where each part is a union of an optimal clustering's clusters, the sum of their optima is the
optimum less the positive weight between parts. So parts grow along heavy edges, by agglomeration
with a size limit, as in the coarsening of Karypis and Kumar (1998).
"""

from dataclasses import replace

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import renumber_labels, split_indices_by_label
from ..._utils.typing import Array
from ...certificate.composite import DecompositionProof
from ...certificate.correlation import feasible_sdp_dual
from ...certificate.proof import Proof
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ..cost_model import estimate_work
from ..decomposition import build_decomposition_proof, create_substate
from ..method import SolverOptions
from ..progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    close_generator,
    count_work,
    run_with_work_limit,
)
from ..state import SolverState, run_until_gap_closed
from .cluster_bound import run_cluster_bound
from .connected_components import ComponentSolver
from .heuristics.iterated_search import run_iterated_search
from .heuristics.multilevel_local_search import SignedGraph, contract_graph
from .low_rank_sdp import choose_rank, estimate_cycle_work
from .methods import has_dense_pairs

# Smaller parts prove too little for their overhead. If the budget is short, some get no bound.
_MIN_PART_SIZE, _MAX_PART_SIZE = 500, 6000

# The proofs hold one multiplier for each pair within a part. Parts stop at this many bytes.
_MAX_PROOF_BYTES = 5e8

# Parts are planned for this many times the work of a first SDP cycle, which covers their presolve.
_WORK_PER_CYCLE = 2.5

# Each round has this many times the work of the last, and takes all if it would leave less.
_ROUND_GROWTH = 5.0

# The primal search gets this fraction of a round first, since the parts follow its clusters.
_PRIMAL_FRACTION = 0.12

# On a sparse graph, a first SDP cycle leaves a gap of this fraction of the positive weight. The gap
# falls with the square of the work.
_FIRST_CYCLE_GAP = 0.015

# An SDP cycle proves little if it needs more than this many times the available work.
_MAX_CYCLE_RATIO = 3.0

# The size limit of the agglomeration grows by this factor in each pass.
_SIZE_GROWTH = 2.0


@jit_fastmath
def _merge_groups(first: Array, second: Array, sizes: Array, max_size: float) -> Array:
    """Kruskal's algorithm on the ordered edges, with a size limit. Returns each group's root."""
    roots, sizes = np.arange(len(sizes)), sizes.copy()
    for edge in range(len(first)):
        a, b = roots[first[edge]], roots[second[edge]]
        while roots[a] != a:
            a = roots[a]
        while roots[b] != b:
            b = roots[b]
        if a != b and sizes[a] + sizes[b] <= max_size:
            a, b = (a, b) if sizes[a] >= sizes[b] else (b, a)
            roots[b], sizes[a] = a, sizes[a] + sizes[b]
    for group in range(len(roots)):
        while roots[roots[group]] != roots[group]:
            roots[group] = roots[roots[group]]
    return roots


def find_parts(problem: CorrelationProblem, labels: Array, max_size: int) -> WorkGenerator[Array]:
    """Part labels (n_points,), which keep each cluster of at most ``max_size`` points whole."""
    n_points, pairs = problem.n_points, problem.pairs
    is_whole = np.bincount(labels)[labels] <= max_size
    parts = renumber_labels(np.where(is_whole, labels, labels.max() + 1 + np.arange(n_points)))
    attraction = build_csr(np.maximum(pairs.data, 0.0), pairs.indices, pairs.indptr)
    graph, groups, limit = SignedGraph(attraction, np.ones(n_points), 0.0), parts, 1.0
    while limit < max_size:
        n_entries, graph = graph.adjacency.nnz, contract_graph(graph, groups)
        edges, sizes = graph.adjacency.tocoo(), graph.node_weights
        first, second, weights = (a[edges.row < edges.col] for a in (*edges.coords, edges.data))
        order = np.argsort(-weights / np.sqrt(sizes[first] * sizes[second]), kind="stable")
        limit = min(_SIZE_GROWTH * max(limit, np.median(sizes)), max_size)
        groups = renumber_labels(_merge_groups(first[order], second[order], sizes, limit))
        parts = groups[parts]
        yield Progress(
            estimate_work(
                python_calls=200, scalar_ops=12 * n_entries, sorted_elements=3 * len(order)
            )
        )
    return parts


def _estimate_part_work(size: int, labels: Array) -> float:
    """The work for a part of ``size`` points, which holds its share of the clusters."""
    return estimate_cycle_work(size, choose_rank(labels, size / len(labels)))


def _choose_part_size(labels: Array, work: float) -> int:
    """The largest size at which ``work`` covers all parts."""
    size, work_per_point = _MAX_PART_SIZE, work / (_WORK_PER_CYCLE * len(labels))
    while size > _MIN_PART_SIZE and _estimate_part_work(size, labels) > size * work_per_point:
        size = int(0.9 * size)
    return size


def _should_bound_clusters(state: SolverState[CorrelationProblem], size: int, work: float) -> bool:
    """Whether parts of ``size`` would cut most clusters, and ``work`` covers no whole SDP cycle."""
    n_points, sizes = state.problem.n_points, np.bincount(state.incumbent)
    return bool(sizes @ sizes > size * n_points) and (
        n_points > feasible_sdp_dual.MAX_POINTS
        or estimate_cycle_work(n_points, choose_rank(state.incumbent)) > _MAX_CYCLE_RATIO * work
    )


def _is_worth_decomposing(
    state: SolverState[CorrelationProblem], parts: Array, work: float
) -> bool:
    """Whether the weight between parts is under the gap that one SDP would leave after ``work``."""
    problem = state.problem
    if problem.n_points > feasible_sdp_dual.MAX_POINTS:
        return True
    pairs, weights = problem.pairs, np.maximum(problem.pairs.data, 0.0)
    is_cut = np.repeat(parts, np.diff(pairs.indptr)) != parts[pairs.indices]
    n_cycles = work / estimate_cycle_work(problem.n_points, choose_rank(state.incumbent))
    return bool(weights[is_cut].sum() < _FIRST_CYCLE_GAP / n_cycles**2 * weights.sum())


def _solve_part(
    solve: ComponentSolver, options: SolverOptions, state: SolverState, work_limit: float
) -> ProgressIterator:
    """Give the part a budget of its own, so that its methods can plan for it."""
    parent = options.budget
    budget = replace(parent, effort=work_limit / parent.work_per_effort, work_done=0.0)
    steps = run_until_gap_closed(state, solve(replace(options, budget=budget), state))
    try:
        while budget.remaining_work > 0.0 and (progress := next(steps, None)) is not None:
            budget.work_done += progress.work
            yield progress
    finally:
        close_generator(steps)


def _solve_parts(
    state: SolverState[CorrelationProblem],
    parts: Array,
    solve: ComponentSolver,
    options: SolverOptions,
    work_limit: float,
) -> ProgressIterator:
    """Solve the parts, largest first. The state is updated once, even if the budget ends first."""
    problem, budget = state.problem, options.budget
    members = sorted(split_indices_by_label(parts, int(parts.max()) + 1), key=len, reverse=True)
    remaining_pairs = np.cumsum([len(points) ** 2 for points in members[::-1]])[::-1]
    results: list[tuple[Array, Proof, float]] = []
    labels, offset, n_bytes = state.incumbent.copy(), problem.n_points, 0
    try:
        for points, n_pairs in zip(members, remaining_pairs):
            work_limit = min(work_limit, budget.estimate_remaining_work())
            if work_limit <= 0.0 or n_bytes > _MAX_PROOF_BYTES:
                break
            part = create_substate(state, problem.select_points(points), labels[points])
            min_work = _estimate_part_work(len(points), part.incumbent)
            work = min(max(work_limit * len(points) ** 2 / n_pairs, min_work), work_limit)
            yield Progress(2.0 * part.problem.estimate_copy_work())
            steps = _solve_part(solve, options, part, work)
            try:
                work_limit -= (yield from count_work(steps))[1]
            finally:
                close_generator(steps)
                results.append((points, part.proof, part.dual_bound))
                labels[points], offset = offset + part.incumbent, offset + len(points)
            n_bytes += 2 * len(points) ** 2
    finally:
        state.update_incumbent(renumber_labels(labels))
        proof = build_decomposition_proof(DecompositionProof, problem.n_points, results)
        state.update_dual_bound(proof)
    yield Progress(3.0 * problem.estimate_copy_work())


def run_decomposition_bound(
    state: SolverState[CorrelationProblem], solve: ComponentSolver, options: SolverOptions
) -> ProgressIterator:
    """Run rounds of growing parts, until they reach their limit or one SDP would be better."""
    problem, budget = state.problem, options.budget
    if problem.n_points <= feasible_sdp_dual.MAX_POINTS and has_dense_pairs(problem):
        return
    work, size, has_cluster_bound = budget.work_per_effort, 0, False
    while size < _MAX_PART_SIZE:
        if (available := budget.estimate_remaining_work()) < _ROUND_GROWTH * work:
            work = available
        if (size := _choose_part_size(state.incumbent, work)) >= problem.n_points:
            return
        search = run_iterated_search(state, max_failures=problem.n_points)
        yield from run_with_work_limit(search, _PRIMAL_FRACTION * work)
        if _should_bound_clusters(state, size, available):
            if not has_cluster_bound:
                yield from run_cluster_bound(state, budget)
            has_cluster_bound = True
            if work == available:
                return
        else:
            parts = yield from find_parts(problem, problem.find_components(state.incumbent), size)
            if not _is_worth_decomposing(state, parts, work):
                return
            yield from _solve_parts(state, parts, solve, options, (1.0 - _PRIMAL_FRACTION) * work)
        work *= _ROUND_GROWTH
