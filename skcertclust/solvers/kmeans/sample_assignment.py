"""Assigns the user's samples to given centers, within any size limits."""

import numpy as np
from scipy import sparse

from ..._utils.typing import Array
from ...problems.distances import to_canonical_csr
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from ..progress import run_to_completion
from .heuristics.assignment import solve_assignment


def assign_within_limits(original: OriginalKMeansProblem, centers: Array) -> tuple[Array, float]:
    """The best feasible labels (n_samples,) for ``centers`` (k, n_features), and their cost."""
    if original.size_limits is None:
        return original.assign_samples(centers)
    problem, scaled = original.problem, original.to_presolved_centers(centers)
    if problem.n_features < centers.shape[1]:  # one empty column stands for the omitted ones
        points = to_canonical_csr(sparse.hstack([problem.points, np.zeros((problem.n_points, 1))]))
        problem = KMeansProblem(points, problem.weights, problem.n_clusters)
        scaled = np.c_[scaled, original.compute_omitted_norms(centers)]
    steps = solve_assignment(problem, np.ascontiguousarray(scaled, float), original.size_limits)
    labels = run_to_completion(steps).labels[original.point_of_sample].astype(np.int32)
    return labels, original.compute_center_cost(centers, labels)
