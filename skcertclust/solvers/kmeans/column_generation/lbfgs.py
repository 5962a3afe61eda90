"""The L-BFGS search direction (Nocedal, 1980), for kernels that run their own line search.

On the proximal master, SciPy's L-BFGS-B took 4 to 10 times as long to reach the same objective.
"""

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array

# A correction pair with less curvature than this would make the inverse Hessian ill-conditioned.
_MIN_CURVATURE = 1e-8

# The step size along the scaled gradient, until a correction pair gives an estimate.
_INITIAL_STEP_SIZE = 0.1


@jit_fastmath
def compute_dot_product(left: Array, right: Array) -> float:
    """A loop, because numba's ``np.dot`` is slow to compile and to call on short vectors."""
    total = 0.0
    for c in range(len(left)):
        total += left[c] * right[c]
    return total


@jit_fastmath
def compute_lbfgs_direction(
    gradient: Array, preconditioner: Array, s: Array, y: Array, n_pairs: int, direction: Array
) -> None:
    """The two-loop recursion. Variables whose diagonal ``preconditioner`` is 0 stay fixed.

    ``s`` and ``y`` (memory_size, n_variables) are ring buffers of the steps and of the gradient
    differences, to which ``n_pairs`` rows have been written.
    """
    memory_size, n_variables = s.shape
    alpha, rho, gamma = np.zeros(memory_size), np.zeros(memory_size), 0.0
    for c in range(n_variables):
        direction[c] = -gradient[c] if preconditioner[c] > 0.0 else 0.0
    for age in range(min(n_pairs, memory_size)):
        slot = (n_pairs - 1 - age) % memory_size
        s_dot_y, y_dot_y = 0.0, 0.0
        for c in range(n_variables):
            s_dot_y += s[slot, c] * y[slot, c] * (preconditioner[c] > 0.0)
            y_dot_y += y[slot, c] ** 2 * preconditioner[c]
        if s_dot_y > _MIN_CURVATURE * y_dot_y:
            rho[slot], gamma = 1.0 / s_dot_y, gamma if gamma else s_dot_y / y_dot_y
            alpha[slot] = rho[slot] * compute_dot_product(s[slot], direction)
            for c in range(n_variables):
                direction[c] -= alpha[slot] * y[slot, c] * (preconditioner[c] > 0.0)
    for c in range(n_variables):
        direction[c] *= preconditioner[c] * (gamma if gamma else _INITIAL_STEP_SIZE)
    for age in range(min(n_pairs, memory_size) - 1, -1, -1):
        slot = (n_pairs - 1 - age) % memory_size
        coefficient = alpha[slot] - rho[slot] * compute_dot_product(y[slot], direction)
        for c in range(n_variables):
            direction[c] += coefficient * s[slot, c] * (preconditioner[c] > 0.0)
