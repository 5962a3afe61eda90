"""A-priori bounds on floating-point error."""

import math

UNIT_ROUNDOFF = 2.0**-53

# Problems are scaled so that their largest numbers are near 1. This then bounds the total
# underflow error of any check.
UNDERFLOW = 2.0**-700


def compute_roundoff_bound(n_operations: float) -> float:
    """Higham's gamma_n: the relative error of ``n_operations`` chained sums or products."""
    first_order = n_operations * UNIT_ROUNDOFF
    return first_order / (1.0 - first_order)


def unscale_bound(bound: float, exponent: int) -> float:
    """``bound * 2**exponent``, rounded down where the result is subnormal."""
    result = math.ldexp(bound, exponent)
    return result if math.ldexp(result, -exponent) <= bound else math.nextafter(result, 0.0)


def apply_perturbation_bound(bound: float, displacement: float) -> float:
    """A k-means bound that holds after the points move by ``displacement``.

    ``displacement`` is a weighted Frobenius norm, in which the root of the cost is 1-Lipschitz.
    """
    root = math.sqrt(bound) * (1.0 - compute_roundoff_bound(4)) - displacement
    return max(root, 0.0) ** 2 * (1.0 - compute_roundoff_bound(4))
