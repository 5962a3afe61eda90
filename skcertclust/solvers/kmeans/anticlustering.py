"""Anticlustering: splits the points into batches that each resemble the whole.

The decomposition bound loses whatever a batch gains from centers of its own (Croella, Piccialli and
Sudoso). So each set is halved by matching near neighbors and assigning them to opposite halves,
with the signs that keep the halves' cluster means equal.
"""

from typing import NamedTuple

import numpy as np
from sklearn.utils.extmath import randomized_svd

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_fastmath
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ...problems.kmeans.problem import KMeansProblem
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..progress import Progress, WorkGenerator
from .spatial_order import compute_spatial_order

# Wider data is matched in this many principal directions, estimated from this many points.
_MAX_FEATURES, _PCA_SAMPLE_SIZE = 127, 2000

# The spatial order uses this many of them.
_ORDER_FEATURES = 8

# A point is matched with the nearest of this many successors in the spatial order.
_WINDOW = 48

# A point is shared by all batches if in one batch it would be this fraction of a cluster's weight,
# or of its cost. Shared points may enlarge a batch by the last fraction.
_SHARED_WEIGHT, _SHARED_COST, _MAX_SHARED = 0.3, 0.2, 0.15


class Embedding(NamedTuple):
    """The points in few dimensions, scaled so that the residuals have an rms length of 1."""

    residuals: Array  # (n_points, n_features) float32, from the centers of the labels
    centers: Array  # (n_clusters, n_features) float32
    weights: Array  # (n_points,)
    labels: Array  # (n_points,)
    order: Array  # (n_points,) by cluster, and within it by a k-d tree
    influence: Array  # (n_points,) a point is shared by 1 / influence batches or more


class Batches(NamedTuple):
    """The indices of each batch's own points, and of the points whose weight all of them share."""

    own: list[Array]
    shared: Array


def embed_points(problem: KMeansProblem, labels: Array, cost: float) -> WorkGenerator[Embedding]:
    centers, points = problem.compute_centroids(labels)[0], problem.points
    sample = points[:_PCA_SAMPLE_SIZE]  # the points are in a pseudo-random order
    if not problem.is_sparse:
        sample = sample - centers[labels[:_PCA_SAMPLE_SIZE]]
    n_components = min(_MAX_FEATURES, *sample.shape)
    unit = np.sqrt(cost / problem.weights.sum())
    axes = randomized_svd(sample, n_components, n_iter=1, random_state=0)[2].T / unit
    centers = centers @ axes
    residuals = np.empty((problem.n_points, n_components), np.float32)
    for rows in iter_row_chunks(*residuals.shape):
        # Rounding can leave a far outlier a residual that float32 cannot square.
        residuals[rows] = (points[rows] @ axes - centers[labels[rows]]).clip(-1e9, 1e9)
    leading = residuals[:, :_ORDER_FEATURES]
    order = compute_spatial_order(np.c_[labels * 4.0 * np.abs(leading).max(), leading])
    order = order[np.argsort(labels[order], kind="stable")]
    products = (points.size + 4 * sample.size) * n_components
    yield Progress(
        estimate_work(
            python_calls=500,
            array_elements=4 * residuals.size + 150 * n_components * sum(sample.shape),
            sorted_elements=16 * problem.n_points,
            simd_ops=(4.0 if problem.is_sparse else 0.6) * products,
        )
    )
    centers = (centers - np.median(centers, axis=0)).clip(-1e6, 1e6).astype(np.float32)
    weights, costs = problem.weights, problem.weights * np.einsum("ij,ij->i", residuals, residuals)
    influence = np.maximum(
        weights / np.bincount(labels, weights)[labels] / _SHARED_WEIGHT,
        costs * problem.n_clusters / weights.sum() / _SHARED_COST,
    )
    return Embedding(residuals, centers, weights, labels, order, influence)


@jit_fastmath
def _assign_matched_pairs(residuals: Array, weights: Array, labels: Array, sides: Array) -> None:
    """Fill ``sides`` (n_points,), which holds -1, with 0 and 1. Points are in spatial order."""
    n_points, n_features = residuals.shape
    imbalance, weight_imbalance, unmatched_side = np.zeros(n_features), 0.0, 0
    for i in range(n_points):
        if i and labels[i] != labels[i - 1]:
            imbalance[:], weight_imbalance = 0.0, 0.0
        if sides[i] >= 0:
            continue
        j, min_distance = i, np.float32(1e38)
        for other in range(i + 1, min(i + _WINDOW, n_points)):
            if sides[other] < 0 and labels[other] == labels[i]:
                distance = np.float32(0.0)
                for f in range(n_features):
                    distance += (residuals[i, f] - residuals[other, f]) ** 2
                if distance < min_distance:
                    j, min_distance = other, distance
        weight, alignment, squared_norm = weights[j] * (j != i), 0.0, 0.0
        for f in range(n_features):
            alignment += imbalance[f] * (weights[i] * residuals[i, f] - weight * residuals[j, f])
            squared_norm += residuals[i, f] ** 2
        alignment += weight_imbalance * (weights[i] - weight) * squared_norm / n_features
        side = int(alignment > 0.0)
        if j == i:
            side = unmatched_side = 1 - unmatched_side
        sides[j] = 1 - side
        sides[i], sign = side, 1.0 - 2.0 * side
        weight_imbalance += sign * (weights[i] - weight)
        for f in range(n_features):
            imbalance[f] += sign * (weights[i] * residuals[i, f] - weight * residuals[j, f])


def split_into_anticlusters(embedding: Embedding, n_halvings: int) -> WorkGenerator[Batches]:
    """2**n_halvings batches. Batches 2j and 2j + 1 are the halves of one set."""

    def halve_batch(batch: Array) -> tuple[Array, Array]:
        sides = np.full(len(batch), -1)
        arrays = embedding.residuals, embedding.weights, embedding.labels
        _assign_matched_pairs(*(array[batch] for array in arrays), sides)
        return batch[sides == 0], batch[sides == 1]

    influence, n_batches = embedding.influence, 2**n_halvings
    max_shared = int(_MAX_SHARED * len(influence) / n_batches) * (n_batches > 1)
    is_shared = influence > max(np.partition(influence, ~max_shared)[~max_shared], 1.0 / n_batches)
    batches = [embedding.order[~is_shared[embedding.order]]]
    for _ in range(n_halvings):
        batches = [half for halves in map_in_threads(halve_batch, batches) for half in halves]
        n_distances = len(embedding.order) * _WINDOW / 3
        work = estimate_work(
            scalar_ops=8 * n_distances, simd_ops=_WINDOW * embedding.residuals.size
        )
        yield Progress(work / PARALLEL_SPEEDUP + estimate_work(python_calls=4 * len(batches)))
    return Batches([batch for batch in batches if len(batch)], np.flatnonzero(is_shared))
