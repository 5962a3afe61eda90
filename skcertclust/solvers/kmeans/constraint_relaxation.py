"""Runs a solver on the problem without its constraints, whose bounds stay valid."""

from contextlib import closing

from ...certificate.claims import compute_relative_gap
from ...problems.kmeans.problem import KMeansProblem
from ..decomposition import solve_reduced_problem
from ..progress import ProgressIterator, WorkGenerator, run_with_work_limit
from ..state import SolverRoutine, SolverState
from .heuristics.hartigan import find_two_nearest
from .heuristics.initialization import estimate_lloyd_work
from .heuristics.swap_search import run_swap_search, try_centers

# A short search finds the relaxation's cost. It has the work of _SEARCH_ITERATIONS of Lloyd's.
_MAX_FAILURES, _SEARCH_ITERATIONS = 5, 200


def has_inactive_constraints(state: SolverState[KMeansProblem]) -> bool:
    """Whether assigning each point to the incumbent's nearest center is feasible."""
    centers = state.problem.compute_centroids(state.incumbent)[0]
    return state.problem.is_feasible(find_two_nearest(state.problem, centers)[0])


def solve_without_constraints(
    state: SolverState[KMeansProblem],
    routine: SolverRoutine,
    *,
    gap_per_loss: float = 0.3,
    only_while_feasible: bool = False,
) -> ProgressIterator:
    """Run ``routine`` on the relaxation, and keep its proofs and its feasible clusterings.

    No such bound exceeds the relaxation's cost, so stop at ``gap_per_loss`` times that loss.
    With ``only_while_feasible``, stop once it finds a better clustering that is infeasible, since
    it can then no longer close the gap.
    """
    if (problem := state.problem.relax_constraints()) is state.problem:
        return routine(state)
    relaxed = SolverState(problem, state.incumbent, state.gap_tol, state.rng)

    def run_routine() -> WorkGenerator[None]:
        yield from try_centers(relaxed, problem.compute_centroids(state.incumbent)[0])
        if not only_while_feasible:
            search = run_swap_search(relaxed, _MAX_FAILURES + problem.n_clusters)
            yield from run_with_work_limit(search, estimate_lloyd_work(problem, _SEARCH_ITERATIONS))
            relaxed.dual_bound = state.dual_bound  # only a higher one is of use
            loss = compute_relative_gap(state.primal_bound, relaxed.primal_bound)
            relaxed.gap_tol = max(state.gap_tol, gap_per_loss * loss)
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
