"""The dual of the set-partitioning LP for correlation clustering, with column enumeration.

For duals y, a column S has the reduced cost f(S) = y(S) - w(S). A partition costs T - sum(y) plus
the reduced costs of its clusters, where T sums the positive weights. The check enumerates every
column of reduced cost below a threshold, raises the duals until they are feasible, and searches the
partitions into those columns. Any other partition has a reduced cost of at least the threshold.

Weights are first rounded toward 0 to integers, so all later arithmetic is exact.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    CertificateError,
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from ..proof import CheckResult, IncrementalCheck, Proof

MAX_POINTS = 512
MAX_COLUMNS = 2**18

# The clip threshold becomes an integer of _BITS bits. The other fields are limited too, so that no
# sum of their terms reaches 2**63.
_BITS = 38
_MAX_DUAL, _MAX_SPLIT, _MAX_SOS = 2.0**48, 2.0**40, 2.0**59

_OPERATIONS_PER_SLICE = 10_000_000

# Entries of the state that persists between slices. The two searches differ in the second.
_DEPTH, _N_COLUMNS = 0, 1
_INCUMBENT = 1

# Entries of a stack frame of the partition search.
_START, _END, _NEXT, _POINT, _COST = range(5)


@jit_strict
def _enumerate_columns(
    quadratic: Array, sos_factor: Array, split_sums: Array, linear: Array, offsets: Array,
    values: Array, n_selected: Array, choice: Array, state: Array, threshold: int,
    columns: Array, reduced_costs: Array,
) -> int:  # fmt: skip
    """Branch on the points in order for one slice, and return the operation count.

    f(x) is a sum of squares, of which x_0, ..., x_t determine the t-th, plus a quadratic. With m
    points selected, row m of ``linear`` and ``offsets`` (n_points + 1, n_points) holds the terms of
    the later points. ``values``, ``n_selected`` and ``choice`` (n_points,) are indexed by depth.
    The results go to ``columns`` (max_columns, >= n_points) and ``reduced_costs`` (max_columns,).
    """
    n_points, t, n_operations = len(choice), state[_DEPTH], 0
    while t >= 0 and n_operations < _OPERATIONS_PER_SLICE and state[_N_COLUMNS] < len(columns):
        selected = choice[t] = choice[t] + 1
        if selected > 1:
            t -= 1
            continue
        row = n_selected[t]
        square = (offsets[row, t] + selected * sos_factor[t, t]) ** 2
        prefix_cost = values[t] + square + selected * linear[row, t]
        before, after = linear[row, t + 1 :], linear[row + selected, t + 1 :]
        added, splits, lower_bound = quadratic[t, t + 1 :], split_sums[t + 1, t + 1 :], prefix_cost
        n_operations += 40 + len(splits)
        if selected:
            for r in range(len(splits)):
                after[r] = before[r] + added[r]
        for r in range(len(splits)):
            lower_bound += min(after[r] - splits[r], 0)
        if lower_bound >= threshold:
            continue
        if selected:
            before, after, added = offsets[row, t:], offsets[row + 1, t:], sos_factor[t, t:]
            for r in range(len(added)):
                after[r] = before[r] + added[r]
        if t < n_points - 1:
            t += 1
            values[t], n_selected[t], choice[t] = prefix_cost, row + selected, -1
        elif row + selected:
            for r in range(n_points):
                columns[state[_N_COLUMNS], r] = choice[r]
            reduced_costs[state[_N_COLUMNS]] = prefix_cost
            state[_N_COLUMNS] += 1
    state[_DEPTH] = t
    return n_operations


@jit_strict
def _search_partitions(
    masks: Array, indptr: Array, indices: Array, reduced_costs: Array,
    candidates: Array, frames: Array, labels: Array, state: Array, best_labels: Array,
) -> int:  # fmt: skip
    """Run one slice of depth-first exact cover search, and return the operation count.

    A row of ``frames`` (n_points + 1, 5) holds the range of a node's columns in ``candidates``, by
    ascending reduced cost, the next index in it, the branching point (-1 until chosen), and the
    reduced cost so far. ``labels`` (n_points,) holds the depth at which each point was covered.
    """
    n_points, depth, n_operations = len(labels), state[_DEPTH], 0
    counts, min_point_costs = np.empty(n_points, dtype=np.int64), np.empty(n_points, dtype=np.int64)
    while depth >= 0 and n_operations < _OPERATIONS_PER_SLICE:
        start, end, index, point, cost = frames[depth]
        n_operations += 4 * n_points
        if point < 0:
            for i in range(n_points):
                counts[i], min_point_costs[i] = 0, state[_INCUMBENT]
            for s in candidates[start:end]:
                point_cost = reduced_costs[s] // (indptr[s + 1] - indptr[s])
                n_operations += 20 + 3 * (indptr[s + 1] - indptr[s])
                for i in indices[indptr[s] : indptr[s + 1]]:
                    counts[i] = counts[i] + 1
                    min_point_costs[i] = min(min_point_costs[i], point_cost)
            lower_bound = cost
            for i in range(n_points):
                if labels[i] >= depth:
                    lower_bound += min_point_costs[i]
                    point = i if point < 0 or counts[i] < counts[point] else point
            if lower_bound >= state[_INCUMBENT] or point < 0:
                if lower_bound < state[_INCUMBENT]:
                    state[_INCUMBENT] = lower_bound
                    for i in range(n_points):
                        best_labels[i] = labels[i]
                depth -= 1
                continue
        word, bit = point // 64, np.uint64(1) << np.uint64(point % 64)
        while index < end and not masks[candidates[index], word] & bit:
            index, n_operations = index + 1, n_operations + 3
        if index == end or cost + reduced_costs[candidates[index]] >= state[_INCUMBENT]:
            depth -= 1
            continue
        chosen, stop = candidates[index], end
        frames[depth, _NEXT], frames[depth, _POINT] = index + 1, point
        cost += reduced_costs[chosen]
        for i in range(n_points):
            labels[i] = n_points if labels[i] >= depth else labels[i]
        for i in indices[indptr[chosen] : indptr[chosen + 1]]:
            labels[i] = depth
        for s in candidates[start:end]:
            if cost + reduced_costs[s] >= state[_INCUMBENT]:
                break
            overlap = np.uint64(0)
            for word in range(masks.shape[1]):
                overlap |= masks[s, word] & masks[chosen, word]
            candidates[stop], stop, n_operations = s, stop + (overlap == 0), n_operations + 5
        depth += 1
        frames[depth, _START], frames[depth, _END], frames[depth, _NEXT] = end, stop, end
        frames[depth, _POINT], frames[depth, _COST] = -1, cost
    state[_DEPTH] = depth
    return n_operations


class _Columns(NamedTuple):
    """All columns of reduced cost below ``threshold``, with points in the proof's order."""

    threshold: int
    masks: Array  # (n_columns, n_words) bit sets
    indptr: Array  # with indices, the same columns in compressed form
    indices: Array
    reduced_costs: Array  # (n_columns,), non-negative after the duals are raised


