"""Integers beyond 2**53 in a similarity matrix, and timestamps as samples."""

from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skcertclust import SDPCorrelationClustering, certify_correlation, certify_kmeans

TRIANGLE = np.array([[0, 1, -1], [1, 0, 1], [-1, 1, 0]])


@pytest.mark.parametrize("weight", [2**53 + 3, 2**60 + 129, 2**63 - 1])
@pytest.mark.parametrize("convert", [np.asarray, np.ndarray.tolist, sparse.coo_array, pd.DataFrame])
def test_bound_holds_for_integer_similarities(weight, convert):
    S = convert(weight * TRIANGLE)
    fitted = SDPCorrelationClustering("precomputed", threshold=0).fit(S).certificate_
    for certificate in (fitted, certify_correlation(S, [0, 0, 0], threshold=0)):
        assert weight * (1 - 1e-9) < Fraction(certificate.verify(S)) <= weight


def test_an_unpaid_maximal_integer_leaves_the_bound_exact():
    S = TRIANGLE.copy()
    S[0, 1] = S[1, 0] = np.iinfo(np.int64).max
    assert certify_correlation(S, [0, 0, 0], threshold=0, gap_tol=0).lower_bound == 1.0


def test_a_threshold_that_cancels_rounded_integers_is_rejected():
    with pytest.raises(ValueError, match="not exact in float64"):
        certify_correlation(2**60 + 129 * TRIANGLE, [0, 0, 0], threshold=2.0**60)


@pytest.mark.parametrize("dtype", ["datetime64[ns]", "timedelta64[ns]"])
@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_timestamps_are_read_exactly(dtype, convert):
    X = convert((2**60 + np.array([[0], [129], [10**6]])).astype(dtype))
    assert 8320.0 < certify_kmeans(X, [0, 0, 1]).verify(X) <= 8320.5
