import input_generators
import pytest


@pytest.fixture
def relaxed_groups():
    with input_generators.relax_all_groups():
        yield
