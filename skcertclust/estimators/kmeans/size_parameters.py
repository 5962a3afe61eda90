"""Parses ``size_min`` and ``size_max``."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ...problems.kmeans.size_constraint import SizeLimits


def _count_samples(limit: Any, n_samples: int, rounding: Callable[[float], int]) -> int:
    if isinstance(limit, Integral):
        return int(limit)
    count = float(limit) * n_samples  # 0.07 * 100 is 7.000000000000001, which must not round to 8
    tolerance = 4.0 * np.finfo(limit.dtype if isinstance(limit, np.floating) else float).eps
    return round(count) if abs(count - round(count)) <= tolerance * count else rounding(count)


def _check_feasibility(size_min: int, size_max: int, n_samples: int, n_clusters: int) -> None:
    """Raise ValueError unless some clustering satisfies the limits."""
    if size_max < min(size_min, n_samples):
        raise ValueError(
            f"size_min={size_min} exceeds size_max={size_max}, for n_samples={n_samples}. "
            "Lower size_min, or raise size_max."
        )
    if n_clusters * size_min > n_samples:
        raise ValueError(
            f"n_clusters={n_clusters} clusters of at least size_min={size_min} samples need "
            f"{n_clusters * size_min} samples, but n_samples={n_samples}. Lower size_min to at "
            f"most {n_samples // n_clusters}, or lower n_clusters."
        )
    if n_clusters * size_max < n_samples:
        raise ValueError(
            f"n_clusters={n_clusters} clusters of at most size_max={size_max} samples hold "
            f"{n_clusters * size_max} samples, but n_samples={n_samples}. Raise size_max to at "
            f"least {-(-n_samples // n_clusters)}, or raise n_clusters."
        )


def parse_size_parameters(
    size_min: Any, size_max: Any, sample_weight: Any, n_samples: int, n_clusters: int
) -> tuple[SizeLimits, ...]:
    """The limits as numbers of samples, or nothing without any. No cluster may be empty."""
    if size_min is None and size_max is None:
        return ()
    if sample_weight is not None:
        raise ValueError(
            f"size_min={size_min} and size_max={size_max} count samples, so sample_weight must "
            "be None. For integer weights, repeat the rows of X instead."
        )
    low = 1 if size_min is None else _count_samples(size_min, n_samples, math.floor)
    high = n_samples if size_max is None else _count_samples(size_max, n_samples, math.ceil)
    limits = SizeLimits(max(low, 1), min(high, n_samples))
    _check_feasibility(*limits, n_samples, n_clusters)
    return (limits,)
