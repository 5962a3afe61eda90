"""The checker's code for large problems, forced onto problems that can be enumerated."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
import proof_generators
import pytest

from skcertclust import CertificateError
from skcertclust._utils.threads import manage_threads
from skcertclust.certificate import checker, eigenvalue_bounds
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.composite import DecompositionProof
from skcertclust.certificate.kmeans import lagrangian
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr
from skcertclust.problems.kmeans.problem import KMeansProblem

# The orders of magnitude that the data spans.
DECADES = [0, 30]


def generate_kmeans_problem(decades, rng):
    points = rng.uniform(-1.0, 1.0, (7, 2)) * 10.0 ** rng.choice([0, -decades], (7, 1))
    return KMeansProblem(points, 10.0 ** rng.uniform(-decades, 0.0, 7), 2)


def generate_correlation_problem(decades, rng):
    """Two clusters with one negative pair inside, on which the SDP bound is tight."""
    first, second = np.triu_indices(7, 1)
    across = -(10.0 ** rng.choice([0, -decades], 21))
    weights = np.where((first < 4) == (second < 4), 1.0, across) * rng.uniform(0.5, 1.0, 21)
    weights[0] = -0.2
    return CorrelationProblem(build_symmetric_csr(first, second, weights, 7), 0.0)


def compute_bound_ratio(proof, problem):
    """The verified bound over the exact optimum, which it must not exceed."""
    bound = Fraction(Checker(verifying=True).check_proof(proof, problem).bound)
    optimum = proof_generators.enumerate_costs(problem).find_optimum().cost
    assert bound <= optimum
    return bound / optimum if optimum else 0


def quantize_pair_duals(proof):
    unit = float(np.abs(proof.pair_duals).max()) / (2**15 - 1) or 1.0
    multiples = np.rint(proof.pair_duals / unit).astype(np.int16)
    return replace(proof, pair_duals=multiples, pair_unit=unit)


SDP_GENERATORS = [
    (generate_kmeans_problem, proof_generators.generate_kmeans_sdp_proof),
    (generate_correlation_problem, proof_generators.generate_correlation_sdp_proof),
]


@pytest.mark.parametrize("decades", DECADES)
@pytest.mark.parametrize(("generate_problem", "generate_proof"), SDP_GENERATORS)
def test_any_pair_unit_gives_a_true_bound(generate_problem, generate_proof, decades):
    rng, ratios = np.random.default_rng(0), []
    for index in range(8):
        problem = generate_problem(decades, rng)
        problem = problem.separate_points(0, 1)[0] if index % 2 else problem
        proof = quantize_pair_duals(generate_proof(problem, rng))
        for unit in (proof.pair_unit, -proof.pair_unit, 0.0, 5e-324, 1e130, 1e308, -1e308):
            ratios.append(compute_bound_ratio(replace(proof, pair_unit=unit), problem))
    assert max(ratios) > 0.1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"pair_unit": math.nan}, "pair_unit must be a finite number"),
        ({"pair_unit": None}, "floating dtype"),
        ({"pair_duals": np.zeros(21)}, "integer dtype"),
        ({"pair_duals": np.zeros(20, dtype=np.int16)}, r"must have shape \(21,\)"),
        ({"pair_duals": np.full(21, 2**15)}, r"range\(-32768, 32768\)"),
    ],
)
def test_malformed_quantized_duals_are_rejected(changes, message):
    problem = generate_kmeans_problem(0, rng := np.random.default_rng(0))
    proof = quantize_pair_duals(proof_generators.generate_kmeans_sdp_proof(problem, rng))
    with pytest.raises(CertificateError, match=message):
        Checker().check_proof(replace(proof, **changes), problem)


@pytest.mark.parametrize("decades", DECADES)
def test_pricing_on_several_stacks_gives_a_true_bound(decades, monkeypatch):
    # The compiled kernel has the slice length built in.
    monkeypatch.setattr(lagrangian, "_search_boxes", lagrangian._search_boxes.py_func)
    monkeypatch.setattr(lagrangian, "_OPERATIONS_PER_SLICE", 20)
    rng, ratios, n_stacks = np.random.default_rng(0), [], []
    for _ in range(6):
        problem = generate_kmeans_problem(decades, rng)
        proof = proof_generators.generate_lagrangian_proof(problem, rng)
        tampered = replace(proof, duals=1.5 * proof.duals, pricing_upper_bound=0.0)
        with manage_threads(), np.errstate(all="ignore"):
            ratios += [compute_bound_ratio(each, problem) for each in (proof, tampered)]
            solver = lagrangian.ExactPricingSolver(problem, tampered)
            n_stacks += [len(solver._stacks) for _ in solver.iter_slices()]
    assert max(n_stacks) > 2
    assert max(ratios) > 0.99


@pytest.mark.parametrize("decades", DECADES)
def test_feasible_sdp_dual_with_blocked_cholesky_gives_a_true_bound(decades, monkeypatch):
    rng, ratios = np.random.default_rng(0), []
    for block_order in [1, 2, 3] * 6:
        monkeypatch.setattr(eigenvalue_bounds, "_BLOCK_ORDER", block_order)
        problem = generate_correlation_problem(decades, rng)
        proof = proof_generators.generate_feasible_sdp_proof(problem, rng)
        with manage_threads():
            ratios.append(compute_bound_ratio(proof, problem))
            tampered = replace(proof, diagonal=proof.diagonal - 1e-6)
            assert compute_bound_ratio(tampered, problem) == 0
    assert max(ratios) > 0.9


@pytest.mark.parametrize("decades", DECADES)
@pytest.mark.parametrize(
    "generate_proof",
    [
        proof_generators.generate_branch_proof,
        proof_generators.generate_decomposition_proof,
        proof_generators.generate_weight_splitting_proof,
        proof_generators.generate_graded_splitting_proof,
    ],
)
def test_subproofs_in_threads_give_the_serial_bound(generate_proof, decades, monkeypatch):
    rng = np.random.default_rng(0)
    for _ in range(5):
        problem = generate_kmeans_problem(decades, rng)
        proof, ratios = generate_proof(problem, rng, 2), []
        for min_points in (math.inf, 0):
            monkeypatch.setattr(checker, "_MIN_THREADED_POINTS", min_points)
            with manage_threads():
                ratios.append(compute_bound_ratio(proof, problem))
        assert ratios[0] == ratios[1]


def test_subproofs_in_threads_raise_errors_and_obey_the_work_limit(monkeypatch):
    monkeypatch.setattr(checker, "_MIN_THREADED_POINTS", 0)
    problem = generate_kmeans_problem(0, np.random.default_rng(0))
    proof = DecompositionProof(np.arange(7) % 2, (KMeansEnumerationProof(),) * 2)
    work = Checker(verifying=True).check_proof(proof, problem).work
    with pytest.raises(CertificateError, match="more work than the proof declares"):
        Checker(verifying=True, max_work=0.99 * work).check_proof(proof, problem)
    with pytest.raises(CertificateError, match="proof must be of type Proof"):
        Checker().check_proof(replace(proof, proofs=(proof.proofs[0], None)), problem)
