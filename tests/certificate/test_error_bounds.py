"""Each rounding error bound, against exact arithmetic, on inputs that leave it no slack."""

import math
from decimal import Decimal, localcontext
from fractions import Fraction
from unittest import mock

import exact_oracle
import input_generators
import numpy as np
import proof_generators
import pytest
from exact_oracle import is_positive_semidefinite, to_rational
from scipy import sparse
from scipy.linalg import hadamard

from skcertclust.certificate import eigenvalue_bounds
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.composite import BranchProof, DecompositionProof
from skcertclust.certificate.correlation import set_partitioning
from skcertclust.certificate.correlation.closed_form import CorrelationClosedFormProof
from skcertclust.certificate.correlation.cycle_packing import CyclePackingProof
from skcertclust.certificate.correlation.edge_contraction import EdgeContractionProof
from skcertclust.certificate.correlation.enumeration import CorrelationEnumerationProof
from skcertclust.certificate.correlation.set_partitioning import SetPartitioningProof
from skcertclust.certificate.field_validation import CertificateError
from skcertclust.certificate.kmeans import closed_form, grid_aggregation
from skcertclust.certificate.kmeans.closed_form import KMeansClosedFormProof
from skcertclust.certificate.kmeans.grid_aggregation import GridAggregationProof
from skcertclust.certificate.kmeans.lagrangian import ExactPricingSolver, KMeansLagrangianProof
from skcertclust.certificate.kmeans.low_rank_dual import LowRankDualProof, SpectralProof
from skcertclust.certificate.kmeans.moments import compute_moments
from skcertclust.certificate.kmeans.outlier_reduction import compute_min_merge_cost
from skcertclust.certificate.kmeans.spec import KMeansSpec
from skcertclust.certificate.proof import Proof
from skcertclust.certificate.sdp_dual import CorrelationSDPProof, KMeansSDPProof
from skcertclust.estimators.correlation.input import build_problem
from skcertclust.problems.correlation import objective_integrality
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr
from skcertclust.problems.error_bounds import (
    UNIT_ROUNDOFF,
    apply_perturbation_bound,
    compute_roundoff_bound,
    unscale_bound,
)
from skcertclust.problems.kmeans.problem import KMeansProblem

# Added to 1, these round to 0 and to twice their value, which maximizes the error of a long sum.
LOST, DOUBLED = 0.98 * UNIT_ROUNDOFF, 1.02 * UNIT_ROUNDOFF

NO_CUTS = np.empty((0, 3), dtype=np.int64), np.empty(0)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def round_down(value):
    return float(value) if Fraction(float(value)) <= value else math.nextafter(value, -math.inf)


def check_proof(proof, problem):
    return Checker(verifying=True).check_proof(proof, problem)


def compute_bound(proof, problem):
    return Fraction(check_proof(proof, problem).bound)


def make_correlation_problem(upper, default_weight=0.0, **more):
    first, second = np.nonzero(np.triu(upper, 1))
    pairs = build_symmetric_csr(first, second, upper[first, second], len(upper))
    return CorrelationProblem(pairs, default_weight, **more)


class Oracle(Proof):
    """The best bound that any proof could give, which leaves the steps around it no slack."""

    def compute_lower_bound(self, problem, checker):
        optimum = proof_generators.enumerate_costs(problem).find_optimum()
        return 0.0 if optimum is None else round_down(optimum.cost)


def test_roundoff_bound_covers_a_chain_of_roundings():
    for count in (1, 2, 7, 1000):
        assert compute_roundoff_bound(count) >= (1 + Fraction(UNIT_ROUNDOFF)) ** count - 1


def test_unscale_rounds_down(rng):
    for bound, exponent in zip(rng.random(200), range(-1100, -900)):
        expected = Fraction(bound) * Fraction(2) ** exponent
        assert unscale_bound(bound, exponent) == round_down(expected)


def test_apply_perturbation_bound(rng):
    with localcontext(prec=80):
        for bound in rng.random(300):
            moved = math.sqrt(bound) * rng.choice([0.0, 0.3, 1.0 - 1e-9, 1.5])
            expected = max(Decimal(bound).sqrt() - Decimal(moved), 0) ** 2
            assert Decimal(apply_perturbation_bound(bound, moved)) <= expected


