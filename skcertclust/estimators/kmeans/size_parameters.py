"""Parses ``size_min`` and ``size_max``."""

import math
import sys
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ..._utils.typing import Array
from ...problems.kmeans.size_constraint import find_weight_unit


def _is_fraction(limit: Any) -> bool:
    return not isinstance(limit, Integral) and limit <= 1


def _to_size(limit: Any, total: float, unit: float = 1.0) -> float:
    """A fraction of ``total`` that is a multiple of ``unit`` stays one, unlike 0.07 * 100."""
    if not _is_fraction(limit):
        return float(min(limit, sys.float_info.max))
    count = float(limit) * (total / unit)
    tolerance = 4.0 * np.finfo(limit.dtype if isinstance(limit, np.floating) else float).eps
    return unit * (round(count) if abs(count - round(count)) <= tolerance * count else count)


def _convert_limit(limit: Any, weights: Array, rounding: Callable[[float], int]) -> float:
    """A weight. If the positive ``weights`` are equal, a fraction is rounded to whole samples."""
    if _is_fraction(limit) and np.ptp(positive := weights[weights > 0.0]) == 0.0:
        return rounding(_to_size(limit, len(positive))) * float(positive[0])
    total = math.fsum(weights.tolist())
    return _to_size(limit, total, find_weight_unit(weights) or total)


def _check_feasibility(low: float, high: float, total: float, k: int, is_weighted: bool) -> None:
    """Raise ValueError if the limits fail even where samples can be split."""
    unit, name = (
        ("units of weight", "sample_weight.sum()") if is_weighted else ("samples", "n_samples")
    )
    min_high, max_low = (total / k, total / k) if is_weighted else (-(-total // k), total // k)
    slack, actual = 1e-15 * max_low * is_weighted, f"{name}={total:.15g}"
    if high < min(low, total):
        raise ValueError(
            f"size_min={low:.15g} exceeds size_max={high:.15g}, for {actual}. Lower size_min, or "
            "raise size_max."
        )
    if low > max_low + slack:
        raise ValueError(
            f"n_clusters={k} clusters of at least size_min={low:.15g} {unit} need {k * low:.15g} "
            f"{unit}, but {actual}. Lower size_min to at most {max_low:.15g}, or lower n_clusters."
        )
    if high < min_high - slack:
        raise ValueError(
            f"n_clusters={k} clusters of at most size_max={high:.15g} {unit} hold {k * high:.15g} "
            f"{unit}, but {actual}. Raise size_max to at least {min_high:.15g}, or raise "
            "n_clusters."
        )


def parse_size_parameters(size_min: Any, size_max: Any, weights: Array, k: int) -> dict[str, Any]:
    """The fields of a specification, or none without limits. No cluster may be empty."""
    if size_min is None and size_max is None:
        return {}
    if not math.isfinite(2.0 * len(weights) * float(weights.max())):
        raise ValueError("The sum of sample_weight may overflow. Divide it by a constant.")
    total, is_weighted = math.fsum(weights.tolist()), bool((weights != 1.0).any())
    low = 0.0 if size_min is None else _convert_limit(size_min, weights, math.floor)
    high = total if size_max is None else min(_convert_limit(size_max, weights, math.ceil), total)
    if not is_weighted:
        low, high = max(math.ceil(low), 1), math.floor(high)
    _check_feasibility(low, high, total, k, is_weighted)
    return {"size_min": min(low, high), "size_max": high, "is_weighted": is_weighted}
