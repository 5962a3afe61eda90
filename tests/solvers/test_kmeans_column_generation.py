"""The parts of k-means column generation, against SciPy and brute force."""

from itertools import islice, product

import numpy as np
import pytest
from scipy.optimize import LbfgsInvHessProduct, linprog, minimize
from scipy.spatial.distance import cdist

from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.kmeans.column_generation.lbfgs import compute_lbfgs_direction
from skcertclust.solvers.kmeans.column_generation.pricing import (
    build_block_index,
    maximize_pricing_objective,
)
from skcertclust.solvers.kmeans.column_generation.proximal_master import (
    build_proximal_subproblem,
    solve_proximal_subproblem,
)
from skcertclust.solvers.kmeans.column_generation.solver import run_column_generation
from skcertclust.solvers.state import SolverState, run_until_gap_closed


def enumerate_columns(points, weights):
    """The incidence matrix (n_columns, n_points) of all non-empty subsets, and their costs."""
    incidence = np.array(list(product([0.0, 1.0], repeat=len(points)))[1:])
    means = (incidence * weights) @ points / (incidence @ weights)[:, None]
    return incidence, (incidence * cdist(means, points, "sqeuclidean")) @ weights


def test_lbfgs_direction_matches_scipy_inverse_hessian():
    rng = np.random.default_rng(0)
    s, gradient, direction = rng.normal(size=(6, 9)), rng.normal(size=9), np.empty(9)
    y = s * rng.uniform(0.5, 4.0, 9)
    ring_buffer = [4, 5, 2, 3]  # six pairs written to four slots
    compute_lbfgs_direction(gradient, np.ones(9), s[ring_buffer], y[ring_buffer], 6, direction)
    gamma = s[-1] @ y[-1] / (y[-1] @ y[-1])  # SciPy's initial matrix is the identity
    expected = -gamma * LbfgsInvHessProduct(s[2:], gamma * y[2:]).matvec(gradient)
    np.testing.assert_allclose(direction, expected, rtol=1e-10)


def test_proximal_step_matches_scipy_lbfgsb():
    rng, k, cardinality_dual = np.random.default_rng(0), 3, 2.0
    points, centers = rng.random((128, 2)), rng.random((12, 2))
    blocks = build_block_index(points, rng.uniform(0.5, 2.0, 128))
    duals, step_sizes = rng.uniform(0.08, 0.12, 128), rng.uniform(0.03, 0.06, 128)
    trust_radii, weights = 0.3 * duals, blocks.weights
    offsets = cdist(centers, points[blocks.order], "sqeuclidean") - duals
    penalty = weights @ step_sizes / k**2

    def evaluate_lagrangian(primal_values):
        low, high = -trust_radii, trust_radii
        for _ in range(55):  # bisection on the derivative of each point's concave problem
            steps = 0.5 * (low + high)
            is_rising = 1.0 - primal_values @ (steps > offsets) > steps / step_sizes
            low, high = np.where(is_rising, steps, low), np.where(is_rising, high, steps)
        pricing_values, violation = (steps - offsets).clip(0.0) @ weights, primal_values.sum() - k
        value = weights @ (steps - 0.5 * steps**2 / step_sizes) - primal_values @ pricing_values
        value += violation * (cardinality_dual + 0.5 * penalty * violation)
        return value, cardinality_dual + penalty * violation - pricing_values

    actual = np.full(12, k / 12)
    expected = minimize(evaluate_lagrangian, actual, jac=True, bounds=[(0, None)] * 12, tol=1e-14)
    subproblem, _ = build_proximal_subproblem(
        blocks, duals, trust_radii, step_sizes, centers, np.zeros(len(centers)), 1
    )
    _, pricing_values, new_dual, _ = solve_proximal_subproblem(
        subproblem, actual, cardinality_dual, k, 1e-8, 500
    )
    assert evaluate_lagrangian(actual)[0] == pytest.approx(expected.fun, rel=1e-9)
    np.testing.assert_allclose(new_dual - pricing_values, expected.jac, atol=1e-5)


@pytest.mark.parametrize("n_features", [1, 2, 5])
def test_heuristic_pricing_finds_the_best_column(n_features):
    rng = np.random.default_rng(n_features)
    points, weights = rng.random((11, n_features)), rng.uniform(0.5, 2.0, 11)
    duals = rng.uniform(0.03, 0.08, 11) * n_features
    incidence, costs = enumerate_columns(points, weights)
    blocks = build_block_index(points, weights)
    padded_duals = np.pad(duals[blocks.order], (0, len(blocks.weights) - 11))
    starts = rng.random((200, n_features))
    centers, values, *_ = maximize_pricing_objective(blocks, padded_duals, starts, 0.0, 0.0)
    assert values.max() == pytest.approx((incidence @ (weights * duals) - costs).max(), rel=1e-10)
    expected = (duals - cdist(centers, points, "sqeuclidean")).clip(0.0) @ weights
    np.testing.assert_allclose(values, expected, atol=1e-10)


@pytest.mark.parametrize(("seed", "has_integrality_gap"), [(0, False), (112, True)])
def test_lagrangian_bound_matches_the_set_partitioning_lp(seed, has_integrality_gap):
    rng, n_points, k = np.random.default_rng(seed), 9, 3
    points, weights = rng.normal(size=(n_points, 6)), rng.uniform(0.8, 1.2, n_points)
    incidence, costs = enumerate_columns(points, weights)
    constraints = np.c_[incidence, np.ones(len(costs))].T
    expected = linprog(costs, A_eq=constraints, b_eq=np.r_[np.ones(n_points), k]).fun
    state = SolverState(KMeansProblem(points, weights, k), np.arange(n_points) % k, 1e-6, rng)
    list(islice(run_until_gap_closed(state, run_column_generation(state)), 5000))
    assert expected * (1.0 - 1e-3) <= state.dual_bound <= expected
    assert (state.primal_bound > 1.005 * expected) == has_integrality_gap
