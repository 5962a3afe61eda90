"""The restricted master with a size dual for each column, which is fixed in a proximal step.

Minimizing over a size dual at fixed point duals stalls where several points are at its threshold.
The primal solution resolves those ties, so this takes a Newton step on each column's primal weight.
"""

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ....certificate.kmeans.size_proofs import get_size_constraint
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator, run_to_completion
from ..column_generation.pricing import WeightLimits, find_size_duals
from ..column_generation.proximal_master import ProximalSubproblem
from ..column_generation.restricted_master import RestrictedMaster
from .assignment import SizeAssignmentHandler
from .ball_duals import compute_ball_duals

# A size dual may pass its minimizer by this fraction of the trust radius. Twice that oscillates.
_MAX_SIZE_DUAL_SHIFT = 0.25

# Up to _MAX_BALL_FEATURES, ball duals replace the incumbent's if its cardinality dual exceeds this
# multiple of the cost for each cluster, or if the clusters are too many for an exact assignment.
_MAX_BALL_FEATURES, _MAX_CARDINALITY_DUAL, _MAX_INCUMBENT_CLUSTERS = 4, 3.0, 32


@jit_fastmath
def _sum_column_weights(
    subproblem: ProximalSubproblem, primal_values: Array, weights_sum: Array, densities: Array
) -> None:
    """Add each column's weight per unit of primal value, and its slope in the size dual."""
    runs, _, indptr, breakpoint_columns, breakpoints = subproblem[:5]
    weights, trust_radii, step_sizes = subproblem[6:]
    differences, prefix_sums = np.zeros(len(weights) + 1), np.zeros(len(weights) + 1)
    for i in range(len(weights)):
        prefix_sums[i + 1] = prefix_sums[i] + weights[i]
    for r in range(len(runs)):
        c, start, stop = runs[r, 0], runs[r, 1], runs[r, 2]
        differences[start] += primal_values[c]
        differences[stop] -= primal_values[c]
        weights_sum[c] += prefix_sums[stop] - prefix_sums[start]
    coverage = 0.0
    for i in range(len(weights)):
        coverage += differences[i]
        step = step_sizes[i] * (1.0 - coverage)
        for p in range(indptr[i], indptr[i + 1]):
            c = breakpoint_columns[p]
            max_decrease = step_sizes[i] * primal_values[c]
            decrease = min(max(step - breakpoints[p], 0.0), max_decrease)
            step -= decrease
            weights_sum[c] += weights[i] * decrease / max(max_decrease, 1e-300)
            densities[c] += weights[i] / (2.0 * trust_radii[i])


class SizeConstrainedMaster(RestrictedMaster):
    """The offsets of its columns are their size duals."""

    _min_dual = -np.inf

    @property
    def _weight_limits(self) -> WeightLimits:
        return get_size_constraint(self.problem).weight_limits

    def _assign_points(self, centers: Array) -> tuple[Array, Array, Array, Array]:
        handler = SizeAssignmentHandler(self.problem)
        run_to_completion(handler.solve_relaxation(centers))  # margins are at the last potentials
        labels, potentials, margins, _ = run_to_completion(handler.solve_relaxation(centers))
        costs = ((self.problem.points - centers[labels]) ** 2).sum(axis=1) + potentials[labels]
        return labels, costs, margins, potentials

    def _compute_initial_duals(
        self, centers: Array, cost: float, _: float
    ) -> tuple[Array, float, float]:
        """Those of the incumbent close a tight relaxation sooner, and otherwise mislead."""
        k, has_few_features = len(centers), self.problem.n_features <= _MAX_BALL_FEATURES
        if k <= _MAX_INCUMBENT_CLUSTERS or not has_few_features:
            result = super()._compute_initial_duals(centers, cost, 0.0)
            if result[1] * k <= _MAX_CARDINALITY_DUAL * cost or not has_few_features:
                return result
        return compute_ball_duals(self.problem, self._weight_limits, cost)

    def _build_subproblem(
        self, trust_radii: Array, step_sizes: Array
    ) -> WorkGenerator[ProximalSubproblem]:
        """First move each size dual to its minimizer, or further if its Newton step did."""
        limits, (_, size_duals, directions) = self._weight_limits, self._column_state
        best, work = find_size_duals(self.blocks, self.duals, self.centers, limits, size_duals)
        radius = _MAX_SIZE_DUAL_SHIFT * np.average(trust_radii, weights=self.blocks.weights)
        size_duals[:] = best + directions * ((size_duals - best) * directions).clip(0.0, radius)
        yield Progress(work)
        subproblem = yield from super()._build_subproblem(trust_radii, step_sizes)
        subproblem.run_values[:] += np.maximum(size_duals * limits[0], size_duals * limits[1])
        return subproblem

    def _update_offsets(self, subproblem: ProximalSubproblem) -> float:
        _, size_duals, directions = self._column_state
        column_weights, densities, steps = np.zeros((3, len(size_duals)))
        _sum_column_weights(subproblem, self.primal_values, column_weights, densities)
        mask = (self.primal_values > 0.0) & (densities > 0.0)
        at_min, at_max = (
            size_duals[mask] + (column_weights[mask] - limit) / densities[mask]
            for limit in self._weight_limits
        )
        steps[mask] = np.clip(0.0, at_max, at_min) - size_duals[mask]
        size_duals += steps
        directions[:] = np.sign(steps)
        return estimate_work(python_calls=20, scalar_ops=8 * len(subproblem.breakpoints))
