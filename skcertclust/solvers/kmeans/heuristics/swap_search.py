"""Iterated local search: perturb the incumbent's centers or restart, then descend.

A swap adds a few centers where the cost is high and removes as many of the lowest utility, as in
breathing k-means (Fritzke, 2020). Several workers run trials on copies of the state, and exchange
their incumbents after equal amounts of work, so the result does not depend on the thread count.
"""

import copy

import numpy as np
from scipy.spatial.distance import cdist
from sklearn import config_context
from sklearn.cluster import kmeans_plusplus

from ...._utils.labels import sample_indices
from ...._utils.threads import map_in_threads
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import PARALLEL_SPEEDUP, estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator, count_work
from ...state import SolverState
from ..constraint_registry import create_handler, get_handler_type
from .hartigan import estimate_assignment_work, find_two_nearest, run_hartigan, update_centers
from .regional_descent import run_regional_descent

# Swap sizes are geometric with _SINGLE_SWAP_PROBABILITY, up to _MAX_SWAP_SIZE: large ones fail.
_SINGLE_SWAP_PROBABILITY, _MAX_SWAP_SIZE = 0.45, 5

# A restart must get every cluster right at once, so its probability falls as 1 / k.
_MAX_RESTART_PROBABILITY, _RESTART_PROBABILITY_TIMES_K = 0.4, 2.5

# Randomization, so that trials from one incumbent differ: how often new centers favor the costliest
# clusters, how often removal comes first, and the log-normal noise on the utilities.
_SPLIT_PROBABILITY, _REMOVE_FIRST_PROBABILITY, _UTILITY_NOISE = 0.7, 0.25, 0.3

# Tolerances of the descent between a swap's two halves, and of the one after it. Only a trial that
# is then within _PROMISING_GAP of the incumbent is run to convergence.
_SWAP_TOLERANCE, _COARSE_TOLERANCE, _PROMISING_GAP = 5e-4, 5e-5, 2e-3

# Up to this size, `_sample_few_centers` replaces scikit-learn's k-means++: 9 times as fast on iris.
_MAX_SMALL_ENTRIES = 10_000

# More workers could use more cores, but each leaves a trial unfinished at the work limit.
_N_WORKERS = 4

# The work of each worker between exchanges, which is far above the cost of waking a thread.
_TIME_SLICE = 0.005

# If one assignment takes less work, a trial mostly holds the GIL, so a single worker runs.
_MIN_PARALLEL_WORK = 2e-4


def try_centers(
    state: SolverState[KMeansProblem], centers: Array, work_limit: float = np.inf
) -> WorkGenerator[bool]:
    """Descend from ``centers`` (k, n_features), and return whether the incumbent improved."""
    handler = create_handler(state.problem)
    steps = handler.run_local_search(centers, _COARSE_TOLERANCE, work_limit)
    (labels, centers, cost), work = yield from count_work(steps)
    if cost > state.primal_bound * (1.0 + _PROMISING_GAP):
        return False
    has_converged = state.problem.n_points * _COARSE_TOLERANCE <= 0.01
    if not has_converged and work < work_limit:
        steps = handler.run_local_search(centers, work_limit=work_limit - work)
        labels, centers, cost = yield from steps
    return state.update_incumbent(labels, cost)


def _count_seeding_candidates(n_clusters: int) -> int:
    """Greedy k-means++ evaluates this many candidates for each center."""
    return 2 + int(np.log(n_clusters))


def estimate_seeding_work(problem: KMeansProblem) -> float:
    k, n_entries = problem.n_clusters, problem.points.size
    n_candidates = _count_seeding_candidates(k)
    return k * estimate_work(
        python_calls=100 if problem.is_sparse else 35,
        array_elements=problem.n_points * (4 + 3 * n_candidates)
        + n_entries * (3 if problem.is_sparse else 0.7),
    )


def _sample_few_centers(problem: KMeansProblem, rng: np.random.Generator) -> WorkGenerator[Array]:
    points, weights, k = problem.points, problem.weights, problem.n_clusters
    center_indices: list[int] = []
    nearest = np.full(problem.n_points, np.inf)
    for n_candidates in (1, *[_count_seeding_candidates(k)] * (k - 1)):
        candidates = sample_indices(
            rng, weights * nearest if center_indices else weights, n_candidates
        )
        distances = np.minimum(cdist(points[candidates], points, "sqeuclidean"), nearest)
        best = (distances @ weights).argmin()
        center_indices.append(candidates[best])
        nearest = distances[best]
    yield Progress(k * estimate_work(python_calls=10, array_elements=6 * points.size))
    return points[center_indices]


def sample_centers(problem: KMeansProblem, rng: np.random.Generator) -> WorkGenerator[Array]:
    """Centers (k, n_features) from k-means++ (Arthur and Vassilvitskii, 2007)."""
    if not problem.is_sparse and problem.points.size <= _MAX_SMALL_ENTRIES:
        return (yield from _sample_few_centers(problem, rng))
    seed, weights = int(rng.integers(2**31)), problem.weights
    with config_context(assume_finite=True, skip_parameter_validation=True):
        centers, _ = kmeans_plusplus(
            problem.points, problem.n_clusters, sample_weight=weights, random_state=seed
        )
    yield Progress(estimate_work(python_calls=150) + estimate_seeding_work(problem))
    return centers


