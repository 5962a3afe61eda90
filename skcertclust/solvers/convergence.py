"""Stall detection and forecasts for iterative bounding methods."""

import math


def extrapolate_gap(gap: float, earlier_gap: float, work_ratio: float) -> float:
    """The gap at ``work_ratio`` times the work, given ``earlier_gap`` at a third of the work."""
    n_triplings = math.log(max(work_ratio, 1.0), 3.0)
    return gap * (gap / max(earlier_gap, 1e-300)) ** min(n_triplings, 2.0)


class StallDetector:
    """Follows the best of a method's bound estimates.

    The method has stalled if the last ``window`` fraction of at least ``min_rounds`` rounds closed
    less than ``min_gain`` times the gap that remains.
    """

    def __init__(self, min_rounds: int, min_gain: float, window: float = 0.5):
        self._min_rounds, self._min_gain, self._window = min_rounds, min_gain, window
        self._best_estimates: list[float] = []

    @property
    def n_rounds(self) -> int:
        return len(self._best_estimates)

    @property
    def best_estimate(self) -> float:
        return self._best_estimates[-1] if self._best_estimates else -math.inf

    def add_estimate(self, estimate: float) -> None:
        self._best_estimates.append(max(estimate, self.best_estimate))

    def clip_estimates(self, upper_limit: float) -> None:
        """Correct the history once an exact check has shown that it was too high."""
        self._best_estimates = [min(estimate, upper_limit) for estimate in self._best_estimates]

    def has_stalled(self, remaining_gap: float) -> bool:
        if self.n_rounds < self._min_rounds:
            return False
        start = min(int((1.0 - self._window) * self.n_rounds), self.n_rounds - 2)
        gain = self.best_estimate - self._best_estimates[start]
        return not gain > self._min_gain * abs(remaining_gap)
