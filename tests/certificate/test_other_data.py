"""What verify says about data that is not the certified data, and how it matches columns."""

import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs

from skcertclust import CertificateError, CertifiedKMeans, SDPCorrelationClustering, certify_kmeans
from skcertclust.problems.kmeans.original import OriginalKMeansProblem

X, _, CENTERS = make_blobs(3200, 3, centers=4, cluster_std=0.3, random_state=0, return_centers=True)
TABLE = pd.DataFrame(X, columns=["a", "b", "c"])

pytestmark = pytest.mark.filterwarnings("ignore:Number of distinct clusters")


def make_column(*values):
    return np.array(values, dtype=float)[:, None]


@pytest.mark.parametrize("to_input", [np.asarray, da.from_array])
def test_verify_names_the_cause(to_input):
    certificate = CertifiedKMeans(4, effort=0, random_state=0).fit(to_input(X)).certificate_
    for other, message in (
        (X[1:], "certified 3,200 rows, got 3,199"),
        (X[:, 1:], "certified 3 columns, got 2"),
        (X[:, ::-1], "values .* or the order of their rows or columns, differ"),
        (X + 0.1, "values .* or the order of their rows or columns, differ"),
    ):
        with pytest.raises(CertificateError, match=message):
            certificate.verify(to_input(other))


@pytest.mark.parametrize("to_frame", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize(
    "model", [CertifiedKMeans(4, effort=0), SDPCorrelationClustering(gamma=0.1, effort=0)]
)
def test_verify_matches_columns_by_name(model, to_frame):
    def select_columns(names, sources=None):
        return to_frame({a: TABLE[b].to_numpy()[:90] for a, b in zip(names, sources or names)})

    certificate = pickle.loads(pickle.dumps(model.fit(select_columns("abc")).certificate_))
    assert certificate.statement.feature_names == ("a", "b", "c")
    assert certificate.verify(select_columns("cab")) == certificate.verify(X[:90]) > 0.0
    with pytest.raises(CertificateError, match=r"missing \['c'\], unexpected \['d'\]"):
        certificate.verify(select_columns("abd", "abc"))


def test_verify_matches_a_similarity_frame_by_name():
    names, votes = list("abc"), [[0, 2, -3], [2, 0, 1], [-3, 1, 0]]
    S = pd.DataFrame(votes, names, names)
    certificate = SDPCorrelationClustering("precomputed").fit(S).certificate_
    assert certificate.verify(S.loc[list("cab"), list("bca")]) == 1.0


def test_centers_are_matched_by_name():
    centers = TABLE[:4]
    expected = certify_kmeans(X, centers=X[:4], effort=0).objective
    assert certify_kmeans(TABLE, centers=centers[list("cab")], effort=0).objective == expected
    actual, expected = (
        CertifiedKMeans(4, init=init, effort=0).fit(TABLE).cluster_centers_
        for init in (centers[list("cab")], X[:4])
    )
    assert_array_equal(actual, expected)


@pytest.mark.parametrize("columns", ["cab", "bdca", "ba"])
def test_warm_start_keeps_the_cluster_numbers_by_column_name(columns):
    model = CertifiedKMeans(4, init=CENTERS, warm_start=True, effort=0, random_state=0)
    expected = model.fit(TABLE).labels_
    table = TABLE.assign(d=100.0 + (np.arange(3200) < 5))[list(columns)]
    assert np.mean(model.set_params(init="k-means++").fit(table).labels_ == expected) > 0.99


@pytest.mark.parametrize("has_centers", [True, False])
@pytest.mark.parametrize(
    ("k", "certified", "other"),
    [
        (4, (0, 1, 0, 1, 1.7e18), (-500, 900, 0, 1, 1.7e18)),
        (3, (0, 0, 1.7e18), (-500, 0, 1.7e18)),
        (3, (0, 1, 1.7e18, 1.7e18), (0, 1, 1.7e18, 1.7e18 + 1e5)),
    ],
)
def test_a_large_entry_does_not_excuse_a_change_in_others(k, certified, other, has_centers):
    certificate = CertifiedKMeans(k).fit(rows := make_column(*certified)).certificate_
    if not has_centers:
        certificate = certify_kmeans(rows, certificate.labels)
    with pytest.raises(CertificateError, match="does not hold"):
        certificate.verify(make_column(*other))


def test_a_cost_of_zero_allows_for_rounding():
    rows = make_column(0.1, 0.1, 7.0, 7.0, 0.0)
    certificate = CertifiedKMeans(3).fit(rows).certificate_
    assert certificate.verify(rows * (1.0 + 1e-15 * np.arange(5))[:, None]) == 0.0


def test_masked_values_are_refused():
    rows = make_column(1, 2, 10, 11, -9999)
    masked, model = np.ma.masked_equal(rows, -9999), CertifiedKMeans(2).fit(rows)
    for call in (
        lambda: CertifiedKMeans(2).fit(masked),
        lambda: CertifiedKMeans(2).fit(list(masked)),
        lambda: CertifiedKMeans(2).fit(da.from_array(masked, asarray=False)),
        lambda: CertifiedKMeans(2).fit(rows, sample_weight=abs(masked[:, 0])),
        lambda: CertifiedKMeans(2, init=masked[3:]).fit(rows),
        lambda: certify_kmeans(rows, centers=masked[3:]),
        lambda: model.predict(masked),
        lambda: model.certificate_.verify(masked),
    ):
        with pytest.raises((ValueError, CertificateError), match="masked values"):
            call()
    assert CertifiedKMeans(2).fit(np.ma.masked_equal(rows[:4], -9999)).inertia_ == 1.0


def test_a_bound_above_the_objective_is_an_error(monkeypatch):
    certificate = certify_kmeans(rows := make_column(0, 1, 10, 11), [0, 0, 1, 1])
    monkeypatch.setattr(OriginalKMeansProblem, "postsolve_bound", lambda *_: 1.0 + 1e-8)
    for call in (CertifiedKMeans(2).fit, certificate.verify):
        with pytest.raises(CertificateError, match=r"bound 1\.00000001 exceeds the cost 1\.0"):
            call(rows)


def test_negligible_weights_get_no_tolerance_of_the_cost_zero():
    X, weights = np.array([[0.0], [1.0], [5.0]]), np.array([1.0, 1e-100, 1.0])
    certificate = CertifiedKMeans(2).fit(X, sample_weight=weights).certificate_
    assert certificate.objective == pytest.approx(1e-100, rel=1e-9, abs=0.0)
    with pytest.raises(CertificateError, match="objective"):
        certificate.verify(X, weights * [1.0, 3.0, 1.0])


def test_the_trivial_cost_omits_negligible_weights_as_released_files_do():
    X, weights = make_column(0, 2, 1e100), np.array([1.0, 1.0, 1e-100])
    assert CertifiedKMeans(2).fit(X, sample_weight=weights).certificate_.trivial_cost == 2.0
