"""With nearest neighbors, repeated rows give the clustering of the distinct rows."""

import tracemalloc
from dataclasses import replace
from fractions import Fraction

import exact_oracle
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from skcertclust import CertificateError, SDPCorrelationClustering


def fit_neighbors(X, constraints=None, **parameters):
    model = SDPCorrelationClustering("nearest_neighbors", random_state=0, **parameters)
    certificate = model.fit(X, **(constraints or {})).certificate_
    assert certificate.verify(X) == certificate.lower_bound
    return model


def generate_indices(distinct_count, row_count):
    """Indices of distinct rows that first occur in order, with duplicates between them."""
    indices = np.random.default_rng(0).permutation(np.arange(row_count) % distinct_count)
    return np.argsort(np.argsort(np.unique(indices, return_index=True)[1]))[indices]


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_repeated_blobs_are_clustered_as_the_distinct_rows(container):
    points, blobs = make_blobs(30, centers=3, cluster_std=0.1, random_state=0)
    indices = generate_indices(30, 1200)
    expected, model = fit_neighbors(points), fit_neighbors(container(points[indices]))
    assert adjusted_rand_score(blobs[indices], model.labels_) == 1.0
    assert_array_equal(model.labels_, expected.labels_[indices])
    assert model.threshold_ == expected.threshold_
    assert model.certificate_.objective == pytest.approx(expected.certificate_.objective)
    assert model.certificate_.trivial_cost == pytest.approx(expected.certificate_.trivial_cost)
    assert model.proven_.all()
    new_rows = np.r_[points, points + np.random.default_rng(0).normal(size=(30, 2))]
    for new_container in (np.asarray, sparse.csr_array):
        assert_array_equal(model.predict(new_container(new_rows)), expected.predict(new_rows))
    assert_array_equal(model.predict(points[indices]), model.labels_)


@pytest.mark.parametrize("threshold", [-0.2, 0.0, 0.3, 0.7, 1.5, 1e30, 1e-30])
@pytest.mark.parametrize("has_constraints", [False, True])
def test_the_bound_matches_exact_enumeration(threshold, has_constraints):
    points, indices = np.random.default_rng(1).normal(size=(8, 2)), generate_indices(8, 30)
    graph = np.zeros((8, 8))
    np.put_along_axis(graph, np.argsort(cdist(points, points))[:, 1:3], 1.0, axis=1)
    weights = exact_oracle.to_rational(np.maximum(graph, graph.T)) - Fraction(threshold)
    must_link, cannot_link = ([(0, 1), (1, 2)], [(3, 4), (4, 5)]) if has_constraints else ([], [])
    constraints = {"must_link": [None] * 30, "cannot_link": [None] * 30}
    for name, pairs in (("must_link", must_link), ("cannot_link", cannot_link)):
        for group, pair in enumerate(pairs):
            for point in pair:  # the two groups hold different duplicates of the shared point
                constraints[name][np.flatnonzero(indices == point)[1 + group]] = group
    model = fit_neighbors(
        points[indices], constraints if has_constraints else None, threshold=threshold
    )
    optimum = (
        exact_oracle.enumerate_correlation_costs(weights, must_link, cannot_link)
        .find_optimum()
        .cost
    )
    assert Fraction(model.certificate_.lower_bound) <= optimum
    assert model.certificate_.objective == pytest.approx(float(optimum), rel=1e-9, abs=0)
    assert model.certificate_.lower_bound == pytest.approx(float(optimum), rel=1e-4, abs=0)
    assert model.proven_.all()
    # A subproblem of a scale-groups proof must not give the duplicates a cost either.
    original = model.certificate_.statement.build_problem(points[indices], None)
    selected = original.select_rows(np.arange(30), 1e300)
    selected_cost = selected.compute_objective(model.labels_) + original.free.forced_cost
    assert selected_cost == pytest.approx(float(optimum), rel=1e-9, abs=0)


def test_memory_is_linear_in_the_number_of_duplicates():
    points, indices = make_blobs(50, random_state=0)[0], generate_indices(50, 100_000)
    expected = fit_neighbors(points, effort=0)
    fit_neighbors(points[indices[:1000]], effort=0).predict(points + 1.0)  # loads compiled code
    tracemalloc.start()
    try:
        model = fit_neighbors(points[indices], effort=0)
        predicted = model.predict(points[indices])
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 500 * len(indices)
    assert_array_equal(model.labels_, expected.labels_[indices])
    assert_array_equal(predicted, model.labels_)


def test_rows_that_are_all_equal_form_one_cluster():
    model = fit_neighbors(np.array([[0.0], [-0.0], [0.0]]))
    assert model.labels_.tolist() == [0, 0, 0]
    assert model.predict([[0.0], [1.0]]).tolist() == [0, -1]


def test_a_cannot_link_between_equal_rows_is_an_error():
    with pytest.raises(ValueError, match="rows 0 and 2, which are equal"):
        fit_neighbors(np.c_[[0.0, 1, 0, 5]], {"cannot_link": ["a", None, "a", None]})


def test_a_tampered_certificate_is_rejected():
    X = np.repeat(make_blobs(12, random_state=0)[0], 3, axis=0)
    certificate = fit_neighbors(X).certificate_
    for value in (False, 1, None):
        spec = replace(certificate.statement, merges_duplicates=value)
        with pytest.raises(CertificateError):
            replace(certificate, statement=spec).verify(X)
    labels = certificate.labels.copy()
    labels[1] = labels.max() + 1  # a duplicate has no weight, so the cost stays the same
    with pytest.raises(CertificateError, match="separate row"):
        replace(certificate, labels=labels).verify(X)
