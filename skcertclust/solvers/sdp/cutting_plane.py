"""A cutting-plane method on the Douglas-Rachford solver, as a node solver for branch and bound.

It decides when to separate cuts, round, check a proof and stop.
"""

import math
from collections.abc import Callable
from typing import Self

import numpy as np

from ..._utils.typing import Array
from ...certificate.proof import Proof
from ..budget import Budget
from ..convergence import StallDetector
from ..cost_model import estimate_work
from ..progress import Progress, ProgressIterator, WorkGenerator, count_work
from ..state import SolverState
from .douglas_rachford import DouglasRachfordSolver
from .relaxation import SDPRelaxation

# The solver holds about ten square matrices of this order, and the checker a few more.
MAX_POINTS = 3000

# A round ends with a bound estimate and a new step size.
_ITERATIONS_PER_ROUND = 24
_ITERATIONS_PER_SEPARATION, _CUTS_PER_POINT = 6, 4

# float32 halves the work, and resolves gaps down to this.
_MIN_FLOAT32_GAP = 2e-5

# The solver's work before the first check and between later ones, in multiples of a check's work.
_WORK_TO_FIRST_CHECK, _WORK_PER_CHECK = 1.0, 4.0

# A check before the end must promise to narrow the gap to this fraction.
_MIN_CHECKED_PROGRESS = 0.85

# The last round leaves the budget for a check and for this many iterations.
_RESERVED_ITERATIONS = 6

# A warm start begins with a small step, which keeps its dual while the primal catches up.
_WARM_STEP_FRACTION = 0.1

# Rounding gets this fraction of the solver's work.
_ROUNDING_FRACTION = 0.3


def estimate_setup_work(n_points: float) -> float:
    """The work of building a relaxation and its solver, and a proof from them."""
    return estimate_work(python_calls=250, array_elements=25 * n_points**2)


def estimate_check_work(n_points: float) -> float:
    """The work of checking a proof, whose eigensolver runs at about a third of the peak rate."""
    return estimate_work(
        python_calls=150, array_elements=45 * n_points**2, float64_flops=3 * n_points**3
    )


def is_affordable(n_points: int, budget: Budget) -> bool:
    """Whether the budget covers the setup, a check, and iterations of the same work."""
    work = estimate_setup_work(n_points) + estimate_check_work(n_points)
    return n_points <= MAX_POINTS and 2.0 * work < budget.estimate_remaining_work()


