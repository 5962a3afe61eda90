"""The interface through which the solvers use a constraint, after SCIP's constraint handlers."""

import math

from ..._utils.typing import Array
from ...certificate.kmeans.lagrangian import KMeansLagrangianProof
from ...problems.base import Constraint
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.problem import KMeansProblem
from ..branch_and_bound import Branching
from ..progress import WorkGenerator
from ..sdp.block_krylov import RefreshingEigensolver
from ..sdp.relaxation import CutPool, SDPTuning
from .column_generation.restricted_master import RestrictedMaster
from .heuristics.hartigan import run_hartigan


class ConstraintHandler:
    """Solves ``problem`` as if it had no constraints. Each kind overrides what it changes."""

    master_type = RestrictedMaster
    lagrangian_proof_type = KMeansLagrangianProof
    sdp_tuning = SDPTuning(RefreshingEigensolver, max_gap_growth=1.5, max_child_step=0.3)

    # How often a trial moves centers to random points. The other trials add and remove centers by
    # their costs without constraints, which say little under some.
    relocation_probability = 0.0

    # With more clusters, the search is a descent on regions of some clusters each.
    max_descent_clusters = math.inf

    def __init__(self, problem: KMeansProblem):
        self.problem = problem

    def assign_points(self, centers: Array, start: Array | None = None) -> Array:
        """Feasible labels (n_points,) for fixed ``centers`` (any k, n_features).

        They are the best unless that is NP-hard, and then no worse than ``start``, if feasible.
        """
        return find_nearest_centers(self.problem.points, centers)[0]

    def create_even_labels(self) -> Array | None:
        """A start to replace that of KMeans, where the constraint forces a very different one."""
        return None

    def find_first_labels(self, labels: Array, work_limit: float, deadline: float) -> Array:
        """Feasible labels, by a descent from any ``labels``. Raises `NoFeasibleLabelsError`."""
        return labels

    def derive_constraint(self, problem: KMeansProblem, indices: Array, scale: float) -> Constraint:
        """The constraint on the points ``indices``, which may repeat, and which form ``problem``.

        Its clusters have about ``scale`` times the weight of the original ones.
        """
        raise NotImplementedError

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
