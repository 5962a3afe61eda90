"""Best-first branch and bound for any problem and any node solver.

By default, each branch either merges two points or separates them (Ryan and Foster, 1981).
"""

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .._utils.labels import compute_merged_indices, renumber_labels
from .._utils.typing import Array
from ..certificate.checker import MAX_DEPTH
from ..certificate.composite import BranchProof
from ..certificate.proof import Proof, TrivialBoundProof
from ..problems.base import BoundPostsolve, PartitionProblem
from .cost_model import estimate_work
from .progress import Progress, ProgressIterator
from .state import SolverState, run_until_gap_closed

# Other composite proofs may enclose a tree, within the checker's limit on nesting.
_MAX_DEPTH = MAX_DEPTH - 10

# Open nodes keep their solvers for a warm start. Past this many bytes, search depth first.
_MAX_OPEN_BYTES = 4e8

# Stop before the proof is too large to save.
_MAX_PROOF_BYTES = 1e9


class NodeSolver(Protocol):
    """A relaxation of one node."""

    state: SolverState

    def tighten_bound(self) -> ProgressIterator:
        """Raise the state's dual bound until it stalls."""

    def create_child(self, state: SolverState, index_map: Any, i: int, j: int) -> Self:
        """A warm start after branching on (i, j), where point p has become ``index_map[p]``."""

    def estimate_memory(self) -> float:
        """About how many bytes it holds."""


class Branch(NamedTuple):
    """A child problem after branching on points i and j, where p has become ``index_map[p]``.

    Without ``index_map``, solutions are not labels, and the two problems have the same ones.
    """

    problem: Any
    postsolve: BoundPostsolve = float
    index_map: Array | None = None
    i: int = 0
    j: int = 0


class Branching(Protocol):
    """A disjunction into two branches."""

    def create_branches(self, problem: Any) -> list[Branch]: ...

    def build_proof(self, first: Proof, second: Proof) -> Proof: ...


class _PairBranching(NamedTuple):
    i: int
    j: int

    def create_branches(self, problem: PartitionProblem) -> list[Branch]:
        n_points = problem.n_points
        return [
            Branch(*problem.merge_points(*self), compute_merged_indices(n_points, *self), *self),
            Branch(*problem.separate_points(*self), np.arange(n_points), *self),
        ]

    def build_proof(self, first: Proof, second: Proof) -> Proof:
        return BranchProof(self.i, self.j, first, second)


@dataclass(eq=False)
class _Node:
    solver: NodeSolver | None  # None once the node is pruned or branched on
    extend_solution: Callable[[Array], Array]  # from this node's solution to the root's
    postsolve: BoundPostsolve  # from this node's bound to the root's
    parent: _Node | None = None
    depth: int = 0
    proof: Proof = TrivialBoundProof()  # noqa: RUF009
    branching: Branching = _PairBranching(0, 0)  # noqa: RUF009
    children: tuple[_Node, ...] = ()


def select_pair_branching(solver: Any) -> Branching | None:
    """A fractional pair whose points are in many other fractional pairs too.

    ``solver`` computes the relaxed co-membership and branching weights, both (n_points, n_points).
    """
    co_membership, weights = solver.compute_co_membership()
    co_membership = co_membership.clip(0.0, 1.0)
    fractionality = (co_membership * (1.0 - co_membership) + 1e-6 * co_membership + 1e-12) * weights
    np.fill_diagonal(fractionality, 0.0)
    totals = fractionality.sum(axis=1)
    scores = np.triu(fractionality * np.outer(totals, totals), 1)
    i, j = np.unravel_index(scores.argmax(), scores.shape)
    return _PairBranching(int(i), int(j)) if scores[i, j] > 0.0 else None


def _compute_cutoff(postsolve: BoundPostsolve, target_bound: float) -> float:
    """Invert a postsolve, which adds a constant and subtracts a small error."""
    if (cutoff := target_bound - postsolve(0.0)) <= 0.0:
        return 0.0
    return cutoff + 2.0 * max(target_bound - postsolve(cutoff), 0.0) + 1e-15 * target_bound


