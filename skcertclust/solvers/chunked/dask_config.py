"""Sizes the shards, and their shares of a time limit, from Dask's configuration."""

import math

# A row takes as much memory in the solver as this many more features would.
_OVERHEAD_FEATURES = 6

_POOL_SCHEDULERS = (None, "threads", "threading", "processes", "multiprocessing")


def count_shards(n_samples: int, n_features: int) -> int:
    """Enough shards for each to take about a quarter of Dask's default chunk size."""
    import dask.utils

    n_bytes = 4 * 8 * n_samples * (n_features + _OVERHEAD_FEATURES)
    chunk_bytes = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    return min(math.ceil(n_bytes / chunk_bytes), n_samples)


def count_concurrent_tasks() -> int:
    """The tasks that the scheduler runs at once. 1 if that is unknown, so that limits hold."""
    import dask.system

    scheduler = dask.config.get("scheduler", None)
    if scheduler in ("dask.distributed", "distributed"):
        from dask.distributed import get_client

        scheduler = get_client()
    if hasattr(scheduler, "nthreads"):
        return max(sum(scheduler.nthreads().values()), 1)
    if scheduler in _POOL_SCHEDULERS and dask.config.get("pool", None) is None:
        return dask.config.get("num_workers", None) or dask.system.CPU_COUNT
    return 1
