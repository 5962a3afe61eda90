"""The low-rank method of Burer and Monteiro (2003), for the correlation clustering SDP.

A = V'V, where V has unit columns, so the diagonal constraint is exact. An augmented Lagrangian
handles A >= 0 and the triangle cuts. With W the weights and M the multiplier, one iteration is

    M+ = max(M - penalty * A, 0),  M += rate * (M+ - M),  and likewise for each cut
    B = W + M+ + (the cuts' matrices)
    one preconditioned gradient step with momentum on <B, V'V>, plus Gaussian noise

The dual bound falls with the top eigenvalue of B - Diag(d). Without noise, V loses rank early and
no longer responds to such eigenvectors, which leaves gaps three to seven times as large.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.correlation.feasible_sdp_dual import (
    FeasibleSDPDualProof,
    fill_weight_row,
    get_pair_offset,
)
from ...problems.correlation.problem import CorrelationProblem
from ..cost_model import estimate_work
from . import lanczos
from .lapack_routines import compute_all_eigenpairs
from .panels import RowPanels, compute_gram_panel
from .triangle_cuts import TriangleCutPool

# The momentum falls from _MOMENTUM to _STIFF_MOMENTUM as the penalty's curvature grows.
_STEP_SIZE, _STIFF_MOMENTUM, _MOMENTUM = 0.95, 0.35, 0.77

# The curvature that an active cut adds at each of its points, in cut penalties.
_CUT_CURVATURE = 0.03

# Cuts that share pairs add more. So it grows by _DAMPING_GROWTH where the velocity reverses, and
# else by _DAMPING_DECAY. That lowers the gap on the polblogs graph from 0.9% to 0.04%.
_DAMPING_GROWTH, _DAMPING_DECAY = 1.5, 0.98

# The preconditioner is diagonal in the eigenvectors of V V', which are updated at this interval.
_ITERATIONS_PER_ROTATION = 4

# The initial V is the cluster indicators plus smoothed noise of this norm.
_INITIAL_NOISE = 2.0

_CUTS_PER_POINT, _TRIES_PER_POINT, _MIN_VIOLATION = 6, 12, 5e-4

# The norm of the noise added to V, the step size and the momentum of `_optimize_diagonal`.
_DIAGONAL_NOISE, _DIAGONAL_STEP_SIZE, _DIAGONAL_MOMENTUM = 0.04, 0.64, 0.77

# The eigenvalue's margin may widen the gap by this fraction.
_GAP_TOLERANCE = 0.02

# The effect of float32 rounding on an eigenvalue, in mean degrees.
_ROUNDING = 5e-7

# Proofs of more points store 16-bit multipliers. Those are too coarse to close a gap.
_MAX_FLOAT32_POINTS = 2000
_MAX_INT16 = 2**15 - 1


class StepParameters(NamedTuple):
    """The penalties are in mean positive weights for A >= 0, and in rms ones for the cuts."""

    pair_penalty: float
    cut_penalty: float
    multiplier_rate: float
    noise: float


@jit_fastmath
def _fill_weights(arrays: tuple, clip_threshold: float, out: Array, start: int, stop: int) -> Array:
    """Fill rows of W / clip_threshold. Returns the positive ones' count, sum and squared norm."""
    indptr, indices, weights, node_weights, default_weight = arrays
    row, sums = np.empty(len(node_weights)), np.zeros(3)
    for i in range(start, stop):
        fill_weight_row(indptr, indices, weights, node_weights, default_weight, i, row)
        source, target = row[i + 1 :], out[get_pair_offset(i, len(node_weights)) :]
        count = total = squares = 0.0
        for j in range(len(source)):
            weight = min(max(source[j] / clip_threshold, -1.0), 1.0)
            target[j], positive = weight, max(weight, 0.0)
            count, total, squares = count + (weight > 0.0), total + positive, squares + positive**2
        sums[0], sums[1], sums[2] = sums[0] + count, sums[1] + total, sums[2] + squares
    return sums


