"""SDPCorrelationClustering and certify_correlation, as their users call them."""

import pickle
import tracemalloc
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.base import clone
from sklearn.datasets import make_blobs
from sklearn.exceptions import NotFittedError
from sklearn.metrics import adjusted_rand_score
from sklearn.metrics.pairwise import cosine_similarity
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import (
    check_dataframe_column_names_consistency,
    parametrize_with_checks,
)

from skcertclust import Certificate, CertificateError, SDPCorrelationClustering, certify_correlation
from skcertclust.datasets import make_noisy_correlation
from skcertclust.problems.correlation import neighbors, similarity_validation

make_seeded_model = partial(SDPCorrelationClustering, random_state=0)
make_quick_model = partial(make_seeded_model, effort=0)
make_precomputed_model = partial(make_seeded_model, "precomputed")

FORMATS = ["bsr", "coo", "csc", "csr", "dia", "dok", "lil"]
VOTES = np.array([[0, 2, -3], [2, 0, 1], [-3, 1, 0]])


class Laplacian:
    """A callable affinity with a repr that keeps the names of the common checks constant."""

    def __call__(self, X, Y):
        return np.exp(-cdist(to_dense(X), to_dense(Y)) / 2)

    def __repr__(self):
        return "laplacian"


def compute_sparse_similarities(X, Y):
    """A callable affinity that stores only the pairs that are near."""
    table = cdist(to_dense(X), to_dense(Y))
    return sparse.coo_matrix(np.where(table < 3, 1 - table / 3, 0))


AFFINITIES = ["rbf", "cosine", "nearest_neighbors", Laplacian(), compute_sparse_similarities]


def to_dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X)


def generate_blobs(n_samples=60):
    return make_blobs(n_samples, centers=[[8, 0], [-4, 7], [-4, -7]], random_state=0)


def generate_votes(seed=0, n_samples=12):
    """Integer weights with few ties. A third of the pairs have weight 0."""
    rng = np.random.default_rng(seed)
    upper = np.triu(
        rng.integers(-100, 100, (n_samples, n_samples))
        * (rng.random((n_samples, n_samples)) < 0.67),
        1,
    )
    return (upper + upper.T).astype(float)


def build_pair_matrix(pairs, n_samples):
    return sparse.coo_array(
        (np.ones(len(pairs)), tuple(np.transpose(pairs))), shape=(n_samples, n_samples)
    )


def compute_disagreement(weights, labels):
    is_joined = labels[:, None] == labels
    return np.triu(np.where(is_joined, -weights, weights).clip(0), 1).sum()


def enumerate_partitions(n_samples):
    actual = [[0]]
    for _ in range(n_samples - 1):
        actual = [[*labels, label] for labels in actual for label in range(max(labels) + 2)]
    return np.array(actual)


def compute_reference_neighbors(X, count):
    table = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(table, np.inf)
    graph = np.zeros(table.shape)
    np.put_along_axis(graph, np.argsort(table, axis=1, kind="stable")[:, :count], 1, axis=1)
    return np.maximum(graph, graph.T)


def compute_reference_similarities(model, X):
    if model.affinity == "rbf":
        return np.exp(-model.gamma_ * cdist(X, X, "sqeuclidean"))
    if model.affinity == "nearest_neighbors":
        return compute_reference_neighbors(X, model.n_neighbors)
    return to_dense((cosine_similarity if model.affinity == "cosine" else model.affinity)(X, X))


def predict_reference(model, S):
    totals = (S - model.threshold_) @ np.eye(model.n_clusters_)[model.labels_]
    return np.where(totals.max(axis=1) > 0, totals.argmax(axis=1), -1)


def assert_same_result(model, expected):
    assert_array_equal(model.labels_, expected.labels_)
    assert model.threshold_ == pytest.approx(expected.threshold_, rel=1e-12)
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective, rel=1e-12)


@contextmanager
def assert_peak_memory_below(n_bytes):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < n_bytes
    finally:
        tracemalloc.stop()


# scikit-learn's conventions


def get_expected_failures(estimator):
    is_precomputed = estimator.affinity == "precomputed"
    return {"check_clustering": "It passes rows of features."} if is_precomputed else {}


@parametrize_with_checks(
    [
        SDPCorrelationClustering(),
        SDPCorrelationClustering("precomputed", threshold="mean", effort=0),
        SDPCorrelationClustering("cosine", effort=0),
        SDPCorrelationClustering("nearest_neighbors", effort=0),
        SDPCorrelationClustering(Laplacian(), effort=0),
    ],
    expected_failed_checks=get_expected_failures,
)
def test_common_checks(estimator, check):
    check(estimator)


def test_column_names_are_checked():
    check_dataframe_column_names_consistency("SDPCorrelationClustering", make_quick_model())


def test_pipeline():
    X, y = generate_blobs()
    X *= [1e3, 1]
    pipeline = make_pipeline(StandardScaler(), make_seeded_model())
    assert adjusted_rand_score(y, pipeline.fit_predict(X)) == 1
    assert_array_equal(pipeline.predict(X), pipeline[-1].labels_)
    certificate = pipeline[-1].certificate_
    assert certificate.verify(pipeline[0].transform(X)) == certificate.lower_bound
    with pytest.raises(CertificateError, match="in a Pipeline, those are the transformed data"):
        certificate.verify(X)