@pytest.mark.parametrize("scale", [1.0, 1e-160, 1e-200])
def test_compute_norm_upper_bound(scale, rng):
    for matrix in scale * rng.random((40, 3, 3)):
        assert (
            Fraction(eigenvalue_bounds.compute_norm_upper_bound(matrix)) ** 2
            >= (to_rational(matrix) ** 2).sum()
        )


def make_matrix_with_spectrum(values):
    """Exact, for values of few bits."""
    rotation = hadamard(len(values))
    return (rotation * values) @ rotation.T / len(values)


@pytest.mark.parametrize("error", [0.0, 0.25])
@pytest.mark.parametrize("count", [1, 3, 8, 9])
def test_top_eigenvalue_sum(count, error, rng):
    for values in rng.integers(-9, 10, (30, 8)) * 2.0 ** rng.choice([0, 20], (30, 8)):
        checker = Checker(verifying=True)
        actual = eigenvalue_bounds.bound_top_eigenvalue_sum(
            make_matrix_with_spectrum(values), count, error, checker
        )
        expected = np.sort(np.maximum(values + error, 0.0))[-count:].sum()
        assert expected <= actual <= expected + count * error + 1e-11 * np.abs(values).max()


@pytest.mark.parametrize("shortfall", [1e-15, 1e-14, 1e-13, 1e-6, 2.0, math.nan])
def test_top_eigenvalue_sum_does_not_trust_the_eigensolver(shortfall, rng):
    for values in rng.integers(1, 10, (20, 8)).astype(float):
        too_low = np.array([values.max() * (1.0 - shortfall)]), np.eye(8)[:1]
        with mock.patch.object(eigenvalue_bounds, "compute_top_eigenpairs", return_value=too_low):
            actual = eigenvalue_bounds.bound_top_eigenvalue_sum(
                make_matrix_with_spectrum(values), 1, 0.0, Checker()
            )
        assert actual >= values.max()


def generate_singular_matrices(rng):
    return (root @ root.T for root in rng.integers(-999, 999, (40, 5, 4)).astype(float))


def test_a_singular_matrix_is_not_positive_definite(rng):
    checker = Checker(verifying=True)
    for matrix in generate_singular_matrices(rng):
        assert eigenvalue_bounds.is_positive_definite(matrix + np.eye(5), 0.99, checker)
        assert not eigenvalue_bounds.is_positive_definite(matrix + np.eye(5), 1.0, checker)
        assert not eigenvalue_bounds.is_positive_definite(matrix * 2.0**-1074, 0.0, checker)
        assert not eigenvalue_bounds.is_positive_definite(matrix, 0.0, checker)
    assert not eigenvalue_bounds.is_positive_definite(np.full((2, 2), np.nan), 0.0, checker)


@pytest.mark.parametrize("error", [0.0, 3.0])
def test_compute_dominating_factor(error, rng):
    for matrix in generate_singular_matrices(rng):
        factor = to_rational(eigenvalue_bounds.compute_dominating_factor(matrix, error))
        assert is_positive_semidefinite(factor @ factor.T - to_rational(matrix + error * np.eye(5)))


@pytest.mark.parametrize(("scale", "miss"), [(1.0, 0.0), (1.0, 0.5), (1.0, 1e6), (1e-162, 0.0)])
def test_compute_moments(scale, miss, rng):
    for X in scale * rng.normal(size=(20, 6, 2)):
        weights = rng.random(6)
        origin = np.average(X, axis=0, weights=weights) + miss
        actual = compute_moments(X, weights, np.arange(6), origin, 6, Checker(verifying=True))
        mass, factor = to_rational(weights), to_rational(actual.factor)
        mean = mass @ to_rational(X) / mass.sum()
        scatter = (to_rational(X) - mean).T * mass @ (to_rational(X) - mean)
        assert Fraction(actual.mean_error) ** 2 >= ((mean - to_rational(origin)) ** 2).sum()
        assert (
            to_rational(actual.sums_of_squares) <= scatter.diagonal() + Fraction(2) ** -1000
        ).all()
        assert is_positive_semidefinite(factor @ factor.T - scatter)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0.0, 1e7])
