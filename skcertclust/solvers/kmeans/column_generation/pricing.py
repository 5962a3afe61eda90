"""Heuristic pricing: local search for columns of negative reduced cost.

At duals y, the best column with center c holds the points with |x_i - c|^2 < y_i. Its pricing value
is f(c) = sum_i w_i max(y_i - |x_i - c|^2, 0), and its reduced cost is z - f(c), where z is the dual
of the cardinality constraint. Moving c to the mean of its column never lowers f: this is mean shift
with a flat kernel (Fukunaga and Hostetler, 1975) and one radius for each point. Points are stored
in blocks with bounding boxes, so that a center skips the blocks that are out of range.

With ``weight_limits``, each center has a size dual nu, which lowers its radii until the column's
weight is within the limits [L, U]. It adds max(nu L, nu U) to the pricing value.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_fastmath, jit_fastmath_no_refcount
from ...._utils.typing import Array
from ....certificate.kmeans.size_dual import find_size_dual
from ...cost_model import estimate_work
from ..spatial_order import compute_spatial_order

# Long enough for SIMD loops, and short enough for tight bounding boxes.
BLOCK_SIZE = 64

# Near the optimal duals f is flat and mean shift converges slowly. So each step is extrapolated by
# _EXTRAPOLATION times itself, and there are at most _MAX_ITERATIONS steps.
_EXTRAPOLATION, _MAX_ITERATIONS = 1.5, 60

# A center is abandoned if this many times its last improvement would not lift f above z.
_LOOKAHEAD = 30.0

# A size dual is sought within _FIRST_WINDOW times a typical dual of the last one, in a window that
# grows by _WINDOW_GROWTH. Each block that this search scans counts as _WINDOW_SCANS scans.
_FIRST_WINDOW, _WINDOW_GROWTH, _WINDOW_SCANS = 0.02, 4.0, 2

type WeightLimits = tuple[float, float]


class SpatialBlockIndex(NamedTuple):
    """Points in spatial order, padded to whole blocks with points of weight 0."""

    order: Array  # (n_points,), the problem's index of each point
    coordinates: Array  # (n_blocks, n_features, BLOCK_SIZE)
    weights: Array  # (n_padded,), where n_padded = n_blocks * BLOCK_SIZE
    box_min: Array  # (n_features, n_blocks)
    box_max: Array  # (n_features, n_blocks)


def build_block_index(points: Array, weights: Array) -> SpatialBlockIndex:
    order = compute_spatial_order(points)
    padding = (0, -len(order) % BLOCK_SIZE)
    blocks = points[np.pad(order, padding, mode="edge")].reshape(-1, BLOCK_SIZE, points.shape[1])
    coordinates = np.ascontiguousarray(blocks.transpose(0, 2, 1))
    box_min, box_max = coordinates.min(axis=2).T.copy(), coordinates.max(axis=2).T.copy()
    return SpatialBlockIndex(order, coordinates, np.pad(weights[order], padding), box_min, box_max)


@jit_fastmath_no_refcount
def compute_box_distances(box_min: Array, box_max: Array, center: Array, out: Array) -> None:
    """Write the squared distances from ``center`` to the bounding boxes to ``out`` (n_blocks,)."""
    for b in range(len(out)):
        out[b] = 0.0
    for j in range(len(center)):
        x = center[j]
        for b in range(len(out)):
            out[b] += max(box_min[j, b] - x, x - box_max[j, b], 0.0) ** 2


@jit_fastmath_no_refcount
def compute_block_distances(coordinates: Array, b: int, center: Array, out: Array) -> None:
    """Write the squared distances from ``center`` to block b's points to ``out`` (BLOCK_SIZE,)."""
    for i in range(len(out)):
        out[i] = (coordinates[b, 0, i] - center[0]) ** 2
    for j in range(1, len(center)):
        x = center[j]
        for i in range(len(out)):
            out[i] += (coordinates[b, j, i] - x) ** 2


