"""The automatic gamma and threshold of the rbf and cosine affinities."""

import numpy as np
import pytest
from sklearn.datasets import load_digits, load_iris, load_wine, make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.preprocessing import scale

from skcertclust import SDPCorrelationClustering


def fit_quickly(X, **parameters):
    return SDPCorrelationClustering(effort=0, random_state=0, **parameters).fit(X)


@pytest.mark.parametrize(
    ("n_samples", "deviations"), [(300, [1, 1]), (40, [1]), (150, [5, 1, 0.2]), (100, [1] * 30)]
)
def test_gaussian_blob_is_one_cluster(n_samples, deviations):
    X = np.random.default_rng(1).normal(size=(n_samples, len(deviations))) * deviations
    model = fit_quickly(X)
    assert model.n_clusters_ == 1
    assert model.certificate_.is_optimal
    assert model.predict(np.r_[X[:1] + 0.1, X[:1] + 1e3]).tolist() == [0, -1]


def test_overlapping_blobs_in_many_dimensions_are_not_one_cluster():
    X, y = make_blobs(400, 16, centers=10, cluster_std=6.0, random_state=0)
    assert adjusted_rand_score(y, fit_quickly(X).labels_) > 0.4


def test_outlier_stays_out_of_the_one_cluster():
    X = np.r_[np.random.default_rng(1).normal(size=(100, 2)), [[1e3, 0]]]
    assert fit_quickly(X).labels_.tolist() == [0] * 100 + [1]


def test_mean_threshold_is_never_replaced():
    X = np.random.default_rng(1).normal(size=(100, 2))
    assert fit_quickly(X, threshold="mean").n_clusters_ > 1


@pytest.mark.parametrize(
    ("X", "expected"),
    [([[0], [1], [10]], [0, 0, 1]), ([[0], [0.1], [10], [10.1]], [0, 0, 1, 1])],
)
def test_handful_of_separated_rows_is_not_one_cluster(X, expected):
    assert fit_quickly(X).labels_.tolist() == expected


def test_rbf_recovers_the_classes_of_iris_and_wine():
    for (X, y), transform, expected in (
        (load_iris(return_X_y=True), np.asarray, 0.685),
        (load_wine(return_X_y=True), scale, 0.805),
    ):
        assert adjusted_rand_score(y, fit_quickly(transform(X)).labels_) > expected


def test_cosine_recovers_the_classes_of_digits():
    X, y = load_digits(return_X_y=True)
    model = fit_quickly(X[:400], affinity="cosine")
    assert adjusted_rand_score(y[:400], model.labels_) > 0.53
    model.certificate_.verify(X[:400])


def test_cosine_separates_many_clusters():
    X, y = make_blobs(200, 20, centers=20, random_state=0)
    assert adjusted_rand_score(y, fit_quickly(X, affinity="cosine").labels_) > 0.85
