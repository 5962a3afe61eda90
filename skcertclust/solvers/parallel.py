"""Distributes independent subproblems, with results that do not depend on the workers.

The work of each subproblem is reported in order after it ends, as if it had been done here. So a
budget ends at the same point, however many workers there are.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._utils.threads import get_thread_count, manage_threads, map_in_threads
from .._utils.typing import Array
from ..certificate.proof import Proof
from ..problems.base import Problem
from .budget import read_clock
from .cost_model import estimate_work
from .method import SolverOptions
from .progress import Progress
from .state import SolverRoutine, SolverState, run_until_gap_closed

# Each worker gets about this much work between two barriers. Less would leave it waiting.
WORK_PER_ROUND = 1.0

type _Task = tuple[Problem, Array, float, int]  # problem, labels, gap_tol, seed


def get_worker_count(n_jobs: int | None) -> int:
    """The number of tasks that `map_tasks` runs at once."""
    return n_workers if (n_workers := effective_n_jobs(n_jobs)) > 1 else get_thread_count()


def _run_in_worker[T, R](function: Callable[[T], R], task: T) -> R:
    with manage_threads(max_threads=1), np.errstate(all="ignore"):
        return function(task)


def map_tasks[T, R](function: Callable[[T], R], tasks: Sequence[T], n_jobs: int | None) -> list[R]:
    """On joblib's workers if ``n_jobs`` asks for several, and otherwise on the fit's threads.

    A task must not be a bare array, which Dask would scatter, and lose with its worker.
    """
    if effective_n_jobs(n_jobs) == 1 or len(tasks) == 1:
        return map_in_threads(function, tasks)
    return Parallel(n_jobs)(delayed(_run_in_worker)(function, task) for task in tasks)


def _create_state(task: _Task) -> SolverState:
    return SolverState(*task[:3], np.random.default_rng(task[3]))


def _solve_task(
    routine: SolverRoutine, seconds: float, work_limit: float, task: _Task
) -> tuple[Array, Proof, list[float]]:
    """A task that ``work_limit`` cuts off is never used, since its work ends the fit."""
    deadline, state, works = read_clock() + seconds, _create_state(task), []
    for progress in run_until_gap_closed(state, routine(state)):
        works.append(progress.work)
        if (work_limit := work_limit - progress.work) < 0.0 or read_clock() > deadline:
            break
    return state.incumbent, state.proof, works


def solve_in_parallel(
    states: Sequence[SolverState],
    routine: SolverRoutine,
    rng: np.random.Generator,
    options: SolverOptions,
) -> Iterator[Progress]:
    """Apply ``routine`` to each state, on joblib's workers. It may hold the GIL."""
    n_workers, start, tasks_per_worker = effective_n_jobs(options.n_jobs), 0, 1
    seeds, budget = rng.integers(2**31, size=len(states)).tolist(), options.budget
    while selected := states[start : start + n_workers * tasks_per_worker]:
        tasks = [
            (s.problem, s.incumbent, s.gap_tol, seed) for s, seed in zip(selected, seeds[start:])
        ]
        if n_workers == 1:
            local = _create_state(tasks[0])
            yield from run_until_gap_closed(local, routine(local))
            results: list[tuple[Array, Proof, list[float]]] = [(local.incumbent, local.proof, [])]
        else:
            seconds = budget.remaining_seconds / tasks_per_worker
            solve = partial(_solve_task, routine, seconds, budget.remaining_work)
            results = map_tasks(solve, tasks, options.n_jobs)
            mean_work = np.mean([sum(works) for *_, works in results]) + 1e-3
            tasks_per_worker = int(np.clip(WORK_PER_ROUND / mean_work, 1, 4 * tasks_per_worker))
        for state, (labels, proof, works) in zip(selected, results):
            yield from map(Progress, works)
            state.update_incumbent(labels)
            state.update_dual_bound(proof)
            yield Progress(
                estimate_work(python_calls=100) + 4.0 * state.problem.estimate_copy_work()
            )
        start += len(selected)
