"""The correlation clustering problem on the user's similarities, and its presolve."""

import copy
import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..._utils.chunks import iter_row_chunks
from ..._utils.labels import renumber_by_appearance
from ..._utils.typing import Array, Matrix
from ..base import BoundPostsolve, OriginalProblem
from ..error_bounds import UNDERFLOW, compute_roundoff_bound, unscale_bound
from . import objective_integrality
from .constraints import (
    MAX_EXPANDED_PAIRS,
    PairwiseConstraints,
    count_group_pairs,
    find_equal_key_pairs,
)
from .pair_sets import find_unique_pairs
from .problem import CorrelationProblem, build_csr, build_symmetric_csr

# Weights whose total is within this power of two of 1 are used as they are, which saves a copy.
_UNSCALED_EXPONENT = 40


def _iter_weight_chunks(weights: Array, default_weight: float) -> Iterator[Array]:
    yield np.array([default_weight])
    yield from (weights[chunk] for chunk in iter_row_chunks(len(weights), 4))


def _is_exact_difference(values: Array, threshold: float) -> bool:
    """Whether ``values - threshold`` has no rounding error, by Knuth's two-sum."""
    difference = values - threshold
    rounded_term = difference - values
    return not ((values - (difference - rounded_term)) - (threshold + rounded_term)).any()


def sum_rounded_down(values: list[float]) -> float:
    """The sum of non-negative ``values``, rounded toward 0. It is 0 if the sum overflows."""
    try:
        total = math.fsum(values)
    except OverflowError:
        return 0.0
    return total if math.fsum([-total, *values]) >= 0.0 else math.nextafter(total, 0.0)


def _clip_and_scale(weights: Array, limit: float, exponent: int) -> Array:
    """``weights`` clipped at ``-limit``, times ``2**-exponent``, with tiny values set to 0."""
    scaled = np.ldexp(np.maximum(weights, -limit), -exponent)
    scaled[np.abs(scaled) < UNDERFLOW] = 0.0
    return scaled


