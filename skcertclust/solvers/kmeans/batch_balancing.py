"""Lowers the decomposition loss by exchanging near neighbors between batches.

A batch loses most where some other clustering suits it better than it suits the whole. So this
local search equalizes, across batches, each cluster's weight and first moment under many
clusterings at once: the incumbent, and local optima of small samples. It minimizes

    sum over batches b, clusterings t and clusters a of  |m_bta - mean over b of m_bta|^2 / W_ta,

where m sums w_i (x_i - c_ta, constant) over the batch's points in the cluster, and W is the
cluster's weight. On letter with k=26, 8 clusterings remove a sixth of the loss and 32 a third.
"""

from functools import partial

import numpy as np
from sklearn.utils import gen_batches

from ..._utils.jit import jit_fastmath
from ..._utils.threads import check_not_canceled, map_in_threads
from ..._utils.typing import Array
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..progress import Progress, WorkGenerator
from .anticlustering import Batches, Embedding

# Points are exchanged within groups of this many batches, which are independent tasks.
_GROUP_SIZE = 16

# A point's candidates are its nearest among a block of consecutive points in the spatial order.
_N_NEIGHBORS, _BLOCK_SIZE = 16, 512

_N_SWEEPS, _LLOYD_ITERATIONS = 3, 6

# The constant feature, which balances weights, in rms residuals.
_WEIGHT_FEATURE = 0.4

# The incumbent counts as this fraction of all other clusterings together.
_INCUMBENT_FRACTION = 0.25

_MIN_CLUSTERINGS, _MAX_CLUSTERINGS = 4, 64


@jit_fastmath
def _add_moment(moments: Array, point: Array, weight: float, centers: Array, labels: Array) -> None:
    """Add one point to ``moments`` (n_clusterings, n_clusters, n_features)."""
    for t in range(len(labels)):
        for f in range(len(point)):
            moments[t, labels[t], f] += weight * (point[f] - centers[t, labels[t], f])


@jit_fastmath
def _run_sweep(
    points: Array, weights: Array, labels: Array, centers: Array, importance: Array,
    neighbors: Array, batch_of_point: Array, moments: Array,
) -> None:  # fmt: skip
    """Exchange each point with its best neighbor, if that lowers the objective."""
    for i in range(len(points)):
        p, best_change, best = batch_of_point[i], 0.0, -1
        for j in neighbors[i]:
            q, change = batch_of_point[j], 0.0
            for t in range(len(centers) if p != q else 0):
                a, b, total = labels[i, t], labels[j, t], np.float32(0.0)
                coupling = np.float32(2.0 * importance[t, a] * (a == b))
                for f in range(points.shape[1]):
                    x = weights[i] * (points[i, f] - centers[t, a, f])
                    y = weights[j] * (points[j, f] - centers[t, b, f])
                    total += importance[t, a] * x * (moments[q, t, a, f] - moments[p, t, a, f] + x)
                    total += importance[t, b] * y * (moments[p, t, b, f] - moments[q, t, b, f] + y)
                    total -= coupling * x * y
                change += float(total)
            if change < best_change:
                best_change, best = change, j
        if best >= 0:
            q = batch_of_point[best]
            for point, source, target in ((np.int64(i), p, q), (np.int64(best), q, p)):
                _add_moment(moments[source], points[point], -weights[point], centers, labels[point])
                _add_moment(moments[target], points[point], weights[point], centers, labels[point])
                batch_of_point[point] = target


@jit_fastmath
def _sum_moments(
    points: Array, weights: Array, labels: Array, centers: Array,
    batch_of_point: Array, moments: Array,
) -> None:  # fmt: skip
    for i in range(len(points)):
        _add_moment(moments[batch_of_point[i]], points[i], weights[i], centers, labels[i])


def _assign_points(points: Array, centers: Array) -> Array:
    return ((centers**2).sum(axis=1) - 2.0 * (points @ centers.T)).argmin(axis=1)


def _compute_means(points: Array, weights: Array, labels: Array, k: int) -> tuple[Array, Array]:
    """The means (k, n_features) and the total weights (k,), in float32."""
    membership = np.zeros((k, len(points)), dtype=np.float32)
    membership[labels, np.arange(len(points))] = weights
    totals = np.maximum(membership.sum(axis=1), np.float32(1e-20))
    return membership @ points / totals[:, None], totals


