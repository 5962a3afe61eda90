"""Decomposition into the connected components of the positive edges, which keeps the optimum.

Russian doll search (Verfaillie, Lemaître and Schiex, 1996) enumerates the small components.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from ..._utils.labels import downcast_integers, renumber_labels, split_indices_by_label
from ..._utils.typing import Array
from ...certificate.composite import ConnectedComponentsProof
from ...certificate.correlation import feasible_sdp_dual
from ...certificate.correlation.enumeration import (
    MAX_SUBPROBLEM_SIZE,
    CorrelationEnumerationProof,
    RussianDollSearch,
)
from ...problems.correlation.problem import CorrelationProblem
from ..cost_model import estimate_work
from ..decomposition import (
    Subproblem,
    build_decomposition_proof,
    create_substate,
    solve_subproblems,
)
from ..method import SolverOptions
from ..parallel import solve_in_parallel
from ..progress import Progress, ProgressIterator, run_with_work_limit
from ..state import SolverState

type ComponentSolver = Callable[[SolverOptions, SolverState[CorrelationProblem]], ProgressIterator]

# Enumeration is exponential, so it leaves a component to the other methods after this many steps.
_MAX_ENUMERATION_OPERATIONS = 1e6

# Given this many components of at most this size, each gets a first pass that can run in a worker.
_MIN_PARALLEL_COMPONENTS, _MAX_PARALLEL_POINTS, _FIRST_PASS_WORK = 8, 500, 0.15

# A component with this many entries, and this fraction of all pairs, is not worth a copy.
_MIN_SHARED_ENTRIES, _MIN_SHARED_FRACTION = 2e7, 0.7


def _is_mostly_one_component(problem: CorrelationProblem, components: Array, costs: Array) -> bool:
    """Whether only a few points of cost 0, such as outliers, lie outside one large component."""
    return (
        problem.pairs.nnz >= _MIN_SHARED_ENTRIES
        and problem.n_points <= feasible_sdp_dual.MAX_POINTS
        and np.count_nonzero(costs) == 1
        and bool(np.mean(components == costs.argmax()) ** 2 > _MIN_SHARED_FRACTION)
    )


def _run_first_pass(
    routine: ComponentSolver, options: SolverOptions, state: SolverState
) -> ProgressIterator:
    """A worker's copy of the work done is stale, so no method may plan with it."""
    options = replace(options, budget=replace(options.budget, effort=np.inf))
    return run_with_work_limit(routine(options, state), _FIRST_PASS_WORK)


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
        self._enumerated: list[Subproblem] = []
        self.setup_work = 7.0 * problem.estimate_copy_work()  # for a caller within the budget
        if enumerates:
            self._enumerate_components(
                ~self._is_solved & (np.bincount(self._component_of_point) <= MAX_SUBPROBLEM_SIZE),
                costs,
            )
        self._subproblems: list[Subproblem] = []
        self.setup_work += self._postsolve_components()

    def _create_subproblem(self, points: Array) -> Subproblem:
        problem = self.state.problem.select_points(points)
        return Subproblem(points, create_substate(self.state, problem, self._labels[points]))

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
        while not search.is_finished:
            self.setup_work += search.run_slice()
        self._is_solved[is_small] = search.is_solved
        is_solved = np.repeat(search.is_solved, proof.sizes)
        offsets = self.state.problem.n_points + np.cumsum(proof.sizes) - proof.sizes
        labels = np.repeat(offsets, proof.sizes) + search.labels
        self._labels[points[proof.point_indices][is_solved]] = labels[is_solved]
        if search.is_solved.any():
            points, proof = self._build_enumeration_proof(is_small & self._is_solved, costs, ranks)
            self._enumerated = [self._create_subproblem(points)]
            self.setup_work += self._enumerated[0].state.update_dual_bound(proof).work

    def solve_components(
        self, routine: ComponentSolver, options: SolverOptions
    ) -> ProgressIterator:
        """Run ``routine`` on the components that are not solved yet."""
        is_open = ~self._is_solved
        indices = np.where(is_open, np.cumsum(is_open) - 1, -1)[self._component_of_point]
        for points in split_indices_by_label(indices, int(is_open.sum())):
            self._subproblems.append(self._create_subproblem(points))
            yield Progress(2.0 * self._subproblems[-1].state.problem.estimate_copy_work())
        states = [part.state for part in self._subproblems]
        small = [state for state in states if state.problem.n_points <= _MAX_PARALLEL_POINTS]
        if len(small) >= _MIN_PARALLEL_COMPONENTS:
            small.sort(key=lambda state: state.problem.n_points)
            first_pass = partial(_run_first_pass, routine, options)
            try:
                yield from solve_in_parallel(small, first_pass, self.state.rng, options)
            finally:
                work = self._postsolve_components()
            yield Progress(work)
        yield from solve_subproblems(
            self.state, states, partial(routine, options), self._postsolve_components
        )

    def _postsolve_components(self) -> float:
        """Combine the components' incumbents and proofs, and return the work."""
        problem, offset = self.state.problem, 2 * self.state.problem.n_points
        for part in self._subproblems:
            self._labels[part.point_indices] = offset + part.state.incumbent
            offset += len(part.point_indices)
        self.state.update_incumbent(renumber_labels(self._labels))
        parts = (
            (p.point_indices, p.state.proof, p.state.dual_bound)
            for p in self._enumerated + self._subproblems
        )
        self.state.update_dual_bound(
            build_decomposition_proof(ConnectedComponentsProof, problem.n_points, parts)
        )
        # The check's own work would count the components' cached checks again.
        work = estimate_work(python_calls=100 * len(self._subproblems))
        return work + 3.0 * problem.estimate_copy_work()
