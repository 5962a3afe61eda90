"""The protocol of all solvers: a generator that yields `Progress` after each slice of work."""

from collections.abc import Generator, Iterator
from typing import Any, NamedTuple


class Progress(NamedTuple):
    """The work of a slice, and the dual bound that the method expects to prove, if that changed.

    After a slice that is not preemptible, the portfolio continues with the same method.
    """

    work: float
    bound_estimate: float | None = None
    is_preemptible: bool = True


type ProgressIterator = Iterator[Progress]
type WorkGenerator[T] = Generator[Progress, None, T]


def close_generator(steps: ProgressIterator) -> None:
    """End a solver. One that works on subproblems now combines their results."""
    if isinstance(steps, Generator):
        steps.close()


def run_with_work_limit(steps: ProgressIterator, work_limit: float) -> WorkGenerator[Any]:
    """Return the solver's result, or close it and return None once it reaches ``work_limit``."""
    try:
        while True:
            yield (progress := next(steps))
            if (work_limit := work_limit - progress.work) <= 0.0:
                return None
    except StopIteration as stop:
        return stop.value
    finally:
        close_generator(steps)


def count_work(steps: ProgressIterator) -> WorkGenerator[tuple[Any, float]]:
    """Pass on a solver's progress, and return its result with its total work."""
    work = 0.0
    try:
        while True:
            yield (progress := next(steps))
            work += progress.work
    except StopIteration as stop:
        return stop.value, work


def convert_to_progress[T](works: Generator[float, None, T]) -> WorkGenerator[T]:
    """Adapt an incremental check, which yields plain work."""
    try:
        while True:
            yield Progress(next(works))
    except StopIteration as stop:
        return stop.value


def run_to_completion[T](steps: Generator[object, None, T]) -> T:
    """Run a solver outside any budget."""
    try:
        while True:
            next(steps)
    except StopIteration as stop:
        return stop.value
