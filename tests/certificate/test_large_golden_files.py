"""Released certificates that are large enough to reach the checker's work limit if it changes.

The data comes from RandomState, whose stream NumPy guarantees, through exact operations only.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from fitted_golden_files import FITTED_CASES, GOLDEN_DIRECTORY, get_fitted_path, make_uniform

from skcertclust import Certificate
from skcertclust.certificate import schema, work_units
from skcertclust.certificate.checker import Checker

VERSION_1_DATA = {
    "kmeans-prices": make_uniform(800, 5),
    "correlation-prices": np.triu(np.random.RandomState(0).randint(-9, 10, (64, 64)), 1),
    "branch": make_uniform(48, 12),
    # Points of an integer grid, so that distances tie. Most occur more than once.
    "nearest-neighbors": np.random.RandomState(0).randint(0, 30, (1500, 2)).astype(float),
}

# The rows of the manual's table, and their coefficients in order.
COEFFICIENTS_BY_STEP = {
    "Each proof": "PROOF_CALL",
    "Eigenvalue bound of order m": "EIGENSOLVER_CALL EIGENSOLVER_QUADRATIC EIGENSOLVER_CUBIC",
    "Moments of r points in m columns": "MOMENTS_ENTRY MOMENTS_PRODUCT MOMENTS_CUBIC",
    "`kmeans-lattice`": "GRID_CALL GRID_POINT GRID_CORNER",
    "`kmeans-closed-form`": "KMEANS_CLOSED_FORM_TERM",
    "`kmeans-exhaustion`": "SUBSET_CALL SUBSET_SPLIT SUBSET_SPLIT_PER_CLUSTER",
    "`kmeans-prices`": "PRICING_SLICE PRICING_OPERATION PRICING_COORDINATE",
    "`kmeans-sdp`, `correlation-sdp`": "SDP_ENTRY SDP_CUT SDP_DISTANCE_TERM",
    "`correlation-sdp-feasible`": "FEASIBLE_SDP_ENTRY SDP_CUT CHOLESKY_CUBIC",
    "`correlation-closed-form`": "CORRELATION_CLOSED_FORM_ENTRY CHOLESKY_CUBIC",
    "`correlation-cycles`": "PACKING_EDGE",
    "`correlation-merges`": "CONTRACTION_ENTRY CONTRACTION_EDGE",
    "`correlation-exhaustion`": "RUSSIAN_DOLL_OPERATION",
    "`correlation-prices`": "COLUMN_CALL COLUMN_CUBIC COLUMN_OPERATION COLUMN_ENTRY "
    "PARTITION_SLICE PARTITION_OPERATION",
    "`correlation-scale-groups`": "SCALE_GROUP_SAMPLE",
}
FACTORS = {
    "LIMIT_FACTOR": "`{:g} * check_work +",
    "LIMIT_OFFSET": "check_work + {:g}`",
    "CONTRACTION_COPIES": "n_edges + {:g} copy`",
    "SCALE_GROUP_COPIES": "n_samples + {:g} copy`",
}


def assert_verifies_with_stored_work(path, X, weights, monkeypatch):
    checkers = []

    def create_checker(**options):
        checkers.append(Checker(**options))
        return checkers[-1]

    monkeypatch.setattr("skcertclust.certificate.claims.Checker", create_checker)
    certificate = Certificate.load(path)
    assert certificate.verify(X, weights) == certificate.lower_bound
    # The stored work omits PROOF_CALL for a proof that the solver checked incrementally.
    assert checkers[0].work == pytest.approx(certificate.check_work, abs=3 * work_units.PROOF_CALL)


@pytest.mark.parametrize("name", VERSION_1_DATA)
def test_large_version_1_file_verifies_with_its_stored_work(name, monkeypatch):
    path = GOLDEN_DIRECTORY / "version_1" / "large" / f"{name}.npz"
    assert_verifies_with_stored_work(path, VERSION_1_DATA[name], None, monkeypatch)


@pytest.mark.parametrize("name", FITTED_CASES)
def test_fitted_file_verifies_with_its_stored_work(name, monkeypatch):
    X, _, weights = FITTED_CASES[name]
    assert_verifies_with_stored_work(get_fitted_path(name), X, weights, monkeypatch)


def test_fitted_files_hold_every_kind_of_record():
    actual = set()
    for name in FITTED_CASES:
        with np.load(get_fitted_path(name)) as archive:
            text = archive["description"].tobytes()
        json.loads(text, object_hook=lambda record: actual.add(record.get("kind")))
    assert actual - {None, "array", "certificate"} == set(schema.RECORD_TYPES)


def test_manual_lists_each_work_coefficient_at_its_step():
    manual = (Path(__file__).parents[2] / "doc" / "file_format.rst").read_text()
    rows = re.findall(
        r"   \* - (.*)\n     - ((?:.|\n       )*)", manual.split("Work units\n---")[1]
    )
    actual = {
        step: [float(text) for text in re.findall(r"\d+(?:\.\d+)?e-\d+", work)]
        for step, work in rows
    }
    expected = {
        step: [getattr(work_units, name) for name in names.split()]
        for step, names in COEFFICIENTS_BY_STEP.items()
    }
    assert {step: actual[step] for step in expected} == expected
    listed = set(" ".join(COEFFICIENTS_BY_STEP.values()).split())
    assert {name for name in vars(work_units) if name.isupper()} - listed == set(FACTORS)
    for name, template in FACTORS.items():
        assert template.format(getattr(work_units, name)) in manual
