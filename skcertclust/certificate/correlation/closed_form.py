"""The dual certificate of Mathieu and Schudy.

For a clustering, let d_i be the weight from i into its own cluster and u_ib minus its weight into
another. With M_ij = u_ib u_ja / rho_ab between clusters, where rho_ab sums u_ib over cluster a,
S = Diag d - W - M annihilates the cluster indicators. Any other partition A then costs
(<S, A> + <M, A>) / 2 more: at least mu / 2 if it splits a cluster, with mu the least of the other
eigenvalues of S, and at least some rho_ab if it only merges clusters.
"""

import numpy as np

from ..._utils.jit import jit_strict
from ..._utils.typing import Array
from ...problems.correlation.problem import CorrelationProblem
from ...problems.error_bounds import UNDERFLOW, compute_roundoff_bound
from .. import work_units
from ..checker import Checker
from ..eigenvalue_bounds import compute_norm_upper_bound, is_positive_definite
from ..field_validation import check_condition, check_index_array, check_limit, check_type
from ..proof import CheckResult, Proof

# The check allocates one matrix of shape (n_points, n_points).
MAX_POINTS = 20_000


@jit_strict
def _sum_by_cluster(matrix: Array, labels: Array, sums: Array) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            sums[i, labels[j]] += matrix[i, j]


@jit_strict
def _build_dual_slack(
    weights: Array, labels: Array, u: Array, inverse_rho: Array, diagonal: Array
) -> None:
    """Overwrite W (n_points, n_points) with S, given ``u`` (n_points, n_clusters).

    The order of the products makes S exactly symmetric.
    """
    for i in range(len(weights)):
        a = labels[i]
        for j in range(len(weights)):
            b = labels[j]
            weights[i, j] = -weights[i, j] - (u[i, b] * u[j, a]) * inverse_rho[a, b]
        weights[i, i] = diagonal[i]


@jit_strict
def _add_projector(matrix: Array, labels: Array, scales: Array) -> None:
    for i in range(len(matrix)):
        for j in range(len(matrix)):
            matrix[i, j] += scales[labels[i]] * (labels[i] == labels[j])


class CorrelationClosedFormProof(Proof):
    """The labels (n_points,), which determine the dual solution."""

    method = "closed-form"

    labels: Array

    def compute_lower_bound(self, problem: CorrelationProblem, checker: Checker) -> CheckResult:
        n_points = check_type(problem, CorrelationProblem, "problem").n_points
        check_limit(n_points, MAX_POINTS, "n_points")
        labels = check_index_array(self.labels, (n_points,), n_points, "proof.labels")
        counts = np.bincount(labels)
        check_condition(counts.all(), f"cluster {counts.argmin()} of proof.labels is empty")
        checker.add_work(work_units.CORRELATION_CLOSED_FORM_ENTRY * n_points**2)
        matrix, sums = problem.to_dense(), np.zeros((n_points, len(counts)))
        weight_norm = compute_norm_upper_bound(matrix)
        _sum_by_cluster(matrix, labels, sums)
        diagonal, u = sums[np.arange(n_points), labels], np.maximum(-sums, 0.0)
        u[np.arange(n_points), labels] = 0.0
        totals = np.zeros((len(counts), len(counts)))
        np.add.at(totals, labels, u)
        rho = np.minimum(totals, totals.T)
        inverse_rho = np.where(rho > 1e-100, 1.0 / np.maximum(totals, totals.T), 0.0)
        _build_dual_slack(matrix, labels, u, inverse_rho, diagonal)

        # As computed, S only nearly annihilates the indicators. The residual changes the
        # difference of two costs by at most 2 n times its norm.
        norm = compute_norm_upper_bound(matrix)
        entry_error = compute_roundoff_bound(8) * (norm + weight_norm)
        sums[:] = 0.0
        _sum_by_cluster(matrix, labels, sums)
        residual_norm = (
            compute_norm_upper_bound(sums / np.sqrt(counts))
            + compute_roundoff_bound(2 * n_points + 4) * norm
            + entry_error
        )
        error_bound = checker.safety_factor * (2.0 * n_points * residual_norm + UNDERFLOW)
        margin = error_bound + checker.safety_factor * 2.0 * problem.uncertainty

        shift = norm + 8.0 * margin  # takes the indicators out of the null space
        _add_projector(matrix, labels, shift / counts)
        error = (
            3.0 * margin + entry_error + compute_roundoff_bound(4) * (norm + shift * len(counts))
        )
        if not is_positive_definite(matrix, error, checker):
            return CheckResult(0.0)
        cost_error = checker.safety_factor * compute_roundoff_bound(2 * n_points + 8)
        cost = problem.compute_cost(labels) * (1.0 - cost_error)
        np.fill_diagonal(rho, np.inf)
        if rho.min() * (1.0 - compute_roundoff_bound(4 * n_points)) > max(margin, 1e-100):
            return CheckResult(cost, unique_optimum=labels)
        return CheckResult(cost - error_bound)
