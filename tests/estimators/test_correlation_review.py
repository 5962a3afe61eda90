"""margins_ and disagreements_, against their definitions."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics.pairwise import rbf_kernel

from skcertclust import SDPCorrelationClustering


def compute_cost(weights, labels):
    return np.triu(np.maximum(np.where(labels[:, None] == labels, -weights, weights), 0), 1).sum()


def compute_expected_margins(weights, labels, is_must_link, is_cannot_link, is_scored):
    margins = np.full(len(labels), np.inf)
    for row, is_moved in enumerate(is_must_link):
        for target in range(labels.max() + 2):
            moved = np.where(is_moved, target, labels)
            is_joined = moved[:, None] == moved
            is_changed = (is_joined != (labels[:, None] == labels)).any()
            is_candidate = target > labels.max() or is_scored[is_moved][:, labels == target].any()
            if is_changed and is_candidate and not (is_joined & is_cannot_link).any():
                rise = compute_cost(weights, moved) - compute_cost(weights, labels)
                margins[row] = min(margins[row], rise)
    return margins


@pytest.mark.parametrize(
    "parameters",
    [{"threshold": 0.5, "absent": absent} for absent in ("auto", "unknown", 0.0, 0.55)]
    + [{"threshold": "modularity", "resolution": 1.5}],
)
@pytest.mark.parametrize("constraint", ["none", "groups", "pairs"])
def test_margins_and_disagreements_match_their_definitions(parameters, constraint):
    rng, size = np.random.default_rng(0), 14
    upper = np.triu(rng.random((size, size)) * (rng.random((size, size)) < 0.3), 1)
    S, must_link, cannot_link = upper + upper.T, None, None
    is_must_link, is_cannot_link = np.eye(size, dtype=bool), np.zeros((size, size), dtype=bool)
    if constraint != "none":
        groups, must_link = np.arange(size) % 4, np.r_[np.arange(size - 1), 0][::-1]
        is_must_link = must_link[:, None] == must_link
        is_cannot_link = (groups[:, None] == groups) & ~is_must_link
        cannot_link = groups if constraint == "groups" else sparse.csr_array(is_cannot_link)
    model = SDPCorrelationClustering("precomputed", effort=0, random_state=0, **parameters)
    labels = model.fit_predict(sparse.csr_array(S), must_link=must_link, cannot_link=cannot_link)
    if model.threshold_ == "modularity":
        weights = S - 1.5 * np.outer(S.sum(axis=0), S.sum(axis=0)) / S.sum()
    else:
        weights = np.where(S == 0, model.absent_, S) - 0.5
    is_scored = (S != 0) | (model.absent_ > 0.5)
    expected = compute_expected_margins(weights, labels, is_must_link, is_cannot_link, is_scored)
    assert model.margins_ == pytest.approx(expected, abs=1e-12)
    is_overruled = ((labels[:, None] == labels) == (weights < 0)) & (upper != 0)
    assert model.disagreements_.toarray() == pytest.approx(weights * is_overruled, abs=1e-12)


def test_kernel_disagreements_are_computed_on_first_use():
    X = make_blobs(40, cluster_std=2.0, random_state=0)[0]
    model = SDPCorrelationClustering(gamma=0.2, effort=0, random_state=0).fit(X)
    assert not any(map(sparse.issparse, vars(model).values()))
    rows, columns = model.disagreements_.nonzero()
    expected = rbf_kernel(X, gamma=0.2)[rows, columns] - model.threshold_
    assert model.disagreements_.data == pytest.approx(expected)
    assert abs(model.disagreements_).sum() == pytest.approx(model.certificate_.objective)
    assert model.fit(X[:20]).disagreements_.shape == (20, 20)


def test_sample_without_an_allowed_move_has_an_infinite_margin():
    model = SDPCorrelationClustering("precomputed", threshold=0)
    assert model.fit([[0, 1], [1, 0]], cannot_link=[0, 0]).margins_.tolist() == [np.inf] * 2
