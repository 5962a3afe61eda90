"""Runs a solver that ignores constraints on the problem without them, whose bounds stay valid."""

from ...problems.kmeans.problem import KMeansProblem
from ..progress import ProgressIterator, close_generator
from ..state import SolverRoutine, SolverState
from .heuristics.hartigan import find_two_nearest
from .heuristics.swap_search import try_centers


def has_inactive_constraints(state: SolverState[KMeansProblem]) -> bool:
    """Whether assigning each point to the incumbent's nearest center is feasible."""
    centers = state.problem.compute_centroids(state.incumbent)[0]
    return state.problem.is_feasible(find_two_nearest(state.problem, centers)[0])


def solve_without_constraints(
    state: SolverState[KMeansProblem], routine: SolverRoutine, *, only_while_feasible: bool = False
) -> ProgressIterator:
    """Run ``routine`` on the relaxation, and keep its proofs and its feasible clusterings.

    With ``only_while_feasible``, stop once it finds a better clustering that is infeasible,
    since it can then no longer close the gap.
    """
    if (problem := state.problem.relax_constraints()) is state.problem:
        yield from routine(state)
        return
    relaxed = SolverState(problem, state.incumbent, state.gap_tol, state.rng)
    yield from try_centers(relaxed, problem.compute_centroids(state.incumbent)[0])
    if relaxed.is_closed:
        state.update_incumbent(relaxed.incumbent)
        return
    steps, seen_labels = routine(relaxed), state.incumbent

    def postsolve() -> None:
        nonlocal seen_labels
        if relaxed.incumbent is not seen_labels:
            state.update_incumbent(seen_labels := relaxed.incumbent, relaxed.primal_bound)
        if (relaxed.is_unique, relaxed.dual_bound) > (state.is_unique, state.dual_bound):
            state.update_dual_bound(relaxed.proof)  # the checker has cached its result

    try:
        for progress in steps:
            postsolve()
            yield progress
            is_infeasible = relaxed.primal_bound < state.target_bound
            if relaxed.is_closed or (only_while_feasible and is_infeasible):
                break
    finally:
        close_generator(steps)
        postsolve()
