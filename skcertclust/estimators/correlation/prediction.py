"""Assigns new samples to the clusters of a correlation clustering. The checker does not use it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array, Matrix
from ...problems.correlation import affinity, features
from ...problems.correlation.neighbors import find_nearest_rows
from ...problems.correlation.similarity_validation import (
    check_finite_entries,
    check_unmasked,
    extract_stored_entries,
    is_dataframe,
    reorder_columns,
)
from ...solvers.cost_model import PARALLEL_SPEEDUP, estimate_work
from ..alignment import to_pandas_index

# On small data, a row has at most _MAX_NEIGHBOR_FRACTION of the distinct rows as its neighbors.
_MAX_NEIGHBOR_FRACTION = 0.25

# scikit-learn searches a k-d tree up to _MAX_TREE_FEATURES features, and compares all pairs beyond.
_MAX_TREE_FEATURES = 15


class Affinity:
    """Computes similarities to the training samples ``X_fit``, of shape (n_fit, n_features)."""

    # Dense similarities are formed for a few rows at a time.
    is_sparse = False

    # Distances need the residuals of features that float64 rounds.
    uses_distances = False

    def __call__(self, X: Matrix) -> Matrix:
        """A dense or CSR matrix of shape (n_samples, n_fit). Precomputed ``X`` is one."""
        return X

    def predict_labels(self, X: Matrix, labels: Array, rule: AssignmentRule) -> Array:
        """Each row's cluster of the largest total weight (the first, in a tie), or -1 if not > 0.

        ``labels`` (n_fit,) are those of the training samples.
        """
        n_fit, predicted = len(labels), np.empty(X.shape[0], dtype=labels.dtype)
        membership = sparse.csr_array((np.ones(n_fit), labels, np.arange(n_fit + 1)))
        is_sparse = self.is_sparse or (isinstance(self, PrecomputedAffinity) and sparse.issparse(X))
        for chunk in iter_row_chunks(X.shape[0], 1 if is_sparse else n_fit):
            check_finite_entries(S := self(X[chunk]), first_row=chunk.start)
            predicted[chunk] = rule.select_clusters(S, membership)
        return predicted


class PrecomputedAffinity(Affinity):
    """``ids`` is the result of `get_sample_index` for the training data."""

    def __init__(self, ids: Any):
        self.ids = ids

    def align_columns(self, X: Any) -> Any:
        """The user's input, with its columns in the order of the training samples."""
        return (
            reorder_columns(X, to_pandas_index(self.ids))
            if self.ids is not None and is_dataframe(X)
            else X
        )


class KernelAffinity(Affinity):
    """The rbf kernel, or without ``gamma`` the cosine."""

    def __init__(self, X_fit: Matrix, gamma: float | None):
        self.X_fit, self.gamma = X_fit, gamma
        self.uses_distances = gamma is not None

    def __call__(self, X: Matrix) -> Array:
        X = features.to_float64_features(X)
        if self.gamma is None:
            return affinity.compute_cosine(X, self.X_fit)
        return affinity.apply_rbf(affinity.compute_cross_distances(X, self.X_fit), self.gamma)


class CallableAffinity(Affinity):
    """The user's callable. One row shows whether it gives sparse matrices."""

    def __init__(self, X_fit: Matrix, function: Callable[[Matrix, Matrix], Matrix]):
        self.X_fit, self.function = X_fit, function
        self.is_sparse = sparse.issparse(self(X_fit[:1]))

    def __call__(self, X: Matrix) -> Matrix:
        S = self.function(X, self.X_fit)
        if np.shape(S) != (expected := (X.shape[0], self.X_fit.shape[0])):
            raise ValueError(
                "affinity(X, Y) must return the similarity of each row of X to each row of Y, "
                f"with shape {expected}. Got shape {np.shape(S)}."
            )
        check_unmasked(S, "The result of affinity(X, Y)")
        return check_array(S, accept_sparse="csr", ensure_all_finite=False)


