"""The table of bounding methods for k-means."""

from functools import partial

import numpy as np

from ...certificate.kmeans import lagrangian
from ...problems.kmeans.problem import KMeansProblem
from ..branch_and_bound import run_branch_and_bound
from ..cost_model import estimate_work
from ..method import BoundingMethod, SolverOptions, WarmUp, check_method_applies
from ..progress import ProgressIterator
from ..sdp import cutting_plane, cvxpy_solver
from ..state import SolverState
from . import low_rank_dual
from .column_generation.solver import MAX_LOW_DIMENSION, run_column_generation
from .constraint_registry import get_handler_type
from .constraint_relaxation import solve_without_constraints
from .decomposition_bound import run_decomposition_bound
from .heuristics.initialization import try_closed_form
from .sample_pilot import measure_sample_gap
from .sdp_relaxation import KMeansSDPRelaxation, select_kmeans_branching

# Exact pricing is fast up to the effective dimension _LOW_DIMENSION, and impractical past
# _HIGH_DIMENSION. On more than _MIN_BATCHED_POINTS, it is impractical past _MAX_PILOT_DIMENSION.
_LOW_DIMENSION, _MAX_PILOT_DIMENSION, _HIGH_DIMENSION = 3.5, 7.0, 12.0

# Column generation runs alone for at most this fraction of the budget, so that others can finish.
_EXCLUSIVE_FRACTION = 0.5

# It gives up if it has no bound of half the cost after this fraction of the budget.
_FIRST_BOUND_FRACTION = 0.2

# Its pilot has _PILOT_FRACTION of the points and of the budget, at least _MIN_PILOT_POINTS, and the
# budget of at most _MAX_PILOT_EFFORT. It must reach _MAX_PILOT_GAP.
_PILOT_FRACTION, _MIN_PILOT_POINTS, _MAX_PILOT_EFFORT, _MAX_PILOT_GAP = 0.05, 400, 20.0, 0.01

# Past this many points, batches give a bound well before the relaxation of all points does.
_MIN_BATCHED_POINTS = 1500

# Constraints slow exact pricing. Past both of these counts, it only delays the SDP.
_MAX_LIMITED_FEATURES, _MAX_LIMITED_CLUSTERS = 8, 3

# Where another method can use the constraints, batches stop at this fraction of the relaxation's
# loss.
_GAP_PER_LOSS = 0.7

_DIMENSION_SAMPLE_SIZE = 2000


def _compute_effective_dimension(state: SolverState[KMeansProblem]) -> float:
    """The participation ratio of the within-cluster scatter, or inf where pricing cannot run."""
    problem, sample = state.problem, slice(_DIMENSION_SAMPLE_SIZE)
    if not lagrangian.is_applicable(problem):
        return np.inf
    residuals = (
        problem.points[sample]
        - problem.compute_centroids(state.incumbent)[0][state.incumbent[sample]]
    )
    residuals *= np.sqrt(problem.weights[sample, None])
    residuals /= max(np.abs(residuals).max(), 1e-300)
    scatter = residuals.T @ residuals
    return float(np.trace(scatter) ** 2 / max((scatter**2).sum(), 1e-300))


def _should_use_batches(problem: KMeansProblem) -> bool:
    return problem.n_points > _MIN_BATCHED_POINTS


def _estimate_sdp_warmup(state: SolverState[KMeansProblem], _: SolverOptions) -> WarmUp:
    """The work of its first bound, unless batches stand in for it."""
    if _should_use_batches(state.problem):
        return WarmUp()
    n_points = state.problem.n_points
    return WarmUp(estimate_work(python_calls=10_000, array_elements=140 * n_points**2))


def _estimate_lagrangian_warmup(
    state: SolverState[KMeansProblem], options: SolverOptions
) -> WarmUp | None:
    problem, dimension = state.problem, _compute_effective_dimension(state)
    k, d = problem.n_clusters, problem.n_features
    if problem.constraints and d > _MAX_LIMITED_FEATURES and k > _MAX_LIMITED_CLUSTERS:
        return None
    if dimension > (_MAX_PILOT_DIMENSION if _should_use_batches(problem) else _HIGH_DIMENSION):
        return None
    if dimension > _LOW_DIMENSION and not _should_use_batches(problem):
        return _estimate_sdp_warmup(state, options)
    work = estimate_work(python_calls=10_000, scalar_ops=4e5 * problem.n_points)  # closes most gaps
    if _should_use_batches(problem) and d > MAX_LOW_DIMENSION:  # its pilot decides
        work = np.inf
    available = min(options.budget.estimate_remaining_work(), options.budget.auto_work)
    return WarmUp(min(work, _EXCLUSIVE_FRACTION * available), is_exclusive=True)


