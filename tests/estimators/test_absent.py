"""The default similarity of pairs that a sparse matrix does not store."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from skcertclust import (
    Certificate,
    SDPCorrelationClustering,
    certify_correlation,
    similarity_from_pairs,
)

make_precomputed_model = partial(SDPCorrelationClustering, "precomputed", random_state=0)


def make_chain(scores):
    return similarity_from_pairs(range(len(scores)), range(1, len(scores) + 1), scores)[0]


def test_strong_matches_are_not_cut():
    S = make_chain([0.99, 0.98])
    assert_array_equal(make_precomputed_model(threshold=0.5).fit_predict(S), [0, 0, 0])
    assert_array_equal(make_precomputed_model(threshold=0.5, absent=0).fit_predict(S), [0, 0, 1])


def test_negative_threshold_does_not_join_unscored_pairs():
    S, _ = similarity_from_pairs(list("ace"), list("bdf"), [5, 6, -9])
    assert_array_equal(make_precomputed_model(threshold=-2).fit_predict(S), [0, 0, 1, 1, 2, 3])


@pytest.mark.parametrize(
    ("scores", "parameters", "expected"),
    [
        ([0.9, 0.7, 0.1], {"threshold": 0.5}, 0.485),
        ([0.9, 0.0], {"threshold": 0.5}, 0.48),
        ([3, 3], {"threshold": -1}, -1.2),
        ([-3, -4], {"threshold": -2}, -2.1),
        ([1, 1], {"threshold": 0.5}, 0),
        ([0.9, -0.7], {"threshold": 0}, 0),
        ([0.9, 0.7], {"threshold": "mean"}, 0),
        ([2, -1], {}, 0),
        ([0.9, 0.7], {"threshold": 0.5, "absent": "unknown"}, 0.5),
        ([0.9, 0.25], {"threshold": 0.5, "absent": 0.25}, 0.25),
    ],
)
def test_absent_value_is_used_and_stored(scores, parameters, expected, tmp_path):
    S = make_chain(scores)
    model = make_precomputed_model(**parameters).fit(S)
    assert model.absent_ == pytest.approx(expected)

    filled = np.full(S.shape, model.absent_)
    filled[S.tocoo().coords] = S.data
    labels = np.zeros(len(filled), dtype=int)
    certificate = certify_correlation(S, labels, **parameters)
    assert certificate.objective == pytest.approx(
        np.triu(model.threshold_ - filled, 1).clip(0).sum()
    )
    certificate.save(tmp_path / "certificate.npz")
    assert Certificate.load(tmp_path / "certificate.npz").verify(S) == certificate.lower_bound


def test_absent_is_zero_where_every_pair_has_a_score():
    S = make_chain([0.9, 0.7, 0.1]).toarray()
    assert make_precomputed_model(threshold=0.5).fit(S).absent_ == 0
    assert SDPCorrelationClustering(threshold=0.5).fit(S[:, :2]).absent_ == 0


def test_predict_uses_the_fitted_absent_value():
    model = make_precomputed_model(threshold=0.5).fit(make_chain([0.95, 0.85]))
    # Each new row has two unscored pairs, of weight -0.02 each.
    new_rows = sparse.csr_array([[0.55, 0, 0], [0.53, 0, 0], [0, 0, 0]])
    assert_array_equal(model.predict(new_rows), [0, -1, -1])
