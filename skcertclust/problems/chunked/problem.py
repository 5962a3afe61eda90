"""The k-means problem on chunked samples. Every cost is a sum over the chunks."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ..base import OriginalProblem, Problem
from ..distances import (
    compute_scaled_cost,
    find_nearest_centers,
    is_cost_in_range,
    subtract_centers,
)
from ..error_bounds import unscale_bound
from ..kmeans.original import OriginalKMeansProblem
from ..kmeans.presolve import (
    NEGLIGIBLE_WEIGHT,
    check_cost_range,
    compute_column_range,
    compute_exact_shift,
)
from .samples import Chunk, ChunkedSamples, find_shards

# A chunk's cost below this is computed from residuals times 2**_UPSCALE_EXPONENT. A subnormal total
# is then rounded once, whatever the chunking.
_MIN_UNSCALED_COST, _UPSCALE_EXPONENT = 1e-280, 100

# Two levels of sums keep a cost nearly independent of the chunking.
_BLOCK_ROWS = 1024


class ClusterSums(NamedTuple):
    """``weights`` (k,), weighted ``residuals`` (k, n_features) from the centers, and the cost."""

    weights: Array
    residuals: Array
    cost: float

    @property
    def offsets(self) -> Array:
        """From each center to its cluster's mean, and 0 for an empty cluster."""
        return self.residuals / np.where(self.weights, self.weights, 1.0)[:, None]

    @property
    def excess_cost(self) -> float:
        """How much less the clusters cost about their means."""
        return float((self.residuals * self.offsets).sum())


@jit_strict
def _add_residuals(X: Array, weights: Array, labels: Array, centers: Array, sums: Array) -> float:
    """Add each row's weighted (residual, 1) to ``sums`` (k, n_features + 1). Returns the cost."""
    cost = 0.0
    for start in range(0, len(X), _BLOCK_ROWS):
        block_cost = 0.0
        for i in range(start, min(start + _BLOCK_ROWS, len(X))):
            a, weight = labels[i], weights[i]
            if weight:
                for j in range(X.shape[1]):
                    residual = X[i, j] - centers[a, j]
                    sums[a, j] += weight * residual
                    block_cost += (weight * residual) * residual
                sums[a, -1] += weight
        cost += block_cost
    return cost


def _sum_chunk(centers: Array, chunk: Chunk) -> tuple[Array, float, float]:
    """The sums of `_add_residuals`, and the cost: either in the user's units, or upscaled."""
    X, weights = chunk.X, chunk.weights
    labels = find_nearest_centers(X, centers)[0] if chunk.labels is None else chunk.labels
    sums = np.zeros((len(centers), X.shape[1] + 1))
    cost = _add_residuals(X, weights, labels.astype(np.int32, copy=False), centers, sums)
    if not is_cost_in_range(cost, weights):
        rows = np.flatnonzero(weights)
        residuals = subtract_centers(X[rows], centers, labels[rows])
        cost = compute_scaled_cost(residuals, weights[rows])
        if cost < _MIN_UNSCALED_COST:
            upscaled = np.ldexp(residuals, _UPSCALE_EXPONENT)
            return sums, 0.0, compute_scaled_cost(upscaled, weights[rows])
    return sums, cost, 0.0


def _combine_sums(results: list[tuple[Array, float, float]]) -> ClusterSums:
    chunk_sums, costs, upscaled_costs = zip(*results)
    sums, cost = np.sum(chunk_sums, axis=0), sum(costs)
    small_cost = math.ldexp(sum(upscaled_costs), -2 * _UPSCALE_EXPONENT)
    is_rounded_down = math.ldexp(small_cost, 2 * _UPSCALE_EXPONENT) < sum(upscaled_costs)
    cost += small_cost + is_rounded_down * math.ulp(0.0)  # a cost is never understated
    return ClusterSums(sums[:, -1], sums[:, :-1], cost)


