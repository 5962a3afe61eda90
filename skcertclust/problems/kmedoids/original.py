"""The k-medoids problem on the user's samples."""

import math
from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.typing import Array, Matrix
from ..base import OriginalProblem
from ..correlation.similarity_validation import reorder_columns
from ..distances import to_working_format
from ..error_bounds import apply_perturbation_bound, compute_roundoff_bound, unscale_bound
from ..integer_residuals import compute_residuals
from ..sample_errors import SampleError
from ..sample_validation import check_samples
from ..unique_rows import find_unique_rows
from .distances import (
    EXACT_METRICS,
    Distances,
    FeatureDistances,
    MatrixDistances,
    normalize_rows,
)
from .problem import KMedoidsProblem

MAX_SAMPLES = 500_000

# Underflow could affect a scaled cost below this.
_MIN_COST = 2.0**-400

# The trivial clustering takes the best of this many evenly spaced points as its medoid.
_N_TRIVIAL_CANDIDATES = 64


def check_sample_limit(n_samples: int, limit: int, remedy: str) -> None:
    if n_samples > limit:
        raise ValueError(f"X has {n_samples:,} rows, and the limit is {limit:,}. {remedy}")


def reject_rounding(original: Any, X: Matrix) -> None:
    residuals = None if X.dtype == bool else compute_residuals(original, X, all_types=True)
    if residuals is not None and abs(residuals).max():
        raise ValueError(
            "X holds values that float64 would round, such as integers beyond 2**53. Subtract an "
            "offset from them, or accept the rounding with X.astype(float)."
        )


def read_features(original: Any, X: Matrix) -> Matrix:
    """The float64 form of ``X = check_samples(original)``."""
    check_sample_limit(X.shape[0], MAX_SAMPLES, "Fit a sample of them, and predict the others.")
    reject_rounding(original, X)
    return to_working_format(X).astype(np.float64, copy=False)


def read_distances(original: Any, name: str = "X") -> Array:
    """A dense matrix of finite, non-negative distances."""
    if sparse.issparse(original):
        raise ValueError(
            f"{name} is sparse, but a missing distance could mean 0 or infinity. Pass a dense "
            "matrix. For a graph, scipy.sparse.csgraph.shortest_path computes one."
        )
    matrix = check_samples(original, ensure_all_finite=False)
    if not (matrix.min() >= 0.0 and matrix.max() < math.inf):
        i, j = divmod(int(np.argmin((matrix >= 0.0) & (matrix < math.inf))), matrix.shape[1])
        raise ValueError(
            f"{'Negative values in data: ' * bool(matrix[i, j] < 0.0)}{name} has "
            f"{str(matrix[i, j]).replace('nan', 'NaN')} at ({i}, {j}), but distances must be "
            "finite and at least 0. Clip rounding errors with np.maximum(X, 0), and give a pair "
            "without a distance a large one."
        )
    reject_rounding(original, matrix)
    return matrix


def read_square_distances(original: Any, name: str = "X") -> Array:
    matrix = read_distances(aligned := reorder_columns(original), name)
    if aligned is not original and matrix.diagonal().any() and not np.diagonal(original).any():
        raise ValueError(
            f"{name} has a zero diagonal by position, but not once its columns are matched to its "
            f"index. Give both the same labels, or pass {name}.to_numpy()."
        )
    if matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"{name} must be a square matrix of distances. Got shape {matrix.shape}.")
    return matrix


def _merge_duplicates(X: Matrix, has_weight: Array, rows: Array | None) -> tuple[Array, Array]:
    """A sample (n_points,) of each distinct row, and the inverse. ``rows`` fixes the former."""
    distinct, inverse = find_unique_rows(X, has_weight)
    if rows is None:
        return np.unique(inverse, return_index=True)[1][-len(distinct) :], inverse
    if not np.array_equal(np.sort(inverse[rows]), np.arange(len(distinct))):
        raise ValueError("points must list each distinct row of positive weight once")
    return rows, np.r_[np.argsort(inverse[rows]), -1][inverse]


