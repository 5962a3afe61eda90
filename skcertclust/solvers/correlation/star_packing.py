"""A greedy packing of star inequalities, which bounds a sparse graph in one pass.

It requires a negative default weight. Leaves of a star are pairwise unstored or negative, and in a
sparse graph few stars share such a pair, so only the positive edges' capacities are tracked.
"""

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.correlation.cycle_packing import CyclePackingProof
from ...problems.correlation.problem import CorrelationProblem, find_entry
from ..cost_model import estimate_work
from ..progress import Progress
from ..state import SolverState

# A star with t leaves proves (t - 1) / t of its positive weight, and has t (t + 1) / 2 edges.
_MAX_LEAVES = 6


@jit_fastmath
def _pack_stars(
    indptr: Array, indices: Array, weights: Array, node_weights: Array, default_weight: float,
    centers: Array, points: Array, lengths: Array, multipliers: Array,
) -> tuple[int, int]:  # fmt: skip
    """Use each positive edge in at most one star. Returns the counts of stars and of points."""
    is_used = np.zeros(len(weights), dtype=np.bool_)
    entries, n_stars, start = np.empty(_MAX_LEAVES, dtype=np.int64), 0, 0
    for center in centers:
        n_leaves, multiplier = 0, np.inf
        for p in range(indptr[center], indptr[center + 1]):
            capacity, j = 0.0 if is_used[p] else weights[p], indices[p]
            for index in range(n_leaves if capacity > 0.0 else 0):
                leaf = indices[entries[index]]
                entry = find_entry(indptr, indices, j, leaf)
                weight = (
                    default_weight * node_weights[j] * node_weights[leaf]
                    if entry < 0
                    else weights[entry]
                )
                capacity = min(capacity, -weight)
            if capacity > 0.0:
                entries[n_leaves], n_leaves, multiplier = p, n_leaves + 1, min(multiplier, capacity)
            if n_leaves == _MAX_LEAVES or (n_leaves > 1 and p + 1 == indptr[center + 1]):
                points[start], lengths[n_stars] = center, n_leaves + 1
                multipliers[n_stars] = multiplier
                for index, entry in enumerate(entries[:n_leaves]):
                    leaf = points[start + 1 + index] = indices[entry]
                    is_used[find_entry(indptr, indices, leaf, center)] = True
                n_stars, start, n_leaves, multiplier = n_stars + 1, start + n_leaves + 1, 0, np.inf
    return n_stars, start


def run_star_packing(state: SolverState[CorrelationProblem]) -> Progress:
    """Hubs are the first centers, since they fill the largest stars."""
    problem, n_entries = state.problem, state.problem.pairs.nnz
    centers = np.argsort(-np.diff(problem.pairs.indptr), kind="stable")
    points, lengths = np.empty(n_entries, np.int32), np.empty(n_entries // 4, np.int8)
    multipliers = np.empty(len(lengths))
    n_stars, n_points = _pack_stars(*problem.arrays, centers, points, lengths, multipliers)
    proof = CyclePackingProof(
        downcast_integers(points[:n_points]),
        lengths[:n_stars],
        np.ones(n_stars, np.int8),
        multipliers[:n_stars],
    )
    progress = state.update_dual_bound(proof)
    work = estimate_work(sorted_elements=len(centers), cache_misses=5 * n_entries)
    return progress._replace(work=progress.work + work)
