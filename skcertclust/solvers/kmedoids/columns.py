"""The stored costs: for each candidate, those of the points that it could plausibly serve."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_fastmath
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ...problems.kmedoids.problem import KMedoidsProblem, split_candidates
from ..budget import read_clock
from ..cost_model import estimate_work
from ..progress import Progress, WorkGenerator

# No more candidates are stored once they have this many entries, of 12 bytes each.
MAX_ENTRIES = 60_000_000

# The most columns of one task.
_MAX_WIDTH = 256

# The entry count is tested after this many tasks, whatever the number of threads.
_TASKS_PER_ROUND = 4


class Columns(NamedTuple):
    """A CSC matrix with a column for each of ``candidates``. It omits costs above a point's cap."""

    candidates: Array
    caps: Array
    indptr: Array
    points: Array
    costs: Array

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return self.indptr, self.points, self.costs

    def count_entries(self, columns: Array) -> int:
        return int((self.indptr[columns + 1] - self.indptr[columns]).sum())

    def find_columns(self, medoids: Array) -> Array:
        return np.flatnonzero(np.isin(self.candidates, medoids))


@jit_fastmath
def _update_nearest(
    tile: Array, weights: Array, medoids: Array, costs: Array, labels: Array
) -> None:
    for i in range(len(tile)):
        for j in range(len(medoids)):
            cost = weights[i] * tile[i, j]
            if cost < costs[i, 2]:
                labels[i] = medoids[j] if cost < costs[i, 0] else labels[i]
                costs[i, 2] = max(costs[i, 1], cost)
                costs[i, 1] = max(costs[i, 0], min(costs[i, 1], cost))
                costs[i, 0] = min(costs[i, 0], cost)


class Nearest:
    """Each point's three least ``costs`` (n_points, 3), and its nearest medoid as ``labels``."""

    def __init__(self, problem: KMedoidsProblem, medoids: Array):
        self._problem, self.costs = problem, np.full((problem.n_points, 3), np.inf)
        self.labels = np.zeros(problem.n_points, dtype=np.int64)
        self.add_medoids(medoids)

    def add_medoids(self, medoids: Array) -> None:
        for chunk in split_candidates(np.sort(medoids)):
            for points, tile in self._problem.distances.iter_tiles(chunk):
                weights = self._problem.weights[points]
                _update_nearest(tile, weights, chunk, self.costs[points], self.labels[points])

    @property
    def total_cost(self) -> float:
        return float(self.costs[:, 0].sum())

    def compute_caps(self) -> Array:
        """No good solution, and no optimal dual, is expected to give a point a higher cost."""
        return np.minimum(self.costs[:, 2], self.total_cost)


@jit_fastmath
def _compress_tile(
    tile: Array, weights: Array, caps: Array, counts: Array, positions: Array, costs: Array
) -> int:
    """List the entries within the caps, by their flat ``positions``, and count each column's."""
    n_entries = 0
    for i in range(len(tile)):
        weight, cap, row = weights[i], caps[i], tile[i]
        for j in range(len(row)):
            positions[n_entries], costs[n_entries] = i * _MAX_WIDTH + j, weight * row[j]
            n_entries += weight * row[j] <= cap
    for position in positions[:n_entries]:
        counts[position % _MAX_WIDTH] += 1
    return n_entries


@jit_fastmath
def _scatter_entries(
    first_point: int, positions: Array, values: Array, ends: Array, points: Array, costs: Array
) -> None:
    for p in range(len(positions)):
        j = positions[p] % _MAX_WIDTH
        points[ends[j]], costs[ends[j]] = first_point + positions[p] // _MAX_WIDTH, values[p]
        ends[j] += 1


def _compute_entries(
    problem: KMedoidsProblem, caps: Array, chunk: Array
) -> tuple[Array, list[Any]]:
    """The count of each column of ``chunk``, and the compressed tiles."""
    counts, tiles = np.zeros(len(chunk), dtype=np.int64), []
    for points, tile in problem.distances.iter_tiles(chunk):
        positions, costs = np.empty(tile.size, dtype=np.uint32), tile.ravel()
        size = _compress_tile(tile, problem.weights[points], caps[points], counts, positions, costs)
        tiles.append((points.start, positions[:size].copy(), costs[:size].copy()))
    return counts, tiles


def build_columns(
    problem: KMedoidsProblem,
    candidates: Array,
    n_first: int,
    caps: Array,
    deadline: float = math.inf,
) -> WorkGenerator[Columns]:
    """Store the first ``n_first`` of ``candidates``, and then those that MAX_ENTRIES allows."""
    caps = caps * (1.0 + 1e-9)  # tiles of other shapes round differently
    column_length = problem.n_points * min(3.0 / problem.n_clusters, 1.0)
    # Ascending columns read a matrix faster, so the priority applies to blocks of candidates.
    edges = range(n_first, len(candidates), math.ceil(0.5 * MAX_ENTRIES / column_length))
    candidates = np.concatenate([np.sort(block) for block in np.split(candidates, edges)])
    width = int(np.clip(MAX_ENTRIES / (16 * _TASKS_PER_ROUND * column_length), 8, _MAX_WIDTH))
    chunks = [candidates[chunk] for chunk in iter_row_chunks(len(candidates), 1, width)]
    results, indptr = list[Any](), np.zeros(1, dtype=np.int64)
    while chunks and (
        len(indptr) <= n_first or (indptr[-1] < MAX_ENTRIES and read_clock() < deadline)
    ):
        new = map_in_threads(partial(_compute_entries, problem, caps), chunks[:_TASKS_PER_ROUND])
        del chunks[:_TASKS_PER_ROUND]
        results, counts = results + new, np.concatenate([counts for counts, _ in new])
        indptr = np.r_[indptr, indptr[-1] + np.cumsum(counts)]
        work = estimate_work(python_calls=100, scalar_ops=10 * int(counts.sum()))
        yield Progress(1.5 * problem.estimate_pass_work(len(counts)) + work)
    points, costs = np.empty(indptr[-1], dtype=np.uint32), np.empty(indptr[-1])

    def store_chunk(index: int) -> None:
        ends, tiles = indptr[index * width :][:width].copy(), results[index][1]
        while tiles:
            _scatter_entries(*tiles.pop(0), ends, points, costs)

    map_in_threads(store_chunk, range(len(results)))
    return Columns(candidates[: len(indptr) - 1], caps, indptr, points, costs)
