"""The exact assignment of points to centers under a size constraint: a transportation problem.

Each cluster has a potential, and each point is in a cluster that minimizes its squared distance
plus that potential. Successive shortest paths (Tokuyama and Nakano, 1995) then move points until
the sizes are within their limits. The graph has one node for each cluster and a sink, and the arc
from cluster a to b moves the point of a for which that is cheapest. With potentials from a similar
problem, only the few points near a boundary take part.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._utils.chunks import iter_row_chunks
from ...._utils.jit import jit_fastmath, jit_fastmath_no_refcount
from ...._utils.typing import Array, Matrix
from ....problems.distances import compute_distances
from ....problems.kmeans.problem import KMeansProblem
from ....problems.kmeans.size_constraint import SizeLimits
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator
from ..heuristics.hartigan import _compute_point_distances, estimate_assignment_work

# The initial number of candidates for each cluster and for each point of excess, and the factor by
# which that number grows until it suffices.
_CANDIDATES_PER_CLUSTER, _CANDIDATES_PER_EXCESS, _CANDIDATE_GROWTH = 8, 8, 4

# A sample is every _SAMPLE_STRIDE-th point, if that leaves _MIN_SAMPLE_SIZE for each cluster.
_SAMPLE_STRIDE, _MIN_SAMPLE_SIZE = 6, 100

# The columns of a heap node.
_POINT, _LEFT, _RIGHT = 0, 1, 2


class Assignment(NamedTuple):
    """``margins`` is each point's second smallest cost less its smallest, before the last paths."""

    labels: Array  # (n_points,)
    potentials: Array  # (k,): positive only at size_max, and negative only at size_min
    margins: Array  # (n_points,)


@jit_fastmath_no_refcount
def _merge_heaps(nodes: Array, keys: Array, first: int, second: int) -> int:
    """Merge two skew heaps (Sleator and Tarjan, 1986), and return the root. Node 0 is null."""
    parent = 0
    while first and second:
        if keys[second] < keys[first]:
            first, second = second, first
        nodes[parent, _LEFT] = parent = first
        first, nodes[parent, _RIGHT] = nodes[parent, _RIGHT], nodes[parent, _LEFT]
    nodes[parent, _LEFT] = first if first else second
    return nodes[0, _LEFT]


@jit_fastmath_no_refcount
def _push_arcs(
    costs: Array, i: int, a: int, max_cost: float, roots: Array, nodes: Array, keys: Array,
    n_nodes: int,
) -> int:  # fmt: skip
    """Add point i of cluster a to the heaps of its arcs, and return the new number of nodes."""
    for b in range(costs.shape[1]):
        if b != a and costs[i, b] <= max_cost:
            nodes[n_nodes, _POINT], nodes[n_nodes, _LEFT], nodes[n_nodes, _RIGHT] = i, 0, 0
            keys[n_nodes] = costs[i, b] - costs[i, a]
            roots[a, b] = _merge_heaps(nodes, keys, roots[a, b], n_nodes)
            n_nodes += 1
    return n_nodes


