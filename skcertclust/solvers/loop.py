"""The outer loop of a fit: it advances a solver within the budget, and records the history."""

import math
from bisect import bisect_right
from contextlib import closing

import numpy as np

from ..certificate.claims import compute_relative_gap
from ..problems.base import OriginalProblem
from .budget import USEFUL_GAP, Budget
from .convergence import extrapolate_gap
from .method import SolverOptions
from .progress import ProgressIterator, close_generator
from .progress_bar import ProgressBar
from .result import SolveResult
from .state import SolverState

__all__ = ["SolveResult", "run_solver"]

# The work, the dual bound and the primal bound.
type _HistoryRow = tuple[float, float, float]

# The gap is extrapolated only within these fractions of the budget. Earlier, methods are still
# warming up, and later, stopping saves little.
_FORECAST_WINDOW = 0.25, 0.5

# Within this multiple of gap_tol, branching often closes the gap after the root has stalled.
_NEARLY_CLOSED = 10.0


def _has_converged(state: SolverState, history: list[_HistoryRow], budget: Budget) -> bool:
    """Whether the rest of the budget is expected neither to halve the gap nor to close it."""
    work, total_work = budget.work_done, budget.work_limit
    if not _FORECAST_WINDOW[0] * total_work <= work <= _FORECAST_WINDOW[1] * total_work:
        return False
    earlier = history[bisect_right(history, (work / 3.0, math.inf)) - 1]
    gap, earlier_gap = (compute_relative_gap(row[2], row[1]) for row in (history[-1], earlier))
    forecast = extrapolate_gap(gap, earlier_gap, total_work / work)
    # With integer costs, the gap closes in one step when the bound passes the last integer.
    return forecast > max(0.5 * gap, _NEARLY_CLOSED * state.gap_tol) and not state.problem.step


def run_solver(
    state: SolverState, steps: ProgressIterator, original: OriginalProblem, options: SolverOptions
) -> SolveResult:
    """Advance a solver until the gap closes, the budget is exhausted or the solver ends.

    The result is also left in ``options.context``, where it survives a KeyboardInterrupt.
    """
    budget, context, previous = options.budget, options.context, options.context.previous_proof
    # A warm start's bound stays out of the state: a method that has yet to reach it would give up.
    previous_bound = previous.bound if previous else 0.0

    def get_history_row() -> _HistoryRow:
        dual_bound = max(state.postsolve_dual_bound(original), previous_bound)
        return budget.work_done, dual_bound, state.postsolve_cost(original, state.primal_bound)

    def get_result(stop_reason: str = "callback") -> SolveResult:
        return SolveResult(original, state, stop_reason, [*history, get_history_row()], previous)

    def show_progress(bar: ProgressBar) -> None:
        _, dual_bound, primal_bound = history[-1]
        proof = previous.proof if previous and dual_bound == previous_bound else state.proof
        bar.show_bounds(primal_bound, dual_bound, proof.method)

    def is_closed() -> bool:
        target = state.postsolve_cost(original, state.target_bound) if previous else math.inf
        return state.is_closed or previous_bound >= target

    def advance_solver(bar: ProgressBar) -> str:
        while True:
            show_progress(bar)
            _, dual_bound, primal_bound = history[-1]
            if budget.is_auto and compute_relative_gap(primal_bound, dual_bound) < USEFUL_GAP:
                budget.required_work = 0.0
                if not is_closed() and _has_converged(state, history, budget):
                    return "effort"
            if stop_reason := "gap_tol" if is_closed() else budget.get_exhausted_limit():
                return stop_reason
            if context.should_stop(get_result):
                return "callback"
            if (progress := next(steps, None)) is None:
                return budget.get_tighter_limit() if budget.has_skipped_steps else "stalled"
            budget.work_done += progress.work
            context.on_work(progress.work)
            if (row := get_history_row())[1:] != history[-1][1:]:
                history.append(row)

    history = [get_history_row()]
    # A solver may overflow on extreme data. The checker does not depend on its arithmetic.
    with np.errstate(all="ignore"), closing(ProgressBar(options)) as bar:
        context.show_pending_work = bar.add_pending_work
        try:
            stop_reason = advance_solver(bar)
            close_generator(steps)
            context.result = get_result(stop_reason)
        except KeyboardInterrupt:
            close_generator(steps)
            context.result = get_result("interrupted")
            raise
        history.append(get_history_row())
        show_progress(bar)
    return context.result
