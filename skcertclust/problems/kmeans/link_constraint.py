"""k-means in which some samples must share a cluster, and some cannot."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ..._utils.labels import compute_merged_indices
from ..._utils.typing import Array
from ..base import Constraint
from ..links import PairwiseConstraints
from ..sample_errors import SampleError
from .original import OriginalKMeansProblem, SampleConstraint
from .problem import KMeansProblem


@dataclass(frozen=True)
class SampleLinks(SampleConstraint):
    """Presolve merges each must-link group into one point, so only the cannot-links remain."""

    links: PairwiseConstraints

    def get_merged_groups(self) -> Array | None:
        return None if self.links.must_link is None else self.links.point_of_row

    def check_labels(self, labels: Array, original: OriginalKMeansProblem) -> None:
        self.links.check_labels(labels)

    def build_constraint(self, original: OriginalKMeansProblem) -> CannotLinkConstraint | None:
        links, points, k = self.links, original.point_of_sample, original.problem.n_clusters
        links.check_consistency()
        if len(rows := np.flatnonzero(links.mark_linked_rows() & (points < 0))):
            raise SampleError(
                "must_link or cannot_link names {} {}, whose sample_weight is 0 or negligible. A "
                "weight of 0 drops a sample, so remove those links, or raise the weight.",
                rows,
            )
        if len(rows := links.find_largest_cannot_link_group()) > k:
            raise SampleError(
                f"cannot_link puts {{}} {{}} in {len(rows)} different clusters, but "
                f"n_clusters={k}. Raise n_clusters, or remove some of these constraints.",
                rows,
            )
        pairs = links.list_cannot_link_pairs(points)
        return CannotLinkConstraint(pairs) if len(pairs) else None


@dataclass(frozen=True, eq=False)
class CannotLinkConstraint(Constraint):
    """The two points of each row of ``separated_pairs`` (n_pairs, 2) are in different clusters."""

    separated_pairs: Array

    def __eq__(self, other: object) -> bool:
        is_same_kind = isinstance(other, CannotLinkConstraint)
        return is_same_kind and np.array_equal(self.separated_pairs, vars(other)["separated_pairs"])

    def get_separated_pairs(self) -> Array:
        return self.separated_pairs

    def is_feasible(self, problem: KMeansProblem, labels: Array) -> bool:
        return bool(np.not_equal(*labels[self.separated_pairs.T]).all())

    def admits_clusters(self, problem: KMeansProblem, members: Array) -> Array:
        return ~members[:, self.separated_pairs].all(axis=2).any(axis=1)

    def merge_points(self, child: KMeansProblem, i: int, j: int) -> tuple[Self, bool]:
        pairs = compute_merged_indices(child.n_points + 1, i, j)[self.separated_pairs]
        is_merged = pairs[:, 0] == pairs[:, 1]
        return type(self)(pairs[~is_merged]), bool(is_merged.any())
