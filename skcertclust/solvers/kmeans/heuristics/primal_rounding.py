"""Rounds the fractional solution of a relaxation to clusterings.

The fractional solution is itself clustered, and the resulting centers start a local search. With
many clusters, a regional crossover then combines that local optimum with the incumbent.
"""

import numpy as np
from scipy.spatial.distance import cdist

from ...._utils.labels import sample_indices
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator, run_with_work_limit
from ...state import SolverState
from ..constraint_registry import create_handler
from .hartigan import find_two_nearest, run_hartigan
from .swap_search import run_swap_search, sample_centers, try_centers

# With fewer clusters, a region of a clustering is as hard to optimize as the whole.
_MIN_CROSSOVER_CLUSTERS = 12

# Columns with a smaller primal value are noise from the inexact master.
_MIN_PRIMAL_VALUE = 1e-3

# The fractions of the work limit for clustering the fractional solution, and for crossover.
_CLUSTERING_FRACTION, _CROSSOVER_FRACTION = 0.3, 0.5


def _cluster_points(
    state: SolverState[KMeansProblem], points: Array, weights: Array, work_limit: float
) -> WorkGenerator[SolverState[KMeansProblem]]:
    """Run a short search on other ``points`` (n_points, n_features), with the same k."""
    k = state.problem.n_clusters
    problem = KMeansProblem(points, weights, k)
    centers = yield from sample_centers(problem, state.rng)
    labels = (yield from run_hartigan(problem, centers))[0]
    inner = SolverState(problem, labels, 0.0, state.rng)
    if len(points) > k > 1:
        yield from run_with_work_limit(
            run_swap_search(inner, 2 + k // 4), _CLUSTERING_FRACTION * work_limit
        )
    return inner


def round_master_solution(
    state: SolverState[KMeansProblem], centers: Array, primal_values: Array, work_limit: float
) -> ProgressIterator:
    """Cluster the columns' ``centers`` (n_columns, n_features), weighted by ``primal_values``."""
    support = primal_values > _MIN_PRIMAL_VALUE
    if support.sum() >= state.problem.n_clusters:
        inner = yield from _cluster_points(
            state, centers[support], primal_values[support], work_limit
        )
        centers = inner.problem.compute_centroids(inner.incumbent)[0]
        yield from _refine_centers(state, centers, work_limit)


def round_embedding(
    state: SolverState[KMeansProblem], embedding: Array, work_limit: float
) -> ProgressIterator:
    """Cluster the points by their ``embedding`` (n_points, rank) from the SDP relaxation."""
    embedding = np.ascontiguousarray(embedding, dtype=np.float64)
    inner = yield from _cluster_points(state, embedding, state.problem.weights, work_limit)
    yield from _refine_centers(
        state, state.problem.compute_centroids(inner.incumbent)[0], work_limit
    )


def _refine_centers(
    state: SolverState[KMeansProblem], centers: Array, work_limit: float
) -> ProgressIterator:
    """Descend from ``centers``. Of the result and the incumbent, the worse is then the donor."""
    donor = state.problem.compute_centroids(state.incumbent)[0]
    labels, centers, cost = yield from create_handler(state.problem).run_local_search(centers)
    if not state.update_incumbent(labels, cost):
        donor = centers
    if len(centers) >= _MIN_CROSSOVER_CLUSTERS:
        yield from run_with_work_limit(
            _run_crossover(state, donor), _CROSSOVER_FRACTION * work_limit
        )


def _run_crossover(state: SolverState[KMeansProblem], donor: Array) -> ProgressIterator:
    """Replace the incumbent's centers by the ``donor`` centers, in regions where they differ."""
    k = len(donor)
    for _ in range(k):
        centers = state.problem.compute_centroids(state.incumbent)[0]
        distances = find_two_nearest(KMeansProblem(donor, np.ones(k), k), centers)[1]
        if not distances.any():
            return
        origin = donor[sample_indices(state.rng, distances, 1)]
        n_replaced = int(state.rng.integers(3, k // 2))
        inserted = np.argsort(cdist(origin, donor)[0])[:n_replaced]
        kept = np.argsort(cdist(origin, centers)[0])[n_replaced:]
        yield Progress(estimate_work(python_calls=30) + state.problem.estimate_copy_work())
        yield from try_centers(state, np.vstack([donor[inserted], centers[kept]]))
