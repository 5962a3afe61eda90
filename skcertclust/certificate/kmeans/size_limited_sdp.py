"""The SDP bound with exactly k clusters, whose weights are in [L, U].

A_ii is the inverse weight of the cluster of i, so 1 / U <= A_ii <= 1 / L. The ratio cut (i, j) is
(L / U) (A_ii - A_ij) <= A_jj - A_ij: both sides are 0 if i and j share a cluster, and otherwise
A_ij is 0.
"""

from dataclasses import field

import numpy as np

from ..._utils.typing import Array
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from ...problems.kmeans.size_limits import SizeLimitedProblem
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_norm_upper_bound
from ..field_validation import check_finite_scalar, check_float_array, check_index_array, check_type
from ..sdp_dual import KMeansSDPProof


class SizeLimitedSDPProof(KMeansSDPProof):
    """Adds diag(d) + t I to M, and sum_i w_i min(d_i / U, d_i / L) + k t to the bound.

    ``diagonal`` (n_points,) is d, and ``trace_dual`` is t. Both may have either sign. M also gets
    the ``ratio_cuts`` (n_cuts, 2), with their ``ratio_duals`` (n_cuts,) clipped at 0.
    """

    uses_size_limits = True

    diagonal: Array
    trace_dual: float
    ratio_cuts: Array = field(default_factory=lambda: np.empty((0, 2), dtype=np.int8))
    ratio_duals: Array = field(default_factory=lambda: np.empty(0))

    def _sum_ratio_cuts(self, problem: SizeLimitedProblem, checker: Checker) -> tuple[Array, float]:
        """Their matrix (n_points, n_points), and a bound on the norm of its rounding error."""
        n_points, ratio = problem.n_points, problem.min_weight / problem.max_weight
        i, j = check_index_array(self.ratio_cuts, (None, 2), n_points, "ratio_cuts").T
        duals = check_float_array(self.ratio_duals, (len(i),), "ratio_duals").clip(0.0)
        checker.add_work(work_units.SDP_ENTRY * n_points**2 + 4 * work_units.SDP_CUT * len(i))
        rows, columns, roots = np.r_[i, j, i, j], np.r_[i, j, j, i], np.sqrt(problem.weights)
        magnitudes = np.tile(duals, 4) / (roots[rows] * roots[columns])
        coefficients = np.repeat([-ratio, 1.0, 0.5 * (ratio - 1.0), 0.5 * (ratio - 1.0)], len(i))
        total, magnitude = np.zeros((2, n_points, n_points))
        np.add.at(total, (rows, columns), coefficients * magnitudes)
        np.add.at(magnitude, (rows, columns), magnitudes)
        n_terms = int(np.bincount(rows, minlength=1).max())
        return total, compute_roundoff_bound(2 * n_terms + 16) * compute_norm_upper_bound(magnitude)

    def _read_duals(self, n_points: int) -> tuple[Array, float]:
        diagonal = check_float_array(self.diagonal, (n_points,), "diagonal")
        return diagonal, check_finite_scalar(self.trace_dual, "trace_dual")

    def _build_kmeans_multiplier(
        self, problem: SizeLimitedProblem, checker: Checker
    ) -> tuple[Array, float]:
        multiplier, error = super()._build_kmeans_multiplier(problem, checker)
        diagonal, trace_dual = self._read_duals(problem.n_points)
        added, added_error = self._sum_ratio_cuts(problem, checker)
        added[np.diag_indices_from(added)] += diagonal + trace_dual
        magnitude = compute_norm_upper_bound(multiplier) + compute_norm_upper_bound(added)
        magnitude += np.abs(diagonal).max() + abs(trace_dual)
        multiplier += added
        return multiplier, error + added_error + compute_roundoff_bound(4) * magnitude

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        limited = check_type(problem, SizeLimitedProblem, "problem")
        diagonal, trace_dual = self._read_duals(problem.n_points)
        weight_ranges = limited.get_size_ranges() * limited.unit_weight
        terms = np.r_[
            ((problem.weights * diagonal)[:, None] / weight_ranges).min(axis=1),
            problem.n_clusters * trace_dual,
            super().compute_lower_bound(problem, checker),
        ]
        error = compute_roundoff_bound(2 * len(terms) + 8) * np.abs(terms).sum()
        return float(terms.sum() - checker.safety_factor * error)
