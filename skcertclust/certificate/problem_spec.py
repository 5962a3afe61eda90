"""The specification of a problem: all of its parameters except the data."""

from typing import Any, Self

from ..problems.base import OriginalProblem
from ..problems.kmeans.size_limits import SizeLimits
from .proof import FrozenRecord


class ProblemSpec(FrozenRecord):
    def build_problem(self, X: Any, sample_weight: Any) -> OriginalProblem:
        """Build the problem that this specification defines for ``X`` and ``sample_weight``."""
        raise NotImplementedError

    def drop_presolve(self) -> Self:
        """A specification of the same problem, without the fields that only a proof needs."""
        return self

    def get_size_limits(self) -> SizeLimits | None:
        """The limits on the number of samples in a cluster, if there are any."""
        return None

    def is_partition_cost(self, gap: float) -> bool:
        """Whether an objective with this gap can be the cost of an optimal partition."""
        return True
