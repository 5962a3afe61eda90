"""Modularity maximization (Newman and Girvan, 2004) as correlation clustering.

With weighted degrees d and D = sum(d) = 2m, a pair weighs S_ij - resolution * d_i * d_j / D. The
problem holds D times these weights, which keeps integers exact. The manual derives the error
bound, under "Modularity".
"""

import math
import sys
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from ..._utils.typing import Array, Matrix
from ..error_bounds import compute_roundoff_bound
from ..integer_residuals import MAX_EXACT_INTEGER
from ..links import PairwiseConstraints
from ..sample_errors import SampleError
from .exact_modularity import ExactModularityCosts
from .original import OriginalCorrelationProblem, Relaxations
from .similarity_validation import read_diagonal, read_residuals

# From MIN_RESOLUTION to MAX_RESOLUTION, the product with two degrees cannot overflow or underflow.
MIN_RESOLUTION, MAX_RESOLUTION = 1e-9, 1e9

# Degrees are scaled to sum to under 2**_TOTAL_DEGREE_EXPONENT, so their ceilings sum exactly.
_TOTAL_DEGREE_EXPONENT = 51

# A smaller scaled edge weight is raised to _MIN_EDGE_WEIGHT, so that no product underflows.
_MIN_EDGE_WEIGHT = 2.0**-400

# A bound on the error that _MIN_EDGE_WEIGHT causes in one weight of the problem.
_MIN_WEIGHT_ERROR = 2.0**-280

# A cost whose relative error could exceed _MAX_COST_ERROR is recomputed in exact arithmetic.
_MAX_COST_ERROR = 5e-11


def is_valid_resolution(resolution: float) -> bool:
    return resolution == 0.0 or MIN_RESOLUTION <= resolution <= MAX_RESOLUTION


def _round_down(value: Fraction) -> float:
    result = float(value)
    return result if result <= value else math.nextafter(result, -math.inf)


def _round_up(value: Fraction) -> float:
    return 0.0 - _round_down(-value)


def _round_cost(value: Fraction) -> float:
    """Rounded as a bound is, so that an exact proof has the gap 0, but never down to 0."""
    return _round_up(value) if value < sys.float_info.min else _round_down(value)


def check_edge_weights(first: Array, second: Array, weights: Array) -> None:
    if (is_invalid := ~(np.isfinite(weights) & (weights >= 0.0))).any():
        index = is_invalid.argmax()
        raise SampleError(
            "threshold='modularity' requires finite, non-negative edge weights, on the diagonal "
            f"too. Got {weights[index]} for the pair of {{}} {{}}. For signed weights, use "
            "threshold=0.",
            [first[index], second[index]],
        )


def check_total_weight(total: Fraction) -> None:
    if total > sys.float_info.max:
        raise ValueError(
            "The sum of the edge weights is too large for float64. Divide them by a constant, "
            "which does not change the modularity."
        )


def _compute_degrees(first: Array, weights: Array, n_nodes: int) -> Array:
    """The last ``n_nodes`` of ``weights`` are the self-loops, which count twice."""
    return np.bincount(first, weights) + weights[-n_nodes:]


def _scale_edge_weights(first: Array, weights: Array, n_nodes: int) -> tuple[Array, Fraction, bool]:
    """The scaled weights, their unit, and whether they are integers with no rounding error."""
    max_weight = float(weights.max())
    exponent = math.frexp(max_weight)[1]
    total = math.fsum(_compute_degrees(first, np.ldexp(weights, -exponent), n_nodes))
    exponent += math.frexp(total)[1] - _TOTAL_DEGREE_EXPONENT
    scaled = np.maximum(np.ldexp(weights, -exponent), _MIN_EDGE_WEIGHT * (weights > 0.0))
    integers = scaled.astype(np.int64)
    if (integers != scaled).any():
        return scaled, Fraction(2) ** exponent, False
    divisor = int(np.gcd.reduce(integers)) or 1
    # Conversion to float64 may have rounded larger integers.
    return scaled / divisor, divisor * Fraction(2) ** exponent, max_weight < MAX_EXACT_INTEGER


class BaseModularityProblem(OriginalCorrelationProblem):
    """Modularity is ``_modularity_unit`` times the joined weights plus ``_diagonal_sum``.

    ``_sum_error`` bounds the error of that sum. ``_uncertain_rows`` have a weight of unknown sign.
    """

    _modularity_unit: Fraction
    _diagonal_sum: float
    _sum_error: float
    _uncertain_rows: Array

    def to_user_bound(self, bound: float, safety_factor: float) -> float:
        return _round_down(Fraction(super().to_user_bound(bound, safety_factor)) * self.weight_unit)

    def to_user_cost(self, cost: float) -> float:
        return _round_cost(Fraction(cost) * self.weight_unit) if math.isfinite(cost) else cost

    def compute_component_errors(self, costs: Array, safety_factor: float) -> Array:
        """Infinite where an uncertain sign could change the component, and else 0 at cost 0."""
        if not self.input_error:
            return np.zeros(len(costs))
        errors = 2.0 * safety_factor * self.input_error * (costs > 0.0)
        errors[self.component_of_sample[self._uncertain_rows]] = np.inf
        return errors

    def compute_modularity_bounds(self, labels: Array, lower_bound: float) -> tuple[float, float]:
        """The modularity of ``labels``, and the upper bound that ``lower_bound`` implies."""
        positive_sum = 0.5 * math.fsum(self.sample_problem.compute_positive_degrees())
        offset = Fraction(positive_sum) + Fraction(self._diagonal_sum)
        gain = offset - Fraction(self.sample_problem.compute_cost(labels))
        max_gain = offset + Fraction(self._sum_error) - Fraction(lower_bound) / self.weight_unit
        return float(self._modularity_unit * gain), _round_up(self._modularity_unit * max_gain)