@jit_fastmath
def _search_size_dual(
    coordinates: Array, weights: Array, duals: Array, max_duals: Array, box_distances: Array,
    center: Array, weight_limits: WeightLimits, nu: float, buffer: Array,
) -> tuple[float, int]:  # fmt: skip
    """The size dual of ``center``, from the guess ``nu``, and the number of blocks scanned.

    ``buffer`` (2, n_padded + 1) collects the slacks and weights within the window.
    """
    distances, n_scans = np.empty(BLOCK_SIZE), 0
    width = _FIRST_WINDOW * (abs(nu) + abs(max_duals[box_distances.argmin()])) + 1e-150
    while width < 1e150:
        low, high, fixed_weight, n_slacks = nu - width, nu + width, 0.0, 0
        for b in range(len(box_distances)):
            if box_distances[b] < max_duals[b] - low:
                n_scans += _WINDOW_SCANS
                compute_block_distances(coordinates, b, center, distances)
                n_inside = 0
                for i in range(BLOCK_SIZE):
                    slack = duals[b, i] - distances[i]
                    fixed_weight += weights[b, i] if slack > high else 0.0
                    n_inside += (low < slack) & (slack <= high)
                for i in range(BLOCK_SIZE if n_inside else 0):
                    slack = duals[b, i] - distances[i]
                    buffer[0, n_slacks], buffer[1, n_slacks] = slack, weights[b, i]
                    n_slacks += (low < slack) & (slack <= high)
        min_weight, max_weight = weight_limits[0] - fixed_weight, weight_limits[1] - fixed_weight
        nu = find_size_dual(buffer[0], buffer[1], n_slacks, min_weight, max_weight, low, high)
        n_scans += n_slacks // 4
        if low < nu < high:
            break
        width *= _WINDOW_GROWTH
    return nu + 1e-9 * width * (nu != 0.0), n_scans  # the point at the threshold stays outside


@jit_fastmath
def _fill_size_duals(
    coordinates: Array, weights: Array, box_min: Array, box_max: Array, duals: Array,
    max_duals: Array, centers: Array, weight_limits: WeightLimits, size_duals: Array,
) -> int:  # fmt: skip
    box_distances, buffer, n_scans = np.empty(len(duals)), np.empty((2, duals.size + 1)), 0
    for c in range(len(centers)):
        compute_box_distances(box_min, box_max, centers[c], box_distances)
        size_duals[c], n_new = _search_size_dual(
            coordinates, weights, duals, max_duals, box_distances, centers[c], weight_limits,
            size_duals[c], buffer,
        )  # fmt: skip
        n_scans += n_new
    return n_scans


def _get_kernel_arrays(blocks: SpatialBlockIndex, duals: Array) -> tuple[Array, ...]:
    duals, weights = duals.reshape(-1, BLOCK_SIZE), blocks.weights.reshape(-1, BLOCK_SIZE)
    return blocks.coordinates, weights, blocks.box_min, blocks.box_max, duals, duals.max(axis=1)


def _estimate_scan_work(blocks: SpatialBlockIndex, n_scans: int) -> float:
    simd_ops = n_scans * BLOCK_SIZE * (5 + 2 * blocks.coordinates.shape[1])
    return estimate_work(python_calls=10, array_elements=len(blocks.weights), simd_ops=simd_ops)


def find_size_duals(
    blocks: SpatialBlockIndex,
    duals: Array,
    centers: Array,
    weight_limits: WeightLimits,
    guesses: Array,
) -> tuple[Array, float]:
    """The size duals (n_columns,) that minimize the pricing values of ``centers``, and the work."""
    arrays, size_duals = _get_kernel_arrays(blocks, duals), guesses.copy()
    return size_duals, _estimate_scan_work(
        blocks, _fill_size_duals(*arrays, centers, weight_limits, size_duals)
    )


