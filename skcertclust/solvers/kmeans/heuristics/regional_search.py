"""Search under constraints with many clusters: improve disjoint regions of a few clusters each.

One assignment of all points takes time superlinear in k, since an excess can travel across the
whole data set. A feasible clustering of a region stays feasible as part of the whole. Each round
draws other regions, so that every boundary comes to lie inside one.
"""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import batched

import numpy as np
from scipy.spatial.distance import cdist

from ...._utils.labels import split_indices_by_label
from ...._utils.threads import check_not_canceled, map_in_threads
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...budget import read_clock
from ...cost_model import PARALLEL_SPEEDUP, estimate_work
from ...progress import Progress, ProgressIterator, count_work, run_with_work_limit
from ...state import SolverRoutine, SolverState
from ..constraint_registry import create_handler, create_handlers

# A descent gains most from large regions, and a perturbation is cheapest in a small one.
_DESCENT_CLUSTERS, _SEARCH_CLUSTERS = 256, 20

# A region's descent ends at this relative gain, since its neighbors change anyway.
_TOLERANCE = 3e-3

# Threads share this many regions between two reports of progress.
_REGIONS_PER_SLICE = 4

# The work of perturbing a region is at most this multiple of that of its descent.
_MAX_SEARCH_RATIO = 30.0

# The search ends after _MAX_FAILURES consecutive rounds that each gain less than _MIN_GAIN.
_MAX_FAILURES, _MIN_GAIN = 3, 1e-4

type _State = SolverState[KMeansProblem]


def _draw_regions(centers: Array, size: int, rng: np.random.Generator) -> Iterator[Array]:
    """Disjoint sets of clusters: the nearest remaining ones to a random center."""
    remaining = rng.permutation(len(centers))
    n_regions = max(round(len(centers) / size), 1)
    for n_left in range(n_regions, 0, -1):
        distances = cdist(centers[remaining[:1]], centers[remaining], "sqeuclidean")[0]
        nearest = np.argsort(distances)[: len(remaining) // n_left]
        yield remaining[nearest]
        remaining = np.delete(remaining, nearest)


def _descend(region: _State, tolerance: float = _TOLERANCE) -> ProgressIterator:
    centers = region.problem.compute_centroids(region.incumbent)[0]
    labels, _, cost = yield from create_handler(region.problem).run_local_search(centers, tolerance)
    region.update_incumbent(labels, cost)


def _run_routine(routine: SolverRoutine, deadline: float, region: _State) -> float:
    """Returns the work."""
    work = estimate_work(python_calls=150) + 4.0 * region.problem.estimate_copy_work()
    for progress in routine(region):
        check_not_canceled()
        work += progress.work
        if read_clock() > deadline:
            break
    return work


def _run_round(state: _State, size: int, solve: Callable[[_State], float]) -> ProgressIterator:
    problem, handlers = state.problem, create_handlers(state.problem)
    labels, k = state.incumbent.copy(), state.problem.n_clusters
    members = split_indices_by_label(labels, k)
    local_labels = np.empty(k, dtype=np.int64)

    def create_region(clusters: Array) -> tuple[Array, _State]:
        rows = np.sort(np.concatenate([members[a] for a in clusters]))
        region = KMeansProblem(problem.points[rows], problem.weights[rows], len(clusters))
        region.constraints = tuple(each.derive_constraint(region, rows, 1.0) for each in handlers)
        local_labels[clusters] = np.arange(len(clusters))
        return rows, SolverState(region, local_labels[labels[rows]], 0.0, state.rng.spawn(1)[0])

    try:
        centers = problem.compute_centroids(labels)[0]
        for batch in batched(
            _draw_regions(centers, size, state.rng), _REGIONS_PER_SLICE, strict=False
        ):
            indices, regions = zip(*map(create_region, batch))
            works = map_in_threads(solve, regions)
            for clusters, rows, region in zip(batch, indices, regions):
                labels[rows] = clusters[region.incumbent]
            yield Progress(max(sum(works) / PARALLEL_SPEEDUP, *works))
    finally:
        state.update_incumbent(labels)
    yield Progress(4.0 * problem.estimate_copy_work() + estimate_work(sorted_elements=len(labels)))


def _run_rounds(state: _State, size: int, solve: Callable[[_State], float]) -> ProgressIterator:
    n_failures = 0
    while n_failures < _MAX_FAILURES:
        target = (1.0 - _MIN_GAIN) * state.primal_bound
        yield from _run_round(state, size, solve)
        n_failures = 0 if state.primal_bound < target else n_failures + 1


def run_regional_descent(state: _State, deadline: float) -> ProgressIterator:
    return _run_rounds(state, _DESCENT_CLUSTERS, partial(_run_routine, _descend, deadline))


def run_regional_search(state: _State, search: SolverRoutine) -> ProgressIterator:
    """Descend in each region, and then run ``search`` on it."""

    def improve_region(region: _State) -> ProgressIterator:
        _, work = yield from count_work(_descend(region, _MIN_GAIN))
        yield from run_with_work_limit(search(region), _MAX_SEARCH_RATIO * work)

    return _run_rounds(state, _SEARCH_CLUSTERS, partial(_run_routine, improve_region, math.inf))
