"""CertifiedKMeans and certify_kmeans on Dask arrays."""

import math
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate import Certificate
from ...certificate.chunked.spec import ChunkedKMeansSpec
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem
from ...problems.chunked.samples import ChunkedSamples, load_chunk
from ...solvers.chunked.dask_config import count_concurrent_tasks, count_parts
from ...solvers.chunked.search import run_lloyd_passes, search_coreset
from ...solvers.chunked.solve import PartsPlan, check_proof_size, solve_chunked
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ..base import FitPlan
from ..label_encoding import encode_labels
from ..warm_start import check_previous_proof
from . import prediction
from .centers import order_centers
from .initialization import InitialSearch
from .input import check_centers, check_sample_count, warn_if_too_few_points

_NO_LABELS = np.empty(0, dtype=np.int8)


def check_array(X: Any) -> Any:
    from ...problems.chunked.dask_samples import check_dask_array  # Dask is optional

    return check_dask_array(X)


def _open_samples(X: Any, sample_weight: Any) -> ChunkedSamples:
    from ...problems.chunked.dask_samples import DaskSamples

    return DaskSamples(X, sample_weight)


def check_no_size_limits(size_min: Any, size_max: Any) -> None:
    if size_min is not None or size_max is not None:
        raise ValueError(
            f"size_min={size_min} and size_max={size_max} need X in memory, got a Dask array. "
            "Pass X.compute(), or no size limits."
        )


def _plan_parts(
    samples: ChunkedSamples, options: SolverOptions, keeps_proofs: bool, may_move_centers: bool
) -> PartsPlan:
    has_parts = options.method != "closed-form" and options.budget.effort != 0
    n_parts = count_parts(samples.n_samples, samples.n_features) if has_parts else 0
    if keeps_proofs:
        check_proof_size(samples.n_samples, samples.n_features, n_parts)
    return PartsPlan(n_parts, count_concurrent_tasks(), keeps_proofs, may_move_centers)


def plan_fit(
    estimator: Any,
    X: Any,
    sample_weight: Any,
    options: SolverOptions,
    rng: np.random.Generator,
) -> FitPlan:
    """Find the centers. ``estimator`` is the copy that the fit may change."""
    check_no_size_limits(estimator.size_min, estimator.size_max)
    samples, k = _open_samples(X, sample_weight), int(estimator.n_clusters)
    check_sample_count(samples.n_samples, k)
    plan = _plan_parts(samples, options, estimator.store_proof, may_move_centers=True)
    vars(estimator).pop("feature_names_in_", None)
    search = InitialSearch.from_estimator(estimator, X)
    problem, reference = ChunkedKMeansProblem(samples, k), search.centers
    coreset = search_coreset(problem, search.find_labels, options.budget, int(rng.integers(2**31)))
    warn_if_too_few_points(coreset.n_distinct_rows, k, stacklevel=6)
    centers = run_lloyd_passes(problem, coreset.centers, options.budget)
    original = OriginalChunkedProblem(problem, centers)

    previous = estimator._get_previous_certificate()
    if previous and search.is_warm and reference is not None:
        centers = min(reference, centers, key=lambda rows: problem.sum_clusters(rows).cost)
        if math.isclose(previous.trivial_cost, original.compute_trivial_cost()):
            options.context.previous_proof = check_previous_proof(previous, original)

    def build_attributes(result: SolveResult) -> dict[str, Any]:
        objective = problem.sum_clusters(result.state.incumbent).cost
        final_centers = order_centers(result.state.incumbent, reference)
        spec = ChunkedKMeansSpec(problem.n_points, k, final_centers, n_features=samples.n_features)
        # is_unique compares a proof's centers with those of the problem that it was checked on.
        final, checked = OriginalChunkedProblem(problem, final_centers), result.previous_proof
        checked = checked._replace(original=final) if checked else None
        result = replace(result, original=final, previous_proof=checked)
        certificate = result.build_certificate(spec, _NO_LABELS, objective, is_incumbent=True)
        return {
            "certificate_": certificate,
            "cluster_centers_": final_centers,
            "labels_": predict(X, final_centers),
            "inertia_": objective,
            "n_iter_": coreset.n_iter,
            "n_features_in_": samples.n_features,
            "_n_features_out": k,
        }

    return FitPlan(
        partial(solve_chunked, original, options, rng, centers, plan, coreset),
        build_attributes,
    )


def certify_clustering(
    X: Any,
    labels: Any,
    centers: Any,
    sample_weight: Any,
    options: SolverOptions,
    rng: np.random.Generator,
    store_proof: bool,
) -> Certificate:
    samples = _open_samples(X, sample_weight)
    plan = _plan_parts(samples, options, store_proof, may_move_centers=False)
    if centers is None:
        labels = downcast_integers(encode_labels(labels, samples.n_samples))
        problem = ChunkedKMeansProblem(samples, int(labels.max()) + 1)
        start, objective = problem.compute_means(labels)
    else:
        start = centers = check_centers(centers, "centers", samples.n_features)
        check_sample_count(samples.n_samples, len(centers))
        problem, labels = ChunkedKMeansProblem(samples, len(centers)), _NO_LABELS
        problem.compute_cost(centers)  # refuses an overflow before the search
        objective = problem.sum_clusters(centers).cost
    search = InitialSearch({"init": None, "n_init": 1}, start, is_warm=True)
    coreset = search_coreset(problem, search.find_labels, options.budget, int(rng.integers(2**31)))
    original = OriginalChunkedProblem(problem, centers)
    result = solve_chunked(original, options, rng, start, plan, coreset)
    spec = ChunkedKMeansSpec(
        problem.n_points, problem.n_clusters, centers, n_features=samples.n_features
    )
    return result.build_certificate(spec, labels, objective, is_incumbent=True)


def _predict_block(centers: Array, block: Array) -> Array:
    if not len(block):
        return np.empty(0, np.int32)
    return prediction.predict(load_chunk(block, None).X, centers)


def _transform_block(centers: Array, dtype: type, block: Array) -> Array:
    if not len(block):
        return np.empty((0, len(centers)), dtype)
    return prediction.transform(load_chunk(block, None).X, centers).astype(dtype, copy=False)


def predict(X: Any, centers: Array) -> Any:
    """Lazy, so the graph takes a copy of ``centers``, which the caller may change."""
    function = partial(_predict_block, centers.copy())
    return check_array(X).map_blocks(function, drop_axis=1, meta=np.empty(0, np.int32))


def transform(X: Any, centers: Array) -> Any:
    dtype, X = np.float32 if X.dtype == np.float32 else np.float64, check_array(X)
    function = partial(_transform_block, centers.copy(), dtype)
    return X.map_blocks(
        function, chunks=(X.chunks[0], (len(centers),)), meta=np.empty((0, 0), dtype)
    )


def compute_inertia(X: Any, sample_weight: Any, centers: Array) -> float:
    problem = ChunkedKMeansProblem(_open_samples(X, sample_weight), len(centers))
    return problem.sum_clusters(centers).cost
