"""The correlation clustering pipeline.

After an initial search, the problem is split by scale and into connected components. Each component
gets a short primal search and edge contraction, and then the portfolio of bounding methods.
One that is too large for the SDP is first bounded by decomposition.
"""

from functools import partial

import numpy as np

from ..._utils.typing import Array
from ...certificate.correlation import edge_contraction
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem
from ..loop import SolveResult, run_solver
from ..method import SolverOptions
from ..portfolio import PortfolioEntry, run_portfolio, select_methods
from ..progress import (
    Progress,
    ProgressIterator,
    count_work,
    run_to_completion,
    run_with_work_limit,
)
from ..state import SolverState
from .connected_components import ComponentDecomposition
from .decomposition_bound import run_decomposition_bound
from .edge_contraction import find_contractions, solve_contracted
from .heuristics.iterated_search import find_initial_labels, run_iterated_search
from .methods import (
    METHODS,
    check_correlation_method,
    has_dense_pairs,
    prefers_low_rank_sdp,
    try_closed_form,
)
from .scale_groups import ScaleGroupsState, split_by_scale

# The primal search's share of the portfolio. It is small, since the bound is usually harder.
_PRIMAL_SHARE = 0.2

# The closed form and the warm starts need a good incumbent, so a short primal search comes first.
# It ends after this many failures, or at a work limit that grows with the work of a copy.
_FIRST_SEARCH_FAILURES = 6
_FIRST_SEARCH_MIN_WORK, _FIRST_SEARCH_COPIES, _FIRST_SEARCH_MAX_WORK = 0.01, 50.0, 0.3

# Contraction takes quadratic work. Beyond this size it pays only for a sparse graph's SDP.
_MAX_CONTRACTED_POINTS = 3000


def _run_methods(
    state: SolverState[CorrelationProblem], options: SolverOptions, is_subproblem: bool
) -> ProgressIterator:
    if options.method == "auto" and not is_subproblem and prefers_low_rank_sdp(state):
        yield from run_decomposition_bound(
            state, partial(_solve_component, is_subproblem=True), options
        )
    search = run_iterated_search(state, max_failures=100 + state.problem.n_points)
    entries = [
        PortfolioEntry(search, fixed_share=_PRIMAL_SHARE),
        *select_methods(METHODS, state, options),
    ]
    yield from run_portfolio(state, entries)


def _solve_contracted_components(
    state: SolverState[CorrelationProblem], options: SolverOptions, is_subproblem: bool
) -> ProgressIterator:
    """Contraction can disconnect a component."""
    components = ComponentDecomposition(state, enumerates=options.method == "auto")
    yield Progress(components.setup_work)
    yield from components.solve_components(
        partial(_run_methods, is_subproblem=is_subproblem), options
    )


def _should_contract(state: SolverState[CorrelationProblem]) -> bool:
    problem = state.problem
    return problem.n_points <= edge_contraction.MAX_POINTS and (
        problem.n_points <= _MAX_CONTRACTED_POINTS
        or (prefers_low_rank_sdp(state) and not has_dense_pairs(problem))
    )


def _solve_component(
    state: SolverState[CorrelationProblem], options: SolverOptions, is_subproblem: bool = False
) -> ProgressIterator:
    """``is_subproblem`` is whether the problem comes from the decomposition bound."""
    method, problem = options.method, state.problem
    search = run_iterated_search(state, _FIRST_SEARCH_FAILURES)
    work_limit = _FIRST_SEARCH_MIN_WORK + _FIRST_SEARCH_COPIES * problem.estimate_copy_work()
    yield from run_with_work_limit(search, min(work_limit, _FIRST_SEARCH_MAX_WORK))
    if method in ("auto", "closed-form"):
        yield try_closed_form(state, method == "closed-form")
    if method in ("auto", "prices") and _should_contract(state):
        pairs, coefficients = yield from find_contractions(state)
        if len(pairs):
            solve_components = partial(
                _solve_contracted_components, options=options, is_subproblem=is_subproblem
            )
            yield from solve_contracted(state, pairs, coefficients, solve_components)
            return
    if method != "closed-form":
        yield from _run_methods(state, options, is_subproblem)


def _should_enumerate(options: SolverOptions) -> bool:
    return options.method == "auto" or options.budget.effort == 0


def _start_search(
    options: SolverOptions, state: SolverState[CorrelationProblem]
) -> ProgressIterator:
    """Enumerate the small components now, and return the steps that count against the budget."""
    if state.is_closed:
        return iter(())
    components = ComponentDecomposition(state, enumerates=_should_enumerate(options))
    return components.solve_components(_solve_component, options)


def run_initial_search(
    problem: CorrelationProblem, options: SolverOptions, rng: np.random.Generator
) -> Array:
    """Return labels (n_points,). The search is outside the budget, which grows with its work."""
    check_correlation_method(problem, options.method)
    labels, work = run_to_completion(count_work(find_initial_labels(problem, rng)))
    options.budget.search_work += work
    return labels


def solve_from_labels(
    original: OriginalCorrelationProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    labels: Array,
    start: Array | None,
) -> SolveResult:
    """Improve and bound the ``labels`` of `run_initial_search`. ``start`` is another candidate."""
    state = SolverState(original.problem, labels, options.gap_tol, rng)
    if start is not None:
        state.update_incumbent(np.unique(start, return_inverse=True)[1])
    uses_closed_form = _should_enumerate(options) or options.method == "closed-form"
    if uses_closed_form:
        try_closed_form(state)
    split = (
        None
        if state.is_unique
        else split_by_scale(original, state, start, _should_enumerate(options))
    )
    if split is None:
        return run_solver(state, _start_search(options, state), original, options)
    groups, labels = split
    for group in groups:
        check_correlation_method(group.state.problem, options.method)
        if uses_closed_form:
            try_closed_form(group.state)
    searches = [_start_search(options, group.state) for group in groups]
    unscaled = original.copy_without_presolve()
    combined = ScaleGroupsState(unscaled, groups, labels, options.gap_tol, rng)
    return run_solver(combined, combined.solve_groups(searches), unscaled, options)
