"""A decomposition of the samples in which each subproblem is clipped and scaled on its own."""

from typing import NamedTuple

from ..._utils.labels import split_indices_by_label
from ..._utils.typing import Array
from ...problems.base import OriginalProblem, Problem
from ...problems.correlation.original import OriginalCorrelationProblem, sum_rounded_down
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    CertificateError,
    check_condition,
    check_float_array,
    check_index_array,
    check_type,
)
from ..proof import CheckResult, Proof, TrivialBoundProof


class CheckedGroup(NamedTuple):
    """A group's sample indices, its own original problem, and the result of its check."""

    rows: Array
    original: OriginalCorrelationProblem
    result: CheckResult


# The result for the presolved problem, or one for each scale group.
type RootResult = CheckResult | list[CheckedGroup]


class ScaleGroupsProof(Proof):
    """``groups`` (n_samples,), with -1 for none, and each group's clip threshold and proof.

    The presolved problem has one scale and may have lost small weights. So this proof applies to
    the original problem, and is valid only as the outermost one.
    """

    groups: Array
    clip_thresholds: Array
    proofs: tuple[Proof, ...]

    @property
    def method(self) -> str:
        proofs = check_type(self.proofs, tuple, "proofs")
        return check_type(proofs[0] if proofs else TrivialBoundProof(), Proof, "proof").method

    def compute_lower_bound(self, problem: Problem, checker: Checker) -> float:
        raise CertificateError("a ScaleGroupsProof is nested, but must be the outermost proof")

    def check_groups(
        self, original: OriginalCorrelationProblem, checker: Checker
    ) -> list[CheckedGroup]:
        proofs = check_type(self.proofs, tuple, "proofs")
        groups = check_index_array(
            self.groups, original.point_of_sample.shape, len(proofs), "groups", start=-1
        )
        thresholds = check_float_array(self.clip_thresholds, (len(proofs),), "clip_thresholds")
        checked, indices = [], split_indices_by_label(groups, len(proofs))
        for rows, threshold, proof in zip(indices, thresholds.tolist(), proofs):
            check_condition(len(rows), "a scale group is empty")
            check_condition(threshold > 0.0, f"clip_thresholds must be positive, got {threshold}")
            selected = original.select_rows(rows, threshold)
            checker.add_work(
                work_units.SCALE_GROUP_SAMPLE * len(groups)
                + work_units.SCALE_GROUP_COPIES * selected.problem.estimate_copy_work()
            )
            result = checker.check_proof(proof, selected.problem)
            checked.append(CheckedGroup(rows, selected, result))
        return checked


def sum_group_bounds(
    original: OriginalCorrelationProblem, bounds: list[float], safety_factor: float
) -> float:
    """The bound for the unscaled weights of ``original``, from the bounds of disjoint groups."""
    return original.subtract_input_error(
        sum_rounded_down([original.forced_cost, *bounds]), safety_factor
    )


def check_root_proof(
    proof: Proof, original: OriginalProblem, checker: Checker
) -> tuple[float, RootResult]:
    """The bound in the user's units, and the result that it comes from."""
    if not isinstance(proof, ScaleGroupsProof):
        result = checker.check_proof(proof, original.problem)
        return original.postsolve_bound(result.bound, checker.safety_factor), result
    original = check_type(original, OriginalCorrelationProblem, "problem")
    groups = proof.check_groups(original, checker)
    bounds = [
        group.original.postsolve_bound(group.result.bound, checker.safety_factor)
        for group in groups
    ]
    return original.to_user_bound(sum_group_bounds(original, bounds, checker.safety_factor)), groups
