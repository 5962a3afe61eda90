"""The stages of a k-means fit: initialization, primal search, reductions and the portfolio."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..._utils.typing import Array
from ...certificate.kmeans import enumeration
from ...certificate.proof import Proof
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from ..loop import run_solver
from ..method import SolverOptions
from ..portfolio import PortfolioEntry, run_portfolio, select_methods
from ..progress import Progress, ProgressIterator, run_with_work_limit
from ..result import SolveResult
from ..state import SolverState
from .column_generation.solver import DualWarmStart, run_column_generation
from .constraint_relaxation import has_inactive_constraints, solve_without_constraints
from .enumeration_labels import find_optimal_labels
from .grid_aggregation import solve_on_grids
from .heuristics.initialization import (
    estimate_search_work,
    try_closed_form,
    try_spectral_bound,
)
from .heuristics.swap_search import run_swap_search, try_centers
from .methods import METHODS, check_kmeans_method
from .outlier_reduction import find_forced_singletons, solve_without_outliers

# Up to this size one SDP relaxation covers all points, and outliers do not weaken it.
_MAX_POINTS_WITH_OUTLIERS = 2000

# The primal search before any bound gets the work of KMeans(n_init=10), and as much again up to the
# maximum. That beats KMeans on real data, where larger inputs need the smaller multiple.
_MIN_SEARCH_WORK, _MAX_EXTRA_SEARCH_WORK = 0.2, 1.0

# The portfolio's share for the primal search after that. Rounding improves the incumbent too.
_SEARCH_SHARE = 0.1

# Stands in for Lloyd's iterations in the budget, where the clustering is given.
_TYPICAL_ITERATIONS = 20


def _run_bounding_methods(
    state: SolverState[KMeansProblem], options: SolverOptions
) -> ProgressIterator:
    k = state.problem.n_clusters
    if k == 1:
        yield try_spectral_bound(state)
    elif k < state.problem.n_points:
        search = PortfolioEntry(run_swap_search(state, 200 + 20 * k), fixed_share=_SEARCH_SHARE)
        yield from run_portfolio(state, [search, *select_methods(METHODS, state, options)])


def _run_primal_search(
    state: SolverState[KMeansProblem], work_limit: float = _MIN_SEARCH_WORK
) -> ProgressIterator:
    yield from try_centers(state, state.problem.compute_centroids(state.incumbent)[0])
    max_failures = 15 + state.problem.n_clusters
    yield from run_with_work_limit(run_swap_search(state, max_failures), work_limit)


def _solve_by_enumeration(state: SolverState[KMeansProblem]) -> ProgressIterator:
    """Closes the gap on a few points, also where extreme weights defeat the iterative methods."""
    has_improved = state.update_incumbent(find_optimal_labels(state.problem))
    yield Progress(enumeration.estimate_work(state.problem))
    if has_improved:  # the closed form goes first, because it also proves uniqueness
        yield try_closed_form(state)
    yield state.update_dual_bound(enumeration.KMeansEnumerationProof())


def run_stages(
    state: SolverState[KMeansProblem],
    options: SolverOptions,
    search_work: float,
    hints: Sequence[Proof] = (),
    warm_start: DualWarmStart | None = None,
) -> ProgressIterator:
    problem, k, method = state.problem, state.problem.n_clusters, options.method
    if k == 1 or problem.n_points <= k:
        return
    initial_cost, is_constrained = state.primal_bound, bool(problem.constraints)
    for hint in hints:
        yield state.update_dual_bound(hint)
    if is_constrained and has_inactive_constraints(state):
        stages = partial(
            run_stages, options=options, search_work=search_work, hints=(), warm_start=warm_start
        )
        yield from solve_without_constraints(state, stages, only_while_feasible=True)
    if warm_start and not is_constrained:
        # The incumbent is good already, and closing the gap makes a search needless.
        yield from try_centers(state, problem.compute_centroids(state.incumbent)[0])
        steps = run_column_generation(state, warm_start)
        yield from run_with_work_limit(steps, warm_start.work_limit)
    has_searched = False
    if method in ("auto", "prices") and not is_constrained:
        prove = partial(_run_bounding_methods, options=SolverOptions("prices"))
        has_searched = yield from solve_on_grids(state, _run_primal_search, prove)
    if not has_searched:
        work_limit = max(_MIN_SEARCH_WORK, search_work + min(search_work, _MAX_EXTRA_SEARCH_WORK))
        yield from _run_primal_search(state, work_limit)
    if state.primal_bound < initial_cost and method in ("auto", "closed-form"):
        yield try_closed_form(state)
    if method == "auto" and problem.n_points <= enumeration.MAX_POINTS:
        yield from _solve_by_enumeration(state)
        return
    can_reduce = problem.n_points > _MAX_POINTS_WITH_OUTLIERS and not is_constrained
    if can_reduce and len(outliers := find_forced_singletons(state)):
        yield from solve_without_outliers(
            state, outliers, partial(_run_bounding_methods, options=options)
        )
    else:
        yield from _run_bounding_methods(state, options)


def solve(
    original: OriginalKMeansProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    labels: Array,
    hints: Sequence[Proof] = (),
    warm_start: DualWarmStart | None = None,
    n_iter: int | None = None,
) -> SolveResult:
    """Solve from ``labels`` (n_points,).

    ``hints`` are proofs for the same rows and another k. ``n_iter`` is the number of Lloyd's
    iterations behind the labels, which scales the budget.
    """
    problem = original.problem
    check_kmeans_method(problem, options.method)
    state = SolverState(problem, labels, options.gap_tol, rng)
    if problem.n_points <= problem.n_clusters:
        state.update_incumbent(np.arange(problem.n_points))
    has_no_search = options.budget.effort == 0 or problem.n_clusters == 1
    if options.method in ("auto", "closed-form") or has_no_search:
        try_closed_form(state)
        if not state.is_closed:
            try_spectral_bound(state)
    search_work = estimate_search_work(problem, n_iter or _TYPICAL_ITERATIONS)
    options.budget.search_work = search_work
    steps = run_stages(state, options, search_work, hints, warm_start)
    return run_solver(state, steps, original, options)
