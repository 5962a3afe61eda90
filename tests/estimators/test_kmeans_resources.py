"""Small forms of the k-means inputs that could exhaust memory or overrun time_limit."""

import tracemalloc
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcertclust import CertificateError, CertifiedKMeans, certify_kmeans, kmeans_path
from skcertclust._utils import jit
from skcertclust._utils.chunks import iter_row_chunks
from skcertclust.estimators.kmeans.centers import match_centers
from skcertclust.solvers import budget as budget_module
from skcertclust.solvers.kmeans import path as path_module


def measure_peak_bytes(function):
    function()  # compilation allocates too
    tracemalloc.start()
    try:
        return function(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def make_wide_rows(n_rows, n_features):
    rng = np.random.default_rng(0)
    columns = rng.choice(n_features, 50, replace=False)[rng.integers(50, size=4 * n_rows)]
    entries = rng.random(4 * n_rows), (np.arange(4 * n_rows) // 4, columns)
    return sparse.csr_array(entries, shape=(n_rows, n_features))


def test_wide_sparse_data_allocates_the_centers_once():
    X, model = make_wide_rows(100, 2**17), CertifiedKMeans(40, effort=0.005, random_state=0)
    _, peak = measure_peak_bytes(lambda: model.fit(X).transform(X))
    assert peak < 1.3 * model.cluster_centers_.nbytes
    assert_array_equal(model.predict(X), model.labels_)
    certificate = model.certificate_
    assert certificate.verify(X) == certificate.lower_bound
    given, peak = measure_peak_bytes(lambda: certify_kmeans(X, model.labels_, effort=0))
    assert peak < 0.3 * model.cluster_centers_.nbytes
    assert given.objective == pytest.approx(model.inertia_)
    columns = certificate.statement.center_columns
    for tampered in (columns + 1, columns[::-1], columns[1:], columns + 2**17, None):
        statement = replace(certificate.statement, center_columns=tampered)
        with pytest.raises(CertificateError):
            replace(certificate, statement=statement).verify(X)


@pytest.mark.parametrize("scale", [1e-100, 1.0, 1e100])
def test_empty_columns_change_neither_the_optimum_nor_the_bound(scale):
    X = scale * make_wide_rows(10, 2**19)
    columns = np.unique(X.indices)
    wide, narrow = (CertifiedKMeans(3, random_state=0).fit(rows) for rows in (X, X[:, columns]))
    assert wide.certificate_.is_optimal
    assert wide.certificate_.verify(X) <= narrow.inertia_  # the optimum, by enumeration
    assert_allclose(wide.inertia_, narrow.inertia_, rtol=1e-12)
    assert_allclose(wide.cluster_centers_[:, columns], narrow.cluster_centers_, rtol=1e-12)


def test_many_initial_centers_need_no_square_array():
    X, k = np.random.default_rng(0).random((6000, 2)), 5000
    model = CertifiedKMeans(k, init=X[:k], max_iter=1, effort=0)
    assert measure_peak_bytes(lambda: model.fit(X))[1] < k * k
    assert (model.labels_[:k] == np.arange(k)).mean() > 0.8


def test_matching_in_chunks_gives_a_permutation_for_equal_reference_centers(monkeypatch):
    module = "skcertclust.estimators.kmeans.centers"
    monkeypatch.setattr(f"{module}._MAX_EXACT_MATCHING", 100)
    monkeypatch.setattr(f"{module}.iter_row_chunks", partial(iter_row_chunks, max_entries=10**4))
    centers = np.random.default_rng(0).random((210, 2))
    assert sorted(match_centers(np.zeros_like(centers), centers)) == list(range(210))
    assert_array_equal(match_centers(centers[::-1], centers), np.arange(210)[::-1])


def test_a_float32_memmap_takes_at_most_six_times_its_size(tmp_path):
    np.save(tmp_path / "X.npy", np.random.default_rng(0).normal(size=(30_000, 20)).astype("f4"))
    X, model = np.load(tmp_path / "X.npy", mmap_mode="r"), CertifiedKMeans(8, effort=0, max_iter=5)
    assert measure_peak_bytes(lambda: model.fit(X))[1] <= 6 * X.nbytes


@pytest.fixture
def clock(monkeypatch):
    """A clock that only the test advances."""
    clock = SimpleNamespace(seconds=0.0, perf_counter=lambda: clock.seconds)
    monkeypatch.setattr(budget_module, "time", clock)
    monkeypatch.setattr("numba.core.event.timer", clock.perf_counter)
    monkeypatch.setattr(jit._compile_timer, "_duration", 0.0, raising=False)
    return clock


def test_compilation_does_not_count_against_time_limit(clock):
    budget = budget_module.Budget(time_limit=5.0, start_time=0.0)
    kernel = jit.jit_strict(lambda x: 2 * x)
    load_overload = kernel._cache.load_overload

    def load_slowly(*arguments):
        clock.seconds += 60.0
        return load_overload(*arguments)

    kernel._cache.load_overload = load_slowly
    assert kernel(4) == 8
    clock.seconds += 1.0
    assert (budget.remaining_seconds, budget.deadline) == (4.0, 65.0)


def test_a_path_marks_the_values_of_k_that_time_limit_does_not_reach(clock, monkeypatch):
    find_initial_labels = path_module.find_initial_labels

    def search_for_a_second(*arguments):
        clock.seconds += 1.0
        return find_initial_labels(*arguments)

    monkeypatch.setattr(path_module, "find_initial_labels", search_for_a_second)
    monkeypatch.setattr(path_module, "_GRACE_WORK", 0.0)
    X = np.random.default_rng(0).normal(size=(200, 5))
    path = kmeans_path(X, range(1, 51), n_resamples=1, time_limit=12.5, effort=0, random_state=0)
    assert clock.seconds == 12.0  # three searches of one resample, and nine of the data
    assert path.is_reached.tolist() == [True] * 9 + [False] * 41
    assert_array_equal(np.isfinite(path.inertia), path.is_reached)
    assert [model is not None for model in path.estimator] == path.is_reached.tolist()
    assert np.flatnonzero(np.isfinite(path.stability)).tolist() == [1, 2]


@pytest.mark.parametrize(("weights", "expected"), [(None, [4, 1, 1]), ([1, 1, 2, 5], [9, 4, 2])])
def test_a_path_reports_the_smallest_cluster(weights, expected):
    path = kmeans_path([[0.0], [1.0], [10.0], [100.0]], [1, 2, 3], sample_weight=weights)
    assert path.min_cluster_size.tolist() == expected
