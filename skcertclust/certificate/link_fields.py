"""Reads the must-links and cannot-links that a specification stores."""

from typing import Protocol

import numpy as np

from .._utils.typing import Array
from ..problems.links import PairwiseConstraints
from .field_validation import check_index_array


class LinkFields(Protocol):
    """Group ids (n_samples,) with -1 for no group, and pairs (n_pairs, 2). Each may be None."""

    @property
    def must_link(self) -> Array | None: ...
    @property
    def cannot_link(self) -> Array | None: ...
    @property
    def cannot_link_pairs(self) -> Array | None: ...


def read_links(spec: LinkFields, n_samples: int) -> PairwiseConstraints:
    must_link, cannot_link = (
        None
        if groups is None
        else check_index_array(groups, (n_samples,), n_samples, "constraints", start=-1)
        for groups in (spec.must_link, spec.cannot_link)
    )
    pairs = np.empty((0, 2), int) if spec.cannot_link_pairs is None else spec.cannot_link_pairs
    pairs = check_index_array(pairs, (None, 2), n_samples, "constraints")
    return PairwiseConstraints(n_samples, must_link, cannot_link, pairs)


def describe_links(spec: LinkFields) -> str:
    names = ["must_link"] * (spec.must_link is not None)
    names += ["cannot_link"] * (spec.cannot_link is not None or spec.cannot_link_pairs is not None)
    return f"under {' and '.join(names)}" if names else ""