class SDPNodeSolver:
    def __init__(
        self,
        state: SolverState,
        build_relaxation: Callable[[SolverState], SDPRelaxation],
        solver: DouglasRachfordSolver | None = None,
        budget: Budget | None = None,
        start: Proof | None = None,
        parent_gap: float = 0.0,
    ):
        """With a ``budget``, the last round ends early enough for a check of its proof.

        The solver starts from the multipliers of ``start``, if it can.
        """
        self._start, self._parent_gap = start, parent_gap
        self.state, self._build_relaxation = state, build_relaxation
        self._solver, self._is_root = solver, solver is None
        self._budget, self._is_last_round = budget or Budget(math.inf), False

    @property
    def solver(self) -> DouglasRachfordSolver:
        """Built on first use, since the portfolio may never reach this method."""
        if self._solver is None:
            state, relaxation = self.state, self._build_relaxation(self.state)
            cutoff = state.compute_integral_cutoff()
            is_loose = state.primal_bound - cutoff >= _MIN_FLOAT32_GAP * state.primal_bound
            self._solver = DouglasRachfordSolver.from_incumbent(
                relaxation, np.float32 if is_loose else np.float64, relaxation.step_size
            )
            if self._solver.load_duals(self._start):
                self._solver.set_step_size(_WARM_STEP_FRACTION * relaxation.step_size)
        return self._solver

    def _run_round(self, with_cuts: bool, relative_gap: float) -> WorkGenerator[float]:
        """Returns the bound estimate."""
        for iteration in range(1, _ITERATIONS_PER_ROUND + 1):
            work = self.solver.run_iteration()
            if with_cuts and iteration % _ITERATIONS_PER_SEPARATION == 0:
                work += self.solver.separate_cuts(_CUTS_PER_POINT, relative_gap)
            yield Progress(work)
            reserve = estimate_check_work(self.solver.n_points) + _RESERVED_ITERATIONS * work
            if self._budget.estimate_remaining_work() < reserve:
                self._is_last_round = True
                break
        estimate, work = self.solver.estimate_bound()
        yield Progress(work + self.solver.adapt_step_size())
        return estimate

    def tighten_bound(self, with_cuts: bool = True) -> ProgressIterator:
        """Raise the state's dual bound until it stalls."""
        state, solver = self.state, self.solver
        yield Progress(estimate_setup_work(solver.n_points))
        check_work = estimate_check_work(solver.n_points)
        tuning = solver.relaxation.tuning
        detector = StallDetector(*tuning.root_stall, window=1 / 3)
        node_detector = StallDetector(*tuning.node_stall, window=1 / 3)
        work_done = work_at_check = work_at_rounding = checked_bound = estimate_bias = 0.0
        has_stalled = False
        while not has_stalled:
            is_coarse = self._is_root and not solver.relaxation.has_unit_diagonal
            relative_gap = is_coarse * (1.0 - max(detector.best_estimate, 0.0) / state.primal_bound)
            raw_estimate, work = yield from count_work(self._run_round(with_cuts, relative_gap))
            work_done, estimate = work_done + work, raw_estimate - estimate_bias
            detector.add_estimate(estimate)
            node_detector.add_estimate(estimate)
            open_gap = state.compute_integral_cutoff() - detector.best_estimate
            # A child that has yet to regain its parent's bound would branch on a transient.
            is_warm = not self._is_root and open_gap / tuning.max_gap_growth < self._parent_gap
            has_stalled = (node_detector if is_warm else detector).has_stalled(open_gap)
            would_close = state.problem.round_up(estimate) >= state.target_bound
            if not (would_close or self._is_last_round) and (
                has_stalled or (self._is_root and work_done > 2.0 * work_at_rounding)
            ):
                work_limit = _ROUNDING_FRACTION * (work_done - work_at_rounding)
                yield from solver.relaxation.round_solution(solver.factor, work_limit)
                work_at_rounding = work_done
            interval = (_WORK_PER_CHECK if work_at_check else _WORK_TO_FIRST_CHECK) * check_work
            is_due = self._is_root and work_done - work_at_check > interval
            gap, checked_gap = state.primal_bound - estimate, state.primal_bound - checked_bound
            has_stalled |= self._is_last_round
            if would_close or has_stalled or (is_due and gap < _MIN_CHECKED_PROGRESS * checked_gap):
                bound = state.update_dual_bound(solver.build_proof()).bound_estimate or 0.0
                estimate_bias = 0.5 * max(raw_estimate - bound, 0.0)
                checked_bound, work_at_check = max(checked_bound, bound), work_done
                yield Progress(check_work, bound)
            else:
                yield Progress(0.0, estimate)

    def compute_co_membership(self) -> tuple[Array, Array]:
        factor = self.solver.factor
        rows = factor / np.maximum(np.linalg.norm(factor, axis=1), 1e-30)[:, None]
        return rows @ rows.T, self.solver.relaxation.compute_branching_weights()

    def create_child(self, state: SolverState, index_map: Array, i: int, j: int) -> Self:
        solver = self.solver.create_child(self._build_relaxation(state), index_map, i, j)
        max_step = solver.relaxation.tuning.max_child_step * solver.relaxation.step_size
        if solver.step_size > max_step:
            solver.set_step_size(max_step)
        gap = self.state.compute_integral_cutoff() - self.state.dual_bound
        return type(self)(state, self._build_relaxation, solver, parent_gap=gap)

    def estimate_memory(self) -> float:
        return 30.0 * self.solver.n_points**2 + 80.0 * len(self.solver.cuts)
