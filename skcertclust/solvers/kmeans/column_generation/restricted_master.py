"""The restricted master of the set-partitioning LP, solved by proximal steps and not by simplex.

A column is stored as its center alone: at any duals, its members are the points whose squared
distance to the center is below their dual. So one center stands for a whole family of columns.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ...._utils.labels import sample_indices
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from ..heuristics.hartigan import estimate_assignment_work, find_two_nearest
from .pricing import WeightLimits, build_block_index, maximize_pricing_objective
from .proximal_master import (
    ProximalSubproblem,
    build_proximal_subproblem,
    solve_proximal_subproblem,
)

# Duals span orders of magnitude, so steps are relative to each dual plus the mean cost of a point.
_STEP_SIZE = 0.5

# A small trust region has few breakpoints, so its radius is this multiple of the last RMS step.
_RADIUS_PER_STEP, _MAX_TRUST_RADIUS = 5.0, 0.3

# Counts that grow with k, as (constant, per cluster). They balance pricing and the proximal step.
_N_PRICING_STARTS, _MAX_NEW_COLUMNS, _MAX_COLUMNS = (60, 6), (10, 2), (300, 30)

# Each start is paired with one of this many points, which keeps the pairing linear in k.
_N_PAIRING_CANDIDATES = 64

# Column aging: the rounds for which a column of primal value 0 is kept.
_MAX_AGE = 3

# The columns change in every round, so a round is inexact. Tolerances are fractions of the gap per
# cluster.
_MAX_EVALUATIONS, _MASTER_TOLERANCE, _PRICING_TOLERANCE = 40, 0.01, 0.002

# Lowering duals moves the local maxima of the pricing objective, so the repair is repeated.
_N_REPAIR_PASSES = 4


class RestrictedMaster:
    """A column pool, ``centers`` (n_columns, n_features), with its primal and dual solutions.

    ``duals`` (n_padded,) is in the order of ``blocks``. ``bound_estimate`` relies on heuristic
    pricing, so it may exceed the Lagrangian bound of these duals.
    """

    _min_dual = 0.0

    def __init__(
        self,
        problem: KMeansProblem,
        centers: Array,
        cost: float,
        rng: np.random.Generator,
        cardinality_dual: float = 0.0,
    ):
        self.problem, self.rng = problem, rng
        duals, self.cardinality_dual, self.setup_work = self._compute_initial_duals(
            centers, cost, cardinality_dual
        )
        self.centers, self.primal_values = centers, np.ones(len(centers))
        self.blocks = build_block_index(problem.points, problem.weights)
        self.duals = np.zeros(len(self.blocks.weights))
        self.duals[: problem.n_points] = duals[self.blocks.order]
        self.bound_estimate = 0.0
        # Each column's age, the offset of its squared distances, and the sign of the offset's step.
        self._column_state = np.zeros((3, len(centers)))
        self._trust_radius, self._capacity = _MAX_TRUST_RADIUS, 8 * len(self.duals)

    @property
    def _weight_limits(self) -> WeightLimits | None:
        """The range of the weight of a column that pricing returns."""
        return None

    def _assign_points(self, centers: Array) -> tuple[Array, Array, Array, Array]:
        """The labels, least costs and margins (n_points,), and the potentials (k,) in the costs."""
        labels, nearest, second_nearest = find_two_nearest(self.problem, centers)
        return labels, nearest, second_nearest - nearest, np.zeros(len(centers))

    def _compute_initial_duals(
        self, centers: Array, cost: float, cardinality_dual: float
    ) -> tuple[Array, float, float]:
        """Duals (n_points,) and a cardinality dual that give ``centers`` the reduced cost 0.

        Each dual lies between its point's two smallest costs, where the margins allow. The last
        result is the work.
        """
        weights, k = self.problem.weights, self.problem.n_clusters
        labels, nearest, margins, potentials = self._assign_points(centers)
        cluster_weights = np.maximum(np.bincount(labels, weights, minlength=k), 1e-300)
        margins = np.minimum(margins, 4.0 * cost / cluster_weights[labels])
        totals = np.bincount(labels, weights * margins, minlength=k)
        cardinality_dual = cardinality_dual or min(0.5 * float(np.median(totals)), cost / k)
        potential_terms = potentials * cluster_weights
        cardinality_dual += float(potential_terms.max())
        shares = cardinality_dual - potential_terms
        fractions = shares / np.maximum(totals, 1e-3 * shares + 1e-300)
        return (
            nearest + margins * fractions[labels],
            cardinality_dual,
            estimate_assignment_work(self.problem, k),
        )

    def to_problem_order(self, duals: Array) -> Array:
        result = np.empty(self.problem.n_points)
        result[self.blocks.order] = duals[: self.problem.n_points]
        return result

    def compute_lagrangian_bound(self, duals: Array, max_pricing_value: float) -> float:
        return float(self.blocks.weights @ duals) - self.problem.n_clusters * max_pricing_value

    def _scale_count(self, count: tuple[int, int]) -> int:
        return count[0] + count[1] * self.problem.n_clusters

    def _sample_balls(self, n_balls: int) -> tuple[Array, Array]:
        """Points, sampled by weighted dual, and the radii within which they join a column."""
        duals = np.abs(self.duals)  # a constraint may allow negative ones
        sampling_weights = (self.blocks.weights * duals)[: self.problem.n_points] + 1e-300
        indices = sample_indices(self.rng, sampling_weights, n_balls)
        return self.problem.points[self.blocks.order[indices]], np.sqrt(duals[indices])

    def _sample_initial_centers(self) -> WorkGenerator[Array]:
        """Starts for pricing: inside the intersection of two balls, at points, and at columns."""
        n_starts = self._scale_count(_N_PRICING_STARTS)
        points, radii = self._sample_balls(n_starts)
        others, other_radii = self._sample_balls(min(n_starts, _N_PAIRING_CANDIDATES))
        distances = cdist(points, others) + 1e-300
        scores = (distances < radii[:, None] + other_radii) * self.rng.random(distances.shape)
        pairs = scores.argmax(axis=1)
        fractions = 0.5 + (radii - other_radii[pairs]) / (2.0 * distances[range(n_starts), pairs])
        fractions = fractions.clip(0.2, 0.8) * scores.any(axis=1)
        intersections = points + fractions[:, None] * (others[pairs] - points)
        columns = sample_indices(self.rng, np.sqrt(self.primal_values), n_starts // 3)
        n_elements = 12 * len(self.duals) + distances.size * (12 + points.shape[1] // 2)
        yield Progress(estimate_work(python_calls=50, array_elements=n_elements))
        return np.vstack([intersections, points[: n_starts // 3], self.centers[columns]])

    def price_columns(self, initial_centers: Array, tolerance: float) -> WorkGenerator[float]:
        """Add distinct columns of negative reduced cost, and return the largest pricing value."""
        centers, values, column_weights, work = maximize_pricing_objective(
            self.blocks, self.duals, initial_centers, self.cardinality_dual, tolerance,
            weight_limits=self._weight_limits,
        )  # fmt: skip
        yield Progress(work + estimate_work(python_calls=30, sorted_elements=len(values)))
        order = np.argsort(-values)
        is_distinct = np.abs(np.diff(values[order], prepend=np.inf)) > tolerance
        is_distinct |= np.diff(column_weights[order], prepend=0.0) != 0.0
        order = order[is_distinct & (values[order] > self.cardinality_dual)]
        limit = self._scale_count(_MAX_NEW_COLUMNS)
        if len(order) > limit:  # the best columns overlap, so most are chosen at random
            order = np.r_[order[: limit // 4], self.rng.permutation(order[limit // 4 :])][:limit]
        self.centers = np.vstack([self.centers, centers[order]])
        self.primal_values = np.r_[self.primal_values, np.zeros(len(order))]
        self._column_state = np.hstack([self._column_state, np.zeros((3, len(order)))])
        return max(float(values.max()), self.cardinality_dual)

    def _prune_columns(self) -> float:
        """Drop aged columns, and merge those that overflow the pool. Returns the work."""
        centers, primal_values = self.centers, self.primal_values
        ages = self._column_state[0]
        ages[:] = np.where(primal_values > 0.0, 0.0, ages + 1.0)
        keep = ages <= max(_MAX_AGE, ages.min())  # pricing starts from some columns
        n_excess = int(keep.sum()) - self._scale_count(_MAX_COLUMNS)
        if n_excess > 0:
            support = np.flatnonzero(primal_values > 0.0)
            merged = support[np.argsort(primal_values[support])[: min(n_excess, len(support) // 2)]]
            keep[merged] = False
            support = support[keep[support]]
            nearest = support[KDTree(centers[support]).query(centers[merged])[1]]
            np.add.at(primal_values, nearest, primal_values[merged])
        self.centers, self.primal_values = centers[keep], primal_values[keep]
        self._column_state = self._column_state.compress(keep, axis=1)
        return estimate_work(python_calls=10, sorted_elements=(n_excess > 0) * 8 * len(keep))

    def _build_subproblem(
        self, trust_radii: Array, step_sizes: Array
    ) -> WorkGenerator[ProximalSubproblem]:
        subproblem, work = build_proximal_subproblem(
            self.blocks, self.duals, trust_radii, step_sizes, self.centers, self._column_state[1],
            self._capacity,
        )  # fmt: skip
        self._capacity = 2 * max(len(subproblem.runs), len(subproblem.breakpoints), len(self.duals))
        yield Progress(work + estimate_work(python_calls=30, array_elements=15 * len(self.duals)))
        return subproblem

    def _update_offsets(self, subproblem: ProximalSubproblem) -> float:
        """Return the work. The columns' offsets stay 0 unless a constraint gives them duals."""
        return 0.0

    def run_round(self, primal_bound: float, target_bound: float) -> WorkGenerator[None]:
        """One proximal step on the restricted master, followed by heuristic pricing."""
        k, weights = self.problem.n_clusters, self.blocks.weights
        gap = min(primal_bound - self.bound_estimate, 0.05 * primal_bound)
        cluster_gap = max(gap, 0.3 * (primal_bound - target_bound)) / k
        scales = np.abs(self.duals) + primal_bound / weights.sum()
        subproblem = yield from self._build_subproblem(
            self._trust_radius * scales, _STEP_SIZE * scales
        )
        tolerance = _MASTER_TOLERANCE * cluster_gap
        steps, pricing_values, self.cardinality_dual, work = solve_proximal_subproblem(
            subproblem, self.primal_values, self.cardinality_dual, k, tolerance, _MAX_EVALUATIONS
        )
        yield Progress(work + self._update_offsets(subproblem))
        self.duals = np.maximum(self.duals + steps, self._min_dual) * (weights > 0)
        radius = _RADIUS_PER_STEP * np.sqrt(weights @ (steps / scales) ** 2 / weights.sum())
        self._trust_radius = float(np.clip(radius, 0.5 * self._trust_radius, _MAX_TRUST_RADIUS))
        yield Progress(self._prune_columns())
        starts = yield from self._sample_initial_centers()
        max_value = yield from self.price_columns(starts, _PRICING_TOLERANCE * cluster_gap)
        max_value = max(max_value, pricing_values.max())
        self.bound_estimate = self.compute_lagrangian_bound(self.duals, max_value)

    def repair_duals(
        self, duals: Array, violating_centers: Array, tolerance: float
    ) -> WorkGenerator[Array]:
        """A copy of ``duals``, lowered wherever heuristic pricing finds a negative reduced cost.

        A violation costs the Lagrangian bound k times its size, and lowering duals costs it once.
        """
        duals, violating_centers = duals.copy(), np.vstack([violating_centers, self.centers])
        for _ in range(_N_REPAIR_PASSES):
            starts = np.vstack([violating_centers, (yield from self._sample_initial_centers())])
            centers, values, _, work = maximize_pricing_objective(
                self.blocks, duals, starts, self.cardinality_dual, tolerance,
                repair_duals=True, weight_limits=self._weight_limits,
            )  # fmt: skip
            yield Progress(work)
            violating_centers = centers[values > self.cardinality_dual + tolerance]
        return duals
