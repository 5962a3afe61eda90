"""Iterated local search (Lourenço, Martin and Stützle, 2003) with recombination.

Each trial is a full or partial restart, tabu search from a perturbation, or simulated annealing.
A multilevel search on the common refinement recombines its result with the current solution.
"""

import numpy as np
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from ...._utils.labels import renumber_labels
from ...._utils.typing import Array
from ....problems.correlation.problem import CorrelationProblem, build_csr
from ...cost_model import estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator
from ...state import SolverState
from .multilevel_local_search import (
    MIN_POINTS_OUT_OF_CACHE,
    SignedGraph,
    build_signed_graph,
    run_annealing,
    run_multilevel_search,
)
from .tabu_search import run_tabu_search

# Tabu search holds two (n_points, n_points) matrices, and reads one of them at each step.
_MAX_TABU_POINTS = 1000

# Tabu search sums in float32, where weights above this multiple of the median absorb the others.
_MAX_TABU_WEIGHT = 1e4

# Annealing has the remaining probability. At equal work, costs are up to 0.7% higher without it,
# 0.4% without tabu search, and 0.3% without partition crossover.
_RESTART_PROBABILITY, _TABU_PROBABILITY = 0.15, 0.45

# Above _MAX_TABU_POINTS, partial restarts replace tabu search. They split each cluster with
# _SPLIT_PROBABILITY, and scale the default weight by up to exp(_MAX_LOG_PERTURBATION).
_SPLIT_PROBABILITY, _MAX_LOG_PERTURBATION = 0.5, 0.4

# A trial has the relative length min(1 + _DURATION_PER_FAILURE * n_failures, _MAX_DURATION).
_DURATION_PER_FAILURE, _MAX_DURATION = 0.15, 8.0


