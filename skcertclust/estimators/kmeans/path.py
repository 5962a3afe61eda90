"""kmeans_path."""

from collections.abc import Iterable
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.metrics import adjusted_rand_score
from sklearn.utils import Bunch
from sklearn.utils.validation import validate_data

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.lazy_arrays import is_dask_collection
from ...problems.sample_errors import name_samples
from ...solvers.budget import Budget
from ...solvers.kmeans.path import cluster_resample, solve_path
from ...solvers.kmeans.sample_assignment import explain_infeasibility
from ...solvers.kmeans.silhouette import estimate_silhouette
from ...solvers.method import SolverOptions
from ..links import find_sample_ids
from ..param_validation import PATH_CONSTRAINTS, validate_parameters
from .estimator import CertifiedKMeans, build_fitted_attributes
from .in_memory import InMemoryInput
from .input import check_sample_count, warn_if_too_few_points
from .size_parameters import parse_size_parameters

# The stability compares the labels of _EVALUATION_SIZE samples.
_EVALUATION_SIZE = 1000

# Resampling ends once _RESAMPLING_FRACTION of time_limit has elapsed.
_RESAMPLING_FRACTION = 0.25

_NUMERIC_COLUMNS = ("inertia", "lower_bound", "gap", "min_cluster_size", "silhouette", "stability")


def _draw_evaluation_indices(original: OriginalKMeansProblem, rng: np.random.Generator) -> Array:
    """The point index of every sample, or of a random subset if they are many or weighted."""
    has_weight = original.point_of_sample >= 0
    if has_weight.sum() <= _EVALUATION_SIZE and np.ptp(original.weights[has_weight]) == 0.0:
        return np.sort(original.point_of_sample[has_weight])
    weights = original.problem.weights
    return rng.choice(len(weights), _EVALUATION_SIZE, p=weights / weights.sum())


def _compute_stability(labels: Array, resampled: list[Array]) -> float:
    if not resampled or np.ptp(labels) == 0:
        return np.nan
    return float(np.mean([adjusted_rand_score(labels, other) for other in resampled]))


def _cluster_resamples(
    original: OriginalKMeansProblem,
    ks: list[int],
    evaluation_indices: Array,
    seeds: Array,
    options: SolverOptions,
) -> list[list[Array]]:
    """For each resample and each k that it reached, the labels at ``evaluation_indices``."""
    n_draws = int(np.count_nonzero(original.weights))
    time_limit = options.budget.time_limit
    budget = Budget(
        time_limit=time_limit and _RESAMPLING_FRACTION * time_limit,
        start_time=options.budget.start_time,
    )
    # Dask would scatter an array argument, and lose it with its worker.
    cluster_one = partial(
        cluster_resample,
        original.problem,
        bool(original.constraints),
        ks,
        n_draws,
        evaluation_indices,
        budget,
    )
    return Parallel(options.n_jobs, pre_dispatch="n_jobs")(
        delayed(cluster_one)(seed)
        for seed in takewhile(lambda _: budget.remaining_seconds > 0.0, seeds)
    )


