"""The volume algorithm (Barahona and Anbil, 2000) for the Lagrangian dual on stored columns.

It is a subgradient method that steps along an average of the subgradients. The same average of the
chosen columns estimates the solution of the linear relaxation.
"""

from itertools import pairwise, starmap

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ..cost_model import PARALLEL_SPEEDUP, estimate_work
from .columns import Columns

_ROUND_ITERATIONS = 25

# The step shrinks after this many iterations without a better bound.
_MAX_FAILURES = 12

# With fewer entries, waking the threads takes longer than it saves.
_MIN_THREADED_ENTRIES = 400_000
_N_TASKS = 8

# The rows of a solver's vectors, and the entries of its scalars.
_CENTER, _TRIAL, _DIRECTION, _SUBGRADIENT, _SCALES, _CAPS = range(6)
_VALUE, _STEP_FACTOR, _MAX_AVERAGING, _N_FAILURES = range(4)


@jit_fastmath
def _compute_gains(
    indptr: Array, points: Array, costs: Array, columns: Array, duals: Array, gains: Array
) -> None:
    for j in range(len(columns)):
        total, start, stop = 0.0, indptr[columns[j]], indptr[columns[j] + 1]
        for p in range(np.uint64(start), np.uint64(stop)):
            total += max(duals[points[p]] - costs[p], 0.0)
        gains[j] = total


@jit_fastmath
def _select_largest(values: Array, rank: int) -> float:
    """Hoare's selection, from rank 0. It compiles in a fraction of the time of np.partition."""
    low, high = 0, len(values) - 1
    while low < high:
        pivot, i, j = values[rank], low, high
        while i <= j:
            while values[i] > pivot:
                i += 1
            while values[j] < pivot:
                j -= 1
            if i <= j:
                values[i], values[j] = values[j], values[i]
                i, j = i + 1, j - 1
        low, high = i if j < rank else low, j if rank < i else high
    return values[rank]


@jit_fastmath
def _take_step(
    indptr: Array, points: Array, costs: Array, columns: Array, gains: Array, n_opened: int, k: int,
    vectors: Array, scalars: Array, estimate: Array, upper_bound: float,
) -> None:  # fmt: skip
    """Given the ``gains`` at the trial duals, update the averages and set the next trial."""
    center, trial, direction = vectors[_CENTER], vectors[_TRIAL], vectors[_DIRECTION]
    subgradient, scales, caps = vectors[_SUBGRADIENT], vectors[_SCALES], vectors[_CAPS]
    n_free = min(k, len(columns)) - n_opened
    threshold = _select_largest(gains[n_opened:].copy(), n_free - 1) if n_free > 0 else np.inf
    value, n_ties = 0.0, n_free
    for j in range(n_opened, len(columns)):
        n_ties -= gains[j] > threshold
    for i in range(len(trial)):
        value += trial[i]
        subgradient[i] = 1.0
    for j in range(len(columns)):
        is_tie = j >= n_opened and gains[j] == threshold and n_ties > 0
        is_chosen = is_tie or j < n_opened or gains[j] > threshold
        n_ties -= is_tie
        if is_chosen:
            value -= gains[j]
            for p in range(np.uint64(indptr[columns[j]]), np.uint64(indptr[columns[j] + 1])):
                subgradient[points[p]] -= costs[p] < trial[points[p]]
        gains[j] = is_chosen
    gg, gv, vv = 0.0, 0.0, 0.0
    for i in range(len(trial)):
        scale = scales[i] * (center[i] < caps[i])
        gg += scale * subgradient[i] * subgradient[i]
        gv += scale * subgradient[i] * direction[i]
        vv += scale * direction[i] * direction[i]
    limit = scalars[_MAX_AVERAGING]
    weight = (
        min(max((vv - gv) / max(gg - 2.0 * gv + vv, 1e-300), 0.1 * limit), limit) if vv else 1.0
    )
    for j in range(len(columns)):
        estimate[j] += weight * (gains[j] - estimate[j])
    is_better = value > scalars[_VALUE]
    if is_better:
        scalars[_VALUE], scalars[_N_FAILURES] = value, 0
        scalars[_STEP_FACTOR] = min(scalars[_STEP_FACTOR] * (1.1 if gv >= 0.0 else 1.0), 2.0)
    elif scalars[_N_FAILURES] >= _MAX_FAILURES:
        scalars[_STEP_FACTOR], scalars[_N_FAILURES] = 0.66 * scalars[_STEP_FACTOR], 0
    else:
        scalars[_N_FAILURES] += 1
    norm = 0.0
    for i in range(len(trial)):
        center[i] = trial[i] if is_better else center[i]
        direction[i] += weight * (subgradient[i] - direction[i])
        norm += scales[i] * direction[i] ** 2 * ((center[i] < caps[i]) | (direction[i] < 0.0))
    step = scalars[_STEP_FACTOR] * max(upper_bound - scalars[_VALUE], 0.0) / max(norm, 1e-300)
    for i in range(len(trial)):
        trial[i] = min(max(center[i] + step * scales[i] * direction[i], 0.0), caps[i])


