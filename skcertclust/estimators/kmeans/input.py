"""Validates the centers and the sample count of a k-means fit."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from ..._utils.typing import Array
from ...problems.column_names import match_columns
from ...problems.sample_validation import read_values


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
            f"n_clusters ({n_clusters}). Possibly due to duplicate or merged points in X.",
            ConvergenceWarning,
            stacklevel=stacklevel + 1,
        )
