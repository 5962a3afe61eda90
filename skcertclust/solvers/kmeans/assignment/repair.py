"""Makes an assignment feasible at a small cost: local search with adaptive penalties.

Moves and exchanges lower the reduced cost plus a penalty for each violation. A penalty grows while
its constraint is violated (Morris's breakout method, 1993), so the cheapest repairs come first, and
an excess passes through full clusters until it reaches one with spare capacity.
"""

import math

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ....problems.kmeans.problem import KMeansProblem
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from .candidates import choose_width, find_candidates
from .requirements import Requirements

# The first attempt moves only linked points, and this many for each cluster near a boundary.
_BOUNDARY_POINTS_PER_CLUSTER = 40

# The first penalty, as a fraction of the median margin of those points.
_INITIAL_PENALTY = 0.1

# That margin counts as at least this fraction of the mean reduced cost.
_MIN_MARGIN = 1e-3

# The second attempt moves all points, and has as many candidates as this many entries allow.
_MAX_ENTRIES = 2**21

# A penalty grows by a factor in this range in each sweep. The variation prevents cycles.
_MIN_GROWTH, _MAX_GROWTH = 1.2, 2.0

# An exchange tries this many points of the other cluster, and other ones in the next sweep.
_MAX_PARTNERS = 24

_MAX_SWEEPS, _OPERATIONS_PER_SLICE = 400, 10**7


@jit_fastmath
def _run_sweeps(
    clusters: Array, costs: Array, slots: Array, sizes: Array, loads: Array, low: int, high: int,
    potentials: Array, penalties: Array, indptr: Array, neighbors: Array,
    edge_penalties: Array, sweep: int,
) -> tuple[int, int, bool]:  # fmt: skip
    """Continue from ``sweep``. Returns the next one, the operation count, and whether it succeeded.

    ``potentials`` and ``penalties`` (k,) are for each unit of size, and ``costs`` for each point.
    """
    (n_points, width), k, n_operations = clusters.shape, len(loads), 0
    labels, first_members = np.empty(n_points, np.int64), np.empty(k, np.int64)
    next_members = np.empty(n_points, np.int64)

    def measure_violation(load: int) -> int:
        return max(load - high, low - load, 0)

    def price_load(a: int, change: int) -> float:
        old, new = loads[a], loads[a] + change
        cost = potentials[a] * (min(max(old, low), high) - min(max(new, low), high))
        return cost + penalties[a] * (measure_violation(new) - measure_violation(old))

    def price_conflicts(i: int, a: int, excluded: int) -> float:
        total = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            if labels[neighbors[p]] == a and neighbors[p] != excluded:
                total += edge_penalties[p]
        return total

    def move_point(i: int, slot: int) -> None:
        loads[labels[i]] -= sizes[i]
        slots[i], labels[i] = slot, clusters[i, slot]
        loads[labels[i]] += sizes[i]

    def draw_growth(key: int) -> float:
        fraction = (key + 1) * (sweep + 1) * 0.6180339887498949 % 1.0
        return _MIN_GROWTH + (_MAX_GROWTH - _MIN_GROWTH) * fraction

    while sweep < _MAX_SWEEPS and n_operations < _OPERATIONS_PER_SLICE:
        for a in range(k):
            first_members[a] = -1
        for index in range(n_points):
            i = (index + sweep * k * _MAX_PARTNERS) % n_points
            labels[i] = a = clusters[i, slots[i]]
            next_members[i], first_members[a] = first_members[a], i
        n_operations += n_points * (10 + 2 * width) + 3 * len(neighbors)
        for i in range(n_points):
            a, best_change, best_slot, partner, partner_slot = labels[i], 0.0, -1, -1, -1
            conflict_cost = price_conflicts(i, a, -1)
            relief = conflict_cost + penalties[a] * measure_violation(loads[a])
            for slot in range(width):
                b, move_cost = clusters[i, slot], costs[i, slot] - costs[i, slots[i]]
                max_relief = relief + penalties[b] * measure_violation(loads[b])
                if b == a or max_relief == 0.0 or move_cost >= max_relief:
                    continue
                move_cost -= conflict_cost
                change = move_cost + price_conflicts(i, b, -1)
                change += price_load(a, -sizes[i]) + price_load(b, sizes[i])
                if change < best_change:
                    best_change, best_slot, partner = change, slot, -1
                j = first_members[b]
                for _ in range(_MAX_PARTNERS):
                    if j < 0:
                        break
                    n_operations += 10 + width + 2 * (indptr[i + 1] - indptr[i])
                    for other in range(width if labels[j] == b else 0):
                        if clusters[j, other] == a:
                            change = move_cost + costs[j, other] - costs[j, slots[j]]
                            change += price_conflicts(i, b, j) + price_conflicts(j, a, i)
                            change += price_load(a, sizes[j] - sizes[i]) - price_conflicts(j, b, -1)
                            change += price_load(b, sizes[i] - sizes[j])
                            if change < best_change:
                                best_change, best_slot = change, slot
                                partner, partner_slot = j, other
                            break
                    j = next_members[j]
            if best_slot >= 0:
                move_point(i, best_slot)
                if partner >= 0:
                    move_point(partner, partner_slot)
        is_feasible, sweep = True, sweep + 1
        for a in range(k):
            if measure_violation(loads[a]):
                penalties[a] *= draw_growth(a)
                is_feasible = False
        for i in range(n_points):
            for p in range(indptr[i], indptr[i + 1]):
                if labels[neighbors[p]] == labels[i]:
                    edge_penalties[p] *= draw_growth(i + neighbors[p])
                    is_feasible = False
        if is_feasible:
            return sweep, n_operations, True
    return sweep, n_operations, False


