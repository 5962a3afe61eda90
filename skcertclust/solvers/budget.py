"""The limits on a fit: deterministic work, and wall-clock time."""

import math
import time
from dataclasses import dataclass, field
from typing import Any

from .._utils.jit import get_compile_seconds
from .._utils.threads import get_thread_count

# The work of effort=1: this much, or this many times the initial search if that is more.
_BASE_WORK = 3.7
_SEARCHES_PER_EFFORT = 5.0

# effort="auto" grants an input the work that it needs for a useful bound, up to MAX_AUTO_WORK. A
# bound is useful once the relative gap is below USEFUL_GAP.
MAX_AUTO_WORK, USEFUL_GAP = 60.0, 0.005

# A step may be expected to end this long after the deadline: seconds, and a fraction of the limit.
_GRACE_SECONDS, _GRACE_FRACTION = 0.25, 0.05


def read_clock() -> float:
    """Seconds on a clock that stands still during compilation."""
    return time.perf_counter() - get_compile_seconds()


@dataclass
class Budget:
    """``effort`` and ``time_limit`` as the user gave them, and the work done so far."""

    effort: float | str = "auto"
    time_limit: float | None = None
    start_time: float = field(default_factory=read_clock)
    search_work: float = 0.0  # of the initial search, which scales the work limit
    required_work: float = 0.0  # for a useful bound, which raises the limit of effort="auto"
    max_auto_work: float = MAX_AUTO_WORK
    work_done: float = 0.0
    has_skipped_steps: bool = False  # whether a method has ended early because of a limit
    n_shards: int = 1  # of chunked samples, each of which gets the whole effort

    def __getstate__(self) -> dict[str, Any]:
        """Pickle ``start_time`` relative to now: a worker's clock has another origin."""
        return vars(self) | {"start_time": self.start_time - read_clock()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, start_time=state["start_time"] + read_clock())

    def create_child(self, effort: float | str, seconds: float = math.inf) -> Budget:
        """The budget of a subproblem that starts now. It ends by this budget's deadline."""
        seconds = max(min(seconds, self.remaining_seconds), 0.0)
        time_limit = None if self.time_limit is None else seconds
        max_auto_work = self.max_auto_work / self.n_shards
        return Budget(effort, time_limit, search_work=self.search_work, max_auto_work=max_auto_work)

    @property
    def work_per_effort(self) -> float:
        return self.n_shards * max(_BASE_WORK, _SEARCHES_PER_EFFORT * self.search_work)

    @property
    def auto_work(self) -> float:
        return max(self.work_per_effort, min(self.required_work, self.max_auto_work))

    @property
    def is_auto(self) -> bool:
        """Whether the solver decides when to stop."""
        return self.effort == "auto" and self.time_limit is None

    @property
    def work_limit(self) -> float:
        if isinstance(self.effort, str):
            return self.auto_work if self.is_auto else math.inf
        return self.effort * self.work_per_effort

    @property
    def clock_deadline(self) -> float:
        """The deadline on `read_clock`."""
        return math.inf if self.time_limit is None else self.start_time + self.time_limit

    @property
    def deadline(self) -> float:
        """The deadline on ``time.perf_counter``, which each compilation postpones."""
        return self.clock_deadline + get_compile_seconds()

    @property
    def remaining_work(self) -> float:
        return self.work_limit - self.work_done

    @property
    def remaining_seconds(self) -> float:
        return self.clock_deadline - read_clock()

    def estimate_remaining_work(self) -> float:
        """The work that both limits allow, at the speed of the reference machine's two threads."""
        return min(self.remaining_work, self.remaining_seconds * get_thread_count() / 2)

    @property
    def fraction_used(self) -> float | None:
        """The fraction of the tighter limit that is spent. None if neither limit is finite."""
        fractions = [
            min(used / limit, 1.0) if limit else 1.0
            for used, limit in (
                (self.work_done, self.work_limit),
                (read_clock() - self.start_time, self.clock_deadline - self.start_time),
            )
            if limit < math.inf
        ]
        return max(fractions, default=None)

    def can_finish(self, seconds: float) -> bool:
        """Whether a step of this duration, started now, keeps to the time limit."""
        grace = _GRACE_SECONDS + _GRACE_FRACTION * (self.time_limit or 0.0)
        return seconds <= self.remaining_seconds + grace

    def get_tighter_limit(self) -> str:
        """The name of the parameter that leaves less work."""
        return "time_limit" if self.estimate_remaining_work() < self.remaining_work else "effort"

    def get_exhausted_limit(self) -> str | None:
        """The name of the parameter whose limit is reached, if any."""
        if self.remaining_work <= 0.0:
            return "effort"
        return "time_limit" if self.remaining_seconds <= 0.0 else None
