"""Finds the samples whose component has a proven relative gap of at most ``gap_tol``.

A component's cost is that of `OriginalCorrelationProblem.free`, before scaling.
``labels`` has shape (n_samples,); costs, errors and bounds have shape (n_components,).
"""

import numpy as np

from ..._utils.typing import Array
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.presolve import CannotLinkRelaxation
from ...problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from ..problem_spec import RootResult
from ..proof import CheckResult

# Sums below _MAX_EXACT_COST are exact where `OriginalCorrelationProblem.has_exact_sums`.
_MAX_EXACT_COST = 2.0**42

# Subtracted from a bound that may be subnormal, where rounding error is not relative.
_SUBNORMAL_ERROR = 2e-323


def _compute_sum_errors(
    original: OriginalCorrelationProblem, costs: Array, is_exact: bool
) -> Array:
    """The relative rounding error of each cost, through the threshold, merges and summation."""
    problem = original.free.problem
    n_terms = problem.n_points + (problem.pairs.nnz if original.constraints else problem.n_points)
    return np.where(
        is_exact & (costs < _MAX_EXACT_COST), 0.0, compute_roundoff_bound(4 * n_terms + 32)
    )


def _compute_component_bounds(
    original: OriginalCorrelationProblem,
    result: CheckResult,
    labels: Array,
    costs: Array,
    errors: Array,
) -> Array:
    """A lower bound on each component's optimum, given its cost under the feasible ``labels``."""
    problem, components = original.problem, original.to_point_labels(original.component_of_sample)
    presolved_costs = problem.compute_group_costs(original.to_point_labels(labels), components)
    sum_error = compute_roundoff_bound(4 * problem.n_points + 16)

    # Each other component's optimum is at most its cost, so subtract those costs from the bound.
    total = presolved_costs.sum()
    bounds = result.bound * (1.0 - sum_error) - (total * (1.0 + sum_error) - presolved_costs)
    if np.count_nonzero(presolved_costs) == 1:
        bounds[presolved_costs > 0.0] = result.bound

    if (subsets := result.subset_bounds) is not None and len(subsets.sizes):
        starts = np.cumsum(subsets.sizes) - subsets.sizes
        point_components = components[subsets.points]
        component = np.minimum.reduceat(point_components, starts)
        is_contained = (component == np.maximum.reduceat(point_components, starts)) & np.isfinite(
            subsets.bounds
        )
        sums = np.bincount(component[is_contained], subsets.bounds[is_contained], len(costs))
        bounds = np.maximum(bounds, sums * (1.0 - sum_error))
    bounds = np.maximum(bounds, 0.0)
    # A relaxation keeps forced pairs, and half of one across two components is no multiple of step.
    relaxation = original.group_relaxation
    is_relaxed = CannotLinkRelaxation in original.relaxations or relaxation is not None
    if not is_relaxed:
        bounds = problem.round_up_all(bounds)
    bounds, presolved_costs = np.ldexp([bounds, presolved_costs], original.exponent)

    if original.constraints:
        # Presolve removed a constant from each component: the difference of the two costs.
        constants = costs * (1.0 - errors) - presolved_costs
        if original.scaling.has_underflow:
            constants -= np.ldexp(UNDERFLOW * len(labels) ** 2, original.exponent)
        is_unclipped = 2.0 * costs < original.scaling.clip_threshold
        if is_relaxed:  # the forced pairs can make the constant negative
            constants -= 2.0 * _compute_sum_errors(original, costs, False) * presolved_costs
            if relaxation:
                constants -= np.bincount(
                    original.component_of_sample, relaxation.compute_slacks(labels)
                )
            bounds = np.where(is_unclipped, bounds + constants, 0.0)
        else:
            bounds += np.where(is_unclipped, np.maximum(constants, 0.0), 0.0)
    return np.maximum(bounds * (1.0 - errors) - _SUBNORMAL_ERROR, 0.0)


def _compute_costs(
    original: OriginalCorrelationProblem, labels: Array, is_exact: bool
) -> tuple[Array, Array]:
    costs = original.free.problem.compute_group_costs(labels, original.component_of_sample)
    return costs, _compute_sum_errors(original, costs, is_exact)


@np.errstate(all="ignore")
def find_proven_samples(
    original: OriginalCorrelationProblem,
    root: RootResult,
    labels: Array,
    gap_tol: float,
    safety_factor: float,
) -> Array:
    """Return the mask (n_samples,) that ``root`` proves optimal under feasible ``labels``."""
    components = original.component_of_sample
    # Only a tolerance near the rounding error needs the pass over the weights.
    is_exact = gap_tol < 1e-6 and original.has_exact_sums()
    costs, errors = _compute_costs(original, labels, is_exact)
    bounds = np.zeros(len(costs))
    for samples, group, result in root.subproblems:
        group_labels = np.unique(labels[samples], return_inverse=True)[1]
        group_costs = costs, errors
        if group is not original:
            group_costs = _compute_costs(group, group_labels, is_exact and group.has_exact_sums())
        group_bounds = _compute_component_bounds(group, result, group_labels, *group_costs)
        component = np.empty(len(group_bounds), dtype=np.int64)
        component[group.component_of_sample] = components[samples]
        np.maximum.at(bounds, component, group_bounds)
    gaps = costs * (1.0 + safety_factor * errors) - bounds
    gaps += original.compute_component_errors(costs, safety_factor)
    return (np.isfinite(gaps) & (gaps <= gap_tol * costs))[components]
