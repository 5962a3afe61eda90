"""The assignment step under a size constraint, and under any cannot-links of the same problem."""

import math
from typing import Self

import numpy as np

from ...._utils.typing import Array
from ....certificate.kmeans.size_proofs import get_size_constraint
from ....problems.kmeans.problem import KMeansProblem
from ....problems.kmeans.size_constraint import SizeConstraint, SizeLimits
from ...progress import WorkGenerator
from ..assignment.descent import Assignment, AssignmentHandler
from ..assignment.repair import repair_labels
from ..assignment.requirements import Requirements, build_conflict_graph
from .bisection import split_evenly
from .transportation import Transportation, TransportationProblem, solve_transportation

# A sample is every _SAMPLE_STRIDE-th point, if that leaves _MIN_SAMPLE_SIZE for each cluster.
_SAMPLE_STRIDE, _MIN_SAMPLE_SIZE = 6, 100

# Bisection replaces KMeans from this many clusters, if a limit is within this factor of the mean.
_MIN_BISECTED_CLUSTERS, _MAX_BISECTED_RATIO = 33, 1.3


def _build_requirements(problem: KMeansProblem, constraint: SizeConstraint) -> Requirements:
    """Sizes as small integers. Rounding them moves a load by far less than the tolerance."""
    sizes, limits = problem.weights / constraint.unit_weight, constraint.declared_limits
    total = float(sizes.sum())
    scale = 2.0**62 / (problem.n_clusters + 1) / total if constraint.tolerance else 1.0
    low, high = limits.widen(0.5 * constraint.tolerance)
    sizes = np.maximum(np.rint(sizes * scale), 1).astype(np.int64)
    divisor = int(np.gcd.reduce(sizes))
    sizes //= divisor
    low, high = -(-math.ceil(low * scale) // divisor), math.floor(high * scale) // divisor
    return Requirements(
        sizes, max(low, 1), min(high, int(sizes.sum())), build_conflict_graph(problem)
    )


class SizeAssignmentHandler(AssignmentHandler):
    """It keeps the potentials of its last assignment, as the start of the next."""

    relocation_probability = 1.0
    max_descent_clusters = 512

    def __init__(self, problem: KMeansProblem):
        super().__init__(problem)
        self.constraint = get_size_constraint(problem)
        self.requirements = _build_requirements(problem, self.constraint)
        self._previous: Transportation | None = None

    def derive_constraint(
        self, problem: KMeansProblem, indices: Array, scale: float
    ) -> SizeConstraint:
        constraint = self.constraint
        low, high = (limit * scale for limit in constraint.declared_limits)
        limits = SizeLimits(
            *(low, high) if constraint.tolerance else (math.floor(low), math.ceil(high))
        )
        return constraint.from_limits(problem, limits, constraint.unit_weight, constraint.tolerance)

    def _create_sample_handler(self) -> Self | None:
        """The handler of a systematic sample, or None if that would be too small."""
        problem = self.problem
        if problem.n_points < _SAMPLE_STRIDE * _MIN_SAMPLE_SIZE * problem.n_clusters:
            return None
        rows = np.arange(0, problem.n_points, _SAMPLE_STRIDE)
        sample = KMeansProblem(problem.points[rows], problem.weights[rows], problem.n_clusters)
        scale = sample.weights.sum() / problem.weights.sum()
        sample.constraints = (self.derive_constraint(sample, rows, scale),)
        return type(self)(sample)

    def refine_centers(
        self, centers: Array, tolerance: float, work_limit: float
    ) -> WorkGenerator[Array]:
        """A descent on a sample gives good centers and potentials."""
        if self._previous is None and (sample := self._create_sample_handler()):
            centers = (yield from sample.run_local_search(centers, tolerance, work_limit / 2))[1]
            self._previous = sample._previous
        return centers

    def create_even_labels(self) -> Array | None:
        problem, (sizes, low, high, _) = self.problem, self.requirements
        k, mean = problem.n_clusters, sizes.sum() / problem.n_clusters
        if k < _MIN_BISECTED_CLUSTERS or min(high / mean, mean / low) > _MAX_BISECTED_RATIO:
            return None
        return split_evenly(problem.points, problem.weights, k)

    def solve_relaxation(
        self, centers: Array, start: Array | None = None, is_exact: bool = True
    ) -> WorkGenerator[Transportation]:
        """The assignment without cannot-links, and with points that may be split."""
        (sizes, low, high, _), k = self.requirements, len(centers)
        if self._previous is None and (sample := self._create_sample_handler()):
            self._previous = yield from sample.solve_relaxation(centers, None, is_exact)
        total = int(sizes.sum())  # a sample or a branch may have no solution within the limits
        lows, highs = np.full(k, min(low, total // k)), np.full(k, max(high, -(-total // k)))
        problem = TransportationProblem(self.problem.points, sizes, lows, highs)
        self._previous = yield from solve_transportation(
            problem, centers, self._previous, start, is_exact
        )
        return self._previous

    def _reassign_free_points(
        self, centers: Array, relaxed: Transportation, labels: Array
    ) -> WorkGenerator[None]:
        """Update ``labels`` of the points without a link, if those can restore the loads."""
        (sizes, low, high, _), linked = self.requirements, self.coloring.rows
        loads = self.requirements._replace(sizes=sizes[linked]).compute_loads(
            labels[linked], len(centers)
        )
        free = np.delete(np.arange(len(labels)), linked)
        lows, highs = np.maximum(low - loads, 0), high - loads
        if (
            len(free) > len(linked) / 4
            and highs.min() >= 0
            and lows.sum() <= sizes[free].sum() <= highs.sum()
        ):
            problem = TransportationProblem(self.problem.points[free], sizes[free], lows, highs)
            labels[free] = (
                yield from solve_transportation(problem, centers, relaxed, None, False)
            ).labels

    def solve_assignment(
        self, centers: Array, start: Array | None, is_exact: bool = False
    ) -> WorkGenerator[Assignment]:
        relaxed = yield from self.solve_relaxation(centers, start, is_exact)
        labels, potentials, margins = relaxed.labels.copy(), relaxed.potentials, relaxed.margins
        if len(self.requirements.find_conflicted_points(labels)):
            labels[self.coloring.rows] = yield from self.coloring.assign_rows(
                centers, potentials, start
            )
            yield from self._reassign_free_points(centers, relaxed, labels)
        labels = yield from repair_labels(
            self.problem, self.requirements, centers, potentials, labels, margins
        )
        return Assignment(labels, margins)
