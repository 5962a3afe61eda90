"""Weighted k-means: minimize the sum of squared distances to k centers."""

import math
from typing import Self

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist, pdist, squareform

from ..._utils.jit import jit_strict
from ..._utils.labels import compute_merged_indices
from ..._utils.typing import Array, Matrix
from ..base import BoundPostsolve, PartitionProblem
from ..distances import compute_assignment_cost, to_canonical_csr
from ..error_bounds import UNDERFLOW, apply_perturbation_bound, compute_roundoff_bound

# Above _MIN_DENSE_FRACTION of nonzeros, a dense matrix product is faster than a sparse one.
_MIN_DENSE_FRACTION = 0.04


@jit_strict
def _compute_dense_centroids(points: Array, weights: Array, labels: Array, means: Array) -> float:
    """Fill ``means`` (n_clusters, n_features) and return the cost.

    Coordinates are relative to each cluster's point of largest weight, to avoid cancellation.
    """
    n_clusters, n_features = means.shape
    max_weights, cluster_weights = np.zeros(n_clusters), np.zeros(n_clusters)
    shift = np.zeros((n_clusters, n_features))
    for i in range(len(points)):
        a = labels[i]
        cluster_weights[a] += weights[i]
        if weights[i] > max_weights[a]:
            max_weights[a] = weights[i]
            for j in range(n_features):
                means[a, j] = points[i, j]
    for i in range(len(points)):
        a = labels[i]
        fraction = weights[i] / cluster_weights[a] if weights[i] else 0.0
        for j in range(n_features):
            shift[a, j] += fraction * (points[i, j] - means[a, j])
    feature_costs = np.zeros(n_features)
    for i in range(len(points)):
        a, weight = labels[i], weights[i]
        if weight:
            for j in range(n_features):
                residual = points[i, j] - means[a, j] - shift[a, j]
                feature_costs[j] += (weight * residual) * residual  # the square alone may underflow
    cost = 0.0
    for j in range(n_features):
        cost += feature_costs[j]
        for a in range(n_clusters):
            means[a, j] += shift[a, j]
    return cost


def compute_centroids(
    points: Matrix, weights: Array, labels: Array, n_clusters: int
) -> tuple[Array, float]:
    """The weighted means (n_clusters, n_features), 0 for an empty cluster, and the cost."""
    means = np.zeros((n_clusters, points.shape[1]))
    if not sparse.issparse(points):
        return means, _compute_dense_centroids(
            points, weights, labels.astype(np.int64, copy=False), means
        )
    cost = 0.0
    for a in np.unique(labels[weights > 0]):
        rows = np.flatnonzero((labels == a) & (weights > 0))
        members, member_weights = points[rows], weights[rows]
        means[a] = (member_weights / member_weights.sum()) @ members
        cost += compute_assignment_cost(members, means[a : a + 1], member_weights)[1]
    return means, cost


