"""Validates k-means input, and builds the problem."""

import math
import warnings
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from ..._utils.typing import Array, Matrix
from ...problems.column_names import get_column_names, match_columns
from ...problems.integer_residuals import compute_integer_residuals
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.size_limits import SizeLimits
from ...problems.sample_validation import check_weights, read_values
from ..alignment import check_same_index


def check_centers(
    centers: Any,
    name: str,
    n_features: int,
    n_clusters: int | None = None,
    feature_names: tuple[str, ...] | None = None,
) -> Array:
    centers = read_values(match_columns(centers, feature_names, name), name)
    centers = check_array(centers, accept_sparse=True, dtype=np.float64, input_name=name)
    expected = (n_clusters or centers.shape[0], n_features)
    for axis, description in enumerate(("number of clusters", "number of features of the data")):
        if centers.shape[axis] != expected[axis]:
            raise ValueError(
                f"The shape of the {'initial ' * (name == 'init')}centers {centers.shape} does not "
                f"match the {description} {expected[axis]}."
            )
    return centers.toarray() if sparse.issparse(centers) else centers


def check_sample_count(n_samples: int, n_clusters: int) -> None:
    if n_samples < n_clusters:
        raise ValueError(f"n_samples={n_samples} should be >= n_clusters={n_clusters}.")


def warn_if_too_few_points(n_points: int, n_clusters: int, stacklevel: int) -> None:
    if n_points < n_clusters:
        warnings.warn(
            f"Number of distinct clusters ({n_points}) found smaller than "
            f"n_clusters ({n_clusters}). Possibly due to duplicate points in X.",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )


def _count_samples(limit: Any, n_samples: int, rounding: Callable[[float], int]) -> int:
    if isinstance(limit, Integral):
        return int(limit)
    count = float(limit) * n_samples  # 0.07 * 100 is 7.000000000000001, which must not round to 8
    tolerance = 4.0 * np.finfo(limit.dtype if isinstance(limit, np.floating) else float).eps
    return round(count) if abs(count - round(count)) <= tolerance * count else rounding(count)


def resolve_size_limits(size_min: Any, size_max: Any, n_samples: int) -> SizeLimits | None:
    """The parameters as numbers of samples. No cluster may be empty."""
    if size_min is None and size_max is None:
        return None
    return SizeLimits(
        1 if size_min is None else max(_count_samples(size_min, n_samples, math.floor), 1),
        n_samples
        if size_max is None
        else min(_count_samples(size_max, n_samples, math.ceil), n_samples),
    )


def build_kmeans_problem(
    raw_X: Any,
    X: Matrix,
    sample_weight: Any,
    n_clusters: int,
    size_min: Any = None,
    size_max: Any = None,
) -> OriginalKMeansProblem:
    """``X`` is the validated form of the user's ``raw_X``."""
    size_limits = resolve_size_limits(size_min, size_max, X.shape[0])
    if size_limits is not None:
        if sample_weight is not None:
            raise ValueError(
                f"size_min={size_min} and size_max={size_max} count samples, so sample_weight must "
                "be None. For integer weights, repeat the rows of X instead."
            )
        size_limits.check_feasibility(X.shape[0], n_clusters)
    check_same_index(sample_weight, raw_X, "sample_weight")
    weights = check_weights(sample_weight, X.shape[0])
    return OriginalKMeansProblem(
        X,
        weights,
        n_clusters,
        feature_names=get_column_names(raw_X),
        residuals=compute_integer_residuals(raw_X, X),
        size_limits=size_limits,
    )