def test_distance_lower_bounds_and_min_merge_cost(container, offset, rng):
    X, weights = rng.normal(size=(9, 4)) + offset, rng.random(9)
    problem = KMeansProblem(container(X), weights, 2)
    expected = exact_oracle.compute_squared_distances(X)
    assert (to_rational(problem.compute_distance_lower_bounds()) <= expected).all()
    mass = to_rational(weights)
    for i in range(9):
        assert (to_rational(problem.compute_distance_lower_bounds(i)) <= expected[i]).all()
        costs = np.delete(expected[i] * mass[i] * mass / (mass[i] + mass), i)
        assert Fraction(compute_min_merge_cost(problem, i)) <= costs.min()


def test_min_merge_cost_covers_its_rounding_error(rng):
    for weights in rng.random((50, 2)):
        problem, (v, w) = KMeansProblem(np.eye(2), weights, 2), to_rational(weights)
        with mock.patch.object(
            problem, "compute_distance_lower_bounds", return_value=np.array([0.0, 2.0])
        ):
            assert Fraction(compute_min_merge_cost(problem, 0)) <= 2 * v * w / (v + w)


@pytest.mark.parametrize("step", [1.0, 0.1, 1 / 3, 1.0 + 2.0**-23])
@pytest.mark.parametrize("slop", [0.0, 1e-12, 0.01])
def test_round_up_never_exceeds_a_feasible_cost(step, slop, rng):
    multiples = rng.integers(1, 2 ** rng.integers(1, 45, 100)).astype(object)
    for sign in (-1, 1):
        costs = multiples * Fraction(step) + sign * Fraction(slop)
        bounds = np.array([round_down(cost) for cost in costs])
        assert (to_rational(objective_integrality.round_up(bounds, step, slop)) <= costs).all()
    assert objective_integrality.round_up(np.array([2.5 * step]), step, slop) == pytest.approx(
        3 * step - slop
    )


def test_round_up_subtracts_the_integrality_error():
    for listed, default_weight in ((1.0, -1.0 + 1e-9), (1.0 - 1e-9, -1.0)):
        problem = make_correlation_problem(listed * np.eye(3, k=1), default_weight, step=1.0)
        assert 0.999 < problem.round_up(0.5) <= 1.0 - 1e-9


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("offset", "skew", "scale"), [(0, 1, 1), (1e9, 1, 1), (1e15, 1, 1), (0, 1e9, 1), (0, 1, 1e-162)]
)
def test_kmeans_merge_points(container, offset, skew, scale, rng):
    for _ in range(25):
        size = rng.integers(2, 4)
        X, weights = scale * rng.normal(size=(size, 2)) + offset, rng.random(size)
        weights[0] *= skew
        problem = KMeansProblem(container(X), weights, 1)
        merged, postsolve = problem.merge_points(0, 1)
        expected = proof_generators.enumerate_costs(problem).find_optimum().cost
        assert 0 <= Fraction(postsolve(Oracle().compute_lower_bound(merged, None))) <= expected


def test_merge_points_of_a_cannot_link_is_infeasible():
    problem = KMeansProblem(np.eye(4), np.ones(4), 2).separate_points(1, 3)[0].merge_points(0, 3)[0]
    assert problem.merge_points(0, 1)[1](0.0) == math.inf
    assert problem.merge_points(0, 2)[1](0.0) < math.inf


@pytest.mark.parametrize("default_weight", [0.0, -0.3, 0.1])
def test_merging_and_separating_points(default_weight, rng):
    for upper in rng.normal(size=(30, 4, 4)) * (rng.random((30, 4, 4)) < 0.7):
        problem = make_correlation_problem(upper, default_weight)
        for rule, restrict in (
            ("must_link", problem.merge_points),
            ("cannot_link", problem.separate_points),
        ):
            derived, postsolve = restrict(0, 2)
            expected = (
                proof_generators.enumerate_costs(problem, **{rule: [(0, 2)]}).find_optimum().cost
            )
            assert (
                0
                <= expected - Fraction(postsolve(Oracle().compute_lower_bound(derived, None)))
                < 1e-12
            )


def test_contract_groups_with_a_long_sum():
    upper = np.zeros((300, 300))
    upper[0] = np.r_[0.0, -1.0, np.full(298, -DOUBLED)]
    postsolve = make_correlation_problem(upper).contract_groups(np.zeros(300, dtype=np.int64))[1]
    assert Fraction(postsolve(0.0)) <= -to_rational(upper[0]).sum()


