"""The handler of cannot-links. The SDP relaxation reads them from the problem."""

import numpy as np

from ...._utils.typing import Array
from ....problems.kmeans.link_constraint import CannotLinkConstraint
from ....problems.kmeans.problem import KMeansProblem
from ...progress import Progress, WorkGenerator
from ..assignment.descent import Assignment, AssignmentHandler
from ..assignment.repair import repair_labels
from ..assignment.requirements import Requirements, build_conflict_graph
from ..heuristics.hartigan import estimate_assignment_work, find_two_nearest


class CannotLinkHandler(AssignmentHandler):
    relocation_probability = 0.5

    def __init__(self, problem: KMeansProblem):
        super().__init__(problem)
        sizes = np.zeros(problem.n_points, dtype=np.int64)
        self.requirements = Requirements(sizes, 0, 0, build_conflict_graph(problem))

    def derive_constraint(
        self, problem: KMeansProblem, indices: Array, scale: float
    ) -> CannotLinkConstraint:
        """One copy of each point keeps its links."""
        new_indices = np.full(self.problem.n_points, -1)
        new_indices[indices] = np.arange(len(indices))
        pairs = new_indices[self.problem.list_separated_pairs()]
        return CannotLinkConstraint(pairs[(pairs >= 0).all(axis=1)])

    def solve_assignment(
        self, centers: Array, start: Array | None, is_exact: bool = False
    ) -> WorkGenerator[Assignment]:
        problem, potentials = self.problem, np.zeros(len(centers))
        labels, nearest, second_nearest = find_two_nearest(problem, centers)
        yield Progress(estimate_assignment_work(problem, len(centers)))
        margins = second_nearest - nearest
        if len(self.requirements.find_conflicted_points(labels)):
            labels[self.coloring.rows] = yield from self.coloring.assign_rows(
                centers, potentials, start
            )
            labels = yield from repair_labels(
                problem, self.requirements, centers, potentials, labels, margins
            )
        return Assignment(labels, margins)
