"""A disjunction on the size of one point's cluster."""

from ...problems.kmeans.problem import KMeansProblem
from ...problems.kmeans.size_limits import SizeLimitedProblem
from ..checker import Checker
from ..field_validation import check_integer, check_type
from ..proof import Proof


class SizeBranchProof(Proof):
    """The cluster of ``point`` has at most ``size`` samples or more: the minimum of two bounds."""

    uses_size_limits = True

    point: int
    size: int
    smaller: Proof
    larger: Proof

    @property
    def method(self) -> str:
        return check_type(self.larger, Proof, "larger").method

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        limited = check_type(problem, SizeLimitedProblem, "problem")
        point = check_integer(self.point, 0, problem.n_points, "point")
        size_min, size_max = limited.get_size_ranges()[point].tolist()
        size = check_integer(self.size, size_min, size_max, "size")
        checker.add_work(2.0 * problem.estimate_copy_work())
        branches = limited.split_size_range(point, size)
        results = checker.check_subproofs(
            (self.smaller, self.larger), branches.__getitem__, problem.n_points
        )
        return min(result.bound for result in results)
