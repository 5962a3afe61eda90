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
_QUICK_STALL = 4, 0.3

# The same for the relaxations of one node, which have other candidates or higher caps.
_RELAXATION_STALL = 6, 0.02

# Between two checks, the iterations get this many times the work of a check.
_WORK_PER_CHECK = 4.0

# Candidates are fixed out, in a branch of their own, once this fraction of them can be.
_MIN_FIXED_FRACTION = 0.3

# After this many rounds, a stall counts whatever the step size.
_MAX_ROUNDS = 40


class SubsetBranching(NamedTuple):
    subset: Array

    def create_branches(self, problem: KMedoidsProblem) -> list[Branch]:
        return list(map(Branch, problem.create_branches(self.subset)))

    def build_proof(self, first: Proof, second: Proof) -> Proof:
        return MedoidBranchProof(downcast_integers(self.subset), first, second)


class MedoidNodeSolver:
    """``candidates`` is in order of priority, in case their columns do not all fit in memory.

    ``vectors`` holds the initial duals, their scales and their caps, each of shape (n_points,).
    """

    def __init__(
        self, state: SolverState[KMedoidsProblem], budget: Budget, candidates: Array,
        vectors: tuple[Array, Array, Array], is_root: bool = True,
    ):  # fmt: skip
        self.state = state
        self._budget = budget
        self._candidates = candidates
        self._is_root = is_root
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

    def _run_rounds(self, volume: VolumeSolver, check_work: float) -> WorkGenerator[None]:
        """Run rounds until they stall. At the root, leave the budget enough for a check."""
        state, is_complete = self.state, len(volume.estimate) == len(self._candidates)
        stall = StallDetector(*_ROOT_STALL if self._is_root and is_complete else _QUICK_STALL)
        unchecked_work = 0.0
        while (gap := state.compute_integral_cutoff() * (1.0 + 1e-10) - volume.value) > 0.0:
            yield Progress(work := volume.run_round(state.primal_bound))
            stall.add_estimate(volume.value)
            self._duals, unchecked_work = volume.duals, unchecked_work + work
            if stall.has_stalled(gap) and (volume.has_short_steps or stall.n_rounds > _MAX_ROUNDS):
                return
            if self._is_root and self._budget.estimate_remaining_work() < check_work + 3.0 * work:
                return
            if self._is_root and unchecked_work > _WORK_PER_CHECK * check_work:
                yield self._check_duals()
                unchecked_work = 0.0
                if volume.value - state.dual_bound > gap:  # the omitted candidates matter more
                    return

    def _raise_caps(self, volume: VolumeSolver) -> float:
        """Raise the caps that limit their duals, and return by how much in all."""
        if not (is_capped := volume.is_capped).any():
            return 0.0
        problem, old_caps = self.state.problem, self._caps
        medoids = volume.columns.candidates[np.argsort(-volume.estimate)[: problem.n_clusters]]
        caps = np.maximum(Nearest(problem, medoids).costs[:, 2], 1.2 * old_caps)
        self._caps = np.where(is_capped, np.minimum(caps, 2.0 * self.state.primal_bound), old_caps)
        return float((self._caps - old_caps).sum())

    def _reorder_candidates(self, volume: VolumeSolver) -> None:
        """Put first those in use, and then a random order that favors large gains."""
        problem, incumbent = self.state.problem, self.state.incumbent
        by_gain = problem.candidates[np.argsort(-problem.compute_gains(self._duals))]
        keys = np.arange(len(by_gain)) * self.state.rng.exponential(size=len(by_gain))
        used = volume.columns.candidates[volume.estimate > 1e-3]
        self._candidates = _move_to_front(
            _move_to_front(by_gain[np.argsort(keys)], used), incumbent
        )

    def _solve_relaxation(self, check_work: float) -> WorkGenerator[bool]:
        """Build the columns, optimize the duals and check them. Returns whether to repeat that."""
        state, problem, self.volume = self.state, self.state.problem, None
        self._candidates = _move_to_front(self._candidates, problem.opened)
        k, n_opened = problem.n_clusters, len(problem.opened)
        n_first = k if self._is_root else n_opened
        columns = yield from build_columns(problem, self._candidates, n_first, self._caps)
        volume = VolumeSolver(columns, n_opened, k, self._duals, self._scales, state.rng)
        self.volume = volume if self._is_root else None
        yield from self._run_rounds(volume, check_work)
        self._duals = volume.duals
        if self._is_root and check_work > 1.5 * max(self._budget.estimate_remaining_work(), 0.1):
            self._budget.has_skipped_steps = True
            return False
        yield self._check_duals()
        if not self._is_root and len(volume.active) > k:
            yield from restart_search(state, volume)
        cap_increase = self._raise_caps(volume)
        yield Progress(problem.estimate_copy_work())
        if len(columns.candidates) < len(self._candidates):
            self._reorder_candidates(volume)
            return True
        self._candidates, self._value = columns.candidates, volume.value
        self._gains, self._estimate = volume.gains, volume.estimate
        return cap_increase > 0.2 * (state.target_bound - volume.value) > 0.0

    def tighten_bound(self) -> ProgressIterator:
        state, problem = self.state, self.state.problem
        if problem.required is not None:  # the duals that fixed these candidates prove it
            yield self._check_duals()
            return
        k = problem.n_clusters
        if len(problem.opened) == k or len(problem.candidates) <= k:
            medoids = problem.opened if len(problem.opened) == k else problem.candidates
            if len(medoids) == k:
                state.update_incumbent(medoids)
            self._duals = Nearest(problem, medoids).costs[:, 0].clip(max=2.0 * state.primal_bound)
            yield self._check_duals()  # no medoid gains at these duals, so the bound is their sum
            return
        check_work = problem.estimate_pass_work(len(problem.candidates))
        stall = StallDetector(*_RELAXATION_STALL)
        while (yield from self._solve_relaxation(check_work)):
            stall.add_estimate(state.dual_bound)
            if stall.has_stalled(state.absolute_gap):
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
