"""What an estimator exchanges with the outer loop of its fit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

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

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker gets an empty context, since it runs no outer loop."""
        return FitContext, ()
