"""threshold="modularity", against networkx and against exact enumeration."""

from dataclasses import replace
from fractions import Fraction

import exact_oracle
import input_generators
import networkx as nx
import numpy as np
import pandas as pd
import pytest
import soundness_fuzzer
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from skcertclust import (
    Certificate,
    CertificateError,
    SDPCorrelationClustering,
    certify_correlation,
    similarity_from_pairs,
)
from skcertclust.problems.correlation.problem import CorrelationProblem, build_symmetric_csr

KARATE = nx.to_scipy_sparse_array(nx.karate_club_graph(), weight=None)
TWO_TRIANGLES = nx.to_numpy_array(nx.barbell_graph(3, 0))


def fit_modularity(S, must_link=None, cannot_link=None, **parameters):
    defaults = {"affinity": "precomputed", "threshold": "modularity", "random_state": 0}
    model = SDPCorrelationClustering(**defaults | parameters)
    return model.fit(S, must_link=must_link, cannot_link=cannot_link)


def compute_networkx_modularity(graph, labels, resolution=1.0):
    communities = [np.flatnonzero(labels == label).tolist() for label in np.unique(labels)]
    return nx.community.modularity(graph, communities, resolution=resolution)


def generate_graph(weights, seed):
    """Eight nodes, of which two have self-loops and the last is isolated."""
    rng, graph = np.random.default_rng(seed), nx.gnm_random_graph(7, 10, seed=seed)
    graph.add_edges_from([(0, 0), (3, 3)])
    graph.add_node(7)
    for edge in graph.edges.values():
        edge["weight"] = {
            "integer": float(rng.integers(1, 5)),
            "real": rng.random(),
            "badly scaled": rng.random() * 10.0 ** rng.choice([-200, -9, 0, 100]),
        }[weights]
    return graph


def test_two_triangles_are_proved_exactly():
    model = fit_modularity(TWO_TRIANGLES, gap_tol=0)
    modularity, upper_bound = model.certificate_.modularity_bounds
    assert modularity == 5 / 14
    assert Fraction(5, 14) <= upper_bound < 5 / 14 + 1e-15
    assert model.labels_.tolist() == [0, 0, 0, 1, 1, 1]
    assert model.certificate_.gap == 0.0
    assert model.proven_.all()
    assert model.certificate_.objective == pytest.approx(1 - 3 * 3 / 14)
    assert (model.threshold_, model.absent_) == ("modularity", 0.0)


def test_karate_club_is_proved_exactly(tmp_path):
    certificate = fit_modularity(KARATE, gap_tol=0).certificate_
    assert certificate.modularity_bounds == pytest.approx((0.419790, 0.419790), abs=5e-7)
    assert certificate.gap == 0.0
    assert "modularity 0.419789, upper bound 0.41979," in repr(certificate)
    assert "No clustering has a modularity above 0.41979" in certificate._repr_html_()
    certificate.save(tmp_path / "karate.npz")
    loaded = Certificate.load(tmp_path / "karate.npz")
    assert loaded.modularity_bounds == certificate.modularity_bounds
    assert loaded.verify(KARATE.toarray()) == certificate.lower_bound


@pytest.mark.parametrize("weights", ["integer", "real", "badly scaled"])
@pytest.mark.parametrize("resolution", [0.0, 0.5, 1.0, 1.3, 4.0])
def test_bounds_match_networkx_and_enumeration(weights, resolution):
    graph = generate_graph(weights, seed=int(10 * resolution))
    S = nx.to_scipy_sparse_array(graph)
    model, adjacency = fit_modularity(S, resolution=resolution), exact_oracle.to_rational(S)
    pair_weights = exact_oracle.compute_modularity_weights(adjacency, resolution)
    optimum = exact_oracle.enumerate_correlation_costs(pair_weights).find_optimum()
    maximum = exact_oracle.compute_modularity(adjacency, resolution, optimum.labels)
    modularity, upper_bound = model.certificate_.modularity_bounds
    expected = compute_networkx_modularity(graph, model.labels_, resolution)
    assert modularity == pytest.approx(expected, abs=1e-13)
    assert maximum <= upper_bound <= modularity + 1e-11
    assert model.certificate_.verify(S) <= optimum.cost
    assert np.count_nonzero(model.labels_ == model.labels_[7]) == 1


