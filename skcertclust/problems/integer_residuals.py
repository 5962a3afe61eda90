"""The rounding errors of integers beyond 2**53, such as nanosecond timestamps, in float64."""

from fractions import Fraction
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.typing import Array, Matrix

# Every integer of smaller magnitude is a float64.
MAX_EXACT_INTEGER = 2.0**53

# A 64-bit integer with these bits cleared has at most 53 significant bits.
_LOW_BITS = 2**11 - 1


def _subtract_exactly(values: Array, rounded: Array) -> Array:
    """``values - rounded`` where ``values`` holds integers, and 0 elsewhere."""
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    if values.dtype.kind in "iu" and values.itemsize == 8:
        low_bits = values & _LOW_BITS
        return ((values - low_bits).astype(np.float64) - rounded) + low_bits
    if values.dtype != object:
        return np.zeros(values.shape)
    residuals = [int(v) - int(r) if isinstance(v, Integral) else 0 for v, r in zip(values, rounded)]
    return _convert_residuals(residuals, rounded)


def _convert_residuals(residuals: list[Any], rounded: Array) -> Array:
    if max(map(abs, residuals)) > MAX_EXACT_INTEGER:
        raise ValueError(
            f"X holds integers of magnitude {np.abs(rounded).max():.3g}, and the limit is 2**106. "
            "Convert X to float64."
        )
    return np.array(residuals, dtype=np.float64)


def compute_integer_residuals(original: Any, X: Matrix) -> Matrix | None:
    """``original - X``, exactly, or None if the conversion to ``X`` rounded no integer.

    ``original`` is the user's array, sparse matrix, DataFrame or list, and ``X`` is its validated
    floating-point form. The result has the shape of ``X``, and is sparse if ``original`` is.
    """
    if getattr(getattr(original, "dtype", None), "kind", None) == "f":
        # Of the floats, only np.longdouble loses digits.
        return (original - X).astype(np.float64) if original.dtype.itemsize > 8 else None
    if not X.size or max(X.max(), -X.min()) < MAX_EXACT_INTEGER:
        return None
    if sparse.issparse(original):
        residuals = sparse.csr_array(original, copy=True)
        residuals.sum_duplicates()
        residuals.data = _subtract_exactly(residuals.data, residuals.data.astype(np.float64))
        return residuals if residuals.data.any() else None
    # A DataFrame converted whole would give its integer columns the dtype of the float ones.
    indexer = getattr(original, "iloc", original)
    if not hasattr(original, "dtypes"):
        indexer = np.asarray(original, dtype=getattr(original, "dtype", object))
    residuals = np.zeros(X.shape)
    for j in np.flatnonzero((np.abs(X) >= MAX_EXACT_INTEGER).any(axis=0)).tolist():
        residuals[:, j] = _subtract_exactly(np.asarray(indexer[:, j]), X[:, j])
    return residuals if residuals.any() else None


def _to_fraction(value: Any) -> Fraction:
    if isinstance(value, np.floating):
        return Fraction(*value.as_integer_ratio())
    if isinstance(value, np.generic):
        value = value.astype(np.int64).item() if value.dtype.kind in "mM" else value.item()
    return Fraction(value.decode() if isinstance(value, bytes) else value)


def compute_residuals(original: Any, X: Matrix) -> Matrix | None:
    """As `compute_integer_residuals`, and for more types, which saved k-means proofs round.

    These are time zones, sparse and np.longdouble columns, and large decimals or text.
    """
    is_frame = hasattr(original, "iloc")
    if isinstance(original, list | tuple) and (array := np.asarray(original)).dtype.char in "gmM":
        original = array
    if not is_frame and getattr(getattr(original, "dtype", None), "kind", "O") not in "OSTU":
        result = compute_integer_residuals(original, X)
        return sparse.csr_array(result) if sparse.issparse(result) else result
    is_rounded = np.ravel((abs(X) >= MAX_EXACT_INTEGER).sum(axis=0)) > 0
    if is_frame:
        is_rounded |= [getattr(dtype, "char", None) == "g" for dtype in original.dtypes]
    if not is_rounded.any():
        return None
    if not hasattr(original, "dtypes"):
        original = np.asarray(original, dtype=object)
    residuals, X = np.zeros(X.shape), X.toarray() if sparse.issparse(X) else X
    for j in np.flatnonzero(is_rounded).tolist():
        column = original.iloc[:, j] if is_frame else original[:, j]
        values = np.asarray(
            column.astype(np.int64) if is_frame and column.dtype.kind == "M" else column
        )
        if values.dtype.kind == "f":
            residuals[:, j] = values - X[:, j]
        elif values.dtype.kind in "OSTU":
            differences = [_to_fraction(v) - Fraction(r) for v, r in zip(values, X[:, j].tolist())]
            residuals[:, j] = _convert_residuals(differences, X[:, j])
        else:
            residuals[:, j] = _subtract_exactly(values, X[:, j])
    return residuals