def count_proof_bytes(proof: Proof) -> int:
    """The size of the proof's own arrays, without those of its subproofs."""
    return sum(value.nbytes for value in vars(proof).values() if isinstance(value, np.ndarray))


def _solve_child(root: SolverState, parent: _Node, branch: Branch) -> ProgressIterator:
    assert parent.solver is not None
    problem, postsolve, index_map, i, j = branch
    solution = parent.solver.state.incumbent
    if index_map is not None:
        is_merged = problem.n_points < len(solution)
        solution = renumber_labels(np.delete(solution, j) if is_merged else solution)

    def extend_solution(solution: Array) -> Array:
        is_labels = index_map is not None
        return parent.extend_solution(
            renumber_labels(solution)[index_map] if is_labels else solution
        )

    def postsolve_to_root(bound: float) -> float:
        return parent.postsolve(postsolve(bound))

    node = _Node(None, extend_solution, postsolve_to_root, parent, parent.depth + 1)
    parent.children += (node,)
    state = SolverState(problem, solution, 0.0, root.rng)
    root_cutoff = root.compute_integral_cutoff()
    state.cutoff_bound = _compute_cutoff(postsolve_to_root, root_cutoff)
    yield Progress(4.0 * problem.estimate_copy_work())
    if not state.is_closed:
        solver = parent.solver.create_child(state, index_map, i, j)
        yield from run_until_gap_closed(state, solver.tighten_bound())
        node.solver = None if state.is_closed else solver
    node.proof = state.proof
    root.update_incumbent(extend_solution(state.incumbent))


def _pop_node(queue: list[tuple[float, int, _Node]]) -> tuple[float, _Node]:
    """The node with the lowest bound, or the newest one if the open nodes hold too much memory."""
    if sum(node.solver.estimate_memory() for *_, node in queue if node.solver) <= _MAX_OPEN_BYTES:
        bound, _, node = heapq.heappop(queue)
    else:
        bound, _, node = queue.pop(max(range(len(queue)), key=lambda index: queue[index][1]))
        heapq.heapify(queue)
    return bound, node


def _update_ancestors(node: _Node | None) -> None:
    """Rebuild the proofs on the path to the root. The checker has cached all others."""
    while node is not None:
        node.proof = node.branching.build_proof(*(child.proof for child in node.children))
        node = node.parent


def run_branch_and_bound(
    solver: NodeSolver,
    select_branching: Callable[[Any], Branching | None] = select_pair_branching,
    count_scores: Callable[[Any], int] = lambda problem: problem.n_points**2,
) -> ProgressIterator:
    """Solve the root's relaxation, then branch until every leaf is pruned.

    ``count_scores`` gives the number of disjunctions that ``select_branching`` compares.
    """
    state, counter, proof_bytes = solver.state, itertools.count(), 0
    yield from solver.tighten_bound()
    root = _Node(solver, np.asarray, float)
    queue = [(state.dual_bound, next(counter), root)]
    while queue and proof_bytes < _MAX_PROOF_BYTES:
        bound, node = _pop_node(queue)
        assert node.solver is not None
        if node is not root and state.problem.round_up(bound) >= state.target_bound:
            continue
        if node.depth >= _MAX_DEPTH or (branching := select_branching(node.solver)) is None:
            return
        node.branching, problem = branching, node.solver.state.problem
        for branch in branching.create_branches(problem):
            yield from _solve_child(state, node, branch)
        proof_bytes += sum(count_proof_bytes(child.proof) for child in node.children)
        proof_bytes -= count_proof_bytes(node.proof)
        for child in node.children:
            if child.solver is not None:
                bound = child.postsolve(child.solver.state.dual_bound)
                heapq.heappush(queue, (bound, next(counter), child))
        node.solver = None
        _update_ancestors(node)
        work = estimate_work(python_calls=100, array_elements=12 * count_scores(problem))
        work += 2.0 * node.depth * problem.estimate_copy_work()
        yield Progress(work, state.update_dual_bound(root.proof).bound_estimate)
