"""Must-link and cannot-link constraints between rows."""

from typing import NamedTuple

import numpy as np

from ..._utils.typing import Array
from .pair_sets import is_listed_pair

# Cannot-link groups are expanded into pairs within each component of positive pairs.
MAX_CANNOT_LINK_PAIRS = 30_000_000

# Groups with at most this many pairs are always expanded. It is part of the file format.
MAX_EXPANDED_PAIRS = 2**18


def count_group_pairs(groups: Array) -> int:
    sizes = np.bincount(groups[groups >= 0])
    return int(sizes @ (sizes - 1)) // 2


def find_equal_key_pairs(keys: Array, rows: Array) -> Array:
    """All pairs (n_pairs, 2) of the ``rows`` whose ``keys`` are equal."""
    order = np.argsort(keys, kind="stable")
    keys, rows = keys[order], rows[order]
    n_later = np.searchsorted(keys, keys, side="right") - np.arange(len(keys)) - 1
    if n_later.sum() > MAX_CANNOT_LINK_PAIRS:
        raise ValueError(
            f"cannot_link separates {n_later.sum():,} connected pairs, and the limit is "
            f"{MAX_CANNOT_LINK_PAIRS:,}. Raise the threshold, or give the pairs that matter as a "
            "sparse matrix."
        )
    i = np.repeat(np.arange(len(keys)), n_later)
    j = i + 1 + np.arange(len(i)) - np.repeat(np.cumsum(n_later) - n_later, n_later)
    return np.c_[rows[i], rows[j]]


def _find_adjacent_equal_keys(keys: Array, rows: Array) -> Array:
    """The pairs (n_pairs, 2) of ``rows`` with equal ``keys`` that sorting makes adjacent."""
    order = np.argsort(keys, kind="stable")
    indices = np.flatnonzero(np.diff(keys[order]) == 0)
    return np.c_[rows[order[indices]], rows[order[indices + 1]]]


class PairwiseConstraints(NamedTuple):
    """Must-link and cannot-link group ids (n_rows,), and cannot-link pairs (n_pairs, 2).

    The id -1 puts a row in no group, and None means that there are no groups. With
    ``relaxes_groups``, presolve separates only ``cannot_link_pairs``, which gives a relaxation.
    """

    must_link: Array | None
    cannot_link: Array | None
    cannot_link_pairs: Array
    relaxes_groups: bool = False

    def find_must_link_groups(self, n_rows: int) -> Array:
        """Group ids (n_rows,) from 0, with a group of its own for each unconstrained row."""
        if self.must_link is None:
            return np.arange(n_rows)
        groups = np.where(self.must_link < 0, n_rows + np.arange(n_rows), self.must_link)
        return np.unique(groups, return_inverse=True)[1]

    def _compute_group_keys(self, labels: Array) -> tuple[Array, Array]:
        """The keys that encode (cannot-link group, label), and the rows that have a group."""
        groups = np.empty(0, dtype=np.int64) if self.cannot_link is None else self.cannot_link
        rows = np.flatnonzero(groups >= 0)
        return groups[rows] * len(labels) + labels[rows], rows

    def _select_pairs_within(self, labels: Array) -> Array:
        pairs = self.cannot_link_pairs
        return pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]

    def find_cannot_links_within(self, labels: Array) -> Array:
        """The cannot-link pairs (n_pairs, 2) of presolve whose rows have the same label."""
        if self.relaxes_groups:
            return self._select_pairs_within(labels)
        return np.vstack(
            [
                self._select_pairs_within(labels),
                find_equal_key_pairs(*self._compute_group_keys(labels)),
            ]
        )

    def is_cannot_link(self, i: Array, j: Array, n_rows: int) -> Array:
        """Whether ``cannot_link`` names each pair, in a group or in either order."""
        is_named = is_listed_pair(i, j, self.cannot_link_pairs, n_rows)
        if self.cannot_link is not None:
            is_named |= (self.cannot_link[i] == self.cannot_link[j]) & (self.cannot_link[i] >= 0)
        return is_named

    def select_rows(self, rows: Array, n_rows: int) -> PairwiseConstraints:
        """The constraints among ``rows``, renumbered from 0."""
        new_index = np.full(n_rows, -1)
        new_index[rows] = np.arange(len(rows))
        pairs = new_index[self.cannot_link_pairs]
        must_link, cannot_link = (
            None if groups is None else np.unique(np.r_[-1, groups[rows]], return_inverse=True)[1]
            for groups in (self.must_link, self.cannot_link)
        )
        return PairwiseConstraints(
            None if must_link is None else must_link[1:] - 1,
            None if cannot_link is None else cannot_link[1:] - 1,
            pairs[(pairs >= 0).all(axis=1)],
            self.relaxes_groups,
        )

    def find_group_conflicts(self, labels: Array) -> Array:
        """Pairs (n_pairs, 2) of one group and label, with each but the first such row second."""
        return _find_adjacent_equal_keys(*self._compute_group_keys(labels))

    def find_violated_cannot_link(self, labels: Array) -> list[int]:
        """One cannot-link pair whose rows have the same label, or an empty list."""
        pairs = np.vstack([self._select_pairs_within(labels), self.find_group_conflicts(labels)])
        return sorted(pairs[:1].ravel().tolist())
