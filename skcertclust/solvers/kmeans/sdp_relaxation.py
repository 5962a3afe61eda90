"""The relaxation of Peng and Wei (2007): 0 <= Z <= I, Z s = s and trace Z = k, for s = sqrt(w)."""

from typing import Any

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import renumber_labels
from ..._utils.typing import Array
from ...certificate.proof import Proof
from ...certificate.sdp_dual import KMeansSDPProof, compute_clipped_gram
from ...problems.kmeans.problem import KMeansProblem
from ..branch_and_bound import Branching, select_pair_branching
from ..progress import ProgressIterator
from ..sdp.cutting_plane import SDPNodeSolver
from ..sdp.relaxation import SDPRelaxation
from ..state import SolverState
from .constraint_registry import create_handlers, get_handler_type
from .heuristics.primal_rounding import round_embedding

# In units of the cost for each cluster: the step size, and the first dual of "k clusters".
_STEP_SIZE, _CARDINALITY_DUAL = 4.0, 0.6

# Multipliers are stored in 16 bits if that is expected to widen the gap by less than this fraction.
_MAX_QUANTIZATION_LOSS = 0.02

# The range of a point's margin to its second nearest center, in that unit for each cluster weight.
_MIN_MARGIN, _MAX_MARGIN = 0.01, 4.0


@jit_fastmath
def _project_onto_capped_simplex(values: Array, total: int, out: Array) -> None:
    """Shift descending values, by bisection, so that clipped to [0, 1] they sum to ``total``."""
    low, high = values[-1] - 1.0, values[0] + 0.0
    for _ in range(60):
        shift, actual = 0.5 * (low + high), 0.0
        for a in range(len(values)):
            out[a] = min(max(values[a] - shift, 0.0), 1.0)
            actual += min(max(values[a] - shift, 0.0), 1.0)
        low, high = (shift, high) if actual > total else (low, shift)


class KMeansSDPRelaxation(SDPRelaxation):
    """``expected_gap`` is the relative gap that its proofs will leave. It sets their precision."""

    has_unit_diagonal = False

    def __init__(self, state: SolverState[KMeansProblem], expected_gap: float = 0.0):
        super().__init__(state)
        problem, self._expected_gap = state.problem, expected_gap
        self._cost = min(state.primal_bound, 2.0 * state.cutoff_bound)
        # No good clustering joins a pair that costs more, and far pairs would dominate the rest.
        self._clip_threshold = 2.0 * self._cost
        self.objective_matrix = compute_clipped_gram(
            problem.compute_distance_lower_bounds(), problem.weights, self._clip_threshold
        )
        self.scale = np.sqrt(problem.weights)
        self.zero_pairs = np.unique(np.sort(problem.list_separated_pairs(), axis=1), axis=0)
        self.step_size = _STEP_SIZE * self._cost / problem.n_clusters
        self.pools = [pool for each in create_handlers(problem) for pool in each.create_cut_pools()]
        if not expected_gap:  # a batch runs too briefly to gain from other settings
            self.tuning = get_handler_type(problem).sdp_tuning

    def estimate_multiplier(self, pool_diagonal: Array | float) -> Array:
        """It cancels the distances between clusters, less a Lagrangian dual for each point.

        That dual exceeds the point's cost by a share of the cardinality dual. A point near another
        center gets a small share, which leaves up to half the gap of equal shares in a short run.
        """
        problem, labels, scale = self.state.problem, self.state.incumbent, self.scale
        labels, unit = renumber_labels(labels), self._cost / problem.n_clusters
        totals, assigned = np.bincount(labels, problem.weights), (np.arange(len(labels)), labels)
        indicators = (labels[:, None] == np.arange(len(totals))) * scale[:, None]
        distances = -2.0 * (self.objective_matrix @ indicators) / np.outer(scale, totals)
        distances -= 0.5 * np.bincount(labels, problem.weights * distances[assigned]) / totals
        costs, distances[assigned] = distances[assigned], np.inf
        margins = (distances.min(axis=1) - costs) * totals[labels] / unit
        shares = np.sqrt(np.fmin(np.fmax(margins, _MIN_MARGIN), _MAX_MARGIN))
        shares /= np.bincount(labels, problem.weights * shares)[labels]
        costs += _CARDINALITY_DUAL * unit * shares - pool_diagonal / totals[labels]
        duals = -0.5 * scale * costs
        multiplier = np.c_[duals, scale] @ np.array([scale, duals])
        multiplier -= self.objective_matrix
        return np.maximum(multiplier, 0.0, out=multiplier)

    def project_spectrum(self, values: Array) -> Array:
        result = np.empty_like(values)
        _project_onto_capped_simplex(values, self.state.problem.n_clusters - 1, result)
        return result

    def estimate_bound(self, values: Array, rayleigh_quotient: float, constant: float) -> float:
        top_values = values[: self.state.problem.n_clusters - 1]
        if not any(pool.fixes_trace for pool in self.pools):
            top_values = np.maximum(top_values, 0.0)
        return float(constant - rayleigh_quotient - top_values.sum())

    def build_proof(
        self,
        pair_weights: Array,
        cuts: Array,
        cut_weights: Array,
        diagonal: Array,
        step_size: float,
    ) -> Proof:
        # Rounding to multiples of the unit adds a random matrix of norm 2 sqrt(n / 12) units.
        problem, unit = self.state.problem, float(np.abs(pair_weights).max(initial=0.0)) / 32767
        loss = (problem.n_clusters - 1) * unit * np.sqrt(problem.n_points / 3.0)
        pair_unit = None
        if unit > 1e-20 and loss <= _MAX_QUANTIZATION_LOSS * self._expected_gap * self._cost:
            pair_weights, pair_unit = np.rint(pair_weights / unit).astype(np.int16), unit
            cut_weights = cut_weights.astype(np.float32)
        proof: Proof = KMeansSDPProof(
            pair_weights, cuts, cut_weights, self._clip_threshold, pair_unit=pair_unit
        )
        for pool in self.pools:
            proof = pool.extend_proof(proof, step_size, self._cost)
        return proof

    def round_solution(self, factor: Array, work_limit: float) -> ProgressIterator:
        return round_embedding(self.state, factor / self.scale[:, None], work_limit)

    def build_spectral_constraints(self, Z: Any) -> list[Any]:
        import cvxpy

        direction = self.scale / self.scale.max()
        return [Z @ direction == direction, cvxpy.trace(Z) == self.state.problem.n_clusters]

    def compute_branching_weights(self) -> Array:
        weights = np.outer(self.scale, self.scale)
        weights[*self.zero_pairs.T] = weights[*self.zero_pairs.T[::-1]] = 0.0
        return weights


def select_kmeans_branching(solver: SDPNodeSolver) -> Branching | None:
    """The first branching that a constraint proposes, or else one on a pair."""
    for handler in create_handlers(solver.state.problem):
        if branching := handler.select_branching(solver.solver.factor):
            return branching
    return select_pair_branching(solver)
