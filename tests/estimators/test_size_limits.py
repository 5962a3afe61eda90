"""k-means with size_min and size_max, through the public API."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn.datasets import load_iris, make_blobs
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skcertclust import Certificate, CertificateError, CertifiedKMeans, certify_kmeans, kmeans_path
from skcertclust.certificate.kmeans.spec import KMeansSpec

IRIS, SPECIES = load_iris(return_X_y=True)
EQUAL_SIZES = {"size_min": 50, "size_max": 50}


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


def fit_model(X, n_clusters=3, **parameters):
    return CertifiedKMeans(n_clusters, random_state=0, **parameters).fit(X)


@pytest.fixture(scope="module")
def iris_model():
    return fit_model(IRIS, **EQUAL_SIZES)


@pytest.mark.parametrize("method", ["auto", "sdp", "prices"])
@pytest.mark.parametrize(
    ("values", "k", "limits", "expected"),
    [
        ((0, 1, 2, 3, 4, 100), 2, {}, 10),
        ((0, 1, 2, 3, 4, 100), 2, {"size_min": 2}, 4613),
        ((0, 1, 2, 3, 4, 100), 2, {"size_min": 3, "size_max": 3}, 18632 / 3),
        ((0, 0, 0, 0, 10, 10), 2, {"size_min": 3, "size_max": 3}, 200 / 3),
        ((0, 1, 2, 3, 10, 11, 20), 3, {"size_max": 3}, 40),
        ((0, 0, 0, 0, 0, 6), 3, {"size_min": 2}, 18),
        ((5, 5, 5, 5, 5, 5), 3, {"size_max": 2}, 0),
        ((0, 1, 5), 3, {"size_max": 1}, 0),
        ((0, 1, 5), 1, {"size_min": 1.0}, 14),
    ],
)
def test_known_optimum_is_found_and_proven(values, k, limits, expected, method):
    X = make_column(*values)
    model = fit_model(X, k, method=method, **limits)
    certificate, sizes = model.certificate_, np.bincount(model.labels_, minlength=k)
    assert model.inertia_ == pytest.approx(expected)
    assert certificate.verify(X) == certificate.lower_bound <= expected
    assert certificate.is_optimal or (method == "prices" and certificate.lower_bound > 0.0)
    assert limits.get("size_min", 1) <= sizes.min() <= sizes.max() <= limits.get("size_max", 6)


@pytest.mark.parametrize("method", ["auto", "sdp"])
def test_iris_with_equal_sizes_has_the_published_optimum(method):
    model = fit_model(IRIS, method=method, **EQUAL_SIZES)
    assert model.inertia_ == pytest.approx(81.2778, abs=1e-4)
    assert model.certificate_.is_optimal


def test_attributes_describe_the_limited_clustering(iris_model):
    labels, centers = iris_model.labels_, iris_model.cluster_centers_
    assert np.bincount(labels).tolist() == [50, 50, 50]
    assert_allclose(centers, [IRIS[labels == a].mean(axis=0) for a in range(3)])
    assert iris_model.inertia_ == pytest.approx(((IRIS - centers[labels]) ** 2).sum())
    assert_array_equal(iris_model.predict(IRIS), cdist(IRIS, centers).argmin(axis=1))
    assert (iris_model.predict(IRIS) != labels).any()
    assert "sizes 50 to 50" in repr(iris_model.certificate_)


def test_certificate_stores_the_limits(iris_model, tmp_path):
    iris_model.certificate_.save(tmp_path / "iris.npz")
    pickled = pickle.loads(pickle.dumps(iris_model.certificate_))
    for certificate in (Certificate.load(tmp_path / "iris.npz"), pickled):
        assert certificate.size_limits == (50, 50)
        assert certificate.verify(IRIS) == certificate.lower_bound
    assert fit_model(IRIS, effort=0).certificate_.size_limits is None


def test_verify_rejects_other_limits_and_infeasible_labels(iris_model):
    certificate, statement = iris_model.certificate_, iris_model.certificate_.statement
    wider = replace(statement, size_min=30, size_max=70)
    unlimited = KMeansSpec(3, None, statement.presolve)
    for forged in (wider, unlimited):
        with pytest.raises(CertificateError):
            replace(certificate, statement=forged).verify(IRIS)
    with pytest.raises(CertificateError, match="below size_min=50"):
        replace(certificate, labels=iris_model.predict(IRIS)).verify(IRIS)
    with pytest.raises(CertificateError, match="sample_weight must be None"):
        certificate.verify(IRIS, np.r_[2.0, np.ones(149)])


def test_verify_rejects_a_presolve_that_merges_duplicates():
    X = make_column(0, 0, 0, 0, 10, 10)
    certificate = fit_model(X, 2, size_min=3).certificate_
    merged = fit_model(X, 2).certificate_.statement.presolve
    with pytest.raises(CertificateError, match="merges samples"):
        replace(certificate, statement=replace(certificate.statement, presolve=merged)).verify(X)


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ({"size_min": 0.255, "size_max": 0.345}, (25, 35)),
        ({"size_min": 0.29, "size_max": 0.55}, (29, 55)),  # both products round the wrong way
        ({"size_min": np.float32(0.21), "size_max": np.int8(40)}, (21, 40)),
        ({"size_min": 0}, (1, 100)),
        ({"size_max": 10**30}, (1, 100)),
    ],
)
def test_limits_are_converted_to_sample_counts(limits, expected):
    assert fit_model(IRIS[:100], effort=0, **limits).certificate_.size_limits == expected


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ({"size_min": 51}, "size_min=51 samples need 153 samples, but n_samples=150.*at most 50"),
        ({"size_max": 0.3}, "size_max=45 samples hold 135 samples, but n_samples=150.*least 50"),
        ({"size_min": 50, "size_max": 40}, "size_min=50 exceeds size_max=40"),
        ({"size_min": 200}, "size_min=200 samples need 600"),
        ({"size_min": -1}, "'size_min' parameter"),
        ({"size_max": 49.9}, "size_max=49 samples hold 147"),
        ({"size_max": True}, "'size_max' parameter"),
    ],
)
def test_invalid_limits_raise_an_error_with_the_numbers(limits, message):
    with pytest.raises(ValueError, match=message):
        fit_model(IRIS, **limits)
    with pytest.raises(ValueError, match=message):
        certify_kmeans(IRIS, SPECIES, **limits)
    with pytest.raises(ValueError, match=message):
        kmeans_path(IRIS, [3], **limits)


def test_certify_labels_finds_feasible_best_labels():
    certificate = certify_kmeans(IRIS, SPECIES, random_state=0, **EQUAL_SIZES)
    assert certificate.stop_reason == "suboptimal"
    assert certificate.best_objective == pytest.approx(81.2778, abs=1e-4)
    assert np.bincount(certificate.best_labels).tolist() == [50, 50, 50]
    assert certificate.verify(IRIS) == certificate.lower_bound
    with pytest.raises(CertificateError, match="size_min=50"):
        replace(certificate, improved_labels=fit_model(IRIS, effort=0).labels_).verify(IRIS)
    with pytest.raises(ValueError, match="cluster 2 has size 10, below size_min=20"):
        certify_kmeans(IRIS[:110], SPECIES[:110], size_min=20)


def test_certify_centers_assigns_at_the_least_feasible_cost():
    centers = IRIS[[0, 1, 100]]
    certificate = certify_kmeans(IRIS, centers=centers, effort=0, **EQUAL_SIZES)
    costs = cdist(IRIS, np.repeat(centers, 50, axis=0), "sqeuclidean")
    assert certificate.objective == pytest.approx(costs[linear_sum_assignment(costs)].sum())
    assert certificate.verify(IRIS) == certificate.lower_bound


def test_certify_centers_counts_columns_in_which_sparse_samples_are_zero():
    X = sparse.csr_array(([1.0, 2.0, 8.0, 9.0], ([0, 1, 2, 3], [0] * 4)), shape=(4, 2**21))
    centers = sparse.csr_array(([1.0, 9.0, 10.0], ([0, 1, 1], [0, 0, 5])), shape=(2, 2**21))
    certificate = certify_kmeans(X, centers=centers, size_min=1, effort=0)
    assert certificate.labels.tolist() == [0, 0, 0, 1]


def test_inactive_limits_keep_the_unconstrained_proof():
    X = make_blobs(3000, centers=[[0, 0], [40, 0], [0, 40]], random_state=0)[0]
    certificate = fit_model(X, size_min=0.2, size_max=0.5).certificate_
    assert (certificate.method, certificate.is_unique) == ("closed-form", True)
    limited, unlimited = fit_model(IRIS, size_min=10).certificate_, fit_model(IRIS).certificate_
    assert limited.objective == pytest.approx(unlimited.objective)
    assert limited.is_optimal and not limited.proof.constraint_kinds


@pytest.mark.parametrize("method", ["batches", "factored"])
def test_methods_without_limits_give_the_unconstrained_bound(method):
    model = fit_model(IRIS, method=method, effort=0.05, **EQUAL_SIZES)
    assert np.bincount(model.labels_).tolist() == [50, 50, 50]
    assert 40.0 < model.certificate_.verify(IRIS) <= 78.852


def test_warm_start_keeps_the_proof_and_follows_changed_limits():
    model = fit_model(IRIS, warm_start=True, **EQUAL_SIZES)
    labels, bound = model.labels_, model.certificate_.lower_bound
    model.set_params(effort=0).fit(IRIS)
    assert_array_equal(model.labels_, labels)
    assert model.certificate_.lower_bound >= bound
    for size_min, size_max in [(45, 55), (None, None), (50, 50)]:
        model.set_params(size_min=size_min, size_max=size_max, effort=0.03).fit(IRIS)
        expected = fit_model(IRIS, size_min=size_min, size_max=size_max, effort=0.03).inertia_
        assert model.inertia_ == pytest.approx(expected)
        assert model.certificate_.verify(IRIS) <= expected
    assert np.bincount(model.set_params(size_min=1 / 3).fit(IRIS[:120]).labels_).min() == 40


def test_path_applies_the_limits_at_every_k():
    path = kmeans_path(IRIS, range(1, 5), size_min=35, n_resamples=2, effort=0.05, random_state=0)
    assert (path.min_cluster_size >= 35).all()
    assert (path.stability[1:] > 0.5).all()
    for model in path.estimator:
        assert (model.size_min, model.certificate_.size_limits) == (35, (35, 150))
        assert model.certificate_.verify(IRIS) == model.certificate_.lower_bound
    with pytest.raises(ValueError, match="n_clusters=5 clusters of at least size_min=35"):
        kmeans_path(IRIS, range(1, 6), size_min=35)


def test_fractional_limits_work_in_a_pipeline_and_a_grid_search():
    model = CertifiedKMeans(size_min=0.2, size_max=0.5, effort=0, random_state=0)
    search = GridSearchCV(
        make_pipeline(StandardScaler(), model),
        {"certifiedkmeans__n_clusters": [2, 4]},
        cv=KFold(3, shuffle=True, random_state=0),
        error_score="raise",
    )
    best = search.fit(IRIS).best_estimator_[-1]
    assert (best.n_clusters, best.certificate_.size_limits) == (4, (30, 75))
    assert np.bincount(best.labels_).min() >= 30


@estimator_checks.parametrize_with_checks(
    [CertifiedKMeans(n_clusters=2, size_min=0.25, size_max=1.0, effort=0.002)],
)
def test_common_checks(estimator, check):
    check(estimator)
