"""The inequalities of a size constraint [L, U], and projection onto them by Hildreth's method.

With A_ij = Z_ij / (s_i s_j), they are 1 / U <= A_ii <= 1 / L, and the ratio cuts (i, j):
L (A_ii - A_ij) <= U (A_jj - A_ij). Together they describe the convex hull for two points.
"""

from typing import Any, Self

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.labels import downcast_integers
from ...._utils.typing import Array
from ....certificate.kmeans.size_proofs import SizeConstrainedSDPProof
from ....certificate.proof import Proof
from ....problems.kmeans.problem import KMeansProblem
from ....problems.kmeans.size_constraint import SizeConstraint
from ...cost_model import estimate_work
from ...progress import run_to_completion
from ...sdp.relaxation import CutPool
from ...state import SolverState
from .assignment import SizeAssignmentHandler

# The top eigenvalues can be negative, and the checker counts those as 0. The dual of the trace
# raises them by this multiple of their scale, which changes the bound in no other way.
_TRACE_DUAL = 10.0

# A cut must be violated by this fraction of the range of A_ii.
_MIN_VIOLATION = 1e-3


@jit_fastmath
def _find_violated_cuts(
    Z: Array, inverse_scale: Array, ratio: float, violations: Array, partners: Array
) -> None:
    """The most violated cuts (i, partners[0, i]) and (partners[1, i], i), for each point i."""
    diagonal = np.empty(len(Z))
    for i in range(len(Z)):
        diagonal[i] = Z[i, i] * inverse_scale[i] ** 2
    for i in range(len(Z)):
        for j in range(i + 1, len(Z)):
            shared = (1.0 - ratio) * Z[i, j] * inverse_scale[i] * inverse_scale[j]
            for first, second in ((i, j), (j, i)):
                violation = ratio * diagonal[first] - diagonal[second] + shared
                if violation > violations[0, first]:
                    violations[0, first], partners[0, first] = violation, second
                if violation > violations[1, second]:
                    violations[1, second], partners[1, second] = violation, first


@jit_fastmath
def _run_hildreth(
    iterate: Array, other: Array, pairs: Array, coefficients: Array, weights: Array,
    diagonal_duals: Array, low: Array, high: Array,
) -> None:  # fmt: skip
    """One pass over the cuts and then the diagonal. Changes are added to both matrices."""
    for c in range(len(weights)):
        i, j = pairs[c, 0], pairs[c, 1]
        row, column = min(i, j), max(i, j)
        slack = coefficients[c, 0] * iterate[i, i] + coefficients[c, 1] * iterate[j, j]
        slack += coefficients[c, 2] * max(iterate[row, column], 0.0)
        change = max(-slack, -weights[c])
        weights[c] += change
        for matrix in (iterate, other):
            matrix[i, i] += change * coefficients[c, 0]
            matrix[j, j] += change * coefficients[c, 1]
            matrix[row, column] += 0.5 * change * coefficients[c, 2]
    for i in range(len(diagonal_duals)):
        change = min(max(iterate[i, i] - diagonal_duals[i], low[i]), high[i]) - iterate[i, i]
        iterate[i, i] += change
        other[i, i] += change
        diagonal_duals[i] += change