@pytest.mark.parametrize("form", ["dense", "sparse", "int64"])
@pytest.mark.parametrize("weights", ["heavy", "extreme", "near ties", "wide"])
def test_costs_have_ten_digits(weights, form):
    for seed, resolution in enumerate(input_generators.RESOLUTIONS):
        data = input_generators.ModularityInput(weights, 6, 0, resolution, form, "none", seed)
        certificate = data.build_certificate(None, effort=0, random_state=0)
        for claimed, labels in (
            (certificate.objective, certificate.labels),
            (certificate.best_objective, certificate.best_labels),
            (certificate.trivial_cost, np.arange(6)),
        ):
            expected = data.partition_costs.compute_cost(labels)
            assert abs(Fraction(claimed) - expected) <= expected / 10**10 + Fraction(5e-324)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_array, pd.DataFrame, np.triu])
def test_cost_uses_the_digits_of_integers_that_float64_rounds(convert):
    S = np.array([[2**59, 2**60 + 1], [2**60 + 1, 2**59]])  # the pair's weight is 0 in float64
    assert fit_modularity(convert(S)).certificate_.trivial_cost == 0.5


def test_only_earlier_format_versions_may_have_the_error_of_rounded_weights():
    S = TWO_TRIANGLES + np.diag([1e14, 0, 0, 0, 0, 0])
    certificate = certify_correlation(S, [0, 1, 1, 1, 1, 1], threshold="modularity")
    changed = replace(certificate, objective=1.003 * certificate.objective)
    with pytest.raises(CertificateError, match="objective"):
        changed.verify(S)
    replace(changed, statement=replace(changed.statement, rounds_integers=True)).verify(S)


@pytest.mark.parametrize("convert", [np.asarray, sparse.coo_array, pd.DataFrame])
@pytest.mark.parametrize("reverse_weight", [0, 2])
def test_directed_graph_is_rejected(convert, reverse_weight):
    S = convert([[0, 1, 0, 0], [1, 0, 1, 0], [0, reverse_weight, 0, 1], [0, 0, 1, 0]])
    message = r"S\[1, 2\] = 1.*directed graph.*directed-modularity.*S.maximum\(S.T\)"
    with pytest.raises(ValueError, match=message):
        fit_modularity(S)
    with pytest.raises(ValueError, match=message):
        certify_correlation(S, [0, 0, 1, 1], threshold="modularity")


def test_directed_graph_from_a_callable_is_rejected():
    with pytest.raises(ValueError, match="directed graph"):
        fit_modularity([[0], [1], [2]], affinity=lambda X, Y: (X + 1) % 3 == Y.T)


def test_verify_reads_an_arc_as_an_edge():
    S = TWO_TRIANGLES.copy()
    S[3, 2] = 0.0
    fit_modularity(TWO_TRIANGLES).certificate_.verify(S)


def test_self_pairs_of_an_edge_list_are_self_loops():
    left, right = zip(*nx.barbell_graph(3, 0).edges, (0, 0), (3, 3))
    bounds = fit_modularity(similarity_from_pairs(left, right, 1)[0]).certificate_.modularity_bounds
    assert bounds == pytest.approx((7 / 18, 7 / 18), abs=1e-14)


@pytest.mark.parametrize("resolution", [0.0, 1.0, 1.3])
@pytest.mark.parametrize("S", [np.zeros((1, 1)), np.zeros((4, 4)), sparse.csr_array((40, 40))])
def test_graph_without_edges_gives_singletons(S, resolution, tmp_path):
    model, n_nodes = fit_modularity(S, resolution=resolution), S.shape[0]
    assert model.labels_.tolist() == list(range(n_nodes))
    assert model.proven_.all()
    model.certificate_.save(tmp_path / "empty.npz")
    loaded = Certificate.load(tmp_path / "empty.npz")
    assert (loaded.verify(S), loaded.objective, loaded.modularity_bounds) == (0, 0, (0, 0))
    assert n_nodes == 1 or not loaded.is_unique
    new_rows = np.array([np.zeros(n_nodes), np.arange(1, n_nodes + 1)])
    assert model.predict(new_rows).tolist() == [-1, n_nodes - 1]
    certificate = certify_correlation(S, [0] * n_nodes, threshold="modularity")
    assert certificate.is_optimal


