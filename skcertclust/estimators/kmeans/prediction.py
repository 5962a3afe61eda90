"""`predict` and `transform` by matrix products: 3 times as fast as differences on 784 features.

Products suffer cancellation far from the origin, so ambiguous results are recomputed from
differences. X has shape (n_samples, n_features), and centers (n_clusters, n_features). Arrays named
``norms`` hold squared norms.
No certificate depends on this module.
"""

import numpy as np
from scipy import sparse
from sklearn.utils import gen_batches

from ..._utils.jit import as_read_only, jit_fastmath
from ..._utils.threads import run_over_rows
from ..._utils.typing import Array, Matrix
from ...problems.distances import compute_distances, find_nearest_centers

# Below any of these minimums, differences are as fast.
_MIN_FEATURES = 24
_MIN_FLOAT32_FEATURES = 16  # predict multiplies float32 rows in float32, which is twice as fast
_MIN_SAMPLES = 32
_MIN_OPERATIONS = 1_000_000

# A matrix product takes _PRODUCT_TIME_RATIO of the time of the same arithmetic on differences.
_PRODUCT_TIME_RATIO = 0.25

# Rows are multiplied in chunks of about _CHUNK_ENTRIES entries, which stay in the cache.
_CHUNK_ENTRIES = 2**18
_MIN_CHUNK_ROWS = 64

# A squared distance under _CANCELLATION_RATIO times the squared norms has lost two digits.
_CANCELLATION_RATIO = 0.01

# With centers of a magnitude in _SAFE_RANGE no product underflows, in float32 too.
_SAFE_RANGE = (1e-10, 1e10)


@jit_fastmath
def _find_nearest_by_products(
    X: Array, products: Array, offsets: Array, error_terms: Array, labels: Array
) -> None:
    """Write each sample's argmin of ``product + offset``, or -1 if rounding could change it.

    ``products`` has shape (n_clusters, n_samples), so that the loop over samples vectorizes.
    """
    best, second_best = np.full(len(X), np.inf), np.full(len(X), np.inf)
    for a in range(len(offsets)):
        offset = offsets[a]
        for i in range(len(X)):
            score = products[a, i] + offset
            labels[i] = a if score < best[i] else labels[i]
            second_best[i] = min(second_best[i], max(best[i], score))
            best[i] = min(best[i], score)
    constant, linear, quadratic = error_terms[0], error_terms[1], error_terms[2]
    for i in range(len(X)):
        norm = 0.0
        for j in range(X.shape[1]):
            norm += np.float64(X[i, j]) * np.float64(X[i, j])
        error = constant + linear * np.sqrt(norm) + quadratic * norm
        is_finite = norm < 1e40  # then no product overflowed
        labels[i] = labels[i] if is_finite and second_best[i] - best[i] > 2.0 * error else -1


@jit_fastmath
def _subtract_origin(X: Array, origin: Array, rows: Array, norms: Array) -> None:
    for i in range(len(X)):
        norm = 0.0
        for j in range(X.shape[1]):
            difference = X[i, j] - origin[j]
            rows[i, j] = difference
            norm += difference * difference
        norms[i] = norm


@jit_fastmath
def _convert_to_distances(
    X: Array, centers: Array, products: Array, norms: Array, center_norms: Array, distances: Array
) -> None:
    for i in range(len(X)):
        for a in range(len(centers)):
            total = norms[i] + center_norms[a]
            sq_distance = total + products[i, a]
            if not sq_distance > _CANCELLATION_RATIO * total:
                sq_distance = 0.0
                for j in range(X.shape[1]):
                    sq_distance += (X[i, j] - centers[a, j]) ** 2
            distances[i, a] = np.sqrt(sq_distance)


def _should_use_products(X: Matrix, centers: Array, min_features: int) -> bool:
    if sparse.issparse(X) or X.shape[1] < min_features or len(X) < _MIN_SAMPLES:
        return False
    if X.size * len(centers) < _MIN_OPERATIONS:
        return False
    return bool(_SAFE_RANGE[0] < max(centers.max(), -centers.min()) < _SAFE_RANGE[1])


