"""The interfaces that the checker and the solvers require of a clustering problem."""

import hashlib
import math
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from typing import Any, Self

import numpy as np

from .._utils.labels import renumber_by_appearance
from .._utils.typing import Array

# Converts a bound for a derived problem into a bound for its parent problem.
type BoundPostsolve = Callable[[float], float]


class Constraint(ABC):
    """An immutable restriction on the partitions of a problem's points. Its class is its kind.

    The checker's cache compares constraints, so equal ones must admit the same partitions.
    """

    @abstractmethod
    def is_feasible(self, problem: Any, labels: Array) -> bool:
        """Whether ``labels`` (n_points,) satisfy it."""

    @abstractmethod
    def admits_clusters(self, problem: Any, members: Array) -> Array:
        """False only where no feasible partition has that row of ``members`` (n_sets, n_points)."""

    @abstractmethod
    def merge_points(self, child: Any, i: int, j: int) -> tuple[Self, bool]:
        """The constraint on ``child``, where j has merged into i, and whether it is infeasible."""

    def get_separated_pairs(self) -> Array:
        """Pairs of points (n_pairs, 2) that no feasible partition joins."""
        return np.empty((0, 2), dtype=np.int64)


class Problem(ABC):
    """A minimization, scaled to near 1, whose optimum a proof can bound."""

    # Identifies the root problem and the operations applied to it, so no proof is checked twice.
    # It excludes the constraints.
    cache_key: bytes

    constraints: tuple[Constraint, ...] = ()

    # Every cost is within ``integrality_error`` of a multiple of ``step``, unless that is 0.
    step = integrality_error = 0.0

    def _set_cache_key(self, cache_key: bytes | None) -> None:
        self.cache_key = cache_key or uuid.uuid4().bytes

    def _derive_cache_key(self, operation: str, points: Any) -> bytes:
        operands = np.asarray(points, dtype=np.int64).tobytes()
        return hashlib.blake2b(
            self.cache_key + operation.encode() + operands, digest_size=16
        ).digest()

    @abstractmethod
    def compute_cost(self, solution: Array, /) -> float:
        """The cost of a solution, in the form that the subclass defines."""

    @abstractmethod
    def estimate_copy_work(self) -> float:
        """The work of one `compute_cost`, or of building one derived problem."""

    def is_feasible(self, labels: Array) -> bool:
        return all(constraint.is_feasible(self, labels) for constraint in self.constraints)

    def replace_constraints(self, constraints: tuple[Constraint, ...]) -> Self:
        problem = copy(self)
        problem.constraints = constraints
        return problem

    def relax_constraints(self, kept_kinds: tuple[type[Constraint], ...] = ()) -> Self:
        """The relaxation with only ``kept_kinds``, or this problem if it has no other kind."""
        kept = tuple(each for each in self.constraints if isinstance(each, kept_kinds))
        return self if len(kept) == len(self.constraints) else self.replace_constraints(kept)

    def round_up(self, bound: float) -> float:
        """Round ``bound`` up to a value that the cost of a partition can take."""
        return bound


class PartitionProblem(Problem):
    """A problem that can branch and decompose. A solution is labels in ``range(n_points)``."""

    n_points: int

    @abstractmethod
    def select_points(self, points: Array) -> Self:
        """The subproblem on the indices ``points``, without constraints.

        The optima of disjoint subsets must sum to at most this problem's optimum.
        """

    @abstractmethod
    def merge_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        """The branch that joins points ``i < j``. Point ``j`` is merged into point ``i``."""

    @abstractmethod
    def separate_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        """The branch that separates points ``i < j``."""


class OriginalProblem(ABC):
    """The problem on the user's samples, with its presolved form ``problem``."""

    problem: Problem

    # Shape (n_samples,): the index of each sample's point, or -1 if presolve omits the sample.
    point_of_sample: Array

    # The problem's costs are the user's, times 2**-exponent.
    exponent: int

    # A bound on the absolute error of any cost, where a kernel computed the similarities.
    cost_error = 0.0

    @abstractmethod
    def compute_objective(self, labels: Array) -> float:
        """The cost of ``labels`` of shape (n_samples,). Raises ValueError if infeasible."""

    def compute_partition_cost(self, labels: Array) -> float:
        """As `compute_objective`, but with the clusters' means in place of any given centers."""
        return self.compute_objective(labels)

    @abstractmethod
    def compute_trivial_cost(self) -> float:
        """The cost of one cluster (k-means) or of singletons (correlation clustering)."""

    @abstractmethod
    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        """Convert a bound for ``problem`` into one for the samples, in the user's units.

        An error bound that depends on the machine is subtracted ``safety_factor`` times.
        """

    @abstractmethod
    def preserves_uniqueness(self) -> bool:
        """Whether a unique optimum of ``problem`` is also unique for the samples."""

    def compute_cost_tolerance(self, cost: float) -> float:
        """The absolute change in ``cost`` that rounding of the certified data may cause."""
        return 0.0

    def to_objective(self, cost: float) -> float:
        """Convert a cost of ``problem`` into the user's units."""
        return math.ldexp(cost, self.exponent)

    def to_point_labels(self, labels: Array) -> Array:
        """Convert ``labels`` (n_samples,) to (n_points,), taking one sample of each point."""
        result = np.zeros(self.point_of_sample.max() + 2, dtype=np.int64)
        result[self.point_of_sample] = labels
        return result[:-1]

    def is_certified_clustering(self, clustering: Array, labels: Array) -> bool:
        """Whether a ``clustering`` of ``problem`` is the partition ``labels`` (n_samples,)."""
        point_labels, has_point = self.to_point_labels(labels), self.point_of_sample >= 0
        if ((point_labels[self.point_of_sample] != labels) & has_point).any():
            return False
        return np.array_equal(
            renumber_by_appearance(point_labels), renumber_by_appearance(clustering)
        )
