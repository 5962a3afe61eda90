"""Hartigan's method (Hartigan, 1975): move single points while that lowers the cost.

A move is evaluated with both centers updated, so each local optimum is also one of Lloyd's
algorithm, but not the converse. On dense data, distance bounds (Hamerly, 2010) skip most points.
"""

import math

import numpy as np

from ...._utils.chunks import iter_row_chunks
from ...._utils.jit import jit_fastmath, jit_fastmath_no_refcount
from ...._utils.typing import Array
from ....problems.distances import compute_distances, get_csr_arrays
from ....problems.kmeans.problem import KMeansProblem, compute_centroids
from ...cost_model import estimate_work
from ...progress import Progress, ProgressIterator, WorkGenerator, run_with_work_limit

# A kernel returns after about this much work, so that the budget and Ctrl-C are noticed.
_TIME_SLICE = 0.02

# The cost of skipping a point by its bounds, relative to a scan of its distances.
_SCANS_PER_SKIP = 1 / 16

# A move must scale the point's cost by less than this, so that rounding cannot cause a cycle.
_MAX_COST_RATIO = 1.0 - 1e-10

# Points cannot move to a center that is further from theirs than this multiple of the radius.
_NEIGHBORHOOD_RADII = 2.5

# Rounding could keep a descent from ending on badly scaled data.
_MAX_SWEEPS = 500

# Distance bounds skip few sparse points, which are far from all centers. But late moves are nearly
# all among _ACTIVE_FRACTION of the points. Up to _MAX_ACTIVE_SWEEPS on those save 20% of the time.
_ACTIVE_FRACTION, _MAX_ACTIVE_SWEEPS = 0.1, 8

# A cost below this fraction of the points' squared norm is inaccurate as a difference of the two.
_MIN_COST_FRACTION = 0.05

_INFINITY_BITS = 0x7FF0000000000000


@jit_fastmath_no_refcount
def _compute_point_distances(
    points: Array, i: int, centers: Array, centers_t: Array, out: Array
) -> None:
    """Squared distances from point i to ``centers`` (k, d), vectorized along the longer axis."""
    k, d = centers.shape
    if k > d:
        for b in range(k):
            out[b] = (points[i, 0] - centers_t[0, b]) ** 2
        for j in range(1, d):
            x = points[i, j]
            for b in range(k):
                out[b] += (x - centers_t[j, b]) ** 2
    else:
        for b in range(k):
            total = 0.0
            for j in range(d):
                total += (points[i, j] - centers[b, j]) ** 2
            out[b] = total


@jit_fastmath_no_refcount
def _find_argmin(bits: Array) -> int:
    """The argmin of non-negative floats, viewed as int64 so that the loop vectorizes.

    The 16 low bits of each value are replaced by its index.
    """
    best = _INFINITY_BITS
    for b in range(len(bits)):
        best = min(best, (bits[b] & ~0xFFFF) | (b & 0xFFFF))
    index = best & 0xFFFF
    for b in range(index + 0x10000, len(bits), 0x10000):
        index = b if bits[b] < bits[index] else index
    return index


@jit_fastmath
def _find_two_nearest_dense(
    points: Array,
    centers: Array,
    centers_t: Array,
    labels: Array,
    nearest: Array,
    second_nearest: Array,
) -> None:
    distances = np.empty(len(centers))
    bits = distances.view(np.int64)
    for i in range(len(points)):
        _compute_point_distances(points, i, centers, centers_t, distances)
        a = _find_argmin(bits)
        labels[i], nearest[i], distances[a] = a, distances[a], 1e300
        second_nearest[i] = distances[_find_argmin(bits)]


def _estimate_scan_work(problem: KMeansProblem, n_centers: int) -> float:
    """The work of finding one point's two nearest centers."""
    n_entries = problem.points.size / problem.n_points
    if problem.is_sparse:
        return estimate_work(
            scalar_ops=20 + 3 * n_entries, simd_ops=n_centers * (10 + 1.5 * n_entries)
        )
    return estimate_work(scalar_ops=40, simd_ops=n_centers * (4 + 1.4 * n_entries))


