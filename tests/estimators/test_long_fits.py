"""Ctrl-C, warm_start, store_proof and best_labels."""

import itertools
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from unittest import mock

import dask.array as da
import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_array_equal
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris

from skcertclust import (
    Certificate,
    CertificateError,
    CertifiedKMeans,
    SDPCorrelationClustering,
    certify_correlation,
    certify_kmeans,
)
from skcertclust.certificate.proof import TrivialBoundProof
from skcertclust.solvers import progress_bar
from skcertclust.solvers.sdp.douglas_rachford import DouglasRachfordSolver
from skcertclust.solvers.state import SolverState

IRIS, SPECIES = load_iris(return_X_y=True)

# No small budget closes the gap of noise.
NOISE = np.random.default_rng(0).normal(size=(80, 6))
NOISY_PAIRS = np.triu(np.random.default_rng(0).normal(size=(60, 60)), 1)
CORRELATION = SDPCorrelationClustering("precomputed", threshold=0, random_state=0)

each_estimator = pytest.mark.parametrize(
    ("estimator", "X"),
    [(CertifiedKMeans(6, random_state=0), NOISE), (CORRELATION, NOISY_PAIRS)],
    ids=["kmeans", "correlation"],
)

# It reports once a batch is being solved. Without a work limit, only the signal can end that.
INTERRUPTED_SCRIPT = """
import threading

import numpy as np

from skcertclust import CertifiedKMeans
from skcertclust.solvers.kmeans import decomposition_bound

solve_within_budget, is_reported = decomposition_bound.solve_within_budget, threading.Lock()

def report_and_solve(relaxation, work_limit, gap, **limits):
    if "seconds" in limits:  # not the pilot
        work_limit = np.inf
        if is_reported.acquire(blocking=False):
            print("solving", flush=True)
    return solve_within_budget(relaxation, work_limit, gap, **limits)

decomposition_bound.solve_within_budget = report_and_solve
X = np.random.default_rng(0).normal(size=(1600, 30))
model = CertifiedKMeans(3, method="batches", effort=0.3, gap_tol=0, random_state=0)
try:
    model.fit(X)
except KeyboardInterrupt:
    certificate = model.certificate_
    print(certificate.stop_reason, certificate.verify(X) == certificate.lower_bound)
    print((model.predict(X) == model.labels_).all())
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process.")
def test_sigint_ends_batches_that_have_no_work_limit_and_keeps_the_result():
    with subprocess.Popen(
        [sys.executable, "-c", INTERRUPTED_SCRIPT],
        stdout=subprocess.PIPE,
        text=True,
        # A test runner in the background may ignore SIGINT, and a child inherits that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        try:
            assert process.stdout.readline() == "solving\n"
            process.send_signal(signal.SIGINT)
            output = process.communicate(timeout=300)[0]
        finally:
            process.kill()
    assert output.split() == ["interrupted", "True", "True"]


@each_estimator
def test_an_interrupt_keeps_the_best_result_for_a_warm_start(estimator, X, monkeypatch):
    update_dual_bound, n_improvements = SolverState.update_dual_bound, itertools.count()
    model = clone(estimator).set_params(method="sdp", effort=np.inf, warm_start=True)

    def interrupt_once(state, proof):
        progress = update_dual_bound(state, proof)
        if state.dual_bound > 0.0 and next(n_improvements) == 1:
            raise KeyboardInterrupt
        return progress

    monkeypatch.setattr(SolverState, "update_dual_bound", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        model.fit(X)
    certificate = model.certificate_
    assert certificate.stop_reason == "interrupted"
    assert certificate.verify(X) == certificate.lower_bound > 0.0
    assert model.set_params(effort=0).fit(X).certificate_.lower_bound == certificate.lower_bound


@each_estimator
def test_warm_fits_are_never_worse(estimator, X):
    model = clone(estimator).set_params(warm_start=True, random_state=None)
    certificates = [model.set_params(effort=e).fit(X).certificate_ for e in (0.02, 0, 0.001, 0.1)]
    for before, after in itertools.pairwise(certificates):
        assert after.objective <= before.objective
        assert after.lower_bound >= before.lower_bound > 0.0
        assert after.verify(X) == after.lower_bound
    assert certificates[-1].gap < certificates[0].gap


@each_estimator
def test_a_cold_refit_ignores_the_previous_fit(estimator, X):
    model = clone(estimator).set_params(effort=0.02).fit(X).set_params(effort=0).fit(X)
    assert_array_equal(model.certificate_.history, clone(model).fit(X).certificate_.history)


@each_estimator
def test_a_warm_fit_checks_the_previous_proof(estimator, X):
    model = clone(estimator).set_params(warm_start=True, effort=0.02).fit(X)
    honest = model.certificate_
    model.certificate_ = replace(honest, lower_bound=honest.objective)
    assert model.set_params(effort=0).fit(X).certificate_.lower_bound == honest.lower_bound
    model.certificate_ = replace(honest, proof=TrivialBoundProof())
    assert model.fit(X).certificate_.verify(X) < honest.lower_bound


@pytest.mark.parametrize(
    ("X", "weights", "k"),
    [
        (-NOISE, None, 6),  # the same trivial cost, in another order
        (NOISE / 2, None, 6),
        (NOISE, np.arange(80) % 3, 6),
        (NOISE, None, 9),
        (NOISE[:50], None, 6),
        (NOISE[:, :3], None, 6),
    ],
)
def test_a_warm_fit_of_another_problem_verifies(X, weights, k):
    model = CertifiedKMeans(6, warm_start=True, effort=0.02, random_state=0).fit(NOISE)
    certificate = model.set_params(n_clusters=k, effort=0).fit(X, None, weights).certificate_
    assert certificate.verify(X, weights) == certificate.lower_bound
    assert model.cluster_centers_.shape == (k, X.shape[1])


@pytest.mark.parametrize("shift", [0.0, 0.05])
def test_a_warm_fit_keeps_the_cluster_numbers(shift):
    model = CertifiedKMeans(3, init=IRIS[[100, 0, 50]], effort=0, warm_start=True)
    labels = model.fit(IRIS).labels_
    model.set_params(init="k-means++", n_init=5)
    assert_array_equal(model.fit(IRIS + shift).labels_, labels)
    assert labels[0] == 1


def test_a_warm_fit_of_a_closed_gap_does_no_work():
    model = CertifiedKMeans(3, warm_start=True, random_state=0).fit(IRIS).fit(IRIS[::-1])
    assert model.certificate_.is_optimal
    assert not model.certificate_.history["work"].any()


@pytest.mark.parametrize("change", ["must_link", "cannot_link", "threshold", "order"])
def test_a_warm_correlation_fit_of_another_problem_verifies(change):
    model = clone(CORRELATION).set_params(warm_start=True, effort=0.02).fit(NOISY_PAIRS)
    S = NOISY_PAIRS[::-1, ::-1] if change == "order" else NOISY_PAIRS
    constraints = {change: np.arange(60) // 2} if change.endswith("link") else {}
    model.set_params(effort=0, threshold=0.5 * (change == "threshold")).fit(S, **constraints)
    assert model.certificate_.verify(S) == model.certificate_.lower_bound


def test_a_warm_correlation_fit_keeps_a_proof_of_several_scales():
    S = scipy.linalg.block_diag(NOISY_PAIRS[:30, :30], 1e-200 * NOISY_PAIRS[30:, 30:])
    model = clone(CORRELATION).set_params(warm_start=True, effort=0.02)
    first = model.fit(S).certificate_
    second = model.set_params(effort=0).fit(S).certificate_
    assert second.verify(S) >= first.lower_bound > 0.0
    assert second.objective <= first.objective


def test_a_warm_correlation_fit_draws_the_same_subsample(monkeypatch):
    def draw_gamma(X, threshold, rng):
        return rng.uniform(0.1, 1.0), threshold

    monkeypatch.setattr(
        "skcertclust.estimators.correlation.estimator.choose_rbf_parameters", draw_gamma
    )
    model = SDPCorrelationClustering(warm_start=True, effort=0)
    assert model.fit(NOISE).gamma_ == model.fit(NOISE).gamma_ != clone(model).fit(NOISE).gamma_


@each_estimator
def test_store_proof_false_keeps_the_claims(estimator, X, tmp_path):
    model = clone(estimator).set_params(effort=0.02)
    full = model.fit(X).certificate_
    model = pickle.loads(pickle.dumps(model.set_params(store_proof=False).fit(X)))
    assert repr(model.certificate_) == repr(full)
    assert model.certificate_.history[-1] == full.history[-1]
    with pytest.raises(CertificateError, match="store_proof=False"):
        model.certificate_.verify(X)
    with pytest.raises(CertificateError, match="store_proof=False"):
        model.certificate_.save(tmp_path / "certificate.npz")
    with pytest.warns(UserWarning, match="not its lower bound") as caught:
        model.set_params(warm_start=True, store_proof=True, effort=0).fit(X)
    assert caught[0].filename == __file__
    assert model.certificate_.objective <= full.objective
    assert model.certificate_.verify(X) < full.lower_bound


@pytest.mark.parametrize(("shape", "dtype"), [((40_000, 2), "f8"), ((60, 3000), "f4")])
def test_a_pickle_without_the_proof_is_at_most_twice_that_of_kmeans(shape, dtype):
    X = np.random.default_rng(0).normal(size=shape).astype(dtype)
    model = CertifiedKMeans(4, effort=0.02, store_proof=False, random_state=0).fit(X)
    reference = KMeans(4, max_iter=2, random_state=0).fit(X)
    assert len(pickle.dumps(model)) <= 2 * len(pickle.dumps(reference)) + 10_000


def test_best_labels_are_the_labels_of_a_fit():
    certificate = CertifiedKMeans(3, effort=0, random_state=0).fit(IRIS).certificate_
    assert certificate.best_labels is certificate.labels
    assert certificate.best_objective == certificate.objective


@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e100])
@pytest.mark.parametrize("given", [{"labels": [0, 1, 0, 1, 0]}, {"centers": [[0.0], [1.0]]}])
def test_best_labels_are_the_optimum_of_a_small_problem(given, scale):
    X, weights = scale * np.array([[0.0], [1.0], [10.0], [11.0], [12.0]]), [1, 1, 1, 1, 0]
    given = {"centers": scale * np.array(given["centers"])} if "centers" in given else given
    certificate = certify_kmeans(X, sample_weight=weights, **given)
    assert certificate.best_objective == pytest.approx(scale**2, abs=0, rel=1e-12)
    assert (certificate.best_labels == certificate.best_labels[0]).tolist() == [1, 1, 0, 0, 0]
    assert certificate.verify(X, weights) == certificate.lower_bound


def test_poor_labels_are_suboptimal_while_the_bound_is_still_weak(tmp_path):
    certify_kmeans(NOISE, np.arange(80) % 6, effort=0.005, random_state=0).save(tmp_path / "c")
    certificate = Certificate.load(tmp_path / "c")
    assert certificate.stop_reason == "suboptimal"
    assert certificate.verify(NOISE) < 0.99 * certificate.best_objective
    assert f"best_labels cost {certificate.best_objective:.6g}" in repr(certificate)
    better = certify_kmeans(NOISE, certificate.best_labels, effort=0)
    assert (better.objective, better.stop_reason) == (certificate.best_objective, "effort")


@pytest.mark.parametrize(
    "changes",
    [
        {"improved_objective": 70.0},
        {"improved_objective": None},
        {"improved_labels": None},
        {"improved_labels": SPECIES},
        {"improved_labels": SPECIES[1:]},
        {"improved_labels": np.arange(150), "improved_objective": 0.0},
        {"improved_labels": 0 * SPECIES, "improved_objective": 681.3706},
    ],
)
def test_verify_rejects_tampered_best_labels(changes):
    certificate = certify_kmeans(IRIS, SPECIES, effort=0.005, random_state=0)
    with pytest.raises(CertificateError, match=r"best_|n_clusters=3"):
        replace(certificate, **changes).verify(IRIS)


def test_certify_correlation_returns_feasible_best_labels():
    groups = np.arange(60) // 2
    certificate = certify_correlation(
        NOISY_PAIRS, np.arange(60), threshold=0, cannot_link=groups, effort=0
    )
    assert certificate.stop_reason == "suboptimal"
    assert certificate.verify(NOISY_PAIRS) < certificate.best_objective < certificate.objective
    assert (certificate.best_labels[::2] != certificate.best_labels[1::2]).all()
    with pytest.raises(CertificateError, match="against cannot_link"):
        replace(certificate, improved_labels=groups).verify(NOISY_PAIRS)


def test_a_warm_fit_on_shifted_data_searches_again():
    rows = np.array([[0.0], [1.0], [10.0], [11.0]])
    model = CertifiedKMeans(2, effort=0, warm_start=True).fit(rows)
    assert model.fit(rows + 64.0).inertia_ == 1.0


@pytest.mark.parametrize(("method", "n_samples"), [("sdp", 200), ("batches", 1200)])
def test_warm_fits_continue_the_bound(method, n_samples):
    X = np.random.default_rng(0).normal(size=(n_samples, 12))
    model = CertifiedKMeans(4, method=method, effort=0.1, warm_start=True, random_state=0)
    first = model.fit(X).certificate_
    load_duals, results = DouglasRachfordSolver.load_duals, []

    def record_result(*arguments):
        results.append(load_duals(*arguments))
        return results[-1]

    with mock.patch.object(DouglasRachfordSolver, "load_duals", record_result):
        assert model.fit(X).certificate_.verify(X) > first.lower_bound
    assert results[-1]


def test_the_bar_moves_before_the_shards_of_a_dask_array_end():
    X, fractions = da.from_array(np.random.default_rng(0).normal(size=(1000, 8)), 250), set()
    with mock.patch.object(progress_bar.tqdm, "update", lambda bar, _: fractions.add(bar.n)):
        CertifiedKMeans(5, effort=0.05, verbose=1, random_state=0).fit(X)
    assert len({round(10 * fraction) for fraction in fractions}) > 4
