"""Validation of samples and their weights, shared by the estimators and `verify`."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array
from sklearn.utils.validation import validate_data

from .._utils.labels import is_missing
from .._utils.typing import Array, Matrix
from .lazy_arrays import load_into_memory

_SAMPLE_FORMAT: dict[str, Any] = {
    "accept_sparse": "csr",
    "dtype": [np.float64, np.float32],
    "order": "C",
}


def sum_integer_duplicates(S: Any) -> Any:
    """Sum duplicate bool or integer entries in their dtype, as ``toarray`` does, on a copy.

    Floats are left to `to_canonical_csr`. Its float64 sum differs from ``toarray`` only by
    rounding, and version 1 certificates depend on it.
    """
    if sparse.issparse(S) and S.dtype.kind in "biu":
        S = S.tocsr()
        if not S.has_canonical_format:
            S = S.copy()
            S.sum_duplicates()
    return S


def convert_missing_values(values: Any, name: str) -> Any:
    """Refuse a mask, which scikit-learn would drop, and replace pandas' NA by NaN."""
    if any(map(np.ma.is_masked, values if isinstance(values, list | tuple) else [values])):
        raise ValueError(
            f"{name} has masked values, which are missing like NaN. Drop or impute their rows."
        )
    if isinstance(values, np.ndarray) and values.dtype == object:
        return np.where(is_missing(values.ravel()).reshape(values.shape), np.nan, values)
    return values


def read_values(values: Any, name: str) -> Any:
    """The user's numbers in a form that scikit-learn's validation reads correctly."""
    return convert_missing_values(load_into_memory(values, name), name)


def check_samples(X: Any, estimator: Any = None, **parameters: Any) -> Matrix:
    """``X`` as a C-ordered or CSR float matrix. ``estimator`` records or checks feature names."""
    X, parameters = sum_integer_duplicates(read_values(X, "X")), _SAMPLE_FORMAT | parameters
    if estimator is None:
        return check_array(X, input_name="X", **parameters)
    return validate_data(estimator, X, **parameters)


def check_weights(sample_weight: Any, n_samples: int) -> Array:
    """Convert None, a scalar or non-negative values to weights of shape (n_samples,)."""
    if sample_weight is None:
        return np.ones(n_samples)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_samples, sample_weight)
    weights = check_array(
        read_values(sample_weight, "sample_weight"),
        ensure_2d=False,
        dtype=np.float64,
        copy=True,
        ensure_non_negative=True,
        input_name="sample_weight",
    )
    if weights.shape != (n_samples,):
        raise ValueError(f"sample_weight.shape == {weights.shape}, expected {(n_samples,)}!")
    if not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    return weights
