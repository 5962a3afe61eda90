"""Features for distances, without the rounding of their conversion to float64.

Where that conversion rounds an entry, as for integers beyond 2**53, the matrix is complex. The
real part is the float64 value and the imaginary part is its residual, so the entry is their sum,
and indexing, stacking, subtraction and comparison apply to both.
"""

from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.typing import Array, Matrix
from ..distances import match_format, to_canonical_csr, to_working_format
from ..integer_residuals import compute_residuals
from ..unique_rows import find_unique_rows, hash_rows


def has_residuals(X: Matrix) -> bool:
    return bool(X.dtype.kind == "c")


def to_float64_features(X: Matrix) -> Matrix:
    """The result of `check_samples` in the working format. Residuals are already in it."""
    return X if has_residuals(X) else to_working_format(X).astype(np.float64, copy=False)


def add_residuals(original: Any, X: Matrix) -> Matrix:
    """`to_float64_features` of ``X = check_samples(original)``, with any non-zero residuals."""
    canonical = to_canonical_csr(X) if sparse.issparse(X) else X
    residuals = compute_residuals(original, canonical, all_types=True)
    X = to_float64_features(X)
    if residuals is None or not abs(residuals).max():
        return X
    return X + 1j * match_format(residuals, X)


def to_csr_features(X: Matrix) -> Matrix:
    if has_residuals(X):
        return to_canonical_csr(X.real) + 1j * to_canonical_csr(X.imag)
    return to_canonical_csr(X)


def round_features(X: Matrix) -> Matrix:
    return X.real + X.imag if has_residuals(X) else X


def find_unique_features(X: Matrix) -> tuple[Array, Array]:
    """As `find_unique_rows`. Rows that differ only in their residuals are distinct."""
    keys = hash_rows(X.real.copy()) + hash_rows(X.imag.copy()) if has_residuals(X) else None
    return find_unique_rows(X, np.ones(X.shape[0], dtype=bool), keys)


def find_first_occurrences(X: Matrix) -> Array:
    """For each row, the index of the first row that equals it."""
    distinct_index = find_unique_features(X)[1]
    return np.unique(distinct_index, return_index=True)[1][distinct_index]