def test_pipeline_passes_constraints():
    X, y = generate_blobs()
    groups = np.where(y < 2, "joined", None)
    pipeline = make_pipeline(StandardScaler(), make_quick_model())
    labels = pipeline.fit_predict(X, sdpcorrelationclustering__must_link=groups)
    assert adjusted_rand_score(y < 2, labels) == 1
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline[-1].set_fit_request(must_link=True)
        assert_array_equal(pipeline.fit(X, must_link=groups)[-1].labels_, labels)


def make_grid_search(model, thresholds):
    folds, grid = KFold(3, shuffle=True, random_state=0), {"threshold": thresholds}
    return GridSearchCV(model, grid, scoring="adjusted_rand_score", cv=folds, error_score="raise")


def test_grid_search_on_features():
    search = make_grid_search(make_quick_model(gamma=0.05), [1e-9, 0.3, 0.99]).fit(
        *generate_blobs()
    )
    assert (search.best_params_, search.best_score_) == ({"threshold": 0.3}, 1)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_grid_search_on_a_precomputed_matrix(container):
    S, y = make_noisy_correlation([20, 20, 20], 0.05, random_state=0)
    search = make_grid_search(make_quick_model("precomputed"), [0.01, 0.5, 1.0]).fit(
        container(S.clip(0)), y
    )
    assert (search.best_params_, search.best_score_) == ({"threshold": 0.5}, 1)


@pytest.mark.parametrize("container", [list, np.asarray, pd.Series])
def test_grid_search_gives_each_fold_its_own_constraints(container):
    X, y = generate_blobs()
    groups = container([None if blob == 2 else "joined" for blob in y])
    search = make_grid_search(make_quick_model(gamma=0.05), [1e-9, 0.1])
    assert search.fit(X, y < 2).best_score_ < 0.7
    search.fit(X, y < 2, must_link=groups)
    assert (search.best_params_, search.best_score_) == ({"threshold": 0.1}, 1)


def test_grid_search_refuses_a_matrix_of_constraints():
    with pytest.raises(ValueError, match="Only group ids survive cross-validation"):
        make_grid_search(make_quick_model(), [0.3]).fit(
            *generate_blobs(), cannot_link=build_pair_matrix([(0, 1)], 60)
        )


def test_grid_search_needs_a_named_scorer():
    with pytest.raises(TypeError, match="score"):
        GridSearchCV(make_quick_model(), {"threshold": [0.3]}).fit(*generate_blobs())


@pytest.mark.parametrize("affinity", [*AFFINITIES, "precomputed"])
def test_clone_pickle_and_save(affinity, tmp_path):
    X = generate_votes() if affinity == "precomputed" else generate_blobs()[0]
    constraints = {
        "must_link": build_pair_matrix([(0, 1)], len(X)),
        "cannot_link": build_pair_matrix([(1, 2)], len(X)),
    }
    model = make_quick_model(affinity).fit(X, **constraints)
    model_copy, unpickled = clone(model), pickle.loads(pickle.dumps(model))
    with pytest.raises(NotFittedError):
        model_copy.predict(X)
    assert_same_result(model_copy.fit(X, **constraints), model)
    assert_array_equal(unpickled.predict(X), model.predict(X))
    model.certificate_.save(tmp_path / "proof.npz")
    data = affinity(X, X) if callable(affinity) else X
    for certificate in (unpickled.certificate_, Certificate.load(tmp_path / "proof.npz")):
        assert certificate.verify(data) == model.certificate_.lower_bound


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("affinity", "euclidean"),
        ("affinity", np.eye(2)),
        ("gamma", 0),
        ("gamma", "scale"),
        ("n_neighbors", 0),
        ("n_neighbors", 2.5),
        ("threshold", None),
        ("threshold", "0.5"),
        ("threshold", np.nan),
        ("absent", None),
        ("absent", -np.inf),
        ("method", "batches"),
        ("effort", -1),
    ],
)
def test_fit_rejects_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=f"The '{name}' parameter of SDPCorrelationClustering"):
        SDPCorrelationClustering(**{name: value}).fit(VOTES)


def test_failed_fit_sets_no_attributes():
    X, _ = generate_blobs()
    model, conflict = make_quick_model(), {"must_link": [0] * 60, "cannot_link": [0] * 60}
    with pytest.raises(ValueError, match="rows 0 and 1"):
        model.fit(X, **conflict)
    with pytest.raises(NotFittedError):
        model.predict(X)
    expected = model.fit(X).predict(X)
    with pytest.raises(ValueError, match="rows 0 and 1"):
        model.fit(X[::-1], **conflict)
    assert_array_equal(model.predict(X), expected)


