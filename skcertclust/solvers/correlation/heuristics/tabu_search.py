"""Tabu search (Glover, 1989) on dense weights, over moves of one point to another cluster.

Each step makes the best move of a point that has not moved recently, even if the cost rises. A tabu
point may move if that gives the best clustering so far (the aspiration criterion).
"""

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.labels import renumber_labels
from ...._utils.typing import Array
from ...cost_model import estimate_work

# A finite float32 in place of infinity, so that adding weights leaves it unchanged.
_EXCLUDED = 1e30

# In typical weights: rounding noise, the noise that breaks ties, and a gain that exceeds both.
_MIN_GAIN, _TIE_NOISE, _MIN_ASPIRATION_GAIN = 1e-6, 1e-4, 1e-3


@jit_fastmath
def _run_tabu_steps(
    weights: Array, labels: Array, best_labels: Array, tenures: Array, tie_breakers: Array
) -> int:
    """Write the best labels visited to ``best_labels``. Returns the operation count, in rows.

    ``weights`` is (n_points, n_points), ``tenures`` (n_steps,), ``tie_breakers`` (2 * n_points,).
    """
    n_points = len(labels)
    weight_to_cluster = np.zeros((n_points + 1, n_points), dtype=np.float32)
    cluster_sizes = np.zeros(n_points + 1, dtype=np.int64)
    n_clusters = 0
    for i in range(n_points):
        cluster_sizes[labels[i]] += 1
        n_clusters = max(n_clusters, labels[i] + 1)
        for j in range(n_points):
            weight_to_cluster[labels[i], j] += weights[i, j]
    tabu_until = np.zeros(n_points, dtype=np.int64)
    current, best_other = np.empty(n_points, dtype=np.float32), np.empty(n_points, dtype=np.float32)
    total_gain, best_total_gain, n_rows_read = 0.0, 0.0, 0
    for i in range(n_points):  # mask each point's current cluster, so that a plain maximum skips it
        current[i], weight_to_cluster[labels[i], i] = weight_to_cluster[labels[i], i], -_EXCLUDED
    for step in range(len(tenures)):
        for i in range(n_points):
            best_other[i] = 0.0 if cluster_sizes[labels[i]] > 1 else -_EXCLUDED
        for c in range(n_clusters):
            if cluster_sizes[c]:
                n_rows_read += 1
                for i in range(n_points):
                    weight = weight_to_cluster[c, i]
                    best_other[i] = weight if weight > best_other[i] else best_other[i]
        point, best_gain, shift = -1, -0.1 * _EXCLUDED, step * 7 % n_points
        for i in range(n_points):
            gain = best_other[i] - current[i] + tie_breakers[i + shift]
            if gain > best_gain and (
                tabu_until[i] <= step or total_gain + gain > best_total_gain + _MIN_ASPIRATION_GAIN
            ):
                point, best_gain = i, gain
        if point < 0:
            continue
        source, target, empty = labels[point], -1, n_clusters
        for c in range(n_clusters):
            if not cluster_sizes[c]:
                empty = c
            elif weight_to_cluster[c, point] == best_other[point]:
                target = c
        if target < 0:
            target, n_clusters = empty, max(n_clusters, empty + 1)
            weight_to_cluster[target] = 0.0
        total_gain += best_other[point] - current[point]
        weight_to_cluster[source, point], current[point] = current[point], best_other[point]
        weight_to_cluster[target, point] = -_EXCLUDED
        labels[point], tabu_until[point] = target, step + tenures[step]
        cluster_sizes[source] -= 1
        cluster_sizes[target] += 1
        for i in range(n_points):
            weight = weights[point, i]
            weight_to_cluster[source, i] -= weight
            weight_to_cluster[target, i] += weight
            current[i] += weight * np.float32((labels[i] == target) - (labels[i] == source))
        if total_gain > best_total_gain + _MIN_GAIN:
            best_total_gain = total_gain
            for i in range(n_points):
                best_labels[i] = labels[i]
    return n_rows_read + 20 * len(tenures) + n_points


def run_tabu_search(
    weights: Array, labels: Array, n_steps: int, rng: np.random.Generator
) -> tuple[Array, float]:
    """Return the best labels visited, and the work. ``weights`` is square, float32 and near 1."""
    n_points, labels = len(labels), renumber_labels(labels)
    best_labels = labels.copy()
    tenure_range = min(n_points // 3, int(rng.integers(5, 15 + n_points // 8)))
    tenures = rng.integers(2, 4 + tenure_range, size=n_steps)
    tie_breakers = rng.random(2 * n_points, dtype=np.float32) * np.float32(_TIE_NOISE)
    n_rows = _run_tabu_steps(weights, labels, best_labels, tenures, tie_breakers)
    return best_labels, estimate_work(
        python_calls=25, scalar_ops=3 * n_rows, simd_ops=2 * n_rows * n_points
    )
