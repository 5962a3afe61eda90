"""Anticlustering: splits the points into batches that each resemble the whole.

The decomposition bound loses whatever a batch gains from centers of its own (Croella, Piccialli and
Sudoso). So each set is halved by matching near neighbors and assigning them to opposite halves,
with the signs that keep the halves' cluster means equal. Most of the remaining loss comes from the
tails and the small clusters, so the weight of such a point is split among several batches.
"""

import math
from bisect import bisect_left
from functools import partial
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

# Copies add at most _MAX_GROWTH times the points. A copy has at least _MIN_SENSITIVITY times the
# mean sensitivity, since splitting a typical point gains less than a larger batch does.
_MAX_GROWTH, _MIN_SENSITIVITY = 0.15, 2.2

# The factor on a point's share of its cluster's weight, relative to that on its share of the cost.
_CLUSTER_SENSITIVITY = 0.5


class Embedding(NamedTuple):
    """The points in few dimensions, scaled so that the residuals have an rms length of 1."""

    residuals: Array  # (n_points, n_features) float32, from the centers of the labels
    centers: Array  # (n_clusters, n_features) float32
    weights: Array  # (n_points,)
    labels: Array  # (n_points,)
    order: Array  # (n_points,) by cluster, and within it by a k-d tree
    sensitivities: Array  # (n_points,)


class Batches(NamedTuple):
    """The point indices of each batch, and the number of batches (n_points,) of each point."""

    indices: list[Array]
    n_copies: Array


def compute_sensitivities(
    cost_shares: Array, weights: Array, labels: Array, cluster_weights: Array
) -> Array:
    """How much each point can move the optimum, from its shares of the cost and of its cluster."""
    cluster_shares = weights / np.maximum(cluster_weights[labels], 1e-300)
    return cost_shares + _CLUSTER_SENSITIVITY * cluster_shares / np.count_nonzero(cluster_weights)


def choose_levels(sensitivities: Array, max_level: int) -> Array:
    """Point i gets 2**levels[i] copies, about in proportion to its sensitivity."""
    ratios = math.sqrt(2.0) * sensitivities / (_MIN_SENSITIVITY * sensitivities.mean())
    candidates, levels = np.flatnonzero(ratios >= 2.0), np.zeros(len(ratios), dtype=np.int64)
    exponents = np.log2(ratios[candidates])

    def count_copies(shift: int) -> float:
        levels[candidates] = np.floor(exponents - shift / 16).clip(0, max_level)
        return np.exp2(levels[candidates]).sum() - len(candidates)

    max_copies = _MAX_GROWTH * len(levels)
    count_copies(bisect_left(range(1024), True, key=lambda s: count_copies(s) <= max_copies))
    return levels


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
    cluster_weights = np.bincount(labels, weights)
    sensitivities = compute_sensitivities(costs / weights.sum(), weights, labels, cluster_weights)
    return Embedding(residuals, centers, weights, labels, order, sensitivities)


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

    def halve_batch(n_remaining: int, batch: Array) -> tuple[Array, Array]:
        """A point of level l goes to both halves in the last l halvings."""
        sides, is_matched = np.full(len(batch), -1), levels[batch] < n_remaining
        matched, matched_sides = batch[is_matched], sides[is_matched]
        arrays = embedding.residuals, embedding.weights, embedding.labels
        _assign_matched_pairs(*(array[matched] for array in arrays), matched_sides)
        sides[is_matched] = matched_sides
        return batch[sides != 1], batch[sides != 0]

    levels, batches = choose_levels(embedding.sensitivities, n_halvings), [embedding.order]
    for n_remaining in range(n_halvings, 0, -1):
        pairs = map_in_threads(partial(halve_batch, n_remaining), batches)
        batches = [half for halves in pairs for half in halves]
        n_distances = len(embedding.order) * _WINDOW / 3
        work = estimate_work(
            scalar_ops=8 * n_distances, simd_ops=_WINDOW * embedding.residuals.size
        )
        yield Progress(work / PARALLEL_SPEEDUP + estimate_work(python_calls=4 * len(batches)))
    return Batches([batch for batch in batches if len(batch)], 2**levels)
