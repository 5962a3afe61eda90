"""The methods that only larger inputs reach, and their parallel execution."""

import os
import pickle
import signal
import threading
import time

import numpy as np
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from scipy import sparse
from sklearn.datasets import make_blobs

from skcertclust import CertifiedKMeans, SDPCorrelationClustering, kmeans_path
from skcertclust.certificate.correlation.edge_contraction import EdgeContractionProof
from skcertclust.certificate.kmeans.grid_aggregation import GridAggregationProof
from skcertclust.certificate.kmeans.low_rank_dual import LowRankDualProof
from skcertclust.certificate.kmeans.outlier_reduction import OutlierProof
from skcertclust.certificate.kmeans.weight_splitting import GradedSplittingProof
from skcertclust.datasets import make_noisy_correlation
from skcertclust.solvers import parallel
from skcertclust.solvers.budget import Budget

OVERLAPPING = make_blobs(1700, 12, centers=4, cluster_std=9.0, random_state=0)[0]
GROUPS = sparse.block_diag(
    [
        sparse.coo_array(make_noisy_correlation([6] * 7, 0.25, random_state=seed)[0])
        for seed in range(9)
    ]
)


def fit_and_verify(model, X):
    certificate = model.set_params(random_state=0).fit(X).certificate_
    assert certificate.verify(X) == certificate.lower_bound
    return certificate


def fit_batches(**parameters):
    return fit_and_verify(
        CertifiedKMeans(4, method="batches", effort=0.15, **parameters), OVERLAPPING
    )


def fit_components(**parameters):
    return fit_and_verify(SDPCorrelationClustering("precomputed", effort=0.1, **parameters), GROUPS)


def assert_same(first, second):
    assert (first.lower_bound, first.objective) == (second.lower_bound, second.objective)
    np.testing.assert_array_equal(first.labels, second.labels)
    np.testing.assert_array_equal(first.history, second.history)


@pytest.mark.parametrize(
    ("method", "proof_type", "max_gap"),
    [
        ("auto", GradedSplittingProof, 0.005),
        ("batches", GradedSplittingProof, 0.005),
        ("factored", LowRankDualProof, 0.06),
    ],
)
def test_method_exceeds_the_spectral_bound(method, proof_type, max_gap):
    spectral = fit_and_verify(CertifiedKMeans(4, effort=0), OVERLAPPING)
    actual = fit_and_verify(CertifiedKMeans(4, method=method, effort=0.3), OVERLAPPING)
    assert isinstance(actual.proof, proof_type)
    assert actual.gap < max_gap < spectral.gap


def test_auto_selects_the_low_rank_dual_for_many_separated_rows():
    X = make_blobs(50_000, 30, centers=4, cluster_std=7.0, random_state=0)[0]
    certificate = fit_and_verify(CertifiedKMeans(4, effort=0.3), X)
    assert isinstance(certificate.proof, LowRankDualProof)
    assert certificate.gap < 0.02


def test_factored_takes_fewer_rows_than_features():
    certificate = fit_and_verify(CertifiedKMeans(2, method="factored", effort=0.1), np.eye(40, 60))
    assert 37.0 < certificate.lower_bound <= 38.0


def test_wide_sparse_rows_get_a_bound():
    X = sparse.random_array((1600, 5000), density=0.004, random_state=0, format="csr")
    assert fit_and_verify(CertifiedKMeans(3, effort=0.4), X).gap < 0.05


def test_grid_aggregation_on_many_planar_points():
    X = np.random.default_rng(0).random((25_000, 2))
    certificate = fit_and_verify(CertifiedKMeans(5, effort=0.05), X)
    assert isinstance(certificate.proof, GridAggregationProof)
    assert certificate.gap < 0.25


def test_outlier_reduction_on_distant_outliers():
    X = make_blobs(2200, 12, centers=3, cluster_std=6.0, random_state=0)[0]
    X[:2, :2] = [[1e9, 0.0], [0.0, -1e7]]
    certificate = fit_and_verify(CertifiedKMeans(5, effort=0.3), X)
    assert isinstance(certificate.proof, OutlierProof)
    assert certificate.gap < 0.1


