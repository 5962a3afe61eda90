"""k-means on Dask arrays, on a local cluster of two worker processes."""

import os
import pickle
import signal
from dataclasses import replace
from pathlib import Path

import dask
import dask.array as da
import dask.dataframe as dd
import exact_oracle
import numpy as np
import pandas as pd
import pytest
from chunked_inputs import set_shard_count
from dask.distributed import Client, LocalCluster
from scipy import sparse
from sklearn.datasets import make_blobs

from skcertclust import Certificate, CertificateError, CertifiedKMeans, certify_kmeans, kmeans_path
from skcertclust.certificate import schema
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.chunked.closed_form import ChunkedClosedFormProof
from skcertclust.certificate.chunked.grid_aggregation import ChunkedGridProof
from skcertclust.certificate.chunked.shards import ShardsProof
from skcertclust.certificate.chunked.spec import ChunkedKMeansSpec
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.problems.chunked.samples import compute_shard_rows
from skcertclust.solvers import progress_bar


def make_sorted_blobs(n_samples, cluster_std):
    centers = [[0.0, 0.0], [4.0, 0.0], [0.0, 4.0]]
    return make_blobs(
        n_samples, centers=centers, cluster_std=cluster_std, shuffle=False, random_state=0
    )[0]


OVERLAPPING, SEPARATED = make_sorted_blobs(3001, 1.2), make_sorted_blobs(3001, 0.2)


GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden" / "version_2" / "chunked"
_UNIFORM = np.random.RandomState(0).random_sample((91, 2))
GOLDEN_DATA = {
    "chunked-closed-form": _UNIFORM + 10.0 * (np.arange(91) % 3)[:, None],
    "chunked-lattice": _UNIFORM,
    "chunked-parts": _UNIFORM,
}


def fit_shards(X, n_shards=4, n_clusters=3, sample_weight=None, chunks=700, **parameters):
    model = CertifiedKMeans(n_clusters, random_state=0, **parameters)
    array = X if isinstance(X, da.Array) else da.from_array(X, chunks=(chunks, -1))
    with set_shard_count(X, n_shards):
        return model.fit(array, sample_weight=sample_weight)


@pytest.fixture
def no_cluster():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="class")
def client():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="class")
def model(client):
    return fit_shards(OVERLAPPING)


def compute_optimum(X, weights, n_clusters):
    return exact_oracle.enumerate_kmeans_costs(X, n_clusters, weights).find_optimum().cost


@pytest.mark.parametrize("n_shards", [1, 2, 7, 48])
def test_shards_are_disjoint_and_take_one_row_of_each_group(n_shards):
    rows = compute_shard_rows(np.arange(100), np.arange(n_shards)[:, None], n_shards)
    np.testing.assert_array_equal(np.sort(rows, axis=0).T.ravel(), np.arange(100 * n_shards))


