"""The batch bound: its plan, its batches, its proof, and its independence of the threads."""

from dataclasses import replace
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from sklearn.datasets import make_blobs
from threadpoolctl import threadpool_limits

from skcertclust import CertificateError, CertifiedKMeans
from skcertclust._utils.threads import map_in_threads
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.certificate.kmeans.lagrangian import ExactPricingSolver, KMeansLagrangianProof
from skcertclust.certificate.kmeans.weight_splitting import (
    GradedSplittingProof,
    WeightSplittingProof,
    build_batch,
)
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.solvers.budget import Budget
from skcertclust.solvers.kmeans.anticlustering import (
    choose_levels,
    embed_points,
    split_into_anticlusters,
)
from skcertclust.solvers.kmeans.batch_balancing import balance_batches
from skcertclust.solvers.kmeans.batch_planning import GapModel, select_plan
from skcertclust.solvers.progress import run_to_completion

SAMPLES, LABELS = make_blobs(1700, 12, centers=4, cluster_std=9.0, random_state=0)


def plan_batches(loss, solver_gap, work_limit):
    model = GapModel(20_000, 6, loss, solver_gap, rank=30.0, distance_work=1e-8)
    return select_plan(model.list_plans(7), work_limit, 1e-4)


def test_a_plan_keeps_its_limit_and_trades_loss_against_iterations():
    small, large = plan_batches(0.02, 0.02, 2.0), plan_batches(0.02, 0.02, 50.0)
    assert small.work <= 2.0 < large.work <= 50.0
    assert large.gap < small.gap
    assert plan_batches(0.1, 0.01, 2.0).n_halvings < plan_batches(0.001, 0.05, 2.0).n_halvings


def test_batches_share_out_the_weights_and_keep_the_cluster_means():
    problem, rng = KMeansProblem(SAMPLES, np.ones(1700), 4), np.random.default_rng(0)
    cost = problem.compute_cost(LABELS)
    embedding = run_to_completion(embed_points(problem, LABELS, cost))
    batches = run_to_completion(split_into_anticlusters(embedding, 3))
    balanced = run_to_completion(balance_batches(embedding, batches, 0.05, rng))

    def compute_loss(indices, n_copies):
        return cost - sum(
            build_batch(problem, i, n_copies).compute_cost(LABELS[i]) for i in indices
        )

    np.testing.assert_array_equal(np.bincount(np.concatenate(balanced.indices)), batches.n_copies)
    assert list(map(len, balanced.indices)) == list(map(len, batches.indices))
    assert not np.array_equal(np.concatenate(balanced.indices), np.concatenate(batches.indices))
    random_loss = compute_loss(np.array_split(rng.permutation(1700), 8), np.ones(1700, dtype=int))
    assert max(compute_loss(*batches), compute_loss(*balanced)) < 0.3 * random_loss


def test_copies_follow_the_sensitivities_within_the_growth_limit():
    sensitivities = np.random.default_rng(0).pareto(1.2, 5000)
    levels = choose_levels(sensitivities, 5)
    assert (np.diff(levels[np.argsort(sensitivities)]) >= 0).all()
    assert set(levels) == set(range(6))
    assert 1.12 < np.mean(2**levels) <= 1.15
    assert not choose_levels(np.ones(5000), 5).any()


def test_a_tiny_distant_cluster_is_shared_by_all_batches():
    X = np.vstack([SAMPLES, 150.0 + SAMPLES[:2]])
    model = CertifiedKMeans(5, method="batches", effort=0.15, random_state=0)
    certificate = model.fit(X).certificate_
    points = certificate.statement.presolve.point_of_sample[-2:]
    assert len(certificate.proof.proofs) > 2
    assert (
        np.bincount(certificate.proof.point_indices)[points] == len(certificate.proof.proofs)
    ).all()
    assert certificate.verify(X) > 0.97 * certificate.objective


