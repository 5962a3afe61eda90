"""The table of bounding methods for correlation clustering."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.correlation import closed_form, feasible_sdp_dual, set_partitioning
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ..branch_and_bound import run_branch_and_bound
from ..cost_model import estimate_work
from ..method import BoundingMethod, SolverOptions, WarmUp, check_method_applies
from ..progress import Progress, ProgressIterator
from ..sdp import cutting_plane, cvxpy_solver
from ..state import SolverState
from . import low_rank_sdp
from .branch_and_price.node_solver import ColumnGenerationNodeSolver
from .cycle_packing import run_cycle_packing
from .heuristics.multilevel_local_search import build_signed_graph, sum_by_cluster
from .sdp_relaxation import CorrelationSDPRelaxation
from .star_packing import run_star_packing

# Where a point's cluster holds this fraction of all points, the SDP is likely to be best, but it
# converges late. It then gets this warm-up work for each pair, before column generation starts.
_LARGE_CLUSTER_FRACTION, _SDP_WARMUP_PER_PAIR = 0.04, estimate_work(array_elements=3000)

# The SDP starts with the Burer-Monteiro solver if a point's cluster has this many points on
# average, since its rank must exceed the number of clusters.
_MIN_LOW_RANK_CLUSTER_SIZE = 25.0

# Douglas-Rachford is faster below the first size. Up to the second, it closes a gap under
# _BRANCHING_GAP sooner, unless the repulsion is weak.
_MIN_LOW_RANK_POINTS, _MAX_BRANCHING_POINTS, _BRANCHING_GAP = 150, 400, 2e-3

# That is a median negative weight under this fraction of the median positive one, as in modularity.
_WEAK_REPULSION = 0.2

# On dense pairs, cycles prove as much if the cost is under this fraction of that of singletons.
_MIN_SDP_COST_FRACTION = 0.03

# Beside Burer-Monteiro, cycle packing runs only if its warm-up is under this fraction of effort=1.
_MAX_CYCLES_WARMUP_FRACTION = 0.05

# It then ends after this fraction, unless the dual bound is _MIN_USEFUL_FRACTION of the cost.
_MAX_CYCLES_FRACTION, _MIN_USEFUL_FRACTION = 0.1, 0.5

# Cycle packing gives the earliest bound, after the work of about this many copies of the problem.
_CYCLES_WARMUP_COPIES = 50.0

# It takes this many copies to beat a greedy packing that is as useful.
_CYCLES_CONVERGENCE_COPIES = 1000.0

# On dense pairs with a small cost, it takes this many to narrow the gap to a few percent.
_DENSE_CONVERGENCE_COPIES = 500.0

# Column generation has no bound until its LP is solved.
_PRICES_MIN_WARMUP = estimate_work(python_calls=100_000)
_PRICES_WARMUP_PER_PAIR = estimate_work(scalar_ops=10_000)

# Up to this size it closes the gap sooner alone, and the other methods need not even compile.
_MAX_PRICES_FIRST_POINTS = 50

# With weak negative weights the LP is usually tight, but degenerate, so it needs this much more.
_DEGENERATE_WARMUP_FACTOR = 12.0

# Past this size, the closed form's square matrix is formed only where the pairs are dense too.
_MAX_DENSE_POINTS = 1500

# From twice this size, it is tested on this many points first, since a failed check is quadratic.
_N_SCREENED_POINTS = 256

# Where it is forced, beyond this size (200 MB) it has at most this many entries per stored one.
_MAX_SPARSE_POINTS, _MAX_EXPANSION = 5000, 64


def has_dense_pairs(problem: CorrelationProblem) -> bool:
    """Whether a square matrix takes little more memory than the stored pairs."""
    return 8 * problem.pairs.nnz >= problem.n_points**2


def _is_closed_form_refuted(problem: CorrelationProblem, labels: Array) -> bool:
    """Whether its matrix S is indefinite on the points with the smallest diagonal entries."""
    graph, points = build_signed_graph(problem), np.arange(problem.n_points)
    cluster_weights = np.bincount(labels, problem.node_weights)
    u = np.outer(-problem.default_weight * cluster_weights, problem.node_weights)
    u -= sum_by_cluster(graph.adjacency, labels, len(u))
    diagonal = -u[labels, points] - problem.default_weight * problem.node_weights**2
    u[labels, points] = 0.0
    totals = np.array([np.bincount(labels, row) for row in np.maximum(u, 0.0, out=u)])
    points = np.sort(np.argsort(diagonal)[:_N_SCREENED_POINTS])
    rho, u = np.maximum(totals, totals.T), u[np.ix_(labels[points], points)]
    multipliers = u * u.T / np.maximum(rho[np.ix_(labels[points], labels[points])], 1e-100)
    slack = np.diag(diagonal[points]) - problem.select_points(points).to_dense() - multipliers
    return bool(np.linalg.eigvalsh(slack)[0] < -1e-9 * np.abs(slack).max())


def try_closed_form(state: SolverState[CorrelationProblem], is_forced: bool = False) -> Progress:
    """Check the analytic dual certificate of the incumbent, if its dense matrix is affordable."""
    problem = state.problem
    is_affordable = is_forced or problem.n_points <= _MAX_DENSE_POINTS or has_dense_pairs(problem)
    if not is_affordable or problem.n_points > closed_form.MAX_POINTS:
        return Progress(0.0)
    labels = problem.find_components(state.incumbent)
    if problem.n_points >= 2 * _N_SCREENED_POINTS and _is_closed_form_refuted(problem, labels):
        return Progress(
            problem.estimate_copy_work() + estimate_work(eigensolver_size=_N_SCREENED_POINTS)
        )
    proof = closed_form.CorrelationClosedFormProof(downcast_integers(labels))
    return state.update_dual_bound(proof)


def _has_weak_repulsion(problem: CorrelationProblem) -> bool:
    weights = problem.to_dense()
    repulsion, attraction = -weights[weights < 0.0], weights[weights > 0.0]
    return min(len(repulsion), len(attraction)) > 0 and bool(
        np.median(repulsion) < _WEAK_REPULSION * np.median(attraction)
    )


def _has_low_rank(state: SolverState[CorrelationProblem]) -> bool:
    n_points, sizes = state.problem.n_points, np.bincount(state.incumbent)
    has_large_clusters = bool(sizes @ sizes >= _MIN_LOW_RANK_CLUSTER_SIZE * n_points)
    return has_large_clusters and n_points > _MIN_LOW_RANK_POINTS


def prefers_low_rank_sdp(state: SolverState[CorrelationProblem]) -> bool:
    """Whether clusters are large and most pairs have a weight, so that cycles prove little."""
    problem = state.problem
    return (problem.default_weight < 0.0 or has_dense_pairs(problem)) and _has_low_rank(state)


def should_favor_sdp(state: SolverState[CorrelationProblem]) -> bool:
    """The low-rank solver's error is relative to the weights, and can exceed a very small cost."""
    problem, is_preferred = state.problem, prefers_low_rank_sdp(state)
    if not (is_preferred and has_dense_pairs(problem)):
        return is_preferred
    trivial_cost = problem.compute_cost(np.arange(problem.n_points))
    return state.primal_bound > _MIN_SDP_COST_FRACTION * trivial_cost


