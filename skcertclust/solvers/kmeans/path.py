"""k-means for several k on the same points, where neighboring k share incumbents and proofs."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import pairwise, takewhile
from typing import Any

import numpy as np

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from ...certificate.checker import Checker
from ...certificate.kmeans.closed_form import KMeansClosedFormProof
from ...certificate.kmeans.lagrangian import KMeansLagrangianProof
from ...certificate.kmeans.low_rank_dual import SpectralProof
from ...certificate.kmeans.outlier_reduction import OutlierProof
from ...certificate.proof import Proof
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from ..budget import Budget, read_clock
from ..cost_model import estimate_work
from ..fit_context import FitContext
from ..method import SolverOptions
from ..progress import WorkGenerator, run_to_completion, run_with_work_limit
from ..result import SolveResult
from ..stages import Stage
from ..state import SolverState
from .assignment.exact_feasibility import NoFeasibleLabelsError
from .column_generation.solver import MAX_LOW_DIMENSION, DualWarmStart, run_column_generation
from .constraint_registry import create_handler, create_handlers
from .grid_aggregation import MAX_UNAGGREGATED_POINTS
from .heuristics.hartigan import estimate_assignment_work
from .heuristics.initialization import estimate_lloyd_work, find_initial_labels
from .heuristics.swap_search import add_centers, remove_centers, try_centers
from .silhouette import estimate_silhouette_work
from .solve import STAGES, solve

# Warm-started column generation runs first, for this fraction of the budget and at most this work.
# On 3,000 planar points it saves 35% of the work, and on 10,000 it closes gaps at effort=0.05.
_WARM_START_FRACTION, _MAX_WARM_START_WORK = 0.8, 1.5

# It starts with a small slack, which is safe if exact pricing took at most this fraction of that.
_MAX_PRICING_FRACTION = 0.25

# The primal search would exhaust a smaller budget, so there an open gap is no obstacle.
_SMALL_BUDGET = 1.0

# The final exchange of proofs gets this fraction of the time of one k.
_EXCHANGE_FRACTION = 0.5

# This much work runs whatever the deadline, so that on small data every k is reached.
_GRACE_WORK = 0.3


def _estimate_report_work(problem: KMeansProblem) -> float:
    """The work that a k needs after its search: one-pass bounds, certificate and silhouette."""
    return (
        8.0 * problem.estimate_copy_work()
        + estimate_assignment_work(problem, problem.n_clusters)
        + estimate_work(python_calls=2000)
        + estimate_silhouette_work(problem)
    )


def _transfer_centers(
    state: SolverState[KMeansProblem], neighbor: SolverState[KMeansProblem]
) -> None:
    """Descend from the neighbor's centers, with some added or removed to match k."""
    k, other = state.problem.n_clusters, neighbor.problem.n_clusters
    if min(k, other) == 1 or max(k, other) >= state.problem.n_points:
        return
    centers = neighbor.problem.compute_centroids(neighbor.incumbent)[0]
    resize = add_centers if k > other else remove_centers
    run_to_completion(try_centers(state, resize(state, centers, abs(k - other))))


def _select_transferable_proofs(
    state: SolverState[KMeansProblem], neighbor: SolverState[KMeansProblem]
) -> list[Proof]:
    """The neighbor's proof if it could raise the dual bound, copied to drop its cached result."""
    proof, k = neighbor.proof, state.problem.n_clusters
    if isinstance(proof, KMeansLagrangianProof):
        # It is slow to check, but its bound is known unless it uses constraints, which vary with k.
        bound = state.problem.weights @ proof.duals - k * proof.pricing_upper_bound
        is_useful = not proof.constraint_kinds and bound > state.dual_bound
    elif isinstance(proof, OutlierProof):
        is_useful = len(proof.outliers) < k
    else:  # the one-pass bounds were tried at each k
        is_useful = not isinstance(proof, KMeansClosedFormProof | SpectralProof)
    return [copy.deepcopy(proof)] if is_useful else []


