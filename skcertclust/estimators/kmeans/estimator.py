"""CertifiedKMeans."""

import math
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, ClusterMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from ..._utils.typing import Array, Matrix
from ...problems.distances import compute_assignment_cost
from ...problems.lazy_arrays import is_dask_collection
from ...problems.sample_validation import check_samples, check_weights
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ..base import BaseCertifiedEstimator, FitPlan
from ..param_validation import KMEANS_CONSTRAINTS
from ..warm_start import check_previous_proof, has_same_data
from . import dask_arrays, prediction
from .dask_arrays import DaskInput
from .in_memory import InMemoryInput
from .initialization import InitialSearch, get_fitted_names
from .input import check_sample_count, warn_if_too_few_points


def open_input(X: Any, sample_weight: Any, estimator: Any = None) -> InMemoryInput | DaskInput:
    return (DaskInput if is_dask_collection(X) else InMemoryInput)(X, sample_weight, estimator)


def build_fitted_attributes(
    data: InMemoryInput | DaskInput,
    result: SolveResult,
    reference: Array | None = None,
    previous_labels: Array | None = None,
) -> dict[str, Any]:
    """Clusters are numbered to match the centers ``reference``, if given.

    With ``previous_labels``, those are the previous fit's, and stay unless the new ones cost less.
    """
    centers, labels, objective = data.extract_centers(result.state, reference)
    if previous_labels is not None and reference is not None:
        previous_labels, previous_objective, _ = data.evaluate_centers(reference, previous_labels)
        if previous_objective < objective:  # by rounding
            centers, labels, objective = reference.copy(), previous_labels, previous_objective
    return {
        "certificate_": data.build_certificate(result, centers, labels, objective, True),
        "cluster_centers_": centers,
        "labels_": data.get_fitted_labels(centers, labels),
        "inertia_": objective,
        "_n_features_out": len(centers),
    }


