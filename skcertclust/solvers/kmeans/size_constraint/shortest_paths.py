"""Successive shortest paths for the transportation problem, after Tokuyama and Nakano (1995).

The graph has one node for each cluster and a sink. The arc from cluster a to b moves the point of a
for which that is cheapest, and keeps its points in a heap. Only arcs that some candidate uses are
stored, so memory is linear in the candidates.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_fastmath, jit_fastmath_no_refcount
from ...._utils.typing import Array
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from ..assignment.candidates import Candidates

_OPERATIONS_PER_SLICE = 2 * 10**7

# Every cost is below this, except that of an unused slot.
_MAX_COST = 1e300

# A prime above any k, so that its multiples visit every node.
_PRIME_STRIDE = 2_654_435_761

# The columns of a heap node: its children, and a move of a point between two of its slots.
_LEFT, _RIGHT, _POINT, _SOURCE_SLOT, _TARGET_SLOT = 0, 1, 2, 3, 4

# The columns of an arc. Those of a cluster form a linked list.
_SOURCE, _TARGET, _ROOT, _NEXT = 0, 1, 2, 3

# The entries of ``counts``.
_N_NODES, _N_ARCS, _N_INSERTED_POINTS, _N_OPERATIONS, _SOURCE_INDEX = 0, 1, 2, 3, 4

_SOLVED, _FAILED, _PAUSED, _FULL = 0, 1, 2, 3


class _Graph(NamedTuple):
    """Index 0 of ``nodes`` and ``arcs`` is null."""

    clusters: Array  # (n_points, width)
    costs: Array  # (n_points, width)
    flows: Array  # (n_points, width), the size of each point in each slot
    nodes: Array  # (capacity, 5)
    keys: Array  # (capacity,)
    arcs: Array  # (min(capacity, k**2), 4)
    first_arcs: Array  # (k,)
    arc_cache: Array  # (k,), some arc into each cluster
    counts: Array  # (5,)


class _Search(NamedTuple):
    """The state of Dijkstra's algorithm. ``queue`` is a heap of nodes, which may repeat."""

    distances: Array  # (k + 1,)
    stamps: Array  # (k + 1,), the number of the last search to reach a node, negated once settled
    parents: Array  # (k + 1,)
    moves: Array  # (k + 1,), the heap node of the arc from the parent, or 0 for one of the sink
    settled: Array  # (k + 1,)
    queue: Array  # (capacity, 5)
    keys: Array  # (capacity,)


class FlowState(NamedTuple):
    """Index k is the sink, which takes ``quotas`` within ``lows`` and ``highs`` from the clusters.

    The costs are reduced by ``potentials``, and the solver adds ``changes`` to those.
    """

    excess: Array  # (k + 1,)
    quotas: Array  # (k,)
    lows: Array  # (k,)
    highs: Array  # (k,)
    potentials: Array  # (k + 1,)
    changes: Array  # (k + 1,)


@jit_fastmath_no_refcount
def _merge_heaps(nodes: Array, keys: Array, first: int, second: int) -> int:
    """Merge two skew heaps (Sleator and Tarjan, 1986), and return the root."""
    parent = 0
    while first and second:
        if keys[second] < keys[first]:
            first, second = second, first
        nodes[parent, _LEFT] = parent = first
        first, nodes[parent, _RIGHT] = nodes[parent, _RIGHT], nodes[parent, _LEFT]
    nodes[parent, _LEFT] = first if first else second
    return int(nodes[0, _LEFT])


