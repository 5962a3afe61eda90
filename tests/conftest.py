import os

import input_generators
import pytest


def pytest_configure():
    """The test workers share the cores, so their idle OpenMP and BLAS threads must not spin."""
    os.environ.update(OMP_WAIT_POLICY="passive", OPENBLAS_THREAD_TIMEOUT="4")


@pytest.fixture
def relaxed_groups():
    with input_generators.relax_all_groups():
        yield
