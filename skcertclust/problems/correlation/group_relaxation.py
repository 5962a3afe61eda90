"""Bounds large cannot-link groups by Lagrangian relaxation, without expanding them into pairs.

A sample v shares a cluster with at most one member of a group g. With a dual y[v, g] >= 0 for that
inequality, each edge (u, v) has the reduced weight w - y[u, group(v)] - y[v, group(u)]. A feasible
partition then costs its reduced cost, plus a constant, plus y[v, g] for each inequality that it
leaves slack. With two groups, the duals of a maximum matching make the bound exact.
"""

import math
from dataclasses import replace

import numpy as np

from ..._utils.typing import Array
from ..error_bounds import compute_roundoff_bound
from ..links import MAX_EXPANDED_PAIRS, PairwiseConstraints
from .presolve import PresolveStep
from .problem import CorrelationProblem, build_csr
from .union_find import join_partitions

# Beyond MAX_EXPANDED_PAIRS in all, a component's groups are expanded only if they have at most
# this many pairs for each of its samples. The file format fixes it.
_MAX_PAIRS_PER_SAMPLE = 32


def list_positive_edges(problem: CorrelationProblem) -> tuple[Array, Array, Array]:
    """The indices in ``pairs.data`` of the positive weights, with their rows and columns."""
    indptr, indices, weights = problem.arrays[:3]
    entries = np.flatnonzero(weights > 0.0)
    rows = np.repeat(np.arange(problem.n_points, dtype=np.int32), np.diff(indptr))
    return entries, rows[entries], indices[entries]


def mark_expandable_rows(components: Array, groups: Array) -> Array:
    """Whether the groups have few enough pairs within the component of each row."""
    rows = np.flatnonzero(groups >= 0)
    keys, sizes = np.unique(components[rows] * len(groups) + groups[rows], return_counts=True)
    counts = np.bincount(keys // len(groups), sizes * (sizes - 1) // 2, components.max() + 1)
    is_small = counts <= _MAX_PAIRS_PER_SAMPLE * np.bincount(components)
    return (is_small | (counts.sum() <= MAX_EXPANDED_PAIRS))[components]


class GroupRelaxation(PresolveStep):
    """Reduces the positive weights by ``constraints.group_duals``, and keeps the small groups.

    An edge that no feasible partition joins is negated. ``has_duals`` is whether any is positive.
    """

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        assert constraints.cannot_link is not None
        self._groups, self._source = constraints.cannot_link, problem
        pairs, duals = constraints.group_duals or (np.empty((0, 2), int), np.empty((0, 2)))
        # Each pair (u, v) holds y[u, group(v)] and y[v, group(u)].
        keys = self._encode_keys(pairs.ravel(), pairs[:, ::-1].ravel())
        is_used = (keys >= 0) & (duals.ravel() > 0.0)
        self._keys, first_indices = np.unique(keys[is_used], return_index=True)
        self._duals, self.has_duals = duals.ravel()[is_used][first_indices], bool(is_used.any())

        entries, rows, columns = list_positive_edges(problem)
        old = problem.pairs.data[entries]
        reductions = self._get_duals(rows, columns) + self._get_duals(columns, rows)
        new = np.where(constraints.is_always_cut(rows, columns), -old, old - reductions)
        # Each edge is listed twice. Its error covers the rounding of its reduced weight.
        is_changed = (new != old) | (reductions > 0.0)
        decrease = 0.5 * float((old - np.maximum(new, 0.0))[is_changed].sum())
        errors = compute_roundoff_bound(16) * (old + reductions) * is_changed
        self._errors = np.bincount(rows, errors + 5e-324 * is_changed, problem.n_points)
        dual_sum = float(self._duals.sum())
        sum_error = compute_roundoff_bound(len(old) + len(keys) + 8)
        self._constant = decrease * (1.0 - sum_error) - (dual_sum + float(self._errors.sum())) * (
            1.0 + sum_error
        )
        if not math.isfinite(self._constant):
            raise ValueError("the duals of the cannot_link groups are too large for float64")

        weights = problem.pairs.data.copy()
        weights[entries] = new
        pairs = build_csr(weights, problem.pairs.indices, problem.pairs.indptr)
        reduced = CorrelationProblem(pairs, problem.default_weight, problem.node_weights)
        components = join_partitions(reduced.find_components(), constraints.point_of_row)
        groups = np.where(mark_expandable_rows(components, self._groups), self._groups, -1)
        super().__init__(reduced, replace(constraints, cannot_link=groups, group_duals=None))

    def _encode_keys(self, rows: Array, members: Array) -> Array:
        """The inequality of each row and the group of a member, or -1 if that has no group."""
        groups = self._groups[members]
        return np.where(groups >= 0, rows.astype(np.int64) * len(self._groups) + groups, -1)

    def _find_indices(self, keys: Array) -> Array:
        """The index of each key among those with a dual, or -1."""
        indices = np.searchsorted(self._keys, keys)
        return np.where(np.r_[self._keys, -2][indices] == keys, indices, -1)

    def _get_duals(self, rows: Array, members: Array) -> Array:
        return np.r_[self._duals, 0.0][self._find_indices(self._encode_keys(rows, members))]

    def postsolve_bound(self, bound: float, /) -> float:
        factor = 1.0 - compute_roundoff_bound(2)
        return max((bound * factor + self._constant) * factor - 5e-324, 0.0)

    def compute_slacks(self, labels: Array) -> Array:
        """Upper bounds (n_samples,) on what feasible ``labels`` cost beyond the relaxation."""
        _, rows, columns = list_positive_edges(self._source)
        is_joined = labels[rows] == labels[columns]
        tight_keys = self._encode_keys(rows[is_joined], columns[is_joined])
        slacks = np.r_[self._duals, 0.0]
        slacks[self._find_indices(tight_keys)] = 0.0
        totals = (
            np.bincount(self._keys // len(labels), slacks[:-1], len(labels)) + 2.0 * self._errors
        )
        return totals * (1.0 + compute_roundoff_bound(4 * len(labels)))
