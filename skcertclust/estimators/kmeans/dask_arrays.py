"""The steps of a k-means fit that depend on where the samples are, for a Dask array."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate import Certificate
from ...certificate.chunked.spec import ChunkedKMeansSpec
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem
from ...problems.chunked.samples import load_chunk
from ...solvers.chunked.search import CoresetResult, run_lloyd_passes, search_coreset
from ...solvers.chunked.solve import check_proof_size, solve_chunked
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ...solvers.state import SolverState
from . import prediction
from .centers import order_centers
from .initialization import InitialSearch


def check_array(X: Any) -> Any:
    from ...problems.chunked.dask_samples import check_dask_array  # Dask is optional

    return check_dask_array(X)


class DaskInput:
    """As `InMemoryInput`. A start is centers, and a certificate of centers holds no labels."""

    feature_names = None

    def __init__(self, X: Any, sample_weight: Any, estimator: Any = None):
        from ...problems.chunked.dask_samples import DaskSamples  # Dask is optional

        self.X, self._samples = X, DaskSamples(X, sample_weight)
        self.shape = self._samples.n_samples, self._samples.n_features
        self._coreset: CoresetResult | None = None
        if estimator is not None:
            vars(estimator).pop("feature_names_in_", None)
            estimator.n_features_in_ = self.shape[1]

    def build_problem(self, k: int, options: SolverOptions, **constraints: Any) -> None:
        if names := [name for name, value in constraints.items() if value is not None]:
            raise ValueError(
                f"The constraints {names} need X in memory, got a Dask array. Pass X.compute(), "
                "or no constraints."
            )
        check_proof_size(*self.shape, options)
        self.original = OriginalChunkedProblem(ChunkedKMeansProblem(self._samples, k), None)

    def _search_coreset(
        self, search: InitialSearch, options: SolverOptions, rng: np.random.Generator
    ) -> CoresetResult:
        seed = int(rng.integers(2**31))
        return search_coreset(self.original.problem, search.find_labels, options.budget, seed)

    def find_start(
        self, search: InitialSearch, options: SolverOptions, rng: np.random.Generator
    ) -> tuple[Array, int, int]:
        self._coreset = coreset = self._search_coreset(search, options, rng)
        centers = run_lloyd_passes(self.original.problem, coreset.centers, options.budget)
        return centers, coreset.n_iter, coreset.n_distinct_rows

    def evaluate_centers(
        self, centers: Array, previous_labels: Array | None = None
    ) -> tuple[Array, float, Array]:
        self.original.problem.compute_cost(centers)  # refuses an overflow
        return np.empty(0, np.int8), self.original.problem.sum_clusters(centers).cost, centers

    def evaluate_labels(self, labels: Array) -> tuple[Array, float, Array]:
        means, objective = self.original.problem.compute_means(labels := downcast_integers(labels))
        return labels, objective, means

    def solve(
        self,
        start: Array,
        options: SolverOptions,
        rng: np.random.Generator,
        n_iter: int | None = None,
    ) -> SolveResult:
        search = InitialSearch({"init": None, "n_init": 1}, start, is_warm=True)
        coreset = self._coreset or self._search_coreset(search, options, rng)
        return solve_chunked(self.original, options, rng, start, coreset, n_iter is not None)

    def extract_centers(
        self, state: SolverState, reference: Array | None
    ) -> tuple[Array, Array, float]:
        labels, objective, _ = self.evaluate_centers(state.incumbent)
        return order_centers(state.incumbent, reference), labels, objective

    def build_certificate(
        self,
        result: SolveResult,
        centers: Array | None,
        labels: Array,
        objective: float,
        is_incumbent: bool,
    ) -> Certificate:
        """No better labels are sought, since the client would have to hold them."""
        (n_samples, n_features), self.original.centers = self.shape, centers
        spec = ChunkedKMeansSpec(
            n_samples, self.original.problem.n_clusters, centers, n_features=n_features
        )
        return result.build_certificate(spec, labels, objective)

    def get_fitted_labels(self, centers: Array, labels: Array) -> Any:
        return predict(self.X, centers)


def _apply_to_block(
    function: Callable[..., Array], centers: Array, empty: Array, block: Array
) -> Array:
    """``empty`` is the result for a block of no rows, and gives the dtype of all results."""
    result = function(load_chunk(block, None).X, centers) if len(block) else empty
    return result.astype(empty.dtype, copy=False)


def predict(X: Any, centers: Array) -> Any:
    """Lazy, so the graph takes a copy of ``centers``, which the caller may change."""
    empty = np.empty(0, np.int32)
    function = partial(_apply_to_block, prediction.predict, centers.copy(), empty)
    return check_array(X).map_blocks(function, drop_axis=1, meta=empty)


def transform(X: Any, centers: Array) -> Any:
    empty = np.empty((0, len(centers)), np.float32 if X.dtype == np.float32 else np.float64)
    function = partial(_apply_to_block, prediction.transform, centers.copy(), empty)
    X = check_array(X)
    return X.map_blocks(function, chunks=(X.chunks[0], (len(centers),)), meta=empty)


def compute_inertia(X: Any, sample_weight: Any, centers: Array) -> float:
    from ...problems.chunked.dask_samples import DaskSamples

    problem = ChunkedKMeansProblem(DaskSamples(X, sample_weight), len(centers))
    return problem.sum_clusters(centers).cost
