"""The default budget follows the input, and no method spends it without a bound."""

import numpy as np
import pytest
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

from skcertclust import CertifiedKMeans
from skcertclust.solvers.budget import Budget


@pytest.fixture
def small_budget(monkeypatch):
    """Scale effort=1 down, so that a few thousand rows are a large input."""
    monkeypatch.setattr("skcertclust.solvers.budget._BASE_WORK", 0.15)
    monkeypatch.setattr("skcertclust.solvers.budget._SEARCHES_PER_EFFORT", 0.0)
    monkeypatch.setattr("skcertclust.solvers.kmeans.solve._MIN_SEARCH_WORK", 0.01)


def make_heavy_tails(n_samples, n_features):
    return np.random.default_rng(0).standard_t(3, (n_samples, n_features))


def get_work(certificate):
    return certificate.history["work"][-1]


def test_only_auto_grants_the_required_work():
    assert Budget("auto", required_work=20.0).work_limit == 20.0
    assert Budget("auto", required_work=1e9).work_limit == 60.0
    assert Budget("auto", required_work=1.0).work_limit == Budget(1.0).work_limit
    assert Budget(1.0, required_work=20.0).work_limit == 3.7
    assert Budget("auto", n_shards=4).create_child("auto").max_auto_work == 15.0


def test_a_small_gap_that_stops_narrowing_ends_the_fit():
    certificate = CertifiedKMeans(8, random_state=0).fit(scale(load_wine().data)).certificate_
    assert certificate.stop_reason == "effort"
    assert certificate.gap < 0.005
    assert get_work(certificate) < 1.2


@pytest.mark.usefixtures("small_budget")
def test_many_rows_get_more_work_while_the_gap_is_wide():
    X = make_heavy_tails(4000, 5)
    default, fixed = (
        CertifiedKMeans(5, effort=effort, random_state=0).fit(X).certificate_
        for effort in ("auto", 1.0)
    )
    assert get_work(fixed) < 0.2 < 0.7 < get_work(default) < 0.9
    assert default.gap < min(0.5 * fixed.gap, 0.08)


@pytest.mark.parametrize("effort", [0.1, 0.11, 0.12, 0.13])
def test_every_batch_gets_a_bound(effort):
    model = CertifiedKMeans(12, method="batches", effort=effort, random_state=0)
    proofs = model.fit(make_heavy_tails(4000, 8)).certificate_.proof.proofs
    assert {proof.method for proof in proofs} == {"sdp"}


def test_slow_exact_pricing_does_not_starve_the_batches():
    X = make_heavy_tails(4000, 4)
    default, forced = (
        CertifiedKMeans(12, method=method, effort=0.2, random_state=0).fit(X).certificate_
        for method in ("auto", "batches")
    )
    assert default.gap < 1.3 * forced.gap < 0.2


@pytest.mark.parametrize("n_features", [2, 50])
def test_size_limits_get_a_complete_bound_from_a_small_budget(n_features):
    X = np.random.default_rng(0).normal(size=(3000, n_features))
    model = CertifiedKMeans(10, size_min=300, size_max=300, effort=0.2, random_state=0)
    assert model.fit(X).certificate_.gap < 0.12


def test_the_sdp_checks_a_proof_before_the_budget_ends():
    model = CertifiedKMeans(5, method="sdp", effort=0.07, random_state=0)
    certificate = model.fit(make_heavy_tails(700, 10)).certificate_
    assert certificate.method == "sdp"
    assert get_work(certificate) < 1.05 * 0.07 * 3.7
