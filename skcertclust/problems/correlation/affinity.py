"""Similarities between rows of features, with errors that are bounded on any machine."""

import math

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import as_read_only, jit_strict
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array, Matrix
from ..distances import compute_distances
from ..error_bounds import compute_roundoff_bound
from .features import has_residuals
from .neighbors import compute_all_distances, find_nearest_rows
from .similarity_validation import check_entry_count

# A dense affinity of this many rows takes under 4 GB at its peak.
MAX_DENSE_ROWS = 12_000

# With fewer features, differences are as fast as matrix products.
_MIN_PRODUCT_FEATURES = 64

# Within this factor of 1, gamma makes the underflow or overflow of a square negligible.
_MAX_PRODUCT_GAMMA = 1e200

# Above this density, dense matrix products are faster than sparse loops.
_MIN_PRODUCT_DENSITY = 0.05

# Each task computes this many rows of a kernel, at which matrix products reach their full speed.
_BLOCK_ROWS = 192


def check_dense_size(n_rows: int) -> None:
    if n_rows > MAX_DENSE_ROWS:
        raise ValueError(
            f"A dense affinity takes at most {MAX_DENSE_ROWS:,} rows, and X has {n_rows:,}. "
            "Use affinity='nearest_neighbors', which stays sparse."
        )


def _to_dense(rows: Matrix) -> Array:
    return rows.toarray() if sparse.issparse(rows) else rows


def compute_cross_distances(X: Matrix, Y: Matrix) -> Array:
    """Euclidean distances between the rows of ``X`` and ``Y``, of shape (n_x, n_y)."""
    if has_residuals(X) or has_residuals(Y):
        return compute_all_distances(X, Y)
    distances = np.empty((X.shape[0], Y.shape[0]))
    for chunk in iter_row_chunks(X.shape[0], max(Y.shape)):
        distances[chunk] = compute_distances(Y, _to_dense(X[chunk])).T
    return distances


def apply_rbf(distances: Array, gamma: float) -> Array:
    """``exp(-gamma * distances**2)``, in place."""
    with np.errstate(over="ignore"):
        distances *= math.sqrt(gamma)
        np.square(distances, out=distances)
    return np.exp(np.negative(distances, out=distances), out=distances)


@jit_strict
def _convert_products(X: Array, norms: Array, start: int, products: Array) -> None:
    """Overwrite the centered products of the rows ``start + i`` and ``start + j`` with distances.

    With N the sum of their ``norms``, the square s = N - 2 * product is within 2 (d + 5) N
    roundoffs, centering included. It is kept if N <= 4 s, and else computed from differences. As
    t exp(-t) <= 1 / e, the rbf's error is then under 3 (d + 5) + 8 roundoffs, for d features.
    """
    differences = np.empty(X.shape[1])
    for i in range(len(products)):
        for j in range(products.shape[1]):
            total = norms[start + i] + norms[start + j]
            squared = total - 2.0 * products[i, j]
            if not total <= 4.0 * squared < np.inf:
                first, second = X[start + i], X[start + j]
                for column in range(len(differences)):
                    differences[column] = first[column] - second[column]
                squared = np.dot(differences, differences)
            products[i, j] = np.sqrt(squared)


@np.errstate(over="ignore", invalid="ignore")
def compute_upper_kernel(X: Matrix, gamma: float | None) -> Array:
    """The rbf, or without ``gamma`` the cosine, in the upper triangle of (n_rows, n_rows)."""
    n_rows, n_features = X.shape
    if sparse.issparse(X) and X.nnz > _MIN_PRODUCT_DENSITY * n_rows * n_features:
        X = X.toarray() if n_features < n_rows else X  # no larger than the result
    centered = None
    if gamma is None:
        X = _normalize_rows(X)
    elif (
        not (sparse.issparse(X) or has_residuals(X))
        and n_features >= _MIN_PRODUCT_FEATURES
        and max(gamma, 1.0 / gamma) < _MAX_PRODUCT_GAMMA
    ):
        X = as_read_only(np.ascontiguousarray(X))
        centered = X - np.median(X[:: 1 + n_rows // 100], axis=0)  # limits cancellation
        norms = np.vecdot(centered, centered)
    kernel = np.empty((n_rows, n_rows))

    def fill_rows(rows: slice) -> None:
        columns = slice(rows.start, None)
        if gamma is None:
            block = _to_dense(X[columns] @ X[rows].T).T
        elif centered is None:
            block = apply_rbf(compute_cross_distances(X[rows], X[columns]), gamma)
        else:
            _convert_products(X, norms, rows.start, block := centered[rows] @ centered[columns].T)
            apply_rbf(block, gamma)
        kernel[rows, columns] = block

    map_in_threads(fill_rows, gen_batches(n_rows, _BLOCK_ROWS))
    return kernel


def _normalize_rows(X: Matrix) -> Matrix:
    # Divide by the largest magnitude first, so that the squares neither overflow nor underflow.
    for compute_norms in (lambda A: abs(A).max(axis=1), lambda A: np.sqrt((A**2).sum(axis=1))):
        X = X * (1.0 / np.maximum(np.ravel(_to_dense(compute_norms(X))), 1e-300))[:, None]
    return sparse.csr_array(X) if sparse.issparse(X) else X


def compute_cosine(X: Matrix, Y: Matrix) -> Array:
    """Cosine similarities, of shape (n_x, n_y). A row of zeros has similarity 0 to every row."""
    X, Y = _normalize_rows(X), _normalize_rows(Y).T
    similarities = np.empty((X.shape[0], Y.shape[1]))
    for chunk in iter_row_chunks(*similarities.shape):
        similarities[chunk] = _to_dense(X[chunk] @ Y)
    return similarities


def compute_kernel_error(X: Matrix) -> float:
    """A bound on the absolute error of a computed rbf or cosine similarity."""
    return compute_roundoff_bound(4 * X.shape[1] + 32) * (1e3 if sparse.issparse(X) else 1.0)


def build_neighbor_graph(X: Matrix, n_neighbors: int) -> tuple[Matrix, Array]:
    """The directed adjacency matrix of each row's nearest other rows, and the farthest distances.

    The shapes are (n_samples, n_samples) and (n_samples,).
    """
    n_samples = X.shape[0]
    check_entry_count(2 * n_samples * n_neighbors, "The neighbor graph", "Lower n_neighbors.")
    neighbors, distances = find_nearest_rows(X, X, n_neighbors + 1)
    is_other = neighbors != np.arange(n_samples)[:, None]
    is_other[is_other.all(axis=1), -1] = False  # earlier duplicates displaced the row itself
    entries = (
        np.ones(n_samples * n_neighbors),
        neighbors[is_other],
        np.arange(n_samples + 1) * n_neighbors,
    )
    return sparse.csr_array(entries, shape=(n_samples, n_samples)), distances[:, -1].copy()
