"""The dual certificate of Mathieu and Schudy.

For a clustering, let d_i be the weight from i into its own cluster and u_ib minus its weight into
another. With M_ij = u_ib u_ja / rho_ab between clusters, where rho_ab sums u_ib over cluster a,
S = Diag d - W - M annihilates the cluster indicators. Any other partition A then costs
(<S, A> + <M, A>) / 2 more: at least mu / 2 if it splits a cluster, with mu the least of the other
eigenvalues of S, and at least some rho_ab if it only merges clusters.
"""

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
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

# Chunks of rows are _CHUNK_DIVISOR times as small as the default, so that they stay in the cache.
_CHUNK_DIVISOR = 128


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
        # W and S are symmetric, so a product with ``indicators`` sums their rows by cluster.
        indicators = sparse.csc_array((np.ones(n_points), labels, np.arange(n_points + 1)))
        matrix = problem.to_dense()
        chunks = list(iter_row_chunks(n_points, _CHUNK_DIVISOR * n_points))
        weight_norm, sums = compute_norm_upper_bound(matrix), (indicators @ matrix).T
        diagonal, u = sums[np.arange(n_points), labels], np.maximum(-sums, 0.0)
        u[np.arange(n_points), labels] = 0.0
        totals = np.zeros((len(counts), len(counts)))
        np.add.at(totals, labels, u)
        rho = np.minimum(totals, totals.T)
        inverse_rho = np.where(rho > 1e-100, 1.0 / np.maximum(totals, totals.T), 0.0)
        for rows in chunks:  # the order of the products makes S exactly symmetric
            products = u[rows].take(labels, axis=1) * u.T[labels[rows]]
            matrix[rows] = -matrix[rows] - products * inverse_rho[labels[rows]].take(labels, axis=1)
        np.fill_diagonal(matrix, diagonal)

        # As computed, S only nearly annihilates the indicators. The residual changes the
        # difference of two costs by at most 2 n times its norm.
        norm = compute_norm_upper_bound(matrix)
        entry_error = compute_roundoff_bound(8) * (norm + weight_norm)
        sums = (indicators @ matrix).T
        residual_norm = (
            compute_norm_upper_bound(sums / np.sqrt(counts))
            + compute_roundoff_bound(2 * n_points + 4) * norm
            + entry_error
        )
        error_bound = checker.safety_factor * (2.0 * n_points * residual_norm + UNDERFLOW)
        margin = error_bound + checker.safety_factor * 2.0 * problem.uncertainty

        shift = norm + 8.0 * margin  # takes the indicators out of the null space
        for rows in chunks:
            matrix[rows] += (labels[rows, None] == labels) * (shift / counts[labels])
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
