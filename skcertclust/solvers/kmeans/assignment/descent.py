"""Local search under constraints: Lloyd's algorithm with a constrained assignment, and exchanges.

The assignment finds chains and cycles of moves that improve the cost at fixed centers. A move or an
exchange of two points may still improve it once the centers follow.
"""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...._utils.typing import Array
from ....certificate.kmeans import enumeration
from ....problems.distances import subtract_centers
from ...budget import read_clock
from ...progress import ProgressIterator, WorkGenerator, run_to_completion, run_with_work_limit
from ..constraint_handler import ConstraintHandler
from ..enumeration_labels import find_optimal_labels
from ..heuristics.hartigan import update_centers
from .coloring import Coloring
from .exact_feasibility import NoFeasibleLabelsError, find_feasible_labels
from .exchanges import exchange_points
from .requirements import Requirements

# Centers move this many times as far as to their means, which about halves the iterations.
_OVERRELAXATION = 1.8

# The tolerance of the descent that gives the first incumbent.
_FIRST_TOLERANCE = 1e-6

# Rounding could keep a descent from ending on badly scaled data.
_MAX_ITERATIONS = 1000


class Assignment(NamedTuple):
    """Each (n_points,). ``margins`` is the second smallest reduced cost of each point."""

    labels: Array
    margins: Array


class Descent:
    """The best feasible ``labels`` so far, with their ``means`` and ``cost``.

    Until there are any, the cost is infinite, and the labels are those of the last attempt.
    """

    def __init__(self, handler: AssignmentHandler, centers: Array):
        self._handler, self._problem = handler, handler.problem
        self.labels, self.means, self.cost = np.empty(0, np.int64), centers, math.inf

    def try_labels(self, labels: Array) -> WorkGenerator[float]:
        """Keep the labels if they are feasible and better, and return the decrease in cost."""
        k = len(self.means)
        if not self._problem.is_feasible(labels):
            self.labels = labels if self.cost == math.inf else self.labels
            return 0.0
        means, cost = yield from update_centers(self._problem, labels, k)
        if (gain := self.cost - cost) > 0.0:
            self.labels, self.means, self.cost = labels, means, cost
        return gain

    def try_centers(self, centers: Array) -> WorkGenerator[float]:
        start = self.labels if self.cost < math.inf else None
        labels, self._margins = yield from self._handler.solve_assignment(centers, start)
        return (yield from self.try_labels(labels))

    def run_iterations(self, tolerance: float) -> ProgressIterator:
        """Iterate until a step lowers the cost by at most ``tolerance`` times it."""
        centers, requirements = self.means, self._handler.requirements
        for _ in range(_MAX_ITERATIONS if self.cost < math.inf else 0):
            is_plain_step, min_gain = centers is self.means, tolerance * self.cost
            if (yield from self.try_centers(centers)) > min_gain:
                centers = centers + _OVERRELAXATION * (self.means - centers)
                continue
            if is_plain_step:
                labels = yield from exchange_points(
                    self._problem, requirements, self.labels, self._margins, self.means, min_gain
                )
                if labels is None or (yield from self.try_labels(labels)) <= 0.0:
                    return
            centers = self.means


class AssignmentHandler(ConstraintHandler):
    """Derives the search from `solve_assignment`, which must satisfy all ``requirements``."""

    requirements: Requirements

    @cached_property
    def coloring(self) -> Coloring:
        return Coloring(self.problem, self.requirements)

    def solve_assignment(
        self, centers: Array, start: Array | None, is_exact: bool = False
    ) -> WorkGenerator[Assignment]:
        """Cheap labels for ``centers``, which are infeasible only if a heuristic has failed.

        ``start`` are feasible labels. With ``is_exact``, no polynomial step is approximated.
        """
        raise NotImplementedError

    def refine_centers(
        self, centers: Array, tolerance: float, work_limit: float
    ) -> WorkGenerator[Array]:
        """A better start for a descent, if that takes much less work."""
        yield from ()
        return centers

    def assign_points(self, centers: Array, start: Array | None = None) -> Array:
        def compute_cost(labels: Array) -> float:
            differences = subtract_centers(self.problem.points, centers, labels)
            return float(self.problem.weights @ (differences**2).sum(axis=1))

        requirements, k = self.requirements, len(centers)
        if start is not None and not requirements.are_satisfied(start, k):
            start = None
        labels = np.zeros(self.problem.n_points, dtype=np.int64)
        if k > 1:
            labels = run_to_completion(self.solve_assignment(centers, start, is_exact=True)).labels
        if requirements.are_satisfied(labels, k):
            return labels if start is None else min(labels, start, key=compute_cost)
        if start is not None:
            return start
        return self.assign_points(centers, find_feasible_labels(requirements, k, labels))

    def run_local_search(
        self, centers: Array, tolerance: float = 1e-7, work_limit: float = math.inf
    ) -> WorkGenerator[tuple[Array, Array, float]]:
        """The cost is infinite if the first assignment fails."""
        descent = Descent(self, centers)
        yield from descent.try_centers(
            (yield from self.refine_centers(centers, tolerance, work_limit))
        )
        yield from run_with_work_limit(descent.run_iterations(tolerance), work_limit)
        return descent.labels, descent.means, descent.cost

    def find_first_labels(self, labels: Array, work_limit: float, deadline: float) -> Array:
        centers, k = self.problem.compute_centroids(labels)[0], self.problem.n_clusters
        descent = Descent(self, centers)

        def run_descent() -> ProgressIterator:
            yield from descent.try_labels(labels)
            if 1 < k < len(labels) and descent.cost == math.inf:
                steps = self.refine_centers(centers, _FIRST_TOLERANCE, work_limit)
                yield from descent.try_centers((yield from steps))
            if descent.cost == math.inf and len(labels) <= enumeration.MAX_POINTS:
                yield from descent.try_labels(find_optimal_labels(self.problem))
            if descent.cost == math.inf:
                attempt = descent.labels
                yield from descent.try_labels(find_feasible_labels(self.requirements, k, attempt))
            if descent.cost == math.inf:  # the integer sizes are too coarse for the limits
                raise NoFeasibleLabelsError(k, False, labels[:0])
            if 1 < k < len(labels) and k <= self.max_descent_clusters:
                yield from run_with_work_limit(descent.run_iterations(_FIRST_TOLERANCE), work_limit)

        for _ in run_descent():
            if descent.cost < math.inf and read_clock() > deadline:
                break
        return descent.labels
