"""The dual of the semidefinite relaxation, for k-means and correlation clustering.

Every partition matrix A satisfies A_ij >= 0, A_ij <= A_ii and A_ij + A_ih <= A_ii + A_jh. A proof
holds dual values for these inequalities. The checker clips them at 0 and sums them into a
multiplier M with <M, A> >= 0, which it adds to the objective before it bounds the eigenvalues.
"""

from dataclasses import field
from typing import Any, ClassVar

import numpy as np
from scipy.spatial.distance import squareform

from .._utils.jit import jit_strict
from .._utils.typing import Array
from ..problems.base import Constraint
from ..problems.correlation.problem import CorrelationProblem
from ..problems.error_bounds import compute_roundoff_bound
from ..problems.kmeans.link_constraint import CannotLinkConstraint
from ..problems.kmeans.problem import KMeansProblem
from . import work_units
from .checker import Checker
from .eigenvalue_bounds import bound_top_eigenvalue_sum, compute_norm_upper_bound
from .field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from .proof import Proof

# The check allocates several matrices of shape (n_points, n_points).
MAX_POINTS = 4000


@jit_strict
def _sum_cuts(cuts: Array, weights: Array, total: Array, magnitude: Array) -> None:
    """Cut (i, j, h) is A_ii + A_jh - A_ij - A_ih >= 0, or A_ii - A_ij >= 0 where h == j."""
    for c in range(len(cuts)):
        i, j, h, weight = cuts[c, 0], cuts[c, 1], cuts[c, 2], max(weights[c], 0.0)
        terms = ((i, i, 0.5), (i, j, -0.5), (i, h, -0.5), (j, h, 0.5))
        for term in range(2 if h == j else 4):
            row, column, sign = terms[term]
            total[row, column] += sign * weight
            total[column, row] += sign * weight
            magnitude[row, column] += weight
            magnitude[column, row] += weight


