"""Features that float64 rounds, under the affinities that take differences."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import dask.array
import exact_oracle
import input_generators
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcertclust import CertificateError, SDPCorrelationClustering

VALUES = np.array([[0], [100], [127], [129], [156], [256]])
OFFSET = 2**60

FORMATS = {
    "int64": np.asarray,
    "uint64": lambda X: X.astype(np.uint64) + np.uint64(2**63),
    "list": np.ndarray.tolist,
    "long integers": lambda X: X.astype(object) + 2**90,
    "decimals": lambda X: [[Decimal(value)] for value in X[:, 0].tolist()],
    "text": lambda X: X.astype(str),
    "datetimes": lambda X: X.astype("M8[ns]"),
    "list of datetimes": lambda X: [list(row) for row in X.astype("M8[ns]")],
    "time zone": lambda X: pd.DataFrame({"time": pd.to_datetime(X[:, 0], utc=True)}),
    "mixed pandas": lambda X: pd.DataFrame({"time": X[:, 0], "constant": 0.5}),
    "mixed polars": lambda X: pl.DataFrame({"time": X[:, 0], "constant": 0.5}),
    "dask": lambda X: dask.array.from_array(X, chunks=2),
    "sparse": sparse.coo_array,
    "sparse pandas": lambda X: pd.DataFrame({"time": pd.arrays.SparseArray(X[:, 0])}),
}
if np.finfo(np.longdouble).nmant >= 63:
    FORMATS["longdouble"] = lambda X: X.astype(np.longdouble)
    FORMATS["longdouble pandas"] = lambda X: pd.DataFrame(X.astype(np.longdouble))


@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
def test_rbf_gives_the_result_without_the_offset(convert):
    X = convert(OFFSET + VALUES)
    model, expected = (
        SDPCorrelationClustering(gamma=1e-3, threshold=0.5).fit(rows) for rows in (X, VALUES)
    )
    assert model.labels_.tolist() == [0, 1, 2, 2, 3, 4]
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective, rel=1e-12)
    assert model.certificate_.verify(X) == pytest.approx(expected.certificate_.lower_bound)
    assert model.proven_.all()
    assert_allclose(model.disagreements_.toarray(), expected.disagreements_.toarray())
    assert_array_equal(model.predict(convert(OFFSET + VALUES + 3)), expected.predict(VALUES + 3))


@pytest.mark.parametrize("form", ["dense", "held sparse"])
@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_default_parameters_give_the_result_without_the_offset(affinity, form):
    rng = np.random.default_rng(0)
    values = 40 * rng.integers(3, size=(200, 1)) + rng.integers(8, size=(200, 2))
    new_values = rng.integers(90, size=(30, 2))
    with input_generators.patch_size_limits(form):
        model, expected = (
            SDPCorrelationClustering(affinity, n_neighbors=4, effort=0, random_state=0).fit(rows)
            for rows in (OFFSET + values, values)
        )
        model.certificate_.verify(OFFSET + values)
        assert_array_equal(model.predict(OFFSET + new_values), expected.predict(new_values))
        assert_array_equal(model.predict([[2.0**60] * 2]), expected.predict([[0, 0]]))
    assert_array_equal(model.labels_, expected.labels_)
    assert model.gamma_ == pytest.approx(expected.gamma_)
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective)


def test_rbf_is_accurate_where_no_offset_makes_the_rows_exact():
    X = np.r_[OFFSET + VALUES[1:5], -OFFSET + np.array([[100], [120], [140]]), [[1]]]
    certificate = SDPCorrelationClustering(gamma=1e-3, threshold=0.5).fit(X).certificate_
    weights = exact_oracle.compute_rbf(X, 1e-3) - Fraction(1, 2)
    optimum = exact_oracle.enumerate_correlation_costs(weights).find_optimum().cost
    assert certificate.objective == pytest.approx(float(optimum), rel=1e-12)
    assert 0.9999 * optimum < certificate.verify(X) <= optimum


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_earlier_format_versions_verify_on_rounded_features(affinity):
    X = OFFSET + VALUES
    model = SDPCorrelationClustering(affinity, gamma=1e-3, threshold=0.5).fit(X.astype(float))
    with pytest.raises(CertificateError):
        model.certificate_.verify(X)
    statement = replace(model.certificate_.statement, rounds_integers=True)
    replace(model.certificate_, statement=statement).verify(X)


def test_integers_beyond_two_floats_are_rejected():
    with pytest.raises(ValueError, match=r"the limit is 2\*\*106"):
        SDPCorrelationClustering().fit(VALUES.astype(object) + 3**100)


@pytest.mark.parametrize("affinity", ["rbf", "nearest_neighbors"])
def test_verify_matches_columns_by_name(affinity):
    X = pd.DataFrame({"time": OFFSET + VALUES[:, 0], "size": np.arange(6.0)})
    certificate = SDPCorrelationClustering(affinity).fit(X).certificate_
    assert certificate.verify(X[["size", "time"]]) == certificate.lower_bound
    with pytest.raises(CertificateError, match="column names"):
        certificate.verify(X.rename(columns={"size": "length"}))


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="np.longdouble is float64 here.")
@pytest.mark.parametrize("to_input", [np.asarray, sparse.csr_array, pd.DataFrame])
def test_similarities_that_float64_would_round_are_refused(to_input):
    S = np.array([[0, 2, -3], [2, 0, 1], [-3, 1, 0]], dtype=np.longdouble)
    model = SDPCorrelationClustering("precomputed", threshold=0)
    assert model.fit(to_input(S)).certificate_.objective == 1.0
    with pytest.raises(ValueError, match=r"longdouble.*astype\(float\)"):
        model.fit(to_input(S / 7))
