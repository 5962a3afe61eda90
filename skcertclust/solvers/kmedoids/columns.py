"""The stored costs: for each candidate, those of the points that it could plausibly serve."""

from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ...problems.kmedoids.problem import KMedoidsProblem, split_candidates
from ..cost_model import estimate_work
from ..progress import Progress, WorkGenerator

# No more candidates are stored once they have this many entries, of 12 bytes each.
MAX_ENTRIES = 60_000_000

# A task buffers at most about this many entries.
_BUFFER_ENTRIES = 2**22

# The entry count is tested after this many tasks, whatever the number of threads.
_TASKS_PER_ROUND = 4


class Columns(NamedTuple):
    """A CSC matrix with a column for each of ``candidates``. It omits costs above a point's cap."""

    candidates: Array
    indptr: Array
    points: Array
    costs: Array

    def count_entries(self, columns: Array) -> int:
        return int((self.indptr[columns + 1] - self.indptr[columns]).sum())

    def find_columns(self, medoids: Array) -> Array:
        return np.flatnonzero(np.isin(self.candidates, medoids))


@jit_fastmath
def _update_nearest(tile: Array, weights: Array, medoids: Array, costs: Array, labels: Array) -> None:
    for i in range(len(tile)):
        for j in range(len(medoids)):
            cost = weights[i] * tile[i, j]
            if cost < costs[i, 2]:
                labels[i] = medoids[j] if cost < costs[i, 0] else labels[i]
                costs[i, 2] = max(costs[i, 1], cost)
                costs[i, 1] = max(costs[i, 0], min(costs[i, 1], cost))
                costs[i, 0] = min(costs[i, 0], cost)


class Nearest:
    """Each point's three least ``costs`` (n_points, 3), and the medoid of the first as its label."""

    def __init__(self, problem: KMedoidsProblem, medoids: Array):
        self._problem, self.costs = problem, np.full((problem.n_points, 3), np.inf)
        self.labels = np.zeros(problem.n_points, dtype=np.int64)
        self.add_medoids(medoids)

    def add_medoids(self, medoids: Array) -> None:
        for chunk in split_candidates(medoids):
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
def _append_entries(
    tile: Array, weights: Array, caps: Array, start: int, counts: Array, points: Array, costs: Array
) -> None:
    for i in range(start, start + len(tile)):
        weight, cap, row = weights[i], caps[i], tile[i - start]
        for j in range(len(counts)):
            if weight * row[j] <= cap:
                points[j, counts[j]], costs[j, counts[j]] = i, weight * row[j]
                counts[j] += 1


def build_columns(
    problem: KMedoidsProblem, candidates: Array, caps: Array, max_entries: int = MAX_ENTRIES
) -> WorkGenerator[Columns]:
    """Store the first ``n_clusters`` of ``candidates``, and then as many as ``max_entries`` allow."""
    n_points, caps = problem.n_points, caps * (1.0 + 1e-9)  # tiles of other shapes round otherwise

    def build_chunk(chunk: Array) -> tuple[Array, Array, Array]:
        counts, shape = np.zeros(len(chunk), dtype=np.int64), (len(chunk), n_points)
        buffers = np.empty(shape, dtype=np.uint32), np.empty(shape)
        for points, tile in problem.distances.iter_tiles(chunk):
            _append_entries(tile, problem.weights, caps, points.start, counts, *buffers)
        lengths = counts.tolist()
        indices, costs = (
            np.concatenate([row[:length] for row, length in zip(buffer, lengths)])
            for buffer in buffers
        )
        return counts, indices, costs

    chunks = split_candidates(candidates, min(max(_BUFFER_ENTRIES // n_points, 16), 128))
    results, n_stored, n_entries = list[tuple[Array, Array, Array]](), 0, 0
    while chunks and (n_entries < max_entries or n_stored < problem.n_clusters):
        new = map_in_threads(build_chunk, chunks[:_TASKS_PER_ROUND])
        del chunks[:_TASKS_PER_ROUND]
        counts = np.concatenate([result[0] for result in new])
        results += new
        n_stored, n_entries = n_stored + len(counts), n_entries + int(counts.sum())
        work = estimate_work(python_calls=len(counts) / 4, scalar_ops=6 * int(counts.sum()))
        yield Progress(1.3 * problem.estimate_pass_work(len(counts)) + work)
    indptr = np.r_[0, np.cumsum(np.concatenate([result[0] for result in results]))]
    columns = Columns(candidates[:n_stored], indptr, np.empty(n_entries, np.uint32), np.empty(n_entries))
    while results:  # each chunk is freed once it is copied
        _, points, costs = results.pop()
        target = slice(n_entries - len(points), n_entries)
        columns.points[target], columns.costs[target], n_entries = points, costs, target.start
    return columns
