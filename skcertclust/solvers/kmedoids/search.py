"""The first medoids, and restarts from the estimate of the linear relaxation."""

import math

import numpy as np

from ..._utils.typing import Array
from ...problems.kmedoids.problem import KMedoidsProblem
from ..budget import read_clock
from ..progress import Progress, WorkGenerator, run_to_completion
from ..state import SolverState
from .columns import Nearest, build_columns
from .swaps import combine_solutions, run_swaps
from .volume import VolumeSolver

# The medoids are drawn in at most this many batches.
_N_SEEDING_BATCHES = 16

# A round of the first search tries this fraction of the points, within two limits on its distances,
# but at least _CANDIDATES_PER_MEDOID for each medoid.
_CANDIDATE_FRACTION = 0.1
_MIN_DISTANCES = 10**6
_MAX_DISTANCES = 10**8
_CANDIDATES_PER_MEDOID = 8

# The first search ends after a round that gains less than this fraction of the cost.
_MIN_ROUND_GAIN = 0.003


def _draw_medoids(problem: KMedoidsProblem, rng: np.random.Generator) -> tuple[Array, Nearest]:
    """Each point is drawn in proportion to its cost so far, as in k-means++."""
    k, medoids = problem.n_clusters, np.empty(0, dtype=np.int64)
    nearest, costs = Nearest(problem, medoids), problem.weights
    while len(medoids) < k:
        keys = costs / rng.exponential(size=problem.n_points)
        keys[medoids] = -1.0
        size = min(math.ceil(k / _N_SEEDING_BATCHES), k - len(medoids))
        nearest.add_medoids(new := np.argpartition(-keys, size - 1)[:size])
        medoids, costs = np.r_[medoids, new], nearest.costs[:, 0]
    return medoids, nearest


def rank_candidates(
    problem: KMedoidsProblem, medoids: Array, nearest: Nearest, rng: np.random.Generator
) -> Array:
    """All points: the medoids, and then a random order that favors the points near them."""
    order = np.lexsort((nearest.costs[:, 0] / problem.weights, nearest.labels))
    labels, ranks = nearest.labels[order], np.empty(problem.n_points)
    ranks[order] = np.arange(1, len(order) + 1) - np.searchsorted(labels, labels)
    keys = ranks * rng.exponential(size=len(order))
    keys[medoids] = -1.0
    return np.argsort(keys)


def find_initial_medoids(
    problem: KMedoidsProblem, rng: np.random.Generator, deadline: float
) -> Array:
    """Swap in samples of the candidates, so that no round computes all distances."""
    n_points, k = problem.n_points, problem.n_clusters
    n_distances = np.clip(_CANDIDATE_FRACTION * n_points**2, _MIN_DISTANCES, _MAX_DISTANCES)
    n_candidates = max(int(n_distances / n_points), _CANDIDATES_PER_MEDOID * k)
    medoids, nearest = _draw_medoids(problem, rng)
    while (cost := nearest.total_cost) > 0.0 and read_clock() < deadline:
        candidates = rank_candidates(problem, medoids, nearest, rng)[:n_candidates]
        steps = build_columns(problem, candidates, k, nearest.compute_caps(), deadline)
        order = k + rng.permutation(len((columns := run_to_completion(steps)).candidates) - k)
        solution = run_to_completion(run_swaps(columns, np.arange(k), order, deadline))
        swapped = Nearest(problem, columns.candidates[solution.medoids])
        if swapped.total_cost < cost:
            medoids, nearest = columns.candidates[solution.medoids], swapped
        if swapped.total_cost > (1.0 - _MIN_ROUND_GAIN) * cost:
            break
    return medoids


def restart_search(
    state: SolverState[KMedoidsProblem], volume: VolumeSolver
) -> WorkGenerator[bool]:
    """Round the volume's estimate at random, swap, and combine the result with the incumbent."""
    problem, rng, k = state.problem, state.rng, state.problem.n_clusters
    columns, estimate, active = volume.columns, volume.estimate, volume.active
    keys = estimate[active] + rng.random() * rng.random(len(active)) * np.sqrt(estimate[active])
    order = active[np.argsort(-keys)]
    solution = yield from run_swaps(columns, order[:k], np.roll(order, -k))
    if len(medoids := columns.find_columns(state.incumbent)) == k:
        incumbent = yield from run_swaps(columns, medoids, order[:0])
        medoids = combine_solutions(incumbent, solution, len(estimate))
        yield Progress(3e-4 + 3e-8 * problem.n_points)
        if not np.isin(medoids, incumbent.medoids).all():
            solution = yield from run_swaps(columns, medoids, order)
    if not solution.costs.sum() < (1.0 - 1e-12) * state.primal_bound:
        return False
    is_better = state.update_incumbent(columns.candidates[solution.medoids])
    yield Progress(problem.estimate_pass_work(k))
    return is_better
