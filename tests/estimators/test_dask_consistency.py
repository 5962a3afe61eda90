"""Every pass over a Dask array sees the same rows, whatever the dtypes of its chunks."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray
from chunked_inputs import ChangingSource, concatenate_blocks, set_shard_count
from numpy.testing import assert_array_equal

from skcertclust import CertificateError, CertifiedKMeans, SDPCorrelationClustering, certify_kmeans
from skcertclust.solvers import budget
from skcertclust.solvers.budget import read_clock
from skcertclust.solvers.chunked import dask_config, search, solve

RNG = np.random.default_rng(0)
MIXED_BLOCKS = [np.ones((100, 6), np.int64), 1.0 + 0.01 * RNG.normal(size=(500, 6))]
NORMAL = RNG.normal(size=(120, 6))
CHANGED = r"changed between two passes.*persist\(\)"


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


def fit(X, n_shards=2, sample_weight=None, **parameters):
    model = CertifiedKMeans(**{"n_clusters": 2, "effort": 0.02, "random_state": 0} | parameters)
    with set_shard_count(X, n_shards):
        return model.fit(X, sample_weight=sample_weight)


@pytest.mark.parametrize("n_shards", [1, 3])
@pytest.mark.parametrize("declared", [np.int64, np.float64])
def test_chunks_of_mixed_dtypes_give_the_bound_of_the_float_array(n_shards, declared):
    X, floats = concatenate_blocks(MIXED_BLOCKS, declared), np.vstack(MIXED_BLOCKS)
    actual = fit(X, n_shards).certificate_
    expected = fit(da.from_array(floats, chunks=X.chunks), n_shards).certificate_
    assert 0.0 < actual.lower_bound == expected.lower_bound < actual.objective
    assert actual.verify(X) == actual.verify(floats) == actual.lower_bound


def test_column_blocks_weights_and_labels_of_mixed_dtypes_are_not_truncated():
    columns = [np.ones((120, 1), np.int64), NORMAL.astype(np.float32), NORMAL]
    weights = [np.ones(7, np.int8), np.full(113, 0.5)]
    labels = [np.zeros(50, bool), np.tile([0.0, 0.5], 35)]
    X, floats = concatenate_blocks(columns, float, axis=1), np.hstack(columns)
    lazy_weights, lazy_labels = (concatenate_blocks(blocks, float) for blocks in (weights, labels))
    expected = certify_kmeans(
        floats, np.concatenate(labels), sample_weight=np.concatenate(weights), effort=0
    )
    for samples in (X, floats):
        actual = certify_kmeans(samples, lazy_labels, sample_weight=lazy_weights, effort=0)
        assert actual.objective == pytest.approx(expected.objective, rel=1e-12)
    assert expected.verify(X, lazy_weights) == expected.lower_bound
    model = CertifiedKMeans(2, effort=0).fit(floats)
    assert_array_equal(model.transform(X).compute(), model.transform(floats))


def test_correlation_clustering_reads_chunks_of_mixed_dtypes_as_floats():
    blocks = [np.zeros((2, 1), np.int64), np.array([[0.1], [0.9], [0.95]])]
    model = SDPCorrelationClustering(gamma=10.0, threshold=0.5).fit(
        concatenate_blocks(blocks, float)
    )
    assert model.labels_.tolist() == [0, 0, 0, 1, 1]
    assert model.certificate_.verify(concatenate_blocks(blocks, float)) == 0.0


@pytest.mark.parametrize("change", ["scale", "reorder", "swap columns"])
@pytest.mark.parametrize("is_permanent", [True, False])
def test_a_change_in_any_read_of_a_chunk_fails_the_fit(change, is_permanent):
    """A single changed read is what a lost worker's recomputation gives."""
    changed = {"scale": 3.0 * NORMAL, "reorder": NORMAL[::-1], "swap columns": NORMAL[:, ::-1]}
    fit((source := ChangingSource(NORMAL, NORMAL, ())).to_dask((50, 70)))
    n_passes = source.read_counts[0]
    assert n_passes > 5
    for first in range(1, n_passes):
        reads = range(first, n_passes if is_permanent else first + 1)
        with pytest.raises(ValueError, match=CHANGED):
            fit(ChangingSource(NORMAL, changed[change], reads).to_dask((50, 70)))


def test_weights_or_labels_in_a_new_order_are_refused():
    values, X = np.arange(120) % 3 + 1.0, da.from_array(NORMAL, chunks=(60, -1))
    for samples in (X, NORMAL):
        weights, labels = (
            ChangingSource(values, values[::-1], [1]).to_dask((120,)) for _ in range(2)
        )
        with pytest.raises(ValueError, match=CHANGED):
            fit(samples, sample_weight=weights)
        with pytest.raises(ValueError, match=CHANGED):
            certify_kmeans(samples, labels)