@jit_fastmath
def _run_mean_shift(
    coordinates: Array,
    weights: Array,
    box_min: Array,
    box_max: Array,
    duals: Array,
    max_duals: Array,
    centers: Array,
    pricing_values: Array,
    column_weights: Array,
    cardinality_dual: float,
    tolerance: float,
    repair_duals: bool,
    weight_limits: WeightLimits | None,
) -> int:
    """Update ``centers`` in place, and return the number of blocks scanned.

    ``weights`` and ``duals`` are (n_blocks, BLOCK_SIZE), and ``max_duals`` is (n_blocks,).
    """
    n_blocks, n_features, block_size = coordinates.shape
    box_distances, distances = np.empty(n_blocks), np.empty(block_size)
    member_weights = np.empty(block_size)
    shift, mean = np.empty(n_features), np.empty(n_features)
    n_scans, nu = 0, 0.0
    if weight_limits is not None:  # numba compiles these branches only if there are limits
        buffer = np.empty((2, duals.size + 1))
    for c in range(len(centers)):
        center, best_value, is_extrapolated = centers[c], 0.0, False
        for iteration in range(_MAX_ITERATIONS):
            compute_box_distances(box_min, box_max, center, box_distances)
            n_scans += 2 + n_blocks // block_size
            value, column_weight = 0.0, 0.0
            if weight_limits is not None:
                nu, n_new = _search_size_dual(
                    coordinates, weights, duals, max_duals, box_distances, center, weight_limits,
                    nu, buffer,
                )  # fmt: skip
                n_scans, value = n_scans + n_new, nu * weight_limits[1 if nu > 0.0 else 0]
            for j in range(n_features):
                shift[j] = 0.0
            for b in range(n_blocks):
                if box_distances[b] < max_duals[b] - nu:
                    n_scans += 1
                    compute_block_distances(coordinates, b, center, distances)
                    for i in range(block_size):
                        slack = duals[b, i] - distances[i] - nu
                        member_weights[i] = weights[b, i] if slack > 0.0 else 0.0
                        value += member_weights[i] * slack
                        column_weight += member_weights[i]
                    for j in range(n_features):
                        total, x = 0.0, center[j]
                        for i in range(block_size):
                            total += member_weights[i] * (coordinates[b, j, i] - x)
                        shift[j] += total
            if is_extrapolated and value < best_value:  # the plain step cannot lower f
                for j in range(n_features):
                    center[j] = mean[j]
                is_extrapolated = False
                continue
            improvement = 0.0
            for j in range(n_features):
                shift[j] /= max(column_weight, 1e-300)
                improvement += column_weight * shift[j] ** 2
                center[j] += shift[j]
            best_value = pricing_values[c] = value + improvement
            column_weights[c] = column_weight
            is_pruned = iteration > 1 and best_value + _LOOKAHEAD * improvement < cardinality_dual
            if improvement <= tolerance or is_pruned:
                break
            is_extrapolated = 0 < iteration < _MAX_ITERATIONS - 2
            for j in range(n_features):
                mean[j] = center[j]
                center[j] += _EXTRAPOLATION * shift[j] * is_extrapolated
        if repair_duals and pricing_values[c] > cardinality_dual:
            decrease = (pricing_values[c] - cardinality_dual) / column_weights[c]
            for b in range(n_blocks):
                if box_distances[b] < max_duals[b] - nu:
                    compute_block_distances(coordinates, b, center, distances)
                    for i in range(block_size):
                        duals[b, i] -= min(max(duals[b, i] - distances[i] - nu, 0.0), decrease)
    return n_scans


def maximize_pricing_objective(
    blocks: SpatialBlockIndex,
    duals: Array,
    initial_centers: Array,
    cardinality_dual: float,
    tolerance: float,
    repair_duals: bool = False,
    weight_limits: WeightLimits | None = None,
) -> tuple[Array, Array, Array, float]:
    """Run mean shift from each initial center until a step raises f by at most ``tolerance``.

    Returns the centers (n_starts, n_features), their pricing values and column weights (n_starts,),
    and the work. With ``repair_duals``, ``duals`` (n_padded,) is lowered in place on each column of
    negative reduced cost.
    """
    centers = initial_centers.copy()
    pricing_values, column_weights = np.empty((2, len(centers)))
    n_scans = _run_mean_shift(
        *_get_kernel_arrays(blocks, duals), centers, pricing_values, column_weights,
        cardinality_dual, tolerance, repair_duals, weight_limits,
    )  # fmt: skip
    return centers, pricing_values, column_weights, _estimate_scan_work(blocks, n_scans)
