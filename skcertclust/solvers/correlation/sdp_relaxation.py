"""The relaxation with Z semidefinite and a unit diagonal.

It is due to Swamy (2004), and independently to Charikar, Guruswami and Wirth (2005).
"""

from typing import Any

import numpy as np

from ..._utils.typing import Array
from ...certificate.sdp_dual import CorrelationSDPProof
from ...problems.correlation.problem import CorrelationProblem
from ..progress import ProgressIterator, count_work
from ..sdp.relaxation import SDPRelaxation
from ..state import SolverState
from .heuristics.iterated_search import refine_solution

# In rms positive weights. A smaller one lets the rank collapse at the start.
_STEP_SIZE = 3.0

_MAX_ROUNDINGS = 10


def compute_clip_threshold(state: SolverState) -> float:
    """No good clustering disagrees with a heavier pair, and such pairs would dominate the rest."""
    return 2.0 * min(state.primal_bound, 2.0 * state.cutoff_bound)


def round_by_pivots(factor: Array, rng: np.random.Generator) -> Array:
    """Random pivots take the points whose row of ``factor`` (n_points, rank) is near their own."""
    labels, threshold = np.full(len(factor), -1), rng.uniform(0.4, 0.7)
    for pivot in rng.permutation(len(factor)):
        if labels[pivot] < 0:
            labels[(factor @ factor[pivot] > threshold) & (labels < 0)] = labels[pivot] = pivot
    return labels


def round_factor(state: SolverState, factor: Array, work_limit: float) -> ProgressIterator:
    """Update the incumbent from Z = factor @ factor.T."""
    for _ in range(_MAX_ROUNDINGS):
        labels = round_by_pivots(factor, state.rng)
        work_limit -= (yield from count_work(refine_solution(state, labels)))[1]
        if work_limit <= 0.0:
            return


class CorrelationSDPRelaxation(SDPRelaxation):
    has_unit_diagonal = True

    def __init__(self, state: SolverState[CorrelationProblem]):
        super().__init__(state)
        self._clip_threshold = compute_clip_threshold(state)
        self.objective_matrix = state.problem.to_dense().clip(
            -self._clip_threshold, self._clip_threshold
        )
        self._positive_sum = float(np.maximum(self.objective_matrix, 0.0).sum())
        self.scale = np.ones(state.problem.n_points)
        self.zero_pairs = np.empty((0, 2), dtype=np.int64)
        positive = self.objective_matrix[self.objective_matrix > 0.0]
        rms_weight = np.sqrt(np.mean(positive**2)) if self._positive_sum else 1.0
        self.step_size = _STEP_SIZE * float(rms_weight)

    def estimate_multiplier(self, pool_diagonal: Array | float) -> Array:
        return np.maximum(-self.objective_matrix, 0.0)

    def project_spectrum(self, values: Array) -> Array:
        return np.maximum(values, 0.0)

    def estimate_bound(self, values: Array, rayleigh_quotient: float, constant: float) -> float:
        return 0.5 * (
            self._positive_sum - constant - len(self.objective_matrix) * max(float(values[0]), 0.0)
        )

    def build_proof(
        self,
        pair_weights: Array,
        cuts: Array,
        cut_weights: Array,
        diagonal: Array,
        step_size: float,
    ) -> CorrelationSDPProof:
        return CorrelationSDPProof(pair_weights, cuts, cut_weights, self._clip_threshold, diagonal)

    def round_solution(self, factor: Array, work_limit: float) -> ProgressIterator:
        return round_factor(self.state, factor, work_limit)

    def build_spectral_constraints(self, Z: Any) -> list[Any]:
        diagonal = np.arange(len(self.objective_matrix))
        return [Z[diagonal, diagonal] == 1.0]

    def compute_branching_weights(self) -> Array:
        return np.sqrt(np.abs(self.objective_matrix) / self.step_size + 0.1) * (
            self.objective_matrix > -self._clip_threshold
        )
