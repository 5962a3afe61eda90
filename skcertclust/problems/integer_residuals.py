"""The rounding errors of values such as nanosecond timestamps, in float64."""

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


def _to_fraction(value: Any) -> Fraction:
    if isinstance(value, np.floating):
        return Fraction(*value.as_integer_ratio())
    if isinstance(value, np.generic):
        value = value.astype(np.int64).item() if value.dtype.kind in "mM" else value.item()
    return Fraction(value.decode() if isinstance(value, bytes) else value)


def _subtract_exactly(values: Array, rounded: Array, all_types: bool) -> Array:
    if values.dtype.kind in "mM":
        values = values.astype(np.int64)
    if values.dtype.kind in "iu" and values.itemsize == 8:
        low_bits = values & _LOW_BITS
        return ((values - low_bits).astype(np.float64) - rounded) + low_bits
    if values.dtype.kind == "f" and all_types:
        return values - rounded
    if values.dtype.kind not in "OSTU":
        return np.zeros(values.shape)
    residuals: list[Any] = [
        _to_fraction(v) - Fraction(r) if all_types or isinstance(v, Integral) else 0
        for v, r in zip(values, rounded.tolist())
    ]
    if max(map(abs, residuals)) > MAX_EXACT_INTEGER:
        raise ValueError(
            f"X holds integers of magnitude {np.abs(rounded).max():.3g}, and the limit is 2**106. "
            "Convert X to float64."
        )
    return np.array(residuals, dtype=np.float64)


def compute_residuals(original: Any, X: Matrix, all_types: bool = False) -> Matrix | None:
    """``original - X``, exactly, or None if the conversion to ``X`` rounded no integer.

    ``original`` is the user's array, sparse matrix, DataFrame or list, and ``X`` is its validated
    floating-point form. The result has the shape of ``X``, and is CSR if ``original`` is sparse.

    ``all_types`` adds time zones, np.longdouble columns, and large decimals or text. Proofs of
    similarity matrices, and of k-means before format version 3, are for their rounded values.
    """
    if all_types and isinstance(original, list | tuple):
        original = array if (array := np.asarray(original)).dtype.char in "gmM" else original
    kind = getattr(getattr(original, "dtype", None), "kind", "O")
    if kind == "f":  # of the floats, only np.longdouble loses digits
        residuals = (original - X).astype(np.float64) if original.dtype.itemsize > 8 else None
        return sparse.csr_array(residuals) if sparse.issparse(residuals) else residuals
    is_frame = all_types and hasattr(original, "iloc")
    is_longdouble = is_frame and [getattr(dtype, "char", None) == "g" for dtype in original.dtypes]
    if not X.size or (max(X.max(), -X.min()) < MAX_EXACT_INTEGER and not np.any(is_longdouble)):
        return None
    if sparse.issparse(original):
        residuals = sparse.csr_array(original, copy=True)
        residuals.sum_duplicates()
        residuals.data = _subtract_exactly(residuals.data, residuals.data.astype(float), all_types)
        return residuals if residuals.data.any() else None
    # A DataFrame converted whole would give its integer columns the dtype of the float ones.
    if not hasattr(original, "dtypes"):
        original = np.asarray(original, dtype=object if kind == "O" else None)
    residuals, X = np.zeros(X.shape), X.toarray() if sparse.issparse(X) else X
    for j in np.flatnonzero((np.abs(X) >= MAX_EXACT_INTEGER).any(axis=0) | is_longdouble).tolist():
        column = getattr(original, "iloc", original)[:, j]
        if is_frame and column.dtype.kind == "M":
            column = column.astype(np.int64)
        residuals[:, j] = _subtract_exactly(np.asarray(column), X[:, j], all_types)
    return residuals if residuals.any() else None
