"""One step of the proximal method of multipliers (Rockafellar, 1976) on the restricted master.

For primal values mu >= 0 of the columns, the dual of each point solves a problem of its own,

    max over y of   y - sum_j mu_j max(y - d_j, 0) - (y - y0)^2 / (2 tau),

within a trust region around its old value y0, where d_j is its squared distance to center j. The
cardinality dual z moves with sum(mu) - k. The total is the augmented Lagrangian: smooth and convex
in mu, with the reduced costs z - f(c_j) as its gradient. Projected L-BFGS minimizes it.
"""

from typing import NamedTuple

import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ...cost_model import estimate_work
from .lbfgs import compute_dot_product, compute_lbfgs_direction
from .pricing import BLOCK_SIZE, SpatialBlockIndex, compute_block_distances, compute_box_distances

# Correction pairs of L-BFGS. A proximal step has too few iterations to use many more.
_MEMORY_SIZE = 12

# Armijo backtracking. Below _RESTART_STEP_SIZE the correction pairs mislead, and are discarded.
_SUFFICIENT_DECREASE, _BACKTRACKING_FACTOR, _RESTART_STEP_SIZE = 1e-4, 0.3, 0.005


class ProximalSubproblem(NamedTuple):
    """The point-column incidence within the trust region.

    A point that belongs to a column throughout the trust region is run-length encoded. One that
    joins it inside the trust region has a breakpoint: its squared distance minus its old dual.
    """

    runs: Array  # (n_runs, 3): column, start and stop of consecutive points
    run_values: Array  # (n_columns,), the runs' part of the pricing values at the old duals
    indptr: Array  # (n_padded + 1,), each point's range in the next two, as in CSR
    breakpoint_columns: Array  # (n_breakpoints,)
    breakpoints: Array  # (n_breakpoints,), ascending for each point
    hessian_diagonal: Array  # (n_columns,)
    weights: Array  # (n_padded,)
    trust_radii: Array  # (n_padded,)
    step_sizes: Array  # (n_padded,), tau


@jit_fastmath
def _fill_subproblem(
    coordinates: Array,
    box_min: Array,
    box_max: Array,
    duals: Array,
    centers: Array,
    column_offsets: Array,
    subproblem: ProximalSubproblem,
) -> tuple[int, int, int]:
    """Write up to the arrays' capacity. Returns n_runs, n_breakpoints and the blocks scanned."""
    runs, run_values, indptr, breakpoint_columns, breakpoints, hessian_diagonal = subproblem[:6]
    weights, trust_radii, step_sizes = subproblem[6:]
    (n_blocks, _, block_size), n_columns = coordinates.shape, len(centers)
    box_distances, distances = np.empty((n_columns, n_blocks)), np.empty(block_size)
    for c in range(n_columns):
        compute_box_distances(box_min, box_max, centers[c], box_distances[c])
    last_runs, counts = np.zeros(n_columns, dtype=np.int64), np.zeros(block_size, dtype=np.int64)
    block_columns = np.empty((block_size, n_columns), dtype=np.int32)
    block_breakpoints = np.empty((block_size, n_columns))
    n_runs, n_breakpoints, n_scans = 0, 0, 0
    for b in range(n_blocks):
        max_dual, start = 0.0, b * block_size
        for i in range(block_size):
            max_dual, counts[i] = max(max_dual, duals[start + i] + trust_radii[start + i]), 0
        for c in range(n_columns):
            if box_distances[c, b] >= max_dual - column_offsets[c]:
                continue
            n_scans += 1
            compute_block_distances(coordinates, b, centers[c], distances)
            run, value, curvature = last_runs[c], 0.0, 0.0
            for i in range(block_size):
                point = start + i
                offset = distances[i] - duals[point] + column_offsets[c]
                if offset >= trust_radii[point]:
                    continue
                curvature += weights[point] * step_sizes[point]
                if offset > -trust_radii[point]:
                    p = counts[i]
                    while p and block_breakpoints[i, p - 1] > offset:  # insertion sort
                        block_breakpoints[i, p] = block_breakpoints[i, p - 1]
                        block_columns[i, p] = block_columns[i, p - 1]
                        p -= 1
                    block_breakpoints[i, p], block_columns[i, p] = offset, c
                    counts[i] += 1
                    continue
                value -= weights[point] * offset
                if runs[run, 0] != c or runs[run, 2] != point:
                    run = min(n_runs, len(runs) - 1)
                    runs[run, 0], runs[run, 1] = c, point
                    n_runs += 1
                runs[run, 2] = point + 1
            last_runs[c] = run
            run_values[c] += value
            hessian_diagonal[c] += curvature
        for i in range(block_size):
            if n_breakpoints + counts[i] <= len(breakpoints):
                for p in range(counts[i]):
                    breakpoint_columns[n_breakpoints + p] = block_columns[i, p]
                    breakpoints[n_breakpoints + p] = block_breakpoints[i, p]
            n_breakpoints += counts[i]
            indptr[start + i + 1] = n_breakpoints
    return n_runs, n_breakpoints, n_scans


