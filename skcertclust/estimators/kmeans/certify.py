"""certify_kmeans."""

from typing import Any

from ..._utils.threads import manage_threads
from ...certificate import Certificate
from ...certificate.kmeans.spec import KMeansSpec
from ...problems.column_names import get_column_names
from ...problems.lazy_arrays import is_dask_collection
from ...problems.sample_validation import check_samples
from ...solvers.kmeans.sample_assignment import assign_within_limits
from ...solvers.kmeans.solve import solve
from ..alignment import get_sample_index
from ..label_encoding import encode_labels
from ..param_validation import KMEANS_CONSTRAINTS, validate_parameters
from . import dask_arrays
from .input import build_kmeans_problem, check_centers, check_sample_count


def certify_kmeans(
    X: Any,
    labels: Any = None,
    *,
    centers: Any = None,
    sample_weight: Any = None,
    size_min: float | None = None,
    size_max: float | None = None,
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
        As in :class:`CertifiedKMeans`. ``labels`` must satisfy them. With ``centers``, the samples
        are assigned at the least cost that they allow.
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
    if is_dask_collection(X):
        dask_arrays.check_no_size_limits(size_min, size_max)
        certificate = dask_arrays.certify_clustering(
            X, labels, centers, sample_weight, options, rng, store_proof
        )
        return certificate if store_proof else certificate._drop_proof()
    raw_X, X = X, check_samples(X)
    if centers is None:
        labels = encode_labels(labels, X.shape[0], get_sample_index(raw_X))
        k = int(labels.max()) + 1
    else:
        centers = check_centers(centers, "centers", X.shape[1], None, get_column_names(raw_X))
        k = len(centers)
        check_sample_count(X.shape[0], k)
    with manage_threads():
        original = build_kmeans_problem(raw_X, X, sample_weight, k, size_min, size_max)
        if centers is None:
            objective = original.compute_objective(labels)
        else:
            labels, objective = assign_within_limits(original, centers)
        result = solve(original, options, rng, original.to_point_labels(labels))
        spec = KMeansSpec.from_original_problem(original, centers)
        certificate = result.build_certificate(spec, labels, objective)
    return certificate if store_proof else certificate._drop_proof()