def _split_rows(X: Array, n_centers: int) -> list[slice]:
    batch_size = max(_CHUNK_ENTRIES // max(X.shape[1], n_centers), _MIN_CHUNK_ROWS)
    return list(gen_batches(len(X), batch_size))


def _subtract_mean(centers: Array) -> tuple[Array, Array, Array]:
    origin = centers.mean(axis=0, dtype=np.float64)
    centered = centers - origin
    return origin, centered, np.einsum("ij,ij->i", centered, centered)


def _predict_sparse(X: Matrix, centers: Array) -> Array:
    """Labels, or -1 where rounding could change them. Columns may be unsorted or repeated."""
    centers = centers.astype(np.float64, copy=False)
    entries = sparse.csr_array((X.data, np.arange(X.nnz), X.indptr), (X.shape[0], X.nnz), float)
    center_norms = np.vecdot(centers, centers)
    scores = center_norms - 2.0 * (entries @ centers.T[X.indices])
    radii = np.sqrt(center_norms.max()) + abs(entries).sum(axis=1)
    errors = 4.0 * (X.shape[1] + X.nnz + 8.0) * np.finfo(float).eps * radii**2
    n_candidates = (scores <= (scores.min(axis=1) + 2.0 * errors)[:, None]).sum(axis=1)
    is_unambiguous = (n_candidates == 1) & (radii > 1e-100) & (radii < 1e100)
    return np.where(is_unambiguous, scores.argmin(axis=1), -1).astype(np.int32)


def _predict_dense(X: Array, centers: Array) -> Array:
    # With m the origin and s = c - m: |x - c|^2 - |x - m|^2 = -2 x.s + (2 m.s + |s|^2).
    origin, centered, center_norms = _subtract_mean(centers)
    offsets = 2.0 * (centered @ origin) + center_norms
    factors = (-2.0 * centered).astype(X.dtype, copy=False)

    # The product's error is `product_eps * |x| |s|`. That of the offsets and of the reference
    # differences is `float64_eps * (|x| + radius)^2`, at most twice the sum of the squares.
    product_eps, float64_eps = (
        (X.shape[1] + 8) * float(np.finfo(t).eps) for t in (X.dtype, np.float64)
    )
    max_norm = np.sqrt(center_norms.max())
    radius = np.linalg.norm(origin) + max_norm
    error_terms = np.array(
        [4.0 * float64_eps * radius**2, 1.1 * product_eps * max_norm, 4.0 * float64_eps]
    )

    labels = np.empty(len(X), dtype=np.int32)

    @np.errstate(all="ignore")  # each thread has its own
    def predict_range(start: int, stop: int) -> None:
        X_range, out = X[start:stop], labels[start:stop]
        for rows in _split_rows(X_range, len(centers)):
            _find_nearest_by_products(
                X_range[rows], factors @ X_range[rows].T, offsets, error_terms, out[rows]
            )

    run_over_rows(predict_range, len(X), _PRODUCT_TIME_RATIO * X.size * len(centers) + X.size)
    return labels


@np.errstate(all="ignore")
def predict(X: Matrix, centers: Array) -> Array:
    """The labels that `find_nearest_centers` returns, ties included."""
    min_features = _MIN_FLOAT32_FEATURES if X.dtype == np.float32 else _MIN_FEATURES
    # Sparse differences first copy the centers, which takes 15 times as long on 10 wide rows.
    if sparse.issparse(X) and X.nnz + X.shape[0] < X.shape[1]:
        labels = _predict_sparse(X, centers)
    elif _should_use_products(X, centers, min_features):
        labels = _predict_dense(as_read_only(X), centers)
    else:
        return find_nearest_centers(X, centers)[0]
    ambiguous = np.flatnonzero(labels < 0)
    if 2 * len(ambiguous) > len(labels):  # too many to be worth a copy
        return find_nearest_centers(X, centers)[0]
    if len(ambiguous):
        labels[ambiguous] = find_nearest_centers(X[ambiguous], centers)[0]
    return labels


def transform(X: Matrix, centers: Array) -> Array:
    """Euclidean distances to the centers, in the dtype of X."""
    if not _should_use_products(X, centers, _MIN_FEATURES):
        return compute_distances(X, centers).astype(X.dtype, copy=False)
    centers = np.array(centers, dtype=np.float64, order="C")
    origin, centered, center_norms = _subtract_mean(centers)
    centered *= -2.0
    distances = np.empty((len(X), len(centers)), dtype=X.dtype)
    chunks = _split_rows(X, len(centers))
    buffer = np.empty(X[chunks[0]].shape)
    norms = np.empty(len(buffer))
    with np.errstate(all="ignore"):
        for rows in chunks:
            chunk = as_read_only(X[rows])
            _subtract_origin(chunk, origin, buffer, norms)
            if norms.max() == np.inf:  # only `compute_distances` handles overflow
                return compute_distances(X, centers).astype(X.dtype, copy=False)
            products = buffer[: len(chunk)] @ centered.T
            _convert_to_distances(chunk, centers, products, norms, center_norms, distances[rows])
    return distances
