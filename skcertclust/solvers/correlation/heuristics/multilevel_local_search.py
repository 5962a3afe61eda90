"""Multilevel local search on sparse weights: move points, then contract groups and move those.

The scheme is the Louvain method (Blondel et al., 2008) with a greedy form of the refinement step of
Leiden (Traag, Waltman and van Eck, 2019). igraph's Leiden cannot yield within a work budget.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.labels import renumber_labels
from ...._utils.typing import Array, Matrix
from ....problems.correlation.problem import CorrelationProblem, build_csr
from ...budget import read_clock
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator

# Rounding error could otherwise keep points moving in a cycle.
_MAX_SWEEPS = 200

# A move must gain more than this fraction of the point's positive degree, its rounding error.
_MIN_RELATIVE_GAIN = 1e-13

# From MIN_POINTS_OUT_OF_CACHE on, cache misses dominate, so sweeps visit blocks of _BLOCK_SIZE.
# With the Cuthill-McKee order, that saves 40% of the first search on 300,000 points.
MIN_POINTS_OUT_OF_CACHE, _BLOCK_SIZE = 50_000, 1024

# From this many points on, reading a neighbor's label and cluster often misses the cache.
_MIN_POINTS_WITH_MISSES = 20_000

# Annealing ends at this fraction of its first temperature. Local search then removes the noise.
_FINAL_TEMPERATURE_RATIO = 0.2

# If refinement leaves more groups per point than this, whole clusters are contracted instead.
_MAX_COARSENING_RATIO = 0.8

# A table of each point's weight to each cluster is kept if the graph has this many entries for each
# of the table's. That makes the first search 6 times as fast on the rbf affinity of 10,000 rows.
_MIN_ENTRIES_PER_CELL = 5
_NO_TABLE, _TABLE_BLOCK_SIZE = np.empty((0, 0)), 256


class SignedGraph(NamedTuple):
    """The weights are ``adjacency + default_weight * outer(node_weights, node_weights)``."""

    adjacency: Matrix
    node_weights: Array
    default_weight: float


def build_signed_graph(problem: CorrelationProblem) -> SignedGraph:
    pairs, node_weights = problem.pairs, problem.node_weights
    if problem.default_weight:
        products = problem.default_weight
        if node_weights.max() > 1:
            products *= np.repeat(node_weights, np.diff(pairs.indptr)) * node_weights[pairs.indices]
        pairs = build_csr(pairs.data - products, pairs.indices, pairs.indptr)
    return SignedGraph(pairs, node_weights, problem.default_weight)


@jit_fastmath
def _fill_table(indptr: Array, indices: Array, adjacency: Array, labels: Array, out: Array) -> None:
    for i in range(len(labels)):
        row = out[labels[i]]
        for p in range(np.uint32(indptr[i]), np.uint32(indptr[i + 1])):  # no sign checks
            row[np.uint32(indices[p])] += adjacency[p]


def sum_by_cluster(adjacency: Matrix, labels: Array, n_rows: int) -> Array:
    """Each cluster's sum of ``adjacency`` to each point, of shape (n_rows, n_points)."""
    table = np.zeros((n_rows, len(labels)))
    _fill_table(adjacency.indptr, adjacency.indices, adjacency.data, labels, table)
    return table


