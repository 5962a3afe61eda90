"""Features that float64 rounds, under k-means and the affinities that take differences."""

from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import dask.array
import dask.dataframe
import exact_oracle
import input_generators
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcertclust import (
    CertificateError,
    CertifiedKMeans,
    SDPCorrelationClustering,
    certify_correlation,
    certify_kmeans,
)
from skcertclust.certificate.correlation.spec import CorrelationSpec
from skcertclust.problems.correlation.affinity import (
    apply_rbf,
    compute_cosine,
    compute_cross_distances,
)

VALUES = np.array([[0], [100], [127], [129], [156], [256]])
OFFSET = 2**60


def to_dask_array(X, block_type):
    return dask.array.from_array(X, chunks=2).map_blocks(lambda block: block.view(block_type))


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
    "dask memmap": lambda X: to_dask_array(X, np.memmap),
    "dask masked": lambda X: to_dask_array(X, np.ma.MaskedArray),
    "dask sparse": lambda X: dask.array.from_array(X, chunks=2).map_blocks(sparse.csr_matrix),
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


@pytest.mark.parametrize("name", [name for name in FORMATS if not name.startswith("dask")])
def test_kmeans_certifies_the_unrounded_values(name):
    X = FORMATS[name](OFFSET + np.array([[0], [129], [10**6]]))
    certificate = certify_kmeans(X, [0, 0, 1])
    assert certificate.objective == pytest.approx(129**2 / 2)
    assert certificate.verify(X) <= 129**2 / 2


def test_earlier_kmeans_format_versions_verify_on_rounded_timestamps():
    X = OFFSET + np.array([[0], [129], [10**6]])
    certificate, frame = certify_kmeans(X.astype(float), [0, 0, 1]), FORMATS["time zone"](X)
    with pytest.raises(CertificateError):
        certificate.verify(frame)
    statement = replace(certificate.statement, n_features=None)
    assert replace(certificate, statement=statement).verify(frame) == certificate.lower_bound


def test_chunked_kmeans_rejects_values_that_float64_rounds():
    X = OFFSET + VALUES
    rounded = dask.array.from_array(np.c_[X, np.full(len(X), 0.5)], chunks=2)
    certificate = CertifiedKMeans(2).fit(rounded).certificate_
    frame = FORMATS["mixed pandas"](X)
    assert certificate.verify(frame.astype(float)) == certificate.lower_bound
    for data in (frame, FORMATS["mixed polars"](X), frame.astype(object).to_numpy().tolist()):
        with pytest.raises(CertificateError, match="float64 would round"):
            certificate.verify(data)
    with pytest.raises(ValueError, match="float64 would round"):
        CertifiedKMeans(2).fit(dask.array.from_array(np.array(FORMATS["decimals"](X)), chunks=2))


@pytest.mark.parametrize("block_type", [np.memmap, np.ma.MaskedArray])
def test_large_labels_in_dask_blocks_stay_distinct(block_type):
    labels = to_dask_array(OFFSET + np.array([0, 0, 1, 1, 2, 2]), block_type)
    assert certify_kmeans(VALUES, labels).labels.tolist() == [0, 0, 1, 1, 2, 2]


def test_verify_reads_similarities_from_a_dask_dataframe():
    S = pd.DataFrame([[0, 2, -3], [2, 0, 1], [-3, 1, 0]], list("abc"), list("abc"))
    frame = dask.dataframe.from_pandas(S, npartitions=2)
    assert certify_correlation(frame, [0, 0, 1]).verify(frame) == 1.0


@pytest.mark.parametrize("affinity", ["rbf", "cosine"])
def test_version_2_keeps_the_signs_of_pairs_at_the_threshold(affinity):
    X = 0.1 * np.random.default_rng(0).permuted(np.tile(np.arange(12) < 6, (70, 1)), axis=1)
    X, gamma = np.pad(X, ((0, 0), (0, 52))), float(np.log(2.0) / 0.04)
    X = sparse.csr_array(X) if affinity == "cosine" else X
    statement = CorrelationSpec(affinity, gamma, None, None, 0.5, None, None, None)
    actual = replace(statement, rounds_integers=True).compute_similarities(X)[0].toarray()
    expected = compute_cosine(X, X)
    if affinity == "rbf":
        expected = apply_rbf(compute_cross_distances(X, X), gamma)
    assert_array_equal(np.triu(actual, 1), np.triu(expected, 1))
