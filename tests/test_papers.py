"""Seeded checks of what examples/papers claims."""

import cvxpy
import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import adjusted_rand_score

from skcertclust import CertifiedKMeans, SDPCorrelationClustering, certify_kmeans
from skcertclust.datasets import make_noisy_correlation, make_stochastic_balls

SEEDS = range(3)


def certify_balls(n, m, k, separation, seed, **parameters):
    X, y = make_stochastic_balls(n, m, k, separation, random_state=seed)
    certificate = certify_kmeans(X, y, random_state=0, **parameters)
    assert certificate.verify(X) == certificate.lower_bound
    return certificate


@pytest.mark.parametrize("m, k", [(2, 2), (6, 2), (16, 2), (64, 2), (6, 3), (32, 4)])
def test_closed_form_certifies_balls_above_both_proven_curves(m, k):
    for separation in (2 + k**2 / m + 0.01, 8**0.5 * (1 + m**-0.5) + 0.01):
        for seed in SEEDS:
            assert certify_balls(200 * k, m, k, separation, seed, method="closed-form").is_unique


@pytest.mark.parametrize("method", ["sdp", "auto"])
def test_other_methods_certify_where_the_closed_form_fails(method):
    for seed in SEEDS:
        arguments = (200, 2, 2, 2.2, seed)
        assert not certify_balls(*arguments, method="closed-form", effort=0).is_optimal
        assert certify_balls(*arguments, method=method).is_optimal


def test_overlapping_balls_are_optimal_only_in_many_dimensions():
    for seed in SEEDS:
        assert certify_balls(100, 2, 2, 1.25, seed).stop_reason == "suboptimal"
        assert certify_balls(100, 64, 2, 1.25, seed).is_optimal


def test_closed_form_work_is_linear_and_its_bound_is_cvxpys():
    small, large = (certify_balls(n, 6, 2, 2.3, 0, method="closed-form") for n in (2**13, 2**17))
    assert small.is_unique and large.is_unique
    assert small.check_work < large.check_work < 1.1 * 2**4 * small.check_work
    actual, expected = (certify_balls(24, 6, 2, 2.3, 0, method=m) for m in ("closed-form", "cvxpy"))
    assert actual.is_optimal
    assert actual.lower_bound == pytest.approx(expected.lower_bound, rel=1e-5)


def test_planted_circles_at_distance_2_08_are_suboptimal():
    angles = np.linspace(0, 2 * np.pi, 300, endpoint=False)
    circle = np.c_[np.cos(angles), np.sin(angles)]
    even = np.r_[circle, circle + np.array([2.08, 0])], np.repeat([0, 1], 300)
    drawn = make_stochastic_balls(2000, 2, 2, 2.08, surface=True, random_state=0)
    for X, y in (even, drawn):
        planted_cost = sum((y == a).sum() * X[y == a].var(axis=0).sum() for a in (0, 1))
        best = CertifiedKMeans(2, random_state=0).fit(X).certificate_
        assert best.is_optimal and best.verify(X) == best.lower_bound
        assert best.objective < 0.9995 * planted_cost


@pytest.mark.parametrize("seed", SEEDS)
def test_outliers_defeat_the_closed_form_and_not_auto(seed):
    X, y = make_stochastic_balls(300, 4, 3, 4.0, random_state=seed)
    assert certify_kmeans(X, y, method="closed-form").is_unique
    X = np.r_[X, np.random.default_rng(seed).uniform(X.min(0) - 2, X.max(0) + 2, (40, 4))]
    model = CertifiedKMeans(3, random_state=0).fit(X)
    assert model.certificate_.is_optimal
    assert adjusted_rand_score(y, model.labels_[:300]) == 1
    assert not certify_kmeans(X, model.labels_, method="closed-form", effort=0).is_optimal


def fit_correlation(S, threshold=0, **parameters):
    model = SDPCorrelationClustering("precomputed", threshold=threshold, random_state=0)
    return model.set_params(**parameters).fit(S)


@pytest.mark.parametrize("noise", ["flip", "adversary"])
@pytest.mark.parametrize("p, sizes", [(0.1, [24] * 6), (0.2, [64] * 4), (1 / 3, [128] * 3)])
def test_clusters_of_a_few_root_n_are_recovered_and_proved(p, sizes, noise):
    S, y = make_noisy_correlation(sizes, p, noise=noise, random_state=0)
    model = fit_correlation(S, gap_tol=0)
    assert adjusted_rand_score(y, model.labels_) == 1
    planted_cost = (np.where(y[:, None] == y, -S, S) > 0).sum() / 2
    assert model.certificate_.verify(S) == planted_cost


@pytest.mark.parametrize("noise", ["flip", "adversary"])
def test_small_clusters_under_heavy_noise_are_not_optimal(noise):
    S, y = make_noisy_correlation([5] * 20, 1 / 3, noise=noise, random_state=0)
    planted_cost = (np.where(y[:, None] == y, -S, S) > 0).sum() / 2
    assert fit_correlation(S, effort=0.03).certificate_.objective < planted_cost


def solve_relaxation(S):
    A = cvxpy.Variable(S.shape, PSD=True)
    cost = (S.clip(min=0).sum() - cvxpy.sum(cvxpy.multiply(S, A))) / 2
    value = cvxpy.Problem(cvxpy.Minimize(cost), [cvxpy.diag(A) == 1, A >= 0]).solve(cvxpy.SCS)
    return A.value, value


def test_relaxed_matrix_is_the_planted_one_under_light_noise():
    S, y = make_noisy_correlation([18, 15, 12], 0.1, shuffle=False, random_state=0)
    matrix, value = solve_relaxation(S)
    assert_allclose(matrix, y[:, None] == y, atol=1e-2)
    assert fit_correlation(S).certificate_.lower_bound == pytest.approx(value, abs=0.1)


def test_relaxation_is_fractional_under_heavy_noise_and_cuts_tighten_it():
    S, _ = make_noisy_correlation([18, 15, 12], 1 / 3, shuffle=False, random_state=0)
    matrix, value = solve_relaxation(S)
    assert (np.abs(matrix - 0.5) < 0.3).mean() > 0.2
    assert fit_correlation(S, method="sdp", effort=0.2).certificate_.lower_bound > value + 1


def is_recovered(model, members):
    return np.array_equal(model.labels_ == model.labels_[members][0], members)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_large_cluster_is_recovered_among_singletons(seed):
    S, y = make_noisy_correlation([18] + [1] * 132, 0.1, random_state=seed)
    assert is_recovered(fit_correlation(S, effort=0.05), y == 0)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("size, expected", [(5, False), (24, True)])
def test_a_planted_clique_is_found_above_root_n_and_lost_far_below(size, expected, seed):
    rng = np.random.default_rng(seed)
    edges, members = np.triu(rng.random((150, 150)) < 0.5, 1), rng.permutation(150) < size
    graph = (edges | edges.T | np.outer(members, members)).astype(float)
    assert is_recovered(fit_correlation(graph, 0.9, effort=0.05), members) == expected
