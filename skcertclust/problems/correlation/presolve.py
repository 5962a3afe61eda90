"""The presolve steps of correlation clustering, each with its postsolve."""

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..._utils.typing import Array
from ..base import BoundPostsolve
from ..error_bounds import UNDERFLOW, compute_roundoff_bound, unscale_bound
from ..links import (
    MAX_EXPANDED_PAIRS,
    PairwiseConstraints,
    count_group_pairs,
    find_equal_key_pairs,
)
from ..pair_sets import find_unique_pairs
from .objective_integrality import estimate_step
from .problem import CorrelationProblem, build_csr

# Weights whose total is within 2**_UNSCALED_EXPONENT of 1 are not scaled, which saves a copy.
_UNSCALED_EXPONENT = 40


class PresolveStep:
    """Replaces a problem and the constraints on its samples. This base class changes neither."""

    _postsolve: BoundPostsolve | None = None

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        self.problem, self.constraints = problem, constraints

    def postsolve_bound(self, bound: float, /) -> float:
        """Convert a bound for the result of this step into one for its input."""
        return self._postsolve(bound) if self._postsolve else bound

    def postsolve_cost(self, cost: float) -> float:
        """Convert a cost likewise. The result reports progress, and is not a claim."""
        return self.postsolve_bound(cost)

    def check_labels(self, labels: Array) -> None:
        """Raise ValueError if the step omits a weight that ``labels`` (n_samples,) pay."""


class OmittedPairError(ValueError):
    """The cost of some labels depends on a weight that the problem does not store."""


class ComponentRestriction(PresolveStep):
    """Only the pairs within the components of positive pairs are stored, as the input is read.

    All other pairs have the largest of their weights. That raises no cost, and changes none for
    labels that join no two components.
    """

    @cached_property
    def _components(self) -> Array:
        return self.problem.find_components()

    def check_labels(self, labels: Array) -> None:
        component_of_cluster = np.empty(len(labels), dtype=np.int64)
        component_of_cluster[labels] = self._components
        if (component_of_cluster[labels] != self._components).any():
            raise OmittedPairError("The labels join two components, whose pairs the problem omits")


class CannotLinkRelaxation(PresolveStep):
    """For format versions 2 and 3: keeps the listed pairs, which are some of the groups'."""

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        super().__init__(problem, replace(constraints, cannot_link=None))


def _clip_and_scale(weights: Array, limit: float, exponent: int) -> Array:
    """``weights`` clipped at ``-limit``, times ``2**-exponent``, with tiny values set to 0."""
    scaled = np.ldexp(np.maximum(weights, -limit), -exponent)
    scaled[np.abs(scaled) < UNDERFLOW] = 0.0
    return scaled


