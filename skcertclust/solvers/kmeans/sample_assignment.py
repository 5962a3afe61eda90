"""Assigns the user's samples to given centers, under any constraints."""

import numpy as np
from scipy import sparse

from ..._utils.typing import Array
from ...problems.distances import to_canonical_csr
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from .center_scaling import to_presolved_centers
from .constraint_registry import create_handler


def assign_samples(original: OriginalKMeansProblem, centers: Array) -> tuple[Array, float]:
    """The best feasible labels (n_samples,) for ``centers`` (k, n_features), and their cost."""
    if not original.constraints:
        return original.assign_samples(centers)
    problem, scaled = original.problem, to_presolved_centers(original, centers)
    if problem.n_features < centers.shape[1]:  # one empty column stands for the omitted ones
        points = to_canonical_csr(sparse.hstack([problem.points, np.zeros((problem.n_points, 1))]))
        padded = KMeansProblem(points, problem.weights, problem.n_clusters)
        problem = padded.replace_constraints(problem.constraints)
        with np.errstate(over="ignore"):
            omitted = np.delete(centers, original.columns, axis=1).astype(np.float64)
            omitted = np.ldexp(omitted, -original.presolve.point_exponent).clip(-1e100, 1e100)
        scaled = np.c_[scaled, np.linalg.norm(omitted, axis=1)]
    point_labels = create_handler(problem).assign_points(np.ascontiguousarray(scaled, float))
    labels = point_labels[original.point_of_sample].astype(np.int32)
    return labels, original.compute_center_cost(centers, labels)
