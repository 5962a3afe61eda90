"""The incumbent and the dual bound of one problem."""

import math
from collections.abc import Callable

import numpy as np

from .._utils.typing import Array
from ..certificate.checker import Checker
from ..certificate.claims import compute_relative_gap
from ..certificate.field_validation import CertificateError
from ..certificate.proof import Proof, TrivialBoundProof
from ..problems.base import OriginalProblem, Problem
from .progress import Progress, ProgressIterator, WorkGenerator, close_generator

type SolverRoutine = Callable[[SolverState], ProgressIterator]

# Below this gap only the bound on the rounding error is left.
_MIN_GAP = 2e-10

# For data scaled to 1, the bound on the underflow error exceeds any smaller cost.
_MIN_COST = 1e-140

# Aim at this fraction of gap_tol: the user's objective is rounded differently from the cost here.
_GAP_TOL_FRACTION = 0.999

# A new incumbent must be better by more than the rounding error of its cost.
_MIN_IMPROVEMENT = 1e-13


class SolverState[P: Problem]:
    """The incumbent ``labels`` and ``primal_bound``, and the best ``proof`` and ``dual_bound``."""

    def __init__(self, problem: P, labels: Array, gap_tol: float, rng: np.random.Generator):
        self.problem, self.gap_tol, self.rng = problem, gap_tol, rng
        self.incumbent, self.primal_bound = labels, problem.compute_cost(labels)
        self.proof: Proof = TrivialBoundProof()
        self.dual_bound = 0.0
        self.is_unique = False

        # A dual bound that suffices although the gap is open, because it prunes this node.
        self.cutoff_bound = math.inf

        # The part of the objective that presolve has removed, to which gap_tol applies too.
        self.constant_cost = 0.0

    def update_incumbent(self, labels: Array, cost: float | None = None) -> bool:
        """Keep the labels if they are feasible and improve on the incumbent, and return whether."""
        cost = self.problem.compute_cost(labels) if cost is None else cost
        if not cost < self.primal_bound * (1.0 - _MIN_IMPROVEMENT):
            return False
        if not self.problem.is_feasible(labels):
            return False
        self.incumbent, self.primal_bound = labels.copy(), cost
        return True

    def update_dual_bound(self, proof: Proof) -> Progress:
        """Check the proof and keep it if it is the best. Returns the check's work and its bound."""
        try:
            result = Checker().check_proof(proof, self.problem)
        except CertificateError:  # a solver that diverged leaves the gap as it is
            return Progress(self.problem.estimate_copy_work())
        is_unique = result.unique_optimum is not None
        if (is_unique, result.bound) > (self.is_unique, self.dual_bound):
            self.proof, self.is_unique = proof, is_unique
            self.dual_bound = max(self.dual_bound, result.bound)
        return Progress(result.work, result.bound)

    def postsolve_dual_bound(self, original: OriginalProblem) -> float:
        """``dual_bound`` in the user's units, if this is the root state of ``original``."""
        return original.postsolve_bound(self.dual_bound)

    def postsolve_cost(self, original: OriginalProblem, cost: float) -> float:
        return original.to_objective(cost)

    @property
    def absolute_gap(self) -> float:
        return self.primal_bound - self.dual_bound

    @property
    def relative_gap(self) -> float:
        return compute_relative_gap(self.primal_bound, self.dual_bound)

    @property
    def target_bound(self) -> float:
        """The dual bound that closes the gap."""
        if self.primal_bound < _MIN_COST:
            return 0.0
        gap = max(_GAP_TOL_FRACTION * self.gap_tol, _MIN_GAP)
        return min(self.primal_bound * (1.0 - gap) - gap * self.constant_cost, self.cutoff_bound)

    def compute_integral_cutoff(self) -> float:
        """A smaller bound, if there is one, that `Problem.round_up` raises to `target_bound`."""
        target, step = self.target_bound, self.problem.step
        if 0.0 < target < 2.0**40 * step and self.problem.integrality_error <= 1e-3 * step:
            return min(target, (math.ceil(target / step) - 0.995) * step)
        return target

    @property
    def is_closed(self) -> bool:
        return self.dual_bound >= self.target_bound


def run_until_gap_closed(state: SolverState, steps: ProgressIterator) -> WorkGenerator[None]:
    """Solve a subproblem. Its bound estimates do not apply to the parent, so they are dropped."""
    try:
        while not state.is_closed and (progress := next(steps, None)) is not None:
            yield Progress(progress.work)
    finally:
        close_generator(steps)
