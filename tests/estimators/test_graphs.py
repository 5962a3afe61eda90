"""networkx and igraph graphs as input, their partitions, and directed modularity."""

import pickle
from dataclasses import replace

import exact_oracle
import igraph
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from skcertclust import (
    Certificate,
    CertificateError,
    SDPCorrelationClustering,
    certify_correlation,
    links_from_pairs,
)

TRIANGLES = [(0, 1), (1, 2), (0, 2), (2, 3), (3, 4), (4, 5), (3, 5)]


def fit_graph(graph, links=None, **parameters):
    model = SDPCorrelationClustering("precomputed", threshold="modularity", random_state=0)
    return model.set_params(**parameters).fit(graph, **links or {})


def compute_modularity(graph, labels):
    return certify_correlation(graph, labels, threshold="modularity", effort=0).modularity_bounds[0]


def draw_graph(graph_type, seed, n_nodes=8):
    """Named nodes in random order, with self-loops, repeated edges and some missing weights."""
    rng, graph = np.random.default_rng(seed), graph_type()
    nodes = [f"n{i}" if i % 3 else (i, "x") for i in rng.permutation(n_nodes).tolist()]
    graph.add_nodes_from(nodes)
    for i, j in rng.integers(n_nodes, size=(2 * n_nodes, 2)):
        attributes = {"weight": rng.uniform(0.1, 5.0)} if rng.random() < 0.7 else {}
        graph.add_edge(nodes[i], nodes[j], **attributes)
    return graph


def shuffle_graph(graph):
    shuffled = type(graph)()
    shuffled.add_nodes_from(list(graph)[1::2] + list(graph)[::2])
    shuffled.add_edges_from(list(graph.edges(data=True))[::-1])
    return shuffled


