"""Centers for chunked samples: the in-memory search on a coreset, then Lloyd passes over all rows.

The coreset is the lightweight one of Bachem, Lucic and Krause (2018). Half of its rows are drawn by
their distance from the mean, so that a small, distant cluster is not missed.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem
from ...problems.chunked.samples import Chunk, hash_indices
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.original import OriginalKMeansProblem
from ..budget import Budget
from ..kmeans.center_scaling import expand_centers
from ..kmeans.solve import solve
from ..method import SolverOptions
from ..result import SolveResult
from .grid_aggregation import select_grid_loss

# The expected size of the coreset is the smaller of these limits, unless k calls for more.
_MAX_CORESET_ROWS, _MAX_CORESET_ENTRIES, _MIN_ROWS_PER_CLUSTER = 100_000, 2**21, 50

# The search on the coreset gets at most this effort, and this fraction of a time limit.
_MAX_SEARCH_EFFORT, _SEARCH_TIME_FRACTION = 0.5, 0.1

# Lloyd passes stop once one would gain less than this fraction of the cost, or at this count.
_MIN_PASS_GAIN, _MAX_PASSES = 1e-5, 10

# Returns labels (n_points,) and Lloyd's iteration count.
type Initializer = Callable[[OriginalKMeansProblem, np.random.Generator], tuple[Array, int]]


class CoresetResult(NamedTuple):
    centers: Array
    n_iter: int
    n_distinct_rows: int
    is_separated: bool
    grid_loss: float | None


def extract_centers(original: OriginalKMeansProblem, result: SolveResult) -> Array:
    """The incumbent's means (n_clusters, n_features), repeated where clusters are empty."""
    problem, labels = original.problem, result.state.incumbent
    means = original.unscale_centers(problem.compute_centroids(labels)[0][np.unique(labels)])
    return expand_centers(original, np.resize(means, (problem.n_clusters, means.shape[1])))


def _draw_rows(mean: Array, rates: Array, seed: int, chunk: Chunk) -> tuple[Array, Array]:
    """Draw by a hash of the row index, so that the chunking does not matter."""
    squared_distances = find_nearest_centers(chunk.X, mean)[1]
    probabilities = np.fmin(chunk.weights * (rates[0] + rates[1] * squared_distances), 1.0)
    indices = seed + chunk.start + np.arange(len(chunk.X))
    is_drawn = (hash_indices(indices) < 2**32 * probabilities) & (chunk.weights > 0.0)
    return chunk.X[is_drawn], chunk.weights[is_drawn] / probabilities[is_drawn]


def _search_coreset(
    n_clusters: int,
    initialize: Initializer,
    limits: tuple[float, float | None],
    seed: int,
    pieces: list[tuple[Array, Array]],
) -> CoresetResult:
    rows, weights = map(np.concatenate, zip(*pieces))
    options = SolverOptions("closed-form", budget=Budget(*limits))
    rng = np.random.default_rng(seed)
    with manage_threads():
        original = OriginalKMeansProblem(rows, weights, n_clusters)
        labels, n_iter = initialize(original, rng)
        result = solve(original, options, rng, labels, n_iter)
        return CoresetResult(
            extract_centers(original, result),
            n_iter,
            original.problem.n_points,
            result.state.proof.method == "closed-form",
            select_grid_loss(result.state),
        )


def search_coreset(
    problem: ChunkedKMeansProblem, initialize: Initializer, budget: Budget, seed: int
) -> CoresetResult:
    """One pass draws the coreset, and one worker searches it."""
    size = min(_MAX_CORESET_ROWS, _MAX_CORESET_ENTRIES // problem.n_features)
    size = max(size, _MIN_ROWS_PER_CLUSTER * problem.n_clusters)
    mean, cost = problem.one_cluster
    with np.errstate(over="ignore"):  # an infinite rate draws every row
        rates = 0.5 * size / np.array([problem.total_weight, cost if cost > 1e-290 else np.inf])
    if problem.n_points <= size:
        rates[0] = np.inf
    effort = _MAX_SEARCH_EFFORT * min(budget.work_limit / budget.work_per_effort, 1.0)
    seconds = None if budget.time_limit is None else _SEARCH_TIME_FRACTION * budget.time_limit
    search = partial(_search_coreset, problem.n_clusters, initialize, (effort, seconds), seed)
    return problem.samples.reduce_chunks(partial(_draw_rows, mean, rates, seed), search)


def run_lloyd_passes(problem: ChunkedKMeansProblem, centers: Array, budget: Budget) -> Array:
    """The last centers whose cost is known. Passes may use half of a time limit."""
    for _ in range(_MAX_PASSES - 1):
        sums = problem.sum_clusters(centers)
        is_late = budget.remaining_seconds < 0.5 * (budget.time_limit or 0.0)
        if sums.excess_cost <= _MIN_PASS_GAIN * sums.cost or is_late:
            break
        centers = centers + sums.offsets
    return centers