def estimate_assignment_work(problem: KMeansProblem, n_centers: int) -> float:
    """The work of `find_two_nearest` and of one pass over its results."""
    n_points = problem.n_points
    n_elements = 4 * n_points + problem.is_sparse * 6 * n_centers * (n_points + problem.n_features)
    work = (1 + problem.is_sparse) * n_points * _estimate_scan_work(problem, n_centers)
    return work + estimate_work(python_calls=10, array_elements=n_elements)


def find_two_nearest(problem: KMeansProblem, centers: Array) -> tuple[Array, Array, Array]:
    """Each point's nearest center and two smallest squared distances, all (n_points,)."""
    labels = np.empty(problem.n_points, dtype=np.int64)
    nearest, second_nearest = np.empty((2, problem.n_points))
    if problem.is_sparse:
        chunks = list(iter_row_chunks(problem.n_points, len(centers)))
        for rows in chunks:
            points = problem.points[rows] if len(chunks) > 1 else problem.points
            distances = compute_distances(points, centers) ** 2
            labels[rows] = distances.argmin(axis=1)
            distances.partition(1, axis=1)
            nearest[rows], second_nearest[rows] = distances[:, :2].T
        return labels, nearest, second_nearest
    _find_two_nearest_dense(
        problem.points, centers, centers.T.copy(), labels, nearest, second_nearest
    )
    return labels, nearest, second_nearest


@jit_fastmath
def _run_dense_sweeps(
    points: Array,
    weights: Array,
    labels: Array,
    upper: Array,
    lower: Array,
    centers: Array,
    centers_t: Array,
    previous_centers: Array,
    totals: Array,
    radii: Array,
    min_improvement: float,
    max_scans: int,
) -> tuple[int, int, bool]:
    """Sweep in place. Returns the counts of sweeps and distance scans, and whether it converged.

    ``upper`` (n_points,) bounds the distance to a point's center and ``lower`` that to any
    other, both at ``previous_centers`` (k, d). ``centers_t`` (d, k) is the transpose of
    ``centers``, and ``totals`` (k,) holds the cluster weights.
    """
    k, d = centers.shape
    distances, shifts, neighbor_shifts = np.empty(k), np.empty(k), np.empty(k)
    bits = distances.view(np.int64)
    n_sweeps, n_scans = 0, 0
    while n_scans + n_sweeps * len(points) * _SCANS_PER_SKIP < max_scans:
        min_total = 1e300
        for a in range(k):
            shifts[a], neighbor_shifts[a], min_total = 0.0, 0.0, min(min_total, totals[a])
            for j in range(d):
                shifts[a] += (centers[a, j] - previous_centers[a, j]) ** 2
                previous_centers[a, j] = centers[a, j]
            shifts[a] = math.sqrt(shifts[a])
        for b in range(k):
            if shifts[b] > 0.0:
                _compute_point_distances(centers, b, centers, centers_t, distances)
                n_scans += 1
                for a in range(k):
                    max_distance = _NEIGHBORHOOD_RADII * (radii[a] + shifts[a])
                    if a != b and distances[a] <= max_distance**2:
                        neighbor_shifts[a] = max(neighbor_shifts[a], shifts[b])
        improvement = 0.0
        n_sweeps += 1
        for i in range(len(points)):
            a, w = labels[i], weights[i]
            upper[i] += shifts[a]
            lower[i] = max(lower[i] - neighbor_shifts[a], 0.0)
            remaining = totals[a] - w
            if upper[i] ** 2 * totals[a] * (min_total + w) < lower[i] ** 2 * min_total * remaining:
                continue
            _compute_point_distances(points, i, centers, centers_t, distances)
            n_scans += 1
            current, distances[a] = distances[a], 1e300
            nearest_other = distances[_find_argmin(bits)]
            upper[i], lower[i] = math.sqrt(current), math.sqrt(nearest_other)
            radii[a] = max(radii[a], upper[i])
            if (
                remaining <= 1e-12 * w
                or current * totals[a] * (min_total + w) < nearest_other * min_total * remaining
            ):
                continue
            for b in range(k):
                distances[b] *= totals[b] / (totals[b] + w)
            distances[a] = 1e300
            b, removal_gain = _find_argmin(bits), current * totals[a] / remaining
            if distances[b] < removal_gain * _MAX_COST_RATIO:
                improvement += w * (removal_gain - distances[b])
                labels[i], totals[a], totals[b], lower[i] = b, remaining, totals[b] + w, 0.0
                for j in range(d):
                    centers[a, j] -= w / remaining * (points[i, j] - centers[a, j])
                    centers[b, j] += w / totals[b] * (points[i, j] - centers[b, j])
                    centers_t[j, a], centers_t[j, b] = centers[a, j], centers[b, j]
                n_scans += 1
        if improvement <= min_improvement:
            return n_sweeps, n_scans, True
    return n_sweeps, n_scans, False


