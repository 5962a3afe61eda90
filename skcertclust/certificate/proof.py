"""The base classes of proofs and of their results."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, NamedTuple, dataclass_transform

import numpy as np

from .._utils.typing import Array
from ..problems.base import Constraint, Problem
from .field_validation import check_type


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
@dataclass(frozen=True, eq=False, repr=False)
class FrozenRecord:
    """An immutable, serializable record of numbers, strings, arrays and other records.

    Every subclass is a frozen dataclass.
    """

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, eq=False, repr=False)(cls)

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if isinstance(value, np.ndarray):
                value = np.array(value, order="C")  # a copy of the base class
                value.flags.writeable = False
            elif isinstance(value, np.generic):
                value = value.item()
            object.__setattr__(self, name, value)

    def __sizeof__(self) -> int:
        """Includes nested records, so that a Dask worker knows when to spill a proof."""
        values = (value if isinstance(value, tuple) else (value,) for value in vars(self).values())
        return sum(sys.getsizeof(item) for items in values for item in items)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()


class SubsetBounds(NamedTuple):
    """Disjoint subsets: concatenated ``points``, and ``sizes`` and ``bounds`` (n_subsets,)."""

    points: Array
    sizes: Array
    bounds: Array


@dataclass(frozen=True)
class CheckResult:
    """The dual bound that a proof gives, and the work of checking it."""

    bound: float
    work: float = 0.0
    unique_optimum: Array | None = None  # labels (n_points,), if the optimum is proven unique
    subset_bounds: SubsetBounds | None = None  # where the bound is a sum over subproblems


class Proof(FrozenRecord):
    """A dual solution, or a composition of proofs. Any field values give a valid bound."""

    # The kinds of constraint that the proof uses, or passes to its subproofs. The checker relaxes
    # all others, which can only lower the optimum.
    constraint_kinds: ClassVar[tuple[type[Constraint], ...]] = ()

    @property
    def method(self) -> str:
        """The name of the bounding method. Leaf proofs set it as a class attribute.

        Others report the first of their ``proofs``, or else their last non-trivial subproof.
        """
        subproofs = [getattr(self, each.name) for each in fields(self) if each.type is Proof]
        for proof in subproofs[::-1] or check_type(vars(self)["proofs"], tuple, "proofs")[:1]:
            if not isinstance(proof, TrivialBoundProof):
                return check_type(proof, Proof, "subproof").method
        return TrivialBoundProof.method

    def compute_lower_bound(self, problem: Any, checker: Any) -> float | CheckResult:
        """Return a lower bound on the optimum. Only `Checker.check_proof` calls it."""
        raise NotImplementedError


class IncrementalCheck(ABC):
    """A tree search that runs in slices, so that a solver can monitor or abort it."""

    problem: Problem

    @abstractmethod
    def iter_slices(self) -> Iterator[float]:
        """Run the search to its end, and yield the work of each slice."""

    @abstractmethod
    def get_result(self, safety_factor: float) -> tuple[Proof, CheckResult | None]:
        """The proof that the finished search confirms, and its result unless it needs a recheck."""


class TrivialBoundProof(Proof):
    """The bound 0: the objective is non-negative."""

    method = "inspection"

    def compute_lower_bound(self, problem: Problem, checker: Any) -> float:
        return 0.0


class OmittedProof(Proof):
    """Stands in for a proof that ``store_proof=False`` dropped. No file can hold it."""

    method_name: str

    @property
    def method(self) -> str:
        return self.method_name

    def compute_lower_bound(self, problem: Problem, checker: Any) -> float:
        return 0.0
