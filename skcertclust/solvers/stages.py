"""Runs a problem's table of stages: its searches, reductions and bounds, in order."""

from collections.abc import Callable
from typing import Any, NamedTuple

from .method import SolverOptions
from .progress import WorkGenerator
from .state import SolverState


class Stage(NamedTuple):
    """``run(state, options, later_stages)`` returns True if it has replaced the later stages.

    A reduction does so, since it runs them on the reduced problem. A stage with ``method_names``
    runs only for those values of ``method``.
    """

    run: Callable[[SolverState, SolverOptions, tuple[Stage, ...]], WorkGenerator[Any]]
    method_names: tuple[str, ...] = ()


def run_stages(
    stages: tuple[Stage, ...], state: SolverState, options: SolverOptions
) -> WorkGenerator[None]:
    for index, (run, method_names) in enumerate(stages, start=1):
        is_selected = not method_names or options.method in method_names
        if is_selected and (yield from run(state, options, stages[index:])):
            return


def drop_stage(stages: tuple[Stage, ...], run: Callable[..., Any]) -> tuple[Stage, ...]:
    return tuple(stage for stage in stages if stage.run is not run)