def build_proximal_subproblem(
    blocks: SpatialBlockIndex,
    duals: Array,
    trust_radii: Array,
    step_sizes: Array,
    centers: Array,
    column_offsets: Array,
    capacity: int,
) -> tuple[ProximalSubproblem, float]:
    """The subproblem for the columns' ``centers`` (n_columns, n_features), and the work.

    ``capacity`` is a guess at the number of runs and of breakpoints. If it is short, it is raised.
    ``column_offsets`` (n_columns,) are added to the squared distances, and stay fixed in this step.
    """
    work = 0.0
    while True:
        subproblem = ProximalSubproblem(
            np.zeros((capacity, 3), dtype=np.uint32),
            np.zeros(len(centers)),
            np.zeros(len(duals) + 1, dtype=np.uint32),
            np.empty(capacity, dtype=np.uint32),
            np.empty(capacity),
            np.zeros(len(centers)),
            *(blocks.weights, trust_radii, step_sizes),
        )
        n_runs, n_breakpoints, n_scans = _fill_subproblem(
            blocks.coordinates,
            blocks.box_min,
            blocks.box_max,
            duals,
            centers,
            column_offsets,
            subproblem,
        )
        work += estimate_work(
            python_calls=15,
            array_elements=capacity,
            simd_ops=centers.size * (2 * len(blocks.coordinates))
            + n_scans * blocks.coordinates[0].size,
            scalar_ops=3 * n_scans * BLOCK_SIZE + 20 * n_breakpoints,
        )
        if max(n_runs, n_breakpoints) <= capacity:
            runs, breakpoints = subproblem.runs[:n_runs], subproblem.breakpoints[:n_breakpoints]
            return subproblem._replace(runs=runs, breakpoints=breakpoints), work
        capacity = max(n_runs, n_breakpoints)


@jit_fastmath
def _maximize_over_duals(
    subproblem: ProximalSubproblem,
    primal_values: Array,
    dual_steps: Array,
    pricing_values: Array,
    buffer: Array,
) -> float:
    """Write the best ``dual_steps`` for ``primal_values``, and the ``pricing_values`` after them.

    Returns the linear and proximal terms of the objective. ``buffer`` (n_padded + 1,) holds first
    the differences of the runs' coverage, and then the prefix sums of the weighted steps.
    """
    runs, run_values, indptr, breakpoint_columns, breakpoints = subproblem[:5]
    weights, trust_radii, step_sizes = subproblem[6:]
    for i in range(len(buffer)):
        buffer[i] = 0.0
    for c in range(len(run_values)):
        pricing_values[c] = run_values[c]
    for r in range(len(runs)):
        buffer[runs[r, 1]] += primal_values[runs[r, 0]]
        buffer[runs[r, 2]] -= primal_values[runs[r, 0]]
    coverage, prefix_sum, objective = 0.0, 0.0, 0.0
    for i in range(len(weights)):
        coverage += buffer[i]
        buffer[i] = prefix_sum
        step, p = step_sizes[i] * (1.0 - coverage), indptr[i]
        while p < indptr[i + 1] and breakpoints[p] < step:
            step = max(step - step_sizes[i] * primal_values[breakpoint_columns[p]], breakpoints[p])
            p += np.uint32(1)
        step = dual_steps[i] = min(max(step, -trust_radii[i]), trust_radii[i])
        for q in range(indptr[i], p):
            pricing_values[breakpoint_columns[q]] += weights[i] * (step - breakpoints[q])
        prefix_sum += weights[i] * step
        objective += weights[i] * step * (1.0 - 0.5 * step / step_sizes[i])
    buffer[len(weights)] = prefix_sum
    for r in range(len(runs)):
        pricing_values[runs[r, 0]] += buffer[runs[r, 2]] - buffer[runs[r, 1]]
    return objective


