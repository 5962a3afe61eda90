"""The Lagrangian bound of k-medoids, and the disjunction on where a medoid is."""

import numpy as np

from ..._utils.typing import Array
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmedoids.problem import KMedoidsProblem
from ..checker import Checker
from ..field_validation import check_float_array, check_index_array, check_type
from ..proof import Proof

# The root of an underflowed square errs by more than `UNDERFLOW` allows for.
_DISTANCE_UNDERFLOW = 2.0**-480


def sum_best_gains(problem: KMedoidsProblem, gains: Array) -> float:
    """The largest total of ``gains`` (n_candidates,) that the medoids of a solution can have."""
    is_chosen = np.isin(problem.candidates, problem.opened)
    if problem.required is not None:
        required = np.flatnonzero(np.isin(problem.candidates, problem.required))
        if len(required) and not is_chosen[required].any():
            is_chosen[required[gains[required].argmax()]] = True
    n_free = max(problem.n_clusters - int(is_chosen.sum()), 0)
    return float(gains[is_chosen].sum() + np.sort(gains[~is_chosen])[::-1][:n_free].sum())


class MedoidLagrangianProof(Proof):
    """For any ``duals`` (n_points,), a point costs at least its dual less its medoid's gain.

    So the optimum is at least the sum of the duals, less the k largest gains.
    """

    method = "prices"

    duals: Array

    def compute_lower_bound(self, problem: KMedoidsProblem, checker: Checker) -> float:
        check_type(problem, KMedoidsProblem, "problem")
        duals = check_float_array(self.duals, (problem.n_points,), "duals").clip(0.0)
        checker.add_work(problem.estimate_pass_work(len(problem.candidates)))
        total, gain = float(duals.sum()), sum_best_gains(problem, problem.compute_gains(duals))
        error = compute_roundoff_bound(2 * problem.n_points + 8) * (total + gain)
        # The bound holds for the computed costs, and each of those is nearly at most the exact one.
        error += (problem.distances.relative_error + compute_roundoff_bound(4)) * abs(total - gain)
        return total - gain - checker.safety_factor * (error + _DISTANCE_UNDERFLOW)


class MedoidBranchProof(Proof):
    """Either some medoid is among the points ``subset``, or none is.

    One point gives a branch, and many give reduced-cost fixing.
    """

    subset: Array
    with_medoid: Proof
    without_medoid: Proof

    def compute_lower_bound(self, problem: KMedoidsProblem, checker: Checker) -> float:
        check_type(problem, KMedoidsProblem, "problem")
        subset = check_index_array(self.subset, (None,), problem.n_points, "subset")
        checker.add_work(problem.estimate_pass_work(64))
        branches = zip((self.with_medoid, self.without_medoid), problem.create_branches(subset))
        return min(checker.check_proof(*branch).bound for branch in branches)
