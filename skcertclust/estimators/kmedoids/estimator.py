"""CertifiedKMedoids and certify_kmedoids."""

from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from ...certificate import Certificate
from ...problems.correlation.similarity_validation import drop_repeated_names, reorder_columns
from ...problems.kmedoids.original import read_distances
from ...problems.sample_errors import name_samples
from ...problems.sample_validation import check_weights
from ...solvers.kmedoids.solve import solve
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ..alignment import get_sample_index
from ..base import BaseCertifiedEstimator, FitPlan, drop_proof
from ..kmeans.input import warn_if_too_few_points
from ..links import find_sample_ids
from ..param_validation import KMEDOIDS_CONSTRAINTS, validate_parameters
from ..warm_start import check_previous_proof, has_same_data
from .metrics import Metric, TrainingData


def _extract_medoids(data: TrainingData, result: SolveResult) -> Array:
    """The row indices of the incumbent, with duplicates if there are too few distinct rows."""
    original = data.original
    indices = np.sort(original.rows[result.state.incumbent])
    if data.metric.is_exact:
        centers = data.get_centers(indices)
        indices = indices[np.lexsort([indices, *centers[:, centers.any(axis=0)].T[::-1]])]
    others = np.setdiff1d(np.flatnonzero(original.point_of_sample >= 0), indices)
    return np.r_[indices, others[: original.n_clusters - len(indices)]]


def _build_fitted_attributes(data: TrainingData, result: SolveResult) -> dict[str, Any]:
    indices = _extract_medoids(data, result)
    labels = data.assign_samples(indices)
    objective = data.original.compute_objective(indices[labels])
    centers = {} if data.features is None else {"cluster_centers_": data.get_centers(indices)}
    return centers | {
        "certificate_": result.build_certificate(data.spec, indices[labels], objective),
        "medoid_indices_": indices,
        "labels_": labels,
        "inertia_": objective,
        "_n_features_out": len(indices),
    }


