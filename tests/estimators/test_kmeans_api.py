"""CertifiedKMeans and certify_kmeans, through their public API."""

import copy
import inspect
import pickle
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from skcertclust import CertificateError, CertifiedKMeans, certify_kmeans
from skcertclust.problems import distances, unique_rows

IRIS, SPECIES = load_iris(return_X_y=True)
IRIS_OPTIMUM = 78.85144142614601
LINE = np.array([[0.0], [1.0], [10.0], [11.0]])

# Small integers, which every dtype holds exactly, with zeros and repeated rows.
COUNTS = np.random.default_rng(0).poisson(1.0, size=(40, 3)).astype(float)


def fit(X, n_clusters=3, sample_weight=None, **parameters):
    model = CertifiedKMeans(n_clusters, **{"random_state": 0, **parameters})
    return model.fit(X, sample_weight=sample_weight)


def make_model_with_centers(centers):
    model = fit(np.zeros((1, centers.shape[1])), 1)
    model.cluster_centers_ = centers
    return model


def compute_exact_distances(X, centers):
    differences = (np.subtract(X, center, dtype=np.float64) for center in centers)
    return np.column_stack([np.hypot.reduce(np.abs(rows), axis=1) for rows in differences])


def to_read_only(X):
    X = X.copy()
    for array in (X.data, X.indices, X.indptr) if sparse.issparse(X) else (X,):
        array.flags.writeable = False
    return X


def to_noncanonical_csr(X):
    """Each entry stored as two halves, zeros too, in descending order of column."""
    n_samples, n_features = X.shape
    indices = np.tile(np.arange(n_features, dtype=np.int32)[::-1], 2 * n_samples)
    indptr = 2 * n_features * np.arange(n_samples + 1, dtype=np.int32)
    return sparse.csr_array((np.tile(X[:, ::-1] / 2, 2).ravel(), indices, indptr), shape=X.shape)


def to_int64_csr(X):
    X = sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


FORMS = {
    "list": np.ndarray.tolist,
    **{name: lambda X, name=name: X.astype(name) for name in ("f4", "f2", "i8", "u1", ">f8", "O")},
    "fortran": np.asfortranarray,
    "strided": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "read-only": to_read_only,
    "negative zeros": lambda X: np.where(X == 0, -0.0, X),
    "pandas": pd.DataFrame,
    "nullable": lambda X: pd.DataFrame(X).astype("Int64"),
    "polars": pl.DataFrame,
    **{
        name: getattr(sparse, name)
        for layout in ("csr", "csc", "coo", "lil", "dok", "bsr", "dia")
        for name in (f"{layout}_array", f"{layout}_matrix")
    },
    "float32 csr": lambda X: sparse.csr_array(X, dtype=np.float32),
    "read-only csr": lambda X: to_read_only(sparse.csr_array(X)),
    "untidy csr": lambda X: to_read_only(to_noncanonical_csr(X)),
    "int64 csr": to_int64_csr,
}


@pytest.fixture(scope="module")
def iris_model():
    return fit(IRIS)


@pytest.fixture(scope="module")
def counts_model():
    return fit(COUNTS)


# scikit-learn's conventions


