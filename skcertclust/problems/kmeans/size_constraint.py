"""k-means with exactly k clusters, each with a size between ``size_min`` and ``size_max``."""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import NamedTuple, Self

import numpy as np

from ..._utils.labels import compute_merged_indices
from ..._utils.typing import Array
from ..base import Constraint
from ..error_bounds import compute_roundoff_bound
from ..sample_errors import SampleError
from .original import OriginalKMeansProblem, SampleConstraint
from .problem import KMeansProblem


class SizeLimits(NamedTuple):
    """An inclusive range of cluster sizes."""

    size_min: float
    size_max: float

    def widen(self, tolerance: float) -> SizeLimits:
        return SizeLimits(self.size_min * (1.0 - tolerance), self.size_max * (1.0 + tolerance))

    def contains(self, sizes: Array) -> Array:
        return (self.size_min <= sizes) & (sizes <= self.size_max)


def find_weight_unit(weights: Array) -> float | None:
    """The greatest common divisor of ``weights``, if all sums of them are exact in float64."""
    exponent = math.frexp(weights.sum())[1] - 52
    multiples = np.ldexp(weights, -exponent)
    if not np.array_equal(np.ldexp(np.rint(multiples), exponent), weights):
        return None
    return math.ldexp(np.gcd.reduce(multiples.astype(np.int64)), exponent)


def _compute_tolerance(weights: Array) -> float:
    """A bound on the relative error of any sum of ``weights``, and of a few more operations."""
    return 0.0 if find_weight_unit(weights) else compute_roundoff_bound(len(weights) + 8)


@dataclass(frozen=True)
class SampleSizeLimits(SampleConstraint):
    """``limits`` on the number of samples in a cluster, or with ``is_weighted`` on their weight.

    Every cluster has a positive size. Where sums of the weights are rounded, with a relative error
    of at most t, the solver keeps computed sizes within t of the limits, and `check_labels` accepts
    4 t. Exact sizes are then within 6 t, and proofs cover computed sizes within 8 t.
    """

    limits: SizeLimits
    is_weighted: bool = False

    def check_labels(self, labels: Array, original: OriginalKMeansProblem) -> None:
        weights = original.weights if self.is_weighted else np.ones(len(labels))
        sizes = np.bincount(labels, weights, minlength=original.problem.n_clusters)
        accepted = self.limits.widen(4.0 * _compute_tolerance(weights))
        smallest, largest, (size_min, size_max) = sizes.argmin(), sizes.argmax(), self.limits
        if sizes[smallest] < accepted.size_min or not sizes[smallest]:
            cluster, cause = smallest, f"below {size_min=}" if size_min else "so it is empty"
        elif sizes[largest] > accepted.size_max:
            cluster, cause = largest, f"above {size_max=}"
        else:
            return
        noun = "weight" if self.is_weighted else "size"
        raise ValueError(f"cluster {cluster} has {noun} {sizes[cluster]:.15g}, {cause}")

    def build_constraint(self, original: OriginalKMeansProblem) -> SizeConstraint:
        problem, weights = original.problem, original.weights
        is_uniform = (weights == weights[0]).all() and math.frexp(weights[0])[0] == 0.5
        if not (self.is_weighted or is_uniform):
            raise ValueError("size_min and size_max count samples, so sample_weight must be None")
        # The problem's weight for each unit of the limits. A negligible weight that presolve omits
        # is far below the tolerance of size_max, but may be what a cluster needs for size_min.
        scale = Fraction(2) ** -original.presolve.weight_exponent
        low, high = (Fraction(limit) * scale for limit in self.limits)
        if not self.is_weighted:
            low, high = low * Fraction(weights[0]), high * Fraction(weights[0])
        low -= 2 * Fraction(weights[original.point_of_sample < 0].sum()) * scale
        high = min(high, Fraction(2 * problem.n_samples))  # no weight exceeds 1
        unit, tolerance = find_weight_unit(problem.weights), _compute_tolerance(weights)
        if tolerance or not unit:
            unit, limits = 1.0, SizeLimits(float(min(max(low, Fraction(0)), high)), float(high))
        else:
            limits = SizeLimits(math.ceil(low / Fraction(unit)), math.floor(high / Fraction(unit)))
        constraint = SizeConstraint.from_limits(problem, limits, unit, tolerance)
        if len(heavy := np.flatnonzero(problem.weights / unit > limits.widen(8 * tolerance)[1])):
            raise SampleError(
                f"The cluster of {{}} {{}} would exceed size_max={self.limits.size_max}, since a "
                "sample or a must_link group is never split. Raise size_max.",
                np.flatnonzero(original.point_of_sample == heavy[0]),
            )
        if low > high or np.greater(*constraint.limits) or problem.n_points < problem.n_clusters:
            raise ValueError(
                f"{self.limits} are infeasible for n_clusters={problem.n_clusters}, with "
                f"{problem.n_points} samples or must_link groups of positive weight. Widen the "
                "limits, or change n_clusters."
            )
        return constraint