@jit_fastmath_no_refcount
def _push_moves(graph: _Graph, i: int, slot: int, max_cost: float) -> None:
    """Add the moves of point i out of ``slot`` to the heaps of their arcs."""
    clusters, costs, _, nodes, keys, arcs, first_arcs, arc_cache, counts = graph
    a, is_cached = clusters[i, slot], False
    for other in range(clusters.shape[1]):
        if other == slot or costs[i, other] > max_cost:
            continue
        b = clusters[i, other]
        if not is_cached and arcs[arc_cache[b], _SOURCE] != a:
            arc, is_cached = first_arcs[a], True
            while arc:
                arc_cache[arcs[arc, _TARGET]], arc = arc, arcs[arc, _NEXT]
                counts[_N_OPERATIONS] += 2
        arc = arc_cache[b]
        if arcs[arc, _SOURCE] != a:
            arc = arc_cache[b] = counts[_N_ARCS] = counts[_N_ARCS] + 1
            arcs[arc, _SOURCE], arcs[arc, _TARGET], arcs[arc, _ROOT] = a, b, 0
            arcs[arc, _NEXT], first_arcs[a] = first_arcs[a], arc
        node = counts[_N_NODES] = counts[_N_NODES] + 1
        nodes[node, _LEFT], nodes[node, _RIGHT], nodes[node, _POINT] = 0, 0, i
        nodes[node, _SOURCE_SLOT], nodes[node, _TARGET_SLOT] = slot, other
        keys[node] = costs[i, other] - costs[i, slot]
        arcs[arc, _ROOT] = _merge_heaps(nodes, keys, np.int64(arcs[arc, _ROOT]), node)
        counts[_N_OPERATIONS] += 80


@jit_fastmath_no_refcount
def _find_path(graph: _Graph, state: FlowState, search: _Search, source: int, stamp: int) -> int:
    """Return the nearest node with a deficit, or -1, and update ``changes``."""
    _, _, flows, nodes, keys, arcs, first_arcs, _, counts = graph
    excess, quotas, lows, highs, potentials, changes = state
    distances, stamps, parents, moves, settled, queue, queue_keys = search
    k, a, root, size, n_settled = len(quotas), source, 0, 0, 0
    distances[source] = 0.0
    while excess[a] >= 0:
        stamps[a], settled[n_settled], n_settled = -stamp, a, n_settled + 1
        arc, n_sink_arcs = (0, k) if a == k else (first_arcs[a], 1)
        while arc or n_sink_arcs:
            counts[_N_OPERATIONS] += 14
            if n_sink_arcs:
                n_sink_arcs, node = n_sink_arcs - 1, 0
                b = n_sink_arcs if a == k else k
                has_capacity = quotas[b] > lows[b] if a == k else quotas[a] < highs[a]
                if stamps[b] == -stamp or not has_capacity:
                    continue
                cost = potentials[b] if a == k else -potentials[a]
            else:
                b, node, current, arc = arcs[arc, _TARGET], arcs[arc, _ROOT], arc, arcs[arc, _NEXT]
                if stamps[b] == -stamp:
                    continue
                while node and not flows[nodes[node, _POINT], nodes[node, _SOURCE_SLOT]]:
                    left, right = np.int64(nodes[node, _LEFT]), np.int64(nodes[node, _RIGHT])
                    node = arcs[current, _ROOT] = _merge_heaps(nodes, keys, left, right)
                if not node:
                    continue
                cost = keys[node]
            distance = distances[a] + max(cost + changes[b] - changes[a], 0.0)
            if stamps[b] != stamp or distance < distances[b]:
                distances[b], stamps[b], parents[b], moves[b] = distance, stamp, a, node
                size += 1
                queue[size, _LEFT], queue[size, _RIGHT], queue[size, _POINT] = 0, 0, b
                queue_keys[size] = distance
                root = _merge_heaps(queue, queue_keys, root, size)
        while stamps[a] == -stamp:
            if not root:
                return -1
            a, left, right = queue[root, _POINT], queue[root, _LEFT], queue[root, _RIGHT]
            root = _merge_heaps(queue, queue_keys, np.int64(left), np.int64(right))
    counts[_N_OPERATIONS] += 80 * (size + 1)
    for index in range(n_settled):
        changes[settled[index]] += distances[a] - distances[settled[index]]
    return a


@jit_fastmath_no_refcount
def _augment_path(
    graph: _Graph, state: FlowState, search: _Search, source: int, target: int, max_cost: float
) -> None:
    flows, nodes, parents, moves = graph.flows, graph.nodes, search.parents, search.moves
    excess, quotas, lows, highs = state[:4]
    amount, b, k = min(excess[source], -excess[target]), target, len(quotas)
    while b != source:
        node, a = moves[b], parents[b]
        if node:
            amount = min(amount, flows[nodes[node, _POINT], nodes[node, _SOURCE_SLOT]])
        else:
            amount = min(amount, highs[a] - quotas[a] if b == k else quotas[b] - lows[b])
        b = a
    excess[source] -= amount
    excess[target] += amount
    b = target
    while b != source:
        node, a = moves[b], parents[b]
        if node:
            i, slot = np.int64(nodes[node, _POINT]), np.int64(nodes[node, _TARGET_SLOT])
            if not flows[i, slot]:
                _push_moves(graph, i, slot, max_cost)
            flows[i, nodes[node, _SOURCE_SLOT]] -= amount
            flows[i, slot] += amount
        elif b == k:
            quotas[a] += amount
        else:
            quotas[b] -= amount
        b = a


