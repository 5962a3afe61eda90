"""Per-component optimality, and inputs whose weights span many orders of magnitude."""

import sys
from dataclasses import replace
from fractions import Fraction
from itertools import combinations, product

import exact_oracle
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.linalg import block_diag
from scipy.sparse.csgraph import connected_components

from skcertclust import Certificate, CertificateError, SDPCorrelationClustering, certify_correlation
from skcertclust.certificate.composite import ConnectedComponentsProof
from skcertclust.certificate.correlation.scale_groups import ScaleGroupsProof

VOTES = np.array([[0.0, 2, -3], [2, 0, 1], [-3, 1, 0]])
TRIANGLE = np.array([[0.0, 1, -1], [1, 0, 1], [-1, 1, 0]])
PAIR = np.array([[0.0, 1], [1, 0]])
MAX_FLOAT = sys.float_info.max


def fit_certificate(S, must_link=None, cannot_link=None, **parameters):
    model = SDPCorrelationClustering("precomputed", threshold=0, random_state=0, **parameters)
    certificate = model.fit(S, must_link=must_link, cannot_link=cannot_link).certificate_
    assert certificate.verify(S) == certificate.lower_bound
    assert_array_equal(model.proven_, certificate.proven)
    return certificate


def make_signs(size, seed=0):
    upper = np.triu(np.random.default_rng(seed).choice([-1.0, 1.0], (size, size)), 1)
    return upper + upper.T


def compute_cost(S, labels):
    return np.maximum(np.where(labels[:, None] == labels, -S, S), 0.0).sum() / 2


@pytest.mark.parametrize("weight", [1e9, 1e300])
def test_a_heavy_triangle_does_not_end_the_search_of_another_component(weight):
    signs = make_signs(200)
    alone = fit_certificate(signs, effort=0.3)
    certificate = fit_certificate(block_diag(signs, weight * TRIANGLE), effort=0.3)
    assert_array_equal(certificate.proven, np.arange(203) >= 200)
    assert certificate.is_optimal
    # The random streams differ. The first clustering alone is about 2% worse.
    assert compute_cost(signs, certificate.labels[:200]) <= 1.003 * alone.objective


@pytest.mark.parametrize(
    ("weight", "must_link"),
    [
        *product([1e15, 1e150, 1e300, -1e15, -1e300], [None, [None] * 5, [None] * 3 + [0, 0]]),
        *product([-MAX_FLOAT], [None, [None] * 5]),
    ],
)
def test_a_huge_weight_in_another_component(weight, must_link):
    certificate = fit_certificate(block_diag(VOTES, weight * PAIR), must_link)
    is_forced = weight < 0 and must_link is not None and must_link[3] == 0
    assert certificate.labels[:3].tolist() == [0, 0, 1]
    assert certificate.objective == 1 - weight * is_forced
    assert certificate.is_optimal
    assert certificate.proven.all()


@pytest.mark.parametrize("must_link", [None, [None] * 7 + [0, 0]])
@pytest.mark.parametrize("weight", [1e15, 1e150, 1e300])
@pytest.mark.parametrize("seed", range(3))
def test_huge_weights_within_a_component(seed, weight, must_link):
    S = make_signs(9, seed)
    S[[0, 1], [1, 0]], S[[1, 2], [2, 1]], S[[3, 4], [4, 3]] = weight, -weight, weight**0.5
    certificate = fit_certificate(S, must_link)
    optimum = (
        exact_oracle.enumerate_correlation_costs(S, must_link=[(7, 8)] if must_link else [])
        .find_optimum()
        .cost
    )
    assert certificate.objective == certificate.lower_bound == optimum
    assert certificate.proven.all()


def test_underflow_does_not_make_a_cost_zero():
    S = block_diag(1e-300 * VOTES, 1e300 * PAIR)
    for labels, expected in (([0, 0, 1, 2, 2], True), ([0, 1, 2, 3, 3], False)):
        certificate = certify_correlation(S, labels, threshold=0, random_state=0)
        certificate.verify(S)
        assert certificate.proven.tolist() == [expected] * 3 + [True] * 2
        assert certificate.stop_reason == ("gap_tol" if expected else "suboptimal")


def test_proven_mask_of_given_labels_is_per_component():
    S = block_diag(VOTES, VOTES, 1e6 * TRIANGLE)
    certificate = certify_correlation(S, [0, 0, 1, 2, 2, 2, 3, 3, 3], threshold=0)
    assert certificate.is_optimal
    assert certificate.proven.tolist() == [True] * 3 + [False] * 3 + [True] * 3


def test_integer_weights_are_proven_with_no_tolerance():
    S = block_diag(VOTES, TRIANGLE, PAIR)
    assert fit_certificate(S, [None] * 3 + [0, 1, 0, None, None], gap_tol=0).proven.all()


def make_badly_scaled_case(rng):
    """Weights, and must-link and cannot-link pairs, on up to 9 rows."""
    blocks = []
    for size in rng.integers(2, 5, size=rng.integers(2, 4)):
        upper = np.triu(rng.normal(0.3, 1.0, (size, size)), 1)
        upper[0, -1] *= 10.0 ** rng.choice([0, 0, 8, 17, 100])
        blocks.append((upper + upper.T) * 10.0 ** rng.choice([-300, -20, 0, 0, 3, 15, 150]))
    S = block_diag(*blocks)[:9, :9]
    pairs = rng.permutation(list(combinations(range(len(S)), 2))).tolist()
    return S, pairs[: rng.integers(3)], pairs[3 : 3 + rng.integers(2)]


