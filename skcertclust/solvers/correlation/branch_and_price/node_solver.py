"""The node solver of branch and price (``method="prices"``).

Column generation solves the set-partitioning LP. The checker then enumerates all columns whose
reduced cost is under the remaining gap, and searches the partitions into them, as Baldacci,
Christofides and Mingozzi (2008) do for vehicle routing. A tuned SOS decomposition prunes the
enumeration.
"""

from typing import Self

import numpy as np

from ...._utils.labels import downcast_integers
from ...._utils.typing import Array
from ....certificate.checker import Checker
from ....certificate.correlation.set_partitioning import (
    MAX_COLUMNS,
    ColumnEnumerator,
    PartitionSearch,
    SetPartitioningProof,
)
from ....problems.correlation.problem import CorrelationProblem
from ...cost_model import estimate_work
from ...progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    convert_to_progress,
    run_with_work_limit,
)
from ...state import SolverState
from ..heuristics.iterated_search import refine_solution
from .pruning_bound_optimizer import PruningBoundOptimizer
from .restricted_master import RestrictedMasterLP
from .sos_decomposition import decompose_reduced_cost

# A weight this many mean duals below 0 separates its pair as well as any lower one.
_MAX_REPULSION = 1e3

# Training runs up to _MAX_ROUNDS of _STEPS_PER_ROUND, while the estimated work of the check exceeds
# _CHECK_TO_TRAINING_RATIO times the training work.
_STEPS_PER_ROUND, _MAX_ROUNDS, _CHECK_TO_TRAINING_RATIO = 25, 60, 2.0

# The threshold shrinks by _THRESHOLD_DECAY while the noisy estimate exceeds _MAX_COLUMN_ESTIMATE.
_THRESHOLD_DECAY, _MAX_COLUMN_ESTIMATE = 0.7, 0.3 * MAX_COLUMNS

# A check with a higher estimated work is not started.
_MAX_CHECK_WORK = 1500.0

# The LP bound is reported once its check would take under this multiple of the work done.
_MAX_WORK_RATIO = 15.0

# The threshold exceeds the LP's gap by this fraction of the duals' sum, for the LP's tolerance.
_THRESHOLD_SLACK = 1e-5

# The partition search is exponential in the threshold, so these fractions of it give early bounds.
_THRESHOLD_FRACTIONS = (0.5, 0.75, 1.0)

# A check is repeated if it finds columns that heuristic pricing missed, or too many columns.
_MAX_CHECKS = 8


