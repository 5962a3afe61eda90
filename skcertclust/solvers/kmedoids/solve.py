"""A k-medoids fit: branch and bound on the Lagrangian dual, beside restarts of the search."""

import numpy as np

from ..._utils.typing import Array
from ...certificate.kmedoids.proofs import MedoidLagrangianProof
from ...problems.kmedoids.original import OriginalKMedoidsProblem
from ...problems.kmedoids.problem import KMedoidsProblem
from ..branch_and_bound import run_branch_and_bound
from ..loop import run_solver
from ..method import SolverOptions
from ..progress import ProgressIterator, WorkGenerator, count_work
from ..result import SolveResult
from ..state import SolverState
from .columns import Nearest
from .node_solver import MedoidNodeSolver
from .search import find_initial_medoids, rank_candidates, restart_search

# The restarts' work, relative to the bound's. It has halved after _FAILURES_TO_HALVE failures.
_SEARCH_SHARE = 0.5
_FAILURES_TO_HALVE = 100

# effort="auto" allows the work of this many passes over all distances, up to _MAX_AUTO_WORK.
_PASSES_PER_FIT = 24
_MAX_AUTO_WORK = 110.0


def _interleave_restarts(root: MedoidNodeSolver, tree: ProgressIterator) -> WorkGenerator[bool]:
    """The restarts need the root's estimate, so they wait whenever it builds its columns.

    Returns True once the incumbent is so much better that the root's scales no longer suit it.
    """
    state, credit, n_failures, initial_cost = root.state, 0.0, 0, root.state.primal_bound
    for progress in tree:
        yield progress
        credit += _SEARCH_SHARE * progress.work * (root.volume is not None)
        while credit > 0.0 and root.volume and root.volume.estimate.any():
            is_better, work = yield from count_work(restart_search(state, root.volume))
            n_failures = 0 if is_better else n_failures + 1
            credit -= work * (1.0 + n_failures / _FAILURES_TO_HALVE)
        if state.primal_bound < 0.5 * initial_cost:
            break
    return state.primal_bound < 0.5 * initial_cost


def _create_root(state: SolverState[KMedoidsProblem], options: SolverOptions) -> MedoidNodeSolver:
    problem, nearest = state.problem, Nearest(state.problem, state.incumbent)
    caps, k = nearest.compute_caps(), problem.n_clusters
    # The last medoid gains about the cost of a cluster, which limits the duals of outliers.
    limit = 2.0 * state.primal_bound / max(min(k, problem.n_points - k), 1)
    first, second = np.minimum(nearest.costs[:, :2].T, limit)
    duals = 0.5 * (first + second)
    if isinstance(previous := options.context.get_previous_proof(problem), MedoidLagrangianProof):
        duals = previous.duals
        caps = np.maximum(caps, duals)
    candidates = rank_candidates(problem, state.incumbent, nearest, state.rng)
    scales = np.maximum(second, 1e-3 * second.mean())
    return MedoidNodeSolver(state, options.budget, candidates, (duals, scales, caps))


def _run_methods(state: SolverState[KMedoidsProblem], options: SolverOptions) -> ProgressIterator:
    is_outdated = True
    while is_outdated:
        root = _create_root(state, options)
        tree = run_branch_and_bound(root, type(root).select_branching, lambda each: each.n_points)
        is_outdated = yield from _interleave_restarts(root, tree)


def solve(
    original: OriginalKMedoidsProblem,
    options: SolverOptions,
    rng: np.random.Generator,
    start: Array | None = None,
) -> SolveResult:
    """Solve from the distinct points ``start``, or else from a first search."""
    problem, budget = original.problem, options.budget
    if start is None:
        start = find_initial_medoids(problem, rng, budget.clock_deadline)
    others = np.setdiff1d(problem.candidates, start)[: problem.n_clusters - len(start)]
    state = SolverState(problem, np.r_[start, others], options.gap_tol, rng)
    budget.required_work = _PASSES_PER_FIT * problem.estimate_pass_work(problem.n_points)
    budget.max_auto_work = _MAX_AUTO_WORK
    return run_solver(state, _run_methods(state, options), original, options)
