"""The correlation clustering problem on the user's similarities, and its presolve."""

import math
from collections.abc import Iterator
from fractions import Fraction
from functools import cached_property

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array, Matrix
from ..base import OriginalProblem
from ..error_bounds import compute_roundoff_bound
from ..links import PairwiseConstraints
from .group_relaxation import GroupRelaxation
from .presolve import (
    CannotLinkSeparation,
    ForcedPairRemoval,
    MustLinkContraction,
    PresolveStep,
    Scaling,
)
from .problem import CorrelationProblem, build_csr
from .union_find import join_partitions

type Relaxations = tuple[type[PresolveStep], ...]


def _iter_weight_chunks(weights: Array, default_weight: float) -> Iterator[Array]:
    yield np.array([default_weight])
    yield from (weights[chunk] for chunk in iter_row_chunks(len(weights), 4))


def _is_exact_difference(values: Array, threshold: float) -> bool:
    """Whether ``values - threshold`` has no rounding error, by Knuth's two-sum."""
    difference = values - threshold
    rounded_term = difference - values
    return not ((values - (difference - rounded_term)) - (threshold + rounded_term)).any()


class OriginalCorrelationProblem(OriginalProblem):
    """The weights ``similarity - threshold``, subject to ``constraints``.

    ``pairs`` (n_samples, n_samples) is symmetric CSR, and is overwritten. Unstored pairs have the
    similarity ``absent``, or the threshold if it is None. ``error`` bounds the absolute error of
    each similarity, or else ``input_error`` bounds the sum of these errors. The steps
    ``relaxations`` run before the rest of the presolve.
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
        relaxations: Relaxations = (),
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
        self.constraints, self.relaxations = constraints, relaxations
        self.point_of_sample = constraints.point_of_row
        constraints.check_consistency()
        self._steps = [PresolveStep(rows, constraints)]
        steps = [self._apply_step(relaxation) for relaxation in relaxations]
        self.group_relaxation = next((s for s in steps if isinstance(s, GroupRelaxation)), None)
        self.scaling = self._apply_step(Scaling, self._trivial_cost, self.input_error)
        if constraints.must_link is not None:
            self._apply_step(MustLinkContraction)
        if constraints.has_cannot_links:
            self._apply_step(CannotLinkSeparation)
        self.problem, self.exponent = self._steps[-1].problem, self.scaling.exponent

    def _apply_step[S: PresolveStep](self, step_type: type[S], *arguments: float) -> S:
        previous = self._steps[-1]
        self._steps.append(step := step_type(previous.problem, previous.constraints, *arguments))
        return step

    @cached_property
    def free(self) -> ForcedPairRemoval:
        """The unscaled weights without the forced pairs, which define the components."""
        return ForcedPairRemoval(self.sample_problem, self.constraints)

    @cached_property
    def component_of_sample(self) -> Array:
        """Connected components of must-links and of positive pairs that are not cannot-links."""
        return join_partitions(self.free.problem.find_exact_components(), self.point_of_sample)

    def select_rows(self, rows: Array, clip_threshold: float) -> OriginalCorrelationProblem:
        """The problem of `free` on the ascending ``rows``, with magnitudes clipped.

        Clipping raises no clustering's cost, so a bound for the result holds for those rows.
        """
        free = self.free.problem.select_points(rows)
        weights = free.pairs.data.clip(-clip_threshold, clip_threshold)
        selected = OriginalCorrelationProblem(
            build_csr(weights, free.pairs.indices, free.pairs.indptr),
            min(max(free.default_weight, -clip_threshold), clip_threshold),
            0.0,
            0.0,
            self.constraints.select_rows(rows),
            self.relaxations,
            free.node_weights,
        )
        # A reproducible cache key, so that issuing a certificate repeats no check.
        selected.problem.cache_key = free.cache_key + float(clip_threshold).hex().encode()
        return selected

    def compute_objective(self, labels: Array) -> float:
        for step in self._steps:
            step.check_labels(labels)
        self.constraints.check_labels(labels)
        if not math.isfinite(cost := self.sample_problem.compute_cost(labels)):
            raise ValueError("The cost of the labels is too large for float64")
        return self.to_user_cost(cost)

    def compute_trivial_cost(self) -> float:
        return self.to_user_cost(self._trivial_cost)

    def to_user_cost(self, cost: float) -> float:
        """Multiply a cost of the unscaled weights by ``weight_unit``."""
        return cost

    def to_user_bound(self, bound: float, safety_factor: float) -> float:
        """Convert a bound for the computed weights into one for the exact similarities."""
        if self._is_exact:
            return bound
        factor = 1.0 - compute_roundoff_bound(2)
        return max((bound * factor - safety_factor * self.input_error) * factor - 5e-324, 0.0)

    def to_objective(self, cost: float) -> float:
        for step in reversed(self._steps):
            cost = step.postsolve_cost(cost)
        return self.to_user_cost(cost)

    def postsolve_bound(self, bound: float, safety_factor: float = 2.0) -> float:
        for step in reversed(self._steps):
            bound = step.postsolve_bound(bound)
        return self.to_user_bound(bound, safety_factor)

    def compute_component_errors(self, costs: Array, safety_factor: float) -> Array:
        """How much the error of the similarities can widen each component's absolute gap."""
        if not self._similarity_error:
            return np.zeros(len(costs))
        free, components = self.free.problem, self.component_of_sample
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

    def agrees_with_every_pair(self, labels: Array) -> bool:
        """Whether ``labels`` cost 0 and no weight is 0, so that any other partition costs more."""
        problem = self.sample_problem
        has_unstored_pairs = problem.pairs.nnz < problem.n_points * (problem.n_points - 1)
        if self.input_error or (has_unstored_pairs and not problem.default_weight):
            return False
        is_nonzero = problem.node_weights.all() and problem.pairs.data.all()
        return bool(is_nonzero) and problem.compute_cost(labels) == 0.0

    @property
    def has_duals(self) -> bool:
        """Whether the presolved weights are reduced, and so rank partitions differently."""
        return self.group_relaxation is not None and self.group_relaxation.has_duals

    def preserves_uniqueness(self) -> bool:
        return not self.has_duals  # the closed form allows for the problem's uncertainty