class Scaling(PresolveStep):
    """Clips prohibitive negative weights at ``clip_threshold``, and scales by ``2**-exponent``.

    ``trivial_cost`` is that of singletons. ``input_error`` bounds the sum of the weights' errors.
    """

    def __init__(
        self, problem: CorrelationProblem, constraints: PairwiseConstraints,
        trivial_cost: float, input_error: float,
    ):  # fmt: skip
        weights, default_weight = problem.pairs.data, problem.default_weight
        has_must_links = constraints.must_link is not None
        max_abs = max(-float(weights.min(initial=0.0)), -default_weight, trivial_cost)
        # Singletons cost less than one clipped weight, but must-links can make them infeasible.
        limit = max_abs if has_must_links else min(max_abs, 2.0**60 * trivial_cost)
        exponent = math.frexp(limit)[1]
        self.exponent = exponent if abs(exponent) > _UNSCALED_EXPONENT else 0
        self.clip_threshold = limit if limit < max_abs else math.inf
        self.has_underflow = False
        if self.exponent or limit < max_abs:
            n_nonzero = np.count_nonzero(weights) + bool(default_weight)
            weights = _clip_and_scale(weights, limit, self.exponent)
            default_weight = _clip_and_scale(np.array([default_weight]), limit, self.exponent)[0]
            self.has_underflow = bool(np.count_nonzero(weights) + bool(default_weight) < n_nonzero)
        # The threshold and contraction cause a relative error in costs up to max_optimum.
        max_optimum = trivial_cost
        if has_must_links:
            max_optimum += problem.compute_cost(constraints.point_of_row)
        rounding = compute_roundoff_bound(4 * len(weights) * has_must_links + 16) * max_optimum
        # The second term exceeds every cost, and only keeps the scaled uncertainty finite.
        uncertainty = min(2.0 * input_error + rounding, 2.0**100 * limit)
        scaled = CorrelationProblem(
            build_csr(weights, problem.pairs.indices, problem.pairs.indptr),
            float(default_weight),
            problem.node_weights,
            step=estimate_step(np.r_[default_weight, weights[:: 1 + len(weights) // 10_000]]),
            uncertainty=math.ldexp(uncertainty, -self.exponent),
        )
        super().__init__(scaled, constraints)

    def postsolve_bound(self, bound: float, /) -> float:
        return unscale_bound(self.problem.round_up(bound), self.exponent)

    def postsolve_cost(self, cost: float) -> float:
        return math.ldexp(cost, self.exponent)


class MustLinkContraction(PresolveStep):
    """Merges each must-link group into one point."""

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        contracted, self._postsolve = problem.contract_groups(constraints.point_of_row)
        super().__init__(contracted, constraints)


class CannotLinkSeparation(PresolveStep):
    """Gives each cannot-link pair a prohibitive weight."""

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        # Clusters never span components, so pairs across two are already separated.
        pairs = constraints.find_cannot_links_within(problem.find_components())
        separated, self._postsolve = problem.separate_pairs(*pairs.T)
        super().__init__(separated, constraints)


def _sum_rounded_down(values: list[float]) -> float:
    """The sum of non-negative ``values``, rounded toward 0. It is 0 if the sum overflows."""
    try:
        total = math.fsum(values)
    except OverflowError:
        return 0.0
    return total if math.fsum([-total, *values]) >= 0.0 else math.nextafter(total, 0.0)


def _store_forced_pairs(
    problem: CorrelationProblem, constraints: PairwiseConstraints
) -> CorrelationProblem:
    """The same weights, with the unstored pairs that a constraint forces to disagree stored."""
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
    stored = problem.replace_weights(first, second, problem.get_edge_weights(first, second))
    return CorrelationProblem(stored, problem.default_weight, problem.node_weights)


class ForcedPairRemoval(PresolveStep):
    """Sets to 0 the weights of the pairs that a constraint forces to disagree.

    ``forced_cost`` is a lower bound on the sum of their magnitudes, which every clustering pays.
    """

    def __init__(self, problem: CorrelationProblem, constraints: PairwiseConstraints):
        self.forced_cost = 0.0
        if constraints:
            problem, points = _store_forced_pairs(problem, constraints), constraints.point_of_row
            indptr, second, weights = problem.arrays[:3]
            first = np.repeat(np.arange(problem.n_points, dtype=np.int32), np.diff(indptr))
            is_forced, positive = (weights < 0.0) & (points[first] == points[second]), weights > 0.0
            is_forced[positive] = constraints.is_cannot_link(first[positive], second[positive])
            if is_forced.any():
                magnitudes = np.abs(weights[is_forced & (first < second)])
                self.forced_cost = _sum_rounded_down(magnitudes.tolist())
                pairs = build_csr(np.where(is_forced, 0.0, weights), second, indptr)
                problem = CorrelationProblem(pairs, problem.default_weight, problem.node_weights)
        super().__init__(problem, constraints)

    def postsolve_bound(self, *bounds: float) -> float:
        """``bounds`` are for disjoint sets of samples, such as scale groups."""
        return _sum_rounded_down([self.forced_cost, *bounds])