class ColumnGenerationNodeSolver:
    """``warm_start`` holds duals, (n_points,), and boolean columns, (n_columns, n_points)."""

    def __init__(
        self, state: SolverState[CorrelationProblem], warm_start: tuple[Array, Array] | None = None
    ):
        self.state, self._warm_start = state, warm_start
        self._can_branch = False
        self._work_done = 0.0

    def _build_master(self) -> None:
        state = self.state
        self._clip_threshold = 2.0 * min(state.primal_bound, 2.0 * state.cutoff_bound)
        weights = state.problem.to_dense().clip(-self._clip_threshold, self._clip_threshold)
        is_joined = state.incumbent[:, None] == state.incumbent
        duals, columns = self._warm_start or (
            0.5 * (weights * is_joined).sum(axis=1).clip(0.0),
            np.unique(state.incumbent)[:, None] == state.incumbent,
        )
        self._positive_weight = 0.5 * float(np.maximum(weights, 0.0).sum())
        self._scale = max(float(duals.mean()), float(weights.max()) / len(duals), 1e-300)
        self._weights = np.maximum(weights, -_MAX_REPULSION * self._scale) / self._scale
        self._master = RestrictedMasterLP(self._weights, duals / self._scale, columns, state.rng)

    def _round_solution(self) -> ProgressIterator:
        """Assign each point to its column of largest primal value, and refine the result."""
        master, labels = self._master, np.arange(self.state.problem.n_points)
        support = np.flatnonzero(master.primal_values > 1e-3)
        for row in support[np.argsort(master.primal_values[support])]:
            labels[master.columns[row]] = len(labels) + row
        return refine_solution(self.state, labels)

    def _train_optimizer(
        self, optimizer: PruningBoundOptimizer, duals: Array, threshold: float
    ) -> WorkGenerator[tuple[float, float]]:
        """Return a reduced-cost threshold with few enough columns, and the check's work."""
        training_work = 0.0
        for _ in range(_MAX_ROUNDS):
            samples = []
            for _ in range(_STEPS_PER_ROUND):
                samples.append(optimizer.run_step(duals, threshold))
                yield Progress(samples[-1][2])
            n_nodes, n_columns, work = np.mean(samples, axis=0)
            check_work = n_nodes * estimate_work(scalar_ops=30, simd_ops=4 * len(duals))
            training_work += _STEPS_PER_ROUND * work
            if check_work < _MAX_WORK_RATIO * (self._work_done + 0.1):
                yield Progress(0.0, self._positive_weight - self._scale * float(duals.sum()))
            if n_columns > _MAX_COLUMN_ESTIMATE and threshold > 1e-3:
                threshold *= _THRESHOLD_DECAY
            elif check_work < _CHECK_TO_TRAINING_RATIO * training_work:
                break
        return threshold, check_work

    def _search_partitions(
        self, enumerator: ColumnEnumerator, threshold: float
    ) -> WorkGenerator[bool]:
        """Prove bounds at rising thresholds. Returns whether all ended within their work limit."""
        for fraction in _THRESHOLD_FRACTIONS:
            search = Checker().run_incrementally(PartitionSearch(enumerator, fraction * threshold))
            proof = yield from run_with_work_limit(
                convert_to_progress(search), 3 * self._work_done + 1
            )
            if enumerator.labels is not None:
                self.state.update_incumbent(enumerator.labels)
            if proof is None:
                return False
            # The checker has cached the result, whose work was counted above.
            yield Progress(0.0, self.state.update_dual_bound(proof).bound_estimate)
        return True

    def _solve_node(self) -> ProgressIterator:
        state, n_points = self.state, self.state.problem.n_points
        self._build_master()
        yield Progress(estimate_work(python_calls=500, array_elements=100 * n_points**2))
        master, scale, optimizer, max_threshold = self._master, self._scale, None, np.inf
        for _ in range(_MAX_CHECKS):
            yield from master.generate_columns()
            yield from self._round_solution()
            dual_sum = float(master.duals.sum())
            cutoff = state.compute_integral_cutoff()
            gap = (cutoff - self._positive_weight) / scale + dual_sum
            gap += _THRESHOLD_SLACK * dual_sum
            duals = master.duals + max(-gap, 0.0) / n_points  # a surplus speeds up the check
            if optimizer is None:
                decomposition = yield from decompose_reduced_cost(self._weights, duals)
                optimizer = PruningBoundOptimizer(self._weights, *decomposition, state.rng)
            threshold = min(max(gap, 0.0), max_threshold)
            threshold, work = yield from self._train_optimizer(optimizer, duals, threshold)
            if work > _MAX_CHECK_WORK:
                return
            factor, edge_splits = optimizer.get_decomposition()
            proof = SetPartitioningProof(
                duals * scale,
                threshold * scale,
                self._clip_threshold,
                downcast_integers(optimizer.order),
                factor * np.sqrt(scale),
                edge_splits * scale,
            )
            enumerator = ColumnEnumerator(state.problem, proof)
            for slice_work in enumerator.enumerate_columns():
                if work < _MAX_WORK_RATIO * self._work_done:
                    yield Progress(0.0, self._positive_weight - scale * dual_sum)
                yield Progress(slice_work)
            cheapest = np.argsort(enumerator.reduced_costs)[: 5 * n_points]
            violated = cheapest[enumerator.reduced_costs[cheapest] < -1e-6 * scale]
            master.add_columns(enumerator.column_masks[violated, :n_points])
            if enumerator.columns is not None:
                self._can_branch = True
                is_complete = yield from self._search_partitions(enumerator, threshold * scale)
                if not (is_complete and len(violated)):
                    return
            elif not len(violated):
                max_threshold = 0.5 * threshold

    def tighten_bound(self) -> ProgressIterator:
        for progress in self._solve_node():
            self._work_done += progress.work
            yield progress

    def compute_co_membership(self) -> tuple[Array, Array]:
        columns = self._master.columns
        branching_weights = np.sqrt(np.abs(self._weights) + 0.1) * (self._weights > -_MAX_REPULSION)
        co_membership = (columns.T * self._master.primal_values) @ columns
        return co_membership, branching_weights * self._can_branch

    def create_child(self, state: SolverState, index_map: Array, i: int, j: int) -> Self:
        columns = self._master.columns
        if index_map[i] == index_map[j]:
            columns = np.delete(columns[columns[:, i] == columns[:, j]], j, axis=1)
        duals = np.bincount(index_map, self._master.duals) * self._scale
        return type(self)(state, (duals, columns))

    def estimate_memory(self) -> float:
        return 1e6 + 60.0 * self.state.problem.n_points**2
