"""Extreme values, inconsistent graphs and later changes, for k-means on Dask arrays."""

import itertools
from dataclasses import replace
from fractions import Fraction

import dask
import dask.array as da
import exact_oracle
import numpy as np
import pytest

from skcertclust import CertificateError, CertifiedKMeans, certify_kmeans
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.chunked.shards import ShardsProof
from skcertclust.certificate.chunked.spec import ChunkedKMeansSpec
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof

UNIFORM = np.random.default_rng(0).random((30, 2))
SEPARATED = UNIFORM + 10.0 * (np.arange(30) % 3)[:, None]


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def to_dask(X, chunk_rows=7):
    return da.from_array(X, chunks=(chunk_rows, -1))


@pytest.mark.parametrize("sentinel", [-3.4e38, -1e99, -9.99e99, -1.2345e150])
def test_cost_of_labels_is_exact_beside_a_distant_row(sentinel):
    rng = np.random.default_rng(0)
    X, labels = rng.random((201, 40)), np.r_[np.arange(200) % 5, 5]
    X[-1] *= sentinel
    weights = rng.random(201)
    expected = certify_kmeans(X, labels, sample_weight=weights, effort=0).objective
    certificate = certify_kmeans(to_dask(X, 64), labels, sample_weight=weights, effort=0)
    assert certificate.objective == pytest.approx(expected, rel=1e-12)
    assert certificate.verify(X, weights) == certificate.lower_bound


def test_cost_of_labels_is_exact_if_no_float_is_near_the_mean():
    X = 2.0**53 + np.array([[0.0], [2.0], [2.0], [8.0], [10.0]])
    certificate = certify_kmeans(to_dask(X, 2), [0, 0, 0, 1, 1], effort=0)
    assert certificate.objective == pytest.approx(8 / 3 + 2, rel=1e-14)


@pytest.mark.parametrize("scale", [1e-170, 1e-161, 1e-158])
def test_subnormal_cost_is_independent_of_the_chunking(scale):
    X = SEPARATED * scale
    certificate = CertifiedKMeans(3, random_state=0).fit(to_dask(X, 2)).certificate_
    assert certificate.objective > 0.0
    assert certificate.verify(X) == certificate.lower_bound


@pytest.mark.parametrize(("scale", "offset"), [(1.0, 1e200), (1e-100, 1e100)])
def test_centers_whose_cost_overflows_are_refused(scale, offset):
    with pytest.raises(ValueError, match="overflows float64"):
        certify_kmeans(to_dask(UNIFORM * scale), centers=UNIFORM[:2] + offset)


def test_warm_start_accepts_data_of_another_scale():
    model = CertifiedKMeans(3, warm_start=True, random_state=0).fit(to_dask(SEPARATED * 1e100))
    expected = CertifiedKMeans(3, random_state=0).fit(SEPARATED * 1e-100).inertia_
    assert model.fit(to_dask(SEPARATED * 1e-100)).inertia_ / expected == pytest.approx(1.0)


def test_warm_start_claims_uniqueness_for_its_final_centers():
    X = to_dask(SEPARATED)
    model = CertifiedKMeans(3, warm_start=True, random_state=0).fit(X)
    for chunk_rows in range(2, 8):  # each rounds the means differently
        certificate = (
            model.set_params(method="sdp").fit(to_dask(SEPARATED, chunk_rows)).certificate_
        )
        proof_centers = np.unique(certificate.proof.centers, axis=0)
        assert certificate.is_unique == np.array_equal(proof_centers, model.cluster_centers_)
        assert certificate.verify(X) > 0.0


@pytest.mark.parametrize(("scale", "offset"), [(1.0, 0.0), (1e-100, 1e9), (1e100, -1e9)])
def test_one_cluster_is_optimal_without_effort(scale, offset):
    X, weights = (UNIFORM[:8] + offset) * scale, 10.0 ** np.arange(-4, 4)
    model = CertifiedKMeans(1, effort=0).fit(to_dask(X, 3), sample_weight=weights)
    optimum = exact_oracle.enumerate_kmeans_costs(X, 1, weights).find_optimum().cost
    assert model.certificate_.is_optimal
    assert model.certificate_.verify(X, weights) <= optimum


@pytest.mark.parametrize(
    "transform_block",
    [lambda X: X[1:], lambda X: np.r_[X, X], lambda X: X[:, :1], lambda X: np.c_[X, X]],
)
def test_chunk_with_an_undeclared_shape_is_refused(transform_block):
    X = to_dask(SEPARATED, 10).map_blocks(transform_block, dtype=float)
    with pytest.raises(ValueError, match=r"chunk of shape .* declares \(10, 2\)"):
        CertifiedKMeans(3).fit(X)


