"""Validates k-means input, and builds the problem and its specification."""

import warnings
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_array

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array, Matrix
from ...certificate.kmeans.spec import KMeansSpec, SizeConstrainedKMeansSpec, StoredPresolve
from ...problems.column_names import get_column_names, match_columns
from ...problems.integer_residuals import compute_residuals
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.size_constraint import SizeLimits
from ...problems.sample_validation import check_weights, read_values
from ..alignment import check_same_index
from .size_parameters import parse_size_parameters

# Centers with more entries are stored without their columns of zeros, if those are the majority.
_MAX_FULL_ENTRIES = 2**22

# The record that holds each combination of constraints. Their fields are among its own.
_SPEC_TYPES: dict[tuple[type, ...], type[KMeansSpec]] = {
    (): KMeansSpec,
    (SizeLimits,): SizeConstrainedKMeansSpec,
}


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


def build_kmeans_problem(
    raw_X: Any,
    X: Matrix,
    sample_weight: Any,
    n_clusters: int,
    size_min: Any = None,
    size_max: Any = None,
) -> OriginalKMeansProblem:
    """``X`` is the validated form of the user's ``raw_X``."""
    constraints = parse_size_parameters(size_min, size_max, sample_weight, X.shape[0], n_clusters)
    check_same_index(sample_weight, raw_X, "sample_weight")
    weights = check_weights(sample_weight, X.shape[0])
    return OriginalKMeansProblem(
        X,
        weights,
        n_clusters,
        feature_names=get_column_names(raw_X),
        residuals=compute_residuals(raw_X, X, all_types=True),
        constraints=constraints,
    )


def build_kmeans_spec(original: OriginalKMeansProblem, centers: Array | None) -> KMeansSpec:
    stored: dict[str, Any] = {"point_of_sample": downcast_integers(original.point_of_sample)}
    presolve = StoredPresolve(**vars(original.presolve) | stored)
    columns = None
    if centers is not None and centers.size > _MAX_FULL_ENTRIES:
        used = np.flatnonzero(centers.any(axis=0))
        if 2 * len(used) < centers.shape[1]:
            centers, columns = centers[:, used], used
    fields = {"n_features": original.X.shape[1], "feature_names": original.feature_names}
    for constraint in original.constraints:
        fields |= constraint._asdict()  # type: ignore[attr-defined]
    spec_type = _SPEC_TYPES[tuple(map(type, original.constraints))]
    return spec_type(original.problem.n_clusters, centers, presolve, columns, **fields)
