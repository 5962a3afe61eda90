"""Converts centers between the user's coordinates and those of the presolved problem."""

import numpy as np

from ..._utils.typing import Array
from ...problems.kmeans.original import OriginalKMeansProblem


def scale_centers(original: OriginalKMeansProblem, centers: Array) -> Array:
    """The inverse of `unscale_centers`, clipped so that costs stay finite."""
    with np.errstate(over="ignore"):
        shifted = centers - original.presolve.shift[original.columns]
        return np.ldexp(shifted, -original.presolve.point_exponent).clip(-1e100, 1e100)


def to_presolved_centers(original: OriginalKMeansProblem, centers: Array) -> Array:
    """``centers`` (any k, n_features) in the columns and coordinates of the presolved problem."""
    return scale_centers(original, centers[:, original.columns])


def expand_centers(original: OriginalKMeansProblem, centers: Array) -> Array:
    """Insert zeros for the columns of X that the presolved problem omits."""
    expanded = np.zeros((len(centers), original.X.shape[1]), dtype=centers.dtype)
    expanded[:, original.columns] = centers
    return expanded
