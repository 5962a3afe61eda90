"""Converts a solver's labels to the centers that the estimator reports."""

from functools import cmp_to_key

import numpy as np
from scipy.optimize import linear_sum_assignment

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array
from ...problems.distances import compute_distances, find_nearest_centers
from ...problems.kmeans.original import OriginalKMeansProblem
from ...solvers.kmeans.center_scaling import expand_centers, scale_centers, to_presolved_centers
from ...solvers.state import SolverState

# Up to _MAX_EXACT_MATCHING centers are matched optimally, which takes a square matrix.
_MAX_EXACT_MATCHING = 2048

# Centers of float32 data stay float64 if rounding them would add _ROUNDING_FRACTION * gap_tol.
_ROUNDING_FRACTION = 1e-3


def _compare_rows(left: Array, right: Array) -> int:
    """Lexicographic order, faster than ``np.lexsort``, which sorts once per feature."""
    j = (left != right).argmax()
    return int(left[j] > right[j]) - int(left[j] < right[j])


def match_centers(reference: Array, centers: Array) -> Array:
    """The permutation (k,) that puts each of ``centers`` at the index of a close reference center.

    With many centers, mutual nearest neighbors are paired first, and the rest in chunks.
    """
    k = len(reference)
    matches = np.full(k, -1)
    if k > _MAX_EXACT_MATCHING:
        nearest = find_nearest_centers(reference, centers)[0]
        is_mutual = find_nearest_centers(centers, reference)[0][nearest] == np.arange(k)
        matches[is_mutual] = nearest[is_mutual]
    unmatched = np.flatnonzero(matches < 0)
    for chunk in iter_row_chunks(len(unmatched), len(unmatched)):
        rows, available = unmatched[chunk], np.setdiff1d(np.arange(k), matches)
        costs = compute_distances(reference[rows], centers[available]) ** 2
        matches[rows] = available[linear_sum_assignment(costs)[1]]
    return matches


def _sort_rows(rows: Array) -> Array:
    sort_key = cmp_to_key(_compare_rows)
    return np.array(sorted(range(len(rows)), key=lambda index: sort_key(rows[index])))


def order_centers(centers: Array, reference: Array | None) -> Array:
    """The centers in lexicographic order, or else numbered to match ``reference``."""
    return centers[_sort_rows(centers) if reference is None else match_centers(reference, centers)]


def compute_final_centers(
    original: OriginalKMeansProblem, state: SolverState, reference: Array | None
) -> tuple[Array, Array]:
    """The centroids (n_clusters, n_features), sorted or else numbered to match ``reference``.

    Also returns the index (n_clusters,) of each among the state's non-empty clusters.
    """
    problem, k = original.problem, original.problem.n_clusters
    cluster_weights = np.bincount(state.incumbent, problem.weights, minlength=k)
    is_used = cluster_weights > 0
    means = problem.compute_centroids(state.incumbent)[0][is_used]
    centers = original.unscale_centers(means)
    downcast = centers.astype(original.X.dtype)
    squared_shifts = ((scale_centers(original, downcast) - means) ** 2).sum(axis=1)
    added_cost = cluster_weights[is_used] @ squared_shifts
    if added_cost <= _ROUNDING_FRACTION * min(state.gap_tol, 1e-4) * state.primal_bound:
        centers = downcast
    order = np.resize(_sort_rows(centers), k)
    if reference is not None:
        scaled = scale_centers(original, centers[order])
        order = order[match_centers(to_presolved_centers(original, reference), scaled)]
    return expand_centers(original, centers[order]), order
