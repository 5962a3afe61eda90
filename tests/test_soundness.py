"""No bound exceeds the optimum, and no other claim is false, on a sample of fuzzer cases."""

import math
from fractions import Fraction
from itertools import product
from unittest.mock import Mock

import exact_oracle
import input_generators
import numpy as np
import proof_generators
import pytest
import soundness_fuzzer
from hypothesis import strategies as st

from skcertclust import SDPCorrelationClustering, certify_correlation, certify_kmeans
from skcertclust.certificate import eigenvalue_bounds
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.kmeans.low_rank_dual import SpectralProof
from skcertclust.certificate.kmeans.outlier_reduction import OutlierProof
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.correlation.postsolve import postsolve_labels


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize(
    ("X", "k", "cost", "is_unique"),
    [
        (make_column(0, 1, 10, 11), 2, 1, True),
        (make_column(0, 1, 3, 1e9, 1e9 + 1, 1e9 + 3), 2, Fraction(28, 3), True),
        (make_column(0, 1, 2), 2, Fraction(1, 2), False),
        (np.array([[3, 3], [1, 2], [0, 3], [3, 1], [2, 2], [0, 3]]), 3, Fraction(7, 3), False),
    ],
)
def test_enumeration_of_kmeans_gives_known_answers(X, k, cost, is_unique):
    optimum = exact_oracle.enumerate_kmeans_costs(X, k).find_optimum()
    assert (optimum.cost, optimum.is_unique) == (cost, is_unique)


def test_enumeration_agrees_with_trying_all_labels():
    rng = np.random.default_rng(0)
    weights, mass = np.triu(rng.integers(-3, 4, (5, 5)), 1), exact_oracle.to_rational(rng.random(5))
    X = exact_oracle.to_rational(rng.random(5))
    rules = {"must_link": [(0, 1)], "cannot_link": [(1, 2)]}
    disagreements, inertias = [], []
    for labels in map(np.array, product(range(4), repeat=5)):
        if labels[0] == labels[1] != labels[2]:
            disagreement = np.where(labels[:, None] == labels, -weights, weights)
            disagreements.append(disagreement.clip(0).sum())
            if labels.max() < 2:
                means = [np.average(X[labels == a], weights=mass[labels == a]) for a in (0, 1)]
                inertias.append(mass @ (X - np.array(means)[labels]) ** 2)
    assert exact_oracle.enumerate_correlation_costs(
        weights + weights.T, **rules
    ).find_optimum().cost == min(disagreements)
    assert exact_oracle.enumerate_kmeans_costs(
        X[:, None], 2, mass, **rules
    ).find_optimum().cost == min(inertias)


def assert_all_pass(cases):
    failures, coverage = soundness_fuzzer.run_cases(cases)
    assert not failures, "\n".join(failures)
    return coverage


@pytest.mark.parametrize(
    "fields",
    [
        # Integers that round to equal rows, and a relaxation of size limits whose cost is near 0.
        (
            "kmeans",
            ("one-hot", 6, 1, 33, 0.0, "none", "int64"),
            "fit",
            "auto",
            "default",
            1330497498,
        ),
        (
            "sizes",
            ("outlier", 6, 3, -64, 0.0, "balanced", "float64"),
            "fit",
            "batches",
            "loose",
            3982304741,
        ),
        # Empty columns do not count toward the limit on the cost.
        (
            "sizes",
            ("one-hot", 6, 4, 150, 0.0, "balanced", "wide sparse"),
            "certify",
            "batches",
            "no effort",
            2120166180,
        ),
        # A subnormal cost is rounded up.
        (
            "chunked",
            ("outlier", 8, 3, -150, 0.0, "none", "changing"),
            "certify",
            "auto",
            "exact",
            3492969079,
        ),
        # The incumbent's cost underflows to 0.
        (
            "modularity",
            ("extreme", 8, 20, 1.0, "dense", "cannot"),
            "fit",
            "prices",
            "exact",
            1060155583,
        ),
    ],
)
def test_rare_cases_pass(fields):
    assert_all_pass([soundness_fuzzer.Case(*fields)])


@pytest.mark.parametrize(
    ("problem", "method"),
    [
        (problem, method)
        for problem, methods in soundness_fuzzer.METHODS.items()
        for method in methods
    ],
)
def test_every_method_makes_only_true_claims(problem, method):
    strategy = soundness_fuzzer.build_strategy(problem, ["fit", "certify"], [method])
    assert assert_all_pass(
        soundness_fuzzer.draw_cases(strategy, 60 if method == "auto" else 20, seed=0)
    )


def test_every_checker_gives_only_true_bounds_for_proofs_that_no_solver_made():
    strategy = st.one_of(
        soundness_fuzzer.build_strategy(problem, ["checker"]) for problem in soundness_fuzzer.INPUTS
    )
    coverage = assert_all_pass(soundness_fuzzer.draw_cases(strategy, 750, seed=0))
    assert {
        kind for kind, outcome in coverage if outcome != "rejected"
    } == proof_generators.PROOF_KINDS
    assert sum(count for (_, outcome), count in coverage.items() if outcome == "tight") > 100


def assert_reaches_the_optimum(data):
    certificate = data.fit(gap_tol=1e-9, effort=math.inf, random_state=0)
    optimum = data.partition_costs.find_optimum().cost
    assert optimum * (1 - Fraction(1, 10**9)) <= Fraction(certificate.lower_bound) <= optimum
    assert certificate.is_optimal


