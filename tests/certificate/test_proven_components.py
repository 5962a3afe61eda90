"""The proven mask where presolve and the user's components differ, against exact enumeration."""

from dataclasses import replace
from fractions import Fraction
from itertools import combinations

import exact_oracle
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from skcertclust import CertificateError, certify_correlation
from skcertclust.certificate.correlation import spec
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr


def certify_labels(S, labels, **parameters):
    certificate = certify_correlation(S, labels, effort=0.01, random_state=0, **parameters)
    assert certificate.verify(S) == certificate.lower_bound
    return certificate


@pytest.mark.usefixtures("relaxed_groups")
@pytest.mark.parametrize("scale", [1.0, 1e-200, 1e200])
def test_forced_pairs_of_a_relaxation_do_not_count_toward_a_component(scale):
    # Rows 0 to 2 are forced apart, and row 3 belongs with row 0.
    S = np.zeros((5, 5))
    S[:3, :3], S[:3, 3] = 9.0, [4.0, 2.0, 3.0]
    groups = [0, 0, 0, None, None]
    poor = certify_labels(scale * S, [0, 1, 2, 1, 3], threshold=0, cannot_link=groups)
    assert poor.statement.group_duals.any()
    assert poor.proven.tolist() == [False, False, False, False, True]


@pytest.mark.usefixtures("relaxed_groups")
@pytest.mark.parametrize("decades", [0, 20])
@pytest.mark.parametrize("absent", [0.0, -0.25, 0.25])
def test_proven_under_relaxed_groups_agrees_with_enumeration(absent, decades):
    rng, groups, n_proven = np.random.default_rng(0), np.arange(6) % 2, 0
    cannot_link = [(i, j) for i, j in combinations(range(6), 2) if groups[i] == groups[j]]
    for must_link in [[], [(0, 1)]] * 8:
        upper = np.triu(rng.integers(-2, 6, (6, 6)) * 10.0 ** rng.choice([0, decades], (6, 6)), 1)
        weights = exact_oracle.to_rational(np.where(upper + upper.T, upper + upper.T, absent))
        costs = exact_oracle.enumerate_correlation_costs(weights, must_link, cannot_link)
        labels = costs.find_optimum().labels
        labels[rng.integers(2, 6)] = 6
        certificate = certify_labels(
            sparse.csr_array(upper),
            labels,
            threshold=0,
            absent=absent,
            cannot_link=groups,
            must_link=[0, 0, *[None] * 4] if must_link else None,
        )
        components = exact_oracle.iter_component_costs(weights, must_link, cannot_link, labels)
        for rows, cost, optimum in components:
            if certificate.proven[rows].any():
                n_proven += 1
                assert cost - optimum <= Fraction(certificate.gap_tol) * cost
    assert n_proven


@pytest.mark.parametrize("pair", [[0, 3], [3, 4]])
def test_a_released_relaxation_with_a_pair_outside_the_groups_is_rejected(pair, monkeypatch):
    monkeypatch.setattr(spec, "MAX_EXPANDED_PAIRS", 0)
    S, groups = 1.0 - np.eye(5), [0, 0, 0, None, None]
    certificate = certify_labels(S, np.arange(5), threshold=0, cannot_link=groups)
    pairs = np.array([[0, 1], pair])
    statement = replace(certificate.statement, cannot_link_pairs=pairs)
    with pytest.raises(CertificateError, match="within one cannot_link group"):
        replace(certificate, statement=statement).verify(S)


def test_a_positive_default_weight_does_not_hide_a_suboptimal_component():
    # A negative threshold makes the unstored zero a match. The triangle dominates the cost.
    S = np.full((5, 5), -2.0)
    S[0, 1], S[1, 2], S[0, 2], S[3, 4] = 1e6, 1e6, -1e7, 0.0
    S = np.triu(S, 1) + np.triu(S, 1).T
    poor = certify_labels(S, [0, 0, 1, 2, 3], threshold=-1.0)
    assert poor.is_optimal
    assert not poor.proven[3:].any()
    assert certify_labels(S, [0, 0, 1, 2, 2], threshold=-1.0).proven.all()
    with pytest.raises(CertificateError, match="proven marks"):
        replace(poor, proven=np.ones(5, dtype=bool)).verify(S)


@pytest.mark.parametrize("default_weight", [-1.0, 0.0, 1.0])
def test_exact_components_match_those_of_the_dense_weights(default_weight):
    rng = np.random.default_rng(0)
    for _ in range(100):
        first, second = np.nonzero(np.triu(rng.random((9, 9)) < rng.uniform(0.6, 1.0), 1))
        weights = rng.choice([-1.0, 0.0, 1.0], len(first), p=[0.6, 0.35, 0.05])
        mass = rng.choice([0.0, 1.0, 1.0, 3.0], 9)
        pairs = build_symmetric_csr(first, second, weights, 9)
        problem = CorrelationProblem(pairs, default_weight, mass)
        expected = connected_components(problem.to_dense() > 0.0)[1]
        assert_array_equal(problem.find_exact_components(), expected)