def _check_proofs(proofs: list[Proof], state: SolverState, *_: Any) -> WorkGenerator[None]:
    yield from map(state.update_dual_bound, proofs)


def _run_warm_start(warm_start: DualWarmStart, state: SolverState, *_: Any) -> WorkGenerator[None]:
    """It precedes the primal search, which is needless if the gap closes."""
    yield from try_centers(state, state.problem.compute_centroids(state.incumbent)[0])
    yield from run_with_work_limit(run_column_generation(state, warm_start), warm_start.work_limit)


def _is_worth_warm_starting(previous: SolverState, work: float, work_limit: float) -> bool:
    """Whether column generation did well at the previous k, with a budget of ``work``."""
    problem = previous.problem
    if isinstance(previous.proof, KMeansLagrangianProof):
        check_work = Checker().check_proof(previous.proof, problem).work
        is_cheap = check_work <= _MAX_PRICING_FRACTION * work_limit
        return is_cheap and (previous.is_closed or work < _SMALL_BUDGET)
    # k = 1 runs no bounding method, so decide from the shape of the data.
    is_low_dimension = not problem.is_sparse and problem.n_features <= MAX_LOW_DIMENSION
    is_small = problem.n_points <= MAX_UNAGGREGATED_POINTS
    return problem.n_clusters == 1 and is_low_dimension and is_small


def _create_transfer_stages(
    previous: SolverState, neighbors: list[SolverState], options: SolverOptions
) -> Iterator[Stage]:
    """Stages that reuse the result of the previous k. ``neighbors`` is k - 1, k and k + 1."""
    # Another k's duals are a poor start, so they are tried only in the final exchange.
    if previous.proof.method != "prices":
        yield Stage(partial(_check_proofs, _select_transferable_proofs(neighbors[1], previous)))
    budget, ks = options.budget, [state.problem.n_clusters for state in neighbors]
    work = min(budget.work_limit, budget.clock_deadline - budget.start_time)
    work_limit = min(_WARM_START_FRACTION * work, _MAX_WARM_START_WORK)
    can_estimate_dual = ks[1] <= 2 * ks[0] and not previous.problem.constraints
    if can_estimate_dual and _is_worth_warm_starting(previous, work, work_limit):
        slopes = -np.diff([state.primal_bound for state in neighbors]) / np.diff(ks)
        warm_start = DualWarmStart(float(slopes.clip(0.0).prod() ** (1 / len(slopes))), work_limit)
        yield Stage(partial(_run_warm_start, warm_start), ("auto", "prices"))


def _iter_neighbor_pairs(
    states: list[SolverState], deadline: float
) -> Iterable[tuple[SolverState, SolverState]]:
    """Pairs (neighbor, state) in ascending and then descending order of k, until ``deadline``."""
    pairs = [*pairwise(states), *pairwise(states[::-1])]
    return takewhile(lambda _: read_clock() < deadline, pairs)


def _find_incumbents(
    problems: Iterable[KMeansProblem],
    rng: np.random.Generator,
    deadline: float,
    is_reported: bool = True,
) -> tuple[list[SolverState[KMeansProblem]], list[int]]:
    """An incumbent for each k, improved from its neighbors, and Lloyd's iteration counts.

    The lists end at the first k that would pass ``deadline``, with its report if ``is_reported``.
    """
    states: list[SolverState[KMeansProblem]] = []
    iterations, work, reserve, search_seconds = [], 0.0, 0.0, 0.0
    for current in problems:
        start_time = read_clock()
        report_work = is_reported * _estimate_report_work(current)
        is_late = start_time + search_seconds + reserve + report_work > deadline
        if is_late and (work + reserve > _GRACE_WORK or (states and start_time > deadline + 0.5)):
            break
        labels, n_iter = find_initial_labels(current, rng, deadline)
        states.append(SolverState(current, labels, 0.0, rng))
        iterations.append(n_iter)
        work, reserve = work + estimate_lloyd_work(current, n_iter), reserve + report_work
        search_seconds = read_clock() - start_time
    for neighbor, state in _iter_neighbor_pairs(states, deadline - reserve - search_seconds):
        _transfer_centers(state, neighbor)
    return states, iterations