@pytest.mark.parametrize("shape", [shape for shape in input_generators.SHAPES if shape != "specks"])
@pytest.mark.parametrize(("k", "scale", "weighting"), [(2, 80, "reals"), (3, -80, "none")])
def test_unlimited_effort_reaches_the_optimum_of_kmeans(shape, k, scale, weighting):
    assert_reaches_the_optimum(
        input_generators.KMeansInput(shape, 7, k, scale, 0.0, weighting, "float64", k)
    )


@pytest.mark.parametrize("signs", [signs for signs in input_generators.SIGNS if signs != "extreme"])
@pytest.mark.parametrize("constraints", input_generators.CONSTRAINTS)
def test_unlimited_effort_reaches_the_optimum_of_correlation(signs, constraints):
    assert_reaches_the_optimum(
        input_generators.CorrelationInput(signs, 8, 0, 0.5, "dense", constraints, 1)
    )


def test_a_point_near_the_origin_is_not_taken_for_an_outlier():
    X = make_column(1e-130, 0.01, -0.01, 0.9, 0.91)
    proof = OutlierProof(np.array([0]), SpectralProof())
    bound = Checker().check_proof(proof, KMeansProblem(X, np.ones(5), 2)).bound
    assert bound == pytest.approx(0.01**2 / 2)


def test_scaling_does_not_round_a_tiny_weight_up():
    S = np.zeros((4, 4))
    S[0, 1], S[2, 3] = -1.3e-23, 1e300
    certificate = certify_correlation(S, [0, 0, 1, 2], threshold=0, must_link=[0, 0, None, None])
    assert certificate.lower_bound <= 1.3e-23


@pytest.mark.parametrize("units", [1, 3])
def test_the_smallest_weights_are_counted_exactly(units):
    S = np.zeros((4, 4))
    S[0, 1], S[2, 3] = -units * 5e-324, 1.0
    assert certify_correlation(S, [0, 0, 1, 1], threshold=0).objective == -S[0, 1]
    joined = certify_correlation(S, [0, 0, 1, 2], threshold=0, must_link=[0, 0, None, None])
    assert joined.lower_bound <= -S[0, 1]


def test_a_row_too_light_to_count_in_the_bound_still_counts_for_uniqueness():
    X, weights = make_column(0, 1, 10, 11, 2), [1, 1, 1, 1, 1e-70]
    assert not certify_kmeans(X, [0, 0, 1, 1, 1], sample_weight=weights).is_unique


def test_weights_within_the_error_of_a_kernel_prove_no_uniqueness():
    X = np.repeat(make_column(0.0, 7.0), 20, axis=0)
    groups = np.repeat([0, 1], 20)
    model = SDPCorrelationClustering(gamma=1e-18, threshold=1.0 + 2.0**-52)
    assert not model.fit(X, must_link=groups).certificate_.is_unique


@pytest.mark.parametrize("weight", [1e-30, 1.0, 1e300])
@pytest.mark.parametrize("scale", [1e-150, 1e-170])
def test_a_cost_that_underflows_does_not_make_poor_labels_optimal(scale, weight):
    X = make_column(0, 1, 10, 11) * scale
    assert not certify_kmeans(X, [0, 1, 0, 1], sample_weight=weight).is_optimal
    assert not certify_kmeans(X, centers=X[:2], sample_weight=weight).is_optimal


def test_a_huge_outlier_does_not_change_the_kernel_of_the_others():
    model = SDPCorrelationClustering(gamma=1.0, threshold=0.2).fit(make_column(0, 1, 10, 11, 1e300))
    assert model.labels_.tolist() == [0, 0, 1, 1, 2]


def test_a_cannot_link_holds_where_rounding_hides_its_penalty():
    data = input_generators.CorrelationInput("heavy", 8, -150, 0.0, "unknown", "pairs", 1033512848)
    certificate = data.fit(effort=0.01, gap_tol=0.1, random_state=data.seed)
    first, second = data.links["cannot_link"].nonzero()
    assert (certificate.labels[first] != certificate.labels[second]).all()


@pytest.mark.parametrize("constraints", input_generators.CONSTRAINTS)
def test_any_clustering_of_the_points_is_made_to_obey_the_constraints_at_no_cost(constraints):
    for seed in range(40):
        instance = input_generators.CorrelationInput(
            "heavy", 6, 0, 0.0, "dense", constraints, seed
        ).build_problem()
        labels = np.random.default_rng(seed).integers(1 + seed % 2, size=instance.problem.n_points)
        before = instance.to_objective(instance.problem.compute_cost(labels))
        assert instance.compute_objective(postsolve_labels(instance, labels)) <= before * (
            1 + 1e-12
        )


def test_clustered_eigenvalues_do_not_crash_the_checker():
    traits = ("one-hot", 6, 6, 109, 1000.0, "integers", "float32")
    case = soundness_fuzzer.Case("kmeans", traits, "checker", "closed-form", "loose", 982597843)
    assert assert_all_pass([case])


def test_eigenvalues_are_bounded_tightly_when_the_partial_solver_fails(monkeypatch):
    monkeypatch.setattr(eigenvalue_bounds, "compute_top_eigenpairs", Mock(return_value=None))
    total = eigenvalue_bounds.bound_top_eigenvalue_sum(
        np.diag([3.0, -1.0, 5.0, 2.0]), 2, 0.0, Checker()
    )
    assert 8.0 <= total < 8.0 + 1e-10
