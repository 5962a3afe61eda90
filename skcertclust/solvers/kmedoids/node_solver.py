"""The Lagrangian bound of one node of the tree, with pricing, fixing and the choice of a branch."""

from typing import Any, NamedTuple, Self

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.kmedoids.proofs import MedoidBranchProof, MedoidLagrangianProof
from ...certificate.proof import Proof
from ...problems.kmedoids.problem import KMedoidsProblem
from ..branch_and_bound import Branch
from ..budget import Budget
from ..convergence import StallDetector
from ..progress import Progress, ProgressIterator, WorkGenerator
from ..state import SolverState
from .columns import Nearest, build_columns
from .search import restart_search
from .volume import VolumeSolver

# The rounds that a stall test needs, and the fraction of the gap that their last half must close.
_ROOT_STALL = 12, 0.05
_CHILD_STALL = 4, 0.3

# Between two checks, the iterations get this many times the work of a check.
_WORK_PER_CHECK = 4.0

# Candidates are fixed out, in a branch of their own, once this fraction of them can be.
_MIN_FIXED_FRACTION = 0.3

# After this many rounds, a stall counts whatever the step size.
_MAX_ROUNDS = 40

# The columns of a node are built at most this often, with higher caps or other candidates.
_MAX_RELAXATIONS = 8


class SubsetBranching(NamedTuple):
    subset: Array

    def create_branches(self, problem: KMedoidsProblem) -> list[Branch]:
        return list(map(Branch, problem.create_branches(self.subset)))

    def build_proof(self, first: Proof, second: Proof) -> Proof:
        return MedoidBranchProof(downcast_integers(self.subset), first, second)


class MedoidNodeSolver:
    """``candidates`` is in order of priority, in case their columns do not all fit in memory."""

    def __init__(
        self, state: SolverState[KMedoidsProblem], budget: Budget, candidates: Array,
        vectors: tuple[Array, Array, Array], is_root: bool = True,
    ):  # fmt: skip
        self.state, self._budget, self._candidates, self._is_root = (
            state,
            budget,
            candidates,
            is_root,
        )
        self._duals, self._scales, self._caps = vectors
        self.volume: VolumeSolver | None = None
        self._gains: Array | None = None  # with _estimate, for each of _candidates

    def create_child(self, state: SolverState, *_: Any) -> Self:
        candidates = self._candidates[np.isin(self._candidates, state.problem.candidates)]
        vectors = self._duals, self._scales, self._caps
        return type(self)(state, self._budget, candidates, vectors, is_root=False)

    def estimate_memory(self) -> float:
        return self._duals.nbytes + 3 * self._candidates.nbytes

    def _check_duals(self) -> Progress:
        return self.state.update_dual_bound(MedoidLagrangianProof(self._duals))

    def _iterate(self, volume: VolumeSolver, check_work: float) -> WorkGenerator[None]:
        """Run rounds until they stall, or until the candidates that are not stored need pricing."""
        state, is_complete = self.state, len(volume.estimate) == len(self._candidates)
        stall = StallDetector(*_ROOT_STALL if self._is_root else _CHILD_STALL)
        unchecked_work = 0.0
        while (gap := state.compute_integral_cutoff() * (1.0 + 1e-10) - volume.value) > 0.0:
            yield Progress(work := volume.run_round(state.primal_bound))
            stall.add_estimate(volume.value)
            self._duals, unchecked_work = volume.duals, unchecked_work + work
            if stall.has_stalled(gap) and (volume.has_short_steps or stall.n_rounds > _MAX_ROUNDS):
                return
            if self._is_root:
                if self._budget.estimate_remaining_work() < check_work + 3.0 * work:
                    return
                if is_complete and unchecked_work > _WORK_PER_CHECK * check_work:
                    yield self._check_duals()
                    unchecked_work = 0.0
                elif not is_complete and unchecked_work > check_work:
                    return

    def tighten_bound(self) -> ProgressIterator:
        state, problem = self.state, self.state.problem
        if problem.required is not None:  # the duals that fixed these candidates prove it
            yield self._check_duals()
            return
        k, check_work = problem.n_clusters, problem.estimate_pass_work(len(problem.candidates))
        for _ in range(_MAX_RELAXATIONS):
            self._candidates = _move_to_front(self._candidates, problem.opened)
            self.volume = volume = columns = None  # frees the columns before the next are built
            n_first = k if self._is_root else len(problem.opened)
            columns = yield from build_columns(problem, self._candidates, n_first, self._caps)
            vectors = self._duals, self._scales
            volume = VolumeSolver(columns, len(problem.opened), k, *vectors, state.rng)
            self.volume = volume if self._is_root else None
            yield from self._iterate(volume, check_work)
            self._duals = volume.duals
            if (
                self._is_root
                and check_work > max(self._budget.estimate_remaining_work(), 0.1) * 1.5
            ):
                self._budget.has_skipped_steps = True
                return
            yield self._check_duals()
            if not self._is_root and len(volume.active) > k:
                yield from restart_search(state, volume)
            if (is_capped := volume.is_capped).any():
                medoids = columns.candidates[np.argsort(-volume.estimate)[:k]]
                caps = np.maximum(Nearest(problem, medoids).costs[:, 2], 1.2 * self._caps)
                caps = np.minimum(caps, 2.0 * state.primal_bound)
                self._caps = np.where(is_capped, caps, self._caps)
                yield Progress(problem.estimate_pass_work(2 * k))
            if len(columns.candidates) < len(self._candidates):
                by_gain = problem.candidates[np.argsort(-problem.compute_gains(self._duals))]
                used = np.r_[state.incumbent, columns.candidates[volume.estimate > 1e-3]]
                self._candidates = _move_to_front(_move_to_front(by_gain, used), state.incumbent)
                continue
            self._candidates = columns.candidates
            self._gains, self._estimate, self._value = volume.gains, volume.estimate, volume.value
            gap = state.target_bound - volume.value
            if (
                not is_capped.any()
                or self._caps[is_capped].sum() - self._duals[is_capped].sum() < 0.2 * gap
            ):
                return

    def select_branching(self) -> SubsetBranching | None:
        """The candidates that the duals exclude, or else the most fractional one."""
        problem, gains = self.state.problem, self._gains
        n_opened = len(problem.opened)
        if gains is None or not n_opened < problem.n_clusters < len(gains):
            return None
        candidates, gains = self._candidates[n_opened:], gains[n_opened:]
        last_gain = np.sort(gains)[n_opened - problem.n_clusters]
        gap = self.state.compute_integral_cutoff() * (1.0 + 1e-8) - self._value
        is_fixed = last_gain - gains > max(gap, 0.0)
        if is_fixed.sum() > max(_MIN_FIXED_FRACTION * len(gains), 1):
            return SubsetBranching(candidates[is_fixed])
        return SubsetBranching(candidates[[np.abs(self._estimate[n_opened:] - 0.5).argmin()]])


def _move_to_front(values: Array, selected: Array) -> Array:
    is_selected = np.isin(values, selected)
    return np.r_[values[is_selected], values[~is_selected]]
