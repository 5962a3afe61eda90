"""Fits under interruption, concurrent threads, forked processes and unwritable caches."""

import inspect
import os
import runpy
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import highspy
import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from threadpoolctl import ThreadpoolController, threadpool_info, threadpool_limits

import skcertclust
from skcertclust import CertifiedKMeans, SDPCorrelationClustering
from skcertclust._utils.threads import get_thread_count, manage_threads, run_over_rows

PACKAGE = Path(skcertclust.__file__).parent
IRIS = load_iris().data


def get_thread_counts(user_api):
    """SCS, which cvxpy imports, may bring a BLAS that was built without threads."""
    pools = [pool for pool in threadpool_info() if pool.get("threading_layer") != "disabled"]
    return {pool["num_threads"] for pool in pools if pool["user_api"] == user_api}


def run_in_thread(action, *arguments):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(action, *arguments).result()


@pytest.fixture
def two_threads():
    """Limits that a fit would visibly fail to restore, and that no living thread controls."""
    limit = run_in_thread(threadpool_limits, 2, "blas")
    with ThreadpoolController().select(user_api="openmp").limit(limits=2):
        yield
    run_in_thread(limit.restore_original_limits)


@contextmanager
def interrupt_at_call(call):
    """Raise KeyboardInterrupt at this call of a function of the package, and list the calls."""
    calls, earlier = [], sys.gettrace()

    def trace_call(frame, *_):
        code = frame.f_code
        # Python ignores an exception in a generator that is being collected.
        if code.co_filename.startswith(str(PACKAGE)) and not code.co_flags & inspect.CO_GENERATOR:
            calls.append(code.co_name)
            if len(calls) == call:
                raise KeyboardInterrupt

    sys.settrace(trace_call)
    try:
        yield calls
    finally:
        sys.settrace(earlier)


def run_python(script, directory, **environment):
    (directory / "script.py").write_text(script)
    result = subprocess.run(
        [sys.executable, "script.py"],
        cwd=directory,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


@pytest.mark.parametrize("method", ["auto", "sdp"])
def test_interrupted_refit_leaves_the_previous_fit_or_a_complete_new_one(method, two_threads):
    model, X = CertifiedKMeans(3, method=method, random_state=0), IRIS[::3]
    expected = clone(model).fit(X).certificate_
    with interrupt_at_call(None) as calls:
        model.fit(X)
    frame, outcomes = load_iris(as_frame=True).data.iloc[:20, :2], set()
    earlier = dict(vars(model.fit(frame)))
    for call in [*np.linspace(1, 0.99 * len(calls), 10, dtype=int), *range(2, 60, 4)]:
        model.__dict__ = dict(earlier)
        with pytest.raises(KeyboardInterrupt), interrupt_at_call(call):
            model.fit(X)
        outcomes.add(is_unchanged := model.certificate_ is earlier["certificate_"])
        if is_unchanged:
            assert vars(model).keys() == earlier.keys()
            assert all(getattr(model, name) is value for name, value in earlier.items())
        else:
            assert model.certificate_.stop_reason in ("interrupted", "gap_tol")
            assert model.certificate_.verify(X) == model.certificate_.lower_bound
            assert_array_equal(model.predict(X), model.labels_)
        assert get_thread_counts("blas") == {2}
    assert outcomes == {True, False}
    assert_array_equal(model.fit(X).certificate_.history, expected.history)
    assert model.certificate_.verify(X) == expected.lower_bound
    assert not hasattr(model, "feature_names_in_")


def test_a_first_fit_that_fails_leaves_the_estimator_unfitted():
    model = CertifiedKMeans(3)
    with pytest.raises(ValueError, match="Negative"):
        model.fit(IRIS, sample_weight=-1.0)
    with pytest.raises(NotFittedError):
        model.predict(IRIS)


def test_fits_in_several_threads_match_fits_in_one(two_threads):
    def fit(k):
        certificate = CertifiedKMeans(k, effort=0.05, random_state=0).fit(IRIS).certificate_
        return certificate.labels.tolist(), certificate.history.tolist(), certificate.verify(IRIS)

    sizes = [2, 3, 4, 3]
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(fit, sizes)) == [fit(k) for k in sizes]
    assert get_thread_counts("blas") == get_thread_counts("openmp") == {2}


