"""Runs the Douglas-Rachford solver for a budget that is known in advance.

A small step size keeps the dual nearly feasible, and a large one moves it quickly. So the step
rises and then falls again, to end on a good bound. With cuts from the first iteration on, this
leaves about half the gap of a constant step after 40 to 150 iterations.
"""

import time
from typing import NamedTuple

import numpy as np

from ..._utils.threads import check_not_canceled
from ..cost_model import estimate_work
from .cutting_plane import estimate_check_work, estimate_setup_work
from .douglas_rachford import COARSE_GAP, DouglasRachfordSolver
from .relaxation import SDPRelaxation

# The step size, in units of the relaxation's, at these fractions of the budget.
_FRACTIONS, _STEP_SIZES = (0.0, 0.5, 1.0), (0.5, 0.7, 0.12)

# From the multipliers of a proof, the dual has less far to move.
_WARM_STEP_SIZES = 0.4, 0.4, 0.03

# A large step raises the rank, and with it the work of an iteration. So the step is divided by
# (rank / _TYPICAL_RANK) ** _RANK_EXPONENT, for ranks from _MIN_RANK on.
_TYPICAL_RANK, _MIN_RANK, _RANK_EXPONENT = 40.0, 20, 0.3

# A change of the step size takes a pass over the matrices, so smaller ones wait.
_MIN_LOG_CHANGE = 0.15

_ITERATIONS_PER_SEPARATION, _CUTS_PER_POINT = 4, 5

# Batches run in threads, and each iteration waits for the GIL about as long as this many calls.
_CONTENTION_CALLS = 150

# The bound is estimated at this iteration and each double of it, to stop early on easy data.
_FIRST_ESTIMATE = 24


class RunStatistics(NamedTuple):
    n_iterations: int
    rank: int
    work: float


def estimate_iteration_work(n_points: float, rank: float) -> float:
    """The mean work of an iteration and its share of separation, for planning."""
    width = 1.22 * rank + 8.0
    return estimate_work(
        python_calls=140 + _CONTENTION_CALLS,
        array_elements=0.7 * n_points**2,
        scalar_ops=700 * n_points + 0.6 * n_points**2,
        float32_flops=n_points**2 * (3.4 * width + 70) + 14.0 * n_points * width**2,
        eigensolver_size=1.15 * width,
    )


def solve_within_budget(
    relaxation: SDPRelaxation,
    work_limit: float,
    expected_gap: float,
    *,
    seconds: float = np.inf,
    max_iterations: float = np.inf,
    is_threaded: bool = False,
) -> RunStatistics:
    """Update the state's dual bound once. The limits include the setup and the check."""
    state, start_time = relaxation.state, time.perf_counter()
    solver = DouglasRachfordSolver.from_incumbent(
        relaxation, np.float32, _STEP_SIZES[0] * relaxation.step_size, is_threaded
    )
    step_sizes = _WARM_STEP_SIZES if solver.load_duals(state.proof) else _STEP_SIZES
    check_work = estimate_check_work(solver.n_points)
    fixed_work = estimate_setup_work(solver.n_points) + check_work
    work_limit, seconds = max(work_limit - fixed_work, 1e-9), max(seconds - check_work, 1e-9)
    n_iterations, work, fraction, next_estimate = 0, 0.0, 0.0, _FIRST_ESTIMATE
    while fraction < 1.0:
        check_not_canceled()
        factor = np.exp(np.interp(fraction, _FRACTIONS, np.log(step_sizes)))
        factor *= (_TYPICAL_RANK / max(solver.factor.shape[1], _MIN_RANK)) ** _RANK_EXPONENT
        step_size = relaxation.step_size * factor
        if abs(np.log(step_size / solver.step_size)) > _MIN_LOG_CHANGE:
            work += solver.set_step_size(float(step_size))
        iteration_work = solver.run_iteration() + estimate_work(python_calls=_CONTENTION_CALLS)
        work += iteration_work
        if n_iterations % _ITERATIONS_PER_SEPARATION == 0:
            work += solver.separate_cuts(_CUTS_PER_POINT, expected_gap)
        n_iterations += 1
        if n_iterations == next_estimate and expected_gap <= COARSE_GAP:
            estimate, bound_work = solver.estimate_bound()
            work, next_estimate = work + bound_work, 2 * next_estimate
            if estimate >= state.target_bound:
                break
        fraction = max(
            (work + 0.5 * iteration_work) / work_limit,
            (time.perf_counter() - start_time) / seconds,
            n_iterations / max_iterations,
        )
    proof, rank = solver.build_proof(), solver.factor.shape[1]
    del solver
    state.update_dual_bound(proof)
    return RunStatistics(n_iterations, rank, work + fixed_work)
