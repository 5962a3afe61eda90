"""Chooses the rbf gamma and the cosine threshold by the silhouette of a subsample.

``distances`` has shape (n_samples, n_samples) throughout.
"""

import math

import numpy as np
from scipy import linalg, sparse
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import silhouette_score

from ..._utils.typing import Array, Matrix
from ...problems.correlation.affinity import apply_rbf, compute_cosine, compute_cross_distances
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ...solvers.correlation.heuristics.iterated_search import find_initial_labels
from ...solvers.progress import run_to_completion

type Candidates = dict[float, tuple[float, int]]

_MAX_SAMPLES = 600

# Many clusters need a narrower kernel than the initial one. One cluster with most samples raises
# the mean similarity to its own, and needs a wider kernel to avoid being split.
_NARROWING_FACTORS = 2.0 ** np.arange(1, 7)
_WIDENING_FACTORS = 1.0 / _NARROWING_FACTORS

# Partitioning a single blob scores up to about 0.35, so only more than this shows real clusters.
_MIN_SILHOUETTE = 0.4

# Among the silhouettes within _SILHOUETTE_TOL of the best, the gamma tried first is chosen.
_SILHOUETTE_TOL = 0.05

# A sample beyond _OUTLIER_FACTOR times the typical distance would dominate the variance.
_OUTLIER_FACTOR = 10.0

# The number of Gaussian reference samples, which have at most _MAX_SAMPLES rows in all.
_MAX_REFERENCE_DRAWS = 4

# No Gaussian's partition has a higher silhouette, so the reference is then skipped.
_MAX_REFERENCE_SILHOUETTE = 0.8

# On Gaussian samples, the silhouette's standard deviation is about the coefficient of variation of
# the distances over sqrt(n_samples + offset).
_NOISE_SAMPLE_OFFSET = 60

# The standard deviations by which real clusters exceed the reference, over all kernels and over the
# wide ones. In high dimensions, tiny clusters give the reference a best score that hides coarse
# structure, hence the second test. Its scores vary more.
_MIN_Z_SCORES = np.array([2.0, 4.0])

# With one cluster, gamma is 1 / diameter**2, and pairs within twice the diameter are matches.
ONE_CLUSTER_THRESHOLD = math.exp(-4.0)

# The fractions of pairs above the candidate cosine thresholds, by distance from 1/8. In high
# dimensions many candidates tie, and the first then suits a moderate number of clusters.
_MATCH_FRACTIONS = 2.0 ** -np.array(sorted(np.arange(0.5, 6.5, 0.5), key=lambda x: abs(x - 3.0)))

# Cosine silhouettes can all be below _SILHOUETTE_TOL, so it is limited to this share of the best.
_RELATIVE_SILHOUETTE_TOL = 0.2

# A higher cosine threshold would cut through the rounding error of parallel rows.
_MAX_COSINE_THRESHOLD = 1.0 - 1e-9


def _compute_silhouette(distances: Array, labels: Array) -> float:
    """The mean of the silhouettes with and without the singletons, which count as 0 in both.

    An outlier is the nearest other cluster of the samples around it, which lowers their scores.
    """
    scores = []
    for min_size in (1, 2):
        rows = np.flatnonzero(np.bincount(labels)[labels] >= min_size)
        if not 1 < len(np.unique(labels[rows])) < len(rows):
            break
        score = silhouette_score(distances[np.ix_(rows, rows)], labels[rows], metric="precomputed")
        scores.append(score * len(rows) / len(labels))
    return float(np.mean(scores)) if scores else -1.0


def _find_labels(weights: Array) -> Array:
    """A quick clustering of ``weights`` (n_samples, n_samples), whose diagonal is overwritten."""
    np.fill_diagonal(weights, 0.0)
    pairs = sparse.csr_array(weights)
    problem = CorrelationProblem(build_csr(pairs.data, pairs.indices, pairs.indptr), 0.0)
    return run_to_completion(find_initial_labels(problem, np.random.default_rng(0)))


def _evaluate_gamma(distances: Array, gamma: float, threshold: float | None) -> tuple[float, int]:
    """The silhouette of a quick clustering, and how many of its clusters are not singletons."""
    weights, n_samples = apply_rbf(distances.copy(), gamma), len(distances)
    weights -= (
        (weights.sum() - n_samples) / (n_samples * (n_samples - 1))
        if threshold is None
        else threshold
    )
    labels = _find_labels(weights)
    return _compute_silhouette(distances, labels), int(np.sum(np.bincount(labels) > 1))


def _evaluate_candidates(distances: Array, threshold: float | None) -> Candidates:
    """`_evaluate_gamma` by gamma: the initial one, then the wider, then the narrower kernels."""
    initial_gamma = 10.0 / float((distances**2).mean())  # the mean is twice the total variance
    gammas = initial_gamma * np.r_[1.0, _WIDENING_FACTORS, _NARROWING_FACTORS]
    return {gamma: _evaluate_gamma(distances, gamma, threshold) for gamma in gammas.tolist()}


def _get_best_silhouettes(candidates: Candidates) -> Array:
    """The best silhouette of all candidates, and that without the narrower kernels."""
    scores = [score for score, _ in candidates.values()]
    return np.array([max(scores), max(scores[: -len(_NARROWING_FACTORS)])])