@estimator_checks.parametrize_with_checks([CertifiedKMeans(n_clusters=2, effort=0.002)])
def test_common_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize(
    "name",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_additional_estimator_checks(name):
    getattr(estimator_checks, name)("CertifiedKMeans", CertifiedKMeans(n_clusters=2, effort=0))


def test_has_the_parameters_and_members_of_kmeans(iris_model):
    assert KMeans().get_params().items() <= CertifiedKMeans().get_params().items()
    reference = KMeans(3).fit(IRIS)
    assert {name for name in dir(reference) if name[0] != "_"} <= set(dir(iris_model))
    for name in ("fit", "predict", "transform", "score", "fit_predict", "fit_transform"):
        actual, expected = (inspect.signature(getattr(m, name)) for m in (iris_model, reference))
        added = {"params", "must_link", "cannot_link"}
        assert [each for each in actual.parameters if each not in added] == [*expected.parameters]


def test_pipeline_certifies_the_transformed_data():
    frame = load_iris(as_frame=True).data
    pipeline = make_pipeline(StandardScaler(), CertifiedKMeans(2, random_state=0))
    table = pipeline.set_output(transform="pandas").fit_transform(frame)
    assert list(table.columns) == ["certifiedkmeans0", "certifiedkmeans1"]
    assert_array_equal(table.to_numpy().argmin(axis=1), pipeline.predict(frame))
    certificate = pipeline[-1].certificate_
    assert certificate.verify(pipeline[:-1].transform(frame)) == certificate.lower_bound
    with pytest.raises(CertificateError, match="Pipeline"):
        certificate.verify(frame)


def test_grid_search_in_two_processes():
    X, y = make_blobs(60, centers=[[0, 0], [20, 0], [0, 20]], random_state=0)
    search = GridSearchCV(
        CertifiedKMeans(effort=0, random_state=0),
        {"n_clusters": [2, 3, 5]},
        scoring="adjusted_rand_score",
        cv=KFold(2),
        n_jobs=2,
        error_score="raise",
    ).fit(X, y)
    assert (search.best_params_, search.best_score_) == ({"n_clusters": 3}, 1.0)
    assert search.best_estimator_.certificate_.is_unique


def test_clone_is_unfitted_and_fits_identically(iris_model):
    model_copy = clone(iris_model)
    with pytest.raises(NotFittedError):
        model_copy.predict(IRIS)
    assert_array_equal(model_copy.fit(IRIS).cluster_centers_, iris_model.cluster_centers_)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_predicts_and_verifies(iris_model, duplicate):
    model_copy = duplicate(iris_model)
    assert_array_equal(model_copy.predict(IRIS), iris_model.labels_)
    assert model_copy.certificate_.verify(IRIS) == iris_model.certificate_.lower_bound
    assert not model_copy.certificate_.labels.flags.writeable


def test_attributes_agree(iris_model):
    model, table = iris_model, compute_exact_distances(IRIS, iris_model.cluster_centers_)
    assert type(model.inertia_) is float
    assert model.inertia_ == model.certificate_.objective == -model.score(IRIS)
    assert model.inertia_ == pytest.approx((table.min(axis=1) ** 2).sum(), rel=1e-13)
    for labels in (model.predict(IRIS), model.certificate_.labels, table.argmin(axis=1)):
        assert_array_equal(model.labels_, labels)
    assert model.cluster_centers_.tolist() == sorted(model.cluster_centers_.tolist())
    assert (model.labels_.dtype, model.n_features_in_) == (np.int32, 4)


def test_certificate_is_independent_of_the_attributes():
    model = fit(LINE, 2)
    model.labels_[:], model.cluster_centers_[:] = 0, 7.0
    assert model.certificate_.verify(LINE) == pytest.approx(1.0)


def test_sample_weight_applies_to_every_method():
    model, weights = CertifiedKMeans(2), [1, 3, 1, 0]
    assert_allclose(model.fit_transform(LINE, sample_weight=weights)[0], [0.75, 10.0])
    assert model.score(LINE, sample_weight=[0, 0, 0, 2]) == -2.0
    assert model.fit_predict(LINE, sample_weight=[1, 1, 0, 0]).tolist() == [0, 1, 1, 1]
    assert model.fit(LINE, sample_weight=3).inertia_ == 3.0


# KMeans' parameters


@pytest.mark.parametrize(
    "parameters",
    [
        {"init": "random", "n_init": 2},
        {"init": IRIS[:3]},
        {"init": IRIS[:3].tolist()},
        {"init": pd.DataFrame(IRIS[:3])},
        {"init": sparse.csr_array(IRIS[:3])},
        {"init": np.full((3, 4), 1e300)},
        {"n_init": np.int64(3), "n_clusters": np.int8(3)},
        {"max_iter": 1},
        {"tol": 0},
        {"tol": 1e6},
        {"copy_x": False},
        {"algorithm": "elkan"},
        {"random_state": np.random.RandomState(0)},
        {"random_state": None},
        {"n_jobs": -1},
    ],
    ids=lambda parameters: "-".join(parameters),
)
def test_every_init_reaches_the_optimum(parameters):
    model = fit(to_read_only(IRIS), **parameters)
    assert model.inertia_ == pytest.approx(IRIS_OPTIMUM, rel=1e-12)
    assert model.certificate_.is_optimal
    assert 1 <= model.n_iter_ <= model.max_iter


def test_parameters_control_the_initial_search():
    def count_iterations(**parameters):
        return fit(IRIS, init=IRIS[:3], effort=0, **parameters).n_iter_

    assert count_iterations() == KMeans(3, init=IRIS[:3]).fit(IRIS).n_iter_ > 2
    assert (count_iterations(max_iter=2), count_iterations(tol=1e6)) == (2, 1)


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1], [1, 0, 2]])
def test_centers_are_numbered_like_an_array_init(iris_model, order):
    centers = iris_model.cluster_centers_[order]
    assert_allclose(fit(IRIS, init=centers + 0.1).cluster_centers_, centers)