@jit_fastmath
def _minimize_augmented_lagrangian(
    subproblem: ProximalSubproblem,
    primal_values: Array,
    dual_steps: Array,
    pricing_values: Array,
    cardinality_dual: float,
    penalty: float,
    n_clusters: int,
    tolerance: float,
    max_evaluations: int,
) -> int:
    """Projected L-BFGS on ``primal_values``, in place. Returns the number of evaluations."""
    n_columns = len(primal_values)
    trial, gradient = np.zeros(n_columns), np.zeros(n_columns)
    direction, preconditioner = np.zeros(n_columns), np.zeros(n_columns)
    s, y = np.zeros((_MEMORY_SIZE, n_columns)), np.zeros((_MEMORY_SIZE, n_columns))
    buffer = np.empty(len(dual_steps) + 1)
    value, step_size, n_pairs = 1e300, 1.0, 0
    for evaluation in range(max_evaluations + 1):
        step_size *= evaluation < max_evaluations  # end at the iterate, not at a rejected trial
        violation, slope = -float(n_clusters), 0.0
        for c in range(n_columns):
            trial[c] = max(primal_values[c] + step_size * direction[c], 0.0)
            violation += trial[c]
            slope += gradient[c] * (trial[c] - primal_values[c])
        trial_value = _maximize_over_duals(subproblem, trial, dual_steps, pricing_values, buffer)
        cardinality_term = violation * (cardinality_dual + 0.5 * penalty * violation)
        trial_value += cardinality_term - compute_dot_product(trial, pricing_values)
        if trial_value > value + _SUFFICIENT_DECREASE * min(slope, 0.0):
            step_size *= _BACKTRACKING_FACTOR
            n_pairs *= step_size > _RESTART_STEP_SIZE
            continue
        slot, kkt_error = n_pairs % _MEMORY_SIZE, 0.0
        for c in range(n_columns):
            reduced_cost = cardinality_dual + penalty * violation - pricing_values[c]
            s[slot, c], y[slot, c] = trial[c] - primal_values[c], reduced_cost - gradient[c]
            primal_values[c], gradient[c] = trial[c], reduced_cost
            scale = 1.0 / (subproblem.hessian_diagonal[c] + penalty)
            preconditioner[c] = scale if reduced_cost < 0.0 or trial[c] > 0.0 else 0.0
            kkt_error = max(kkt_error, min(abs(reduced_cost), trial[c] / scale), -reduced_cost)
        if kkt_error <= tolerance:
            break
        value, step_size, n_pairs = trial_value, 1.0, n_pairs + (evaluation > 0)
        compute_lbfgs_direction(gradient, preconditioner, s, y, n_pairs, direction)
    return evaluation + 1


def solve_proximal_subproblem(
    subproblem: ProximalSubproblem,
    primal_values: Array,
    cardinality_dual: float,
    n_clusters: int,
    tolerance: float,
    max_evaluations: int,
) -> tuple[Array, Array, float, float]:
    """Update ``primal_values`` (n_columns,) in place.

    Returns the dual steps (n_padded,), the pricing values (n_columns,), the new cardinality dual
    and the work.
    """
    dual_steps, pricing_values = np.empty(len(subproblem.weights)), np.empty(len(primal_values))
    penalty = float(subproblem.weights @ subproblem.step_sizes) / n_clusters**2
    n_evaluations = _minimize_augmented_lagrangian(
        subproblem, primal_values, dual_steps, pricing_values,
        cardinality_dual, penalty, n_clusters, tolerance, max_evaluations,
    )  # fmt: skip
    n_entries = len(subproblem.runs) + len(subproblem.breakpoints)
    simd_ops = n_evaluations * 16 * _MEMORY_SIZE * len(primal_values)
    scalar_ops = n_evaluations * (4 * len(dual_steps) + 2 * n_entries)
    work = estimate_work(python_calls=15, scalar_ops=scalar_ops, simd_ops=simd_ops)
    cardinality_dual += penalty * (primal_values.sum() - n_clusters)
    return dual_steps, pricing_values, cardinality_dual, work