class OriginalKMedoidsProblem(OriginalProblem):
    """``X`` holds features for EXACT_METRICS, and else distances. Samples of weight 0 are dropped.

    A sample's label is the index of its medoid. ``rows`` (n_points,) has a sample for each point.
    """

    problem: KMedoidsProblem

    def __init__(
        self, X: Matrix, metric: str, weights: Array, n_clusters: int, rows: Array | None = None
    ):
        has_weight = weights > 0.0
        distances: Distances
        if metric in EXACT_METRICS:
            X = normalize_rows(X) if metric == "cosine" else X
            self.rows, self.point_of_sample = _merge_duplicates(X, has_weight, rows)
            distances = FeatureDistances(X[self.rows], metric)
        else:
            self.rows = np.flatnonzero(has_weight)
            self.point_of_sample = np.where(has_weight, np.cumsum(has_weight) - 1, -1)
            distances = MatrixDistances(X, self.rows)
        distances.relative_error += compute_roundoff_bound(len(weights))  # for merged weights
        weight_exponent = math.frexp(weights.max())[1]
        self._samples = np.flatnonzero(has_weight)
        self.exponent = distances.exponent + weight_exponent
        self._weights = np.ldexp(weights[has_weight], -weight_exponent)
        is_integral = distances.is_integral and not (weights % 1.0).any()
        self.problem = KMedoidsProblem(
            distances,
            np.bincount(self.point_of_sample[has_weight], self._weights),
            min(n_clusters, len(self.rows)),
            2.0**-self.exponent if is_integral else 0.0,
        )
        self.n_clusters, self._total_weight = n_clusters, float(self._weights.sum())
        self.cost_error = self.to_objective(16.0 * distances.displacement * self._total_weight)

    def _sum_costs(self, medoids: Array) -> float:
        """The user's cost, given a medoid's point index for each sample of positive weight."""
        distances, points = self.problem.distances, self.point_of_sample[self._samples]
        with np.errstate(over="ignore", invalid="ignore"):
            scaled = float(self._weights @ distances.compute_pairs(points, medoids))
            cost = float(np.ldexp(scaled, self.exponent))
        is_in_range = scaled > _MIN_COST and 2.0**-1000 < cost < math.inf
        if not (is_in_range or (cost < math.inf and distances.are_zero(points, medoids))):
            raise ValueError(
                "The cost is beyond the range of float64, or under 1e-120 times the largest "
                "values. Scale X and sample_weight toward 1, and drop rows of extreme magnitude."
            )
        return cost

    def find_points(self, medoid_indices: Array) -> Array:
        """The distinct points of these samples."""
        if len(dropped := medoid_indices[self.point_of_sample[medoid_indices] < 0]):
            raise SampleError(
                "sample_weight is 0 for {} {}, and such a sample cannot be a medoid. Give it a "
                "small positive weight.",
                dropped,
            )
        return np.unique(self.point_of_sample[medoid_indices])

    def compute_objective(self, labels: Array) -> float:
        if (n_medoids := len(self.find_points(np.unique(labels)))) > self.n_clusters:
            raise ValueError(f"labels has {n_medoids} medoids, and n_clusters={self.n_clusters}")
        return self._sum_costs(self.point_of_sample[labels[self._samples]])

    def compute_trivial_cost(self) -> float:
        problem = self.problem
        candidates = problem.candidates[:: math.ceil(problem.n_points / _N_TRIVIAL_CANDIDATES)]
        tiles = problem.distances.iter_tiles(candidates)
        best = candidates[np.argmin(sum(problem.weights[rows] @ tile for rows, tile in tiles))]
        distances = problem.distances.compute_pairs(
            problem.candidates, np.full_like(self.rows, best)
        )
        with np.errstate(over="ignore", invalid="ignore"):  # with a distance for "unreachable"
            return float(np.nan_to_num(np.ldexp(problem.weights @ distances, self.exponent)))

    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        if displacement := self.problem.distances.displacement:
            total = 2.0 * safety_factor * displacement * math.sqrt(self._total_weight)
            bound = apply_perturbation_bound(bound, total)
        return unscale_bound(bound, self.exponent)

    def preserves_uniqueness(self) -> bool:
        return False

    def compute_cost_tolerance(self, cost: float) -> float:
        return 1e-11 * cost
