"""Separation of cycle and star inequalities, and coordinate ascent on their multipliers.

An edge's value x in [0, 1] is the fraction to which a clustering disagrees with it. The values sum
to at least 1 on a cycle with exactly one negative edge (Chopra and Rao, 1993), and to at least
k - 1 on a star of k positive edges whose leaves are pairwise negative (a 2-partition inequality of
Grötschel and Wakabayashi, 1990). Both separators are heuristics: they can miss a violated cut.
"""

from typing import NamedTuple

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.typing import Array
from ...problems.correlation.problem import find_entry

# Longer cycles and larger stars use much edge capacity for the bound that they add.
MAX_CUT_POINTS = 32

# The greedy star search is quadratic in its candidate leaves.
_MAX_LEAF_CANDIDATES = 128

# Cuts that are violated by less would fill the pool and barely raise the bound.
_MIN_VIOLATION = 0.01

# The path search requeues a vertex only for a path that is this much shorter.
_MIN_DISTANCE_DECREASE = 0.05

# The path search reads search_limit // _WINDOWS_PER_SEARCH entries of a dense row.
_WINDOWS_PER_SEARCH = 12

# Every violated cycle is shorter than 1.
_UNREACHED = 2.0

# Indices of CutPool.counts.
N_CUTS, N_NONZEROS, N_POINTS, N_IMPLICIT_EDGES = range(4)


class EdgeVariables(NamedTuple):
    """The problem's arrays, and one variable for each edge.

    Stored edges come first. Then comes one variable for each slot of a hash table of implicit edges
    (negative pairs that are not stored). Unlike a numba Dict, it is an array that NumPy can index.
    """

    indptr: Array
    indices: Array
    weights: Array
    node_weights: Array
    default_weight: float
    edge_of_entry: Array  # (nnz,)
    keys: Array  # (n_slots,) i * n_points + j, or -1 in a free slot
    values: Array  # (n_edges,) before clipping to [0, 1]
    step_sizes: Array  # (n_edges,) the change of the value for one unit of multiplier


class CutPool(NamedTuple):
    """The rows of the constraint matrix in CSR form, with spare capacity beyond ``counts``."""

    counts: Array  # (4,)
    multipliers: Array  # (max_cuts,)
    rhs: Array  # (max_cuts,)
    n_points: Array  # (max_cuts,)
    is_star: Array  # (max_cuts,)
    indptr: Array  # (max_cuts + 1,)
    edge_indices: Array  # (capacity,)
    points: Array  # (capacity,) of each cut in turn


@jit_fastmath
def _get_value(values: Array, edge: int) -> float:
    return min(max(values[edge], 0.0), 1.0)


@jit_fastmath
def update_multipliers(edges: EdgeVariables, pool: CutPool, start: int, stop: int) -> None:
    """One pass of coordinate ascent: make each cut in a range tight, or its multiplier 0."""
    values, step_sizes, multipliers = edges.values, edges.step_sizes, pool.multipliers
    indptr, edge_indices, rhs = pool.indptr, pool.edge_indices, pool.rhs
    for cut in range(start, stop):
        violation, curvature = rhs[cut], 0.0
        for p in range(indptr[cut], indptr[cut + 1]):
            violation -= _get_value(values, edge_indices[p])
            curvature += step_sizes[edge_indices[p]]
        change = max(violation / curvature, -multipliers[cut])
        if change:
            multipliers[cut] += change
            for p in range(indptr[cut], indptr[cut + 1]):
                values[edge_indices[p]] += change * step_sizes[edge_indices[p]]


@jit_fastmath
def _find_slot(keys: Array, key: int) -> int:
    """Multiplicative hashing with linear probing. ``len(keys)`` is a power of 2."""
    slot = (key * 0x2545F4914F6CDD1D >> 20) & (len(keys) - 1)
    while keys[slot] != key and keys[slot] >= 0:
        slot = (slot + 1) & (len(keys) - 1)
    return slot


@jit_fastmath
def insert_keys(keys: Array, new_keys: Array) -> Array:
    """Insert ``new_keys`` in the hash table ``keys``, and return their slots."""
    slots = np.empty(len(new_keys), dtype=np.int64)
    for index, key in enumerate(new_keys):
        slots[index] = _find_slot(keys, key)
        keys[slots[index]] = key
    return slots


