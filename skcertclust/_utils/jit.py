"""The decorators that compile kernels, which hold all of numba's options.

This is the only module that uses numba's private interfaces. tests/utils/test_jit.py checks each.
"""

import pickle
import signal
import sys
import threading
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

import numba
from numba.core import event
from numba.core.caching import CompileResultCacheImpl, FunctionCache
from numba.core.registry import CPUDispatcher
from numba.core.serialize import dumps
from numpy.typing import NDArray

_FASTMATH_FLAGS = {"reassoc", "contract", "nsz"}

# A user who has waited this many seconds for the compiler is told why.
_NOTICE_SECONDS = 3.0


@cache
def _print_notice() -> None:
    """Once for each process, and only in a terminal or a notebook, so that logs stay clean."""
    if "ipykernel" in sys.modules or (sys.stderr and sys.stderr.isatty()):
        message = "skcertclust is compiling its kernels. They are cached, so later fits skip this."
        print(message, file=sys.stderr)


class _ChecksummedFormat(CompileResultCacheImpl):
    """Adds zlib's checksum to a cache entry, since numba would run corrupt machine code."""

    def reduce(self, cres: Any) -> bytes:
        return zlib.compress(dumps(super().reduce(cres)), level=0)

    def rebuild(self, target_context: Any, payload: Any) -> Any:
        return super().rebuild(target_context, pickle.loads(zlib.decompress(payload)))


class _OptionalCache(FunctionCache):
    """numba's disk cache, where an I/O error or a corrupt file only costs a compilation."""

    _impl_class = _ChecksummedFormat

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(Exception):  # unpickling a corrupt file can raise any type
            result = super().load_overload(sig, target_context)
            # The index can name the data file of another signature.
            return result if result and result.signature.args == sig else None

    def save_overload(self, sig: Any, data: Any) -> None:
        if get_compile_seconds() > _NOTICE_SECONDS:
            _print_notice()
        try:
            super().save_overload(sig, data)
        except Exception:  # saving reads the index, so replace that with an empty one
            with suppress(OSError):
                self.flush()
                super().save_overload(sig, data)


class _Kernel(CPUDispatcher):
    """A dispatcher that defers SIGINT wherever native code calls back into Python.

    LLVM does so during compilation, and numba to return arrays. A KeyboardInterrupt in such a
    callback is lost, becomes another exception, or leaves a null pointer in the result.
    """

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run the SIGINT handler after the call. Python runs it in the main thread only."""
        handler, pending = signal.getsignal(signal.SIGINT), []
        if threading.current_thread() is not threading.main_thread() or not callable(handler):
            return super().__call__(*args, **kwargs)
        try:
            signal.signal(signal.SIGINT, lambda *arguments: pending.append(arguments))
            return super().__call__(*args, **kwargs)
        finally:
            signal.signal(signal.SIGINT, handler)
            for arguments in pending:
                handler(*arguments)


# Sums the time during which any thread holds or awaits numba's compiler lock.
_compile_timer = event.TimingListener()
event.register("numba:compiler_lock", _compile_timer)


def get_compile_seconds() -> float:
    """The time that this process has spent compiling kernels or loading them from the cache."""
    return _compile_timer.duration if _compile_timer.done else 0.0


def _compile_kernel(function: Callable[..., Any], **options: Any) -> Any:
    options |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher: Any = numba.njit(function, **options)
    if isinstance(dispatcher, CPUDispatcher):  # else NUMBA_DISABLE_JIT is set
        dispatcher.__class__ = _Kernel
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
    """`jit_fastmath` for a helper in another kernel's inner loop. It must not allocate,
    and Python must not call it.

    numba's private ``_nrt=False`` omits the reference counting of array arguments. Without it,
    Hartigan's method takes 17% longer on 15,112 points in the plane.
    """
    return _compile_kernel(function, fastmath=_FASTMATH_FLAGS, _nrt=False, no_cpython_wrapper=True)


def as_read_only(array: NDArray[Any]) -> NDArray[Any]:
    """A view for a kernel, which numba would otherwise compile again for a read-only input."""
    view = array.view()
    view.flags.writeable = False
    return view
