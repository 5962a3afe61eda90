"""k-means with must_link and cannot_link, alone and with size limits."""

from dataclasses import replace
from itertools import combinations

import dask.array as da
import exact_oracle
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcertclust import (
    Certificate,
    CertificateError,
    CertifiedKMeans,
    SDPCorrelationClustering,
    certify_kmeans,
    kmeans_path,
    links_from_pairs,
)
from skcertclust.solvers.kmeans.assignment import exact_feasibility

LINE = np.array([[0.0], [1.0], [10.0], [11.0]])


def link_rows(pairs, n_samples):
    return links_from_pairs(*np.reshape(pairs, (-1, 2)).T, np.arange(n_samples))


def draw_links(labels, n_pairs, rng):
    """Must-link and cannot-link pairs that ``labels`` satisfy."""
    pairs = np.array([rng.choice(len(labels), 2, replace=False) for _ in range(n_pairs)])
    is_joined = np.equal(*labels[pairs.T])
    return pairs[is_joined], pairs[~is_joined]


def fit_with_pairs(model, X, must_link, cannot_link, **params):
    links = {"must_link": link_rows(must_link, X.shape[0])}
    model.fit(X, cannot_link=link_rows(cannot_link, X.shape[0]), **links, **params)
    assert np.equal(*model.labels_[must_link.T]).all()
    assert np.not_equal(*model.labels_[cannot_link.T]).all()
    return model


@pytest.mark.parametrize(
    ("X", "links", "expected"),
    [
        (LINE, {"cannot_link": [0, 0, None, None]}, 182 / 3),
        (LINE, {"must_link": [None, "a", "a", None]}, 182 / 3),
        (LINE, {"must_link": link_rows([1, 2], 4)}, 182 / 3),
        (np.array([[0.0], [0.0], [5.0]]), {"cannot_link": link_rows([0, 1], 3)}, 12.5),
    ],
)
def test_known_optima(X, links, expected, tmp_path):
    model = CertifiedKMeans(2).fit(X, **links)
    assert model.inertia_ == pytest.approx(expected)
    assert model.certificate_.is_optimal
    assert f"under {next(iter(links))}" in repr(model.certificate_)
    model.certificate_.save(tmp_path / "saved")
    assert Certificate.load(tmp_path / "saved").verify(X) == pytest.approx(expected)


@pytest.mark.parametrize("method", ["auto", "sdp", "prices", "batches"])
@pytest.mark.parametrize("seed", range(4))
def test_bounds_agree_with_enumeration(method, seed):
    rng = np.random.default_rng(seed)
    X, pairs = rng.normal(size=(9, 2)), draw_links(np.arange(9) % 3, 6, rng)
    limits = (2, 4) if seed % 2 else None
    costs = exact_oracle.enumerate_kmeans_costs(X, 3, None, *(p.tolist() for p in pairs), limits)
    model = CertifiedKMeans(3, method=method, effort=0.1, random_state=0)
    model.set_params(**dict(zip(("size_min", "size_max"), limits or ())))
    certificate = fit_with_pairs(model, X, *pairs).certificate_
    expected = costs.find_optimum().cost
    assert certificate.lower_bound <= expected
    if method in ("auto", "sdp"):
        assert certificate.lower_bound == pytest.approx(float(expected), rel=2e-4)


@pytest.mark.parametrize("offset", [0.0, 1e9])
@pytest.mark.parametrize("scale", [1e-120, 1.0, 1e120])
def test_merged_groups_on_badly_scaled_data(offset, scale):
    rng = np.random.default_rng(0)
    X, weights = scale * (rng.normal(size=(7, 2)) + offset), 10.0 ** rng.integers(-9, 9, 7)
    costs = exact_oracle.enumerate_kmeans_costs(X, 2, weights, [(0, 1), (1, 2), (3, 4)])
    model = CertifiedKMeans(2).fit(X, None, weights, must_link=[0, 0, 0, 1, 1, None, None])
    expected = costs.find_optimum().cost
    assert 0.9999 * expected <= model.certificate_.lower_bound <= expected


