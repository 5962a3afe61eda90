"""Presolve by edge contraction: merge points that some optimal clustering keeps together.

The criterion, derived in `certificate.correlation.edge_contraction`, covers twins and edges that
outweigh all others at one endpoint. Lange, Andres and Swoboda (2019) give related criteria.
"""

from functools import partial

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.correlation.edge_contraction import (
    EdgeContractionProof,
    compute_contracted_groups,
    compute_contraction_loss,
    compute_weights_and_errors,
    contract_edge,
)
from ...problems.correlation.problem import CorrelationProblem
from ..cost_model import estimate_work
from ..decomposition import create_substate, solve_reduced_problem
from ..progress import Progress, ProgressIterator, WorkGenerator
from ..state import SolverRoutine, SolverState, run_until_gap_closed

# All contractions together may lower the bound by this fraction, which admits exact ties.
_MAX_RELATIVE_LOSS = 1e-7

# Another pass is made while the last one merged this fraction of the points.
_MIN_MERGED_FRACTION = 0.005

# One point takes too little work to yield after each.
_POINTS_PER_SLICE = 64


@jit_fastmath
def _contract_incident_edges(
    weights: Array,
    errors: Array,
    node_weights: Array,
    u: int,
    max_loss: float,
    contractions: Array,
    n_contractions: int,
) -> int:
    """Merge neighbors into ``u``, and append rows (u, v, t) to ``contractions``, (n_points, 3)."""
    for v in range(len(node_weights)):
        for t in (node_weights[u] / (node_weights[u] + node_weights[v]), 1.0):
            if (
                weights[u, v] > 0.0
                and compute_contraction_loss(weights, errors, u, v, t, max_loss) <= max_loss
            ):
                contract_edge(weights, errors, u, v)
                row = contractions[n_contractions]
                row[0], row[1], row[2] = u, v, t
                node_weights[u] += node_weights[v]
                n_contractions += 1
    return n_contractions


def find_contractions(state: SolverState[CorrelationProblem]) -> WorkGenerator[tuple[Array, Array]]:
    """The contracted pairs, (n_contractions, 2), and each one's convex coefficient."""
    problem, n_points = state.problem, state.problem.n_points
    (weights, errors), node_weights = (
        compute_weights_and_errors(problem, 2.0),
        problem.node_weights.copy(),
    )
    cutoff = state.compute_integral_cutoff()
    tolerance = max(0.01 * (state.primal_bound - cutoff), 0.0)
    max_loss = min(_MAX_RELATIVE_LOSS * state.primal_bound, tolerance) / n_points
    contractions, n_contractions, n_previous = np.empty((n_points, 3)), 0, -n_points
    mean_degree = problem.pairs.nnz / n_points
    point_work = estimate_work(python_calls=1, scalar_ops=10 * n_points + 40 * mean_degree)
    while n_contractions - n_previous > _MIN_MERGED_FRACTION * n_points:
        n_previous = n_contractions
        for u in range(n_points):
            n_contractions = _contract_incident_edges(
                weights, errors, node_weights, u, max_loss, contractions, n_contractions
            )
            if (u + 1) % _POINTS_PER_SLICE == 0 or u + 1 == n_points:
                yield Progress((u % _POINTS_PER_SLICE + 1) * point_work)
    return contractions[:n_contractions, :2].astype(np.int64), contractions[:n_contractions, 2]


def solve_contracted(
    state: SolverState[CorrelationProblem],
    pairs: Array,
    coefficients: Array,
    routine: SolverRoutine,
) -> ProgressIterator:
    """Run ``routine`` on the problem that the result of `find_contractions` leaves."""
    groups = compute_contracted_groups(state.problem.n_points, pairs)
    representatives = np.delete(np.arange(state.problem.n_points), pairs[:, 1])
    reduced = create_substate(
        state, state.problem.contract_groups(groups)[0], state.incumbent[representatives]
    )
    steps = run_until_gap_closed(reduced, routine(reduced))
    wrap_proof = partial(EdgeContractionProof, downcast_integers(pairs), coefficients)
    return solve_reduced_problem(state, reduced, steps, wrap_proof, lambda labels: labels[groups])