class Scaling(NamedTuple):
    """The exact shift and the powers of two that bring all coordinates and weights within 1."""

    shift: Array
    point_exponent: int
    weight_exponent: int

    def scale_rows(self, rows: Array) -> Array:
        return np.ldexp(rows - self.shift, -self.point_exponent)

    def select_rows(self, chunk: Chunk) -> tuple[Array, Array]:
        """The rows whose weight is not negligible, and their scaled weights."""
        weights = np.ldexp(chunk.weights, -self.weight_exponent)
        is_kept = weights > NEGLIGIBLE_WEIGHT
        return (chunk.X, weights) if is_kept.all() else (chunk.X[is_kept], weights[is_kept])


def _find_extremes(chunk: Chunk) -> Array:
    """The maxima of the negated columns, of the columns and of the weights, concatenated."""
    X = chunk.X if chunk.weights.all() else chunk.X[chunk.weights > 0.0]
    if not len(X):
        return np.full(2 * X.shape[1] + 1, -np.inf)
    low, high = compute_column_range(X)
    return np.r_[-low, high, chunk.weights.max()].astype(np.float64)


class Shard(NamedTuple):
    """The problem on one shard's rows, or None if they have no weight."""

    key: bytes  # from `list_shard_keys`
    original: OriginalKMeansProblem | None


def _select_rows(rows: Array, chunk: Chunk) -> Array:
    """The samples of those ``rows`` that are in the chunk, each followed by its weight."""
    rows = rows[(chunk.start <= rows) & (rows < chunk.start + len(chunk.X))] - chunk.start
    return np.c_[chunk.X[rows], chunk.weights[rows]]


def _call_on_shard[T](
    function: Callable[[Shard], T], key: bytes, k: int, removed: Array, added: Array, rows: Chunk
) -> T:
    X, weights = rows.X, np.where(np.isin(np.arange(len(rows.X)), removed), 0.0, rows.weights)
    if len(added):
        X, weights = np.r_[X, added[:, :-1]], np.r_[weights, added[:, -1]]
    return function(Shard(key, OriginalKMeansProblem(X, weights, k) if weights.any() else None))


