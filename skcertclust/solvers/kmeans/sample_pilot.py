"""Tries a bounding method on a sample, to learn cheaply whether it suits the data."""

import math

import numpy as np

from ...problems.kmeans.problem import KMeansProblem
from ..progress import WorkGenerator, run_with_work_limit
from ..state import SolverRoutine, SolverState, run_until_gap_closed
from .heuristics.swap_search import try_centers


def measure_sample_gap(
    state: SolverState[KMeansProblem],
    routine: SolverRoutine,
    n_points: int,
    work_limit: float = math.inf,
) -> WorkGenerator[float]:
    """The relative gap that ``routine`` leaves on the first points, whose order is random."""
    problem, labels = state.problem, state.incumbent
    sample = problem.select_points(np.arange(min(n_points, problem.n_points)))
    pilot = SolverState(sample, labels[:n_points], state.gap_tol, state.rng)
    yield from try_centers(pilot, problem.compute_centroids(labels)[0])
    yield from run_with_work_limit(run_until_gap_closed(pilot, routine(pilot)), work_limit)
    return pilot.relative_gap
