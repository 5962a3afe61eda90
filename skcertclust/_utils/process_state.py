"""The process-wide state that a fit changes: BLAS thread counts and warning filters."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController

from .warning_filters import guard_warning_filters

_IMPORTING_PROCESS = os.getpid()

# A lock, the running fits and their cleanups. A forked child must not inherit those of its parent.
_guards_by_process: dict[int, tuple[threading.Lock, set[object], ExitStack]] = {}


@cache
def get_thread_pools(user_api: str) -> ThreadpoolController:
    return ThreadpoolController().select(user_api=user_api)


def _has_thread_local_limit(library: LibController) -> bool:
    is_openmp = library.internal_api == "openblas" and library.threading_layer == "openmp"
    return is_openmp or library.internal_api == "mkl"


@contextmanager
def _release_ownership_on_exit() -> Iterator[None]:
    """threadpoolctl ignores other threads' OpenBLAS limits until the setter's context exits."""
    with get_thread_pools("blas").select(user_api=[]).limit():
        yield


@contextmanager
def _limit_library(library: LibController) -> Iterator[None]:
    """Unlike threadpoolctl's context, this keeps a count that another thread sets meanwhile."""
    original_count = library.num_threads
    library.set_num_threads(1)
    is_lowered = library.num_threads < original_count  # False if another thread holds a limit
    try:
        yield
    finally:
        if is_lowered and library.num_threads == 1:
            library.set_num_threads(original_count)


@contextmanager
def guard_process_state() -> Iterator[None]:
    """Limit BLAS to one thread. The last of overlapping fits restores it and the filters."""
    new_guard, fit = (threading.Lock(), set[object](), ExitStack()), object()
    lock, running_fits, cleanups = _guards_by_process.setdefault(os.getpid(), new_guard)
    try:
        with lock:
            if not running_fits:
                cleanups.enter_context(guard_warning_filters())
            running_fits.add(fit)
            with _release_ownership_on_exit():
                for library in get_thread_pools("blas").lib_controllers:
                    if library.num_threads != 1 and not _has_thread_local_limit(library):
                        cleanups.enter_context(_limit_library(library))
        yield
    finally:
        with lock:
            running_fits.discard(fit)
            if not running_fits:
                with _release_ownership_on_exit():
                    cleanups.close()


@contextmanager
def limit_thread_local_pools() -> Iterator[None]:
    """Limit each BLAS that has a count for each thread. Every thread of a fit must enter this.

    A forked child also keeps OpenMP to one thread: GNU's would wait for its parent's forever.
    """
    libraries = list(filter(_has_thread_local_limit, get_thread_pools("blas").lib_controllers))
    if os.getpid() != _IMPORTING_PROCESS:
        libraries += get_thread_pools("openmp").lib_controllers
    with ExitStack() as stack:
        for library in libraries:
            stack.enter_context(_limit_library(library))
        yield
