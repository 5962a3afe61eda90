"""cannot_link by source, init_labels, and the margins of singletons."""

from dataclasses import replace
from itertools import combinations

import exact_oracle
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.optimize import linear_sum_assignment
from sklearn.preprocessing import scale

from skcertclust import (
    CertificateError,
    SDPCorrelationClustering,
    links_from_pairs,
    similarity_from_pairs,
)


def make_model(**parameters):
    model = SDPCorrelationClustering("precomputed", threshold=0.5, random_state=0)
    return model.set_params(**parameters)


def draw_candidates(n_records, n_sources, rng, n_candidates=6):
    """Random scores between records of different sources, and the source of each record."""
    sources = np.arange(n_records * n_sources) // n_records
    left, right = rng.integers(len(sources), size=(2, n_candidates * len(sources)))
    left, right = np.unique(np.c_[left, right][sources[left] < sources[right]], axis=0).T
    return sparse.csr_array((rng.random(len(left)), (left, right)), (len(sources),) * 2), sources


def test_two_tables_are_matched_one_to_one():
    S, ids = similarity_from_pairs(["a", "a", "b"], ["x", "y", "x"], [0.9, 0.8, 0.85])
    model = make_model().fit(S, cannot_link=[0, 0, 1, 1])
    assert [set(ids[list(each)]) for each in model.communities_] == [{"a", "y"}, {"b", "x"}]
    assert model.certificate_.is_optimal


@pytest.mark.parametrize("digits", [1, 15])
@pytest.mark.parametrize("unit", [1e-200, 1.0, 1e200])
def test_two_sources_agree_with_an_assignment_solver(digits, unit):
    S, sources = draw_candidates(400, 2, np.random.default_rng(0))
    S.data = unit * S.data.round(digits)
    model = make_model(threshold=0.5 * unit, effort=0).fit(S, cannot_link=sources)
    gains = (S.toarray()[:400, 400:] - 0.5 * unit).clip(0.0)
    expected = gains.sum() - gains[linear_sum_assignment(gains, maximize=True)].sum()
    assert model.certificate_.objective == pytest.approx(expected, rel=1e-9, abs=0)
    assert model.certificate_.verify(S) == pytest.approx(expected, rel=1e-9, abs=0)
    assert model.proven_.all()


def test_decisions_and_sources_together_stay_optimal():
    S, sources = draw_candidates(600, 2, np.random.default_rng(0))
    model, ids = make_model().fit(S, cannot_link=sources), np.arange(1200)
    matches = np.array([sorted(each) for each in model.communities_ if len(each) == 2])
    rejected, confirmed = matches[:20], np.c_[matches[20:30, 0], matches[30:40, 1]]
    cannot_link = sources, links_from_pairs(*rejected.T, ids)
    model.fit(S, must_link=links_from_pairs(*confirmed.T, ids), cannot_link=cannot_link)
    assert (
        np.not_equal(*model.labels_[rejected.T]).all()
        and np.equal(*model.labels_[confirmed.T]).all()
    )
    assert len(set(zip(model.labels_, sources, strict=True))) == 1200
    assert model.certificate_.is_optimal and model.certificate_.verify(S) > 0.0


def test_tampered_duals_are_rejected():
    S, sources = draw_candidates(100, 2, np.random.default_rng(0))
    certificate = make_model().fit(S, cannot_link=sources).certificate_
    spec, duals = certificate.statement, certificate.statement.group_duals
    for changes in (
        {"group_duals": 2.0 * duals},
        {"group_duals": duals * 1e308},
        {"group_duals": duals[:-1]},
        {"dual_pairs": spec.dual_pairs + np.int64(200)},
        {"cannot_link": None},
        {"cannot_link": np.where(sources, 0, -1)},
    ):
        with pytest.raises(CertificateError):
            replace(certificate, statement=replace(spec, **changes)).verify(S)


@pytest.mark.usefixtures("relaxed_groups")
@pytest.mark.parametrize("seed", range(8))
def test_any_duals_give_a_valid_bound(seed):
    rng, sources = np.random.default_rng(seed), np.array([0, 1, 2, 0, 1, 2, 0, -1])
    S = np.triu(rng.normal(0.7, size=(8, 8)) * 10.0 ** rng.integers(-6 * (seed % 2), 1, (8, 8)), 1)
    pairs = [(i, j) for i, j in combinations(range(7), 2) if sources[i] == sources[j]]
    optimum = exact_oracle.enumerate_correlation_costs(S + S.T, (), pairs).find_optimum().cost
    model = make_model(threshold=0).fit(S, cannot_link=np.where(sources < 0, np.nan, sources))
    assert 0.5 * optimum <= model.certificate_.lower_bound <= optimum
    for _ in range(10):
        duals = {"dual_pairs": rng.integers(8, size=(9, 2)), "group_duals": rng.normal(size=(9, 2))}
        original = replace(model.certificate_.statement, **duals).build_problem(S, None)
        reduced = exact_oracle.enumerate_correlation_costs(original.problem.to_dense())
        assert (
            original.postsolve_bound((1 - 1e-15) * float(reduced.find_optimum().cost), 1.0)
            <= optimum
        )


