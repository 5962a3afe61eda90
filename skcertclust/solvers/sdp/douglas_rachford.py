"""Douglas-Rachford splitting (Lions and Mercier, 1979) for the semidefinite relaxation.

It alternates between the linear inequalities and the spectral set. With K the weighted sum of the
cuts' matrices and t the step size, the iterate S encodes both the projection Y = max(S, 0) onto the
inequalities and the multiplier t (max(-S, 0) + K). One iteration is

    Z = projection of |S| + K + C / t onto the spectral set
    S += overrelaxation * (Z - Y)

followed by an update of K, which includes the cuts in the relaxation's pools. Only upper triangles
are kept up to date.
"""

from typing import Self

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import downcast_integers, renumber_labels
from ..._utils.typing import Array
from ...certificate.proof import Proof
from ...certificate.sdp_dual import CorrelationSDPProof, KMeansSDPProof, SDPDualProof
from ..cost_model import estimate_work
from .panels import RowPanels, compute_gram_panel
from .relaxation import SDPRelaxation
from .triangle_cuts import MIN_VIOLATION, TriangleCutPool

_OVERRELAXATION = 1.7
_HILDRETH_PASSES = 3

# C / t is lowered by this where Z must be 0: far beyond any multiplier that Z <= 1 calls for.
_ZERO_PENALTY = 10.0

# Separation tries this many times as many candidates as it may add cuts.
_TRIES_PER_CUT = 4

# While the relative gap exceeds COARSE_GAP, only large violations matter, and a cheaper search
# finds them. That narrows the gap of a short run by a tenth.
COARSE_GAP, _COARSE_VIOLATION, _COARSE_TRIES_PER_CUT = 0.003, 0.04, 2

# The basis exceeds the rank by _EXTRA_VECTORS plus _EXTRA_FRACTION of it, to follow a rising rank.
_EXTRA_VECTORS, _EXTRA_FRACTION = 8, 0.22

# The step size corrects this power of the error in the ratio of the dual's move to the primal's.
_DAMPING = 0.3


@jit_fastmath
def _reflect_iterate(
    iterate: Array, offset: Array, out: Array, has_unit_diagonal: bool, start: int, stop: int
) -> None:
    for i in range(start, stop):
        source, added, target = iterate[i, i:], offset[i, i:], out[i, i:]
        for j in range(len(source)):
            target[j] = abs(source[j]) + added[j]
        if has_unit_diagonal:
            target[0] = 2.0 - source[0] + added[0]


@jit_fastmath
def _update_iterate(
    iterate: Array, Z: Array, has_unit_diagonal: bool, start: int, stop: int
) -> None:
    zero, rate = iterate.dtype.type(0.0), iterate.dtype.type(_OVERRELAXATION)
    for i in range(start, stop):
        target, source = iterate[i, i + 1 :], Z[i, i + 1 :]
        for j in range(len(target)):
            target[j] += rate * (source[j] - max(target[j], zero))
        iterate[i, i] += rate * (Z[i, i] - (1.0 if has_unit_diagonal else max(iterate[i, i], zero)))


@jit_fastmath
def _rescale_multiplier(
    iterate: Array, factor: float, objective_matrix: Array, step_size: float, offset: Array
) -> None:
    """Divide the negative entries of S by ``factor``, and set ``offset`` to C / t."""
    one, inverse = iterate.dtype.type(1.0), iterate.dtype.type(1.0 / factor)
    for i in range(len(iterate)):
        row, source, target = iterate[i, i:], objective_matrix[i, i:], offset[i, i:]
        for j in range(len(row)):
            row[j] *= inverse if row[j] < 0.0 else one
            target[j] = source[j] * (1.0 / step_size)


