"""A feasible point of the SDP dual, which one Cholesky factorization checks.

The multipliers are those of `certificate.sdp_dual`, but the proof's diagonal already includes the
eigenvalue shift. So the check needs no eigensolver, and only one square matrix.
"""

import math

import numpy as np

from ..._utils.jit import as_read_only, jit_strict
from ..._utils.threads import run_over_rows
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import is_positive_definite
from ..field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from ..proof import Proof

# The check allocates one matrix of shape (n_points, n_points).
MAX_POINTS = 12_000


@jit_strict
def fill_weight_row(
    indptr: Array, indices: Array, weights: Array, node_weights: Array, default_weight: float,
    i: int, row: Array,
) -> None:  # fmt: skip
    """Write the weights of the pairs (i, j) with j > i to ``row[i + 1 :]``."""
    for j in range(i + 1, len(node_weights)):
        row[j] = default_weight * (node_weights[i] * node_weights[j])
    for p in range(indptr[i], indptr[i + 1]):
        if indices[p] > i:
            row[indices[p]] = weights[p]


@jit_strict
def get_pair_offset(i: int, n_points: int) -> int:
    """The index of the pair (i, i + 1) among the pairs above the diagonal, row by row."""
    return i * (2 * n_points - i - 1) // 2


@jit_strict
def _fill_slack_rows(
    arrays: tuple, clip_threshold: float, pair_duals: Array, pair_unit: float,
    slack: Array, sums: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Rows of -W - M above the diagonal. ``sums`` (2, n_points) receives their W+ and |W| + M."""
    indptr, indices, weights, node_weights, default_weight = arrays
    for i in range(start, stop):
        fill_weight_row(indptr, indices, weights, node_weights, default_weight, i, slack[i])
        row, duals = slack[i, i + 1 :], pair_duals[get_pair_offset(i, len(node_weights)) :]
        positive_sum = magnitude = 0.0
        for j in range(len(row)):
            weight = min(max(row[j], -clip_threshold), clip_threshold)
            multiplier = pair_unit * np.float64(duals[j]) if duals[j] > 0 else 0.0
            row[j] = -weight - multiplier
            positive_sum += max(weight, 0.0)
            magnitude += abs(weight) + multiplier
        sums[0, i], sums[1, i] = positive_sum, magnitude


class FeasibleSDPDualProof(Proof):
    """OPT >= (sum of positive weights) - sum(cut_duals) - sum(diagonal) / 2.

    That requires Diag(diagonal) - W - M to be positive definite, and the bound is 0 otherwise.
    ``pair_duals``, int16 or float32 in units of ``pair_unit``, are those of A_ij >= 0 with i < j.
    """

    method = "sdp"

    pair_duals: Array
    pair_unit: float
    cuts: Array
    cut_duals: Array
    clip_threshold: float
    diagonal: Array

    def _get_pair_duals(self, n_pairs: int) -> Array:
        """The field itself, since a float64 copy would be as large as half the matrix."""
        duals = check_type(self.pair_duals, np.ndarray, "pair_duals")
        check_condition(
            duals.shape == (n_pairs,) and duals.dtype in (np.int16, np.float32),
            f"pair_duals must have shape {(n_pairs,)} and dtype int16 or float32, "
            f"got shape {duals.shape} and dtype {duals.dtype}",
        )
        check_condition(np.isfinite(duals).all(), "pair_duals must be finite, got NaN or infinity")
        return as_read_only(duals)

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> float:
        n_points = check_type(problem, CorrelationProblem, "problem").n_points
        check_limit(n_points, MAX_POINTS, "n_points")
        pair_duals = self._get_pair_duals(n_points * (n_points - 1) // 2)
        pair_unit = max(check_finite_scalar(self.pair_unit, "pair_unit"), 0.0)
        clip_threshold = max(check_finite_scalar(self.clip_threshold, "clip_threshold"), 0.0)
        diagonal = check_float_array(self.diagonal, (n_points,), "diagonal")
        cuts = check_index_array(self.cuts, (None, 3), n_points, "cuts")
        cut_duals = np.maximum(check_float_array(self.cut_duals, (len(cuts),), "cut_duals"), 0.0)
        is_distinct = cuts != np.roll(cuts, 1, axis=1)
        check_condition(is_distinct.all(), "a cut (i, j, h) must have three distinct points")
        checker.add_work(
            work_units.FEASIBLE_SDP_ENTRY * n_points**2 + work_units.SDP_CUT * len(cuts)
        )
        slack, sums = np.zeros((n_points, n_points)), np.empty((2, n_points))
        arguments = problem.arrays, clip_threshold, pair_duals, pair_unit, slack, sums
        run_over_rows(lambda *rows: _fill_slack_rows(*arguments, *rows), n_points, slack.size)
        # Cut (i, j, h) is 1 + A_jh - A_ij - A_ih >= 0.
        pairs = np.sort(cuts[:, [[0, 1], [0, 2], [1, 2]]], axis=2)
        np.add.at(slack, (pairs[..., 0], pairs[..., 1]), np.outer(cut_duals, [1.0, 1.0, -1.0]))
        np.fill_diagonal(slack, diagonal)

        # As |A_ij| <= 1, the errors of the entries change a cost by at most their sum.
        positive_sum, magnitude = sums.sum(axis=1)
        constant = cut_duals.sum() + 0.5 * diagonal.sum()
        magnitude += 3.0 * cut_duals.sum() + np.abs(diagonal).sum()
        error = compute_roundoff_bound(4 * n_points + 2 * len(cuts) + 16) * magnitude
        if not (math.isfinite(error) and is_positive_definite(slack, 0.0, checker)):
            return 0.0
        return float(positive_sum - constant - checker.safety_factor * error)
