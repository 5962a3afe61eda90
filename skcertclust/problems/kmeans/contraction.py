"""Merges groups of points that must share a cluster.

A group then adds to the cost its scatter, which is constant, and the cost of its mean with its
total weight. The computed means are the exact ones of groups that are translated by the means'
rounding errors, and `apply_perturbation_bound` accounts for that translation.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.typing import Array, Matrix
from ..distances import to_canonical_csr
from ..error_bounds import UNDERFLOW, apply_perturbation_bound, compute_roundoff_bound
from .presolve import UNDERFLOW_DISTANCE


class Contraction(NamedTuple):
    """The groups' ``means`` and ``weights``, and their ``scatter`` about the computed means.

    ``displacement`` bounds the weighted Frobenius norm of the means' errors, and ``max_distance``
    the largest of them. ``scatter`` has a relative error of at most ``scatter_error``.
    """

    means: Matrix
    weights: Array
    scatter: float
    scatter_error: float
    displacement: float
    max_distance: float

    def postsolve_bound(self, bound: float, safety_factor: float) -> float:
        """The scatter about the exact means is smaller by the squared norm of the means' errors."""
        displacement = safety_factor * self.displacement
        scatter = self.scatter * (1.0 - safety_factor * self.scatter_error)
        total = bound + max(scatter - displacement**2 - UNDERFLOW, 0.0)
        return apply_perturbation_bound(total * (1.0 - compute_roundoff_bound(2)), displacement)


def _compute_row_norms(X: Matrix) -> Array:
    return np.sqrt((X**2).sum(axis=1))


def contract_groups(points: Matrix, weights: Array, groups: Array) -> Contraction:
    """``groups`` (n_points,) are numbered from 0 without gaps."""
    n_points, n_features = points.shape
    totals, sizes = np.bincount(groups, weights), np.bincount(groups)
    fractions = sparse.csr_array((weights / totals[groups], (groups, np.arange(n_points))))
    # Coordinates are relative to each group's point of largest weight, to avoid cancellation.
    anchors = points[np.lexsort((weights, groups))[sizes.cumsum() - 1]]
    offsets = points - anchors[groups]
    means = anchors + fractions @ offsets
    # A mean's offset has 2 * size + 2 roundings. Adding it errs by at most its own norm.
    spreads = fractions @ _compute_row_norms(offsets)
    errors = np.minimum(compute_roundoff_bound(1) * _compute_row_norms(means), spreads)
    errors += compute_roundoff_bound(2 * int(sizes.max()) + 2) * spreads + UNDERFLOW_DISTANCE
    errors *= 2.0  # covers the rounding of these bounds
    displacement = math.sqrt(totals.sum()) * UNDERFLOW_DISTANCE + math.sqrt(totals @ errors**2)
    scatter = float(weights @ ((points - means[groups]) ** 2).sum(axis=1))
    scatter_error = compute_roundoff_bound(2 * (n_points + n_features + 8))
    means = to_canonical_csr(means) if sparse.issparse(means) else np.ascontiguousarray(means)
    return Contraction(means, totals, scatter, scatter_error, displacement, float(errors.max()))