class DouglasRachfordSolver:
    """Starts from the incumbent, or from its parent in a branch. Methods return their work.

    ``factor`` (n_points, rank) is that of the last Z.
    """

    def __init__(
        self,
        relaxation: SDPRelaxation,
        iterate: Array,
        step_size: float,
        vectors: Array,
        cuts: TriangleCutPool,
        is_threaded: bool,
    ):
        self._pools = relaxation.pools
        self.relaxation, self.step_size, self.cuts = relaxation, step_size, cuts
        self.n_points, self._has_unit_diagonal = len(iterate), relaxation.has_unit_diagonal
        self._iterate, self._is_threaded = np.triu(iterate), is_threaded
        self._panels = RowPanels(self.n_points, is_threaded)
        direction = (relaxation.scale / np.linalg.norm(relaxation.scale)).astype(iterate.dtype)
        self._deflated = direction[None][: not self._has_unit_diagonal]
        self._eigensolver = relaxation.tuning.eigensolver(vectors, self._deflated, self._panels)
        self._offset, self._scratch = np.zeros_like(iterate), np.zeros_like(iterate)  # K + C / t, Z
        self._snapshot: tuple[Array, Array] | None = None
        self.factor = vectors.T
        self.set_step_size(step_size)

    @classmethod
    def from_incumbent(
        cls, relaxation: SDPRelaxation, dtype: type, step_size: float, is_threaded: bool = True
    ) -> Self:
        state, scale, C = relaxation.state, relaxation.scale, relaxation.objective_matrix
        labels = renumber_labels(state.incumbent)
        indicators = (np.arange(labels.max() + 1)[:, None] == labels) * scale
        if not relaxation.has_unit_diagonal:
            indicators /= np.linalg.norm(indicators, axis=1, keepdims=True)
        pool_diagonal = sum(pool.initialize_duals(state, step_size) for pool in relaxation.pools)
        iterate = relaxation.estimate_multiplier(pool_diagonal) / -step_size
        entries = indicators.sum(axis=0)
        np.multiply(entries[:, None], entries, out=iterate, where=labels[:, None] == labels)
        if relaxation.has_unit_diagonal:  # the closed form's diagonal, which keeps the incumbent
            iterate[np.diag_indices_from(C)] += (indicators @ C * indicators).sum(
                axis=0
            ) / step_size
        iterate[*relaxation.zero_pairs.T] = -_ZERO_PENALTY
        vectors = np.vstack([indicators, state.rng.normal(size=(8, len(scale))) @ C / step_size])
        cuts = TriangleCutPool(
            np.empty((0, 3), np.int64), np.empty(0, dtype), scale, relaxation.has_unit_diagonal
        )
        iterate, vectors = iterate.astype(dtype), vectors.astype(dtype)
        return cls(relaxation, iterate, step_size, vectors, cuts, is_threaded)

    def load_duals(self, proof: Proof | None) -> bool:
        """Replace the initial multipliers by those of ``proof``, if that has all of them."""
        is_complete = type(proof) in (KMeansSDPProof, CorrelationSDPProof) and not self._pools
        if not (is_complete and isinstance(proof, SDPDualProof)):
            return False
        iterate, is_pair = self._iterate, ~np.tri(self.n_points, dtype=bool)
        duals = proof.read_pair_duals(int(is_pair.sum())) / self.step_size
        fixed = iterate[*self.relaxation.zero_pairs.T]
        iterate[is_pair] = np.where(duals > 0.0, -duals, iterate[is_pair].clip(0.0))
        iterate[*self.relaxation.zero_pairs.T] = fixed
        if isinstance(proof, CorrelationSDPProof):
            np.fill_diagonal(iterate, 1.0 + proof.diagonal / self.step_size)
        weights = (proof.cut_duals / self.step_size).astype(iterate.dtype)
        arguments = self.relaxation.scale, self._has_unit_diagonal
        self.cuts = TriangleCutPool(proof.cuts.astype(np.int64), weights, *arguments)
        self.cuts.weights *= self.cuts.norms
        self.set_step_size(self.step_size)
        return True

    def create_child(self, relaxation: SDPRelaxation, index_map: Array, i: int, j: int) -> Self:
        """A warm start after branching on (i, j), where point p has become ``index_map[p]``."""
        iterate = self._iterate + np.triu(self._iterate, 1).T
        vectors, scale = self._eigensolver.basis.copy(), self.relaxation.scale
        if len(relaxation.scale) < self.n_points:
            shares = scale[[i, j]] / np.hypot(scale[i], scale[j])
            shares = (shares**2 if self._has_unit_diagonal else shares).astype(iterate.dtype)
            for rows in (iterate, iterate.T, vectors.T):
                rows[i] = shares[0] * rows[i] + shares[1] * rows[j]
            iterate = np.delete(np.delete(iterate, j, axis=0), j, axis=1)
            vectors = np.delete(vectors, j, axis=1)
        elif self._has_unit_diagonal:  # the multiplier falls by as much as the pair's weight did
            change = relaxation.objective_matrix[i, j] - self.relaxation.objective_matrix[i, j]
            iterate[i, j] += change / self.step_size
        fixed = iterate[*relaxation.zero_pairs.T]
        iterate[*relaxation.zero_pairs.T] = np.where(
            fixed < -_ZERO_PENALTY / 2, np.minimum(fixed, 1 - _ZERO_PENALTY), -_ZERO_PENALTY
        )
        cuts = self.cuts.remap_points(index_map, relaxation.scale)
        iterate = np.ascontiguousarray(iterate)
        for pool, parent_pool in zip(relaxation.pools, self._pools, strict=True):
            pool.inherit_duals(parent_pool, index_map)
        return type(self)(relaxation, iterate, self.step_size, vectors, cuts, self._is_threaded)

    def _estimate_pass_work(self, n_passes: float) -> float:
        """The work of streaming this many upper triangles."""
        n_bytes = 0.5 * n_passes * self._iterate.nbytes
        return estimate_work(python_calls=2 * n_passes, array_elements=n_bytes / 16)

    def run_iteration(self) -> float:
        eigensolver, iterate, scratch = self._eigensolver, self._iterate, self._scratch
        eigensolver.work, is_unit = 0.0, self._has_unit_diagonal
        self._panels.map_ranges(
            lambda *rows: _reflect_iterate(iterate, self._offset, scratch, is_unit, *rows)
        )
        values, vectors = eigensolver.compute_eigenpairs(scratch)
        values = self.relaxation.project_spectrum(values)
        rank = max(int(np.count_nonzero(values)), 1)
        eigensolver.set_basis(vectors[: rank + _EXTRA_VECTORS + int(_EXTRA_FRACTION * rank)])
        factor = np.vstack(
            [eigensolver.basis[:rank] * np.sqrt(values[:rank, None]), self._deflated]
        )

        def update_panel(start: int, stop: int) -> None:
            compute_gram_panel(factor, start, stop, scratch)
            _update_iterate(iterate, scratch, is_unit, start, stop)

        self._panels.map_ranges(update_panel)
        self.factor = factor.T
        work = self._estimate_pass_work(4) + estimate_work(float32_flops=scratch.nbytes * rank / 3)
        work = work / self._panels.speedup + eigensolver.work + estimate_work(python_calls=20)
        # All pools move the diagonal, so their passes alternate with those over the triangle cuts.
        n_rounds = _HILDRETH_PASSES if self._pools else 1
        work += self._project_onto_pools()
        for _ in range(n_rounds):
            work += self.cuts.project_iterate(iterate, self._offset, _HILDRETH_PASSES // n_rounds)
            work += self._project_onto_pools()
        return work

    def _project_onto_pools(self) -> float:
        return sum(pool.project_iterate(self._iterate, self._offset) for pool in self._pools)

    def separate_cuts(self, cuts_per_point: int, relative_gap: float) -> float:
        """Call it right after an iteration, while the scratch matrix holds Z."""
        is_coarse, Z, rng = relative_gap > COARSE_GAP, self._scratch, self.relaxation.state.rng
        max_new = cuts_per_point * self.n_points
        n_tries = cuts_per_point * (_COARSE_TRIES_PER_CUT if is_coarse else _TRIES_PER_CUT)
        violation = _COARSE_VIOLATION if is_coarse else MIN_VIOLATION
        work = sum(pool.separate_cuts(Z) for pool in self._pools)
        return work + self.cuts.separate_cuts(Z, max_new, n_tries, self._panels, rng, violation)

    def set_step_size(self, step_size: float) -> float:
        """Keep the primal iterate and the multiplier as they are."""
        iterate, zero_pairs = self._iterate, tuple(self.relaxation.zero_pairs.T)
        factor, self.step_size = step_size / self.step_size, step_size
        diagonal, fixed = iterate.diagonal().copy(), iterate[zero_pairs]
        objective_matrix = self.relaxation.objective_matrix
        _rescale_multiplier(iterate, factor, objective_matrix, step_size, self._offset)
        iterate[zero_pairs] = (fixed + _ZERO_PENALTY) / factor - _ZERO_PENALTY
        if self._has_unit_diagonal:
            np.fill_diagonal(iterate, 1.0 + (diagonal - 1.0) / factor)
        self._offset[zero_pairs] -= _ZERO_PENALTY
        self.cuts.weights /= factor
        self.cuts.add_to_matrix(self._offset)
        for pool in self._pools:
            pool.rescale_duals(factor, self._offset)
        return self._estimate_pass_work(6) + estimate_work(scalar_ops=8 * len(self.cuts))

    def adapt_step_size(self) -> float:
        """Balance the distances that the dual and the primal have moved since the last call."""
        primal, dual, work = np.maximum(self._iterate, 0), self._compute_dual(), 0.0
        if self._has_unit_diagonal:
            np.fill_diagonal(primal, 1.0)
        if self._snapshot is not None:
            primal_move = np.linalg.norm(primal - self._snapshot[0])
            dual_move = np.linalg.norm(dual - self._snapshot[1])
            if min(primal_move, dual_move) > 100.0 * np.finfo(primal.dtype).eps:
                target_ratio = self.relaxation.tuning.target_ratio
                factor = np.clip((dual_move / primal_move / target_ratio) ** _DAMPING, 0.5, 2.0)
                work = self.set_step_size(self.step_size * float(factor))
                dual = self._compute_dual()
        self._snapshot = primal, dual
        return work + self._estimate_pass_work(30)

    def _compute_dual(self) -> Array:
        """(C + multiplier) / t."""
        dual = self._offset - np.minimum(self._iterate, 0)
        if self._has_unit_diagonal:
            np.fill_diagonal(dual, 1.0 - self._iterate.diagonal())
        return dual

    def _compute_diagonal_duals(self) -> Array:
        return self.step_size * (self._iterate.diagonal().astype(np.float64) - 1.0)

    def estimate_bound(self) -> tuple[float, float]:
        """The bound that `build_proof` would give, slightly too high, and the work."""
        self._eigensolver.work = 0.0
        dual, rayleigh_quotient, constant = self._compute_dual(), 0.0, 0.0
        if self._has_unit_diagonal:
            cut_constants = self.step_size * (self.cuts.weights / self.cuts.norms).sum()
            constant = self._compute_diagonal_duals().sum() + cut_constants
        else:
            u = self._deflated[0]
            rayleigh_quotient = 2.0 * float(u @ dual @ u) - float(dual.diagonal() @ u**2)
            constant = self.step_size * sum(pool.compute_constant() for pool in self._pools)
        values = self._eigensolver.compute_eigenpairs(dual, is_thorough=True)[0].astype(np.float64)
        estimate = self.relaxation.estimate_bound(
            self.step_size * values, self.step_size * rayleigh_quotient, constant
        )
        return estimate, self._estimate_pass_work(10) + self._eigensolver.work

    def build_proof(self) -> Proof:
        multiplier = np.maximum(-self._iterate, 0)
        multiplier[*self.relaxation.zero_pairs.T] -= _ZERO_PENALTY
        pair_weights = multiplier[~np.tri(self.n_points, dtype=bool)] * np.float64(self.step_size)
        if self.step_size > 1e-20:  # else float32 could underflow
            pair_weights = pair_weights.astype(multiplier.dtype)
        is_active = self.cuts.weights > 0
        cut_weights = self.step_size * (self.cuts.weights / self.cuts.norms)[is_active]
        cuts = downcast_integers(self.cuts.triples[is_active])
        return self.relaxation.build_proof(
            pair_weights, cuts, cut_weights, self._compute_diagonal_duals(), self.step_size
        )
