"""An order of points in which consecutive points are close in space."""

import numpy as np
from scipy.spatial import KDTree

from ..._utils.typing import Array


def compute_spatial_order(points: Array) -> Array:
    """The indices (n_points,) of ``points`` (n_points, n_features) in a k-d tree's leaf order."""
    # SciPy does not document `indices`, but builds the tree 1.4 (3 features) to 2.7 (9 features)
    # times as fast as scikit-learn, whose `get_arrays` gives the same.
    return KDTree(points, leafsize=8).indices.astype(np.int64)
