"""An algorithm portfolio: interleaves bounding methods, and favors the one that converges fastest.

The scheduler is stride scheduling (Waldspurger and Weihl, 1995), with each method's share set from
an extrapolation of its own gap.
"""

import bisect
import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from .budget import Budget, read_clock
from .convergence import extrapolate_gap
from .method import BoundingMethod, SolverOptions
from .progress import ProgressIterator, close_generator
from .state import SolverState

# The share of a method that does not have the best forecast, relative to the one that does.
_TRAILING_SHARE = 0.12

# The share of the method with the best forecast, while another is still warming up.
_SHARE_DURING_WARM_UP = 0.3


@dataclass(eq=False)
class PortfolioEntry:
    """A solver, which has a full share for its first ``warmup_work``.

    The entry with the lowest ``virtual_time`` runs next, so a positive initial value delays it. An
    entry with a ``fixed_share`` is a primal heuristic, and has no forecast.
    """

    steps: ProgressIterator
    warmup_work: float = 0.0
    virtual_time: float = 0.0
    fixed_share: float | None = None
    work_done: float = 0.0
    history: list[tuple[float, float]] = field(default_factory=lambda: [(0.0, 0.0)])

    def is_warming_up(self, virtual_time: float) -> bool:
        has_started = self.work_done > 0.0 or self.virtual_time <= virtual_time
        return has_started and self.work_done < self.warmup_work

    def predict_gap(self, primal_bound: float, total_work: float) -> float:
        """The gap at ``total_work``, if each tripling of the work shrinks it as the last did."""
        index = bisect.bisect_right(self.history, (self.work_done / 3.0, math.inf)) - 1
        gap, earlier_gap = (
            max(primal_bound - self.history[i][1], 1e-12 * primal_bound, 1e-300)
            for i in (-1, index)
        )
        return extrapolate_gap(gap, earlier_gap, total_work / max(self.work_done, 1e-9))


def _stop_before_deadline(steps: ProgressIterator, budget: Budget) -> ProgressIterator:
    """End a method once its longest step so far would overrun the time limit.

    Steps that are not preemptible are exempt, since their method plans them for the deadline.
    """
    max_seconds, is_planned = 0.0, False
    try:
        while is_planned or budget.can_finish(max_seconds):
            start_time = read_clock()
            if (progress := next(steps, None)) is None:
                return
            if not (is_planned := not progress.is_preemptible):
                max_seconds = max(max_seconds, read_clock() - start_time)
            yield progress
        budget.has_skipped_steps = True
    finally:
        close_generator(steps)


def _start_method(
    method: BoundingMethod, state: SolverState, options: SolverOptions
) -> ProgressIterator:
    steps, budget = method.solve(state, options), options.budget
    return steps if budget.time_limit is None else _stop_before_deadline(steps, budget)


def select_methods(
    methods: Sequence[BoundingMethod], state: SolverState, options: SolverOptions
) -> list[PortfolioEntry]:
    """An entry for the forced method, or for each one that ``"auto"`` expects to be useful."""
    if options.method != "auto":
        return [
            PortfolioEntry(_start_method(m, state, options))
            for m in methods
            if m.name == options.method
        ]
    entries, delay = [], 0.0
    for method in methods:
        if method.is_applicable(state.problem) and (warmup := method.estimate_work(state, options)):
            entries.append(
                PortfolioEntry(_start_method(method, state, options), warmup.work, delay)
            )
            delay += warmup.work * warmup.is_exclusive
    return entries


def _compute_share(
    entry: PortfolioEntry, entries: list[PortfolioEntry], primal_bound: float
) -> float:
    if entry.fixed_share is not None:
        return entry.fixed_share
    if entry.work_done < entry.warmup_work:
        return 1.0
    bounding = [other for other in entries if other.fixed_share is None]
    horizon = 2.0 * sum(other.work_done for other in bounding)
    if entry is not min(bounding, key=lambda other: other.predict_gap(primal_bound, horizon)):
        return _TRAILING_SHARE
    is_waiting = any(other.is_warming_up(entry.virtual_time) for other in bounding)
    return _SHARE_DURING_WARM_UP if is_waiting else 1.0


def run_portfolio(state: SolverState, entries: list[PortfolioEntry]) -> ProgressIterator:
    """Interleave the entries until all have ended. Ties favor the earlier one."""
    entries, running = list(entries), None
    try:
        while entries:
            entry, running = running or min(entries, key=lambda other: other.virtual_time), None
            if (progress := next(entry.steps, None)) is None:
                entries.remove(entry)
                continue
            running = None if progress.is_preemptible else entry
            entry.work_done += progress.work
            entry.virtual_time += progress.work / _compute_share(entry, entries, state.primal_bound)
            estimate = progress.bound_estimate
            if estimate is not None and 0.0 < estimate != entry.history[-1][1]:
                entry.history.append((entry.work_done, estimate))
            yield progress
    finally:
        for entry in entries:
            close_generator(entry.steps)
