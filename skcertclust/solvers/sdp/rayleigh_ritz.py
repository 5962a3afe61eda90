"""Eigenpair tracking for a matrix whose spectrum reaches far below the tracked eigenvalues.

The duals of a size constraint give such a spectrum. The residual correction of `block_krylov` then
diverges: on glass with equal sizes it left a gap of 5% where this solver leaves 0.03%.
"""

import numpy as np

from ..._utils.typing import Array
from ..cost_model import estimate_work
from .block_krylov import _FULL_FRACTION, MAX_REFRESHED_ORDER, BlockKrylovEigensolver

# Up to MAX_REFRESHED_ORDER, every few steps and each thorough one are full decompositions.
_STEPS_PER_REFRESH = 8


class RayleighRitzEigensolver(BlockKrylovEigensolver):
    """Each step is Rayleigh-Ritz on the whole basis and its image."""

    def compute_eigenpairs(self, matrix: Array, is_thorough: bool = False) -> tuple[Array, Array]:
        width = len(self.basis)
        is_due = is_thorough or (self._n_steps + 1) % _STEPS_PER_REFRESH == 0
        is_refresh = is_due and self._order <= MAX_REFRESHED_ORDER
        if is_refresh or 2 * width + 1 >= _FULL_FRACTION * self._order:
            return self._compute_all_eigenpairs(matrix)
        space, images = np.empty((2, 2 * width, self._order), matrix.dtype)
        space[:width] = self.basis
        self._multiply_matrix(space[:width], matrix, images[:width])
        space[width:] = self._expand_basis(images[:width])
        self._multiply_matrix(space[width:], matrix, images[width:])
        values, rotation = self._decompose_matrix(space @ images.T)
        self._add_flops(8.0 * width * space.size)
        self.work += estimate_work(python_calls=60, array_elements=2 * space.size)
        return values, rotation @ space

    def set_basis(self, vectors: Array) -> None:
        """If the tracked eigenvalues are negative, errors along a deflated vector would grow."""
        super().set_basis(vectors - vectors @ self._deflated.T @ self._deflated)
