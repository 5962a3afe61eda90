"""The table that a notebook shows for a certificate."""

from dataclasses import replace
from xml.etree import ElementTree

import golden_files
import pytest

from skcertclust import Certificate, certify_correlation, certify_kmeans

ROWS = [[0.0], [1.0], [10.0], [11.0]]


def parse_table(certificate):
    rows = ElementTree.fromstring(certificate._repr_html_()).iter("tr")
    return {name.text: cell.text for name, cell in rows}


def test_html_repr_of_an_optimal_certificate():
    assert parse_table(certify_kmeans(ROWS, [0, 0, 1, 1])) == {
        "Problem": "k-means of 4 rows, with k = 2",
        "Found": "2 clusters, at a cost of 1",
        "Proven": "No clustering costs less than 0.999999 (by closed-form).",
        "Unique": "Every other clustering costs more.",
        "Verdict": "Optimal within 0.01%: another clustering could save at most 0.001%.",
    }


@pytest.mark.parametrize(
    ("reason", "advice"),
    [
        ("effort", "Raise effort"),
        ("time_limit", "Raise time_limit"),
        ("stalled", "method='auto'"),
        ("suboptimal", "A better clustering exists"),
    ],
)
def test_html_repr_gives_advice_for_an_open_gap(reason, advice):
    cells = parse_table(replace(certify_kmeans(ROWS, [0, 1, 1, 1]), stop_reason=reason))
    assert cells["Verdict"] == "Not proven optimal: another clustering could save at most 98.4%."
    assert cells["Gain"].startswith("At least 40.33% ")
    assert advice in cells["To narrow the gap"]


@pytest.mark.parametrize("kind", golden_files.GOLDEN_CASES)
def test_html_repr_rounds_the_bound_down(kind):
    certificate = golden_files.load_golden_file(kind)[0]
    shown = float(parse_table(certificate)["Proven"].split("less than")[1].split()[0])
    assert certificate.lower_bound * (1.0 - 1e-5) <= shown <= certificate.lower_bound


def test_html_repr_mentions_constraints():
    assert parse_table(golden_files.load_golden_file("correlation-exhaustion")[0])[
        "Problem"
    ].endswith("under must_link and cannot_link")
    assert parse_table(golden_files.load_golden_file("correlation-sdp")[0])["Problem"].endswith(
        "threshold 0.45"
    )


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
    assert markup in parse_table(loaded)["To narrow the gap"]


@pytest.mark.parametrize("labels", [[0, 0, 1, 1], [0, 1, 0, 1]])
def test_every_claim_names_the_constraints(labels):
    votes = [[0, 5, -1, -1], [5, 0, -1, 2], [-1, -1, 0, 5], [-1, 2, 5, 0]]
    for certificate, phrase in (
        (certify_kmeans(ROWS, labels, size_max=2), "with sizes 1 to 2"),
        (certify_correlation(votes, labels, cannot_link=[0, 1, 1, 0]), "under cannot_link"),
    ):
        cells = parse_table(certificate)
        claims = cells.keys() - {"Found", "Better", "To narrow the gap"}
        assert len(claims) > 2
        assert all(phrase in text for text in (repr(certificate), *map(cells.get, claims)))
