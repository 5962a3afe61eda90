"""Detects input that correlation clustering would misread, and names the conversion."""

import os
import warnings
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import callback

from .._utils.typing import Matrix
from ..problems.correlation.similarity_validation import SYMMETRY_TOLERANCE
from ..problems.distances import to_canonical_csr

_GRAPH_CONVERSIONS = {
    "networkx": "networkx.to_scipy_sparse_array(graph), whose rows follow list(graph)",
    "igraph": "graph.get_adjacency_sparse(), with attribute='weight' for a weighted graph",
}

_PACKAGE_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep

_SKIPPED_DIRECTORIES = _PACKAGE_DIRECTORY, os.path.dirname(callback.__file__) + os.sep


def warn_caller(message: str) -> None:
    """Attribute a UserWarning to the first stack frame outside this package and fit's decorator."""
    warnings.warn(message, stacklevel=2, skip_file_prefixes=_SKIPPED_DIRECTORIES)


def check_matrix_type(X: Any, name: str) -> None:
    """Reject graph objects and vectors. The graph libraries are not imported."""
    for base in type(X).__mro__:
        library = base.__module__.partition(".")[0]
        if base.__name__ == "Graph" and library in _GRAPH_CONVERSIONS:
            raise ValueError(
                f"{name} must be a matrix. Got a graph from {library}. Pass "
                f"{_GRAPH_CONVERSIONS[library]}, as a precomputed matrix with "
                "threshold='modularity'."
            )
    is_flat_list = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Real)
    if is_flat_list or len(getattr(X, "shape", ())) == 1:
        raise ValueError(
            f"{name} must be 2-dimensional. Got shape {np.shape(X)}. For condensed distances, as "
            f"from pdist, pass -scipy.spatial.distance.squareform({name}) as a precomputed matrix "
            "with threshold=-cutoff. For a single feature, reshape it to (n_samples, 1)."
        )


def warn_if_symmetric(X: Matrix, affinity: Any) -> None:
    if X.shape[0] != X.shape[1] or X.shape[0] < 2:
        return
    if sparse.issparse(X):
        X = to_canonical_csr(X)  # abs would sum duplicates in place, in the caller's matrix
    with np.errstate(over="ignore"):
        is_symmetric = abs(X - X.T).max() <= SYMMETRY_TOLERANCE * abs(X).max()
    if is_symmetric:
        warn_caller(
            f"X is square and symmetric, but affinity={affinity!r} reads its rows as features. "
            "If X holds similarities, set affinity='precomputed'."
        )
