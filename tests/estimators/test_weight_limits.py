"""Size limits on the total weight of a cluster, and size limits with many clusters."""

import tracemalloc
from dataclasses import replace

import exact_oracle
import numpy as np
import pytest
from scipy import sparse

from skcertclust import Certificate, CertificateError, CertifiedKMeans, certify_kmeans, kmeans_path
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.kmeans.size_proofs import SizeBranchProof
from skcertclust.certificate.proof import TrivialBoundProof
from skcertclust.solvers.kmeans.size_constraint.assignment import SizeAssignmentHandler
from skcertclust.solvers.kmeans.size_constraint.bisection import split_evenly

X_SMALL, WEIGHTS = np.array([[0.0], [1.0], [10.0]]), np.array([3, 3, 2])


@pytest.mark.parametrize("size_max", [5, 5.5, 0.625])
def test_known_optimum(size_max, tmp_path):
    model = CertifiedKMeans(2, size_max=size_max).fit(X_SMALL, sample_weight=WEIGHTS)
    assert model.labels_.tolist() == [0, 1, 1] and model.inertia_ == pytest.approx(97.2)
    assert model.certificate_.is_optimal and "with weights 0 to 5" in repr(model.certificate_)
    model.certificate_.save(tmp_path / "saved")
    assert Certificate.load(tmp_path / "saved").verify(X_SMALL, WEIGHTS) == pytest.approx(97.2)


def test_tampered_limits_are_rejected():
    certificate = CertifiedKMeans(2, size_max=5).fit(X_SMALL, None, WEIGHTS).certificate_
    for changes in (
        {"size_max": 6.0},
        {"size_max": 4.0},
        {"size_min": 4.0},
        {"is_weighted": False},
    ):
        with pytest.raises(CertificateError):
            replace(certificate, statement=replace(certificate.statement, **changes)).verify(
                X_SMALL, WEIGHTS
            )


def test_branching_on_a_size_requires_integer_sizes():
    weights = WEIGHTS / 0.7
    spec = CertifiedKMeans(2, size_max=0.7).fit(X_SMALL, None, weights).certificate_.statement
    proof = SizeBranchProof(0, 1, TrivialBoundProof(), TrivialBoundProof())
    with pytest.raises(CertificateError, match="integer sizes"):
        Checker().check_proof(proof, spec.build_problem(X_SMALL, weights).problem)


@pytest.mark.parametrize("method", ["auto", "sdp", "prices", "cvxpy"])
@pytest.mark.parametrize("scale", [1.0, 0.1, 1e100])
def test_bounds_agree_with_enumeration(method, scale):
    rng = np.random.default_rng(0)
    X, weights = 1e-40 * rng.normal(size=(8, 2)) ** 3, scale * rng.integers(1, 9, 8)
    limits = 0.29 * weights.sum(), 0.37 * weights.sum()
    expected = exact_oracle.enumerate_kmeans_costs(X, 3, weights, limits=limits).find_optimum().cost
    relaxed = exact_oracle.enumerate_kmeans_costs(X, 3, weights).find_optimum().cost
    model = CertifiedKMeans(
        3, size_min=0.29, size_max=0.37, method=method, effort=0.1, random_state=0
    )
    assert relaxed < model.fit(X, None, weights).certificate_.lower_bound <= expected
    assert model.inertia_ == pytest.approx(float(expected))


def test_rounded_sums_at_a_limit_are_feasible():
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = CertifiedKMeans(3, size_min=1 / 3, size_max=1 / 3, random_state=0)
    expected = model.fit(X).inertia_
    for weight in (1.0, 0.1, 1e-200, 3):
        model.fit(X, sample_weight=np.full(30, weight))
        assert np.bincount(model.labels_).tolist() == [10] * 3
        assert model.inertia_ == pytest.approx(weight * expected)


def test_a_sample_of_weight_zero_joins_its_nearest_center():
    X, weights = np.r_[X_SMALL, [[9.0], [-1.0]]], [3, 3, 2, 0, 0]
    model = CertifiedKMeans(2, size_max=5).fit(X, None, weights)
    assert model.labels_.tolist() == [0, 1, 1, 1, 0]
    assert model.certificate_.verify(X, weights) == pytest.approx(97.2)


