"""The form in which the assignment heuristics read all constraints of a problem."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ...._utils.typing import Array, Matrix
from ....problems.kmeans.problem import KMeansProblem


class Requirements(NamedTuple):
    """The integer ``sizes`` (n_points,) of each cluster sum to between ``low`` and ``high``.

    ``conflicts`` (n_points, n_points) is a symmetric CSR graph of the points that must be in
    different clusters, or None.
    """

    sizes: Array
    low: int
    high: int
    conflicts: Matrix | None = None

    def compute_loads(self, labels: Array, n_clusters: int) -> Array:
        loads = np.zeros(n_clusters, dtype=np.int64)
        np.add.at(loads, labels, self.sizes)  # bincount would round to float64
        return loads

    def find_linked_points(self) -> Array:
        if self.conflicts is None:
            return np.empty(0, dtype=np.int64)
        return np.flatnonzero(np.diff(self.conflicts.indptr))

    def find_conflicted_points(self, labels: Array) -> Array:
        """The points that share a cluster with a neighbor in ``conflicts``, with repetitions."""
        if self.conflicts is None:
            return np.empty(0, dtype=np.int64)
        indptr, neighbors = self.conflicts.indptr, self.conflicts.indices
        return neighbors[np.repeat(labels, np.diff(indptr)) == labels[neighbors]]

    def are_satisfied(self, labels: Array, n_clusters: int) -> bool:
        loads = self.compute_loads(labels, n_clusters)
        is_in_range = self.low <= loads.min() and loads.max() <= self.high
        return bool(is_in_range) and not len(self.find_conflicted_points(labels))

    def select_graph(self, rows: Array) -> tuple[Array, Array]:
        """The CSR row pointers and columns of ``conflicts`` among ``rows``."""
        if self.conflicts is None:
            return np.zeros(len(rows) + 1, dtype=np.int64), np.empty(0, dtype=np.int64)
        graph = self.conflicts[rows][:, rows]
        return graph.indptr.astype(np.int64), graph.indices.astype(np.int64)


def build_conflict_graph(problem: KMeansProblem) -> Matrix | None:
    """The pairs that the constraints separate. Those of branching need not hold in an incumbent."""
    pairs = problem.list_separated_pairs()[len(problem.cannot_link_pairs) :]
    if not len(pairs):
        return None
    entries = np.ones(pairs.size, dtype=bool), (pairs.T.ravel(), pairs.T[::-1].ravel())
    return sparse.csr_array(entries, shape=(problem.n_points, problem.n_points))
