"""The Lagrangian bound for k-means: the dual of the set-partitioning LP.

For duals y, the pricing objective of a center c is f(c) = sum_i w_i max(y_i - |x_i - c|^2, 0). If f
<= z everywhere, then OPT >= sum_i w_i y_i - k z. Spatial branch and bound confirms z. The manual
derives the error bound, under "Spatial branch and bound".

With a size constraint, f(c) is the maximum over the sets of points that satisfy it, and y and z may
be negative. Each node bounds it with its own size dual nu, as `size_dual` describes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, Self

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ...problems.error_bounds import apply_perturbation_bound, compute_roundoff_bound
from ...problems.kmeans.presolve import compute_column_range
from ...problems.kmeans.problem import KMeansProblem
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_norm_upper_bound
from ..field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_integer,
    check_limit,
    check_type,
)
from ..proof import CheckResult, IncrementalCheck, Proof
from .size_dual import find_size_dual

MAX_FEATURES = 512

# Points lie within a few units of the origin, so no useful dual value is near MAX_DUAL.
MAX_DUAL = 1e100

# At _MAX_DEPTH, a node's upper bound is accepted without further branching.
_MAX_DEPTH = 1200

_MAX_VIOLATING_CENTERS = 512
_OPERATIONS_PER_SLICE = 400_000

# Choosing a node's size dual counts as _SIZE_DUAL_OPERATIONS passes over its undecided points.
_SIZE_DUAL_OPERATIONS = 3

# Threads share _N_STACKS searches, so that the result does not depend on the thread count.
_N_STACKS = 8

# Columns of a node's scalars, and rows of its vectors.
_N_UNDECIDED, _DEPTH, _QUADRATIC, _CONSTANT, _RADIUS, _MIN_NU, _MAX_NU = 0, 1, 2, 3, 4, 5, 6
_LOW, _HIGH, _ORIGIN, _LINEAR, _BALL_CENTER = 0, 1, 2, 3, 4

# Entries of the state that persists between slices.
_N_OPEN, _INCUMBENT, _TREE_DEPTH, _N_VIOLATING, _HIT_LIMIT = 0, 1, 2, 3, 4

# Radii are padded by _PADDING times their operands, which exceeds their rounding error.
_PADDING = 1e-12


@jit_strict
def _select_size_dual(
    points: Array, weights: Array, duals: Array, undecided: Array, scalars: Array, box: Array,
    weight_limits: tuple[float, float, float], buffer: Array,
) -> float:  # fmt: skip
    """Return the best nu at the box's origin, and narrow the node's range of nu to suit the box.

    The best nu is monotone in the slacks, so their extremes over the box bracket it. ``scalars``
    (7,) and ``box`` (5, d) are one node, and ``buffer`` has shape (6, n_points).
    """
    n_undecided = int(scalars[_N_UNDECIDED])
    for index in range(n_undecided):
        i, min_sq_dist, max_sq_dist, sq_dist = undecided[index], 0.0, 0.0, 0.0
        for j in range(points.shape[1]):
            to_low, to_high = box[_LOW, j] - points[i, j], points[i, j] - box[_HIGH, j]
            min_sq_dist += max(to_low, to_high, 0.0) ** 2
            max_sq_dist += min(to_low, to_high) ** 2
            sq_dist += (points[i, j] - box[_ORIGIN, j]) ** 2
        for row, distance in enumerate((max_sq_dist, min_sq_dist, sq_dist)):
            buffer[row, index], buffer[3 + row, index] = duals[i] - distance, weights[i]
    min_weight = weight_limits[0] - scalars[_QUADRATIC]
    max_weight = weight_limits[1] - scalars[_QUADRATIC]
    nu = 0.0
    for row in range(3):
        nu = find_size_dual(
            buffer[row], buffer[3 + row], n_undecided, min_weight, max_weight,
            scalars[_MIN_NU], scalars[_MAX_NU],
        )  # fmt: skip
        if row < 2:
            scalars[_MIN_NU + row] = nu
    return nu


@jit_strict
def _search_boxes(
    points: Array, weights: Array, duals: Array, undecided: Array, decided: Array,
    scalars: Array, vectors: Array, state: Array, violating_centers: Array, slack: float,
    weight_limits: tuple[float, float, float] | None,
) -> int:  # fmt: skip
    """Run one slice of depth-first branch and bound, and return its operation count.

    ``scalars`` (max_depth + 1, 7) and ``vectors`` (max_depth + 1, 5, d) are the stack of nodes. A
    node is a box intersected with a ball around origin + ball_center. The points whose term is
    positive throughout it sum to constant + 2 linear . t - quadratic |t|^2 at origin + t, and those
    whose sign varies are ``undecided[:n_undecided]``. ``decided`` (n_points,) is a buffer. A
    midpoint c with f(c) + ``slack`` above the incumbent raises the incumbent to that value, and is
    stored in the ring buffer ``violating_centers``.

    ``weight_limits`` is (L, U, margin), or None. With it, a point is decided only if its term has
    one sign for every nu in the node's range, which contains those of its descendants. ``constant``
    excludes nu.
    """
    d, nu, min_nu, max_nu, nu_term = points.shape[1], 0.0, 0.0, 0.0, 0.0
    if weight_limits is not None:  # numba compiles these branches only if there are limits
        buffer = np.empty((6, len(points)))
    vertex, offset = np.empty(d), np.empty(d)
    node, incumbent, n_operations = int(state[_N_OPEN]) - 1, state[_INCUMBENT], 0
    while node >= 0 and n_operations < _OPERATIONS_PER_SLICE:
        box = vectors[node]
        n_undecided = int(scalars[node, _N_UNDECIDED])
        quadratic = scalars[node, _QUADRATIC]
        constant = scalars[node, _CONSTANT]
        depth, radius = scalars[node, _DEPTH] + 1, scalars[node, _RADIUS]
        state[_TREE_DEPTH] = max(state[_TREE_DEPTH], depth)
        n_operations += n_undecided + 8
        old_width, max_sq_radius = 0.0, 0.0
        for j in range(d):  # recenter on the midpoint, to avoid cancellation
            midpoint = 0.5 * (box[_LOW, j] + box[_HIGH, j])
            shift = midpoint - box[_ORIGIN, j]
            constant += shift * (2.0 * box[_LINEAR, j] - quadratic * shift)
            box[_LINEAR, j] -= quadratic * shift
            radius += _PADDING * (abs(box[_BALL_CENTER, j]) + abs(shift))
            box[_BALL_CENTER, j] -= shift
            box[_ORIGIN, j], vertex[j] = midpoint, 0.0
            old_width = max(old_width, box[_HIGH, j] - box[_LOW, j])
            max_sq_radius += (abs(box[_BALL_CENTER, j]) + 0.5 * (box[_HIGH, j] - box[_LOW, j])) ** 2
        ball_cuts_box = max_sq_radius / (4 * d) < radius**2 < 0.7 * max_sq_radius
        if weight_limits is not None:
            nu = _select_size_dual(
                points, weights, duals, undecided, scalars[node], box, weight_limits, buffer
            )
            min_nu, max_nu = scalars[node, _MIN_NU], scalars[node, _MAX_NU]
            n_operations += _SIZE_DUAL_OPERATIONS * (n_undecided + 8)

        n_kept, secant_quadratic, secant_constant, undecided_value = 0, 0.0, 0.0, 0.0
        for index in range(n_undecided):
            i = decided[index - n_kept] = undecided[index]
            dual, weight = duals[i] - nu, weights[i]
            min_sq_dist, max_sq_dist, sq_dist = 0.0, 0.0, 0.0
            for j in range(d):
                to_low, to_high = box[_LOW, j] - points[i, j], points[i, j] - box[_HIGH, j]
                min_sq_dist += max(to_low, to_high, 0.0) ** 2
                max_sq_dist += min(to_low, to_high) ** 2
                offset[j] = points[i, j] - box[_ORIGIN, j]
                sq_dist += offset[j] ** 2
            if ball_cuts_box and min_sq_dist < dual < max_sq_dist:
                length = 0.0
                for j in range(d):
                    length += (offset[j] - box[_BALL_CENTER, j]) ** 2
                length = math.sqrt(length)
                padded_radius = radius + _PADDING * (radius + length + math.sqrt(sq_dist))
                min_sq_dist = max(min_sq_dist, max(length - padded_radius, 0.0) ** 2)
                max_sq_dist = min(max_sq_dist, (length + padded_radius) ** 2)
            if min_sq_dist >= duals[i] - min_nu:
                continue
            if max_sq_dist <= duals[i] - max_nu:
                quadratic += weight
                constant += weight * (duals[i] - sq_dist)
                for j in range(d):
                    box[_LINEAR, j] += weight * offset[j]
                continue
            if weight_limits is not None:  # a range that includes dual gives the term itself
                min_sq_dist, max_sq_dist = min(min_sq_dist, dual), max(max_sq_dist, dual)
                if min_sq_dist == dual:
                    undecided[n_kept] = i
                    n_kept += 1
                    continue
            # The secant overestimates max(dual - t, 0) on [min_sq_dist, max_sq_dist].
            slope = weight * ((dual - min_sq_dist) / (max_sq_dist - min_sq_dist))
            secant_quadratic += slope
            secant_constant += slope * (max_sq_dist - sq_dist)
            for j in range(d):
                vertex[j] += slope * offset[j]
            undecided_value += weight * max(dual - sq_dist, 0.0)
            undecided[n_kept] = i
            n_kept += 1
        for index in range(n_undecided - n_kept):  # a stable partition, for memory locality
            undecided[n_kept + index] = decided[index]

        if weight_limits is not None:
            nu_term = nu * (weight_limits[1 if nu > 0.0 else 0] - quadratic)
            nu_term += weight_limits[2] * abs(nu)
        if constant + nu_term + undecided_value + slack > incumbent:
            incumbent = constant + nu_term + undecided_value + slack
            slot = int(state[_N_VIOLATING]) % len(violating_centers)
            for j in range(d):
                violating_centers[slot, j] = box[_ORIGIN, j]
            state[_N_VIOLATING] += 1
        curvature = quadratic + secant_quadratic
        upper_bound = constant + nu_term + secant_constant
        vertex_sq_dist = 0.0
        if curvature > 0.0:
            for j in range(d):
                vertex[j] = (vertex[j] + box[_LINEAR, j]) / curvature
                low, high = box[_LOW, j] - box[_ORIGIN, j], box[_HIGH, j] - box[_ORIGIN, j]
                offset[j] = min(max(vertex[j], low), high)
                upper_bound += curvature * offset[j] * (2.0 * vertex[j] - offset[j])
                vertex_sq_dist += (offset[j] - vertex[j]) ** 2
        if upper_bound <= incumbent:
            node -= 1
            continue

        # Domain reduction: only a ball around the quadratic's maximizer can exceed the incumbent.
        axis, max_width, sq_radius = 0, 0.0, (upper_bound - incumbent) / curvature
        for j in range(d):
            half_width = math.sqrt(sq_radius + (offset[j] - vertex[j]) ** 2)
            half_width += _PADDING * (half_width + abs(vertex[j])) + 3e-16 * abs(box[_ORIGIN, j])
            low = box[_ORIGIN, j] + (vertex[j] - half_width)
            high = box[_ORIGIN, j] + (vertex[j] + half_width)
            box[_LOW, j] = min(max(box[_LOW, j], low), box[_HIGH, j])
            box[_HIGH, j] = max(min(box[_HIGH, j], high), box[_LOW, j])
            if box[_HIGH, j] - box[_LOW, j] > max_width:
                axis, max_width = j, box[_HIGH, j] - box[_LOW, j]
        split = 0.5 * (box[_LOW, axis] + box[_HIGH, axis])
        if depth >= _MAX_DEPTH or not box[_LOW, axis] < split < box[_HIGH, axis]:
            incumbent, state[_HIT_LIMIT] = upper_bound + slack, 1.0
            node -= 1
            continue
        sq_radius += vertex_sq_dist
        has_shrunk = max_width < 0.6 * old_width or sq_radius < 0.5 * min(radius**2, max_sq_radius)
        if sq_radius < radius**2:
            radius = math.sqrt(sq_radius)
            for j in range(d):
                box[_BALL_CENTER, j] = vertex[j]
        scalars[node, _N_UNDECIDED], scalars[node, _DEPTH] = n_kept, depth
        scalars[node, _QUADRATIC] = quadratic
        scalars[node, _CONSTANT] = constant
        scalars[node, _RADIUS] = radius
        if not has_shrunk:
            node += 1
            for column in range(scalars.shape[1]):
                scalars[node, column] = scalars[node - 1, column]
            for row in range(5):
                for j in range(d):
                    vectors[node, row, j] = box[row, j]
            is_vertex_high = box[_ORIGIN, axis] + offset[axis] > split  # explore that half first
            vectors[node, _LOW if is_vertex_high else _HIGH, axis] = split
            box[_HIGH if is_vertex_high else _LOW, axis] = split
    state[_N_OPEN], state[_INCUMBENT] = node + 1, incumbent
    return n_operations


@jit_strict
def _project_points(points: Array, origin: Array, axes: Array, out: Array) -> None:
    """Add (points - origin) @ axes to ``out``, without BLAS, so that all machines round alike."""
    for i in range(len(points)):
        for j in range(len(origin)):
            for column in range(axes.shape[1]):
                out[i, column] += (points[i, j] - origin[j]) * axes[j, column]


def is_applicable(problem: KMeansProblem) -> bool:
    return not problem.is_sparse and problem.n_features <= MAX_FEATURES


class _NodeStack(NamedTuple):
    """The arrays of one depth-first search, as `_search_boxes` takes them."""

    undecided: Array
    decided: Array
    scalars: Array
    vectors: Array
    state: Array
    violating_centers: Array

    @classmethod
    def create_empty(cls, n_points: int, d: int) -> Self:
        undecided, depth = np.arange(n_points, dtype=np.uint64), _MAX_DEPTH + 1
        nodes = np.zeros((depth, 7)), np.zeros((depth, 5, d))
        centers = np.empty((_MAX_VIOLATING_CENTERS, d))
        state = np.zeros(5)
        state[_INCUMBENT] = -math.inf
        return cls(undecided, np.empty_like(undecided), *nodes, state, centers)

    def steal_node(self, donor: _NodeStack) -> None:
        """Take the donor's bottom node. The nodes above it only permute its undecided points."""
        n_open, n_undecided = int(donor.state[_N_OPEN]), int(donor.scalars[0, _N_UNDECIDED])
        self.undecided[:n_undecided] = donor.undecided[:n_undecided]
        for nodes, donor_nodes in ((self.scalars, donor.scalars), (self.vectors, donor.vectors)):
            nodes[0] = donor_nodes[0]
            donor_nodes[: n_open - 1] = donor_nodes[1:n_open]
        self.state[_N_OPEN], donor.state[_N_OPEN] = 1, n_open - 1