class SDPDualProof(Proof):
    """Duals for A_ij >= 0 with i < j, row by row, and for ``cuts`` (n_cuts, 3).

    ``clip_threshold`` limits the cost of each pair, which can only lower the optimum. With
    ``pair_unit``, ``pair_duals`` holds integer multiples of it.
    """

    pair_duals: Array
    cuts: Array
    cut_duals: Array
    clip_threshold: float
    pair_unit: float | None = field(default=None, kw_only=True)

    def read_pair_duals(self, n_pairs: int) -> Array:
        if self.pair_unit is None:
            return check_float_array(self.pair_duals, (n_pairs,), "pair_duals")
        multiples = check_index_array(self.pair_duals, (n_pairs,), 2**15, "pair_duals", -(2**15))
        return multiples * check_finite_scalar(self.pair_unit, "pair_unit")

    def _build_multiplier(
        self, scale: Array, free_pairs: Array, checker: Checker
    ) -> tuple[Array, float]:
        """Return M (n_points, n_points) and a bound on the norm of its rounding error.

        Cuts are divided by ``scale[i] * scale[j]``. ``free_pairs`` (n_pairs, 2) are cannot-links.
        """
        n_points = len(scale)
        check_limit(n_points, MAX_POINTS, "n_points")
        checker.add_work(work_units.SDP_ENTRY * n_points**2)
        multiplier = squareform(self.read_pair_duals(n_points * (n_points - 1) // 2))
        free_duals = multiplier[*free_pairs.T]  # A_ij is 0 there, so the dual has no sign
        np.maximum(multiplier, 0.0, out=multiplier)
        multiplier[*free_pairs.T] = multiplier[*free_pairs.T[::-1]] = free_duals
        cuts = check_index_array(self.cuts, (None, 3), n_points, "cuts")
        weights = check_float_array(self.cut_duals, (len(cuts),), "cut_duals")
        check_condition((cuts[:, :1] != cuts[:, 1:]).all(), "a cut (i, j, h) must have j != i != h")
        checker.add_work(work_units.SDP_CUT * len(cuts))
        total, magnitude = np.zeros((n_points, n_points)), np.zeros((n_points, n_points))
        _sum_cuts(cuts, weights, total, magnitude)
        n_terms = int(np.bincount(cuts.ravel(), minlength=1).max())
        outer = np.outer(scale, scale)
        multiplier += np.divide(total, outer, out=total)
        cut_norm = compute_norm_upper_bound(np.divide(magnitude, outer, out=magnitude))
        error = compute_roundoff_bound(2 * n_terms + 16) * cut_norm
        return multiplier, error + compute_roundoff_bound(4) * compute_norm_upper_bound(multiplier)


def compute_clipped_gram(distances: Array, weights: Array, clip_threshold: float) -> Array:
    """Return C (n_points, n_points) with -<C, Z> at most the objective of every partition Z."""
    roots, inverse = np.sqrt(weights), 1.0 / weights
    gram = inverse[:, None] + inverse
    gram *= clip_threshold
    np.minimum(distances, gram, out=gram)
    gram *= np.outer(-0.5 * roots, roots)
    return gram


def _bound_sparse_variation(problem: KMeansProblem, distances: Array, threshold: float) -> float:
    """Bound the norm by which another machine's C can differ.

    The rounding error of sparse ``distances`` (n_points, n_points) is relative to the squared
    norms of the points, which can be much larger than C.
    """
    norms = (problem.points**2).sum(axis=1)
    variation = compute_roundoff_bound(4 * problem.n_features + 16) * (norms[:, None] + norms)
    np.fill_diagonal(variation, 0.0)
    width = compute_clipped_gram(distances + variation, problem.weights, threshold)
    width -= compute_clipped_gram(distances - variation, problem.weights, threshold)
    return compute_norm_upper_bound(width)


class KMeansSDPProof(SDPDualProof):
    """OPT >= -u'(C + M)u - (top k - 1 eigenvalues of P (C + M) P), with u the unit sqrt(w)."""

    method = "sdp"
    constraint_kinds: ClassVar[tuple[type[Constraint], ...]] = (CannotLinkConstraint,)

    def _build_kmeans_multiplier(self, problem: Any, checker: Checker) -> tuple[Array, float]:
        scale, pairs = np.sqrt(problem.weights), problem.list_separated_pairs()
        return self._build_multiplier(scale, pairs, checker)

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        check_type(problem, KMeansProblem, "problem")
        matrix, error = self._build_kmeans_multiplier(problem, checker)
        checker.add_work(work_units.SDP_DISTANCE_TERM * problem.n_points * problem.points.size)
        threshold = max(check_finite_scalar(self.clip_threshold, "clip_threshold"), 0.0)
        distances = problem.compute_distance_lower_bounds()
        if problem.is_sparse and not checker.verifying:
            error += _bound_sparse_variation(problem, distances, threshold)
        gram = compute_clipped_gram(distances, problem.weights, threshold)
        matrix += gram
        error += compute_roundoff_bound(16) * compute_norm_upper_bound(gram)
        unit_vector = np.sqrt(problem.weights / problem.weights.sum())
        norm = compute_norm_upper_bound(matrix)
        error += compute_roundoff_bound(16 * problem.n_points + 64) * norm
        image = matrix @ unit_vector
        quadratic_form = float(unit_vector @ image)
        image -= 0.5 * quadratic_form * unit_vector
        matrix -= np.outer(unit_vector, image)
        matrix -= np.outer(image, unit_vector)
        eigenvalue_sum = bound_top_eigenvalue_sum(matrix, problem.n_clusters - 1, error, checker)
        error += compute_roundoff_bound(4) * (abs(quadratic_form) + eigenvalue_sum)
        return -quadratic_form - eigenvalue_sum - checker.safety_factor * error


class CorrelationSDPProof(SDPDualProof):
    """OPT >= (sum of positive weights) - (trace M + sum d + n t) / 2, for any ``diagonal`` d.

    Here t is the largest eigenvalue of W + M with -d on its diagonal, or 0 if that is negative.
    """

    method = "sdp"

    diagonal: Array

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> float:
        n_points = check_type(problem, CorrelationProblem, "problem").n_points
        matrix, error = self._build_multiplier(
            np.ones(n_points), np.empty((0, 2), dtype=np.int64), checker
        )
        clip_threshold = max(check_finite_scalar(self.clip_threshold, "clip_threshold"), 0.0)
        diagonal = check_float_array(self.diagonal, (n_points,), "diagonal")
        weights = problem.to_dense().clip(-clip_threshold, clip_threshold)
        trace = float(np.trace(matrix))
        matrix += weights
        np.fill_diagonal(matrix, -diagonal)
        error += compute_roundoff_bound(4) * compute_norm_upper_bound(weights)
        eigenvalue_term = n_points * bound_top_eigenvalue_sum(matrix, 1, 2.0 * error, checker)
        positive_sum = float(np.maximum(weights, 0.0).sum(axis=1).sum())
        magnitude = positive_sum + trace + np.abs(diagonal).sum() + eigenvalue_term
        error = compute_roundoff_bound(2 * n_points + 8) * magnitude + n_points * error
        bound = positive_sum - trace - float(diagonal.sum()) - eigenvalue_term
        return 0.5 * (bound - checker.safety_factor * error)
