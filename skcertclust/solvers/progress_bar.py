"""The progress bar of ``verbose=1``."""

from tqdm.auto import tqdm

from ..certificate.claims import compute_relative_gap
from .method import SolverOptions


class ProgressBar:
    """Fills with the tighter of the two limits, and shows the objective and its bound."""

    def __init__(self, options: SolverOptions):
        self._budget, self._prefix = options.budget, options.context.description
        is_limited = self._budget.fraction_used is not None
        self._bar, self._pending_work = None, 0.0
        if options.verbose:  # even a disabled tqdm starts a monitor thread that never ends
            self._bar = tqdm(
                total=1.0 if is_limited else None,
                disable=False,
                miniters=0,
                bar_format="{desc} " + "{percentage:3.0f}%|{bar}| " * is_limited + "{elapsed}",
            )

    def show_bounds(self, objective: float, lower_bound: float, method: str) -> None:
        if self._bar is None:
            return
        gap = compute_relative_gap(objective, lower_bound)
        self._bar.set_description_str(
            f"{self._prefix}gap {gap:.4%}, objective {objective:.6g}, "
            f"bound {lower_bound:.6g} by {method}",
            refresh=False,
        )
        self.add_pending_work(0.0)

    def add_pending_work(self, work: float) -> None:
        """Show the work of subproblems whose results the budget has yet to count."""
        if self._bar is not None:
            self._pending_work += work
            pending_fraction = min(self._pending_work / (self._budget.work_limit or 1.0), 0.99)
            self._bar.n = max(self._budget.fraction_used or 0.0, pending_fraction)
            self._bar.update(0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