def test_the_last_of_overlapping_fits_restores_only_the_blas_limit(two_threads):
    has_entered, may_exit = threading.Event(), threading.Event()

    def run_other_fit():
        with manage_threads():
            has_entered.set()
            may_exit.wait(60)

    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(run_other_fit)
        assert has_entered.wait(60)
        with manage_threads():
            may_exit.set()
            other.result()
            assert get_thread_counts("blas") == {1}
    assert get_thread_counts("blas") == get_thread_counts("openmp") == {2}


@pytest.mark.parametrize("other_limit", [1, 2, 3])
@pytest.mark.parametrize(
    ("other_enters_first", "other_exits_first"), [(True, True), (True, False), (False, True)]
)
def test_an_overlapping_threadpoolctl_context_leaves_blas_unchanged(
    other_limit, other_enters_first, other_exits_first, two_threads
):
    fit_context, other_context = ExitStack(), ExitStack()
    with ThreadPoolExecutor(1) as fit_thread, ThreadPoolExecutor(1) as other_thread:
        entries = [
            (fit_thread, lambda: fit_context.enter_context(manage_threads())),
            (other_thread, lambda: other_context.enter_context(threadpool_limits(other_limit))),
        ]
        exits = [(fit_thread, fit_context.close), (other_thread, other_context.close)]
        for thread, action in entries[::-1] if other_enters_first else entries:
            thread.submit(action).result()
        for thread, action in exits[::-1] if other_exits_first else exits:
            thread.submit(action).result()
    assert get_thread_counts("blas") == {2}


def test_the_thread_count_obeys_the_openmp_limit():
    with threadpool_limits(1, "openmp"):
        assert get_thread_count() == 1


def solve_with_highs(thread_count):
    lp = highspy.Highs()
    lp.silent()
    lp.setOptionValue("threads", thread_count)
    lp.addVars(2, np.zeros(2), np.ones(2))
    lp.addRow(1.0, 2.0, 2, np.arange(2), np.ones(2))
    return lp.run()


def fit_with_prices():
    weights = np.triu(np.random.default_rng(0).integers(-9, 10, size=(12, 12)), 1)
    model = SDPCorrelationClustering("precomputed", method="prices", effort=0.1, random_state=0)
    certificate = model.fit(weights).certificate_
    assert certificate.verify(weights) == certificate.lower_bound
    return certificate


@pytest.mark.parametrize("thread_count", [1, 3])
def test_a_fit_and_the_callers_highs_solves_are_independent(thread_count):
    def fit_and_solve_twice():
        for _ in range(2):
            assert fit_with_prices().is_optimal
            assert solve_with_highs(thread_count) == highspy.HighsStatus.kOk
            assert highspy.Highs.getThreadSchedulerNumThreads() == thread_count

    run_in_thread(fit_and_solve_twice)  # a new thread has no scheduler


def test_a_highs_error_leaves_a_valid_certificate(monkeypatch):
    optimum, failed_solves = fit_with_prices().objective, []

    def raise_solver_error(lp):
        failed_solves.append(lp)
        return highspy.HighsStatus.kError

    monkeypatch.setattr(highspy.Highs, "run", raise_solver_error)
    assert fit_with_prices().lower_bound <= optimum
    assert failed_solves


def test_a_fit_in_another_thread_silences_no_warning():
    is_fitting, may_finish = threading.Event(), threading.Event()

    def wait_in_init(X, n_clusters, random_state):
        is_fitting.set()
        may_finish.wait(60)
        return X[:n_clusters]

    with pytest.warns(ConvergenceWarning, match="distinct"), ThreadPoolExecutor(1) as pool:
        pool.submit(CertifiedKMeans(3, init=wait_in_init, effort=0).fit, IRIS)
        assert is_fitting.wait(60)
        CertifiedKMeans(2).fit([[0.0], [0.0]])
        may_finish.set()


def test_a_users_own_limit_is_lowered_and_restored():
    with threadpool_limits(2):
        with manage_threads():
            assert get_thread_counts("blas") == {1}
        assert get_thread_counts("blas") == {2}


