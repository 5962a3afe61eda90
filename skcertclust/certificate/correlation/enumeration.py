"""Exact enumeration of small subproblems by Russian doll search.

The search solves the last point, then the last two, and so on. It prunes a partial partition once
its cost, the minimum cost of each later point against it, and the known optimum of the later points
reach the incumbent. The manual derives the error bound, under "Russian doll search".
"""

import math
from collections.abc import Iterator

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_type,
)
from ..proof import CheckResult, Proof, SubsetBounds

MAX_SUBPROBLEM_SIZE = 160

# The limit on one subproblem's operations. An operation is the update of one point at one node.
MAX_OPERATIONS = 2e8
_OPERATIONS_PER_SLICE = 1e7


@jit_strict
def _solve_subproblem(
    weights: Array, n: int, best_labels: Array, max_operations: float
) -> tuple[float, bool, float]:
    """Solve growing suffixes of ``weights`` (n, n) within ``max_operations``.

    Returns the optimum of the longest solved suffix, whether that is the whole subproblem, and the
    operation count. ``best_labels`` (n,) receives the incumbent.
    """
    suffix_optima, prefix_costs = np.zeros(n + 1), np.zeros(n + 1)
    cluster_weights = np.zeros((n + 1, n))  # from each cluster to each later point
    saved_weights = np.zeros((n, n))  # rows of cluster_weights, for backtracking
    # By depth and later point: the positive weight to assigned points, and best cluster weight.
    positive_sums = np.zeros((n + 1, n))
    max_weights = np.zeros((n + 1, n))
    labels = np.zeros(n + 1, dtype=np.int64)
    n_clusters = np.zeros(n + 1, dtype=np.int64)
    new_weights = np.zeros(n + 1)
    n_operations = 0.0
    for first in range(n - 1, -1, -1):
        positive_sum = 0.0  # the incumbent: the previous optimum, extended greedily
        new_weights[:] = 0.0
        for u in range(first + 1, n):
            positive_sum += max(weights[first, u], 0.0)
            new_weights[best_labels[u]] += weights[first, u]
        best_labels[first] = n
        for c in range(n):
            best_labels[first] = (
                c if new_weights[c] > new_weights[best_labels[first]] else best_labels[first]
            )
        incumbent = suffix_optima[first + 1] + (positive_sum - new_weights[best_labels[first]])
        if best_labels[first] == n:
            best_labels[first] = 0
            for u in range(first + 1, n):
                best_labels[first] = max(best_labels[first], best_labels[u] + 1)
        v = first
        labels[v], n_clusters[v], prefix_costs[v] = -1, 0, 0.0
        positive_sums[v], max_weights[v] = 0.0, 0.0
        while v >= first and incumbent > suffix_optima[first + 1]:
            if labels[v] >= 0:
                for u in range(v + 1, n):
                    cluster_weights[labels[v], u] = saved_weights[v, u]
            c = labels[v] = labels[v] + 1
            if c > n_clusters[v]:
                v -= 1
                continue
            if n_operations > max_operations:
                return suffix_optima[first + 1], False, n_operations
            n_operations += n - v + 4
            n_open = n_clusters[v + 1] = max(n_clusters[v], c + 1)
            cost = prefix_costs[v + 1] = prefix_costs[v] + (
                positive_sums[v, v] - cluster_weights[c, v]
            )
            for u in range(v + 1, n):
                saved_weights[v, u] = cluster_weights[c, u]
            if cost + suffix_optima[v + 1] >= incumbent:
                continue
            for u in range(v + 1, n):
                cluster_weights[c, u] += weights[v, u]
                max_weight = max(max_weights[v, u], cluster_weights[c, u])
                if cluster_weights[c, u] < saved_weights[v, u] == max_weight:
                    max_weight = 0.0
                    for other in range(n_open):
                        max_weight = max(max_weight, cluster_weights[other, u])
                positive_sums[v + 1, u] = positive_sums[v, u] + max(weights[v, u], 0.0)
                max_weights[v + 1, u] = max_weight
                cost += positive_sums[v + 1, u] - max_weight
            if cost + suffix_optima[v + 1] >= incumbent:
                continue
            if v == n - 1:
                incumbent = cost
                for u in range(first, n):
                    best_labels[u] = labels[u]
            else:
                v += 1
                labels[v] = -1
        if v >= first:  # the search ended early, without backtracking
            cluster_weights[: n_clusters[v] + 1] = 0.0
        suffix_optima[first] = incumbent
    return suffix_optima[0], True, n_operations


