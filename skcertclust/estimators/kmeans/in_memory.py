"""The steps of a k-means fit that depend on where the samples are, for samples in memory.

`DaskInput` has the same interface. A "start" is an incumbent in the solver's own form.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._utils.labels import downcast_integers, renumber_labels
from ..._utils.typing import Array
from ...certificate import Certificate
from ...certificate.kmeans.constrained_spec import ConstrainedKMeansSpec
from ...certificate.kmeans.spec import KMeansSpec, StoredPresolve
from ...problems.column_names import get_column_names
from ...problems.integer_residuals import compute_residuals
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.sample_validation import check_samples, check_weights
from ...solvers.kmeans.methods import check_kmeans_method
from ...solvers.kmeans.sample_assignment import assign_samples, label_samples
from ...solvers.kmeans.solve import solve
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ...solvers.state import SolverState
from ..alignment import check_same_index, get_sample_index
from ..links import parse_links
from .centers import compute_final_centers
from .initialization import InitialSearch
from .size_parameters import parse_size_parameters

# Above _MAX_FULL_ENTRIES, centers are stored without their zero columns, if those are the majority.
_MAX_FULL_ENTRIES = 2**22


class InMemoryInput:
    """``estimator``, if given, records the number of features and their names."""

    def __init__(self, X: Any, sample_weight: Any, estimator: Any = None):
        self._raw_X, self._sample_weight, self.X = X, sample_weight, check_samples(X, estimator)
        self.shape, self.feature_names = self.X.shape, get_column_names(X)

    def build_problem(
        self, k: int, options: SolverOptions, size_min: Any, size_max: Any, **links: Any
    ) -> None:
        """``links`` are ``must_link`` and ``cannot_link``."""
        X, n_samples = self.X, self.shape[0]
        check_same_index(self._sample_weight, self._raw_X, "sample_weight")
        weights = check_weights(self._sample_weight, n_samples)
        fields = parse_size_parameters(size_min, size_max, weights, k)
        fields |= parse_links(n_samples, get_sample_index(self._raw_X), **links)
        spec_type = ConstrainedKMeansSpec if fields else KMeansSpec
        self._spec = spec_type(
            k, None, n_features=self.shape[1], feature_names=self.feature_names, **fields
        )
        residuals = compute_residuals(self._raw_X, X, all_types=True)
        self.original = OriginalKMeansProblem(
            X, weights, k, residuals=residuals, constraints=self._spec.read_constraints(n_samples)
        )
        check_kmeans_method(self.original.problem, options.method)

    def find_start(
        self, search: InitialSearch, options: SolverOptions, rng: np.random.Generator
    ) -> tuple[Array, int, int]:
        """A start, Lloyd's iteration count, and the number of distinct rows."""
        labels, n_iter = search.find_labels(self.original, rng, options.budget.clock_deadline)
        return labels, n_iter, self.original.problem.n_points

    def evaluate_centers(
        self, centers: Array, previous_labels: Array | None = None
    ) -> tuple[Array, float, Array]:
        """The labels that a certificate of ``centers`` holds, their cost, and their start."""
        labels, objective = assign_samples(self.original, centers, previous_labels)
        return labels, objective, self.original.to_point_labels(labels)

    def evaluate_labels(self, labels: Array) -> tuple[Array, float, Array]:
        """As `evaluate_centers`, for the means of ``labels``."""
        objective = self.original.compute_objective(labels)
        return labels, objective, self.original.to_point_labels(labels)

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
        new_labels = np.unique(order, return_index=True)[1]  # an empty cluster repeats a center
        labels = label_samples(original, new_labels[renumber_labels(state.incumbent)], centers)
        return centers, labels, original.compute_center_cost(centers, labels)

    def build_certificate(
        self,
        result: SolveResult,
        centers: Array | None,
        labels: Array,
        objective: float,
        is_incumbent: bool,
    ) -> Certificate:
        original, columns = self.original, None
        original.check_labels(labels)
        stored: dict[str, Any] = {
            "point_of_sample": downcast_integers(original.presolve.point_of_sample)
        }
        presolve = StoredPresolve(**vars(original.presolve) | stored)
        if centers is not None and centers.size > _MAX_FULL_ENTRIES:
            used = np.flatnonzero(centers.any(axis=0))
            if 2 * len(used) < centers.shape[1]:
                centers, columns = centers[:, used], used
        spec = replace(
            self._spec,
            n_clusters=original.problem.n_clusters,
            centers=centers,
            presolve=presolve,
            center_columns=columns,
        )
        incumbent = None if is_incumbent else original.to_sample_labels(result.state.incumbent)
        return result.build_certificate(spec, labels, objective, incumbent)

    def get_fitted_labels(self, centers: Array, labels: Array) -> Array:
        return labels
