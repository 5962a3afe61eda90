"""The entries of each problem's table of bounding methods."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..problems.base import Problem
from .budget import Budget
from .fit_context import FitContext
from .progress import ProgressIterator
from .state import SolverState


@dataclass(frozen=True)
class SolverOptions:
    """The parameters that all entry points share."""

    method: str = "auto"
    gap_tol: float = 1e-4
    n_jobs: int | None = None
    verbose: int = 0
    budget: Budget = field(default_factory=Budget)
    store_proof: bool = True
    context: FitContext = field(default_factory=FitContext)


type SolverFunction = Callable[[SolverState, SolverOptions], ProgressIterator]


class WarmUp(NamedTuple):
    """The work that a method needs before its progress can be judged.

    During an exclusive warm-up, the methods after it in the table wait.
    """

    work: float = 0.0
    is_exclusive: bool = False


@dataclass(frozen=True)
class BoundingMethod[P: Problem]:
    """One value of the ``method`` parameter.

    ``requirement`` says in words what ``is_applicable`` tests. ``estimate_work`` returns None where
    ``"auto"`` should skip the method, and by default always does.
    """

    name: str
    solve: Callable[[SolverState[P], SolverOptions], ProgressIterator]
    estimate_work: Callable[[SolverState[P], SolverOptions], WarmUp | None] = lambda *_: None
    is_applicable: Callable[[P], bool] = lambda _: True
    requirement: str = ""


def check_method_applies[P: Problem](
    methods: Sequence[BoundingMethod[P]], name: str, problem: P, actual: str
) -> None:
    """Refuse a forced method that cannot take the problem, which ``actual`` describes."""
    for method in methods:
        if method.name == name and not method.is_applicable(problem):
            raise ValueError(
                f"method={name!r} takes {method.requirement}, and {actual}. Use method='auto'."
            )