def test_callable_init_receives_unscaled_samples():
    seen = []

    def init_from_samples(X, n_clusters, random_state):
        seen.extend(X.ravel())
        return X[random_state.permutation(len(X))[:n_clusters]]

    assert fit(LINE + 1000.0, 2, init=init_from_samples, n_init=1).inertia_ == 1.0
    assert sorted(seen) == [1000.0, 1001.0, 1010.0, 1011.0]


# Bad input


@pytest.mark.parametrize(
    ("name", "value"),
    [
        (name, value)
        for name, values in {
            "n_clusters": [0, 2.0, "2", None],
            "init": ["kmeans", 3, None],
            "n_init": [0, 1.5, "many"],
            "max_iter": [0, None],
            "tol": [-1, np.nan, np.inf],
            "copy_x": ["yes"],
            "algorithm": ["full", ["lloyd"]],
            "method": ["cycles", None],
            "gap_tol": [-0.1, 2, np.nan, "tight"],
            "effort": [-1, np.nan, "high", None],
            "time_limit": [-1, np.nan, "1s"],
            "n_jobs": [0, 1.5],
            "verbose": [-1, "yes"],
            "random_state": [-1, 2**32, 0.5, np.random.default_rng(0)],
        }.items()
        for value in values
    ],
)
def test_fit_rejects_invalid_parameter(name, value):
    with pytest.raises(ValueError, match=f"'{name}' parameter of CertifiedKMeans"):
        CertifiedKMeans(2).set_params(**{name: value}).fit(LINE)
    if name in inspect.signature(certify_kmeans).parameters:
        with pytest.raises(ValueError, match=f"'{name}' parameter of certify_kmeans"):
            certify_kmeans(LINE, [0, 0, 1, 1], **{name: value})


@pytest.mark.parametrize(
    ("X", "weights", "message"),
    [
        ([[0.0], [np.nan], [1.0]], None, "contains NaN"),
        (sparse.dok_array([[0.0], [np.nan], [1.0]]), None, "contains NaN"),
        ([[0.0], [np.inf], [1.0]], None, "contains infinity"),
        (np.empty((0, 2)), None, "0 sample"),
        (np.empty((3, 0)), None, "0 feature"),
        ([0.0, 1.0, 2.0], None, "Expected 2D"),
        ([["a"], ["b"]], None, "could not convert"),
        ([[0.0]], None, "n_samples=1 should be >= n_clusters=2"),
        (LINE * 1e160, None, "too large for float64"),
        (LINE, [1, 1, 1, -1], "Negative values"),
        (LINE, -1.0, "Negative values"),
        (LINE, [1, 1, 1, np.nan], "contains NaN"),
        (LINE, [1, 1, 1, np.inf], "contains infinity"),
        (LINE, [0, 0, 0, 0], "non-zero"),
        (LINE, [1, 1], "shape"),
        (LINE, np.ones((4, 1)), "shape"),
    ],
)
def test_fit_rejects_invalid_data(X, weights, message):
    with pytest.raises(ValueError, match=message):
        fit(X, 2, weights)
    with pytest.raises(ValueError, match=message):
        certify_kmeans(X, centers=[[0.0], [1.0]], sample_weight=weights)


