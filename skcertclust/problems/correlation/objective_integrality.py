"""Objective integrality: if all weights are multiples of one step, so is every cost."""

import math

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ..error_bounds import compute_roundoff_bound

# A step below _MIN_RELATIVE_STEP times the smallest weight is too small to close a gap.
_MIN_RELATIVE_STEP = 1e-4


def estimate_step(weights: Array) -> float:
    """The approximate greatest common divisor of ``weights``, or 0. Any value is sound."""
    sample = np.unique(np.abs(weights[:: 1 + len(weights) // 5000]))
    sample = sample[sample > 0.0]
    if not len(sample):
        return 0.0
    min_weight = step = float(sample[0])
    for weight in sample[sample < 1e6 * min_weight][:200].tolist():
        while (remainder := abs(math.remainder(weight, step))) > 1e-8 * min_weight:
            weight, step = step, remainder
            if step < _MIN_RELATIVE_STEP * min_weight:
                return 0.0
    return min_weight / round(min_weight / step)


@jit_strict
def sum_integrality_errors(weights: Array, step: float) -> float:
    """The sum of each weight's distance to the nearest multiple. Each term is exact."""
    total, previous, distance = 0.0, 0.0, 0.0
    for weight in weights:
        if abs(weight) != previous:
            previous = abs(weight)
            remainder = np.fmod(previous, step)
            distance = min(remainder, step - remainder)
        total += distance
    return total


def round_up(bound: Array, step: float, error: float) -> Array:
    """Raise bounds to the next multiple, given that every cost is within ``error`` of one."""
    with np.errstate(over="ignore"):  # multiples of 2**50 or more are not used
        multiples = np.ceil((bound - error) / step * (1.0 - compute_roundoff_bound(4)))
    rounded = multiples * step * (1.0 - compute_roundoff_bound(4)) - error
    rounded *= 1.0 - compute_roundoff_bound(2)
    if error == 0.0 and (math.frexp(step)[0] * 2.0**24).is_integer():  # 24 + 28 bits fit a float
        rounded = np.where(multiples < 2.0**28, multiples * step, rounded)
    return np.where(multiples < 2.0**50, np.maximum(bound, rounded), bound)
