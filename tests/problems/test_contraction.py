"""Contraction preserves the cost of every partition that keeps the groups whole."""

import numpy as np
import pytest

from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr


def test_a_stored_pair_of_a_point_without_mass_adds_no_weight():
    pairs = build_symmetric_csr(np.array([0, 1]), np.array([2, 2]), np.array([0.0, 0.25]), 3)
    problem = CorrelationProblem(pairs, -1.0, np.array([0.0, 1.0, 1.0]))
    merged, postsolve = problem.merge_points(0, 1)
    for labels in ([0, 0], [0, 1]):
        expected = problem.compute_cost(np.array([0, *labels]))
        assert postsolve(merged.compute_cost(np.array(labels))) == pytest.approx(expected)
