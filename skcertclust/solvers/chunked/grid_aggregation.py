"""Chunked samples of few features: one pass bins them on a grid, which is solved in memory."""

import math

import numpy as np

from ...certificate.chunked.grid_aggregation import ChunkedGridProof, aggregate_chunks
from ...certificate.field_validation import CertificateError
from ...certificate.kmeans import grid_aggregation
from ...problems.chunked.problem import ChunkedKMeansProblem
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.problem import KMeansProblem
from ..decomposition import forward_results
from ..kmeans.grid_aggregation import MAX_UNAGGREGATED_POINTS, compute_spacing
from ..kmeans.solve import run_kmeans_stages
from ..method import SolverOptions
from ..progress import WorkGenerator
from ..state import SolverState, run_until_gap_closed

# The variance that a grid adds, as a fraction of the cost.
_LOSSES = (3e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 3e-2)

# A row alone in its cell has 2**d corners. Unless the coreset has at most this fraction of that
# number, all rows would occupy many more cells than it does.
_MAX_CORNER_FRACTION = 0.25


def select_grid_loss(coreset: SolverState[KMeansProblem]) -> float | None:
    """The finest grid whose corners the coreset shows to be few, if there is one."""
    problem = coreset.problem
    max_corners = _MAX_CORNER_FRACTION * 2**problem.n_features * problem.n_points
    for loss in _LOSSES:
        variance = loss * coreset.primal_bound / problem.weights.sum()
        spacing = compute_spacing(variance, problem.n_features)
        if grid_aggregation.is_applicable(problem, spacing):
            binned = grid_aggregation.bin_points(problem.points, problem.weights, spacing)
            if len(binned.keys) <= max(max_corners, MAX_UNAGGREGATED_POINTS):
                return loss
    return None


def solve_on_grid(
    state: SolverState[ChunkedKMeansProblem], options: SolverOptions, loss: float
) -> WorkGenerator[bool]:
    """Returns False if the grid has too many corners after all."""
    problem, scaling = state.problem, state.problem.scaling
    loss = max(loss, min(0.5 * state.gap_tol, _LOSSES[-1]))  # no finer than gap_tol needs
    total_weight = math.ldexp(problem.total_weight, -scaling.weight_exponent)
    spacing = compute_spacing(loss * state.primal_bound / total_weight, problem.n_features)
    try:
        corners = aggregate_chunks(problem, spacing)[0]
    except CertificateError:
        return False
    labels = find_nearest_centers(corners.points, scaling.scale_rows(state.incumbent))[0]
    gap_tol = 0.5 * max(0.2 * loss, state.gap_tol)
    reduced = SolverState(corners, labels.astype(np.int64), gap_tol, state.rng)
    steps = run_until_gap_closed(reduced, run_kmeans_stages(reduced, options))

    def postsolve() -> float:
        state.update_dual_bound(ChunkedGridProof(spacing, reduced.proof))
        return corners.estimate_copy_work()  # the grid is cached, so the check makes no pass

    yield from forward_results(steps, lambda: [reduced], postsolve)
    return True
