"""Solves subproblems in place of a problem, and passes their results back to it.

A scheduler selects subproblems and their shares of the budget. `run_subproblem` runs one, and
`forward_results` keeps the parent up to date.
"""

import heapq
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._utils.labels import downcast_integers, renumber_labels
from .._utils.typing import Array
from ..certificate.composite import DecompositionProof
from ..certificate.proof import Proof
from ..problems.base import Problem
from .budget import Budget
from .cost_model import estimate_work
from .method import SolverFunction, SolverOptions
from .progress import Progress, ProgressIterator, WorkGenerator, close_generator
from .state import SolverRoutine, SolverState, run_until_gap_closed

# The work that a subproblem does before the next one is selected.
_TIME_SLICE = 0.02

# Subproblems do this many times the work of a postsolve before the next one.
_WORK_PER_POSTSOLVE = 30.0


class Subproblem(NamedTuple):
    """The indices of some points in the parent problem, and the state of the problem on them."""

    point_indices: Array
    state: SolverState


def create_substate[P: Problem](parent: SolverState, problem: P, labels: Array) -> SolverState[P]:
    """A state with the parent's settings. ``labels`` may skip numbers."""
    labels = np.unique(labels, return_inverse=True)[1]
    return SolverState(problem, labels, parent.gap_tol, parent.rng)


def create_subproblem(parent: SolverState, points: Array, labels: Array) -> Subproblem:
    """``labels`` (n_points,) are for all points of the parent."""
    problem = parent.problem.select_points(points)
    return Subproblem(points, create_substate(parent, problem, labels[points]))


def run_subproblem(
    solve: SolverFunction, state: SolverState, options: SolverOptions, budget: Budget
) -> WorkGenerator[None]:
    """Run ``solve`` until the gap closes or ``budget``, with which its methods plan, is spent."""
    steps = solve(state, replace(options, budget=budget))
    with closing(run_until_gap_closed(state, steps)) as open_steps:
        while not budget.get_exhausted_limit() and (progress := next(open_steps, None)):
            budget.work_done += progress.work
            yield progress


def interleave_subproblems(
    states: Sequence[SolverState], routine: SolverRoutine
) -> ProgressIterator:
    """Give each time slice to the subproblem with the largest gap for the work that it has had."""
    queue = [(-state.absolute_gap / _TIME_SLICE, i, 0.0) for i, state in enumerate(states)]
    heapq.heapify(queue)
    solvers: dict[int, ProgressIterator] = {}
    try:
        while queue:
            _, index, work_done = heapq.heappop(queue)
            state, slice_end = states[index], work_done + _TIME_SLICE
            if index not in solvers:
                solvers[index] = run_until_gap_closed(state, routine(state))
            while work_done < slice_end and (progress := next(solvers[index], None)) is not None:
                work_done += progress.work
                yield progress
            if work_done >= slice_end:
                priority = -state.absolute_gap / (work_done + _TIME_SLICE)
                heapq.heappush(queue, (priority, index, work_done))
    finally:
        for steps in solvers.values():
            close_generator(steps)


def forward_results(
    steps: ProgressIterator,
    get_states: Callable[[], Iterable[SolverState]],
    postsolve: Callable[[], float],
) -> ProgressIterator:
    """Run ``steps``, which improve the states that ``get_states`` lists.

    ``postsolve`` updates the parent from them and returns its own work. It is called often enough
    to keep the history, and once more when this generator ends or is closed.
    """

    def list_bounds() -> list[tuple[float, float]]:
        return [(state.primal_bound, state.dual_bound) for state in get_states()]

    reported_bounds, postsolve_work, unreported_work = list_bounds(), 0.0, 0.0
    try:
        for progress in steps:
            unreported_work += progress.work
            if unreported_work >= _WORK_PER_POSTSOLVE * postsolve_work:
                if (bounds := list_bounds()) != reported_bounds:
                    postsolve_work = postsolve()
                    progress = progress._replace(work=progress.work + postsolve_work)
                reported_bounds, unreported_work = bounds, 0.0
            yield progress
    finally:
        close_generator(steps)
        postsolve_work = postsolve()
    yield Progress(postsolve_work)


def run_decomposition(
    parent: SolverState, schedule: Callable[[list[Subproblem]], ProgressIterator]
) -> ProgressIterator:
    """``schedule`` appends disjoint subproblems to its argument, and solves them."""
    subproblems, labels = list[Subproblem](), parent.incumbent
    return forward_results(
        schedule(subproblems),
        lambda: (state for _, state in subproblems),
        lambda: postsolve_decomposition(parent, subproblems, labels),
    )


def postsolve_decomposition(
    parent: SolverState,
    subproblems: Sequence[Subproblem],
    labels: Array,
    proof_type: type[DecompositionProof] = DecompositionProof,
) -> float:
    """Combine disjoint subproblems, and return the work. Other points keep their ``labels``."""
    labels, offset = labels.copy(), labels.max() + 1
    for points, state in subproblems:
        labels[points], offset = offset + state.incumbent, offset + len(points)
    parent.update_incumbent(renumber_labels(labels))
    proven = [each for each in subproblems if each.state.dual_bound > 0.0]
    proven.sort(key=lambda each: -each.state.dual_bound)  # the first names the proof's method
    subproblem_labels = np.full(len(labels), -1)
    for index, (points, _) in enumerate(proven):
        subproblem_labels[points] = index
    proofs = tuple(state.proof for _, state in proven)
    parent.update_dual_bound(proof_type(downcast_integers(subproblem_labels), proofs))
    # The check's own work would count the subproblems' cached checks again.
    return (
        estimate_work(python_calls=100 * len(subproblems))
        + 3.0 * parent.problem.estimate_copy_work()
    )


def solve_reduced_problem(
    parent: SolverState,
    reduced: SolverState,
    steps: ProgressIterator,
    wrap_proof: Callable[[Proof], Proof] = lambda proof: proof,
    postsolve_labels: Callable[[Array], Array] | None = None,
) -> ProgressIterator:
    """Run ``steps`` on a reduction or relaxation, and map its proofs and labels to the parent."""

    def postsolve() -> float:
        if postsolve_labels is not None:
            parent.update_incumbent(postsolve_labels(reduced.incumbent))
        # The reduced proof's result is cached, so only the wrapper is checked now.
        cached_work = reduced.update_dual_bound(reduced.proof).work
        check_work = parent.update_dual_bound(wrap_proof(reduced.proof)).work
        return max(check_work - cached_work, 0.0) + parent.problem.estimate_copy_work()

    return forward_results(steps, lambda: [reduced], postsolve)
