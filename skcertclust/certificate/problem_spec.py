"""The specification of a problem: all of its parameters except the data."""

from dataclasses import dataclass, field
from typing import Any, Self

from ..problems.base import OriginalProblem
from ..problems.kmeans.size_limits import SizeLimits
from .proof import FrozenRecord


@dataclass(frozen=True, eq=False, repr=False)
class ProblemSpec(FrozenRecord):
    """The number of columns of the data, and their names. Each is None if it is not known."""

    n_features: int | None = field(default=None, kw_only=True)
    feature_names: tuple[str, ...] | None = field(default=None, kw_only=True)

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