def test_decomposition_proof_rounds_its_sum_down(rng):
    for _ in range(40):
        upper = np.kron(np.diag(rng.random(2)), [[0, 9, -1], [0, 0, 9], [0, 0, 0]])
        proof = DecompositionProof(np.arange(6) // 3, (Oracle(), Oracle()))
        assert (
            compute_bound(proof, make_correlation_problem(upper))
            <= -to_rational(upper[upper < 0]).sum()
        )


def assert_postsolve_is_valid(data):
    original = data.build_problem()
    bound = original.postsolve_bound(check_proof(Oracle(), original.problem).bound, 1.0)
    assert Fraction(bound) <= data.partition_costs.find_optimum().cost


@pytest.mark.parametrize("signs", ["reals", "tenths", "extreme", "rbf", "cosine"])
@pytest.mark.parametrize(("threshold", "scale"), [(0.0, 0), (0.1, 0), (0.7, -150)])
def test_correlation_postsolve_bound(signs, threshold, scale):
    for seed in range(20):
        links = input_generators.CONSTRAINTS[seed % 5]
        assert_postsolve_is_valid(
            input_generators.CorrelationInput(signs, 4, scale, threshold, "dense", links, seed)
        )


def test_postsolve_covers_the_threshold_subtraction(rng):
    for low, threshold in rng.random((40, 2)):
        S = np.array([[0, 9, -low], [0, 0, 9], [0, 0, 0]])
        original = build_problem(S, threshold, 0.0, {})[1]
        bound = original.postsolve_bound(check_proof(Oracle(), original.problem).bound, 1.0)
        assert Fraction(bound) <= Fraction(low) + Fraction(threshold)


def test_postsolve_covers_summed_duplicate_weights():
    X, weights = np.r_[1.0, np.zeros(300)][:, None], np.r_[1e9, 1.0, np.full(299, DOUBLED)]
    original = KMeansSpec(1, None).build_problem(X, weights)
    expected = 1 / (1 / to_rational(weights[1:]).sum() + 1 / Fraction(weights[0]))
    assert (
        Fraction(original.postsolve_bound(check_proof(Oracle(), original.problem).bound, 1.0))
        <= expected
    )


def compute_kmeans_optimum(problem):
    return proof_generators.enumerate_costs(problem).find_optimum().cost


@pytest.mark.parametrize("scale", [1.0, 1e-161])
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_bounds_that_are_exact_for_one_cluster(scale, offset, rng):
    for _ in range(20):
        problem = KMeansProblem(scale * (rng.normal(size=(3, 2)) + offset), rng.random(3), 1)
        for proof in (
            SpectralProof(),
            KMeansSDPProof(np.zeros(3), *NO_CUTS, 1e9),
            KMeansLagrangianProof(np.full(3, 99.0 * scale**2), None, 0.0),
        ):
            assert compute_bound(proof, problem) <= compute_kmeans_optimum(problem)


def test_bounds_that_are_exact_for_two_tight_clusters(rng):
    for gap in 10.0 ** rng.integers(1, 16, 40):
        X = np.c_[gap * np.array([0.0, 0.0, 1.0, 1.0]), rng.normal(size=4)] @ [[3, 4], [-4, 3]]
        problem = KMeansProblem(X, rng.random(4), 2)
        for proof in (
            SpectralProof(),
            LowRankDualProof(np.zeros((4, 1)), np.ones((4, 1))),
            KMeansSDPProof(np.zeros(6), *NO_CUTS, 1e99),
            KMeansClosedFormProof(np.array([0, 0, 1, 1])),
        ):
            assert compute_bound(proof, problem) <= compute_kmeans_optimum(problem)


def test_negative_multipliers_are_clipped():
    problem = KMeansProblem(np.array([[0.0], [1.0], [3.0]]), np.ones(3), 1)
    cut, ones = np.array([[0, 1, 2], [0, 1, 1]]), np.ones((3, 1))
    for proof in (
        KMeansSDPProof(np.full(3, -1.0), *NO_CUTS, 1e9),
        LowRankDualProof(-ones, ones),
        LowRankDualProof(ones, -ones),
    ):
        assert compute_bound(proof, problem) <= compute_kmeans_optimum(problem)
    singletons = make_correlation_problem(-np.ones((3, 3)))
    proof = CorrelationSDPProof(np.ones(3), cut, np.array([-0.1, -0.1]), 9.0, np.ones(3) / 9)
    assert compute_bound(proof, singletons) == 0


def test_lagrangian_proof_with_a_long_sum():
    """Duals just high enough to be exact, where the box search loses all but the first term."""
    weights = np.r_[1.0, np.full(20_000, LOST)]
    problem = KMeansProblem(np.zeros((len(weights), 1)), weights, 1)
    assert compute_bound(KMeansLagrangianProof(np.ones(len(weights)), None, 0.0), problem) == 0


@pytest.mark.parametrize(("width", "k"), [(1, 1), (1, 2), (2, 1), (3, 1)])
@pytest.mark.parametrize(("offset", "spacing"), [(0.0, 0.3), (0.0, 1e4), (1e5, 0.3), (1e5, 7.0)])
def test_grid_aggregation_subtracts_the_added_variance(width, k, offset, spacing, rng):
    """For one cluster, and for clusters that share no cell, the charge is exact."""
    for _ in range(8):
        X = offset + 1e-3 * rng.random((3, width)) + [[0.05], [0.1], [40.0 * (width == 1) + 0.15]]
        problem = KMeansProblem(X, rng.random(3), k)
        bound = compute_bound(GridAggregationProof(spacing, Oracle(), 0.0), problem)
        optimum = compute_kmeans_optimum(problem)
        assert (
            max(bound, compute_bound(GridAggregationProof(spacing, Oracle()), problem)) <= optimum
        )
        assert k > 1 or optimum - bound < 1e-5 * max(optimum, 1)


def test_grid_aggregation_preserves_weight_and_mean_at_the_key_limit(rng):
    for width in (1, 2, 3, 4):
        reach = 2.0 ** (min(60 // width, 50) - 1) - 2.5
        X, weights = reach * rng.choice([-1.0, 1.0, 0.3], (20, width)), rng.random(20)
        problem = KMeansProblem(X, weights, 2)
        assert grid_aggregation.is_applicable(problem, 1.0) and not grid_aggregation.is_applicable(
            problem, 0.999
        )
        corners = grid_aggregation.aggregate_on_grid(problem, 1.0)[0]
        assert corners.weights.sum() == pytest.approx(weights.sum())
        assert corners.weights @ corners.points == pytest.approx(weights @ X)


def test_grid_aggregation_rejects_negligible_weights():
    problem = KMeansProblem(np.full((1, 2), 0.5), np.array([2.0**-199]), 1)
    with pytest.raises(CertificateError, match="no corner"):
        check_proof(GridAggregationProof(1.0, SpectralProof()), problem)


def test_lagrangian_proof_with_rotated_axes(rng):
    for _ in range(20):
        X = np.r_[np.zeros((1, 2)), 1e12 + rng.normal(size=(2, 2))]
        problem = KMeansProblem(X, np.ones(3), 2)
        rotation = np.linalg.qr(rng.normal(size=(2, 2)))[0]
        optimum = compute_kmeans_optimum(problem)
        cost = 1.0001 * float(optimum)
        for axes, stretch in ((rotation, 1.0), (1.5 * rotation, 2.25)):
            duals = stretch * cost * np.array([2.0, 1.5, 1.5])
            assert (
                compute_bound(KMeansLagrangianProof(duals, axes, 2.0 * stretch * cost), problem)
                <= optimum
            )


def test_kmeans_closed_form_tie_is_not_unique(rng):
    square = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    for far in 2.0 ** np.arange(2, 53):
        X = np.r_[far + square, [[0.0, 0.0]]]
        problem = KMeansProblem(X, np.repeat(rng.random(), 5), 3)
        check_result = check_proof(KMeansClosedFormProof(np.array([0, 0, 1, 1, 2])), problem)
        assert check_result.unique_optimum is None
        assert check_result.bound <= compute_kmeans_optimum(problem)


def test_correlation_closed_form_tie_is_not_unique(rng):
    for attraction, tie in rng.random((60, 2)):
        triangle = np.array([[0, 1 + attraction, tie], [0, 0, -tie], [0, 0, 0]])
        for labels in ([0, 0, 0], [0, 0, 1]):
            check_result = check_proof(
                CorrelationClosedFormProof(np.array(labels)), make_correlation_problem(triangle)
            )
            assert check_result.unique_optimum is None
            assert check_result.bound <= tie


@pytest.mark.parametrize(("weight", "labels"), [(1e-6, [0, 0]), (-1e-6, [0, 1])])
def test_closed_form_margin_within_the_uncertainty_is_not_unique(weight, labels):
    for uncertainty in (0.0, 1e-6):
        problem = make_correlation_problem(np.full((2, 2), weight), uncertainty=uncertainty)
        check_result = check_proof(CorrelationClosedFormProof(np.array(labels)), problem)
        assert (check_result.unique_optimum is None) == (uncertainty > 0.0)


def test_rounding_of_the_threshold_cannot_break_a_tie():
    """Row 2 gains nothing from joining the others, but does once the weights are rounded."""
    for threshold in np.arange(1, 30) / 1e3:
        high = 2.0 * threshold + 0.5
        low = round_down(2 * Fraction(threshold) - Fraction(high))
        S = np.array([[0, 0, high], [0, 0, low], [0, 0, 0]])
        problem = build_problem(S, threshold, 0.0, {"must_link": np.array([0, 0, 1])})[1].problem
        for labels in ([0, 0], [0, 1]):
            assert (
                check_proof(CorrelationClosedFormProof(np.array(labels)), problem).unique_optimum
                is None
            )


def make_tight_cluster(size):
    """All pairs attract, but those of point 0 with a long run of others. Also returns the cost."""
    upper = np.full((size, size), 9.0)
    upper[0, 1 : size // 2] = np.r_[-1.0, np.full(size // 2 - 2, -DOUBLED)]
    return make_correlation_problem(upper), -to_rational(upper[upper < 0]).sum()


def test_a_long_sum_of_disagreements():
    problem, optimum = make_tight_cluster(150)
    order = np.r_[1:150, 0]
    for proof in (
        CorrelationClosedFormProof(np.zeros(150, dtype=np.int64)),
        CorrelationEnumerationProof(order, np.array([150]), np.array([9.0]), 1e7),
        CorrelationSDPProof(
            np.zeros(150 * 149 // 2), *NO_CUTS, 9.0, problem.to_dense().sum(axis=1)
        ),
    ):
        assert 0.99 < compute_bound(proof, problem) <= optimum


def test_bounds_that_are_exact_for_a_triangle(rng):
    for attraction, repulsion in rng.random((60, 2)):
        problem = make_correlation_problem(
            np.array([[0, 9 + attraction, -repulsion], [0, 0, 9], [0, 0, 0]])
        )
        for proof in (
            CorrelationClosedFormProof(np.zeros(3, dtype=np.int64)),
            CorrelationEnumerationProof(rng.permutation(3), np.array([3]), np.array([99.0]), 1e6),
            CorrelationSDPProof(np.zeros(3), *NO_CUTS, 99.0, problem.to_dense().sum(axis=1)),
            BranchProof(0, 1, Oracle(), Oracle()),
        ):
            assert repulsion - 1e-9 < compute_bound(proof, problem) <= repulsion


@pytest.mark.parametrize("coefficient", [-1.0, 0.0, 0.3, 0.5, 1.0, 2.0])
def test_edge_contraction_subtracts_its_loss(coefficient, rng):
    for near, far, own in rng.random((20, 3)):
        upper = np.zeros((4, 4))
        upper[0, 1:] = own - 0.5, 1.0 + near, -1.0 - near
        upper[1, 2:], upper[2, 3] = (-1.0 - near, 1.0 + near), -9.0 - far
        problem = make_correlation_problem(upper * [1e-3, 1e-3, 1.0, 1.0])
        proof = EdgeContractionProof(np.array([[0, 1]]), np.array([coefficient]), Oracle())
        assert (
            compute_bound(proof, problem)
            <= proof_generators.enumerate_costs(problem).find_optimum().cost
        )


def test_edge_contraction_clips_its_coefficients():
    problem = make_correlation_problem(
        np.array([[0, 0, 2, -2], [0, 0, -1, 1], [0, 0, 0, -9], [0, 0, 0, 0.0]])
    )
    for coefficient in (-1.0, 2.0):
        assert (
            compute_bound(
                EdgeContractionProof(np.array([[0, 1]]), np.array([coefficient]), Oracle()), problem
            )
            == 0
        )


def test_set_partitioning_with_a_rounded_default_weight():
    """Each default_weight weight is just under a whole number of units, and is computed as one."""
    for mass in (3.0, 7.0, 11.0, 49.0):
        pairs = build_symmetric_csr(np.array([0, 1]), np.array([1, 2]), np.array([4.0, 4.0]), 3)
        problem = CorrelationProblem(pairs, -1.0 / mass, np.array([1.0, 1.0, mass]))
        proof = SetPartitioningProof(
            np.zeros(3), 99.0, 4.0, np.arange(3), np.zeros((4, 3)), np.zeros((3, 3))
        )
        assert 0.99 < compute_bound(proof, problem) <= Fraction(1.0 / mass) * Fraction(mass)


def test_set_partitioning_sums_cannot_overflow():
    limits, size = vars(set_partitioning), set_partitioning.MAX_POINTS
    weights, shares = size**2 * 2.0 ** limits["_BITS"], size**2 * limits["_MAX_SPLIT"]
    assert 2 * weights + shares + 2 * size * limits["_MAX_DUAL"] + 6 * limits["_MAX_SOS"] < 2**63


def make_cycle_packing(points, multipliers):
    count = len(multipliers)
    return CyclePackingProof(
        np.ravel(points), np.full(count, 3), np.zeros(count, dtype=int), multipliers
    )


def test_cycle_packing_with_a_long_sum():
    problem = make_correlation_problem(np.array([[0, 9, -1.0], [0, 0, 9], [0, 0, 0]]))
    multipliers = np.r_[1.0, np.full(500, LOST)]
    assert 0.99 < compute_bound(make_cycle_packing([[0, 1, 2]] * 501, multipliers), problem) <= 1


def test_cycle_packing_gains_nothing_from_an_invalid_cycle():
    problem = make_correlation_problem(np.triu(np.ones((3, 3)), 1), default_weight=0.0)
    hollow = make_correlation_problem(np.eye(3, k=1) * [0, 1, 0], default_weight=-1.0)
    assert compute_bound(make_cycle_packing([0, 1, 2], np.array([1.0])), problem) == 0
    assert compute_bound(make_cycle_packing([0, 1, 0], np.array([0.5])), hollow) == 0
    conflict = make_correlation_problem(np.eye(3, k=1), default_weight=-1.0)
    offset = make_cycle_packing([[0, 1, 2], [0, 1, 2], [0, 1, 2]], np.array([3.0, -1.0, -1.0]))
    assert compute_bound(offset, conflict) <= 1


def test_cycle_packing_clips_negative_multipliers():
    points, lengths = np.array([1, 0, 2, 1, 0, 3, 2, 0, 3, 0, 1, 2, 3]), np.array([3, 3, 3, 4])
    proof = CyclePackingProof(points, lengths, lengths - 3, np.array([1.0, 1.0, 1.0, -1.0]))
    assert compute_bound(proof, make_correlation_problem(np.full((4, 4), 9.0))) == 0


def test_sdp_proof_clips_negative_cut_duals():
    """Unclipped, it would cancel the cost of separating two points that repel."""
    cuts, problem = np.array([[0, 1, 1], [1, 0, 0]]), make_correlation_problem(-np.ones((2, 2)))
    proof = CorrelationSDPProof(np.zeros(1), cuts, np.full(2, -1.0), 9.0, np.zeros(2))
    assert compute_bound(proof, problem) == 0


def test_sdp_proof_with_a_long_sum_of_cuts():
    """The diagonal of the multiplier loses the light cuts, and the entry (0, 1) keeps them."""
    heavy, light = [[0, 2, 2], [2, 0, 0], [1, 2, 2], [2, 1, 1]], [[0, 1, 1], [1, 0, 0]] * 20_000
    weights = np.r_[np.ones(4), np.full(len(light), LOST)]
    diagonal = np.array([3.0 - 20_000 * LOST, 3.0 - 20_000 * LOST, 2.0])
    proof = CorrelationSDPProof(np.zeros(3), np.array(heavy + light), weights, 9.0, diagonal)
    assert compute_bound(proof, make_correlation_problem(np.full((3, 3), 2.0))) == 0


def test_sdp_proof_with_cancellation_between_cuts(rng):
    cuts = np.array([[0, 1, 1], [1, 2, 2], [2, 0, 1]])
    for _ in range(20):
        problem = KMeansProblem(rng.random((3, 1)), rng.random(3), 1)
        proof = KMeansSDPProof(np.zeros(3), cuts, 1e8 * rng.random(3), 1e9)
        assert compute_bound(proof, problem) <= compute_kmeans_optimum(problem)


def test_a_similarity_within_its_error_of_the_threshold(rng):
    for gamma_ in rng.uniform(0.1, 1.0, 20):
        X = np.array([[0.0], [1.0], [2.0]])
        similarity = exact_oracle.compute_rbf(X, gamma_)[0, 2]
        threshold = float(similarity) + 1e-12
        original = build_problem(X, threshold, 0.0, {}, "rbf", gamma_)[1]
        bound = original.postsolve_bound(check_proof(Oracle(), original.problem).bound, 1.0)
        assert 0 < Fraction(bound) <= Fraction(threshold) - similarity


@pytest.mark.parametrize(
    "shape", [shape for shape in input_generators.SHAPES if shape != "one-hot"]
)
def test_exact_pricing_solver_bounds_the_pricing_optimum(shape, rng):
    """The pricing optimum is the maximum over columns of their duals less their cost."""
    sets = to_rational(proof_generators.build_incidence_matrix(9))
    for _ in range(4):
        X, weights = input_generators.draw_rows(shape, 9, 3, rng)[:, :4], rng.random(9)
        costs = np.array(exact_oracle.enumerate_kmeans_costs(X, 1, weights).costs[1:])
        duals = rng.random(9) * float(np.sort(costs)[rng.integers(10, 200)])
        optimum_value = (sets @ (to_rational(weights) * to_rational(duals)) - costs).max()
        proof = KMeansLagrangianProof(duals, None, 0.0)
        solver = ExactPricingSolver(
            KMeansProblem(X, weights, 1), proof, slack=1e-9 * float(optimum_value)
        )
        while not solver.is_finished:
            solver.run_slice()
        assert Fraction(solver.pricing_upper_bound) >= optimum_value - Fraction(2) ** -700


@pytest.mark.parametrize("exact_side", [0, 1000])
def test_kmeans_closed_form_near_its_separation_threshold(exact_side, rng, monkeypatch):
    monkeypatch.setattr(closed_form, "_MAX_EXACT_SIDE", exact_side)
    labels, n_unique = np.arange(6) % 3, 0
    for spread in np.linspace(0.05, 0.5, 60):
        X = np.eye(3)[labels] + spread * rng.normal(size=(6, 3))
        problem = KMeansProblem(X, rng.uniform(0.2, 1.0, 6), 3)
        check_result = check_proof(KMeansClosedFormProof(labels), problem)
        partition_costs = proof_generators.enumerate_costs(problem)
        optimum = partition_costs.find_optimum()
        assert Fraction(check_result.bound) <= optimum.cost
        if check_result.unique_optimum is not None:
            assert optimum.is_unique and optimum.cost == partition_costs.compute_cost(labels)
            n_unique += 1
    assert 10 < n_unique < 50


@pytest.mark.parametrize("signs", ["signs", "reals", "integers"])
def test_enumeration_and_set_partitioning_find_the_optimum(signs, rng):
    for _ in range(5):
        problem = make_correlation_problem(
            input_generators.draw_similarities(signs, 10, rng), default_weight=-0.25
        )
        optimum = proof_generators.enumerate_costs(problem).find_optimum().cost
        order = rng.permutation(10)
        squares, shares = rng.normal(size=(11, 10)), rng.random((10, 10))
        for proof in (
            CorrelationEnumerationProof(order, np.array([10]), np.array([99.0]), 1e8),
            SetPartitioningProof(rng.normal(size=10), 999.0, 9.0, order, squares, shares),
        ):
            assert 0 <= optimum - compute_bound(proof, problem) < 1e-8
