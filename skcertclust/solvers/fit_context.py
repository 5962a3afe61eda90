"""What an estimator exchanges with the outer loop of its fit."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..certificate.checker import index_subproofs
from ..certificate.proof import Proof
from ..problems.base import Problem
from .result import CheckedProof, SolveResult


@dataclass
class FitContext:
    """The estimator sets the first three fields, and the loop sets ``result``.

    ``should_stop`` is called after each step, with a function that returns the current result.
    ``result`` is set even if the loop ends in KeyboardInterrupt.
    """

    description: str = ""  # a prefix for the progress bar
    previous_proof: CheckedProof | None = None
    should_stop: Callable[[Callable[[], SolveResult]], bool] = lambda _: False
    result: SolveResult | None = None

    # The loop calls the first with each step's work, and sets the second, which moves its bar.
    on_work: Callable[[float], object] = float
    show_pending_work: Callable[[float], object] = float

    @cached_property
    def _previous_subproofs(self) -> dict[bytes, Proof]:
        return index_subproofs(self.previous_proof.proof) if self.previous_proof else {}

    def get_previous_proof(self, problem: Problem) -> Proof | None:
        """The part of a warm start's proof that is about this problem, to start a solver from."""
        return self._previous_subproofs.get(problem.cache_key)

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets an empty context, since it runs no outer loop."""
        return FitContext, ()
