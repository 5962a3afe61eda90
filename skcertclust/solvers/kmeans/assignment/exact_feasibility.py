"""Finds feasible labels, or shows that there are none, where the heuristics have failed.

This is graph coloring and bin packing, so HiGHS gets a bounded search on small problems only.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import Bounds, LinearConstraint, milp
from scipy.sparse.csgraph import breadth_first_order

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array, Matrix
from .requirements import Requirements

# HiGHS cannot be interrupted, so these keep a call to seconds. The time limit is a safeguard.
_MAX_NONZEROS, _MAX_NODES, _MAX_SECONDS = 100_000, 2000, 10.0

# Up to this many points, a contradiction is reduced until each of its points is necessary.
_MAX_REDUCED_POINTS = 40

_INFEASIBLE_STATUS = 2


class NoFeasibleLabelsError(ValueError):
    """``NoFeasibleLabelsError(k, is_proven, points)``. ``points`` contradict, or are empty."""


def _solve_milp(requirements: Requirements, k: int) -> tuple[Array | None, bool]:
    """Feasible labels or None, and whether it is proven that there are none."""
    (sizes, low, high, graph), identity = requirements, sparse.eye_array(k)
    n_points, pairs = len(sizes), np.empty((2, 0), int)
    if graph is not None:
        pairs = np.array(sparse.triu(graph).nonzero())
    if k * (2 * n_points + pairs.size) > _MAX_NONZEROS:
        return None, False
    points, scale = sparse.eye_array(n_points, format="csr"), max(sizes.max(), 1)
    constraints = [
        LinearConstraint(sparse.kron(points, np.ones((1, k))), 1, 1),
        LinearConstraint(sparse.kron(sizes[None] / scale, identity), low / scale, high / scale),
        LinearConstraint(sparse.kron(points[pairs[0]] + points[pairs[1]], identity), 0, 1),
    ]
    # Clusters are interchangeable, so they can be numbered by their first points.
    bounds = Bounds(0, np.tri(n_points, k).ravel())
    options = {"node_limit": _MAX_NODES, "time_limit": _MAX_SECONDS}
    result = milp(
        np.zeros(n_points * k),
        integrality=1,
        bounds=bounds,
        constraints=constraints,
        options=options,
    )
    if result.x is None:
        return None, result.status == _INFEASIBLE_STATUS
    labels = result.x.reshape(n_points, k).argmax(axis=1)
    return labels if requirements.are_satisfied(labels, k) else None, False


@jit_fastmath
def _fill_least_loaded(
    order: Array, sizes: Array, indptr: Array, neighbors: Array, k: int, labels: Array
) -> None:
    """Put each point in the least loaded cluster that holds none of its neighbors, if any."""
    loads, stamps = np.zeros(k, np.int64), np.full(k + 1, -1)
    for i in order:
        for p in range(indptr[i], indptr[i + 1]):
            stamps[labels[neighbors[p]]] = i
        best = 0
        for a in range(k):
            best = a if (stamps[a] == i, loads[a]) < (stamps[best] == i, loads[best]) else best
        labels[i] = best
        loads[best] += sizes[i]


def _construct_labels(requirements: Requirements, k: int) -> Array:
    """Labels that ignore the cost, with the largest and most linked points assigned first."""
    sizes, labels = requirements.sizes, np.full(len(requirements.sizes), k)
    indptr, neighbors = requirements.select_graph(np.arange(len(sizes)))
    _fill_least_loaded(np.lexsort((-np.diff(indptr), -sizes)), sizes, indptr, neighbors, k, labels)
    return labels


def _find_core(graph: Matrix, points: Array, k: int) -> Array:
    """The ``points`` that remain after removing those with fewer than k neighbors, repeatedly."""
    while not (is_kept := np.diff(graph[points][:, points].indptr) >= k).all():
        points = points[is_kept]
    return points


def _is_contradictory(graph: Matrix, points: Array, k: int) -> bool:
    if not len(points := _find_core(graph, points, k)):
        return False
    sizes = np.zeros(len(points), dtype=np.int64)
    return _solve_milp(Requirements(sizes, 0, 0, graph[points][:, points]), k)[1]


def _find_contradiction(graph: Matrix, origin: int, k: int) -> Array:
    """Points near ``origin`` that k clusters cannot separate, or none if none are found."""
    order = breadth_first_order(graph, origin, return_predecessors=False)
    sizes = (k + 1) << np.arange(int(np.log2(len(order))) + 1)
    size = next((size for size in sizes if _is_contradictory(graph, order[:size], k)), 0)
    points = _find_core(graph, order[:size], k)
    for point in points[::-1] if len(points) <= _MAX_REDUCED_POINTS else ():
        if point in points and _is_contradictory(graph, remaining := points[points != point], k):
            points = _find_core(graph, remaining, k)
    return points


def find_feasible_labels(requirements: Requirements, k: int, attempt: Array) -> Array:
    """Labels (n_points,), or `NoFeasibleLabelsError`. ``attempt`` are labels that failed."""
    if requirements.are_satisfied(constructed := _construct_labels(requirements, k), k):
        return constructed
    for origin in requirements.find_conflicted_points(attempt)[:1]:
        if len(points := _find_contradiction(requirements.conflicts, origin, k)):
            raise NoFeasibleLabelsError(k, True, points)
    labels, is_proven = _solve_milp(requirements, k)
    if labels is None:
        raise NoFeasibleLabelsError(k, is_proven, np.empty(0, dtype=np.int64))
    return labels