class ColumnEnumerator:
    """Enumerates the columns of reduced cost below the proof's threshold, in slices.

    Integers are in units of ``scale``. After `enumerate_columns`, ``column_masks`` (n_columns,
    n_points) holds the columns found and ``reduced_costs`` (n_columns,) their reduced costs.
    """

    def __init__(self, problem: CorrelationProblem, proof: SetPartitioningProof):
        n = check_type(problem, CorrelationProblem, "problem").n_points
        check_limit(n, MAX_POINTS, "n_points")
        self.problem, self.proof = problem, proof
        order = check_index_array(proof.order, (n,), n, "order")
        check_condition(len(np.unique(order)) == n, f"order must be a permutation of range({n})")
        self.inverse_order = np.argsort(order)
        limit = min(max(check_finite_scalar(proof.clip_threshold, "clip_threshold"), 1e-200), 1e200)
        self.scale = math.ldexp(1.0, math.frexp(limit)[1] - _BITS)
        weights = self.to_integer(problem.to_dense()[np.ix_(order, order)].clip(-limit, limit))
        duals = self.to_integer(check_float_array(proof.duals, (n,), "duals")[order])
        self.dual_objective = int(np.maximum(weights, 0).sum()) // 2 - int(duals.sum())

        # Column t is the linear form that x_0, ..., x_t determine. Its constant is in the last row.
        factor = check_float_array(proof.sos_factor, (n + 1, n), "sos_factor")
        factor = np.rint(factor / math.sqrt(self.scale))
        factor[:-1] = np.triu(factor[:-1])
        magnitude = (np.abs(factor).sum(axis=0) ** 2).sum()
        check_limit(magnitude, _MAX_SOS, "the scaled sum of squares of sos_factor")
        self._sos_factor = factor.astype(np.int64)
        gram = self._sos_factor @ self._sos_factor.T
        self._constant = -gram[-1, -1]
        self._linear = duals - gram.diagonal()[:-1] - 2 * gram[-1, :-1]
        self._quadratic = -weights - 2 * gram[:-1, :-1]

        # q_ij x_i x_j >= -split_ij x_i - split_ji x_j, once split_ij + split_ji >= -q_ij.
        split = check_float_array(proof.edge_split, (n, n), "edge_split")
        split = self.to_integer(split.clip(0.0), _MAX_SPLIT)
        split += (np.maximum(-self._quadratic - split - split.T, 0) + 1) // 2
        np.fill_diagonal(split, 0)
        self._split_sums = np.zeros((n + 1, n), dtype=np.int64)
        self._split_sums[:-1] = np.cumsum(split.T[::-1], axis=0)[::-1]
        self.work = work_units.COLUMN_CALL + work_units.COLUMN_CUBIC * n**3
        self.columns: _Columns | None = None  # set once the enumeration is complete
        self.labels: Array | None = None  # the best partition that a `PartitionSearch` has found

    def to_integer(self, values: Array | float, limit: float = _MAX_DUAL) -> Array:
        """Divide by ``scale``, clip to ``limit`` and round toward 0."""
        return np.trunc(np.clip(values / self.scale, -limit, limit)).astype(np.int64)

    def enumerate_columns(self) -> Iterator[float]:
        """Enumerate up to MAX_COLUMNS columns, and yield the work of each slice."""
        n = self.problem.n_points
        value = check_finite_scalar(self.proof.reduced_cost_threshold, "reduced_cost_threshold")
        threshold = max(int(self.to_integer(value)), 0)
        linear, offsets = np.zeros((2, n + 1, n), dtype=np.int64)
        linear[0], offsets[0] = self._linear, self._sos_factor[-1]
        values, n_selected, choice = np.zeros((3, n), dtype=np.int64)
        values[0], choice[0], state = self._constant, -1, np.zeros(2, dtype=np.int64)
        columns = np.zeros((MAX_COLUMNS, n + -n % 64), dtype=bool)
        costs = np.empty(MAX_COLUMNS, dtype=np.int64)
        yield self.work
        while state[_DEPTH] >= 0 and state[_N_COLUMNS] < MAX_COLUMNS:
            work = work_units.COLUMN_OPERATION * _enumerate_columns(
                self._quadratic, self._sos_factor, self._split_sums, linear, offsets,
                values, n_selected, choice, state, threshold, columns, costs,
            )  # fmt: skip
            self.work += work
            yield work
        columns, costs = columns[: state[_N_COLUMNS]], costs[: state[_N_COLUMNS]]
        self.column_masks, self.reduced_costs = columns[:, self.inverse_order], costs * self.scale
        if state[_DEPTH] >= 0:
            return

        # Restore dual feasibility: raise each dual by the largest violation per point.
        violated = columns[costs < 0]
        violations = -(costs[costs < 0] // violated.sum(axis=1))
        increments = np.array([violations[mask].max(initial=0) for mask in violated.T])
        rows, indices = np.nonzero(columns)
        indptr = np.searchsorted(rows, np.arange(len(columns) + 1))
        costs = costs + np.diff(np.r_[0, np.cumsum(increments[indices])][indptr])
        masks = np.packbits(columns, axis=1, bitorder="little").view("<u8").astype(np.uint64)
        self.dual_objective -= int(increments.sum())
        self.columns = _Columns(threshold, masks, indptr, indices.astype(np.int16), costs)
        self.work += (work := work_units.COLUMN_ENTRY * columns.size)
        yield work


class PartitionSearch(IncrementalCheck):
    """Minimizes the reduced cost of a partition into enumerated columns, up to ``threshold``."""

    problem: CorrelationProblem

    def __init__(self, enumerator: ColumnEnumerator, threshold: float):
        if enumerator.columns is None:
            raise CertificateError(
                f"the column enumeration is not finished: it allows at most {MAX_COLUMNS} columns"
            )
        self.problem, self._enumerator = enumerator.problem, enumerator
        self._columns, self._work = enumerator.columns, 0.0
        self._threshold = min(threshold, self._columns.threshold * enumerator.scale)
        self._state = np.array([0, max(int(enumerator.to_integer(self._threshold)), 0)])

    def iter_slices(self) -> Iterator[float]:
        n, state, costs = self.problem.n_points, self._state, self._columns.reduced_costs
        candidates = np.empty((n + 1) * len(costs) + 1, dtype=np.int32)
        candidates[: len(costs)] = np.argsort(costs, kind="stable")
        frames = np.zeros((n + 1, 5), dtype=np.int64)
        frames[0, _END], frames[0, _POINT] = np.count_nonzero(costs < state[_INCUMBENT]), -1
        labels, best_labels = np.full(n, n), np.full(n, -1)
        _, *arrays = self._columns
        while state[_DEPTH] >= 0:
            count = _search_partitions(*arrays, candidates, frames, labels, state, best_labels)
            work = work_units.PARTITION_SLICE + work_units.PARTITION_OPERATION * count
            self._work += work
            if best_labels[0] >= 0:
                self._enumerator.labels = best_labels[self._enumerator.inverse_order]
            yield work

    def get_result(self, safety_factor: float) -> tuple[Proof, CheckResult]:
        check_condition(self._state[_DEPTH] < 0, "the partition search is not finished")
        enumerator = self._enumerator
        bound = (enumerator.dual_objective + int(self._state[_INCUMBENT])) * enumerator.scale
        # The only roundings are in the default edge weights and in the conversion to float.
        result = CheckResult(
            bound * (1.0 - compute_roundoff_bound(8)), enumerator.work + self._work
        )
        return replace(enumerator.proof, reduced_cost_threshold=self._threshold), result


class SetPartitioningProof(Proof):
    """The duals (n_points,), the reduced cost threshold, and the limit on weight magnitudes.

    The other fields affect only the speed of the enumeration: the branching ``order`` (n_points,)
    and, in that order, the linear forms ``sos_factor`` (n_points + 1, n_points) whose squares are
    split off the reduced cost, and the ``edge_split`` (n_points, n_points) of the remaining terms.
    """

    method = "prices"

    duals: Array
    reduced_cost_threshold: float
    clip_threshold: float
    order: Array
    sos_factor: Array
    edge_split: Array

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> float:
        enumerator = ColumnEnumerator(problem, self)
        for work in enumerator.enumerate_columns():
            checker.add_work(work)
        search = PartitionSearch(enumerator, self.reduced_cost_threshold)
        for work in search.iter_slices():
            checker.add_work(work)
        return search.get_result(checker.safety_factor)[1].bound
