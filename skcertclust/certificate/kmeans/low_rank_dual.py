"""The spectral bound for k-means, alone or with a multiplier of low rank."""

import numpy as np

from ..._utils.typing import Array
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem, compute_centroids
from ..checker import Checker
from ..eigenvalue_bounds import bound_top_eigenvalue_sum, compute_norm_upper_bound
from ..field_validation import check_condition, check_float_array, check_limit, check_type
from ..proof import Proof
from .moments import compute_moments

# The check allocates a square matrix of order n_features + 2 * rank.
MAX_WIDTH = 2500


def _compute_low_rank_bound(
    problem: KMeansProblem, left: Array, right: Array, checker: Checker
) -> float:
    """tr G - s'Ms / |s|^2 - (top k - 1 eigenvalues of P (G + M) P), for M = s (UV' + VU') s."""
    n_features, rank, weights = problem.n_features, left.shape[1], problem.weights
    check_condition(not problem.is_sparse, "a low-rank dual requires dense X, got sparse X")
    check_limit(n_features + 2 * rank, MAX_WIDTH, "n_features + 2 * rank")
    columns = np.hstack([problem.points, left, right]) if rank else problem.points
    mean = compute_centroids(columns, weights, np.zeros(problem.n_points, dtype=np.int64), 1)[0][0]
    moments = compute_moments(
        columns, weights, np.arange(problem.n_points), mean, problem.n_points, checker
    )

    # P (G + M) P is F J F', where F holds the centered columns and J swaps those of U and V. Its
    # positive eigenvalues are at most those of L' J L, for any L with L L' above F' F.
    permutation = np.r_[:n_features, n_features + rank : len(mean), n_features : n_features + rank]
    error = compute_roundoff_bound(2 * len(mean)) * compute_norm_upper_bound(moments.factor) ** 2
    core = moments.factor.T @ moments.factor[permutation]
    eigenvalue_sum = bound_top_eigenvalue_sum(core, problem.n_clusters - 1, error, checker)

    quadratic_form = 2.0 * float((weights @ left) @ (weights @ right)) / moments.total_weight
    trace = float(np.maximum(moments.sums_of_squares[:n_features], 0.0).sum())
    error = compute_roundoff_bound(4 * problem.n_points + len(mean) + 16)
    error *= trace + quadratic_form + eigenvalue_sum
    return trace - quadratic_form - eigenvalue_sum - checker.safety_factor * error


class SpectralProof(Proof):
    """The variance outside the first k - 1 principal components: the multiplier is 0."""

    method = "spectral"

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        empty = np.empty((check_type(problem, KMeansProblem, "problem").n_points, 0))
        return _compute_low_rank_bound(problem, empty, empty, checker)


class LowRankDualProof(Proof):
    """A multiplier U V' + V U', with U and V non-negative and of shape (n_points, rank)."""

    method = "factored"

    left: Array
    right: Array

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        n_points = check_type(problem, KMeansProblem, "problem").n_points
        left = check_float_array(self.left, (n_points, None), "left")
        right = check_float_array(self.right, left.shape, "right")
        return _compute_low_rank_bound(problem, left.clip(0.0), right.clip(0.0), checker)