def test_graph_without_edges_obeys_constraints():
    model = fit_modularity(np.zeros((4, 4)), [0, None, 0, None], [0, 0, None, None])
    assert model.labels_.tolist() == [0, 1, 0, 2]
    assert " under must_link and cannot_link" in repr(model.certificate_)
    model = fit_modularity(X := np.ones((3, 2)), affinity="nearest_neighbors")
    assert model.labels_.tolist() == [0, 0, 0]
    assert model.certificate_.verify(X) == 0.0
    assert model.predict([[1, 1], [5, 5]]).tolist() == [0, -1]


def test_component_with_an_uncertain_sign_is_not_proven():
    traits = "extreme", 6, 0, 1.0, "dense", "none"
    case = soundness_fuzzer.Case("modularity", traits, "fit", "auto", "no effort", 2510456163)
    assert soundness_fuzzer.run_cases([case])[0] == []


def test_sign_of_a_near_tie_is_exact_for_integer_weights():
    # An edge weighs 1 - 1.1 * 10 / 11, and the float 1.1 exceeds 11 / 10.
    certificate = fit_modularity(1 - np.eye(11), resolution=1.1).certificate_
    assert certificate.labels.tolist() == list(range(11))
    assert certificate.proven.all()


def test_contraction_subtracts_the_cancellation_error_of_large_masses():
    rng = np.random.default_rng(0)
    for _ in range(20):
        mass = np.r_[rng.integers(2**49, 2**50, size=3), 1].astype(float)
        first, second = np.array([[0, 0, 0, 1, 1], [1, 2, 3, 2, 3]])
        problem = CorrelationProblem(build_symmetric_csr(first, second, np.ones(5), 4), -1.0, mass)
        postsolve = problem.contract_groups(np.zeros(4, dtype=np.int64))[1]
        assert postsolve(0.0) <= mass[2]


@pytest.mark.parametrize("scale", [1e-310, 0.1, 1e300])
def test_scale_of_the_weights_does_not_matter(scale):
    model = fit_modularity(TWO_TRIANGLES * scale)
    assert model.certificate_.modularity_bounds == pytest.approx((5 / 14, 5 / 14), abs=1e-12)
    assert model.proven_.all()


def test_input_formats_give_the_same_result():
    S = nx.to_numpy_array(generate_graph("integer", 0))
    frame = pd.DataFrame(S, index=list("abcdefgh"), columns=list("abcdefgh")).iloc[:, ::-1]
    expected = fit_modularity(S).certificate_.modularity_bounds
    for other in (np.triu(S), S.astype(np.int8), sparse.coo_array(S), frame):
        assert fit_modularity(other).certificate_.modularity_bounds == expected


def test_certify_bounds_a_suboptimal_partition():
    graph = nx.karate_club_graph()
    labels = np.array([graph.nodes[node]["club"] for node in graph])
    certificate = certify_correlation(
        nx.to_scipy_sparse_array(graph), labels, threshold="modularity", random_state=0
    )
    expected = compute_networkx_modularity(graph, labels), 0.444904
    assert certificate.modularity_bounds == pytest.approx(expected, abs=1e-4)
    assert certificate.stop_reason == "suboptimal"


def test_bound_holds_among_clusterings_that_obey_constraints():
    model = fit_modularity(
        TWO_TRIANGLES, [None, None, 0, 0, None, None], [0, 0, None, None, None, None]
    )
    adjacency = exact_oracle.to_rational(TWO_TRIANGLES)
    weights = exact_oracle.compute_modularity_weights(adjacency, 1.0)
    optimum = exact_oracle.enumerate_correlation_costs(weights, [(2, 3)], [(0, 1)]).find_optimum()
    expected = float(exact_oracle.compute_modularity(adjacency, 1.0, optimum.labels))
    assert model.certificate_.modularity_bounds == pytest.approx((expected, expected))