# Affinities


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("container", [np.asarray, sparse.csc_matrix, pd.DataFrame, pl.DataFrame])
def test_affinity_matches_reference_similarities(affinity, container):
    X, y = generate_blobs()
    model = make_seeded_model(affinity, n_neighbors=12).fit(container(X))
    S = compute_reference_similarities(model, X)
    assert adjusted_rand_score(y, model.labels_) > 0.9
    assert model.threshold_ == pytest.approx(S[np.triu_indices(60, 1)].mean())
    assert (model.gamma_ is not None) == (affinity == "rbf")
    certificate = model.certificate_
    assert certificate.objective == pytest.approx(
        compute_disagreement(S - model.threshold_, model.labels_)
    )
    assert certificate.is_optimal
    assert certificate.verify(affinity(X, X) if callable(affinity) else X) > 0


def test_cosine_ignores_norms_and_isolates_zero_rows():
    X = np.array([[1e-200, 0], [1e200, 1e199], [0, 0], [0, 1], [0.1, 3]])
    for container in (np.asarray, sparse.csr_array):
        labels = make_seeded_model("cosine", threshold=0.5).fit_predict(container(X))
        assert_array_equal(labels, [0, 0, 1, 2, 2])


def test_callable_must_return_a_matrix():
    with pytest.raises(ValueError, match=r"affinity\(X, Y\) must return the similarity of each"):
        make_quick_model(lambda x, y: 1.0).fit(VOTES)


def test_float32_kernel_passes_the_symmetry_check():
    X = np.random.default_rng(0).normal(size=(80, 300)).astype(np.float32)
    S = (X / np.float32(300)) @ X.T
    assert (S != S.T).any()
    model = make_quick_model("precomputed", threshold=0.1).fit(S)
    expected = compute_disagreement(S.astype(float) - 0.1, model.labels_)
    assert model.certificate_.objective == pytest.approx(expected, rel=1e-5)


