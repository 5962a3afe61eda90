"""The decomposition bound: the sum of SDP bounds on batches that each resemble the whole.

After a pilot on a few batches, each stage plans its batch size for the work at hand, and gives
every batch an equal share. The idea is that of Croella, Piccialli and Sudoso.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.kmeans.weight_splitting import WeightSplittingProof, build_batch
from ...certificate.proof import Proof, TrivialBoundProof
from ...problems.distances import compute_assignment_cost
from ...problems.kmeans.problem import KMeansProblem
from ..budget import Budget
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..method import SolverOptions
from ..parallel import WORK_PER_ROUND, get_worker_count, map_tasks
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

# Local search from the incumbent finds between these fractions of a batch's loss. Within that range
# the loss is what the pilot leaves beyond the solver's typical gap.
_LOCAL_SEARCH_FRACTIONS, _TYPICAL_SOLVER_GAP = (0.25, 0.6), 0.017

# A stage takes at most this fraction of what remains, so that it ends within the budget.
_BUDGET_FRACTION = 0.97

# A budget of more than this many times effort=1 starts with a short stage, as a safeguard.
_MIN_STAGED_BUDGET, _FIRST_STAGE_FRACTION = 4.0, 0.05

# Without a limit, each stage has this many times the work of the last.
_STAGE_GROWTH, _MAX_STAGES = 4.0, 8

# A stage must promise to narrow the gap to this fraction.
_MIN_PROGRESS = 0.9

# Work that would gain less than this relative gap is left to the methods that can close it.
_GAP_SLACK = 2e-4

# Balancing gets this fraction of a stage's work, times the fraction of the gap that is loss.
_BALANCING_FRACTION = 0.2

# Batches do this many times the work of combining their proofs before these are combined again.
_WORK_PER_UPDATE = 30.0


class _Task(NamedTuple):
    problem: KMeansProblem
    labels: Array
    gap_tol: float
    seed: int


class _BatchResult(NamedTuple):
    proof: Proof
    bound: float
    statistics: RunStatistics


def _create_tasks(
    state: SolverState[KMeansProblem], batches: Batches, selected: slice, seeds: list[int]
) -> list[_Task]:
    gap_tol = 0.5 * (1.0 - state.target_bound / state.primal_bound)
    return [
        _Task(
            build_batch(state.problem, own, batches.shared, len(batches.own)),
            state.incumbent[np.r_[own, batches.shared]],
            gap_tol,
            seed,
        )
        for own, seed in zip(batches.own[selected], seeds[selected])
    ]


def _run_local_search(task: _Task) -> tuple[SolverState[KMeansProblem], float]:
    """The batch's state after local search, and the work."""
    problem = task.problem
    state = SolverState(problem, task.labels, task.gap_tol, np.random.default_rng(task.seed))
    search = run_hartigan(problem, problem.compute_centroids(task.labels)[0])
    (labels, _, cost), work = run_to_completion(count_work(search))
    state.update_incumbent(labels, cost)
    return state, work


def _estimate_distance_work(problem: KMeansProblem) -> float:
    """The work for one entry of a batch's distance matrix, for the solver and for the checker."""
    entries_per_point = problem.points.size / problem.n_points
    if problem.is_sparse:
        products = min(40.0 * entries_per_point**2 / problem.n_features, 0.6 * problem.n_features)
        return estimate_work(array_elements=50, simd_ops=products)
    return estimate_work(simd_ops=3.0 * entries_per_point)


def _solve_batch(
    task: _Task, work_limit: float, expected_gap: float = 0.0, **limits: Any
) -> _BatchResult:
    state, work = _run_local_search(task)
    statistics = RunStatistics(0, 0, 0.0)
    if task.problem.n_points > task.problem.n_clusters and not state.is_closed:
        work += _estimate_distance_work(task.problem) * task.problem.n_points**2
        relaxation = KMeansSDPRelaxation(state, expected_gap)
        statistics = solve_within_budget(relaxation, work_limit - work, **limits)
    statistics = statistics._replace(work=statistics.work + work)
    return _BatchResult(state.proof, state.dual_bound, statistics)


def _run_pilot(
    state: SolverState[KMeansProblem], embedding: Embedding, n_halvings: int
) -> WorkGenerator[GapModel]:
    batches = yield from split_into_anticlusters(embedding, n_halvings)
    seeds = state.rng.integers(2**31, size=_N_LOSS_BATCHES).tolist()
    tasks = _create_tasks(state, batches, slice(_N_LOSS_BATCHES), seeds)
    searches = [_run_local_search(task) for task in tasks]
    solve = partial(_solve_batch, work_limit=math.inf, max_iterations=PILOT_ITERATIONS)
    results = map_tasks(solve, tasks[:_N_PILOT_BATCHES], n_jobs=1)
    work = sum(result.statistics.work for result in results) / PARALLEL_SPEEDUP
    yield Progress(work + sum(search_work for _, search_work in searches))

    # Each batch is compared with its cost at the incumbent's centers, to cancel the sampling error.
    centers = state.problem.compute_centroids(state.incumbent)[0]
    costs = [
        compute_assignment_cost(state.problem.points[rows], centers, task.problem.weights)[1]
        for task, rows in zip(tasks, (np.r_[own, batches.shared] for own in batches.own))
    ]
    search_loss = 1.0 - sum(batch.primal_bound for batch, _ in searches) / (sum(costs) or 1.0)
    gap = max(1.0 - sum(r.bound for r in results) / (sum(costs[: len(results)]) or 1.0), 1e-9)
    max_loss, min_loss = (max(search_loss, 0.0) / fraction for fraction in _LOCAL_SEARCH_FRACTIONS)
    loss = min(max(gap - _TYPICAL_SOLVER_GAP, min_loss), max_loss, 0.9 * gap)
    rank = max(result.statistics.rank for result in results)
    distance_work = _estimate_distance_work(state.problem)
    return GapModel(state.problem.n_points, n_halvings, loss, gap - loss, rank, distance_work)


