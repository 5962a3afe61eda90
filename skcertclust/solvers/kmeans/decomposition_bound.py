"""The decomposition bound: the sum of SDP bounds on batches that each resemble the whole.

After a pilot on a few batches, each stage plans its batch size for the work at hand, and gives
every batch an equal share. The idea is that of Croella, Piccialli and Sudoso.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.threads import map_in_threads
from ...certificate.kmeans.weight_splitting import GradedSplittingProof, build_batch
from ...problems.distances import compute_assignment_cost
from ...problems.kmeans.problem import KMeansProblem
from ..budget import USEFUL_GAP, Budget
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..decomposition import forward_results
from ..method import SolverOptions
from ..parallel import solve_in_parallel
from ..progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    close_generator,
    count_work,
    run_to_completion,
)
from ..sdp.cutting_plane import MAX_POINTS
from ..sdp.step_schedule import RunStatistics, solve_within_budget
from ..state import SolverState
from .anticlustering import Batches, Embedding, embed_points, split_into_anticlusters
from .batch_balancing import balance_batches
from .batch_planning import PILOT_ITERATIONS, BatchPlan, GapModel, select_plan
from .heuristics.hartigan import run_hartigan
from .sdp_relaxation import KMeansSDPRelaxation

# The smallest batches have at least this many points, in all and for each cluster.
_MIN_BATCH_SIZE, _MIN_POINTS_PER_CLUSTER = 100, 3

# The pilot solves this many batches of twice that size, and runs only local search on some more.
_N_PILOT_BATCHES, _N_LOSS_BATCHES = 2, 8

# Local search from the incumbent finds about this fraction of a batch's loss.
_LOCAL_SEARCH_FRACTION = 0.6

# A stage takes at most this fraction of what remains. Updating the proof takes a thirtieth more.
_BUDGET_FRACTION = 0.965

# A budget of more than this many times effort=1 starts with a short stage, as a safeguard.
_MIN_STAGED_BUDGET, _FIRST_STAGE_FRACTION = 4.0, 0.05

# Without a limit, each stage has this many times the work of the last.
_STAGE_GROWTH, _MAX_STAGES = 4.0, 8

# A stage must promise to narrow the gap to this fraction.
_MIN_PROGRESS = 0.9

# Work that would gain less than this relative gap is left to the methods that can close it.
_GAP_SLACK = 5e-5

# A plan aims at this fraction of the gap that suffices, since its forecast may be too low.
_TARGET_GAP_FRACTION = 0.45

# Balancing gets this fraction of a stage's work, times the fraction of the gap that is loss.
_BALANCING_FRACTION = 0.2


def _create_states(
    state: SolverState[KMeansProblem], batches: Batches, count: int
) -> list[SolverState]:
    """The states of the first ``count`` batches."""
    gap_tol = 0.5 * (1.0 - state.target_bound / state.primal_bound)
    return [
        SolverState(
            build_batch(state.problem, indices, batches.n_copies),
            state.incumbent[indices],
            gap_tol,
            state.rng,
        )
        for indices in batches.indices[:count]
    ]


def _run_local_search(batch: SolverState[KMeansProblem]) -> float:
    """Returns the work."""
    search = run_hartigan(batch.problem, batch.problem.compute_centroids(batch.incumbent)[0])
    (labels, _, cost), work = run_to_completion(count_work(search))
    batch.update_incumbent(labels, cost)
    return work


def _estimate_distance_work(problem: KMeansProblem) -> float:
    """The work for one entry of a batch's distance matrix, for the solver and for the checker."""
    entries_per_point = problem.points.size / problem.n_points
    if problem.is_sparse:
        products = min(40.0 * entries_per_point**2 / problem.n_features, 0.6 * problem.n_features)
        return estimate_work(array_elements=50, simd_ops=products)
    return estimate_work(simd_ops=3.0 * entries_per_point)


def _run_sdp(
    batch: SolverState[KMeansProblem], work_limit: float, expected_gap: float, **limits: Any
) -> RunStatistics:
    problem = batch.problem
    if problem.n_points <= problem.n_clusters or batch.is_closed:
        return RunStatistics(0, 0, 0.0)
    work = _estimate_distance_work(problem) * problem.n_points**2
    statistics = solve_within_budget(
        KMeansSDPRelaxation(batch, expected_gap), work_limit - work, expected_gap, **limits
    )
    return statistics._replace(work=statistics.work + work)