def generate_tied_rows(kind):
    rng = np.random.default_rng(0)
    return {
        "no ties": rng.normal(size=(300, 20)),
        "grid": rng.integers(12, size=(300, 2)),
        "duplicates": rng.integers(2, size=(300, 2)),
        "all equally far": np.eye(300),
        "words": rng.random((300, 40)) < 0.1,
        "far apart": rng.integers(5, size=(300, 20)) + 1e9 * rng.integers(2, size=(300, 1)),
    }[kind].astype(float)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    "kind", ["no ties", "grid", "duplicates", "all equally far", "words", "far apart"]
)
def test_ties_between_neighbors_go_to_the_earlier_row(kind, container):
    X = generate_tied_rows(kind)
    table = cdist(X, X, "sqeuclidean")
    actual, distances = neighbors.find_nearest_rows(container(X), container(X), 5)
    assert_array_equal(actual, np.argsort(table, axis=1, kind="stable")[:, :5])
    assert distances**2 == pytest.approx(np.sort(table, axis=1)[:, :5])
    model = make_quick_model("nearest_neighbors", n_neighbors=4).fit(container(X))
    first = np.sort(np.unique(X, axis=0, return_index=True)[1])
    graph = compute_reference_neighbors(X[first], min(4, len(first) // 4))
    expected = compute_disagreement(graph - model.threshold_, model.labels_[first])
    assert model.certificate_.objective == pytest.approx(expected)


@pytest.mark.parametrize("scale", [1, 1e-200])
def test_nearest_neighbors_are_exact_despite_an_outlier(scale):
    X = scale * np.c_[[0, 10, 1, 11, 1e140]]
    assert_array_equal(neighbors.find_nearest_rows(X, X, 2)[0][:4, 1], [2, 3, 0, 1])
    X[-1] = 1e300
    with pytest.raises(ValueError, match=r"entry of size 1e\+300.*Rescale X"):
        make_quick_model("nearest_neighbors").fit(X)


@pytest.mark.parametrize(("n_samples", "count"), [(1, 0), (2, 1), (7, 1), (40, 10)])
def test_small_data_has_fewer_neighbors(n_samples, count):
    X = generate_blobs(n_samples)[0]
    model = make_quick_model("nearest_neighbors", threshold=0.3).fit(X)
    expected = compute_disagreement(compute_reference_neighbors(X, count) - 0.3, model.labels_)
    assert model.certificate_.objective == pytest.approx(expected)
    assert model.predict(X[:1] + 1e-9) == (0 if count else -1)


@pytest.mark.parametrize("decimals", [8, 0])
def test_nearest_neighbors_forms_no_square_array(decimals):
    X = np.random.default_rng(0).normal(size=(8000, 2)).round(decimals)
    model = make_quick_model("nearest_neighbors", n_neighbors=5)
    model.fit(X[:300]).predict(X[:5])  # so that loading compiled code is not measured
    with assert_peak_memory_below(len(X) ** 2):  # the size of a square Boolean array
        certificate = model.fit(X).certificate_
        assert certificate.verify(X) == certificate.lower_bound
        assert np.mean(model.predict(X) == model.labels_) > 0.8


# Formats of a precomputed matrix


def to_frame(S, ids=None):
    ids = [f"item {row}" for row in range(len(S))] if ids is None else ids
    return pd.DataFrame(S, index=ids, columns=ids)


def shuffle_columns(table):
    return table.sample(frac=1, axis=1, random_state=0)


def keep_random_sides(S):
    is_upper = np.triu(np.random.default_rng(0).random(S.shape) < 0.5, 1)
    return np.where(is_upper | np.tril(~is_upper.T, -1), S, 0)


def split_entries(S):
    """SciPy reads repeated entries as their sum."""
    entries = sparse.csr_array(S[:, ::-1])
    arrays = np.repeat(entries.data / 2, 2), np.repeat(len(S) - 1 - entries.indices, 2)
    return sparse.csr_array((*arrays, 2 * entries.indptr.astype(np.int64)), shape=S.shape)


FORMS = {
    "list": np.ndarray.tolist,
    "int8": lambda S: S.astype(np.int8),
    "float32": lambda S: S.astype(np.float32),
    "object": lambda S: S.astype(object),
    "fortran": np.asfortranarray,
    "upper": np.triu,
    "lower": np.tril,
    "either side": keep_random_sides,
    "sparse upper": lambda S: sparse.coo_array(np.triu(S)),
    "sparse either side": lambda S: sparse.csc_array(keep_random_sides(S)),
    "sparse int8": lambda S: sparse.csr_array(S.astype(np.int8)),
    "sparse halves": split_entries,
    **{f"{name}_array": getattr(sparse, f"{name}_array") for name in FORMATS},
    **{f"{name}_matrix": getattr(sparse, f"{name}_matrix") for name in FORMATS},
    "frame": to_frame,
    "frame without labels": pd.DataFrame,
    "frame without an index": lambda S: to_frame(S).reset_index(drop=True),
    "frame of a triangle": lambda S: to_frame(np.triu(S)),
    "frame, shuffled": lambda S: shuffle_columns(to_frame(S)),
    "frame of numbers, shuffled": lambda S: shuffle_columns(pd.DataFrame(S)),
    "frame as a CSV file gives it": lambda S: shuffle_columns(pd.DataFrame(S)).rename(columns=str),
    "frame of nullable integers": lambda S: to_frame(S).astype("Int64"),
    "polars": pl.DataFrame,
}


@pytest.mark.parametrize("threshold", ["auto", "mean", 12.5, -12.5])
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_precomputed_formats_agree(form, threshold):
    S = generate_votes()
    expected = make_precomputed_model(threshold=threshold).fit(S)
    model = make_precomputed_model(threshold=threshold, absent=0).fit(form(S))
    assert_same_result(model, expected)
    certificate = model.certificate_
    assert certificate.objective == pytest.approx(
        compute_disagreement(S - model.threshold_, model.labels_)
    )
    assert certificate.verify(S) == certificate.verify(form(S))


@pytest.mark.parametrize("container", [np.asarray, sparse.coo_array])
def test_adjacency_matrix_costs_half_the_edits(container):
    adjacency = make_noisy_correlation([8, 8], 0.1, random_state=0)[0] > 0
    model = make_precomputed_model(threshold=0.5).fit(container(adjacency))
    edits = np.triu(adjacency != (model.labels_[:, None] == model.labels_), 1).sum()
    assert model.certificate_.lower_bound == model.certificate_.objective == edits / 2 > 0


@pytest.mark.parametrize("absent", [-40, 0, 10, 30, "unknown"])
@pytest.mark.parametrize("threshold", [10, "mean"])
def test_absent_fills_the_pairs_that_are_not_stored(absent, threshold):
    S = generate_votes()
    model = make_precomputed_model(threshold=threshold, absent=absent).fit(sparse.csr_array(S))
    filled = np.where(S == 0, model.threshold_ if absent == "unknown" else absent, S)
    expected = make_precomputed_model(threshold=threshold).fit(filled)
    assert model.threshold_ == pytest.approx(expected.threshold_)
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective)


@pytest.mark.parametrize("name", ["coo", "csc", "csr"])
def test_stored_zero_is_a_score(name):
    S = sparse.coo_array(([0.9, 0.8, 0.0], ([0, 1, 0], [1, 2, 2])), shape=(3, 3)).asformat(name)
    model = make_precomputed_model(threshold=0.5, absent="unknown")
    assert_array_equal(model.fit_predict(S), [0, 0, 1])
    S.eliminate_zeros()
    assert_array_equal(model.fit_predict(S), [0, 0, 0])


@pytest.mark.parametrize(
    ("S", "absent"),
    [
        (VOTES / 4, 0),
        (np.abs(VOTES), 0),
        (VOTES > 0, 0),
        (np.abs(VOTES) - 9 * np.eye(3), 0),
        (sparse.csr_array(VOTES.clip(0)), "unknown"),
        (sparse.csr_array(VOTES.clip(0)), -0.5),
    ],
)
def test_auto_threshold_rejects_ambiguous_scores(S, absent):
    advice = r"threshold=0 for log-odds, 0\.5 for probabilities.*'mean' for kernels"
    with pytest.raises(ValueError, match=advice):
        make_precomputed_model(absent=absent).fit(S)
    with pytest.raises(ValueError, match=advice):
        certify_correlation(S, [0, 0, 0], absent=absent)


def test_auto_threshold_counts_negative_absent_pairs():
    model = make_precomputed_model(absent=-3).fit(sparse.csr_array(VOTES.clip(0)))
    assert_same_result(model, make_precomputed_model().fit(VOTES))


def replace_entry(S, index, value):
    S = S.astype(float)
    S[index] = value
    return S


@pytest.mark.parametrize(
    ("S", "message"),
    [
        (np.ones((3, 2)), "must be square.*similarity_from_pairs"),
        (sparse.csr_array((2, 3)), "must be square"),
        (
            replace_entry(generate_votes(), ([7, 4], [4, 7]), [1, 2]),
            r"pair \(4, 7\) has two similarities, 2.0 and",
        ),
        (to_frame(VOTES).rename(columns={"item 2": "other"}), "differ at.*'item 2', 'other'"),
        (to_frame(VOTES, list("aab")).iloc[:, ::-1], "a repeated label"),
        (to_frame(replace_entry(VOTES, (1, 2), np.nan)).astype("Int64"), r"pair \(1, 2\) is nan"),
        (to_frame(VOTES).reset_index(), "could not convert string to float: 'item 0'"),
        (np.empty((0, 0)), "0 sample"),
        (VOTES * 5e307, "too large for float64"),
    ],
)
def test_fit_rejects_invalid_matrix(S, message):
    with pytest.raises(ValueError, match=message):
        make_precomputed_model().fit(S)


@pytest.mark.filterwarnings("ignore:X is square and symmetric")
@pytest.mark.parametrize("affinity", [*AFFINITIES, "precomputed"])
@pytest.mark.parametrize("container", [np.array, split_entries, to_frame])
def test_input_is_neither_modified_nor_kept(affinity, container):
    X, new = container(generate_votes() / 100), generate_votes(seed=1) / 100
    new = to_frame(new) if container is to_frame else new
    constraints = {
        "must_link": np.r_[5, 5, [np.nan] * 10],
        "cannot_link": build_pair_matrix([(3, 1)], 12),
    }
    before = pickle.dumps((X, constraints), protocol=4)
    model = make_quick_model(affinity, threshold=0.1).fit(X, **constraints)
    model.predict(X)
    model.certificate_.verify(affinity(to_dense(X), to_dense(X)) if callable(affinity) else X)
    certify_correlation(X, model.labels_, threshold=0.1, effort=0, **constraints)
    X_before, constraints_before = pickle.loads(before)
    for name in ("data", "indices") if sparse.issparse(X) else ():
        assert_array_equal(getattr(X, name), getattr(X_before, name))
    assert_array_equal(to_dense(X), to_dense(X_before))
    for name, given in constraints.items():
        assert_array_equal(to_dense(given), to_dense(constraints_before[name]))
    expected = model.predict(new)
    X *= -1
    model.labels_[:] = 0
    assert_array_equal(model.predict(new), expected)


# Sizes


@pytest.mark.parametrize("affinity", ["rbf", "cosine", Laplacian()])
def test_dense_affinity_refuses_before_it_allocates(affinity):
    X = np.zeros((200_000, 1))
    with (
        assert_peak_memory_below(2e7),
        pytest.raises(ValueError, match="affinity='nearest_neighbors'"),
    ):
        SDPCorrelationClustering(affinity).fit(X)


def test_too_many_neighbors_are_refused_before_the_search():
    X = np.arange(200_000.0)[:, None]
    with assert_peak_memory_below(2e7), pytest.raises(ValueError, match="Lower n_neighbors"):
        SDPCorrelationClustering("nearest_neighbors", n_neighbors=10_000).fit(X)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_too_many_entries_are_refused_before_any_copy(container, monkeypatch):
    monkeypatch.setattr(similarity_validation, "MAX_ENTRIES", 1000)
    S = container(np.ones((1000, 1000)))
    with assert_peak_memory_below(2e5), pytest.raises(ValueError, match="has 1,000,000 entries"):
        make_precomputed_model(threshold=0.5).fit(S)


@pytest.mark.parametrize("method", ["closed-form", "sdp", "cvxpy"])
def test_forced_method_refuses_before_it_allocates(method):
    chain = sparse.diags_array(np.ones(49_999), offsets=1)
    model = make_precomputed_model(threshold=0.5, method=method)
    model.fit(np.zeros((3, 3)))  # so that loading compiled code is not measured
    with assert_peak_memory_below(3e7), pytest.raises(ValueError, match="connect 50,000"):
        model.fit(chain)


def test_cannot_link_group_of_a_billion_pairs_is_not_expanded():
    chain = sparse.diags_array(np.ones(49_999), offsets=1)
    model = make_precomputed_model(threshold=0.5).fit(chain, cannot_link=np.zeros(50_000))
    with assert_peak_memory_below(3e7):  # a second fit, since compilation allocates too
        model.fit(chain, cannot_link=np.zeros(50_000))
    assert model.n_clusters_ == 50_000
    assert model.certificate_.is_optimal


def test_cannot_link_adds_no_pairs_across_components():
    """Two tables without duplicates of their own: each record matches one in the other."""
    triples = sparse.kron(sparse.eye_array(20_000), [[0, 0.9, 0.7], [0, 0, 0], [0, 0, 0]], "csr")
    triples.eliminate_zeros()
    model = make_quick_model("precomputed", threshold=0.5, absent="unknown")
    model.fit(triples, cannot_link=np.tile(["first", "second", "second"], 20_000))
    assert_array_equal(model.labels_, (2 * np.arange(20_000)[:, None] + [0, 0, 1]).ravel())
    assert model.certificate_.verify(triples) == pytest.approx(0.2 * 20_000)


def test_sparse_callable_takes_more_rows_than_a_dense_one():
    def match_ids(X, Y):
        ids = sparse.eye_array(10_000, format="csr")
        return ids[X[:, 0].astype(int)] @ ids[Y[:, 0].astype(int)].T

    y = np.arange(20_000) // 2
    model = make_quick_model(match_ids, threshold=0.5).fit(y[:, None])
    assert_array_equal(model.labels_, y)
    assert_array_equal(model.predict(y[:, None]), y)


# New rows


@pytest.mark.parametrize("affinity", AFFINITIES)
@pytest.mark.parametrize("old_form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("new_form", [np.asarray, sparse.csc_matrix])
def test_predict_from_features(affinity, old_form, new_form):
    X, new = generate_blobs()[0], np.random.default_rng(0).normal(scale=7, size=(100, 2))
    new[0] = 0
    model = make_quick_model(affinity, n_neighbors=6, threshold=0.2, absent=0).fit(old_form(X))
    S = np.array([compute_reference_similarities(model, np.r_[X, [row]])[-1, :-1] for row in new])
    expected = predict_reference(model, S)
    assert len(set(expected)) >= 4
    assert_array_equal(model.predict(new_form(new)), expected)


@pytest.mark.parametrize("kind", ["no ties", "grid", "duplicates", "words"])
def test_predict_links_a_new_row_as_the_graph_would(kind):
    """In high dimensions, a new sample is a neighbor of samples that are not its neighbors."""
    X, new = np.split(generate_tied_rows(kind), [100])
    model = make_quick_model("nearest_neighbors", n_neighbors=3, threshold=0.125).fit(X)
    first = np.sort(np.unique(X, axis=0, return_index=True)[1])
    S = np.full((len(new), len(X)), model.threshold_)  # a duplicate adds no weight
    S[:, first] = [compute_reference_neighbors(np.r_[X[first], [row]], 3)[-1, :-1] for row in new]
    is_equal = cdist(new, X) == 0.0
    expected = np.where(
        is_equal.any(axis=1), model.labels_[is_equal.argmax(axis=1)], predict_reference(model, S)
    )
    assert_array_equal(model.predict(new), expected)
    assert model.predict(new[:1]) == expected[0]


@pytest.mark.parametrize("affinity", ["rbf", "cosine", "nearest_neighbors"])
def test_wide_sparse_rows_agree_with_their_used_columns(affinity):
    """The training data stays sparse internally, while a few new samples are densified."""
    X, new = np.split(generate_blobs(90)[0], [60])
    widen = sparse.eye_array(2, 100_000, k=500, format="csr")
    expected = make_quick_model(affinity, gamma=0.05).fit(X)
    model = make_quick_model(affinity, gamma=0.05).fit(sparse.csr_array(X) @ widen)
    assert_same_result(model, expected)
    for rows in (new, X):
        assert_array_equal(model.predict(sparse.csr_array(rows) @ widen), expected.predict(rows))


@pytest.mark.parametrize("absent", [-40, 0, 10, 30, "unknown"])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array, sparse.coo_matrix])
def test_predict_from_similarities(absent, container):
    rng = np.random.default_rng(0)
    new = 10 * rng.integers(-6, 6, (300, 12)) * (rng.random((300, 12)) < 0.3)
    model = make_precomputed_model(threshold=10, absent=absent).fit(generate_votes())
    fill_value = 0 if container is np.asarray else 10 if absent == "unknown" else absent
    expected = predict_reference(model, np.where(new == 0, fill_value, new))
    assert len(set(expected)) > 2
    assert_array_equal(model.predict(container(new)), expected)


