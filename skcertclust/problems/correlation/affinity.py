"""Similarities between rows of features, with errors that are bounded on any machine."""

import math

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array, Matrix
from ..distances import compute_distances
from ..error_bounds import compute_roundoff_bound
from .features import has_residuals
from .neighbors import compute_all_distances, find_nearest_rows
from .similarity_validation import check_entry_count

# A dense affinity of this many rows takes under 4 GB at its peak.
MAX_DENSE_ROWS = 12_000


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
