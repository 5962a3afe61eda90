"""The weighted mean and scatter of some points, with bounds on their errors."""

import math
from dataclasses import dataclass

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_dominating_factor, compute_norm_upper_bound

# Residuals are formed _CHUNK_ENTRIES entries at a time, so that the data is not copied.
_CHUNK_ENTRIES = 2**18


@dataclass(frozen=True)
class Moments:
    total_weight: float
    mean_error: float  # an upper bound on the distance from the origin to the exact mean
    sums_of_squares: Array  # (n_features,): lower bounds on the diagonal of the scatter matrix
    factor: Array  # (n_features, n_features): factor @ factor.T dominates the scatter matrix


@jit_strict
def _fill_residuals(
    points: Array, weights: Array, indices: Array, origin: Array, out: Array
) -> None:
    """Set the rows of ``out`` to sqrt(w) * (x - origin, 1). Its Gram matrix holds the moments."""
    for row in range(len(indices)):
        i = indices[row]
        root = math.sqrt(weights[i])
        for j in range(len(origin)):
            out[row, j] = root * (points[i, j] - origin[j])
        out[row, len(origin)] = root


def compute_gram_matrix(points: Array, weights: Array, indices: Array, origin: Array) -> Array:
    """The weighted sum of v v' over ``points[indices]``, for v = (x - origin, 1)."""
    n_features = len(origin)
    gram = np.zeros((n_features + 1, n_features + 1))
    chunk_size = max(_CHUNK_ENTRIES // (n_features + 1), 256)
    buffer = np.empty((min(chunk_size, len(indices)), n_features + 1))
    for start in range(0, len(indices), chunk_size):
        chunk = indices[start : start + chunk_size]
        _fill_residuals(points, weights, chunk, origin, buffer)
        gram += buffer[: len(chunk)].T @ buffer[: len(chunk)]
    return gram


def bound_moments(gram: Array, n_terms: int, checker: Checker) -> Moments:
    """The moments from a Gram matrix whose sums have at most ``n_terms`` roundings."""
    n_features = len(gram) - 1
    scatter = gram[:n_features, :n_features]
    first_moment = gram[n_features, :n_features]
    total_weight = float(gram[n_features, n_features])
    error = checker.safety_factor * compute_roundoff_bound(2 * n_terms + n_features + 16)
    trace = float(np.trace(scatter)) + UNDERFLOW
    offsets = (
        np.abs(first_moment) + error * np.sqrt(total_weight * (scatter.diagonal() + UNDERFLOW))
    ) / total_weight
    offsets *= 1.0 + error
    # Moving the origin from the mean adds total_weight * offset offset' to the scatter.
    sums_of_squares = scatter.diagonal() * (1.0 - error) - total_weight * offsets**2 * (1.0 + error)
    return Moments(
        total_weight,
        compute_norm_upper_bound(offsets),
        sums_of_squares,
        compute_dominating_factor(scatter, error * trace),
    )


def compute_moments(
    points: Array, weights: Array, indices: Array, origin: Array, n_terms: int, checker: Checker
) -> Moments:
    """The moments of ``points[indices]`` about ``origin`` (n_features,), near their mean."""
    n_features = len(origin)
    entry_work = work_units.MOMENTS_ENTRY + work_units.MOMENTS_PRODUCT * n_features
    checker.add_work(
        len(indices) * n_features * entry_work + work_units.MOMENTS_CUBIC * n_features**3
    )
    return bound_moments(compute_gram_matrix(points, weights, indices, origin), n_terms, checker)