class KNeighborsAffinity(Affinity):
    """The edges that each new sample would have if appended to the training data.

    The graph's nodes are the distinct training samples, and the result has a column for each.
    """

    is_sparse = uses_distances = True

    def __init__(self, X_fit: Matrix, n_neighbors: int):
        self._row_indices = np.unique(features.find_first_occurrences(X_fit))
        self.X_fit, n_fit = X_fit[self._row_indices], len(self._row_indices)
        self.n_neighbors = min(n_neighbors, max(int(_MAX_NEIGHBOR_FRACTION * n_fit), 1), n_fit - 1)

    def predict_labels(self, X: Matrix, labels: Array, rule: AssignmentRule) -> Array:
        """A duplicate of a training sample gets that row's label, as it would in the fit."""
        X, labels = features.to_float64_features(X), labels[self._row_indices]
        if sparse.issparse(X) or sparse.issparse(self.X_fit):
            stacked = sparse.vstack(
                [features.to_csr_features(self.X_fit), features.to_csr_features(X)], format="csr"
            )
        else:
            stacked = np.vstack([self.X_fit, X])
        first_occurrences = features.find_first_occurrences(stacked)[len(labels) :]
        predicted = labels.take(first_occurrences, mode="clip")
        if len(unseen := np.flatnonzero(first_occurrences >= len(labels))):
            predicted[unseen] = super().predict_labels(X[unseen], labels, rule)
        return predicted

    def estimate_graph_work(self) -> float:
        """A low estimate for `build_graph`, which does not depend on the matrix format."""
        (n_rows, n_features), n_entries = self.X_fit.shape, int((self.X_fit != 0).sum())
        work = estimate_work(sorted_elements=4 * self.n_neighbors * n_rows)
        if n_features <= _MAX_TREE_FEATURES:
            return work + estimate_work(scalar_ops=60 * self.n_neighbors * n_entries)
        scan_work = estimate_work(scalar_ops=n_rows**2, float64_flops=2 * n_rows * n_entries)
        return work + scan_work / PARALLEL_SPEEDUP

    def build_graph(self) -> Matrix:
        """The training graph. Each sample's distance to its farthest neighbor is kept."""
        graph, self._radii = affinity.build_neighbor_graph(self.X_fit, self.n_neighbors)
        return graph

    def __call__(self, X: Matrix) -> Matrix:
        X, n_new = features.to_float64_features(X), X.shape[0]
        new_indices = [np.repeat(np.arange(n_new), self.n_neighbors)]
        fit_indices = [find_nearest_rows(X, self.X_fit, self.n_neighbors)[0].ravel()]
        pending = np.arange(self.X_fit.shape[0])
        n_queried = 2 + 2 * self.n_neighbors * n_new // len(pending)  # twice the expected count
        while len(pending):  # the new samples within each training sample's radius
            indices, distances = find_nearest_rows(self.X_fit[pending], X, min(n_queried, n_new))
            is_within = distances < self._radii[pending, None]
            new_indices.append(indices[is_within])
            fit_indices.append(np.repeat(pending, is_within.sum(axis=1)))
            pending, n_queried = pending[is_within[:, -1] & (n_queried < n_new)], 4 * n_queried
        links = np.concatenate(new_indices), np.concatenate(fit_indices)
        shape = n_new, self.X_fit.shape[0]
        return sparse.csr_array((np.ones(len(links[0]), dtype=bool), links), shape=shape)


def _select_clusters(totals: Array) -> Array:
    """The argmax of each row of ``totals`` (n_samples, n_clusters), or -1 if not positive."""
    return np.where(totals.max(axis=1) > 0.0, totals.argmax(axis=1), -1)


def _select_stored_clusters(stored: Matrix, totals: Array) -> Array:
    """As `_select_clusters`, given the ``totals`` of the entries of a COO array."""
    best, n_clusters = np.zeros(stored.shape[0]), stored.shape[1]
    np.maximum.at(best, stored.row, totals)
    is_best, predicted = totals == best[stored.row], np.full(len(best), n_clusters)
    np.minimum.at(predicted, stored.row[is_best], stored.col[is_best])
    return np.where(best > 0.0, predicted, -1)


class ThresholdRule(NamedTuple):
    """A pair weighs its similarity, or ``absent`` if it is not stored, minus ``threshold``."""

    threshold: float
    absent: float

    def select_clusters(self, S: Matrix, membership: Matrix) -> Array:
        """``S`` is (n_samples, n_fit), and ``membership`` is (n_fit, n_clusters)."""
        threshold, absent = self
        if not sparse.issparse(S):
            return _select_clusters((S - np.float64(threshold)) @ membership)
        # Each total is its value with no pair stored, plus a correction for the stored pairs.
        entries = extract_stored_entries(S)
        entries.data -= absent
        stored, unstored = entries @ membership, (absent - threshold) * membership.sum(axis=0)
        if absent > threshold:  # a cluster with no stored pair can have the largest total
            chunks = iter_row_chunks(*stored.shape)
            return np.concatenate(
                [_select_clusters(stored[chunk].toarray() + unstored) for chunk in chunks]
            )
        stored = stored.tocoo()
        return _select_stored_clusters(stored, stored.data + unstored[stored.col])


class ModularityRule(NamedTuple):
    """The modularity weights of the training graph with one new node added.

    ``cluster_fractions`` (n_clusters,) holds each cluster's share of ``total_degree``.
    """

    resolution: float
    total_degree: float
    cluster_fractions: Array

    def select_clusters(self, S: Matrix, membership: Matrix) -> Array:
        entries = extract_stored_entries(S)
        if (min_weight := entries.data.min(initial=0.0)) < 0.0:
            raise ValueError(
                f"threshold='modularity' requires non-negative edge weights. Got {min_weight}."
            )
        unit = self.total_degree or entries.data.max(initial=0.0) or 1.0
        entries.data /= unit
        stored = (entries @ membership).tocoo()
        degrees = entries.sum(axis=1)[stored.row]
        new_totals = self.total_degree / unit + 2.0 * degrees
        fractions = (self.cluster_fractions[stored.col] + stored.data) / new_totals
        return _select_stored_clusters(stored, stored.data - self.resolution * degrees * fractions)


type AssignmentRule = ThresholdRule | ModularityRule
