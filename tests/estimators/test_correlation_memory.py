"""Small forms of the budgets benchmark, which count allocations and searches."""

import tracemalloc
from contextlib import nullcontext
from dataclasses import replace
from fractions import Fraction
from itertools import combinations
from unittest import mock

import exact_oracle
import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs

from skcertclust import CertificateError, SDPCorrelationClustering, certify_correlation
from skcertclust._utils import chunks
from skcertclust.certificate.correlation import spec
from skcertclust.estimators.correlation import dense_components, forced_methods
from skcertclust.estimators.correlation import input as correlation_input
from skcertclust.problems.correlation import dense_pairs, neighbors
from skcertclust.solvers import budget
from skcertclust.solvers.correlation import connected_components, decomposition_bound, solve


def make_model(affinity="precomputed", **parameters):
    return SDPCorrelationClustering(affinity, **{"effort": 0, "random_state": 0} | parameters)


def measure_peak_bytes(function, *args, **kwargs):
    function(*args, **kwargs)  # compilation allocates too
    tracemalloc.start()
    try:
        function(*args, **kwargs)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.fixture
def small_chunks(monkeypatch):
    """Scale the temporaries down with the test's input."""
    monkeypatch.setattr(chunks.iter_row_chunks, "__defaults__", (2**14,))
    monkeypatch.setattr("skcertclust.certificate.eigenvalue_bounds._BLOCK_ORDER", 24)
    monkeypatch.setattr(dense_components, "_MIN_RESTRICTED_ROWS", 2)


def test_cannot_link_groups_take_linear_memory():
    rng, n_nodes = np.random.default_rng(0), 3000
    edges = np.unique(np.sort(rng.integers(n_nodes, size=(2, 3 * n_nodes)), axis=0), axis=1)
    S = sparse.csr_array((rng.uniform(0.2, 1.0, edges.shape[1]), edges), shape=(n_nodes, n_nodes))
    model, groups = make_model(threshold=0.5, absent="unknown"), np.arange(n_nodes) % 4
    n_group_pairs = n_nodes**2 // 8
    assert measure_peak_bytes(model.fit, S, cannot_link=groups) < 4 * n_group_pairs
    assert len(np.unique(4 * model.labels_ + groups)) == n_nodes
    assert model.certificate_.objective < 876.8  # the result with the groups expanded into pairs
    model.certificate_.verify(S)
    with pytest.raises(CertificateError, match="against cannot_link"):
        replace(model.certificate_, labels=np.zeros(n_nodes, dtype=int)).verify(S)