@pytest.mark.parametrize("wrap", [lambda init: init, lambda init: lambda *_, **__: init])
@pytest.mark.parametrize(
    ("init", "message"),
    [
        (np.zeros((3, 1)), "number of clusters"),
        (np.zeros((2, 2)), "number of features"),
        ([[0.0], [np.nan]], "contains NaN"),
    ],
)
def test_fit_rejects_invalid_init(wrap, init, message):
    with pytest.raises(ValueError, match=message):
        fit(LINE, 2, init=wrap(init))


@pytest.mark.parametrize("method", ["predict", "transform", "score"])
def test_predict_checks_the_shape_of_replaced_centers(method):
    model = fit(IRIS, 1)
    model.cluster_centers_ = np.zeros((2, 3))
    with pytest.raises(ValueError, match="cluster_centers_ has shape"):
        getattr(model, method)(IRIS)


@pytest.mark.parametrize(
    ("method", "shape"),
    [
        ("cvxpy", (2000, 2)),
        ("sdp", (20_000, 2)),
        ("prices", (100, 3000)),
        ("factored", (9, 20_000)),
    ],
)
def test_a_forced_method_refuses_before_it_allocates(method, shape):
    X = np.random.default_rng(0).normal(size=shape)
    fit(LINE, 2)  # loading the kernels allocates too
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"method='{method}'.*method='auto'"):
            fit(X, method=method)
        with pytest.raises(ValueError, match=f"method='{method}'.*method='auto'"):
            certify_kmeans(X, np.arange(len(X)) % 3, method=method)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * X.nbytes + 1e6


# Input formats


@pytest.mark.parametrize("form", FORMS)
def test_input_formats_agree(counts_model, form):
    X = FORMS[form](COUNTS)
    model, expected = fit(X), counts_model
    assert_array_equal(model.labels_, expected.labels_)
    assert_array_equal(model.predict(X), expected.labels_)
    assert_allclose(model.cluster_centers_, expected.cluster_centers_, rtol=1e-7)
    assert_allclose(model.transform(X), expected.transform(COUNTS), rtol=1e-6)
    assert model.inertia_ == pytest.approx(expected.inertia_, rel=1e-12)
    assert model.certificate_.lower_bound == expected.certificate_.lower_bound
    assert model.certificate_.verify(COUNTS) == expected.certificate_.verify(X)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, to_noncanonical_csr])
def test_no_input_is_modified(form):
    X, weights, centers = form(COUNTS + 1000.0), np.arange(40.0), COUNTS[:3] + 1000.0
    labels = np.arange(40) % 3 + 5
    arrays = [X.data, X.indices, X.indptr] if sparse.issparse(X) else [X]
    arrays += [weights, centers, labels]
    before = copy.deepcopy(arrays)
    model = fit(X, 3, weights, init=centers, copy_x=False)
    model.predict(X), model.transform(X), model.score(X, sample_weight=weights)
    model.certificate_.verify(X, weights)
    certify_kmeans(X, labels, sample_weight=weights, effort=0)
    certify_kmeans(X, centers=centers, sample_weight=weights, effort=0)
    for array, original in zip(arrays, before):
        assert_array_equal(array, original)
        assert array.flags.writeable


def test_read_only_rows_need_no_second_compilation():
    for X in (COUNTS, to_read_only(COUNTS)):
        fit(X, effort=0).predict(X)
    for kernel in (distances._assign_dense_rows, unique_rows._hash_dense_rows):
        dtypes = [signature[0].dtype for signature in kernel.signatures]
        assert len(dtypes) == len(set(dtypes))


