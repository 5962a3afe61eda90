"""The generators draw from the models that they name."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import pdist
from scipy.stats import kstest

from skcertclust.datasets import make_noisy_correlation, make_stochastic_balls


def compute_ball_centers(n_features, n_clusters, separation):
    """The same seed draws the same offsets at any separation."""
    X, offsets = (
        make_stochastic_balls(n_clusters, n_features, n_clusters, s, shuffle=False, random_state=0)[
            0
        ]
        for s in (separation, 0.0)
    )
    return X - offsets


def build_planted_matrix(y):
    return np.where(y[:, None] == y, 1.0, -1.0) - np.eye(len(y))


@pytest.mark.parametrize(("n_features", "n_clusters"), [(1, 2), (2, 3), (6, 2), (6, 7)])
def test_centers_form_a_simplex_if_the_dimension_allows(n_features, n_clusters):
    assert_allclose(pdist(compute_ball_centers(n_features, n_clusters, 2.5)), 2.5)


@pytest.mark.parametrize(("n_features", "n_clusters"), [(1, 3), (2, 4), (2, 10), (3, 27), (70, 72)])
def test_more_centers_are_still_separated(n_features, n_clusters):
    assert pdist(compute_ball_centers(n_features, n_clusters, 2.5)).min() == pytest.approx(2.5)


@pytest.mark.parametrize("n_features", [1, 2, 6])
def test_points_are_uniform_in_their_ball(n_features):
    X, y = make_stochastic_balls(3001, n_features, 3, 4.0, random_state=0)
    offsets = X - compute_ball_centers(n_features, 3, 4.0)[y]
    volumes = np.linalg.norm(offsets, axis=1) ** n_features
    assert np.bincount(y).tolist() == [1001, 1000, 1000]
    assert volumes.max() <= 1.0
    assert kstest(volumes, "uniform").pvalue > 0.001
    assert_allclose(offsets.T @ offsets / 3001, np.eye(n_features) / (n_features + 2), atol=0.02)


def test_points_on_the_surface():
    X, y = make_stochastic_balls(50, 3, 2, 4.0, surface=True, random_state=0)
    assert_allclose(np.linalg.norm(X - compute_ball_centers(3, 2, 4.0)[y], axis=1), 1.0)


@pytest.mark.parametrize(
    ("make", "size"), [(make_stochastic_balls, 40), (make_noisy_correlation, [20, 20])]
)
def test_seeds_repeat_and_shuffle_shuffles(make, size):
    first, again, other = (make(size, random_state=seed) for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert (first[0] != other[0]).any()
    ordered = make(size, shuffle=False)[1].tolist()
    assert sorted(first[1]) == ordered != first[1].tolist()


@pytest.mark.parametrize("p", [0.0, 0.2, 1.0])
def test_pairs_are_flipped_with_probability_p(p):
    S, y = make_noisy_correlation([100, 60, 1], p, random_state=0)
    assert np.bincount(y).tolist() == [100, 60, 1]
    assert_array_equal(S, S.T)
    assert_array_equal(np.abs(S), 1.0 - np.eye(161))
    for sign in (1.0, -1.0):
        flipped = (S[build_planted_matrix(y) == sign] != sign).mean()
        assert flipped == pytest.approx(p, abs=0.1 * p * (1.0 - p))


@pytest.mark.parametrize(
    ("sizes", "adversary_labels"), [([4], [0, 0, 1, 1]), ([4, 3, 2], [0, 0, 1, 1, 1, 1, 2, 2, 0])]
)
def test_adversarial_noise_matches_a_second_clustering(sizes, adversary_labels):
    S, _ = make_noisy_correlation(sizes, 1.0, noise="adversary", shuffle=False)
    assert_array_equal(S, build_planted_matrix(np.array(adversary_labels)))


def test_adversarial_noise_corrupts_fraction_p():
    (S, y), (adversary_labels, _) = (
        make_noisy_correlation([80, 80, 80], p, noise="adversary", random_state=0) for p in (0.3, 1)
    )
    is_different, is_corrupted = (
        adversary_labels != build_planted_matrix(y),
        build_planted_matrix(y) != S,
    )
    assert not is_corrupted[~is_different].any()
    assert is_corrupted[is_different].mean() == pytest.approx(0.3, abs=0.02)


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        *[(make_stochastic_balls, "n_samples", value) for value in (1, 10.0)],
        *[(make_stochastic_balls, name, 0) for name in ("n_features", "n_clusters")],
        *[(make_stochastic_balls, "separation", value) for value in (-1.0, np.nan, np.inf, "far")],
        *[(make_noisy_correlation, "sizes", value) for value in (5, [], [2, 0], [1.5], [[2]])],
        *[(make_noisy_correlation, "p", value) for value in (-0.1, 1.1, np.nan, "low")],
        (make_noisy_correlation, "noise", "gaussian"),
    ],
)
def test_invalid_argument_is_rejected(make, name, value):
    required = {"sizes": [2, 2]} if make is make_noisy_correlation else {}
    with pytest.raises((ValueError, TypeError), match=f"^{name} "):
        make(**{**required, name: value})
