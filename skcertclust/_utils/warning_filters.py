"""Keeps the process-wide warning filters intact when fits run in several threads.

`warnings.catch_warnings` restores the filters that it found on entry. So if two threads exit it in
the order in which they entered, the first thread's temporary filter becomes permanent.
"""

import os
import re
import sys
import threading
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from numba.core.errors import NumbaWarning
from numpy.exceptions import ComplexWarning

_module: Any = warnings  # its stubs declare `filters` immutable

# numba's type inference also records warnings instead of showing them, through these attributes.
_RECORDING_FILTER = ("always", None, NumbaWarning, None, 0)
_DISPLAY_HOOKS = ("showwarning", "_showwarnmsg_impl")

_temporary_filters: set[tuple[Any, ...]] = {
    _RECORDING_FILTER,
    ("error", None, ComplexWarning, None, 0),  # from check_array, which KMeans.fit calls too
    ("ignore", None, BytesWarning, None, 0),  # from subprocess, which threadpoolctl calls
    # scikit-learn's Parallel, in neighbor searches, rebuilds Python's default filter with a regex.
    ("default", None, DeprecationWarning, re.compile("__main__"), 0),
}


@contextmanager
def ignore_warning(message: str, module: str = ".*") -> Iterator[None]:
    """Ignore the warnings that match both patterns, and keep filters that other threads add."""
    if sys.flags.context_aware_warnings:  # each thread has its own filters
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", message, module=module)
            yield
        return
    entry = ("ignore", re.compile(message, re.I), Warning, re.compile(module), 0)
    filters = _module.filters  # unlike filterwarnings, this keeps one entry for each thread
    _temporary_filters.add(entry)
    try:
        filters.insert(0, entry)
        yield
    finally:
        with suppress(ValueError):  # resetwarnings has removed it
            filters.remove(entry)


class _FilterGuard:
    """Overlapping fits share it, and the last one removes the temporary filters that remain."""

    def __init__(self) -> None:
        self._lock, self._holders = threading.Lock(), set[object]()

    @contextmanager
    def acquire_guard(self) -> Iterator[None]:
        holder = object()
        try:
            with self._lock:
                if not self._holders:
                    self._original_filters = list(warnings.filters)
                    self._hooks = {name: getattr(warnings, name) for name in _DISPLAY_HOOKS}
                self._holders.add(holder)
            yield
        finally:
            with self._lock:
                if self._holders == {holder}:
                    self._holders.clear()
                    self._remove_leaked_filters()
                self._holders.discard(holder)

    def _remove_leaked_filters(self) -> None:
        leaked = _temporary_filters.intersection(warnings.filters) - {*self._original_filters}
        if leaked:
            known = {*leaked, *self._original_filters}
            added = [entry for entry in warnings.filters if entry not in known]
            _module.filters[:] = added + self._original_filters
        if _RECORDING_FILTER in leaked:
            vars(warnings).update(self._hooks)


# A forked child must not inherit the lock or the holders of threads that it does not have.
_guard_of_process: dict[int, _FilterGuard] = {}


def guard_warning_filters() -> AbstractContextManager[None]:
    """A context manager. Unlike `catch_warnings`, it keeps the filters that the user adds."""
    return _guard_of_process.setdefault(os.getpid(), _FilterGuard()).acquire_guard()
