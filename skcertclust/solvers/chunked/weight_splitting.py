"""Selects the rows whose weight several shards share: outliers, and those of tiny clusters."""

from functools import partial

import numpy as np

from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem, ClusterSums
from ...problems.chunked.samples import Chunk
from ...problems.distances import find_nearest_centers
from ..kmeans.anticlustering import compute_sensitivities

# A copy's sensitivity within its shard is at most _MAX_SENSITIVITY, or else _MAX_MEAN_RATIO times
# the mean. The second limits the copies to about a fifth of the rows.
_MAX_SENSITIVITY, _MAX_MEAN_RATIO = 3e-4, 15.0


def _count_chunk_copies(
    centers: Array, sums: ClusterSums, n_shards: int, limit: float, chunk: Chunk
) -> Array:
    labels, sq_distances = find_nearest_centers(chunk.X, centers)
    cost_shares = chunk.weights * sq_distances / sums.cost
    sensitivities = compute_sensitivities(cost_shares, chunk.weights, labels, sums.weights)
    n_copies = np.ceil(np.nan_to_num(sensitivities).clip(0.0, 1.5) * n_shards / limit)
    rows = np.flatnonzero(n_copies > 1.0)
    return np.c_[chunk.start + rows, n_copies[rows].clip(max=n_shards)].astype(np.int64)


def select_copies(problem: ChunkedKMeansProblem, centers: Array, n_shards: int) -> Array | None:
    """The rows and their counts of copies, (n_rows, 2), in one pass."""
    if n_shards == 1 or (sums := problem.sum_clusters(centers)).cost < np.finfo(float).tiny:
        return None
    limit = max(_MAX_SENSITIVITY, _MAX_MEAN_RATIO * n_shards / problem.n_points)
    count_copies = partial(_count_chunk_copies, centers, sums, n_shards, limit)
    return problem.samples.reduce_chunks(count_copies, np.concatenate)
