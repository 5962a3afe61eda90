"""Resolves the string values of ``threshold`` and ``absent`` to numbers."""

import math
import sys
from collections.abc import Iterable

import numpy as np

from ..._utils.typing import Array
from ..input_checks import warn_caller

# An unscored pair weighs -_ABSENT_WEIGHT_FRACTION times the mean positive weight. Of the values
# from 0.02 to 0.2, it gave the best mean pairwise F1 on the linkage benchmark.
_ABSENT_WEIGHT_FRACTION = 0.05

MODULARITY_THRESHOLDS = "modularity", "directed-modularity"


def resolve_resolution(
    resolution: float, threshold: float | str, absent: float | str, affinity: object = "precomputed"
) -> float | None:
    """The resolution of modularity, or None for another threshold. Rejects conflicting values."""
    if threshold not in MODULARITY_THRESHOLDS:
        if resolution != 1.0:
            raise ValueError(
                f"{resolution=} requires threshold='modularity'. Got {threshold=}. With another "
                "threshold, raise the threshold to get smaller clusters."
            )
        return None
    if affinity in ("rbf", "cosine") or (
        affinity == "nearest_neighbors" and threshold != "modularity"
    ):
        raise ValueError(
            f"{threshold=} requires a graph. Got {affinity=}. Use "
            "affinity='precomputed' for an adjacency matrix, or 'nearest_neighbors' with "
            "threshold='modularity' for features."
        )
    if absent not in ("auto", 0):
        raise ValueError(
            f"{threshold=} requires absent='auto' or 0, since a pair that is not stored "
            f"is not an edge. Got {absent=}."
        )
    return float(resolution)


def resolve_threshold(
    threshold: float | str,
    score_chunks: Iterable[Array],
    n_scores: int,
    n_absent: int = 0,
    absent: float | None = None,
    error: float = 0.0,
) -> float:
    """``score_chunks`` hold ``n_scores`` similarities, and ``n_absent`` others equal ``absent``."""
    if not isinstance(threshold, str):
        return float(threshold)
    total, default_score = n_scores + n_absent, absent if absent and n_absent else 0.0
    if threshold in MODULARITY_THRESHOLDS or not total:  # each pair has a threshold of its own
        return 0.0
    low, high = (default_score, default_score) if n_absent else (math.inf, -math.inf)
    mean, is_integral = default_score * (n_absent / total), default_score.is_integer()
    for scores in score_chunks:
        low, high = scores.min(initial=low), scores.max(initial=high)
        if threshold == "mean":
            mean += (scores / total).sum()
        else:
            is_integral &= bool((scores == np.rint(scores)).all())
    if threshold == "mean":
        # Where a kernel gives every pair its maximum, 1, all samples form one cluster.
        return float(min(np.clip(mean, low, high), 1.0 - 4.0 * error if error else np.inf))
    low, high = min(low, default_score), max(high, default_score)
    if not (is_integral and low < 0.0) and (low or high):
        raise ValueError(
            "threshold='auto' requires integer similarities, some of them negative. Got "
            f"{'integers' if is_integral else 'non-integers'} within [{low:g}, {high:g}]. "
            "Set threshold=0 for log-odds, 0.5 for probabilities, 'modularity' for the adjacency "
            "matrix of a graph, or 'mean' for kernels and correlation matrices."
        )
    return 0.0


def resolve_absent(absent: float | str, threshold: float | str, scores: Array) -> float | None:
    """The similarity of unstored pairs, given the stored ``scores``. None means the threshold."""
    if not isinstance(absent, str):
        return float(absent)
    if absent == "unknown":
        return None
    if isinstance(threshold, str) or threshold == 0:
        return 0.0
    threshold = float(threshold)
    if threshold > 0 and (scores == scores[:1]).all():  # an unweighted graph
        return 0.0
    matches = scores[scores > threshold]
    if len(matches):
        factor = _ABSENT_WEIGHT_FRACTION / len(matches)  # applied first, to avoid overflow
        penalty = float((factor * matches - factor * threshold).sum())
    else:  # any negative weight gives singletons
        penalty = _ABSENT_WEIGHT_FRACTION * abs(threshold)
    return max(threshold - penalty, -sys.float_info.max)


def warn_if_threshold_is_max_score(
    threshold: float, max_score: float, absent: float | None
) -> None:
    """The comparison is strict, which surprises users of ``score >= threshold``."""
    is_equal = math.isclose(max_score, threshold, rel_tol=float(np.finfo(np.float32).eps))
    if is_equal and max_score <= threshold and (absent is None or absent <= threshold):
        warn_caller(
            f"No score is above threshold={threshold!r}, and some are equal to it. Such a pair has "
            "weight 0, so no pair counts as a match. Lower the threshold to join these pairs."
        )