def _repair_rows(
    problem: KMeansProblem, requirements: Requirements, centers: Array, potentials: Array,
    labels: Array, rows: Array, min_width: int,
) -> WorkGenerator[bool]:  # fmt: skip
    """Change ``labels`` at ``rows``, which include all linked points. Returns whether it worked."""
    (indptr, neighbors), k = requirements.select_graph(rows), len(centers)
    width = max(choose_width(k, int(np.diff(indptr).max())), min_width)
    candidates = yield from find_candidates(
        problem.points[rows], centers, potentials, width, labels[rows]
    )
    slots, margins = candidates.find_slots(labels[rows]), candidates.costs[:, 1:].min(axis=1)
    # Ties make the median a rounding error.
    mean_cost = candidates.costs.mean(where=candidates.costs < math.inf)
    penalty = _INITIAL_PENALTY * float(max(np.median(margins), _MIN_MARGIN * mean_cost) or 1.0)
    candidates.costs[:] *= problem.weights[rows, None]
    unit_weight = problem.weights.sum() / max(requirements.sizes.sum(), 1)
    edge_penalties = np.full(len(neighbors), penalty * problem.weights[rows].mean())
    arguments = (
        *candidates, slots, requirements.sizes[rows], requirements.compute_loads(labels, k),
        requirements.low, requirements.high, unit_weight * potentials,
        np.full(k, unit_weight * penalty), indptr, neighbors, edge_penalties,
    )  # fmt: skip
    sweep, is_feasible = 0, False
    while not is_feasible and sweep < _MAX_SWEEPS:
        sweep, n_operations, is_feasible = _run_sweeps(*arguments, sweep)
        yield Progress(estimate_work(python_calls=60, scalar_ops=n_operations + 4 * len(labels)))
    labels[rows] = candidates.get_labels(slots)
    return is_feasible


def repair_labels(
    problem: KMeansProblem, requirements: Requirements, centers: Array, potentials: Array,
    labels: Array, margins: Array,
) -> WorkGenerator[Array]:  # fmt: skip
    """Labels (n_points,) near ``labels`` that satisfy ``requirements``, unless the search fails."""
    if requirements.are_satisfied(labels, len(centers)):
        return labels
    n_points, n_boundary = len(labels), _BOUNDARY_POINTS_PER_CLUSTER * len(centers)
    max_margin = (
        np.partition(margins, n_boundary)[n_boundary] if n_boundary < n_points else math.inf
    )
    is_movable = margins <= max_margin
    is_movable[requirements.find_linked_points()] = True
    attempts = [(np.flatnonzero(is_movable), 0)]
    width = min(len(centers), _MAX_ENTRIES // n_points)
    if not is_movable.all() or width > choose_width(len(centers)):
        attempts.append((np.arange(n_points), width))
    for attempt in attempts:
        repaired = labels.copy()
        if (
            yield from _repair_rows(problem, requirements, centers, potentials, repaired, *attempt)
        ):
            break
    return repaired