def _solve_batch(
    expected_gap: float,
    is_threaded: bool,
    batch: SolverState[KMeansProblem],
    options: SolverOptions,
) -> ProgressIterator:
    budget, work = options.budget, _run_local_search(batch)
    limits = {"seconds": _BUDGET_FRACTION * budget.remaining_seconds, "is_threaded": is_threaded}
    yield Progress(
        work + _run_sdp(batch, budget.remaining_work - work, expected_gap, **limits).work
    )


def _run_pilot(
    state: SolverState[KMeansProblem], embedding: Embedding, n_halvings: int
) -> WorkGenerator[GapModel]:
    batches = yield from split_into_anticlusters(embedding, n_halvings)
    states = _create_states(state, batches, _N_LOSS_BATCHES)
    search_work, solved = sum(map(_run_local_search, states)), states[:_N_PILOT_BATCHES]
    for batch, seed in zip(solved, state.rng.integers(2**31, size=_N_LOSS_BATCHES)):
        batch.rng = np.random.default_rng(seed)
    solve = partial(
        _run_sdp, work_limit=math.inf, expected_gap=USEFUL_GAP, max_iterations=PILOT_ITERATIONS
    )
    results = map_in_threads(solve, solved)
    yield Progress(search_work + sum(result.work for result in results) / PARALLEL_SPEEDUP)

    # Each batch is compared with its cost at the incumbent's centers, to cancel the sampling error.
    centers = state.problem.compute_centroids(state.incumbent)[0]
    costs = [
        compute_assignment_cost(state.problem.points[rows], centers, batch.problem.weights)[1]
        for batch, rows in zip(states, batches.indices)
    ]
    search_loss = 1.0 - sum(batch.primal_bound for batch in states) / (sum(costs) or 1.0)
    gap = max(1.0 - sum(b.dual_bound for b in solved) / (sum(costs[: len(solved)]) or 1.0), 1e-9)
    loss = min(max(search_loss, 0.0) / _LOCAL_SEARCH_FRACTION, 0.9 * gap)
    rank = max(result.rank for result in results)
    distance_work = _estimate_distance_work(state.problem)
    return GapModel(state.problem.n_points, n_halvings, loss, gap - loss, rank, distance_work)


def _build_batches(
    embedding: Embedding, plan: BatchPlan, rng: np.random.Generator
) -> WorkGenerator[Batches]:
    batches = yield from split_into_anticlusters(embedding, plan.n_halvings)
    work_limit = _BALANCING_FRACTION * plan.work * plan.loss / plan.gap
    return (yield from balance_batches(embedding, batches, work_limit, rng))


def _read_batches(proof: GradedSplittingProof, n_points: int) -> Batches:
    indices = proof.point_indices.astype(np.int64)
    n_copies = np.bincount(indices, minlength=n_points)
    return Batches(np.split(indices, proof.sizes.cumsum()[:-1]), n_copies)


def _run_stage(
    state: SolverState[KMeansProblem],
    embedding: Embedding,
    plan: BatchPlan,
    work: float,
    options: SolverOptions,
    start: GradedSplittingProof | None,
) -> WorkGenerator[float]:
    """Returns the bound. ``work`` is for the batches, and infinite where the time limit decides.

    The stage continues the batches and the multipliers of any ``start``.
    """
    problem, budget = state.problem, options.budget
    if start is None:
        batches = yield from _build_batches(embedding, plan, state.rng)
    else:
        batches = _read_batches(start, problem.n_points)
    n_batches, sizes = len(batches.indices), np.array(list(map(len, batches.indices)))
    indices = downcast_integers(np.concatenate(batches.indices))
    update_work = 2.0 * problem.estimate_copy_work() + estimate_work(python_calls=40 * n_batches)
    if plan.work <= 1.2 * budget.remaining_work:  # else it is better to bound only some batches
        work = min(work, _BUDGET_FRACTION * budget.remaining_work - update_work)
    states = _create_states(state, batches, n_batches)

    for batch, proof in zip(states, start.proofs if start else ()):
        batch.update_dual_bound(proof)

    def sum_bounds() -> float:
        return math.fsum(batch.dual_bound for batch in states)

    def postsolve() -> float:
        if sum_bounds() <= state.dual_bound:
            return estimate_work(python_calls=n_batches)
        proofs = tuple(batch.proof for batch in states)
        state.update_dual_bound(GradedSplittingProof(indices, downcast_integers(sizes), proofs))
        return update_work

    solve = partial(_solve_batch, plan.gap, n_batches == 1)
    yield from forward_results(
        solve_in_parallel(solve, states, options, work, True), lambda: states, postsolve
    )
    yield Progress(0.0, sum_bounds())
    return sum_bounds()


