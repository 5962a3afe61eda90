"""The specification of a k-medoids problem."""

from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..._utils.typing import Array
from ...problems.column_names import match_columns
from ...problems.correlation.similarity_validation import reorder_columns
from ...problems.kmedoids.distances import EXACT_METRICS
from ...problems.kmedoids.original import (
    OriginalKMedoidsProblem,
    read_features,
    read_square_distances,
)
from ...problems.lazy_arrays import load_into_memory
from ...problems.sample_validation import check_samples, check_weights
from ..field_validation import check_condition, check_index_array, check_integer, check_type
from ..problem_spec import ProblemSpec


class KMedoidsSpec(ProblemSpec):
    """``metric`` is one of EXACT_METRICS, or "precomputed" for any that is certified as a matrix.

    ``point_rows`` (n_points,) orders the distinct rows of features as the proof does.
    """

    n_clusters: int
    metric: str
    point_rows: Array | None

    def read_data(self, X: Any, n_labels: int) -> Any:
        if check_type(self.metric, str, "metric") not in EXACT_METRICS:
            check_condition(self.metric == "precomputed", f"unknown metric {self.metric!r:.40}")
            X = reorder_columns(load_into_memory(X, "X"))
            check_condition(
                len(set(np.shape(X))) == 1,
                "for this metric, verify takes the square matrix of distances: with X in float64, "
                "pairwise_distances(X, metric=metric), or pairwise_distances(X, X.copy(), metric) "
                "for a callable",
            )
            X = match_columns(X, self.feature_names, "X", is_pairwise=True)
        return super().read_data(X, n_labels)

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalKMedoidsProblem:
        rows = None
        if self.metric in EXACT_METRICS:
            X = read_features(X, check_samples(X))
            rows = check_index_array(self.point_rows, (None,), X.shape[0], "points")
        else:
            X = read_square_distances(X)
        k = check_integer(self.n_clusters, 1, X.shape[0] + 1, "n_clusters")
        weights = check_weights(sample_weight, X.shape[0])
        return OriginalKMedoidsProblem(X, self.metric, weights, k, rows)

    def drop_presolve(self) -> Self:
        return replace(super().drop_presolve(), point_rows=None)

    def describe_problem(self) -> str:
        shape = self._describe_shape(self.n_labels)
        return f"k-medoids of {shape}, with k = {self.n_clusters} and metric {self.metric}"

    def describe_objective(self) -> str:
        return "The cost is the weighted sum of distances to the medoids, which are rows."