class ChunkedKMeansProblem(Problem):
    """A clustering is given by its centers (n_clusters, n_features), in the user's coordinates.

    Costs are the user's times ``2**-exponent``. Construction takes a pass that validates all rows.
    """

    def __init__(self, samples: ChunkedSamples, n_clusters: int):
        self.samples, self.n_clusters = samples, n_clusters
        self.n_points, self.n_features = samples.n_samples, samples.n_features
        extremes = samples.reduce_chunks(_find_extremes, partial(np.max, axis=0))
        if not extremes[-1] > 0.0:
            raise ValueError("Sample weights must contain at least one non-zero number.")
        self.low, high = -extremes[: self.n_features], extremes[self.n_features : -1]
        shift = compute_exact_shift(self.low, high)
        point_exponent = math.frexp(np.maximum(high - shift, shift - self.low).max())[1]
        weight_exponent = math.frexp(extremes[-1])[1]
        check_cost_range(self.n_points * self.n_features, max(point_exponent, 0), weight_exponent)
        self.scaling = Scaling(shift, point_exponent, weight_exponent)
        self.exponent = weight_exponent + 2 * point_exponent
        self._sums_by_centers: dict[bytes, ClusterSums] = {}
        self._set_cache_key(None)

    def sum_clusters(self, centers: Array, labels: Array | None = None) -> ClusterSums:
        """One pass, in the user's units. Without ``labels``, rows join their nearest centers."""
        centers = np.ascontiguousarray(centers, dtype=np.float64)
        run_pass = partial(self.samples.reduce_chunks, partial(_sum_chunk, centers), _combine_sums)
        if labels is not None:
            return run_pass(labels)
        if (key := centers.tobytes()) not in self._sums_by_centers:
            self._sums_by_centers[key] = run_pass()
        return self._sums_by_centers[key]

    def list_shard_keys(self, n_shards: int, copies: Array) -> list[bytes]:
        key = self._derive_cache_key("shards", np.r_[n_shards, copies.ravel()])
        return [key + index.to_bytes(8) for index in range(n_shards)]

    def map_shards[T](
        self, functions: Sequence[Callable[[Shard], T]], copies: Array
    ) -> Iterator[T]:
        """Call each function where its shard is held, and yield the results in order.

        ``copies`` (n_rows, 2) holds ascending rows, each with a count from 1 to the shard count.
        The j-th leaves its shard, and that many shards, from shard j on, share its weight.
        """
        (rows, n_copies), n_shards, tasks = copies.T, len(functions), []
        samples = np.empty((0, self.n_features + 1))
        if len(rows):
            samples = self.samples.reduce_chunks(partial(_select_rows, rows), np.concatenate)
            samples[:, -1] = np.nextafter(samples[:, -1] / n_copies, 0.0)  # never above its share
        shard_of_row = find_shards(rows, n_shards)
        for index, key in enumerate(self.list_shard_keys(n_shards, copies)):
            removed = rows[shard_of_row == index] // n_shards
            added = samples[(index - np.arange(len(rows))) % n_shards < n_copies]
            arguments = functions[index], key, self.n_clusters, removed, added
            tasks.append(partial(_call_on_shard, *arguments))
        return self.samples.map_shards(tasks)

    def compute_means(self, labels: Array | None) -> tuple[Array, float]:
        """The means of ``labels`` (n_samples,), or of all rows, and the unscaled cost."""
        centers = np.tile(self.low, (1 if labels is None else self.n_clusters, 1))
        previous_excess = math.inf
        while True:
            sums = self.sum_clusters(centers, labels)
            centers, excess = centers + sums.offsets, sums.excess_cost
            # A larger excess would cancel. Each pass gains about 15 digits, until the centers are
            # the floats nearest to the means, where the excess is at most half of the cost.
            if not 1e-3 * sums.cost < excess < 0.5 * previous_excess:
                return centers, max(sums.cost - excess, 0.0)
            previous_excess = excess

    @cached_property
    def one_cluster(self) -> tuple[Array, float]:
        """The mean (1, n_features) of all rows, and its cost in the user's units."""
        return self.compute_means(None)

    @property
    def total_weight(self) -> float:
        """In the user's units. The first pass of `one_cluster` has computed it."""
        return self.sum_clusters(self.low[None]).weights[0]

    def compute_cost(self, centers: Array) -> float:
        user_cost = self.sum_clusters(centers).cost
        with np.errstate(over="ignore"):
            cost = float(np.ldexp(user_cost, -self.exponent))
        if user_cost == math.ulp(0.0):  # it was rounded up, by any factor
            return min(cost, 2.0**1000)
        if not math.isfinite(cost):
            raise ValueError(
                "The rows are so far from their centers that the cost, relative to the range of "
                "X, overflows float64. Pass centers in the units of X."
            )
        return cost

    def estimate_copy_work(self) -> float:
        return 0.0


class OriginalChunkedProblem(OriginalProblem):
    """The objective is the cost of ``centers``, and there are no labels: they would not fit.

    With ``centers=None``, it is that of labels (n_samples,) about their means.
    """

    problem: ChunkedKMeansProblem

    def __init__(self, problem: ChunkedKMeansProblem, centers: Array | None):
        self.problem, self.centers, self.exponent = problem, centers, problem.exponent

    @property
    def point_of_sample(self) -> Array:  # type: ignore[override]
        return np.broadcast_to(-1, self.problem.n_points if self.centers is None else 0)

    def compute_objective(self, labels: Array) -> float:
        problem = self.problem
        if self.centers is not None:
            return problem.sum_clusters(self.centers).cost
        if labels.max() >= problem.n_clusters:
            raise ValueError(
                f"labels must be below n_clusters={problem.n_clusters}; got {labels.max()}"
            )
        return problem.compute_means(labels)[1]

    def compute_trivial_cost(self) -> float:
        return self.problem.one_cluster[1]

    def compute_cost_tolerance(self, cost: float) -> float:
        """Format version 2 rounded a subnormal cost to the nearest float, and never to 0."""
        return math.ulp(0.0) * (cost > math.ulp(0.0))

    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        return unscale_bound(bound, self.exponent)

    def preserves_uniqueness(self) -> bool:
        return self.centers is not None

    def is_certified_clustering(self, clustering: Array, labels: Array) -> bool:
        return self.centers is not None and np.array_equal(
            np.unique(clustering, axis=0), np.unique(self.centers, axis=0)
        )