def _prevent_preemption(steps: ProgressIterator) -> WorkGenerator[Any]:
    """A stage that is cut short bounds only some of the points, so no other method may delay it."""
    try:
        while True:
            yield next(steps)._replace(is_preemptible=False)
    except StopIteration as stop:
        return stop.value
    finally:
        close_generator(steps)


def _iter_stage_limits(budget: Budget, is_fallback: bool) -> Iterator[tuple[float, bool]]:
    """The work limit of each stage, and whether that is all that remains."""
    unit, remaining = budget.auto_work, _BUDGET_FRACTION * budget.estimate_remaining_work()
    if is_fallback and remaining > unit:
        yield unit, False
    elif remaining == math.inf:
        yield from ((unit * _STAGE_GROWTH**stage, False) for stage in range(_MAX_STAGES))
    else:
        if remaining > _MIN_STAGED_BUDGET * unit:
            yield float(np.clip(_FIRST_STAGE_FRACTION * remaining, 0.5 * unit, unit)), False
        yield _BUDGET_FRACTION * budget.estimate_remaining_work(), True


def _estimate_sufficient_work(state: SolverState, plans: list[BatchPlan], budget: Budget) -> float:
    """The work that reaches ``gap_tol``, or past effort=1 under "auto", a useful bound."""

    def find_min_work(gap: float) -> float:
        works = (plan.work for plan in plans if plan.gap <= _TARGET_GAP_FRACTION * gap)
        return min(works, default=math.inf) / 0.9

    work = find_min_work(1.0 - state.target_bound / state.primal_bound)
    if not budget.is_auto:
        return work
    base_work = _BUDGET_FRACTION * (budget.work_per_effort - budget.work_done)
    return min(work, max(find_min_work(USEFUL_GAP), base_work))


def run_decomposition_bound(
    state: SolverState[KMeansProblem], options: SolverOptions, is_fallback: bool = False
) -> ProgressIterator:
    """A fallback runs one stage of effort=1 at most, and leaves the rest to the exact methods."""
    problem, budget = state.problem, options.budget
    min_size = max(_MIN_BATCH_SIZE, _MIN_POINTS_PER_CLUSTER * problem.n_clusters)
    max_halvings = max(int(math.log2(problem.n_points / min(min_size, MAX_POINTS // 4))), 0)
    embedding = yield from _prevent_preemption(
        embed_points(problem, state.incumbent, state.primal_bound)
    )
    model = yield from _prevent_preemption(_run_pilot(state, embedding, max(max_halvings - 1, 0)))
    plans, predicted_gap, correction = model.list_plans(max_halvings), 1.0, 1.0
    start: Any = options.context.get_previous_proof(problem)
    for stage_limit, is_last in _iter_stage_limits(budget, is_fallback):
        stage_limit = min(stage_limit, _estimate_sufficient_work(state, plans, budget))
        plan = select_plan(plans, 0.9 * stage_limit, _GAP_SLACK)
        gap = min(state.relative_gap / correction, predicted_gap)
        if plan.gap > _MIN_PROGRESS * gap:
            continue
        if options.method == "auto" and not plan.n_halvings and predicted_gap < 1.0:
            return  # "sdp" solves the same relaxation, and can branch
        work = plan.work
        if plan.work > 0.5 * stage_limit:  # more would help, so use all that the stage may
            is_timed = is_last and budget.work_limit == math.inf
            work = math.inf if is_timed else max(stage_limit, plan.work)
        # A warm start's batches are kept, unless the budget now allows far larger ones.
        is_kept = (
            isinstance(start, GradedSplittingProof) and len(start.proofs) <= 2 * 2**plan.n_halvings
        )
        stage = _run_stage(state, embedding, plan, work, options, start if is_kept else None)
        bound, start = (yield from _prevent_preemption(stage)), None
        # The model ranks plans well, but its gaps can be off by a factor of two.
        predicted_gap, correction = plan.gap, max(1.0 - bound / state.primal_bound, 1e-9) / plan.gap
        budget.required_work *= not is_last
        yield Progress(0.0)