class KMeansProblem(PartitionProblem):
    """``points`` (n_points, n_features) with positive ``weights`` (n_points,).

    ``cannot_link_pairs`` (n_pairs, 2) are the pairs that branching has separated. A cluster costs
    at least the sum of its restrictions to disjoint subsets, so the problem decomposes.
    """

    def __init__(
        self,
        points: Matrix,
        weights: Array,
        n_clusters: int,
        *,
        n_samples: int | None = None,
        cannot_link_pairs: Array | None = None,
        uncertainty: float = 0.0,
        cache_key: bytes | None = None,
    ):
        self.points, self.weights, self.n_clusters = points, weights, n_clusters
        self.n_points, self.n_features = points.shape
        self.is_sparse = sparse.issparse(points)
        self.n_samples = n_samples or self.n_points  # before duplicates were merged
        self.uncertainty = uncertainty  # the largest distance from a sample to its point
        self.cannot_link_pairs = (
            np.empty((0, 2), dtype=np.int64) if cannot_link_pairs is None else cannot_link_pairs
        )
        self._set_cache_key(cache_key)

    def compute_centroids(self, labels: Array) -> tuple[Array, float]:
        return compute_centroids(self.points, self.weights, labels, self.n_clusters)

    def compute_cost(self, labels: Array) -> float:
        return self.compute_centroids(labels)[1] if self.is_feasible(labels) else math.inf

    def estimate_copy_work(self) -> float:
        return 3e-5 + 5e-9 * self.n_points + (2e-8 if self.is_sparse else 1.5e-9) * self.points.size

    def list_separated_pairs(self) -> Array:
        """``cannot_link_pairs`` and the pairs that the constraints separate, (n_pairs, 2)."""
        pairs = (constraint.get_separated_pairs() for constraint in self.constraints)
        return np.vstack([self.cannot_link_pairs, *pairs])

    def compute_distance_lower_bounds(self, point: int | None = None) -> Array:
        """Lower bounds on squared distances: (n_points, n_points), or (n_points,) from a point."""
        error, points = compute_roundoff_bound(2 * self.n_features + 8), self.points
        selected = slice(None) if point is None else slice(point, point + 1)
        if self.is_sparse:
            norms = (points**2).sum(axis=1) * (1.0 - 2.0 * error)
            if point is None and points.nnz > _MIN_DENSE_FRACTION * math.prod(points.shape):
                products = (dense := points.toarray()) @ dense.T
            else:
                products = (points @ points[selected].T).toarray().T
            bounds = np.maximum(norms[selected, None] + norms - 2.0 * products, 0.0)
            return np.minimum(bounds, bounds.T) if point is None else bounds[0]
        if point is None:
            return squareform(pdist(points, "sqeuclidean") * (1.0 - error))
        return cdist(points[selected], points, "sqeuclidean")[0] * (1.0 - error)

    def select_points(self, points: Array) -> Self:
        """Sparse subproblems drop their empty columns, which keeps the dense centers small."""
        rows, cache_key = self.points[points], self._derive_cache_key("subset", points)
        if self.is_sparse and rows.nnz:
            used, columns = np.unique(rows.indices, return_inverse=True)
            entries = rows.data, columns.astype(rows.indices.dtype), rows.indptr
            rows = sparse.csr_array(entries, shape=(len(points), len(used)))
        return type(self)(rows, self.weights[points], self.n_clusters, cache_key=cache_key)

    def separate_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        problem = type(self)(
            self.points,
            self.weights,
            self.n_clusters,
            cannot_link_pairs=np.vstack([self.cannot_link_pairs, [[i, j]]]),
            cache_key=self._derive_cache_key("cannot-link", (i, j)),
        )
        return problem.replace_constraints(self.constraints), lambda bound: bound

    def merge_points(self, i: int, j: int) -> tuple[Self, BoundPostsolve]:
        pair = self.points[[i, j]]
        x, y = pair.toarray() if self.is_sparse else pair
        v, w = self.weights[i], self.weights[j]
        squared_distance = float(((y - x) ** 2).sum())
        merge_cost = v * (w / (v + w)) * squared_distance
        mean = x + w / (v + w) * (y - x) if v >= w else y + v / (v + w) * (x - y)
        min_fraction = min(v, w) / (v + w)
        mean_error = compute_roundoff_bound(2) * np.abs(mean[x != y]).sum()
        mean_error += compute_roundoff_bound(8) * min_fraction * np.abs(y - x).sum()
        displacement = 2.0 * math.sqrt(v + w) * mean_error

        remaining = np.delete(np.arange(self.n_points), j)
        weights = self.weights[remaining]
        weights[i] = v + w
        if self.is_sparse:
            remaining[i] = self.n_points
            points = to_canonical_csr(sparse.vstack([self.points, sparse.csr_array([mean])]))[
                remaining
            ]
        else:
            points = self.points[remaining]
            points[i] = mean
        pairs = compute_merged_indices(self.n_points, i, j)[self.cannot_link_pairs]
        is_infeasible = (pairs[:, 0] == pairs[:, 1]).any()
        problem = type(self)(
            points,
            weights,
            self.n_clusters,
            cannot_link_pairs=pairs,
            cache_key=self._derive_cache_key("must-link", (i, j)),
        )
        for constraint in self.constraints:
            merged, is_violated = constraint.merge_points(problem, i, j)
            problem.constraints += (merged,)
            is_infeasible |= is_violated

        def postsolve_bound(bound: float) -> float:
            if is_infeasible:
                return math.inf
            total = merge_cost + apply_perturbation_bound(bound, displacement)
            error = compute_roundoff_bound(self.n_features + 16)
            return max(total * (1.0 - error) - UNDERFLOW, 0.0)

        return problem, postsolve_bound