def test_predict_reads_a_stored_zero_as_a_score():
    model = make_precomputed_model(threshold=0.5, absent="unknown").fit(np.ones((2, 2)))
    new = sparse.csr_array(([0.9, 0.0, 0.9], [0, 1, 0], [0, 2, 3, 3]))
    assert_array_equal(model.predict(new), [-1, 0, -1])


@pytest.mark.parametrize("ids", [list("abcdefghijkl"), list(range(20, 32))])
def test_predict_matches_columns_by_label(ids):
    model = make_precomputed_model().fit(to_frame(generate_votes(), ids))
    new = pd.DataFrame(generate_votes(1)[:5], columns=ids)
    assert_array_equal(
        model.predict(shuffle_columns(new)), predict_reference(model, new.to_numpy())
    )
    with pytest.raises(ValueError, match="same distinct labels"):
        model.predict(new.rename(columns={ids[0]: "other"}))


def test_predict_in_several_chunks():
    S = np.kron(np.eye(3), np.ones((100, 100)))
    model, y = make_precomputed_model(threshold=0.5).fit(S), np.arange(15_000) % 3
    new = S.astype(np.float32)[100 * y]
    assert_array_equal(model.predict(new), y)
    new[14_500, 7] = np.nan
    with pytest.raises(ValueError, match=r"pair \(14500, 7\) is nan.*write the threshold"):
        model.predict(new)


