"""SDPCorrelationClustering and certify_correlation."""

from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import ClusterMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._utils.labels import renumber_by_appearance
from ..._utils.threads import manage_threads
from ..._utils.typing import Array, Matrix
from ...certificate import Certificate
from ...certificate.correlation.spec import COMPONENT_AFFINITY, CorrelationSpec
from ...problems.column_names import get_column_names
from ...problems.correlation import affinity, features
from ...problems.correlation.directed_modularity import read_arcs
from ...problems.correlation.graphs import get_graph_library
from ...problems.correlation.modularity import OriginalModularityProblem
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.presolve import OmittedPairError
from ...problems.correlation.similarity_validation import (
    check_finite_entries,
    check_unmasked,
    drop_repeated_names,
    is_dataframe,
)
from ...problems.lazy_arrays import load_into_memory
from ...problems.sample_errors import name_samples
from ...problems.sample_validation import check_samples, sum_integer_duplicates
from ...solvers.correlation.cannot_link_search import solve
from ...solvers.correlation.heuristics.iterated_search import select_better_regions
from ...solvers.correlation.postsolve import postsolve_labels
from ...solvers.correlation.solve import improve_labels
from ...solvers.method import SolverOptions
from ...solvers.result import SolveResult
from ..alignment import get_sample_index
from ..base import BaseCertifiedEstimator, FitPlan
from ..input_checks import check_matrix_type, warn_if_symmetric, warn_if_unscaled
from ..label_encoding import encode_labels
from ..links import find_sample_ids, parse_links
from ..param_validation import CORRELATION_CONSTRAINTS, validate_parameters
from ..warm_start import check_previous_proof, has_same_data
from .bandwidth import ONE_CLUSTER_THRESHOLD, choose_cosine_threshold, choose_rbf_parameters
from .forced_methods import check_kernel_components
from .input import build_problem, convert_graph
from .prediction import (
    Affinity,
    AssignmentRule,
    CallableAffinity,
    KernelAffinity,
    KNeighborsAffinity,
    ModularityRule,
    PrecomputedAffinity,
    ThresholdRule,
)
from .renumbering import assign_cluster_numbers, read_initial_labels, separate_new_samples
from .review import compute_margins, find_disagreements, review_dense_components
from .thresholds import resolve_resolution


def _can_continue(previous: Certificate, original: OriginalCorrelationProblem) -> bool:
    if not has_same_data(previous, original):
        return False
    try:
        original.compute_objective(previous.labels)
    except ValueError:  # the labels violate a new constraint
        return False
    return True


def _combine_labels(original: OriginalCorrelationProblem, labels: Array, preferred: Array) -> Array:
    """Each region takes the cheaper of two feasible clusterings, or in a tie ``preferred``."""
    return renumber_by_appearance(select_better_regions(original.sample_problem, labels, preferred))


