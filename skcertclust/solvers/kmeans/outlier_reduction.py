"""Works on the bulk of the points, where a few lie so far out that they must be alone."""

from functools import partial

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.kmeans.outlier_reduction import (
    OutlierProof,
    compute_min_merge_cost,
    remove_outliers,
)
from ...problems.kmeans.problem import KMeansProblem
from ..decomposition import create_substate, solve_reduced_problem
from ..progress import ProgressIterator
from ..state import SolverRoutine, SolverState, run_until_gap_closed


def find_forced_singletons(state: SolverState[KMeansProblem]) -> Array:
    """Points that are alone in every clustering as good as the incumbent."""
    singletons = np.flatnonzero(np.bincount(state.incumbent)[state.incumbent] == 1)
    return singletons[
        [
            compute_min_merge_cost(state.problem, point) >= state.primal_bound
            for point in singletons.tolist()
        ]
    ]


def solve_without_outliers(
    state: SolverState[KMeansProblem], outliers: Array, routine: SolverRoutine
) -> ProgressIterator:
    problem = remove_outliers(state.problem, outliers)
    inliers = np.delete(np.arange(state.problem.n_points), outliers)

    def postsolve_labels(inlier_labels: Array) -> Array:
        labels = np.empty_like(state.incumbent)
        labels[inliers] = inlier_labels
        labels[outliers] = problem.n_clusters + np.arange(len(outliers))
        return labels

    reduced = create_substate(state, problem, state.incumbent[inliers])
    steps = run_until_gap_closed(reduced, routine(reduced))
    wrap_proof = partial(OutlierProof, downcast_integers(outliers))
    return solve_reduced_problem(state, reduced, steps, wrap_proof, postsolve_labels)
