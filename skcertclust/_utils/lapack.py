"""BLAS and LAPACK routines that release the GIL, which the wrappers in scipy.linalg do not.

They are SciPy's own, called through its Cython API. Arrays are float32 or float64 with contiguous
rows, and symmetric matrices are read and written in their upper triangle only.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import scipy
from numba.extending import get_cython_function_address

from .threads import check_not_canceled, map_in_threads
from .typing import Array

# A Cholesky factorization of this order or more is split into square blocks for the threads.
_MIN_BLOCKED_ORDER, _BLOCK_ORDER = 1500, 384


@cache
def _get_integer_type() -> Any:
    """The integer of SciPy's Cython API. It can have 32 bits even if "has ilp64" is set."""
    blas = scipy.show_config(mode="dicts")["Build Dependencies"]["blas"]
    return ctypes.c_int64 if blas["cython blas ilp64"] else ctypes.c_int32


@cache
def _load_routine(library: str, name: str, n_arguments: int) -> Callable[..., None]:
    address = get_cython_function_address(f"scipy.linalg.cython_{library}", name)
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)(address)


def _call_routine(library: str, name: str, dtype: Any, *arguments: Any) -> None:
    """Pass everything by reference. A 2-d array is followed by its leading dimension."""
    prefix, real = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}[dtype.char]
    integer, pointers = _get_integer_type(), list[Any]()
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


def _call_lapack(name: str, dtype: Any, *arguments: Any) -> bool:
    """Returns whether the routine succeeded."""
    info = np.zeros(1, dtype=_get_integer_type())
    _call_routine("lapack", name, dtype, *arguments, info)
    return not info[0]


def multiply_symmetric(block: Array, matrix: Array, out: Array) -> None:
    """``out = block @ matrix``, for a ``block`` (m, n) and a symmetric ``matrix`` (n, n)."""
    m, n = block.shape
    _call_routine("blas", "symm", out.dtype, b"L", b"L", n, m, 1.0, matrix, block, 0.0, out)


def compute_gram(block: Array, out: Array) -> None:
    """``out = block.T @ block``, for a ``block`` (m, n) and a symmetric ``out`` (n, n)."""
    m, n = block.shape
    _call_routine("blas", "syrk", out.dtype, b"L", b"N", n, m, 1.0, block, 0.0, out)


def factorize_cholesky(matrix: Array) -> bool:
    """Overwrite the upper triangle with R such that R' R is the matrix, if that succeeds."""
    return _call_lapack("potrf", matrix.dtype, b"L", len(matrix), matrix)


def solve_triangular(factor: Array, block: Array) -> None:
    """Overwrite ``block`` (m, n) with inv(R') @ block, for an upper triangular R (m, m)."""
    m, n = block.shape
    _call_routine("blas", "trsm", block.dtype, b"R", b"L", b"T", b"N", n, m, 1.0, factor, block)


def _factorize_block_row(matrix: Array, start: int) -> bool:
    rows = slice(start, start + _BLOCK_ORDER)
    blocks = [slice(j, j + _BLOCK_ORDER) for j in range(start, len(matrix), _BLOCK_ORDER)]

    def update_block(columns: slice) -> bool:
        matrix[rows, columns] -= matrix[:start, rows].T @ matrix[:start, columns]
        return columns != rows or factorize_cholesky(matrix[rows, rows])

    check_not_canceled()
    if not all(map_in_threads(update_block, blocks)):
        return False
    map_in_threads(lambda j: solve_triangular(matrix[rows, rows], matrix[rows, j]), blocks[1:])
    return True


def factorize_cholesky_in_threads(matrix: Array) -> bool:
    """`factorize_cholesky`, by left-looking blocks that do not depend on the thread count."""
    if len(matrix) < _MIN_BLOCKED_ORDER:
        return factorize_cholesky(matrix)
    return all(_factorize_block_row(matrix, i) for i in range(0, len(matrix), _BLOCK_ORDER))


def compute_all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Descending eigenvalues (n,) and eigenvectors as rows (n, n). Overwrites ``matrix``."""
    n, dtype = len(matrix), matrix.dtype
    values, work = np.zeros(n, dtype), np.empty(1 + 64 * n + 2 * n**2, dtype)
    integer_work = np.empty(3 + 5 * n, _get_integer_type())
    workspaces = work, len(work), integer_work, len(integer_work)
    _call_lapack("syevd", dtype, b"V", b"L", n, matrix, values, *workspaces)
    return values[::-1].copy(), matrix[::-1].copy()


def compute_top_eigenpairs(matrix: Array, count: int) -> tuple[Array, Array] | None:
    """The largest eigenvalues (count,), ascending, and eigenvectors as rows (count, n).

    Returns None if LAPACK fails, as it can on tight clusters. Overwrites ``matrix``.
    """
    n, dtype = len(matrix), matrix.dtype
    values, vectors, work = np.empty(n, dtype), np.empty((count, n), dtype), np.empty(70 * n, dtype)
    n_found, support, integer_work = (
        np.zeros(size, _get_integer_type()) for size in (1, 2 * n, 10 * n)
    )
    has_succeeded = _call_lapack(
        "syevr", dtype, b"V", b"I", b"L", n, matrix, 0.0, 0.0, n - count + 1, n, 0.0,
        n_found, values, vectors, support, work, len(work), integer_work, len(integer_work),
    )  # fmt: skip
    return (values[:count], vectors) if has_succeeded and n_found[0] == count else None
