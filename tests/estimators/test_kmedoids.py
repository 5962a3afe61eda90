"""CertifiedKMedoids and certify_kmedoids."""

import pickle
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from input_generators import patch_size_limits
from medoid_inputs import MedoidCosts
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.datasets import load_iris
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise_distances
from sklearn.utils import estimator_checks
from threadpoolctl import threadpool_limits

from skcertclust import (
    Certificate,
    CertificateDisplay,
    CertificateError,
    CertifiedKMedoids,
    certify_kmedoids,
)
from skcertclust.certificate.kmedoids.proofs import MedoidBranchProof
from skcertclust.problems.kmedoids.distances import EXACT_METRICS
from skcertclust.solvers.kmedoids import columns, node_solver, volume

IRIS = load_iris().data
COLUMN = np.array([0.0, 1, 2, 10, 11, 30])[:, None]
POINTS = np.random.default_rng(0).normal(size=(400, 8))


def fit(X, k=3, sample_weight=None, **parameters):
    model = CertifiedKMedoids(k, random_state=0).set_params(**parameters)
    return model.fit(X, sample_weight=sample_weight)


@estimator_checks.parametrize_with_checks(
    [CertifiedKMedoids(effort=0.02), CertifiedKMedoids(2, metric="precomputed", effort=0.002)],
    # This check passes features whatever the pairwise tag.
    expected_failed_checks=lambda model: (
        {"check_clustering": "no distances"} if model.metric == "precomputed" else {}
    ),
)
def test_common_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("k", "cost"), [(1, 48), (2, 20), (3, 3), (6, 0)])
def test_known_costs(k, cost):
    model = fit(COLUMN, k)
    assert model.inertia_ == cost and model.certificate_.is_optimal
    assert k != 2 or model.cluster_centers_.tolist() == [[2], [30]]


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_every_input_form_gives_the_same_result(metric):
    X = np.rint(10 * IRIS) - 2.0
    expected, distances = fit(X, metric=metric), pairwise_distances(X, metric=metric)
    assert expected.certificate_.is_optimal
    assert_allclose(expected.transform(X), distances[:, expected.medoid_indices_], atol=1e-6)
    assert -expected.score(X) == pytest.approx(expected.inertia_)
    assert fit(distances, metric="precomputed").inertia_ == pytest.approx(expected.inertia_, 1e-4)
    forms = X.astype(np.float32), X.astype(np.int8), np.asfortranarray(X)
    for form in (*forms, sparse.coo_array(X), pd.DataFrame(X), X.tolist()):
        model = fit(form, metric=metric)
        assert_array_equal(model.medoid_indices_, expected.medoid_indices_)
        assert_array_equal(model.predict(form), expected.labels_)
        assert expected.certificate_.verify(form) == model.certificate_.lower_bound
    with patch_size_limits("held sparse"):
        assert expected.certificate_.verify(X) == pytest.approx(expected.certificate_.lower_bound)


@pytest.mark.parametrize("metric", ["chebyshev", "seuclidean", "mahalanobis", "jaccard"])
def test_other_metrics_are_certified_for_the_matrix(metric):
    X = POINTS[:60] > 0 if metric == "jaccard" else POINTS[:60]
    model = fit(X, metric=metric)
    assert_array_equal(model.predict(X[:7]), model.labels_[:7])
    assert model.certificate_.verify(pairwise_distances(X, metric=metric)) > 0.9 * model.inertia_
    with pytest.raises(CertificateError, match="verify takes the square matrix"):
        model.certificate_.verify(X)


def test_a_callable_may_be_asymmetric():
    def compute_cost(x, y, uphill):
        return max(uphill * (y[0] - x[0]), x[0] - y[0])

    model = fit(COLUMN, 2, metric=compute_cost, metric_params={"uphill": 9})
    matrix = np.maximum(9 * (COLUMN.T - COLUMN), COLUMN - COLUMN.T)
    assert model.inertia_ == MedoidCosts(matrix, "precomputed", 2).find_optimum().cost
    assert model.certificate_.verify(matrix) == model.inertia_


