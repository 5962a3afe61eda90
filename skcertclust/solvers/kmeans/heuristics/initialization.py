"""The first incumbent, from scikit-learn's KMeans, and the dual bounds that take one pass."""

import math
from contextlib import closing
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans

from ...._utils.labels import downcast_integers
from ...._utils.typing import Array
from ...._utils.warning_filters import ignore_warning
from ....certificate.kmeans import closed_form, low_rank_dual
from ....problems.distances import find_nearest_centers
from ....problems.kmeans.problem import KMeansProblem
from ...budget import read_clock
from ...cost_model import PARALLEL_SPEEDUP, estimate_work
from ...progress import Progress, run_to_completion, run_with_work_limit
from ...state import SolverState
from ..constraint_registry import create_handler
from .hartigan import find_two_nearest, run_hartigan
from .regional_descent import run_regional_descent
from .swap_search import estimate_seeding_work

# A sample of this size rules out the closed-form proof on most data, at a fraction of its work.
_SCREENING_SAMPLE_SIZE = 4000

# Within that size, the proof is cheaper than the screening if k * n_features is at most this.
_MAX_UNSCREENED_ORDER = 200

# A sample of _PILOT_POINTS_PER_CLUSTER * k points locates well-separated clusters. It is tried if
# it is at most _MAX_PILOT_FRACTION of the points, so that a failure costs little.
_PILOT_POINTS_PER_CLUSTER, _MAX_PILOT_FRACTION = 1000, 0.02

# Denser data is usually passed as an array, so KMeans is priced as dense even if it is held sparse.
_MAX_SPARSE_INPUT_DENSITY = 0.1

# The first descent runs outside the budget, and resumes under it. It gets _BASE_DESCENT_WORK, in
# which small data converges, plus _DESCENT_FRACTION of KMeans' work.
_BASE_DESCENT_WORK, _DESCENT_FRACTION = 0.02, 0.3

# Constraints move the centers far from those of KMeans, so that descent gets more.
_BASE_CONSTRAINED_WORK, _CONSTRAINED_FRACTION = 0.2, 4.0

# A regional descent gets this work for each point instead, which is about ten rounds.
_REGIONAL_WORK_PER_POINT = 1e-4

# Stands in for Lloyd's iterations, where the first clustering does not come from KMeans.
TYPICAL_ITERATIONS = 20

# Elkan's algorithm stores k * (k + n_points) distances. Lloyd's computes the same iterates.
_MAX_ELKAN_ENTRIES = 2**27


def estimate_lloyd_work(problem: KMeansProblem, n_iter: float) -> float:
    """The work of ``KMeans(n_init=1)``, whose iterations use all cores."""
    k, n_points, n_entries = problem.n_clusters, problem.n_points, problem.points.size
    if n_entries < _MAX_SPARSE_INPUT_DENSITY * n_points * problem.n_features:
        iteration = estimate_work(scalar_ops=n_points * (20 + 4 * k) + 0.6 * k * n_entries)
    else:
        n_entries = n_points * problem.n_features
        iteration = estimate_work(
            scalar_ops=n_points * (15 + k) + 0.9 * n_entries, float64_flops=1.8 * k * n_entries
        )
    return estimate_seeding_work(problem) + n_iter * iteration / PARALLEL_SPEEDUP


def estimate_search_work(problem: KMeansProblem, n_iter: int) -> float:
    """The work of ``KMeans(n_init=10)``, given that one run took ``n_iter`` iterations.

    That count varies by 40% between seeds. So the typical count of real data, fitted on tables,
    text and images of 10^4 to 3 x 10^5 samples, replaces it as far as the two are compatible.
    """
    typical_n_iter = 12.0 * problem.n_points**0.15
    return 10.0 * estimate_lloyd_work(problem, min(max(typical_n_iter, 0.4 * n_iter), 1.5 * n_iter))


def _label_disjoint_balls(problem: KMeansProblem, centers: Array) -> Array | None:
    """Each point's nearest center, if the clusters lie in disjoint balls of equal radius."""
    labels, sq_distances = find_nearest_centers(problem.points, centers)
    is_separated = 4.0 * sq_distances.max() < pdist(centers, "sqeuclidean").min()
    return labels.astype(np.int64) if is_separated else None


