"""Keeps the process-wide warning filters intact when fits run in several threads.

`warnings.catch_warnings` restores the filters that it found on entry. So if two threads exit it in
the order in which they entered, the first thread's temporary filter becomes permanent.
"""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from numba.core.errors import NumbaWarning
from numpy.exceptions import ComplexWarning

_module: Any = warnings  # its stubs declare `filters` immutable

# numba's type inference also records warnings instead of showing them, through display hooks.
_RECORDING_FILTER = ("always", None, NumbaWarning, None, 0)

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


@contextmanager
def guard_warning_filters() -> Iterator[None]:
    """Remove the temporary filters that remain on exit, and keep those that the user has added."""
    original_filters, snapshot = list(warnings.filters), warnings.catch_warnings()
    if not sys.flags.context_aware_warnings:  # else each thread has its own filters
        snapshot.__enter__()  # only exited to repair the display hooks, which the user may also set
    try:
        yield
    finally:
        leaked = _temporary_filters.intersection(warnings.filters) - {*original_filters}
        added = [entry for entry in warnings.filters if entry not in {*leaked, *original_filters}]
        if _RECORDING_FILTER in leaked and not sys.flags.context_aware_warnings:
            snapshot.__exit__(None, None, None)
        if leaked:
            _module.filters[:] = added + original_filters
