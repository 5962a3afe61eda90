"""Assigns linked points to different clusters at a low cost: a weighted graph coloring.

Dynamic programming colors a forest optimally. On a spanning forest that gives a start, which is
optimal if the graph has no cycle or there are two clusters. On an induced forest, with all other
points fixed, it improves a coloring. Kempe chains exchange two colors in dense parts.
"""

import math

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from .candidates import choose_width, find_candidates
from .requirements import Requirements

# A longer Kempe chain rarely lowers the cost.
_MAX_CHAIN_LENGTH = 64

# Rounds of both moves. The descent calls again with the result, so they need not converge.
_MAX_ROUNDS = 4


@jit_fastmath
def _color_forest(
    clusters: Array, costs: Array, slots: Array, indptr: Array, neighbors: Array, start: int,
    is_induced: bool,
) -> None:  # fmt: skip
    """Update ``slots`` on a breadth-first forest, whose first root is the point ``start``."""
    n_points, width = clusters.shape
    order, parents = np.empty(n_points, np.int64), np.empty(n_points, np.int64)
    n_adjacent, values = np.zeros(n_points, np.int64), costs.copy()  # neighbors in the forest
    is_member, head, size = np.zeros(n_points, np.bool_), 0, 0

    def add_point(i: int, parent: int, size: int) -> int:
        if is_member[i] or (is_induced and n_adjacent[i] != (parent >= 0)):
            return size
        order[size], parents[i], is_member[i] = i, parent, True
        for p in range(indptr[i], indptr[i + 1]):
            n_adjacent[neighbors[p]] += 1
        return size + 1

    def find_best_slot(i: int, forbidden: int) -> tuple[int, float]:
        best, minimum = slots[i], math.inf
        for slot in range(width):
            if values[i, slot] < minimum and clusters[i, slot] != forbidden:
                best, minimum = slot, values[i, slot]
        return best, minimum

    def add_cost(i: int, cluster: int, cost: float) -> None:
        for slot in range(width):
            values[i, slot] += cost if clusters[i, slot] == cluster else 0.0

    for index in range(n_points):
        size = add_point((start + index) % n_points, -1, size)
        while head < size:
            for p in range(indptr[order[head]], indptr[order[head] + 1]):
                size = add_point(neighbors[p], order[head], size)
            head += 1
    for index in range(size - 1, -1, -1):
        i = order[index]
        for p in range(indptr[i], indptr[i + 1]):
            if not is_member[neighbors[p]]:
                add_cost(i, clusters[neighbors[p], slots[neighbors[p]]], math.inf)
        best, minimum = find_best_slot(i, -1)
        if parents[i] >= 0 and minimum < math.inf:
            add_cost(
                parents[i], clusters[i, best], find_best_slot(i, clusters[i, best])[1] - minimum
            )
    for index in range(size):
        i, parent = order[index], parents[order[index]]
        slots[i] = find_best_slot(i, clusters[parent, slots[parent]] if parent >= 0 else -1)[0]


@jit_fastmath
def _exchange_chains(
    clusters: Array, costs: Array, slots: Array, indptr: Array, neighbors: Array, n_clusters: int
) -> int:
    """Resolve conflicts greedily, and apply improving Kempe chains. Returns the operation count."""
    (n_points, width), n_operations, stamp = clusters.shape, 0, 0
    chain, chain_slots = np.empty((2, _MAX_CHAIN_LENGTH), np.int64)
    point_stamps, cluster_stamps = np.zeros(n_points, np.int64), np.zeros(n_clusters, np.int64)

    def get_label(i: int) -> int:
        return clusters[i, slots[i]]

    for i in range(n_points):
        for p in range(indptr[i], indptr[i + 1]):
            cluster_stamps[get_label(neighbors[p])] = i + 1
        if cluster_stamps[get_label(i)] == i + 1:
            minimum = math.inf
            for slot in range(width):
                if costs[i, slot] < minimum and cluster_stamps[clusters[i, slot]] != i + 1:
                    slots[i], minimum = slot, costs[i, slot]
    for i in range(n_points):
        for first_slot in range(width):
            if costs[i, first_slot] >= costs[i, slots[i]]:
                continue
            label_sum, stamp = get_label(i) + clusters[i, first_slot], stamp + 1
            chain[0], point_stamps[i], head, size, change = i, stamp, 0, 1, 0.0
            while head < size and change < math.inf:
                j = chain[head]
                target, slot = label_sum - get_label(j), 0
                while slot < width and clusters[j, slot] != target:
                    slot += 1
                change += costs[j, slot] - costs[j, slots[j]] if slot < width else math.inf
                chain_slots[head], head = slot, head + 1
                n_operations += width + 3 * (indptr[j + 1] - indptr[j])
                for p in range(indptr[j], indptr[j + 1]):
                    if get_label(neighbors[p]) == target and point_stamps[neighbors[p]] != stamp:
                        if size == _MAX_CHAIN_LENGTH:
                            change = math.inf
                            break
                        chain[size] = neighbors[p]
                        point_stamps[neighbors[p]] = stamp
                        size = size + 1
            for index in range(size if change < 0.0 else 0):
                slots[chain[index]] = chain_slots[index]
    return n_operations


class Coloring:
    """Assigns the linked ``rows`` of a problem."""

    def __init__(self, problem: KMeansProblem, requirements: Requirements):
        self.rows = requirements.find_linked_points()
        self._points, self._weights = problem.points[self.rows], problem.weights[self.rows]
        self._graph, self._n_forests = requirements.select_graph(self.rows), 0

    def assign_rows(
        self, centers: Array, potentials: Array, start: Array | None
    ) -> WorkGenerator[Array]:
        """Labels of ``rows`` that cost at most those in ``start`` (n_points,), if it is given.

        Without a feasible start, some conflicts may remain.
        """
        (indptr, neighbors), k, n_rows = self._graph, len(centers), len(self.rows)
        start = None if start is None else start[self.rows]
        width = choose_width(k, int(np.diff(indptr).max()))
        candidates = yield from find_candidates(self._points, centers, potentials, width, start)
        candidates.costs[:] *= self._weights[:, None]
        is_cold = start is None or k == 2
        slots = np.zeros(n_rows, np.int64) if start is None else candidates.find_slots(start)
        arguments = *candidates, slots, indptr, neighbors
        if is_cold:
            _color_forest(*arguments, 0, False)
        for _ in range(_MAX_ROUNDS):
            previous, n_operations = slots.copy(), _exchange_chains(*arguments, k)
            self._n_forests += 1
            _color_forest(*arguments, int(self._n_forests * 0.618034 % 1.0 * n_rows), True)
            n_operations += 8 * candidates.costs.size + 20 * len(neighbors)
            yield Progress(estimate_work(python_calls=10, scalar_ops=n_operations))
            if np.array_equal(slots, previous):
                break
        return candidates.get_labels(slots)
