"""Distances from rows to centers, computed from differences to avoid cancellation."""

import math

import numpy as np
from scipy import sparse

from .._utils.jit import as_read_only, jit_strict
from .._utils.threads import run_over_rows
from .._utils.typing import Array, Matrix

# Rows are transposed in blocks of _BLOCK_SIZE, so that the loops over them vectorize.
_BLOCK_SIZE = 64

# Data with more than _SMALL_ENTRIES entries and a density below _SPARSE_DENSITY is stored sparse,
# and all other data dense, so that the input format cannot change the result.
_SPARSE_DENSITY = 0.2
_SMALL_ENTRIES = 2**22

# Centers below 2**-_SAFE_EXPONENT are scaled up to 2**_SAFE_EXPONENT, so squares do not underflow.
_SAFE_EXPONENT = 300

# An overflowed distance is recomputed with exponents lowered by _OVERFLOW_EXPONENT_STEP.
_OVERFLOW_EXPONENT_STEP = 600

# Above _MIN_SAFE_COST per unit of weight, the underflow error is negligible.
_MIN_SAFE_COST = 2.0**-900

# A difference below _CANCELLATION_RATIO times its operands is recomputed with higher precision.
_CANCELLATION_RATIO = 1e-3
_EPSILON = 2.0**-52


@jit_strict
def _assign_dense_rows(
    X: Array, centers: Array, start: int, stop: int, labels: Array, minima: Array, distances: Array
) -> None:
    """Fill rows ``start:stop`` of ``labels``, ``minima`` and, unless empty, ``distances``.

    The outputs have shapes (n_rows,), (n_rows,) and (n_rows, n_centers). Distances are squared.
    """
    n_features = X.shape[1]
    block = np.zeros((n_features, _BLOCK_SIZE))
    total, best = np.empty(_BLOCK_SIZE), np.empty(_BLOCK_SIZE)
    nearest = np.zeros(_BLOCK_SIZE, dtype=np.int64)
    n_unrolled = n_features - n_features % 4
    for offset in range(start, stop, _BLOCK_SIZE):
        n_rows = min(_BLOCK_SIZE, stop - offset)
        for i in range(n_rows):
            best[i], nearest[i] = np.inf, 0
            for j in range(n_features):
                block[j, i] = X[offset + i, j]
        for a in range(len(centers)):
            for i in range(n_rows):
                total[i] = 0.0
            for j in range(0, n_unrolled, 4):
                p, q, r, s = centers[a, j], centers[a, j + 1], centers[a, j + 2], centers[a, j + 3]
                for i in range(n_rows):
                    total[i] += ((block[j, i] - p) ** 2 + (block[j + 1, i] - q) ** 2) + (
                        (block[j + 2, i] - r) ** 2 + (block[j + 3, i] - s) ** 2
                    )
            for j in range(n_unrolled, n_features):
                p = centers[a, j]
                for i in range(n_rows):
                    total[i] += (block[j, i] - p) ** 2
            for i in range(n_rows):
                nearest[i] = a if total[i] < best[i] else nearest[i]
                best[i] = min(total[i], best[i])
            if len(distances):
                for i in range(n_rows):
                    distances[offset + i, a] = total[i]
        for i in range(n_rows):
            labels[offset + i], minima[offset + i] = nearest[i], best[i]


@jit_strict
def _add_compensated(high: float, low: float, term: float) -> tuple[float, float]:
    """Knuth's two-sum: add ``term`` to ``high``, and the rounding error to ``low``."""
    total = high + term
    rounded_term = total - high
    return total, low + ((high - (total - rounded_term)) + (term - rounded_term))


@jit_strict
def _compute_compensated_norms(centers: Array, high: Array, low: Array, n_nonzero: Array) -> None:
    """Fill each center's squared norm ``high + low`` and its number of non-zeros."""
    for a in range(len(centers)):
        high[a], low[a], n_nonzero[a] = 0.0, 0.0, 0
        for j in range(centers.shape[1]):
            if centers[a, j]:
                high[a], low[a] = _add_compensated(high[a], low[a], centers[a, j] ** 2)
                n_nonzero[a] += 1