@pytest.mark.parametrize(
    "changes",
    [
        {"modularity_bounds": (5 / 14, 5 / 14 - 1e-15)},
        {"modularity_bounds": (0.36, 0.36)},
        {"modularity_bounds": (0.36,)},
        {"modularity_bounds": None},
        {"resolution": 1.5},
        {"resolution": -1.0},
        {"resolution": None},
        {"threshold": 0.5},
        {"absent": 1.0},
    ],
)
def test_tampered_certificate_is_rejected(changes):
    certificate = fit_modularity(S := sparse.csr_array(TWO_TRIANGLES)).certificate_
    if "modularity_bounds" not in changes:
        changes = {"statement": replace(certificate.statement, **changes)}
    with pytest.raises(CertificateError):
        replace(certificate, **changes).verify(S)


def test_other_problems_have_no_modularity_bounds():
    certificate = fit_modularity(TWO_TRIANGLES, threshold=0.5).certificate_
    assert certificate.modularity_bounds is None
    with pytest.raises(CertificateError, match="modularity_bounds=None"):
        replace(certificate, modularity_bounds=(0.3, 0.4)).verify(TWO_TRIANGLES)


@pytest.mark.parametrize(
    ("S", "parameters", "message"),
    [
        ([[0, -1], [-1, 0]], {}, r"non-negative.*-1.0 for the pair of rows 0 and 1"),
        ([[0, 1], [1, np.nan]], {}, r"nan for the pair of rows 1 and 1"),
        (TWO_TRIANGLES * 1e308, {}, "too large"),
        (TWO_TRIANGLES, {"absent": "unknown"}, "absent='auto' or 0"),
        (TWO_TRIANGLES, {"affinity": "rbf"}, "requires a graph"),
        (TWO_TRIANGLES, {"resolution": -1}, "'resolution' parameter"),
        (TWO_TRIANGLES, {"resolution": 2, "threshold": 0.5}, "requires threshold='modularity'"),
    ],
)
def test_invalid_input_is_rejected(S, parameters, message):
    with pytest.raises(ValueError, match=message):
        fit_modularity(S, **parameters)


def test_sparse_graph_stays_sparse():
    n_triangles = 40_000  # a dense matrix would take 115 GB
    S = sparse.kron(sparse.eye_array(n_triangles), 1 - np.eye(3), format="csr")
    bounds = fit_modularity(S, effort=0).certificate_.modularity_bounds
    assert bounds == pytest.approx((1 - 1 / n_triangles,) * 2, abs=1e-12)


def test_predict_maximizes_the_modularity_of_the_graph_with_the_new_node():
    model = fit_modularity(KARATE, resolution=1.5, effort=0)
    rng = np.random.default_rng(0)
    new_rows = rng.random((20, 34)) * (rng.random((20, 34)) < 0.15)
    candidates = np.arange(-1, model.n_clusters_)
    for row, label in zip(new_rows, model.predict(sparse.csr_array(new_rows))):
        graph = nx.from_scipy_sparse_array(KARATE)
        graph.add_weighted_edges_from((34, node, weight) for node, weight in enumerate(row))
        scores = [
            compute_networkx_modularity(graph, np.r_[model.labels_, candidate], 1.5)
            for candidate in candidates
        ]
        assert scores[label + 1] == pytest.approx(max(scores), abs=1e-14)
    assert model.predict(np.zeros((1, 34))).tolist() == [-1]
    with pytest.raises(ValueError, match="non-negative"):
        model.predict(-new_rows)


def test_nearest_neighbors_use_the_graph_of_the_distinct_rows():
    X, y = make_blobs(60, centers=3, cluster_std=0.3, random_state=0)
    distinct, repeated = (
        fit_modularity(rows, affinity="nearest_neighbors") for rows in (X, np.r_[X, X[:20]])
    )
    assert adjusted_rand_score(y, distinct.labels_) == 1.0
    assert repeated.certificate_.modularity_bounds == pytest.approx(
        distinct.certificate_.modularity_bounds, abs=1e-4
    )
    assert np.array_equal(repeated.predict(X + 0.01), distinct.labels_)
    repeated.certificate_.verify(np.r_[X, X[:20]])
