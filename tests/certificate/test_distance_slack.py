"""A proof verifies on a machine that rounds distances differently."""

from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from scipy import sparse

from skcertclust.certificate.checker import Checker
from skcertclust.certificate.kmeans.outlier_reduction import compute_min_merge_cost
from skcertclust.certificate.sdp_dual import KMeansSDPProof
from skcertclust.problems.error_bounds import compute_roundoff_bound
from skcertclust.problems.kmeans import problem as problem_module


def generate_problems(container, offset=0.0):
    rng = np.random.default_rng(0)
    for feature_count in [1, 2, 3, 5, 20] * 20:
        points = container(offset + rng.normal(size=(3, feature_count)))
        yield problem_module.KMeansProblem(points, 10.0 ** rng.uniform(-6, 0, size=3), 2)


def compute_fused_distances(first, second, metric):
    """cdist(first, second, "sqeuclidean") with fused multiply-adds, for one row in first."""
    totals = np.zeros(len(second))
    for column in (second - first).T:
        totals = (exact_oracle.to_rational(column) ** 2 + exact_oracle.to_rational(totals)).astype(
            float
        )
    return totals[None]


def compute_version_1_bound(problem):
    weights = problem.weights
    costs = problem.compute_distance_lower_bounds(0) * (
        weights[0] * weights / (weights[0] + weights)
    )
    return costs[1:].min() * (1.0 - compute_roundoff_bound(8))


@pytest.mark.parametrize("issuer_fuses", [True, False])
def test_a_fused_multiply_add_rejects_no_bound(issuer_fuses, monkeypatch):
    issuer, verifier = (compute_fused_distances, problem_module.cdist)[:: 1 if issuer_fuses else -1]
    lower_count = 0
    for problem in generate_problems(np.asarray):
        monkeypatch.setattr(problem_module, "cdist", issuer)
        issued = compute_min_merge_cost(problem, 0)
        issued_in_version_1 = compute_version_1_bound(problem)
        monkeypatch.setattr(problem_module, "cdist", verifier)
        assert issued < issued_in_version_1 <= compute_min_merge_cost(problem, 0, verifying=True)
        lower_count += compute_version_1_bound(problem) < issued_in_version_1
    # Where SciPy's own build fuses too, the two machines agree.
    points = np.random.default_rng(0).normal(size=(100, 20))
    distances = [machine(points[:1], points, "sqeuclidean") for machine in (issuer, verifier)]
    assert lower_count or np.array_equal(*distances)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("offset", [0.0, 1e4, 1e9])
def test_the_verified_bound_is_below_the_exact_cost(container, offset):
    for problem in generate_problems(container, offset):
        points = exact_oracle.to_rational(problem.points)
        weights = exact_oracle.to_rational(problem.weights)
        distances = ((points - points[0]) ** 2).sum(axis=1)
        costs = distances * weights[0] * weights / (weights[0] + weights)
        verified = compute_min_merge_cost(problem, 0, verifying=True)
        assert compute_min_merge_cost(problem, 0) <= compute_version_1_bound(problem) <= verified
        assert Fraction(verified) <= costs[1:].min()


def test_sparse_sdp_proof_verifies_with_another_summation_order():
    """Permuting the features changes the rounding of the distances, and nothing else."""
    rng = np.random.default_rng(0)
    no_cuts = np.empty((0, 3), dtype=np.int64), np.empty(0)
    for _ in range(30):
        points = rng.random(50) + 1e-3 * rng.normal(size=(4, 50))
        issuer, verifier = (
            problem_module.KMeansProblem(sparse.csr_array(points[:, order]), np.ones(4), 1)
            for order in (np.arange(50), rng.permutation(50))
        )
        proof = KMeansSDPProof(np.zeros(6), *no_cuts, 1e9)
        issued = Checker().check_proof(proof, issuer).bound
        verified = Checker(verifying=True).check_proof(proof, verifier).bound
        assert 0.999 * verified < issued <= verified
