"""Detects input that correlation clustering would misread, and names the conversion."""

import os
import warnings
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import callback

from .._utils.typing import Matrix
from ..problems.correlation.graphs import get_graph_library
from ..problems.correlation.similarity_validation import SYMMETRY_TOLERANCE
from ..problems.distances import to_canonical_csr

# A feature dominates if its standard deviation exceeds the median of the others by this factor.
_MAX_SCALE_RATIO = 5.0

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep

_SKIPPED_DIRECTORIES = _PACKAGE_DIRECTORY, os.path.dirname(callback.__file__) + os.sep


def warn_caller(message: str) -> None:
    """Attribute a UserWarning to the first stack frame outside this package and fit's decorator."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=_SKIPPED_DIRECTORIES)


def check_matrix_type(X: Any, name: str) -> None:
    """Reject vectors, and graphs where they have not been converted."""
    if library := get_graph_library(X):
        raise ValueError(
            f"{name} is a graph from {library}, which requires affinity='precomputed'. To find its "
            "communities, also set threshold='modularity'."
        )
    is_flat_list = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Real)
    if is_flat_list or len(getattr(X, "shape", ())) == 1:
        raise ValueError(
            f"{name} must be 2-dimensional. Got shape {np.shape(X)}. For condensed distances, as "
            f"from pdist, pass -scipy.spatial.distance.squareform({name}) as a precomputed matrix "
            "with threshold=-cutoff. For a single feature, reshape it to (n_samples, 1)."
        )


def warn_if_unscaled(X: Matrix, feature_names: Any) -> None:
    """For a result of one cluster, which the distances of a single feature may have caused."""
    if X.shape[1] < 2 or sparse.issparse(X):
        return
    X = X / (np.abs(X).max() or 1.0)
    deviations = np.clip(X, *np.quantile(X, [0.05, 0.95], axis=0)).std(axis=0)  # without outliers
    others = np.sort(deviations[deviations > 0.0])[:-1]
    if len(others) and deviations.max() > _MAX_SCALE_RATIO * np.median(others):
        index, share = int(deviations.argmax()), deviations.max() ** 2 / (deviations**2).sum()
        warn_caller(
            "The rows form one cluster, since their distances resemble those of one Gaussian. But "
            f"feature {index if feature_names is None else feature_names[index]!r} has {share:.1%} "
            "of the variance, so it alone decides the distances. Scale the features first, as with "
            "make_pipeline(StandardScaler(), SDPCorrelationClustering())."
        )


def warn_if_symmetric(X: Matrix, name: str, value: Any) -> None:
    if X.shape[0] != X.shape[1] or X.shape[0] < 2:
        return
    if sparse.issparse(X):
        X = to_canonical_csr(X)  # abs would sum duplicates in place, in the caller's matrix
    with np.errstate(over="ignore"):
        is_symmetric = abs(X - X.T).max() <= SYMMETRY_TOLERANCE * abs(X).max()
    if is_symmetric:
        warn_caller(
            f"X is square and symmetric, but {name}={value!r} reads its rows as features. "
            f"If X holds a value for each pair of samples, set {name}='precomputed'."
        )