@jit_strict
def _assign_sparse_rows(
    indptr: Array,
    indices: Array,
    data: Array,
    centers_t: Array,
    norms: Array,
    norm_errors: Array,
    n_nonzero: Array,
    start: int,
    stop: int,
    labels: Array,
    minima: Array,
    distances: Array,
) -> None:
    """As `_assign_dense_rows`, for CSR rows and ``centers_t`` of shape (n_features, n_centers).

    Stored columns contribute squared differences, and the others the remainder of the norm.
    """
    n_features, n_centers = centers_t.shape
    stored, covered = np.empty(n_centers), np.empty(n_centers)
    for i in range(start, stop):
        for a in range(n_centers):
            stored[a], covered[a] = 0.0, 0.0
        for p in range(indptr[i], indptr[i + 1]):
            value, j = data[p], indices[p]
            for a in range(n_centers):
                stored[a] += (value - centers_t[j, a]) ** 2
                covered[a] += centers_t[j, a] ** 2
        nearest, best = 0, np.inf
        for a in range(n_centers):
            remainder = (norms[a] - covered[a]) + norm_errors[a]
            if not stored[a] + remainder >= _CANCELLATION_RATIO * norms[a]:  # or NaN, on overflow
                # Compensated summation costs a pass over the row, not over all features.
                high, low, n_uncovered = norms[a], norm_errors[a], n_nonzero[a]
                for p in range(indptr[i], indptr[i + 1]):
                    high, low = _add_compensated(high, low, -(centers_t[indices[p], a] ** 2))
                    n_uncovered -= centers_t[indices[p], a] != 0.0
                remainder = high + low if n_uncovered else 0.0
                error_bound = n_features * _EPSILON * norms[a]
                if n_uncovered and not stored[a] + remainder >= _CANCELLATION_RATIO * error_bound:
                    remainder, index = 0.0, np.int64(indptr[i])
                    for column in range(n_features):
                        if index < indptr[i + 1] and indices[index] == column:
                            index += 1
                        else:
                            remainder += centers_t[column, a] ** 2
            nearest = a if stored[a] + remainder < best else nearest
            best = min(best, stored[a] + remainder)
            if len(distances):
                distances[i, a] = stored[a] + remainder
        labels[i], minima[i] = nearest, best


def to_canonical_csr(X: Matrix) -> Matrix:
    """A float64 CSR array with sorted, distinct indices. ``X`` is not modified."""
    X = sparse.csr_array(X, dtype=np.float64)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if X.indices.dtype != np.int32 and max(X.nnz, *X.shape) < 2**31:  # as scikit-learn requires
        X = sparse.csr_array((X.data, *sparse.safely_cast_index_arrays(X)), shape=X.shape)
    return X


def get_csr_arrays(X: Matrix) -> list[Array]:
    """Row pointers, columns and values for a kernel. Unsigned indices skip numba's sign checks."""
    indptr, indices = (array.view(f"u{array.itemsize}") for array in (X.indptr, X.indices))
    return [as_read_only(array) for array in (indptr, indices, X.data)]


def to_working_format(X: Matrix) -> Matrix:
    """``X`` as CSR or dense, depending on its size and density but not on its format."""
    n_entries = X.shape[0] * X.shape[1]
    if sparse.issparse(X):
        X = to_canonical_csr(X)
    if n_entries > _SMALL_ENTRIES:
        n_nonzero = np.count_nonzero(X.data if sparse.issparse(X) else X)
        if n_nonzero < _SPARSE_DENSITY * n_entries:
            X = to_canonical_csr(X)
            if X.nnz > n_nonzero:  # stored zeros would count as work, and so move the budget
                X = X.copy()
                X.eliminate_zeros()
            return X
    return X.toarray() if sparse.issparse(X) else X


def match_format(matrix: Matrix, template: Matrix) -> Matrix:
    """The matrix as CSR if the template is sparse, and otherwise dense."""
    if sparse.issparse(template):
        return to_canonical_csr(matrix)
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def find_used_columns(X: Matrix, centers: Array | None = None) -> Array | None:
    """The columns that CSR ``X`` or ``centers`` use. None unless most columns are unused."""
    if not sparse.issparse(X):
        return None
    is_used = np.zeros(X.shape[1], dtype=bool) if centers is None else centers.any(axis=0)
    is_used[X.indices] = True
    return np.flatnonzero(is_used) if 0 < 2 * np.count_nonzero(is_used) < len(is_used) else None


def _choose_initial_exponent(centers: Array) -> int:
    exponent = math.frexp(max(centers.max(), -centers.min()))[1]
    return max(exponent - _SAFE_EXPONENT, -1000) if exponent < -_SAFE_EXPONENT else 0