def test_predict_uses_the_parameters_of_the_fit():
    X, _ = generate_blobs()
    model = make_quick_model().fit(X)
    model.set_params(affinity="precomputed", gamma=1e3, threshold=0.99)
    assert_array_equal(model.predict(X), model.labels_)


# Components that are proven


def test_proven_marks_the_solved_components():
    noise = make_noisy_correlation([80], 0.5, random_state=0)[0]
    S = sparse.block_diag([sparse.coo_array(VOTES), noise, [[0]], VOTES], format="csr")
    order = np.random.default_rng(0).permutation(87)
    model = make_quick_model("precomputed").fit(S[order][:, order])
    assert not model.certificate_.is_optimal
    assert_array_equal(model.proven_, ((order < 3) | (order >= 83)))


def test_proven_follows_rows_that_must_link_merged():
    noise = make_noisy_correlation([80], 0.5, random_state=0)[0]
    S = sparse.block_diag([sparse.coo_array(VOTES), VOTES, noise])
    model = make_quick_model("precomputed").fit(
        S, must_link=build_pair_matrix([(0, 2), (3, 85)], 86)
    )
    assert_array_equal(model.proven_, np.arange(86) < 3)


# Constraints


@pytest.mark.parametrize("seed", range(24))
def test_constraints_in_both_forms_match_enumeration(seed):
    rng = np.random.default_rng(seed)
    S, threshold = generate_votes(seed, n_samples=7), [0, 20, -20][seed % 3]
    rows, linked_pairs, separated_pairs = rng.permutation(7), np.full(7, None), np.full(7, None)
    linked_pairs[rows[:4]], separated_pairs[rows[[0, 2, 4, 5, 6]]] = list("aabb"), [1, 1, 1, 2, 2]
    links, cannot_link_matrix = rows[[[0, 1], [2, 3]]], rows[[[0, 2], [4, 0], [2, 4], [5, 6]]]
    allowed = [
        labels
        for labels in enumerate_partitions(7)
        if (np.diff(labels[links]) == 0).all() and np.diff(labels[cannot_link_matrix]).all()
    ]
    best = min(compute_disagreement(S - threshold, labels) for labels in allowed)
    S = sparse.csr_array(S) if seed % 2 else S
    for must_link, cannot_link in (
        (linked_pairs, separated_pairs),
        (build_pair_matrix(links, 7), build_pair_matrix(cannot_link_matrix, 7)),
    ):
        model = make_precomputed_model(threshold=threshold, absent=0)
        labels = model.fit_predict(S, must_link=must_link, cannot_link=cannot_link)
        assert any(adjusted_rand_score(labels, a) == 1 for a in allowed if a.max() == labels.max())
        assert model.certificate_.objective == model.certificate_.verify(S) == best