@dataclass(frozen=True)
class SizeConstraint(Constraint):
    """Each cluster's weight, in multiples of ``unit_weight``, is within ``declared_limits``.

    Proofs use ``limits``, which are as narrow as k implies, plus the allowance for ``tolerance``.
    If that is 0, all sizes are exact integers, and branching can add ``point_limits``: narrower
    limits for the cluster of one point. Those bind only the SDP bound.
    """

    declared_limits: SizeLimits
    limits: SizeLimits
    unit_weight: float
    tolerance: float
    point_limits: tuple[tuple[int, SizeLimits], ...] = ()

    @classmethod
    def from_limits(
        cls, problem: KMeansProblem, declared: SizeLimits, unit_weight: float, tolerance: float
    ) -> Self:
        """A cluster holds at least one point, and what the other k - 1 do not."""
        sizes, n_others = problem.weights / unit_weight, problem.n_clusters - 1
        low, high = declared.widen(8.0 * tolerance)
        low, total = max(low, sizes.min() * (1.0 - 4.0 * tolerance)), float(sizes.sum())
        # Each cluster's computed size has its own error, and the subtraction may cancel.
        min_total, max_total = SizeLimits(total, total).widen(8.0 * tolerance)
        limits = max(low, min_total - n_others * high), min(high, max_total - n_others * low)
        return cls(
            declared, SizeLimits(*map(float if tolerance else int, limits)), unit_weight, tolerance
        )

    @property
    def weight_limits(self) -> tuple[float, float]:
        return self.limits.size_min * self.unit_weight, self.limits.size_max * self.unit_weight

    def compute_size_ranges(self, n_points: int) -> Array:
        """The least and the greatest size (n_points, 2) of the cluster of each point."""
        ranges = np.tile(self.limits, (n_points, 1))
        for point, (size_min, size_max) in self.point_limits:
            ranges[point] = max(ranges[point, 0], size_min), min(ranges[point, 1], size_max)
        return ranges

    def is_feasible(self, problem: KMeansProblem, labels: Array) -> bool:
        sizes = np.bincount(labels, problem.weights, problem.n_clusters) / self.unit_weight
        is_valid = self.declared_limits.widen(self.tolerance).contains(sizes) & (sizes > 0.0)
        return len(sizes) == problem.n_clusters and bool(is_valid.all())

    def admits_clusters(self, problem: KMeansProblem, members: Array) -> Array:
        return self.limits.contains(members @ problem.weights / self.unit_weight)

    def merge_points(self, child: KMeansProblem, i: int, j: int) -> tuple[Self, bool]:
        index_map = compute_merged_indices(child.n_points + 1, i, j)
        remapped = tuple((int(index_map[point]), limits) for point, limits in self.point_limits)
        merged = replace(self, point_limits=remapped)
        size_min, size_max = merged.compute_size_ranges(child.n_points)[i]
        is_too_large = max(size_min, child.weights[i] / self.unit_weight) > size_max
        return merged, is_too_large or child.n_points < child.n_clusters

    def split_size_range(
        self, problem: KMeansProblem, point: int, size: int
    ) -> list[KMeansProblem]:
        """The branches in which the cluster of ``point`` has a size up to ``size``, and above."""
        branches = []
        for limits in (
            self.limits._replace(size_max=size),
            self.limits._replace(size_min=size + 1),
        ):
            narrowed = replace(self, point_limits=(*self.point_limits, (point, limits)))
            constraints = (narrowed if each is self else each for each in problem.constraints)
            branches.append(problem.replace_constraints(tuple(constraints)))
        return branches
