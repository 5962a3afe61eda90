"""Outlier reduction: a disjunction that fixes distant points as singleton clusters.

Either every outlier is a singleton, and the other points share the remaining centers, or some
outlier i shares a cluster with a point j, which costs at least w_i w_j / (w_i + w_j) |x_i - x_j|^2.
"""

import math

import numpy as np

from ..._utils.typing import Array
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from ..checker import Checker
from ..field_validation import check_condition, check_index_array, check_type
from ..proof import Proof


def _bound_distances(problem: KMeansProblem, point: int, verifying: bool) -> Array:
    """Bound the squared distances (n_points,) from ``point``, with slack for another machine.

    `compute_distance_lower_bounds` subtracts at least gamma(d + 4) * ``scale`` more than its own
    error. Verification adds part of that back, so that it also confirms the unadjusted bounds of
    format version 1.
    """
    distances, d = problem.compute_distance_lower_bounds(point), problem.n_features
    scale = distances
    if problem.is_sparse:  # the error is relative to the norms; a bound of 0 has no slack
        norms = (problem.points**2).sum(axis=1)
        scale = (norms[point] + norms) * (distances > 0.0)
    slack = compute_roundoff_bound(d + 1) if verifying else -compute_roundoff_bound(4 * d + 16)
    return distances + scale * slack


def compute_min_merge_cost(problem: KMeansProblem, point: int, verifying: bool = False) -> float:
    """Bound from below the cost of any cluster that contains ``point`` and another point."""
    weights = problem.weights
    pair_weights = weights[point] * weights / (weights[point] + weights)
    costs = _bound_distances(problem, point, verifying) * pair_weights
    costs[point] = math.inf
    return float(costs.min()) * (1.0 - compute_roundoff_bound(8))


def remove_outliers(problem: KMeansProblem, outliers: Array) -> KMeansProblem:
    """Return the problem without ``outliers`` (n_outliers,), with k - n_outliers clusters."""
    inliers = np.delete(np.arange(problem.n_points), outliers)
    k = problem.n_clusters - len(outliers)
    cache_key = problem._derive_cache_key("without", outliers)
    return KMeansProblem(problem.points[inliers], problem.weights[inliers], k, cache_key=cache_key)


class OutlierProof(Proof):
    """The indices (n_outliers,) of the outliers, and a proof for the other points."""

    outliers: Array
    subproof: Proof

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        n_points = check_type(problem, KMeansProblem, "problem").n_points
        outliers = check_index_array(self.outliers, (None,), n_points, "outliers")
        n_unique, limit = len(np.unique(outliers)), min(problem.n_clusters, n_points) - 1
        check_condition(
            0 < n_unique == len(outliers) <= limit,
            f"outliers must be 1 to {limit} distinct indices, "
            f"got {len(outliers)} ({n_unique} distinct)",
        )
        checker.add_work((len(outliers) + 1) * problem.estimate_copy_work())
        merge_cost = min(
            compute_min_merge_cost(problem, point, checker.verifying) for point in outliers
        )
        result = checker.check_proof(self.subproof, remove_outliers(problem, outliers))
        return min(merge_cost, result.bound)
