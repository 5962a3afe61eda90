"""The mean silhouette: exact for few points, and estimated from two samples for many.

A silhouette within one small sample is biased, since each cluster has few sampled points, and the
minimum over clusters selects their noise. So query points are compared with a reference sample of
every cluster. The root mean square (RMS) distance from x to a whole cluster is known exactly,
sqrt(|x - center|**2 + variance). It corrects the reference sample, and stratifies the queries.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy import sparse
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import row_norms

from ..._utils.chunks import iter_row_chunks
from ..._utils.labels import renumber_labels
from ..._utils.typing import Array, Matrix
from ...problems.correlation.affinity import compute_cross_distances
from ...problems.distances import compute_distances, find_nearest_centers
from ...problems.kmeans.problem import KMeansProblem, compute_centroids
from ..cost_model import estimate_work

# _QUERY_COUNT queries are drawn from _CANDIDATE_COUNT points, stratified by their RMS silhouettes.
# That lowers the error on rl5934 from 0.005 to 0.001.
_QUERY_COUNT, _CANDIDATE_COUNT = 1000, 50_000

# Clusters divide _REFERENCE_COUNT by size, and each gets at least _MIN_CLUSTER_REFERENCE_COUNT.
_REFERENCE_COUNT, _MIN_CLUSTER_REFERENCE_COUNT = 2000, 32

# A squared distance from dot products loses half of its digits below this multiple of |x|**2.
_CANCELLATION_RATIO = 1e-8


def estimate_silhouette_work(problem: KMeansProblem) -> float:
    n_points, k = problem.n_points, problem.n_clusters
    if k == 1:
        return 0.0
    n_references = min(n_points, _REFERENCE_COUNT + _MIN_CLUSTER_REFERENCE_COUNT * k)
    n_pairs = min(n_points, _QUERY_COUNT) * n_references + min(n_points, _CANDIDATE_COUNT) * k
    n_products = n_pairs * problem.points.size / n_points
    return 4.0 * problem.estimate_copy_work() + estimate_work(
        python_calls=500 + (300 if problem.is_sparse else 40) * k,
        array_elements=(20 if problem.is_sparse else 12) * n_pairs,
        simd_ops=n_products,
        sorted_elements=2 * n_points,
    )


def _draw_systematic_sample(
    importance: Array, weights: Array, size: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Up to ``size`` distinct indices, evenly spaced in ``importance``, and unbiased weights."""
    if len(weights) <= size:
        return np.arange(len(weights)), weights
    probabilities = np.minimum(size * (importance / importance.sum()), 1.0)
    indices = np.flatnonzero(np.diff(np.floor(probabilities.cumsum() + rng.random()), prepend=0.0))
    return indices, weights[indices] / probabilities[indices]


def _compute_squared_distances(queries: Matrix, references: Matrix) -> Array:
    """Shape (n_references, n_queries). Differences replace the dot products where those cancel."""
    squares = euclidean_distances(references, queries, squared=True)
    is_inexact = squares <= _CANCELLATION_RATIO * row_norms(queries, squared=True)
    squares[is_inexact] = 0.0
    if len(rows := np.flatnonzero(is_inexact.sum(axis=0) > 1)):  # one entry is the query itself
        squares[:, rows] = compute_cross_distances(queries[rows], references).T ** 2
    return squares


def _compute_scores(distances: Array, labels: Array, other_fractions: Array) -> Array:
    """Silhouettes from the mean ``distances`` (n_rows, n_clusters), which are overwritten.

    Division by ``other_fractions`` (n_rows,) excludes each row from the mean over its cluster.
    """
    assigned = np.arange(len(labels)), labels
    within = distances[assigned]
    distances[assigned] = np.inf
    between = distances.min(axis=1) * other_fractions
    scale = np.maximum(within, between)
    return (between - within) / np.where((scale > 0.0) & (other_fractions > 0.0), scale, np.inf)


def _map_row_chunks(function: Callable[[Array], Array], rows: Array, width: int) -> Array:
    return np.concatenate([function(rows[chunk]) for chunk in iter_row_chunks(len(rows), width)])


def estimate_silhouette(
    problem: KMeansProblem, labels: Array, row_weight: float, rng: np.random.Generator
) -> float:
    """The weighted mean silhouette of ``labels`` (n_points,). NaN for one cluster or singletons.

    A point heavier than ``row_weight`` counts as repeated rows of that weight.
    """
    points, weights = problem.points, problem.weights
    labels = renumber_labels(labels)
    cluster_weights = np.bincount(labels, weights)
    other_fractions = 1.0 - np.minimum(weights, row_weight) / cluster_weights[labels]
    if (k := len(cluster_weights)) == 1 or not other_fractions.any():
        return math.nan
    centers, variances = compute_centroids(points, weights, labels, k)[0], np.empty(k)
    order, samples = np.argsort(labels, kind="stable"), []
    for a, rows in enumerate(np.split(order, np.bincount(labels).cumsum()[:-1])):
        squares = find_nearest_centers(points[rows], centers[a : a + 1])[1]
        ranking = np.argsort(squares)
        rows, squares = rows[ranking], squares[ranking]
        fractions = weights[rows] / cluster_weights[a]
        variances[a] = fractions @ squares
        # Distant points dominate the variance, so they must be in the sample that it corrects.
        importance = fractions + fractions * squares / (variances[a] or 1.0)
        size = max(-(-_REFERENCE_COUNT * len(rows) // len(labels)), _MIN_CLUSTER_REFERENCE_COUNT)
        indices, fractions = _draw_systematic_sample(importance, fractions, size, rng)
        samples.append((rows[indices], fractions / fractions.sum(), np.full(len(indices), a)))
    reference_rows, fractions, reference_labels = map(np.concatenate, zip(*samples))
    averaging = sparse.csr_array((fractions, (reference_labels, np.arange(len(fractions)))))
    references = points[reference_rows]

    def compute_rms_distances(rows: Array) -> Array:
        return np.sqrt(compute_distances(points[rows], centers) ** 2 + variances)

    def estimate_scores(rows: Array) -> Array:
        squares = _compute_squared_distances(points[rows], references)
        sample_rms = np.sqrt(averaging @ squares).T
        sample_means = (averaging @ np.sqrt(squares, out=squares)).T
        ratios = np.divide(
            sample_means, sample_rms, out=np.ones_like(sample_rms), where=sample_rms > 0.0
        )
        distances = ratios * compute_rms_distances(rows)
        return _compute_scores(distances, labels[rows], other_fractions[rows])

    def compute_rms_scores(rows: Array) -> Array:
        return _compute_scores(
            compute_rms_distances(rows), labels[rows], np.sqrt(other_fractions[rows])
        )

    indices, weights = _draw_systematic_sample(
        weights[order], weights[order], _CANDIDATE_COUNT, rng
    )
    candidates = order[indices]
    ranking = np.argsort(_map_row_chunks(compute_rms_scores, candidates, k))
    indices, weights = _draw_systematic_sample(
        weights[ranking], weights[ranking], _QUERY_COUNT, rng
    )
    scores = _map_row_chunks(estimate_scores, candidates[ranking[indices]], len(reference_rows))
    return float(np.average(scores, weights=weights))
