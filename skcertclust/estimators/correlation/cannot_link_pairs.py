"""Selects the pairs of large cannot-link groups that the bound uses, in linear memory.

Any subset of the pairs gives a relaxation, and so a valid bound.
"""

import numpy as np

from ..._utils.typing import Array, Matrix
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.links import (
    MAX_CANNOT_LINK_PAIRS,
    MAX_EXPANDED_PAIRS,
    find_equal_key_pairs,
)
from ...problems.pair_sets import find_unique_pairs

# Among the neighbors of one row that share a group, each gets up to _MAX_PARTNERS pairs.
_MAX_PARTNERS = 3

# Groups are expanded into at most _PAIRS_PER_ENTRY pairs for each row and stored entry.
_PAIRS_PER_ENTRY = 2


def compute_pair_limit(pairs: Matrix) -> int:
    limit = MAX_EXPANDED_PAIRS + _PAIRS_PER_ENTRY * (pairs.nnz + pairs.shape[0])
    return int(min(limit, MAX_CANNOT_LINK_PAIRS))


def _find_nearby_pairs(weights: Matrix, groups: Array, max_pairs: int) -> Array:
    """Pairs of one group that are within two positive edges, of shape (n_pairs, 2)."""
    n_rows = len(groups)
    entries = np.flatnonzero((weights.data > 0.0) & (groups >= 0)[weights.indices])
    entries, grouped = entries[:: 1 + len(entries) // max_pairs], np.flatnonzero(groups >= 0)
    centers = np.r_[grouped, np.searchsorted(weights.indptr, entries, side="right") - 1]
    rows = np.r_[grouped, weights.indices[entries]]
    keys = centers * n_rows + groups[rows]
    order = np.argsort(keys, kind="stable")
    keys, rows, pairs = keys[order], rows[order], []
    for offset in range(1, _MAX_PARTNERS + 1):
        indices = np.flatnonzero(keys[offset:] == keys[:-offset])
        pairs.append(np.c_[rows[indices], rows[indices + offset]])
    return find_unique_pairs(np.vstack(pairs)[:max_pairs], n_rows)


def select_cannot_link_pairs(
    original: OriginalCorrelationProblem, groups: Array, max_pairs: int
) -> Array | None:
    """Pairs (n_pairs, 2) of equal ``groups``, or None if at most ``max_pairs`` are connected.

    ``original`` has no cannot-links. The components with the fewest pairs keep all of theirs.
    """
    groups, n_rows = groups.astype(np.int64), len(groups)
    components = original.problem.find_components()[original.point_of_sample]
    rows = np.flatnonzero(groups >= 0)
    keys = components[rows] * n_rows + groups[rows]
    distinct_keys, sizes = np.unique(keys, return_counts=True)
    counts = np.bincount(distinct_keys // n_rows, sizes * (sizes - 1) // 2)
    if counts.sum() <= max_pairs:
        return None
    order = np.argsort(counts, kind="stable")
    is_expanded = np.isin(components[rows], order[np.cumsum(counts[order]) <= max_pairs // 2])
    groups[rows[is_expanded]] = -1
    return np.vstack(
        [
            find_equal_key_pairs(keys[is_expanded], rows[is_expanded]),
            _find_nearby_pairs(original.sample_problem.pairs, groups, max_pairs // 2),
        ]
    )
