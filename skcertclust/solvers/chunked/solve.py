"""The bound for chunked samples: the closed form, a grid, or the in-memory solver on each shard."""

import math
from collections import Counter
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.typing import Array
from ...certificate import serialization
from ...certificate.checker import Checker
from ...certificate.chunked.closed_form import ChunkedClosedFormProof
from ...certificate.chunked.shards import CheckedShard, ShardsCheck, check_shard
from ...certificate.kmeans.grid_aggregation import MAX_FEATURES as MAX_GRID_FEATURES
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem, Shard
from ...problems.distances import find_nearest_centers
from ..budget import Budget
from ..fit_context import FitContext
from ..kmeans.center_scaling import to_presolved_centers
from ..kmeans.grid_aggregation import MAX_UNAGGREGATED_POINTS
from ..kmeans.solve import WORK_PER_POINT, solve
from ..loop import run_solver
from ..method import SolverOptions
from ..progress import Progress, ProgressIterator, run_to_completion
from ..result import SolveResult
from ..state import SolverState
from . import dask_config
from .grid_aggregation import solve_on_grid
from .search import CoresetResult, extract_centers, run_lloyd_passes
from .weight_splitting import select_copies

# The size of a proof in shards at effort=1, for each row.
_BYTES_PER_ROW = 400

# A grid gets the budget of this many shards, since its size does not grow with the rows.
_GRID_SHARES = 6

# The shards share this fraction of the remaining time. The rest is for the shuffle.
_SHARD_TIME_FRACTION = 0.8

# The centers of a shard are tried on all rows if they gain this fraction of its cost. A smaller
# gain is usually overfitting.
_MIN_SHARD_GAIN = 3e-3


class _ShardReport(NamedTuple):
    centers: Array
    gain: float
    budget: Budget
    stop_reason: str


def _count_shards(n_samples: int, n_features: int, options: SolverOptions) -> int:
    has_shards = options.method != "closed-form" and options.budget.effort != 0
    return dask_config.count_shards(n_samples, n_features) if has_shards else 0


def check_proof_size(n_samples: int, n_features: int, options: SolverOptions) -> None:
    n_bytes = _BYTES_PER_ROW * n_samples * options.store_proof
    is_too_large = n_features > MAX_GRID_FEATURES and n_bytes > serialization.MAX_BYTES
    if is_too_large and _count_shards(n_samples, n_features, options):
        raise ValueError(
            f"The proof for X of shape {(n_samples, n_features)} would take about "
            f"{n_bytes / 2**30:.3g} GiB, and a certificate holds at most "
            f"{serialization.MAX_BYTES / 2**30:.3g} GiB. Pass store_proof=False to keep only the "
            "checked bound, or method='closed-form' if the clusters are well separated."
        )


def _solve_shard(
    centers: Array, options: SolverOptions, seconds: float, seed: int, shard: Shard
) -> tuple[CheckedShard, _ShardReport | None]:
    if (original := shard.original) is None:
        return CheckedShard(shard.key), None
    budget = options.budget.create_child(options.budget.effort, seconds)
    points = original.problem.points
    labels = find_nearest_centers(points, to_presolved_centers(original, centers))[0]
    rng = np.random.default_rng(seed)
    result = solve(original, replace(options, budget=budget), rng, labels.astype(np.int64))
    gain = 1.0 - result.history[-1][2] / (result.history[0][2] or 1.0)
    report = _ShardReport(extract_centers(original, result), gain, budget, result.stop_reason)
    return check_shard(result.state.proof, Checker(), options.store_proof, shard), report


def _run_shards(
    state: SolverState[ChunkedKMeansProblem],
    options: SolverOptions,
    n_shards: int,
    reports: list[_ShardReport],
) -> ProgressIterator:
    budget, copies = options.budget, select_copies(state.problem, state.incumbent, n_shards)
    check = ShardsCheck(state.problem, n_shards, copies)
    n_rounds = math.ceil(n_shards / dask_config.count_concurrent_tasks())
    seconds = _SHARD_TIME_FRACTION * budget.remaining_seconds / n_rounds
    # Dask's local schedulers return all results at once, but their shards can report each step.
    context = FitContext(on_work=options.context.show_pending_work)
    shard_options = replace(
        options, gap_tol=0.8 * options.gap_tol, n_jobs=None, verbose=0, context=context
    )
    solvers = [
        partial(_solve_shard, state.incumbent, shard_options, seconds, seed)
        for seed in state.rng.integers(2**31, size=n_shards).tolist()
    ]
    for result, report in state.problem.map_shards(solvers, check.copies):
        check.add_result(result)
        state.update_dual_bound(run_to_completion(Checker().run_incrementally(check)))
        if report is not None:
            reports.append(report)
            budget.search_work = max(budget.search_work, report.budget.search_work)
            # All shards are submitted, so neither limit may end the fit before the last result.
            if budget.remaining_seconds > 0.0:
                yield Progress(min(report.budget.work_done, 0.999 * budget.work_limit / n_shards))
    budget.has_skipped_steps |= budget.remaining_seconds <= 0.0


def _run_bounding_methods(
    state: SolverState[ChunkedKMeansProblem],
    options: SolverOptions,
    grid_loss: float | None,
    may_move_centers: bool,
    reports: list[_ShardReport],
) -> ProgressIterator:
    problem, budget = state.problem, options.budget
    n_shards = _count_shards(problem.n_points, problem.n_features, options)
    is_large = n_shards > 1 and problem.n_points > MAX_UNAGGREGATED_POINTS
    if is_large and grid_loss and options.method in ("auto", "prices"):
        budget.n_shards = _GRID_SHARES
        if (yield from solve_on_grid(state, options, grid_loss)):
            return
    if n_shards:
        budget.n_shards, budget.required_work = n_shards, WORK_PER_POINT * problem.n_points
        yield from _run_shards(state, options, n_shards, reports)
    best = max(reports, key=lambda report: report.gain, default=None)
    if may_move_centers and best and best.gain > _MIN_SHARD_GAIN * (n_shards > 1):
        state.update_incumbent(run_lloyd_passes(problem, best.centers, budget))


def solve_chunked(
    original: OriginalChunkedProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    centers: Array,
    coreset: CoresetResult,
    may_move_centers: bool,
) -> SolveResult:
    """The state's incumbent is centers (n_clusters, n_features). Each shard gets ``effort``."""
    state = SolverState(original.problem, centers, options.gap_tol, rng)
    reports: list[_ShardReport] = []
    is_separated = coreset.is_separated or original.problem.n_clusters == 1
    if is_separated and options.method in ("auto", "closed-form"):
        state.update_dual_bound(ChunkedClosedFormProof(centers))
    steps = _run_bounding_methods(state, options, coreset.grid_loss, may_move_centers, reports)
    result = run_solver(state, steps, original, options)
    reasons = Counter(report.stop_reason for report in reports if report.stop_reason != "gap_tol")
    if result.stop_reason == "stalled" and reasons:
        return replace(result, stop_reason=reasons.most_common(1)[0][0])
    return result
