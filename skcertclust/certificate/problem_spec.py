"""The specification of a problem: all of its parameters except the data."""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np

from ..problems.base import OriginalProblem
from ..problems.column_names import get_column_names, match_columns
from ..problems.lazy_arrays import load_into_memory
from .field_validation import check_condition, check_integer, check_type
from .proof import FrozenRecord


class ProblemSpec(FrozenRecord):
    """The number of columns of the data, and their names. Each is None if it is not known."""

    n_features: int | None = field(default=None, kw_only=True)
    feature_names: tuple[str, ...] | None = field(default=None, kw_only=True)

    def record_columns(self, X: Any) -> Self:
        """A copy that holds the number of columns of ``X``, and any names."""
        return replace(self, n_features=np.shape(X)[1], feature_names=get_column_names(X))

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
        shape = (
            X.shape if hasattr(X, "shape") else np.shape(X)
        )  # np.shape fails on some lazy arrays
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

    def describe_constraints(self) -> str:
        """A phrase that restricts the word "clustering", or an empty one."""
        return ""

    def read_constraints(self) -> tuple[Any, ...]:
        """The validated constraints on the samples, as `build_problem` passes them on."""
        return ()

    def is_partition_cost(self, gap: float) -> bool:
        """Whether an objective with this gap can be the cost of an optimal partition."""
        return True
