"""Presolve for k-means: merge duplicate samples, shift them, and scale them by powers of two.

Proofs index the resulting points and are in their units, so a certificate stores these choices.
They may then be applied to samples that differ by rounding. Whatever distance that leaves between a
sample and its point is measured here, and subtracted from the bound.
"""

import math
import zlib
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from ..distances import match_format
from ..error_bounds import compute_roundoff_bound
from ..unique_rows import find_unique_rows, hash_rows

# A sample below NEGLIGIBLE_WEIGHT times the largest weight is omitted, which lowers the bound.
NEGLIGIBLE_WEIGHT = 2.0**-200

# Costs must stay below 2**_MAX_COST_EXPONENT, or float64 could not report them.
_MAX_COST_EXPONENT = 1020

# Rounding can shrink the samples' range by 2**_MAX_EXPONENT_EXCESS before a cost underflows.
_MAX_EXPONENT_EXCESS = 300

# Bounds the square root of the underflow error in a sum of squares of scaled numbers.
UNDERFLOW_DISTANCE = 1e-150


@dataclass(frozen=True, eq=False)
class Presolve:
    """Sample i becomes ``(x_i - shift) * 2**-point_exponent``, at index ``point_of_sample[i]``.

    The index -1 leaves a sample out. Weights are multiplied by ``2**-weight_exponent``.
    ``checksum`` identifies the samples and weights for which these values were chosen.
    """

    point_of_sample: Array
    shift: Array
    point_exponent: int
    weight_exponent: int
    checksum: int


@jit_strict
def _update_column_range(points: Array, low: Array, high: Array) -> None:
    for i in range(len(points)):
        for j in range(points.shape[1]):
            low[j], high[j] = min(low[j], points[i, j]), max(high[j], points[i, j])


def compute_column_range(points: Matrix) -> tuple[Array, Array]:
    """The minimum and the maximum of each column, both of shape (n_features,)."""
    if sparse.issparse(points):
        return points.min(axis=0).toarray().ravel(), points.max(axis=0).toarray().ravel()
    low, high = points[0].copy(), points[0].copy()
    _update_column_range(points, low, high)
    return low, high


def compute_exact_shift(low: Array, high: Array) -> Array:
    """A shift that brings each column to within twice its own range of zero, and rounds nothing.

    Subtraction is exact between numbers within a factor of two (Sterbenz's lemma).
    """
    return np.where(low >= high / 2, low, np.where(high <= low / 2, high, 0.0))


def check_cost_range(n_terms: float, point_exponent: int, weight_exponent: int) -> None:
    """Refuse data on which a cost, a sum of ``n_terms`` weighted squares, could overflow."""
    sum_exponent = math.frexp(4.0 * n_terms)[1]
    if sum_exponent + 2 * point_exponent + max(weight_exponent, 0) > _MAX_COST_EXPONENT:
        raise ValueError(
            "The squared distances between rows are too large for float64. "
            "Divide X, or sample_weight, by a constant."
        )


def _select_rows(X: Matrix, rows: Array) -> Matrix:
    if sparse.issparse(X):
        return X[rows]
    return X.take(rows, axis=0).astype(np.float64, copy=False)


def _get_values(X: Matrix) -> Array:
    return X.data if sparse.issparse(X) else X


def _shift_and_scale(X: Matrix, shift: Array, exponent: int) -> Matrix:
    """``(X - shift) * 2**-exponent``, in place. A shifted sparse column must be fully stored."""
    values = _get_values(X)
    if shift.any():
        values -= shift[X.indices] if sparse.issparse(X) else shift
    if abs(exponent) < 1000:  # the same result, several times as fast
        values *= 2.0**-exponent
    else:
        np.ldexp(values, -exponent, out=values)
    return X


def _find_representatives(point_of_sample: Array) -> Array:
    """The index of one sample of each point, of shape (n_points,)."""
    representatives = np.full(point_of_sample.max() + 2, -1)
    representatives[point_of_sample] = np.arange(len(point_of_sample))
    if len(representatives) < 2 or representatives[:-1].min() < 0:
        raise ValueError("the presolve has a point with no sample")
    return representatives[:-1]


def _check_exponent(stored: int, expected: int, name: str, max_excess: int = 1) -> int:
    """Return ``stored``. The checkers' bounds on underflow and overflow assume numbers near 1."""
    if not -1 <= stored - expected <= max_excess:
        raise ValueError(f"the presolve has {name}={stored}, and the data needs {expected}")
    return stored


