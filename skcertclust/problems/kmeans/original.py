"""The k-means problem on the user's samples, and the postsolve of its bounds."""

import math
from abc import ABC, abstractmethod
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.labels import renumber_by_appearance
from ..._utils.typing import Array, Matrix
from ..base import Constraint, OriginalProblem
from ..distances import (
    compute_assignment_cost,
    compute_distances,
    compute_scaled_cost,
    find_nearest_centers,
    find_used_columns,
    is_cost_in_range,
    match_format,
    subtract_centers,
    to_canonical_csr,
    to_working_format,
)
from ..error_bounds import apply_perturbation_bound, compute_roundoff_bound, unscale_bound
from .contraction import Contraction, contract_groups
from .presolve import Presolve, PresolvedSamples
from .problem import KMeansProblem, compute_centroids

# Data differs from the certified data only by rounding if its relative error is at most
# _DATA_TOLERANCE, and the relative change of each cost at most _MAX_COST_CHANGE.
_DATA_TOLERANCE = 1e-12
_MAX_COST_CHANGE = 1e-6


def _compute_partition_cost(
    X: Matrix, residuals: Matrix | None, weights: Array, labels: Array
) -> float:
    """The cost of ``labels`` (n_samples,) for the samples ``X + residuals``, at any scale."""
    if (columns := find_used_columns(X)) is not None:  # the means are dense
        X, residuals = X[:, columns], None if residuals is None else residuals[:, columns]
    n_clusters = int(labels.max()) + 1
    cost = compute_centroids(X, weights, labels, n_clusters)[1]
    is_safe = is_cost_in_range(cost, weights) and float(weights.max()) * len(weights) < math.inf
    if is_safe and residuals is None:
        return cost
    rows = np.flatnonzero(weights)
    X, weights, labels = X[rows], weights[rows], labels[rows]
    max_weights = np.zeros(n_clusters)
    np.maximum.at(max_weights, labels, weights)

    def subtract_means(X: Matrix) -> Matrix:
        return subtract_centers(
            X, compute_centroids(X, weights / max_weights[labels], labels, n_clusters)[0], labels
        )

    X = subtract_means(X)  # far from the origin, these first means are rounded coarsely
    if residuals is not None:
        X = subtract_means(X + residuals[rows])
    return compute_scaled_cost(subtract_means(X), weights)


def _check_finite_cost(cost: float) -> float:
    if not math.isfinite(cost):
        raise ValueError("The rows are so far from their centers that the cost overflows float64.")
    return cost


class SampleConstraint(ABC):
    """A constraint on the user's samples."""

    def get_merged_groups(self) -> Array | None:
        """Ids (n_samples,) from 0 of groups that every feasible clustering keeps whole, or None."""
        return None

    @abstractmethod
    def check_labels(self, labels: Array, original: OriginalKMeansProblem) -> None:
        """Raise ValueError unless ``labels`` (n_samples,) satisfy it."""

    @abstractmethod
    def build_constraint(self, original: OriginalKMeansProblem) -> Constraint | None:
        """What remains of it after presolve, if anything. Raises ValueError if it is infeasible."""


