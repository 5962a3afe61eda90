"""Exact k-means for a few points, by dynamic programming over their subsets.

A subset S costs sum(w_i w_j |x_i - x_j|^2 for i < j in S) / sum(w_i for i in S). No term is
negative, so the rounding error is relative to the optimum, whatever the range of the weights.
"""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from ..._utils.typing import Array
from ...problems.base import Constraint
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from .. import work_units
from ..checker import Checker
from ..field_validation import check_limit, check_type
from ..proof import Proof

# Time and memory grow as 3**n_points.
MAX_POINTS = 14


def _compute_subset_costs(problem: KMeansProblem) -> Array:
    """Return the cost of each subset as one cluster, indexed by bit mask (2**n_points,).

    A subset that violates a constraint costs infinity. If the empty one does, the number of
    clusters is exact.
    """
    n_points, points = problem.n_points, problem.points
    if problem.is_sparse:
        points = problem.select_points(np.arange(n_points)).points.toarray()  # drops zero columns
    members = np.arange(2**n_points)[:, None] >> np.arange(n_points) & 1
    weights = members[1:] * problem.weights
    pair_sums = ((weights @ squareform(pdist(points, "sqeuclidean"))) * weights).sum(axis=1)
    costs = np.r_[0.0, pair_sums / (2.0 * weights.sum(axis=1))]
    for constraint in problem.constraints:
        costs[~constraint.admits_clusters(problem, members)] = np.inf
    return costs


def enumerate_splits(n_points: int) -> tuple[Array, Array]:
    """Bit masks of all disjoint (cluster, remainder) where the cluster has the highest point."""
    clusters = remainders = np.empty(0, dtype=np.int64)
    for bit in 1 << np.arange(n_points):
        # The new point joins either side of a split of the earlier points, or is alone.
        clusters, remainders = (
            np.r_[clusters, clusters | bit, remainders | bit, bit],
            np.r_[remainders, remainders, clusters, 0],
        )
    return clusters, remainders


def estimate_work(problem: KMeansProblem) -> float:
    """The work units that `compute_optima` takes."""
    n_levels = min(problem.n_clusters, problem.n_points)
    split_work = work_units.SUBSET_SPLIT + work_units.SUBSET_SPLIT_PER_CLUSTER * n_levels
    copy_work = problem.n_points * problem.estimate_copy_work()
    return work_units.SUBSET_CALL + 3**problem.n_points * split_work + copy_work


def compute_optima(problem: KMeansProblem) -> list[Array]:
    """At [j][S], the least cost of S in j + 1 clusters, relaxing ``cannot_link_pairs``."""
    costs = _compute_subset_costs(problem)
    clusters, remainders = enumerate_splits(problem.n_points)
    unions, cluster_costs, optima = clusters | remainders, costs[clusters], [costs]
    for _ in range(min(problem.n_clusters, problem.n_points) - 1):
        optima.append(optima[-1] + costs[0])  # the new cluster is empty
        np.minimum.at(optima[-1], unions, cluster_costs + optima[-2][remainders])
    return optima


class KMeansEnumerationProof(Proof):
    """Stores nothing: the checker computes the optimum."""

    method = "exhaustion"
    constraint_kinds = (Constraint,)

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        n_points = check_type(problem, KMeansProblem, "problem").n_points
        check_limit(n_points, MAX_POINTS, "n_points")
        checker.add_work(estimate_work(problem))
        # One distance, three sums over a subset and one over the clusters. Doubled, because the
        # issuing and the verifying machine can err in opposite directions.
        error = compute_roundoff_bound(2 * (problem.n_features + 4 * n_points + 8))
        return float(compute_optima(problem)[-1][-1]) * (1.0 - checker.safety_factor * error)
