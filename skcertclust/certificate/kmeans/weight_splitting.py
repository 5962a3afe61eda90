"""A decomposition in which a point can be in several batches, with equal shares of its weight.

For fixed centers the objective is linear in the weights, so the optimum is at least the sum of the
optima for any weights that add up to the original ones. An outlier or a tiny cluster then weighs on
many batches as it does on the whole, where in one batch alone it would free a center in all others.
"""

import math
from collections.abc import Callable

import numpy as np

from ..._utils.labels import split_indices_by_label
from ..._utils.typing import Array
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from ..checker import Checker
from ..field_validation import check_condition, check_index_array, check_type
from ..proof import Proof

# Nested proofs must not divide a weight into the range where underflow has a relative effect.
_MIN_WEIGHT = 2.0**-300


def build_batch(problem: KMeansProblem, indices: Array, n_copies: Array) -> KMeansProblem:
    """The points ``indices``, with their weights divided by ``n_copies`` (problem.n_points,)."""
    batch = problem.select_points(indices)
    weights = batch.weights / n_copies[indices]
    check_condition(weights.min() >= _MIN_WEIGHT, "a weight is below 2**-300 after splitting")
    cache_key = batch._derive_cache_key("copies", n_copies[indices])
    return KMeansProblem(batch.points, weights, problem.n_clusters, cache_key=cache_key)


def _sum_batch_bounds(
    problem: KMeansProblem,
    proofs: tuple[Proof, ...],
    get_indices: Callable[[int], Array],
    n_copies: Array,
    checker: Checker,
) -> float:
    """Point i must occur ``n_copies[i]`` times in the batches, which ``get_indices`` lists."""
    results = checker.check_subproofs(
        proofs,
        lambda batch: build_batch(problem, get_indices(batch), n_copies),
        n_copies.sum() / max(len(proofs), 1),
    )
    # One rounding of each weight, and those of the sum and this product.
    return math.fsum(result.bound for result in results) * (1.0 - compute_roundoff_bound(6))


class GradedSplittingProof(Proof):
    """The concatenated ``point_indices`` of the batches, and their ``sizes`` (n_batches,)."""

    method = "batches"

    point_indices: Array
    sizes: Array
    proofs: tuple[Proof, ...]

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        n_points = check_type(problem, KMeansProblem, "problem").n_points
        n_batches = len(check_type(self.proofs, tuple, "proofs"))
        sizes = check_index_array(self.sizes, (n_batches,), n_points + 1, "sizes", start=1)
        indices = check_index_array(self.point_indices, (int(sizes.sum()),), n_points, "points")
        checker.add_work(problem.estimate_copy_work() * (1.0 + len(indices) / n_points))
        batches, n_copies = np.split(indices, sizes.cumsum()), np.bincount(indices, None, n_points)
        return _sum_batch_bounds(problem, self.proofs, batches.__getitem__, n_copies, checker)


class WeightSplittingProof(Proof):
    """The form in files of format version 2, where each point is in one batch or in all.

    ``subproblem_labels`` (n_points,) holds each point's index in ``proofs``, or -1 for all.
    """

    method = "batches"

    subproblem_labels: Array
    proofs: tuple[Proof, ...]

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        n_points = check_type(problem, KMeansProblem, "problem").n_points
        n_batches = len(check_type(self.proofs, tuple, "proofs"))
        labels = check_index_array(
            self.subproblem_labels, (n_points,), n_batches, "subproblem_labels", start=-1
        )
        shared, batches = np.flatnonzero(labels < 0), split_indices_by_label(labels, n_batches)
        check_condition(all(map(len, batches)), "a subproblem is empty: expected at least 1 point")
        checker.add_work(problem.estimate_copy_work() * (1.0 + n_batches * len(shared) / n_points))
        n_copies = np.where(labels < 0, n_batches, 1)
        return _sum_batch_bounds(
            problem, self.proofs, lambda batch: np.r_[batches[batch], shared], n_copies, checker
        )