@jit_fastmath
def _augment_paths(
    costs: Array, max_cost: float, labels: Array, excess: Array, quotas: Array,
    potentials: Array, changes: Array, size_min: int, size_max: int, nodes: Array, keys: Array,
) -> tuple[int, int]:  # fmt: skip
    """Augment in place until no node has an excess. Returns a status and the operation count.

    ``costs`` (n_candidates, k) are reduced by ``potentials`` (k + 1,) and by each row's minimum,
    and ``changes`` (k + 1,) is added to those potentials. Node k is the sink, which takes
    ``quotas`` (k,) points from each cluster. Entries above ``max_cost`` are ignored, which is exact
    while the range of ``changes`` is within it. The status is 0 on success, 1 if that range is
    exceeded, and 2 if the heaps have filled ``nodes`` (capacity, 3) and ``keys`` (capacity,).
    """
    k, n_nodes = len(quotas), 1
    roots = np.zeros((k, k), dtype=np.int64)
    for i in range(len(labels)):
        n_nodes = _push_arcs(costs, i, labels[i], max_cost, roots, nodes, keys, n_nodes)
    distances, parents = np.empty(k + 1), np.empty(k + 1, dtype=np.int64)
    is_settled = np.empty(k + 1, dtype=np.bool_)
    n_operations = costs.size + roots.size
    for source in range(k + 1):
        while excess[source] > 0:
            for b in range(k + 1):
                distances[b], is_settled[b] = math.inf, False
            a, distances[source] = source, 0.0
            while excess[a] >= 0:  # Dijkstra's algorithm, until it reaches a deficit
                is_settled[a], nearest, min_distance = True, -1, math.inf
                n_operations += 3 * k
                for b in range(k + 1):
                    if is_settled[b]:
                        continue
                    cost = math.inf
                    if a < k and b < k:
                        root = roots[a, b]
                        while root and labels[nodes[root, _POINT]] != a:  # lazy deletion
                            left, right = nodes[root, _LEFT], nodes[root, _RIGHT]
                            root = roots[a, b] = _merge_heaps(nodes, keys, left, right)
                        cost = keys[root] if root else math.inf
                    elif quotas[a] < size_max if b == k else quotas[b] > size_min:
                        cost = potentials[b] - potentials[a]
                    distance = distances[a] + max(cost + changes[b] - changes[a], 0.0)
                    if distance < distances[b]:
                        distances[b], parents[b] = distance, a
                    if distances[b] < min_distance:
                        nearest, min_distance = b, distances[b]
                if nearest < 0:
                    return 1, n_operations + 40 * n_nodes
                a = nearest
            lowest, highest = math.inf, -math.inf
            for b in range(k + 1):
                if is_settled[b]:
                    changes[b] += distances[a] - distances[b]
                if b < k:
                    lowest, highest = min(lowest, changes[b]), max(highest, changes[b])
            if highest - lowest > max_cost:
                return 1, n_operations + 40 * n_nodes
            excess[source] -= 1
            excess[a] += 1
            while a != source:
                b, a = a, parents[a]
                if b == k:
                    quotas[a] += 1
                elif a == k:
                    quotas[b] -= 1
                elif n_nodes + k > len(keys):
                    return 2, n_operations + 40 * n_nodes
                else:
                    i = nodes[roots[a, b], _POINT]
                    labels[i] = b
                    n_nodes = _push_arcs(costs, i, b, max_cost, roots, nodes, keys, n_nodes)
    return 0, n_operations + 40 * n_nodes


@jit_fastmath
def _fill_dense_costs(points: Array, centers: Array, centers_t: Array, costs: Array) -> None:
    for i in range(len(points)):
        _compute_point_distances(points, i, centers, centers_t, costs[i])


@jit_fastmath
def _reduce_costs(costs: Array, offsets: Array, labels: Array, margins: Array) -> None:
    """Add ``offsets`` (k,) to each row of ``costs``, and subtract its minimum."""
    for i in range(len(costs)):
        row = costs[i]
        for b in range(len(row)):
            row[b] += offsets[b]
        a = _find_exact_argmin(row)
        minimum, row[a] = row[a], math.inf
        labels[i], margins[i], row[a] = a, row[_find_exact_argmin(row)] - minimum, minimum
        for b in range(len(row)):
            row[b] -= minimum


@jit_fastmath_no_refcount
def _find_exact_argmin(values: Array) -> int:
    index, minimum = 0, values[0]
    for b in range(1, len(values)):
        index, minimum = (b, values[b]) if values[b] < minimum else (index, minimum)
    return index


def compute_costs(points: Matrix, centers: Array) -> Array:
    """Squared distances (n_points, k)."""
    if not isinstance(points, np.ndarray):
        return compute_distances(points, centers) ** 2
    costs = np.empty((len(points), len(centers)))
    _fill_dense_costs(points, centers, centers.T.copy(), costs)
    return costs


