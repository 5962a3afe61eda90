"""Reads the input of k-medoids under its metric, and measures new samples against the medoids."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.metrics import pairwise_distances
from sklearn.utils.validation import validate_data

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array, Matrix
from ...certificate.kmedoids.spec import KMedoidsSpec
from ...problems.column_names import get_column_names
from ...problems.correlation.similarity_validation import drop_repeated_names, reorder_columns
from ...problems.distances import compute_distances, match_format, to_working_format
from ...problems.kmedoids.distances import EXACT_METRICS, normalize_rows
from ...problems.kmedoids.original import (
    OriginalKMedoidsProblem,
    check_sample_limit,
    read_distances,
    read_features,
    read_square_distances,
    reject_rounding,
)
from ...problems.lazy_arrays import load_into_memory
from ...problems.sample_validation import check_samples, check_weights
from ..alignment import check_same_index
from ..input_checks import warn_caller, warn_if_symmetric
from ..kmeans.input import check_sample_count

# The square matrix of a metric outside EXACT_METRICS then takes 3.2 GB.
MAX_MATRIX_ROWS = 20_000

_ALIASES = {"l2": "euclidean", "l1": "manhattan", "cityblock": "manhattan"}


class Metric:
    """The user's ``metric`` and ``metric_params``. `compute_matrix` completes the latter."""

    def __init__(self, metric: Any, params: Mapping[str, Any] | None, n_jobs: int | None):
        self.function, self.params, self.n_jobs = metric, dict(params or {}), n_jobs
        self.name = "callable" if callable(metric) else _ALIASES.get(metric, metric)
        self.is_exact, self.is_precomputed = self.name in EXACT_METRICS, self.name == "precomputed"
        if self.params and (self.is_exact or self.is_precomputed):
            raise ValueError(
                f"{metric=} takes no metric_params. Got {sorted(self.params)}. To weight features, "
                "scale their columns."
            )

    def check_features(self, X: Any, estimator: Any, reset: bool = True) -> Matrix:
        options: dict[str, Any] = {} if estimator is None else {"reset": reset}
        if not self.is_exact:  # boolean metrics warn about any other dtype
            options["dtype"] = [np.float64, bool]
            options["accept_sparse"] = callable(self.function) and "csr"
        if self.name == "nan_euclidean":
            options["ensure_all_finite"] = "allow-nan"
        return check_samples(X, estimator, **options)

    def compute_matrix(self, X: Matrix, weights: Array) -> Array:
        check_sample_limit(
            X.shape[0],
            MAX_MATRIX_ROWS,
            f"metric={self.name!r} needs a square matrix. Use one of {list(EXACT_METRICS)}, which "
            "do not, or fit a sample of the rows.",
        )
        # These parameters come from the training data, and must stay the same for new samples.
        key = {"seuclidean": "V", "mahalanobis": "VI"}.get(self.name)
        if key and key not in self.params:
            if np.ptp(weights) or not np.ptp(X.astype(float), axis=0).all():
                raise ValueError(
                    f"metric={self.name!r} cannot estimate its scales from X, which has unequal "
                    f"weights or a constant column. Pass them as metric_params={{{key!r}: ...}}."
                )
            self.params[key] = (
                np.var(X, axis=0, ddof=1)
                if key == "V"
                else np.linalg.inv(np.atleast_2d(np.cov(X.T))).T
            )
        # Without a second operand, scikit-learn takes a callable to be symmetric.
        return self.compute_distances(X, X.copy() if callable(self.function) else X)

    def compute_distances(self, X: Matrix, centers: Matrix) -> Array:
        """Of shape (n_samples, n_centers), with ``centers`` dense for EXACT_METRICS."""
        if not self.is_exact:
            matrix = pairwise_distances(
                X, centers, self.function, n_jobs=self.n_jobs, **self.params
            )
            return read_distances(matrix, f"The result of metric={self.name!r}")
        X, centers = to_working_format(X).astype(float, copy=False), centers.astype(float)
        if self.name == "cosine":
            X, centers = normalize_rows(X), normalize_rows(centers)
        if self.name == "manhattan":
            return pairwise_distances(X, match_format(centers, X), "manhattan")
        distances = compute_distances(X, centers)
        return (
            distances if self.name == "euclidean" else distances**2 / (1 + (self.name == "cosine"))
        )

    def find_nearest(self, X: Matrix, centers: Matrix) -> Array:
        chunks = iter_row_chunks(X.shape[0], centers.shape[0])
        return np.concatenate(
            [self.compute_distances(X[c], centers).argmin(axis=1) for c in chunks]
        )


class TrainingData:
    """``features`` is None for "precomputed", and ``matrix`` is None for EXACT_METRICS."""

    def __init__(self, X: Any, sample_weight: Any, k: int, metric: Metric, estimator: Any = None):
        X, self.metric, names = load_into_memory(X, "X"), metric, None
        self.features: Matrix | None = None
        self.matrix: Array | None = None
        if len(np.shape(X) if isinstance(X, list | tuple) else getattr(X, "shape", ())) == 1:
            raise ValueError(
                f"X must be 2-dimensional. Got shape {np.shape(X)}. For condensed distances, as "
                "from pdist, pass scipy.spatial.distance.squareform(X) with metric='precomputed'. "
                "Reshape your data to (n_samples, 1) if it has a single feature."
            )
        if metric.is_precomputed:
            data = self.matrix = read_square_distances(X)
            X = reorder_columns(X)
            if estimator is not None:
                validate_data(estimator, drop_repeated_names(X), skip_check_array=True)
            if (data.diagonal() >= data[0]).all() and data.diagonal().min() > data[0].min():
                warn_caller(
                    "The diagonal of X holds its largest values, as for similarities, but "
                    "metric='precomputed' takes distances. Pass X.max() - X, for example."
                )
        else:
            self.features = metric.check_features(X, estimator)
            warn_if_symmetric(self.features.astype(float, copy=False), "metric", metric.function)
            if metric.is_exact:
                data = read_features(X, self.features)
            else:
                reject_rounding(X, self.features)
                weights = check_weights(sample_weight, self.features.shape[0])
                data = self.matrix = metric.compute_matrix(self.features, weights)
        check_same_index(sample_weight, X, "sample_weight")
        weights = check_weights(sample_weight, data.shape[0])
        check_sample_count(int(np.count_nonzero(weights)), k)
        self.original = original = OriginalKMedoidsProblem(data, metric.name, weights, k)
        if metric.is_exact or metric.is_precomputed:
            names = get_column_names(X)
        name, rows = (metric.name, original.rows) if metric.is_exact else ("precomputed", None)
        self.spec = KMedoidsSpec(k, name, rows, n_features=data.shape[1], feature_names=names)

    def get_centers(self, medoid_indices: Array) -> Matrix:
        assert self.features is not None
        centers = self.features[medoid_indices]
        return centers.toarray() if sparse.issparse(centers) and self.metric.is_exact else centers

    def assign_samples(self, medoid_indices: Array) -> Array:
        """Each sample's position in ``medoid_indices``."""
        if self.matrix is not None:
            chunks = iter_row_chunks(len(self.matrix), len(medoid_indices))
            return np.concatenate(
                [self.matrix[c].take(medoid_indices, 1).argmin(1) for c in chunks]
            )
        return self.metric.find_nearest(self.features, self.get_centers(medoid_indices))
