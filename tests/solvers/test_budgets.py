"""effort, gap_tol and time_limit, and what a certificate says about how they were spent."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
from joblib import parallel_config
from numpy.testing import assert_array_equal
from sklearn.datasets import load_iris
from threadpoolctl import threadpool_limits

from skcertclust import CertifiedKMeans, SDPCorrelationClustering, certify_kmeans
from skcertclust.solvers import budget as budget_module
from skcertclust.solvers.budget import Budget

IRIS = load_iris().data

# Noise has no clusters to find, so no small budget closes its gap.
NOISE = np.random.default_rng(0).normal(size=(80, 6))
NOISY_PAIRS = np.triu(np.random.default_rng(0).normal(size=(60, 60)), 1)


def fit_kmeans(X=NOISE, n_clusters=6, **options):
    return CertifiedKMeans(n_clusters, **{"random_state": 0, **options}).fit(X).certificate_


def certify_labels(**options):
    return certify_kmeans(NOISE, np.arange(len(NOISE)) % 6, random_state=0, **options)


def fit_correlation(**options):
    model = SDPCorrelationClustering(affinity="precomputed", threshold=0, random_state=0, **options)
    return model.fit(NOISY_PAIRS).certificate_


every_entry_point = pytest.mark.parametrize(
    ("solve", "data"),
    [(fit_kmeans, NOISE), (certify_labels, NOISE), (fit_correlation, NOISY_PAIRS)],
    ids=["kmeans", "given labels", "correlation"],
)


def assert_same(first, second):
    assert_array_equal(first.labels, second.labels)
    assert_array_equal(first.history, second.history)


def get_expected_reason(certificate, limit):
    return "suboptimal" if certificate.best_objective < certificate.objective else limit


@pytest.fixture
def slow_clock(monkeypatch):
    """Each call of the clock advances it by an hour, so that real time is negligible."""
    hours = itertools.count()
    clock = SimpleNamespace(perf_counter=lambda: time.perf_counter() + 3600.0 * next(hours))
    monkeypatch.setattr(budget_module, "time", clock)


@every_entry_point
def test_more_effort_never_gives_a_wider_gap(solve, data):
    certificates = [solve(effort=effort) for effort in (0, 0.001, 0.01, 0.05, 0.12)]
    for less, more in itertools.pairwise(certificates):
        assert more.objective <= less.objective
        assert more.lower_bound >= less.lower_bound
    assert certificates[-1].gap < certificates[0].gap
    for certificate in certificates:
        assert certificate.stop_reason == get_expected_reason(certificate, "effort")
        assert certificate.verify(data) == certificate.lower_bound


@every_entry_point
def test_history_runs_from_no_work_to_the_result(solve, data):
    certificate = solve(effort=0.12)
    history = certificate.history
    assert history.dtype.names == ("work", "lower_bound", "objective")
    assert history["work"][0] == 0.0
    assert history["work"][-1] == pytest.approx(
        Budget(effort=0.12, search_work=0).work_limit, rel=0.25
    )
    assert (np.diff(history["work"]) >= 0.0).all()
    assert (np.diff(history["lower_bound"]) >= 0.0).all()
    assert (np.diff(history["objective"]) <= 1e-12 * certificate.objective).all()
    assert history["lower_bound"][0] < history["lower_bound"][-1] == certificate.lower_bound
    assert history["objective"][-1] == certificate.objective


@every_entry_point
def test_zero_time_limit_equals_zero_effort(solve, data):
    timed, zero_effort = solve(time_limit=0), solve(effort=0)
    assert (timed.stop_reason, zero_effort.stop_reason) == ("time_limit", "effort")
    assert_same(timed, zero_effort)
    assert not timed.history["work"].any()


@every_entry_point
def test_time_limit_returns_the_best_proof_so_far(solve, data, slow_clock):
    certificate = solve(time_limit=3600.0 * 800.5)
    assert certificate.stop_reason == get_expected_reason(certificate, "time_limit")
    assert certificate.verify(data) > solve(effort=0).lower_bound


def test_effort_also_binds_under_a_time_limit():
    certificate = fit_kmeans(effort=0.02, time_limit=1e6)
    assert certificate.stop_reason == "effort"
    assert_same(certificate, fit_kmeans(effort=0.02))


def test_auto_effort_is_one_without_a_time_limit_and_unlimited_with_it():
    for search_work in (0.0, 100.0):
        one = Budget(effort=1, search_work=search_work).work_limit
        assert Budget(search_work=search_work).work_limit == one >= 5.0 * search_work
        assert Budget(effort=10, search_work=search_work).work_limit == 10.0 * one
        assert Budget(time_limit=5.0, search_work=search_work).work_limit == np.inf


def test_stop_reason_prefers_gap_tol_to_an_exhausted_budget():
    for budget in ({"effort": 0}, {"time_limit": 0}):
        certificate = fit_kmeans([[0.0], [1.0], [10.0], [11.0]], 2, **budget)
        assert (certificate.stop_reason, certificate.is_unique) == ("gap_tol", True)


def test_a_tighter_gap_tol_is_met_with_more_work():
    tolerances = (1.0, 0.1, 1e-4, 1e-7)
    certificates = [fit_kmeans(IRIS, 3, gap_tol=gap_tol, effort=np.inf) for gap_tol in tolerances]
    for certificate, gap_tol in zip(certificates, tolerances):
        assert certificate.gap <= certificate.gap_tol == gap_tol
        assert (certificate.is_optimal, certificate.stop_reason) == (True, "gap_tol")
        assert f"optimal within {100 * gap_tol:g}%" in repr(certificate)
    works = [certificate.history["work"][-1] for certificate in certificates]
    assert 0.0 == works[0] < min(works[1:]) <= works[1] < works[-1]


def test_gap_tol_zero_works_until_only_rounding_is_left():
    certificate = fit_kmeans(IRIS[::6], 3, gap_tol=0, effort=np.inf)
    assert 0.0 < certificate.gap < 1e-8
    assert (certificate.is_optimal, certificate.stop_reason) == (False, "stalled")


def test_a_method_that_cannot_close_the_gap_stalls_without_a_warning(recwarn):
    certificate = fit_kmeans(IRIS, 3, method="closed-form", effort=np.inf)
    assert (certificate.is_optimal, certificate.stop_reason) == (False, "stalled")
    assert not recwarn


@pytest.mark.parametrize("method", ["auto", "prices", "sdp", "factored", "batches"])
def test_results_are_independent_of_the_thread_count(method):
    X = np.random.default_rng(0).normal(size=(150, 4))
    with threadpool_limits(1):
        first = fit_kmeans(X, 4, method=method, effort=0.07)
    # Threads start sooner than the default backend's processes.
    with threadpool_limits(2), parallel_config("threading"):
        second = fit_kmeans(X, 4, method=method, effort=0.07, n_jobs=2)
    assert_same(first, second)
    assert first.verify(X) > 0.0


def test_random_state_is_used_and_the_global_state_is_unchanged():
    before = np.random.mtrand._rand.get_state()[1:3]
    assert len({fit_kmeans(effort=0, random_state=seed).objective for seed in range(4)}) > 1
    assert_same(fit_kmeans(effort=0, random_state=np.random.RandomState(0)), fit_kmeans(effort=0))
    np.testing.assert_equal(np.random.mtrand._rand.get_state()[1:3], before)


@pytest.mark.parametrize("budget", [{"effort": 0}, {"effort": 1}, {"effort": np.inf}])
def test_verbose_shows_the_final_gap_and_changes_nothing(budget, capfd):
    quiet = fit_kmeans(IRIS, 3, **budget)
    assert capfd.readouterr() == ("", "")
    assert_same(fit_kmeans(IRIS, 3, verbose=1, **budget), quiet)
    assert f"gap {quiet.gap:.4%}" in capfd.readouterr().err.split("\r")[-1]
