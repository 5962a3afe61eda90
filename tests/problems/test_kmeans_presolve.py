"""Certificates hold for the samples as given: large integers, and data that differs by rounding."""

import json
from dataclasses import replace
from fractions import Fraction

import exact_oracle
import golden_files
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.datasets import load_iris, load_wine, make_blobs
from sklearn.preprocessing import scale

from skcertclust import (
    Certificate,
    CertificateError,
    CertifiedKMeans,
    certify_correlation,
    certify_kmeans,
)
from skcertclust.certificate import schema
from skcertclust.problems.kmeans.original import OriginalKMeansProblem

WINE = scale(load_wine().data)
LARGE_INTEGERS = 2**60 + np.array([[0], [129], [10**6]])
INTEGER_FORMS = {
    "int64": np.asarray,
    "uint64": lambda X: X.astype(np.uint64),
    "longdouble": lambda X: X.astype(np.longdouble if np.finfo(np.longdouble).nmant > 52 else int),
    "list": np.ndarray.tolist,
    "sparse": sparse.csr_array,
    "pandas": lambda X: pd.DataFrame({"time": X[:, 0], "value": 0.5}),
    "nullable": lambda X: pd.DataFrame(X, dtype="Int64"),
    "polars": lambda X: pl.DataFrame({"time": X[:, 0], "value": [0.5] * len(X)}),
}


def make_outlier_samples():
    X = make_blobs(2100, 12, centers=3, cluster_std=6.0, random_state=0)[0]
    X[0, 0] = 1e5
    return X


def make_pixels():
    """Integers from 64 to 128, on the edge of an exact shift and of a power of two."""
    return np.random.default_rng(0).integers(64, 129, (30_000, 3)).astype(float)


ROUNDED_CASES = {
    "inspection": (lambda: np.repeat(WINE[:3], 2, axis=0), {"n_clusters": 3, "method": "sdp"}),
    "spectral": (lambda: WINE, {"n_clusters": 3, "effort": 0}),
    "factored": (lambda: WINE, {"n_clusters": 3, "method": "factored", "effort": 0.05}),
    "kmeans-sdp": (lambda: WINE, {"n_clusters": 3, "method": "sdp", "gap_tol": 0.01}),
    "kmeans-prices": (lambda: load_iris().data, {"n_clusters": 3, "method": "prices"}),
    "kmeans-closed-form": (lambda: golden_files.BALLS, {"n_clusters": 3}),
    "kmeans-lattice": (make_pixels, {"n_clusters": 4, "effort": 0.05}),
    "kmeans-outliers": (make_outlier_samples, {"n_clusters": 4, "effort": 0.15}),
    "kmeans-graded-batches": (lambda: WINE, {"n_clusters": 3, "method": "batches", "effort": 0.03}),
    "branch": (
        lambda: np.random.default_rng(0).random((30, 8)),
        {"n_clusters": 6, "method": "sdp", "gap_tol": 1e-5, "effort": 0.3},
    ),
}


@pytest.mark.parametrize("kind", ROUNDED_CASES)
def test_verify_accepts_rounding_and_rejects_a_real_change(kind):
    make_samples, parameters = ROUNDED_CASES[kind]
    X, rng = make_samples(), np.random.default_rng(0)
    certificate = CertifiedKMeans(**parameters, random_state=0).fit(X).certificate_
    assert type(certificate.proof) is schema.RECORD_TYPES[kind].cls
    perturbed = X * (1.0 + 1e-14 * rng.normal(size=X.shape))
    weights = 1.0 + 1e-14 * rng.normal(size=len(X))
    bound = certificate.verify(perturbed, weights)
    assert certificate.lower_bound * (1.0 - 1e-9) <= bound <= certificate.lower_bound
    perturbed[-1] *= 1.001
    with pytest.raises(CertificateError):
        certificate.verify(perturbed)


