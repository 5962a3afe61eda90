"""The optimal labels of a few points, by backtracking through the checker's dynamic program."""

import numpy as np

from ..._utils.typing import Array
from ...certificate.kmeans.enumeration import compute_optima, enumerate_splits
from ...problems.kmeans.problem import KMeansProblem


def find_optimal_labels(problem: KMeansProblem) -> Array:
    optima, (clusters, remainders) = compute_optima(problem), enumerate_splits(problem.n_points)
    labels, unassigned = np.zeros(problem.n_points, dtype=np.int64), 2**problem.n_points - 1
    for label in range(len(optima) - 1, 0, -1):
        if len(splits := np.flatnonzero(clusters | remainders == unassigned)):
            costs = optima[0][clusters[splits]] + optima[label - 1][remainders[splits]]
            best = splits[costs.argmin()]
            labels[clusters[best] >> np.arange(problem.n_points) & 1 == 1] = label
            unassigned = remainders[best]
    return labels
