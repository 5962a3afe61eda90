"""Costs and optima by enumeration, in exact rational arithmetic and with no code of the package.

A set of rows is a bit mask, and a partition is a list of them.
"""

from decimal import Decimal, localcontext
from fractions import Fraction
from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


class Optimum(NamedTuple):
    cost: Fraction
    labels: np.ndarray
    is_unique: bool


def to_rational(array):
    """An array of the exact values of floats or integers."""
    array = array.toarray() if sparse.issparse(array) else np.asarray(array)
    if array.dtype == object:
        return array
    return np.array([Fraction(v) for v in array.ravel().tolist()], object).reshape(array.shape)


def list_members(mask):
    return [row for row in range(mask.bit_length()) if mask >> row & 1]


def _to_mask(rows):
    return sum(1 << int(row) for row in rows)


class PartitionCosts:
    """The cost of every set as a cluster (None if forbidden), and so of every partition."""

    def __init__(self, costs, max_clusters, constant=0, counted=None, is_exact=False):
        self._is_exact = is_exact  # whether a partition must have exactly max_clusters sets
        self.costs, self.max_clusters, self.constant = costs, max_clusters, constant
        self.size = len(costs).bit_length() - 1
        self._counted = len(costs) - 1 if counted is None else counted

    def compute_cost(self, labels):
        labels = np.asarray(labels)
        masks = (_to_mask(np.flatnonzero(labels == a)) for a in np.unique(labels))
        return self.constant + sum(self.costs[mask] for mask in masks)

    def find_optimum(self):
        """None if every partition is forbidden."""

        @cache
        def solve_subset(mask, max_clusters):
            if not mask:
                return None if self._is_exact and max_clusters else (0, (), 1)
            if not max_clusters:
                return None
            first = mask & -mask
            result, others = None, mask ^ first
            remainder = 0
            while True:
                cluster_cost = self.costs[mask ^ remainder]
                n_left = max_clusters - 1
                n_left = n_left if self._is_exact else min(n_left, remainder.bit_count())
                subproblem = None if cluster_cost is None else solve_subset(remainder, n_left)
                if subproblem is not None:
                    cost = cluster_cost + subproblem[0]
                    if result is None or cost < result[0]:
                        result = cost, (mask ^ remainder, *subproblem[1]), subproblem[2]
                    elif cost == result[0]:
                        result = cost, result[1], result[2] + subproblem[2]
                remainder = (remainder - others) & others
                if not remainder or max_clusters == 1:
                    return result

        if (result := solve_subset(self._counted, self.max_clusters)) is None:
            return None
        labels = np.zeros(self.size, dtype=np.int64)
        for label, mask in enumerate(result[1]):
            labels[list_members(mask)] = label
        return Optimum(self.constant + result[0], labels, result[2] == 1)


def _apply_constraints(costs, must_link, cannot_link):
    for i, j in must_link:
        costs = [c if (mask >> i ^ mask >> j) & 1 == 0 else None for mask, c in enumerate(costs)]
    for i, j in cannot_link:
        costs = [None if mask >> i & mask >> j & 1 else c for mask, c in enumerate(costs)]
    return costs


def compute_squared_distances(X):
    X = to_rational(X)
    return ((X[:, None] - X) ** 2).sum(axis=2)


def _sum_pairs_by_subset(matrix):
    """For each set, the sum of the table over its pairs."""
    sums = [0]
    for row in range(len(matrix)):
        row_sums = [0]
        for other in range(row):
            row_sums += [total + matrix[row, other] for total in row_sums]
        sums += [inside + added for inside, added in zip(sums, row_sums)]
    return sums


def _as_integers(values):
    """Integers add far faster than fractions. Returns them, and what they were multiplied by."""
    denominator = int(np.lcm.reduce(np.array([v.denominator for v in values.flat], object)))
    return np.frompyfunc(int, 1, 1)(values * denominator), denominator


def enumerate_kmeans_costs(X, n_clusters, weights=None, must_link=(), cannot_link=(), limits=None):
    """Rows of weight 0 are in no partition, so they make no ties.

    With ``limits``, there are exactly ``n_clusters`` clusters, and their weights are in that range.
    """
    matrix = compute_squared_distances(X)
    weights = to_rational(np.ones(len(matrix)) if weights is None else weights)
    matrix, denominator = _as_integers(matrix * np.outer(weights, weights))
    masses = [Fraction(0)]
    for weight in weights:
        masses += [mass + weight for mass in masses]
    costs = [
        mass and total / (mass * denominator)
        for total, mass in zip(_sum_pairs_by_subset(matrix), masses)
    ]
    counted = _to_mask(np.flatnonzero(weights > 0))
    if limits is not None:
        costs = [c if limits[0] <= mass <= limits[1] else None for c, mass in zip(costs, masses)]
    costs = _apply_constraints(costs, must_link, cannot_link)
    return PartitionCosts(costs, n_clusters, counted=counted, is_exact=limits is not None)


