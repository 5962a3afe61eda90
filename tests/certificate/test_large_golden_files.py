"""Version 1 certificates that are large enough to reach the checker's work limit if it changes.

The data comes from RandomState, whose stream NumPy guarantees, through exact operations only.
"""

import re
from pathlib import Path

import numpy as np
import pytest

from skcertclust import Certificate
from skcertclust.certificate import work_units
from skcertclust.certificate.checker import Checker

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden" / "version_1" / "large"


def make_uniform_samples(n_samples, n_features):
    return np.random.RandomState(0).random_sample((n_samples, n_features))


def make_integer_weights(n_samples):
    return np.triu(np.random.RandomState(0).randint(-9, 10, (n_samples, n_samples)), 1)


def make_tied_samples():
    """Points of an integer grid, so that distances tie. Most occur more than once."""
    return np.random.RandomState(0).randint(0, 30, (1500, 2)).astype(float)


DATA = {
    "kmeans-prices": make_uniform_samples(800, 5),
    "correlation-prices": make_integer_weights(64),
    "branch": make_uniform_samples(48, 12),
    "nearest-neighbors": make_tied_samples(),
}


@pytest.mark.parametrize("name", DATA)
def test_large_version_1_file_verifies_with_its_stored_work(name, monkeypatch):
    checkers = []

    def create_checker(**options):
        checkers.append(Checker(**options))
        return checkers[-1]

    monkeypatch.setattr("skcertclust.certificate.claims.Checker", create_checker)
    certificate = Certificate.load(GOLDEN_DIRECTORY / f"{name}.npz")
    assert certificate.verify(DATA[name]) == certificate.lower_bound > 0.0
    # The stored work omits PROOF_CALL for a proof that the solver checked incrementally.
    assert checkers[0].work == pytest.approx(certificate.check_work, abs=3 * work_units.PROOF_CALL)


def test_manual_lists_every_work_coefficient():
    manual = (Path(__file__).parents[2] / "doc" / "file_format.rst").read_text()
    section = manual.split("Work units\n---")[1]
    documented = {float(text) for text in re.findall(r"\d+(?:\.\d+)?(?:e-\d+)?", section)}
    assert {value for name, value in vars(work_units).items() if name.isupper()} <= documented