def test_an_error_in_a_row_thread_reaches_the_caller(two_threads):
    def process_rows(start, stop):
        if stop == 10:
            raise MemoryError

    with pytest.raises(MemoryError):
        run_over_rows(process_rows, 10, 1e9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [8, 40])
def test_predict_is_independent_of_the_thread_count(form, n_features):
    rng = np.random.default_rng(0)
    model = CertifiedKMeans(50, effort=0).fit(rng.normal(size=(50, n_features)))
    X, results = form(rng.normal(size=(20_001, n_features))), []
    for n_threads in (1, 2):
        with threadpool_limits(n_threads):
            results.append((model.predict(X).tolist(), model.score(X)))
    assert results[0] == results[1]


FORK_SCRIPT = """
import multiprocessing
import threading

import numpy as np

from skcertclust import CertifiedKMeans

X = np.random.default_rng(0).normal(size=(2000, 3))
is_fitting, may_finish = threading.Event(), threading.Event()

def fit(_=None):
    return CertifiedKMeans(3, effort=0, random_state=0).fit(X).certificate_.objective

def wait(X, n_clusters, random_state):
    is_fitting.set()
    may_finish.wait()
    return X[:n_clusters]

print(fit())
threading.Thread(target=CertifiedKMeans(3, init=wait, effort=0).fit, args=[X]).start()
is_fitting.wait()
try:
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(*pool.map_async(fit, range(2)).get(120))
finally:
    may_finish.set()
print(fit())
"""


@pytest.mark.skipif(sys.platform != "linux", reason="Forking is safe only on Linux.")
def test_workers_forked_after_one_fit_and_during_another(tmp_path):
    objectives = run_python(FORK_SCRIPT, tmp_path, OMP_NUM_THREADS="2", OMP_WAIT_POLICY="passive")
    assert objectives == 4 * objectives[:1]


def block_cache_directories(root):
    """A file at the directory's path blocks root too, which permissions do not."""
    for source in list(root.rglob("*.py")):
        (source.parent / "__pycache__").touch()


def test_read_only_install_caches_in_the_user_directory(tmp_path, monkeypatch):
    source = tmp_path / "kernels.py"
    source.write_text(
        "from skcertclust._utils.jit import jit_strict\ndouble = jit_strict(lambda x: 2 * x)\n"
    )
    block_cache_directories(tmp_path)
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in ("HOME", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    for n_hits in (0, 1):
        double = runpy.run_path(str(source), run_name=__name__)["double"]
        assert double(4) == 8
        assert sum(double.stats.cache_hits.values()) == n_hits


def test_a_kernel_runs_if_its_cache_becomes_unusable_after_import(tmp_path, monkeypatch):
    source, cache_directory = tmp_path / "kernels.py", tmp_path / "cache"
    source.write_text(
        "from skcertclust._utils.jit import jit_strict\ndouble = jit_strict(lambda x: 2 * x)\n"
    )
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(cache_directory))
    double = runpy.run_path(str(source), run_name=__name__)["double"]
    shutil.rmtree(cache_directory)
    cache_directory.touch()  # now both reading and writing raise NotADirectoryError
    assert double(4) == 8


UNWRITABLE_CACHE_SCRIPT = """
import sys

import skcertclust

X = [[0.0], [2.0]]
model = skcertclust.CertifiedKMeans(1).fit(X)
print(model.inertia_, model.certificate_.verify(X) > 1.999)
print(skcertclust.problems.distances._assign_dense_rows.stats.cache_path)
print(any(name in sys.modules for name in ("cvxpy", "matplotlib")))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="The user's cache is not under HOME.")
def test_fit_needs_no_writable_directory_or_optional_import(tmp_path):
    shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("__pycache__"))
    block_cache_directories(tmp_path)
    unwritable_path = dict.fromkeys(
        ["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], f"{tmp_path}/script.py/x"
    )
    assert run_python(UNWRITABLE_CACHE_SCRIPT, tmp_path, **unwritable_path) == [
        "2.0",
        "True",
        "None",
        "False",
    ]