@jit_fastmath
def _add_cut(
    edges: EdgeVariables, pool: CutPool, points: Array, is_star: bool, step: float
) -> None:
    """Append the cut on ``points``: a cycle in order, or a star with its center first."""
    counts, node_weights = pool.counts, edges.node_weights
    cut, n_stored = counts[N_CUTS], len(edges.values) - len(edges.keys)
    for p in range(len(points)):
        pool.points[counts[N_POINTS] + p] = points[p]
        for q in range(0 if is_star else p - 1, p):  # q = -1 closes the cycle
            i, j = min(points[p], points[q]), max(points[p], points[q])
            entry = find_entry(edges.indptr, edges.indices, i, j)
            if entry >= 0:
                edge = np.int64(edges.edge_of_entry[entry])
            else:
                key = i * len(node_weights) + j
                slot = _find_slot(edges.keys, key)
                edge = n_stored + slot
                if edges.keys[slot] < 0:
                    weight = edges.default_weight * node_weights[i] * node_weights[j]
                    edges.keys[slot] = key
                    edges.values[edge], edges.step_sizes[edge] = -step, -step / weight
                    counts[N_IMPLICIT_EDGES] += 1
            pool.edge_indices[counts[N_NONZEROS]] = edge
            counts[N_NONZEROS] += 1
    pool.multipliers[cut], pool.rhs[cut] = 0.0, len(points) - 2 if is_star else 1
    pool.n_points[cut], pool.is_star[cut] = len(points), is_star
    pool.indptr[cut + 1] = counts[N_NONZEROS]
    counts[N_CUTS] += 1
    counts[N_POINTS] += len(points)
    update_multipliers(edges, pool, cut, cut + 1)


@jit_fastmath
def _has_capacity(pool: CutPool, n_slots: int) -> bool:
    """Whether any cut fits, and leaves the hash table, if there is one, under half full."""
    counts, max_edges = pool.counts, MAX_CUT_POINTS**2
    has_slots = n_slots == 1 or 2 * (counts[N_IMPLICIT_EDGES] + max_edges) < n_slots
    return has_slots and counts[N_NONZEROS] + max_edges < len(pool.edge_indices)


@jit_fastmath
def separate_stars(
    edges: EdgeVariables, pool: CutPool, seeds: Array, step: float, max_operations: float
) -> tuple[int, float]:
    """Grow a star greedily from each row (center, offset of the first leaf) of ``seeds``.

    Returns the number of seeds processed, and the operation count.
    """
    indptr, indices, weights, node_weights, default_weight, edge_of_entry, keys, values, _ = edges
    n_points, n_stored, n_operations = len(node_weights), len(values) - len(keys), 0.0
    star = np.empty(MAX_CUT_POINTS, dtype=np.int64)
    leaves, gains = np.empty(_MAX_LEAF_CANDIDATES, dtype=np.int64), np.empty(_MAX_LEAF_CANDIDATES)
    for seed in range(len(seeds)):
        if n_operations > max_operations or not _has_capacity(pool, len(keys)):
            return seed, n_operations
        center = star[0] = seeds[seed, 0]
        degree, n_leaves = indptr[center + 1] - indptr[center], 0
        for offset in range(degree):
            p = indptr[center] + (offset + seeds[seed, 1]) % degree
            n_operations += 1
            if weights[p] > 0.0 and values[edge_of_entry[p]] < 1.0 - _MIN_VIOLATION:
                leaves[n_leaves] = indices[p]
                gains[n_leaves] = 1.0 - _get_value(values, edge_of_entry[p])
                n_leaves += 1
                if n_leaves == len(leaves):
                    break
        star_size, total_gain, best = 1, 0.0, 0  # the violation is total_gain - 1
        while n_leaves and star_size < MAX_CUT_POINTS:
            leaf = star[star_size] = leaves[best]
            star_size, total_gain, n_kept, best = star_size + 1, total_gain + gains[best], 0, 0
            n_operations += 6 * n_leaves
            for candidate in range(n_leaves):
                j, gain = leaves[candidate], gains[candidate]
                entry = find_entry(indptr, indices, leaf, j)
                if entry >= 0:
                    gain -= _get_value(values, edge_of_entry[entry]) if weights[entry] < 0 else 1.0
                elif j == leaf or default_weight >= 0.0:
                    continue
                else:
                    slot = _find_slot(keys, min(leaf, j) * n_points + max(leaf, j))
                    gain -= _get_value(values, n_stored + slot) if keys[slot] >= 0 else 0.0
                if gain > _MIN_VIOLATION:
                    leaves[n_kept], gains[n_kept] = j, gain
                    best = n_kept if gain > gains[best] else best
                    n_kept += 1
            n_leaves = n_kept
        if total_gain > 1.0 + _MIN_VIOLATION:
            _add_cut(edges, pool, star[:star_size], True, step)
            n_operations += 10 * star_size**2
    return len(seeds), n_operations


