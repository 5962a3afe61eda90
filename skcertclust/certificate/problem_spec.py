"""The specification of a problem: its parameters except the data, and its claims."""

from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from .._utils.typing import Array
from ..problems.base import OriginalProblem
from ..problems.column_names import match_columns
from ..problems.lazy_arrays import load_into_memory
from .checker import Checker
from .field_validation import check_condition, check_integer, check_type
from .proof import CheckResult, FrozenRecord, Proof


class RootResult(NamedTuple):
    """The check of an outermost proof, with its ``bound`` in the user's units.

    Each of ``subproblems`` holds sample indices, their problem, and the result after its presolve.
    """

    bound: float
    subproblems: Sequence[tuple[Array | slice, Any, CheckResult]]
    unique_optimum: Array | None = None  # labels (n_points,), if unique for the samples too


class ProblemSpec(FrozenRecord):
    """The number of columns of the data, and their names. Each is None if it is not known."""

    n_features: int | None = field(default=None, kw_only=True)
    feature_names: tuple[str, ...] | None = field(default=None, kw_only=True)

    # Only for the repr. A certificate sets it from its labels, so it is not a stored field.
    n_labels = 0

    def __repr__(self) -> str:
        problem = self.describe_problem()
        problem = ", ".join(filter(None, (problem, self.describe_constraints())))
        return f"{problem}. {self.describe_objective()}"

    def _describe_shape(self, n_rows: int) -> str:
        columns = f" and {self.n_features:,} column" if self.n_features else ""
        return f"{n_rows:,} rows{columns}" + "s" * (self.n_features not in (None, 1))

    def validate_columns(self) -> None:
        if self.n_features is not None:
            check_integer(self.n_features, 1, 2**63, "n_features")
        if self.feature_names is not None:
            for name in check_type(self.feature_names, tuple, "feature_names"):
                check_type(name, str, "each of feature_names")

    def read_data(self, X: Any, n_labels: int) -> Any:
        """``X`` with its columns in the certified order. It must have the certified shape."""
        X = match_columns(load_into_memory(X, "X"), self.feature_names, "X")
        return self._check_shape(X, n_labels)

    def _check_shape(self, X: Any, n_samples: int) -> Any:
        """A Dask array's unknown length is NaN, which passes."""
        shape = X.shape if hasattr(X, "shape") else np.shape(X)  # which fails on some lazy arrays
        axes = zip(shape, (n_samples, self.n_features), ("rows", "columns"))
        for actual, expected, axis in axes:
            if expected is not None:
                message = f"certified {expected:,} {axis}, got {actual:,}"
                check_condition(not abs(actual - expected) > 0, message)
        return X

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalProblem:
        """Build the problem that this specification defines for ``X`` and ``sample_weight``."""
        raise NotImplementedError

    def drop_presolve(self) -> Self:
        """A specification of the same problem, without the fields that only `verify` needs."""
        return replace(self, feature_names=None)

    def describe_problem(self) -> str:
        """A phrase that names the problem, its size and its parameters."""
        raise NotImplementedError

    def describe_objective(self) -> str:
        """A sentence that defines the cost. The default is that of k-means."""
        return "The cost is the weighted sum of squared distances to the cluster centers."

    def describe_constraints(self) -> str:
        """A phrase that restricts the word "clustering", or an empty one."""
        return ""

    def read_constraints(self, n_samples: int) -> tuple[Any, ...]:
        """The validated constraints on the samples, as `build_problem` passes them on."""
        return ()

    def is_partition_cost(self, gap: float) -> bool:
        """Whether an objective with this gap can be the cost of an optimal partition."""
        return True

    @staticmethod
    def check_root_proof(proof: Proof, original: Any, checker: Checker) -> RootResult:
        result = checker.check_proof(proof, original.problem)
        return RootResult(
            original.postsolve_bound(result.bound, checker.safety_factor),
            [(slice(None), original, result)],
            result.unique_optimum if original.preserves_uniqueness() else None,
        )

    def is_unique_optimum(self, root: RootResult, original: Any, labels: Array) -> bool:
        optimum = root.unique_optimum
        return optimum is not None and original.is_certified_clustering(optimum, labels)

    def compute_proven_mask(
        self, root: RootResult, original: Any, labels: Array, gap_tol: float, safety_factor: float
    ) -> Array | None:
        """`Certificate.proven`, or None if the problem has no independent components."""
        return None

    def compute_modularity_bounds(
        self, original: Any, labels: Array, lower_bound: float
    ) -> tuple[float, float] | None:
        return None