def test_branching_proves_an_optimum_of_integer_costs(tmp_path):
    matrix = np.random.default_rng(1).integers(100, size=(22, 22))
    model = fit(matrix, metric="precomputed", gap_tol=0)
    assert isinstance(model.certificate_.proof, MedoidBranchProof)
    model.certificate_.save(tmp_path / "proof.npz")
    bound = Certificate.load(tmp_path / "proof.npz").verify(matrix)
    assert bound == model.inertia_ == MedoidCosts(matrix, "precomputed", 3).find_optimum().cost
    assert not hasattr(model, "cluster_centers_")


def test_precomputed_columns_are_matched_by_label():
    ids = list("abcdef")
    frame = pd.DataFrame(abs(COLUMN - COLUMN.T), ids, ids)
    model = fit(frame[ids[::-1]], 2, metric="precomputed")
    assert model.medoid_indices_.tolist() == [2, 5]
    assert_array_equal(model.predict(frame[ids[::-1]]), model.labels_)
    assert model.certificate_.verify(frame.loc[ids[::-1]]) == 20


def test_candidates_that_do_not_fit_in_memory_are_priced():
    expected = fit(POINTS, 5, effort=0.2).certificate_
    with mock.patch.object(columns, "MAX_ENTRIES", 50_000):
        actual = fit(POINTS, 5, effort=0.2).certificate_
    assert actual.verify(POINTS) > 0.995 * expected.lower_bound > 0.98 * expected.objective


def test_the_result_does_not_depend_on_the_threads():
    with mock.patch.object(volume, "_MIN_THREADED_ENTRIES", 0):
        expected = fit(POINTS, 12, effort=0.03).certificate_
        with threadpool_limits(1):
            assert_array_equal(fit(POINTS, 12, effort=0.03).certificate_.history, expected.history)


def test_weights_repeat_or_drop_samples():
    weights = np.array([1, 5, 0, 1, 2, 1])
    model = fit(COLUMN, 2, weights)
    assert model.inertia_ == fit(COLUMN.repeat(weights, axis=0), 2).inertia_ == 21
    assert model.certificate_.verify(COLUMN, weights) == pytest.approx(21, 1e-4)
    with pytest.raises(ValueError, match="sample_weight is 0 for row 2"):
        certify_kmedoids(COLUMN, [2, 5], sample_weight=weights)


def test_given_medoids_are_certified_and_improved():
    certificate = certify_kmedoids(COLUMN, [0, 1], random_state=0)
    assert (certificate.objective, certificate.stop_reason) == (49, "suboptimal")
    assert np.unique(certificate.best_labels).tolist() == [2, 5]
    assert certificate.verify(COLUMN) == pytest.approx(certificate.best_objective, 1e-4)


def test_warm_start_keeps_the_medoids_and_the_bound():
    model = fit(POINTS, 12, effort=0.02, warm_start=True)
    first = model.certificate_
    second = model.set_params(effort=0).fit(POINTS).certificate_
    assert (second.objective, second.lower_bound) == (first.objective, first.lower_bound)
    assert model.set_params(effort=0.05).fit(POINTS).certificate_.gap <= first.gap < 0.05
    assert model.fit(IRIS).certificate_.verify(IRIS) > 0


