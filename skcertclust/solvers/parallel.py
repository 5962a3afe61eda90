"""Distributes independent subproblems, with results that do not depend on the workers.

The work of each subproblem is reported in order after it ends, as if it had been done here. So a
budget ends at the same point, however many workers there are.
"""

import math
from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from functools import partial

import numpy as np
from joblib import Parallel, delayed, effective_n_jobs

from .._utils.threads import get_thread_count, manage_threads, map_in_threads
from .cost_model import PARALLEL_SPEEDUP
from .decomposition import run_subproblem
from .fit_context import FitContext
from .method import SolverFunction, SolverOptions
from .progress import Progress, ProgressIterator
from .state import SolverState

# Each worker gets about this much work between two barriers. Less would leave it waiting.
_WORK_PER_ROUND = 1.0

# A round is planned as if each subproblem took at least this much work.
_MIN_SUBPROBLEM_WORK = 0.02


def _solve_copy(
    solve: SolverFunction, options: SolverOptions, effort: float, seconds: float, state: SolverState
) -> tuple[SolverState, float]:
    """The result, without its problem, and the work."""
    state, budget = copy(state), options.budget.create_child(effort, seconds)
    options = replace(options, context=FitContext())  # as in a worker
    work = sum(progress.work for progress in run_subproblem(solve, state, options, budget))
    del state.problem
    return state, work


def _run_in_worker[T](task: partial[T], state: SolverState) -> T:
    with manage_threads(max_threads=1), np.errstate(all="ignore"):
        return task(state)


def solve_in_parallel(
    solve: SolverFunction,
    states: Sequence[SolverState],
    options: SolverOptions,
    work_limit: float,
    divides_budget: bool,
) -> ProgressIterator:
    """Give each state ``work_limit``, on joblib's workers if ``n_jobs`` asks, or else in threads.

    With ``divides_budget``, the states share ``work_limit`` and the remaining time equally, and
    ``solve`` must release the GIL.
    """
    budget, n_processes, start = options.budget, effective_n_jobs(options.n_jobs), 0
    n_workers = n_processes if n_processes > 1 else get_thread_count() if divides_budget else 1
    speedup = PARALLEL_SPEEDUP if divides_budget and len(states) > 1 else 1.0
    work_limit = (
        work_limit * speedup / len(states)
        if divides_budget
        else min(work_limit, budget.remaining_work)
    )
    for state, seed in zip(states, states[0].rng.integers(2**31, size=len(states))):
        state.rng = np.random.default_rng(seed)
    excess_work = 0.0  # reported last, since the budget must not end before the last state
    while start < len(states):
        n_rounds = math.ceil((len(states) - start) / n_workers) if divides_budget else 1
        seconds = budget.remaining_seconds / n_rounds
        round_size = math.ceil(
            _WORK_PER_ROUND / max(min(work_limit, seconds), _MIN_SUBPROBLEM_WORK)
        )
        selected = states[start : start + (n_workers * round_size if n_workers > 1 else 1)]
        task = partial(_solve_copy, solve, options, work_limit / budget.work_per_effort, seconds)
        if n_processes > 1 and len(selected) > 1:
            results = Parallel(options.n_jobs)(delayed(_run_in_worker)(task, s) for s in selected)
        else:
            results = map_in_threads(task, selected)
        for state, (result, work) in zip(selected, results):
            vars(state).update(vars(result))
            excess_work += (excess := max(work - work_limit, 0.0) * divides_budget)
            # A step after the deadline ends the fit, which would lose the rest of the round.
            if state is selected[-1] or budget.remaining_seconds > 0.0:
                yield Progress((work - excess) / speedup)
        start += len(selected)
    yield Progress(excess_work / speedup)
