"""Stabilized column generation for k-means, after du Merle, Hansen, Jaumard and Mladenović (2000).

Rounds of the restricted master use heuristic pricing. From time to time the fractional solution is
rounded, and the checker's exact pricing turns the duals into a Lagrangian bound. Exact pricing gets
slower as its slack shrinks, so the slack starts large and is reduced as far as the work allows.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.typing import Array
from ....certificate.checker import Checker
from ....problems.kmeans.problem import KMeansProblem
from ...convergence import StallDetector
from ...cost_model import KMEANS_PRICING_RATIO, PARALLEL_SPEEDUP, estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator, convert_to_progress, count_work
from ...state import SolverState
from ..constraint_registry import get_handler_type
from ..heuristics.primal_rounding import round_master_solution
from .restricted_master import RestrictedMaster

# Up to this many features, exact pricing costs little more with a small slack than with a large.
MAX_LOW_DIMENSION = 3


class _SlackSchedule(NamedTuple):
    initial: float  # as a fraction of the primal bound
    reduction: float  # the divisor after each exact pricing
    final: float  # as a fraction of the gap that the duals leave


_LOW_DIMENSION_SCHEDULE = _SlackSchedule(0.004, 15.0, 0.05)
_HIGH_DIMENSION_SCHEDULE = _SlackSchedule(0.1, 4.0, 0.2)

# The divisor of the slack while exact pricing takes a negligible fraction of the work.
_FAST_REDUCTION = 30.0

# Repairing the duals and pricing again may take this fraction of the master's work.
_REPAIR_FRACTION = 0.1

# A guess at the size of the first exact pricing. The master gets as much work before it.
_PRICING_OPS_PER_POINT = 10_000

# An exact pricing reports its expected bound until it exceeds this multiple of the last one's work.
_MAX_WORK_GROWTH = 6.0

# Rounding and exact pricing are spaced geometrically in work, and by at least this much.
_MIN_WORK_INTERVAL = 0.003

# The stall test. Violating centers can restart progress, so they defer it up to _MAX_STALLED_ROUND.
_MIN_ROUNDS, _MIN_GAIN, _MAX_STALLED_ROUND = 40, 0.03, 800

# Points are in pseudo-random order, and this many give the principal axes accurately enough.
_AXES_SAMPLE_SIZE = 20_000


class DualWarmStart(NamedTuple):
    """Column generation closed the gap at a neighboring k, and its exact pricing was fast."""

    cardinality_dual: float  # estimated as the slope of the cost between the neighboring k
    work_limit: float


def _compute_principal_axes(problem: KMeansProblem, cost: float) -> Array | None:
    """Axes for exact pricing's boxes, or None if a rotation is useless or loses too many digits."""
    sample = problem.points[:_AXES_SAMPLE_SIZE] - problem.points[:_AXES_SAMPLE_SIZE].mean(axis=0)
    scatter = (sample.T * problem.weights[:_AXES_SAMPLE_SIZE]) @ sample
    if problem.n_features <= 2 or np.trace(scatter) > 1e10 * cost:
        return None
    return np.linalg.eigh(scatter)[1]


