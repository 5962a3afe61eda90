"""Solves components whose weights differ by orders of magnitude as separate problems.

On one scale, a huge weight makes the other weights underflow or vanish in rounding error, and a
huge cost closes the relative gap before the other components are searched.
"""

import sys
from typing import NamedTuple

import numpy as np

from ..._utils.labels import downcast_integers, split_indices_by_label
from ..._utils.typing import Array
from ...certificate.correlation.scale_groups import ScaleGroupsProof
from ...problems.base import OriginalProblem
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ..decomposition import forward_results, interleave_subproblems
from ..progress import ProgressIterator, run_to_completion
from ..state import SolverState
from .heuristics.iterated_search import find_initial_labels
from .postsolve import postsolve_labels

# Magnitudes within this factor share a scale.
_SCALE_RATIO = 2.0**10

# Enumeration solves a component of up to _ENUMERATED_SIZE rows on its own scale. Its result is
# kept if its cost is at least _MIN_COST_FRACTION of the total, so it then needs no group.
_ENUMERATED_SIZE, _MIN_COST_FRACTION = 16, 1e-11

# Weights are clipped at this multiple of a known cost, so no optimum disagrees with a clipped pair.
_CLIP_FACTOR = 2.0

# Each round of clipping and clustering resolves at least 13 of float64's 632 decimal orders.
_MAX_ROUNDS = 50


class ScaleGroup(NamedTuple):
    rows: Array
    clip_threshold: float
    original: OriginalCorrelationProblem
    state: SolverState[CorrelationProblem]


def _compute_max_weights(original: OriginalCorrelationProblem) -> Array:
    """The largest weight magnitude at each component's rows."""
    free, components = original.free.problem, original.component_of_sample
    rows = np.flatnonzero(np.diff(free.pairs.indptr))
    max_weights = np.full(components.max() + 1, abs(free.default_weight))
    if len(rows):
        for extreme in (np.maximum, np.minimum):
            row_extremes = extreme.reduceat(free.pairs.data, free.pairs.indptr[rows])
            np.maximum.at(max_weights, components[rows], np.abs(row_extremes))
    return max_weights


def _assign_groups(costs: Array, max_weights: Array) -> tuple[Array, list[float]]:
    """Each component's group, or -1 at cost 0, and the groups' clip thresholds, largest first."""
    scales = np.minimum(max_weights, _SCALE_RATIO * costs)
    groups, is_unassigned = np.full(len(costs), -1), costs > 0.0
    thresholds: list[float] = []
    while is_unassigned.any():
        is_member = is_unassigned & (scales >= scales[is_unassigned].max() / _SCALE_RATIO)
        groups[is_member] = len(thresholds)
        thresholds.append(min(_CLIP_FACTOR * float(costs[is_member].max()), sys.float_info.max))
        is_unassigned &= ~is_member
    return groups, thresholds


