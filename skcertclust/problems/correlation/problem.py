"""Correlation clustering: minimize the weight of cut positive and uncut negative pairs."""

import math
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..._utils.jit import jit_strict
from ..._utils.labels import compute_merged_indices
from ..._utils.threads import run_over_rows
from ..._utils.typing import Array, Matrix
from ..base import BoundPostsolve, PartitionProblem
from ..error_bounds import compute_roundoff_bound
from .objective_integrality import round_up, sum_integrality_errors
from .union_find import join_sparse_pairs, join_unstored_pairs, label_components


@jit_strict
def _sum_disagreements(
    indptr: Array, indices: Array, weights: Array, node_weights: Array, default_weight: float,
    labels: Array, cluster_weights: Array, total_weight: float, out: Array, start: int, stop: int,
) -> None:  # fmt: skip
    """Fill ``out[start:stop]`` with the weight of each point's disagreeing pairs."""
    for i in range(start, stop):
        cost, a = 0.0, labels[i]
        unstored_inside = cluster_weights[a] - node_weights[i]
        unstored_outside = total_weight - cluster_weights[a]
        for p in range(np.uint32(indptr[i]), np.uint32(indptr[i + 1])):  # no sign checks
            j = np.uint32(indices[p])
            is_joined = labels[j] == a
            cost += max((1.0 - 2.0 * is_joined) * weights[p], 0.0)
            if default_weight:
                unstored_inside -= node_weights[j] * is_joined
                unstored_outside -= node_weights[j] * (not is_joined)
        unstored = -unstored_inside if default_weight < 0.0 else unstored_outside
        out[i] = cost + default_weight * (node_weights[i] * unstored)


@jit_strict
def _contract_edges(
    indptr: Array, indices: Array, weights: Array, node_weights: Array, default_weight: float,
    groups: Array, order: Array, group_weights: Array,
    new_indptr: Array, new_indices: Array, new_weights: Array, offsets: Array,
) -> None:  # fmt: skip
    """Fill the upper triangle of the contracted weights, and ``offsets`` (n_groups,).

    ``order`` sorts the points by group. The offsets sum to the cost that every partition pays.
    """
    n_groups = len(group_weights)
    positive, negative, stored = np.zeros(n_groups), np.zeros(n_groups), np.zeros(n_groups)
    touched, last_group = np.empty(n_groups, dtype=np.int64), np.full(n_groups, -1)
    cursor, n_stored = 0, 0
    for a in range(n_groups):
        n_touched, inner_pairs = 0, group_weights[a] ** 2
        while cursor < len(order) and groups[order[cursor]] == a:
            i = order[cursor]
            cursor += 1
            inner_pairs -= node_weights[i] ** 2
            for p in range(indptr[i], indptr[i + 1]):
                b = groups[indices[p]]
                if b == a:
                    offsets[a] += max(-weights[p], 0.0) * (indices[p] > i)
                    inner_pairs -= node_weights[i] * node_weights[indices[p]]
                elif b > a:
                    if last_group[b] != a:
                        touched[n_touched], last_group[b] = b, a
                        n_touched += 1
                    positive[b] += max(weights[p], 0.0)
                    negative[b] += max(-weights[p], 0.0)
                    stored[b] += node_weights[i] * node_weights[indices[p]]
        offsets[a] += 0.5 * inner_pairs * max(-default_weight, 0.0)
        for b in touched[:n_touched]:
            unstored = default_weight * (group_weights[a] * group_weights[b] - stored[b])
            plus, minus = positive[b] + max(unstored, 0.0), negative[b] + max(-unstored, 0.0)
            new_indices[n_stored], new_weights[n_stored] = b, plus - minus
            offsets[a] += min(plus, minus)
            positive[b], negative[b], stored[b] = 0.0, 0.0, 0.0
            n_stored += 1
        new_indptr[a + 1] = n_stored


@jit_strict
def _scatter_entries(indptr: Array, indices: Array, weights: Array, out: Array) -> None:
    for i in range(len(out)):
        for p in range(indptr[i], indptr[i + 1]):
            out[i, indices[p]] = weights[p]