def test_verify_and_warm_start_refuse_a_change_before_the_shards():
    model = fit(da.from_array(NORMAL, chunks=(60, -1)), warm_start=True)
    for action, error in ((model.certificate_.verify, CertificateError), (model.fit, ValueError)):
        action((source := ChangingSource(NORMAL, NORMAL, ())).to_dask((120,)))
        for read in range(1, source.read_counts[0]):
            with pytest.raises(error, match=CHANGED):
                action(ChangingSource(NORMAL, 3.0 * NORMAL, [read]).to_dask((120,)))


def join_tables():
    rng, ids = np.random.default_rng(0), np.arange(600)
    left = pd.DataFrame({"id": ids, "x": 5.0 * (ids % 2) + rng.random(600), "y": rng.random(600)})
    right = pd.DataFrame({"id": ids, "weight": 1.0 + 9.0 * (ids % 2), "label": ids % 2})
    lazy = dd.from_pandas(left, 6).merge(
        dd.from_pandas(right.sample(frac=1, random_state=0), 6), on="id"
    )
    return lazy, left.merge(right, on="id")


@pytest.mark.parametrize("is_persisted", [False, True])
def test_a_join_gives_the_right_values_or_an_error(is_persisted):
    lazy, table = join_tables()
    expected = certify_kmeans(table[["x", "y"]], table.label, sample_weight=table.weight).objective
    with dask.config.set(scheduler="threads"):
        lazy = lazy.persist() if is_persisted else lazy
        X, weights, labels = (
            lazy[columns].to_dask_array(lengths=True) for columns in (["x", "y"], "weight", "label")
        )
        for compute_cost in (
            lambda: fit(X, sample_weight=weights).inertia_,
            lambda: certify_kmeans(X, labels, sample_weight=weights).objective,
        ):
            try:
                assert compute_cost() == pytest.approx(expected, rel=1e-12)
            except ValueError as error:
                assert not is_persisted and "persist()" in str(error)


def test_a_lazy_xarray_gets_a_lazy_fit():
    model = fit(X := xarray.DataArray(NORMAL).chunk(dim_0=50))
    assert isinstance(model.labels_, da.Array)
    assert model.certificate_.verify(X) == model.certificate_.lower_bound
    assert_array_equal(model.predict(X).compute(), model.predict(xarray.DataArray(NORMAL)))


def test_missing_values_of_nullable_columns_get_the_message_for_nan():
    table = pd.DataFrame({"x": [1.0, 2.0, None, 4.0], "y": 1.0}, dtype="Float64")
    with pytest.raises(ValueError, match="NaN or infinity, first in row 2"):
        fit(dd.from_pandas(table, 2).to_dask_array(lengths=True))
    with pytest.raises(ValueError, match="X contains NaN"):
        fit(table.to_numpy(object))


def test_certify_kmeans_takes_the_advice_for_an_oversized_proof():
    with set_shard_count(X := da.from_array(NORMAL), 2):
        certificate = certify_kmeans(X, centers=NORMAL[:2], effort=0.02, store_proof=False)
    assert certificate.lower_bound > 0.0
    with pytest.raises(CertificateError, match="store_proof"):
        certificate.verify(X)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"scheduler": "synchronous"}, 1),
        ({"scheduler": dask.get}, 1),
        ({"scheduler": ThreadPoolExecutor(3)}, 1),
        ({"scheduler": "threads", "num_workers": 5}, 5),
        ({"scheduler": None}, dask.system.CPU_COUNT),
    ],
)
def test_the_task_count_follows_the_scheduler(settings, expected):
    with dask.config.set(settings):
        assert dask_config.count_concurrent_tasks() == expected


def test_shards_that_end_after_the_deadline_are_kept(monkeypatch):
    finished_shards = []

    def record_shard(*arguments):
        finished_shards.append(arguments)
        return search.extract_centers(*arguments)

    monkeypatch.setattr(solve, "extract_centers", record_shard)
    monkeypatch.setattr(
        budget, "read_clock", lambda: read_clock() + 1e3 * (len(finished_shards) == 4)
    )
    certificate = fit(da.from_array(NORMAL), n_shards=4, time_limit=500).certificate_
    assert all(proof.method != "inspection" for proof in certificate.proof.proofs)


QUERY_PLANNING_SCRIPT = """
import dask, dask.array as da, numpy as np
from skcertclust import CertifiedKMeans

rows = np.random.default_rng(0).normal(size=(120, 6))
X, weights = da.from_array(rows, chunks=(50, 4)), np.arange(120) % 3
with dask.config.set({"array.chunk-size": 24_000}):
    model = CertifiedKMeans(2, effort=0.02).fit(X, sample_weight=weights)
assert "_array_expr" in type(X).__module__ and len(model.certificate_.proof.proofs) == 2
assert model.certificate_.verify(X, weights) == model.certificate_.verify(rows, weights) > 0.0
assert (model.labels_.compute() == model.transform(X).compute().argmin(axis=1)).all()
"""


def test_a_fit_works_with_query_planning():
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    subprocess.run([sys.executable, "-c", QUERY_PLANNING_SCRIPT], env=environment, check=True)
