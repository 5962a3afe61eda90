"""The proofs that use a size constraint: exactly k clusters, whose weights are in [L, U]."""

from dataclasses import field

import numpy as np

from ..._utils.typing import Array
from ...problems.base import Constraint
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from ...problems.kmeans.size_constraint import SizeConstraint
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_norm_upper_bound
from ..field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_integer,
    check_type,
)
from ..proof import Proof
from ..sdp_dual import KMeansSDPProof
from .lagrangian import MAX_DUAL, ExactPricingSolver, KMeansLagrangianProof


def get_size_constraint(problem: KMeansProblem) -> SizeConstraint:
    constraints = check_type(problem, KMeansProblem, "problem").constraints
    matches = (each for each in constraints if isinstance(each, SizeConstraint))
    return check_type(next(matches, None), SizeConstraint, "the problem's constraint")


class SizeBranchProof(Proof):
    """The cluster of ``point`` has a size up to ``size`` or above: the minimum of two bounds."""

    constraint_kinds = (Constraint,)  # the points do not change, so both branches inherit any kind

    point: int
    size: int
    smaller: Proof
    larger: Proof

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        constraint = get_size_constraint(problem)
        check_condition(not constraint.tolerance, "branching on a size requires integer sizes")
        point = check_integer(self.point, 0, problem.n_points, "point")
        size_min, size_max = constraint.compute_size_ranges(problem.n_points)[point].tolist()
        size = check_integer(self.size, size_min, size_max, "size")
        checker.add_work(2.0 * problem.estimate_copy_work())
        branches = constraint.split_size_range(problem, point, size)
        results = checker.check_subproofs(
            (self.smaller, self.larger), branches.__getitem__, problem.n_points
        )
        return min(result.bound for result in results)


class SizeConstrainedPricingSolver(ExactPricingSolver):
    _min_dual = -MAX_DUAL
    _error_factor = 80.0  # 2 (|y_i| + |nu|) replaces y_i

    def __init__(self, problem: KMeansProblem, proof: KMeansLagrangianProof, slack: float = 0.0):
        super().__init__(problem, proof, slack)
        self._limit_column_weights(*get_size_constraint(self.problem).weight_limits)


class SizeConstrainedLagrangianProof(KMeansLagrangianProof):
    """``pricing_upper_bound`` covers only the clusters that satisfy the constraint."""

    constraint_kinds = (SizeConstraint,)
    pricing_solver_type = SizeConstrainedPricingSolver


class SizeConstrainedSDPProof(KMeansSDPProof):
    """Adds diag(d) + t I to M, and sum_i w_i min(d_i / U, d_i / L) + k t to the bound.

    ``diagonal`` (n_points,) is d, and ``trace_dual`` is t. Both may have either sign. M also gets
    the ``ratio_cuts`` (n_cuts, 2), with their ``ratio_duals`` (n_cuts,) clipped at 0.

    A_ii is the inverse weight of the cluster of i, so 1 / U <= A_ii <= 1 / L. The ratio cut (i, j)
    is (L / U) (A_ii - A_ij) <= A_jj - A_ij: both sides are 0 if i and j share a cluster, and
    otherwise A_ij is 0.
    """

    constraint_kinds = (*KMeansSDPProof.constraint_kinds, SizeConstraint)

    diagonal: Array
    trace_dual: float
    ratio_cuts: Array = field(default_factory=lambda: np.empty((0, 2), dtype=np.int8))
    ratio_duals: Array = field(default_factory=lambda: np.empty(0))

    def _sum_ratio_cuts(self, problem: KMeansProblem, checker: Checker) -> tuple[Array, float]:
        """Their matrix (n_points, n_points), and a bound on the norm of its rounding error."""
        min_weight, max_weight = get_size_constraint(problem).weight_limits
        n_points, ratio = problem.n_points, min_weight / max_weight
        i, j = check_index_array(self.ratio_cuts, (None, 2), n_points, "ratio_cuts").T
        duals = check_float_array(self.ratio_duals, (len(i),), "ratio_duals").clip(0.0)
        checker.add_work(work_units.SDP_ENTRY * n_points**2 + 4 * work_units.SDP_CUT * len(i))
        rows, columns, roots = np.r_[i, j, i, j], np.r_[i, j, j, i], np.sqrt(problem.weights)
        magnitudes = np.tile(duals, 4) / (roots[rows] * roots[columns])
        coefficients = np.repeat([-ratio, 1.0, 0.5 * (ratio - 1.0), 0.5 * (ratio - 1.0)], len(i))
        total, magnitude = np.zeros((2, n_points, n_points))
        np.add.at(total, (rows, columns), coefficients * magnitudes)
        np.add.at(magnitude, (rows, columns), magnitudes)
        n_terms = int(np.bincount(rows, minlength=1).max())
        return total, compute_roundoff_bound(2 * n_terms + 16) * compute_norm_upper_bound(magnitude)

    def _read_duals(self, n_points: int) -> tuple[Array, float]:
        diagonal = check_float_array(self.diagonal, (n_points,), "diagonal")
        return diagonal, check_finite_scalar(self.trace_dual, "trace_dual")

    def _build_kmeans_multiplier(
        self, problem: KMeansProblem, checker: Checker
    ) -> tuple[Array, float]:
        multiplier, error = super()._build_kmeans_multiplier(problem, checker)
        diagonal, trace_dual = self._read_duals(problem.n_points)
        added, added_error = self._sum_ratio_cuts(problem, checker)
        added[np.diag_indices_from(added)] += diagonal + trace_dual
        magnitude = compute_norm_upper_bound(multiplier) + compute_norm_upper_bound(added)
        magnitude += np.abs(diagonal).max() + abs(trace_dual)
        multiplier += added
        return multiplier, error + added_error + compute_roundoff_bound(4) * magnitude

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        constraint = get_size_constraint(problem)
        diagonal, trace_dual = self._read_duals(problem.n_points)
        weight_ranges = constraint.compute_size_ranges(problem.n_points) * constraint.unit_weight
        terms = np.r_[
            ((problem.weights * diagonal)[:, None] / weight_ranges).min(axis=1),
            problem.n_clusters * trace_dual,
            super().compute_lower_bound(problem, checker),
        ]
        error = compute_roundoff_bound(2 * len(terms) + 8) * np.abs(terms).sum()
        return float(terms.sum() - checker.safety_factor * error)
