"""``init_labels``: a partition to start from, whose cluster numbers the result keeps."""

from typing import Any

import numpy as np

from ..._utils.labels import is_missing
from ..._utils.typing import Array
from ..label_encoding import read_partition

_MAX_NUMBER = 2**53


def read_initial_labels(init_labels: Any, n_samples: int, sample_index: Any) -> Array:
    """Each sample's cluster number (n_samples,), or -1 for a new sample."""
    column = read_partition(init_labels, n_samples, sample_index, "init_labels")
    numbers, is_given = np.full(n_samples, -1), ~is_missing(column)
    given = np.array(column[is_given].tolist())
    if len(given) and not (
        given.dtype.kind in "iuf"
        and ((given >= 0) & (given < _MAX_NUMBER)).all()
        and not (given % 1).any()
    ):
        raise ValueError(
            "init_labels must hold cluster numbers, which are integers from 0, or None or NaN for "
            f"a new sample. Got {column[is_given][:5].tolist()}..., of type {given.dtype}."
        )
    numbers[is_given] = given
    return numbers


def separate_new_samples(numbers: Array) -> Array:
    """Labels from 0, with a singleton for each new sample."""
    return np.unique(
        np.where(numbers < 0, -1 - np.arange(len(numbers)), numbers), return_inverse=True
    )[1]


def assign_cluster_numbers(labels: Array, old_numbers: Array) -> Array:
    """A number (n_clusters,) for each cluster of ``labels``, given the samples' ``old_numbers``.

    Where several clusters overlap most with one old cluster, the largest overlap takes its number.
    """
    is_old, n_clusters = old_numbers >= 0, labels.max() + 1
    old_values, old_labels = np.unique(old_numbers[is_old], return_inverse=True)
    keys, overlaps = np.unique(old_labels * n_clusters + labels[is_old], return_counts=True)
    pairs = np.array(np.divmod(keys[np.argsort(-overlaps, kind="stable")], n_clusters))
    for side in (1, 0):  # the first pair of each cluster, and of those the first of each old one
        pairs = pairs[:, np.sort(np.unique(pairs[side], return_index=True)[1])]
    numbers = np.full(n_clusters, -1)
    numbers[pairs[1]] = old_values[pairs[0]]
    numbers[numbers < 0] = old_numbers.max() + 1 + np.arange(n_clusters - pairs.shape[1])
    return numbers