def test_large_sparse_data_agrees_with_its_dense_form():
    rng = np.random.default_rng(0)
    X = sparse.csr_array(rng.poisson(0.004, size=(300, 15_000)), dtype=np.float64)
    model, dense_model = fit(X, effort=0), fit(X.toarray(), effort=0)
    assert_array_equal(model.labels_, dense_model.labels_)
    assert_array_equal(model.labels_, model.predict(X))
    assert_array_equal(model.cluster_centers_, dense_model.cluster_centers_)
    assert model.inertia_ == pytest.approx(dense_model.inertia_, rel=1e-12)
    assert model.certificate_.verify(X) == dense_model.certificate_.lower_bound


# With effort=0 and many clusters, any change to the random start would show in the result.
@pytest.mark.parametrize(("n_clusters", "effort"), [(3, "auto"), (9, 0)])
class TestCanonicalRows:
    def test_row_order_does_not_matter(self, n_clusters, effort):
        order = np.random.default_rng(0).permutation(len(IRIS))
        model, shuffled = (fit(X, n_clusters, effort=effort) for X in (IRIS, IRIS[order]))
        assert_array_equal(shuffled.cluster_centers_, model.cluster_centers_)
        assert_array_equal(shuffled.labels_, model.labels_[order])
        assert shuffled.certificate_.lower_bound == model.certificate_.lower_bound

    def test_weights_are_repetition(self, n_clusters, effort):
        weights = np.random.default_rng(0).integers(0, 4, len(IRIS))
        weighted = fit(IRIS, n_clusters, weights, effort=effort)
        repeated = fit(IRIS.repeat(weights, axis=0), n_clusters, effort=effort)
        assert_array_equal(weighted.cluster_centers_, repeated.cluster_centers_)
        assert_array_equal(weighted.labels_, repeated.predict(IRIS))
        assert weighted.inertia_ == pytest.approx(repeated.inertia_, rel=1e-13)
        bounds = [model.certificate_.lower_bound for model in (weighted, repeated)]
        assert bounds[0] == pytest.approx(bounds[1], rel=1e-12)


def test_too_few_weighted_rows_warn_at_the_call():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(1\)") as caught:
        model = fit(LINE, 2, [0, 0, 1, 0])
    assert caught[0].filename == __file__
    assert (model.cluster_centers_.tolist(), model.inertia_) == ([[10.0], [10.0]], 0.0)


def test_float32_centers_are_upcast_only_if_needed():
    assert fit(IRIS.astype(np.float32)).cluster_centers_.dtype == np.float32
    model = fit((LINE + 2.0**23).astype(np.float32), 2)
    assert (model.cluster_centers_ - 2.0**23).tolist() == [[0.5], [10.5]]


# predict and transform


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [3, 70])  # by differences, and by products
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        *[(np.float64, 1.0, offset) for offset in (0.0, 1e4, 1e9, 1e14)],
        *[(np.float64, scale, 0.0) for scale in (1e-200, 1e-9, 1e200)],
        *[(np.float32, 1.0, offset) for offset in (0.0, 1e3, 1e6)],
        *[(np.float32, scale, 0.0) for scale in (1e-30, 1e-9, 1e30)],
    ],
)
def test_predict_and_transform_match_exact_distances(form, n_features, dtype, scale, offset):
    rng = np.random.default_rng(0)
    centers = rng.normal(size=(20, n_features))
    first, second = centers[rng.integers(20, size=(2, 200))]
    noise = rng.normal(size=first.shape)
    near_ties = (first + second) / 2 + 1e-9 * noise
    X = np.vstack([centers, first + 1e-6 * noise, noise * (noise > 1), 1e3 * noise, near_ties])
    X, centers = ((scale * rows + offset).astype(dtype) for rows in (X, centers))
    model, expected = make_model_with_centers(centers), compute_exact_distances(X, centers)

    table = model.transform(form(X))
    assert table.dtype == dtype
    assert_allclose(table, expected, rtol=1e-12 if dtype == np.float64 else 1e-7)
    labels = model.predict(form(X))
    assert_allclose(expected[np.arange(len(X)), labels], expected.min(axis=1), rtol=1e-14)
    assert_array_equal(labels, distances.find_nearest_centers(form(X), centers)[0])


