"""The stages of a k-means fit: initialization, primal search, reductions and the portfolio."""

from functools import partial
from typing import Any

import numpy as np

from ..._utils.typing import Array
from ...certificate.kmeans import enumeration
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from ..loop import run_solver
from ..method import SolverOptions
from ..portfolio import PortfolioEntry, run_portfolio, select_methods
from ..progress import Progress, ProgressIterator, WorkGenerator, run_with_work_limit
from ..result import SolveResult
from ..stages import Stage, drop_stage, run_stages
from ..state import SolverState
from .constraint_registry import get_handler_type
from .constraint_relaxation import has_inactive_constraints, solve_without_constraints
from .enumeration_labels import find_optimal_labels
from .grid_aggregation import MAX_UNAGGREGATED_POINTS, solve_on_grids
from .heuristics.initialization import (
    TYPICAL_ITERATIONS,
    estimate_search_work,
    try_closed_form,
    try_spectral_bound,
)
from .heuristics.swap_search import run_swap_search, try_centers
from .methods import CLOSED_FORM, PORTFOLIO, check_kmeans_method
from .outlier_reduction import find_forced_singletons, solve_without_outliers

# Up to this size one SDP relaxation covers all points, and outliers do not weaken it.
_MAX_POINTS_WITH_OUTLIERS = 2000

# The primal search before any bound gets the work of KMeans(n_init=10), and as much again up to the
# maximum. That beats KMeans on real data, where larger inputs need the smaller multiple.
_MIN_SEARCH_WORK, _MAX_EXTRA_SEARCH_WORK = 0.2, 1.0

# Under constraints, one descent can outlast the budget. The first gets at most this fraction of it.
_DESCENT_FRACTION = 0.25

# The portfolio's share for the primal search after that. Rounding improves the incumbent too.
_SEARCH_SHARE = 0.1

# The work for each point that batches need for a useful bound on data with heavy tails.
WORK_PER_POINT = 2.1e-4


type _State = SolverState[KMeansProblem]
type _Stages = tuple[Stage, ...]


def _run_swap_search(
    state: _State, work_limit: float = _MIN_SEARCH_WORK, descent_work: float = np.inf
) -> ProgressIterator:
    if state.problem.n_clusters <= get_handler_type(state.problem).max_descent_clusters:
        centers = state.problem.compute_centroids(state.incumbent)[0]
        yield from try_centers(state, centers, descent_work)
    max_failures = 15 + state.problem.n_clusters
    yield from run_with_work_limit(run_swap_search(state, max_failures), work_limit)


def _relax_constraints(
    state: _State, options: SolverOptions, later: _Stages
) -> WorkGenerator[None]:
    if state.problem.constraints and has_inactive_constraints(state):
        solve = partial(run_stages, later, options=options)
        yield from solve_without_constraints(state, solve, only_while_feasible=True)


def _aggregate_points(state: _State, options: SolverOptions, later: _Stages) -> WorkGenerator[bool]:
    """A search on a grid replaces the search on the points."""
    prove = partial(_run_portfolio, options=SolverOptions("prices"))
    solve = partial(solve_on_grids, search=_run_swap_search, prove=prove)
    if state.problem.constraints:
        is_large = state.problem.n_points > MAX_UNAGGREGATED_POINTS
        yield from solve_without_constraints(state, solve) if is_large else ()
        return False
    if has_searched := (yield from solve(state)):
        yield from run_stages(drop_stage(later, _run_first_search), state, options)
    return has_searched


def _run_first_search(state: _State, options: SolverOptions, _: _Stages) -> WorkGenerator[None]:
    work = options.budget.search_work
    work += min(work, _MAX_EXTRA_SEARCH_WORK)
    descent_work = _DESCENT_FRACTION * options.budget.estimate_remaining_work()
    yield from _run_swap_search(state, max(work, _MIN_SEARCH_WORK), descent_work)


def _run_closed_form(state: _State, options: SolverOptions, _: _Stages) -> WorkGenerator[None]:
    yield from CLOSED_FORM.solve(state, options)


def _enumerate_partitions(state: _State, *_: Any) -> WorkGenerator[bool]:
    """Closes the gap on a few points, also where extreme weights defeat the iterative methods."""
    if state.problem.n_points > enumeration.MAX_POINTS:
        return False
    has_improved = state.update_incumbent(find_optimal_labels(state.problem))
    yield Progress(enumeration.estimate_work(state.problem))
    if has_improved:  # the closed form goes first, because it also proves uniqueness
        yield try_closed_form(state)
    yield state.update_dual_bound(enumeration.KMeansEnumerationProof())
    return True


def _remove_outliers(state: _State, options: SolverOptions, later: _Stages) -> WorkGenerator[bool]:
    if state.problem.n_points <= _MAX_POINTS_WITH_OUTLIERS or state.problem.constraints:
        return False
    if len(outliers := find_forced_singletons(state)):
        solve = partial(run_stages, later, options=options)
        yield from solve_without_outliers(state, outliers, solve)
    return len(outliers) > 0


def _run_portfolio(state: _State, options: SolverOptions, _: _Stages = ()) -> WorkGenerator[None]:
    k = state.problem.n_clusters
    if k == 1:
        yield try_spectral_bound(state)
    elif k < state.problem.n_points:
        search = PortfolioEntry(run_swap_search(state, 200 + 20 * k), fixed_share=_SEARCH_SHARE)
        yield from run_portfolio(state, [search, *select_methods(PORTFOLIO, state, options)])


STAGES: _Stages = (
    Stage(_relax_constraints),
    Stage(_aggregate_points, ("auto", "prices")),
    Stage(_run_first_search),
    Stage(_run_closed_form, ("auto", "closed-form")),
    Stage(_enumerate_partitions, ("auto",)),
    Stage(_remove_outliers),
    Stage(_run_portfolio),
)


def run_kmeans_stages(
    state: _State, options: SolverOptions, stages: _Stages = STAGES
) -> ProgressIterator:
    has_choice = 1 < state.problem.n_clusters < state.problem.n_points
    return run_stages(stages if has_choice else (), state, options)


def solve(
    original: OriginalKMeansProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    labels: Array,
    n_iter: int | None = None,
    stages: _Stages = STAGES,
) -> SolveResult:
    """Solve from ``labels`` (n_points,).

    ``n_iter`` is the number of Lloyd's iterations behind the labels, which scales the budget.
    """
    problem = original.problem
    check_kmeans_method(problem, options.method)
    state = SolverState(problem, labels, options.gap_tol, rng)
    state.constant_cost = original.constant_cost
    if problem.n_points <= problem.n_clusters:
        state.update_incumbent(np.arange(problem.n_points))
    has_no_search = options.budget.effort == 0 or problem.n_clusters == 1
    if options.method in ("auto", "closed-form") or has_no_search:
        try_closed_form(state)
        if not state.is_closed:
            try_spectral_bound(state)
    options.budget.search_work = estimate_search_work(problem, n_iter or TYPICAL_ITERATIONS)
    options.budget.required_work = WORK_PER_POINT * problem.n_points
    return run_solver(state, run_kmeans_stages(state, options, stages), original, options)
