"""Runs the Burer-Monteiro solver in cycles of growing length, as in annealing with warm restarts.

Large penalties and noise move the multipliers quickly, and small ones make them nearly feasible. So
each cycle ends by lowering both, and then checks a proof. The last one is fitted to the budget.
"""

from dataclasses import replace

import numpy as np

from ..._utils.typing import Array
from ...certificate.correlation.feasible_sdp_dual import FeasibleSDPDualProof
from ...certificate.proof import Proof
from ...problems.correlation.problem import CorrelationProblem
from ..budget import Budget
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..progress import Progress, ProgressIterator, WorkGenerator, count_work, run_to_completion
from ..sdp import burer_monteiro
from ..sdp.burer_monteiro import BurerMonteiroSolver, StepParameters
from ..state import SolverState
from .sdp_relaxation import compute_clip_threshold, round_factor

# The parameters are constant for this fraction of a cycle, then move geometrically to the last.
_CONSTANT_FRACTION = 0.5
_FIRST_PARAMETERS = StepParameters(11.0, 1.2, 0.25, 0.045)
_LAST_PARAMETERS = StepParameters(0.25, 0.042, 0.042, 0.0025)

# A cycle that starts from a proof has the parameters of one that is this many times as long.
_WARM_DURATION = 10.0

# Cuts are separated this often in a first cycle, until this fraction of it.
_ITERATIONS_PER_SEPARATION, _SEPARATION_FRACTION = 4, 0.72

# The length of the first cycle, and the factor from each length to the next.
_FIRST_ITERATIONS, _CYCLE_GROWTH = 80, 3.0

# A budget for fewer iterations gives no useful proof, and its check would overrun the limit.
_MIN_ITERATIONS = 10

# A longer cycle divides the multipliers' rate and the noise by these powers of its relative length,
# and multiplies the interval between separations by the last.
_RATE_POWER, _NOISE_POWER, _INTERVAL_POWER = 0.5, 0.3, 0.25

# A cycle takes the whole budget unless this many times its work is left.
MIN_BUDGET_RATIO = 4.0

# The initial rank exceeds the number of clusters that matter, which are those of at least this
# fraction of the size-weighted mean size.
_EXTRA_RANK, _MIN_CLUSTER_FRACTION, _MAX_INITIAL_RANK = 56, 0.05, 200

# The rank grows by this factor if the last quarter of V's rows hold this fraction of its norm.
_RANK_GROWTH, _MIN_TAIL_FRACTION, _MAX_RANK = 1.6, 0.002, 500

# For planning: the mean cut count for each point, and the steps of the Lanczos method.
_CUTS_PER_POINT, _LANCZOS_STEPS = 70, 90

# The diagonal dual gets this many steps for each iteration of the cycle, within these limits.
_DIAGONAL_STEP_RATIO, _MIN_DIAGONAL_STEPS, _MAX_DIAGONAL_STEPS = 0.14, 6, 100

# A failed check is repeated with a margin on the eigenvalue that is this many times as large.
_MARGIN_GROWTH, _MAX_CHECKS = 4.0, 6

# Rounding gets this fraction of a cycle's work, if that covers this many copies of the problem.
_ROUNDING_FRACTION, _ROUNDING_COPIES = 0.05, 10.0

# The solver has stalled once a cycle leaves more than this fraction of the gap.
_STALLED_GAP_RATIO = 0.9


def choose_rank(labels: Array, fraction: float = 1.0) -> int:
    """The initial rank for a problem with this ``fraction`` of the clusters."""
    sizes = np.bincount(labels)
    n_clusters = np.count_nonzero(sizes * len(labels) >= _MIN_CLUSTER_FRACTION * (sizes @ sizes))
    return min(int(fraction * n_clusters) + _EXTRA_RANK, _MAX_INITIAL_RANK, len(labels))


def _count_diagonal_steps(n_iterations: float) -> int:
    n_steps = _DIAGONAL_STEP_RATIO * n_iterations
    return int(np.clip(n_steps, _MIN_DIAGONAL_STEPS, _MAX_DIAGONAL_STEPS))


def estimate_check_work(n_points: float) -> float:
    work = estimate_work(scalar_ops=2.5 * n_points**2, float64_flops=0.4 * n_points**3)
    return work / PARALLEL_SPEEDUP + estimate_work(python_calls=200)


def _estimate_final_work(n_points: int, rank: int, n_iterations: float) -> float:
    """The work of building and checking a proof."""
    n_steps = _count_diagonal_steps(n_iterations)
    work = burer_monteiro.estimate_proof_work(n_points, rank, n_steps, _LANCZOS_STEPS)
    return work + estimate_check_work(n_points)


def estimate_cycle_work(n_points: int, rank: int, n_iterations: float = _FIRST_ITERATIONS) -> float:
    """The work of a first cycle, from the setup to the check."""
    work = burer_monteiro.estimate_iteration_work(n_points, rank, _CUTS_PER_POINT * n_points)
    work += burer_monteiro.estimate_separation_work(n_points) / _ITERATIONS_PER_SEPARATION
    work = n_iterations * work + burer_monteiro.estimate_setup_work(n_points, rank)
    return work + _estimate_final_work(n_points, rank, n_iterations)


