"""The handler of each kind of constraint."""

from ...problems.kmeans.link_constraint import CannotLinkConstraint
from ...problems.kmeans.problem import KMeansProblem
from ...problems.kmeans.size_constraint import SizeConstraint
from .constraint_handler import ConstraintHandler
from .link_constraint.handler import CannotLinkHandler
from .size_constraint.handler import SizeHandler

HANDLER_TYPES: dict[type, type[ConstraintHandler]] = {
    CannotLinkConstraint: CannotLinkHandler,
    SizeConstraint: SizeHandler,
}


def create_handlers(problem: KMeansProblem) -> list[ConstraintHandler]:
    """One for each constraint. Their cut pools and branchings combine."""
    return [HANDLER_TYPES[type(constraint)](problem) for constraint in problem.constraints]


def get_handler_type(problem: KMeansProblem) -> type[ConstraintHandler]:
    """The handler for the steps that do not combine: that of the last constraint, if any."""
    return (
        HANDLER_TYPES[type(problem.constraints[-1])] if problem.constraints else ConstraintHandler
    )


def create_handler(problem: KMeansProblem) -> ConstraintHandler:
    return get_handler_type(problem)(problem)
