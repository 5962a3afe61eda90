"""Derives a certificate's claims from a checked proof, and checks stored claims against data."""

import math
from typing import TYPE_CHECKING

import numpy as np

from .._utils.typing import Array
from ..problems.base import OriginalProblem
from ..problems.correlation.modularity import OriginalModularityProblem
from ..problems.correlation.original import OriginalCorrelationProblem
from . import work_units
from .checker import Checker
from .correlation.component_optimality import find_proven_samples
from .correlation.scale_groups import RootResult, check_root_proof
from .field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from .problem_spec import ProblemSpec
from .proof import CheckResult, Proof

if TYPE_CHECKING:
    from .certificate import Certificate

# The relative tolerance of a recomputed objective, for the rounding of its sums.
COST_TOLERANCE = 1e-10


def compute_relative_gap(objective: float, lower_bound: float) -> float:
    return (objective - lower_bound) / objective if objective > lower_bound else 0.0


def check_bound_below_cost(bound: float, cost: float, original: OriginalProblem) -> None:
    """A clustering that beats a checked bound shows that the two are about different data."""
    check_condition(
        bound <= cost * (1.0 + COST_TOLERANCE) + original.cost_error + math.ulp(0.0),
        f"the checked bound {bound!r} exceeds the cost {cost!r} of a clustering. Either the data "
        "changed during the computation, or this is a fault in skcertclust",
    )


def is_unique_optimum(result: RootResult, original: OriginalProblem, labels: Array) -> bool:
    if (
        not isinstance(result, CheckResult)
        or result.unique_optimum is None
        or not original.preserves_uniqueness()
    ):
        return False
    return original.is_certified_clustering(result.unique_optimum, labels)


def compute_proven_mask(
    result: RootResult,
    original: OriginalProblem,
    labels: Array,
    gap_tol: float,
    safety_factor: float,
) -> Array | None:
    if not isinstance(original, OriginalCorrelationProblem):
        return None
    if is_unique_optimum(result, original, labels):
        return np.ones(len(labels), dtype=bool)
    return find_proven_samples(original, result, labels, gap_tol, safety_factor)


def compute_modularity_bounds(
    original: OriginalProblem, labels: Array, lower_bound: float
) -> tuple[float, float] | None:
    if not isinstance(original, OriginalModularityProblem):
        return None
    return original.compute_modularity_bounds(labels, lower_bound)


def _check_modularity_bounds(
    claimed: tuple[float, float] | None, actual: tuple[float, float] | None
) -> None:
    if claimed is None or actual is None:
        is_valid = claimed is actual
    else:
        is_close = math.isclose(
            claimed[0], actual[0], rel_tol=COST_TOLERANCE, abs_tol=COST_TOLERANCE
        )
        is_valid = is_close and claimed[1] >= actual[1]
    check_condition(is_valid, f"the proof gives modularity_bounds={actual}, not {claimed}")


def compute_work_limit(certificate: Certificate) -> float:
    """The work at which a check of the certificate's proof is abandoned."""
    return work_units.LIMIT_FACTOR * certificate.check_work + work_units.LIMIT_OFFSET


def check_claims(certificate: Certificate, original: OriginalProblem) -> float:
    """Check each claim against the problem, and return the bound that holds for it."""
    n_samples = len(original.point_of_sample)
    labels = check_index_array(certificate.labels, (n_samples,), n_samples, "labels")
    objective = original.compute_objective(labels)
    costs = [
        ("objective", certificate.objective, objective),
        ("trivial_cost", certificate.trivial_cost, original.compute_trivial_cost()),
    ]
    if certificate.improved_labels is not None:
        best = check_index_array(certificate.best_labels, (n_samples,), n_samples, "best_labels")
        costs.append(
            ("best_objective", certificate.best_objective, original.compute_partition_cost(best))
        )
    for name, claimed, actual in costs:
        tolerance = original.cost_error + original.compute_cost_tolerance(actual)
        is_close = math.isclose(claimed, actual, rel_tol=COST_TOLERANCE, abs_tol=tolerance)
        check_condition(is_close, f"the {name} is {actual!r}, not {claimed!r}")
    checker = Checker(verifying=True, max_work=compute_work_limit(certificate))
    bound, result = check_root_proof(certificate.proof, original, checker)
    check_bound_below_cost(bound, objective, original)
    tolerance = original.compute_cost_tolerance(objective)
    check_condition(
        certificate.lower_bound <= bound + min(tolerance, 1e-6 * certificate.objective),
        f"the proof gives {bound!r}, not {certificate.lower_bound!r}",
    )
    # The objective may be off by the error of a kernel, and that must not narrow the gap.
    gap = compute_relative_gap(objective, bound + 2.0 * tolerance)
    check_condition(
        gap <= certificate.gap + 2.0 * COST_TOLERANCE,
        f"the gap is {gap!r}, not {certificate.gap!r}",
    )
    if certificate.is_unique:
        is_unique = is_unique_optimum(result, original, labels)
        check_condition(
            is_unique and certificate.statement.is_partition_cost(gap),
            "is_unique is True, but the proof does not establish uniqueness",
        )
    if certificate.proven is not None:
        mask = compute_proven_mask(
            result, original, labels, certificate.gap_tol, checker.safety_factor
        )
        unproven = np.flatnonzero(
            certificate.proven if mask is None else certificate.proven & ~mask
        )
        check_condition(
            not len(unproven),
            f"proven marks {len(unproven)} samples whose component is not proven within "
            f"gap_tol={certificate.gap_tol:g}, starting with {unproven[:5].tolist()}",
        )
    _check_modularity_bounds(
        certificate.modularity_bounds, compute_modularity_bounds(original, labels, bound)
    )
    return min(certificate.lower_bound, bound)


def validate_fields(certificate: Certificate) -> None:
    check_type(certificate.statement, ProblemSpec, "statement").validate_columns()
    check_type(certificate.proof, Proof, "proof")
    check_type(certificate.is_unique, bool, "is_unique")
    check_type(certificate.stop_reason, str, "stop_reason")
    for name in ("objective", "lower_bound", "trivial_cost", "gap_tol", "check_work"):
        value = check_finite_scalar(getattr(certificate, name), name)
        check_condition(value >= 0.0, f"{name} must be non-negative, got {value!r}")
    check_limit(certificate.lower_bound, certificate.objective, "lower_bound")
    check_index_array(certificate.labels, (None,), 2**31, "labels")
    check_float_array(certificate.progress, (None, 3), "history")
    if certificate.improved_labels is not None or certificate.improved_objective is not None:
        check_index_array(
            certificate.improved_labels, certificate.labels.shape, 2**31, "best_labels"
        )
        best_objective = check_finite_scalar(certificate.improved_objective, "best_objective")
        check_limit(best_objective, certificate.objective, "best_objective")
    if certificate.modularity_bounds is not None:
        bounds = check_type(certificate.modularity_bounds, tuple, "modularity_bounds")
        check_condition(
            len(bounds) == 2, f"modularity_bounds must have length 2, got {len(bounds)}"
        )
        for value in bounds:
            check_finite_scalar(value, "modularity_bounds")
    if certificate.proven is not None:
        mask = check_type(certificate.proven, np.ndarray, "proven")
        check_condition(
            mask.dtype == bool and mask.shape == certificate.labels.shape,
            f"proven has dtype {mask.dtype} and shape {mask.shape}, but must have dtype bool "
            f"and shape {certificate.labels.shape}",
        )
