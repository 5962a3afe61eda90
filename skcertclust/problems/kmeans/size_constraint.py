"""k-means with exactly k clusters, each with between ``size_min`` and ``size_max`` samples."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ..._utils.labels import compute_merged_indices
from ..._utils.typing import Array
from ..base import Constraint
from .problem import KMeansProblem


class SizeLimits(NamedTuple):
    """The inclusive range of the number of samples in a cluster, with ``size_min >= 1``."""

    size_min: int
    size_max: int

    def check_labels(self, labels: Array, n_clusters: int) -> None:
        """Raise ValueError unless ``labels`` (n_samples,) satisfy the limits."""
        sizes = np.bincount(labels, minlength=n_clusters)
        if sizes.min() < self.size_min:
            raise ValueError(
                f"cluster {sizes.argmin()} has {sizes.min()} samples, "
                f"fewer than size_min={self.size_min}"
            )
        if sizes.max() > self.size_max:
            raise ValueError(
                f"cluster {sizes.argmax()} has {sizes.max()} samples, "
                f"more than size_max={self.size_max}"
            )

    def build_constraint(self, problem: KMeansProblem) -> SizeConstraint:
        """Each point of ``problem`` must be one sample, and all must have the same weight."""
        n_samples, k, unit_weight = problem.n_samples, problem.n_clusters, float(problem.weights[0])
        if problem.n_points != n_samples:
            raise ValueError(
                f"a size constraint requires one point for each of the {n_samples} samples, "
                f"but the presolve has {problem.n_points} points"
            )
        if (problem.weights != unit_weight).any() or math.frexp(unit_weight)[0] != 0.5:
            raise ValueError("size_min and size_max count samples, so sample_weight must be None")
        if not k * self.size_min <= n_samples <= k * self.size_max:
            raise ValueError(f"{self} are infeasible for n_samples={n_samples} and n_clusters={k}")
        limits = SizeLimits(  # a cluster holds what the other k - 1 do not
            max(self.size_min, n_samples - (k - 1) * self.size_max),
            min(self.size_max, n_samples - (k - 1) * self.size_min),
        )
        return SizeConstraint(self, limits, unit_weight)


@dataclass(frozen=True)
class SizeConstraint(Constraint):
    """Each cluster's size is within ``limits``, the narrowest equivalent of ``declared_limits``.

    Each sample has the weight ``unit_weight``, a power of two, so sums of weights are exact. Only
    branching merges samples into heavier points, or adds ``point_limits``: narrower limits for the
    cluster of one point. Like cannot-links, those bind only the SDP bound.
    """

    declared_limits: SizeLimits
    limits: SizeLimits
    unit_weight: float
    point_limits: tuple[tuple[int, SizeLimits], ...] = ()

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
        totals = np.bincount(labels, problem.weights, minlength=problem.n_clusters)
        return len(totals) == problem.n_clusters and bool(self._is_in_range(totals).all())

    def admits_clusters(self, problem: KMeansProblem, members: Array) -> Array:
        return self._is_in_range(members @ problem.weights)

    def _is_in_range(self, totals: Array) -> Array:
        return (self.weight_limits[0] <= totals) & (totals <= self.weight_limits[1])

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
        """The branches in which the cluster of ``point`` has at most ``size`` samples, and more."""
        branches = []
        for limits in (
            self.limits._replace(size_max=size),
            self.limits._replace(size_min=size + 1),
        ):
            narrowed = replace(self, point_limits=(*self.point_limits, (point, limits)))
            constraints = (narrowed if each is self else each for each in problem.constraints)
            branches.append(problem.replace_constraints(tuple(constraints)))
        return branches
