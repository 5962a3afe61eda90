"""A decomposition in which some points are in every batch, with an equal share of their weight.

For fixed centers the objective is linear in the weights, so the optimum is at least the sum of the
optima for any weights that add up to the original ones. An outlier or a tiny cluster then weighs on
every batch as it does on the whole, where in one batch alone it would free a center in all others.
"""

import math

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


def build_batch(problem: KMeansProblem, own: Array, shared: Array, n_batches: int) -> KMeansProblem:
    """The points ``own`` (n_own,), and then ``shared`` (n_shared,) with a share of their weight."""
    batch = problem.select_points(np.r_[own, shared])
    weights = np.r_[problem.weights[own], problem.weights[shared] / n_batches]
    check_condition(weights.min() >= _MIN_WEIGHT, "a weight is below 2**-300 after splitting")
    cache_key = batch._derive_cache_key("shared", (len(own), n_batches))
    return KMeansProblem(batch.points, weights, problem.n_clusters, cache_key=cache_key)


class WeightSplittingProof(Proof):
    """``subproblem_labels`` (n_points,) holds each point's index in ``proofs``, or -1 if shared."""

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
        results = checker.check_subproofs(
            self.proofs,
            lambda index: build_batch(problem, batches[index], shared, n_batches),
            n_points / max(n_batches, 1),
        )
        # One rounding of each shared weight, and those of the sum and this product.
        return math.fsum(result.bound for result in results) * (1.0 - compute_roundoff_bound(6))
