"""The claims of a certificate, and their check against the data."""

import math

import numpy as np

from .._utils.typing import Array
from ..problems.base import OriginalProblem
from . import work_units
from .checker import Checker
from .field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from .problem_spec import ProblemSpec
from .proof import FrozenRecord, Proof

# The relative tolerance of a recomputed objective, for the rounding of its sums.
COST_TOLERANCE = 1e-10


class Claims(FrozenRecord):
    """The stored fields of a `Certificate`, which documents them."""

    statement: ProblemSpec
    labels: Array
    objective: float
    lower_bound: float
    trivial_cost: float
    is_unique: bool
    gap_tol: float
    stop_reason: str
    progress: Array
    proof: Proof
    check_work: float
    proven: Array | None = None
    modularity_bounds: tuple[float, float] | None = None
    improved_labels: Array | None = None  # None if the solver found nothing better than ``labels``
    improved_objective: float | None = None


def compute_relative_gap(objective: float, lower_bound: float) -> float:
    return (objective - lower_bound) / objective if objective > lower_bound else 0.0


def check_bound_below_cost(bound: float, cost: float, original: OriginalProblem) -> None:
    """A clustering that beats a checked bound shows that the two are about different data."""
    check_condition(
        bound <= cost * (1.0 + COST_TOLERANCE) + original.cost_error + math.ulp(0.0),
        f"the checked bound {bound!r} exceeds the cost {cost!r} of a clustering. Either the data "
        "changed during the computation, or this is a fault in skcertclust",
    )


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


def compute_work_limit(claims: Claims) -> float:
    """The work at which a check of the certificate's proof is abandoned."""
    return work_units.LIMIT_FACTOR * claims.check_work + work_units.LIMIT_OFFSET


def check_claims(claims: Claims, original: OriginalProblem) -> float:
    """Check each claim against the problem, and return the bound that holds for it."""
    spec, n_samples = claims.statement, len(original.point_of_sample)
    labels = check_index_array(claims.labels, (n_samples,), n_samples, "labels")
    objective = original.compute_objective(labels)
    costs = [
        ("objective", claims.objective, objective),
        ("trivial_cost", claims.trivial_cost, original.compute_trivial_cost()),
    ]
    if claims.improved_labels is not None and claims.improved_objective is not None:
        best = check_index_array(claims.improved_labels, (n_samples,), n_samples, "best_labels")
        costs.append(
            ("best_objective", claims.improved_objective, original.compute_partition_cost(best))
        )
    for name, claimed, actual in costs:
        tolerance = original.cost_error + original.compute_cost_tolerance(actual)
        is_close = math.isclose(claimed, actual, rel_tol=COST_TOLERANCE, abs_tol=tolerance)
        check_condition(is_close, f"the {name} is {actual!r}, not {claimed!r}")
    checker = Checker(verifying=True, max_work=compute_work_limit(claims))
    root = spec.check_root_proof(claims.proof, original, checker)
    check_bound_below_cost(bound := root.bound, objective, original)
    tolerance = original.compute_cost_tolerance(objective)
    check_condition(
        claims.lower_bound <= bound + min(tolerance, 1e-6 * claims.objective),
        f"the proof gives {bound!r}, not {claims.lower_bound!r}",
    )
    # The objective may be off by the error of a kernel, and that must not narrow the gap.
    gap = compute_relative_gap(objective, bound + 2.0 * tolerance)
    claimed_gap = compute_relative_gap(claims.objective, claims.lower_bound)
    check_condition(
        gap <= claimed_gap + 2.0 * COST_TOLERANCE, f"the gap is {gap!r}, not {claimed_gap!r}"
    )
    if claims.is_unique:
        check_condition(
            spec.is_partition_cost(gap) and spec.is_unique_optimum(root, original, labels),
            "is_unique is True, but the proof does not establish uniqueness",
        )
    if claims.proven is not None:
        mask = spec.compute_proven_mask(
            root, original, labels, claims.gap_tol, checker.safety_factor
        )
        unproven = np.flatnonzero(claims.proven if mask is None else claims.proven & ~mask)
        check_condition(
            not len(unproven),
            f"proven marks {len(unproven)} samples whose component is not proven within "
            f"gap_tol={claims.gap_tol:g}, starting with {unproven[:5].tolist()}",
        )
    _check_modularity_bounds(
        claims.modularity_bounds, spec.compute_modularity_bounds(original, labels, bound)
    )
    return min(claims.lower_bound, bound)


def validate_fields(claims: Claims) -> None:
    check_type(claims.statement, ProblemSpec, "statement").validate_columns()
    check_type(claims.proof, Proof, "proof")
    check_type(claims.is_unique, bool, "is_unique")
    check_type(claims.stop_reason, str, "stop_reason")
    for name in ("objective", "lower_bound", "trivial_cost", "gap_tol", "check_work"):
        value = check_finite_scalar(getattr(claims, name), name)
        check_condition(value >= 0.0, f"{name} must be non-negative, got {value!r}")
    check_limit(claims.lower_bound, claims.objective, "lower_bound")
    check_index_array(claims.labels, (None,), 2**31, "labels")
    check_float_array(claims.progress, (None, 3), "history")
    if claims.improved_labels is not None or claims.improved_objective is not None:
        check_index_array(claims.improved_labels, claims.labels.shape, 2**31, "best_labels")
        best_objective = check_finite_scalar(claims.improved_objective, "best_objective")
        check_limit(best_objective, claims.objective, "best_objective")
    if claims.modularity_bounds is not None:
        bounds = check_type(claims.modularity_bounds, tuple, "modularity_bounds")
        check_condition(
            len(bounds) == 2, f"modularity_bounds must have length 2, got {len(bounds)}"
        )
        for value in bounds:
            check_finite_scalar(value, "modularity_bounds")
    if claims.proven is not None:
        mask = check_type(claims.proven, np.ndarray, "proven")
        check_condition(
            mask.dtype == bool and mask.shape == claims.labels.shape,
            f"proven has dtype {mask.dtype} and shape {mask.shape}, but must have dtype bool "
            f"and shape {claims.labels.shape}",
        )