class SDPCorrelationClustering(ClusterMixin, BaseCertifiedEstimator):
    """Clustering from pairwise evidence, with a proven bound on how much better any could be.

    The weight of a pair is its similarity minus the threshold. The cost of a clustering is the sum
    of ``abs(weight)`` over the positive pairs that it separates and the negative pairs that it
    joins. There is no number of clusters to choose.

    Parameters
    ----------
    affinity : {"rbf", "cosine", "nearest_neighbors", "precomputed"} or callable, default="rbf"
        How rows become similarities. ``"nearest_neighbors"`` is 1 where either row is among the
        other's nearest, and stays sparse. A callable takes two arrays of rows and returns their
        matrix of similarities. ``"precomputed"`` takes a square array, DataFrame or sparse matrix,
        whole or as one triangle, or a networkx or igraph graph.
    gamma : "auto" or float, default="auto"
        The rbf similarity is ``exp(-gamma * distance**2)``. ``"auto"`` starts from 5 over the total
        variance, and moves where the silhouette is clearly better.
    n_neighbors : int, default=30
        For ``"nearest_neighbors"``. Equal rows count once and share a cluster. At most a quarter
        of the distinct rows are used.
    threshold : "auto", "mean", "modularity", "directed-modularity" or float, default="auto"
        The similarity above which a pair is a match. ``"auto"`` is the mean similarity for
        features, except that ``"cosine"`` moves it where the silhouette is clearly better, and
        ``gamma="auto"`` lowers it to give one cluster where the rows are one Gaussian blob. It is 0
        for a precomputed matrix of integers with some negative. Other matrices need an explicit
        value.

        ``"modularity"`` maximizes the modularity of a graph: a pair's
        threshold is ``resolution * d[i] * d[j] / d.sum()``, with ``d`` the weighted degrees. It
        takes ``"nearest_neighbors"``, or a non-negative matrix whose diagonal holds self-loops.
        ``"directed-modularity"`` reads ``X[i, j]`` as an arc from i to j, for up to 12,000 nodes.
        On a directed graph object, ``"modularity"`` means that too.
    resolution : float, default=1.0
        For ``threshold="modularity"``. Higher values give smaller clusters.
    absent : "auto", "unknown" or float, default="auto"
        The similarity of a pair that a sparse matrix does not store. ``"unknown"`` is the
        threshold, so that the pair has weight 0. ``"auto"`` makes the pair a weak non-match:
        ``threshold - 0.05 * mean(score - threshold)``, over the scores above the threshold. It is 0
        if ``threshold`` is a string or 0, and for an unweighted graph (all stored scores equal)
        with a positive threshold.
    method : {"auto", "closed-form", "cycles", "prices", "sdp", "cvxpy"}, default="auto"
        ``"auto"`` picks and combines proofs. The others force one.
    gap_tol : float, default=1e-4
        Stop at this relative gap. With 0, work until nothing improves.
    effort : "auto" or float, default="auto"
        The work budget. 0 runs one search and the one-pass bounds, and 1 takes some seconds.
        ``"auto"`` spends work while it pays, or all of any ``time_limit``. See :ref:`budget`.
    time_limit : float, default=None
        Seconds for the whole fit. The work of ``effort=0`` may overrun it, and compilation does
        not count.
    n_jobs : int, default=None
        Workers for the subproblems of a decomposition. It does not change the result.
    verbose : int, default=0
        1 shows a progress bar with the gap, the objective and the bound.
    random_state : int, RandomState or None, default=None
        Without ``time_limit``, an int makes the result repeat.
    warm_start : bool, default=False
        On the same problem, `fit` keeps the clustering and the proof that it has, and spends the
        new budget on finding better ones. On another problem it starts anew.
    store_proof : bool, default=True
        With False, ``certificate_`` keeps its numbers and drops the proof, which makes the model
        smaller. Its ``verify`` and ``save`` then raise an error.

    Attributes
    ----------
    certificate_ : Certificate
        The bound and its proof.
    labels_ : ndarray of shape (n_samples,)
        Numbered in order of first appearance, or to match ``init_labels``.
    communities_ : list of sets
        The clusters in the order of their labels: sets of nodes for a graph, of index labels for a
        DataFrame, or else of row numbers.
    n_clusters_ : int
        The number of clusters found.
    proven_ : ndarray of shape (n_samples,)
        Marks the rows whose whole component of positive pairs is optimal, within ``gap_tol``.
    margins_ : ndarray of shape (n_samples,)
        How much the objective rises if the sample alone moves to the best other cluster that the
        constraints allow, or to a new one. A small value marks an uncertain label. A must-link
        group moves as one. With sparse input, only clusters with which it has a stored pair count.
        Infinite for a singleton that can join no cluster.
    disagreements_ : sparse array of shape (n_samples, n_samples)
        The weights of the stored pairs that the clustering overrules, in the upper triangle:
        positive for a match that it separates, negative for a non-match that it joins.
    gamma_ : float or None
        The ``gamma`` used, for the rbf affinity.
    threshold_ : float or str
        The threshold used.
    absent_ : float
        The similarity used for pairs that are not stored, in `fit` and in `predict`.
    n_features_in_ : int
        The number of columns seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features,)
        Their names, where ``X`` has them.

    Examples
    --------
    >>> from skcertclust import SDPCorrelationClustering
    >>> votes = [[0, 2, -3], [2, 0, 1], [-3, 1, 0]]
    >>> model = SDPCorrelationClustering(affinity="precomputed").fit(votes)
    >>> model.labels_.tolist(), model.certificate_.lower_bound
    ([0, 0, 1], 1.0)
    """

    _cluster_numbers: Array
    _disagreements: Any
    _lazy_attributes = ("_disagreements",)

    def __init__(
        self,
        affinity: Any = "rbf",
        *,
        gamma: float | str = "auto",
        n_neighbors: int = 30,
        threshold: float | str = "auto",
        resolution: float = 1.0,
        absent: float | str = "auto",
        method: str = "auto",
        gap_tol: float = 1e-4,
        effort: float | str = "auto",
        time_limit: float | None = None,
        n_jobs: int | None = None,
        verbose: int = 0,
        random_state: Any = None,
        warm_start: bool = False,
        store_proof: bool = True,
    ):
        self.affinity = affinity
        self.gamma = gamma
        self.n_neighbors = n_neighbors
        self.threshold = threshold
        self.resolution = resolution
        self.absent = absent
        self.method = method
        self.gap_tol = gap_tol
        self.effort = effort
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.verbose = verbose
        self.random_state = random_state
        self.warm_start = warm_start
        self.store_proof = store_proof

    def _prepare_affinity(
        self, X: Any, rng: np.random.Generator
    ) -> tuple[Any, dict[str, Any], Affinity]:
        """Return the data to certify, arguments of `build_problem`, and predict's affinity."""
        if self.affinity == "precomputed":
            similarity = PrecomputedAffinity(self._sample_ids)
            X = similarity.align_columns(X)
            validate_data(self, drop_repeated_names(X), skip_check_array=True)
            return X, {}, similarity
        original, X = X, check_samples(X, self)
        warn_if_symmetric(X, "affinity", self.affinity)
        n_samples = X.shape[0]
        if callable(self.affinity):
            function = CallableAffinity(X.copy(), self.affinity)
            if not function.is_sparse:
                affinity.check_dense_size(n_samples)
            return function(function.X_fit), {}, function
        if self.affinity == "nearest_neighbors":
            neighbors = KNeighborsAffinity(
                features.add_residuals(original, X), int(self.n_neighbors)
            )
            arguments = {"affinity": self.affinity, "n_neighbors": neighbors.n_neighbors}
            return original, arguments | {"neighbor_graph": neighbors.build_graph()}, neighbors
        affinity.check_dense_size(n_samples)
        is_rbf = self.affinity == "rbf"
        X_fit = (
            features.add_residuals(original, X) if is_rbf else features.to_float64_features(X)
        ).copy()
        gamma, threshold = None, self.threshold
        if not is_rbf:
            if threshold == "auto":
                threshold = choose_cosine_threshold(X_fit, rng)
        elif isinstance(self.gamma, str):
            gamma, threshold = choose_rbf_parameters(X_fit, threshold, rng)
            if threshold == ONE_CLUSTER_THRESHOLD != self.threshold:
                warn_if_unscaled(X, get_column_names(original))
        else:
            gamma = float(self.gamma)
        arguments = {"affinity": self.affinity, "gamma": gamma, "threshold": threshold}
        return original, arguments, KernelAffinity(X_fit, gamma)

    def fit(
        self,
        X: Any,
        y: Any = None,
        *,
        must_link: Any = None,
        cannot_link: Any = None,
        init_labels: Any = None,
        **params: Any,
    ) -> Self:
        """Cluster the samples, and prove how good the clustering is.

        Ctrl-C sets the attributes from the best result so far, and raises KeyboardInterrupt.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_samples, n_features) or (n_samples, n_samples)
            Rows of features, or precomputed similarities. Rows of a graph follow its node order.
            Its weights are the edge attribute ``"weight"``, or 1, and parallel edges add up.
        y : ignored
            Not used; present for consistency with scikit-learn's API.
        must_link, cannot_link : array-like, sparse matrix or tuple of these, default=None
            One group id for each row, None or NaN for none: rows that share an id must, or cannot,
            share a cluster. Or a square matrix whose non-zeros are such pairs, as from
            :func:`links_from_pairs`. A tuple applies all of its items. The certificate then holds
            among the clusterings that obey them. A Series or DataFrame is matched to the index of
            ``X``. If ``X`` has none, it is read by position, and its index must ascend.
            A dict is matched likewise, and both are matched to the nodes of a graph.
        init_labels : array-like of shape (n_samples,), default=None
            Cluster numbers to start from, with None or NaN for new samples. Each cluster takes the
            number of the old cluster that it overlaps most, and the others take higher numbers
            than any old one. So ``labels_`` may skip numbers.
        **params : dict
            Metadata for the callbacks that request it, such as ``X_val``. It requires
            ``sklearn.set_config(enable_metadata_routing=True)``.

        Returns
        -------
        self : SDPCorrelationClustering
            The fitted estimator.
        """
        return self._run_fit(
            CORRELATION_CONSTRAINTS,
            X,
            y,
            params,
            must_link=must_link,
            cannot_link=cannot_link,
            init_labels=init_labels,
        )

    def _plan_fit(
        self, X: Any, options: SolverOptions, rng: np.random.Generator, **fit_params: Any
    ) -> FitPlan:
        self._sample_ids, init_labels = (
            get_sample_index(X := load_into_memory(X, "X")),
            fit_params.pop("init_labels"),
        )
        requested, node_names = self.threshold, None
        if self.affinity == "precomputed":
            X, requested, node_names = convert_graph(X, requested)
        check_matrix_type(X, "X")
        resolution = resolve_resolution(self.resolution, requested, self.absent, self.affinity)
        # "auto" parameters come from a random subsample, which a warm start must draw again.
        if (previous := self._get_previous_certificate()) is None:
            self._subsample_rng = deepcopy(rng)
        data, arguments, self._similarity = self._prepare_affinity(
            X, deepcopy(self._subsample_rng) if previous else rng
        )
        threshold = arguments.pop("threshold", requested)
        if threshold == "auto" and self.affinity != "precomputed":
            threshold = "mean"
        similarity = self._similarity
        links = parse_links(n_samples := np.shape(data)[0], self._sample_ids, **fit_params)
        old_numbers = (
            None
            if init_labels is None
            else read_initial_labels(init_labels, n_samples, self._sample_ids)
        )
        if isinstance(similarity, KernelAffinity) and not links:
            check_kernel_components(similarity, threshold, options.method)
        if isinstance(similarity, KNeighborsAffinity):
            options.budget.search_work = similarity.estimate_graph_work()
        arguments |= {"node_names": node_names, "deadline": options.budget.clock_deadline}
        spec, original = build_problem(
            data, threshold, self.absent, links, resolution=resolution, **arguments
        )
        self.gamma_ = spec.gamma
        self.threshold_ = spec.threshold if resolution is None else requested
        absent = 0.0 if isinstance(similarity, KernelAffinity | KNeighborsAffinity) else spec.absent
        self.absent_ = spec.threshold if absent is None else absent

        start_labels = None
        if previous and _can_continue(previous, original):
            options.context.previous_proof = check_previous_proof(previous, original)
            start_labels = previous.labels.copy()
        if old_numbers is not None:
            initial = improve_labels(
                original, separate_new_samples(old_numbers), rng, options.budget.clock_deadline
            )
            start_labels = (
                initial
                if start_labels is None
                else _combine_labels(original, start_labels, initial)
            )
        start = None if start_labels is None else original.to_point_labels(start_labels)
        return FitPlan(
            partial(solve, original, options, rng, start),
            partial(self._build_fitted_attributes, data, spec, original, start_labels, old_numbers),
        )

    def _build_fitted_attributes(
        self,
        data: Any,
        spec: CorrelationSpec,
        original: OriginalCorrelationProblem,
        start_labels: Array | None,
        old_numbers: Array | None,
        result: SolveResult,
    ) -> dict[str, Any]:
        labels = postsolve_labels(original, result.state.incumbent)
        if start_labels is not None:
            labels = _combine_labels(original, labels, start_labels)
        objective = original.compute_objective(labels)
        certificate = result.build_certificate(spec, labels, objective)
        if spec.affinity == COMPONENT_AFFINITY:
            margins, disagreements = review_dense_components(original, labels, data, spec.threshold)
        else:
            # A kernel's disagreements can be far larger than X, so they are computed on first use.
            is_kernel = isinstance(self._similarity, KernelAffinity)
            is_sparse = self._similarity.is_sparse or (sparse.issparse(data) and not is_kernel)
            margins = compute_margins(original, labels, is_sparse)
            disagreements = None if is_kernel else find_disagreements(original, labels)
        rule: AssignmentRule | None = ThresholdRule(spec.threshold, self.absent_)
        if spec.is_directed:  # the problem stores every pair, but only the arcs are the user's
            assert disagreements is not None
            is_arc = read_arcs(data).astype(bool)
            rule, disagreements = None, disagreements * (is_arc + is_arc.T)
        if isinstance(original, OriginalModularityProblem):
            fractions = np.bincount(labels, original.degree_fractions)
            rule = ModularityRule(original.resolution, original.total_degree, fractions)
        numbers = (
            np.arange(labels.max() + 1)
            if old_numbers is None
            else assign_cluster_numbers(labels, old_numbers)
        )
        return {
            "certificate_": certificate,
            "labels_": numbers[labels],
            "_cluster_numbers": numbers,
            "n_clusters_": len(numbers),
            "proven_": np.array(certificate.proven),
            "margins_": margins,
            "_disagreements": disagreements,
            "_assignment_rule": rule,
        }

    @property
    def communities_(self) -> list[set[Any]]:
        check_is_fitted(self, "certificate_")
        labels, ids = self.certificate_.labels, self._sample_ids
        ids = range(len(labels)) if ids is None else ids.tolist()
        if len(set(ids)) < len(ids):
            raise ValueError("communities_ needs distinct ids, but those of X repeat. Use labels_.")
        communities: list[set[Any]] = [set() for _ in self._cluster_numbers]
        for sample, label in zip(ids, labels.tolist()):
            communities[label].add(sample)
        return [communities[label] for label in np.argsort(self._cluster_numbers)]

    @property
    def disagreements_(self) -> Matrix:
        check_is_fitted(self, "certificate_")
        if self._disagreements is None:
            assert isinstance(self._similarity, KernelAffinity)
            spec, X = self.certificate_.statement, self._similarity.X_fit
            assert isinstance(spec, CorrelationSpec)
            with manage_threads():
                original = spec.build_problem_from_edges(X, *spec.compute_kernel(X), None)
            self._disagreements = find_disagreements(original, self.certificate_.labels)
        return self._disagreements

    def predict(self, X: Any) -> Array:
        """Assign each new sample to the cluster to which its total weight is largest.

        For modularity, the weights are those of the training graph with that one node added.

        Parameters
        ----------
        X : {array-like, sparse matrix} of shape (n_new, n_features) or (n_new, n_samples)
            New rows, or with ``"precomputed"`` their similarities to the training rows.

        Returns
        -------
        labels : ndarray of shape (n_new,)
            The cluster, or -1 where no total weight is positive.
        """
        check_is_fitted(self, "certificate_")
        if self._assignment_rule is None or get_graph_library(X):
            raise ValueError(
                "predict takes the similarities of new samples to the training samples, which "
                "neither a graph object nor directed modularity has. Fit the extended graph, with "
                "init_labels to keep the cluster numbers."
            )
        X = load_into_memory(X, "X")
        if isinstance(self._similarity, PrecomputedAffinity):
            X = drop_repeated_names(self._similarity.align_columns(X))
            is_matched = is_dataframe(X) and self._similarity.ids is not None
            if is_matched and not hasattr(self, "feature_names_in_"):  # as for a graph's nodes
                X = X.set_axis(range(X.shape[1]), axis="columns")
            check_unmasked(X, "X")
            X = sum_integer_duplicates(X)
            # Ahead of scikit-learn's own check, whose advice is about features.
            check_finite_entries(check_samples(X, ensure_all_finite=False))
        original, X = X, check_samples(X, self, reset=False)
        if self._similarity.uses_distances:
            X = features.add_residuals(original, X)
        labels = self._similarity.predict_labels(X, self.certificate_.labels, self._assignment_rule)
        return np.r_[self._cluster_numbers, -1][labels]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.pairwise = isinstance(self.affinity, str) and self.affinity == "precomputed"
        return tags