def _assign_scaled_rows(
    X: Matrix, centers: Array, exponent: int, distances: Array
) -> tuple[Array, Array]:
    """Nearest centers and squared distances, with coordinates divided by ``2**exponent``."""
    if centers.size > _SMALL_ENTRIES and (columns := find_used_columns(X, centers)) is not None:
        X, centers = X[:, columns], centers[:, columns]  # the kernel needs a transposed copy
    centers = np.require(centers, np.float64, ["C", "W"])  # one signature, so one compilation
    if sparse.issparse(X):
        X = to_canonical_csr(X)
    if exponent:
        X, centers = X.astype(np.float64) * 2.0**-exponent, centers * 2.0**-exponent
    n_rows = X.shape[0]
    labels, minima = np.empty(n_rows, dtype=np.int32), np.empty(n_rows)
    if sparse.issparse(X):
        norms = np.empty((3, len(centers)))
        _compute_compensated_norms(centers, *norms)
        kernel, operands = _assign_sparse_rows, [*get_csr_arrays(X), centers.T.copy(), *norms]
    else:
        kernel, operands = _assign_dense_rows, [as_read_only(np.ascontiguousarray(X)), centers]
    run_over_rows(
        lambda *rows: kernel(*operands, *rows, labels, minima, distances),
        n_rows,
        X.size * len(centers),
    )
    return labels, minima


@np.errstate(over="ignore")
def find_nearest_centers(
    X: Matrix, centers: Array, exponent: int | None = None
) -> tuple[Array, Array]:
    """Each row's nearest center (the first, in a tie) and squared distance, both (n_rows,)."""
    exponent = _choose_initial_exponent(centers) if exponent is None else exponent
    labels, minima = _assign_scaled_rows(X, centers, exponent, np.empty((0, 0)))
    overflowed = np.flatnonzero(minima == np.inf)
    if exponent:
        np.ldexp(minima, 2 * exponent, out=minima)
    if len(overflowed) and exponent < _OVERFLOW_EXPONENT_STEP:
        labels[overflowed], minima[overflowed] = find_nearest_centers(
            X[overflowed], centers, exponent + _OVERFLOW_EXPONENT_STEP
        )
    return labels, minima


@np.errstate(over="ignore")
def compute_distances(X: Matrix, centers: Array, exponent: int | None = None) -> Array:
    """Euclidean distances, of shape (n_rows, n_centers)."""
    exponent = _choose_initial_exponent(centers) if exponent is None else exponent
    distances = np.empty((X.shape[0], len(centers)))
    _assign_scaled_rows(X, centers, exponent, distances)
    np.sqrt(distances, out=distances)
    if exponent:
        np.ldexp(distances, exponent, out=distances)
    if distances.max(initial=0.0) == np.inf and exponent < _OVERFLOW_EXPONENT_STEP:
        return np.where(
            distances < np.inf,
            distances,
            compute_distances(X, centers, exponent + _OVERFLOW_EXPONENT_STEP),
        )
    return distances


def is_cost_in_range(cost: float, weights: Array) -> bool:
    """Whether the weighted sum of squares ``cost`` is unaffected by underflow and overflow."""
    return bool(max(weights.max(), 1.0) * _MIN_SAFE_COST < cost < math.inf)


@np.errstate(over="ignore", invalid="ignore")
def subtract_centers(X: Matrix, centers: Array, labels: Array) -> Matrix:
    """``X - centers[labels]`` in float64, of shape (n_rows, n_features)."""
    if sparse.issparse(X):
        return to_canonical_csr(X) - to_canonical_csr(centers)[labels]
    return np.subtract(X, centers[labels], dtype=np.float64)


@np.errstate(over="ignore")
def compute_scaled_cost(X: Matrix, weights: Array) -> float:
    """The weighted sum of the rows' squared norms, at any scale.

    A cost too small for float64 is rounded up, since any clustering of cost 0 is called optimal.
    """
    entries = sparse.coo_array(X)
    roots = np.sqrt(weights)[entries.row] * np.abs(entries.data)
    exponent = math.frexp(roots.max(initial=0.0))[1]
    scaled = np.square(np.ldexp(roots, -exponent)).sum()
    cost = float(np.ldexp(scaled, 2 * exponent))
    is_rounded_down = np.ldexp(cost, -2 * exponent) < scaled or (not cost and entries.data.any())
    return math.nextafter(cost, math.inf) if is_rounded_down else cost


@np.errstate(over="ignore")
def compute_assignment_cost(X: Matrix, centers: Array, weights: Array) -> tuple[Array, float]:
    """Each row's nearest center (n_rows,), and the weighted sum of the squared distances.

    A row of weight 0 adds no cost, even if its distance overflows.
    """
    labels, minima = find_nearest_centers(X, centers)
    minima[weights == 0.0] = 0.0
    minima *= weights
    cost = float(minima.sum())
    if not is_cost_in_range(cost, weights):
        rows = np.flatnonzero(weights)
        cost = compute_scaled_cost(subtract_centers(X[rows], centers, labels[rows]), weights[rows])
    return labels, cost
