"""The relaxation without cuts, by Clarabel's interior-point method through cvxpy.

It is slow, and independent of our own solver.
"""

import time
from typing import Any

import numpy as np

from ..._utils.typing import Array
from ..._utils.warning_filters import ignore_warning
from ..cost_model import estimate_work
from ..progress import Progress, ProgressIterator, count_work, run_to_completion
from .relaxation import SDPRelaxation

# Clarabel's memory grows with the fourth power of the size, and is near 2 GB at 100 points.
MAX_POINTS = 120

_ROUNDING_WORK = 0.01


def solve_with_cvxpy(relaxation: SDPRelaxation, deadline: float) -> ProgressIterator:
    import cvxpy

    n_points, unit = len(relaxation.scale), relaxation.step_size
    Z = cvxpy.Variable((n_points, n_points), PSD=True)
    constraints = [Z[np.triu_indices(n_points, 1)] >= 0, *relaxation.build_spectral_constraints(Z)]
    pool_constraints = [pool.build_cvxpy_constraints(Z) for pool in relaxation.pools]
    constraints += [each for group in pool_constraints for each in group]
    objective = cvxpy.sum(cvxpy.multiply(relaxation.objective_matrix / unit, Z))
    with ignore_warning("Solution may be inaccurate"):  # the checker decides
        try:
            cvxpy.Problem(cvxpy.Maximize(objective), constraints).solve(
                cvxpy.CLARABEL,
                time_limit=max(deadline - time.perf_counter(), 1e-3),
                accept_unknown=True,
            )
        except cvxpy.SolverError:
            return
    if constraints[0].dual_value is None or Z.value is None or not np.isfinite(Z.value).all():
        return

    def read_duals(group: list[Any]) -> list[Array]:
        return [np.nan_to_num(np.atleast_1d(each.dual_value)) * unit for each in group]

    for pool, group in zip(relaxation.pools, pool_constraints):
        pool.set_cvxpy_duals(read_duals(group))
    pair_duals, diagonal = read_duals(constraints[:2])
    no_cuts = np.empty((0, 3), dtype=np.int8), np.empty(0)
    # Each entry above the diagonal stands for two of the symmetric multiplier.
    proof = relaxation.build_proof(pair_duals / 2.0, *no_cuts, diagonal, 1.0)
    relaxation.state.update_dual_bound(proof)
    values, vectors = np.linalg.eigh(np.asarray(Z.value))
    rounding = relaxation.round_solution(vectors * np.sqrt(values.clip(0.0)), _ROUNDING_WORK)
    _, work = run_to_completion(count_work(rounding))
    yield Progress(work + estimate_work(float64_flops=3.0 * n_points**6))
