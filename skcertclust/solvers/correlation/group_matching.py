"""Duals for the inequalities of cannot-link groups, from a maximum-weight matching.

Each inequality (sample, group) is a node, and each positive edge joins the two that it occurs in.
That graph is bipartite: it is the union of one assignment problem for each pair of groups. SciPy's
sparse matching returns no duals, so this runs the Hungarian method with Dijkstra's algorithm.
"""

import heapq
import math

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.group_relaxation import list_positive_edges, mark_expandable_rows
from ...problems.correlation.problem import CorrelationProblem
from ...problems.correlation.union_find import join_partitions
from ...problems.links import MAX_EXPANDED_PAIRS, PairwiseConstraints, count_group_pairs
from ..budget import read_clock

# Enumeration solves smaller components of two groups at once, and can prove uniqueness.
_MIN_BIPARTITE_SIZE = 32

_OPERATIONS_PER_SLICE = 10**7


@jit_strict
def _augment_matching(
    indptr: Array, columns: Array, weights: Array, row_duals: Array, column_duals: Array,
    row_edges: Array, column_rows: Array, start: int,
) -> int:  # fmt: skip
    """Add the rows from ``start`` to the matching for one slice, and return the next row.

    ``row_edges`` holds each row's matched edge, and ``column_rows`` each column's row, or -1. A row
    stays unmatched at the dual 0, as if it had a column of its own with weight 0.
    """
    n_operations, n_columns = 0, len(column_duals)
    distances, stamps = np.empty(n_columns), np.full(n_columns, -1)
    parent_rows, parent_edges = np.empty((2, n_columns), np.int64)
    heap, settled = [(0.0, 0)], [0]
    for source in range(start, len(row_duals)):
        if n_operations > _OPERATIONS_PER_SLICE:
            return source
        heap.clear()
        settled.clear()
        row, distance, limit, end_row, end_column = source, 0.0, math.inf, source, -1
        while True:
            if distance + row_duals[row] < limit:  # the path can end by leaving this row unmatched
                limit, end_row, end_column = distance + row_duals[row], row, -1
            n_operations += 20 + indptr[row + 1] - indptr[row]
            for p in range(indptr[row], indptr[row + 1]):
                column = columns[p]
                length = distance + max(row_duals[row] + column_duals[column] - weights[p], 0.0)
                if length < limit and (stamps[column] != source or length < distances[column]):
                    distances[column], stamps[column] = length, source
                    parent_rows[column], parent_edges[column] = row, p
                    if column_rows[column] < 0:
                        limit, end_column = length, column
                    else:
                        heapq.heappush(heap, (length, int(column)))
            while heap and heap[0][0] > distances[heap[0][1]]:
                heapq.heappop(heap)
            if not heap or heap[0][0] >= limit:
                break
            distance, column = heapq.heappop(heap)
            settled.append(column)
            row = column_rows[column]
        row_duals[source] -= limit
        for column in settled:
            column_duals[column] += limit - distances[column]
            row_duals[column_rows[column]] -= limit - distances[column]
        if end_column < 0 and end_row != source:
            end_column, row_edges[end_row] = columns[row_edges[end_row]], -1
        while end_column >= 0:
            row, previous = parent_rows[end_column], row_edges[parent_rows[end_column]]
            column_rows[end_column], row_edges[row] = row, parent_edges[end_column]
            end_column = -1 if row == source else columns[previous]
    return len(row_duals)


def _match_edges(
    rows: Array, columns: Array, weights: Array, deadline: float
) -> tuple[Array, Array]:
    """The matched edges, and the least duals (n_matched, 2) that cover all other edges.

    ``rows`` is ascending. After ``deadline``, the remaining rows stay unmatched.
    """
    indptr = np.searchsorted(rows, np.arange(rows[-1] + 2))
    duals = [np.maximum.reduceat(weights, indptr[:-1]), np.zeros(columns.max() + 1)]
    row_edges, column_rows = (np.full(len(each), -1) for each in duals)
    start = 0
    while start < len(row_edges) and (not start or read_clock() < deadline):
        start = _augment_matching(indptr, columns, weights, *duals, row_edges, column_rows, start)
    matched, nodes = row_edges[row_edges >= 0], (rows, columns)
    unmatched_weights = weights.copy()
    unmatched_weights[matched] = 0.0
    # What this frees stays with the matched edges, where conflicts among three groups can use it.
    for side in (0, 1):
        least = np.zeros(len(duals[side]))
        np.maximum.at(least, nodes[side], unmatched_weights - duals[1 - side][nodes[1 - side]])
        duals[side] = np.minimum(duals[side], least)
    return matched, np.c_[duals[0][rows[matched]], duals[1][columns[matched]]]


def _mark_matched_rows(problem: CorrelationProblem, constraints: PairwiseConstraints) -> Array:
    """The rows of the components that are too large to expand, or that two groups cover."""
    groups, n_rows = constraints.cannot_link, constraints.n_rows
    assert groups is not None
    components = join_partitions(problem.find_components(), constraints.point_of_row)
    keys = np.unique(components * (n_rows + 1) + groups + 1, sorted=False)
    # A row without a group counts as three groups.
    n_groups = np.bincount(keys // (n_rows + 1), np.where(keys % (n_rows + 1), 1, 3))
    is_bipartite = (n_groups <= 2) & (np.bincount(components) >= _MIN_BIPARTITE_SIZE)
    is_bipartite &= problem.default_weight <= 0.0  # the matching sees only stored edges
    return is_bipartite[components] | ~mark_expandable_rows(components, groups)


def may_need_duals(groups: Array) -> bool:
    """A quick necessary condition for `find_group_duals` to return any."""
    max_size = np.bincount(groups[groups >= 0]).max(initial=0)
    return (
        2 * int(max_size) >= _MIN_BIPARTITE_SIZE or count_group_pairs(groups) > MAX_EXPANDED_PAIRS
    )


def find_group_duals(
    problem: CorrelationProblem, constraints: PairwiseConstraints, deadline: float = math.inf
) -> tuple[Array, Array] | None:
    """The matched pairs of samples and their duals, both (n_pairs, 2). None if none are needed."""
    groups = constraints.cannot_link
    assert groups is not None
    is_matched = _mark_matched_rows(problem, constraints)
    if not is_matched.any() and count_group_pairs(groups) <= MAX_EXPANDED_PAIRS:
        return None
    entries, first, second = list_positive_edges(problem)
    edges = np.flatnonzero(is_matched[first] & (groups[first] < groups[second]))
    edges = edges[~constraints.is_always_cut(first[edges], second[edges])]
    if not len(edges):
        return np.empty((0, 2), dtype=np.int64), np.empty((0, 2))
    n_rows = len(groups)
    first = first[edges].astype(np.int64)
    second = second[edges].astype(np.int64)
    row_keys = first * n_rows + groups[second]
    # A sample may join any number of samples without a group, so each such edge has its own column.
    column_keys = np.where(groups[first] >= 0, second * n_rows + groups[first], -1 - edges)
    order = np.argsort(row_keys, kind="stable")
    rows = np.cumsum(np.diff(row_keys[order], prepend=row_keys[order[0]]) > 0)
    columns = np.unique(column_keys[order], return_inverse=True)[1]
    matched, duals = _match_edges(
        rows, columns, problem.pairs.data[entries[edges[order]]], deadline
    )
    return np.c_[first[order[matched]], second[order[matched]]], duals
