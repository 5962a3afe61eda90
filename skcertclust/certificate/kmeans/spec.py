"""The specification of a k-means problem, and its stored presolve."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._utils.typing import Array
from ...problems.integer_residuals import compute_residuals
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.presolve import Presolve
from ...problems.sample_validation import check_samples, check_weights
from ..field_validation import (
    check_condition,
    check_float_array,
    check_index_array,
    check_integer,
    check_type,
)
from ..problem_spec import ProblemSpec
from ..proof import FrozenRecord

# Centers are unique only if their cost is within MAX_UNIQUE_GAP of that of their clusters' means.
MAX_UNIQUE_GAP = 1e-6

# Beyond the exponent of any float64.
_MAX_EXPONENT = 1100


class StoredPresolve(FrozenRecord, Presolve):
    """A `Presolve` whose fields may come from any file."""

    def validate_fields(self, n_samples: int, n_features: int) -> Presolve:
        return Presolve(
            check_index_array(self.point_of_sample, (n_samples,), n_samples, "points", start=-1),
            check_float_array(self.shift, (n_features,), "shift"),
            check_integer(self.point_exponent, -_MAX_EXPONENT + 1, _MAX_EXPONENT, "point_exponent"),
            check_integer(
                self.weight_exponent, -_MAX_EXPONENT + 1, _MAX_EXPONENT, "weight_exponent"
            ),
            check_type(self.checksum, int, "checksum"),
        )


class KMeansSpec(ProblemSpec):
    """The number of clusters, and the centers if the objective is their cost, not the means'.

    Without ``presolve``, the points are derived from the data, which must then match bit for bit.
    With ``center_columns``, ``centers`` holds only those columns, and the others are 0.
    """

    n_clusters: int
    centers: Array | None
    presolve: StoredPresolve | None = None
    center_columns: Array | None = None

    def _validate_centers(self, k: int, n_features: int) -> Array | None:
        if self.center_columns is None:
            if self.centers is None:
                return None
            return check_float_array(self.centers, (k, n_features), "centers")
        columns = check_index_array(self.center_columns, (None,), n_features, "center_columns")
        check_condition((np.diff(columns) > 0).all(), "center_columns must be strictly ascending")
        values = check_float_array(self.centers, (k, len(columns)), "centers")
        centers = np.zeros((k, n_features))
        centers[:, columns] = values
        return centers

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalKMeansProblem:
        samples = check_samples(X)
        k = check_integer(self.n_clusters, 1, samples.shape[0] + 1, "n_clusters")
        centers, presolve = self._validate_centers(k, samples.shape[1]), None
        if self.presolve is not None:
            stored = check_type(self.presolve, StoredPresolve, "presolve")
            presolve = stored.validate_fields(*samples.shape)
        weights = check_weights(sample_weight, samples.shape[0])
        # Format versions 1 and 2, which have no n_features, rounded the other types.
        residuals = compute_residuals(X, samples, all_types=self.n_features is not None)
        return OriginalKMeansProblem(
            samples,
            weights,
            k,
            centers,
            residuals=residuals,
            presolve=presolve,
            constraints=self.read_constraints(samples.shape[0]),
        )

    def drop_presolve(self) -> Self:
        return replace(super().drop_presolve(), presolve=None)

    def describe_problem(self) -> str:
        return f"k-means of {self._describe_shape(self.n_labels)}, with k = {self.n_clusters}"

    def is_partition_cost(self, gap: float) -> bool:
        return self.centers is None or gap <= MAX_UNIQUE_GAP
