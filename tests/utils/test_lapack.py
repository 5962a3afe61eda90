"""The ctypes wrappers, with the 64-bit integers of a SciPy that was built for ILP64."""

import copy
import ctypes

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info

from skcertclust._utils import lapack
from skcertclust.solvers.sdp import lapack_routines


@pytest.fixture
def mock_scipy_config(monkeypatch):
    config = copy.deepcopy(scipy.show_config(mode="dicts"))
    monkeypatch.setattr(scipy, "show_config", lambda mode: config)
    lapack.get_integer_type.cache_clear()
    yield config["Build Dependencies"]["blas"].update
    lapack.get_integer_type.cache_clear()


@pytest.mark.parametrize(("is_cython_ilp64", "expected"), [(False, 4), (True, 8)])
def test_the_integer_size_follows_the_cython_api(is_cython_ilp64, expected, mock_scipy_config):
    mock_scipy_config({"has ilp64": True, "cython blas ilp64": is_cython_ilp64})
    assert ctypes.sizeof(lapack.get_integer_type()) == expected


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_routines_match_numpy_with_an_ilp64_library(dtype, mock_scipy_config, monkeypatch):
    paths = [pool["filepath"] for pool in threadpool_info() if "openblas64_" in pool["filepath"]]
    if not paths:
        pytest.skip("This NumPy does not bundle an ILP64 OpenBLAS.")

    def load_routine(library, name, n_arguments):
        prototype = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * n_arguments)
        return prototype((f"scipy_{name}_64_", ctypes.CDLL(paths[0])))

    mock_scipy_config({"has ilp64": True, "cython blas ilp64": True})
    monkeypatch.setattr(lapack, "_load_routine", load_routine)
    block = np.random.default_rng(0).normal(size=(30, 10)).astype(dtype)
    matrix, gram, product = block.T @ block, np.zeros((10, 10), dtype), np.zeros_like(block)
    lapack_routines.compute_gram(block, gram)
    assert_allclose(gram, np.triu(matrix), atol=1e-3)
    lapack_routines.multiply_symmetric(block, gram, product)
    assert_allclose(product, block @ matrix, atol=1e-3)
    expected = np.linalg.eigvalsh(matrix)
    assert_allclose(
        lapack_routines.compute_all_eigenpairs(gram.copy())[0], expected[::-1], atol=1e-3
    )
    assert_allclose(lapack.compute_top_eigenpairs(gram.copy(), 3)[0], expected[-3:], atol=1e-3)
    assert not lapack_routines.factorize_cholesky(-gram)
    assert lapack_routines.factorize_cholesky(gram)
    lapack_routines.solve_triangular(gram, matrix)
    assert_allclose(matrix, gram, atol=1e-3)