def _estimate_typical_weight(problem: CorrelationProblem) -> float:
    sample = problem.pairs.data[:: 1 + problem.pairs.nnz // 10_000]
    positive = sample[sample > 0.0]
    return float(np.median(positive)) if len(positive) else abs(problem.default_weight) or 1.0


def drop_entries(graph: SignedGraph, keys: Array, compare: np.ufunc) -> SignedGraph:
    """Omit the pairs whose ``keys`` (n_points,) satisfy ``compare``, and which no move reads."""
    adjacency, keys = graph.adjacency, keys.astype(np.int32)
    is_dropped = compare(np.repeat(keys, np.diff(adjacency.indptr)), keys[adjacency.indices])
    if not is_dropped.any():
        return graph
    entries = np.flatnonzero(~is_dropped)
    indptr = np.searchsorted(entries, adjacency.indptr)
    return graph._replace(
        adjacency=build_csr(adjacency.data[entries], adjacency.indices[entries], indptr)
    )


def find_initial_labels(
    problem: CorrelationProblem, rng: np.random.Generator, deadline: float = np.inf
) -> WorkGenerator[Array]:
    """One multilevel search from singletons. Returns labels of shape (n_points,)."""
    singletons = np.arange(problem.n_points)
    if problem.n_points < MIN_POINTS_OUT_OF_CACHE:
        graph = build_signed_graph(problem)
        return (yield from run_multilevel_search(graph, singletons, rng, None, deadline))
    graph = drop_entries(build_signed_graph(problem), problem.find_components(), np.not_equal)
    order = reverse_cuthill_mckee(graph.adjacency, symmetric_mode=True)  # for cache locality
    rows, inverse = graph.adjacency[order], np.argsort(order)
    adjacency = build_csr(rows.data, inverse[rows.indices], rows.indptr)
    reordered = SignedGraph(adjacency, graph.node_weights[order], graph.default_weight)
    labels = yield from run_multilevel_search(reordered, singletons, rng, None, deadline)
    return labels[inverse]


def select_better_regions(problem: CorrelationProblem, first: Array, second: Array) -> Array:
    """Partition crossover: in each component of overlapping clusters, take the cheaper labels.

    A tie goes to ``second``.
    """
    n_points = problem.n_points
    overlaps = build_csr(
        np.ones(n_points),
        n_points + second[np.argsort(first)],
        np.r_[0, np.cumsum(np.bincount(first, minlength=2 * n_points))],
    )
    region = connected_components(overlaps, directed=False)[1][first]
    gain = np.bincount(
        region, problem.compute_point_costs(first) - problem.compute_point_costs(second)
    )
    return renumber_labels(np.where(gain[region] >= 0.0, n_points + second, first))


def _recombine_labels(
    state: SolverState[CorrelationProblem], graph: SignedGraph, current: Array, labels: Array
) -> WorkGenerator[Array]:
    """Return labels that cost no more than either parent, and update the incumbent."""
    problem = state.problem
    offspring = select_better_regions(problem, current, labels)
    common_refinement = np.unique(current * problem.n_points + labels, return_inverse=True)[1]
    yield Progress(estimate_work(python_calls=150) + 3.0 * problem.estimate_copy_work())
    offspring = yield from run_multilevel_search(graph, offspring, state.rng, common_refinement)
    state.update_incumbent(offspring)
    return offspring


def refine_solution(state: SolverState[CorrelationProblem], labels: Array) -> ProgressIterator:
    """Improve ``labels``, (n_points,), by local search, and recombine them with the incumbent."""
    graph = build_signed_graph(state.problem)
    labels = yield from run_multilevel_search(graph, renumber_labels(labels), state.rng)
    yield from _recombine_labels(state, graph, state.incumbent, labels)


def _perturb_labels(labels: Array, rng: np.random.Generator) -> Array:
    """Merge two clusters, or relabel at random either one cluster or a random subset."""
    n_points, labels = len(labels), labels.copy()
    first, second = labels[rng.integers(n_points, size=2)]
    draw = rng.random()
    if draw < 0.2:
        labels[labels == first] = second
    else:
        is_moved = labels == first if draw < 0.4 else rng.random(n_points) < rng.uniform(0.1, 0.7)
        labels[is_moved] = rng.integers(labels.max() + 3, size=np.count_nonzero(is_moved))
    return labels


def _run_partial_restart(
    graph: SignedGraph, labels: Array, rng: np.random.Generator
) -> WorkGenerator[Array]:
    """Split random clusters into singletons, and search with a perturbed default weight."""
    n_points = len(labels)
    is_split = (rng.random(n_points) < _SPLIT_PROBABILITY)[labels]
    labels = renumber_labels(np.where(is_split, np.arange(n_points), n_points + labels))
    factor = np.exp(rng.uniform(-_MAX_LOG_PERTURBATION, _MAX_LOG_PERTURBATION))
    perturbed = graph._replace(default_weight=factor * graph.default_weight)
    return run_multilevel_search(perturbed, labels, rng)


def run_iterated_search(
    state: SolverState[CorrelationProblem], max_failures: int
) -> ProgressIterator:
    """Run trials until ``max_failures`` in a row have not improved the incumbent."""
    problem, rng, n_points = state.problem, state.rng, state.problem.n_points
    graph, weight_scale = build_signed_graph(problem), _estimate_typical_weight(problem)
    dense = None
    if n_points <= _MAX_TABU_POINTS:
        dense = (problem.to_dense() / weight_scale).clip(-_MAX_TABU_WEIGHT, _MAX_TABU_WEIGHT)
        dense = dense.astype(np.float32)
    sqrt_degree = np.sqrt(max(problem.pairs.nnz / n_points, 1.0))
    current, current_cost, n_failures = state.incumbent, state.primal_bound, 0
    yield Progress(problem.estimate_copy_work())
    while n_failures < max_failures:
        cost, draw = state.primal_bound, rng.random()
        duration = min(1.0 + _DURATION_PER_FAILURE * n_failures, _MAX_DURATION)
        if cost < current_cost:
            current, current_cost = state.incumbent, cost
        if draw < _RESTART_PROBABILITY:
            labels = yield from run_multilevel_search(graph, np.arange(n_points), rng)
        elif draw < _RESTART_PROBABILITY + _TABU_PROBABILITY and dense is None:
            labels = yield from _run_partial_restart(graph, current, rng)
        elif draw < _RESTART_PROBABILITY + _TABU_PROBABILITY and dense is not None:
            n_steps = int(duration * min(400 + 4 * n_points, 1500))
            labels, work = run_tabu_search(dense, _perturb_labels(current, rng), n_steps, rng)
            yield Progress(work)
        else:
            labels = current.copy()
            temperature = weight_scale * np.exp(rng.uniform(np.log(0.3), np.log(1.5 * sqrt_degree)))
            yield from run_annealing(graph, labels, temperature, int(15 * duration), rng)
        labels = yield from run_multilevel_search(graph, labels, rng)
        # Unlike the incumbent, the current solution accepts ties, and so crosses plateaus.
        current = yield from _recombine_labels(state, graph, current, labels)
        n_failures = 0 if state.primal_bound < cost else n_failures + 1
