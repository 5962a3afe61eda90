"""Calls SciPy's BLAS and LAPACK without the GIL, which the wrappers in scipy.linalg hold.

Arrays are float32 or float64 with contiguous rows. No bound relies on a result of this module.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address

from .typing import Array


@cache
def get_integer_type() -> Any:
    """The integer of SciPy's Cython API. It can have 32 bits even if "has ilp64" is set."""
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return ctypes.c_int64 if blas["cython blas ilp64"] else ctypes.c_int32


@cache
def _load_routine(library: str, name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def call_routine(library: str, name: str, dtype: Any, *arguments: Any) -> None:
    """Pass everything by reference. A 2-d array is followed by its leading dimension."""
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[dtype.char]
    integer, pointers = get_integer_type(), list[Any]()
    for value in arguments:
        if isinstance(value, np.ndarray):
            pointers.append(value.ctypes.data)
            if value.ndim == 2:
                assert value.dtype == dtype and (
                    value.strides[1] == dtype.itemsize or not value[0, 1:].size
                )
                stride = max(value.strides[0] // dtype.itemsize, value.shape[1])
                pointers.append(ctypes.byref(integer(stride)))
        elif isinstance(value, bytes):
            pointers.append(value)
        else:
            pointers.append(ctypes.byref((real if isinstance(value, float) else integer)(value)))
    _load_routine(library, prefix + name, len(pointers))(*pointers)


def call_lapack(name: str, dtype: Any, *arguments: Any) -> bool:
    """Returns whether the routine succeeded."""
    info = np.zeros(1, dtype=get_integer_type())
    call_routine("lapack", name, dtype, *arguments, info)
    return not info[0]


def compute_top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """The largest eigenvalues (count,), ascending, and eigenvectors as rows (count, n).

    Returns None if LAPACK fails, as it can on tight clusters. Overwrites ``matrix``.
    NumPy's full ``eigh`` takes 2.7 times as long at order 400.
    """
    n, dtype = len(matrix), matrix.dtype
    values, vectors, work = np.empty(n, dtype), np.empty((count, n), dtype), np.empty(70 * n, dtype)
    n_found, support, integer_work = (
        np.zeros(size, get_integer_type()) for size in (1, 2 * n, 10 * n)
    )
    has_succeeded = call_lapack(
        "syevr", dtype, b"V", b"I", b"L", n, matrix, 0.0, 0.0, n - count + 1, n, 0.0,
        n_found, values, vectors, support, work, len(work), integer_work, len(integer_work),
    )  # fmt: skip
    return (values[:count], vectors) if has_succeeded and n_found[0] == count else None
