"""The distances between points, in tiles and with a bound on their relative error."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import as_read_only, jit_strict
from ..._utils.threads import check_not_canceled
from ..._utils.typing import Array, Matrix
from ..distances import get_csr_arrays, to_canonical_csr
from ..error_bounds import compute_roundoff_bound
from ..sample_errors import SampleError

# The metrics that are computed from features, without a square matrix.
EXACT_METRICS = "euclidean", "sqeuclidean", "manhattan", "cosine"

# A tile has about this many entries, so that it stays in the cache.
_TILE_ENTRIES = 2**17

# A distance below this fraction of its two norms is computed again from differences.
_CANCELLATION = 2.0**-12

# Tiles clip scaled distances here, so that no sum overflows. That can only lower a bound.
_MAX_DISTANCE = 2.0**300


class Distances(ABC):
    """The user's distances times ``2**-exponent``, from each point to each candidate medoid."""

    exponent: int

    # No value of a tile exceeds its distance by more than this fraction, apart from underflow.
    relative_error: float

    # Whether all of the user's distances are integers.
    is_integral: bool

    # The work of one distance, in multiply-add operations of a matrix product.
    n_terms = 30.0

    # How far rounding has moved each point, where the distances are squares.
    displacement = 0.0

    @abstractmethod
    def compute_pairs(self, points: Array, medoids: Array) -> Array:
        """The distance of each of ``points`` (n_pairs,) from that entry of ``medoids``."""

    @abstractmethod
    def are_zero(self, points: Array, medoids: Array) -> bool:
        """Whether all those distances are 0, and not merely too small for float64."""

    @abstractmethod
    def iter_tiles(self, candidates: Array) -> Iterator[tuple[slice, Array]]:
        """Ranges of points, each with its distances of shape (n_range, n_candidates)."""


def _iter_ranges(n_points: int, width: int) -> Iterator[slice]:
    for points in iter_row_chunks(n_points, width, _TILE_ENTRIES):
        check_not_canceled()
        yield points


@jit_strict
def _scan_matrix(matrix: Array, min_positive: Array) -> bool:
    """Fill each row's least positive entry, and return whether all entries are integers."""
    is_integral = True
    for i in range(len(matrix)):
        least = np.inf
        for value in matrix[i]:
            is_integral &= value == np.floor(value)
            least = value if 0.0 < value < least else least
        min_positive[i] = least
    return is_integral


@jit_strict
def _gather_tile(matrix: Array, rows: Array, columns: Array, scale: float, tile: Array) -> None:
    for i in range(len(rows)):
        row = matrix[rows[i]]
        for j in range(len(columns)):
            tile[i, j] = min(scale * row[columns[j]], _MAX_DISTANCE)


