"""Bounds a large sparse component by the closed form of each cluster alone.

That proves the negative weight within the clusters, with one Cholesky factorization for each. It
is for clusters that are too large for the SDP within the budget. A cluster that is too large even
for this, or whose check fails, is split by a search with a stronger default weight.
"""

import heapq
from itertools import count

import numpy as np

from ..._utils.labels import renumber_labels, split_indices_by_label
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ..budget import Budget
from ..decomposition import Subproblem, create_subproblem
from ..progress import Progress, ProgressIterator
from ..state import SolverState
from .heuristics.multilevel_local_search import build_signed_graph, run_multilevel_search
from .low_rank_sdp import estimate_check_work
from .methods import try_closed_form

# A smaller cluster proves too little for its overhead, and a larger one takes over 300 MB.
_MIN_CLUSTER_SIZE, _MAX_CLUSTER_SIZE = 50, 6000

# The checks are planned for this fraction of the work. Splits and failed checks take the rest.
_CHECK_FRACTION = 0.6

# Each attempt to split a cluster multiplies the default weight by this factor.
_REPULSION_GROWTH, _MAX_REPULSION = 1.6, 1000.0


def _choose_max_size(sizes: Array, work: float) -> float:
    """The largest size at which ``work`` checks all clusters, with the larger ones split."""
    max_size = float(_MAX_CLUSTER_SIZE)
    while max_size > 4 * _MIN_CLUSTER_SIZE:
        counts = np.ceil(sizes / max_size)
        if sum(n * estimate_check_work(size / n) for size, n in zip(sizes, counts)) <= work:
            break
        max_size *= 0.9
    return max_size


def bound_clusters(
    state: SolverState[CorrelationProblem], budget: Budget, subproblems: list[Subproblem]
) -> ProgressIterator:
    """Check the clusters, largest first, and append those that are proven to ``subproblems``."""
    problem, tiebreakers = state.problem, count()
    pending: list[tuple[int, int, Array, float]] = []
    one_cluster = np.zeros(problem.n_points, dtype=np.int64)

    def add_clusters(points: Array, labels: Array, repulsion: float) -> None:
        for indices in split_indices_by_label(labels, int(labels.max()) + 1):
            if len(indices) >= _MIN_CLUSTER_SIZE and repulsion < _MAX_REPULSION:
                entry = -len(indices), next(tiebreakers), points[indices], repulsion
                heapq.heappush(pending, entry)

    add_clusters(np.arange(problem.n_points), problem.find_components(state.incumbent), 1.0)
    sizes = np.array([len(entry[2]) for entry in pending])
    max_size = _choose_max_size(sizes, _CHECK_FRACTION * budget.estimate_remaining_work())
    while pending:
        *_, points, repulsion = heapq.heappop(pending)
        cluster = (subproblem := create_subproblem(state, points, one_cluster)).state
        yield Progress(3.0 * cluster.problem.estimate_copy_work())
        work = estimate_check_work(len(points))
        if len(points) <= max_size and work < budget.estimate_remaining_work():
            try_closed_form(cluster, is_forced=True)
            if is_proven := cluster.dual_bound > 0.0 or cluster.is_closed:
                subproblems.append(subproblem)
            yield Progress(work)
            if is_proven:
                continue
        graph, repulsion = build_signed_graph(cluster.problem), _REPULSION_GROWTH * repulsion
        graph = graph._replace(default_weight=repulsion * graph.default_weight)
        labels = yield from run_multilevel_search(graph, np.arange(len(points)), state.rng)
        add_clusters(points, renumber_labels(labels), repulsion)