def certify_correlation(
    S: Any,
    labels: Any,
    *,
    threshold: float | str = "auto",
    resolution: float = 1.0,
    absent: float | str = "auto",
    must_link: Any = None,
    cannot_link: Any = None,
    method: str = "auto",
    gap_tol: float = 1e-4,
    effort: float | str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
) -> Certificate:
    """Prove how good a correlation clustering is, wherever it came from.

    Parameters
    ----------
    S : {array-like, sparse matrix} of shape (n_samples, n_samples)
        Precomputed similarities, or a networkx or igraph graph.
    labels : array-like of shape (n_samples,)
        Labels of any hashable type, or an iterable of sets of samples, or an object with a
        ``membership``. They must obey the constraints. A Series or dict is matched to ``S``
        as the constraints are. -1 on several rows is an error, since it usually means noise,
        unless the only other label is 1.
    threshold, resolution, absent
        As in :class:`SDPCorrelationClustering`.
    method, gap_tol, effort, time_limit, n_jobs, verbose, random_state
        As in :class:`SDPCorrelationClustering`.
    must_link, cannot_link
        As in :meth:`SDPCorrelationClustering.fit`.

    Returns
    -------
    certificate : Certificate
        For exactly the given clustering, with its labels numbered from 0. If the solver found a
        better one, that is in ``best_labels`` and ``best_objective``.
    """
    options, rng = validate_parameters("certify_correlation", CORRELATION_CONSTRAINTS, locals())
    sample_index = get_sample_index(S := load_into_memory(S, "S"))
    with manage_threads(), name_samples(find_sample_ids(S, must_link, cannot_link)):
        S, threshold, node_names = convert_graph(S, threshold)
        check_matrix_type(S, "S")
        links = parse_links(np.shape(S)[0], sample_index, must_link, cannot_link)
        resolved = resolve_resolution(resolution, threshold, absent)
        arguments = S, threshold, absent, links
        spec, original = build_problem(
            *arguments,
            resolution=resolved,
            node_names=node_names,
            deadline=options.budget.clock_deadline,
        )
        labels = encode_labels(labels, len(original.point_of_sample), sample_index)
        try:
            objective = original.compute_objective(labels)
        except OmittedPairError:
            spec, original = build_problem(*arguments, may_omit_pairs=False)
            objective = original.compute_objective(labels)
        result = solve(original, options, rng, original.to_point_labels(labels))
        incumbent = postsolve_labels(original, result.state.incumbent)
        return result.build_certificate(spec, labels, objective, incumbent)