def mark_pairs(pairs, size):
    matrix = np.zeros((size, size), dtype=bool)
    for i, j in pairs:
        matrix[i, j] = matrix[j, i] = True
    return matrix


def assert_proven_rows_are_optimal(certificate, S, must_link, cannot_link):
    must, cannot = mark_pairs(must_link, len(S)), mark_pairs(cannot_link, len(S))
    n_components, components = connected_components(((S > 0) & ~cannot) | must)
    for component in range(n_components):
        rows = np.flatnonzero(components == component)
        assert len(set(certificate.proven[rows])) == 1
        if certificate.proven[rows[0]]:
            block = np.ix_(rows, rows)
            constraints = (np.argwhere(np.triu(m[block])).tolist() for m in (must, cannot))
            costs = exact_oracle.enumerate_correlation_costs(S[block], *constraints)
            cost = costs.compute_cost(certificate.labels[rows])
            assert cost - costs.find_optimum().cost <= Fraction(certificate.gap_tol) * cost


@pytest.mark.parametrize("seed", range(60))
def test_proven_agrees_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    S, must_link, cannot_link = make_badly_scaled_case(rng)
    costs = exact_oracle.enumerate_correlation_costs(S, must_link, cannot_link)
    if costs.find_optimum() is None:
        cannot_link, costs = [], exact_oracle.enumerate_correlation_costs(S, must_link)
    must, cannot = (
        sparse.csr_array(mark_pairs(p, len(S))) if p else None for p in (must_link, cannot_link)
    )
    certificate = fit_certificate(S, must, cannot)
    assert Fraction(certificate.lower_bound) <= costs.find_optimum().cost
    assert certificate.is_optimal
    assert certificate.proven.all()
    assert_proven_rows_are_optimal(certificate, S, must_link, cannot_link)

    # Other feasible labels: some must-link groups leave their clusters.
    points = connected_components(mark_pairs(must_link, len(S)))[1]
    labels = np.where((rng.random(len(S)) < 0.25)[points], len(S) + points, certificate.labels)
    given = certify_correlation(S, labels, threshold=0, must_link=must, cannot_link=cannot)
    given.verify(S)
    assert_proven_rows_are_optimal(given, S, must_link, cannot_link)


@pytest.mark.parametrize("weight", [1.0, 1e300])
def test_a_tampered_mask_is_rejected(weight, tmp_path):
    S = block_diag(VOTES, VOTES, weight * TRIANGLE)
    certify_correlation(S, [0, 0, 1, 2, 2, 2, 3, 3, 3], threshold=0).save(tmp_path / "file.npz")
    certificate = Certificate.load(tmp_path / "file.npz")
    certificate.verify(S)
    for mask in (np.arange(9) == 4, np.ones(9, dtype=bool), certificate.proven[:8], np.ones(9)):
        with pytest.raises(CertificateError, match="proven"):
            replace(certificate, proven=mask).verify(S)


def test_a_tampered_scale_groups_proof_is_rejected():
    S = block_diag(VOTES, 1e300 * PAIR, 5 * TRIANGLE)
    certificate = fit_certificate(S)
    proof = certificate.proof
    assert isinstance(proof, ScaleGroupsProof)
    for tampered in (
        replace(proof, clip_thresholds=0.01 * proof.clip_thresholds),
        replace(proof, clip_thresholds=-proof.clip_thresholds),
        replace(proof, clip_thresholds=np.inf * proof.clip_thresholds),
        replace(proof, groups=np.full_like(proof.groups, -1)),
        replace(proof, groups=proof.groups + 1),
        replace(proof, proofs=2 * proof.proofs),
        ConnectedComponentsProof(np.zeros(8, dtype=int), (proof,)),
    ):
        with pytest.raises(CertificateError):
            replace(certificate, proof=tampered).verify(S)


@pytest.mark.parametrize("weight", [1e15, 1e300])
def test_huge_weights_act_as_constraints_in_a_large_component(weight):
    signs = make_signs(60)
    must, cannot = mark_pairs([(0, 1), (1, 2)], 60), mark_pairs([(2, 3), (4, 5)], 60)
    signs[must | cannot] = 0.0
    expected = fit_certificate(signs, sparse.csr_array(must), sparse.csr_array(cannot), effort=0.3)
    actual = fit_certificate(signs + weight * must - weight * cannot, effort=0.3)
    assert actual.objective == expected.objective
    assert actual.lower_bound >= 0.9 * expected.lower_bound > 0


def test_kernel_error_counts_against_a_component():
    # The pair's similarity is within the kernel's error of the threshold, so its sign is unknown.
    X = np.array([[0.0], [1.0], [100.0], [100.1]])
    model = SDPCorrelationClustering(gamma=1.0, threshold=np.exp(-1.0)).fit(X)
    model.certificate_.verify(X)
    assert model.certificate_.proven.tolist() == [False, False, True, True]