class OriginalModularityProblem(BaseModularityProblem):
    """``pairs`` is the symmetric CSR adjacency matrix without its diagonal, and is overwritten.

    ``matrix`` is the user's precomputed matrix, if any, whose diagonal holds the self-loops. A
    node weight is the ceiling of the scaled degree, so it is an integer here too.
    """

    def __init__(
        self, pairs: Matrix, matrix: Any, resolution: float, constraints: PairwiseConstraints,
        relaxations: Relaxations,
    ):  # fmt: skip
        n_nodes, n_entries, row_counts = pairs.shape[0], pairs.nnz, np.diff(pairs.indptr)
        nodes = np.arange(n_nodes, dtype=np.int32)
        first, second = np.r_[np.repeat(nodes, row_counts), nodes], np.r_[pairs.indices, nodes]
        weights = np.r_[pairs.data, np.zeros(n_nodes) if matrix is None else read_diagonal(matrix)]
        check_edge_weights(first, second, weights)
        residuals = None if matrix is None else read_residuals(matrix, first, second, weights)
        weight_terms = [weights] if residuals is None else [weights, residuals]
        weights, unit, is_integral = _scale_edge_weights(first, weights, n_nodes)
        is_integral &= residuals is None or not residuals.any()
        degrees = _compute_degrees(first, weights, n_nodes)
        total, node_weights = math.fsum(degrees), np.ceil(degrees)
        check_total_weight(unit * Fraction(total * (1.0 + resolution)))
        self.resolution, self.total_degree = resolution, float(unit * Fraction(total))
        total = total or 1.0  # without edges, every weight and every modularity is 0
        self.degree_fractions = degrees / total
        self.weight_unit, self._modularity_unit = unit / Fraction(total), 2 / Fraction(total) ** 2
        observed, expected = weights * total, resolution * (degrees[first] * degrees[second])
        pairs.data[:] = (observed - expected)[:n_entries]
        self._diagonal_sum = math.fsum(observed[n_entries:] - 0.5 * expected[n_entries:])

        total_weight = float(node_weights.sum())
        magnitude = (1.0 + resolution) * total_weight**2  # twice the sum of all terms
        self._sum_error = input_error = 0.0
        if not (is_integral and magnitude * resolution.as_integer_ratio()[1] < 2.0**51):
            max_terms = int(row_counts.max()) + 2
            relative_error = compute_roundoff_bound(4 * max_terms + 16)
            ceiling_error = 2.0 * resolution * total_weight * math.fsum(node_weights - degrees)
            input_error = relative_error * magnitude + ceiling_error
            if constraints.must_link is not None:  # the error of `contract_groups`
                input_error += compute_roundoff_bound(len(weights) + 8) * magnitude
            self._sum_error = 4.0 * input_error
            max_errors = relative_error * (observed + expected)[:n_entries] + _MIN_WEIGHT_ERROR
            uncertain = np.flatnonzero(np.abs(pairs.data) <= max_errors)
            if is_integral:  # the degrees are exact, so rational arithmetic gives these signs
                for p in uncertain:
                    product = int(degrees[first[p]]) * int(degrees[second[p]])
                    pairs.data[p] = int(weights[p]) * int(total) - Fraction(resolution) * product
                uncertain = uncertain[:0]
            self._uncertain_rows = first[uncertain]
            self._exact_arguments = first, second, weight_terms, uncertain
            self._edge_error = relative_error * magnitude
            self._ceiling_excess = node_weights - degrees
        super().__init__(
            pairs, -resolution, 0.0, 0.0, constraints, relaxations, node_weights, input_error
        )
        self.cost_error = 0.0  # `_refine_cost` leaves only a relative error

    @cached_property
    def _exact_costs(self) -> ExactModularityCosts:
        return ExactModularityCosts(self.sample_problem, self.resolution, *self._exact_arguments)

    def _refine_cost(self, cost: float, labels: Array) -> float:
        if not self.input_error:
            return cost
        # The ceilings affect only the pairs within a cluster.
        cluster_weights = np.bincount(labels, self.sample_problem.node_weights)
        cluster_excess = np.bincount(labels, self._ceiling_excess)
        ceiling_error = self.resolution * float(cluster_weights @ cluster_excess)
        if self.to_user_cost(self._edge_error + ceiling_error) <= _MAX_COST_ERROR * cost:
            return cost
        return _round_cost(self._exact_costs.compute_cost(labels))

    def compute_objective(self, labels: Array) -> float:
        return self._refine_cost(super().compute_objective(labels), labels)

    def compute_trivial_cost(self) -> float:
        singletons = np.arange(self.sample_problem.n_points)
        return self._refine_cost(super().compute_trivial_cost(), singletons)