class MatrixDistances(Distances):
    """The ``rows``, and the same columns, of a finite, non-negative square matrix."""

    def __init__(self, matrix: Array, rows: Array):
        self._matrix, self._rows, least = as_read_only(matrix), rows, np.empty(len(matrix))
        self.is_integral, self.relative_error = _scan_matrix(self._matrix, least), 0.0
        # The largest entry may stand for "unreachable", so the scale comes from the small ones.
        exponents = np.sort(np.frexp(least[least < np.inf])[1])
        self.exponent = max(int(exponents[len(exponents) // 2]), -1000) if len(exponents) else 0

    @np.errstate(over="ignore")
    def compute_pairs(self, points: Array, medoids: Array) -> Array:
        values = self._matrix[self._rows[points], self._rows[medoids]]
        return np.ldexp(values.astype(np.float64), -self.exponent)

    def are_zero(self, points: Array, medoids: Array) -> bool:
        return not self._matrix[self._rows[points], self._rows[medoids]].any()

    def iter_tiles(self, candidates: Array) -> Iterator[tuple[slice, Array]]:
        columns = self._rows[candidates].astype(np.uint64)
        for points in _iter_ranges(len(self._rows), len(columns)):
            tile = np.empty((points.stop - points.start, len(columns)))
            _gather_tile(self._matrix, self._rows[points], columns, 2.0**-self.exponent, tile)
            yield points, tile


def normalize_rows(X: Matrix) -> Matrix:
    """Float64 rows, scaled to length 1. Parallel rows become equal."""
    if not sparse.issparse(X):
        magnitudes = np.abs(X).max(axis=1)
    elif (magnitudes := abs(X).max(axis=1).toarray()).all():
        X, rows = X.copy(), np.repeat(np.arange(X.shape[0]), np.diff(X.indptr))
        X.data /= magnitudes[rows]
        X.data /= np.sqrt(np.bincount(rows, X.data**2))[rows]
        return X
    if not magnitudes.all():
        raise SampleError(
            "metric='cosine' is undefined for {} {}, where all features are 0. Drop such rows.",
            np.flatnonzero(magnitudes == 0.0),
        )
    X = X / magnitudes[:, None]
    return X / np.sqrt(np.square(X).sum(axis=1))[:, None]


@jit_strict
def _fill_overlaps(indptr: Array, indices: Array, data: Array, columns: Array, tile: Array) -> None:
    """The Manhattan distances less both norms, of CSR rows and ``columns`` (n_features, width)."""
    for i in range(len(tile)):
        tile[i] = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            value, column = data[p], columns[indices[p]]
            for j in range(len(column)):
                tile[i, j] += abs(value - column[j]) - (abs(value) + abs(column[j]))


@jit_strict
def _add_norms(tile: Array, row_norms: Array, column_norms: Array, takes_root: bool) -> int:
    """Complete the distances. Those that cancel become -1, and their number is returned."""
    n_cancelled = 0
    for i in range(len(tile)):
        for j in range(len(column_norms)):
            norms = row_norms[i] + column_norms[j]
            value = tile[i, j] + norms
            is_cancelled = not value > _CANCELLATION * norms
            tile[i, j] = -1.0 if is_cancelled else np.sqrt(value) if takes_root else value
            n_cancelled += is_cancelled
    return n_cancelled


class FeatureDistances(Distances):
    """One of EXACT_METRICS on the distinct float64 rows ``X``, which are dense or CSR.

    For cosine, they must come from `normalize_rows`: it is half of their squared distance.
    """

    def __init__(self, X: Matrix, metric: str):
        self._power, self._takes_root = 1 if metric == "manhattan" else 2, metric == "euclidean"
        is_sparse, self._is_cosine = sparse.issparse(X), metric == "cosine"
        values = X.data if is_sparse else X
        shift = 0 if self._is_cosine else math.frexp(np.abs(values).max(initial=0.0))[1]
        shift = max(shift, -1000)
        self.exponent = shift * (1 if self._takes_root else self._power) - self._is_cosine
        self.is_integral = metric in ("manhattan", "sqeuclidean") and not (values % 1.0).any()
        self._X = X * 2.0**-shift
        # Any origin is valid. One among the points makes cancellation rare.
        self._centered = self._X if is_sparse else self._X - np.median(self._X[:256], axis=0)
        if self._power == 1:
            self._centered = to_canonical_csr(self._centered)
        self._norms = (abs(self._centered) ** self._power).sum(axis=1)
        row_length = 2 * int(np.diff(X.indptr).max()) if is_sparse else X.shape[1]
        error = compute_roundoff_bound(row_length + 16)
        self.relative_error = 2.0 * error / _CANCELLATION
        self.displacement = error * self._is_cosine
        self.n_terms = values.size / X.shape[0] * (8.0 if is_sparse or self._power == 1 else 1.0)

    def compute_pairs(self, points: Array, medoids: Array) -> Array:
        totals = np.empty(len(points))
        for chunk in iter_row_chunks(len(points), 16 * self._X.size // self._X.shape[0]):
            differences = self._X[points[chunk]] - self._X[medoids[chunk]]
            totals[chunk] = (abs(differences) ** self._power).sum(axis=1)
        return np.sqrt(totals) if self._takes_root else totals

    def are_zero(self, points: Array, medoids: Array) -> bool:
        return self._is_cosine or np.array_equal(points, medoids)  # cosine has an absolute error

    def iter_tiles(self, candidates: Array) -> Iterator[tuple[slice, Array]]:
        rows, norms = self._centered, self._norms[candidates]
        if sparse.issparse(rows):  # a feature that no candidate uses adds only to the norms
            rows = to_canonical_csr(rows[:, np.unique(rows[candidates].indices)])
        columns = rows[candidates].T
        columns = columns.toarray("C") if sparse.issparse(columns) else columns.copy()
        if self._power == 2:
            columns *= -2.0
        for points in _iter_ranges(len(self._norms), len(candidates)):
            if self._power == 2:
                tile = rows[points] @ columns
            else:
                tile = np.empty((points.stop - points.start, len(candidates)))
                indptr, indices, data = get_csr_arrays(rows)
                _fill_overlaps(indptr[points.start :], indices, data, columns, tile)
            if _add_norms(tile, self._norms[points], norms, self._takes_root):
                i, j = np.divmod(np.flatnonzero(tile < 0.0), len(candidates))
                tile[i, j] = self.compute_pairs(points.start + i, candidates[j])
            yield points, tile
