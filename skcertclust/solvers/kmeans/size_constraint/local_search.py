"""Local search under a size constraint: Lloyd's algorithm with an exact assignment, and exchanges.

The assignment finds every chain and cycle of moves that improves the cost at fixed centers. As in
Hartigan's method, a move or an exchange of two points may still improve it once the centers follow.
"""

import math

import numpy as np

from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ....problems.kmeans.size_constraint import SizeLimits
from ...cost_model import estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator, run_with_work_limit
from ..heuristics.hartigan import update_centers
from .assignment import Assignment, compute_costs, draw_sample, solve_assignment

# Exchanges are sought among the points nearest to a boundary: (constant, per cluster, maximum).
_N_EXCHANGE_POINTS = (60, 6, 1000)

# Centers move this many times as far as to their means, which about halves the iterations.
_OVERRELAXATION = 1.8

# Rounding could keep a descent from ending on badly scaled data.
_MAX_ITERATIONS = 1000


def _exchange_points(
    problem: KMeansProblem,
    limits: SizeLimits,
    assignment: Assignment,
    means: Array,
    min_gain: float,
) -> WorkGenerator[Array | None]:
    """New labels after improving moves and exchanges on disjoint pairs of clusters, or None."""
    k, labels = len(means), assignment.labels
    constant, per_cluster, maximum = _N_EXCHANGE_POINTS
    n_rows = min(constant + per_cluster * k, maximum, len(labels))
    rows = np.argpartition(assignment.margins, n_rows - 1)[:n_rows]
    sample, sizes, row_labels = problem.select_points(rows), np.bincount(labels), labels[rows]
    costs = compute_costs(problem.points[rows], means)
    current_costs = costs[np.arange(n_rows), row_labels]
    exchanges = costs[:, row_labels] - current_costs[:, None]
    exchanges -= sample.compute_distance_lower_bounds() / sizes[row_labels, None]
    exchanges = np.where(row_labels[:, None] == row_labels, 0.0, exchanges + exchanges.T)
    moves = costs * (sizes / (sizes + 1))
    moves -= (current_costs * (sizes / np.maximum(sizes - 1, 1))[row_labels])[:, None]
    moves[sizes[row_labels] <= limits.size_min] = moves[:, sizes >= limits.size_max] = 0.0
    moves[np.arange(n_rows), row_labels] = 0.0
    changes = np.hstack([moves, exchanges])
    columns = changes.argmin(axis=1)
    changes = changes[np.arange(n_rows), columns]
    n_elements = (10 + sample.n_features // 2) * n_rows**2 + 8 * len(labels)
    yield Progress(estimate_work(python_calls=70, array_elements=n_elements))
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


class _Descent:
    """The best ``labels`` so far, with their ``means`` and ``cost``. Points have equal weights.

    The constructor's arguments are a start: ``means`` is replaced by the first step.
    """

    def __init__(self, problem: KMeansProblem, limits: SizeLimits, centers: Array):
        self._problem, self._limits = problem, limits
        self.labels, self.means, self.cost = np.empty(0, np.int64), centers, math.inf
        self.potentials: Array | None = None

    def _try_labels(self, labels: Array) -> WorkGenerator[float]:
        """Keep the labels if they are better, and return the decrease in cost."""
        means, cost = yield from update_centers(self._problem, labels, len(self.means))
        if (gain := self.cost - cost) > 0.0:
            self.labels, self.means, self.cost = labels, means, cost
        return gain

    def try_centers(self, centers: Array) -> WorkGenerator[float]:
        self._assignment = yield from solve_assignment(
            self._problem, centers, self._limits, self.potentials
        )
        self.potentials = self._assignment.potentials
        return (yield from self._try_labels(self._assignment.labels))

    def run_iterations(self, tolerance: float) -> ProgressIterator:
        """Iterate until a step lowers the cost by at most ``tolerance`` times it."""
        centers, unit_weight = self.means, self._problem.weights[0]
        for _ in range(_MAX_ITERATIONS):
            is_plain_step, min_gain = centers is self.means, tolerance * self.cost
            if (yield from self.try_centers(centers)) > min_gain:
                centers = centers + _OVERRELAXATION * (self.means - centers)
                continue
            if is_plain_step:
                assignment = self._assignment._replace(labels=self.labels)
                labels = yield from _exchange_points(
                    self._problem, self._limits, assignment, self.means, min_gain / unit_weight
                )
                if labels is None or (yield from self._try_labels(labels)) <= 0.0:
                    return
            centers = self.means


def run_descent(
    problem: KMeansProblem, limits: SizeLimits, centers: Array, tolerance: float, work_limit: float
) -> WorkGenerator[_Descent]:
    """Descend on a sample first, which gives good centers and potentials at little work."""
    descent = _Descent(problem, limits, centers)
    if sample := draw_sample(problem, limits):
        coarse = yield from run_descent(*sample, centers, tolerance, work_limit / 2)
        centers, descent.potentials = coarse.means, coarse.potentials
    yield from descent.try_centers(centers)
    yield from run_with_work_limit(descent.run_iterations(tolerance), work_limit)
    return descent