class CertifiedKMedoids(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseCertifiedEstimator
):
    """K-medoids clustering for any distance, with a proven bound on how much better any could be.

    It chooses ``n_clusters`` samples, and minimizes the weighted sum of the distances from each
    sample to the nearest of them.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of medoids.
    metric : str or callable, default="euclidean"
        Any metric of :func:`sklearn.metrics.pairwise_distances`, or a function of two rows. With
        ``"precomputed"``, ``X[i, j]`` is the cost of serving i from j, and may be asymmetric.
        ``"euclidean"``, ``"sqeuclidean"``, ``"manhattan"`` and ``"cosine"`` need no square matrix,
        and are certified for the exact distances. Any other is certified for the computed matrix,
        which ``verify`` takes.
    metric_params : dict, default=None
        Keyword arguments for the metric.
    gap_tol : float, default=1e-4
        Stop at this relative gap. With 0, work until nothing improves.
    effort : "auto" or float, default="auto"
        The work budget. 0 runs one search and proves no bound. See :ref:`budget`.
    time_limit : float, default=None
        Seconds for the whole fit. Compilation does not count.
    n_jobs : int, default=None
        Workers that compute the square matrix, for the metrics that need one.
    verbose : int, default=0
        1 shows a progress bar with the gap, the objective and the bound.
    random_state : int, RandomState or None, default=None
        Without ``time_limit``, an int makes the result repeat.
    warm_start : bool, default=False
        On the same problem, `fit` keeps the medoids and the proof that it has, and spends the new
        budget on improving them. On another problem it starts anew.
    store_proof : bool, default=True
        With False, ``certificate_`` keeps its numbers and drops the proof. Its ``verify`` and
        ``save`` then raise an error.

    Attributes
    ----------
    certificate_ : Certificate
        The bound and its proof.
    medoid_indices_ : ndarray of shape (n_clusters,)
        The row number of each medoid.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        The rows of the medoids. Absent with ``"precomputed"``.
    labels_ : ndarray of shape (n_samples,)
        Each sample's nearest medoid, as a position in ``medoid_indices_``.
    inertia_ : float
        The cost of ``labels_``, equal to ``certificate_.objective``.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` has them.

    Examples
    --------
    >>> from skcertclust import CertifiedKMedoids
    >>> model = CertifiedKMedoids(n_clusters=2).fit([[0], [1], [2], [10], [11], [30]])
    >>> model.cluster_centers_.tolist(), model.inertia_, model.certificate_.is_optimal
    ([[2.0], [30.0]], 20.0, True)
    """

    cluster_centers_: Array
    medoid_indices_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        metric: Any = "euclidean",
        metric_params: dict[str, Any] | None = None,
        gap_tol: float = 1e-4,
        effort: float | str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        warm_start: bool = False,
        store_proof: bool = True,
    ):
        self.n_clusters = n_clusters
        self.metric = metric
        self.metric_params = metric_params
        self.gap_tol = gap_tol
        self.effort = effort
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.warm_start = warm_start
        self.store_proof = store_proof

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Self:
        """Choose the medoids, and prove how good they are.

        Ctrl-C sets the attributes from the best result so far, and raises KeyboardInterrupt.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            Rows of features, or precomputed distances.
        y : ignored
            Not used; present for consistency with scikit-learn's API.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 is the same as a repeated sample, and 0 as a dropped one, which cannot be
            a medoid.
        **params : dict
            Metadata for the callbacks that request it, with ``enable_metadata_routing=True``.

        Returns
        -------
        self : CertifiedKMedoids
            The fitted estimator.
        """
        return self._run_fit(KMEDOIDS_CONSTRAINTS, X, y, params, sample_weight=sample_weight)

    def _plan_fit(
        self, X: Any, options: SolverOptions, rng: np.random.Generator, **fit_params: Any
    ) -> FitPlan:
        k, self._metric = int(self.n_clusters), Metric(self.metric, self.metric_params, self.n_jobs)
        data = TrainingData(X, fit_params["sample_weight"], k, self._metric, self)
        original, previous, start = data.original, self._get_previous_certificate(), None
        self._sample_ids = get_sample_index(X) if self._metric.is_precomputed else None
        if hasattr(self, "cluster_centers_") and self._metric.is_precomputed:
            del self.cluster_centers_
        warn_if_too_few_points(original.problem.n_points, k, stacklevel=5)
        if previous and len(self.medoid_indices_) == k and has_same_data(previous, original):
            options.context.previous_proof = check_previous_proof(previous, original)
            start = np.setdiff1d(original.point_of_sample[self.medoid_indices_], -1)
        return FitPlan(
            partial(solve, original, options, rng, start), partial(_build_fitted_attributes, data)
        )

    def transform(self, X: Any) -> Array:
        """The distance from each sample to each medoid.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_new, n_features) or (n_new, n_samples)
            New rows, or with ``"precomputed"`` their distances from the training rows.

        Returns
        -------
        distances : ndarray of shape (n_new, n_clusters)
            In float64.
        """
        return self._compute_distances(X)

    def _compute_distances(self, X: Any) -> Array:
        check_is_fitted(self, "certificate_")
        if not self._metric.is_precomputed:
            X = self._metric.check_features(X, self, reset=False)
            return self._metric.compute_distances(X, self.cluster_centers_)
        X = X if self._sample_ids is None else reorder_columns(X, self._sample_ids)
        distances = read_distances(X)
        validate_data(self, drop_repeated_names(X), reset=False, skip_check_array=True)
        return distances[:, self.medoid_indices_].astype(np.float64)

    def predict(self, X: Any) -> Array:
        """The nearest medoid of each sample. ``X`` is as in `transform`."""
        check_is_fitted(self, "certificate_")
        if self._metric.is_precomputed:
            return self._compute_distances(X).argmin(axis=1)
        X = self._metric.check_features(X, self, reset=False)
        return self._metric.find_nearest(X, self.cluster_centers_)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negated cost of the medoids on these samples. It always prefers more clusters."""
        distances = self._compute_distances(X).min(axis=1)
        return -float(check_weights(sample_weight, len(distances)) @ distances)

    def __sklearn_tags__(self) -> Tags:
        tags, is_precomputed = super().__sklearn_tags__(), self.metric == "precomputed"
        tags.input_tags.pairwise = tags.input_tags.positive_only = is_precomputed
        tags.input_tags.sparse = Metric(self.metric, None, None).is_exact or callable(self.metric)
        tags.input_tags.allow_nan = self.metric == "nan_euclidean"
        return tags


def _check_medoid_indices(values: Any, n_samples: int) -> Array:
    indices = np.asarray(values)
    is_valid = indices.ndim == 1 and indices.dtype.kind in "iu" and len(indices) > 0
    if not (
        is_valid and len(np.unique(indices[(indices >= 0) & (indices < n_samples)])) == len(indices)
    ):
        raise ValueError(
            f"medoid_indices must hold distinct row numbers from 0 to {n_samples - 1}, one for "
            f"each cluster. Got {indices.ravel()[:8].tolist()}..., of shape {indices.shape}."
        )
    return indices.astype(np.int64)


def certify_kmedoids(
    X: Any,
    medoid_indices: Any,
    *,
    metric: Any = "euclidean",
    metric_params: dict[str, Any] | None = None,
    sample_weight: Any = None,
    gap_tol: float = 1e-4,
    effort: float | str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
    store_proof: bool = True,
) -> Certificate:
    """Prove how good some medoids are, wherever they came from.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
        Rows of features, or precomputed distances.
    medoid_indices : array-like of shape (n_clusters,)
        The row numbers of the medoids.
    metric, metric_params
        As in :class:`CertifiedKMedoids`.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.
    gap_tol, effort, time_limit, n_jobs, verbose, random_state, store_proof
        As in :class:`CertifiedKMedoids`.

    Returns
    -------
    certificate : Certificate
        For exactly the given medoids. Its labels are the row numbers of each sample's medoid, so
        ``np.unique(certificate.best_labels)`` gives the best medoids that the solver found.
    """
    options, rng = validate_parameters("certify_kmedoids", KMEDOIDS_CONSTRAINTS, locals())
    with manage_threads(), name_samples(find_sample_ids(X)):
        indices = _check_medoid_indices(medoid_indices, np.shape(X)[0])
        data = TrainingData(X, sample_weight, len(indices), Metric(metric, metric_params, n_jobs))
        result = solve(data.original, options, rng, data.original.find_points(indices))
        labels, best_labels = (
            each[data.assign_samples(each)] for each in (indices, _extract_medoids(data, result))
        )
        objective = data.original.compute_objective(labels)
        certificate = result.build_certificate(data.spec, labels, objective, best_labels)
    return certificate if store_proof else drop_proof(certificate)
