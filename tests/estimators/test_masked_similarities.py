"""Masked entries are an error on every path of correlation clustering."""

import numpy as np
import pytest

from skcertclust import CertificateError, SDPCorrelationClustering, certify_correlation

GRAPH = np.array([[0, 1, 9], [1, 0, 2], [9, 2, 0]])
MASKED = np.ma.masked_equal(GRAPH, 9)


@pytest.mark.parametrize("threshold", [0.5, "modularity"])
@pytest.mark.parametrize("S", [MASKED, list(MASKED)], ids=["array", "rows"])
def test_masked_similarities_are_rejected(S, threshold):
    model = SDPCorrelationClustering("precomputed", threshold=threshold).fit(GRAPH)
    message = r"masked at the pair \(0, 2\)"
    for call in (model.fit, model.predict):
        with pytest.raises(ValueError, match=message):
            call(S)
    with pytest.raises(ValueError, match=message):
        certify_correlation(S, [0, 0, 1], threshold=threshold)
    with pytest.raises(CertificateError, match=message):
        model.certificate_.verify(S)


@pytest.mark.parametrize("affinity", ["rbf", "cosine", "nearest_neighbors"])
def test_masked_features_are_rejected(affinity):
    model = SDPCorrelationClustering(affinity).fit(GRAPH[:, :2])
    for call in (model.fit, model.predict, model.certificate_.verify):
        with pytest.raises((ValueError, CertificateError), match="masked"):
            call(MASKED[:, :2])


def test_masked_result_of_a_callable_is_rejected():
    model = SDPCorrelationClustering(lambda X, Y: np.ma.masked_greater(X @ Y.T, 4), threshold=1)
    model.fit([[1], [2]])
    for call in (model.fit, model.predict):
        with pytest.raises(ValueError, match=r"affinity\(X, Y\) is masked"):
            call([[1], [3]])


@pytest.mark.parametrize("name", ["must_link", "cannot_link"])
def test_masked_constraint_matrix_is_rejected(name):
    with pytest.raises(ValueError, match=f"{name} is masked"):
        SDPCorrelationClustering("precomputed", threshold=0.5).fit(GRAPH, **{name: MASKED})


def test_masked_diagonal_is_rejected_only_where_it_is_read():
    S = np.ma.masked_equal(GRAPH, 0)
    SDPCorrelationClustering("precomputed", threshold=0.5).fit(S).certificate_.verify(S)
    with pytest.raises(ValueError, match=r"masked at the pair \(0, 0\)"):
        SDPCorrelationClustering("precomputed", threshold="modularity").fit(S)