def _select_gamma(candidates: Candidates) -> float:
    (initial_gamma, (initial_score, initial_n_clusters)), *others = candidates.items()
    scores = {initial_gamma: initial_score}
    for gamma, (score, n_clusters) in others[: len(_WIDENING_FACTORS)]:
        if initial_score >= _MIN_SILHOUETTE and n_clusters < initial_n_clusters:
            break  # the silhouette would reward merging real clusters
        scores[gamma] = score
    for gamma, (score, _) in others[len(_WIDENING_FACTORS) :]:
        if score >= _MIN_SILHOUETTE:
            scores[gamma] = score
    min_score = max(scores.values()) - _SILHOUETTE_TOL
    return next(gamma for gamma, score in scores.items() if score >= min_score)


def _compute_reference_silhouettes(distances: Array) -> Array:
    """The mean `_get_best_silhouettes` of Gaussian samples with the same size and covariance.

    The gap statistic (Tibshirani, Walther and Hastie, 2001) also compares with a null reference,
    but a uniform one.
    """
    n_samples, gram = len(distances), -0.5 * distances**2
    gram -= gram.mean(axis=0)
    gram -= gram.mean(axis=1, keepdims=True)
    variances = linalg.eigvalsh(gram)[::-1] / n_samples
    deviations = np.sqrt(variances[variances > 1e-6 * variances[0]])
    rng, scores = np.random.default_rng(0), []
    for _ in range(min(_MAX_SAMPLES // n_samples, _MAX_REFERENCE_DRAWS)):
        sample = rng.normal(size=(len(deviations), n_samples)).T * deviations
        scores.append(_get_best_silhouettes(_evaluate_candidates(squareform(pdist(sample)), None)))
    return np.mean(scores, axis=0)


def _has_clusters(distances: Array, silhouettes: Array) -> bool:
    """Whether either silhouette is clearly above that of a Gaussian with the same covariance."""
    if silhouettes[0] > _MAX_REFERENCE_SILHOUETTE:
        return True
    condensed = squareform(distances, checks=False)
    noise = condensed.std() / condensed.mean() / math.sqrt(len(distances) + _NOISE_SAMPLE_OFFSET)
    reference = _compute_reference_silhouettes(distances)
    return bool((silhouettes > reference + _MIN_Z_SCORES * noise).any())


def _draw_subsample(X: Matrix, rng: np.random.Generator) -> Matrix:
    if X.shape[0] <= _MAX_SAMPLES:
        return X
    return X[np.sort(rng.permutation(X.shape[0])[:_MAX_SAMPLES])]


def choose_cosine_threshold(X: Matrix, rng: np.random.Generator) -> float | str:
    """Return "mean", unless a quantile of the similarities has a clearly better silhouette."""
    sample = _draw_subsample(X, rng)
    if sample.shape[0] < 3:  # the silhouette is undefined
        return "mean"
    similarities = compute_cosine(sample, sample)
    condensed = squareform(similarities, checks=False)
    distances = squareform(np.sqrt(np.maximum(1.0 - condensed, 0.0)))
    quantiles = np.quantile(condensed, 1.0 - _MATCH_FRACTIONS, method="midpoint")
    thresholds = np.minimum(np.r_[condensed.mean(), quantiles], _MAX_COSINE_THRESHOLD)
    scores = np.array(
        [_compute_silhouette(distances, _find_labels(similarities - value)) for value in thresholds]
    )
    tolerance = min(_SILHOUETTE_TOL, _RELATIVE_SILHOUETTE_TOL * abs(scores.max()))
    index = np.argmax(scores >= scores.max() - tolerance)
    return float(thresholds[index]) if index else "mean"


def choose_rbf_parameters(
    X: Matrix, threshold: float | str, rng: np.random.Generator
) -> tuple[float, float | str]:
    """Return gamma and the threshold. Only the threshold "auto" can be replaced.

    Gamma starts from 5 over the total variance, and moves where the silhouette is clearly better.
    """
    sample = _draw_subsample(X, rng)
    distances = compute_cross_distances(sample, sample)
    median_distances = np.median(distances, axis=1)
    is_inlier = median_distances <= _OUTLIER_FACTOR * np.quantile(
        median_distances, 0.9, method="lower"
    )
    if distances[np.ix_(is_inlier, is_inlier)].any():
        distances = distances[np.ix_(is_inlier, is_inlier)]
    if not distances.any():
        return 1.0, threshold
    scale = float(distances.max())
    distances /= scale
    candidates = _evaluate_candidates(distances, None if isinstance(threshold, str) else threshold)
    gamma = _select_gamma(candidates)
    if threshold == "auto" and not _has_clusters(distances, _get_best_silhouettes(candidates)):
        gamma, threshold = 1.0, ONE_CLUSTER_THRESHOLD
    gamma = gamma / scale / scale
    if not 1e-300 < gamma < 1e300:
        raise ValueError(
            "The squared distances between rows are out of float64's range: gamma would be "
            f"{gamma:g}, outside (1e-300, 1e300). Rescale X."
        )
    return gamma, threshold
