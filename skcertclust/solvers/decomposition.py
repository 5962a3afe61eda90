"""Solves subproblems in place of a problem, and passes their results back to it."""

import heapq
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from .._utils.labels import downcast_integers
from .._utils.typing import Array
from ..certificate.composite import DecompositionProof
from ..certificate.proof import Proof
from ..problems.base import Problem
from .progress import Progress, ProgressIterator, close_generator
from .state import SolverRoutine, SolverState, run_until_gap_closed

# The work that a subproblem does before the next one is selected.
_TIME_SLICE = 0.02

# Subproblems do this many times the work of a postsolve before the next one.
_WORK_PER_POSTSOLVE = 10.0


@dataclass
class Subproblem:
    """The indices of some points in the parent problem, and the state of the problem on them."""

    point_indices: Array
    state: SolverState


def create_substate[P: Problem](parent: SolverState, problem: P, labels: Array) -> SolverState[P]:
    """A state with the parent's settings. ``labels`` may skip numbers."""
    labels = np.unique(labels, return_inverse=True)[1]
    return SolverState(problem, labels, parent.gap_tol, parent.rng)


def build_decomposition_proof(
    proof_type: type[DecompositionProof], n_points: int, parts: Iterable[tuple[Array, Proof, float]]
) -> DecompositionProof:
    """One proof from each part's (point indices, proof, bound), the largest bound first."""
    parts = sorted((part for part in parts if part[2] > 0.0), key=lambda part: -part[2])
    part_of_point = np.full(n_points, -1)
    for index, (point_indices, _, _) in enumerate(parts):
        part_of_point[point_indices] = index
    return proof_type(downcast_integers(part_of_point), tuple(proof for _, proof, _ in parts))


def solve_subproblems(
    parent: SolverState,
    states: Sequence[SolverState],
    routine: SolverRoutine,
    postsolve: Callable[[], float],
) -> ProgressIterator:
    """Give each time slice to the subproblem with the largest gap for the work that it has had.

    ``postsolve`` updates the parent from the subproblems and returns its own work. It is called
    often enough to keep the history, and once more when this generator ends or is closed.
    """
    queue = [(-state.absolute_gap / _TIME_SLICE, i, 0.0) for i, state in enumerate(states)]
    heapq.heapify(queue)
    solvers: dict[int, ProgressIterator] = {}
    gap = reported_gap = math.fsum(state.absolute_gap for state in states)
    target_gap, postsolve_work, unreported_work = (
        parent.primal_bound - parent.target_bound,
        0.0,
        0.0,
    )
    try:
        while queue:
            _, index, work_done = heapq.heappop(queue)
            state, slice_end = states[index], work_done + _TIME_SLICE
            if index not in solvers:
                solvers[index] = run_until_gap_closed(state, routine(state))
            gap -= state.absolute_gap
            while work_done < slice_end and (progress := next(solvers[index], None)) is not None:
                work_done += progress.work
                unreported_work += progress.work
                yield progress
            gap += state.absolute_gap
            if work_done >= slice_end:
                priority = -state.absolute_gap / (work_done + _TIME_SLICE)
                heapq.heappush(queue, (priority, index, work_done))
            is_due = unreported_work > _WORK_PER_POSTSOLVE * postsolve_work
            if gap < reported_gap and (is_due or gap <= target_gap < reported_gap):
                reported_gap, postsolve_work, unreported_work = gap, postsolve(), 0.0
                yield Progress(postsolve_work)
    finally:
        for steps in solvers.values():
            close_generator(steps)
        postsolve_work = postsolve()
    yield Progress(postsolve_work)


def solve_reduced_problem(
    parent: SolverState,
    reduced: SolverState,
    routine: SolverRoutine,
    wrap_proof: Callable[[Proof], Proof],
    postsolve_labels: Callable[[Array], Array] | None = None,
) -> ProgressIterator:
    """Solve a reduction of the parent's problem, and map its proofs and labels back."""

    def postsolve() -> float:
        if postsolve_labels is not None:
            parent.update_incumbent(postsolve_labels(reduced.incumbent))
        # The reduced proof's result is cached, so only the wrapper is checked now.
        cached_work = reduced.update_dual_bound(reduced.proof).work
        check_work = parent.update_dual_bound(wrap_proof(reduced.proof)).work
        return max(check_work - cached_work, 0.0) + parent.problem.estimate_copy_work()

    return solve_subproblems(parent, [reduced], routine, postsolve)
