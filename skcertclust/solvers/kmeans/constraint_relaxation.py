"""Runs a solver on the problem without its constraints, whose bounds stay valid."""

from contextlib import closing

from ...certificate.claims import compute_relative_gap
from ...problems.kmeans.problem import KMeansProblem
from ..decomposition import solve_reduced_problem
from ..progress import ProgressIterator, WorkGenerator
from ..state import SolverRoutine, SolverState
from .heuristics.hartigan import find_two_nearest
from .heuristics.swap_search import try_centers

# No bound of the relaxation exceeds its incumbent's cost. So its gap need only reach this fraction
# of that loss, which leaves work for the methods that use the constraints.
_GAP_PER_LOSS = 0.7


def has_inactive_constraints(state: SolverState[KMeansProblem]) -> bool:
    """Whether assigning each point to the incumbent's nearest center is feasible."""
    centers = state.problem.compute_centroids(state.incumbent)[0]
    return state.problem.is_feasible(find_two_nearest(state.problem, centers)[0])


def solve_without_constraints(
    state: SolverState[KMeansProblem], routine: SolverRoutine, *, only_while_feasible: bool = False
) -> ProgressIterator:
    """Run ``routine`` on the relaxation, and keep its proofs and its feasible clusterings.

    With ``only_while_feasible``, stop once it finds a better clustering that is infeasible, since
    it can then no longer close the gap.
    """
    if (problem := state.problem.relax_constraints()) is state.problem:
        return routine(state)
    relaxed = SolverState(problem, state.incumbent, state.gap_tol, state.rng)

    def run_routine() -> WorkGenerator[None]:
        yield from try_centers(relaxed, problem.compute_centroids(state.incumbent)[0])
        if not only_while_feasible:
            relaxed.dual_bound = state.dual_bound  # only a higher one is of use
            loss = compute_relative_gap(state.primal_bound, relaxed.primal_bound)
            relaxed.gap_tol = max(state.gap_tol, _GAP_PER_LOSS * loss)
        yield from routine(relaxed)

    def run_while_useful() -> ProgressIterator:
        with closing(run_routine()) as steps:
            while not relaxed.is_closed and (progress := next(steps, None)):
                yield progress
                needs_test = only_while_feasible and relaxed.primal_bound < state.target_bound
                if needs_test and not state.update_incumbent(relaxed.incumbent):
                    return

    return solve_reduced_problem(
        state, relaxed, run_while_useful(), postsolve_labels=lambda labels: labels
    )