@pytest.mark.parametrize("affinity", AFFINITIES)
def test_constraints_hold_at_zero_effort(affinity):
    X, y = generate_blobs()
    first, second, third = (np.flatnonzero(y == blob) for blob in range(3))
    must_link = build_pair_matrix([(first[0], second[0])], 60)
    cannot_link = np.where(y == 2, 1, np.nan)
    labels = make_quick_model(affinity).fit_predict(X, must_link=must_link, cannot_link=cannot_link)
    assert labels[first[0]] == labels[second[0]]
    assert len(set(labels[third])) == len(third)


GROUPS = {
    "None": ["x", None, "x", None],
    "NaN": np.array([7, np.nan, 7, np.nan]),
    "blank text": ["x", "", "x", ""],
    "text array": np.array(["x", "", "x", ""]),
    "own ids": [0, 1, 0, -1],
    "mixed types": [1, "1", 1, 2.5],
    "tuples": [("a", 1), ("a", 2), ("a", 1), None],
    "nullable": pd.array([2**60, None, 2**60, 2**60 + 1], dtype="Int64"),
    "categories": pd.Series(["x", None, "x", None], dtype="category", index=[3, 5, 7, 9]),
    "dates": pd.to_datetime(["2020-01-01", None, "2020-01-01", None]),
    "polars": pl.Series([2**60, None, 2**60, 2**60 + 1]),
    "sparse": build_pair_matrix([(2, 0)], 4),
    "sparse with a diagonal": sparse.lil_matrix(build_pair_matrix([(0, 2), (2, 0), (1, 1)], 4)),
    "sparse with a stored zero": sparse.csr_array(([1, 0], ([0, 1], [2, 3])), shape=(4, 4)),
    "dense": build_pair_matrix([(0, 2)], 4).toarray() > 0,
    "frame": to_frame(build_pair_matrix([(0, 2)], 4).toarray()).iloc[:, ::-1],
}