@pytest.mark.parametrize("form", [sparse.csr_array, to_noncanonical_csr])
@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
@pytest.mark.parametrize("offset", [0.0, 1e9])
def test_predict_on_few_wide_sparse_rows_matches_differences(form, scale, offset):
    X = np.zeros((60, 2000))
    X[:, :6] = scale * (np.random.default_rng(0).integers(3, size=(60, 6)) + offset)
    X[-1], centers = 0.0, X[:10].copy()
    model = make_model_with_centers(centers)
    for rows in (X, X[-1:]):
        expected = distances.find_nearest_centers(form(rows), centers)[0]
        assert_array_equal(model.predict(form(rows)), expected)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array, to_noncanonical_csr])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_ties_go_to_the_first_center(form, dtype):
    rng = np.random.default_rng(0)
    X, centers = (rng.integers(2, size=(n, 30)).astype(dtype) for n in (10_000, 21))
    sq_distances = X @ (1 - centers.T) + (1 - X) @ centers.T  # integers, so exact
    model = make_model_with_centers(centers)
    assert_array_equal(model.predict(form(X)), sq_distances.argmin(axis=1))
    assert_allclose(model.transform(form(X)), np.sqrt(sq_distances), rtol=1e-7)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("n_features", [1, 70])
@pytest.mark.parametrize("far_centers", [[], [1e300]])
def test_extreme_sample_or_center_affects_no_other_distance(form, n_features, far_centers):
    X = np.outer([*np.linspace(-5, 25, 800), 9e299, -1e200], np.ones(n_features))
    centers = np.outer([*range(20), *far_centers], np.ones(n_features))
    model, expected = make_model_with_centers(centers), compute_exact_distances(X, centers)
    assert_allclose(model.transform(form(X)), expected, rtol=1e-12)
    assert_array_equal(model.predict(form(X)), expected.argmin(axis=1))


# certify_kmeans


@pytest.mark.parametrize(
    "labels",
    [
        [-1, -1, 1, 1],
        [0.5, 0.5, 2.5, 2.5],
        [False, False, True, True],
        ["a", "a", "b", "b"],
        [1, 1, "1", "1"],
        [(0, 1), (0, 1), (1, 0), (1, 0)],
        [frozenset("a"), frozenset("a"), frozenset("b"), frozenset("b")],
        [2**70, 2**70, 2**70 + 1, 2**70 + 1],
        np.array([b"a", b"a", b"b", b"b"]),
        np.array(["2020", "2020", "2021", "2021"], dtype="datetime64[Y]"),
        pd.Series(["a", "a", "b", "b"], index=[1, 2, 5, 7]),
        pd.Categorical(["a", "a", "b", "b"], categories=["a", "unused", "b"]),
        pl.Series(["a", "a", "b", "b"]),
    ],
)
def test_certify_accepts_labels_of_any_type(labels):
    certificate = certify_kmeans(LINE, labels)
    assert certificate.labels.tolist() == [0, 0, 1, 1]
    assert (certificate.objective, certificate.is_unique) == (1.0, True)
    assert certificate.verify(LINE) == pytest.approx(1.0)


def test_certify_keeps_the_given_labels():
    certificate = certify_kmeans(IRIS, SPECIES, random_state=0)
    assert_array_equal(certificate.labels, SPECIES)
    assert certificate.objective == pytest.approx(89.2974, rel=1e-12)
    assert (1 - 1e-4) * IRIS_OPTIMUM <= certificate.verify(IRIS) <= IRIS_OPTIMUM
    assert (certificate.stop_reason, certificate.is_optimal) == ("suboptimal", False)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize(
    ("centers", "labels", "objective", "optimum"),
    [
        ([10.5, 0.5], [1, 1, 0, 0], 1.0, 1.0),
        ([0.0, 12.0], [0, 0, 1, 1], 6.0, 1.0),
        ([5.5, 5.5], [0, 0, 0, 0], 101.0, 1.0),
        ([0.5, 10.5, 1e300], [0, 0, 1, 1], 1.0, 0.5),
        ([1e-130], [0, 0, 0, 0], 222.0, 101.0),
    ],
)
def test_certify_keeps_the_given_centers(form, centers, labels, objective, optimum):
    certificate = certify_kmeans(form(LINE), centers=np.c_[centers])
    assert (certificate.labels.tolist(), certificate.objective) == (labels, objective)
    assert (1 - 1e-4) * optimum <= certificate.verify(LINE) <= optimum
    assert certificate.is_optimal == (objective == optimum)


