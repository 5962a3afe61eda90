"""Composite proofs for problems on partitions: disjunction and decomposition."""

import math

import numpy as np

from .._utils.labels import split_indices_by_label
from .._utils.typing import Array
from ..problems.base import Constraint, PartitionProblem
from ..problems.error_bounds import compute_roundoff_bound
from .checker import Checker
from .field_validation import check_condition, check_index_array, check_integer, check_type
from .proof import CheckResult, Proof, SubsetBounds


class BranchProof(Proof):
    """A Ryan-Foster disjunction on ``first < second``: the minimum of two subproofs' bounds."""

    # Both branches inherit every kind, through `Constraint.merge_points` where two points merge.
    constraint_kinds = (Constraint,)

    first: int
    second: int
    must_link: Proof
    cannot_link: Proof

    def compute_lower_bound(self, problem: PartitionProblem, checker: Checker) -> float:
        check_type(problem, PartitionProblem, "problem")  # type: ignore[type-abstract]
        second = check_integer(self.second, 1, problem.n_points, "second")
        first = check_integer(self.first, 0, second, "first")
        checker.add_work(2.0 * problem.estimate_copy_work())
        branches = problem.merge_points(first, second), problem.separate_points(first, second)
        results = checker.check_subproofs(
            (self.must_link, self.cannot_link), lambda i: branches[i][0], problem.n_points
        )
        return min(postsolve(result.bound) for (_, postsolve), result in zip(branches, results))


class DecompositionProof(Proof):
    """The optimum is at least the sum of the optima of disjoint subproblems.

    ``subproblem_labels`` (n_points,) holds each point's index in ``proofs``, or -1 for none.
    """

    method = "batches"

    subproblem_labels: Array
    proofs: tuple[Proof, ...]

    def compute_lower_bound(self, problem: PartitionProblem, checker: Checker) -> CheckResult:
        check_type(problem, PartitionProblem, "problem")  # type: ignore[type-abstract]
        proofs = check_type(self.proofs, tuple, "proofs")
        labels = check_index_array(
            self.subproblem_labels, (problem.n_points,), len(proofs), "subproblem_labels", start=-1
        )
        checker.add_work(problem.estimate_copy_work())
        subproblems = split_indices_by_label(labels, len(proofs))
        check_condition(
            all(map(len, subproblems)), "a subproblem is empty: expected at least 1 point"
        )
        mean_size = np.count_nonzero(labels >= 0) / max(len(subproblems), 1)
        results = checker.check_subproofs(
            proofs, lambda i: problem.select_points(subproblems[i]), mean_size
        )
        bounds, subsets = [], []
        for points, result in zip(subproblems, results):
            bounds.append(result.bound)
            if (nested := result.subset_bounds) is None:
                subsets.append((points, np.array([len(points)]), np.array([result.bound])))
            else:
                subsets.append(nested._replace(points=points[nested.points]))
        return CheckResult(
            math.fsum(bounds) * (1.0 - compute_roundoff_bound(4)),
            subset_bounds=SubsetBounds(*map(np.concatenate, zip(*subsets))) if subsets else None,
        )


class ConnectedComponentsProof(DecompositionProof):
    """An exact decomposition into connected components. ``method`` is that of the first."""

    method = vars(Proof)["method"]  # the property, which the parent class has replaced