class _DualCertifier:
    """Turns the master's duals into proofs, of which the best has ``verified_bound``.

    ``pricing_work`` and ``violating_centers`` are those of the last exact pricing.
    """

    def __init__(self, state: SolverState[KMeansProblem], master: RestrictedMaster):
        problem = state.problem
        self._state, self._master = state, master
        self._axes = _compute_principal_axes(problem, state.primal_bound)
        is_low_dimension = problem.n_features <= MAX_LOW_DIMENSION
        self._schedule = _LOW_DIMENSION_SCHEDULE if is_low_dimension else _HIGH_DIMENSION_SCHEDULE
        self.slack = self._schedule.initial * state.primal_bound
        self.pricing_work = estimate_work(scalar_ops=_PRICING_OPS_PER_POINT * problem.n_points)
        self.verified_bound, self.violating_centers = 0.0, master.centers[:0]

    def _repair_duals(self, duals: Array, gap: float) -> WorkGenerator[Array]:
        tolerance = 0.01 * gap / self._state.problem.n_clusters
        return self._master.repair_duals(duals, self.violating_centers, tolerance)

    def _run_exact_pricing(self, duals: Array, slack: float) -> ProgressIterator:
        """Prove the bound of ``duals`` minus ``slack``. Abort if violations double its gap."""
        state, master = self._state, self._master
        slack /= state.problem.n_clusters
        max_value = master.cardinality_dual + slack
        proof_type = get_handler_type(state.problem).lagrangian_proof_type
        proof = proof_type(master.to_problem_order(duals), self._axes, max_value)
        solver = proof.pricing_solver_type(state.problem, proof, 0.7 * slack)
        bound = master.compute_lagrangian_bound(duals, solver.pricing_upper_bound)
        max_gap = 2.0 * (state.primal_bound - master.compute_lagrangian_bound(duals, max_value))
        expected_work = _MAX_WORK_GROWTH * self.pricing_work * (self.verified_bound > 0.0)
        yield Progress(estimate_work(python_calls=200) + 3.0 * state.problem.estimate_copy_work())
        while not solver.is_finished:
            estimate = bound if solver.work < expected_work else self.verified_bound
            work = KMEANS_PRICING_RATIO * solver.run_slice()
            work /= PARALLEL_SPEEDUP if solver.is_parallel else 1.0
            yield Progress(work, max(estimate, 1e-300))
            bound = master.compute_lagrangian_bound(duals, solver.pricing_upper_bound)
            if state.primal_bound - bound > max_gap and not solver.is_finished:
                yield Progress(0.0, max(self.verified_bound, 1e-300))
                break
        else:
            checked = yield from convert_to_progress(Checker().run_incrementally(solver))
            bound = state.update_dual_bound(checked).bound_estimate or 0.0
            self.verified_bound = max(self.verified_bound, bound)
            yield Progress(0.0, self.verified_bound)
        self.pricing_work, self.violating_centers = solver.work, solver.get_violating_centers()

    def certify_duals(self, master_work: float, has_stalled: bool) -> WorkGenerator[float | None]:
        """Repair the master's duals, and price them exactly with a decreasing slack.

        If violations remain, returns a corrected estimate of the bound.
        """
        state, master = self._state, self._master
        target_gap = state.primal_bound - state.target_bound
        gap = max(state.primal_bound - master.bound_estimate, target_gap)
        duals = yield from self._repair_duals(master.duals, gap)
        bound = master.compute_lagrangian_bound(duals, master.cardinality_dual)
        gap = max(state.primal_bound - bound, 0.0)
        is_minor_gain = state.primal_bound - self.verified_bound < 1.25 * gap
        if is_minor_gain and not has_stalled and gap > target_gap:
            return None
        if gap < 0.8 * target_gap:  # this proof can close the gap
            final_slack = 0.95 * (target_gap - gap)
        else:
            final_slack = (_LOW_DIMENSION_SCHEDULE if has_stalled else self._schedule).final * gap
        repair_work_limit = _REPAIR_FRACTION * master_work
        while True:
            slack = final_slack if self.slack < 3.0 * final_slack else self.slack
            yield from self._run_exact_pricing(duals, slack)
            is_fast = self.pricing_work < max(0.1 * master_work, _MIN_WORK_INTERVAL)
            self.slack = slack / (_FAST_REDUCTION if is_fast else self._schedule.reduction)
            if len(self.violating_centers):
                tolerance = 0.01 * slack / state.problem.n_clusters
                yield from master.price_columns(self.violating_centers, tolerance)
                repair_work_limit -= 2.0 * self.pricing_work + _MIN_WORK_INTERVAL
                if repair_work_limit <= 0.0:
                    return master.compute_lagrangian_bound(duals, master.cardinality_dual) - slack
                duals = yield from self._repair_duals(duals, slack)
            elif slack <= final_slack:
                return None


def _has_integrality_gap(state: SolverState, master: RestrictedMaster) -> bool:
    """Whether the master's objective is far enough below the incumbent to be worth rounding."""
    objective = master.compute_lagrangian_bound(master.duals, master.cardinality_dual)
    return state.primal_bound - objective > max(
        0.5 * (state.primal_bound - state.target_bound),
        0.05 * (state.primal_bound - master.bound_estimate),
    )


def run_column_generation(
    state: SolverState[KMeansProblem], warm_start: DualWarmStart | None = None
) -> ProgressIterator:
    """Raise the Lagrangian bound until it stalls."""
    problem = state.problem
    centers = problem.compute_centroids(state.incumbent)[0]
    cardinality_dual = warm_start.cardinality_dual if warm_start else 0.0
    master_type = get_handler_type(problem).master_type
    master = master_type(problem, centers, state.primal_bound, state.rng, cardinality_dual)
    certifier, detector = _DualCertifier(state, master), StallDetector(_MIN_ROUNDS, _MIN_GAIN)
    if warm_start:
        certifier.slack = 0.01 * certifier.slack
        certifier.pricing_work = 0.5 * warm_start.work_limit
    yield Progress(
        master.setup_work + estimate_work(python_calls=250, sorted_elements=10 * problem.n_points)
    )

    work = work_at_pricing = work_at_rounding = 0.0
    while True:
        work += (yield from count_work(master.run_round(state.primal_bound, state.target_bound)))[1]
        detector.add_estimate(max(master.bound_estimate, 0.0))
        target_gap = state.primal_bound - state.target_bound
        can_close = state.primal_bound - master.bound_estimate < 0.5 * target_gap
        remaining_gap = max(state.primal_bound - detector.best_estimate, target_gap)
        has_stalled = detector.has_stalled(remaining_gap)

        is_due = work > 1.4 * work_at_rounding + _MIN_WORK_INTERVAL
        if is_due and _has_integrality_gap(state, master):
            work_limit, work_at_rounding = work - work_at_rounding, work
            yield from round_master_solution(
                state, master.centers, master.primal_values, work_limit
            )

        interval = max(certifier.pricing_work, 0.25 * work, _MIN_WORK_INTERVAL)
        if can_close or has_stalled or work - work_at_pricing > interval:
            work_at_pricing = work
            if (estimate := (yield from certifier.certify_duals(work, has_stalled))) is not None:
                master.bound_estimate = min(master.bound_estimate, estimate)
                detector.clip_estimates(max(master.bound_estimate, certifier.verified_bound))
            has_violations = len(certifier.violating_centers) > 0
            if has_stalled and (not has_violations or detector.n_rounds > _MAX_STALLED_ROUND):
                return
