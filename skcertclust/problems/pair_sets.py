"""Set operations on unordered pairs of indices below ``size``, given as arrays (n_pairs, 2).

They sort, since the hash table of ``np.unique`` and ``np.isin`` is ten times as slow on such keys.
"""

import numpy as np

from .._utils.typing import Array


def _encode_pairs(first: Array, second: Array, size: int) -> Array:
    return np.minimum(first, second).astype(np.int64) * size + np.maximum(first, second)


def find_unique_pairs(pairs: Array, size: int) -> Array:
    """The distinct pairs in lexicographic order, each with its smaller index first."""
    keys = np.sort(_encode_pairs(pairs[:, 0], pairs[:, 1], size))
    return np.column_stack(np.divmod(keys[np.diff(keys, prepend=-1) > 0], size))


def is_listed_pair(first: Array, second: Array, pairs: Array, size: int) -> Array:
    """Whether ``pairs`` holds each ``(first[c], second[c])``, in either order."""
    keys = np.r_[np.sort(_encode_pairs(pairs[:, 0], pairs[:, 1], size)), size**2]
    queries = _encode_pairs(first, second, size)
    return keys[np.searchsorted(keys, queries)] == queries
