"""A decomposition of the samples in which each subproblem is clipped and scaled on its own."""

from ..._utils.labels import split_indices_by_label
from ..._utils.typing import Array
from ...problems.base import Problem
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    CertificateError,
    check_condition,
    check_float_array,
    check_index_array,
    check_type,
)
from ..problem_spec import RootResult
from ..proof import Proof


class ScaleGroupsProof(Proof):
    """``groups`` (n_samples,), with -1 for none, and each group's clip threshold and proof.

    The presolved problem has one scale and may have lost small weights. So this proof applies to
    the original problem, and is valid only as the outermost one.
    """

    groups: Array
    clip_thresholds: Array
    proofs: tuple[Proof, ...]

    def compute_lower_bound(self, problem: Problem, checker: Checker) -> float:
        check_type(problem, CorrelationProblem, "problem")
        raise CertificateError("a ScaleGroupsProof is nested, but must be the outermost proof")

    def check_groups(self, original: OriginalCorrelationProblem, checker: Checker) -> RootResult:
        proofs = check_type(self.proofs, tuple, "proofs")
        groups = check_index_array(
            self.groups, original.point_of_sample.shape, len(proofs), "groups", start=-1
        )
        thresholds = check_float_array(self.clip_thresholds, (len(proofs),), "clip_thresholds")
        subproblems, bounds, indices = [], [], split_indices_by_label(groups, len(proofs))
        for rows, threshold, proof in zip(indices, thresholds.tolist(), proofs):
            check_condition(len(rows), "a scale group is empty")
            check_condition(threshold > 0.0, f"clip_thresholds must be positive, got {threshold}")
            selected = original.select_rows(rows, threshold)
            checker.add_work(
                work_units.SCALE_GROUP_SAMPLE * len(groups)
                + work_units.SCALE_GROUP_COPIES * selected.problem.estimate_copy_work()
            )
            result = checker.check_proof(proof, selected.problem)
            subproblems.append((rows, selected, result))
            bounds.append(selected.postsolve_bound(result.bound, checker.safety_factor))
        bound = original.free.postsolve_bound(*bounds)
        return RootResult(original.to_user_bound(bound, checker.safety_factor), subproblems)