def test_certify_accepts_kmeans_labels_or_centers():
    weights = np.arange(len(IRIS)) % 3
    model = KMeans(3, n_init=10, tol=0, random_state=0).fit(IRIS, sample_weight=weights)
    for given in ({"labels": model.labels_}, {"centers": model.cluster_centers_}):
        certificate = certify_kmeans(IRIS, sample_weight=weights, random_state=0, **given)
        assert certificate.objective == pytest.approx(model.inertia_, rel=1e-12)
        assert certificate.is_optimal
        assert certificate.verify(IRIS, weights) == certificate.lower_bound


def test_equal_rows_in_different_clusters_are_not_the_unique_optimum():
    certificate = certify_kmeans([[0.0], [0.0], [10.0], [11.0]], [0, 1, 1, 1])
    assert certificate.objective == pytest.approx(74.0)
    assert certificate.lower_bound <= 0.5
    assert not certificate.is_unique


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({}, "either labels or centers"),
        ({"labels": [0, 0, 1, 1], "centers": [[0.0]]}, "not both"),
        ({"labels": [0, 1]}, "each of the 4 rows"),
        ({"labels": [0, 0, None, 1]}, "missing at row 2"),
        ({"labels": [0.0, np.nan, 1.0, 1.0]}, "missing at row 1"),
        ({"labels": [[0, 1], [0, 1], [1, 0], [1, 0]]}, "single values"),
        ({"centers": [[0.0, 1.0]]}, "number of features"),
        ({"centers": [[np.nan]]}, "contains NaN"),
        ({"centers": [[1e200]]}, "overflows float64"),
    ],
)
def test_certify_rejects_invalid_clustering(given, message):
    with pytest.raises(ValueError, match=message):
        certify_kmeans(LINE, **given)


@pytest.mark.parametrize(
    ("scale", "weight"),
    [
        (1e-170, 1e100),
        (1e-160, 1.0),
        (1e-170, 1.0),
        (1e-320, 1.0),
        (1e-150, 1e-30),
        (1e-100, 1e308),
        (1e140, 1e-320),
    ],
)
@pytest.mark.parametrize("other_column", [0.0, 1.0, 1e300])
def test_certify_detects_suboptimal_labels_at_any_scale(scale, weight, other_column):
    X = np.c_[scale * np.array([0.0, 2.0, 20.0, 22.0]), np.full(4, other_column)]
    unit = Fraction(scale) ** 2 * Fraction(weight)
    by_labels = certify_kmeans(X, [0, 1, 0, 1], sample_weight=weight)
    by_centers = certify_kmeans(X, centers=X[:2], sample_weight=weight)
    to_centers = int(((np.array([0, 2, 20, 22]) - 2 * by_centers.labels) ** 2).sum())
    for certificate, cost in ((by_labels, 400), (by_centers, to_centers)):
        assert not certificate.is_optimal
        assert certificate.objective == pytest.approx(float(cost * unit), rel=1e-12, abs=5e-324)
        assert certificate.verify(X, weight) <= 4 * unit


def test_outlier_of_small_weight_counts():
    X, weights = np.c_[[0.0, 1.0, 3.0, 1e200]], [1.0, 1.0, 1.0, 1e-100]
    certificate = certify_kmeans(X, [0, 0, 1, 1], sample_weight=weights)
    assert certificate.objective == pytest.approx(1e300)
    assert certificate.verify(X, weights) <= 14 / 3