def _find_neighbors(points: Array) -> Array:
    """(n_points, _N_NEIGHBORS) indices. The point itself is among them."""
    neighbors = np.tile(np.arange(len(points))[:, None], _N_NEIGHBORS)
    for rows in gen_batches(len(points), _BLOCK_SIZE, min_batch_size=_N_NEIGHBORS):
        block = points[rows] - points[rows.start]
        distances = (block**2).sum(axis=1) - 2.0 * (block @ block.T)
        count = min(_N_NEIGHBORS, len(block))
        neighbors[rows, :count] = rows.start + np.argpartition(distances, count - 1)[:, :count]
    return neighbors


def _balance_group(
    embedding: Embedding, ranks: Array, n_clusterings: int, task: tuple[list[Array], int]
) -> list[Array]:
    batches, rng, k = task[0], np.random.default_rng(task[1]), len(embedding.centers)
    indices = np.concatenate(batches)
    order = np.argsort(ranks[indices])
    indices = indices[order]
    batch_of_point = np.repeat(np.arange(len(batches)), list(map(len, batches)))[order]
    labels = np.tile(embedding.labels[indices, None], n_clusterings)
    points = embedding.residuals[indices] + embedding.centers[labels[:, 0]]
    points = np.pad(points, ((0, 0), (0, 8 - points.shape[1] % 8)))  # to whole SIMD vectors
    weights = (embedding.weights[indices] / embedding.weights[indices].mean()).astype(np.float32)
    for t in range(1, n_clusterings):
        sample = rng.integers(len(points), size=max(len(batches[0]), k))
        centers = points[sample[:k]]
        for _ in range(_LLOYD_ITERATIONS):
            sample_labels = _assign_points(points[sample], centers)
            centers = _compute_means(points[sample], weights[sample], sample_labels, k)[0]
        labels[:, t] = _assign_points(points, centers)
    means = [_compute_means(points, weights, column, k) for column in labels.T]
    centers, importance = np.array([m[0] for m in means]), 1.0 / np.array([m[1] for m in means])
    importance[0] *= max(_INCUMBENT_FRACTION * n_clusterings, 1.0)
    neighbors, points[:, -1] = _find_neighbors(points), _WEIGHT_FEATURE
    moments = np.zeros((len(batches), *centers.shape), dtype=np.float32)
    _sum_moments(points, weights, labels, centers, batch_of_point, moments)
    for _ in range(_N_SWEEPS):
        check_not_canceled()
        _run_sweep(points, weights, labels, centers, importance, neighbors, batch_of_point, moments)
    return [indices[batch_of_point == batch] for batch in range(len(batches))]


def _estimate_balancing_work(embedding: Embedding, n_clusterings: int) -> float:
    n_points, n_features = embedding.residuals.shape
    n_terms = n_points * n_clusterings * _N_SWEEPS * _N_NEIGHBORS
    work = estimate_work(
        python_calls=150 * n_clusterings,
        array_elements=n_points * (4 * _BLOCK_SIZE + 6 * n_clusterings * len(embedding.centers)),
        scalar_ops=8 * n_terms,
        simd_ops=4 * n_terms * n_features,
    )
    return work / PARALLEL_SPEEDUP


def balance_batches(
    embedding: Embedding, batches: Batches, work_limit: float, rng: np.random.Generator
) -> WorkGenerator[Batches]:
    """Batches of the same sizes, balanced for as many clusterings as ``work_limit`` allows."""
    overhead, with_one = (_estimate_balancing_work(embedding, count) for count in (0, 1))
    n_clusterings = int(min((work_limit - overhead) / (with_one - overhead), _MAX_CLUSTERINGS))
    if n_clusterings < _MIN_CLUSTERINGS or (n_batches := len(batches.indices)) == 1:
        return batches
    is_shared = batches.n_copies >= n_batches
    movable = [batch[~is_shared[batch]] for batch in batches.indices]
    group_size = max(min(_GROUP_SIZE, n_batches // 2), 2)
    groups = [movable[group] for group in gen_batches(n_batches, group_size)]
    tasks = zip(groups, rng.integers(2**31, size=len(groups)).tolist())
    copies = embedding._replace(weights=embedding.weights / batches.n_copies)
    balance = partial(_balance_group, copies, np.argsort(embedding.order), n_clusterings)
    movable = [batch for group in map_in_threads(balance, tasks) for batch in group]
    yield Progress(_estimate_balancing_work(embedding, n_clusterings))
    indices = [np.r_[new, old[is_shared[old]]] for new, old in zip(movable, batches.indices)]
    return batches._replace(indices=indices)