@jit_fastmath
def _run_slice(graph: _Graph, state: FlowState, max_cost: float) -> int:
    """Augment until no node has an excess, or the slice or the heaps' capacity is exhausted.

    Slots above ``max_cost`` are ignored. It fails if ``changes`` spans more, or no path exists.
    """
    counts, (n_points, width), k = graph.counts, graph.clusters.shape, len(state.quotas)
    for i in range(counts[_N_INSERTED_POINTS], n_points):
        if counts[_N_OPERATIONS] > _OPERATIONS_PER_SLICE:
            return _PAUSED
        _push_moves(graph, i, np.int64(0), max_cost)
        counts[_N_INSERTED_POINTS] += 1
    capacity, indices, stamp = len(graph.arcs) + 2 * k + 2, np.zeros((4, k + 1), np.int64), 0
    search = _Search(
        np.empty(k + 1), indices[0], indices[1], indices[2], indices[3],
        np.empty((capacity, 5), np.int32), np.empty(capacity),
    )  # fmt: skip
    # Sources take turns in a scattered order. Exhausting each makes the last paths long.
    source, n_skipped = counts[_SOURCE_INDEX], 0
    while n_skipped <= k:
        source, n_skipped = (source + _PRIME_STRIDE) % (k + 1), n_skipped + 1
        if state.excess[source] > 0:
            counts[_SOURCE_INDEX], n_skipped = source, 0
            if counts[_N_OPERATIONS] > _OPERATIONS_PER_SLICE:
                return _PAUSED
            if counts[_N_NODES] + (k + 1) * width >= len(graph.keys):
                return _FULL
            stamp += 1
            target, lowest, highest = _find_path(graph, state, search, source, stamp), math.inf, 0.0
            for b in range(k if max_cost < _MAX_COST else 0):
                lowest, highest = min(lowest, state.changes[b]), max(highest, state.changes[b])
            if target < 0 or highest - lowest > max_cost:
                return _FAILED
            _augment_path(graph, state, search, source, target, max_cost)
    return _SOLVED


def solve_flow(
    candidates: Candidates, sizes: Array, state: FlowState, max_cost: float
) -> WorkGenerator[Array | None]:
    """Start with all ``sizes`` in slot 0. Returns the slot with most of each, or else None."""
    (n_points, width), k = candidates.clusters.shape, len(state.quotas)
    flows, max_cost = np.zeros((n_points, width), dtype=np.int64), min(max_cost, _MAX_COST)
    flows[:, 0] = sizes
    capacity = np.count_nonzero(candidates.costs <= max_cost) + 4 * (k + 1) * width
    nodes, arcs = np.zeros((1, 5), np.int32), np.full((1, 4), -1, np.int32)
    (first_arcs, arc_cache), counts = np.zeros((2, k), np.int32), np.zeros(5, np.int64)
    graph = _Graph(*candidates, flows, nodes, np.zeros(1), arcs, first_arcs, arc_cache, counts)
    status = _FULL
    while status in (_FULL, _PAUSED):
        if status == _FULL:
            graph = graph._replace(
                nodes=_extend_rows(graph.nodes, capacity),
                keys=_extend_rows(graph.keys, capacity),
                arcs=_extend_rows(graph.arcs, min(capacity, k**2)),
            )
            capacity *= 2
        graph.counts[_N_OPERATIONS] = 0
        status = _run_slice(graph, state, max_cost)
        yield Progress(estimate_work(python_calls=20, scalar_ops=graph.counts[_N_OPERATIONS]))
    return flows.argmax(axis=1) if status == _SOLVED else None


def _extend_rows(array: Array, n_rows: int) -> Array:
    extended = np.empty((n_rows, *array.shape[1:]), dtype=array.dtype)
    extended[: len(array)] = array
    return extended
