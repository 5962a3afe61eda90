"""Assigns points to centers within a range of loads, where a point may be split: a linear program.

Each cluster has a potential, and each point is in a cluster that minimizes its squared distance
plus that potential. With potentials from a similar problem, only the few points near a boundary
take part. Points of equal size are never split, and of others at most k - 1 are.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.chunks import iter_row_chunks
from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array, Matrix
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from ..assignment.candidates import (
    choose_width,
    compute_costs,
    estimate_distance_work,
    find_candidates,
)
from .shortest_paths import FlowState, solve_flow

# The initial number of active points for each cluster and for each point of excess, and the factor
# by which that number grows until it suffices.
_ACTIVE_PER_CLUSTER, _ACTIVE_PER_EXCESS, _ACTIVE_GROWTH = 8, 8, 4

# With at most this many points for each cluster, a pass to select active points saves nothing.
_MAX_UNFILTERED_SIZE = 100

# The number of candidates grows by this factor while they may omit an optimal one.
_WIDTH_GROWTH = 1.4


class TransportationProblem(NamedTuple):
    """``points`` have integer ``sizes`` (n_points,). Loads are within ``lows``, ``highs`` (k,)."""

    points: Matrix
    sizes: Array
    lows: Array
    highs: Array


class Transportation(NamedTuple):
    """``margins`` is each point's second smallest reduced cost, at the initial potentials."""

    labels: Array  # (n_points,): the cluster that has most of each point
    potentials: Array  # (k,): positive only at the greatest load, and negative only at the least
    margins: Array  # (n_points,)
    max_change: float = 0.0  # the range of the changes in the potentials


@jit_fastmath
def _assign_greedily(costs: Array, sizes: Array, spare: Array, labels: Array) -> None:
    """Give each point its cheapest cluster with ``spare`` capacity, which is updated."""
    for i in range(len(costs)):
        minimum = math.inf
        for b in range(len(spare)):
            if spare[b] > 0 and costs[i, b] < minimum:
                labels[i], minimum = b, costs[i, b]
        spare[labels[i]] -= sizes[i]


def _find_greedy_labels(problem: TransportationProblem, centers: Array) -> WorkGenerator[Array]:
    """Labels that fill the least loads first. They are feasible if all sizes are 1."""
    points, sizes, lows, highs = problem
    labels, spare = np.zeros(len(sizes), dtype=np.int64), lows.copy()
    boundary = min(int(np.searchsorted(sizes.cumsum(), lows.sum(), side="right")), len(sizes))
    for part in np.split(np.arange(len(sizes)), [boundary]):
        for chunk in iter_row_chunks(len(part), len(centers)):
            rows = slice(part[chunk.start], part[chunk.stop - 1] + 1)
            _assign_greedily(compute_costs(points[rows], centers), sizes[rows], spare, labels[rows])
            yield Progress(2.0 * estimate_distance_work(points[rows], len(centers)))
        spare += highs - lows
    return labels


def _create_state(problem: TransportationProblem, labels: Array, potentials: Array) -> FlowState:
    loads, (_, sizes, lows, highs) = np.zeros(len(potentials), dtype=np.int64), problem
    np.add.at(loads, labels, sizes)
    quotas = np.select([potentials > 0.0, potentials < 0.0], [highs, lows], loads.clip(lows, highs))
    excess = np.append(loads - quotas, quotas.sum() - loads.sum())
    return FlowState(excess, quotas, lows, highs, potentials, np.zeros(len(excess)))


def _read_potentials(state: FlowState) -> Array:
    """Rounding must not leave a potential on a limit that the cluster has not reached."""
    low = np.where(state.quotas > state.lows, 0.0, -math.inf)
    high = np.where(state.quotas < state.highs, 0.0, math.inf)
    return (state.potentials + state.changes[:-1] - state.changes[-1]).clip(low, high)


def _solve_with_width(
    problem: TransportationProblem, centers: Array, previous: Transportation, width: int,
    start: Array | None,
) -> WorkGenerator[tuple[Transportation, bool] | None]:  # fmt: skip
    """The optimum among ``width`` candidates and ``start``, and whether no other one improves it.

    None if they admit no solution.
    """
    (points, sizes, _, _), k, potentials = problem, len(centers), previous.potentials
    n_points, is_filtered = len(sizes), len(sizes) > _MAX_UNFILTERED_SIZE * k
    arguments = (2,) if is_filtered else (width, start)
    candidates = yield from find_candidates(points, centers, potentials, *arguments)
    labels = candidates.clusters[:, 0].astype(np.int64)
    margins = candidates.costs[:, 1:].min(axis=1)
    total_excess = _create_state(problem, labels, potentials).excess.clip(0).sum(dtype=float)
    yield Progress(estimate_work(python_calls=30, array_elements=8 * n_points))
    if not total_excess:
        return Transportation(labels, potentials, margins), True
    n_active = _ACTIVE_PER_CLUSTER * k + int(_ACTIVE_PER_EXCESS * total_excess / sizes.mean())
    n_active = max(n_active, int(np.count_nonzero(margins <= previous.max_change)))
    rows: Array | slice
    while True:
        max_cost, rows = math.inf, slice(None)
        if is_filtered:
            if 2 * n_active < n_points:
                max_cost = float(np.partition(margins, n_active)[n_active])
                rows = np.flatnonzero(margins <= max_cost)
            kept_labels = None if start is None else start[rows]
            candidates = yield from find_candidates(
                points[rows], centers, potentials, width, kept_labels
            )
            labels[rows] = candidates.clusters[:, 0]
        state = _create_state(problem, labels, potentials)
        yield Progress(estimate_work(python_calls=30, array_elements=8 * n_points))
        if (slots := (yield from solve_flow(candidates, sizes[rows], state, max_cost))) is not None:
            labels[rows] = candidates.get_labels(slots)
            max_change = float(np.ptp(state.changes[:k]))
            is_optimal = width == k or max_change <= candidates.costs[:, width - 1].min()
            return Transportation(labels, _read_potentials(state), margins, max_change), is_optimal
        if max_cost == math.inf:
            return None
        n_active *= _ACTIVE_GROWTH


def solve_transportation(
    problem: TransportationProblem,
    centers: Array,
    previous: Transportation | None = None,
    start: Array | None = None,
    is_exact: bool = True,
) -> WorkGenerator[Transportation]:
    """Minimize the sizes times the squared distances to ``centers`` (k, n_features), for k > 1.

    The solution of a similar problem, ``previous``, saves work. Unless ``is_exact``, each point may
    be confined to a few clusters, among them that in the feasible labels ``start``.
    """
    k, width = len(centers), choose_width(len(centers))
    previous = previous or Transportation(np.empty(0), np.zeros(k), np.empty(0))
    while True:
        if result := (yield from _solve_with_width(problem, centers, previous, width, start)):
            previous, is_optimal = result
            if is_optimal or not is_exact:
                return previous
            start = previous.labels
        elif width == k:
            raise ValueError(f"no assignment to {k} finite centers satisfies the size limits")
        elif start is None:
            start = yield from _find_greedy_labels(problem, centers)
            continue
        width = min(math.ceil(_WIDTH_GROWTH * width), k)
