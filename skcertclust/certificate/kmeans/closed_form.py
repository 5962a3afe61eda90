"""The dual certificate of Iguchi, Mixon, Peterson and Villar, checked without randomness.

With d_ab the difference of two means and r_i a point's residual, choose z so that

    h_ab = |d_ab|^2 / 2 - z (1 / N_a + 1 / N_b) / 2  >=  -r_i . d_ab    for every i in cluster a.

Let lambda be the largest eigenvalue of L' K L, where L is block diagonal with L_a L_a' the scatter
of cluster a, K_aa = I and K_ab = I - d_ab d_ab' / h_ab. Then
OPT >= cost - (k - 1) max(lambda - z, 0), and if lambda < z the optimum is unique.
"""

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.labels import downcast_integers, split_indices_by_label
from ..._utils.typing import Array
from ...problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import bound_top_eigenvalue_sum, compute_norm_upper_bound
from ..field_validation import check_condition, check_index_array, check_type
from ..proof import CheckResult, Proof
from .moments import Moments, compute_moments

# The check holds k x k x d differences and k x d x d scatters.
MAX_ENTRIES = 2**24

# For k * d <= _MAX_EXACT_SIDE the eigenvalue is computed directly, and else bounded by blocks.
_MAX_EXACT_SIDE = 1000

# Fractions of the largest feasible z to try. At the largest, h_ab can vanish.
_Z_FRACTIONS = (1.0 - 1e-6, 0.9)


def is_applicable(problem: KMeansProblem) -> bool:
    k, d = problem.n_clusters, problem.n_features
    return not problem.is_sparse and 1 < k <= problem.n_points and k * d * max(k, d) <= MAX_ENTRIES


@jit_strict
def _update_extents(
    points: Array, labels: Array, means: Array, deltas: Array, extents: Array
) -> None:
    """``means`` has shape (k, d), and ``deltas`` (k, d, k) holds d_ab at [a, :, b]."""
    n_clusters, n_features = means.shape
    projections = np.empty(n_clusters)
    for i in range(len(points)):
        a, squared_norm = labels[i], 0.0
        for b in range(n_clusters):
            projections[b] = 0.0
        for j in range(n_features):
            residual = points[i, j] - means[a, j]
            squared_norm += residual * residual
            for b in range(n_clusters):
                projections[b] -= residual * deltas[a, j, b]
        projections[a] = squared_norm
        for b in range(n_clusters):
            extents[a, b] = max(extents[a, b], projections[b])


def _compute_deltas(means: Array) -> Array:
    return np.ascontiguousarray(means[:, :, None] - means.T)


def compute_extents(points: Array, labels: Array, means: Array) -> Array:
    """At [a, b], the maximum of -r . d_ab over cluster a. At [a, a], that of |r|^2."""
    extents = np.zeros((len(means), len(means)))
    _update_extents(points, labels, means, _compute_deltas(means), extents)
    return extents


def _bound_max_eigenvalue(
    factors: Array, deltas: Array, h: Array, error: float, checker: Checker
) -> float:
    """Bound the largest eigenvalue of L' K L, from ``factors`` (k, d, d) and ``h`` (k, k)."""
    k, d, _ = factors.shape
    projected = factors.transpose(0, 2, 1) @ deltas  # [a, :, b] is L_a' d_ab
    stacked = np.hstack(list(factors))
    if k * d > _MAX_EXACT_SIDE:
        lengths = np.linalg.norm(projected, axis=1) + 1e-150
        scatter_bound = bound_top_eigenvalue_sum(stacked @ stacked.T, 1, error, checker)
        cross = lengths * (lengths.T / h)
        return scatter_bound + bound_top_eigenvalue_sum(cross, 1, error, checker)
    cross = np.einsum("aib,bja->aibj", projected / h[:, None, :], projected).reshape(k * d, k * d)
    return bound_top_eigenvalue_sum(stacked.T @ stacked + cross, 1, error, checker)