def test_an_interrupted_fit_keeps_its_certificate():
    model = CertifiedKMedoids(12, random_state=0)
    solver_type = node_solver.MedoidNodeSolver
    with (
        mock.patch.object(solver_type, "select_branching", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        model.fit(POINTS)
    assert model.certificate_.stop_reason == "interrupted"
    assert model.certificate_.verify(POINTS) > 0.95 * model.inertia_


def test_displays_and_pickles():
    model = pickle.loads(pickle.dumps(fit(IRIS, store_proof=False)))
    assert "k-medoids of 150 rows" in model.certificate_._repr_html_()
    assert CertificateDisplay.from_estimator(model).ax_.get_title().startswith("Optimal")
    assert_array_equal(model.predict(IRIS), model.labels_)


def test_scales_are_not_estimated_from_weighted_rows():
    with pytest.raises(ValueError, match=r"unequal weights.*metric_params"):
        fit(COLUMN, 2, np.arange(6), metric="mahalanobis")


@pytest.mark.parametrize("metric", EXACT_METRICS)
def test_wide_sparse_input_is_not_changed(metric):
    indices = np.array([9, 4, 4, 2**20, 9, 7], dtype=np.int64)
    X = sparse.csr_array((np.arange(1.0, 7.0), indices, np.array([0, 3, 4, 5, 6])))
    model = fit(X, 2, metric=metric)
    expected = fit(X[:, np.unique(indices)].toarray(), 2, metric=metric)
    assert model.inertia_ == pytest.approx(expected.inertia_) == -model.score(X)
    assert X.indices.tolist() == [9, 4, 4, 2**20, 9, 7]


def test_extreme_cluster_counts_close_the_gap():
    assert fit(POINTS, 399).certificate_.is_optimal
    matrix = np.random.default_rng(0).random((34, 34))
    assert fit(matrix, 34, metric="precomputed").certificate_.is_optimal


@pytest.mark.parametrize("seed", [13, 30])
def test_unreachable_pairs_leave_no_gap(seed):
    rng = np.random.default_rng(seed)
    matrix = np.where(rng.random((8, 8)) < 0.7, 1e18, rng.integers(1, 9, (8, 8))) * (1 - np.eye(8))
    for random_state in range(10):
        assert fit(
            matrix, 2, metric="precomputed", random_state=random_state
        ).certificate_.is_optimal


def test_more_clusters_than_distinct_rows_warns():
    with pytest.warns(ConvergenceWarning, match=r"distinct clusters \(2\)"):
        model = fit([[0], [0], [5], [5]])
    assert model.inertia_ == 0 and len(set(model.medoid_indices_)) == 3


def test_similarities_and_unnamed_distances_warn():
    with pytest.warns(UserWarning, match="as for similarities"):
        fit(np.corrcoef(IRIS[:9]), metric="precomputed")
    with pytest.warns(UserWarning, match="set metric='precomputed'"):
        fit(pairwise_distances(COLUMN))


@pytest.mark.parametrize(
    ("X", "metric", "message"),
    [
        ([[0, np.nan], [1, 0]], "precomputed", r"NaN at \(0, 1\)"),
        ([[0, 1], [np.inf, 0]], "precomputed", r"inf at \(1, 0\)"),
        ([[0, 1], [-1e-17, 0]], "precomputed", r"Negative.*np.maximum\(X, 0\)"),
        (np.ones((3, 2)), "precomputed", "must be a square matrix"),
        (sparse.eye_array(3), "precomputed", "could mean 0 or infinity"),
        (pdist(COLUMN), "precomputed", r"squareform\(X\)"),
        ([[1, 2], [0, 0], [2, 1]], "cosine", "undefined for row 1"),
        (sparse.csr_array([[1, 2], [0, 0], [2, 1]]), "cosine", "undefined for row 1"),
        ([[1, 1], [1, 2], [2, 1]], "correlation", "metric='correlation' has NaN"),
        (np.broadcast_to(1.0, (20_001, 1)), "chebyshev", "the limit is 20,000"),
        (np.broadcast_to(1.0, (500_001, 1)), "euclidean", "the limit is 500,000"),
        (2**60 + np.arange(3)[:, None], "manhattan", "Subtract an offset"),
        (2**60 + np.arange(3)[:, None], "hamming", "Subtract an offset"),
        ([[0, 1], [1, 1], [2, 1]], "seuclidean", "a constant column"),
        (pd.DataFrame(1 - np.eye(3), index=[2, 0, 1]), "precomputed", "zero diagonal by position"),
        ([[0], [1], [1e200]], "euclidean", "under 1e-120 times"),
        ([[0]], "euclidean", "n_samples=1 should be >= n_clusters=2"),
    ],
)
def test_bad_input_names_its_cause(X, metric, message):
    with pytest.raises(ValueError, match=message):
        fit(X, 2, metric=metric)


@pytest.mark.parametrize("indices", [[0, 0], [-1, 2], [6], [0.0, 1.0], [True] * 6, [], [[0, 1]]])
def test_medoid_indices_must_be_distinct_row_numbers(indices):
    with pytest.raises(ValueError, match="medoid_indices must hold distinct row numbers"):
        certify_kmedoids(COLUMN, indices)