def _compute_parameters(fraction: float, duration: float) -> StepParameters:
    """``duration`` is the cycle's length in first cycles."""
    weight = max(fraction - _CONSTANT_FRACTION, 0.0) / (1.0 - _CONSTANT_FRACTION)
    values = (a * (b / a) ** weight for a, b in zip(_FIRST_PARAMETERS, _LAST_PARAMETERS))
    parameters = StepParameters(*values)
    return parameters._replace(
        multiplier_rate=parameters.multiplier_rate / duration**_RATE_POWER,
        noise=parameters.noise / duration**_NOISE_POWER,
    )


def _run_cycle(
    solver: BurerMonteiroSolver, n_iterations: float, budget: Budget
) -> WorkGenerator[int]:
    """Run ``n_iterations``, or fewer so as to leave the budget for a check. Returns their count."""
    n_points, available = solver.n_points, budget.estimate_remaining_work()
    duration = max(n_iterations / _FIRST_ITERATIONS, 1.0)
    duration = max(duration, _WARM_DURATION * solver.is_warm)
    interval = round(_ITERATIONS_PER_SEPARATION * duration**_INTERVAL_POWER)
    count = 0
    fraction = 0.0
    while fraction < 1.0:
        separates = count % interval == 2 and fraction < _SEPARATION_FRACTION
        work = solver.run_iteration(_compute_parameters(fraction, duration), separates)
        yield Progress(work)
        count += 1
        fraction = count / n_iterations
        if available < np.inf:
            reserve = _estimate_final_work(n_points, solver.rank, n_iterations) + 2.0 * work
            work_done = available - budget.estimate_remaining_work()
            fraction = max(fraction, work_done / max(available - reserve, 1e-9))
    return count


def _check_proof(state: SolverState, proof: FeasibleSDPDualProof, margin: float) -> Progress:
    """The Lanczos method can miss the top eigenvalue, which a larger ``margin`` repairs."""
    work, n_points = 0.0, state.problem.n_points
    for _ in range(_MAX_CHECKS):
        bound = state.update_dual_bound(proof).bound_estimate
        work += estimate_check_work(n_points)
        margin *= _MARGIN_GROWTH
        if bound or not 0.5 * n_points * margin < state.absolute_gap:
            break
        proof = replace(proof, diagonal=proof.diagonal + margin)
    return Progress(work, bound)


def _finish_cycle(
    state: SolverState[CorrelationProblem], solver: BurerMonteiroSolver, n_iterations: int
) -> tuple[FeasibleSDPDualProof | None, float, float]:
    """Round V, and return the results of `build_proof` with the work of both."""
    work = 0.0
    work_limit = _ROUNDING_FRACTION * estimate_cycle_work(
        solver.n_points, solver.rank, n_iterations
    )
    if work_limit > _ROUNDING_COPIES * state.problem.estimate_copy_work():
        work = run_to_completion(count_work(round_factor(state, solver.factor.T, work_limit)))[1]
    parameters = _compute_parameters(1.0, max(n_iterations / _FIRST_ITERATIONS, 1.0))
    n_steps = _count_diagonal_steps(n_iterations)
    proof, margin, proof_work = solver.build_proof(parameters, n_steps, state.primal_bound)
    return proof, margin, work + proof_work


def run_low_rank_sdp(
    state: SolverState[CorrelationProblem],
    budget: Budget,
    min_gap: float = 0.0,
    start: Proof | None = None,
) -> ProgressIterator:
    """Raise the state's dual bound until it stalls, or the relative gap is under ``min_gap``."""
    n_points, rank = state.problem.n_points, choose_rank(state.incumbent)
    if estimate_cycle_work(n_points, rank, _MIN_ITERATIONS) > budget.estimate_remaining_work():
        return
    clip_threshold = compute_clip_threshold(state)
    solver = BurerMonteiroSolver(state.problem, clip_threshold, state.incumbent, rank, state.rng)
    if isinstance(start, FeasibleSDPDualProof):
        solver.load_duals(start)
    yield Progress(burer_monteiro.estimate_setup_work(n_points, rank))
    n_iterations, previous_gap = float(_FIRST_ITERATIONS), np.inf
    while True:
        available = budget.estimate_remaining_work()
        if (
            MIN_BUDGET_RATIO * (work := estimate_cycle_work(n_points, rank, n_iterations))
            > available
        ):
            n_iterations *= max(available / work, 1.0)
        count = yield from _run_cycle(solver, n_iterations, budget)
        available = budget.estimate_remaining_work()
        proof, margin, work = _finish_cycle(state, solver, count)
        if solver.spectrum[3 * rank // 4 :].sum() > _MIN_TAIL_FRACTION * n_points:
            rank = min(int(_RANK_GROWTH * rank), _MAX_RANK, n_points)
        next_work = estimate_cycle_work(n_points, rank, count)
        check_work = estimate_check_work(n_points) if proof else 0.0
        if is_last := work + check_work + next_work >= available:
            del solver  # the check is the peak of memory
        # The proof is built and checked in one slice, so that the budget cannot end in between.
        progress = _check_proof(state, proof, margin) if proof else Progress(0.0)
        yield progress._replace(work=work + progress.work)
        gap, proof = state.primal_bound - (progress.bound_estimate or 0.0), None
        is_affordable = not is_last and next_work < budget.estimate_remaining_work()
        if not (
            is_affordable and min_gap * state.primal_bound < gap < _STALLED_GAP_RATIO * previous_gap
        ):
            return
        solver.increase_rank(rank)
        n_iterations, previous_gap = _CYCLE_GROWTH * count, gap
