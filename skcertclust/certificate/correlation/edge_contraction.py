"""Edge contraction: merges points that share a cluster in some optimum, such as twins.

Where a partition separates u and v, either can move to the other's cluster. For any t in [0, 1],
the better of the two moves raises the objective by at most

    sum over the other points h of |(1 - t) W_uh - t W_vh|  -  W_uv,

so merging the two raises the optimum by no more than that.
"""

import math

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    check_condition,
    check_float_array,
    check_index_array,
    check_limit,
    check_type,
)
from ..proof import Proof

# The check allocates one matrix of shape (n_points, n_points).
MAX_POINTS = 12_000


@jit_strict
def compute_contraction_loss(
    weights: Array, errors: Array, u: int, v: int, t: float, limit: float
) -> float:
    """Bound the increase of the optimum from contracting (u, v). Stops early above ``limit``."""
    loss = errors[u] + errors[v] - weights[u, v]
    for h in range(len(weights)):
        if h != u and h != v:
            loss += abs((1.0 - t) * weights[u, h] - t * weights[v, h])
            if loss > limit:
                break
    return max(loss, 0.0)


@jit_strict
def contract_edge(weights: Array, errors: Array, u: int, v: int) -> None:
    """Add v to u, and leave v with no weight."""
    errors[u] += errors[v]
    for h in range(len(weights)):
        weights[u, h] = weights[h, u] = weights[u, h] + weights[v, h]
        weights[v, h] = weights[h, v] = 0.0
    weights[u, u] = 0.0


def compute_weights_and_errors(
    problem: CorrelationProblem, safety_factor: float
) -> tuple[Array, Array]:
    """Return the weights (n_points, n_points) and each point's error term (n_points,)."""
    weights = problem.to_dense()
    error = safety_factor * compute_roundoff_bound(4 * problem.n_points + 16)
    return weights, error * np.abs(weights).sum(axis=1)


def compute_contracted_groups(n_points: int, edges: Array) -> Array:
    """Return each point's index (n_points,) after contracting ``edges`` (n_edges, 2)."""
    groups = np.arange(n_points)
    for u, v in edges[::-1]:
        groups[v] = groups[u]
    return np.unique(groups, return_inverse=True)[1]


class EdgeContractionProof(Proof):
    """``edges`` (n_edges, 2), each (u, v) merging v into u, in order, with t in ``coefficients``.

    ``subproof`` is for the contracted problem.
    """

    edges: Array
    coefficients: Array
    subproof: Proof

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> float:
        n_points = check_type(problem, CorrelationProblem, "problem").n_points
        check_limit(n_points, MAX_POINTS, "n_points")
        edges = check_index_array(self.edges, (None, 2), n_points, "edges")
        coefficients = check_float_array(self.coefficients, (len(edges),), "coefficients")
        work = work_units.CONTRACTION_ENTRY * n_points**2 + work_units.CONTRACTION_EDGE * len(edges)
        checker.add_work(work + work_units.CONTRACTION_COPIES * problem.estimate_copy_work())
        weights, errors = compute_weights_and_errors(problem, checker.safety_factor)
        losses, is_removed = [], np.zeros(n_points, dtype=bool)
        for (u, v), t in zip(edges.tolist(), coefficients.clip(0.0, 1.0).tolist()):
            check_condition(
                u != v and not (is_removed[u] or is_removed[v]),
                f"edge ({u}, {v}) must join two distinct points that no contraction has removed",
            )
            losses.append(compute_contraction_loss(weights, errors, u, v, t, math.inf))
            contract_edge(weights, errors, u, v)
            is_removed[v] = True
        merged, postsolve = problem.contract_groups(compute_contracted_groups(n_points, edges))
        bound = postsolve(checker.check_proof(self.subproof, merged).bound)
        error = compute_roundoff_bound(2)
        return (bound - math.fsum(losses) * (1.0 + error)) * (1.0 - error)
