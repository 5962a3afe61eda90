"""Optimizes an SDP multiplier U V' + V U' of low rank, in time linear in the number of points.

The sum of the top eigenvalues is smoothed by Fermi-Dirac weights, and projected Adam steps (Kingma
and Ba, 2015) raise the smoothed bound while the temperature falls. Its gradients are -2 Z V and
-2 Z U.
"""

import math
from functools import partial

import numpy as np
from scipy.special import expit
from sklearn.utils import gen_batches
from sklearn.utils.extmath import randomized_svd

from ..._utils.jit import jit_fastmath
from ..._utils.labels import sample_indices
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ...certificate.kmeans.low_rank_dual import MAX_WIDTH, LowRankDualProof
from ...problems.distances import compute_distances
from ...problems.kmeans.problem import KMeansProblem
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from ..method import SolverOptions
from ..progress import Progress, ProgressIterator, WorkGenerator
from ..state import SolverState
from .heuristics.hartigan import run_hartigan
from .sample_pilot import measure_sample_gap

# The first annealing run has _FIRST_RUN_WORK / (work of a step) steps, clipped to _MIN_STEPS and
# _MAX_STEPS. Each later run has three times as many, and a higher rank.
_FIRST_RUN_WORK, _MIN_STEPS, _MAX_STEPS = 4.0, 30, 100
_N_RUNS = 5

# The temperatures at the start and the end of a run, in units of cost / k.
_START_TEMPERATURE, _END_TEMPERATURE = 0.1, 0.005

_LEARNING_RATE = 0.15

# With e the excess squared distance to a cell, in mean costs, the initial factors are
# softmax(-_SHARPNESS * e) and _EXCESS_WEIGHT * max(e - _FREE_EXCESS, 0).
_SHARPNESS, _FREE_EXCESS, _EXCESS_WEIGHT = 5.0, 0.5, 0.1

# The factors with their moments take about 40 bytes for each entry. Their entry count is at most
# the larger of _MAX_ENTRIES and _ENTRY_FRACTION * points.size.
_MAX_ENTRIES, _ENTRY_FRACTION = 1.2e7, 0.32
_MAX_RANK = 200
MAX_FEATURES = MAX_WIDTH - 2 * _MAX_RANK

# The optimizer uses _N_DIRECTIONS + 2 * k principal directions. The checker uses all.
_N_DIRECTIONS = 48

# Blocks of this many points stay in the cache, and keep float32 sums accurate.
_BLOCK_SIZE = 2048

# Batches reach about _MAX_COMPETITIVE_GAP, or less given enough iterations. So "auto" uses this
# method from MIN_COMPETITIVE_POINTS on, if its gap on a sample of _PILOT_SIZE points is smaller.
MIN_COMPETITIVE_POINTS, _PILOT_SIZE, _MAX_COMPETITIVE_GAP = 50_000, 4000, 0.02


def is_applicable(problem: KMeansProblem) -> bool:
    return not problem.is_sparse and problem.n_features <= MAX_FEATURES


@jit_fastmath
def _take_adam_step(
    columns: Array, gradient: Array, momentum: Array, variance: Array, rate: float, decay: float
) -> None:
    """Descend on the last columns, and keep them nonnegative."""
    first, step, mixing = columns.shape[1] - gradient.shape[1], np.float32(rate), np.float32(decay)
    for i in range(len(columns)):
        x, g, m, v = columns[i, first:], gradient[i], momentum[i], variance[i]
        for c in range(len(g)):
            m[c] += np.float32(0.1) * (g[c] - m[c])
            v[c] += mixing * (g[c] * g[c] - v[c])
            x[c] = max(x[c] - step * m[c] / (np.sqrt(v[c]) + np.float32(1e-12)), np.float32(0.0))


