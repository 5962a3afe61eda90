import itertools

import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import silhouette_score

from skcertclust import Certificate, kmeans_path

IRIS = load_iris().data


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


def enumerate_optima(X, weights, max_clusters):
    labels = np.array(list(itertools.product(range(max_clusters), repeat=len(X))))
    members = (labels[:, :, None] == np.arange(max_clusters)) * weights[:, None]
    cluster_weights, sums = members.sum(axis=1), np.einsum("pia,id->pad", members, X)
    costs = weights @ (X**2).sum(axis=1) - (
        (sums**2).sum(axis=2) / cluster_weights.clip(1e-300)
    ).sum(axis=1)
    return np.array([costs[labels.max(axis=1) < k].min() for k in range(1, max_clusters + 1)])


@pytest.fixture(scope="module")
def iris_path():
    return kmeans_path(IRIS, random_state=0)


@pytest.mark.parametrize("container", [np.asarray, np.float32, sparse.csr_array, np.ndarray.tolist])
def test_known_optima_of_four_points(container):
    path = kmeans_path(container(make_column(0, 1, 10, 11)), [4, 1, 3, 2], random_state=0)
    assert_array_equal(path.n_clusters, [1, 2, 3, 4])
    assert_allclose(path.inertia, [101, 1, 0.5, 0])
    assert_allclose(path.lower_bound, path.inertia, rtol=1e-4)
    assert_array_equal(np.isnan(path.silhouette), [True, False, False, True])


def test_iris_is_proved_at_every_k(iris_path):
    assert_array_equal(iris_path.n_clusters, range(1, 11))
    assert_allclose(iris_path.inertia[1:5], [152.348, 78.8514, 57.2285, 46.4462], rtol=1e-5)
    assert (iris_path.gap <= 1e-4).all()
    assert (np.diff(iris_path.inertia) < 0).all()


def test_each_estimator_is_fully_fitted(iris_path, tmp_path):
    for row in pd.DataFrame(iris_path).itertuples():
        model = row.estimator
        assert model.n_clusters == len(model.cluster_centers_) == row.n_clusters
        assert_array_equal(model.predict(IRIS), model.labels_)
        assert model.inertia_ == row.inertia and model.n_iter_ >= 1
        model.certificate_.save(tmp_path / "proof.npz")
        assert Certificate.load(tmp_path / "proof.npz").verify(IRIS) == row.lower_bound
    third = iris_path.estimator[2]
    refit = clone(third).fit(IRIS)
    assert_array_equal(refit.labels_, third.labels_)
    assert vars(refit).keys() == vars(third).keys()


def test_silhouette_is_scikit_learns_on_small_data(iris_path):
    expected = [silhouette_score(IRIS, model.labels_) for model in iris_path.estimator[1:]]
    assert_allclose(iris_path.silhouette[1:], expected)


@pytest.mark.parametrize("arguments", [{"sample_weight": np.full(150, 1e-30)}, {"size_max": 60}])
def test_silhouette_is_exact_with_small_equal_weights_or_size_limits(arguments):
    path = kmeans_path(IRIS, [3], n_resamples=0, effort=0, random_state=0, **arguments)
    assert path.silhouette[0] == pytest.approx(silhouette_score(IRIS, path.estimator[0].labels_))


def test_silhouette_is_unbiased_for_many_clusters():
    X, _ = make_blobs(5000, 30, centers=80, cluster_std=8.0, random_state=0)
    path = kmeans_path(X, [50, 200], n_resamples=0, effort=0, random_state=0)
    expected = [silhouette_score(X, model.labels_) for model in path.estimator]
    assert_allclose(path.silhouette, expected, rtol=0.03)


def test_the_planted_k_is_stable_and_has_the_best_silhouette():
    X, _ = make_blobs(1500, centers=[[0, 0], [12, 0], [6, 10]], random_state=0)
    path = kmeans_path(X, range(1, 6), effort=0, random_state=0)
    assert np.nanargmax(path.silhouette) == 2
    assert np.isnan(path.stability[0]) and path.stability[2] == 1.0
    assert path.stability[3:].max() < 0.95
    assert path.silhouette[2] == pytest.approx(
        silhouette_score(X, path.estimator[2].labels_), abs=0.02
    )


@pytest.mark.parametrize("method", ["auto", "closed-form", "prices", "sdp", "factored", "batches"])
@pytest.mark.parametrize("seed", range(2))
def test_reused_proofs_never_exceed_the_optimum(method, seed):
    rng = np.random.default_rng(seed)
    X, weights = rng.normal(size=(8, 2)) * [1, 5**seed], rng.uniform(0.2, 3, size=8)
    path = kmeans_path(
        X, range(1, 5), sample_weight=weights, n_resamples=0, method=method, effort=0.03,
        random_state=seed,
    )  # fmt: skip
    optima = enumerate_optima(X, weights, 4)
    assert_allclose(path.inertia, optima)
    assert (path.lower_bound <= optima).all()
    for model in path.estimator:
        assert model.certificate_.verify(X, weights) == model.certificate_.lower_bound