class SizeCutPool(CutPool):
    """Ratio cuts ``pairs`` (n_cuts, 2) with ``weights`` (n_cuts,), and ``diagonal_duals``.

    As in `TriangleCutPool`, a weight applies to the cut divided by its entry in ``norms``.
    """

    fixes_trace = True

    def __init__(self, problem: KMeansProblem, constraint: SizeConstraint):
        scale, (min_weight, max_weight) = np.sqrt(problem.weights), constraint.weight_limits
        ranges = constraint.compute_size_ranges(problem.n_points) * constraint.unit_weight
        self._scale, self._ratio = scale, min_weight / max_weight
        self._low, self._high = scale**2 / ranges[:, 1], scale**2 / ranges[:, 0]
        self._threshold = _MIN_VIOLATION * (1.0 - self._ratio) / ranges.max()
        self.diagonal_duals = np.zeros(len(scale))
        self._set_cuts(np.empty((0, 2), dtype=np.int64), np.empty(0))

    def _set_cuts(self, pairs: Array, weights: Array) -> None:
        """Repeated pairs are merged."""
        n_points = len(self._scale)
        keys, inverse = np.unique(pairs @ [n_points, 1], return_inverse=True)
        self.pairs = np.stack(np.divmod(keys, n_points), axis=1)
        self.weights = np.bincount(inverse, weights).astype(np.float64)
        first, second = 1.0 / self._scale[self.pairs.T]
        rows = np.stack([-self._ratio * first**2, second**2, (self._ratio - 1) * first * second], 1)
        self.norms = np.sqrt(rows**2 @ [1.0, 1.0, 0.5])
        self._coefficients = rows / self.norms[:, None]

    def initialize_duals(self, state: SolverState[KMeansProblem], step_size: float) -> Array:
        """The potential of each point's cluster in the assignment step, times its weight."""
        problem, labels = state.problem, state.incumbent
        centers = problem.compute_centroids(labels)[0]
        assignment = run_to_completion(SizeAssignmentHandler(problem).solve_relaxation(centers))
        duals = (assignment.potentials * np.bincount(labels, problem.weights))[labels]
        self.diagonal_duals = duals / step_size
        return duals

    def inherit_duals(self, parent: Self, index_map: Array) -> None:
        totals = np.bincount(index_map, parent.diagonal_duals * parent._scale**2)
        self.diagonal_duals, pairs = totals / self._scale**2, index_map[parent.pairs]
        keep_mask = (pairs[:, 0] != pairs[:, 1]) & (parent.weights > 0.0)
        self._set_cuts(pairs[keep_mask], parent.weights[keep_mask])

    def project_iterate(self, iterate: Array, other: Array) -> float:
        cuts = self.pairs, self._coefficients, self.weights
        _run_hildreth(iterate, other, *cuts, self.diagonal_duals, self._low, self._high)
        return estimate_work(python_calls=2, scalar_ops=20 * (len(self.weights) + len(iterate)))

    def rescale_duals(self, divisor: float, matrix: Array) -> None:
        self.weights /= divisor
        self.diagonal_duals /= divisor
        terms, (first, second) = self._coefficients.T * self.weights, self.pairs.T
        diagonal = self.diagonal_duals + np.bincount(
            np.r_[first, second], terms[:2].ravel(), len(matrix)
        )
        matrix[np.diag_indices_from(matrix)] += diagonal
        np.add.at(matrix, tuple(np.sort(self.pairs, axis=1).T), 0.5 * terms[2])

    def compute_constant(self) -> float:
        duals = self.diagonal_duals
        return float(np.minimum(duals * self._low, duals * self._high).sum())

    def separate_cuts(self, Z: Array) -> float:
        """It adds up to two for each point."""
        if self._ratio == 1.0:  # the diagonal is fixed
            return 0.0
        violations, partners = np.full((2, len(Z)), self._threshold), np.full((2, len(Z)), -1)
        _find_violated_cuts(Z, 1.0 / self._scale, self._ratio, violations, partners)
        points, is_active = np.arange(len(Z)), self.weights > 0.0
        new = np.vstack([np.c_[points, partners[0]], np.c_[partners[1], points]])
        new = new[partners.ravel() >= 0]
        self._set_cuts(
            np.vstack([self.pairs[is_active], new]),
            np.r_[self.weights[is_active], np.zeros(len(new))],
        )
        return estimate_work(
            python_calls=50, scalar_ops=2 * Z.size, sorted_elements=len(self.pairs)
        )

    def extend_proof(self, proof: Any, step_size: float, cost: float) -> Proof:
        diagonal = step_size * self.diagonal_duals
        return SizeConstrainedSDPProof(
            **vars(proof),
            diagonal=diagonal,
            trace_dual=_TRACE_DUAL * (cost + float(np.abs(diagonal).max())),
            ratio_cuts=downcast_integers(self.pairs),
            ratio_duals=step_size * self.weights / self.norms,
        )

    def build_cvxpy_constraints(self, Z: Any) -> list[Any]:
        import cvxpy

        return [cvxpy.diag(Z) >= self._low, cvxpy.diag(Z) <= self._high]

    def set_cvxpy_duals(self, duals: list[Array]) -> None:
        self.diagonal_duals = duals[0] - duals[1]