@jit_fastmath
def _sum_sparse_clusters(
    indptr: Array, indices: Array, data: Array, weights: Array, labels: Array, sums_t: Array
) -> float:
    """Add the weighted CSR rows to ``sums_t`` (n_features, k). Returns their squared norm."""
    sq_norm = 0.0
    for i in range(len(weights)):
        for p in range(indptr[i], indptr[i + 1]):
            sums_t[indices[p], labels[i]] += weights[i] * data[p]
            sq_norm += weights[i] * data[p] ** 2
    return sq_norm


@jit_fastmath
def _run_sparse_sweep(
    indptr: Array,
    indices: Array,
    data: Array,
    weights: Array,
    rows: Array,
    labels: Array,
    margins: Array,
    sums_t: Array,
    norms: Array,
    totals: Array,
) -> float:
    """One sweep over these CSR ``rows``, in place, which returns the decrease in cost.

    Clusters are kept as weighted sums ``sums_t`` (n_features, k) with squared ``norms`` (k,), so
    that a move stays sparse. ``margins`` (n_points,) gets the cost change of each best move.
    """
    k = len(totals)
    dots, costs, improvement = np.empty(k), np.empty(k), 0.0
    bits = costs.view(np.int64)
    for i in rows:
        a, w, sq_norm = labels[i], weights[i], 0.0
        if totals[a] - w <= 1e-12 * w:
            continue
        for b in range(k):
            dots[b] = 0.0
        for p in range(indptr[i], indptr[i + 1]):
            x, j = data[p], indices[p]
            sq_norm += x * x
            for b in range(k):
                dots[b] += x * sums_t[j, b]
        for b in range(k):
            scatter = sq_norm * totals[b] - 2.0 * dots[b] + norms[b] / max(totals[b], 1e-300)
            costs[b] = abs(scatter) / (totals[b] + w)
        removal_gain, costs[a] = costs[a] * (totals[a] + w) / (totals[a] - w), 1e300
        target = _find_argmin(bits)
        margins[i] = abs(removal_gain - costs[target])
        if costs[target] < removal_gain * _MAX_COST_RATIO:
            improvement += w * margins[i]
            labels[i] = target
            for b, change in ((a, -w), (target, w)):
                totals[b] += change
                norms[b] += change * (2.0 * dots[b] + change * sq_norm)
                for p in range(indptr[i], indptr[i + 1]):
                    sums_t[indices[p], b] += change * data[p]
    return improvement