def add_centers(state: SolverState[KMeansProblem], centers: Array, n_added: int) -> Array:
    """Append points to ``centers`` (any k, n_features), sampled by their cost."""
    problem = state.problem
    labels, nearest, _ = find_two_nearest(problem, centers)
    costs = problem.weights * nearest
    if state.rng.random() < _SPLIT_PROBABILITY:
        cluster_costs = np.bincount(labels, costs, minlength=len(centers))
        costs *= (cluster_costs / max(cluster_costs.max(), 1e-300))[labels] ** 2
    added = problem.points[sample_indices(state.rng, costs, n_added)]
    return np.vstack([centers, added.toarray() if problem.is_sparse else added])


def remove_centers(state: SolverState[KMeansProblem], centers: Array, n_removed: int) -> Array:
    """Drop the ``centers`` (any k, n_features) whose removal raises the cost least."""
    problem = state.problem
    labels, nearest, second_nearest = find_two_nearest(problem, centers)
    utilities = np.bincount(labels, problem.weights * (second_nearest - nearest), len(centers))
    utilities *= np.exp(state.rng.normal(scale=_UTILITY_NOISE, size=len(centers)))
    keep_mask = np.ones(len(centers), dtype=bool)
    for _ in range(n_removed):
        removed = int(np.argmin(np.where(keep_mask, utilities, np.inf)))
        keep_mask[removed] = False
        # The utility of its nearest neighbor was computed with this center present.
        distances = cdist(centers[removed : removed + 1], centers, "sqeuclidean")[0]
        utilities[np.argmin(np.where(keep_mask, distances, np.inf))] = 1e300
    return centers[keep_mask]


def _sample_trial_centers(state: SolverState[KMeansProblem]) -> WorkGenerator[Array]:
    problem, rng, k = state.problem, state.rng, state.problem.n_clusters
    if rng.random() < min(_MAX_RESTART_PROBABILITY, _RESTART_PROBABILITY_TIMES_K / k):
        return (yield from sample_centers(problem, rng))
    centers = (yield from update_centers(problem, state.incumbent, k))[0]
    size = int(rng.geometric(_SINGLE_SWAP_PROBABILITY))
    size = min(size, _MAX_SWAP_SIZE, k - 1, problem.n_points - k)
    if problem.constraints and rng.random() < get_handler_type(problem).relocation_probability:
        yield Progress(estimate_work(python_calls=15))
        moved = problem.points[rng.choice(problem.n_points, size, replace=False)]
        centers[rng.choice(k, size, replace=False)] = (
            moved.toarray() if problem.is_sparse else moved
        )
        return centers
    operations = [add_centers, remove_centers]
    if k - size > 1 and rng.random() < _REMOVE_FIRST_PROBABILITY:
        operations.reverse()
    work = estimate_work(python_calls=15) + estimate_assignment_work(problem, k)
    yield Progress(work)
    centers = operations[0](state, centers, size)
    centers = (yield from run_hartigan(problem, centers, _SWAP_TOLERANCE))[1]
    yield Progress(work)
    return operations[1](state, centers, size)


class _Worker:
    """An endless sequence of trials, with its own incumbent and random generator."""

    def __init__(self, state: SolverState[KMeansProblem]):
        self.state, self.n_trials = copy.copy(state), 0
        self.state.rng = np.random.default_rng(state.rng.integers(2**63))
        self._steps, self._remaining_work = self._run_trials(), 0.0

    def _run_trials(self) -> ProgressIterator:
        while True:
            yield from try_centers(self.state, (yield from _sample_trial_centers(self.state)))
            self.n_trials += 1

    def run_slice(self, time_slice: float) -> float:
        """Advance by ``time_slice``, less the excess of the last slices. Returns the work."""
        start = self._remaining_work = self._remaining_work + time_slice
        while self._remaining_work > 0.0:
            self._remaining_work -= next(self._steps).work
        return start - self._remaining_work


def run_swap_search(state: SolverState[KMeansProblem], max_failures: int) -> ProgressIterator:
    """Run trials until ``max_failures`` consecutive ones have not improved the incumbent."""
    if state.problem.n_clusters > get_handler_type(state.problem).max_descent_clusters:
        yield from run_regional_descent(state)
        return
    assignment_work = estimate_assignment_work(state.problem, state.problem.n_clusters)
    is_parallel = assignment_work > _MIN_PARALLEL_WORK
    workers = [_Worker(state) for _ in range(_N_WORKERS if is_parallel else 1)]
    time_slice = max(_TIME_SLICE, 2.0 * assignment_work) if is_parallel else 10.0 * assignment_work
    last_trial = max_failures
    while sum(worker.n_trials for worker in workers) < last_trial:
        for worker in workers:
            worker.state.update_incumbent(state.incumbent, state.primal_bound)
        works = map_in_threads(lambda worker: worker.run_slice(time_slice), workers)
        best = min((worker.state for worker in workers), key=lambda other: other.primal_bound)
        if state.update_incumbent(best.incumbent, best.primal_bound):
            last_trial = sum(worker.n_trials for worker in workers) + max_failures
        yield Progress(max(sum(works) / PARALLEL_SPEEDUP, *works))