@jit_fastmath
def _run_iterations(
    indptr: Array, points: Array, costs: Array, columns: Array, gains: Array, n_opened: int, k: int,
    vectors: Array, scalars: Array, estimate: Array, upper_bound: float,
) -> None:  # fmt: skip
    for _ in range(_ROUND_ITERATIONS):
        _compute_gains(indptr, points, costs, columns, vectors[_TRIAL], gains)
        _take_step(
            indptr, points, costs, columns, gains, n_opened, k, vectors, scalars, estimate,
            upper_bound,
        )  # fmt: skip


class VolumeSolver:
    """Chooses k of ``columns``, of which the first ``n_opened`` are fixed. Duals are at most caps.

    A round iterates on the ``active`` columns, which have the largest gains, and then prices all.
    ``value`` is the best bound, for ``duals`` and their ``gains``.
    """

    def __init__(
        self,
        columns: Columns,
        n_opened: int,
        k: int,
        duals: Array,
        scales: Array,
        rng: np.random.Generator,
    ):
        self.columns, self._n_opened, self._k, self._rng = columns, n_opened, k, rng
        duals, zeros = np.minimum(duals, columns.caps), np.zeros(len(duals))
        self._vectors = np.array([duals, duals, zeros, zeros, scales, columns.caps])
        self._scalars = np.array([-np.inf, 0.1, 0.1, 0.0])
        self.value, self.estimate = -np.inf, np.zeros(len(columns.candidates))
        self._n_active, self._work = 0.06 * len(columns.candidates), 0.0
        self._price_columns()

    @property
    def has_short_steps(self) -> bool:
        """Until then, a lack of progress is no sign of convergence."""
        return bool(self._scalars[_STEP_FACTOR] < 0.02)

    @property
    def is_capped(self) -> Array:
        """The points whose cap keeps their dual from rising."""
        return (self.duals >= self._vectors[_CAPS]) & (self._vectors[_DIRECTION] > 0.05)

    def _add_gains_work(self, columns: Array, n_repeats: int) -> bool:
        """Count ``n_repeats`` passes over ``columns``, and return whether they use threads."""
        n_entries = self.columns.count_entries(columns)
        is_threaded = n_entries >= _MIN_THREADED_ENTRIES
        work = estimate_work(scalar_ops=0.8 * n_entries + 15 * len(columns))
        if is_threaded:
            work = work / PARALLEL_SPEEDUP + estimate_work(python_calls=50)
        self._work += n_repeats * work
        return is_threaded

    def _fill_gains(self, columns: Array, duals: Array, gains: Array, is_threaded: bool) -> None:
        n_tasks = _N_TASKS if is_threaded else 1
        edges = [len(columns) * index // n_tasks for index in range(n_tasks + 1)]
        map_in_threads(
            lambda part: _compute_gains(*self.columns.arrays, columns[part], duals, gains[part]),
            starmap(slice, pairwise(edges)),
        )

    def _price_columns(self) -> None:
        duals, columns = self._vectors[_CENTER], np.arange(len(self.estimate))
        gains = np.empty(len(columns))
        self._fill_gains(columns, duals, gains, self._add_gains_work(columns, 1))
        columns[self._n_opened :] = self._n_opened + np.argsort(-gains[self._n_opened :])
        self._scalars[_VALUE] = value = float(duals.sum() - gains[columns[: self._k]].sum())
        if not value <= self.value:
            self.value, self.duals, self.gains = value, duals.copy(), gains
        is_active = self.estimate > 1e-3
        # Neighbors have similar gains, so the largest alone would leave whole regions out.
        ranks = (np.arange(len(columns)) - self._k).clip(0)
        is_active[columns[ranks * self._rng.random(len(ranks)) <= self._n_active]] = True
        self.active = np.flatnonzero(is_active)

    def run_round(self, upper_bound: float) -> float:
        """Returns the work."""
        active, start_value = self.active, self._scalars[_VALUE]
        gains, estimate = np.empty(len(active)), self.estimate[active]
        arguments = (
            *self.columns.arrays, active, gains, self._n_opened, self._k, self._vectors,
            self._scalars, estimate, upper_bound,
        )  # fmt: skip
        if self._add_gains_work(active, _ROUND_ITERATIONS):
            for _ in range(_ROUND_ITERATIONS):
                self._fill_gains(active, self._vectors[_TRIAL], gains, True)
                _take_step(*arguments)
        else:
            _run_iterations(*arguments)
        self.estimate[:] = 0.0
        self.estimate[active], active_value = estimate, self._scalars[_VALUE]
        self._scalars[_MAX_AVERAGING] = max(0.9 * self._scalars[_MAX_AVERAGING], 0.04)
        self._price_columns()
        # The active set shrinks until the duals start to exploit the columns that it omits.
        loss, gain = active_value - self._scalars[_VALUE], active_value - start_value
        self._n_active *= 2.0 if loss > 0.3 * gain + 1e-12 * upper_bound else 0.6
        self._n_active = min(self._n_active + 3.0, len(self.estimate))
        n_operations = 10 * _ROUND_ITERATIONS * len(self.duals) + 30 * len(self.estimate)
        work = self._work + estimate_work(python_calls=100, scalar_ops=n_operations)
        self._work = 0.0
        return work
