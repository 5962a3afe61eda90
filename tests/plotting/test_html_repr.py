"""The table that a notebook shows for a certificate."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import golden_files
import networkx
import pytest

from skcertclust import (
    Certificate,
    SDPCorrelationClustering,
    certify_correlation,
    certify_kmeans,
    certify_kmedoids,
)

ROWS = [[0.0], [1.0], [10.0], [11.0]]


def parse_table(certificate):
    rows = ElementTree.fromstring(certificate._repr_html_()).iter("tr")
    return {name.text: cell.text for name, cell in rows}


def test_html_repr_of_an_optimal_certificate():
    assert parse_table(certify_kmeans(ROWS, [0, 0, 1, 1])) == {
        "Problem": "k-means of 4 rows and 1 column, with k = 2. The cost is the weighted sum of "
        "squared distances to the cluster centers.",
        "Found": "2 clusters, at a cost of 1",
        "Proven": "No clustering costs less than 0.999999.",
        "Unique": "Every other clustering costs more.",
        "Verdict": "Optimal within 0.01%: another clustering could save at most 0.001%.",
    }


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("effort", "Raise effort"),
        ("time_limit", "Raise time_limit"),
        ("stalled", "method='auto'"),
        ("suboptimal", "Use best_labels"),
    ],
)
def test_html_repr_gives_advice_for_an_open_gap(reason, advice):
    cells = parse_table(replace(certify_kmeans(ROWS, [0, 1, 1, 1]), stop_reason=reason))
    assert cells["Verdict"] == "Not proven optimal: another clustering could save at most 98.4%."
    assert advice in cells["To prove more"]


@pytest.mark.parametrize("kind", golden_files.GOLDEN_CASES)
def test_html_repr_rounds_the_bound_down(kind):
    certificate = golden_files.load_golden_file(kind)[0]
    shown = float(parse_table(certificate)["Proven"].replace("No bound yet", "0").split()[-1][:-1])
    assert certificate.lower_bound * (1.0 - 1e-5) <= shown <= certificate.lower_bound


def test_the_statement_prints_the_problem():
    statement = golden_files.load_golden_file("correlation-exhaustion")[0].statement
    assert str(statement).startswith(
        "correlation clustering of 7 rows, with affinity precomputed and threshold 0.45, under "
        "must_link and cannot_link. The cost sums"
    )


def test_the_repr_has_the_cost_the_bound_and_the_gap():
    assert repr(certify_kmeans(ROWS, [0, 0, 1, 1])) == (
        "Certificate(cost 1, lower bound 0.999999, optimal within 0.01%, unique)"
    )
    assert repr(certify_kmeans(ROWS, [0, 1, 1, 1])) == (
        "Certificate(cost 60.6667, best_labels cost 1, lower bound 0.999999, gap 98.4%)"
    )


def test_the_repr_names_the_parameter_that_buys_a_bound():
    certificate = certify_kmedoids(ROWS, [0, 2], effort=0)
    assert repr(certificate) == "Certificate(cost 2, no bound yet: raise effort)"
    assert parse_table(certificate)["Proven"] == "No bound yet."


def test_modularity_is_shown_without_the_gap_of_the_cost():
    graph = networkx.gnm_random_graph(60, 200, seed=0)
    model = SDPCorrelationClustering("precomputed", threshold="modularity", method="cycles")
    certificate = model.set_params(effort=0.01).fit(graph).certificate_
    assert re.fullmatch(
        r"Certificate\(modularity 0.\d+, upper bound 0.\d+, not proven optimal\)", repr(certificate)
    )
    assert "%" not in certificate._repr_html_()


@pytest.mark.parametrize(
    ("kind", "name"), [("spectral", "n_clusters"), ("branch", "affinity"), ("branch", "threshold")]
)
def test_html_repr_escapes_text_from_a_file(kind, name, tmp_path):
    markup, certificate = '<script>alert("&")</script>', golden_files.load_golden_file(kind)[0]
    statement = replace(certificate.statement, **{name: markup})
    replace(certificate, statement=statement, stop_reason=markup, lower_bound=0).save(
        tmp_path / "c"
    )
    loaded = Certificate.load(tmp_path / "c")
    assert "<script" not in loaded._repr_html_()
    assert markup in parse_table(loaded)["Problem"]
    assert markup in parse_table(loaded)["To prove more"]


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 0, 1]])
def test_every_claim_names_the_constraints(labels):
    votes = [[0, 5, -1, -1], [5, 0, -1, 2], [-1, -1, 0, 5], [-1, 2, 5, 0]]
    for certificate, phrase in (
        (certify_kmeans(ROWS, labels, size_max=2), "with sizes 1 to 2"),
        (certify_correlation(votes, labels, cannot_link=[0, 1, 1, 0]), "under cannot_link"),
    ):
        cells = parse_table(certificate)
        claims = cells.keys() - {"Found", "Better", "To prove more"}
        assert len(claims) >= 3
        assert all(phrase in text for text in (repr(certificate), *map(cells.get, claims)))