def _solve_batches(
    state: SolverState[KMeansProblem],
    batches: Batches,
    work: float,
    expected_gap: float,
    options: SolverOptions,
) -> Iterator[tuple[int, _BatchResult, bool]]:
    """Share ``work`` and the remaining time equally among the batches.

    Yields each index and result, and whether the result is the last that its round has computed.
    """
    n_batches = len(batches.own)
    seeds, budget = state.rng.integers(2**31, size=n_batches).tolist(), options.budget
    n_workers, is_alone = get_worker_count(options.n_jobs), n_batches == 1
    work_limit = work * (1.0 if is_alone else PARALLEL_SPEEDUP) / n_batches
    start = 0
    while start < n_batches:
        seconds = budget.remaining_seconds / math.ceil((n_batches - start) / n_workers)
        stop = start + n_workers * math.ceil(WORK_PER_ROUND / max(min(work_limit, seconds), 0.02))
        solve = partial(
            _solve_batch,
            work_limit=work_limit,
            expected_gap=expected_gap,
            seconds=_BUDGET_FRACTION * seconds,
            is_threaded=is_alone,
        )
        tasks = _create_tasks(state, batches, slice(start, stop), seeds)
        for offset, result in enumerate(map_tasks(solve, tasks, options.n_jobs)):
            yield start + offset, result, offset == len(tasks) - 1
        start = stop


def _build_batches(
    embedding: Embedding, plan: BatchPlan, rng: np.random.Generator
) -> WorkGenerator[Batches]:
    batches = yield from split_into_anticlusters(embedding, plan.n_halvings)
    work_limit = _BALANCING_FRACTION * plan.work * plan.loss / plan.gap
    own = yield from balance_batches(embedding, batches.own, work_limit, rng)
    return Batches([np.sort(batch) for batch in own], batches.shared)


def _run_stage(
    state: SolverState[KMeansProblem],
    embedding: Embedding,
    plan: BatchPlan,
    work: float,
    options: SolverOptions,
) -> WorkGenerator[float]:
    """Returns the bound. ``work`` is for the batches, and infinite where the time limit decides."""
    problem, budget = state.problem, options.budget
    batches = yield from _build_batches(embedding, plan, state.rng)
    n_batches, labels = len(batches.own), np.full(problem.n_points, -1)
    for index, batch in enumerate(batches.own):
        labels[batch] = index
    update_work = 2.0 * problem.estimate_copy_work() + estimate_work(python_calls=40 * n_batches)
    if plan.work <= 1.2 * budget.remaining_work:  # else it is better to bound only some batches
        work = min(work, _BUDGET_FRACTION * budget.remaining_work - update_work)
    proofs: list[Proof] = [TrivialBoundProof()] * n_batches
    bound = unreported_work = 0.0

    def update_bound() -> None:
        if bound > state.dual_bound:
            state.update_dual_bound(WeightSplittingProof(downcast_integers(labels), tuple(proofs)))

    try:
        for index, result, is_last in _solve_batches(state, batches, work, plan.gap, options):
            proofs[index], bound = result.proof, bound + result.bound
            batch_work = result.statistics.work / (PARALLEL_SPEEDUP if n_batches > 1 else 1.0)
            unreported_work += batch_work
            if unreported_work > max(_WORK_PER_UPDATE * update_work, 0.2 * plan.work):
                update_bound()
                batch_work, unreported_work = batch_work + update_work, 0.0
            if is_last or budget.remaining_seconds > 0.0:  # else the fit would end without the rest
                yield Progress(batch_work)
    finally:
        update_bound()
    yield Progress(update_work, bound)
    return bound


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
    unit, remaining = budget.work_per_effort, _BUDGET_FRACTION * budget.estimate_remaining_work()
    if is_fallback and remaining > unit:
        yield unit, False
    elif remaining == math.inf:
        yield from ((unit * _STAGE_GROWTH**stage, False) for stage in range(_MAX_STAGES))
    else:
        if remaining > _MIN_STAGED_BUDGET * unit:
            yield float(np.clip(_FIRST_STAGE_FRACTION * remaining, 0.5 * unit, unit)), False
        yield _BUDGET_FRACTION * budget.estimate_remaining_work(), True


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
    gap_slack = max(_GAP_SLACK, 0.3 * (1.0 - state.target_bound / state.primal_bound))
    for stage_limit, is_last in _iter_stage_limits(budget, is_fallback):
        plan = select_plan(plans, 0.9 * stage_limit, gap_slack)
        gap = min(state.absolute_gap / state.primal_bound / correction, predicted_gap)
        if plan.gap > _MIN_PROGRESS * gap:
            continue
        if options.method == "auto" and not plan.n_halvings and predicted_gap < 1.0:
            return  # "sdp" solves the same relaxation, and can branch
        work = plan.work
        if plan.work > 0.5 * stage_limit:  # more would help, so use all that the stage may
            is_timed = is_last and budget.work_limit == math.inf
            work = math.inf if is_timed else max(stage_limit, plan.work)
        bound = yield from _prevent_preemption(_run_stage(state, embedding, plan, work, options))
        # The model ranks plans well, but its gaps can be off by a factor of two.
        predicted_gap, correction = plan.gap, max(1.0 - bound / state.primal_bound, 1e-9) / plan.gap
        yield Progress(0.0)