class OriginalKMeansProblem(OriginalProblem):
    """The samples ``X + residuals`` (n_samples, n_features) and ``weights`` (n_samples,).

    With ``centers`` (n_clusters, n_features), the objective is their cost and not that of the
    means. ``presolve`` comes from a certificate, and None derives one from the data. With
    ``constraints``, a sample need not be labeled with its nearest center, and presolve merges the
    groups of the first one.
    """

    problem: KMeansProblem

    def __init__(
        self,
        X: Matrix,
        weights: Array,
        n_clusters: int,
        centers: Array | None = None,
        *,
        residuals: Matrix | None = None,
        presolve: Presolve | None = None,
        constraints: tuple[SampleConstraint, ...] = (),
    ):
        self.X, self.weights, self.centers, self.constraints = X, weights, centers, constraints
        self._samples = to_working_format(X)
        self._residuals = None if residuals is None else match_format(residuals, self._samples)
        samples = PresolvedSamples(
            self._samples, self._residuals, weights, presolve, merges_duplicates=not constraints
        )
        self.presolve, self._displacement = samples.presolve, samples.displacement
        self._is_certified_data = samples.is_certified_data
        self.point_of_sample = self.presolve.point_of_sample
        self.exponent = self.presolve.weight_exponent + 2 * self.presolve.point_exponent
        points, point_weights, uncertainty = samples.points, samples.weights, samples.max_distance
        self._contraction: Contraction | None = None
        if (groups := constraints[0].get_merged_groups() if constraints else None) is not None:
            self._contraction = contract_groups(points, point_weights, self._merge_groups(groups))
            points, point_weights = self._contraction.means, self._contraction.weights
            uncertainty += self._contraction.max_distance
        # Centers are dense, so the problem omits the columns in which all points are 0.
        columns = find_used_columns(points)
        self.columns = slice(None) if columns is None else columns
        points = points if columns is None else to_canonical_csr(points[:, columns])
        self._set_problem(points, point_weights, n_clusters, uncertainty)

    def _merge_groups(self, groups: Array) -> Array:
        """Number the ``groups`` of samples by their first points, and return each point's group."""
        is_kept = self.point_of_sample >= 0
        group_of_point = renumber_by_appearance(self.to_point_labels(groups))
        self.point_of_sample = np.where(is_kept, group_of_point[self.point_of_sample], -1)
        return group_of_point

    def _set_problem(self, points: Matrix, weights: Array, k: int, uncertainty: float) -> None:
        n_samples = len(self.weights)
        self.problem = KMeansProblem(
            points, weights, k, n_samples=n_samples, uncertainty=uncertainty
        )
        constraints = [each.build_constraint(self) for each in self.constraints]
        self.problem.constraints = tuple(each for each in constraints if each is not None)

    def replace_n_clusters(self, n_clusters: int) -> Self:
        result, problem = copy(self), self.problem
        result._set_problem(problem.points, problem.weights, n_clusters, problem.uncertainty)
        return result

    def unscale_centers(self, centers: Array) -> Array:
        """``centers`` of ``problem`` in the user's units, still in the problem's columns."""
        return np.ldexp(centers, self.presolve.point_exponent) + self.presolve.shift[self.columns]

    def to_sample_labels(self, point_labels: Array) -> Array:
        """Samples that presolve omits join the nearest mean."""
        labels = point_labels[self.point_of_sample].astype(np.int64)
        if len(omitted := np.flatnonzero(self.point_of_sample < 0)):
            used = np.unique(point_labels)
            means = self.unscale_centers(self.problem.compute_centroids(point_labels)[0][used])
            nearest = find_nearest_centers(self._samples[omitted][:, self.columns], means)[0]
            labels[omitted] = used[nearest]
        return labels

    def compute_center_cost(self, centers: Array, labels: Array) -> float:
        """The cost of assigning the samples to ``centers`` as ``labels`` (n_samples,) do."""
        rows = np.flatnonzero(self.weights)
        differences = subtract_centers(self._samples[rows], centers, labels[rows])
        if self._residuals is not None:
            differences = differences + self._residuals[rows]
        return _check_finite_cost(compute_scaled_cost(differences, self.weights[rows]))

    def assign_samples(self, centers: Array) -> tuple[Array, float]:
        """Each sample's nearest center (n_samples,), and the cost of that assignment."""
        labels, cost = compute_assignment_cost(self.X, centers, self.weights)
        if self._residuals is not None:
            cost = self.compute_center_cost(centers, labels)
        return labels, _check_finite_cost(cost)

    def check_labels(self, labels: Array) -> None:
        if labels.max() >= (n_clusters := self.problem.n_clusters):
            raise ValueError(f"labels must be below n_clusters={n_clusters}; got {labels.max()}")
        for constraint in self.constraints:
            constraint.check_labels(labels, self)

    def compute_partition_cost(self, labels: Array) -> float:
        self.check_labels(labels)
        return _check_finite_cost(
            _compute_partition_cost(self._samples, self._residuals, self.weights, labels)
        )

    def compute_objective(self, labels: Array) -> float:
        if self.centers is None:
            return self.compute_partition_cost(labels)
        self.check_labels(labels)
        if self.constraints:
            return self.compute_center_cost(self.centers, labels)
        nearest, cost = self.assign_samples(self.centers)
        mismatched = np.flatnonzero(nearest != labels)
        for a in np.unique(labels[mismatched]):  # rounding may break a tie either way
            distances = compute_distances(
                self._samples[mismatched[labels[mismatched] == a]], self.centers
            )
            tolerance = 1e-10 if self._is_certified_data else _MAX_COST_CHANGE
            if (distances[:, a] > distances.min(axis=1) * (1.0 + tolerance)).any():
                raise ValueError(
                    f"some rows with label {a} are not labeled with their nearest center"
                )
        needs_recomputation = len(mismatched) and (
            self._residuals is not None or not self._is_certified_data
        )
        return self.compute_center_cost(self.centers, labels) if needs_recomputation else cost

    def compute_trivial_cost(self) -> float:
        """Released files leave out the samples of negligible weight, unless points are moved."""
        labels = np.zeros(len(self.weights), dtype=np.int64)
        if self._displacement or self._residuals is not None or self._contraction:
            return _compute_partition_cost(self._samples, self._residuals, self.weights, labels)
        points, weights = self.problem.points, self.problem.weights
        return self.to_objective(compute_centroids(points, weights, labels[: len(weights)], 1)[1])

    @cached_property
    def _zero_cost_tolerance(self) -> float:
        """No relative limit suits the cost 0, where each distinct row is a cluster.

        So each entry must be near that of its center or point, relative to its own size, and the
        limit is relative to the least cost of joining two of those.
        """
        omits_cost = self.weights[self.point_of_sample < 0].any()
        if omits_cost or self.problem.n_points > self.problem.n_clusters:
            return 0.0
        rows = np.flatnonzero(self.point_of_sample >= 0)
        X, anchors = self._samples[rows], self.centers
        if anchors is None:
            anchors = X[np.unique(self.point_of_sample[rows], return_index=True)[1]]
        anchors = match_format(anchors, None)
        differences = subtract_centers(X, anchors, find_nearest_centers(X, anchors)[0])
        if (abs(differences) > _DATA_TOLERANCE * abs(X)).sum():
            return 0.0
        chunks = iter_row_chunks(len(anchors), len(anchors))
        blocks = (compute_distances(anchors[chunk], anchors) for chunk in chunks)
        min_distance = min(block.min(initial=np.inf, where=block > 0.0) for block in blocks)
        return _MAX_COST_CHANGE * float(self.weights[rows].min() * min_distance**2)

    def compute_cost_tolerance(self, cost: float) -> float:
        if self._is_certified_data:
            return 0.0
        displacement = _DATA_TOLERANCE * math.sqrt(compute_scaled_cost(self._samples, self.weights))
        change = displacement * (2.0 * math.sqrt(cost) + displacement)
        return min(change, _MAX_COST_CHANGE * cost + self._zero_cost_tolerance)

    @property
    def constant_cost(self) -> float:
        """What every clustering costs beyond its cost in ``problem``, in the units of that."""
        return self._contraction.scatter if self._contraction else 0.0

    def to_objective(self, cost: float) -> float:
        return super().to_objective(cost + self.constant_cost)

    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        # The weights of merged samples were summed, and the optimum has the same relative error.
        n_summed = self.problem.n_samples - self.problem.n_points
        bound *= 1.0 - compute_roundoff_bound(n_summed + 2)
        if self._contraction:
            bound = self._contraction.postsolve_bound(bound, safety_factor)
        if self._displacement:
            bound = apply_perturbation_bound(
                bound, self._displacement * (1.0 + safety_factor * 1e-6)
            )
        return unscale_bound(bound, self.exponent)

    def preserves_uniqueness(self) -> bool:
        return not self.weights[self.point_of_sample < 0].any()