@jit_strict
def _select_entries(
    indptr: Array, indices: Array, weights: Array, points: Array, new_index: Array
) -> tuple[Array, Array, Array]:
    """The CSR arrays of the pairs among ``points``. ``new_index`` counts them from 1."""
    new_indptr, n_stored = np.zeros(len(points) + 1, dtype=np.int32), 0
    for row, i in enumerate(points):
        for p in range(indptr[i], indptr[i + 1]):
            n_stored += new_index[indices[p]] > 0
        new_indptr[row + 1] = n_stored
    new_weights, new_indices, n_stored = np.empty(n_stored), np.empty(n_stored, dtype=np.int32), 0
    for i in points:
        for p in range(indptr[i], indptr[i + 1]):
            if new_index[indices[p]]:
                new_weights[n_stored], new_indices[n_stored] = weights[p], new_index[indices[p]] - 1
                n_stored += 1
    return new_weights, new_indices, new_indptr


@jit_strict
def _find_entries(indptr: Array, indices: Array, first: Array, second: Array, out: Array) -> None:
    for c in range(len(out)):
        out[c] = find_entry(indptr, indices, first[c], second[c])


@jit_strict
def _find_positions(indptr: Array, indices: Array, first: Array, second: Array, out: Array) -> None:
    for c in range(len(out)):
        out[c] = _bisect_row(indptr, indices, first[c], second[c])


@jit_strict
def _bisect_row(indptr: Array, indices: Array, i: int, j: int) -> int:
    """The index in the CSR data at which the pair (i, j) is stored, or would be."""
    low, high = np.int64(indptr[i]), np.int64(indptr[i + 1])
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if indices[middle] < j else (low, middle)
    return int(low)


@jit_strict
def find_entry(indptr: Array, indices: Array, i: int, j: int) -> int:
    """The index of the pair (i, j) in the CSR data, or -1 if it is not stored."""
    index = _bisect_row(indptr, indices, i, j)
    return index if index < indptr[i + 1] and indices[index] == j else -1


def build_csr(
    weights: Array, indices: Array, indptr: Array, n_columns: int | None = None
) -> Matrix:
    """A CSR array with 32-bit indices, so that each kernel compiles once."""
    n_points = len(indptr) - 1
    index_arrays = indices.astype(np.int32, copy=False), indptr.astype(np.int32, copy=False)
    return sparse.csr_array((weights, *index_arrays), shape=(n_points, n_columns or n_points))


def build_symmetric_csr(first: Array, second: Array, weights: Array, n_points: int) -> Matrix:
    """Store each distinct pair twice. Unlike a sum with the transpose, it keeps zero weights."""
    entries = np.r_[weights, weights], (np.r_[first, second], np.r_[second, first])
    matrix = sparse.csr_array(entries, shape=(n_points, n_points))
    return build_csr(matrix.data, matrix.indices, matrix.indptr)