def _initialize_factors(
    state: SolverState[KMeansProblem], rank: int, unit: float
) -> WorkGenerator[Array]:
    """(n_points, 2 * rank): soft memberships of small cells, and the excess distances to them."""
    problem = state.problem
    sample = problem.select_points(np.arange(min(problem.n_points, 100 * rank)))
    extra = sample_indices(state.rng, sample.weights, max(rank - problem.n_clusters, 0))
    centers = np.vstack([problem.compute_centroids(state.incumbent)[0], sample.points[extra]])
    cells = (yield from run_hartigan(sample, centers[:rank], 1e-3))[1]
    excess = (compute_distances(problem.points, cells) / unit).clip(max=1e3).astype(np.float32) ** 2
    excess -= excess.min(axis=1, keepdims=True)
    membership = np.exp(np.float32(-_SHARPNESS) * excess)
    membership /= membership.sum(axis=1, keepdims=True)
    yield Progress(
        estimate_work(array_elements=10 * excess.size, simd_ops=problem.points.size * rank)
    )
    penalties = np.maximum(excess - _FREE_EXCESS, 0.0) * _EXCESS_WEIGHT
    return np.hstack([membership, penalties], dtype=np.float32)


def _compute_occupations(values: Array, total: int, temperature: float) -> Array:
    """Fermi-Dirac weights of ascending eigenvalues, summing to at most ``total``."""
    low, high = 0.0, max(values[-1], 0.0) + 20.0 * temperature
    for _ in range(25):
        level = 0.5 * (low + high)
        weights = expit((values - level) / temperature)
        low, high = (level, high) if weights.sum() > total else (low, level)
    return weights


def _count_directions(problem: KMeansProblem) -> int:
    return min(problem.n_features, problem.n_points, _N_DIRECTIONS + 2 * problem.n_clusters)


def _choose_rank(problem: KMeansProblem, run_index: int) -> int:
    rank = (1.5 * problem.n_clusters + 5) * 1.5**run_index
    capacity = max(_MAX_ENTRIES / problem.n_points, _ENTRY_FRACTION * problem.n_features)
    return max(int(min(rank, _MAX_RANK, capacity, problem.n_points)), 2)


def _estimate_step_work(problem: KMeansProblem, rank: int) -> float:
    width = _count_directions(problem) + 2 * rank
    n_entries = problem.n_points * width
    pass_work = estimate_work(array_elements=1.2 * n_entries, float32_flops=2.5 * n_entries * width)
    speedup = PARALLEL_SPEEDUP if problem.n_points > 2 * _BLOCK_SIZE else 1.0
    return pass_work / speedup + estimate_work(python_calls=150, eigensolver_size=1.5 * width)


def _count_first_steps(problem: KMeansProblem) -> int:
    n_steps = _FIRST_RUN_WORK / _estimate_step_work(problem, _choose_rank(problem, 0))
    return int(np.clip(n_steps, _MIN_STEPS, _MAX_STEPS))


def estimate_first_proof_work(problem: KMeansProblem) -> float:
    size = problem.points.size
    work = _count_first_steps(problem) * _estimate_step_work(problem, _choose_rank(problem, 0))
    return 1.3 * work + estimate_work(array_elements=10 * size, simd_ops=size * problem.n_features)


