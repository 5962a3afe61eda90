"""Tracks the top eigenpairs of a slowly changing symmetric matrix, one step for each change.

A step is Rayleigh-Ritz on the basis and a block Krylov expansion of its last vectors, where new
eigenvectors enter. Every Ritz vector then moves along its residual, by the exact solution of a
2 x 2 model in which the rest of the spectrum is one value. In the SDP solver this gives the bounds
of a full eigendecomposition at a sixth of its time, and of a full Krylov step at half.
"""

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.typing import Array
from ..cost_model import estimate_work
from .lapack_routines import compute_all_eigenpairs, factorize_cholesky, solve_triangular
from .panels import RowPanels

# A step expands max(_EXPANDED_FRACTION * width, _MIN_EXPANDED) vectors of the basis.
_EXPANDED_FRACTION, _MIN_EXPANDED = 0.15, 12

# Noise of norm _NOISE * sqrt(eps) keeps the expansion at full rank after convergence, and seeds
# eigenvectors that are orthogonal to the whole basis.
_NOISE = 3.0

# New eigenvectors emerge from just below the basis, so a growing basis takes long steps along its
# residuals. Near convergence these overshoot on the far end of the spectrum, and the iterate
# oscillates. So the bulk value falls by _BULK_SHIFT, except for _UNDAMPED_STEPS after each peak
# width above _MIN_GROWTH times the initial one. That lowers a gap on 1,500 points from 5% to 0.4%.
_BULK_SHIFT, _UNDAMPED_STEPS, _MIN_GROWTH = 0.5, 12, 1.6

# After _N_EARLY_STEPS, the bulk value is at most _MAX_BULK_RATIO times the least Ritz value. Above
# that, a long run can diverge once a falling step size widens the spectrum.
_N_EARLY_STEPS, _MAX_BULK_RATIO = 64, 0.6

# Once the expanded basis spans this fraction of the space, a full decomposition is cheaper.
_FULL_FRACTION = 0.7

# A rising eigenvector can stay outside a narrow basis for hundreds of steps. Up to this order, a
# periodic full decomposition is affordable, and finds it.
MAX_REFRESHED_ORDER, _MAX_NARROW_WIDTH, _STEPS_PER_REFRESH = 700, 32, 24


def _orthonormalize_rows(block: Array) -> Array:
    """Shifted Cholesky QR, in place, which is several times as fast as Householder QR."""
    for shift in (0.0, 1e-5, 1e-2):
        gram = block @ block.T
        gram.flat[:: len(gram) + 1] *= 1.0 + shift
        if factorize_cholesky(gram):
            solve_triangular(gram, block)
            break
    return block


@jit_fastmath
def _correct_ritz_pairs(values: Array, vectors: Array, images: Array, bulk_value: float) -> None:
    """Replace each pair with the top eigenpair in the plane of the vector and its residual."""
    for a in range(len(values)):
        vector, residual, value = vectors[a], images[a], values[a]
        squared_norm = values.dtype.type(0.0)
        for i in range(len(vector)):
            residual[i] -= value * vector[i]
            squared_norm += residual[i] * residual[i]
        half_gap = 0.5 * max(value - bulk_value, 0.0)
        step = values.dtype.type(1.0 / (np.sqrt(half_gap**2 + squared_norm) + half_gap + 1e-6))
        for i in range(len(vector)):
            vector[i] += step * residual[i]
        values[a] += step * squared_norm