class CorrelationProblem(PartitionProblem):
    """``pairs`` (n_points, n_points) is a symmetric CSR array of weights with sorted indices.

    An unstored pair has the weight ``default_weight * node_weights[i] * node_weights[j]``, where
    ``node_weights`` (n_points,) holds integers that sum to less than 2**53, so that every sum of
    them is exact. A sample has 1, or 0 if it is a duplicate that adds no cost, or its scaled degree
    for modularity. A merged point has the sum. Disjoint subsets share no pair, and no pair has a
    negative cost, so the problem decomposes.
    """

    def __init__(
        self,
        pairs: Matrix,
        default_weight: float,
        node_weights: Array | None = None,
        *,
        step: float = 0.0,
        uncertainty: float = 0.0,
        cache_key: bytes | None = None,
    ):
        self.pairs, self.n_points = pairs, pairs.shape[0]
        self.default_weight = (
            default_weight if pairs.nnz < self.n_points * (self.n_points - 1) else 0.0
        )
        self.node_weights = np.ones(self.n_points) if node_weights is None else node_weights
        self.step = step  # the estimated common divisor of the weights, or 0
        self.uncertainty = uncertainty  # of any cost, from the rounding of the user's weights
        self._set_cache_key(cache_key)

    @property
    def arrays(self) -> tuple[Array, Array, Array, Array, float]:
        """The arguments by which kernels receive the problem."""
        pairs = self.pairs
        return pairs.indptr, pairs.indices, pairs.data, self.node_weights, self.default_weight

    def _derive_problem(
        self, pairs: Matrix, node_weights: Array, operation: str, points: object
    ) -> Self:
        cache_key = self._derive_cache_key(operation, points)
        return type(self)(
            pairs,
            self.default_weight,
            node_weights,
            step=self.step,
            uncertainty=self.uncertainty,
            cache_key=cache_key,
        )

    def to_dense(self) -> Array:
        """All weights, of shape (n_points, n_points), with a zero diagonal."""
        weights = np.outer(self.node_weights, self.node_weights)
        weights *= self.default_weight
        _scatter_entries(*self.arrays[:3], weights)
        np.fill_diagonal(weights, 0.0)
        return weights

    def find_entries(self, first: Array, second: Array) -> Array:
        """The index in ``pairs.data`` of each pair ``(first[c], second[c])``, or -1."""
        entries, pairs = np.empty(len(first), dtype=np.int64), self.pairs
        first, second = first.astype(np.int64), second.astype(np.int64)
        _find_entries(pairs.indptr, pairs.indices, first, second, entries)
        return entries

    def get_edge_weights(self, first: Array, second: Array) -> Array:
        entries = self.find_entries(first, second)
        weights = self.default_weight * (self.node_weights[first] * self.node_weights[second])
        weights[entries >= 0] = self.pairs.data[entries[entries >= 0]]
        return weights

    def _compute_disagreements(self, labels: Array) -> Array:
        """The cost of each point's pairs, so that each pair counts twice."""
        costs, labels = np.empty(self.n_points), labels.astype(np.int64, copy=False)
        cluster_weights = np.bincount(labels, self.node_weights)
        arguments = *self.arrays, labels, cluster_weights, self.node_weights.sum(), costs
        run_over_rows(
            lambda *rows: _sum_disagreements(*arguments, *rows), len(costs), self.pairs.nnz
        )
        return costs

    def compute_point_costs(self, labels: Array) -> Array:
        """Half of the cost of each point's pairs."""
        return 0.5 * self._compute_disagreements(labels)

    @np.errstate(over="ignore")
    def compute_cost(self, labels: Array) -> float:
        # Halved last, since half of the smallest float is 0, and a cost of 0 is called optimal.
        return 0.5 * float(self._compute_disagreements(labels).sum())

    def compute_group_costs(self, labels: Array, groups: Array) -> Array:
        """The cost of each group's pairs. A pair across two groups counts half for each."""
        doubled = np.bincount(groups, self._compute_disagreements(labels))
        return doubled - 0.5 * doubled  # unlike the half alone, never 0 for a positive subnormal

    def compute_positive_degrees(self) -> Array:
        return self._compute_disagreements(np.arange(self.n_points))

    def estimate_copy_work(self) -> float:
        return 1.5e-4 + 2e-8 * self.n_points + 6e-9 * self.pairs.nnz

    def find_components(self, labels: Array | None = None) -> Array:
        """Label (n_points,) the components of positive pairs, within the clusters ``labels``.

        With a positive ``default_weight``, the points of each cluster count as connected.
        """
        parents = np.arange(self.n_points)
        labels = np.zeros_like(parents) if labels is None else labels.astype(np.int64)
        if self.default_weight > 0.0:
            return np.unique(labels, return_inverse=True)[1]
        join_sparse_pairs(parents, *self.arrays[:3], labels)
        return label_components(parents)

    def find_exact_components(self) -> Array:
        """As `find_components`, but a positive ``default_weight`` connects only unstored pairs."""
        parents, (indptr, indices, weights) = np.arange(self.n_points), self.arrays[:3]
        join_sparse_pairs(parents, indptr, indices, weights, np.zeros_like(parents))
        if self.default_weight > 0.0:
            join_unstored_pairs(parents, indptr, indices, np.flatnonzero(self.node_weights))
        return label_components(parents)

    def select_points(self, points: Array) -> Self:
        """``points`` are in increasing order."""
        if len(points) == self.n_points:
            return self._derive_problem(self.pairs, self.node_weights, "subset", points)
        # np.zeros allocates lazily, so a small subset is cheap.
        new_index = np.zeros(self.n_points, dtype=np.int32)
        new_index[points] = np.arange(1, len(points) + 1)
        pairs = build_csr(*_select_entries(*self.arrays[:3], points.astype(np.int64), new_index))
        return self._derive_problem(pairs, self.node_weights[points], "subset", points)

    def contract_groups(self, groups: Array) -> tuple[Self, BoundPostsolve]:
        """Merge the points of each group. ``groups`` (n_points,) counts from 0 without gaps."""
        node_weights, capacity = np.bincount(groups, self.node_weights), self.pairs.nnz // 2
        indptr = np.zeros(len(node_weights) + 1, dtype=np.int64)
        offsets = np.zeros(len(node_weights))
        indices, weights = np.empty(capacity, dtype=np.int32), np.empty(capacity)
        order = np.argsort(groups, kind="stable")
        _contract_edges(
            *self.arrays, groups, order, node_weights, indptr, indices, weights, offsets
        )
        rows = np.repeat(np.arange(len(node_weights), dtype=np.int32), np.diff(indptr))
        pairs = build_symmetric_csr(
            rows, indices[: len(rows)], weights[: len(rows)], len(node_weights)
        )
        # Each partition's cost is a sum of terms of one sign, so its error is relative.
        max_degree = int(np.bincount(groups, np.diff(self.pairs.indptr)).max())
        error = 0.0
        # The unstored pairs' weight is a difference of products, which are inexact from 2**53.
        if (squared_total := float(node_weights.sum()) ** 2) >= 2.0**53:
            n_terms = max_degree + int(np.bincount(groups).max()) + 8
            error = compute_roundoff_bound(n_terms) * abs(self.default_weight) * squared_total
        postsolve = _make_offset_postsolve(offsets, 2 * max_degree, error)
        return self._derive_problem(pairs, node_weights, "contracted", groups), postsolve

    def merge_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        return self.contract_groups(compute_merged_indices(self.n_points, i, j))

    def replace_weights(self, first: Array, second: Array, weights: Array) -> Matrix:
        """A copy of ``pairs`` that stores ``weights`` for the distinct pairs (first, second)."""
        pairs = build_symmetric_csr(first, second, weights, self.n_points)
        rows, columns = pairs.tocoo().coords
        is_stored = (entries := self.find_entries(rows, columns)) >= 0
        data = self.pairs.data.copy()
        data[entries[is_stored]] = pairs.data[is_stored]
        # A sum of sparse arrays would drop the stored zeros, so the others are inserted in order.
        rows, columns = rows[~is_stored], columns[~is_stored]
        positions = np.empty(len(rows), dtype=np.int64)
        _find_positions(self.pairs.indptr, self.pairs.indices, rows, columns, positions)
        indptr = self.pairs.indptr + np.searchsorted(rows, np.arange(self.n_points + 1))
        indices = np.insert(self.pairs.indices, positions, columns)
        return build_csr(np.insert(data, positions, pairs.data[~is_stored]), indices, indptr)

    def separate_pairs(self, first: Array, second: Array) -> tuple[Self, BoundPostsolve]:
        """Restrict to partitions that separate distinct pairs, given with ``first < second``.

        Such partitions cost the same whatever negative weight the pairs get. The new weight exceeds
        the smaller positive degree of the two points, so that no local optimum joins them.
        """
        degrees, old = self.compute_positive_degrees(), self.get_edge_weights(first, second)
        new = np.minimum(old, -2.0 * np.minimum(degrees[first], degrees[second]))
        pairs = self.replace_weights(first, second, new)
        problem = self._derive_problem(pairs, self.node_weights, "separated", (first, second))
        return problem, _make_offset_postsolve(np.maximum(old, 0.0), 0)

    def separate_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        return self.separate_pairs(np.array([i]), np.array([j]))

    @cached_property
    def integrality_error(self) -> float:  # type: ignore[override]
        stored = sum_integrality_errors(self.pairs.data, self.step)
        unstored = sum_integrality_errors(np.array([self.default_weight]), self.step)
        # Each pair counts twice, which covers the rounding error of this sum.
        return stored + unstored * self.node_weights.sum() ** 2

    def round_up_all(self, bounds: Array) -> Array:
        """Round up bounds for this problem, or for any subsets of it."""
        return round_up(bounds, self.step, self.integrality_error) if self.step else bounds

    def round_up(self, bound: float) -> float:
        return float(self.round_up_all(np.array([bound]))[0])


def _make_offset_postsolve(
    costs: Array, n_roundings: int, absolute_error: float = 0.0
) -> BoundPostsolve:
    """The postsolve that adds the sum of ``costs`` and subtracts the rounding error."""
    constant, factor = math.fsum(costs), 1.0 - compute_roundoff_bound(n_roundings + 8)
    return lambda bound: max((constant + bound) * factor - absolute_error, 0.0)
