"""k-means on a few distinct rows is solved exactly, whatever the weights."""

from dataclasses import replace
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from scipy import sparse

from skcertclust import CertificateError, CertifiedKMeans
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.kmeans.enumeration import (
    MAX_POINTS,
    KMeansEnumerationProof,
)
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.kmeans.enumeration_labels import find_optimal_labels

ROWS = np.c_[[0.0, 1, 4, 6, 7, 13]]
WEIGHTS = np.array([1e6, 1, 1e-6, 1, 1e3, 1e-3])


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("decades", [0, 6, 25])
def test_the_bound_matches_exact_enumeration(container, decades):
    rng = np.random.default_rng(decades)
    for size in [1, 2, 3, 4, 5, 6, 7] * 3:
        points = rng.normal(size=(size, 3)) * 10.0 ** rng.uniform(-decades, 0, size=(size, 1))
        points += rng.choice([0.0, 1.0])
        weights, k = 10.0 ** rng.uniform(-2 * decades, 0, size), int(rng.integers(1, size + 2))
        problem = KMeansProblem(container(points), weights, k)
        partition_costs = exact_oracle.enumerate_kmeans_costs(points, k, weights)
        optimum, labels = partition_costs.find_optimum().cost, find_optimal_labels(problem)
        issued = Checker().check_proof(KMeansEnumerationProof(), problem).bound
        verified = Checker(verifying=True).check_proof(KMeansEnumerationProof(), problem).bound
        assert optimum * (1 - 1e-12) <= issued <= Fraction(verified) <= optimum
        assert labels.max() < k
        assert partition_costs.compute_cost(labels) <= optimum * (1 + 1e-12)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_extreme_weights_do_not_stall_a_fit(container):
    rng = np.random.default_rng(0)
    for size in range(4, MAX_POINTS + 1):
        X = container(rng.normal(size=(size, rng.integers(1, 4))))
        weights = 10.0 ** rng.uniform(-9, 9, size)
        model = CertifiedKMeans(int(rng.integers(2, size)), random_state=0)
        certificate = model.fit(X, sample_weight=weights).certificate_
        assert certificate.is_optimal
        assert certificate.verify(X, weights) == certificate.lower_bound


def test_a_tampered_certificate_is_rejected():
    certificate = CertifiedKMeans(3, random_state=0).fit(ROWS, sample_weight=WEIGHTS).certificate_
    assert (certificate.method, certificate.is_optimal) == ("exhaustion", True)
    assert (
        certificate.lower_bound
        <= exact_oracle.enumerate_kmeans_costs(ROWS, 3, WEIGHTS).find_optimum().cost
    )
    for changes in (
        {"lower_bound": certificate.objective},
        {"is_unique": True},
        {"statement": replace(certificate.statement, n_clusters=4)},
    ):
        with pytest.raises(CertificateError):
            replace(certificate, **changes).verify(ROWS, WEIGHTS)


def test_too_many_points_are_refused():
    problem = KMeansProblem(np.eye(60), np.ones(60), 2)
    with pytest.raises(CertificateError, match="at most 14, got 60"):
        Checker().check_proof(KMeansEnumerationProof(), problem)