class ExactPricingSolver(IncrementalCheck):
    """Maximizes the pricing objective by spatial branch and bound, in slices."""

    problem: KMeansProblem
    _min_dual = 0.0

    # The terms of point i in a node's bound sum to at most 16 d w_i y_i in magnitude.
    _error_factor = 40.0

    def __init__(self, problem: KMeansProblem, proof: KMeansLagrangianProof, slack: float = 0.0):
        check_condition(
            is_applicable(check_type(problem, KMeansProblem, "problem")),
            f"exact pricing requires dense X with n_features at most {MAX_FEATURES}, "
            f"got n_features={problem.n_features}, sparse={problem.is_sparse}",
        )
        self.problem = problem.relax_constraints(proof.constraint_kinds)
        self._proof, self._slack = proof, slack
        duals = check_float_array(proof.duals, (problem.n_points,), "duals")
        self._duals = np.clip(duals, self._min_dual, MAX_DUAL)
        self._points, self._displacement, self._stretch = problem.points, 0.0, 0.0
        if proof.axes is not None:
            self._apply_axes(check_float_array(proof.axes, (problem.n_features, None), "axes"))
        d = self._points.shape[1]
        pricing_upper_bound = max(
            check_finite_scalar(proof.pricing_upper_bound, "pricing_upper_bound"), self._min_dual
        )
        self._stacks = [root := _NodeStack.create_empty(problem.n_points, d)]
        root.scalars[0, _N_UNDECIDED], root.scalars[0, _RADIUS] = problem.n_points, math.inf
        root.vectors[0, _LOW], root.vectors[0, _HIGH] = compute_column_range(self._points)
        root.state[_N_OPEN], root.state[_INCUMBENT] = 1, pricing_upper_bound
        self._weight_limits: tuple[float, float, float] | None = None
        self.is_parallel = False  # whether threads could share the last slice
        self.work = 0.0

    def _limit_column_weights(self, min_weight: float, max_weight: float) -> None:
        """Price only the sets of points whose total weight is in this range."""
        root = self._stacks[0]
        sq_diameter = float((np.ptp(root.vectors[0, [_LOW, _HIGH]], axis=0) ** 2).sum())
        root.scalars[0, _MIN_NU] = min(self._duals.min() - sq_diameter, 0.0)
        root.scalars[0, _MAX_NU] = max(self._duals.max(), 0.0)
        # This adds margin * |nu| to each node's bound, which covers the rounding error of nu.
        margin = 2.0 * self._bound_relative_error(_MAX_DEPTH) * float(self.problem.weights.sum())
        self._weight_limits = min_weight, max_weight, margin

    def _apply_axes(self, axes: Array) -> None:
        points, weights = self.problem.points, self.problem.weights
        d, width = axes.shape
        check_integer(width, 1, d + 1, "axes.shape[1]")
        check_limit(np.abs(axes).max(), 2.0, "max(abs(axes))")
        self._origin, self._axes = points[0], axes
        self._points = np.zeros((len(points), width))
        _project_points(points, points[0], axes, self._points)
        point_norm = compute_norm_upper_bound(np.sqrt(weights)[:, None] * (points - points[0]))
        error, norm = compute_roundoff_bound(2 * d + 8), compute_norm_upper_bound(axes)
        self._displacement = error * point_norm * norm
        self._stretch = compute_norm_upper_bound(axes.T @ axes - np.eye(width)) + error * norm**2

    def _bound_relative_error(self, tree_depth: float) -> float:
        n_points, d = self._points.shape
        n_roundings = n_points + (tree_depth + 64) * (d + 8)
        return self._error_factor * d * compute_roundoff_bound(n_roundings)

    def _get_maximum(self, entry: int) -> float:
        return max(float(stack.state[entry]) for stack in self._stacks)

    @property
    def is_finished(self) -> bool:
        return not self._get_maximum(_N_OPEN)

    @property
    def pricing_upper_bound(self) -> float:
        return self._get_maximum(_INCUMBENT)

    def _distribute_nodes(self) -> None:
        """Give each empty stack the shallowest open node, which should have the most work left."""
        for index in range(_N_STACKS):
            donors = [stack for stack in self._stacks if stack.state[_N_OPEN] > 1]
            if donors and index == len(self._stacks):
                self._stacks.append(_NodeStack.create_empty(*self._points.shape))
            if donors and not self._stacks[index].state[_N_OPEN]:
                donor = min(donors, key=lambda stack: stack.scalars[0, _DEPTH])
                self._stacks[index].steal_node(donor)

    def run_slice(self) -> float:
        """Search one slice of boxes on each stack, and return the work that it took."""
        self._distribute_nodes()
        active = [stack for stack in self._stacks if stack.state[_N_OPEN]]
        pricing_upper_bound = self.pricing_upper_bound

        def search_stack(stack: _NodeStack) -> int:
            stack.state[_INCUMBENT] = pricing_upper_bound
            arrays = self._points, self.problem.weights, self._duals, *stack
            return _search_boxes(*arrays, self._slack, self._weight_limits)

        counts, d = map_in_threads(search_stack, active), self._points.shape[1]
        operation_work = work_units.PRICING_OPERATION + work_units.PRICING_COORDINATE * d
        n_slices = max(sum(counts) / _OPERATIONS_PER_SLICE, 1.0)  # as if on one stack
        work = n_slices * work_units.PRICING_SLICE + sum(counts) * operation_work
        self.work, self.is_parallel = self.work + work, sum(counts) >= 2 * max(counts, default=1)
        return work

    def get_violating_centers(self) -> Array:
        """Return the centers (n_centers, n_features) that raised the pricing upper bound."""
        centers = np.vstack(
            [stack.violating_centers[: int(stack.state[_N_VIOLATING])] for stack in self._stacks]
        )
        return centers if self._proof.axes is None else centers @ self._axes.T + self._origin

    def compute_lower_bound(self, safety_factor: float) -> float:
        check_condition(self.is_finished, "the pricing search is not finished")
        problem = self.problem
        dual_sum = float((problem.weights * self._duals).sum())
        magnitude = float((problem.weights * np.abs(self._duals)).sum())
        magnitude += abs(self.pricing_upper_bound)
        relative_error = safety_factor * self._bound_relative_error(self._get_maximum(_TREE_DEPTH))
        error_bound = relative_error * magnitude
        bound = max(dual_sum - problem.n_clusters * (self.pricing_upper_bound + error_bound), 0.0)
        bound = apply_perturbation_bound(bound, safety_factor * self._displacement)
        return bound / (1.0 + safety_factor * (self._stretch + compute_roundoff_bound(4)))

    def iter_slices(self) -> Iterator[float]:
        while not self.is_finished:
            yield self.run_slice()

    def get_result(self, safety_factor: float) -> tuple[Proof, CheckResult | None]:
        proof = type(self._proof)(self._proof.duals, self._proof.axes, self.pricing_upper_bound)
        if self._get_maximum(_HIT_LIMIT):  # the bound then depends on the search tree
            return proof, None
        return proof, CheckResult(self.compute_lower_bound(safety_factor), self.work)


class KMeansLagrangianProof(Proof):
    """The ``duals`` (n_points,), and an upper bound on the pricing objective.

    ``axes`` (n_features, n_axes) orients the boxes. None means the coordinate axes.
    """

    method = "prices"
    pricing_solver_type = ExactPricingSolver

    duals: Array
    axes: Array | None
    pricing_upper_bound: float

    def compute_lower_bound(self, problem: KMeansProblem, checker: Checker) -> float:
        solver = self.pricing_solver_type(problem, self)
        while not solver.is_finished:
            checker.add_work(solver.run_slice())
        return solver.compute_lower_bound(checker.safety_factor)
