"""Nearest neighbors that depend neither on the machine nor on the matrix format.

scikit-learn's rounding and tie-breaking vary, so its search only proposes candidates. They are
ranked by sums in a fixed order, and ties go to the earlier row.
"""

import math

import numpy as np
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from ..error_bounds import compute_roundoff_bound
from .features import find_unique_features, round_features, to_csr_features

# Candidates beyond n_neighbors, to detect whether rounding could have reordered the neighbors.
_N_EXTRA_CANDIDATES = 8

# If it could, the search is repeated with _GROWTH_FACTOR times as many candidates.
_GROWTH_FACTOR = 4

# Entries are scaled up to 2**_MAX_EXPONENT. No square overflows, and the fewest underflow.
_MAX_EXPONENT = 480


@jit_strict
def _compute_dense_distances(X: Array, Y: Array, candidates: Array, out: Array) -> None:
    """Fill ``out[i, c]`` with the squared distance from ``X[i]`` to ``Y[candidates[i, c]]``."""
    for i in range(len(candidates)):
        for c in range(candidates.shape[1]):
            j, total = candidates[i, c], 0.0
            for column in range(X.shape[1]):
                difference = X[i, column] - Y[j, column]
                total += (difference.real + difference.imag) ** 2
            out[i, c] = total


@jit_strict
def _compute_sparse_distances(
    indptr: Array, indices: Array, data: Array, indptr_y: Array, indices_y: Array, data_y: Array,
    n_features: int, candidates: Array, out: Array,
) -> None:  # fmt: skip
    """As `_compute_dense_distances`, in the same order, skipping the zero terms."""
    for i in range(len(candidates)):
        for c in range(candidates.shape[1]):
            j, total = candidates[i, c], 0.0
            p, q = indptr[i], indptr_y[j]
            while p < indptr[i + 1] or q < indptr_y[j + 1]:
                left = indices[p] if p < indptr[i + 1] else n_features
                right = indices_y[q] if q < indptr_y[j + 1] else n_features
                x, y = data[p] if left <= right else 0.0, data_y[q] if right <= left else 0.0
                total += ((x - y).real + (x - y).imag) ** 2
                p, q = p + (left <= right), q + (right <= left)
            out[i, c] = total


def _compute_squared_distances(X: Matrix, Y: Matrix, candidates: Array) -> Array:
    squared = np.empty(candidates.shape)
    if sparse.issparse(X):
        arrays = X.indptr, X.indices, X.data, Y.indptr, Y.indices, Y.data
        _compute_sparse_distances(*arrays, X.shape[1], candidates, squared)
    else:
        _compute_dense_distances(X, Y, candidates, squared)
    return squared


def _sort_candidates(X: Matrix, Y: Matrix, candidates: Array) -> tuple[Array, Array]:
    """``candidates`` (n_x, n_candidates) sorted by distance, and their squared distances."""
    candidates = np.sort(candidates, axis=1)
    squared = _compute_squared_distances(X, Y, candidates)
    order = np.argsort(squared, axis=1, kind="stable")
    return np.take_along_axis(candidates, order, 1), np.take_along_axis(squared, order, 1)


def _match_operands(X: Matrix, Y: Matrix) -> tuple[Matrix, Matrix, float]:
    """``X`` and ``Y`` in one format, and a power of two to scale them by.

    It is at least 1: scaling down would make small distances underflow.
    """
    if sparse.issparse(X) or sparse.issparse(Y):
        X, Y = to_csr_features(X), to_csr_features(Y)
    max_abs = float(max(abs(X).max(), abs(Y).max()))
    if (exponent := _MAX_EXPONENT - math.frexp(max_abs)[1]) < 0:
        raise ValueError(
            f"X has an entry of size {max_abs:.3g}, too large for squared distances in float64. "
            "Rescale X, or drop the row if the entry stands for a missing value."
        )
    return X, Y, 2.0 ** min(exponent, 1000)


def compute_all_distances(X: Matrix, Y: Matrix) -> Array:
    """Euclidean distances (n_x, n_y), for features that may have residuals."""
    X, Y, scale = _match_operands(X, Y)
    X, Y, distances = X * scale, Y * scale, np.empty((X.shape[0], Y.shape[0]))
    for chunk in iter_row_chunks(*distances.shape):
        candidates = np.tile(np.arange(Y.shape[0]), (len(distances[chunk]), 1))
        distances[chunk] = np.sqrt(_compute_squared_distances(X[chunk], Y, candidates)) / scale
    return distances


def find_nearest_rows(X: Matrix, Y: Matrix, n_neighbors: int) -> tuple[Array, Array]:
    """The indices of the nearest rows of ``Y``, and their distances, both (n_x, n_neighbors)."""
    X, Y, scale = _match_operands(X, Y)
    distinct, inverse = find_unique_features(X)
    n_rows, Y = Y.shape[0], Y * scale
    origin = 0 if sparse.issparse(Y) else np.median(Y.real, axis=0)  # limits cancellation
    search = NearestNeighbors().fit(round_features(Y - origin))

    nearest = np.empty((len(distinct), n_neighbors), dtype=np.int64)
    distances, is_resolved = np.empty(nearest.shape), np.zeros(len(distinct), dtype=bool)
    n_candidates = n_neighbors + _N_EXTRA_CANDIDATES
    while n_neighbors and len(unresolved := np.flatnonzero(~is_resolved)):
        is_exhaustive = _GROWTH_FACTOR * n_candidates >= n_rows
        width = (n_rows if is_exhaustive else n_candidates) + X.size // X.shape[0]
        for chunk in iter_row_chunks(len(unresolved), width):
            rows = unresolved[chunk]
            queries = X[distinct[rows]] * scale
            centered = round_features(queries - origin)
            if is_exhaustive:
                candidates = np.tile(np.arange(n_rows), (len(rows), 1))
            else:
                candidates = search.kneighbors(centered, n_candidates, return_distance=False)
            candidates, squared = _sort_candidates(queries, Y, candidates)
            nearest[rows] = candidates[:, :n_neighbors]
            distances[rows] = np.sqrt(squared[:, :n_neighbors]) / scale
            magnitudes = (centered**2).sum(axis=1) + squared[:, -1]
            error_bound = 16.0 * compute_roundoff_bound(X.shape[1] + 4) * magnitudes
            is_resolved[rows] = is_exhaustive | (
                squared[:, -1] - squared[:, n_neighbors - 1] > error_bound
            )
        n_candidates *= _GROWTH_FACTOR
    return nearest[inverse], distances[inverse]
