"""A start for many clusters of similar sizes: recursive bisection by balanced 2-means."""

import numpy as np

from ...._utils.typing import Array, Matrix

_N_ITERATIONS = 3


def _bisect_rows(points: Matrix, weights: Array, n_first: int, n_clusters: int) -> Array:
    """Whether each point is in the part that gets ``n_first`` of ``n_clusters`` clusters."""
    mean = weights @ points / weights.sum()
    direction = (np.arange(len(weights)) == 0) @ points - mean
    target = weights.sum() * (n_first / n_clusters)
    for iteration in range(2 * _N_ITERATIONS):
        projections = points @ direction - mean @ direction
        if iteration >= _N_ITERATIONS:  # before that, power iterations find the principal axis
            order = np.argsort(projections)
            count = np.searchsorted(weights[order].cumsum() - 0.5 * weights[order], target)
            is_first = np.zeros(len(weights), dtype=bool)
            is_first[order[: np.clip(count, n_first, len(order) - n_clusters + n_first)]] = True
            projections = n_first / n_clusters - is_first
        coefficients = weights * projections
        direction = coefficients @ points - coefficients.sum() * mean
        direction /= max(np.abs(direction).max(), 1e-300)
    return is_first


def split_evenly(points: Matrix, weights: Array, n_clusters: int) -> Array:
    """Labels (n_points,) of clusters whose weights are as equal as the points allow."""
    labels = np.empty(len(weights), dtype=np.int64)
    stack = [(np.arange(len(weights)), 0, n_clusters)]
    while stack:
        rows, first_label, count = stack.pop()
        if count == 1:
            labels[rows] = first_label
            continue
        half = count // 2
        is_first = _bisect_rows(points[rows], weights[rows], half, count)
        stack += [
            (rows[is_first], first_label, half),
            (rows[~is_first], first_label + half, count - half),
        ]
    return labels