@jit_fastmath
def _update_pairs(
    matrix: Array, weights: Array, multiplier: Array, penalty: float, rate: float,
    start: int, stop: int,
) -> None:  # fmt: skip
    """Update M, and overwrite rows of A with those of W + M+."""
    zero, penalty32, rate32 = np.float32(0.0), np.float32(penalty), np.float32(rate)
    for i in range(start, stop):
        offset = get_pair_offset(i, len(matrix))
        row, source, duals = matrix[i, i + 1 :], weights[offset:], multiplier[offset:]
        for j in range(len(row)):
            dual = max(duals[j] - penalty32 * row[j], zero)
            duals[j] += rate32 * (dual - duals[j])
            row[j] = source[j] + dual
        matrix[i, i] = zero


@jit_fastmath
def _extract_pair_duals(
    matrix: Array, weights: Array, unit: float, duals: Array, start: int, stop: int
) -> None:
    """Round M+ to the type of ``duals``, and make rows of W + M+ agree with the rounded values."""
    unit32, half = np.float32(unit), np.float32(0.5 if duals.itemsize == 2 else 0.0)
    limit = np.float32(_MAX_INT16 if duals.itemsize == 2 else 1e30)
    for i in range(start, stop):
        offset = get_pair_offset(i, len(matrix))
        row, source, target = matrix[i, i + 1 :], weights[offset:], duals[offset:]
        for j in range(len(row)):
            target[j] = min((row[j] - source[j]) / unit32 + half, limit)
            row[j] = source[j] + unit32 * target[j]