def test_threads_change_nothing_and_multipliers_take_16_bits():
    certificates = []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            model = CertifiedKMeans(4, effort=0.15, random_state=0)
            certificates.append(model.fit(SAMPLES).certificate_)
            assert certificates[-1].verify(SAMPLES) == certificates[0].lower_bound
    assert certificates[0].history.tolist() == certificates[1].history.tolist()
    for first, second in zip(*(certificate.proof.proofs for certificate in certificates)):
        assert first.pair_duals.dtype == np.int16
        np.testing.assert_array_equal(first.pair_duals, second.pair_duals)


@pytest.mark.parametrize("seed", range(20))
def test_split_weights_bound_the_exact_optimum_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7, 2)) * 10.0 ** rng.choice([0, 0, -9, -40], (7, 1))
    weights, n_batches = 10.0 ** rng.choice([0, -1, -20], 7), 3
    labels = rng.permutation(np.r_[0, 1, 2, rng.integers(-1, 3, 4) if seed % 2 else [-1] * 4])
    proof = WeightSplittingProof(labels, (KMeansEnumerationProof(),) * n_batches)
    bound = Checker(verifying=True).check_proof(proof, KMeansProblem(X, weights, 2)).bound
    assert Fraction(bound) <= exact_oracle.enumerate_kmeans_costs(X, 2, weights).find_optimum().cost


@pytest.mark.parametrize("seed", range(20))
def test_graded_weights_bound_the_exact_optimum_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7, 2)) * 10.0 ** rng.choice([0, 0, -9, -40], (7, 1))
    weights = 10.0 ** rng.choice([0, -1, -20], 7)
    optimum = exact_oracle.enumerate_kmeans_costs(X, 2, weights).find_optimum().cost

    def compute_bound(indices):
        proof = GradedSplittingProof(indices, np.full(3, 7), (KMeansEnumerationProof(),) * 3)
        return Checker(verifying=True).check_proof(proof, KMeansProblem(X, weights, 2)).bound

    assert Fraction(compute_bound(rng.integers(7, size=21))) <= optimum
    # With every point in every batch, nothing is lost but the rounding error.
    assert optimum * (1 - Fraction(1, 10**12)) <= compute_bound(np.tile(np.arange(7), 3)) <= optimum


def test_repeating_the_best_batch_of_a_proof_does_not_count_its_weights_twice():
    certificate = CertifiedKMeans(4, method="batches", effort=0.1).fit(SAMPLES).certificate_
    proof, size = certificate.proof, certificate.proof.sizes[0]
    repeated = GradedSplittingProof(
        np.tile(proof.point_indices[:size], 50), np.full(50, size), proof.proofs[:1] * 50
    )
    with pytest.raises(CertificateError, match="the proof gives"):
        replace(certificate, proof=repeated, check_work=100.0).verify(SAMPLES)


def test_pricing_on_several_stacks_finds_the_same_maximum_as_one(monkeypatch):
    problem = KMeansProblem(np.random.default_rng(0).random((2000, 5)), np.ones(2000), 4)
    upper_bounds = []
    proof = KMeansLagrangianProof(np.full(2000, 0.12), None, 0.0)
    for n_stacks in (1, 8):
        monkeypatch.setattr("skcertclust.certificate.kmeans.lagrangian._N_STACKS", n_stacks)
        solver = ExactPricingSolver(problem, proof, 1e-6)
        was_parallel = [solver.is_parallel for _ in solver.iter_slices()]
        assert any(was_parallel) == (n_stacks > 1)
        upper_bounds.append(solver.pricing_upper_bound)
    assert upper_bounds[0] == pytest.approx(upper_bounds[1], abs=1e-6)


def test_batches_that_end_after_the_deadline_are_all_kept(monkeypatch):
    round_sizes = []

    def expire_after_the_round(solve, states):
        results = map_in_threads(solve, states)
        round_sizes.append(len(states))
        monkeypatch.setattr(Budget, "remaining_seconds", -1.0)
        return results

    monkeypatch.setattr("skcertclust.solvers.parallel.map_in_threads", expire_after_the_round)
    model = CertifiedKMeans(4, method="batches", effort=0.15, time_limit=1000, random_state=0)
    certificate = model.fit(SAMPLES).certificate_
    assert certificate.stop_reason == "time_limit"
    assert sum(proof.method == "sdp" for proof in certificate.proof.proofs) == round_sizes[0] > 1
