"""Column generation for the set-partitioning LP (Mehrotra and Trick, 1998), with HiGHS.

A column is a cluster S, with inner weight w(S) and reduced cost y(S) - w(S). The master is
solved in its dual form: minimize sum(y) subject to y(S) >= w(S) for each column in the pool. Tabu
search prices new columns. Lower bounds on the duals y stabilize them, and move only once pricing
fails: the box-step method of Marsten, Hogan and Blankenship (1975).
"""

from concurrent.futures import ThreadPoolExecutor

import highspy
import numpy as np

from ...._utils.jit import jit_fastmath
from ...._utils.typing import Array
from ...cost_model import estimate_work
from ...progress import Progress, WorkGenerator

# The width of the box, in mean duals. Without the box, corr60-1 takes 2.4 times the work.
_BOX_WIDTH = 0.15

# A column is removed after _MAX_AGE solves with slack, to keep the LP small. While the objective
# is constant the limit is _MAX_DEGENERATE_AGE, or the duals would cycle among removed columns.
_MAX_AGE, _MAX_DEGENERATE_AGE = 8, 100

# Rounding error could keep the pool changing on badly scaled weights.
_MAX_SOLVES = 2000

# A reduced cost or a primal value counts as nonzero from here, above HiGHS's tolerance of 1e-7.
_TOLERANCE = 1e-6

# Tabu steps of successive pricing attempts. The longest only confirms that the LP is optimal.
_PRICING_STEPS = (8, 40, 200)


@jit_fastmath
def _run_tabu_pricing(
    weights: Array, duals: Array, columns: Array, min_sizes: Array, tenures: Array
) -> None:
    """Replace each row of ``columns``, (n_starts, n_points), by the best that tabu search visits.

    A step flips one point, and is tabu for ``tenures``, (n_starts, n_steps). Negative steps load
    the start. No point leaves a column that has at most ``min_sizes``, (n_starts,), points.
    """
    n_points = len(duals)
    marginals, signs = np.empty(n_points, dtype=np.float32), np.empty(n_points, dtype=np.float32)
    tabu_until = np.empty(n_points, dtype=np.int64)
    for s in range(len(columns)):
        value, best_value, n_members = 0.0, -1e30, 0
        for i in range(n_points):
            marginals[i], signs[i], tabu_until[i] = -duals[i], 1.0, 0
        for step in range(-n_points, tenures.shape[1]):
            point, best_gain = step + n_points, np.float32(-1e30)
            if step < 0 and not columns[s, point]:
                continue
            for i in range(n_points if step >= 0 else 0):
                if marginals[i] * signs[i] > best_gain and tabu_until[i] <= step:
                    point, best_gain = i, marginals[i] * signs[i]
            if point >= n_points:
                continue
            sign = signs[point]
            value += sign * marginals[point]
            n_members, signs[point] = n_members + int(sign), -sign
            for i in range(n_points):
                marginals[i] += sign * weights[point, i]
            # Nearly empty columns have a reduced cost near 0, and would trap the search.
            tabu_until[point] = max(step + tenures[s, max(step, 0)], 0)
            for i in range(n_points if n_members <= min_sizes[s] else 0):
                tabu_until[i] = max(tabu_until[i], step + 2) if signs[i] < 0.0 else tabu_until[i]
            if step >= 0 and value > best_value + _TOLERANCE:
                best_value = value
                for i in range(n_points):
                    columns[s, i] = signs[i] < 0.0


def _run_isolated(lp: highspy.Highs) -> highspy.HighsStatus:
    """Run HiGHS in a new thread.

    The first solve in a thread creates that thread's scheduler, and a later solve with another
    value of the option ``threads`` fails. So the caller's thread must not share a scheduler.
    """
    with ThreadPoolExecutor(1) as executor:
        status = executor.submit(lp.run)
        # On Windows, a thread that exits with its scheduler can deadlock.
        executor.submit(highspy.Highs.resetThreadScheduler, False)
        return status.result()


