"""The specification of a k-means problem with constraints."""

from dataclasses import field

from ..._utils.typing import Array
from ...problems.kmeans.link_constraint import SampleLinks
from ...problems.kmeans.original import SampleConstraint
from ...problems.kmeans.size_constraint import SampleSizeLimits, SizeLimits
from ..field_validation import check_condition, check_finite_scalar, check_integer, check_type
from ..link_fields import describe_links, read_links
from .spec import KMeansSpec


class ConstrainedKMeansSpec(KMeansSpec):
    """Links between samples, and limits on the size of each of exactly ``n_clusters`` clusters.

    A size is a number of samples, or with ``is_weighted`` their total weight. ``size_min`` and
    ``size_max`` are both None if there are no limits.
    """

    size_min: float | None = field(default=None, kw_only=True)
    size_max: float | None = field(default=None, kw_only=True)
    is_weighted: bool = field(default=False, kw_only=True)
    must_link: Array | None = field(default=None, kw_only=True)
    cannot_link: Array | None = field(default=None, kw_only=True)
    cannot_link_pairs: Array | None = field(default=None, kw_only=True)

    @property
    def size_limits(self) -> SizeLimits | None:
        if self.size_min is None and self.size_max is None:
            return None
        if not check_type(self.is_weighted, bool, "is_weighted"):
            size_min = check_integer(self.size_min, 1, 2**53, "size_min")
            return SizeLimits(size_min, check_integer(self.size_max, size_min, 2**53, "size_max"))
        low = check_finite_scalar(self.size_min, "size_min")
        high = check_finite_scalar(self.size_max, "size_max")
        check_condition(0.0 <= low <= high, f"expected 0 <= size_min <= size_max, got {low, high}")
        return SizeLimits(low, high)

    def describe_constraints(self) -> str:
        phrases = [describe_links(self)]
        limits = self.size_limits
        if limits:
            noun = "weights" if self.is_weighted else "sizes"
            phrases.insert(0, f"with {noun} {limits.size_min:,.12g} to {limits.size_max:,.12g}")
        return " ".join(phrases).strip()

    def read_constraints(self, n_samples: int) -> tuple[SampleConstraint, ...]:
        links, limits = read_links(self, n_samples), self.size_limits
        constraints: list[SampleConstraint] = [SampleLinks(links)] if links else []
        return (
            (*constraints, SampleSizeLimits(limits, self.is_weighted))
            if limits
            else (*constraints,)
        )