def update_centers(
    problem: KMeansProblem, labels: Array, k: int
) -> WorkGenerator[tuple[Array, float]]:
    """`compute_centroids`. On sparse data, one pass is 20 times as fast, unless digits cancel."""
    points, weights = problem.points, problem.weights
    if problem.is_sparse:
        sums_t = np.zeros((problem.n_features, k))
        sq_norm = _sum_sparse_clusters(*get_csr_arrays(points), weights, labels, sums_t)
        means_t = sums_t / np.maximum(np.bincount(labels, weights, minlength=k), 1e-300)
        yield Progress(estimate_work(python_calls=15, scalar_ops=2 * points.size + 4 * sums_t.size))
        if (cost := float(sq_norm - np.vdot(means_t, sums_t))) > _MIN_COST_FRACTION * sq_norm:
            return means_t.T.copy(), cost
        yield Progress(problem.estimate_copy_work())
    else:
        yield Progress(estimate_work(python_calls=5, scalar_ops=points.size + 8 * len(labels)))
    return compute_centroids(points, weights, labels, k)


def _iter_sparse_sweeps(
    problem: KMeansProblem, labels: Array, means: Array, totals: Array, min_improvement: float
) -> ProgressIterator:
    """Alternate a full sweep with sweeps over the active set: the points closest to moving."""
    arrays, n_points = (*get_csr_arrays(problem.points), problem.weights), problem.n_points
    sums_t, margins = np.ascontiguousarray(means.T * totals), np.zeros(n_points)
    scan_work, n_active = _estimate_scan_work(problem, len(means)), int(_ACTIVE_FRACTION * n_points)
    while True:
        rows, norms = np.arange(n_points), np.einsum("jb,jb->b", sums_t, sums_t)
        yield Progress(estimate_work(python_calls=10, array_elements=sums_t.size + 8 * n_points))
        for sweep in range(1 + _MAX_ACTIVE_SWEEPS):
            improvement = _run_sparse_sweep(*arrays, rows, labels, margins, sums_t, norms, totals)
            yield Progress(estimate_work(python_calls=2) + len(rows) * scan_work)
            if improvement <= min_improvement:
                break
            if sweep == 0:
                rows = np.flatnonzero(margins <= np.partition(margins, n_active)[n_active])
        if sweep == 0:
            return


def run_hartigan(
    problem: KMeansProblem, centers: Array, tolerance: float = 1e-7, work_limit: float = math.inf
) -> WorkGenerator[tuple[Array, Array, float]]:
    """The labels, centers and cost of a local optimum, from ``centers`` (any k, n_features).

    It stops once a sweep lowers the cost by less than ``tolerance`` times it, or at ``work_limit``.
    """
    points, weights, k = problem.points, problem.weights, len(centers)
    labels, upper, lower = find_two_nearest(problem, centers)
    totals = np.bincount(labels, weights, minlength=k)
    yield Progress(estimate_assignment_work(problem, k))
    means, cost = yield from update_centers(problem, labels, k)
    scan_work = _estimate_scan_work(problem, k)

    def iter_dense_sweeps() -> ProgressIterator:
        radii, has_converged = np.zeros(k), False
        np.sqrt(lower, out=lower)
        np.maximum.at(radii, labels, np.sqrt(upper, out=upper))
        arrays = (labels, upper, lower, means, means.T.copy(), centers.copy(), totals, radii)
        while not has_converged:
            n_sweeps, n_scans, has_converged = _run_dense_sweeps(
                points, weights, *arrays, tolerance * cost, 1 + int(_TIME_SLICE / scan_work)
            )
            work = estimate_work(python_calls=10, scalar_ops=3 * n_sweeps * len(points))
            yield Progress(work + n_scans * scan_work)

    if problem.is_sparse:
        sweeps = _iter_sparse_sweeps(problem, labels, means, totals, tolerance * cost)
    else:
        sweeps = iter_dense_sweeps()
    work_limit = min(work_limit, _MAX_SWEEPS * estimate_assignment_work(problem, k))
    yield from run_with_work_limit(sweeps, work_limit)
    return labels, *(yield from update_centers(problem, labels, k))