@jit_fastmath
def separate_cycles(
    edges: EdgeVariables, pool: CutPool, seeds: Array, step: float, max_operations: float,
    search_limit: int,
) -> tuple[int, float]:  # fmt: skip
    """Close a violated cycle through each row (i, j, CSR entry) of ``seeds``.

    A bidirectional breadth-first search reads about ``search_limit`` entries. Its vertices are
    2 * point + (negative edges so far). Returns the seeds processed, and the operation count.
    """
    indptr, indices, weights, node_weights, _, edge_of_entry, keys, values, _ = edges
    n_vertices, n_operations = 2 * len(node_weights), 0.0
    distance = np.full((2, n_vertices), _UNREACHED)
    parent = np.empty((2, n_vertices), dtype=np.int64)
    queue = np.empty((2, search_limit + 2), dtype=np.int64)
    head, tail = np.empty(2, dtype=np.int64), np.empty(2, dtype=np.int64)
    path, cycle = np.empty(MAX_CUT_POINTS, dtype=np.int64), np.empty(MAX_CUT_POINTS, dtype=np.int64)
    window = search_limit // _WINDOWS_PER_SEARCH
    for seed in range(len(seeds)):
        if n_operations > max_operations or not _has_capacity(pool, len(keys)):
            return seed, n_operations
        seed_edge, n_required = edge_of_entry[seeds[seed, 2]], int(weights[seeds[seed, 2]] > 0.0)
        max_length = 1.0 - _MIN_VIOLATION - _get_value(values, seed_edge)
        n_operations += 2
        if max_length <= 0.0:
            continue
        for side in range(2):
            source = queue[side, 0] = 2 * seeds[seed, side]
            distance[side, source], parent[side, source], head[side], tail[side] = 0.0, -1, 0, 1
        u_side, u, v, limit = 0, 0, -1, n_operations + search_limit
        # A golden-ratio sequence, stretched so that a window also reaches both ends of a row.
        window_offset = min(max(1.2 * (0.618034 * n_operations % 1.0) - 0.1, 0.0), 1.0)
        while v < 0 and head[0] < tail[0] and head[1] < tail[1] and n_operations < limit:
            side = int(tail[1] - head[1] < tail[0] - head[0])
            vertex = queue[side, head[side]]
            head[side] += 1
            start, stop = indptr[vertex // 2], indptr[vertex // 2 + 1]
            if stop - start > max(window, n_vertices // 4):  # dense rows intersect in any window
                start += int(window_offset * (stop - start - window))
                stop = start + window
            n_operations += 4 + stop - start
            for p in range(start, stop):
                edge, n_negative = edge_of_entry[p], vertex % 2 + (weights[p] < 0.0)
                length = distance[side, vertex] + _get_value(values, edge)
                if n_negative > n_required or length >= max_length:
                    continue
                if not weights[p] or edge == seed_edge:
                    continue
                neighbor = 2 * indices[p] + n_negative
                complement = 2 * indices[p] + n_required - n_negative
                if length + distance[1 - side, complement] < max_length:
                    max_length = length + distance[1 - side, complement]
                    u_side, u, v = side, vertex, complement
                elif (
                    length < distance[side, neighbor] - _MIN_DISTANCE_DECREASE
                    and tail[side] < search_limit
                ):
                    distance[side, neighbor], parent[side, neighbor] = length, vertex
                    queue[side, tail[side]] = neighbor
                    tail[side] += 1
        for side in range(2):
            for index in range(tail[side]):
                distance[side, queue[side, index]] = _UNREACHED
        if v < 0:
            continue

        # The two search trees meet at the edge (u, v). Follow each back to its source.
        size = 0
        while u >= 0 and size < MAX_CUT_POINTS:
            cycle[size], size, u = u // 2, size + 1, parent[u_side, u]
        for index in range(size):
            path[index] = cycle[size - 1 - index]
        while v >= 0 and size < MAX_CUT_POINTS:
            path[size], size, v = v // 2, size + 1, parent[1 - u_side, v]
        if u >= 0 or v >= 0:
            continue
        for shift in range(size):  # rotate the cycle so that its negative edge closes it
            if weights[find_entry(indptr, indices, path[shift], path[(shift - 1) % size])] < 0.0:
                for index in range(size):
                    cycle[index] = path[(shift + index) % size]
        _add_cut(edges, pool, cycle[:size], False, step)
        n_operations += 20 * size
    return len(seeds), n_operations
