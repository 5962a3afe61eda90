"""Parses ``size_min`` and ``size_max``."""

import math
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from ..._utils.typing import Array


def _is_fraction(limit: Any) -> bool:
    return not isinstance(limit, Integral) and limit <= 1


def _to_size(limit: Any, total: float) -> float:
    """A fraction of ``total``, without the rounding of 0.07 * 100 to 7.000000000000001."""
    if not _is_fraction(limit):
        return float(min(limit, np.finfo(float).max))
    size = float(limit) * total
    tolerance = 4.0 * np.finfo(limit.dtype if isinstance(limit, np.floating) else float).eps
    return float(round(size)) if abs(size - round(size)) <= tolerance * size else size


def _count_samples(limit: Any, n_samples: int, rounding: Callable[[float], int]) -> int:
    """``rounding`` widens a fraction. Any other number is rounded the other way, to hold."""
    size = _to_size(limit, n_samples)
    return rounding(size) if _is_fraction(limit) else -rounding(-size)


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
    low: float
    high: float
    if is_weighted := bool((weights != 1.0).any()):
        if not math.isfinite(2.0 * len(weights) * float(weights.max())):
            raise ValueError("The sum of sample_weight may overflow. Divide it by a constant.")
        total = math.fsum(weights.tolist())
        low = 0.0 if size_min is None else _to_size(size_min, total)
        high = total if size_max is None else min(_to_size(size_max, total), total)
    else:
        total = len(weights)
        low = 1 if size_min is None else max(_count_samples(size_min, total, math.floor), 1)
        high = total if size_max is None else min(_count_samples(size_max, total, math.ceil), total)
    _check_feasibility(low, high, total, k, is_weighted)
    return {"size_min": min(low, high), "size_max": high, "is_weighted": is_weighted}