@pytest.mark.parametrize("seed", range(3))
def test_prices_prove_random_weights_optimal(seed):
    weights = np.triu(np.random.default_rng(seed).integers(-9, 10, size=(34, 34)), 1)
    prices, sdp = (
        fit_and_verify(
            SDPCorrelationClustering("precomputed", method=m, gap_tol=0, effort=e), weights
        )
        for m, e in (("prices", 1), ("sdp", 0.05))
    )
    assert prices.gap == 0.0
    assert sdp.lower_bound <= prices.objective <= sdp.objective


def test_edge_contraction_of_duplicate_nodes():
    S = make_noisy_correlation([6] * 5, 0.25, random_state=0)[0] + np.eye(30)
    model = SDPCorrelationClustering("precomputed", method="prices", gap_tol=0)
    single, tripled = fit_and_verify(model, S), fit_and_verify(model, np.kron(S, np.ones((3, 3))))
    assert isinstance(tripled.proof.proofs[0], EdgeContractionProof)
    assert tripled.lower_bound == tripled.objective == 9 * single.objective


@pytest.mark.parametrize("fit", [fit_batches, fit_components])
def test_result_is_independent_of_n_jobs(fit):
    assert_same(fit(n_jobs=2), fit())


def test_dask_result_is_unchanged_by_a_worker_failure(monkeypatch):
    serial, rounds, real_parallel = [fit_batches(), fit_components()], [], parallel.Parallel
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
    )
    with cluster, Client(cluster) as client, parallel_config(backend="dask"):
        failing_worker = min(client.run(os.getpid).values())
        shutdown_timer = threading.Timer(0.05, os.kill, (failing_worker, signal.SIGKILL))

        def make_parallel_with_worker_failure(n_jobs):
            rounds.append(n_jobs)
            if len(rounds) == 1:
                shutdown_timer.start()
            return real_parallel(n_jobs)

        monkeypatch.setattr(parallel, "Parallel", make_parallel_with_worker_failure)
        distributed, n_batch_rounds = [fit_batches(n_jobs=-1)], len(rounds)
        distributed.append(fit_components(n_jobs=-1))
        shutdown_timer.join()
        assert failing_worker not in client.run(os.getpid).values()
    assert 0 < n_batch_rounds < len(rounds)  # both fits ran on the cluster
    for pair in zip(distributed, serial):
        assert_same(*pair)


def test_kmeans_path_scatters_no_argument_to_dask(monkeypatch):
    scattered, scatter = [], Client.scatter

    def record_scatter(client, data, **options):
        scattered.append(data)
        return scatter(client, data, **options)

    monkeypatch.setattr(Client, "scatter", record_scatter)
    arguments = {"n_clusters": [2], "n_resamples": 2, "effort": 0, "random_state": 0}
    cluster = LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        processes=False,
        protocol="tcp",
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster), parallel_config(backend="dask"):
        path = kmeans_path(OVERLAPPING[:300], n_jobs=2, **arguments)
    assert not scattered
    assert path.stability == kmeans_path(OVERLAPPING[:300], **arguments).stability


@pytest.mark.parametrize("worker_clock", [3.0, 1e6])
def test_a_worker_with_another_clock_gets_the_remaining_time(worker_clock, monkeypatch):
    monkeypatch.setattr(time, "perf_counter", lambda: 1004.0)
    monkeypatch.setattr("skcertclust.solvers.budget.get_compile_seconds", lambda: 0.0)
    message = pickle.dumps(Budget(time_limit=10.0, start_time=1000.0))
    monkeypatch.setattr(time, "perf_counter", lambda: worker_clock)
    assert pickle.loads(message).deadline == worker_clock + 6.0


def test_a_worker_stops_at_the_budget(monkeypatch):
    sent, solve_task = [], parallel._solve_copy

    def record_result(*arguments):
        result = solve_task(*arguments)
        sent.append(result[1])
        return result

    monkeypatch.setattr(parallel, "_solve_copy", record_result)
    with parallel_config(backend="threading"):
        model = SDPCorrelationClustering("precomputed", effort=0.01, n_jobs=2, random_state=0)
        work_done = model.fit(GROUPS).certificate_.history["work"][-1]
    assert 0.0 < max(sent) < 2.0 * Budget(0.01).work_limit
    assert work_done < 3.0 * Budget(0.01).work_limit


def test_the_relaxation_of_a_dense_kernel_starts_near_its_clustering():
    X = make_blobs(400, 4, centers=6, cluster_std=2.5, random_state=1)[0]
    assert fit_and_verify(SDPCorrelationClustering(method="sdp", effort=0.1), X).gap < 0.4