class CertifiedKMeans(
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, ClusterMixin, BaseCertifiedEstimator
):
    """K-means clustering, with a proven bound on how much better any clustering could be.

    It replaces :class:`sklearn.cluster.KMeans`, whose parameters govern the initial search.
    Single-point moves, center swaps and the proofs then find better clusterings.

    Parameters
    ----------
    n_clusters : int, default=8
        The number of clusters.
    size_min, size_max : int or float, default=None
        Limits on the number of samples in every cluster, or with ``sample_weight`` on their total
        weight. A float up to 1 is a fraction of the total. Numbers of samples are then rounded down
        for ``size_min`` and up for ``size_max``. The certificate holds among the clusterings that
        satisfy the limits.
    init : {"k-means++", "random"}, callable or array-like, default="k-means++"
        As in KMeans. With an array, the final centers are numbered to match it.
    n_init : "auto" or int, default="auto"
        Runs of the initial search, as in KMeans.
    max_iter : int, default=300
        Iterations in each run of the initial search.
    tol : float, default=1e-4
        The tolerance of the initial search.
    verbose : int, default=0
        1 shows a progress bar with the gap, the objective and the bound.
    random_state : int, RandomState or None, default=None
        Without ``time_limit``, an int makes the result repeat.
    copy_x : bool, default=True
        Accepted as in KMeans. ``X`` is never changed.
    algorithm : {"lloyd", "elkan"}, default="lloyd"
        The algorithm of the initial search.
    method : str, default="auto"
        ``"auto"`` picks and combines proofs. ``"closed-form"``, ``"prices"``, ``"sdp"``,
        ``"cvxpy"``, ``"factored"`` and ``"batches"`` force one.
    gap_tol : float, default=1e-4
        Stop at this relative gap. With 0, work until nothing improves.
    effort : "auto" or float, default="auto"
        The work budget. 0 runs one search and the one-pass bounds, and 1 takes some seconds.
        ``"auto"`` spends work while it pays, or all of any ``time_limit``. See :ref:`budget`.
    time_limit : float, default=None
        Seconds for the whole fit. The work of ``effort=0`` may overrun it, and compilation does
        not count.
    n_jobs : int, default=None
        joblib workers for the batches of a bound. None uses threads, as KMeans does.
    warm_start : bool, default=False
        On the same data, `fit` keeps the clustering and the proof that it has, and spends the new
        budget on improving them. On other data it starts from the previous centers in place of
        ``init``, and keeps the cluster numbers. A DataFrame's columns are matched by name. With
        another ``n_clusters`` it starts anew.
    store_proof : bool, default=True
        With False, ``certificate_`` keeps its numbers and drops the proof, which makes the model
        small. Its ``verify`` and ``save`` then raise an error.

    Attributes
    ----------
    certificate_ : Certificate
        The bound and its proof.
    cluster_centers_ : ndarray of shape (n_clusters, n_features)
        In lexicographic order, or matched to an array ``init``. They have the dtype of ``X``,
        unless float32 is too coarse to hold them.
    labels_ : ndarray of shape (n_samples,)
        Equal to ``predict(X)``, unless constraints keep samples from their nearest center.
    inertia_ : float
        The cost of ``labels_`` with ``cluster_centers_``, equal to ``certificate_.objective``.
    n_iter_ : int
        Iterations of the initial search.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` has them.

    Examples
    --------
    >>> from skcertclust import CertifiedKMeans
    >>> model = CertifiedKMeans(n_clusters=2).fit([[0.0], [1.0], [10.0], [11.0]])
    >>> model.inertia_, model.certificate_.is_optimal
    (1.0, True)
    """

    cluster_centers_: Array
    labels_: Array

    def __init__(
        self,
        n_clusters: int = 8,
        *,
        size_min: float | None = None,
        size_max: float | None = None,
        init: Any = "k-means++",
        n_init: int | str = "auto",
        max_iter: int = 300,
        tol: float = 1e-4,
        verbose: int = 0,
        random_state: Any = None,
        copy_x: bool = True,
        algorithm: str = "lloyd",
        method: str = "auto",
        gap_tol: float = 1e-4,
        effort: float | str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        warm_start: bool = False,
        store_proof: bool = True,
    ):
        self.n_clusters = n_clusters
        self.size_min = size_min
        self.size_max = size_max
        self.init = init
        self.n_init = n_init
        self.max_iter = max_iter
        self.tol = tol
        self.verbose = verbose
        self.random_state = random_state
        self.copy_x = copy_x
        self.algorithm = algorithm
        self.method = method
        self.gap_tol = gap_tol
        self.effort = effort
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.warm_start = warm_start
        self.store_proof = store_proof

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        **params: Any,
    ) -> Self:
        """Cluster the samples, and prove how good the clustering is.

        Ctrl-C sets the attributes from the best result so far, and raises KeyboardInterrupt.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            The samples to cluster. A Dask array is never held whole; see :doc:`/dask`.
        y : ignored
            Not used; present for consistency with scikit-learn's API.
        sample_weight : array-like of shape (n_samples,), default=None
            A weight of 2 is the same as a repeated sample, and 0 as a dropped one.
        must_link, cannot_link : array-like, sparse matrix or tuple of these, default=None
            One group id for each row, None or NaN for none: rows that share an id must, or cannot,
            share a cluster. Or a square matrix whose non-zeros are such pairs, as from
            :func:`links_from_pairs`. A tuple applies all of its items. The certificate then holds
            among the clusterings that obey them. A Series or DataFrame is matched to the index of
            ``X``. If ``X`` has none, it is read by position, and its index must ascend.
        **params : dict
            Metadata for the callbacks that request it, with ``enable_metadata_routing=True``.

        Returns
        -------
        self : CertifiedKMeans
            The fitted estimator.
        """
        links = {"must_link": must_link, "cannot_link": cannot_link}
        return self._run_fit(KMEANS_CONSTRAINTS, X, y, params, sample_weight=sample_weight, **links)

    def _plan_fit(
        self, X: Any, options: SolverOptions, rng: np.random.Generator, **fit_params: Any
    ) -> FitPlan:
        previous_names, k = get_fitted_names(self), int(self.n_clusters)
        data = open_input(X, fit_params.pop("sample_weight"), self)
        check_sample_count(data.shape[0], k)
        search = InitialSearch.from_estimator(self, data.X, previous_names)
        data.build_problem(k, options, size_min=self.size_min, size_max=self.size_max, **fit_params)
        previous, centers = self._get_previous_certificate(), search.centers
        previous_labels = None
        if (
            previous
            and search.is_warm
            and centers is not None
            and has_same_data(previous, data.original)
        ):
            options.context.previous_proof = check_previous_proof(previous, data.original)
            _, objective, start = data.evaluate_centers(centers, previous.labels)
            if math.isclose(objective, previous.objective):  # False if X was shifted
                previous_labels = previous.labels
        if previous_labels is None:
            start, self.n_iter_, n_distinct_rows = data.find_start(search, options, rng)
            warn_if_too_few_points(n_distinct_rows, k, stacklevel=5)
        return FitPlan(
            partial(data.solve, start, options, rng, self.n_iter_),
            partial(
                build_fitted_attributes, data, reference=centers, previous_labels=previous_labels
            ),
        )

    def _check_test_data(self, X: Any) -> tuple[Matrix, Array]:
        """Validate X against the centers, which a user may replace. Kernels check no indices."""
        check_is_fitted(self)
        if is_dask_collection(X):
            shape = dask_arrays.check_array(X).shape
        else:
            shape = (X := check_samples(X, self, reset=False)).shape
        centers = np.ascontiguousarray(self.cluster_centers_)
        if centers.shape[1:] != shape[1:] or not len(centers):
            raise ValueError(
                f"X has {shape[1]} features, but cluster_centers_ has shape {centers.shape}."
            )
        return X, centers

    def predict(self, X: Any) -> Array:
        """The nearest center of each sample.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New samples.

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            Indices into ``cluster_centers_``. Lazy for a Dask array.
        """
        predict = dask_arrays.predict if is_dask_collection(X) else prediction.predict
        return predict(*self._check_test_data(X))

    def transform(self, X: Any) -> Array:
        """The Euclidean distance from each sample to each center.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features)
            New samples.

        Returns
        -------
        distances : ndarray of shape (n_samples, n_clusters)
            In float32 for float32 input. Lazy for a Dask array.
        """
        transform = dask_arrays.transform if is_dask_collection(X) else prediction.transform
        return transform(*self._check_test_data(X))

    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any
    ) -> Array:
        """`fit`, then `transform` the same samples."""
        return self.fit(X, y, sample_weight, **params).transform(X)

    def fit_predict(self, X: Any, y: Any = None, sample_weight: Any = None, **params: Any) -> Array:
        """`fit`, then return ``labels_``."""
        return self.fit(X, y, sample_weight, **params).labels_

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The negated inertia of the centers on these samples. It always prefers more clusters."""
        X, centers = self._check_test_data(X)
        if is_dask_collection(X):
            return -dask_arrays.compute_inertia(X, sample_weight, centers)
        weights = check_weights(sample_weight, X.shape[0])
        return -compute_assignment_cost(X, centers, weights)[1]

    def __getstate__(self) -> dict[str, Any]:
        """A lazy ``labels_`` is omitted, because its graph can hold all of X."""
        state = dict(super().__getstate__())
        if is_dask_collection(state.get("labels_")):
            del state["labels_"]
        return state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