@jit_fastmath
def _move_factor(
    factor: Array, gradient: Array, velocity: Array, noise: Array, noise_scale: float,
    point_curvature: Array, row_curvature: Array, momentum: Array, step_size: float,
    out: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Move columns ``start:stop`` of V along ``gradient`` = V B.

    ``out`` (2, n_points) receives d, and each new velocity's projection on the old one.
    """
    d, norms = np.zeros(stop - start, np.float32), np.zeros(stop - start, np.float32)
    products, old_norms = np.zeros_like(d), np.zeros_like(d)
    for c in range(len(factor)):
        v, g = factor[c, start:stop], gradient[c, start:stop]
        for i in range(len(d)):
            d[i] += v[i] * g[i]
    curvature = np.empty_like(d)
    for i in range(len(d)):
        out[0, start + i], curvature[i] = d[i], max(d[i], 1.0) + point_curvature[start + i]
    step32, noise32 = np.float32(step_size), np.float32(noise_scale)
    for c in range(len(factor)):
        v, g, u = factor[c, start:stop], gradient[c, start:stop], velocity[c, start:stop]
        z, decay, stiffness = noise[c, start:stop], momentum[c], row_curvature[c]
        for i in range(len(d)):
            new = decay * u[i] + step32 * (g[i] - d[i] * v[i]) / (curvature[i] + stiffness)
            products[i] += new * u[i]
            old_norms[i] += u[i] * u[i]
            u[i] = new
        for i in range(len(d)):
            v[i] += u[i] + noise32 * z[i]
            norms[i] += v[i] * v[i]
    for i in range(len(d)):
        norms[i], out[1, start + i] = 1.0 / np.sqrt(norms[i]), products[i] / (old_norms[i] + 1e-20)
    for c in range(len(factor)):
        v = factor[c, start:stop]
        for i in range(len(d)):
            v[i] *= norms[i]


def _normalize_columns(block: Array) -> Array:
    return block / np.maximum(np.linalg.norm(block, axis=0), 1e-30)


def estimate_product_work(n_points: int, rank: int) -> float:
    """The work of V B and a step."""
    work = estimate_work(
        float32_flops=2.0 * n_points**2 * (rank + 12), array_elements=3 * n_points * rank
    )
    return work / RowPanels(n_points, True).speedup + estimate_work(python_calls=40)


def estimate_iteration_work(n_points: int, rank: int, n_cuts: int) -> float:
    work = estimate_work(float32_flops=n_points**2 * (rank + 12), array_elements=0.4 * n_points**2)
    rotation_work = estimate_work(float32_flops=5 * n_points * rank**2, eigensolver_size=rank)
    return (
        work / RowPanels(n_points, True).speedup
        + estimate_product_work(n_points, rank)
        + rotation_work / _ITERATIONS_PER_ROTATION
        + estimate_work(python_calls=30, scalar_ops=25 * n_cuts)
    )


def estimate_separation_work(n_points: int) -> float:
    work = estimate_work(
        scalar_ops=1.5 * n_points**2, simd_ops=1.25 * _TRIES_PER_POINT * n_points**2
    )
    return work / RowPanels(n_points, True).speedup + estimate_work(scalar_ops=2000 * n_points)


def estimate_proof_work(n_points: int, rank: int, n_steps: int, n_lanczos_steps: int) -> float:
    return (
        estimate_iteration_work(n_points, rank, 0)
        + n_steps * estimate_product_work(n_points, rank)
        + n_lanczos_steps * lanczos.estimate_step_work(n_points, RowPanels(n_points, True).speedup)
    )


def estimate_setup_work(n_points: int, rank: int) -> float:
    work = estimate_work(array_elements=4 * n_points**2, cache_misses=3 * n_points * rank)
    return work + estimate_product_work(n_points, rank)


class BurerMonteiroSolver:
    """``factor`` is V, of shape (rank, n_points). Methods return their work.

    Weights and multipliers are float32 arrays of the pairs above the diagonal, in units of the rms
    positive weight. ``problem`` must have a positive weight.
    """

    def __init__(
        self,
        problem: CorrelationProblem,
        clip_threshold: float,
        labels: Array,
        rank: int,
        rng: np.random.Generator,
    ):
        self.n_points = n_points = problem.n_points
        self._clip_threshold, self._rng, self._n_iterations = clip_threshold, rng, 0
        self._panels = panels = RowPanels(n_points, is_threaded=True)
        self._weights = weights = np.empty(n_points * (n_points - 1) // 2, np.float32)
        count, total, squares = np.sum(
            panels.map_ranges(
                lambda *rows: _fill_weights(problem.arrays, clip_threshold, weights, *rows)
            ),
            axis=0,
        )
        rms = max(float(np.sqrt(squares / max(count, 1.0))), 1e-20)
        weights *= 1.0 / rms
        self._unit, self._positive_sum = rms * clip_threshold, float(total) / rms
        self._mean_degree = 2.0 * self._positive_sum / n_points
        self._multiplier = np.negative(weights)
        np.maximum(self._multiplier, 0.0, out=self._multiplier)
        no_cuts = np.empty((0, 3), np.int64), np.empty(0, np.float32)
        self.cuts = TriangleCutPool(*no_cuts, np.ones(n_points), has_unit_diagonal=True)
        self._matrix: Array | None = None
        self.is_warm = False
        self._statistics = np.zeros((2, n_points), np.float32)
        self._diagonal, self._alignment = self._statistics
        self._damping = np.ones(n_points, np.float32)
        self._noise = np.empty(0, np.float32)
        self._set_factor(self._build_initial_factor(labels, rank))

    @property
    def rank(self) -> int:
        return len(self.factor)

    def load_duals(self, proof: FeasibleSDPDualProof) -> None:
        """Replace the initial multipliers by those of a proof for the same problem."""
        self._multiplier[:], self.is_warm = proof.pair_duals, True
        self._multiplier *= proof.pair_unit / self._unit
        weights = (proof.cut_duals / self._unit).astype(np.float32)
        self.cuts = TriangleCutPool(
            proof.cuts.astype(np.int64), weights, np.ones(self.n_points), True
        )

    def _get_matrix(self) -> Array:
        """The scratch matrix for A and B, which `build_proof` frees before the check."""
        if self._matrix is None:
            self._matrix = np.zeros((self.n_points, self.n_points), np.float32)
        return self._matrix

    def _draw_noise(self, rank: int) -> Array:
        """A random window of one normal sample, since new numbers would cost a third of a step."""
        if len(self._noise) < 2 * (size := rank * self.n_points):
            self._noise = self._rng.standard_normal(2 * size, dtype=np.float32)
        return self._noise[self._rng.integers(size) :][:size].reshape(rank, self.n_points)

    def _build_initial_factor(self, labels: Array, rank: int) -> Array:
        """Clusters share a row only where they outnumber the rows, and the largest never do."""
        matrix, factor = self._get_matrix(), np.empty((rank, self.n_points), np.float32)
        arguments = matrix, self._weights, self._multiplier, 0.0, 0.0
        self._panels.map_ranges(lambda *rows: _update_pairs(*arguments, *rows))
        self._panels.multiply_block(self._draw_noise(rank), matrix, factor)
        factor[:] = _INITIAL_NOISE * _normalize_columns(factor)
        rows = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
        rows = np.where(rows < rank, rows, rank - 1 - rows % max(rank // 2, 1))
        factor[rows[labels], np.arange(self.n_points)] += 1.0
        return factor

    def _set_factor(self, factor: Array) -> None:
        self.factor = _normalize_columns(factor)
        self._velocity, self._gradient = np.zeros_like(factor), np.empty_like(factor)
        self._rotate_factor()

    def _rotate_factor(self) -> None:
        """Make the rows of V orthogonal, with descending squared norms ``spectrum``."""
        values, rotation = compute_all_eigenpairs(self.factor @ self.factor.T)
        self.spectrum = np.maximum(values, 0.0)
        self.factor, self._velocity = rotation @ self.factor, rotation @ self._velocity

    def increase_rank(self, rank: int) -> None:
        """The new rows start at 0. The noise fills them, and the gradient then selects."""
        self._set_factor(np.pad(self.factor, ((0, rank - self.rank), (0, 0))))

    def _run_step(
        self, factor: Array, velocity: Array, noise: float, *parameters: Array | float
    ) -> None:
        self._panels.multiply_block(factor, self._get_matrix(), self._gradient)
        arrays = factor, self._gradient, velocity, self._draw_noise(self.rank)
        arguments = *arrays, noise / self.rank**0.5, *parameters, self._statistics
        self._panels.map_ranges(lambda *columns: _move_factor(*arguments, *columns))

    def _build_objective(self, parameters: StepParameters, separates: bool) -> tuple[Array, float]:
        """Update the multipliers, and put W + M+ in the matrix. Returns cut duals and work."""
        matrix, panels, work = self._get_matrix(), self._panels, 0.0
        panels.map_ranges(partial(compute_gram_panel, self.factor, out=matrix))
        if separates:
            limits = _CUTS_PER_POINT * self.n_points, _TRIES_PER_POINT
            work = self.cuts.separate_cuts(matrix, *limits, panels, self._rng, _MIN_VIOLATION)
        rate = parameters.multiplier_rate
        cut_duals = self.cuts.update_multipliers(matrix, parameters.cut_penalty, rate)
        arguments = matrix, self._weights, self._multiplier, self._scale_penalty(parameters), rate
        panels.map_ranges(lambda *rows: _update_pairs(*arguments, *rows))
        return cut_duals, work

    def _scale_penalty(self, parameters: StepParameters) -> float:
        return parameters.pair_penalty * self._mean_degree / self.n_points

    def run_iteration(self, parameters: StepParameters, separates: bool) -> float:
        self._n_iterations += 1
        if self._n_iterations % _ITERATIONS_PER_ROTATION == 0:
            self._rotate_factor()
        cut_duals, work = self._build_objective(parameters, separates)
        cut_counts = self.cuts.add_triangles(self._get_matrix(), cut_duals)
        stiffness = self._scale_penalty(parameters) * self.spectrum
        interpolation = self._mean_degree / (self._mean_degree + stiffness)
        momentum = _STIFF_MOMENTUM + (_MOMENTUM - _STIFF_MOMENTUM) * interpolation
        self._damping *= np.where(self._alignment < 0.0, _DAMPING_GROWTH, _DAMPING_DECAY)
        np.clip(self._damping, 1.0, 1.0 / _CUT_CURVATURE, out=self._damping)
        curvature = _CUT_CURVATURE * parameters.cut_penalty * cut_counts * self._damping
        step_parameters = parameters.noise, curvature, stiffness, momentum, _STEP_SIZE
        self._run_step(self.factor, self._velocity, *step_parameters)
        return work + estimate_iteration_work(self.n_points, self.rank, len(self.cuts))

    def _build_pair_duals(self) -> tuple[Array, float]:
        """M+ in its stored type, and its unit. The matrix must hold W + M+."""
        is_large = self.n_points > _MAX_FLOAT32_POINTS
        unit = 1.25 * max(float(self._multiplier.max()), 1e-3) / _MAX_INT16 if is_large else 1.0
        duals = np.empty_like(self._weights, dtype=np.int16 if is_large else np.float32)
        arguments = self._get_matrix(), self._weights, unit, duals
        self._panels.map_ranges(lambda *rows: _extract_pair_duals(*arguments, *rows))
        return duals, float(np.float32(unit))

    def _optimize_diagonal(self, n_steps: int) -> Array:
        """Maximize <B, U'U> for fixed B, which optimizes d.

        Returns a start for the Lanczos method: half random, and half in the span of U.
        """
        factor = self.factor + _DIAGONAL_NOISE / self.rank**0.5 * self._draw_noise(self.rank)
        factor, velocity = _normalize_columns(factor), np.zeros_like(factor)
        curvatures = np.zeros(self.n_points, np.float32), np.zeros(self.rank, np.float32)
        momentum = np.full(self.rank, _DIAGONAL_MOMENTUM, np.float32)
        for _ in range(n_steps):
            self._run_step(factor, velocity, 0.0, *curvatures, momentum, _DIAGONAL_STEP_SIZE)
        start = self._rng.normal(size=self.rank) @ _normalize_columns(factor.T).T
        return start / self.rank**0.5 + self._rng.normal(size=self.n_points) / self.n_points**0.5

    def build_proof(
        self, parameters: StepParameters, n_steps: int, primal_bound: float
    ) -> tuple[FeasibleSDPDualProof | None, float, float]:
        """A proof, the margin on the eigenvalue that its diagonal includes, and the work.

        ``n_steps`` optimize the diagonal. The proof is None if its bound would not be positive.
        """
        cut_duals, _ = self._build_objective(parameters, separates=False)
        pair_duals, pair_unit = self._build_pair_duals()
        self.cuts.add_triangles(self._get_matrix(), cut_duals)
        start = self._optimize_diagonal(n_steps)
        diagonal, cut_duals = self._diagonal.astype(np.float64), cut_duals.astype(np.float64)
        unshifted_bound = self._positive_sum - cut_duals.sum() - 0.5 * diagonal.sum()
        gap = max(primal_bound / self._unit - unshifted_bound, 0.0)
        tolerance = _GAP_TOLERANCE * 2.0 * gap / self.n_points + _ROUNDING * self._mean_degree
        value, error, n_lanczos_steps = lanczos.estimate_top_eigenvalue(
            self._get_matrix(), -diagonal, start, tolerance, self._panels
        )
        self._matrix = None
        work = estimate_proof_work(self.n_points, self.rank, n_steps, n_lanczos_steps)
        if not unshifted_bound > 0.5 * self.n_points * (value + error):
            return None, 0.0, work
        proof = FeasibleSDPDualProof(
            pair_duals,
            self._unit * pair_unit,
            downcast_integers(self.cuts.triples[cut_duals > 0.0]),
            self._unit * cut_duals[cut_duals > 0.0],
            self._clip_threshold,
            self._unit * (diagonal + value + error),
        )
        return proof, self._unit * error, work
