"""certify_kmeans."""

from typing import Any

from ..._utils.threads import manage_threads
from ...certificate import Certificate
from ...problems.sample_errors import name_samples
from ..alignment import get_sample_index
from ..base import drop_proof
from ..label_encoding import encode_labels
from ..links import find_sample_ids
from ..param_validation import KMEANS_CONSTRAINTS, validate_parameters
from .estimator import open_input
from .input import check_centers, check_sample_count


def certify_kmeans(
    X: Any,
    labels: Any = None,
    *,
    centers: Any = None,
    sample_weight: Any = None,
    size_min: float | None = None,
    size_max: float | None = None,
    must_link: Any = None,
    cannot_link: Any = None,
    method: str = "auto",
    gap_tol: float = 1e-4,
    effort: float | str = "auto",
    time_limit: float | None = None,
    n_jobs: int | None = None,
    verbose: int = 0,
    random_state: Any = None,
    store_proof: bool = True,
) -> Certificate:
    """Prove how good a k-means clustering is, wherever it came from.

    Parameters
    ----------
    X : {array-like, sparse matrix} of shape (n_samples, n_features)
        The samples.
    labels : array-like of shape (n_samples,), default=None
        Labels of any hashable type. k is the number of distinct ones.
    centers : array-like of shape (n_clusters, n_features), default=None
        Centers, in place of labels. They are not moved.
    sample_weight : array-like of shape (n_samples,), default=None
        The weight of each sample.
    size_min, size_max : int or float, default=None
        As in :class:`CertifiedKMeans`.
    must_link, cannot_link
        As in :meth:`CertifiedKMeans.fit`. ``labels`` must satisfy all constraints. With
        ``centers``, the samples are assigned at the least cost that they allow. That is NP-hard
        with ``cannot_link``, or with limits on samples of unequal weight, and then approximate.
    method, gap_tol, effort, time_limit, n_jobs, verbose, random_state, store_proof
        As in :class:`CertifiedKMeans`.

    Returns
    -------
    certificate : Certificate
        For exactly the given clustering, with its labels numbered from 0. If the solver found a
        better one, that is in ``best_labels`` and ``best_objective``.
    """
    options, rng = validate_parameters("certify_kmeans", KMEANS_CONSTRAINTS, locals())
    if (labels is None) == (centers is None):
        actual = "neither" if labels is None else "both"
        raise ValueError(f"Give either labels or centers, and not both. Got {actual}.")
    data = open_input(X, sample_weight)
    if centers is None:
        labels = encode_labels(labels, data.shape[0], get_sample_index(X))
        k = int(labels.max()) + 1
    else:
        centers = check_centers(centers, "centers", data.shape[1], None, data.feature_names)
        check_sample_count(data.shape[0], k := len(centers))
    links = {"must_link": must_link, "cannot_link": cannot_link}
    with manage_threads(), name_samples(find_sample_ids(X, **links)):
        data.build_problem(k, options, size_min=size_min, size_max=size_max, **links)
        labels, objective, start = (
            data.evaluate_labels(labels) if centers is None else data.evaluate_centers(centers)
        )
        result = data.solve(start, options, rng)
        certificate = data.build_certificate(result, centers, labels, objective, False)
    return certificate if store_proof else drop_proof(certificate)