class OriginalCorrelationProblem(OriginalProblem):
    """The weights ``similarity - threshold``, subject to ``constraints``.

    ``pairs`` (n_samples, n_samples) is symmetric CSR, and is overwritten. Unstored pairs have the
    similarity ``absent``, or the threshold if it is None. ``error`` bounds the absolute error of
    each similarity, or else ``input_error`` bounds the sum of these errors.
    """

    problem: CorrelationProblem

    # The weights between the samples, before scaling and constraints.
    sample_problem: CorrelationProblem

    # The user's weights are the given ones times this factor. See `to_user_cost`.
    weight_unit = Fraction(1)

    def __init__(
        self,
        pairs: Matrix,
        absent: float | None,
        threshold: float,
        error: float,
        constraints: PairwiseConstraints,
        node_weights: Array | None = None,  # as in CorrelationProblem
        input_error: float = 0.0,
    ):
        size, absent = pairs.shape[0], threshold if absent is None else absent
        with np.errstate(over="ignore", invalid="ignore"):
            self._is_exact = not (error or input_error) and (
                not threshold
                or all(
                    _is_exact_difference(chunk, threshold)
                    for chunk in _iter_weight_chunks(pairs.data, absent)
                )
            )
            pairs.data -= threshold
        self.sample_problem = rows = CorrelationProblem(pairs, absent - threshold, node_weights)
        self._trivial_cost = rows.compute_cost(np.arange(size))
        max_sum = 8.0 * self._trivial_cost + rows.default_weight
        if not (math.isfinite(max_sum) and np.isfinite(pairs.data).all()):
            raise ValueError(
                "The weights are too large for float64. Divide the similarities by a constant."
            )
        self._similarity_error = error
        self.cost_error = self.input_error = input_error or error * size * (size - 1) / 2
        self._constraints = constraints
        self.point_of_sample = constraints.find_must_link_groups(size)
        if conflict := constraints.find_violated_cannot_link(self.point_of_sample):
            raise ValueError(
                f"Rows {conflict[0]} and {conflict[1]} are joined by must_link and separated by "
                "cannot_link. Remove one of the two constraints."
            )
        self._scaled = self._build_scaled_problem(has_must_links=constraints.must_link is not None)
        self._postsolves: list[BoundPostsolve] = []
        self.problem = self._apply_constraints(self._scaled)

    def _build_scaled_problem(self, has_must_links: bool) -> CorrelationProblem:
        """The problem scaled by a power of two, with prohibitive negative weights clipped."""
        rows, weights = self.sample_problem, self.sample_problem.pairs.data
        max_abs = max(-float(weights.min(initial=0.0)), -rows.default_weight, self._trivial_cost)
        # Singletons cost less than one clipped weight, but must-links can make them infeasible.
        limit = max_abs if has_must_links else min(max_abs, 2.0**60 * self._trivial_cost)
        exponent = math.frexp(limit)[1]
        self.exponent = exponent if abs(exponent) > _UNSCALED_EXPONENT else 0
        default_weight = rows.default_weight
        self.clip_threshold = limit if limit < max_abs else math.inf
        self.has_underflow = False
        if self.exponent or limit < max_abs:
            n_nonzero = np.count_nonzero(weights) + bool(default_weight)
            weights = _clip_and_scale(weights, limit, self.exponent)
            default_weight = _clip_and_scale(np.array([default_weight]), limit, self.exponent)[0]
            self.has_underflow = bool(np.count_nonzero(weights) + bool(default_weight) < n_nonzero)
        # The threshold and contraction cause a relative error in costs up to this value.
        max_optimum = self._trivial_cost
        if has_must_links:
            max_optimum += rows.compute_cost(self.point_of_sample)
        rounding = compute_roundoff_bound(4 * len(weights) * has_must_links + 16) * max_optimum
        # The second term exceeds every cost, and only keeps the scaled uncertainty finite.
        uncertainty = min(2.0 * self.input_error + rounding, 2.0**100 * limit)
        return CorrelationProblem(
            build_csr(weights, rows.pairs.indices, rows.pairs.indptr),
            float(default_weight),
            rows.node_weights,
            step=objective_integrality.estimate_step(
                np.r_[default_weight, weights[:: 1 + len(weights) // 10_000]]
            ),
            uncertainty=math.ldexp(uncertainty, -self.exponent),
        )

    def _find_cannot_links_within(self, labels: Array) -> Array:
        """The distinct cannot-link pairs (n_pairs, 2) of points ``i < j`` with equal ``labels``."""
        points = self.point_of_sample
        pairs = points[self._constraints.find_cannot_links_within(labels[points])]
        return find_unique_pairs(pairs, len(labels))

    def _apply_constraints(self, problem: CorrelationProblem) -> CorrelationProblem:
        constraints, points = self._constraints, self.point_of_sample
        if constraints.must_link is not None:
            problem, postsolve = problem.contract_groups(points)
            self._postsolves.append(postsolve)
        if constraints.cannot_link is not None or len(constraints.cannot_link_pairs):
            # Clusters never span components, so pairs across two are already separated.
            pairs = self._find_cannot_links_within(problem.find_components())
            problem, postsolve = problem.separate_pairs(*pairs.T)
            self._postsolves.append(postsolve)
        return problem

    def _store_forced_pairs(self) -> CorrelationProblem:
        """The unscaled problem, with the unstored pairs that a constraint forces now stored."""
        problem, constraints = self.sample_problem, self._constraints
        groups = constraints.must_link if problem.default_weight < 0.0 else constraints.cannot_link
        pairs = constraints.cannot_link_pairs[: None if problem.default_weight > 0.0 else 0]
        if problem.default_weight and groups is not None:
            rows = np.flatnonzero((groups >= 0) & (problem.node_weights > 0.0))
            if count_group_pairs(groups[rows]) <= MAX_EXPANDED_PAIRS:  # keeps memory linear
                pairs = np.vstack([pairs, find_equal_key_pairs(groups[rows], rows)])
        pairs = find_unique_pairs(pairs, problem.n_points)
        first, second = pairs[problem.find_entries(*pairs.T) < 0].T
        if not len(first):
            return problem
        upper = sparse.triu(problem.pairs, format="coo")
        weights = np.r_[upper.data, problem.get_edge_weights(first, second)]
        first, second = np.r_[upper.row, first], np.r_[upper.col, second]
        stored = build_symmetric_csr(first, second, weights, problem.n_points)
        return CorrelationProblem(stored, problem.default_weight, problem.node_weights)

    @cached_property
    def _free_problem_and_forced_cost(self) -> tuple[CorrelationProblem, float]:
        if not self.has_constraints:
            return self.sample_problem, 0.0
        rows, constraints = self._store_forced_pairs(), self._constraints
        points = self.point_of_sample
        weights, second = rows.pairs.data, rows.pairs.indices
        first = np.repeat(np.arange(rows.n_points, dtype=np.int32), np.diff(rows.pairs.indptr))
        is_forced, positive = (weights < 0.0) & (points[first] == points[second]), weights > 0.0
        is_forced[positive] = constraints.is_cannot_link(
            first[positive], second[positive], rows.n_points
        )
        if not is_forced.any():
            return rows, 0.0
        pairs = build_csr(np.where(is_forced, 0.0, weights), second, rows.pairs.indptr)
        forced_cost = sum_rounded_down(np.abs(weights[is_forced & (first < second)]).tolist())
        return CorrelationProblem(pairs, rows.default_weight, rows.node_weights), forced_cost

    @property
    def free_problem(self) -> CorrelationProblem:
        """The unscaled weights, with 0 for the pairs that a constraint forces to disagree."""
        return self._free_problem_and_forced_cost[0]

    @property
    def forced_cost(self) -> float:
        """A lower bound on the weight that `free_problem` omits, which every clustering pays."""
        return self._free_problem_and_forced_cost[1]

    @property
    def max_magnitude(self) -> float:
        """The largest absolute weight, forced pairs included."""
        weights, default_weight = (
            self.sample_problem.pairs.data,
            abs(self.sample_problem.default_weight),
        )
        return float(max(weights.max(initial=default_weight), -weights.min(initial=0.0)))

    @property
    def has_constraints(self) -> bool:
        must_link, cannot_link, cannot_link_pairs, _ = self._constraints
        return must_link is not None or cannot_link is not None or len(cannot_link_pairs) > 0

    @property
    def relaxes_cannot_link(self) -> bool:
        """Whether ``problem`` omits some pairs of the cannot-link groups."""
        return self._constraints.relaxes_groups

    def build_cannot_link_membership(self) -> Matrix:
        """A CSR array (n_points, n_groups). No two points of a column may share a cluster.

        A listed pair is a group of two, unless the list only samples relaxed groups.
        """
        _, cannot_link, pairs, relaxes_groups = self._constraints
        points = self.point_of_sample
        cannot_link = np.full(len(points), -1) if cannot_link is None else cannot_link
        pairs, rows = pairs[: 0 if relaxes_groups else None], np.flatnonzero(cannot_link >= 0)
        groups = np.r_[cannot_link[rows], len(points) + np.repeat(np.arange(len(pairs)), 2)]
        entries = np.ones(len(groups)), (points[np.r_[rows, pairs.ravel()]], groups)
        return sparse.csr_array(entries, shape=(self.problem.n_points, len(points) + len(pairs)))

    def _find_point_components(self, point_labels: Array) -> Array:
        """As ``problem.find_components``, by the signs of the unscaled `free_problem`."""
        labels = point_labels[self.point_of_sample]
        return self._join_must_links(self.free_problem.find_components(labels))

    def _join_must_links(self, groups: Array) -> Array:
        """The components (n_points,) of the must-links and of ``groups`` (n_samples,)."""
        points = self.point_of_sample
        if self._constraints.must_link is None:
            return groups
        n_points, n_nodes = self.problem.n_points, self.problem.n_points + len(points)
        indptr = np.r_[0, np.cumsum(np.bincount(points, minlength=n_nodes))]
        links = build_csr(np.ones(len(points)), n_points + groups[np.argsort(points)], indptr)
        components = connected_components(links, directed=False)[1][:n_points]
        return np.unique(components, return_inverse=True)[1]

    @cached_property
    def component_of_sample(self) -> Array:
        """Connected components of must-links and of positive pairs that are not cannot-links."""
        components = self._join_must_links(self.free_problem.find_exact_components())
        return components[self.point_of_sample]

    def select_rows(self, rows: Array, clip_threshold: float) -> OriginalCorrelationProblem:
        """`free_problem` on the ascending ``rows``, with magnitudes clipped, on its own scale.

        Clipping raises no clustering's cost, so a bound for the result holds for those rows.
        """
        free = self.free_problem.select_points(rows)
        weights = free.pairs.data.clip(-clip_threshold, clip_threshold)
        selected = OriginalCorrelationProblem(
            build_csr(weights, free.pairs.indices, free.pairs.indptr),
            min(max(free.default_weight, -clip_threshold), clip_threshold),
            0.0,
            0.0,
            self._constraints.select_rows(rows, len(self.point_of_sample)),
            free.node_weights,
        )
        # A reproducible cache key, so that issuing a certificate repeats no check.
        selected.problem.cache_key = free.cache_key + float(clip_threshold).hex().encode()
        return selected

    def copy_without_presolve(self) -> Self:
        """A copy in the user's units, whose ``problem`` has the same points and no weights.

        It is for proofs that read the weights through `select_rows`.
        """
        size, result = self.problem.n_points, copy.copy(self)
        result._free_problem_and_forced_cost = self._free_problem_and_forced_cost
        result._postsolves, result.exponent = [], 0
        result.problem = CorrelationProblem(
            build_csr(np.empty(0), np.empty(0), np.zeros(size + 1)), 0.0
        )
        result.has_underflow, result.clip_threshold = True, 0.0
        return result

    def to_sample_labels(self, point_labels: Array) -> Array:
        """Feasible labels (n_samples,) from ``point_labels`` (n_points,).

        They cost no more, unless those violate a cannot-link group that ``problem`` relaxes.
        """
        problem = self.problem
        split_clusters = (
            self._find_point_components if self.has_underflow else problem.find_components
        )
        labels = split_clusters(point_labels)
        if self.relaxes_cannot_link:
            conflicts = self._constraints.find_group_conflicts(labels[self.point_of_sample])
            singletons = self.point_of_sample[conflicts[:, 1]]
            labels[singletons] = problem.n_points + singletons
            labels = split_clusters(labels)
        # A cannot-link penalty can vanish in rounding. Making the endpoint of smaller positive
        # degree a singleton cannot increase the objective.
        if len(violated := self._find_cannot_links_within(labels)):
            degrees = problem.compute_positive_degrees()
            for pair in violated:
                if labels[pair[0]] == labels[pair[1]]:
                    singleton = pair[degrees[pair].argmin()]
                    labels[singleton] = problem.n_points + singleton
            labels = split_clusters(labels)
        return renumber_by_appearance(labels[self.point_of_sample])

    def compute_objective(self, labels: Array) -> float:
        if conflict := self._constraints.find_violated_cannot_link(labels):
            i, j = conflict
            raise ValueError(f"The labels join rows {i} and {j}, against cannot_link")
        group_labels = self.to_point_labels(labels)[self.point_of_sample]
        if len(violated := np.flatnonzero(group_labels != labels)):
            raise ValueError(f"The labels separate row {violated[0]} from its must_link group")
        if not math.isfinite(cost := self.sample_problem.compute_cost(labels)):
            raise ValueError("The cost of the labels is too large for float64")
        return self.to_user_cost(cost)

    def compute_trivial_cost(self) -> float:
        return self.to_user_cost(self._trivial_cost)

    def to_user_cost(self, cost: float) -> float:
        """Multiply a cost of the unscaled weights by ``weight_unit``."""
        return cost

    def to_user_bound(self, bound: float) -> float:
        """As `to_user_cost`, rounded down."""
        return bound

    def _postsolve_constraints(self, value: float) -> float:
        for postsolve in reversed(self._postsolves):
            value = postsolve(value)
        return value

    def to_objective(self, cost: float) -> float:
        return self.to_user_cost(super().to_objective(self._postsolve_constraints(cost)))

    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        if self._postsolves:
            bound = self._scaled.round_up(self._postsolve_constraints(bound))
        bound = self.subtract_input_error(unscale_bound(bound, self.exponent), safety_factor)
        return self.to_user_bound(bound)

    def compute_component_errors(self, costs: Array, safety_factor: float) -> Array:
        """How much the error of the similarities can widen each component's absolute gap."""
        if not self._similarity_error:
            return np.zeros(len(costs))
        free, components = self.free_problem, self.component_of_sample
        # Another machine's weights differ from these by up to twice the error.
        error = (2.0 * safety_factor - 1.0) * self._similarity_error
        entries = np.flatnonzero((-error <= free.pairs.data) & (free.pairs.data <= error))
        samples = np.searchsorted(free.pairs.indptr, entries, side="right") - 1
        n_uncertain_signs = np.bincount(samples, minlength=free.n_points)
        if abs(free.default_weight) <= error:
            n_uncertain_signs += free.n_points - 1 - np.diff(free.pairs.indptr)
        n_pairs = np.bincount(components, n_uncertain_signs)
        n_incident_pairs = np.bincount(components) * float(free.n_points)
        return 2.0 * error * (n_pairs + (costs > 0.0) * n_incident_pairs)

    def has_exact_sums(self) -> bool:
        """Whether the weights are exact multiples of 2**-10, so costs below 2**42 are exact."""
        chunks = _iter_weight_chunks(
            self.sample_problem.pairs.data, self.sample_problem.default_weight
        )
        return self._is_exact and not any(np.fmod(chunk, 2.0**-10).any() for chunk in chunks)

    def subtract_input_error(self, bound: float, safety_factor: float) -> float:
        """Convert a bound for the computed weights into one for the exact similarities."""
        if self._is_exact:
            return bound
        return max(
            (bound * (1.0 - compute_roundoff_bound(2)) - safety_factor * self.input_error)
            * (1.0 - compute_roundoff_bound(2))
            - 5e-324,
            0.0,
        )

    def preserves_uniqueness(self) -> bool:
        return True  # the closed form allows for the problem's uncertainty


class ComponentRestrictedProblem(OriginalCorrelationProblem):
    """A dense problem that stores only the pairs within the components of its positive pairs.

    All other pairs get the similarity of the largest of them. That raises no cost, and changes
    none for labels that keep the components cannot_link.
    """

    @cached_property
    def _components(self) -> Array:
        return self.sample_problem.find_components()

    def spans_components(self, labels: Array) -> bool:
        component_of_cluster = np.empty(len(labels), dtype=np.int64)
        component_of_cluster[labels] = self._components
        return bool((component_of_cluster[labels] != self._components).any())

    def compute_objective(self, labels: Array) -> float:
        if self.spans_components(labels):
            raise ValueError("The labels join two components, whose pairs the problem omits")
        return super().compute_objective(labels)