@pytest.mark.usefixtures("relaxed_groups")
@pytest.mark.parametrize("seed", range(12))
def test_relaxed_cannot_link_groups_give_true_claims(seed):
    rng, absent = np.random.default_rng(seed), [0.0, -0.1, 0.1][seed // 4]
    upper = np.triu(rng.normal(0.8, size=(8, 8)) * (rng.random((8, 8)) < 0.7), 1)
    upper[0, 1] *= 1e15 if seed % 4 == 3 else 1.0
    groups, must_link = np.arange(8) % 2, [0, 0, *[None] * 6] if seed % 2 else None
    model = make_model(threshold=0, absent=absent, effort=0.05)
    model.fit(S := sparse.csr_array(upper), must_link=must_link, cannot_link=groups)
    weights, certificate = np.where(upper + upper.T, upper + upper.T, absent), model.certificate_
    cannot_link = [(i, j) for i, j in combinations(range(8), 2) if groups[i] == groups[j]]
    costs = exact_oracle.enumerate_correlation_costs(weights, [(0, 1)] * (seed % 2), cannot_link)
    assert certificate.statement.dual_pairs is not None
    assert Fraction(certificate.verify(S)) <= (optimum := costs.find_optimum().cost)
    assert certificate.objective == pytest.approx(float(costs.compute_cost(model.labels_)))
    assert certificate.objective <= 1.1 * optimum
    assert certificate.stop_reason != "suboptimal"


def generate_dense_components(n_rows, n_components):
    rng, components = np.random.default_rng(0), np.arange(n_rows) % n_components
    is_inside, shape = components[:, None] == components, (n_rows, n_rows)
    upper = np.where(is_inside, rng.integers(-2, 5, size=shape), -rng.integers(1, 4, size=shape))
    return (np.triu(upper, 1) + np.triu(upper, 1).T).astype(np.float32)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("threshold", ["auto", 0.5])
def test_dense_components_take_less_memory_than_the_input(threshold):
    S = generate_dense_components(1600, 50)
    assert measure_peak_bytes(make_model(threshold=threshold).fit, S) < 0.5 * S.nbytes


@pytest.mark.parametrize("scale", [1.0, 1e-300, 1e300])
def test_dense_components_give_the_optimum_of_the_whole_matrix(scale, monkeypatch):
    monkeypatch.setattr(dense_components, "_MIN_RESTRICTED_ROWS", 2)
    monkeypatch.setattr(correlation_input, "needs_omitted_pairs", lambda _: False)
    S = generate_dense_components(9, 3).astype(float) * scale
    costs, model = exact_oracle.enumerate_correlation_costs(S), make_model(threshold=0).fit(S)
    optimum, certificate = costs.find_optimum().cost, model.certificate_
    assert certificate.statement.affinity == spec.COMPONENT_AFFINITY
    assert 0 < optimum * Fraction(999_999, 10**6) <= certificate.verify(S) <= optimum
    assert certificate.objective == pytest.approx(float(optimum), rel=1e-12, abs=0)
    assert np.array_equal(model.predict(S + np.eye(9) * scale), model.labels_)

    joined = np.zeros(9, dtype=int)
    objective = certify_correlation(S, joined, threshold=0).objective
    assert objective == pytest.approx(float(costs.compute_cost(joined)), rel=1e-12, abs=0)
    with pytest.raises(CertificateError, match="join two components"):
        replace(certificate, labels=joined).verify(S)


def generate_component_case(name):
    """Similarities for the threshold 0.5, with 12 components of 10 rows and 4 singletons."""
    rng, components = np.random.default_rng(0), np.r_[np.arange(120) % 12, 12:16]
    is_inside, shape = components[:, None] == components, (124, 124)
    inside = rng.normal(0.6, size=shape) if name == "noisy" else rng.uniform(1.4, 1.5, shape)
    S = np.triu(np.where(is_inside, inside, rng.uniform(-0.6, -0.5, shape)), 1)
    if name != "consistent":
        S[0, 12] = S[1, 13] = 0.0
    if name == "noisy":
        S[0, 24::12] = S[12, 24::12] = 9.0 * is_inside[0, 24::12]  # rows 0 and 12 are joined
    if name == "tied":
        S[120, 121] = 0.5
    return S + S.T


@pytest.mark.parametrize("cannot_link", [None, [None] * 120 + [0, 1, 0, 1]])
@pytest.mark.parametrize(
    ("name", "is_restricted", "is_unique"),
    [
        ("consistent", True, True),
        ("noisy", True, False),
        ("two conflicts", False, True),
        ("tied", False, False),
    ],
)
def test_component_restriction_changes_no_result(
    name, is_restricted, is_unique, cannot_link, monkeypatch
):
    S, models = generate_component_case(name), []
    for min_rows in (len(S) + 1, len(S)):
        monkeypatch.setattr(dense_components, "_MIN_RESTRICTED_ROWS", min_rows)
        models.append(model := make_model(threshold=0.5).fit(S, cannot_link=cannot_link))
        certificate = model.certificate_
        assert certificate.is_unique == is_unique
        for form in (S, sparse.csr_array(S), sparse.coo_array(np.triu(S))):
            assert certificate.verify(form) == certificate.lower_bound
    expected, actual = models
    assert (actual.certificate_.statement.affinity == spec.COMPONENT_AFFINITY) == is_restricted
    assert actual.certificate_._repr_html_() == expected.certificate_._repr_html_()
    assert np.array_equal(actual.labels_, expected.labels_)
    assert np.array_equal(actual.proven_, expected.proven_)
    np.testing.assert_allclose(actual.margins_, expected.margins_, rtol=1e-12)
    assert not (actual.disagreements_ != expected.disagreements_).nnz


@pytest.mark.parametrize(("absent", "is_unique"), [(-1.0, True), ("unknown", False)])
def test_zero_cost_is_unique_only_without_zero_weights(absent, is_unique):
    S = sparse.block_diag([sparse.coo_array(np.ones((3, 3)))] * 600)  # no closed form is tried
    certificate = make_model(threshold=0.5, absent=absent).fit(S).certificate_
    assert (certificate.objective, certificate.is_unique) == (0.0, is_unique)
    with nullcontext() if is_unique else pytest.raises(CertificateError, match="is_unique"):
        replace(certificate, is_unique=True).verify(S)


@pytest.mark.usefixtures("small_chunks")
def test_dense_errors_name_the_pair_in_a_later_block():
    S = generate_dense_components(300, 10)
    for value, message in ((np.nan, "is nan"), (-7.0, "has two similarities")):
        S[200, 251] = value
        with pytest.raises(ValueError, match=rf"pair \(200, 251\) {message}"):
            make_model(threshold=0).fit(S)


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("affinity", ["rbf", "cosine"])
def test_dense_affinity_takes_at_most_three_square_matrices(affinity):
    X = make_blobs(700, 16, centers=10, cluster_std=6.0, random_state=0)[0]
    model = make_model(affinity, gamma=0.005, threshold="mean")
    assert measure_peak_bytes(model.fit, X) < 3 * 8 * len(X) ** 2


@pytest.mark.usefixtures("small_chunks")
def test_oversized_forced_method_is_refused_before_allocation():
    def assert_refused(model, X):
        with pytest.raises(ValueError, match=f"method='{model.method}' takes components of"):
            model.fit(X)

    chain, model = sparse.eye_array(20_000, k=1), make_model(threshold=0.5, method="closed-form")
    assert measure_peak_bytes(assert_refused, model, chain) < 500 * chain.nnz
    X, model = np.random.default_rng(0).normal(size=(1000, 2)), make_model("rbf", gamma=1.0)
    assert measure_peak_bytes(assert_refused, model.set_params(method="prices"), X) < len(X) ** 2


@pytest.mark.usefixtures("small_chunks")
def test_forced_method_is_refused_at_the_first_block_over_its_limit():
    X, model = np.random.default_rng(0).normal(size=(1000, 2)), make_model("rbf", method="prices")
    with (
        mock.patch.object(
            forced_methods, "join_dense_pairs", wraps=forced_methods.join_dense_pairs
        ) as spy,
        pytest.raises(ValueError, match="512 rows, and the positive pairs connect at least"),
    ):
        model.set_params(gamma=1.0).fit(X)
    assert spy.call_count == 1
    X[500:] += 100.0
    assert model.fit(X).n_clusters_ >= 2  # each component is within the limit


def test_closed_form_refuses_a_sparse_component_that_is_not_the_largest():
    width = 45  # enough stored pairs for a component of 5,200 rows
    band = sparse.diags_array([1.0] * width, offsets=range(1, width + 1), shape=(5200, 5200))
    S = sparse.block_diag([band, sparse.eye_array(5100, k=1)])
    with pytest.raises(ValueError, match=r"5,000 where under 1/64 .* connect 5,100"):
        make_model(threshold=0.5, method="closed-form").fit(S)


@pytest.mark.usefixtures("small_chunks")
def test_outlier_causes_no_copy_of_a_dense_affinity(monkeypatch):
    monkeypatch.setattr(dense_pairs, "_MIN_FULL_ENTRIES", 0)
    monkeypatch.setattr(connected_components, "_MIN_SHARED_ENTRIES", 0)
    monkeypatch.setattr(solve, "_MAX_CONTRACTED_POINTS", 0)
    X = make_blobs(1100, 16, centers=10, cluster_std=6.0, random_state=0)[0]
    X[0] += 1e4
    model = make_model("rbf", gamma=0.005, threshold="mean", method="closed-form", effort=1)
    assert measure_peak_bytes(model.fit, X) < 3.5 * 8 * len(X) ** 2  # a copy adds 1 or 1.5
    assert np.flatnonzero(model.labels_ == 0).tolist() == [0]
    model.certificate_.verify(X)


def test_neighbor_search_enlarges_the_default_budget():
    X, search_work = make_blobs(300, random_state=0)[0], []
    graph = make_model("nearest_neighbors").fit(X)._similarity.build_graph()

    def record_search_work(self):
        search_work.append(self.search_work)
        return "effort"

    with mock.patch.object(budget.Budget, "get_exhausted_limit", record_search_work):
        make_model(threshold="mean").fit(graph.maximum(graph.T))
        make_model("nearest_neighbors").fit(X)
        make_model("nearest_neighbors").fit(sparse.csr_array(X))
    assert 1.5 * search_work[0] < search_work[1] == search_work[2]


def test_clusters_beyond_the_sdp_budget_get_the_closed_form(monkeypatch):
    monkeypatch.setattr(decomposition_bound, "_MIN_SUBSET_SIZE", 50)
    X = make_blobs(3200, 5, centers=8, cluster_std=2.5, random_state=0)[0]
    certificate = make_model("nearest_neighbors", effort=0.1).fit(X).certificate_
    assert certificate.verify(X) > 0.3 * certificate.objective


def test_predict_does_not_search_among_the_training_rows():
    X = make_blobs(300, random_state=0)[0]
    model = make_model("nearest_neighbors").fit(X)
    with mock.patch.object(neighbors, "_sort_candidates", wraps=neighbors._sort_candidates) as spy:
        model.predict(X[:5] + 0.01)
    assert max(min(len(call.args[0]), len(call.args[1])) for call in spy.call_args_list) == 5