def _find_constrained_labels(
    problem: KMeansProblem, rng: np.random.Generator, deadline: float, **parameters: Any
) -> tuple[Array, int]:
    """Descend under the constraints from the labels of KMeans, unless those satisfy them."""
    handler, n_iter = create_handler(problem), TYPICAL_ITERATIONS
    has_default_init = isinstance(parameters.get("init", ""), str)
    if not has_default_init or (labels := handler.create_even_labels()) is None:
        labels, n_iter = find_initial_labels(problem.relax_constraints(), rng, **parameters)
        if problem.is_feasible(labels):
            return labels, n_iter
    work = _BASE_CONSTRAINED_WORK + _CONSTRAINED_FRACTION * estimate_lloyd_work(problem, n_iter)
    labels = handler.find_first_labels(labels, work, deadline)
    if problem.n_clusters <= handler.max_descent_clusters:
        return labels, n_iter
    state = SolverState(problem, labels, 0.0, rng)
    work = _BASE_CONSTRAINED_WORK + _REGIONAL_WORK_PER_POINT * problem.n_points
    with closing(run_with_work_limit(run_regional_descent(state, deadline), work)) as steps:
        while read_clock() < deadline and next(steps, None):
            pass
    return state.incumbent, n_iter


def find_initial_labels(
    problem: KMeansProblem, rng: np.random.Generator, deadline: float = math.inf, **parameters: Any
) -> tuple[Array, int]:
    """Labels (n_points,) from ``KMeans(**parameters)`` and Hartigan's method, and ``n_iter_``.

    If the centers of a sample already separate all points, KMeans runs on that sample alone. A
    descent under constraints ends at ``deadline``, on `read_clock`, once it has feasible labels.
    """
    k, points = problem.n_clusters, problem.points
    if problem.constraints:
        return _find_constrained_labels(problem, rng, deadline, **parameters)
    if k == 1 or problem.n_points <= k:
        return np.arange(problem.n_points) % k, 1
    sample_size = _PILOT_POINTS_PER_CLUSTER * k
    if (
        sample_size <= _MAX_PILOT_FRACTION * problem.n_points
        and not problem.is_sparse
        and not callable(parameters.get("init"))
    ):
        sample = problem.select_points(np.arange(sample_size))  # the order is pseudo-random
        sample_labels, n_iter = find_initial_labels(sample, rng, **parameters)
        centers = sample.compute_centroids(sample_labels)[0]
        if (
            _label_disjoint_balls(sample, centers) is not None
            and (labels := _label_disjoint_balls(problem, centers)) is not None
        ):
            return labels, n_iter
    if k * (k + problem.n_points) > _MAX_ELKAN_ENTRIES:
        parameters["algorithm"] = "lloyd"
    lloyd = KMeans(k, random_state=int(rng.integers(2**31)), **parameters)
    # KMeans can lose a cluster far from the origin. Hartigan's method refills it.
    with ignore_warning("Number of distinct clusters", module=r"sklearn\.(base|cluster)"):
        lloyd.fit(points, sample_weight=problem.weights)
    work_limit = _BASE_DESCENT_WORK + _DESCENT_FRACTION * estimate_lloyd_work(
        problem, lloyd.n_iter_
    )
    descent = run_hartigan(problem, lloyd.cluster_centers_, work_limit=work_limit)
    return run_to_completion(descent)[0], lloyd.n_iter_


def _can_be_separated(state: SolverState[KMeansProblem]) -> bool:
    """A necessary condition of the closed-form proof: margins exceed the clusters' scatter."""
    problem = state.problem
    if (
        problem.n_points <= _SCREENING_SAMPLE_SIZE
        and problem.n_clusters * problem.n_features <= _MAX_UNSCREENED_ORDER
    ):
        return True
    cluster_weights = np.bincount(state.incumbent, problem.weights)
    sample = problem.select_points(np.arange(min(problem.n_points, _SCREENING_SAMPLE_SIZE)))
    centers = problem.compute_centroids(state.incumbent)[0]
    labels, nearest, second_nearest = find_two_nearest(sample, centers)
    margin = (second_nearest - nearest).min() * cluster_weights.max()
    # Real clusters are anisotropic, and the farthest point gives a direction of large scatter.
    farthest = nearest.argmax()
    members, center = labels == labels[farthest], centers[labels[farthest]]
    projections = (sample.points[members] - center) @ (sample.points[farthest] - center)
    return bool(
        margin > 0.1 * state.primal_bound / problem.n_features
        and margin * nearest[farthest] >= sample.weights[members] @ projections**2
    )


def try_closed_form(state: SolverState[KMeansProblem]) -> Progress:
    problem = state.problem
    is_complete = np.bincount(state.incumbent, minlength=problem.n_clusters).all()
    if not (closed_form.is_applicable(problem) and is_complete and _can_be_separated(state)):
        return Progress(problem.estimate_copy_work())
    return state.update_dual_bound(
        closed_form.KMeansClosedFormProof(downcast_integers(state.incumbent))
    )


def try_spectral_bound(state: SolverState[KMeansProblem]) -> Progress:
    problem = state.problem
    if problem.is_sparse or not problem.n_clusters <= problem.n_features <= low_rank_dual.MAX_WIDTH:
        return Progress(0.0)
    return state.update_dual_bound(low_rank_dual.SpectralProof())
