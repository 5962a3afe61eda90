"""Estimates the largest eigenvalue of a symmetric matrix by the method of Lanczos (1950).

One extreme Ritz value needs no reorthogonalization. Unlike ARPACK's, this iteration can stop at an
absolute tolerance, which matters for an eigenvalue that is nearly 0.
"""

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal

from ..._utils.jit import jit_fastmath
from ..._utils.typing import Array
from ..cost_model import estimate_work
from .panels import RowPanels

# The Ritz value is compared at these step counts. The last is the limit.
_CHECKPOINTS = (30, 60, 90, 135, 200, 300)

# A change of this fraction between two checkpoints counts as convergence.
_RELATIVE_TOL = 0.03


@jit_fastmath
def _multiply_rows(matrix: Array, vector: Array, start: int, stop: int) -> Array:
    """The terms of the product that rows ``start:stop`` above the diagonal contribute."""
    image = np.zeros_like(vector)
    for i in range(start, stop):
        row, source, target = matrix[i, i + 1 :], vector[i + 1 :], image[i + 1 :]
        total, entry = vector.dtype.type(0.0), vector[i]
        for j in range(len(row)):
            total += row[j] * source[j]
            target[j] += row[j] * entry
        image[i] += total
    return image


def estimate_step_work(order: int, speedup: float) -> float:
    return estimate_work(python_calls=15, array_elements=0.15 * order**2 / speedup + 30 * order)


def estimate_top_eigenvalue(
    matrix: Array, diagonal: Array, start: Array, tolerance: float, panels: RowPanels
) -> tuple[float, float, int]:
    """The top Ritz value of matrix + Diag(diagonal), its estimated error, and the step count.

    Only the entries of ``matrix`` above the diagonal are read.
    """

    def apply_matrix(vector: Array) -> Array:
        rounded = vector.astype(matrix.dtype)
        partial_sums = panels.map_ranges(lambda *rows: _multiply_rows(matrix, rounded, *rows))
        return sum(partial_sums, diagonal * rounded)

    vector, previous = start / np.linalg.norm(start), np.zeros(len(start))
    alphas, betas, value, change = [], [0.0], np.inf, np.inf
    for step in range(1, _CHECKPOINTS[-1] + 1):
        image = apply_matrix(vector) - betas[-1] * previous
        alphas.append(float(image @ vector))
        image -= alphas[-1] * vector
        if not np.isfinite(beta := float(np.linalg.norm(image))):
            break
        if (is_invariant := beta <= tolerance) or step in _CHECKPOINTS:
            top = eigvalsh_tridiagonal(alphas, betas[1:], "i", (step - 1, step - 1))[0]
            value, change = float(top), 0.0 if is_invariant else abs(float(top) - value)
            if change <= _RELATIVE_TOL * abs(value) + tolerance:
                break
        betas.append(beta)
        previous, vector = vector, image / beta
    error = change + _RELATIVE_TOL * abs(value) + tolerance
    return value, error, len(alphas)
