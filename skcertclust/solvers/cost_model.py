"""Converts operation counts to work: deterministic time, in seconds of the reference machine.

Solvers make their choices from work and never from the clock, so that seeded fits repeat. This is
the only module that holds timing coefficients for them; `benchmarks/calibrate.py` measures how well
they match a machine. The checker has its own units, which are frozen in the file format.
"""

# The reference machine has two cores. Work that threads share counts this many times less, whatever
# the actual thread count, so that more cores finish the same work sooner.
PARALLEL_SPEEDUP = 1.85

# Exact pricing for k-means counts in the checker's frozen units, which are this much too small.
KMEANS_PRICING_RATIO = 1.7


def estimate_work(
    *,
    python_calls: float = 0.0,
    array_elements: float = 0.0,
    scalar_ops: float = 0.0,
    simd_ops: float = 0.0,
    cache_misses: float = 0.0,
    sorted_elements: float = 0.0,
    float32_flops: float = 0.0,
    float64_flops: float = 0.0,
    eigensolver_size: float = 0.0,
) -> float:
    """The work of these operations on one core.

    Parameters
    ----------
    python_calls
        Calls of NumPy, SciPy or a kernel, apart from their work on the elements.
    array_elements
        Elements that a NumPy operation streams through memory.
    scalar_ops, simd_ops
        Steps of a compiled loop on cached data: with branches or indirection, and vectorized.
    cache_misses
        Random accesses to an array larger than the cache, and random numbers drawn.
    sorted_elements
        Elements passed to a comparison sort.
    float32_flops, float64_flops
        Floating-point operations in matrix products.
    eigensolver_size
        The order of one full symmetric eigendecomposition.
    """
    return (
        2e-6 * python_calls
        + 1e-9 * (array_elements + scalar_ops)
        + 1e-10 * simd_ops
        + 1e-8 * cache_misses
        + 5e-8 * sorted_elements
        + 1.3e-11 * float32_flops
        + 2.6e-11 * float64_flops
        + eigensolver_size**2 * (5e-8 + 6e-11 * eigensolver_size)
    )