def enumerate_correlation_costs(weights, must_link=(), cannot_link=()):
    """``weights`` is symmetric, and its diagonal is ignored."""
    weights = to_rational(weights)
    positive = sum(max(weights[pair], 0) for pair in combinations(range(len(weights)), 2))
    matrix, denominator = _as_integers(weights)
    costs = [Fraction(-total, denominator) for total in _sum_pairs_by_subset(matrix)]
    return PartitionCosts(
        _apply_constraints(costs, must_link, cannot_link), len(weights), Fraction(positive)
    )


def compute_center_cost(X, centers, weights=None):
    distances = ((to_rational(X)[:, None] - to_rational(centers)) ** 2).sum(axis=2)
    return distances.min(axis=1) @ to_rational(np.ones(len(X)) if weights is None else weights)


def iter_component_costs(weights, must_link, cannot_link, labels):
    """Yield each component's rows, its own cost under ``labels``, and its own optimum.

    Must-links and positive pairs that are not cannot-links connect the components. A pair that a
    constraint forces to disagree is omitted, and a pair across two components counts half for each.
    """
    is_must_link, is_cannot_link = np.zeros((2, *weights.shape), dtype=bool)
    for mask, pairs in ((is_must_link, must_link), (is_cannot_link, cannot_link)):
        for i, j in pairs:
            mask[i, j] = mask[j, i] = True
    groups = connected_components(is_must_link)[1]
    is_forced = np.where(weights > 0, is_cannot_link, groups[:, None] == groups)
    weights = np.where(is_forced | np.eye(len(weights), dtype=bool), Fraction(0), weights)
    components = connected_components(is_must_link | (weights > 0))[1]
    disagreements = np.maximum(np.where(labels[:, None] == labels, -weights, weights), Fraction(0))
    for component in np.unique(components):
        rows = np.flatnonzero(components == component)
        block = np.ix_(rows, rows)
        links = (np.argwhere(mask[block]).tolist() for mask in (is_must_link, is_cannot_link))
        optimum = enumerate_correlation_costs(weights[block], *links).find_optimum()
        yield rows, disagreements[rows].sum() / 2, optimum.cost


def compute_modularity_weights(adjacency, resolution):
    """The pair weights. The diagonal of ``adjacency`` holds self-loops, which count twice."""
    degrees = adjacency.sum(axis=1) + adjacency.diagonal()
    return adjacency - Fraction(resolution) * np.outer(degrees, degrees) / (degrees.sum() or 1)


def compute_modularity(adjacency, resolution, labels):
    """By the definition: each cluster's share of the edges, less its squared share of degree."""
    doubled = adjacency + np.diag(adjacency.diagonal())
    total = doubled.sum() or 1
    return sum(
        doubled[np.ix_(rows, rows)].sum() / total
        - Fraction(resolution) * (doubled[rows].sum() / total) ** 2
        for rows in (np.asarray(labels) == label for label in np.unique(labels))
    )


def compute_directed_terms(arcs, resolution):
    """What each ordered pair in one cluster adds to the directed modularity, times the total."""
    return arcs - Fraction(resolution) * np.outer(arcs.sum(axis=1), arcs.sum(axis=0)) / (
        arcs.sum() or 1
    )


def compute_neighbor_graph(X, n_neighbors):
    """1 where either of two distinct rows is among the other's nearest. Ties go to the earlier."""
    nearest = np.argsort(compute_squared_distances(X), axis=1, kind="stable")
    graph = np.zeros(nearest.shape, dtype=np.int64)
    np.put_along_axis(graph, nearest[:, 1 : n_neighbors + 1], 1, axis=1)
    return to_rational(graph | graph.T)


def _to_sixty_digits(function, matrix):
    def evaluate_entry(value):
        value = Fraction(value)
        result = function(Decimal(value.numerator) / Decimal(value.denominator))
        return Fraction(result.quantize(Decimal("1e-60")))

    with localcontext(prec=70):
        return np.frompyfunc(evaluate_entry, 1, 1)(matrix)


def compute_rbf(X, gamma):
    exponents = np.minimum(compute_squared_distances(X) * Fraction(gamma), 200)
    return _to_sixty_digits(lambda value: (-value).exp(), exponents)


def compute_cosine(X):
    products = to_rational(X) @ to_rational(X).T
    norms = np.outer(products.diagonal(), products.diagonal())
    squares = products * abs(products) / np.where(norms == 0, 1, norms)
    return _to_sixty_digits(lambda value: abs(value).sqrt().copy_sign(value), squares)


def is_positive_semidefinite(matrix):
    """By symmetric elimination."""
    matrix = to_rational(matrix)
    while len(matrix):
        pivot, row = matrix[0, 0], matrix[0, 1:]
        if pivot < 0 or (pivot == 0 and row.any()):
            return False
        matrix = matrix[1:, 1:] - np.outer(row, row) / (pivot or 1)
    return True