def _run_cycles(state: SolverState[CorrelationProblem], options: SolverOptions) -> ProgressIterator:
    """On a large graph, a greedy packing comes first. The LP solver may have no work to beat it."""
    problem, budget = state.problem, options.budget
    work = _CYCLES_CONVERGENCE_COPIES * problem.estimate_copy_work()
    if problem.default_weight < 0.0 and work > budget.work_per_effort:
        yield run_star_packing(state)
        is_useful = state.dual_bound > _MIN_USEFUL_FRACTION * state.primal_bound
        if is_useful and work > budget.estimate_remaining_work():
            return
    is_beside_sdp = options.method == "auto" and should_favor_sdp(state)
    work_limit = _MAX_CYCLES_FRACTION * budget.work_per_effort if is_beside_sdp else math.inf
    for progress in run_cycle_packing(state):
        yield progress
        work_limit -= progress.work
        if work_limit < 0.0 and state.dual_bound < _MIN_USEFUL_FRACTION * state.primal_bound:
            return


def _run_sdp(state: SolverState[CorrelationProblem], options: SolverOptions) -> ProgressIterator:
    """Douglas-Rachford converges later than Burer-Monteiro, but further, and it can branch."""
    is_too_large = state.problem.n_points > cutting_plane.MAX_POINTS
    start = options.context.get_previous_proof(state.problem)
    if is_too_large or _has_low_rank(state):
        is_small = state.problem.n_points <= _MAX_BRANCHING_POINTS
        min_gap = _BRANCHING_GAP if is_small and not _has_weak_repulsion(state.problem) else 0.0
        yield from low_rank_sdp.run_low_rank_sdp(state, options.budget, min_gap, start)
    if not is_too_large:
        solver = cutting_plane.SDPNodeSolver(state, CorrelationSDPRelaxation, start=start)
        yield from run_branch_and_bound(solver)


def estimate_cycles_work(problem: CorrelationProblem) -> float:
    """The work after which cycle packing has nearly converged on dense pairs."""
    return _DENSE_CONVERGENCE_COPIES * problem.estimate_copy_work()


def _estimate_cycles_warmup(
    state: SolverState[CorrelationProblem], options: SolverOptions
) -> WarmUp | None:
    work = _CYCLES_WARMUP_COPIES * state.problem.estimate_copy_work()
    work_limit = _MAX_CYCLES_WARMUP_FRACTION * options.budget.work_per_effort
    return None if work > work_limit and should_favor_sdp(state) else WarmUp(work, True)


