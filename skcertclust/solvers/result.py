"""The outcome of a solver, and its conversion to a certificate."""

from dataclasses import dataclass
from typing import NamedTuple

from .._utils.typing import Array
from ..certificate.certificate import Certificate
from ..certificate.claims import COST_TOLERANCE, compute_relative_gap
from ..certificate.problem_spec import ProblemSpec
from ..certificate.proof import Proof
from ..problems.base import OriginalProblem
from .state import SolverState


class CheckedProof(NamedTuple):
    """A proof, and the bound in the user's units that the checker gave it on ``original``."""

    original: OriginalProblem
    proof: Proof
    bound: float


@dataclass(frozen=True)
class SolveResult:
    """A final state, the reason to stop, and rows of (work, dual bound, primal bound).

    ``previous_proof`` is that of a warm start. The certificate takes it if the state's is weaker.
    """

    original: OriginalProblem
    state: SolverState
    stop_reason: str
    history: list[tuple[float, float, float]]
    previous_proof: CheckedProof | None = None

    def _find_improvement(self, labels: Array, objective: float) -> tuple[Array, float] | None:
        """The sample ``labels`` and their cost, if that is below ``objective``."""
        cost = self.original.compute_partition_cost(labels)
        return (labels, cost) if cost < objective * (1.0 - COST_TOLERANCE) else None

    def build_certificate(
        self, spec: ProblemSpec, labels: Array, objective: float, incumbent: Array | None = None
    ) -> Certificate:
        """Certify ``labels`` (n_samples,). ``incumbent`` is the solver's, where they differ."""
        stop_reason, history, gap_tol = self.stop_reason, self.history, self.state.gap_tol
        improvement = None if incumbent is None else self._find_improvement(incumbent, objective)
        if improvement is not None:
            history = [(work, dual_bound, objective) for work, dual_bound, _ in history]
            excess = compute_relative_gap(objective, improvement[1])
            if stop_reason == "gap_tol" or excess > gap_tol:
                stop_reason = "suboptimal"
        original, proof, previous = self.original, self.state.proof, self.previous_proof
        if previous and previous.bound > self.state.postsolve_dual_bound(original):
            original, proof = previous.original, previous.proof
        return Certificate.from_proof(
            spec,
            original,
            labels,
            objective,
            proof,
            gap_tol=gap_tol,
            stop_reason=stop_reason,
            progress=history,
            improvement=improvement,
        )
