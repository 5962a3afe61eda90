"""The random models of the two papers."""

from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state, check_scalar

from ._utils.typing import Array

__all__ = ["make_noisy_correlation", "make_stochastic_balls"]


def _make_simplex(n_vertices: int) -> Array:
    """A regular simplex with edges of length 1, of shape (n_vertices, n_vertices - 1)."""
    vertices = np.zeros((n_vertices, n_vertices - 1))
    for j in range(1, n_vertices):
        vertices[j] = vertices[:j].mean(axis=0)
        vertices[j, j - 1] = np.sqrt((j + 1) / (2 * j))
    return vertices


def make_stochastic_balls(
    n_samples: int = 100,
    n_features: int = 2,
    n_clusters: int = 2,
    separation: float = 3.0,
    *,
    surface: bool = False,
    shuffle: bool = True,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Draw points uniformly from unit balls: the model of Iguchi, Mixon, Peterson and Villar.

    Parameters
    ----------
    n_samples : int, default=100
        The number of points in all, shared equally among the balls.
    n_features : int, default=2
        The dimension.
    n_clusters : int, default=2
        The number of balls. Their centers form a regular simplex where the dimension allows, and
        otherwise lie on a square grid.
    separation : float, default=3.0
        The minimum distance between two centers. Above 2 the balls are disjoint.
    surface : bool, default=False
        Draw from the balls' surfaces instead.
    shuffle : bool, default=True
        Whether to shuffle the rows.
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    X : ndarray of shape (n_samples, n_features)
        The points.
    y : ndarray of shape (n_samples,)
        The ball of each.
    """
    check_scalar(n_features, "n_features", Integral, min_val=1)
    check_scalar(n_clusters, "n_clusters", Integral, min_val=1)
    check_scalar(n_samples, "n_samples", Integral, min_val=n_clusters)
    check_scalar(separation, "separation", Real, min_val=0)
    if not np.isfinite(separation):
        raise ValueError(f"separation == {separation}, must be finite.")
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    centers = np.zeros((n_clusters, n_features))
    if n_clusters <= n_features + 1:
        centers[:, : n_clusters - 1] = _make_simplex(n_clusters)
    else:
        side, quotient = int(np.ceil(n_clusters ** (1 / n_features) - 1e-9)), np.arange(n_clusters)
        for j in range(n_features):
            quotient, centers[:, j] = np.divmod(quotient, side)
    y = np.arange(n_samples) * n_clusters // n_samples
    if shuffle:
        rng.shuffle(y)
    X = rng.standard_normal((n_samples, n_features))
    radii = 1.0 if surface else rng.random(n_samples) ** (1 / n_features)
    X *= (radii / np.linalg.norm(X, axis=1))[:, None]
    X += (separation * centers)[y]
    return X, y


def make_noisy_correlation(
    sizes: Any,
    p: float = 0.1,
    *,
    noise: str = "flip",
    shuffle: bool = True,
    random_state: Any = None,
) -> tuple[Array, Array]:
    """Draw noisy "same or different" judgments: the model of Mathieu and Schudy.

    Parameters
    ----------
    sizes : sequence of int
        The size of each planted cluster.
    p : float, default=0.1
        The probability that a pair is corrupted.
    noise : {"flip", "adversary"}, default="flip"
        ``"flip"`` reverses every corrupted pair. ``"adversary"`` sets them to agree with a
        second clustering: it splits each cluster in two, and joins each half to a half of the next
        cluster. Its errors are consistent with each other, whereas random flips cancel.
    shuffle : bool, default=True
        Whether to shuffle the objects.
    random_state : int, RandomState or None, default=None
        The seed.

    Returns
    -------
    S : ndarray of shape (n_samples, n_samples)
        Symmetric, +1 for "same" and -1 for "different", with a zero diagonal.
    y : ndarray of shape (n_samples,)
        The planted cluster of each object.
    """
    sizes = np.asarray(sizes)
    if sizes.ndim != 1 or not sizes.size or sizes.dtype.kind not in "iu" or sizes.min() < 1:
        raise ValueError(
            f"sizes must list the size of each cluster, as ints of at least 1. Got {sizes}."
        )
    if not (isinstance(p, Real) and 0 <= p <= 1):
        raise ValueError(f"p must be a probability, from 0 to 1. Got {p!r}.")
    if noise not in ("flip", "adversary"):
        raise ValueError(f"noise must be 'flip' or 'adversary'. Got {noise!r}.")
    rng = np.random.default_rng(check_random_state(random_state).randint(2**31))
    y = np.repeat(np.arange(len(sizes)), sizes)
    is_second_half = np.concatenate([np.arange(size) >= (size + 1) // 2 for size in sizes])
    adversary_labels = (y + is_second_half) % max(len(sizes), 2)
    if shuffle:
        order = rng.permutation(len(y))
        y, adversary_labels = y[order], adversary_labels[order]
    is_same = y[:, None] == y
    is_corrupted = np.triu(rng.random((len(y), len(y)), dtype=np.float32) < p, 1)
    corrupted_values = (
        ~is_same if noise == "flip" else adversary_labels[:, None] == adversary_labels
    )
    S = np.where(np.where(is_corrupted | is_corrupted.T, corrupted_values, is_same), 1.0, -1.0)
    np.fill_diagonal(S, 0.0)
    return S, y
