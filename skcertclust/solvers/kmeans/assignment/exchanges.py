"""Moves and exchanges of points that lower the cost once the centers follow, as in Hartigan's."""

import numpy as np

from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from .candidates import compute_costs
from .requirements import Requirements

# Exchanges are sought among the points nearest to a boundary: (constant, per cluster, maximum).
_N_EXCHANGE_POINTS = (60, 6, 1000)


def _mark_feasible_changes(
    requirements: Requirements, labels: Array, rows: Array, k: int
) -> tuple[Array, Array]:
    """Whether each of ``rows`` can move to each cluster, and take the place of each other row."""
    sizes, row_labels = requirements.sizes[rows], labels[rows]
    loads = requirements.compute_loads(labels, k)
    spare, surplus = requirements.high - loads, (loads - requirements.low)[row_labels]
    can_move = (sizes <= surplus)[:, None] & (sizes[:, None] <= spare)
    increases = sizes[:, None] - sizes
    can_replace = (increases <= spare[row_labels]) & (-increases <= surplus)
    if requirements.conflicts is not None:
        graph, counts = requirements.conflicts[rows], np.zeros((len(rows), k), dtype=np.int64)
        np.add.at(counts, (graph.tocoo().row, labels[graph.indices]), 1)
        can_move &= counts == 0
        can_replace &= counts[:, row_labels] == graph[:, rows].toarray()
    can_move[np.arange(len(rows)), row_labels] = False
    return can_move, can_replace & (row_labels[:, None] != row_labels)


def exchange_points(
    problem: KMeansProblem, requirements: Requirements, labels: Array, margins: Array, means: Array,
    min_gain: float,
) -> WorkGenerator[Array | None]:  # fmt: skip
    """New labels after improving moves and exchanges on disjoint pairs of clusters, or None."""
    k, (constant, per_cluster, maximum) = len(means), _N_EXCHANGE_POINTS
    n_rows = min(constant + per_cluster * k, maximum, len(labels))
    totals = np.bincount(labels, problem.weights, k)
    # A move gains about its point's fraction of the cluster's weight, times its cost.
    rows = np.argpartition(margins / problem.weights, n_rows - 1)[:n_rows]
    sample, row_labels = problem.select_points(rows), labels[rows]
    weights, costs = sample.weights, compute_costs(problem.points[rows], means)
    own_costs = costs[np.arange(n_rows), row_labels]
    remainders = np.maximum(totals[row_labels] - weights, 1e-12 * weights)

    # At [i, j], the change in the cost of j's cluster if i takes the place of j.
    added, removed = weights[:, None] * costs[:, row_labels], weights * own_costs
    distances = sample.compute_distance_lower_bounds()
    sq_shifts = (weights[:, None] - weights) * (added - removed)
    sq_shifts += np.outer(weights, weights) * distances
    exchanges = added - removed - sq_shifts / (remainders + weights[:, None])
    moves = weights[:, None] * costs * (totals / (totals + weights[:, None]))
    moves -= (removed * (1.0 + weights / remainders))[:, None]
    can_move, can_replace = _mark_feasible_changes(requirements, labels, rows, k)
    is_feasible = np.hstack([can_move, can_replace & can_replace.T])
    changes = np.where(is_feasible, np.hstack([moves, exchanges + exchanges.T]), 0.0)
    columns = changes.argmin(axis=1)
    changes = changes[np.arange(n_rows), columns]
    n_elements = (24 + sample.n_features // 2) * n_rows**2 + 12 * (costs.size + len(labels))
    n_calls = 100 if requirements.conflicts is None else 250
    yield Progress(estimate_work(python_calls=n_calls, array_elements=n_elements))
    if not (n_improving := np.count_nonzero(changes < -min_gain)):
        return None
    labels, is_changed = labels.copy(), np.zeros(k, dtype=bool)
    for row in np.argsort(changes)[:n_improving]:
        partner = columns[row] - k
        a, b = row_labels[row], row_labels[partner] if partner >= 0 else columns[row]
        if not (is_changed[a] or is_changed[b]):
            labels[rows[row]], is_changed[[a, b]] = b, True
            if partner >= 0:
                labels[rows[partner]] = a
    return labels
