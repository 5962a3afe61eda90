"""The bound for chunked samples: the closed form, a grid, or the in-memory solver on each part."""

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
from ...certificate.chunked.parts import PartsCheck
from ...certificate.kmeans.grid_aggregation import MAX_FEATURES as MAX_GRID_FEATURES
from ...certificate.proof import Proof
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.original import OriginalKMeansProblem
from ..budget import Budget
from ..kmeans.grid_aggregation import MAX_UNAGGREGATED_POINTS
from ..kmeans.solve import solve
from ..loop import run_solver
from ..method import SolverOptions
from ..progress import Progress, ProgressIterator, run_to_completion
from ..result import SolveResult
from ..state import SolverState
from .grid_aggregation import solve_on_grid
from .search import CoresetResult, extract_centers, run_lloyd_passes

# The size of a proof in parts at effort=1, for each row.
_BYTES_PER_ROW = 400

# A grid gets the budget of this many parts, since its size does not grow with the rows.
_GRID_SHARES = 6

# The parts share this fraction of the remaining time. The rest is for the shuffle.
_PART_TIME_FRACTION = 0.8

# The centers of a part are tried on all rows if they gain this fraction of its cost. A smaller
# gain is usually overfitting.
_MIN_PART_GAIN = 3e-3


class PartsPlan(NamedTuple):
    n_parts: int  # 0 for only the closed form
    n_workers: int
    keeps_proofs: bool
    may_move_centers: bool


class _PartReport(NamedTuple):
    centers: Array
    gain: float
    budget: Budget
    stop_reason: str


def check_proof_size(n_samples: int, n_features: int, n_parts: int) -> None:
    n_bytes = _BYTES_PER_ROW * n_samples
    if n_parts and n_features > MAX_GRID_FEATURES and n_bytes > serialization.MAX_BYTES:
        raise ValueError(
            f"The proof for X of shape {(n_samples, n_features)} would take about "
            f"{n_bytes / 2**30:.3g} GiB, and a certificate holds at most "
            f"{serialization.MAX_BYTES / 2**30:.3g} GiB. Pass store_proof=False to keep only the "
            "checked bound, or method='closed-form' if the clusters are well separated."
        )


def _solve_part(
    centers: Array,
    options: SolverOptions,
    seconds: float,
    seed: int,
    original: OriginalKMeansProblem,
) -> tuple[Proof, _PartReport]:
    problem, budget = original.problem, Budget(options.budget.effort)
    if options.budget.time_limit is not None:
        budget.time_limit = max(min(seconds, options.budget.remaining_seconds), 0.0)
    labels = find_nearest_centers(problem.points, original.to_presolved_centers(centers))[0]
    rng = np.random.default_rng(seed)
    result = solve(original, replace(options, budget=budget), rng, labels.astype(np.int64))
    gain = 1.0 - result.history[-1][2] / (result.history[0][2] or 1.0)
    report = _PartReport(extract_centers(original, result), gain, budget, result.stop_reason)
    return result.state.proof, report


def _run_parts(
    state: SolverState[ChunkedKMeansProblem],
    options: SolverOptions,
    plan: PartsPlan,
    reports: list[_PartReport],
) -> ProgressIterator:
    budget, n_rounds = options.budget, math.ceil(plan.n_parts / plan.n_workers)
    seconds = _PART_TIME_FRACTION * budget.remaining_seconds / n_rounds
    part_options = SolverOptions(options.method, 0.8 * options.gap_tol, budget=budget)
    solvers = [
        partial(_solve_part, state.incumbent, part_options, seconds, seed)
        for seed in state.rng.integers(2**31, size=plan.n_parts).tolist()
    ]
    check = PartsCheck(state.problem, solvers, plan.keeps_proofs)
    for _ in solvers:
        state.update_dual_bound(run_to_completion(Checker().run_incrementally(check)))
        if (report := check.last_report) is not None:
            reports.append(report)
            budget.search_work = max(budget.search_work, report.budget.search_work)
            # All parts are submitted, so neither limit may end the fit before the last result.
            if budget.remaining_seconds > 0.0:
                yield Progress(min(report.budget.work_done, 0.999 * report.budget.work_limit))
    budget.has_skipped_steps |= budget.remaining_seconds <= 0.0
    best = max(reports, key=lambda report: report.gain, default=None)
    if plan.may_move_centers and best and best.gain > _MIN_PART_GAIN * (plan.n_parts > 1):
        state.update_incumbent(run_lloyd_passes(state.problem, best.centers, budget))


def _run_bounding_methods(
    state: SolverState[ChunkedKMeansProblem],
    options: SolverOptions,
    plan: PartsPlan,
    grid_loss: float | None,
    reports: list[_PartReport],
) -> ProgressIterator:
    is_large = plan.n_parts > 1 and state.problem.n_points > MAX_UNAGGREGATED_POINTS
    if is_large and grid_loss and options.method in ("auto", "prices"):
        options.budget.n_parts = _GRID_SHARES
        if (yield from solve_on_grid(state, options, grid_loss)):
            return
    if plan.n_parts:
        options.budget.n_parts = plan.n_parts
        yield from _run_parts(state, options, plan, reports)


def solve_chunked(
    original: OriginalChunkedProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    centers: Array,
    plan: PartsPlan,
    coreset: CoresetResult,
) -> SolveResult:
    """The state's ``labels`` are centers (n_clusters, n_features). Each part gets ``effort``."""
    state = SolverState(original.problem, centers, options.gap_tol, rng)
    reports: list[_PartReport] = []
    is_separated = coreset.is_separated or original.problem.n_clusters == 1
    if is_separated and options.method in ("auto", "closed-form"):
        state.update_dual_bound(ChunkedClosedFormProof(centers))
    steps = _run_bounding_methods(state, options, plan, coreset.grid_loss, reports)
    result = run_solver(state, steps, original, options)
    reasons = Counter(report.stop_reason for report in reports if report.stop_reason != "gap_tol")
    if result.stop_reason == "stalled" and reasons:
        return replace(result, stop_reason=reasons.most_common(1)[0][0])
    return result