def _run_lagrangian(state: SolverState[KMeansProblem], options: SolverOptions) -> ProgressIterator:
    """Exact pricing takes exponential work in the dimension, so "auto" requires early evidence."""
    problem, budget = state.problem, options.budget
    if options.method != "auto" or problem.n_features <= MAX_LOW_DIMENSION:
        yield from run_column_generation(state)
        return
    work = min(budget.estimate_remaining_work(), _MAX_PILOT_EFFORT * budget.auto_work)
    if _should_use_batches(problem):
        n_points = max(int(_PILOT_FRACTION * problem.n_points), _MIN_PILOT_POINTS)
        fraction = min(_EXCLUSIVE_FRACTION * n_points / problem.n_points, _PILOT_FRACTION)
        gap = yield from measure_sample_gap(state, run_column_generation, n_points, fraction * work)
        if gap > _MAX_PILOT_GAP:
            return
    work_limit = _FIRST_BOUND_FRACTION * max(work, budget.work_per_effort)
    for progress in run_column_generation(state):
        yield progress
        has_bound = (progress.bound_estimate or 0.0) > 0.5 * state.primal_bound
        if (work_limit := np.inf if has_bound else work_limit - progress.work) < 0.0:
            return


def _solve_by_pricing(
    state: SolverState[KMeansProblem], options: SolverOptions
) -> ProgressIterator:
    routine = partial(_run_lagrangian, options=options)
    uses_constraints = get_handler_type(state.problem).lagrangian_proof_type.constraint_kinds
    return routine(state) if uses_constraints else solve_without_constraints(state, routine)


def _estimate_low_rank_warmup(state: SolverState[KMeansProblem], _: SolverOptions) -> WarmUp | None:
    if state.problem.n_points < low_rank_dual.MIN_COMPETITIVE_POINTS:
        return None
    return WarmUp(low_rank_dual.estimate_first_proof_work(state.problem), is_exclusive=True)


def _estimate_batch_warmup(state: SolverState[KMeansProblem], _: SolverOptions) -> WarmUp | None:
    """Its first stage is not preemptible, so it needs no warm-up."""
    return WarmUp() if _should_use_batches(state.problem) else None


def _run_sdp(state: SolverState[KMeansProblem], options: SolverOptions) -> ProgressIterator:
    start = options.context.get_previous_proof(state.problem)
    solver = cutting_plane.SDPNodeSolver(state, KMeansSDPRelaxation, None, options.budget, start)
    if cutting_plane.is_affordable(state.problem.n_points, options.budget):
        yield from run_branch_and_bound(solver, select_kmeans_branching)
    else:
        options.budget.has_skipped_steps = True


def _solve_in_batches(
    state: SolverState[KMeansProblem], options: SolverOptions
) -> ProgressIterator:
    is_fallback = options.method == "auto" and _compute_effective_dimension(state) <= _LOW_DIMENSION
    routine = partial(run_decomposition_bound, options=options, is_fallback=is_fallback)
    has_sdp = cutting_plane.is_affordable(state.problem.n_points, options.budget)
    gap_per_loss = _GAP_PER_LOSS if is_fallback or (has_sdp and options.method == "auto") else 0.0
    return solve_without_constraints(state, routine, gap_per_loss=gap_per_loss)


# It takes one pass, so it is a stage of `solve`, and not part of the portfolio.
CLOSED_FORM = BoundingMethod[KMeansProblem](
    "closed-form", lambda state, _: iter([try_closed_form(state)])
)

PORTFOLIO: tuple[BoundingMethod[KMeansProblem], ...] = (
    BoundingMethod(
        "prices",
        _solve_by_pricing,
        _estimate_lagrangian_warmup,
        lagrangian.is_applicable,
        f"dense data of at most {lagrangian.MAX_FEATURES} features",
    ),
    BoundingMethod(
        "factored",
        lambda state, options: solve_without_constraints(
            state, partial(low_rank_dual.optimize_low_rank_dual, options=options)
        ),
        _estimate_low_rank_warmup,
        low_rank_dual.is_applicable,
        f"dense data of at most {low_rank_dual.MAX_FEATURES:,} features",
    ),
    BoundingMethod("batches", _solve_in_batches, _estimate_batch_warmup),
    BoundingMethod(
        "sdp",
        _run_sdp,
        _estimate_sdp_warmup,
        lambda problem: problem.n_points <= cutting_plane.MAX_POINTS,
        f"at most {cutting_plane.MAX_POINTS:,} distinct rows",
    ),
    BoundingMethod(
        "cvxpy",
        lambda state, options: cvxpy_solver.solve_with_cvxpy(
            KMeansSDPRelaxation(state), options.budget.deadline
        ),
        is_applicable=lambda problem: problem.n_points <= cvxpy_solver.MAX_POINTS,
        requirement=f"at most {cvxpy_solver.MAX_POINTS:,} distinct rows",
    ),
)

METHODS = (CLOSED_FORM, *PORTFOLIO)
METHOD_NAMES = ("auto", *(method.name for method in METHODS))


def check_kmeans_method(problem: KMeansProblem, name: str) -> None:
    actual = (
        f"X has {problem.n_points:,} distinct {'sparse' if problem.is_sparse else 'dense'} rows of "
        f"{problem.n_features:,} features"
    )
    check_method_applies(METHODS, name, problem, actual)
