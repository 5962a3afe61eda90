"""The decorators that compile kernels, which hold all of numba's options."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}


class _OptionalCache(FunctionCache):
    """numba's disk cache, where an I/O error costs a compilation instead of failing the call."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


class _CompileTimer(event.Listener):
    """Sums the time during which any thread holds or awaits numba's compiler lock."""

    def __init__(self) -> None:
        self.seconds, self._start_time, self._depth = 0.0, 0.0, 0
        self._lock = threading.Lock()

    def on_start(self, _: event.Event) -> None:
        with self._lock:
            self._depth += 1
            if self._depth == 1:
                self._start_time = time.perf_counter()

    def on_end(self, _: event.Event) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0:
                self.seconds += time.perf_counter() - self._start_time


_compile_timer = _CompileTimer()
event.register("numba:compiler_lock", _compile_timer)


def get_compile_seconds() -> float:
    """The time that this process has spent compiling kernels or loading them from the cache."""
    return _compile_timer.seconds


def _compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    dispatcher: Any = numba.njit(function, nogil=True, error_model="numpy", **options)
    with suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher._cache = _OptionalCache(function)  # cache=True has no option for the class
    return dispatcher


def jit_strict(function: Callable[..., Any]) -> Any:
    """Compile with strict IEEE arithmetic, which the rounding error bounds rely on."""
    return _compile_kernel(function, fastmath=False)


def jit_fastmath(function: Callable[..., Any]) -> Any:
    """Compile with reordered sums, so that they vectorize. For solvers only."""
    return _compile_kernel(function, fastmath=_FASTMATH_FLAGS)


def jit_fastmath_no_refcount(function: Callable[..., Any]) -> Any:
    """`jit_fastmath` for a helper in another kernel's inner loop. It must not allocate.

    numba's private ``_nrt=False`` omits the reference counting of array arguments. Without it,
    Hartigan's method takes 17% longer on 15,112 points in the plane.
    """
    return _compile_kernel(function, fastmath=_FASTMATH_FLAGS, _nrt=False)


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view for a kernel, which numba would otherwise compile again for a read-only input."""
    view = array.view()
    view.flags.writeable = False
    return view