def test_tampered_links_are_rejected():
    X, species = load_iris(return_X_y=True)
    pairs = draw_links(species, 60, np.random.default_rng(0))
    certificate = fit_with_pairs(CertifiedKMeans(3, random_state=0), X, *pairs).certificate_
    assert certificate.is_optimal and certificate.verify(X) > 80.0
    spec, labels = certificate.statement, certificate.labels
    joined = np.flatnonzero(labels == 0)[None, :2]
    for changes in (
        {"must_link": None},
        {"cannot_link_pairs": None},
        {"must_link": np.zeros(150, dtype=int)},
        {"cannot_link_pairs": np.vstack([spec.cannot_link_pairs, joined])},
        {"presolve": replace(spec.presolve, point_of_sample=spec.presolve.point_of_sample // 2)},
    ):
        with pytest.raises(CertificateError):
            replace(certificate, statement=replace(spec, **changes)).verify(X)


@pytest.mark.parametrize("form", ["groups", "pairs"])
def test_a_clique_above_n_clusters_is_named(form):
    X = pd.DataFrame(np.arange(60.0), [f"s{i}" for i in range(60)])
    clique, path = [3, 20, 41], [(i, i + 1) for i in range(41, 59)]
    cannot_link = link_rows([*combinations(clique, 2), *path], 60)
    if form == "groups":
        cannot_link = np.where(np.isin(np.arange(60), clique), 0.0, np.nan)
    with pytest.raises(ValueError, match="3, 20 and 41"):
        CertifiedKMeans(2).fit(X.to_numpy(), cannot_link=cannot_link)
    cannot_link = sparse.csr_array(cannot_link) if form == "pairs" else cannot_link
    with pytest.raises(ValueError, match="ids 's3', 's20' and 's41'"):
        CertifiedKMeans(2).fit(X, cannot_link=cannot_link)


def test_contradictions_are_named():
    ids, X = list("abcdefg"), np.arange(7.0)[:, None]
    cycle = links_from_pairs(list("abcde"), list("bcdea"), ids)
    with pytest.raises(ValueError, match="'a', 'b', 'c', 'd' and 'e'"):
        CertifiedKMeans(2).fit(X, cannot_link=cycle)
    with pytest.raises(ValueError, match="'a' and 'b' are joined by must_link"):
        CertifiedKMeans(3).fit(
            X, must_link=links_from_pairs(["a", "c"], ["c", "b"], ids), cannot_link=cycle
        )
    with pytest.raises(ValueError, match="rows 0, 1 and 2 would exceed size_max=2"):
        CertifiedKMeans(4, size_max=2).fit(X, must_link=[0, 0, 0, 1, 2, 3, 4])
    with pytest.raises(ValueError, match="id 'a', whose sample_weight is 0"):
        CertifiedKMeans(3).fit(X, None, np.arange(7), cannot_link=cycle)
    with pytest.raises(ValueError, match="n_clusters=1"):
        CertifiedKMeans(1).fit(X, cannot_link=cycle)


def test_a_failed_search_is_not_called_infeasible(monkeypatch):
    X, groups = np.arange(9.0)[:, None], [0, 0, 0, 1, 1, 1, 2, 2, 3]
    model = CertifiedKMeans(3, size_min=3, size_max=3)
    links = {"must_link": groups, "cannot_link": link_rows([6, 8], 9)}
    with pytest.raises(ValueError, match="are infeasible"):
        model.fit(X, **links)
    monkeypatch.setattr(exact_feasibility, "_MAX_NONZEROS", 0)
    with pytest.raises(ValueError, match="has not proved that there is none"):
        model.fit(X, **links)


@pytest.mark.parametrize(("k", "size_max"), [(2, None), (3, None), (3, 200), (40, None), (40, 15)])
@pytest.mark.parametrize("n_pairs", [100, 900])
def test_links_that_contradict_the_geometry_hold(k, size_max, n_pairs):
    rng = np.random.default_rng(k)
    X, pairs = rng.normal(size=(600, 2)), draw_links(np.arange(600) % k, n_pairs, rng)
    model = CertifiedKMeans(k, size_max=size_max, effort=0, random_state=0)
    assert np.bincount(fit_with_pairs(model, X, *pairs).labels_).max() <= (size_max or 600)


def test_teams_with_one_member_of_each_group():
    X, groups = np.random.default_rng(0).normal(size=(240, 2)), np.arange(240) // 8
    model = CertifiedKMeans(8, size_max=30, effort=0.02, random_state=0).fit(X, cannot_link=groups)
    assert (np.sort(model.labels_.reshape(30, 8)) == np.arange(8)).all()
    costs = cdist(X, model.cluster_centers_, "sqeuclidean").reshape(30, 8, 8)
    expected = sum(block[linear_sum_assignment(block)].sum() for block in costs)
    assert model.inertia_ <= 1.01 * expected


def test_a_slow_descent_leaves_work_for_the_bound():
    X, groups = np.random.default_rng(0).gamma(2.0, size=(6000, 4)), np.arange(6000) // 4
    X[:4000] += 5.0
    model = CertifiedKMeans(10, size_max=0.11, effort=0.25, random_state=0)
    assert model.fit(X, cannot_link=groups).certificate_.gap < 0.9


def test_a_tuple_applies_every_constraint():
    X, first, second = np.arange(6.0)[:, None], [0, 0, 1, 1, 2, 2], pd.Series([0, 1, 1, 2, 2, 0])
    labels = CertifiedKMeans(3).fit_predict(X, cannot_link=(first, second, link_rows([0, 2], 6)))
    assert (labels != np.roll(labels, 1)).all() and labels[0] != labels[2]
    must_link = (np.array([0, 0, 1, 2, 3, 4]), None, link_rows([1, 5], 6))
    labels = CertifiedKMeans(3).fit_predict(X, must_link=must_link)
    assert labels[0] == labels[1] == labels[5]
    model = SDPCorrelationClustering("precomputed", threshold=0.0)
    labels = model.fit(
        np.ones((6, 6)), must_link=link_rows([0, 2], 6), cannot_link=(first, second)
    ).labels_
    assert (labels != np.roll(labels, 1)).all() and labels[0] == labels[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((["a"], ["z"], ["a", "b"]), "'z' is in a pair, but not in ids"),
        ((["a"], ["a"], ["a", "b"]), "both 'a'"),
        ((["a"], ["b"], {"a", "b"}), "in order"),
        ((["a"], ["b"], ["a", "b", "a"]), "repeated"),
    ],
)
def test_links_from_pairs_rejects_ambiguous_ids(arguments, message):
    with pytest.raises(ValueError, match=message):
        links_from_pairs(*arguments)


def test_no_pairs_give_the_unconstrained_optimum():
    links = links_from_pairs([], [], range(4))
    assert CertifiedKMeans(2).fit(LINE, must_link=links, cannot_link=links).inertia_ == 1.0


@pytest.mark.parametrize("is_routed", [False, True])
def test_group_ids_follow_their_rows_through_a_search(is_routed):
    X, groups = np.arange(24.0)[:, None] ** 2, np.arange(24) // 2
    folds, outcomes = KFold(3, shuffle=True, random_state=0), []

    def score_fold(pipeline, X_test, y=None):
        fold_groups = groups[~np.isin(X, X_test).ravel()]
        outcomes.append(len(set(zip(fold_groups, pipeline[-1].labels_, strict=True))) == 16)
        return 0.0

    with config_context(enable_metadata_routing=is_routed):
        model = CertifiedKMeans(2, effort=0)
        model = model.set_fit_request(cannot_link=True) if is_routed else model
        pipeline = make_pipeline(StandardScaler(), model)
        grid = {"certifiedkmeans__n_clusters": [2, 3]}
        search = GridSearchCV(pipeline, grid, scoring=score_fold, cv=folds, error_score="raise")
        search.fit(X, **{"cannot_link" if is_routed else "certifiedkmeans__cannot_link": groups})
    assert outcomes == [True] * 6


def test_a_series_is_matched_to_the_index():
    X = pd.DataFrame(LINE, list("abcd"))
    labels = CertifiedKMeans(2).fit_predict(
        X, cannot_link=pd.Series([None, 0, None, 0], list("cadb"))
    )
    assert labels[0] != labels[1]


def test_certify_and_path_take_links():
    links = {"cannot_link": [0, 0, None, None]}
    with pytest.raises(ValueError, match="rows 0 and 1, against cannot_link"):
        certify_kmeans(LINE, [0, 0, 1, 1], **links)
    assert certify_kmeans(LINE, [0, 1, 0, 1], **links).best_objective == pytest.approx(182 / 3)
    assert certify_kmeans(LINE, centers=[[0.0], [10.0]], **links).objective == 82.0
    path = kmeans_path(LINE, [2, 3], must_link=[None, None, 0, 0], random_state=0, **links)
    assert path.inertia == pytest.approx([182 / 3, 0.5])
    assert path.lower_bound == pytest.approx(path.inertia)
    with pytest.raises(ValueError, match="n_clusters=1"):
        kmeans_path(LINE, [1, 2], **links)


def test_a_warm_start_keeps_the_cost_and_obeys_new_links():
    rng = np.random.default_rng(0)
    X, pairs = rng.normal(size=(200, 2)), draw_links(np.arange(200) % 4, 250, rng)
    model = CertifiedKMeans(4, effort=0.02, warm_start=True, random_state=0).fit(X)
    cost = fit_with_pairs(model, X, *pairs).inertia_
    assert fit_with_pairs(model.set_params(effort=0), X, *pairs).inertia_ <= cost


def test_fewer_groups_than_clusters_leave_one_empty():
    with pytest.warns(match="distinct clusters"):
        model = CertifiedKMeans(3).fit(LINE, must_link=[0, 1, 1, 0])
    assert model.inertia_ == pytest.approx(101.0) and model.certificate_.verify(LINE) > 100.9


def test_a_dask_array_is_refused():
    with pytest.raises(ValueError, match=r"\['must_link'\] need X in memory"):
        CertifiedKMeans(2).fit(da.from_array(LINE), must_link=[0, 0, 1, 1])


def test_links_for_reordered_rows_are_refused():
    X = pd.DataFrame(LINE, list("abcd"))
    links = links_from_pairs(["a"], ["b"], X.index)
    with pytest.raises(ValueError, match="labels of X in another order"):
        CertifiedKMeans(2).fit(X.loc[list("acbd")], cannot_link=links)


@pytest.mark.parametrize(
    ("k", "group_size", "shape"), [(40, 2, "skewed"), (20, 5, "ties"), (40, 5, "equal")]
)
def test_feasible_links_and_limits_on_degenerate_data(k, group_size, shape):
    X = np.random.default_rng(0).lognormal(0.0, 2.0, (1000, 1))
    X[: {"skewed": 0, "ties": 500, "equal": 1000}[shape]] = 1.0
    groups = np.arange(1000) // group_size
    model = CertifiedKMeans(k, size_min=0.4 / k, size_max=1.2 / k, effort=0, random_state=0)
    labels = model.fit_predict(X, cannot_link=groups)
    assert len(set(zip(groups, labels, strict=True))) == 1000
    assert np.bincount(labels).max() <= 1200 // k
    assert model.inertia_ <= 0.9 * certify_kmeans(X, np.arange(1000) % k, effort=0).objective


def test_the_scatter_of_groups_leaves_a_margin_for_other_machines():
    X = np.tile([[-1.1], [1.1]], (500, 1))
    certificate = CertifiedKMeans(1).fit(X, must_link=np.arange(1000) // 2).certificate_
    original = certificate.statement.build_problem(X, None)
    assert original.postsolve_bound(0.0, 1.0) > (1 + 1000 * 2.0**-53) * certificate.lower_bound
