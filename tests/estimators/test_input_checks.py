"""Input that is easy to misread gets the intended result, an error or a warning."""

from functools import partial

import igraph
import networkx
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans

from skcertclust import SDPCorrelationClustering, certify_correlation, certify_kmeans

make_precomputed_model = partial(SDPCorrelationClustering, "precomputed", random_state=0)

POINTS = np.c_[[0.0, 1, 10, 11, 20, 21]]
SIGNS = 2 * np.kron(np.eye(3), np.ones((2, 2))) - 1
CERTIFIERS = [partial(certify_kmeans, POINTS, effort=0), partial(certify_correlation, SIGNS)]


@pytest.mark.parametrize("sparse_format", ["csr", "csc", "coo", "bsr"])
@pytest.mark.parametrize("values", [[True, True], np.uint8([200, 57]), np.float32([0.25, 0.75])])
def test_duplicate_entries_are_summed_as_by_toarray(values, sparse_format):
    S = sparse.csr_array((np.tile(values, 2), [1, 1, 2, 2], [0, 2, 4, 4]), shape=(3, 3))
    S = S.asformat(sparse_format)
    model = make_precomputed_model(threshold=0.75, absent=0).fit(S)
    certificate = model.certificate_
    assert certificate.objective == certificate.verify(S) == certificate.verify(S.toarray()) == 0.25
    assert_array_equal(model.predict(S), model.predict(S.toarray()))
    assert S.nnz == 4


def test_float32_duplicates_are_summed_in_float64_as_in_version_1():
    values = np.float32([0.7, 0.2])
    S = sparse.csr_array((values, [1, 1], [0, 2, 2]), shape=(2, 2))
    assert certify_correlation(S, [0, 1], threshold=0).objective == values.sum(dtype=float)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("size", [10, 500])
@pytest.mark.parametrize("sentinel", [-1e9, 1e9])
def test_sentinels_do_not_hide_an_asymmetric_pair(sentinel, size, container):
    S = np.full((size, size), sentinel)
    S[0, 1], S[1, 0] = 5, -4
    with pytest.raises(ValueError, match=r"pair \(0, 1\) has two similarities, 5.0 and -4.0"):
        make_precomputed_model(threshold=0).fit(container(S))


def test_verify_accepts_the_asymmetry_that_version_1_accepted():
    S = np.full((10, 10), -1e9)
    S[0, 1], S[1, 0] = 5, -4
    certificate = certify_correlation((S + S.T) / 2, np.arange(10), threshold=0)
    assert certificate.verify(S) == certificate.lower_bound


def test_rounding_is_accepted_at_a_large_scale():
    S = 1e6 * SIGNS
    S[0, 2], S[0, 3], S[3, 0] = -1e6 - 0.125, -0.125, -0.25
    assert make_precomputed_model(threshold=0).fit(S).n_clusters_ == 3


def test_masked_similarity_is_missing():
    with pytest.raises(ValueError, match=r"masked at the pair \(0, 2\)"):
        make_precomputed_model().fit(np.ma.masked_less(SIGNS, 0))


@pytest.mark.parametrize("certify", CERTIFIERS)
@pytest.mark.parametrize("dtype", [int, float, str, object])
def test_noise_label_is_rejected(certify, dtype):
    for labels in ([0, 0, 1, 1, -1, -1], [0, 0, 0, 0, -1, -1], [-1] * 6):
        with pytest.raises(ValueError, match=r"-1 means noise.*np\.where"):
            certify(np.array(labels).astype(dtype))
    labels = np.array([1, 1, 1, 1, -1, -1]).astype(dtype)
    assert_array_equal(certify(labels).labels, [1, 1, 1, 1, 0, 0])


@pytest.mark.parametrize("certify", CERTIFIERS)
@pytest.mark.parametrize("container", [np.asarray, np.ndarray.tolist, pd.DataFrame, pl.DataFrame])
def test_labels_as_one_column(certify, container):
    assert_array_equal(certify(container(np.c_[[0, 0, 1, 1, 2, 2]])).labels, [0, 0, 1, 1, 2, 2])


@pytest.mark.parametrize("certify", CERTIFIERS)
def test_estimator_as_labels_is_rejected(certify):
    with pytest.raises(ValueError, match=r"KMeans. Pass estimator\.labels_"):
        certify(KMeans(3, random_state=0).fit(POINTS))


@pytest.mark.parametrize("affinity", ["rbf", "cosine", "nearest_neighbors"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_symmetric_features_warn(affinity, container):
    with pytest.warns(UserWarning, match="set affinity='precomputed'") as record:
        SDPCorrelationClustering(affinity, effort=0).fit(container(SIGNS))
    assert record[0].filename == __file__


@pytest.mark.filterwarnings("error")
def test_square_features_do_not_warn():
    X = np.random.default_rng(0).normal(size=(6, 6))
    assert len(SDPCorrelationClustering(effort=0).fit_predict(X)) == 6


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(("dtype", "threshold"), [(int, 1), (float, 0.5), (np.float32, 0.9)])
def test_threshold_equal_to_the_maximum_score_warns(dtype, threshold, container):
    S = container((threshold * SIGNS.clip(0)).astype(dtype))
    with pytest.warns(UserWarning, match=f"No score is above threshold={threshold}"):
        assert_array_equal(make_precomputed_model(threshold=threshold).fit_predict(S), np.arange(6))


@pytest.mark.parametrize("affinity", ["rbf", "precomputed"])
def test_failed_refit_preserves_the_previous_fit(affinity):
    X = pd.DataFrame(SIGNS + np.diag(range(6)), columns=list("abcdef"))
    X = X if affinity == "precomputed" else X.iloc[:, :5]
    model = SDPCorrelationClustering(affinity).fit(X)
    state, expected = vars(model).copy(), model.predict(X)
    with pytest.raises(ValueError, match="must_link"):
        model.fit(-np.tri(3), must_link=[0])
    assert vars(model).keys() == state.keys()
    assert all(vars(model)[name] is value for name, value in state.items())
    assert_array_equal(model.predict(X), expected)


def test_correlation_matrix_with_a_repeated_column_name():
    values = np.random.default_rng(0).normal(size=(30, 2)).repeat(2, axis=1)
    S = pd.DataFrame(values, columns=list("abac")).corr()
    model = make_precomputed_model(threshold=0.7).fit(S)
    assert_array_equal(model.labels_, [0, 0, 1, 1])
    assert_array_equal(model.predict(S), model.labels_)
    assert model.certificate_.verify(S) == 0
    assert certify_correlation(S, model.labels_, threshold=0.7).is_optimal


@pytest.mark.parametrize("library", [networkx, igraph])
def test_graph_object_requires_precomputed_and_a_threshold(library):
    graph = library.Graph([(0, 1), (1, 2)])
    with pytest.raises(ValueError, match="requires affinity='precomputed'"):
        SDPCorrelationClustering().fit(graph)
    with pytest.raises(ValueError, match="'modularity' for the adjacency matrix"):
        certify_correlation(graph, [0, 0, 0])


@pytest.mark.parametrize("container", [np.asarray, list])
def test_condensed_distances_are_rejected(container):
    distances = container(pdist(POINTS))
    for fit in (make_precomputed_model().fit, SDPCorrelationClustering().fit):
        with pytest.raises(ValueError, match=r"-scipy\.spatial\.distance\.squareform\(X\)"):
            fit(distances)
    labels = make_precomputed_model(threshold=-2).fit_predict(-squareform(distances))
    assert_array_equal(labels, [0, 0, 1, 1, 2, 2])