def cluster_resample(
    problem: KMeansProblem,
    is_constrained: bool,
    ks: Sequence[int],
    n_draws: int,
    evaluation_indices: Array,
    budget: Budget,
    seed: int,
) -> list[Array]:
    """Cluster a bootstrap resample at each k that ``budget`` allows, and label some points."""
    rng = np.random.default_rng(seed)
    if is_constrained:  # equal samples may go to different clusters, and each keeps its weight
        drawn = np.sort(rng.integers(problem.n_points, size=problem.n_points))
        weights = problem.weights[drawn]
    else:
        counts = rng.multinomial(n_draws, problem.weights / problem.weights.sum())
        drawn = np.flatnonzero(counts)
        weights = counts[drawn] / counts.max()
    drawn_points, points = problem.points[drawn], problem.points[evaluation_indices]

    def build_resample(k: int) -> KMeansProblem:
        resample, handlers = KMeansProblem(drawn_points, weights, k), create_handlers(problem)
        scale = weights.sum() / problem.weights.sum()
        constraints = (handler.derive_constraint(resample, drawn, scale) for handler in handlers)
        return resample.replace_constraints(tuple(constraints))

    def label_points(state: SolverState[KMeansProblem]) -> Array:
        centers = state.problem.compute_centroids(state.incumbent)[0]
        if not problem.constraints:
            return find_nearest_centers(points, centers[np.unique(state.incumbent)])[0]
        return create_handler(problem).assign_points(centers)[evaluation_indices]

    # The constraints of a resample can be infeasible, and it then does not count.
    with manage_threads(), suppress(NoFeasibleLabelsError):
        problems = map(build_resample, ks)
        states, _ = _find_incumbents(problems, rng, budget.clock_deadline, is_reported=False)
        return [label_points(state) for state in states]
    return []


def solve_path(
    original: OriginalKMeansProblem,
    ks: Sequence[int],
    options: SolverOptions,
    rng: np.random.Generator,
) -> list[tuple[OriginalKMeansProblem, SolveResult, int]]:
    """Search and prove each of the ascending ``ks``. Also return Lloyd's iterations for each.

    The list omits the largest ``ks`` if the time limit does not allow their initial search.
    """
    deadline = options.budget.clock_deadline
    originals = [original.replace_n_clusters(k) for k in ks]
    starts, iterations = _find_incumbents((each.problem for each in originals), rng, deadline)
    deadline -= sum(_estimate_report_work(start.problem) for start in starts)
    results: list[SolveResult] = []
    for current, start in zip(originals, starts):
        budget = Budget(options.budget.effort)
        if options.budget.time_limit is not None:  # time that one k leaves unused goes to the rest
            n_shares = len(starts) - len(results) + _EXCHANGE_FRACTION
            budget.time_limit = max(deadline - read_clock(), 0.0) / n_shares
        context = FitContext(f"k={start.problem.n_clusters}: ")
        k_options = dataclasses.replace(options, budget=budget, context=context)
        stages = STAGES
        if results and read_clock() < deadline:
            _transfer_centers(start, previous := results[-1].state)
            neighbors = starts[len(results) - 1 : len(results) + 2]
            stages = (*_create_transfer_stages(previous, neighbors, k_options), *STAGES)
        results.append(solve(current, k_options, rng, start.incumbent, stages=stages))

    states = [result.state for result in results]
    deadline = deadline if options.budget.effort != 0 else -np.inf
    for neighbor, state in _iter_neighbor_pairs(states, deadline):
        if not state.is_closed:
            _transfer_centers(state, neighbor)
            for proof in _select_transferable_proofs(state, neighbor):
                state.update_dual_bound(proof)
    return list(zip(originals, results, iterations))