def _compute_reduced_costs(
    points: Matrix, centers: Array, potentials: Array
) -> tuple[Array, Array, Array]:
    """The reduced costs (n_points, k), and the labels and margins (n_points,)."""
    costs = compute_costs(points, centers)
    labels, margins = np.empty(len(costs), dtype=np.int64), np.empty(len(costs))
    _reduce_costs(costs, potentials, labels, margins)
    return costs, labels, margins


def draw_sample(
    problem: KMeansProblem, limits: SizeLimits
) -> tuple[KMeansProblem, SizeLimits] | None:
    """A systematic sample with proportional limits, or None if it would be too small."""
    n_points, k = problem.n_points, problem.n_clusters
    if n_points < _SAMPLE_STRIDE * _MIN_SAMPLE_SIZE * k:
        return None
    rows = np.arange(0, n_points, _SAMPLE_STRIDE)
    size_min, size_max = (size * len(rows) / n_points for size in limits)
    sample = KMeansProblem(problem.points[rows], problem.weights[rows], k)
    return sample, SizeLimits(max(math.floor(size_min), 1), math.ceil(size_max))


def solve_assignment(
    problem: KMeansProblem, centers: Array, limits: SizeLimits, potentials: Array | None = None
) -> WorkGenerator[Assignment]:
    """Minimize the sum of the squared distances to ``centers`` (k, n_features). Ignores weights.

    Any ``potentials`` (k,) give an optimum. Those of a similar problem give it sooner.
    """
    n_points, k = problem.n_points, len(centers)
    if potentials is None and (sample := draw_sample(problem, limits)):
        potentials = (yield from solve_assignment(sample[0], centers, sample[1])).potentials
    potentials = np.zeros(k) if potentials is None else potentials
    labels, margins = np.empty(n_points, dtype=np.int64), np.empty(n_points)
    for rows in iter_row_chunks(n_points, 16 * k):  # chunks that fit the cache
        _, labels[rows], margins[rows] = _compute_reduced_costs(
            problem.points[rows], centers, potentials
        )
    point_work = estimate_assignment_work(problem, k) / n_points
    yield Progress(point_work * n_points + estimate_work(python_calls=20))
    sizes = np.bincount(labels, minlength=k)
    start_quotas = (sizes + np.sign(potentials).astype(np.int64) * n_points).clip(*limits)
    excess = np.append(sizes - start_quotas, start_quotas.sum() - n_points)
    if not (total_excess := int(excess.clip(0).sum())):
        return Assignment(labels, potentials, margins)

    n_candidates = _CANDIDATES_PER_CLUSTER * k + _CANDIDATES_PER_EXCESS * total_excess
    capacity_factor, potentials = 2, np.append(potentials, 0.0)
    while True:
        max_cost = math.inf
        if n_candidates < n_points:
            max_cost = float(np.partition(margins, n_candidates)[n_candidates])
        candidates = np.flatnonzero(margins <= max_cost)
        costs, moved, _ = _compute_reduced_costs(
            problem.points[candidates], centers, potentials[:k]
        )
        capacity = capacity_factor * (np.count_nonzero(costs <= max_cost) + k * total_excess + k)
        heaps, changes = (np.empty((capacity, 3), np.int64), np.empty(capacity)), np.zeros(k + 1)
        quotas = start_quotas.copy()
        status, n_operations = _augment_paths(
            costs, max_cost, moved, excess.copy(), quotas, potentials, changes, *limits, *heaps
        )
        work = estimate_work(python_calls=15, array_elements=8 * n_points, scalar_ops=n_operations)
        yield Progress(work + point_work * len(candidates))
        if status == 0:
            labels[candidates], potentials = moved, potentials + changes
            # Rounding must not leave a potential on a limit that the cluster has not reached.
            low = np.where(quotas > limits.size_min, 0.0, -math.inf)
            high = np.where(quotas < limits.size_max, 0.0, math.inf)
            return Assignment(labels, (potentials[:k] - potentials[k]).clip(low, high), margins)
        if status == 2:
            capacity_factor *= 2
        elif max_cost < math.inf:
            n_candidates *= _CANDIDATE_GROWTH
        else:
            raise ValueError(
                f"{limits} are infeasible for {n_points} points and {k} finite centers"
            )
