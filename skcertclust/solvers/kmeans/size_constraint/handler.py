"""The handler of the size constraint."""

from typing import NamedTuple

import numpy as np

from ...._utils.typing import Array
from ....certificate.kmeans.size_proofs import (
    SizeBranchProof,
    SizeConstrainedLagrangianProof,
    get_size_constraint,
)
from ....certificate.proof import Proof
from ....problems.kmeans.problem import KMeansProblem
from ...branch_and_bound import Branch, Branching
from ...sdp.rayleigh_ritz import RayleighRitzEigensolver
from ...sdp.relaxation import CutPool, SDPTuning
from .assignment import SizeAssignmentHandler
from .cuts import SizeCutPool
from .master import SizeConstrainedMaster

# Branching on a size requires that it is at least this far from an integer.
_MIN_FRACTIONALITY = 0.15


class _SizeBranching(NamedTuple):
    point: int
    size: int

    def create_branches(self, problem: KMeansProblem) -> list[Branch]:
        index_map = np.arange(problem.n_points)
        return [
            Branch(child, lambda bound: bound, index_map, self.point, self.point)
            for child in get_size_constraint(problem).split_size_range(problem, *self)
        ]

    def build_proof(self, first: Proof, second: Proof) -> Proof:
        return SizeBranchProof(self.point, self.size, first, second)


class SizeHandler(SizeAssignmentHandler):
    master_type = SizeConstrainedMaster
    lagrangian_proof_type = SizeConstrainedLagrangianProof

    # The duals are large and their residuals small, so they need a larger step. The bound converges
    # slowly and unevenly, and early branching gains nothing.
    sdp_tuning = SDPTuning(
        RayleighRitzEigensolver, target_ratio=2.0, root_stall=(40, 0.05), node_stall=(8, 0.15)
    )

    def create_cut_pools(self) -> list[CutPool]:
        return [SizeCutPool(self.problem, self.constraint)]

    def select_branching(self, factor: Array) -> Branching | None:
        """Where the limits differ by one, a fractional size in a nearly integral row of Z.

        If k does not divide n, the relaxation gives every cluster about n / k samples. Branching on
        pairs corrects that slowly, and fixing the size of one point's cluster corrects it at once.
        """
        problem, constraint = self.problem, self.constraint
        if constraint.tolerance or np.ptp(constraint.limits) != 1:
            return None
        size_min, size_max = constraint.compute_size_ranges(problem.n_points).T
        diagonal = np.maximum((factor.astype(np.float64) ** 2).sum(axis=1), 1e-30)
        sizes = problem.weights / (constraint.unit_weight * diagonal)
        fractionality = np.minimum(sizes - size_min, size_max - sizes)
        purity = ((factor @ factor.T) ** 2).sum(axis=1) / diagonal  # 1 in a partition
        scores = np.where(fractionality > _MIN_FRACTIONALITY, fractionality * purity**4, 0.0)
        point = int(scores.argmax())
        return _SizeBranching(point, int(size_min[point])) if scores[point] > 0.0 else None