@np.errstate(over="ignore")
def split_by_scale(
    original: OriginalCorrelationProblem,
    state: SolverState[CorrelationProblem],
    start: Array | None,
    enumerates: bool,
) -> tuple[list[ScaleGroup], Array] | None:
    """The groups, each clustered once, and labels for all rows. None if one scale suffices.

    ``start`` holds the caller's labels for the points, if any. ``enumerates`` is whether small
    components go to the enumeration.
    """
    free, components = original.free.problem, original.component_of_sample
    labels, max_weights = state.incumbent[original.point_of_sample], _compute_max_weights(original)
    costs = free.compute_group_costs(labels, components)
    group_of_component, thresholds = _assign_groups(costs, max_weights)
    _, _, weights, _, default_weight = original.sample_problem.arrays
    max_magnitude = max(weights.max(initial=abs(default_weight)), -weights.min(initial=0.0))
    needs_clipping = bool(thresholds) and max_magnitude > _SCALE_RATIO * thresholds[0]
    needs_own_scale = group_of_component > 0
    if enumerates:
        is_negligible = costs < _MIN_COST_FRACTION * costs.sum()
        needs_own_scale &= is_negligible | (np.bincount(components) > _ENUMERATED_SIZE)
    if not (original.scaling.has_underflow or needs_clipping or needs_own_scale.any()):
        return None
    labels = postsolve_labels(original, state.incumbent)
    costs = free.compute_group_costs(labels, components)
    group_of_component, thresholds = _assign_groups(costs, max_weights)
    candidates = [labels] if start is None else [labels, start[original.point_of_sample]]
    for _ in range(_MAX_ROUNDS):
        groups = []
        members = split_indices_by_label(group_of_component[components], len(thresholds))
        for rows, threshold in zip(members, thresholds):
            selected = original.select_rows(rows, threshold)
            point_labels = run_to_completion(find_initial_labels(selected.problem, state.rng))
            group_state = SolverState(selected.problem, point_labels, state.gap_tol, state.rng)
            for candidate in candidates:
                point_labels = selected.to_point_labels(candidate[rows])
                group_state.update_incumbent(np.unique(point_labels, return_inverse=True)[1])
            groups.append(ScaleGroup(rows, threshold, selected, group_state))
        labels = candidates[0] = _combine_labels(labels, groups)
        previous_costs, costs = costs, free.compute_group_costs(labels, components)
        if not ((costs > 0.0) & (_SCALE_RATIO * costs < previous_costs)).any():
            break
        group_of_component, thresholds = _assign_groups(costs, max_weights)
    return groups, labels


def _combine_labels(labels: Array, groups: list[ScaleGroup]) -> Array:
    """``labels`` for the rows, with each group's own clustering in place of its rows' labels."""
    labels, offset = labels.copy(), len(labels)
    for group in groups:
        labels[group.rows] = offset + postsolve_labels(group.original, group.state.incumbent)
        offset += len(group.rows)
    return np.unique(labels, return_inverse=True)[1]


class ScaleGroupsState(SolverState[CorrelationProblem]):
    """The sum of the groups' states, for the unscaled weights. It is closed once every group is."""

    def __init__(
        self,
        original: OriginalCorrelationProblem,
        groups: list[ScaleGroup],
        row_labels: Array,
        gap_tol: float,
        rng: np.random.Generator,
    ):
        indptr = np.zeros(original.problem.n_points + 1)  # the groups hold the weights
        problem = CorrelationProblem(build_csr(np.empty(0), np.empty(0), indptr), 0.0)
        super().__init__(problem, original.to_point_labels(row_labels), gap_tol, rng)
        self._original, self._groups, self._row_labels = original, groups, row_labels
        self._collect_results()

    @property
    def is_closed(self) -> bool:
        return all(group.state.is_closed for group in self._groups)

    def postsolve_dual_bound(self, original: OriginalProblem) -> float:
        return self._original.to_user_bound(self.dual_bound, 2.0)

    def postsolve_cost(self, original: OriginalProblem, cost: float) -> float:
        return self._original.to_user_cost(cost)

    def _collect_results(self) -> float:
        """Combine the groups' labels, proofs and bounds, and return the work."""
        original, groups = self._original, self._groups
        group_of_row = np.full(len(self._row_labels), -1)
        for index, group in enumerate(groups):
            group_of_row[group.rows] = index
        self.incumbent = original.to_point_labels(_combine_labels(self._row_labels, groups))
        self.proof = ScaleGroupsProof(
            downcast_integers(group_of_row),
            np.array([group.clip_threshold for group in groups], dtype=np.float64),
            tuple(group.state.proof for group in groups),
        )
        bounds = [group.original.postsolve_bound(group.state.dual_bound) for group in groups]
        self.dual_bound = original.free.postsolve_bound(*bounds)
        costs = (group.original.to_objective(group.state.primal_bound) for group in groups)
        self.primal_bound = sum(costs, original.free.forced_cost)
        return self.problem.estimate_copy_work()

    def solve_groups(self, searches: list[ProgressIterator]) -> ProgressIterator:
        """Advance ``searches``, one for each group, each until its own gap closes."""
        search_of_state = {group.state: steps for group, steps in zip(self._groups, searches)}
        steps = interleave_subproblems(list(search_of_state), search_of_state.__getitem__)
        return forward_results(steps, search_of_state.keys, self._collect_results)
