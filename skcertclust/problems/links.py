"""Must-link and cannot-link constraints between rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from .._utils.typing import Array
from .pair_sets import find_unique_pairs, is_listed_pair
from .sample_errors import SampleError

# The most pairs into which cannot-link groups are expanded.
MAX_CANNOT_LINK_PAIRS = 30_000_000

# Groups with at most MAX_EXPANDED_PAIRS pairs are always expanded. The file format fixes it.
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
            f"cannot_link separates {n_later.sum():,} pairs that could share a cluster, and the "
            f"limit is {MAX_CANNOT_LINK_PAIRS:,}. Give the pairs that matter as a sparse matrix."
        )
    i = np.repeat(np.arange(len(keys)), n_later)
    j = i + 1 + np.arange(len(i)) - np.repeat(np.cumsum(n_later) - n_later, n_later)
    return np.c_[rows[i], rows[j]]


@dataclass(frozen=True, eq=False)
class PairwiseConstraints:
    """Must-link and cannot-link group ids (n_rows,), and cannot-link pairs (n_pairs, 2).

    The id -1 puts a row in no group, and None means that there are no groups. ``group_duals``
    holds pairs of rows and the duals that `GroupRelaxation` uses, both (n_pairs, 2).
    """

    n_rows: int
    must_link: Array | None
    cannot_link: Array | None
    cannot_link_pairs: Array
    group_duals: tuple[Array, Array] | None = None

    def __bool__(self) -> bool:
        return self.must_link is not None or self.has_cannot_links

    @property
    def has_cannot_links(self) -> bool:
        return self.cannot_link is not None or len(self.cannot_link_pairs) > 0

    @cached_property
    def point_of_row(self) -> Array:
        """Must-link group ids (n_rows,) from 0, with a group for each unconstrained row."""
        rows = np.arange(self.n_rows)
        if self.must_link is None:
            return rows
        groups = np.where(self.must_link < 0, self.n_rows + rows, self.must_link)
        return np.unique(groups, return_inverse=True)[1]

    def _compute_group_keys(self, labels: Array) -> tuple[Array, Array]:
        """The keys that encode (cannot-link group, label), and the rows that have a group."""
        groups = np.empty(0, dtype=np.int64) if self.cannot_link is None else self.cannot_link
        rows = np.flatnonzero(groups >= 0)
        return groups[rows] * len(labels) + labels[rows], rows

    def _select_pairs_within(self, labels: Array) -> Array:
        pairs = self.cannot_link_pairs
        return pairs[labels[pairs[:, 0]] == labels[pairs[:, 1]]]

    def find_cannot_links_within(self, point_labels: Array) -> Array:
        """The distinct cannot-link pairs (n_pairs, 2) of points ``i < j`` with equal labels."""
        labels = point_labels[self.point_of_row]
        group_pairs = find_equal_key_pairs(*self._compute_group_keys(labels))
        pairs = np.vstack([self._select_pairs_within(labels), group_pairs])
        return find_unique_pairs(self.point_of_row[pairs], len(point_labels))

    def list_cannot_link_pairs(self, points: Array) -> Array:
        """All distinct cannot-link pairs (n_pairs, 2), with row i renumbered to ``points[i]``."""
        group_pairs = find_equal_key_pairs(*self._compute_group_keys(np.zeros_like(points)))
        pairs = np.vstack([self.cannot_link_pairs, group_pairs])
        return find_unique_pairs(points[pairs], self.n_rows)

    def mark_linked_rows(self) -> Array:
        """Whether each row is in a pair, or in a group with another row."""
        is_linked = np.bincount(self.point_of_row)[self.point_of_row] > 1
        is_linked[self.cannot_link_pairs] = True
        is_linked[self.find_group_conflicts(np.zeros(self.n_rows, dtype=np.int64))] = True
        return is_linked

    def find_largest_cannot_link_group(self) -> Array:
        """Its rows, or none if there are no groups."""
        keys, rows = self._compute_group_keys(np.zeros(self.n_rows, dtype=np.int64))
        return rows[keys == np.bincount(keys // self.n_rows, minlength=1).argmax() * self.n_rows]

    def is_cannot_link(self, i: Array, j: Array) -> Array:
        """Whether ``cannot_link`` names each pair, in a group or in either order."""
        is_named = is_listed_pair(i, j, self.cannot_link_pairs, self.n_rows)
        if self.cannot_link is not None:
            is_named |= (self.cannot_link[i] == self.cannot_link[j]) & (self.cannot_link[i] >= 0)
        return is_named

    def is_always_cut(self, i: Array, j: Array) -> Array:
        """Whether a cannot-link separates each pair, or any rows that must-links join to them."""
        if self.must_link is None:
            return self.is_cannot_link(i, j)
        points, n_rows = self.point_of_row, self.n_rows
        first, second = points[i], points[j]
        is_cut = is_listed_pair(first, second, points[self.cannot_link_pairs], n_rows)
        if self.cannot_link is not None:
            rows = np.flatnonzero(self.cannot_link >= 0)
            entries = np.ones(len(rows), dtype=bool), (points[rows], self.cannot_link[rows])
            membership = sparse.csr_array(entries, shape=(n_rows, n_rows))
            is_cut |= np.diff((membership[first] * membership[second]).indptr) > 0
        return is_cut & (first != second)

    def select_rows(self, rows: Array) -> PairwiseConstraints:
        """The constraints among ``rows``, renumbered from 0, and without duals."""

        def select_groups(groups: Array | None) -> Array | None:
            if groups is None:
                return None
            return np.unique(np.r_[-1, groups[rows]], return_inverse=True)[1][1:] - 1

        new_index = np.full(self.n_rows, -1)
        new_index[rows] = np.arange(len(rows))
        pairs = new_index[self.cannot_link_pairs]
        must_link, cannot_link = select_groups(self.must_link), select_groups(self.cannot_link)
        return PairwiseConstraints(
            len(rows), must_link, cannot_link, pairs[(pairs >= 0).all(axis=1)]
        )

    def find_group_conflicts(self, labels: Array) -> Array:
        """Pairs (n_pairs, 2) of one group and label, with each but the first such row second."""
        keys, rows = self._compute_group_keys(labels)
        order = np.argsort(keys, kind="stable")
        indices = np.flatnonzero(np.diff(keys[order]) == 0)
        return np.c_[rows[order[indices]], rows[order[indices + 1]]]

    def find_violated_cannot_link(self, labels: Array) -> list[int]:
        """One cannot-link pair whose rows have the same label, or an empty list."""
        pairs = np.vstack([self._select_pairs_within(labels), self.find_group_conflicts(labels)])
        return sorted(pairs[:1].ravel().tolist())

    def check_consistency(self) -> None:
        if conflict := self.find_violated_cannot_link(self.point_of_row):
            raise SampleError(
                "The {} {} are joined by must_link and separated by cannot_link. Remove one of the "
                "two constraints.",
                conflict,
            )

    def check_labels(self, labels: Array) -> None:
        """Raise ValueError unless ``labels`` (n_rows,) satisfy the constraints."""
        if conflict := self.find_violated_cannot_link(labels):
            raise SampleError("The labels join {} {}, against cannot_link", conflict)
        group_labels = np.empty_like(labels)
        group_labels[self.point_of_row] = labels
        if len(rows := np.flatnonzero(group_labels[self.point_of_row] != labels)):
            raise SampleError("The labels separate {} {} from its must_link group", rows[:1])