def _project_points(problem: KMeansProblem, unit: float) -> WorkGenerator[Array]:
    """The centered points, in their leading principal directions if there are many features."""
    points, n_directions = problem.points, _count_directions(problem)
    mean, axes = problem.weights @ points / problem.weights.sum(), np.eye(n_directions)
    if n_directions < problem.n_features:
        sample = points[: 30 * n_directions] - mean
        axes = randomized_svd(sample, n_directions, n_iter=2, random_state=0)[2].T
        yield Progress(estimate_work(float64_flops=24 * sample.size * n_directions))
    result = np.empty((problem.n_points, n_directions), dtype=np.float32)
    for rows in gen_batches(problem.n_points, 1 + 2**20 // problem.n_features):
        result[rows] = ((points[rows] - mean) @ axes / unit).clip(-1e6, 1e6)
        size = points[rows].size
        yield Progress(
            estimate_work(array_elements=3 * size, float64_flops=2 * size * n_directions)
        )
    return result


class _FactorOptimizer:
    """``columns`` (n_points, n_directions + 2 * rank) holds the points, U and V."""

    def __init__(self, columns: Array, rank: int, weights: Array):
        self.columns, self._first = columns, columns.shape[1] - 2 * rank
        self._roots = np.sqrt(weights / weights.sum()).astype(np.float32)
        self._momentum, self._variance = np.zeros((2, len(columns), 2 * rank), dtype=np.float32)
        self._blocks = list(gen_batches(len(columns), _BLOCK_SIZE))
        # The permutation of the columns that exchanges U and V.
        self._exchange = np.r_[: self._first, self._first + np.roll(np.arange(2 * rank), rank)]

    def _compute_block_moments(self, rows: slice) -> Array:
        block = self.columns[rows] * self._roots[rows, None]
        return np.vstack([self._roots[rows] @ block, block.T @ block])

    def take_step(self, n_values: int, temperature: float, rate: float, decay: float) -> None:
        moments = np.sum(map_in_threads(self._compute_block_moments, self._blocks), 0, np.float64)
        mean, covariance = moments[0], moments[1:] - np.outer(moments[0], moments[0])
        root = np.linalg.cholesky(covariance + np.diag(1e-5 * moments[1:].diagonal() + 1e-9))
        values, vectors = np.linalg.eigh(root.T @ root[self._exchange])
        weights = _compute_occupations(values, n_values, temperature)
        vectors, weights = vectors[:, weights > 1e-4], weights[weights > 1e-4]
        paired_columns = self._exchange[self._first :]
        mixing = (np.linalg.solve(root.T, vectors) * weights) @ (root @ vectors)[paired_columns].T
        offset = (mean[paired_columns] - mean @ mixing).astype(np.float32)
        mixing = mixing.astype(np.float32)

        def update_block(rows: slice) -> None:
            gradient = self.columns[rows] @ mixing + offset
            adam_state = self._momentum[rows], self._variance[rows]
            _take_adam_step(self.columns[rows], gradient, *adam_state, rate, decay)

        map_in_threads(update_block, self._blocks)


def _run_annealing(state: SolverState[KMeansProblem], rank: int, n_steps: int) -> ProgressIterator:
    """Works in units in which the weights sum to 1 and the incumbent costs 1."""
    problem, k, d = state.problem, state.problem.n_clusters, _count_directions(state.problem)
    unit = math.sqrt(state.primal_bound / problem.weights.sum())
    columns = np.empty((problem.n_points, d + 2 * rank), dtype=np.float32)
    columns[:, :d] = yield from _project_points(problem, unit)
    columns[:, d:] = yield from _initialize_factors(state, rank, unit)
    optimizer = _FactorOptimizer(columns, rank, problem.weights)
    for step, temperature in enumerate(np.geomspace(_START_TEMPERATURE, _END_TEMPERATURE, n_steps)):
        rate = _LEARNING_RATE * min(1.0, 2.0 * (1.0 - step / n_steps) + 0.02)
        try:
            optimizer.take_step(k - 1, temperature / k, rate, max(1.0 / (step + 1), 0.02))
        except np.linalg.LinAlgError:
            return
        yield Progress(_estimate_step_work(problem, rank))
    del optimizer
    # Each factor takes one power of the unit, as a float32 unless that could underflow.
    factors = columns[:, d:] * (np.float32(unit) if unit > 1e-15 else np.float64(unit))
    del columns
    yield state.update_dual_bound(LowRankDualProof(factors[:, :rank], factors[:, rank:]))


def optimize_low_rank_dual(
    state: SolverState[KMeansProblem], options: SolverOptions
) -> ProgressIterator:
    if options.method == "auto":
        rank, n_steps = _choose_rank(state.problem, 0), _count_first_steps(state.problem)
        pilot = partial(_run_annealing, rank=rank, n_steps=n_steps)
        if (yield from measure_sample_gap(state, pilot, _PILOT_SIZE)) > _MAX_COMPETITIVE_GAP:
            return
    for run_index in range(_N_RUNS):
        n_steps = _count_first_steps(state.problem) * 3**run_index
        yield from _run_annealing(state, _choose_rank(state.problem, run_index), n_steps)
