"""Operations on arrays of cluster labels and indices."""

import numpy as np

from .typing import Array


def compute_merged_indices(n_points: int, first: int, second: int) -> Array:
    """The new index of each point when ``second`` merges into ``first``."""
    index = np.arange(n_points) - (np.arange(n_points) > second)
    index[second] = first
    return index


def renumber_by_appearance(labels: Array) -> Array:
    """Renumber labels so that equal partitions give equal arrays."""
    first_indices = np.full(int(labels.max()) + 1, len(labels))
    np.minimum.at(first_indices, labels, np.arange(len(labels)))
    rank = np.empty(len(first_indices), dtype=np.int64)
    rank[np.argsort(first_indices, kind="stable")] = np.arange(len(first_indices))
    return rank[labels]


def split_indices_by_label(labels: Array, n_labels: int) -> list[Array]:
    """The ascending indices of each label in ``range(n_labels)``. The label -1 is skipped."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, np.searchsorted(labels[order], np.arange(n_labels)))[1:]


def is_missing(column: Array) -> Array:
    """Which values are None, NaN, NaT or pandas' NA, which compares as neither true nor false."""
    if column.dtype != object:
        return column != column
    self_comparisons = ((value == value) if value is not None else False for value in column)
    return np.fromiter(
        (is_equal is not True and is_equal is not np.True_ for is_equal in self_comparisons),
        bool,
        len(column),
    )


def downcast_integers(index: Array) -> Array:
    """Integers in the smallest type that holds them, for storing."""
    return index.astype(np.min_scalar_type(-int(np.abs(index).max(initial=0)) - 1))


def renumber_labels(labels: Array) -> Array:
    """Labels in ``range(len(labels))``, numbered without gaps."""
    return (np.cumsum(np.bincount(labels) > 0) - 1)[labels]


def sample_indices(rng: np.random.Generator, sampling_weights: Array, n_draws: int) -> Array:
    """``rng.choice`` with replacement, for weights that need not sum to 1 and may all be 0."""
    cumulative = np.cumsum(sampling_weights)
    return np.searchsorted(cumulative[:-1], rng.random(n_draws) * cumulative[-1], side="right")
