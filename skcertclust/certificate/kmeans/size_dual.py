"""The dual of the size constraint in the pricing problem.

For any nu, points with slacks s_i and a total weight in [L, U] have a pricing value of at most
sum_i w_i max(s_i - nu, 0) + max(nu L, nu U). These kernels choose nu. The bound is valid whichever
value they choose, and tight at the minimizer.
"""

from ..._utils.jit import jit_strict
from ..._utils.typing import Array


@jit_strict
def _select_threshold(slacks: Array, weights: Array, n_slacks: int, target: float) -> float:
    """Weighted quickselect: the largest slack with a weight above ``target`` at or above it.

    It permutes both arrays. The result is -1e300 if their total weight is at most ``target``.
    """
    if target < 0.0:
        return 1e300
    start, stop = 0, n_slacks
    while start < stop:
        pivot, left_weight, equal_weight = slacks[(start + stop) // 2], 0.0, 0.0
        left, index, right = start, start, stop
        while index < right:
            slack, weight, other = slacks[index], weights[index], index
            if slack > pivot:
                other, left, left_weight = left, left + 1, left_weight + weight
            elif slack < pivot:
                other = right = right - 1
            else:
                equal_weight += weight
            slacks[index], weights[index] = slacks[other], weights[other]
            slacks[other], weights[other] = slack, weight
            index += not slack < pivot
        if left_weight > target:
            stop = left
        elif left_weight + equal_weight > target:
            return pivot
        else:
            start, target = right, target - left_weight - equal_weight
    return -1e300


@jit_strict
def find_size_dual(
    slacks: Array, weights: Array, n_slacks: int, min_weight: float, max_weight: float,
    low: float, high: float,
) -> float:  # fmt: skip
    """The best nu in [low, high] for the first ``n_slacks`` entries. It permutes both arrays.

    The best values fill the gap between two slacks. At its middle no term changes sign, so a small
    box gets an exact bound.
    """
    size_dual, total = min(max(0.0, low), high), 0.0
    for i in range(n_slacks):
        total += weights[i] * (slacks[i] > size_dual)
    if size_dual < high and total > max_weight:
        target = max_weight
    elif size_dual > low and total < min_weight:
        target = min_weight
    else:
        return size_dual
    threshold = min(max(_select_threshold(slacks, weights, n_slacks, target), low), high)
    total, next_slack = 0.0, high
    for i in range(n_slacks):
        if slacks[i] > threshold:
            total, next_slack = total + weights[i], min(next_slack, slacks[i])
    if total != target:
        return threshold
    return 0.5 * (threshold + next_slack)