@jit_strict
def _solve_subproblems(
    indptr: Array, columns: Array, data: Array, node_weights: Array, default_weight: float,
    point_indices: Array, starts: Array, positions: Array, clip_thresholds: Array,
    max_operations: float, index: int, labels: Array, optima: Array, magnitudes: Array,
    is_solved: Array,
) -> tuple[int, float]:  # fmt: skip
    """Solve one slice of subproblems from ``index``; return the next index and the operations."""
    n_operations = 0.0
    while index < len(clip_thresholds) and n_operations < _OPERATIONS_PER_SLICE:
        start = starts[index]
        n = starts[index + 1] - starts[index]
        threshold = clip_thresholds[index]
        weights = np.empty((n, n))
        for row in range(n):
            i = point_indices[start + row]
            for column in range(n):
                weights[row, column] = default_weight * (
                    node_weights[i] * node_weights[point_indices[start + column]]
                )
            for p in range(indptr[i], indptr[i + 1]):
                if 0 <= positions[columns[p]] - start < n:
                    weights[row, positions[columns[p]] - start] = data[p]
            for column in range(row + 1, n):
                weights[row, column] = min(max(weights[row, column], -threshold), threshold)
                magnitudes[index] += abs(weights[row, column])
            n_operations += indptr[i + 1] - indptr[i] + 4 * n + 40
        optima[index], is_solved[index], n_used = _solve_subproblem(
            weights, n, labels[start : start + n], max_operations
        )
        n_operations += n_used
        index += 1
    return index, n_operations


class RussianDollSearch:
    """Solves each subproblem, in slices. ``labels`` of ``point_indices`` start at 0 in each."""

    def __init__(self, problem: CorrelationProblem, proof: CorrelationEnumerationProof):
        self._problem = check_type(problem, CorrelationProblem, "problem")
        self._sizes = check_index_array(
            proof.sizes, (None,), MAX_SUBPROBLEM_SIZE + 1, "sizes", start=1
        )
        thresholds = check_float_array(proof.clip_thresholds, self._sizes.shape, "clip_thresholds")
        self._clip_thresholds = np.maximum(thresholds, 0.0)
        self._max_operations = check_finite_scalar(proof.max_operations, "max_operations")
        shape = (int(self._sizes.sum()),)
        self._point_indices = check_index_array(
            proof.point_indices, shape, problem.n_points, "point_indices"
        )
        self._starts = np.r_[0, np.cumsum(self._sizes)]
        self._positions = np.full(problem.n_points, -1)
        self._positions[self._point_indices] = np.arange(len(self._point_indices))
        n_repeats = len(self._point_indices) - np.count_nonzero(self._positions >= 0)
        check_condition(not n_repeats, f"subproblems must be disjoint, got {n_repeats} repeats")
        self.labels = np.zeros_like(self._point_indices)
        self.is_solved = np.zeros(len(self._sizes), dtype=bool)
        self._optima, self._magnitudes = np.zeros((2, len(self._sizes)))

    def iter_slices(self) -> Iterator[float]:
        """Search all subproblems, and yield the work of each slice."""
        index = 0
        while index < len(self._sizes):
            index, n_operations = _solve_subproblems(
                *self._problem.arrays, self._point_indices, self._starts, self._positions,
                self._clip_thresholds, min(self._max_operations, MAX_OPERATIONS), index,
                self.labels, self._optima, self._magnitudes, self.is_solved,
            )  # fmt: skip
            yield work_units.RUSSIAN_DOLL_OPERATION * n_operations

    def compute_lower_bounds(self, safety_factor: float) -> Array:
        """Return the bounds (n_subproblems,). The error accumulates over the nested suffixes."""
        unit_error = compute_roundoff_bound(8 * MAX_SUBPROBLEM_SIZE) / MAX_SUBPROBLEM_SIZE
        error = unit_error * (self._sizes + 1.0) ** 2 * self._magnitudes
        return self._problem.round_up_all(np.maximum(self._optima - safety_factor * error, 0.0))


class CorrelationEnumerationProof(Proof):
    """The concatenated points of the subproblems, in search order.

    ``sizes`` and ``clip_thresholds`` have shape (n_subproblems,).
    """

    method = "exhaustion"

    point_indices: Array
    sizes: Array
    clip_thresholds: Array
    max_operations: float

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> CheckResult:
        search = RussianDollSearch(problem, self)
        for work in search.iter_slices():
            checker.add_work(work)
        bounds = search.compute_lower_bounds(checker.safety_factor)
        subset_bounds = problem.round_up_all(
            np.maximum(bounds - checker.safety_factor * UNDERFLOW, 0.0)
        )
        return CheckResult(
            math.fsum(bounds) * (1.0 - compute_roundoff_bound(2)),
            subset_bounds=SubsetBounds(
                self.point_indices, self.sizes.astype(np.int64), subset_bounds
            ),
        )
