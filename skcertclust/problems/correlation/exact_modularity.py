"""The cost of a partition under the modularity weights, in exact arithmetic.

Edge weights are split into digits whose sums are exact in float64, so only the results for each
node are Python integers.
"""

import math
from collections.abc import Callable, Iterator
from fractions import Fraction

import numpy as np

from ..._utils.typing import Array
from .problem import CorrelationProblem


def iter_digits(values: Array) -> Iterator[tuple[Array, int]]:
    """Integer arrays and exponents such that ``values = sum(digits * 2**exponent)``.

    The magnitudes of each array sum to less than 2**52.
    """
    while max_abs := float(np.abs(values).max()):
        exponent = math.frexp(max_abs)[1] + len(values).bit_length() - 52
        digits = np.trunc(np.ldexp(values, -exponent))
        values = values - np.ldexp(digits, exponent)
        yield digits, exponent


class ExactModularityCosts:
    """``first`` and ``second`` list the entries of ``problem.pairs``, and then the diagonal.

    Their edge weights are the sum of the arrays ``weight_terms``. The weights of ``problem`` have
    the exact signs, except at the indices ``uncertain``.
    """

    def __init__(
        self, problem: CorrelationProblem, resolution: float, first: Array, second: Array,
        weight_terms: list[Array], uncertain: Array,
    ):  # fmt: skip
        n_nodes, (numerator, denominator) = problem.n_points, resolution.as_integer_ratio()
        self._levels = [
            (digits, np.bincount(first, digits) + digits[-n_nodes:], exponent)
            for term in weight_terms
            for digits, exponent in iter_digits(term)
        ]
        self._min_exponent = min(exponent for *_, exponent in self._levels)
        self._first, self._second, self._resolution = first, second, Fraction(resolution)
        degrees = self._evaluate(lambda _, d: d)
        self._total, self._squared_degree_sum = degrees.sum(), degrees @ degrees
        observed = self._evaluate(lambda w, _: w[uncertain]) * self._total
        expected = degrees[first[uncertain]] * degrees[second[uncertain]]
        is_positive = np.r_[problem.pairs.data > 0.0, np.zeros(n_nodes, dtype=bool)]
        is_positive[uncertain] = observed * denominator > expected * numerator
        rows, columns = first[is_positive], second[is_positive]
        neighbor_degrees = self._evaluate(lambda _, d: np.bincount(rows, d[columns], n_nodes))
        self._positive_sum = self._sum_weights(is_positive, int(degrees @ neighbor_degrees))

    def _evaluate(self, linear_map: Callable[[Array, Array], Array]) -> Array:
        """A map of the edge weights and the degrees, as integers in units of the lowest digit."""
        return np.sum(
            [
                linear_map(digits, degrees).astype(np.int64).astype(object)
                << (exponent - self._min_exponent)
                for digits, degrees, exponent in self._levels
            ],
            axis=0,
        )

    def _sum_weights(self, edge_mask: Array, degree_products: int) -> Fraction:
        """The weight of a set of ordered pairs, given its edges and its sum of ``d[i] * d[j]``."""
        observed: int = self._evaluate(lambda w, _: w[edge_mask].sum(keepdims=True))[0]
        return observed - self._resolution * Fraction(degree_products, self._total)

    def compute_cost(self, labels: Array) -> Fraction:
        """The weight of the positive pairs minus that of the joined pairs, in the user's units."""
        is_joined = (labels[self._first] == labels[self._second]) & (self._first != self._second)
        volumes = self._evaluate(lambda _, d: np.bincount(labels, d))
        joined_sum = self._sum_weights(is_joined, volumes @ volumes - self._squared_degree_sum)
        return (self._positive_sum - joined_sum) * Fraction(2) ** (self._min_exponent - 1)