def test_the_path_takes_less_work_than_separate_fits():
    work = np.zeros(2)
    for X in np.random.default_rng(0).gamma(2.0, size=(3, 3000, 2)):
        for model in kmeans_path(X, range(1, 7), n_resamples=0, random_state=0).estimator:
            shared, separate = model.certificate_, clone(model).fit(X).certificate_
            assert shared.gap <= max(separate.gap, 1e-4)
            work += [shared.history["work"][-1], separate.history["work"][-1]]
    assert work[0] < 0.9 * work[1]


def test_a_small_budget_still_reaches_the_bound_on_flat_data():
    X, _ = make_blobs(10_000, centers=6, random_state=0)
    path = kmeans_path(X, range(1, 6), n_resamples=0, effort=0.05, random_state=0)
    assert path.gap.max() < 0.05


def test_curves_are_monotonic_with_open_gaps():
    X = np.random.default_rng(0).normal(size=(300, 12))
    path = kmeans_path(X, [2, 3, 6, 7], n_resamples=0, effort=0.05, random_state=0)
    assert (path.gap > 1e-4).any()
    assert (np.diff(path.inertia) < 0).all() and (np.diff(path.lower_bound) <= 0).all()
    for model in path.estimator:
        assert model.certificate_.verify(X) == model.certificate_.lower_bound
        assert model.certificate_.history["lower_bound"][-1] == model.certificate_.lower_bound


def test_outlier_reduction_at_some_k_only():
    X = np.vstack([np.random.default_rng(0).random((2100, 2)), [[1e4, 0], [0, 1e5]]])
    path = kmeans_path(X, range(1, 6), n_resamples=0, gap_tol=0.0, effort=0.05, random_state=0)
    assert path.inertia[2] == pytest.approx(2100 * X[:2100].var(axis=0).sum())
    for model in path.estimator:
        assert model.certificate_.verify(X) == model.certificate_.lower_bound


def test_weights_act_as_repeated_rows():
    X, weights = IRIS[::5], np.arange(30) % 3
    weighted = kmeans_path(X, [2, 4], sample_weight=weights, random_state=0)
    repeated = kmeans_path(X.repeat(weights, axis=0), [2, 4], random_state=0)
    assert_allclose(weighted.inertia, repeated.inertia)
    assert_allclose(weighted.silhouette, repeated.silhouette)
    expected = silhouette_score(X.repeat(weights, axis=0), repeated.estimator[1].labels_)
    assert repeated.silhouette[1] == pytest.approx(expected)
    assert len(weighted.estimator[0].labels_) == 30


def test_result_is_independent_of_n_jobs_row_order_and_n_resamples():
    first = kmeans_path(IRIS, [2, 3, 4], n_resamples=3, random_state=1)
    with joblib.parallel_config("threading"):
        second = kmeans_path(IRIS[::-1], [2, 3, 4], n_resamples=3, n_jobs=2, random_state=1)
    for name in ("inertia", "lower_bound", "silhouette", "stability"):
        assert_allclose(first[name], second[name], rtol=1e-12)
    third = kmeans_path(IRIS, [2, 3, 4], n_resamples=0, random_state=1)
    assert_array_equal(third.lower_bound, first.lower_bound)
    assert np.isnan(third.stability).all()


def test_zero_time_limit_gives_certificates():
    path = kmeans_path(IRIS, [3, 4], time_limit=0, random_state=0)
    for model in path.estimator:
        assert model.certificate_.stop_reason == "time_limit"
        assert model.certificate_.verify(IRIS) == model.certificate_.lower_bound


def test_fewer_distinct_rows_than_clusters():
    with pytest.warns(ConvergenceWarning, match="distinct clusters"):
        path = kmeans_path(make_column(0, 0, 1, 1), [1, 2, 3], random_state=0)
    assert_allclose(path.inertia, [1, 0, 0])
    assert (path.gap <= 1e-4).all()


def test_feature_names_reach_the_estimators():
    frame = load_iris(as_frame=True).data
    model = kmeans_path(frame, [2], n_resamples=0, random_state=0).estimator[0]
    assert list(model.feature_names_in_) == list(frame.columns)
    with pytest.raises(ValueError, match="feature names"):
        model.predict(frame[frame.columns[::-1]])


@pytest.mark.parametrize(
    "arguments, message",
    [
        *(({"n_clusters": bad}, r"such as range\(1, 11\)") for bad in (3, [], [0], [2, 2], "2")),
        ({"n_clusters": np.array(3)}, "a sequence"),
        ({"method": "cvxpy"}, "takes at most 120 distinct rows"),
        ({"n_clusters": [2.5]}, "distinct ints"),
        ({"n_clusters": [2, 151]}, "n_samples=150 should be >= n_clusters=151"),
        ({"n_resamples": -1}, "'n_resamples' parameter of kmeans_path"),
        ({"method": "lloyd"}, "'method' parameter of kmeans_path"),
        ({"sample_weight": [1.0]}, "sample_weight.shape"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(ValueError, match=message):
        kmeans_path(IRIS, **arguments)
