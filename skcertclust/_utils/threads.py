"""Runs tasks that release the GIL on as many threads as KMeans uses."""

import math
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor, wait
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from threading import Event
from typing import Any

from joblib import cpu_count

from .process_state import get_thread_pools, guard_process_state, limit_thread_local_pools

# On fewer arithmetic operations, starting threads takes longer than it saves.
_MIN_PARALLEL_OPERATIONS = 4_000_000

_get_cpu_count = cache(cpu_count)

# The executor and the thread count of the enclosing `manage_threads`.
_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)

# Set once another item of the enclosing `map_in_threads` has failed.
_cancellation: ContextVar[Event | None] = ContextVar("cancellation", default=None)


def check_not_canceled() -> None:
    """Long items call this, so that an error or Ctrl-C in another thread ends them promptly."""
    if (event := _cancellation.get()) and event.is_set():
        raise CancelledError


def get_thread_count() -> int:
    """The threads that this task may use: within OpenMP's limit and the container's CPU quota."""
    if pool := _pool.get():
        return pool[1]
    openmp_limits = (library["num_threads"] for library in get_thread_pools("openmp").info())
    return min([_get_cpu_count(), *openmp_limits])


@contextmanager
def manage_threads(max_threads: float = math.inf) -> Iterator[None]:
    """Limit BLAS to one thread, and provide the threads of `map_in_threads` until exit."""
    with guard_process_state():
        n_threads = int(min(get_thread_count(), max_threads))
        with limit_thread_local_pools(), ThreadPoolExecutor(max(n_threads - 1, 1)) as executor:
            token = _pool.set((executor, n_threads))
            try:
                yield
            finally:
                _pool.reset(token)


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """``list(map(function, items))``, with each free thread taking the next item.

    Calls that ``function`` makes to this one run serially. An error, or Ctrl-C, is raised once the
    other running items have returned or reached `check_not_canceled`.
    """
    pending = list(enumerate(items))[::-1]
    if (n_threads := min(get_thread_count(), len(pending))) <= 1:
        return [function(item) for _, item in reversed(pending)]
    if (pool := _pool.get()) is None:
        with manage_threads():
            return map_in_threads(function, (item for _, item in reversed(pending)))
    executor, results, cancellation = pool[0], list[Any](pending), Event()
    entries = [None] * n_threads + pending  # pop is atomic, and each thread stops at one None

    def process_items() -> None:
        _pool.set((executor, 1))
        _cancellation.set(cancellation)
        try:
            while not cancellation.is_set() and (entry := entries.pop()) is not None:
                results[entry[0]] = function(entry[1])
        except CancelledError:
            return
        except BaseException:
            cancellation.set()
            raise

    def process_in_worker() -> None:
        with limit_thread_local_pools():
            process_items()

    # The copied context carries np.errstate, too.
    futures = [executor.submit(copy_context().run, process_in_worker) for _ in range(n_threads - 1)]
    try:
        copy_context().run(process_items)
        for future in futures:
            future.result()
    finally:
        cancellation.set()
        wait(futures)
    return results


def run_over_rows(task: Callable[[int, int], object], n_rows: int, operations: float) -> None:
    """Call ``task(start, stop)`` on ranges that cover the rows, one range for each thread."""
    n_ranges = 1 if operations < _MIN_PARALLEL_OPERATIONS else min(get_thread_count(), n_rows)
    edges = [n_rows * index // n_ranges for index in range(n_ranges + 1)]
    map_in_threads(lambda index: task(edges[index], edges[index + 1]), range(n_ranges))