class RestrictedMasterLP:
    """Boolean ``columns``, (n_columns, n_points), their ``primal_values``, and the ``duals``.

    ``weights``, (n_points, n_points), is in units of the mean dual.
    """

    def __init__(self, weights: Array, duals: Array, columns: Array, rng: np.random.Generator):
        self._weights, self.duals, self._rng = weights, duals, rng
        n_points = len(weights)
        self._weights32 = weights.astype(np.float32)
        self._lower_bounds = np.maximum(self.duals - _BOX_WIDTH, 0.0)
        self._lp = highspy.Highs()
        self._lp.silent()
        for option, value in (("presolve", "off"), ("simplex_scale_strategy", 0), ("threads", 1)):
            self._lp.setOptionValue(option, value)
        self._lp.addVars(n_points, self._lower_bounds, np.full(n_points, np.inf))
        self._lp.changeColsCost(n_points, np.arange(n_points), np.ones(n_points))
        self.columns, self.primal_values, self._ages = columns[:0], np.empty(0), np.empty(0)
        self.add_columns(columns)

    def _compute_column_weights(self, columns: Array) -> Array:
        return 0.5 * ((columns @ self._weights) * columns).sum(axis=1)

    def add_columns(self, columns: Array) -> None:
        packed = np.packbits(columns, axis=1)
        columns = columns[np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1]]
        rows, members = np.nonzero(columns)
        starts, n_new = np.searchsorted(rows, np.arange(len(columns))), len(columns)
        row_bounds = self._compute_column_weights(columns), np.full(n_new, np.inf)
        self._lp.addRows(n_new, *row_bounds, len(rows), starts, members, np.ones(len(rows)))
        self.columns = np.vstack([self.columns, columns])
        self.primal_values = np.r_[self.primal_values, np.zeros(n_new)]
        self._ages = np.r_[self._ages, np.zeros(n_new)]

    def _solve_lp(self) -> tuple[bool, float] | None:
        """Return whether a positive lower bound is active, and the work. None if HiGHS fails."""
        status = _run_isolated(self._lp)
        solution, n_pivots = self._lp.getSolution(), self._lp.getInfo().simplex_iteration_count
        is_valid = solution.value_valid and solution.dual_valid
        if status == highspy.HighsStatus.kError or not is_valid:
            return None
        previous_sum, self.duals = self.duals.sum(), np.nan_to_num(solution.col_value).clip(0.0)
        is_degenerate = abs(self.duals.sum() - previous_sum) < _TOLERANCE
        self.primal_values = np.nan_to_num(solution.row_dual).clip(0.0)
        is_box_active = (np.array(solution.col_dual) * self._lower_bounds > 1e-7).any()
        n_nonzeros = int(self.columns.sum())
        n_operations = 60 * n_nonzeros + max(n_pivots, 0) * (10_000 + 4 * n_nonzeros)
        work = estimate_work(python_calls=300, scalar_ops=n_operations)
        is_slack = (
            np.array(solution.row_value) > self._compute_column_weights(self.columns) + _TOLERANCE
        )
        self._ages = (self._ages + 1.0) * is_slack
        max_age = _MAX_DEGENERATE_AGE if is_degenerate else _MAX_AGE
        if len(expired := np.flatnonzero(self._ages > max_age)):
            self._lp.deleteRows(len(expired), expired)
            self.columns, self.primal_values, self._ages = (
                np.delete(a, expired, axis=0)
                for a in (self.columns, self.primal_values, self._ages)
            )
        return bool(is_box_active), work

    def _price_columns(self, n_steps: int) -> tuple[Array, float]:
        """Columns of negative reduced cost, from perturbed basic ones and singletons; the work."""
        n_points, rng = len(self.duals), self._rng
        columns = np.vstack(
            [self.columns[self.primal_values > _TOLERANCE], np.eye(n_points, dtype=bool)]
        )
        columns &= rng.random(columns.shape) < rng.uniform(0.5, 1.5, (len(columns), 1))
        is_empty = ~columns.any(axis=1)
        columns[np.arange(len(columns)), rng.integers(n_points, size=len(columns))] |= is_empty
        max_size = int(self.columns.sum(axis=1).max(initial=2))
        min_sizes = rng.integers(1, max_size + 1, size=len(columns))
        tenures = rng.integers(2, 6 + n_points // 10, size=(len(columns), n_steps + max_size))
        _run_tabu_pricing(
            self._weights32, self.duals.astype(np.float32), columns, min_sizes, tenures
        )
        work = estimate_work(python_calls=150, scalar_ops=tenures.size * (20 + 1.5 * n_points))
        reduced_costs = columns @ self.duals - self._compute_column_weights(columns)
        return columns[reduced_costs < -_TOLERANCE], work

    def generate_columns(self) -> WorkGenerator[None]:
        """Solve and price until pricing finds no column. If HiGHS fails, the last duals remain."""
        n_points = len(self.duals)
        for _ in range(_MAX_SOLVES):
            if (result := self._solve_lp()) is None:
                return
            is_box_active, work = result
            yield Progress(work)
            for n_steps in _PRICING_STEPS[:-1] if is_box_active else _PRICING_STEPS:
                columns, work = self._price_columns(n_steps)
                yield Progress(work)
                if len(columns):
                    self.add_columns(columns)
                    break
            else:
                if not is_box_active:
                    return
                self._lower_bounds = np.minimum(
                    self._lower_bounds, np.maximum(self.duals - _BOX_WIDTH, 0.0)
                )
                upper_bounds = np.full(n_points, np.inf)
                self._lp.changeColsBounds(
                    n_points, np.arange(n_points), self._lower_bounds, upper_bounds
                )