@pytest.mark.parametrize("given", GROUPS.values(), ids=GROUPS)
def test_constraint_formats_agree(given):
    model = make_precomputed_model(threshold=0)
    assert_array_equal(model.fit_predict(-np.ones((4, 4)), must_link=given), [0, 1, 0, 2])
    S = np.ones((4, 4))
    S[2], S[:, 2] = 0.5, 0.5
    assert_array_equal(model.fit_predict(S, cannot_link=given), [0, 0, 1, 0])


@pytest.mark.parametrize("given", [[None] * 3, np.full(3, np.nan), sparse.csr_array((3, 3))])
def test_empty_constraints_change_nothing(given):
    model = make_precomputed_model().fit(VOTES, must_link=given, cannot_link=given)
    assert_same_result(model, make_precomputed_model().fit(VOTES))


@pytest.mark.parametrize(
    "must_link", [[None, 4, None, 4, 4], build_pair_matrix([(1, 3), (4, 3)], 5)]
)
@pytest.mark.parametrize(
    "cannot_link", [["a", "a", None, None, "a"], build_pair_matrix([(0, 2), (4, 1)], 5)]
)
def test_contradiction_names_the_rows(must_link, cannot_link):
    with pytest.raises(ValueError, match="rows 1 and 4 are joined by must_link and separated by"):
        make_precomputed_model().fit(
            generate_votes(n_samples=5), must_link=must_link, cannot_link=cannot_link
        )


@pytest.mark.parametrize("name", ["must_link", "cannot_link"])
@pytest.mark.parametrize(
    ("given", "message"),
    [
        ([0, 1], "one group id for each of the 3 rows.*Got 2 values"),
        ([(0, 1)], "sparse matrix.*Got a list of pairs"),
        ({(0, 1)}, "Got a list of pairs"),
        ([(0, 1), (1, 2), (0, 2)], "Got a list of pairs"),
        (list(np.array([(0, 1), (1, 2), (0, 2)])), "Got a list of pairs"),
        (np.array([(0, 1), (1, 2), (0, 2)]), r"Got shape \(3, 2\)"),
        (list(np.eye(3)), "one column of single values"),
        (build_pair_matrix([(0, 1)], 2), r"shape \(3, 3\).*Got shape \(2, 2\)"),
        (sparse.csr_array(VOTES), r"is -3 for the pair \(0, 2\)"),
        (np.full((3, 3), np.nan), r"is nan for the pair \(0, 1\)"),
        ([0, -1, -1], "the id -1.*None or NaN for no group"),
        (np.array([0, -1, -1]), "the id -1"),
        (pd.Series([2**60, None, 2**60 + 1]), "may have lost its last digits"),
    ],
)
def test_fit_rejects_ambiguous_constraint(name, given, message):
    with pytest.raises(ValueError, match=f"^{name} .*{message}"):
        make_precomputed_model().fit(VOTES, **{name: given})


# certify_correlation


@pytest.mark.parametrize(
    "labels",
    [
        [5, 5, -1],
        ["b", "b", "a"],
        [1, 1, "1"],
        [(0, 1), (0, 1), (1, 0)],
        np.array([True, True, False]),
        pd.Series(["b", "b", "a"], dtype="category"),
        pl.Series(["b", "b", "a"]),
    ],
)
def test_certify_takes_any_labels(labels):
    certificate = certify_correlation(VOTES, labels)
    assert certificate.objective == certificate.verify(VOTES) == 1
    assert certificate.labels.tolist() in ([0, 0, 1], [1, 1, 0])


def test_certify_keeps_suboptimal_labels():
    S, labels = generate_votes(), np.arange(12) % 3
    certificate = certify_correlation(sparse.csr_array(S), labels, random_state=0)
    assert_array_equal(certificate.labels, labels)
    assert certificate.objective == compute_disagreement(S, labels)
    assert certificate.verify(S) == make_precomputed_model().fit(S).certificate_.objective
    assert not certificate.is_optimal and not certificate.is_unique
    assert certificate.stop_reason == "suboptimal"


def test_certify_under_constraints():
    assert not certify_correlation(VOTES, [0, 1, 1]).is_optimal
    certificate = certify_correlation(VOTES, [0, 1, 1], cannot_link=["x", "x", None])
    assert certificate.objective == certificate.verify(VOTES) == 2


@pytest.mark.parametrize(
    ("labels", "parameters", "message"),
    [
        ([0, 1], {}, "one value for each of the 3 rows"),
        ([0, None, 1], {}, "labels is missing at row 1"),
        ([0, 0, 1], {"cannot_link": ["x", "x", None]}, "join rows 0 and 1, against cannot_link"),
        ([0, 0, 1], {"must_link": [None, "x", "x"]}, "separate row [12] from its must_link group"),
        ([0, 0, 1], {"threshold": None}, "'threshold' parameter of certify_correlation"),
    ],
)
def test_certify_rejects_invalid_arguments(labels, parameters, message):
    with pytest.raises(ValueError, match=message):
        certify_correlation(VOTES, labels, **parameters)
