"""A descent under constraints with very many clusters, on disjoint regions of some clusters each.

One assignment of all points takes time superlinear in k, since an excess can travel across the
whole data set. A feasible clustering of a region stays feasible as part of the whole. Each round
draws other regions, so that every boundary comes to lie inside one.
"""

import math
from collections.abc import Iterator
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
from ...progress import Progress, ProgressIterator
from ...state import SolverState
from ..constraint_registry import create_handler, create_handlers

# Larger regions reach a lower cost, in more time for each point.
_CLUSTERS_PER_REGION = 256

# A region's descent ends at this relative gain, since its neighbors change anyway.
_TOLERANCE = 3e-3

# Threads share this many regions between two reports of progress.
_REGIONS_PER_SLICE = 2

# The descent ends after _MAX_FAILURES consecutive rounds that each gain less than _MIN_GAIN.
_MAX_FAILURES, _MIN_GAIN = 3, 1e-4

type _State = SolverState[KMeansProblem]


def _draw_regions(centers: Array, rng: np.random.Generator) -> Iterator[Array]:
    """Disjoint sets of clusters: the nearest remaining ones to a random center."""
    remaining = rng.permutation(len(centers))
    n_regions = max(round(len(centers) / _CLUSTERS_PER_REGION), 1)
    for n_left in range(n_regions, 0, -1):
        distances = cdist(centers[remaining[:1]], centers[remaining], "sqeuclidean")[0]
        nearest = np.argsort(distances)[: len(remaining) // n_left]
        yield remaining[nearest]
        remaining = np.delete(remaining, nearest)


def _descend(region: _State) -> ProgressIterator:
    centers = region.problem.compute_centroids(region.incumbent)[0]
    labels, _, cost = yield from create_handler(region.problem).run_local_search(
        centers, _TOLERANCE
    )
    region.update_incumbent(labels, cost)


def _improve_region(deadline: float, region: _State) -> float:
    """Returns the work."""
    work = estimate_work(python_calls=150) + 4.0 * region.problem.estimate_copy_work()
    for progress in _descend(region):
        check_not_canceled()
        work += progress.work
        if read_clock() > deadline:
            break
    return work


def _run_round(state: _State, deadline: float) -> ProgressIterator:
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
        for batch in batched(_draw_regions(centers, state.rng), _REGIONS_PER_SLICE, strict=False):
            indices, regions = zip(*map(create_region, batch))
            works = map_in_threads(partial(_improve_region, deadline), regions)
            for clusters, rows, region in zip(batch, indices, regions):
                labels[rows] = clusters[region.incumbent]
            yield Progress(max(sum(works) / PARALLEL_SPEEDUP, *works))
    finally:
        state.update_incumbent(labels)
    yield Progress(4.0 * problem.estimate_copy_work() + estimate_work(sorted_elements=len(labels)))


def run_regional_descent(state: _State, deadline: float = math.inf) -> ProgressIterator:
    """A region's descent ends at ``deadline``, on `read_clock`."""
    n_failures = 0
    while n_failures < _MAX_FAILURES:
        target = (1.0 - _MIN_GAIN) * state.primal_bound
        yield from _run_round(state, deadline)
        n_failures = 0 if state.primal_bound < target else n_failures + 1