def test_predict_refuses_a_chunk_with_undeclared_features():
    model = CertifiedKMeans(3, random_state=0).fit(SEPARATED)
    X = to_dask(SEPARATED, 10).map_blocks(lambda X: np.c_[X, X], dtype=float)
    for output in (model.predict(X), model.transform(X)):
        with pytest.raises(ValueError, match=r"shape \(10, 4\), but declares \(10, 2\)"):
            output.compute()


@pytest.mark.parametrize("argument", ["X", "sample_weight"])
def test_array_that_changes_between_passes_is_refused(argument):
    counter = itertools.count()
    arguments = {"X": to_dask(SEPARATED), "sample_weight": da.ones(30)}
    arguments[argument] = arguments[argument].map_blocks(lambda X: X + next(counter), dtype=float)
    with pytest.raises(ValueError, match=r"changed between two passes.*persist"):
        CertifiedKMeans(3).fit(**arguments)


def test_lazy_outputs_ignore_later_changes_to_the_centers():
    X = to_dask(SEPARATED)
    model = CertifiedKMeans(3, random_state=0).fit(X)
    distances, expected = model.transform(X), model.transform(SEPARATED)
    model.cluster_centers_[:] = 0.0
    np.testing.assert_array_equal(model.labels_.compute(), np.arange(30) % 3)
    np.testing.assert_array_equal(distances.compute(), expected)


@pytest.mark.parametrize("dtype", [np.int64, bool, np.float32])
def test_transform_is_unaffected_by_empty_chunks(dtype):
    X, model = (3.0 * UNIFORM).astype(int).astype(dtype), CertifiedKMeans(3).fit(SEPARATED)
    distances = model.transform(to_dask(X, (0, 10, 0, 20))).compute()
    np.testing.assert_array_equal(distances, model.transform(X), strict=True)


def test_centers_whose_cost_underflows_are_certified():
    X = da.from_array(np.array([[1e-290], [0.0]]))
    certificate = certify_kmeans(X, centers=np.zeros((2, 1)), sample_weight=1e-150)
    assert certificate.lower_bound == 0.0 < certificate.objective


def fit_outlier_shards(X, **parameters):
    with dask.config.set({"array.chunk-size": 8 * len(X) * (X.shape[1] + 6)}):
        model = CertifiedKMeans(3, effort=0.05, random_state=0, **parameters)
        return model.fit(da.from_array(X, chunks=(70, -1))).certificate_


def make_blobs_with_outlier():
    X = np.random.default_rng(0).normal(size=(400, 6))
    X[::2, 0] += 6.0
    X[17] += 100.0
    return X


def test_all_shards_share_an_outlier():
    certificate = fit_outlier_shards(X := make_blobs_with_outlier())
    assert len(certificate.proof.proofs) == 4
    assert [17, 4] in certificate.proof.copies.tolist()
    assert certificate.gap < 0.06  # in one shard alone, it frees a center in the others: 12%
    assert certificate.verify(X) == certificate.lower_bound


@pytest.mark.parametrize(
    "copies", [[[17, 4], [17, 4]], [[17, 5]], [[17, 0]], [[400, 4]], [[17, 3]], [[18, 4]], None]
)
def test_altered_copies_do_not_verify(copies):
    certificate = fit_outlier_shards(X := make_blobs_with_outlier())
    proof = replace(certificate.proof, copies=copies and np.array(copies))
    with pytest.raises(CertificateError):
        replace(certificate, proof=proof).verify(X)


@pytest.mark.parametrize("seed", range(10))
def test_copied_rows_bound_the_exact_optimum_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(7, 2)) * 10.0 ** rng.choice([0, 0, -9, -40], (7, 1))
    weights = 10.0 ** rng.choice([0, -1, -20], 7) * rng.choice([1.0, 1e-300])
    copies = np.c_[np.sort(rng.permutation(7)[:3]), rng.integers(1, 3, 3)]
    spec = ChunkedKMeansSpec(7, 2, None)
    proof = ShardsProof((KMeansEnumerationProof(),) * 2, copies)
    bound = spec.check_root_proof(proof, spec.build_problem(X, weights), Checker()).bound
    assert Fraction(bound) <= exact_oracle.enumerate_kmeans_costs(X, 2, weights).find_optimum().cost
