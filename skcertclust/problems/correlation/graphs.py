"""Reads networkx and igraph graphs as adjacency matrices. Neither library is imported."""

from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.typing import Array, Matrix


class Graph(NamedTuple):
    """The ``matrix`` of the ``nodes`` (n_nodes,). It is symmetric unless ``is_directed``."""

    matrix: Matrix
    nodes: Array
    is_directed: bool


def get_graph_library(X: Any) -> str | None:
    bases = (base for base in type(X).__mro__ if base.__name__ == "Graph")
    libraries = (base.__module__.partition(".")[0] for base in bases)
    return next((name for name in libraries if name in ("networkx", "igraph")), None)


def list_nodes(graph: Any) -> Array:
    """In the graph's order. Those of igraph are the vertices' names, or else their indices."""
    nodes = graph
    if get_graph_library(graph) == "igraph":
        nodes = graph.vs["name"] if "name" in graph.vertex_attributes() else range(graph.vcount())
    return np.fromiter(nodes, dtype=object, count=len(nodes))


def _list_edges(graph: Any, nodes: Array) -> tuple[Array, Sequence[Any]]:
    """The endpoints (n_edges, 2), and each edge's attribute "weight", or None without one."""
    if get_graph_library(graph) == "igraph":
        endpoints = np.fromiter(chain.from_iterable(graph.get_edgelist()), np.int32)
        has_weights = "weight" in graph.edge_attributes()
        return endpoints.reshape(-1, 2), graph.es["weight"] if has_weights else ()
    values = list(chain.from_iterable(graph.edges(data="weight")))
    weights, indices = values[2::3], dict(zip(nodes, range(len(nodes))))
    del values[2::3]
    return np.fromiter(map(indices.__getitem__, values), np.int32).reshape(-1, 2), weights


def _convert_weights(values: Sequence[Any], n_edges: int) -> Array:
    if not values:
        return np.ones(n_edges)
    weights = np.array([1 if value is None else value for value in values])
    if weights.ndim != 1 or weights.dtype.kind not in "biuf" or weights.dtype.itemsize > 8:
        types = sorted({type(value).__name__ for value in values if value is not None})
        raise ValueError(
            f"The edge attribute 'weight' must hold floats or 64-bit integers. Got {types}. "
            "Convert them with float."
        )
    # Parallel edges add up, which must neither wrap around nor round a large integer.
    total = np.abs(weights, dtype=np.float64).sum()
    if weights.dtype.kind != "f" and total >= 2.0**62:
        raise ValueError(f"The integer edge weights sum to {total:.3g}. Convert them with float.")
    return weights.astype(np.float64 if weights.dtype.kind == "f" else np.int64, copy=False)


def read_graph(graph: Any) -> Graph:
    """An edge without the attribute "weight" has the weight 1, and parallel edges add up."""
    nodes, is_directed = list_nodes(graph), bool(graph.is_directed())
    endpoints, values = _list_edges(graph, nodes)
    weights = _convert_weights(values, len(endpoints))
    if not is_directed:
        is_pair = endpoints[:, 0] != endpoints[:, 1]
        endpoints = np.vstack([endpoints, endpoints[is_pair, ::-1]])
        weights = np.r_[weights, weights[is_pair]]
    matrix = sparse.csr_array((weights, tuple(endpoints.T)), shape=(len(nodes), len(nodes)))
    return Graph(matrix, nodes, is_directed)


def get_node_names(nodes: Array) -> tuple[str, ...] | None:
    """Distinct names for a certificate. None if there are none, or the nodes are their indices."""
    for format_node in (str, repr):
        names = tuple(map(format_node, nodes))
        if names == tuple(map(str, range(len(nodes)))):
            return None
        if len(set(names)) == len(names):
            return names
    return None


def match_nodes(graph: Graph, expected: Sequence[str] | None) -> Matrix:
    """The matrix in the order of the names ``expected``. None stands for indices, or any order."""
    if (names := get_node_names(graph.nodes)) is None and expected is None:
        return graph.matrix
    indices = tuple(map(str, range(len(graph.nodes))))
    rows = dict(zip(names or indices, range(len(indices))))
    if rows.keys() != set(expected or indices):
        if expected is None:
            return graph.matrix
        raise ValueError(
            f"the graph has other nodes than the certified one: missing "
            f"{sorted(set(expected) - rows.keys())[:5]}, unexpected "
            f"{sorted(rows.keys() - set(expected))[:5]}"
        )
    order = np.array([rows[name] for name in expected or indices])
    return graph.matrix[order][:, order]