class PresolvedSamples:
    """The points (n_points, n_features) and weights (n_points,) that a presolve gives.

    ``displacement`` bounds the weighted Frobenius norm of the differences between the scaled
    samples and their points, and ``max_distance`` the largest of them. ``stored`` is a
    certificate's presolve, and None derives one from ``X + residuals``. Unless
    ``merges_duplicates``, each point must be one sample.
    """

    def __init__(
        self,
        X: Matrix,
        residuals: Matrix | None,
        weights: Array,
        stored: Presolve | None,
        merges_duplicates: bool = True,
    ):
        keys = hash_rows(X)
        checksum = zlib.crc32(weights.astype("<f8"), zlib.crc32(keys.astype("<u8", copy=False)))
        weight_exponent = math.frexp(weights.max())[1]
        if stored is None:
            weights = np.ldexp(weights, -weight_exponent)
            if merges_duplicates:
                point_of_sample = find_unique_rows(X, weights > NEGLIGIBLE_WEIGHT, keys)[1]
            else:  # in the same pseudo-random order
                order = np.argsort(keys, kind="stable")
                order = order[weights[order] > NEGLIGIBLE_WEIGHT]
                point_of_sample = np.full(len(keys), -1)
                point_of_sample[order] = np.arange(len(order))
        else:
            weight_exponent = _check_exponent(
                stored.weight_exponent, weight_exponent, "weight_exponent"
            )
            weights, point_of_sample = np.ldexp(weights, -weight_exponent), stored.point_of_sample
            is_kept = point_of_sample >= 0
            is_invalid = np.where(
                is_kept, weights < NEGLIGIBLE_WEIGHT / 4, weights > NEGLIGIBLE_WEIGHT * 4
            )
            if is_invalid.any():
                raise ValueError(
                    "the presolve must omit exactly the samples of negligible weight, and does "
                    f"not for sample {is_invalid.argmax()}"
                )
        del keys
        representatives = _find_representatives(point_of_sample)
        if not merges_duplicates and len(representatives) != np.count_nonzero(point_of_sample >= 0):
            raise ValueError("the presolve merges samples, which constraints may separate")
        self.weights = np.bincount(point_of_sample + 1, weights)[1:]
        points = _select_rows(X, representatives)

        low, high = compute_column_range(points)
        shift = compute_exact_shift(low, high)
        if stored is not None:
            shift = stored.shift
            if not np.where(shift > 0.0, low > 0.0, (shift == 0.0) | (high < 0.0)).all():
                raise ValueError("the presolve shifts a feature by a number of another sign")
        max_abs = np.maximum(high - shift, shift - low).max()
        if residuals is not None:
            max_abs = max(max_abs, abs(residuals[representatives]).max())
        point_exponent = math.frexp(max_abs)[1]
        if stored is not None:
            expected = point_exponent if max_abs else stored.point_exponent
            point_exponent = _check_exponent(
                stored.point_exponent, expected, "point_exponent", _MAX_EXPONENT_EXCESS
            )
        n_varying = int(np.count_nonzero(low < high)) or 1  # constant features add no cost
        check_cost_range(self.weights.sum() * n_varying, point_exponent, weight_exponent)
        self.presolve = stored or Presolve(
            point_of_sample, shift, point_exponent, weight_exponent, checksum
        )
        self.points = _shift_and_scale(points, shift, point_exponent)

        # A version 1 certificate has no presolve, and is about integers as rounded to float64.
        self.is_certified_data = checksum == stored.checksum if stored else residuals is None
        self.displacement = self.max_distance = 0.0
        if stored is None and residuals is None:
            return
        self._measure_distances(X, residuals, weights, representatives)
        smallest, largest = np.minimum(abs(low), abs(high)), np.maximum(abs(low), abs(high))
        is_rounded = (shift != 0.0) & ((smallest < abs(shift) / 2) | (largest / 2 > abs(shift)))
        if residuals is not None:
            self.points = match_format(
                self.points + self._scale_differences(residuals[representatives]), X
            )
            is_rounded |= abs(residuals).sum(axis=0) > 0.0
        # Two roundings, of numbers of magnitude at most 2 and 4.
        self._add_distance(compute_roundoff_bound(8) * math.sqrt(np.count_nonzero(is_rounded)))

    def _scale_differences(self, differences: Matrix) -> Matrix:
        no_shift = np.zeros(differences.shape[1])
        return _shift_and_scale(differences, no_shift, self.presolve.point_exponent)

    def _add_distance(self, distance: float) -> None:
        """Account for a further error of norm ``distance`` in every point."""
        self.max_distance += distance
        self.displacement += distance * math.sqrt(self.weights.sum())

    def _measure_distances(
        self, X: Matrix, residuals: Matrix | None, weights: Array, representatives: Array
    ) -> None:
        """Bound the distances from the merged samples to the representatives of their points."""
        point_of_sample = self.presolve.point_of_sample
        total, largest, is_displaced = 0.0, 0.0, False
        is_merged = point_of_sample >= 0
        is_merged[representatives] = False
        merged = np.flatnonzero(is_merged)
        for chunk in iter_row_chunks(len(merged), X.size // X.shape[0]):
            rows, others = merged[chunk], representatives[point_of_sample[merged[chunk]]]
            differences = _select_rows(X, rows) - _select_rows(X, others)
            if residuals is not None:
                differences = differences + (residuals[rows] - residuals[others])
            is_displaced = is_displaced or bool(_get_values(differences).any())
            squared_distances = (self._scale_differences(differences) ** 2).sum(axis=1)
            total += float(weights[rows] @ squared_distances)
            largest = max(largest, float(squared_distances.max()))
        if not math.isfinite(total):
            raise ValueError("the presolve merges samples that are far apart")
        if is_displaced:
            inflation = 1.0 + compute_roundoff_bound(sum(X.shape) + 16)
            self.displacement = math.sqrt(total) * inflation
            self.max_distance = math.sqrt(largest) * inflation
            self._add_distance(UNDERFLOW_DISTANCE)