def test_a_refit_keeps_the_cluster_numbers():
    S, _ = similarity_from_pairs(list("acegg"), list("bdfhi"), 0.9, ids=list("zabcdefghi"))
    old = [None, 7, 7, 2, 2, 40, np.nan, 5, 5, 2]
    model = make_model().fit(S, init_labels=old)
    assert model.labels_.tolist() == [41, 7, 7, 2, 2, 40, 40, 5, 5, 42]
    assert model.communities_ == [{3, 4}, {7, 8}, {1, 2}, {5, 6}, {0}, {9}]
    new_scores = sparse.csr_array(([0.9, 0.9], ([0, 0], [5, 6])), (2, 10))
    assert model.predict(new_scores).tolist() == [40, -1]
    model.certificate_.verify(S)


def test_a_split_cluster_leaves_its_number_to_the_larger_part():
    S, _ = similarity_from_pairs([0, 2, 2, 3], [1, 3, 4, 4], [0.9, 0.8, 0.9, 0.9])
    assert make_model().fit(S, init_labels=[3] * 5).labels_.tolist() == [4, 4, 3, 3, 3]


def test_a_tie_keeps_the_initial_partition():
    S = np.array([[0, 1, -2], [1, 0, 1], [-2, 1, 0]])
    for old in ([0, 0, 1], [0, 1, 1]):
        assert make_model(threshold=0).fit(S, init_labels=old).labels_.tolist() == old


def test_initial_labels_may_violate_constraints_and_omit_samples():
    S = pd.DataFrame(np.ones((3, 3)), list("abc"), list("abc"))
    model = make_model().fit(S, cannot_link={"a": 0, "b": 0}, init_labels={"b": 4, "a": 4})
    assert model.labels_[0] != model.labels_[1] and set(model.labels_) == {4, 5}


@pytest.mark.parametrize("labels", [["a", "b"], [0, -1], [0.5, 1], [0, 1, 2]])
def test_initial_labels_must_be_cluster_numbers(labels):
    with pytest.raises(ValueError, match="init_labels must hold"):
        make_model().fit(np.eye(2), init_labels=labels)


def test_margins_rank_singletons_by_their_scores():
    S, _ = similarity_from_pairs([0, 2], [1, 3], [0.47, 0.01], ids=range(5))
    assert make_model().fit(S).margins_ == pytest.approx([0.03, 0.03, 0.49, 0.49, np.inf])


def test_one_cluster_of_unscaled_features_warns():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 3)) + np.outer(np.arange(200) % 2, [8.0, 8.0, 0.0])
    frame = pd.DataFrame(X * [1, 1, 800], columns=["a", "b", "mass"])
    model = SDPCorrelationClustering(effort=0, random_state=0)
    with pytest.warns(UserWarning, match="feature 'mass' has 100.0% of the variance"):
        assert model.fit(frame).n_clusters_ == 1
    assert model.fit(scale(frame)).n_clusters_ >= 2


def test_two_tables_with_a_positive_default_weight_are_solved():
    S, sources = draw_candidates(16, 2, np.random.default_rng(0))
    model = make_model(threshold=0.2, absent=0.4).fit(S, cannot_link=sources)
    weights = np.where((scores := S.toarray()[:16, 16:]) > 0, scores - 0.2, 0.2).clip(0)
    is_joined = model.labels_[:16, None] == model.labels_[16:]
    expected = weights[linear_sum_assignment(weights, maximize=True)].sum()
    assert weights[is_joined].sum() == pytest.approx(expected) and model.certificate_.is_optimal


@pytest.mark.parametrize("format", ["dok", "lil", "dia", "csc"])
def test_links_in_any_sparse_format(format):
    links = sparse.coo_array(([1], ([0], [1])), shape=(3, 3)).asformat(format)
    labels = make_model().fit(np.ones((3, 3)), cannot_link=links).labels_
    assert labels[0] != labels[1]


def test_a_dict_of_pairs_is_rejected():
    S = pd.DataFrame(np.ones((3, 3)), list("abc"), list("abc"))
    with pytest.raises(ValueError, match="For pairs, use links_from_pairs"):
        make_model().fit(S, cannot_link={"a": "b"})


def test_communities_require_distinct_ids():
    model = make_model().fit(pd.DataFrame(np.eye(3) + 0.1, list("aab"), list("aab")))
    with pytest.raises(ValueError, match="distinct ids"):
        _ = model.communities_
