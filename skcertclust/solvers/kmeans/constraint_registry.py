"""The handler of each kind of constraint."""

from ...problems.kmeans.problem import KMeansProblem
from ...problems.kmeans.size_constraint import SizeConstraint
from .constraint_handler import ConstraintHandler
from .size_constraint.handler import SizeHandler

HANDLER_TYPES: dict[type, type[ConstraintHandler]] = {SizeConstraint: SizeHandler}


def create_handlers(problem: KMeansProblem) -> list[ConstraintHandler]:
    """One for each constraint. Their cut pools and branchings combine."""
    return [HANDLER_TYPES[type(constraint)](problem) for constraint in problem.constraints]


def create_handler(problem: KMeansProblem) -> ConstraintHandler:
    """The handler for the steps that do not combine: that of the last constraint, if any."""
    return create_handlers(problem)[-1] if problem.constraints else ConstraintHandler(problem)
