"""Constraints and labels that have a pandas index."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.datasets import make_blobs
from sklearn.model_selection import KFold, ShuffleSplit, cross_validate

from skcertclust import SDPCorrelationClustering, certify_correlation, similarity_from_pairs

make_precomputed_model = partial(SDPCorrelationClustering, "precomputed", random_state=0)

IDS = list("abc")
VOTES = pd.DataFrame([[0, 2, -3], [2, 0, 1], [-3, 1, 0]], index=IDS, columns=IDS)
GROUPS = pd.Series({"c": "Y", "b": "X", "a": "X"})
PAIRS = pd.DataFrame([[0, 0, 0], [0, 0, 1], [0, 1, 0]], index=list("cba"), columns=list("cba"))


@pytest.mark.parametrize("constraint", [GROUPS, GROUPS.to_frame(), PAIRS, PAIRS[["b", "c", "a"]]])
def test_constraints_are_matched_by_label(constraint):
    assert_array_equal(
        make_precomputed_model().fit_predict(VOTES, cannot_link=constraint), [0, 1, 1]
    )
    assert_array_equal(
        make_precomputed_model(threshold=5).fit_predict(VOTES, must_link=constraint), [0, 0, 1]
    )
    assert certify_correlation(VOTES, [0, 1, 1], cannot_link=constraint).is_optimal


@pytest.mark.parametrize("labels", [GROUPS, GROUPS.to_frame()])
def test_labels_are_matched_by_label(labels):
    certificate = certify_correlation(VOTES, labels)
    assert (certificate.labels.tolist(), certificate.objective) == ([0, 0, 1], 1)


def test_integer_labels_match_their_text():
    labels = pd.Series({"2": "Y", "1": "X", "0": "X"})
    assert certify_correlation(pd.DataFrame(VOTES.to_numpy()), labels).objective == 1


@pytest.mark.parametrize(
    ("index", "cause"),
    [(list("abd"), r"missing \['c'\], unexpected \['d'\]"), (range(3), "missing"), ("aab", "'c'")],
)
def test_different_labels_are_rejected(index, cause):
    groups = GROUPS.set_axis(list(index))
    with pytest.raises(ValueError, match=f"^must_link has an index .*{cause}"):
        make_precomputed_model().fit(VOTES, must_link=groups)
    with pytest.raises(ValueError, match=f"^labels has an index .*{cause}"):
        certify_correlation(VOTES, groups)


def test_repeated_labels_must_be_in_the_same_order():
    S = VOTES.set_axis(list("aab")).set_axis(list("aab"), axis=1)
    assert certify_correlation(S, pd.Series([0, 0, 1], index=list("aab"))).objective == 1
    with pytest.raises(ValueError, match="a label is repeated"):
        certify_correlation(S, pd.Series([1, 0, 0], index=list("baa")))


def test_index_must_ascend_if_the_matrix_has_none():
    S, ids = similarity_from_pairs(["a", "a"], ["b", "c"], [0.9, 0.8])
    model, advice = make_precomputed_model(threshold=0.5), r"\.reindex\(ids\).*\.to_numpy\(\)"
    with pytest.raises(ValueError, match=advice):
        model.fit(S, cannot_link=GROUPS)
    with pytest.raises(ValueError, match=advice):
        certify_correlation(S, GROUPS, threshold=0.5)
    assert_array_equal(model.fit_predict(S, cannot_link=GROUPS.reindex(ids)), [0, 1, 0])


@pytest.mark.parametrize(
    ("affinity", "has_index", "splitter"),
    [
        ("precomputed", False, KFold(2, shuffle=True, random_state=0)),
        ("rbf", False, KFold(2, shuffle=True, random_state=0)),
        ("rbf", True, KFold(2, shuffle=True, random_state=0)),
        ("rbf", True, ShuffleSplit(2, test_size=0.3, random_state=0)),
    ],
)
def test_constraints_follow_samples_through_cross_validation(affinity, has_index, splitter):
    X, y = make_blobs(30, centers=3, random_state=0)
    groups = pd.Series(np.arange(30) % 3)
    X = X @ X.T if affinity == "precomputed" else X
    if has_index:
        groups.index = index = np.random.default_rng(0).permutation(30)
        X = pd.DataFrame(X, index=index)
    results = cross_validate(
        SDPCorrelationClustering(affinity, gamma=1, threshold=1e3, effort=0),
        X,
        y,
        cv=splitter,
        scoring="adjusted_rand_score",
        params={"must_link": groups},
        return_estimator=True,
        return_indices=True,
        error_score="raise",
    )
    for model, train in zip(results["estimator"], results["indices"]["train"]):
        assert_array_equal(model.labels_, pd.factorize(train % 3)[0])
