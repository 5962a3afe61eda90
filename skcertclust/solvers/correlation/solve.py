"""The correlation clustering pipeline.

After an initial search, the problem is split by scale and into connected components. Each component
then passes through ``STAGES``.
"""

from functools import partial
from typing import Any

import numpy as np

from ..._utils.labels import renumber_labels
from ..._utils.typing import Array
from ...certificate.correlation import edge_contraction
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem
from ..budget import read_clock
from ..cost_model import estimate_work
from ..loop import SolveResult, run_solver
from ..method import SolverOptions
from ..portfolio import PortfolioEntry, run_portfolio, select_methods
from ..progress import (
    Progress,
    ProgressIterator,
    WorkGenerator,
    count_work,
    run_to_completion,
    run_with_work_limit,
)
from ..stages import Stage, drop_stage, run_stages
from ..state import SolverState
from .connected_components import ComponentDecomposition
from .decomposition_bound import run_decomposition_bound
from .edge_contraction import find_contractions, solve_contracted
from .heuristics.iterated_search import find_initial_labels, run_iterated_search
from .heuristics.multilevel_local_search import build_signed_graph, run_multilevel_search
from .methods import (
    CLOSED_FORM,
    PORTFOLIO,
    check_correlation_method,
    has_dense_pairs,
    order_portfolio,
    prefers_low_rank_sdp,
    try_closed_form,
)
from .postsolve import postsolve_labels
from .scale_groups import ScaleGroupsState, split_by_scale

# Whatever the time limit, the initial search may take this long.
_MIN_SEARCH_SECONDS = 1.0

# The primal search's share of the portfolio. It is small, since the bound is usually harder.
_PRIMAL_SHARE = 0.2

# A low-rank SDP gains more from a long budget, so the search pauses at the larger of these.
_MAX_PRIMAL_FRACTION, _MIN_PRIMAL_WORK = 0.05, 1.0

# The closed form and the warm starts need a good incumbent, so a short primal search comes first.
# It ends after this many failures, or at a work limit that grows with the work of a copy.
_FIRST_SEARCH_FAILURES = 6
_FIRST_SEARCH_MIN_WORK, _FIRST_SEARCH_COPIES, _FIRST_SEARCH_MAX_WORK = 0.01, 50.0, 0.3

# Contraction takes quadratic work. Beyond this size it pays only for a sparse graph's SDP, and only
# if the budget has this much work for each entry of the square matrix.
_MAX_CONTRACTED_POINTS, _MIN_WORK_PER_ENTRY = 3000, estimate_work(scalar_ops=90)


type _State = SolverState[CorrelationProblem]
type _Stages = tuple[Stage, ...]


def _run_first_search(state: _State, *_: Any) -> WorkGenerator[None]:
    work_limit = _FIRST_SEARCH_MIN_WORK + _FIRST_SEARCH_COPIES * state.problem.estimate_copy_work()
    search = run_iterated_search(state, _FIRST_SEARCH_FAILURES)
    yield from run_with_work_limit(search, min(work_limit, _FIRST_SEARCH_MAX_WORK))


def _run_closed_form(state: _State, options: SolverOptions, _: _Stages) -> WorkGenerator[None]:
    yield from CLOSED_FORM.solve(state, options)


def _contract_edges(state: _State, options: SolverOptions, later: _Stages) -> WorkGenerator[bool]:
    def solve_components(contracted: _State) -> ProgressIterator:
        """Contraction can disconnect a component."""
        components = ComponentDecomposition(contracted, enumerates=_should_enumerate(options))
        yield Progress(components.setup_work)
        yield from components.solve_components(partial(run_stages, later), options)

    n_points = state.problem.n_points
    if n_points > _MAX_CONTRACTED_POINTS and (
        n_points > edge_contraction.MAX_POINTS
        or options.budget.estimate_remaining_work() < _MIN_WORK_PER_ENTRY * n_points**2
        or has_dense_pairs(state.problem)
        or not prefers_low_rank_sdp(state)
    ):
        return False
    pairs, coefficients = yield from find_contractions(state)
    if len(pairs):
        yield from solve_contracted(state, pairs, coefficients, solve_components)
    return len(pairs) > 0


def _run_decomposition(state: _State, options: SolverOptions, _: _Stages) -> WorkGenerator[None]:
    if prefers_low_rank_sdp(state):
        solve = partial(run_stages, drop_stage(STAGES, _run_decomposition))
        yield from run_decomposition_bound(state, solve, options)


def _run_portfolio(state: _State, options: SolverOptions, _: _Stages) -> WorkGenerator[None]:
    search = run_iterated_search(state, max_failures := 100 + state.problem.n_points)
    if is_limited := prefers_low_rank_sdp(state):
        work_limit = _MAX_PRIMAL_FRACTION * options.budget.estimate_remaining_work()
        search = run_with_work_limit(search, max(work_limit, _MIN_PRIMAL_WORK))
    entry = PortfolioEntry(search, fixed_share=_PRIMAL_SHARE)
    methods = order_portfolio(state.problem, options)
    yield from run_portfolio(state, [entry, *select_methods(methods, state, options)])
    if is_limited:
        yield from run_iterated_search(state, max_failures)


# For each component.
STAGES: _Stages = (
    Stage(_run_first_search),
    Stage(_run_closed_form, ("auto", "closed-form")),
    Stage(_contract_edges, ("auto", "prices")),
    Stage(_run_decomposition, ("auto",)),
    Stage(_run_portfolio, ("auto", *(method.name for method in PORTFOLIO))),
)


def _should_enumerate(options: SolverOptions) -> bool:
    return options.method == "auto" or options.budget.effort == 0


def _start_search(
    options: SolverOptions, state: SolverState[CorrelationProblem]
) -> ProgressIterator:
    """Enumerate the small components now, and return the steps that count against the budget."""
    if state.is_closed:
        return iter(())
    components = ComponentDecomposition(state, enumerates=_should_enumerate(options))
    return components.solve_components(partial(run_stages, STAGES), options)


def run_initial_search(
    problem: CorrelationProblem, options: SolverOptions, rng: np.random.Generator
) -> Array:
    """Return labels (n_points,). The search is outside the budget, which grows with its work."""
    check_correlation_method(problem, options.method)
    deadline = max(options.budget.clock_deadline, read_clock() + _MIN_SEARCH_SECONDS)
    labels, work = run_to_completion(count_work(find_initial_labels(problem, rng, deadline)))
    options.budget.search_work += work
    return labels


def improve_labels(
    original: OriginalCorrelationProblem, labels: Array, rng: np.random.Generator, deadline: float
) -> Array:
    """Feasible labels (n_samples,), by local search from any ``labels`` of the samples."""
    point_labels = renumber_labels(original.to_point_labels(labels))
    if not original.has_duals:
        graph = build_signed_graph(original.problem)
        point_labels = run_to_completion(
            run_multilevel_search(graph, point_labels, rng, None, deadline)
        )
    return postsolve_labels(original, point_labels)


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
        if state.is_unique or original.has_duals  # scale groups would drop the duals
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
    combined = ScaleGroupsState(original, groups, labels, options.gap_tol, rng)
    return run_solver(combined, combined.solve_groups(searches), original, options)