def _update_table(graph: SignedGraph, labels: Array, table: Array) -> tuple[Array, float]:
    """Each cluster's weight to each point, with a row to spare, and the work.

    A new table, (n_rows, n_points), renumbers ``labels`` in place. It is empty if it would not pay.
    """
    adjacency, n_points = graph.adjacency, len(labels)
    n_clusters = int(np.count_nonzero(np.bincount(labels)))
    if n_clusters < len(table) < 4 * n_clusters + 16:
        return table, 0.0
    if _MIN_ENTRIES_PER_CELL * (n_rows := 5 * n_clusters // 4 + 16) * n_points > adjacency.nnz:
        return _NO_TABLE, 0.0
    labels[:] = renumber_labels(labels)
    table = sum_by_cluster(adjacency, labels, n_rows)
    return table, estimate_work(python_calls=10, scalar_ops=adjacency.nnz + table.size)


@jit_fastmath
def _move_points(
    indptr: Array, indices: Array, adjacency: Array, node_weights: Array, default_weight: float,
    labels: Array, cluster_weights: Array, partition: Array, order: Array, thresholds: Array,
    is_active: Array, ranking: Array, table: Array,
) -> tuple[int, int, int]:  # fmt: skip
    """Move each active point to its best other cluster, if the cost rises by under its threshold.

    Given a nonempty ``partition``, only singletons move, and only within its sets. ``ranking``
    lists the clusters by decreasing weight, or is empty. ``table`` is from `_update_table`. The
    other arrays after the graph are (n_points,). Returns the counts of moves, points visited and
    entries read.
    """
    n_points = len(node_weights)
    weight_to_cluster, touched = np.zeros(n_points), np.empty(n_points + 1, dtype=np.int64)
    is_touched, empty = np.zeros(n_points, dtype=np.bool_), np.empty(n_points, dtype=np.int64)
    n_empty, heaviest = 0, 0
    for c in range(len(table) or n_points):
        heaviest = c if cluster_weights[c] > cluster_weights[heaviest] else heaviest
        if cluster_weights[c] == 0.0:
            empty[n_empty] = c
            n_empty += 1
    n_moves = n_visited = n_entries = 0
    for i in order:
        source, n_touched, positive_degree = labels[i], 0, 0.0
        if not is_active[i] or (len(partition) and cluster_weights[source] > node_weights[i]):
            continue
        start, stop = np.uint32(indptr[i]), np.uint32(indptr[i + 1])  # no sign checks
        degree = indptr[i + 1] - indptr[i]
        n_visited, n_entries = n_visited + 1, n_entries + (len(table) or degree)
        is_active[i] = thresholds[i] > 0.0
        if default_weight > 0.0 and not len(partition) and cluster_weights[heaviest] > 0.0:
            touched[0], is_touched[heaviest], n_touched = heaviest, True, 1
        for c in range(len(table)):
            if cluster_weights[c] > 0.0:
                weight_to_cluster[c] = table[c, i]
                positive_degree += abs(table[c, i])
                touched[n_touched] = c
                n_touched += not is_touched[c]
                is_touched[c] = True
        for p in range(start, start if len(table) else stop):
            j = np.uint32(indices[p])
            if len(partition) and partition[j] != partition[i]:
                continue
            c = labels[j]
            weight_to_cluster[c] += adjacency[p]
            positive_degree += max(adjacency[p], 0.0)
            touched[n_touched] = c
            n_touched += not is_touched[c]
            is_touched[c] = True
        for c in ranking:  # of the clusters without a neighbor, the heaviest is best
            if c != source and not is_touched[c] and cluster_weights[c] > 0.0:
                touched[n_touched], n_touched = c, n_touched + 1
                break
        factor = default_weight * node_weights[i]
        remainder = cluster_weights[source] - node_weights[i]
        current_weight = weight_to_cluster[source] + factor * remainder
        target, best_weight = (-1, 0.0) if remainder > 0.0 else (source, -1e300)  # -1: new cluster
        for c in touched[:n_touched]:
            weight = weight_to_cluster[c] + factor * cluster_weights[c]
            if c != source and weight > best_weight:
                target, best_weight = c, weight
            weight_to_cluster[c], is_touched[c] = 0.0, False
        min_gain = _MIN_RELATIVE_GAIN * positive_degree - thresholds[i]
        if target == source or best_weight - current_weight <= min_gain:
            continue
        if target < 0:
            if not n_empty:  # the table is full until the next sweep
                is_active[i] = True
                continue
            n_empty -= 1
            target = empty[n_empty]
        labels[i] = target
        cluster_weights[source] -= node_weights[i]
        cluster_weights[target] += node_weights[i]
        heaviest = target if cluster_weights[target] > cluster_weights[heaviest] else heaviest
        if cluster_weights[source] == 0.0:
            empty[n_empty] = source
            n_empty += 1
        for p in range(start, stop):
            is_active[np.uint32(indices[p])] = True
        if len(table):
            old_row, new_row, n_entries = table[source], table[target], n_entries + degree // 2
            for p in range(start, stop):
                old_row[np.uint32(indices[p])] -= adjacency[p]
                new_row[np.uint32(indices[p])] += adjacency[p]
        n_moves += 1
    return n_moves, n_visited, n_entries


def _run_sweep(
    graph: SignedGraph,
    labels: Array,
    order: Array,
    thresholds: Array,
    is_active: Array,
    partition: Array | None = None,
    table: Array = _NO_TABLE,
) -> tuple[int, float]:
    """Run `_move_points`, and return the number of moves and the work."""
    adjacency, n_points = graph.adjacency, len(labels)
    cluster_weights = np.bincount(labels, graph.node_weights, minlength=n_points)
    partition = labels[:0] if partition is None else partition
    if len(table):  # the columns of one block stay in the cache
        order = order[np.argsort(order // _TABLE_BLOCK_SIZE, kind="stable")]
    ranking = labels[:0]
    if graph.default_weight > 0.0 and not len(partition):
        ranking = np.argsort(-cluster_weights)[: np.count_nonzero(cluster_weights)]
    n_moves, n_visited, n_entries = _move_points(
        adjacency.indptr, adjacency.indices, adjacency.data, graph.node_weights,
        graph.default_weight, labels, cluster_weights, partition, order, thresholds, is_active,
        ranking, table,
    )  # fmt: skip
    return n_moves, estimate_work(
        python_calls=10,
        array_elements=10 * n_points,
        scalar_ops=40 * n_visited + 5 * n_entries,
        cache_misses=5 * n_visited * (n_points >= MIN_POINTS_OUT_OF_CACHE)
        + 0.5 * n_entries * (n_points >= _MIN_POINTS_WITH_MISSES),
    )


def _draw_order(n_points: int, rng: np.random.Generator) -> Array:
    """A random order. On many points it shuffles within blocks, which stay in the cache."""
    if n_points < MIN_POINTS_OUT_OF_CACHE:
        return rng.permutation(n_points)
    order = (np.arange(0, n_points, _BLOCK_SIZE)[:, None] + rng.permutation(_BLOCK_SIZE)).ravel()
    return order[order < n_points]


def run_local_search(
    graph: SignedGraph, labels: Array, rng: np.random.Generator, deadline: float = np.inf
) -> WorkGenerator[None]:
    """Update ``labels`` in place, until no move of one point lowers the cost or ``deadline``."""
    n_points = len(labels)
    order, thresholds = _draw_order(n_points, rng), np.zeros(n_points)
    is_active, table = np.ones(n_points, dtype=bool), _NO_TABLE
    for _ in range(_MAX_SWEEPS):
        is_full_sweep = is_active.all()
        table, table_work = _update_table(graph, labels, table)
        n_moves, work = _run_sweep(graph, labels, order, thresholds, is_active, table=table)
        yield Progress(table_work + work)
        if read_clock() > deadline:
            return
        if not n_moves:
            if is_full_sweep or not graph.default_weight:
                return
            is_active[:] = True  # with a default weight, a move also affects non-neighbors


def run_annealing(
    graph: SignedGraph, labels: Array, temperature: float, n_sweeps: int, rng: np.random.Generator
) -> WorkGenerator[None]:
    """Simulated annealing: update ``labels`` in place, cooling geometrically."""
    n_points = len(labels)
    order, is_active, table = rng.permutation(n_points), np.ones(n_points, dtype=bool), _NO_TABLE
    for sweep in range(n_sweeps):
        cooling = _FINAL_TEMPERATURE_RATIO ** (sweep / n_sweeps)
        thresholds = rng.exponential(temperature * cooling, n_points)
        table, table_work = _update_table(graph, labels, table)
        _, work = _run_sweep(graph, labels, order, thresholds, is_active, table=table)
        yield Progress(table_work + work + estimate_work(cache_misses=n_points))


def contract_graph(graph: SignedGraph, groups: Array) -> SignedGraph:
    """The graph without self-loops on ``groups``, (n_points,), which are numbered from 0."""
    n_points = len(groups)
    membership = build_csr(
        np.ones(n_points), groups, np.arange(n_points + 1), int(groups.max()) + 1
    )
    merged = (membership.T.tocsr() @ (graph.adjacency @ membership)).tocsr()
    rows = np.repeat(np.arange(merged.shape[0]), np.diff(merged.indptr))
    merged.data[rows == merged.indices] = 0.0
    merged.eliminate_zeros()
    return SignedGraph(
        build_csr(merged.data, merged.indices, merged.indptr),
        np.bincount(groups, graph.node_weights),
        graph.default_weight,
    )


def run_multilevel_search(
    graph: SignedGraph,
    labels: Array,
    rng: np.random.Generator,
    groups: Array | None = None,
    deadline: float = np.inf,
) -> WorkGenerator[Array]:
    """Run local search, contract groups within clusters, and recurse. Returns the new labels.

    Moving a group splits a cluster or merges two. ``groups``, (n_points,), may give the first ones.
    After ``deadline``, on `read_clock`, each remaining level gets one sweep.
    """
    n_points, labels = len(labels), labels.copy()
    if groups is None:
        yield from run_local_search(graph, labels, rng, deadline)
        groups = np.arange(n_points)
        order, is_active = _draw_order(n_points, rng), np.ones(n_points, dtype=bool)
        yield Progress(_run_sweep(graph, groups, order, np.zeros(n_points), is_active, labels)[1])
        if np.count_nonzero(np.bincount(groups)) > _MAX_COARSENING_RATIO * n_points:
            groups = labels
    groups = renumber_labels(groups)
    if groups.max() + 1 < n_points:
        coarse = contract_graph(graph, groups)
        coarse_labels = np.empty(groups.max() + 1, dtype=np.int64)
        coarse_labels[groups] = renumber_labels(labels)
        n_operations = 7 * graph.adjacency.nnz + 120 * n_points
        n_misses = 2.5 * graph.adjacency.nnz * (n_points >= _MIN_POINTS_WITH_MISSES)
        yield Progress(
            estimate_work(python_calls=170, scalar_ops=n_operations, cache_misses=n_misses)
        )
        labels = (yield from run_multilevel_search(coarse, coarse_labels, rng, None, deadline))[
            groups
        ]
    if read_clock() <= deadline:
        yield from run_local_search(graph, labels, rng, deadline)
    return labels