def compute_closed_form_bound(
    clusters: list[Moments],
    means: Array,
    extents: Array,
    n_samples: int,
    uncertainty: float,
    checker: Checker,
) -> tuple[float, bool]:
    """The bound, and whether the clustering is the unique optimum.

    The moments and ``extents`` (k, k) are about ``means`` (k, d), which need not be exact. No
    sample is farther than ``uncertainty`` from its point.
    """
    k, d = means.shape
    cost = sum(float(np.maximum(cluster.sums_of_squares, 0.0).sum()) for cluster in clusters)
    factors = np.array([cluster.factor for cluster in clusters])
    cluster_weights = np.array([cluster.total_weight for cluster in clusters])
    mean_errors = np.array([cluster.mean_error for cluster in clusters])
    mean_errors = mean_errors + 2.0 * uncertainty  # of a sample and its mean
    deltas = _compute_deltas(means)

    # Each *_error bounds the distance from a computed quantity to the one of the exact means.
    error = checker.safety_factor * compute_roundoff_bound(2 * n_samples + k * d + 32)
    length = np.linalg.norm(deltas, axis=1) * (1.0 + error) + 1e-150
    delta_error = mean_errors[:, None] + mean_errors + error * length
    radius = (np.sqrt(extents.diagonal()) + mean_errors + 1e-150)[:, None] * (1.0 + error)
    extent_error = mean_errors[:, None] * length + radius * (delta_error + error * length)
    h_error = delta_error * (length + delta_error) + 4.0 * error * length**2 + UNDERFLOW
    extents = extents + 2.0 * extent_error
    half_square = (deltas**2).sum(axis=1) / 2.0
    inverse_weights = (1.0 / cluster_weights[:, None] + 1.0 / cluster_weights) / 2.0
    max_z = (half_square - np.maximum(extents, extents.T) - 2.0 * h_error) / inverse_weights
    np.fill_diagonal(max_z, np.inf)
    if not max_z.min() > 0.0:
        return 0.0, False

    norms = np.array([compute_norm_upper_bound(factor) for factor in factors])
    norm_errors = checker.safety_factor * uncertainty * np.sqrt(cluster_weights) * (1.0 + error)
    product_errors = np.outer(norms + norm_errors, norm_errors) + np.outer(norm_errors, norms)
    violation = np.inf
    for z in max_z.min() * np.array(_Z_FRACTIONS):
        h = half_square - z * inverse_weights
        np.fill_diagonal(h, np.inf)
        outer_error = delta_error * (2.0 * length + delta_error) + error * length**2
        block_error = error + (outer_error + length**2 * (h_error / h)) / (h - h_error)
        block_norm = 1.0 + length**2 / h + block_error
        matrix_error = 2.0 * compute_norm_upper_bound(
            np.outer(norms, norms) * block_error + product_errors * block_norm
        )
        max_eigenvalue = _bound_max_eigenvalue(factors, deltas, h, matrix_error, checker)
        max_eigenvalue *= 1.0 + error
        if max_eigenvalue < z:
            return cost * (1.0 - error), True
        violation = min(violation, (max_eigenvalue - z) * (1.0 + error))
    return cost * (1.0 - error) - (k - 1) * violation, False


class KMeansClosedFormProof(Proof):
    """The labels (n_points,), which determine the dual solution."""

    method = "closed-form"

    labels: Array

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> CheckResult:
        check_condition(
            is_applicable(check_type(problem, KMeansProblem, "problem")),
            "the closed form requires dense X, 1 < k <= n_points and k * d * max(k, d) at most "
            f"{MAX_ENTRIES}; got k={problem.n_clusters} and points of shape {problem.points.shape}",
        )
        k, d, points = problem.n_clusters, problem.n_features, problem.points
        labels = check_index_array(self.labels, (problem.n_points,), k, "proof.labels")
        counts = np.bincount(labels, minlength=k)
        check_condition(counts.all(), f"cluster {counts.argmin()} of proof.labels is empty")
        checker.add_work(problem.n_points * d * (k + 8) * work_units.KMEANS_CLOSED_FORM_TERM)
        means = problem.compute_centroids(labels)[0]
        point_indices = split_indices_by_label(downcast_integers(labels), k)  # enables radix sort
        clusters = [
            compute_moments(points, problem.weights, indices, mean, problem.n_samples, checker)
            for indices, mean in zip(point_indices, means)
        ]
        extents = compute_extents(points, labels, means)
        bound, is_unique = compute_closed_form_bound(
            clusters, means, extents, problem.n_samples, problem.uncertainty, checker
        )
        return CheckResult(bound, unique_optimum=labels if is_unique else None)
