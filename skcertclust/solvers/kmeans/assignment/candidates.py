"""The clusters to which each point may be assigned: all of a few, or the cheapest of many.

A point's reduced cost in a cluster is its squared distance plus that cluster's potential, less the
minimum of that sum.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.chunks import iter_row_chunks
from ...._utils.jit import jit_fastmath, jit_fastmath_no_refcount
from ...._utils.threads import map_in_threads
from ...._utils.typing import Array, Matrix
from ....problems.distances import compute_distances
from ...cost_model import PARALLEL_SPEEDUP, estimate_work
from ...progress import Progress, WorkGenerator
from ..heuristics.hartigan import _compute_point_distances

# Up to _MAX_DENSE_CLUSTERS, all clusters are candidates. Beyond that, _DEFAULT_WIDTH are.
_MAX_DENSE_CLUSTERS, _DEFAULT_WIDTH = 32, 8

# Minima are taken in this many interleaved lanes for each candidate, so that the loop vectorizes.
_LANES_PER_CANDIDATE = 8

# Threads share this many chunks of the cost matrix between two reports of progress.
_CHUNKS_PER_SLICE = 64


class Candidates(NamedTuple):
    """Each (n_points, width). Slot 0 has the reduced cost 0, and an unused slot an infinite one."""

    clusters: Array
    costs: Array

    def find_slots(self, labels: Array) -> Array:
        return (self.clusters == labels[:, None]).argmax(axis=1)

    def get_labels(self, slots: Array) -> Array:
        return self.clusters[np.arange(len(slots)), slots].astype(np.int64)


def choose_width(n_clusters: int, n_extra: int = 0) -> int:
    is_dense = n_clusters <= _MAX_DENSE_CLUSTERS
    return n_clusters if is_dense else min(_DEFAULT_WIDTH + n_extra, n_clusters)


@jit_fastmath
def _fill_dense_costs(points: Array, centers: Array, centers_t: Array, costs: Array) -> None:
    for i in range(len(points)):
        _compute_point_distances(points, i, centers, centers_t, costs[i])


def compute_costs(points: Matrix, centers: Array) -> Array:
    """Squared distances (n_points, k)."""
    if not isinstance(points, np.ndarray):
        return compute_distances(points, centers) ** 2
    costs = np.empty((len(points), len(centers)))
    _fill_dense_costs(points, centers, centers.T.copy(), costs)
    return costs


@jit_fastmath_no_refcount
def _find_threshold(row: Array, width: int, lanes: Array) -> float:
    """An upper bound on the ``width`` smallest of ``row``: the largest minimum of as many parts."""
    if len(row) < 2 * len(lanes):
        return math.inf
    for b in range(len(lanes)):
        lanes[b] = row[b]
    for start in range(len(lanes), len(row) - len(lanes) + 1, len(lanes)):
        block = row[start:]
        for b in range(len(lanes)):
            lanes[b] = block[b] if block[b] < lanes[b] else lanes[b]
    threshold = -math.inf
    for slot in range(width):
        minimum = math.inf
        for b in range(slot, len(lanes), width):
            minimum = min(minimum, lanes[b])
        threshold = max(threshold, minimum)
    return threshold


@jit_fastmath
def _select_cheapest(
    matrix: Array, potentials: Array, kept_labels: Array, width: int, clusters: Array, costs: Array
) -> None:
    """Fill ``width`` slots from ``matrix`` (n_points, k), in ascending order unless that is k."""
    k, lanes = len(potentials), np.empty(_LANES_PER_CANDIDATE * width)
    for i in range(len(matrix)):
        row, row_clusters, row_costs = matrix[i], clusters[i], costs[i]
        for b in range(k):
            row[b] += potentials[b]
        if width == k:
            best = 0
            for b in range(k):
                row_clusters[b], row_costs[b] = b, row[b]
                best = b if row[b] < row[best] else best
            row_clusters[0], row_clusters[best] = best, 0
            row_costs[0], row_costs[best] = row[best], row[0]
        else:
            threshold, count = _find_threshold(row, width, lanes), 0
            for b in range(k):
                if row[b] <= threshold:
                    slot, count = min(count, width - 1), count + 1
                    while slot and row_costs[slot - 1] > row[b]:
                        row_clusters[slot] = row_clusters[slot - 1]
                        row_costs[slot] = row_costs[slot - 1]
                        slot -= 1
                    row_clusters[slot], row_costs[slot] = b, row[b]
                    threshold = row_costs[width - 1] if count >= width else threshold
        if len(row_costs) > width:
            row_clusters[width], row_costs[width] = kept_labels[i], row[kept_labels[i]]
            for slot in range(width):
                if row_clusters[slot] == kept_labels[i]:
                    row_costs[width] = math.inf
        for slot in range(len(row_costs) - 1, -1, -1):
            row_costs[slot] -= row_costs[0]


def estimate_distance_work(points: Matrix, n_centers: int) -> float:
    """The work of `compute_costs`, and of one pass over the result."""
    n_entries = points.shape[0] * n_centers
    if isinstance(points, np.ndarray):
        return estimate_work(simd_ops=10 * n_entries + 1.4 * points.size * n_centers)
    return estimate_work(array_elements=6 * n_entries + points.size * (6 + 0.3 * n_centers))


def find_candidates(
    points: Matrix, centers: Array, potentials: Array, width: int, kept_labels: Array | None = None
) -> WorkGenerator[Candidates]:
    """The ``width`` cheapest clusters of each point, and in one more slot its ``kept_labels``."""
    n_points, k = points.shape[0], len(centers)
    shape = n_points, width + (kept_labels is not None and width < k)
    result = Candidates(np.empty(shape, dtype=np.int32), np.empty(shape))
    labels = np.empty(0, np.int64) if kept_labels is None else kept_labels

    def fill_chunk(rows: slice) -> None:
        matrix, outputs = compute_costs(points[rows], centers), (each[rows] for each in result)
        _select_cheapest(matrix, potentials, labels[rows], width, *outputs)

    chunks = list(iter_row_chunks(n_points, 32 * k))  # each fits the cache
    slot_work = estimate_work(scalar_ops=n_points * (40 + width * (2 if width == k else 30)))
    chunk_work = (estimate_distance_work(points, k) + slot_work) / max(len(chunks), 1)
    for start in range(0, len(chunks), _CHUNKS_PER_SLICE):
        count = len(map_in_threads(fill_chunk, chunks[start : start + _CHUNKS_PER_SLICE]))
        work = max(count / PARALLEL_SPEEDUP, 1.0) * chunk_work
        yield Progress(work + estimate_work(python_calls=10 + 4 * count))
    return result