@pytest.mark.parametrize("seed", range(30))
def test_bound_for_rounded_data_holds_for_that_data(seed):
    rng = np.random.default_rng(seed)
    X = (1e6 + 40.0 * rng.normal(size=(2, 2))[np.arange(4) % 2] + rng.normal(size=(4, 2))).repeat(
        2, 0
    )
    certificate = certify_kmeans(X, np.arange(8) // 2 % 2, gap_tol=0, random_state=0)
    perturbed = X * (1.0 + 1e-14 * rng.normal(size=X.shape))
    assert (
        0
        < Fraction(certificate.verify(perturbed))
        <= exact_oracle.enumerate_kmeans_costs(perturbed, 2).find_optimum().cost
    )


def test_tampered_presolve_proves_nothing_false():
    X, rng = golden_files.BALLS + 20.0, np.random.default_rng(0)
    certificate = certify_kmeans(X, np.arange(8) % 3, random_state=0)
    optimum = exact_oracle.enumerate_kmeans_costs(X, 3).find_optimum().cost
    presolve = certificate.statement.presolve
    overclaim = replace(certificate, lower_bound=float(optimum) * (1.0 + 1e-5))
    changes = [{"point_of_sample": rng.integers(-1, 7, 8)} for _ in range(50)]
    changes += [{"point_of_sample": rng.permutation(presolve.point_of_sample)} for _ in range(50)]
    changes += [{"shift": np.full(2, value)} for value in (-1e308, -3.0, 0.1, 1e17, 1e308, np.nan)]
    for name in ("point_exponent", "weight_exponent", "checksum"):
        changes += [{name: value} for value in (-2000, -900, 0, 1, 2, 3, 4, 5, 6, 900, 1.5, None)]
    for change in changes:
        statement = replace(certificate.statement, presolve=replace(presolve, **change))
        with pytest.raises(CertificateError):
            replace(overclaim, statement=statement).verify(X)


@pytest.mark.parametrize("form", INTEGER_FORMS)
def test_large_integers_are_read_exactly(form):
    X = INTEGER_FORMS[form](LARGE_INTEGERS)
    certificate = certify_kmeans(X, [0, 0, 1])
    assert certificate.objective == pytest.approx(8320.5, rel=1e-12)
    assert 8320.0 < certificate.verify(X) == certificate.lower_bound <= 8320.5
    model = CertifiedKMeans(2, random_state=0).fit(X)
    centers = [int(center) for center in model.cluster_centers_[model.labels_, 0]]
    cost = sum((int(x) - center) ** 2 for x, center in zip(LARGE_INTEGERS[:, 0], centers))
    assert model.inertia_ == pytest.approx(cost, rel=1e-12)
    assert 8320.0 < model.certificate_.verify(X) <= 8320.5


@pytest.mark.parametrize("seed", range(20))
def test_bound_holds_for_integers_that_no_shift_makes_exact(seed):
    rng = np.random.default_rng(seed)
    X = rng.choice([-(2**62), 0, 2**60], (7, 2)) + rng.integers(
        10 ** rng.integers(2, 7), size=(7, 2)
    )
    costs, labels = exact_oracle.enumerate_kmeans_costs(X, 4), np.arange(7) % 4
    certificate = certify_kmeans(X, costs.find_optimum().labels, effort=0.02, random_state=0)
    assert Fraction(certificate.verify(X)) <= costs.find_optimum().cost
    assert certificate.objective == pytest.approx(float(costs.find_optimum().cost), rel=1e-10)
    assert certify_kmeans(X, labels, effort=0).objective == pytest.approx(
        float(costs.compute_cost(labels))
    )


def test_nanosecond_timestamps_are_proven_unique():
    rng, day = np.random.default_rng(0), 86_400 * 10**9
    X = (20_000 + 200 * rng.integers(3, size=(300, 1))) * day + rng.integers(day, size=(300, 1))
    certificate = CertifiedKMeans(3, random_state=0).fit(X).certificate_
    assert certificate.is_unique
    assert certificate.verify(X) == certificate.lower_bound


def test_centers_far_from_the_means_are_not_unique(tmp_path):
    X = np.array([[0.0], [1.0], [10.0], [11.0]])
    assert certify_kmeans(X, centers=[[0.5], [10.5]]).is_unique
    certificate = certify_kmeans(X, centers=[[-10.0], [21.0]])
    assert (certificate.objective, certificate.is_unique) == (442.0, False)
    statement = replace(certificate.statement, presolve=None)
    forged = replace(certificate, statement=statement, is_unique=True)
    with pytest.raises(CertificateError, match="uniqueness"):
        forged.verify(X)

    forged.save(path := tmp_path / "version_1.npz")
    members = dict(np.load(path))
    text = json.dumps(json.loads(members["description"].tobytes()) | {"version": 1})
    np.savez(path, **members | {"description": np.frombuffer(text.encode(), np.uint8)})
    assert not Certificate.load(path).is_unique
    assert Certificate.load(path).verify(X) == certificate.lower_bound


def test_repr_rounds_both_ends_outward():
    S = np.array([[0, 1234567, -2e6], [0, 0, 2e6], [0, 0, 0]])
    text = repr(certify_correlation(S, [0, 1, 1], threshold=0))
    assert "cost 1.23457e+06, lower bound 1.23456e+06" in text


def test_callable_init_sees_the_samples_as_given():
    X, received = np.array([[0.0], [0.0], [1.0], [10.0], [11.0]]), []

    def choose_centers(samples, n_clusters, random_state):
        received.append(samples)
        return samples[[0, 4]]

    assert CertifiedKMeans(2, init=choose_centers).fit(X).labels_.tolist() == [0, 0, 0, 1, 1]
    np.testing.assert_array_equal(received[0], X)


def test_wide_sparse_input_with_int64_indices():
    rng = np.random.default_rng(0)
    entries = rng.random(500), (np.arange(500) % 100, rng.integers(50_000, size=500))
    X = sparse.csr_array(entries, shape=(100, 50_000))
    assert X.indices.dtype == np.int64
    model = CertifiedKMeans(3, effort=0.1, random_state=0).fit(X)
    assert model.certificate_.verify(X) > 0.0
    np.testing.assert_array_equal(model.predict(X), model.labels_)


def test_duplicate_bool_entries_count_as_in_the_dense_form():
    X = sparse.csr_array((np.ones(5, dtype=bool), [0, 0, 1, 1, 1], [0, 2, 4, 5]), shape=(3, 2))
    certificate = CertifiedKMeans(1).fit(X).certificate_
    assert certificate.objective == pytest.approx(4 / 3)
    assert certificate.verify(X.toarray()) == certificate.verify(X)


def test_labels_are_aligned_and_reordered_weights_are_refused():
    X = pd.DataFrame({"x": [0.0, 1.0, 10.0, 11.0]}, index=list("abcd"))
    shuffled = pd.Series([1, 2, 1, 2], index=list("acbd"))
    assert certify_kmeans(X, shuffled).objective == 1.0
    with pytest.raises(ValueError, match=r"sample_weight.reindex\(X.index\)"):
        CertifiedKMeans(2).fit(X, sample_weight=shuffled)


def test_tampered_presolve_does_not_change_the_trivial_cost():
    X, weights = np.array([[0.0], [1.0], [10.0], [11.0]]), np.ones(4)
    presolve = OriginalKMeansProblem(X, weights, 2).presolve
    merging = replace(presolve, point_of_sample=np.array([0, 1, 0, 1]))
    assert OriginalKMeansProblem(X, weights, 2, presolve=merging).compute_trivial_cost() == 101.0
    for change in ({"point_of_sample": np.array([0, 1, -1, -1])}, {"point_exponent": 400}):
        with pytest.raises(ValueError, match="the presolve"):
            OriginalKMeansProblem(X, weights, 2, presolve=replace(presolve, **change))


def test_a_tampered_checksum_does_not_excuse_a_false_bound():
    X = np.array([[0.0], [1.0], [3.0], [4.0], [1e12], [1e12 + 1.0]])
    certificate = certify_kmeans(X, [0, 0, 0, 0, 1, 2])
    presolve = replace(certificate.statement.presolve, checksum=1)
    statement = replace(certificate.statement, presolve=presolve)
    with pytest.raises(CertificateError):
        replace(certificate, statement=statement, lower_bound=certificate.objective).verify(X)
