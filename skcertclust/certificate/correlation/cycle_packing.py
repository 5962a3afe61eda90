"""The dual of the LP relaxation with cycle and star inequalities, for sparse signed graphs.

A cycle with exactly one negative edge has at least 1 disagreement in every partition. A star with t
positive edges and mutually negative leaves has at least t - 1. Given a multiplier for each
inequality, OPT is at least the sum of multiplier * right-hand side, less the amount by which the
multipliers on each edge exceed its absolute weight.
"""

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from ..proof import Proof

MAX_LENGTH = 256
MAX_EDGES = 2**27


@jit_strict
def _encode_edge(i: int, j: int, is_negative: bool, n_points: int) -> int:
    return 2 * (min(i, j) * n_points + max(i, j)) + is_negative


@jit_strict
def _list_edges(points: Array, lengths: Array, is_star: Array, n_points: int, keys: Array) -> None:
    """Fill ``keys`` with the edges of each inequality and the signs that it assumes."""
    start, n_keys = 0, 0
    for c in range(len(lengths)):
        last = start + lengths[c] - 1
        for p in range(start + 1, last + 1):
            keys[n_keys] = _encode_edge(
                points[start if is_star[c] else p - 1], points[p], False, n_points
            )
            n_keys += 1
            if is_star[c]:
                for q in range(start + 1, p):
                    keys[n_keys] = _encode_edge(points[q], points[p], True, n_points)
                    n_keys += 1
        if not is_star[c]:
            keys[n_keys] = _encode_edge(points[start], points[last], True, n_points)
            n_keys += 1
        start = last + 1


class CyclePackingProof(Proof):
    """The concatenated ``points`` of the inequalities, with a star's center first.

    ``lengths``, ``is_star`` and ``multipliers`` have shape (n_inequalities,).
    """

    method = "cycles"

    points: Array
    lengths: Array
    is_star: Array
    multipliers: Array

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> float:
        n_points = check_type(problem, CorrelationProblem, "problem").n_points
        lengths = check_index_array(self.lengths, (None,), MAX_LENGTH + 1, "lengths", start=3)
        points = check_index_array(self.points, (int(lengths.sum()),), n_points, "points")
        is_star = check_index_array(self.is_star, lengths.shape, 2, "is_star") == 1
        multipliers = np.maximum(
            check_float_array(self.multipliers, lengths.shape, "multipliers"), 0.0
        )
        edge_counts = np.where(is_star, lengths * (lengths - 1) // 2, lengths)
        check_limit(edge_counts.sum(), MAX_EDGES, "the total edge count")
        checker.add_work(work_units.PACKING_EDGE * float(edge_counts.sum()))
        keys = np.empty(edge_counts.sum(), dtype=np.int64)
        _list_edges(points, lengths, is_star, n_points, keys)
        keys, edge_indices = np.unique(keys, return_inverse=True)
        edge_usage = np.bincount(edge_indices, np.repeat(multipliers, edge_counts))

        # A self-loop, or an edge that is used with the wrong sign, has capacity 0.
        i, j = np.divmod(keys // 2, n_points)
        signed_weights = problem.get_edge_weights(i, j) * (1 - 2 * (keys % 2))
        capacity = np.maximum(signed_weights, 0.0) * (i != j)
        dual_objective = float((multipliers * np.where(is_star, lengths - 2, 1)).sum())
        violation = float(np.maximum(edge_usage - capacity, 0.0).sum())
        error_bound = compute_roundoff_bound(len(keys) + len(multipliers) + 8) * (
            dual_objective + violation
        )
        max_terms = int(np.bincount(edge_indices).max(initial=0))
        error_bound += compute_roundoff_bound(max_terms + 4) * float(edge_usage.sum())
        return dual_objective - violation - checker.safety_factor * error_bound