def kmeans_path(
    X: Any,
    n_clusters: Iterable[int] = range(1, 11),
    *,
    sample_weight: Any = None,
    size_min: float | None = None,
    size_max: float | None = None,
    must_link: Any = None,
    cannot_link: Any = None,
    n_resamples: int = 10,
    method: str = "auto",
    gap_tol: float = 1e-4,
    effort: float | str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
) -> Bunch:
    """Fit k-means for several k, and bracket the optimal cost at each.

    The centers and proofs at each k warm-start the adjacent values of k.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The rows to cluster.
    n_clusters : iterable of int, default=range(1, 11)
        The values of k.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each row.
    size_min, size_max : int or float, default=None
        As in :class:`CertifiedKMeans`.
    must_link, cannot_link
        As in :meth:`CertifiedKMeans.fit`. All constraints must be feasible at every k, and apply
        to the resamples too.
    n_resamples : int, default=10
        Bootstrap resamples for ``stability``. Each takes one quick search at every k. 0 skips them.
    method, gap_tol, effort, n_jobs, verbose, random_state
        As in :class:`CertifiedKMeans`. ``effort`` is for each k.
    time_limit : float, default=None
        Seconds for the whole call. Resampling ends once a quarter of them are gone. If they do
        not suffice for an initial search at every k, the largest are not reached.

    Returns
    -------
    path : Bunch
        Arrays with one entry for each k, in ascending order, ready for ``pandas.DataFrame``.

        n_clusters
            The values of k.
        is_reached
            False where ``time_limit`` left no time for this k. Its numbers are then NaN, and its
            estimator is None.
        inertia, lower_bound, gap
            The cost of the best clustering found, the proven bound, and their relative gap.
        min_cluster_size
            The number of rows in the smallest cluster, or with ``sample_weight`` its weight.
        silhouette
            The mean silhouette: exact up to 1,000 distinct rows, and estimated beyond. A weight
            above 1 counts as repeated rows.
        stability
            The mean adjusted Rand index, on up to 1,000 rows, between this clustering and those of
            the resamples. Like the silhouette it carries no proof, and is NaN for one cluster.
        estimator
            The fitted :class:`CertifiedKMeans`, with its ``certificate_``.

    Examples
    --------
    >>> from skcertclust import kmeans_path
    >>> path = kmeans_path([[0.0], [1.0], [10.0], [11.0]], [1, 2, 3], random_state=0)
    >>> path.inertia.tolist()
    [101.0, 1.0, 0.5]
    >>> path.estimator[1].labels_.tolist()
    [0, 0, 1, 1]
    """
    shared_params = {
        "size_min": size_min,
        "size_max": size_max,
        "method": method,
        "gap_tol": gap_tol,
        "effort": effort,
        "time_limit": time_limit,
        "n_jobs": n_jobs,
        "verbose": verbose,
        "random_state": random_state,
    }
    n_clusters = list(n_clusters) if np.iterable(n_clusters) else n_clusters
    options, rng = validate_parameters("kmeans_path", PATH_CONSTRAINTS, locals())
    ks = sorted(map(int, n_clusters))
    if is_dask_collection(X):
        raise ValueError(
            "kmeans_path needs X in memory, got a Dask collection. Pass X.compute() or a sample of "
            "it, or fit CertifiedKMeans for each n_clusters."
        )
    data = InMemoryInput(X, sample_weight)
    check_sample_count(data.shape[0], ks[-1])
    links = {"must_link": must_link, "cannot_link": cannot_link}
    with manage_threads(), name_samples(find_sample_ids(X, **links)):
        data.build_problem(ks[0], options, size_min, size_max, **links)
        original = data.original
        parse_size_parameters(size_min, size_max, original.weights, ks[-1])  # or raise
        # A stream of their own, so that the number of resamples does not change the fits.
        sampling_rng = np.random.default_rng(rng.integers(2**31))
        evaluation_indices = _draw_evaluation_indices(original, sampling_rng)
        seeds = sampling_rng.integers(2**31, size=n_resamples)
        resampled = _cluster_resamples(original, ks, evaluation_indices, seeds, options)
        silhouette_rng = sampling_rng.spawn(1)[0]  # independent of n_resamples
        row_weight = np.ldexp(min(original.weights.max(), 1.0), -original.presolve.weight_exponent)
        table = np.full((len(_NUMERIC_COLUMNS), len(ks)), np.nan)
        estimators = np.full(len(ks), None)
        with explain_infeasibility(original):
            solved = solve_path(original, ks, options, rng)
        for index, (data.original, result, n_iter) in enumerate(solved):
            warn_if_too_few_points(original.problem.n_points, ks[index], stacklevel=2)
            model = estimators[index] = CertifiedKMeans(ks[index], **shared_params)
            validate_data(model, X, skip_check_array=True)
            attributes = build_fitted_attributes(data, result)
            model.__dict__.update(attributes, n_iter_=n_iter)
            certificate = attributes["certificate_"]
            labels = original.to_point_labels(model.labels_)
            others = [each[index] for each in resampled if index < len(each)]
            table[:, index] = (
                certificate.objective,
                certificate.lower_bound,
                certificate.gap,
                np.bincount(model.labels_, original.weights, minlength=ks[index]).min(),
                estimate_silhouette(original.problem, labels, row_weight, silhouette_rng),
                _compute_stability(labels[evaluation_indices], others),
            )
    columns = dict(zip(_NUMERIC_COLUMNS, table))
    is_reached = np.arange(len(ks)) < len(solved)
    return Bunch(n_clusters=np.array(ks), is_reached=is_reached, **columns, estimator=estimators)