@pytest.mark.parametrize(
    ("weights", "parameters", "message"),
    [
        ([3, 3, 2], {"size_max": 3}, "Raise size_max to at least 4"),
        ([3, 3, 2], {"size_min": 4.5}, "Lower size_min to at most 4"),
        ([1, 7, 2], {"size_max": 6}, "row 1 would exceed size_max=6"),
        ([3, 3, 2], {"size_max": 4}, "are infeasible"),
        ([3, 0, 0], {"size_max": 3}, "1 samples or must_link groups"),
    ],
)
def test_infeasible_limits_name_the_cause(weights, parameters, message):
    with pytest.raises(ValueError, match=message):
        CertifiedKMeans(2, **parameters).fit(X_SMALL, None, weights)


def test_certify_and_path_take_limits_on_weight():
    options = {"sample_weight": WEIGHTS, "size_max": 5}
    with pytest.raises(ValueError, match="cluster 0 has weight 6, above size_max=5"):
        certify_kmeans(X_SMALL, [0, 0, 1], **options)
    assert certify_kmeans(X_SMALL, centers=[[0.0], [10.0]], **options).objective == pytest.approx(
        243
    )
    assert kmeans_path(X_SMALL, [2, 3], **options).inertia == pytest.approx([97.2, 0.0])


@pytest.mark.parametrize(
    ("n_samples", "k", "slack"),
    [(4000, 6, 1e-4), (600, 20, 0.002), (1500, 60, 0.01), (90, 30, 0.1)],
)
@pytest.mark.parametrize("is_sparse", [False, True])
def test_narrow_limits_hold(n_samples, k, slack, is_sparse):
    rng = np.random.default_rng(k)
    X, weights = rng.normal(size=(n_samples, 2)) ** 3, rng.uniform(0.2, 2.0, n_samples)
    model = CertifiedKMeans(k, size_min=(1 - slack) / k, size_max=(1 + slack) / k, effort=0)
    model.set_params(random_state=0).fit(sparse.csr_array(X) if is_sparse else X, None, weights)
    assert np.abs(k * np.bincount(model.labels_, weights) / weights.sum() - 1).max() <= slack


@pytest.mark.parametrize("k", [1, 2, 7, 100])
def test_bisection_gives_equal_sizes(k):
    X = np.rint(np.random.default_rng(0).normal(size=(700, 3)))
    assert (np.bincount(split_evenly(X, np.ones(700), k)) == 700 // k).all()


def test_regional_descent_improves_the_bisection(monkeypatch):
    monkeypatch.setattr(SizeAssignmentHandler, "max_descent_clusters", 100)
    X = np.random.default_rng(0).normal(size=(2000, 2))
    groups = np.where(np.arange(2000) < 200, np.arange(2000) // 2, np.nan)
    model = CertifiedKMeans(500, size_max=4, effort=0, random_state=0).fit(X, cannot_link=groups)
    assert (np.bincount(model.labels_) == 4).all()
    assert (
        model.inertia_
        < 0.9 * certify_kmeans(X, split_evenly(X, np.ones(2000), 500), effort=0).objective
    )


def test_memory_is_linear_for_pairs():
    X, peaks = np.random.default_rng(0).normal(size=(6000, 2)), []
    for n_samples in (200, 3000, 6000):  # the first fit loads the kernels
        tracemalloc.start()
        CertifiedKMeans(n_samples // 2, size_max=2, effort=0).fit(X[:n_samples])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < min(2.2 * peaks[1], 150e6)


def test_fractions_of_exact_sums_are_not_rounded_inward():
    X, weights = np.arange(99.0)[:, None], np.r_[1.0, np.full(98, 0.5)]
    assert (
        CertifiedKMeans(2, size_min=0.07, effort=0)
        .fit(X, None, weights)
        .certificate_.size_limits[0]
        == 3.5
    )
    model = CertifiedKMeans(3, size_max=1 / 3).fit(X[:11], None, [1] * 10 + [0])
    assert model.inertia_ == model.fit(X[:10]).inertia_


def test_a_limit_far_below_the_largest_weight_holds():
    X, weights = [[0.0], [1e9], [1.0]], [1.0, 1e-30, 1e-20]
    model = CertifiedKMeans(2, size_min=1e-25, effort=0, random_state=0).fit(X, None, weights)
    assert np.bincount(model.labels_, weights).min() >= 1e-25
    assert model.certificate_.verify(X, weights) <= model.inertia_
