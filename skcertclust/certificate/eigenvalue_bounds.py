"""Upper bounds on eigenvalues that hold in floating point.

An eigensolver proposes a bound, and a successful Cholesky factorization proves it: its backward
error is at most gamma(n + 1) times the trace (Demmel; Rump). Matrices have shape (n, n).
"""

import math
from functools import partial

import numpy as np
from scipy.linalg.blas import dtrsm

from .._utils.lapack import compute_top_eigenpairs
from .._utils.threads import check_not_canceled, map_in_threads
from .._utils.typing import Array
from ..problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from . import work_units
from .checker import Checker

# Larger entries could overflow in a norm. No useful proof of a scaled problem has them.
_MAX_ENTRY = 1e140

# In blocks, a Cholesky factorization is 1.5 times as fast on two threads as SciPy's, which also
# holds the GIL and delays Ctrl-C. NumPy's would copy the whole matrix.
_BLOCK_ORDER = 384


def compute_norm_upper_bound(matrix: Array) -> float:
    """Bound the Frobenius norm, and so the spectral norm, from above, including underflow."""
    return float(np.linalg.norm(matrix)) * (1.0 + compute_roundoff_bound(matrix.size + 2)) + 1e-150


def _bound_cholesky_error(matrix: Array) -> float:
    trace = float(np.abs(matrix.diagonal()).sum())
    return compute_roundoff_bound(2 * len(matrix) + 8) * trace + UNDERFLOW


def _solve_block(matrix: Array, rows: slice, columns: slice) -> None:
    """Solve R[rows, rows]' R[rows, columns] = block. Transposed operands are in Fortran order."""
    factored = matrix[: rows.start]
    block = matrix[rows, columns] - factored[:, rows].T @ factored[:, columns]
    matrix[rows, columns] = dtrsm(1.0, matrix[rows, rows].T, block.T, side=1, lower=1, trans_a=1).T


def _try_cholesky(matrix: Array) -> bool:
    """Overwrite the upper triangle with its Cholesky factor R. Returns False on a breakdown."""
    blocks = [slice(start, start + _BLOCK_ORDER) for start in range(0, len(matrix), _BLOCK_ORDER)]
    for index, rows in enumerate(blocks):
        check_not_canceled()
        factored = matrix[: rows.start, rows]
        schur_complement = matrix[rows, rows] - factored.T @ factored
        try:
            matrix[rows, rows] = np.linalg.cholesky(schur_complement, upper=True)
        except np.linalg.LinAlgError:
            return False
        map_in_threads(partial(_solve_block, matrix, rows), blocks[index + 1 :])
    return bool(np.isfinite(matrix.diagonal()).all())


def is_positive_definite(matrix: Array, error: float, checker: Checker) -> bool:
    """Test all symmetric matrices within spectral norm ``error`` of ``matrix``. Overwrites it."""
    checker.add_work(work_units.CHOLESKY_CUBIC * len(matrix) ** 3)
    shift = checker.safety_factor * (error + _bound_cholesky_error(matrix))
    matrix[np.diag_indices_from(matrix)] -= shift
    return _try_cholesky(matrix)


def compute_dominating_factor(matrix: Array, error: float) -> Array:
    """Return L with L L' - A PSD for every symmetric A within ``error`` of ``matrix``."""
    shift = 2.0 * (error + _bound_cholesky_error(matrix))
    while math.isfinite(shift):
        if _try_cholesky(factor := matrix + shift * np.eye(len(matrix))):
            return np.triu(factor).T
        shift *= 4.0
    return np.full_like(matrix, math.inf)


def _compute_top_eigenpairs(matrix: Array, n_values: int) -> tuple[Array, Array]:
    """Return the largest eigenvalues (n_values,), ascending, and eigenvectors (n, n_values).

    LAPACK's subset driver can fail on clustered eigenvalues; the full decomposition does not.
    """
    if (eigenpairs := compute_top_eigenpairs(matrix.copy(), n_values)) is not None:
        return eigenpairs[0], eigenpairs[1].T
    values, vectors = np.linalg.eigh(matrix)
    return values[-n_values:], vectors[:, -n_values:]


def bound_top_eigenvalue_sum(matrix: Array, n_values: int, error: float, checker: Checker) -> float:
    """Bound the sum of the ``n_values`` largest positive eigenvalues from above.

    The bound holds for every symmetric A within spectral norm ``error`` of ``matrix``. If t I + F
    F' - A is positive semidefinite and t >= 0, the sum is at most n_values * t + |F|^2.
    """
    n = len(matrix)
    n_values = min(n_values, n)
    if n_values == 0:
        return 0.0
    work = work_units.EIGENSOLVER_CALL + work_units.EIGENSOLVER_QUADRATIC * n**2
    checker.add_work(work + work_units.EIGENSOLVER_CUBIC * n**3)
    norm = compute_norm_upper_bound(matrix)
    if not (norm < _MAX_ENTRY and error < _MAX_ENTRY):
        return math.inf
    values, vectors = _compute_top_eigenpairs(matrix, n_values)
    threshold = max(float(values[0]), 0.0)
    factor = vectors * np.sqrt(np.maximum(values - threshold, 0.0))
    factor_trace = float((factor**2).sum()) * (1.0 + compute_roundoff_bound(factor.size + 2))
    error += compute_roundoff_bound(n_values + 4) * (factor_trace + norm + threshold)
    shift = compute_roundoff_bound(4 * n + 16) * (norm + threshold)
    while shift < _MAX_ENTRY:
        slack = factor @ factor.copy().T  # a general product, which needs no mirroring
        slack -= matrix
        slack[np.diag_indices(n)] += threshold + shift
        error_bound = error + shift + _bound_cholesky_error(slack)
        if _try_cholesky(slack):
            total = n_values * (threshold + checker.safety_factor * error_bound) + factor_trace
            return total * (1.0 + checker.safety_factor * compute_roundoff_bound(factor.size + 8))
        shift *= 16.0
    return math.inf
