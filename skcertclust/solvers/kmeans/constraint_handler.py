"""The interface through which the solvers use a constraint, after SCIP's constraint handlers."""

import math

from ..._utils.typing import Array
from ...certificate.kmeans.lagrangian import KMeansLagrangianProof
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.problem import KMeansProblem
from ..branch_and_bound import Branching
from ..progress import WorkGenerator
from ..sdp.relaxation import CutPool, SDPTuning
from .column_generation.restricted_master import RestrictedMaster
from .heuristics.hartigan import run_hartigan


class ConstraintHandler:
    """Solves ``problem`` as if it had no constraints. Each kind overrides what it changes."""

    master_type = RestrictedMaster
    lagrangian_proof_type = KMeansLagrangianProof
    sdp_tuning = SDPTuning()

    def __init__(self, problem: KMeansProblem):
        self.problem = problem

    def assign_points(self, centers: Array) -> Array:
        """The best feasible labels (n_points,) for fixed ``centers`` (any k, n_features)."""
        return find_nearest_centers(self.problem.points, centers)[0]

    def run_local_search(
        self, centers: Array, tolerance: float = 1e-7, work_limit: float = math.inf
    ) -> WorkGenerator[tuple[Array, Array, float]]:
        """The labels, centers and cost of a local optimum, from ``centers`` (k, n_features)."""
        return run_hartigan(self.problem, centers, tolerance, work_limit)

    def create_cut_pools(self) -> list[CutPool]:
        """The constraint's inequalities in the semidefinite relaxation."""
        return []

    def select_branching(self, factor: Array) -> Branching | None:
        """A disjunction that cuts off Z = factor @ factor.T, or None to branch on a pair."""
        return None
