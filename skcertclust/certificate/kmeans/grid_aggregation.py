"""Grid aggregation by linear binning, for many points in few dimensions.

min_a |x - c_a|^2 - |x|^2 is concave in x. So distributing each point's weight over the corners of
its cell, with the point as their mean, raises the objective of any centers by at most the added
variance.
"""

import itertools
from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.base import BoundPostsolve
from ...problems.chunked.problem import ChunkedKMeansProblem
from ...problems.error_bounds import apply_perturbation_bound, compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_norm_upper_bound
from ..field_validation import check_condition, check_finite_scalar, check_limit, check_type
from ..proof import Proof

MAX_FEATURES = 4

# Above MIN_CORNER_LIMIT, corners may not outnumber points. That limits the memory of nested grids.
MIN_CORNER_LIMIT = 1000

# The integer coordinates of a corner are packed into a key of _KEY_BITS bits.
_KEY_BITS = 60

# A corner with a weight below _NEGLIGIBLE_WEIGHT is omitted, which can only lower the optimum.
_NEGLIGIBLE_WEIGHT = 2.0**-200

# Rounding can move a point across the face of its cell. The corners that this adds are lighter than
# MIN_RELATIVE_WEIGHT times the lightest point, so omitting them keeps the other indices.
MIN_RELATIVE_WEIGHT = 1e-7


@jit_strict
def _bin_linearly(fractions: Array, weights: Array, cells: Array, cell_weights: Array) -> float:
    """Accumulate ``cell_weights`` (n_cells, 2**d), and return the added variance.

    ``fractions`` (n_points, d) are the coordinates within the ``cells`` (n_points,), in [0, 1].
    """
    d, variance = fractions.shape[1], 0.0
    for i in range(len(weights)):
        for j in range(d):
            variance += weights[i] * (fractions[i, j] * (1.0 - fractions[i, j]))
        for corner in range(2**d):
            weight = weights[i]
            for j in range(d):
                weight *= fractions[i, j] if corner >> (d - 1 - j) & 1 else 1.0 - fractions[i, j]
            cell_weights[cells[i], corner] += weight
    return variance


def _count_key_bits(n_features: int) -> int:
    return min(_KEY_BITS // n_features, 50)


def is_valid_spacing(spacing: float, n_features: int, max_abs: float) -> bool:
    """Whether the grid coordinates of points up to ``max_abs`` fit a key."""
    if n_features > MAX_FEATURES or not 1e-100 < spacing < 1e100:
        return False
    return bool(max_abs / spacing + 2.0 < 2.0 ** (_count_key_bits(n_features) - 1))


def is_applicable(problem: KMeansProblem, spacing: float) -> bool:
    if problem.is_sparse or problem.n_features > MAX_FEATURES:
        return False
    max_abs = max(problem.points.max(), -problem.points.min())
    return is_valid_spacing(spacing, problem.n_features, max_abs)


def estimate_aggregation_work(problem: KMeansProblem | ChunkedKMeansProblem) -> float:
    point_work = work_units.GRID_POINT + work_units.GRID_CORNER * 2**problem.n_features
    return work_units.GRID_CALL + problem.n_points * point_work


class BinnedPoints(NamedTuple):
    """The ascending ``keys`` and the ``weights`` of the corners, both of shape (n_corners,)."""

    keys: Array
    weights: Array
    added_variance: float
    norm: float  # bounds the weighted Frobenius norm of the points and of their corners
    min_point_weight: float


def bin_points(points: Array, weights: Array, spacing: float) -> BinnedPoints:
    d = points.shape[1]
    key_units, key_origin = 1 << _count_key_bits(d) * np.arange(d), 2 ** (_count_key_bits(d) - 1)
    fractions = points / spacing
    floors = np.floor(fractions)
    fractions -= floors
    keys, cells = np.unique((floors.astype(np.int64) + key_origin) @ key_units, return_inverse=True)
    cell_weights = np.zeros((len(keys), 2**d))
    added_variance = _bin_linearly(fractions, weights, cells, cell_weights) * spacing**2
    key_offsets = np.array(list(itertools.product((0, 1), repeat=d))) @ key_units
    keys, corners = np.unique((keys[:, None] + key_offsets).ravel(), return_inverse=True)
    norm = compute_norm_upper_bound(np.sqrt(weights)[:, None] * (np.abs(points) + 2.0 * spacing))
    corner_weights = np.bincount(corners, cell_weights.ravel())
    return BinnedPoints(keys, corner_weights, added_variance, norm, weights.min(initial=np.inf))


def build_corner_problem(
    problem: KMeansProblem | ChunkedKMeansProblem,
    binned: BinnedPoints,
    spacing: float,
    min_weight: float = MIN_RELATIVE_WEIGHT,
) -> tuple[KMeansProblem, BoundPostsolve]:
    """The problem of the corners that weigh more than ``min_weight`` times the lightest point."""
    d, bits = problem.n_features, _count_key_bits(problem.n_features)
    keep_mask = binned.weights > max(_NEGLIGIBLE_WEIGHT, min_weight * binned.min_point_weight)
    keys, weights = binned.keys[keep_mask], binned.weights[keep_mask]
    check_condition(len(keys), f"no corner has a weight above {_NEGLIGIBLE_WEIGHT:.3g}")
    points = ((keys[:, None] >> bits * np.arange(d) & (2**bits - 1)) - 2 ** (bits - 1)) * spacing
    cache_key = problem._derive_cache_key("lattice", np.array([spacing, min_weight]).view(np.int64))

    # The fractions are those of slightly moved points, and the corners are rounded too.
    displacement = compute_roundoff_bound(8) * binned.norm
    error = compute_roundoff_bound((problem.n_points + 16) * (d + 2))

    def postsolve_bound(bound: float) -> float:
        binned_bound = apply_perturbation_bound(bound, displacement) * (1.0 - error)
        bound = max(binned_bound - binned.added_variance * (1.0 + error), 0.0)
        return apply_perturbation_bound(bound, displacement)

    return KMeansProblem(points, weights, problem.n_clusters, cache_key=cache_key), postsolve_bound


def aggregate_on_grid(
    problem: KMeansProblem, spacing: float, min_weight: float = MIN_RELATIVE_WEIGHT
) -> tuple[KMeansProblem, BoundPostsolve]:
    binned = bin_points(problem.points, problem.weights, spacing)
    return build_corner_problem(problem, binned, spacing, min_weight)


class GridAggregationProof(Proof):
    """The spacing of the grid, and a proof for its corners."""

    spacing: float
    subproof: Proof
    min_weight: float = MIN_RELATIVE_WEIGHT

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        spacing = check_finite_scalar(self.spacing, "spacing")
        check_condition(
            is_applicable(check_type(problem, KMeansProblem, "problem"), spacing),
            f"grid aggregation requires dense X, n_features <= {MAX_FEATURES} and a spacing in "
            "(1e-100, 1e100) whose grid coordinates fit a key; "
            f"got n_features={problem.n_features}, spacing={spacing!r}",
        )
        checker.add_work(estimate_aggregation_work(problem))
        min_weight = check_finite_scalar(self.min_weight, "min_weight")
        corners, postsolve_bound = aggregate_on_grid(problem, spacing, min_weight)
        check_limit(corners.n_points, max(problem.n_points, MIN_CORNER_LIMIT), "n_corners")
        return postsolve_bound(checker.check_proof(self.subproof, corners).bound)