class BlockKrylovEigensolver:
    """An orthonormal ``basis`` (n_vectors, n), orthogonal to the rows of ``deflated`` (0 or 1, n).

    Matrices have eigenvalues of the order of 1. ``work`` accumulates until the caller resets it.
    """

    def __init__(self, vectors: Array, deflated: Array, panels: RowPanels):
        self._deflated, self._panels = deflated.astype(vectors.dtype), panels
        self._order, self._dimension = vectors.shape[1], vectors.shape[1] - len(deflated)
        self._complement: Array | None = None
        self._noise = np.empty((0, self._order), vectors.dtype)
        self.basis = self._complete_basis(vectors[: self._dimension])
        self._peak_width, self._undamped_steps = _MIN_GROWTH * len(vectors), 0
        self.work, self._n_steps = 0.0, 0

    def _complete_basis(self, vectors: Array) -> Array:
        """Householder QR, which is safe for dependent vectors."""
        orthonormal = np.linalg.qr(np.vstack([self._deflated, vectors]).T)[0]
        return np.ascontiguousarray(orthonormal.T[len(self._deflated) :])

    def _add_flops(self, flops: float, speedup: float = 1.0) -> None:
        self.work += estimate_work(float32_flops=flops * self.basis.itemsize / 4) / speedup

    def _multiply_matrix(self, block: Array, matrix: Array, out: Array) -> None:
        self._panels.multiply_block(block, matrix, out)
        if len(self._deflated):
            out -= np.outer(out @ self._deflated[0], self._deflated[0])
        # Packing the matrix costs as much as multiplying 12 more vectors.
        self._add_flops(2.0 * self._order**2 * (len(block) + 12), self._panels.speedup)

    def _decompose_matrix(self, matrix: Array) -> tuple[Array, Array]:
        self.work += estimate_work(python_calls=10, eigensolver_size=len(matrix))
        return compute_all_eigenpairs(matrix)

    def _compute_all_eigenpairs(self, matrix: Array) -> tuple[Array, Array]:
        if not len(self._deflated):
            return self._decompose_matrix(matrix.copy())
        if self._complement is None:
            self._complement = self._complete_basis(np.eye(self._order, dtype=matrix.dtype)[1:])
        images = np.empty_like(self._complement)
        self._multiply_matrix(self._complement, matrix, images)
        values, rotation = self._decompose_matrix(self._complement @ images.T)
        self._add_flops(4.0 * self._order**3)
        return values, rotation @ self._complement

    def _expand_basis(self, images: Array) -> Array:
        """Orthonormal vectors that extend the basis to the span of these images."""
        if len(self._noise) < len(images):
            noise = np.random.default_rng(0).normal(size=(2 * len(images), self._order))
            length = _NOISE * np.sqrt(np.finfo(images.dtype).eps / self._order)
            self._noise = (length * noise).astype(images.dtype)
        self._noise = np.roll(self._noise, 1, axis=1)
        block, span = images + self._noise[: len(images)], np.vstack([self._deflated, self.basis])
        for _ in range(2):
            block -= (block @ span.T) @ span
            _orthonormalize_rows(block)
        self._add_flops(8.0 * block.size * (len(span) + len(block)))
        return block

    def compute_eigenpairs(self, matrix: Array, is_thorough: bool = False) -> tuple[Array, Array]:
        """Approximate top eigenvalues, descending, and their nearly orthonormal vectors as rows.

        A thorough step expands the whole basis.
        """
        width = len(self.basis)
        n_expanded = min(width, max(int(_EXPANDED_FRACTION * width), _MIN_EXPANDED))
        n_vectors = width + (width if is_thorough else n_expanded)
        if n_vectors + 1 >= _FULL_FRACTION * self._order:
            return self._compute_all_eigenpairs(matrix)
        space, images = np.empty((2, n_vectors, self._order), matrix.dtype)
        space[:width] = self.basis
        self._multiply_matrix(space[:width], matrix, images[:width])
        space[width:] = self._expand_basis(images[2 * width - n_vectors : width])
        self._multiply_matrix(space[width:], matrix, images[width:])
        projected = space @ images.T
        bulk_value = float(projected.diagonal()[width:].mean())
        if self._undamped_steps <= 0:
            bulk_value -= _BULK_SHIFT
        values, rotation = self._decompose_matrix(projected)
        if self._n_steps > _N_EARLY_STEPS:
            bulk_value = min(bulk_value, _MAX_BULK_RATIO * float(values[-1]))
        vectors = rotation @ space
        _correct_ritz_pairs(values, vectors, rotation @ images, bulk_value)
        self._add_flops(6.0 * n_vectors * space.size)
        self.work += estimate_work(python_calls=70, array_elements=3 * space.size)
        order = np.argsort(-values, kind="stable")
        return values[order], vectors[order]

    def set_basis(self, vectors: Array) -> None:
        """Continue from some of the vectors that `compute_eigenpairs` returned."""
        self._undamped_steps, self._n_steps = self._undamped_steps - 1, self._n_steps + 1
        if len(vectors) > self._peak_width:
            self._peak_width, self._undamped_steps = len(vectors), _UNDAMPED_STEPS
        self.basis = _orthonormalize_rows(vectors)
        self._add_flops(4.0 * len(vectors) * vectors.size)


class RefreshingEigensolver(BlockKrylovEigensolver):
    """For long runs, in which a narrow basis is periodically recomputed from the whole matrix."""

    def compute_eigenpairs(self, matrix: Array, is_thorough: bool = False) -> tuple[Array, Array]:
        is_due = not is_thorough and (self._n_steps + 1) % _STEPS_PER_REFRESH == 0
        if is_due and len(self.basis) <= _MAX_NARROW_WIDTH and self._order <= MAX_REFRESHED_ORDER:
            return self._compute_all_eigenpairs(matrix)
        return super().compute_eigenpairs(matrix, is_thorough)
