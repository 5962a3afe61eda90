"""Connected components by union-find, with no copy of the graph.

scipy's ``connected_components`` needs the selected edges as a float64 matrix of their own, which
takes gigabytes for a dense affinity. ``parents`` (n_nodes,) starts as ``arange(n_nodes)``.
"""

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array


@jit_strict
def find_root(parents: Array, node: int) -> int:
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node


@jit_strict
def _join_nodes(parents: Array, i: int, j: int) -> None:
    """The smaller root becomes the parent, so no node precedes its parent."""
    first, second = find_root(parents, i), find_root(parents, j)
    parents[max(first, second)] = min(first, second)


@jit_strict
def join_sparse_pairs(
    parents: Array, indptr: Array, indices: Array, weights: Array, labels: Array
) -> None:
    """Join the pairs of a symmetric CSR array that have a positive weight and equal ``labels``."""
    for i in range(len(parents)):
        for p in range(indptr[i], indptr[i + 1]):
            j = np.int64(indices[p])
            if weights[p] > 0.0 and parents[i] != parents[j] and labels[i] == labels[j]:
                _join_nodes(parents, i, j)


@jit_strict
def join_unstored_pairs(parents: Array, indptr: Array, indices: Array, nodes: Array) -> None:
    """Join the pairs of ``nodes`` that a symmetric CSR array does not store, in linear time.

    It is a breadth-first search of the complement graph, whose queue is a prefix of ``nodes``.
    """
    last_neighbor, n_visited = np.full(len(parents), -1), 0
    for position in range(len(nodes)):
        i, n_visited = nodes[position], max(n_visited, position + 1)
        for p in range(indptr[i], indptr[i + 1]):
            last_neighbor[indices[p]] = i
        for index in range(n_visited, len(nodes)):
            j = nodes[index]
            if last_neighbor[j] != i:
                _join_nodes(parents, i, j)
                nodes[index], nodes[n_visited] = nodes[n_visited], j
                n_visited += 1


@jit_strict
def join_dense_pairs(parents: Array, block: Array, first_row: int, threshold: float) -> None:
    """Join the pairs above ``threshold`` in the rows ``block``, which start at ``first_row``."""
    for row in range(len(block)):
        for j in range(len(parents)):
            if block[row, j] > threshold and parents[first_row + row] != parents[j]:
                _join_nodes(parents, first_row + row, j)


@jit_strict
def label_components(parents: Array) -> Array:
    """The component of each node, numbered by first appearance."""
    components, n_components = np.empty(len(parents), dtype=np.int64), 0
    for node in range(len(parents)):
        components[node] = n_components if parents[node] == node else components[parents[node]]
        n_components += parents[node] == node
    return components


@jit_strict
def _join_equal_labels(parents: Array, labels: Array, last_node: Array) -> None:
    for node in range(len(labels)):
        if last_node[labels[node]] >= 0:
            _join_nodes(parents, last_node[labels[node]], node)
        last_node[labels[node]] = node


def join_partitions(first: Array, second: Array) -> Array:
    """The components of the nodes that share a label in either array. Labels are below n_nodes."""
    parents = np.arange(len(first))
    for labels in (first, second):
        _join_equal_labels(parents, labels.astype(np.int64), np.full(len(first), -1))
    return label_components(parents)
