"""The solvers' BLAS and LAPACK routines. Only a symmetric matrix's upper triangle is accessed.

NumPy's float32 ``eigh`` takes twice as long, and its ``cholesky`` 1.5 times.
"""

import numpy as np

from ..._utils.lapack import call_lapack, call_routine, get_integer_type
from ..._utils.typing import Array


def multiply_symmetric(block: Array, matrix: Array, out: Array) -> None:
    """``out = block @ matrix``, for a ``block`` (m, n) and a symmetric ``matrix`` (n, n)."""
    m, n = block.shape
    call_routine("blas", "symm", out.dtype, b"L", b"L", n, m, 1.0, matrix, block, 0.0, out)


def compute_gram(block: Array, out: Array) -> None:
    """``out = block.T @ block``, for a ``block`` (m, n) and a symmetric ``out`` (n, n)."""
    m, n = block.shape
    call_routine("blas", "syrk", out.dtype, b"L", b"N", n, m, 1.0, block, 0.0, out)


def factorize_cholesky(matrix: Array) -> bool:
    """Overwrite the upper triangle with R such that R' R is the matrix, if that succeeds."""
    return call_lapack("potrf", matrix.dtype, b"L", len(matrix), matrix)


def solve_triangular(factor: Array, block: Array) -> None:
    """Overwrite ``block`` (m, n) with inv(R') @ block, for an upper triangular R (m, m)."""
    m, n = block.shape
    call_routine("blas", "trsm", block.dtype, b"R", b"L", b"T", b"N", n, m, 1.0, factor, block)


def compute_all_eigenpairs(matrix: Array) -> tuple[Array, Array]:
    """Descending eigenvalues (n,) and eigenvectors as rows (n, n). Overwrites ``matrix``."""
    n, dtype = len(matrix), matrix.dtype
    values, work = np.zeros(n, dtype), np.empty(1 + 64 * n + 2 * n**2, dtype)
    integer_work = np.empty(3 + 5 * n, get_integer_type())
    workspaces = work, len(work), integer_work, len(integer_work)
    call_lapack("syevd", dtype, b"V", b"L", n, matrix, values, *workspaces)
    return values[::-1].copy(), matrix[::-1].copy()