def test_shard_rows_follow_the_file_format():
    expected = [5 * g + (1 + g * 0x9E3779B97F4A7C15 % 2**64 // 2**32) % 5 for g in range(50)]
    assert compute_shard_rows(np.arange(50), 1, 5).tolist() == expected


@pytest.mark.usefixtures("no_cluster")
class TestWithoutCluster:
    @pytest.mark.parametrize("seed", range(24))
    def test_badly_scaled_data_stays_under_the_optimum(self, seed):
        rng = np.random.default_rng(seed)
        scale, offset = 10.0 ** rng.choice([-120, -8, 0, 100]), rng.choice([0.0, 1e9, -1e13])
        X = (rng.integers(2, size=(8, 1)) * rng.choice([1, 1e3]) + rng.normal(size=(8, 2))).round(1)
        X, weights = (X + offset) * scale, 10.0 ** rng.integers(-6, 7, 8) * (rng.random(8) < 0.9)
        certificate = fit_shards(X, 1 + seed % 2, 2, weights, chunks=3).certificate_
        optimum = compute_optimum(X, weights, 2)
        assert certificate.lower_bound <= optimum <= certificate.objective * (1 + 1e-12)
        assert certificate.verify(X, weights) == certificate.lower_bound

    @pytest.mark.parametrize("seed", range(24))
    def test_grid_bound_stays_under_the_optimum(self, seed):
        """Rows on the corners lose nothing, so only the error bounds keep such a bound valid."""
        rng = np.random.default_rng(seed)
        scale, offset = 2.0 ** rng.choice([-400, 0, 300]), rng.choice([0.0, 2.0**40])
        X = np.r_[0.0, 7.0, rng.integers(7, size=7) + rng.random(7) * (seed % 2)][:, None]
        X, weights = (X + offset) * scale, 10.0 ** rng.integers(-4, 5, 9)
        original = ChunkedKMeansSpec(9, 3, None).build_problem(da.from_array(X, chunks=4), weights)
        result = Checker().check_proof(
            ChunkedGridProof(1 / 8, KMeansEnumerationProof()), original.problem
        )
        optimum = compute_optimum(X, weights, 3)
        assert (1 - seed % 2) * 0.999 * optimum <= original.postsolve_bound(result.bound) <= optimum

    def test_many_rows_of_few_features_are_proved_on_a_grid(self):
        X = make_sorted_blobs(30_000, 1.2)
        certificate = fit_shards(X, chunks=7000, gap_tol=0.01).certificate_
        proof = certificate.proof
        assert isinstance(proof, ChunkedGridProof)
        assert certificate.is_optimal
        assert certificate.verify(X) == certificate.lower_bound
        for spacing in (1.1 * proof.spacing, 1e-30, np.nan):
            with pytest.raises(CertificateError):
                replace(certificate, proof=replace(proof, spacing=spacing)).verify(X)

    @pytest.mark.parametrize("kind", GOLDEN_DATA)
    def test_golden_file_verifies(self, kind):
        certificate = Certificate.load(GOLDEN_DIRECTORY / f"{kind}.npz")
        assert type(certificate.proof) is schema.RECORD_TYPES[kind].cls
        assert certificate.verify(GOLDEN_DATA[kind]) == certificate.lower_bound > 0.0
        assert f"{len(GOLDEN_DATA[kind])} rows" in certificate._repr_html_()

    def test_separated_clusters_are_unique_from_sums(self):
        certificate = fit_shards(SEPARATED, effort=0).certificate_
        assert isinstance(certificate.proof, ChunkedClosedFormProof)
        assert certificate.is_unique
        assert certificate.verify(SEPARATED) == certificate.lower_bound

    def test_tampered_proofs_fail_verification(self):
        separated, overlapping = (fit_shards(X).certificate_ for X in (SEPARATED, OVERLAPPING))
        proofs, centers = overlapping.proof.proofs, overlapping.statement.centers
        for certificate, X, changes in (
            (separated, SEPARATED, {"proof": ChunkedClosedFormProof(centers[[0, 0, 1]])}),
            (separated, SEPARATED, {"proof": ChunkedClosedFormProof(centers + 2.0)}),
            (separated, SEPARATED, {"proof": KMeansEnumerationProof()}),
            (overlapping, OVERLAPPING, {"proof": ChunkedClosedFormProof(centers)}),
            (overlapping, OVERLAPPING, {"proof": ShardsProof(proofs[::-1])}),
            (overlapping, OVERLAPPING, {"proof": ShardsProof(proofs + proofs)}),
            (overlapping, OVERLAPPING, {"proof": ShardsProof((overlapping.proof,))}),
            (overlapping, OVERLAPPING, {"proof": ShardsProof(())}),
            (overlapping, OVERLAPPING, {"lower_bound": overlapping.lower_bound * 1.0001}),
            (overlapping, OVERLAPPING, {"is_unique": True}),
        ):
            with pytest.raises(CertificateError):
                replace(certificate, **changes).verify(X)

    def test_small_distant_cluster_is_found(self, monkeypatch):
        monkeypatch.setattr("skcertclust.solvers.chunked.search._MAX_CORESET_ROWS", 200)
        model = fit_shards(np.vstack([SEPARATED, [[500.0, 500.0]]]), n_clusters=4, effort=0)
        assert model.cluster_centers_[-1].tolist() == [500.0, 500.0]

    def test_certify_takes_centers_or_labels(self):
        X = da.from_array(OVERLAPPING, chunks=(700, 2))
        centers, labels = OVERLAPPING[[0, 1500, 3000]], np.arange(3001) * 3 // 3001
        for arguments in ({"centers": centers}, {"labels": labels}):
            expected = certify_kmeans(OVERLAPPING, effort=0, **arguments)
            with set_shard_count(X, 2):
                certificate = certify_kmeans(X, random_state=0, **arguments)
            assert certificate.objective == pytest.approx(expected.objective, rel=1e-12)
            assert certificate.verify(OVERLAPPING) == certificate.lower_bound > 0.0

    def test_store_proof_false_keeps_the_bound(self):
        expected = fit_shards(OVERLAPPING).certificate_
        certificate = fit_shards(OVERLAPPING, store_proof=False).certificate_
        assert certificate.lower_bound == expected.lower_bound
        with pytest.raises(CertificateError, match="store_proof"):
            certificate.verify(OVERLAPPING)

    def test_pickle_omits_the_rows(self):
        assert len(pickle.dumps(fit_shards(SEPARATED))) < 0.1 * SEPARATED.nbytes

    def test_warm_start_keeps_the_bound_and_the_numbering(self):
        model = fit_shards(OVERLAPPING, warm_start=True, init=OVERLAPPING[[3000, 0, 1500]])
        previous = model.certificate_
        model.set_params(effort=0, init="k-means++").fit(da.from_array(OVERLAPPING))
        assert model.certificate_.lower_bound == previous.lower_bound
        assert model.inertia_ <= previous.objective * (1 + 1e-12)
        np.testing.assert_allclose(model.cluster_centers_, previous.statement.centers, atol=0.05)

    def test_effort_limits_each_shard(self):
        X = np.random.default_rng(0).normal(size=(1200, 20))
        certificate = fit_shards(X, n_shards=3, effort=0.1).certificate_
        assert certificate.stop_reason == "effort"
        assert all(proof.method == "sdp" for proof in certificate.proof.proofs)

    def test_unknown_chunk_sizes_work(self):
        X = da.from_array(SEPARATED, chunks=(700, 2))
        filtered = X[X[:, 0] > -0.1]
        model = CertifiedKMeans(3, random_state=0).fit(filtered)
        assert np.isnan(filtered.shape[0])
        assert model.certificate_.verify(filtered.compute()) > 0.0

    def test_oversized_proof_is_refused_before_any_task_runs(self):
        X = da.map_blocks(pytest.fail, chunks=((10**7,) * 100, (20,)), meta=np.empty((0, 0)))
        with pytest.raises(ValueError, match="store_proof=False"):
            CertifiedKMeans(3).fit(X)

    @pytest.mark.parametrize(
        ("X", "parameters", "message"),
        [
            (np.where(np.arange(10)[:, None] == 7, np.nan, 1.0), {}, "NaN.* row 7"),
            (np.arange(10)[:, None] + 2**60, {}, r"astype\(float\)"),
            (np.arange(10.0), {}, r"reshape\(-1, 1\)"),
            (np.eye(10), {"size_min": 2}, r"size_min.*X.compute\(\)"),
            (np.eye(10), {"n_clusters": 11}, "n_samples=10 should be >= n_clusters=11"),
        ],
    )
    def test_invalid_array_names_the_remedy(self, X, parameters, message):
        with pytest.raises(ValueError, match=message):
            CertifiedKMeans(**{"n_clusters": 2} | parameters).fit(da.from_array(X, chunks=4))

    def test_other_collections_name_the_remedy(self):
        with pytest.raises(TypeError, match="to_dask_array"):
            CertifiedKMeans(2).fit(dd.from_pandas(pd.DataFrame(SEPARATED), npartitions=2))
        with pytest.raises(ValueError, match="dense chunks"):
            CertifiedKMeans(2).fit(da.eye(10, chunks=5).map_blocks(sparse.csr_matrix))
        with pytest.raises(ValueError, match=r"X.compute\(\)"):
            kmeans_path(da.from_array(SEPARATED), [2, 3])


# Last, so that the workers find the compiled kernels in the cache.
class TestOnCluster:
    def test_shards_of_sorted_rows_give_a_narrow_gap(self, model):
        optimum = CertifiedKMeans(3, random_state=0).fit(OVERLAPPING).certificate_
        certificate = model.certificate_
        assert len(certificate.proof.proofs) == 4
        assert certificate.lower_bound <= optimum.objective <= certificate.objective * (1 + 1e-9)
        assert certificate.gap < 0.01
        assert certificate.trivial_cost == pytest.approx(optimum.trivial_cost, rel=1e-12)

    @pytest.mark.parametrize("chunks", [None, (1234, 1), ((0, 3000, 1), (2,))])
    def test_saved_certificate_verifies_in_any_chunking(self, model, chunks, tmp_path):
        model.certificate_.save(tmp_path / "certificate.npz")
        X = OVERLAPPING if chunks is None else da.from_array(OVERLAPPING, chunks=chunks)
        loaded = Certificate.load(tmp_path / "certificate.npz")
        assert loaded.verify(X) == model.certificate_.lower_bound

    @pytest.mark.parametrize("row", [0, 3000])  # the last row is in no shard
    def test_changed_row_fails_verification(self, model, row):
        X = OVERLAPPING.copy()
        X[row] += 0.01
        with pytest.raises(CertificateError, match="the objective is"):
            model.certificate_.verify(da.from_array(X, chunks=(700, 2)))

    def test_outputs_are_lazy_and_equal_those_for_numpy(self, model):
        X = da.from_array(OVERLAPPING, chunks=(900, 1))
        for lazy, expected in (
            (model.labels_, model.predict(OVERLAPPING)),
            (model.predict(X), model.predict(OVERLAPPING)),
            (model.transform(X), model.transform(OVERLAPPING)),
        ):
            assert isinstance(lazy, da.Array)
            np.testing.assert_array_equal(lazy.compute(), expected, strict=True)
        assert -model.score(X) == pytest.approx(model.inertia_, rel=1e-12)
        assert -model.score(OVERLAPPING) == pytest.approx(model.inertia_, rel=1e-12)

    def test_client_never_receives_the_rows(self, client, monkeypatch):
        client_id, received_sizes, gather = os.getpid(), [], Client.gather

        def generate_block(block_id=None):
            assert os.getpid() != client_id
            return np.random.default_rng(block_id[0]).random((20_000, 2))

        def record_gather(*arguments, **options):
            result = gather(*arguments, **options)
            received_sizes.append(len(pickle.dumps(result)))
            return result

        monkeypatch.setattr(Client, "gather", record_gather)
        X = da.map_blocks(generate_block, chunks=((20_000,) * 5, (2,)), meta=np.empty((0, 0)))
        certificate = fit_shards(X, n_shards=2, n_clusters=4, gap_tol=0.01).certificate_
        assert certificate.is_optimal
        assert certificate.verify(X) == certificate.lower_bound
        assert 0 < sum(received_sizes) < 0.05 * X.nbytes

    def test_worker_failure_changes_nothing(self, client, model, monkeypatch):
        failing_worker, killed = min(client.run(os.getpid).values()), []

        def kill_worker_after_first_shard(bar, objective, lower_bound, method):
            if lower_bound > 0.0 and not killed:
                killed.append(os.kill(failing_worker, signal.SIGKILL))

        monkeypatch.setattr(progress_bar.ProgressBar, "show_bounds", kill_worker_after_first_shard)
        certificate = fit_shards(OVERLAPPING).certificate_
        assert killed
        np.testing.assert_array_equal(certificate.history, model.certificate_.history)

    @pytest.mark.parametrize("n_shards", [1, 2, 3])
    def test_tiny_input_stays_under_the_optimum(self, client, n_shards):
        X = np.random.default_rng(n_shards).normal(size=(9, 2))
        certificate = fit_shards(X, n_shards, n_clusters=2, chunks=4).certificate_
        assert 0.0 < certificate.lower_bound <= compute_optimum(X, np.ones(9), 2)
        assert certificate.is_optimal == (n_shards == 1)
