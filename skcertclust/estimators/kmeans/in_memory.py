"""The steps of a k-means fit that depend on where the samples are, for samples in memory.

`DaskInput` has the same interface. A "start" is an incumbent in the solver's own form.
"""

from typing import Any

import numpy as np

from ..._utils.typing import Array
from ...certificate import Certificate
from ...problems.column_names import get_column_names
from ...problems.sample_validation import check_samples
from ...solvers.kmeans.methods import check_kmeans_method
from ...solvers.kmeans.sample_assignment import assign_samples
from ...solvers.kmeans.solve import solve
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ...solvers.state import SolverState
from .centers import compute_final_centers
from .initialization import InitialSearch
from .input import build_kmeans_problem, build_kmeans_spec


class InMemoryInput:
    """``estimator``, if given, records the number of features and their names."""

    def __init__(self, X: Any, sample_weight: Any, estimator: Any = None):
        self._raw_X, self._sample_weight, self.X = X, sample_weight, check_samples(X, estimator)
        self.shape, self.feature_names = self.X.shape, get_column_names(X)

    def build_problem(self, k: int, size_min: Any, size_max: Any, options: SolverOptions) -> None:
        self.original = build_kmeans_problem(
            self._raw_X, self.X, self._sample_weight, k, size_min, size_max
        )
        check_kmeans_method(self.original.problem, options.method)

    def find_start(
        self, search: InitialSearch, options: SolverOptions, rng: np.random.Generator
    ) -> tuple[Array, int, int]:
        """A start, Lloyd's iteration count, and the number of distinct rows."""
        labels, n_iter = search.find_labels(self.original, rng)
        return labels, n_iter, self.original.problem.n_points

    def evaluate_centers(self, centers: Array) -> tuple[Array, float, Array]:
        """The labels that a certificate of ``centers`` holds, their cost, and their start."""
        labels, objective = assign_samples(self.original, centers)
        return labels, objective, self.original.to_point_labels(labels)

    def evaluate_labels(self, labels: Array) -> tuple[Array, float, Array]:
        """As `evaluate_centers`, for the means of ``labels``."""
        return (
            labels,
            self.original.compute_objective(labels),
            self.original.to_point_labels(labels),
        )

    def solve(
        self,
        start: Array,
        options: SolverOptions,
        rng: np.random.Generator,
        n_iter: int | None = None,
    ) -> SolveResult:
        """``n_iter`` is None if the clustering is given."""
        return solve(self.original, options, rng, start, n_iter)

    def extract_centers(
        self, state: SolverState, reference: Array | None
    ) -> tuple[Array, Array, float]:
        """The incumbent's centers, numbered to match any ``reference``, their labels and cost."""
        original = self.original
        centers, order = compute_final_centers(original, state, reference)
        if not original.constraints:
            return centers, *original.assign_samples(centers)
        labels = np.argsort(order).astype(np.int32)[state.incumbent[original.point_of_sample]]
        return centers, labels, original.compute_center_cost(centers, labels)

    def build_certificate(
        self,
        result: SolveResult,
        centers: Array | None,
        labels: Array,
        objective: float,
        is_incumbent: bool,
    ) -> Certificate:
        spec = build_kmeans_spec(self.original, centers)
        incumbent = None if is_incumbent else self.original.to_sample_labels(result.state.incumbent)
        return result.build_certificate(spec, labels, objective, incumbent)

    def get_fitted_labels(self, centers: Array, labels: Array) -> Array:
        return labels
