"""Convex reformulation of the pricing problem: a sum-of-squares (SOS) decomposition.

The reduced cost of a column x in {0, 1}^n is written as squares, nonnegative pair terms and the
largest possible constant, as in Billionnet and Elloumi (2007). That is the dual of the semidefinite
relaxation over Y = (x, 1)(x, 1)' with 0 <= Y_ij <= Y_ii, solved here by Douglas-Rachford splitting.
The larger the constant, the fewer nodes the checker's enumeration visits. Starting from a
diagonal factor instead, corr80-1 takes 1.8 times the work.
"""

import numpy as np

from ...._utils.typing import Array
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator

# A rough solution suffices, since `PruningBoundOptimizer` refines it. The step is in mean duals.
_N_ITERATIONS, _STEP = 60, 0.3

# Over-relaxation, in the usual range of 1.5 to 1.8.
_RELAXATION = 1.6

# This fraction of the mean diagonal is added to it, since a nearly singular factor prunes late.
_RIDGE = 0.05


def _project_rows(iterate: Array, row_limits: Array) -> Array:
    """Project ``iterate``, (n_points + 1, n_points + 1), on 0 <= Y_ij <= Y_ii = Y_in and Y_nn = 1.

    ``row_limits``, (n_points,), holds the last projection's Y_ii, and is updated in place.
    """
    inner, diagonal = iterate[:-1, :-1].copy(), np.arange(len(row_limits))
    limit_sum = inner[diagonal, diagonal] + iterate[:-1, -1]
    inner[diagonal, diagonal] = -np.inf
    for _ in range(3):  # Newton's method, from the last iterate's solution
        is_above = inner > row_limits[:, None]
        total = limit_sum + np.where(is_above, inner, 0.0).sum(axis=1)
        row_limits[:] = total / (2.0 + is_above.sum(axis=1))
    np.maximum(row_limits, 0.0, out=row_limits)
    result = iterate.copy()
    result[:-1, :-1] = inner.clip(0.0, row_limits[:, None])
    result[diagonal, diagonal] = result[:-1, -1] = row_limits
    result[-1, -1] = 1.0
    return result


def decompose_reduced_cost(
    weights: Array, duals: Array
) -> WorkGenerator[tuple[Array, Array, Array]]:
    """Return the branching order and, in that order, the SOS factor and the edge splits.

    Their shapes are (n_points,), (n_points + 1, n_points) and (n_points, n_points). Column t of the
    factor is an affine form in x_0, ..., x_t, with its constant in the last row.
    """
    n_points = len(duals)
    objective = np.pad(np.diag(duals) - 0.5 * weights, (0, 1)) / _STEP
    iterate, row_limits = -objective, np.zeros(n_points)
    work = estimate_work(
        python_calls=50, array_elements=40 * n_points**2, eigensolver_size=n_points
    )
    for _ in range(_N_ITERATIONS):
        projected = _project_rows(iterate, row_limits)
        reflected = 2.0 * projected - iterate - objective
        eigenvalues, eigenvectors = np.linalg.eigh(0.5 * (reflected + reflected.T))
        edge_splits = _STEP * (iterate - projected)[:-1, :-1].clip(0.0)
        semidefinite = (eigenvectors * eigenvalues.clip(0.0)) @ eigenvectors.T
        iterate += _RELAXATION * (semidefinite - projected)
        yield Progress(work)
    convex = (eigenvectors * (-_STEP * eigenvalues).clip(0.0)) @ eigenvectors.T
    convex += (_RIDGE * convex.diagonal().mean() + 1e-9) * np.eye(n_points + 1)
    order = np.argsort(-convex.diagonal()[:-1])  # branch first on the largest curvature
    pivots = np.r_[order[::-1], n_points]
    factor = np.linalg.cholesky(convex[np.ix_(pivots, pivots)])
    sos_factor = np.vstack([factor[:-1][::-1], factor[-1:]])[:, :-1][:, ::-1]
    return order, sos_factor, edge_splits[np.ix_(order, order)]