def _estimate_sdp_warmup(
    state: SolverState[CorrelationProblem], options: SolverOptions
) -> WarmUp | None:
    n_points = state.problem.n_points
    if _has_low_rank(state):
        work = low_rank_sdp.estimate_cycle_work(n_points, low_rank_sdp.choose_rank(state.incumbent))
        available = options.budget.estimate_remaining_work()
        if should_favor_sdp(state):
            return WarmUp(low_rank_sdp.MIN_BUDGET_RATIO * work, is_exclusive=True)
        return WarmUp(work) if low_rank_sdp.MIN_BUDGET_RATIO * work < available else None
    if n_points > cutting_plane.MAX_POINTS:
        return None
    cluster_sizes, n_pairs = np.bincount(state.incumbent), n_points**2
    has_large_clusters = float(cluster_sizes @ cluster_sizes) > _LARGE_CLUSTER_FRACTION * n_pairs
    return WarmUp(has_large_clusters * _SDP_WARMUP_PER_PAIR * n_pairs, is_exclusive=True)


def _estimate_prices_warmup(
    state: SolverState[CorrelationProblem], options: SolverOptions
) -> WarmUp:
    work = _PRICES_MIN_WARMUP + _PRICES_WARMUP_PER_PAIR * state.problem.n_points**2
    long_work = _DEGENERATE_WARMUP_FACTOR * work
    is_affordable = long_work < options.budget.estimate_remaining_work()
    work = long_work if is_affordable and _has_weak_repulsion(state.problem) else work
    return WarmUp(work, is_exclusive=True)


@dataclass(frozen=True)
class CorrelationMethod(BoundingMethod[CorrelationProblem]):
    """``max_points`` is the size of a component beyond which the method never applies."""

    max_points: float = math.inf


def _limit_size(max_points: int, max_sparse_points: int | None = None) -> dict[str, Any]:
    requirement = f"components of at most {max_points:,} rows"
    if max_sparse_points:
        requirement += (
            f", or {max_sparse_points:,} where under 1/{_MAX_EXPANSION} of the pairs are stored"
        )

    def is_applicable(problem: CorrelationProblem) -> bool:
        is_sparse = problem.n_points**2 > _MAX_EXPANSION * problem.pairs.nnz
        return problem.n_points <= ((max_sparse_points or max_points) if is_sparse else max_points)

    return {"is_applicable": is_applicable, "requirement": requirement, "max_points": max_points}


# It takes one pass, so it is a stage of `solve`, and not part of the portfolio.
CLOSED_FORM = CorrelationMethod(
    "closed-form",
    lambda state, options: iter([try_closed_form(state, options.method == "closed-form")]),
    **_limit_size(closed_form.MAX_POINTS, _MAX_SPARSE_POINTS),
)

PORTFOLIO: tuple[CorrelationMethod, ...] = (
    CorrelationMethod("cycles", _run_cycles, _estimate_cycles_warmup),
    CorrelationMethod(
        "sdp", _run_sdp, _estimate_sdp_warmup, **_limit_size(feasible_sdp_dual.MAX_POINTS)
    ),
    CorrelationMethod(
        "prices",
        lambda state, _: run_branch_and_bound(ColumnGenerationNodeSolver(state)),
        _estimate_prices_warmup,
        **_limit_size(set_partitioning.MAX_POINTS),
    ),
    CorrelationMethod(
        "cvxpy",
        lambda state, options: cvxpy_solver.solve_with_cvxpy(
            CorrelationSDPRelaxation(state), options.budget.deadline
        ),
        **_limit_size(cvxpy_solver.MAX_POINTS),
    ),
)

METHODS = (CLOSED_FORM, *PORTFOLIO)
METHOD_NAMES = ("auto", *(method.name for method in METHODS))


def order_portfolio(problem: CorrelationProblem, options: SolverOptions) -> list[CorrelationMethod]:
    """Column generation is first on a few points, if the budget leaves time for the others too."""
    is_affordable = options.budget.estimate_remaining_work() > 4.0 * _PRICES_MIN_WARMUP
    is_first = is_affordable and problem.n_points <= _MAX_PRICES_FIRST_POINTS
    return sorted(PORTFOLIO, key=lambda method: is_first and method.name != "prices")


def get_max_points(name: str) -> float:
    return next((method.max_points for method in METHODS if method.name == name), math.inf)


def check_component_size(name: str, size: int) -> None:
    """Refuse a forced method from a lower bound on the ``size`` of a component."""
    if size > get_max_points(name):
        problem = CorrelationProblem(build_csr(np.empty(0), np.empty(0), np.zeros(size + 1)), 0.0)
        actual = f"the positive pairs connect at least {size:,}"
        check_method_applies(METHODS, name, problem, actual)


def check_correlation_method(problem: CorrelationProblem, name: str) -> None:
    """The limits apply to each component. Only a sparse one can fail where the largest passes."""
    if get_max_points(name) < math.inf:
        sizes = np.bincount(components := problem.find_components())
        for component in np.union1d([sizes.argmax()], np.flatnonzero(sizes > _MAX_SPARSE_POINTS)):
            points = np.flatnonzero(components == component)
            actual = f"the positive pairs connect {len(points):,}"
            check_method_applies(METHODS, name, problem.select_points(points), actual)
