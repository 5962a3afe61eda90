"""Coarse-to-fine grid aggregation (linear binning), for many points in few dimensions.

Each point's weight is distributed over the vertices of its grid cell. A bound for the vertices,
minus the variance that this adds, is a bound for the points.
"""

import math
from functools import partial

from ...certificate.kmeans import grid_aggregation
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.problem import KMeansProblem
from ..decomposition import solve_reduced_problem
from ..progress import Progress, ProgressIterator, WorkGenerator, run_with_work_limit
from ..state import SolverRoutine, SolverState, run_until_gap_closed
from .heuristics.swap_search import try_centers

# Up to this size, column generation on the points themselves is fast enough.
MAX_UNAGGREGATED_POINTS = 20_000

# The variance that each grid adds, as a fraction of the cost. The first secures an early bound.
_LOSSES = (0.2, 0.03, 3e-3, 3e-4, 3e-5)

# The coarsest grid that distinguishes good clusterings. The primal search runs on it.
_SEARCH_LOSS = 0.03

# A grid with more vertices than this fraction of the points saves too little.
_MAX_VERTEX_FRACTION = 0.4

# The work limit of one grid, after which a finer one narrows the gap more for the same work.
_BASE_WORK_LIMIT, _WORK_LIMIT_PER_VERTEX = 0.3, 1.5e-4


def compute_spacing(variance: float, n_features: int) -> float:
    """A grid adds a variance of about spacing^2 / 6 along each axis."""
    return math.sqrt(6.0 * variance / n_features)


def _solve_on_grid(
    state: SolverState[KMeansProblem],
    vertices: KMeansProblem,
    spacing: float,
    loss: float,
    search: SolverRoutine,
    prove: SolverRoutine,
) -> ProgressIterator:
    centers = state.problem.compute_centroids(state.incumbent)[0]
    labels = find_nearest_centers(vertices.points, centers)[0].astype(int)
    coarse = SolverState(vertices, labels, 0.3 * max(loss, state.gap_tol), state.rng)
    if loss == _SEARCH_LOSS:
        yield from search(coarse)
        yield from try_centers(state, vertices.compute_centroids(coarse.incumbent)[0])
    cost, wrap_proof = coarse.primal_bound, partial(grid_aggregation.GridAggregationProof, spacing)
    yield from run_with_work_limit(
        solve_reduced_problem(
            state, coarse, run_until_gap_closed(coarse, prove(coarse)), wrap_proof
        ),
        _BASE_WORK_LIMIT + _WORK_LIMIT_PER_VERTEX * vertices.n_points,
    )
    if coarse.primal_bound < cost:
        yield from try_centers(state, vertices.compute_centroids(coarse.incumbent)[0])


def solve_on_grids(
    state: SolverState[KMeansProblem], search: SolverRoutine, prove: SolverRoutine
) -> WorkGenerator[bool]:
    """Run ``prove`` on each grid, and ``search`` on one. Returns whether ``search`` has run."""
    problem, has_searched = state.problem, False
    for loss in _LOSSES if problem.n_points > MAX_UNAGGREGATED_POINTS else ():
        mean_cost = state.primal_bound / problem.weights.sum()
        spacing = compute_spacing(loss * mean_cost, problem.n_features)
        if not grid_aggregation.is_applicable(problem, spacing):
            break
        vertices = grid_aggregation.aggregate_on_grid(problem, spacing)[0]
        yield Progress(grid_aggregation.estimate_aggregation_work(problem))
        if not problem.n_clusters < vertices.n_points <= _MAX_VERTEX_FRACTION * problem.n_points:
            break
        yield from _solve_on_grid(state, vertices, spacing, loss, search, prove)
        has_searched |= loss == _SEARCH_LOSS
    return has_searched