@pytest.mark.parametrize("graph_type", [nx.Graph, nx.DiGraph, nx.MultiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("resolution", [1.0, 0.6])
def test_modularity_equals_that_of_networkx(graph_type, resolution, tmp_path):
    graph = draw_graph(graph_type, 0)
    model = fit_graph(graph, resolution=resolution)
    expected = nx.community.modularity(graph, model.communities_, resolution=resolution)
    assert model.certificate_.modularity_bounds == pytest.approx((expected, expected), abs=1e-4)
    assert model.certificate_.modularity_bounds[0] == pytest.approx(expected, rel=1e-12)
    assert model.threshold_ == "directed-" * graph.is_directed() + "modularity"
    model.certificate_.save(tmp_path / "saved")
    Certificate.load(tmp_path / "saved").verify(shuffle_graph(graph))
    converted = igraph.Graph.from_networkx(graph, vertex_attr_hashable="name")
    assert fit_graph(converted, resolution=resolution).communities_ == model.communities_
    model.certificate_.verify(converted)
    assert pickle.loads(pickle.dumps(model)).communities_ == model.communities_


def test_verify_names_other_nodes_and_directions():
    graph = nx.relabel_nodes(nx.Graph(TRIANGLES), "abcdef".__getitem__)
    certificate = fit_graph(graph).certificate_
    with pytest.raises(CertificateError, match=r"missing \['a'\], unexpected \['z'\]"):
        certificate.verify(nx.relabel_nodes(graph, {"a": "z"}))
    with pytest.raises(CertificateError, match="got a directed one"):
        certificate.verify(nx.DiGraph(list(graph.edges)))
    with pytest.raises(CertificateError):
        certificate.verify(nx.relabel_nodes(graph, {"a": "f", "f": "a"}))


def test_nodes_that_are_their_indices_verify_in_another_order():
    graph = nx.Graph(TRIANGLES)
    for certified, other in ((graph, shuffle_graph(graph)), (shuffle_graph(graph), graph)):
        assert fit_graph(certified).certificate_.verify(other) > 0.0


def test_a_series_is_matched_by_node():
    assert (
        compute_modularity(nx.Graph([(0, 2), (1, 3)]), pd.Series({0: 0, 1: 1, 2: 0, 3: 1})) == 0.5
    )


@pytest.mark.parametrize(
    "build_labels",
    [
        lambda: [{0, 1, 2}, {3, 4, 5}],
        lambda: (frozenset(each) for each in ([3, 4, 5], [0, 1, 2])),
        lambda: {node: "ab"[node // 3] for node in range(5, -1, -1)},
        lambda: igraph.VertexClustering(
            igraph.Graph.from_networkx(nx.Graph(TRIANGLES)), [0, 0, 0, 1, 1, 1]
        ),
    ],
)
@pytest.mark.parametrize("graph_type", [nx.Graph, igraph.Graph])
def test_partitions_as_the_libraries_return_them(graph_type, build_labels):
    edges = [(0, 5), *TRIANGLES]
    graph = graph_type(edges)  # networkx now orders node 5 second
    graph.remove_edge(0, 5) if graph_type is nx.Graph else graph.delete_edges([(0, 5)])
    assert compute_modularity(graph, build_labels()) == pytest.approx(5 / 14)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([{0, 1, 2}, {2, 3, 4, 5}], "2 in two sets"),
        ([{0, 1, 2}, {3, 4}], "missing at row 5"),
        ([{0, 1, 2}, {3, 4, 5, 6}], r"keys \[6\]"),
    ],
)
def test_sets_that_are_no_partition_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        compute_modularity(nx.Graph(TRIANGLES), labels)


def test_unnamed_vertices_beside_reordered_nodes_are_ambiguous():
    partition = igraph.VertexClustering(igraph.Graph(TRIANGLES), [0, 0, 0, 1, 1, 1])
    assert compute_modularity(nx.Graph(TRIANGLES), partition) == pytest.approx(5 / 14)
    with pytest.raises(ValueError, match="vertices without names"):
        compute_modularity(shuffle_graph(nx.Graph(TRIANGLES)), partition)


def test_les_miserables_keeps_its_weights():
    graph = nx.les_miserables_graph()
    for each in (graph, igraph.Graph.from_networkx(graph)):
        assert round(fit_graph(each, effort=0.02).certificate_.modularity_bounds[0], 4) == 0.5667


def test_constraints_are_matched_by_node():
    graph = shuffle_graph(nx.relabel_nodes(nx.Graph(TRIANGLES), "abcdef".__getitem__))
    cannot_link = pd.Series([0, 0, None, None, None, None], list("abcdef"))
    communities = fit_graph(
        graph, {"must_link": {"c": 1, "d": 1}, "cannot_link": cannot_link}
    ).communities_
    assert any({"c", "d"} <= each for each in communities)
    assert not any({"a", "b"} <= each for each in communities)
    with pytest.raises(ValueError, match="ids 'b' and 'a' are joined"):
        fit_graph(graph, {"must_link": {"a": 1, "b": 1}, "cannot_link": cannot_link})
    with pytest.raises(ValueError, match="in another order"):
        fit_graph(graph, {"must_link": links_from_pairs(["a"], ["b"], sorted(graph))})


def test_communities_hold_index_labels_or_row_numbers():
    S = nx.to_numpy_array(nx.Graph(TRIANGLES))
    assert fit_graph(S).communities_ == [{0, 1, 2}, {3, 4, 5}]
    assert fit_graph(pd.DataFrame(S, list("abcdef"), list("abcdef"))).communities_ == [
        set("abc"),
        set("def"),
    ]


def test_bad_graph_input_names_the_cause():
    with pytest.raises(ValueError, match="requires affinity='precomputed'"):
        SDPCorrelationClustering().fit(nx.Graph(TRIANGLES))
    with pytest.raises(ValueError, match=r"'weight' must hold floats.*\['str'\]"):
        fit_graph(nx.Graph([(0, 1, {"weight": "2"})]))
    with pytest.raises(ValueError, match="at most 12,000 nodes"):
        fit_graph(sparse.eye_array(12_001), threshold="directed-modularity")
    with pytest.raises(ValueError, match="non-negative"):
        fit_graph(nx.DiGraph([(0, 1, {"weight": -1})]))
    with pytest.raises(ValueError, match="init_labels"):
        fit_graph(nx.DiGraph(TRIANGLES)).predict(np.ones((1, 6)))


def test_a_matrix_of_arcs_needs_the_directed_threshold():
    arcs = nx.to_numpy_array(nx.DiGraph([(0, 1), (1, 0), (2, 3), (3, 2), (1, 2)]))
    with pytest.raises(ValueError, match=r"directed-modularity.*S\.maximum\(S\.T\)"):
        certify_correlation(arcs, [0, 0, 1, 1], threshold="modularity")
    certificate = certify_correlation(arcs, [0, 0, 1, 1], threshold="directed-modularity")
    assert certificate.modularity_bounds == pytest.approx((0.32, 0.32))
    for changes in ({"is_directed": False}, {"resolution": 0.5}):
        with pytest.raises(CertificateError):
            replace(certificate, statement=replace(certificate.statement, **changes)).verify(arcs)
    assert fit_graph(arcs, threshold="directed-modularity").disagreements_.nnz == 0


@pytest.mark.parametrize("decades", [0, 15, 50])
@pytest.mark.parametrize("scale", [1e-250, 1.0, 1e250])
def test_directed_modularity_agrees_with_enumeration(decades, scale):
    rng = np.random.default_rng(decades)
    arcs = scale * 10.0 ** -rng.uniform(0, decades, (7, 7)) * (rng.random((7, 7)) < 0.4)
    terms = exact_oracle.compute_directed_terms(exact_oracle.to_rational(arcs), 1)
    costs = exact_oracle.enumerate_correlation_costs(terms + terms.T)
    certificate = fit_graph(arcs, threshold="directed-modularity").certificate_
    assert certificate.lower_bound <= costs.find_optimum().cost
    assert certificate.objective == pytest.approx(
        float(costs.find_optimum().cost), rel=1e-10, abs=0
    )
    assert certificate.verify(arcs) == certificate.lower_bound


def test_a_bipartite_graph_is_arcs_from_one_side():
    graph = nx.davis_southern_women_graph()
    arcs = nx.DiGraph([(woman, event) for woman in graph.graph["top"] for event in graph[woman]])
    assert round(fit_graph(arcs, effort=0.1).certificate_.modularity_bounds[0], 4) == 0.3455


def test_vertex_names_match_nodes_as_text():
    edges = [(0, 2), (2, 4), (0, 4), (1, 3), (3, 5), (1, 5), (4, 5)]
    graph = nx.empty_graph(6)
    graph.add_edges_from(edges)
    named = igraph.Graph.TupleList((str(u), str(v)) for u, v in edges)
    partition = igraph.VertexClustering(named, [0, 0, 0, 1, 1, 1])
    assert compute_modularity(graph, partition) == pytest.approx(5 / 14)
    with pytest.raises(ValueError, match="not the samples of X"):
        compute_modularity(nx.relabel_nodes(graph, dict(enumerate("abcdef"))), partition)


@pytest.mark.filterwarnings("error")
def test_predict_matches_columns_to_nodes():
    model = fit_graph(nx.relabel_nodes(nx.Graph(TRIANGLES), dict(enumerate("abcdef"))))
    new = pd.DataFrame([[1, 1, 1, 0, 0, 0]], columns=list("abcdef"))
    assert model.predict(new).tolist() == model.predict(new[list("fedcba")]).tolist() == [0]


def test_a_directed_certificate_rejects_undirected_self_loops():
    graph = nx.Graph([(0, 1), (1, 2), (2, 3), (0, 0), (0, 2)])
    with pytest.raises(CertificateError, match="certified a directed graph"):
        fit_graph(graph.to_directed()).certificate_.verify(graph)


def test_a_negative_weight_names_its_nodes():
    with pytest.raises(ValueError, match="ids 'a' and 'b'"):
        fit_graph(nx.Graph([("a", "b", {"weight": -1}), ("b", "c")]))
