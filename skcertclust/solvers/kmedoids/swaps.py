"""Local search on stored columns: FasterPAM (Schubert and Rousseeuw, 2021), and recombination.

A cost that is not stored is estimated from the point's cap, so a result needs an exact evaluation.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..._utils.jit import jit_fastmath
from ..._utils.typing import Array
from ..budget import read_clock
from ..cost_model import estimate_work
from ..progress import Progress, WorkGenerator
from .columns import Columns

_OPERATIONS_PER_SLICE = 20_000_000

# A swap must gain this fraction of the caps' sum, which exceeds the rounding error of its gain.
_MIN_GAIN = 1e-12

# A cost above its cap counts as this multiple of the cap.
_CAP_FACTOR = 1.1

# While the regions are combined, the number of medoids may differ from k by this much.
_MAX_IMBALANCE = 32


@jit_fastmath
def _assign_points(
    indptr: Array, points: Array, costs: Array, medoids: Array, defaults: Array, least: Array,
    labels: Array, losses: Array,
) -> int:  # fmt: skip
    """Fill the two ``least`` costs (n_points, 2), the labels, and each medoid's loss on removal."""
    n_operations = 2 * len(labels)
    for i in range(len(labels)):
        least[i, 0], least[i, 1], labels[i] = defaults[i], defaults[i], 0
    for a in range(len(medoids)):
        losses[a] = 0.0
        n_operations += 4 + indptr[medoids[a] + 1] - indptr[medoids[a]]
        for p in range(indptr[medoids[a]], indptr[medoids[a] + 1]):
            i, cost = points[p], costs[p]
            first = least[i, 0]
            labels[i] = a if cost < first else labels[i]
            least[i, 0], least[i, 1] = min(first, cost), min(least[i, 1], max(first, cost))
    for i in range(len(labels)):
        losses[labels[i]] += least[i, 1] - least[i, 0]
    return n_operations


@jit_fastmath
def _swap_medoids(
    indptr: Array, points: Array, costs: Array, medoids: Array, defaults: Array, least: Array,
    labels: Array, order: Array, position: int, stop: int,
) -> tuple[int, int, int]:  # fmt: skip
    """Try the columns ``order`` cyclically. Returns the next position, the stop, and the work."""
    losses, savings = np.empty(len(medoids)), np.zeros(len(medoids))
    touched = np.empty(len(medoids) + 1, dtype=np.int64)
    n_operations, cheapest, min_gain = 0, -1, _MIN_GAIN * defaults.sum()
    while True:
        if cheapest < 0:
            n_operations += _assign_points(
                indptr, points, costs, medoids, defaults, least, labels, losses
            )
            cheapest = int(np.argmin(losses))
        if position >= stop or n_operations > _OPERATIONS_PER_SLICE:
            return position, stop, n_operations
        column, gain, n_touched = order[position % len(order)], 0.0, 0
        position += 1
        n_operations += 8 + indptr[column + 1] - indptr[column]
        for p in range(indptr[column], indptr[column + 1]):
            i, cost = points[p], costs[p]
            gain += max(least[i, 0] - cost, 0.0)
            saving = max(least[i, 1] - max(least[i, 0], cost), 0.0)
            touched[n_touched] = labels[i]
            n_touched += (savings[labels[i]] == 0.0) & (saving > 0.0)
            savings[labels[i]] += saving
        best, least_loss = cheapest, losses[cheapest]
        for a in touched[:n_touched]:
            if losses[a] - savings[a] < least_loss:
                best, least_loss = a, losses[a] - savings[a]
            savings[a] = 0.0
        if gain - max(least_loss, 0.0) > min_gain:
            medoids[best], stop, cheapest = column, position + len(order) - 1, -1


class Solution(NamedTuple):
    """The columns ``medoids``, and for each point the column that serves it and the cost."""

    medoids: Array
    labels: Array
    costs: Array


def run_swaps(
    columns: Columns, medoids: Array, order: Array, deadline: float = np.inf
) -> WorkGenerator[Solution]:
    """Swap the columns ``order`` with ``medoids`` until none improves."""
    defaults, n_points = _CAP_FACTOR * columns.caps, len(columns.caps)
    least, labels = np.empty((n_points, 2)), np.empty(n_points, dtype=np.uint32)
    medoids, position, stop = medoids.copy(), 0, len(order)
    while True:
        position, stop, n_operations = _swap_medoids(
            *columns.arrays, medoids, defaults, least, labels, order, position, stop
        )
        yield Progress(estimate_work(python_calls=40, scalar_ops=3.2 * n_operations))
        if position >= stop or read_clock() > deadline:
            return Solution(medoids, medoids[labels], least[:, 0])


def _select_regions(changes: Array, size_changes: Array) -> Array:
    """The mask of least total cost change whose ``size_changes`` sum to 0, by a knapsack."""
    is_selected = (size_changes == 0) & (changes <= 0.0)
    regions = np.flatnonzero((size_changes != 0) & (abs(size_changes) <= _MAX_IMBALANCE))
    totals = np.full((len(regions) + 1, 4 * _MAX_IMBALANCE + 1), np.inf)
    totals[0, index := 2 * _MAX_IMBALANCE] = 0.0
    inner = np.arange(_MAX_IMBALANCE, 3 * _MAX_IMBALANCE + 1)
    for step, region in enumerate(regions):
        selected = totals[step, inner - size_changes[region]] + changes[region]
        totals[step + 1, inner] = np.minimum(totals[step, inner], selected)
    for step, region in reversed(list(enumerate(regions))):
        is_selected[region] = totals[step + 1, index] < totals[step, index]
        index -= is_selected[region] * size_changes[region]
    return is_selected


def combine_solutions(first: Solution, second: Solution, n_columns: int) -> Array:
    """Medoids that take each independent region from the solution that serves it better."""
    signs = np.bincount(second.medoids, minlength=n_columns)
    signs -= np.bincount(first.medoids, minlength=n_columns)
    is_link = (signs[first.labels] != 0) & (signs[second.labels] != 0)
    links = first.labels[is_link], second.labels[is_link]
    graph = sparse.csr_array((np.ones(len(links[0])), links), shape=(n_columns, n_columns))
    n_regions, regions = connected_components(graph, directed=False)
    owners = np.where(signs[first.labels] != 0, first.labels, second.labels)
    changes = np.bincount(regions[owners], second.costs - first.costs, n_regions)
    is_selected = _select_regions(changes, np.bincount(regions, signs).astype(np.int64))[regions]
    return np.r_[
        first.medoids[~is_selected[first.medoids]], second.medoids[is_selected[second.medoids]]
    ]
