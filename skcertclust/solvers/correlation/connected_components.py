"""Decomposition into the connected components of the positive edges, which keeps the optimum.

Russian doll search (Verfaillie, Lemaître and Schiex, 1996) enumerates the small components.
"""

import numpy as np

from ..._utils.labels import downcast_integers, split_indices_by_label
from ..._utils.typing import Array
from ...certificate.composite import ConnectedComponentsProof
from ...certificate.correlation import feasible_sdp_dual
from ...certificate.correlation.enumeration import (
    MAX_SUBPROBLEM_SIZE,
    CorrelationEnumerationProof,
    RussianDollSearch,
)
from ...problems.correlation.problem import CorrelationProblem
from ..decomposition import (
    Subproblem,
    create_subproblem,
    forward_results,
    interleave_subproblems,
    postsolve_decomposition,
    run_subproblem,
)
from ..method import SolverFunction, SolverOptions
from ..parallel import solve_in_parallel
from ..progress import Progress, ProgressIterator
from ..state import SolverState
from .decomposition_bound import estimate_required_work

# Enumeration is exponential, so it leaves a component to the other methods after this many steps.
_MAX_ENUMERATION_OPERATIONS = 1e6

# Given _MIN_PARALLEL_COMPONENTS components of at most _MAX_PARALLEL_POINTS points, each gets a
# first pass of _FIRST_PASS_WORK, which can run in a worker.
_MIN_PARALLEL_COMPONENTS, _MAX_PARALLEL_POINTS, _FIRST_PASS_WORK = 8, 500, 0.15

# Several components that need an SDP get this fraction of the work in turn.
_LARGE_FRACTION = 0.95

# A component with _MIN_SHARED_ENTRIES entries and _MIN_SHARED_FRACTION of all pairs is not copied.
_MIN_SHARED_ENTRIES, _MIN_SHARED_FRACTION = 2e7, 0.7


def _is_mostly_one_component(problem: CorrelationProblem, components: Array, costs: Array) -> bool:
    """Whether only a few points of cost 0, such as outliers, lie outside one large component."""
    return (
        problem.pairs.nnz >= _MIN_SHARED_ENTRIES
        and problem.n_points <= feasible_sdp_dual.MAX_POINTS
        and np.count_nonzero(costs) == 1
        and bool(np.mean(components == costs.argmax()) ** 2 > _MIN_SHARED_FRACTION)
    )


class ComponentDecomposition:
    """Components of cost 0 need no proof, enumerated ones share one, and others are subproblems."""

    def __init__(self, state: SolverState[CorrelationProblem], enumerates: bool):
        self.state, problem = state, state.problem
        self._component_of_point = problem.find_components()
        self._labels = problem.find_components(state.incumbent)
        costs = np.bincount(self._component_of_point, problem.compute_point_costs(self._labels))
        if _is_mostly_one_component(problem, self._component_of_point, costs):
            self._component_of_point[:], costs = 0, costs.sum(keepdims=True)
        self._is_solved = costs == 0.0
        self._subproblems: list[Subproblem] = []
        self.setup_work = 7.0 * problem.estimate_copy_work()  # for a caller within the budget
        if enumerates:
            self._enumerate_components(
                ~self._is_solved & (np.bincount(self._component_of_point) <= MAX_SUBPROBLEM_SIZE),
                costs,
            )
        self.setup_work += self._postsolve_components()

    def _build_enumeration_proof(
        self, is_selected: Array, costs: Array, ranks: Array
    ) -> tuple[Array, CorrelationEnumerationProof]:
        """``is_selected`` and ``costs`` are (n_components,). ``ranks`` orders the points."""
        points = np.flatnonzero(is_selected[self._component_of_point])
        order = np.lexsort((ranks[points], self._component_of_point[points]))
        sizes = np.bincount(self._component_of_point)[is_selected]
        return points, CorrelationEnumerationProof(
            downcast_integers(order),
            downcast_integers(sizes),
            2.0 * costs[is_selected],
            _MAX_ENUMERATION_OPERATIONS,
        )

    def _enumerate_components(self, is_small: Array, costs: Array) -> None:
        if not is_small.any():
            return
        # The search prunes early if clusters are contiguous, with their costliest points first.
        point_costs = self.state.problem.compute_point_costs(self._labels)
        ranks = np.argsort(np.lexsort((-point_costs, self._labels)))
        points, proof = self._build_enumeration_proof(is_small, costs, ranks)
        search = RussianDollSearch(self.state.problem.select_points(points), proof)
        self.setup_work += sum(search.iter_slices())
        self._is_solved[is_small] = search.is_solved
        is_solved = np.repeat(search.is_solved, proof.sizes)
        offsets = self.state.problem.n_points + np.cumsum(proof.sizes) - proof.sizes
        labels = np.repeat(offsets, proof.sizes) + search.labels
        self._labels[points[proof.point_indices][is_solved]] = labels[is_solved]
        if search.is_solved.any():
            points, proof = self._build_enumeration_proof(is_small & self._is_solved, costs, ranks)
            self._subproblems.append(create_subproblem(self.state, points, self._labels))
            self.setup_work += self._subproblems[0].state.update_dual_bound(proof).work

    def _run_components(
        self, solve: SolverFunction, options: SolverOptions, states: list[SolverState]
    ) -> ProgressIterator:
        budget, required = options.budget, {}
        for state in states if options.method in ("auto", "sdp") else ():
            if state.problem.n_points > _MAX_PARALLEL_POINTS and (
                work := (yield from estimate_required_work(state, budget))
            ):
                required[state] = work
        budget.required_work = max(budget.required_work, budget.work_done + sum(required.values()))
        small = [state for state in states if state.problem.n_points <= _MAX_PARALLEL_POINTS]
        if len(small) >= _MIN_PARALLEL_COMPONENTS:
            small.sort(key=lambda state: state.problem.n_points)
            yield from solve_in_parallel(solve, small, options, _FIRST_PASS_WORK, False)
        # An SDP plans its check for the end of its budget, so two of them cannot share one.
        if len(required) > 1 and budget.estimate_remaining_work() < np.inf:
            for state in sorted(required, key=required.__getitem__):
                work = _LARGE_FRACTION * budget.estimate_remaining_work() / sum(required.values())
                share = budget.create_child(work * required.pop(state) / budget.work_per_effort)
                yield from run_subproblem(solve, state, options, share)
        yield from interleave_subproblems(states, lambda state: solve(state, options))

    def solve_components(self, solve: SolverFunction, options: SolverOptions) -> ProgressIterator:
        """Run ``solve`` on the components that are not solved yet."""
        is_open, states = ~self._is_solved, []
        indices = np.where(is_open, np.cumsum(is_open) - 1, -1)[self._component_of_point]
        for points in split_indices_by_label(indices, int(is_open.sum())):
            self._subproblems.append(create_subproblem(self.state, points, self._labels))
            states.append(self._subproblems[-1].state)
            yield Progress(2.0 * states[-1].problem.estimate_copy_work())
        steps = self._run_components(solve, options, states)
        yield from forward_results(steps, lambda: states, self._postsolve_components)

    def _postsolve_components(self) -> float:
        return postsolve_decomposition(
            self.state, self._subproblems, self._labels, ConnectedComponentsProof
        )
