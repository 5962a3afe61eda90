"""Cycle packing (``method="cycles"``): dual ascent on the LP of cycle and star inequalities.

The LP's dual packs cuts within the edges' absolute weights, as in Lange, Karrenbauer and Andres
(2018). Here the proximal point method (Rockafellar, 1976) solves it: each step runs coordinate
ascent on the multipliers, and separation adds cuts between steps.
"""

from collections.abc import Callable

import numpy as np

from ..._utils.labels import downcast_integers
from ..._utils.typing import Array
from ...certificate.correlation.cycle_packing import MAX_EDGES, CyclePackingProof
from ...problems.correlation.problem import CorrelationProblem
from ..convergence import StallDetector
from ..cost_model import estimate_work
from ..progress import Progress, ProgressIterator, count_work
from ..state import SolverState
from .cycle_separation import (
    N_CUTS,
    N_IMPLICIT_EDGES,
    N_NONZEROS,
    N_POINTS,
    CutPool,
    EdgeVariables,
    insert_keys,
    separate_cycles,
    separate_stars,
    update_multipliers,
)

# The proximal step size: the value of an edge that is in no cut falls by this much in each step.
_STEP = 0.5

# Separation takes most of the work. More steps or passes between its rounds gain little.
_STEPS_PER_ROUND, _PASSES_PER_STEP = 4, 3

# The entries that one cycle search may read. Violated cycles get rarer, so it grows by round.
_MIN_SEARCH_LIMIT, _SEARCH_LIMIT_INCREMENT, _MAX_SEARCH_LIMIT = 2000, 500, 52_000

# The initial limit is at least this multiple of the mean neighbor degree, or a hub exhausts it.
_MIN_SEARCH_ROWS = 25

# Stars need negative edges among a point's neighbors, which a sparser graph rarely has.
_MIN_STAR_DENSITY = 0.1

# Separation yields after this many operations, so that the budget is checked.
_OPERATIONS_PER_SLICE = 5e6

# Beyond this many stored entries, the edges' arrays no longer fit in the cache.
_CACHED_ENTRIES = 150_000

# _MAX_NONZEROS is well within the checker's limit. The spare capacities suffice for one round.
_MAX_NONZEROS, _SPARE_NONZEROS, _SPARE_IMPLICIT_EDGES = MAX_EDGES // 8, 20_000, 2000

# After _MIN_ROUNDS, stop once the second half of the rounds closed under _MIN_GAIN of the gap.
_MIN_ROUNDS, _MIN_GAIN = 30, 0.02

# A proof is checked once the gap is under _GAP_RATIO_PER_CHECK times the last checked gap, and the
# work since that check exceeds _WORK_PER_CHECK times the work of a check.
_GAP_RATIO_PER_CHECK, _WORK_PER_CHECK = 0.97, 8.0


def _allocate_pool(capacity: int) -> CutPool:
    max_cuts = capacity // 3 + 1
    return CutPool(
        counts=np.zeros(4, dtype=np.int64),
        multipliers=np.empty(max_cuts),
        rhs=np.empty(max_cuts),
        n_points=np.empty(max_cuts, dtype=np.int16),
        is_star=np.empty(max_cuts, dtype=np.int8),
        indptr=np.zeros(max_cuts + 1, dtype=np.int64),
        edge_indices=np.empty(capacity, dtype=np.int32),
        points=np.empty(capacity, dtype=np.int32),
    )


class CyclePackingSolver:
    """The edge values start at the incumbent's disagreements, which are close to the LP optimum."""

    def __init__(self, state: SolverState[CorrelationProblem]):
        self.state, problem = state, state.problem
        matrix = problem.pairs
        rows = np.repeat(np.arange(problem.n_points), np.diff(matrix.indptr))
        self._entries = upper = np.flatnonzero(rows < matrix.indices)
        self._endpoints = i, j = rows[upper], matrix.indices[upper].astype(np.int64)
        edge_of_entry = np.empty(matrix.nnz, dtype=np.int32)
        edge_of_entry[upper] = edge_of_entry[problem.find_entries(j, i)] = np.arange(len(upper))
        self._signs = np.sign(matrix.data[upper])
        values = np.r_[self._find_disagreements() - _STEP, 0.0]
        step_sizes = np.r_[_STEP / np.maximum(np.abs(matrix.data[upper]), 1e-200), 1.0]
        keys = np.full(1, -1)
        self.edges = EdgeVariables(*problem.arrays, edge_of_entry, keys, values, step_sizes)
        self.pool = _allocate_pool(0)
        self._rebuild_pool()

    def _find_disagreements(self) -> Array:
        """An (n_stored_edges,) mask of the edges that the incumbent disagrees with."""
        labels, (i, j) = self.state.incumbent, self._endpoints
        return np.where(labels[i] == labels[j], self._signs < 0, self._signs > 0)

    def _rebuild_pool(self) -> None:
        """Drop the cuts whose multiplier is 0, and leave capacity for as many again as remain."""
        old, n_stored = self.pool, len(self._entries)
        n_cuts, n_nonzeros, n_points, n_implicit = old.counts
        is_active, row_sizes = old.multipliers[:n_cuts] > 0.0, np.diff(old.indptr[: n_cuts + 1])
        indices = old.edge_indices[:n_nonzeros][np.repeat(is_active, row_sizes)]
        points = old.points[:n_points][np.repeat(is_active, old.n_points[:n_cuts])]
        capacity = min(2 * len(indices) + 3 * n_stored, _MAX_NONZEROS) + _SPARE_NONZEROS
        self.pool = pool = _allocate_pool(capacity)
        n_active = np.count_nonzero(is_active)
        for name in ("multipliers", "rhs", "n_points", "is_star"):
            getattr(pool, name)[:n_active] = getattr(old, name)[:n_cuts][is_active]
        pool.indptr[1 : n_active + 1] = np.cumsum(row_sizes[is_active])
        pool.points[: len(points)] = points
        pool.counts[:] = n_active, len(indices), len(points), n_implicit
        is_table_full = 4 * (n_implicit + _SPARE_IMPLICIT_EDGES) > len(self.edges.keys)
        if self.edges.default_weight < 0.0 and is_table_full:
            indices = self._rebuild_hash_table(np.unique(indices[indices >= n_stored]))[indices]
        pool.edge_indices[: len(indices)] = indices

    def _rebuild_hash_table(self, used: Array) -> Array:
        """Keep only the implicit edges ``used``. Returns each edge's new index, (n_edges,)."""
        edges, n_stored = self.edges, len(self._entries)
        min_slots = 8 * (len(used) + _SPARE_IMPLICIT_EDGES) + 2 * min(n_stored, 2**21)
        keys = np.full(1 << min_slots.bit_length(), -1)
        index_map = np.arange(len(edges.values), dtype=np.int32)
        index_map[used] = moved = n_stored + insert_keys(keys, edges.keys[used - n_stored])
        values = np.r_[edges.values[:n_stored], np.ones(len(keys))]
        step_sizes = np.r_[edges.step_sizes[:n_stored], np.ones(len(keys))]
        values[moved], step_sizes[moved] = edges.values[used], edges.step_sizes[used]
        self.edges = edges._replace(keys=keys, values=values, step_sizes=step_sizes)
        self.pool.counts[N_IMPLICIT_EDGES] = len(used)
        return index_map

    def _run_separator(self, separator: Callable, seeds: Array, *args: int) -> ProgressIterator:
        """Process ``seeds`` in slices, until all are done or the pool is full."""
        problem = self.state.problem
        miss_rate = 0.5 * min(problem.pairs.nnz / _CACHED_ENTRIES, 1.0)
        while len(seeds):
            n_done, n_operations = separator(
                self.edges, self.pool, seeds, _STEP, _OPERATIONS_PER_SLICE, *args
            )
            work = estimate_work(
                python_calls=10,
                array_elements=10 * problem.n_points,
                scalar_ops=4.5 * n_operations,
                cache_misses=miss_rate * n_operations,
            )
            yield Progress(work)
            if not n_done:
                return
            seeds = seeds[n_done:]

    def separate_cuts(self, search_limit: int) -> ProgressIterator:
        """Add violated cuts. Every cycle contains a disagreement, so those are the seeds."""
        rng, problem, (i, j) = self.state.rng, self.state.problem, self._endpoints
        order = rng.permutation(np.flatnonzero(self._find_disagreements()))
        if self._signs.min() < 0:
            seeds = np.c_[i[order], j[order], self._entries[order]]
            yield from self._run_separator(separate_cycles, seeds, search_limit)
        if (
            problem.default_weight < 0.0
            or problem.pairs.nnz > _MIN_STAR_DENSITY * problem.n_points**2
        ):
            n_trials = np.minimum(1 + np.diff(problem.pairs.indptr) // 4, 16)
            centers = rng.permutation(np.repeat(np.arange(problem.n_points), n_trials))
            seeds = np.c_[centers, rng.integers(2**30, size=len(centers))]
            yield from self._run_separator(separate_stars, seeds)

    def run_proximal_step(self) -> tuple[float, float]:
        """Update the multipliers, then the proximal center. Returns the dual bound and the work."""
        edges, pool = self.edges, self.pool
        n_cuts, n_nonzeros = pool.counts[N_CUTS], pool.counts[N_NONZEROS]
        for _ in range(_PASSES_PER_STEP):
            update_multipliers(edges, pool, 0, n_cuts)
        multipliers, n_edges = pool.multipliers[:n_cuts], len(edges.values)
        repeated = np.repeat(multipliers, np.diff(pool.indptr[: n_cuts + 1]))
        usage = np.bincount(pool.edge_indices[:n_nonzeros], repeated, n_edges)
        change = usage * edges.step_sizes - _STEP
        edges.values[:] = edges.values.clip(0.0, 1.0) + change
        overuse = (np.maximum(change, 0.0) / edges.step_sizes).sum()
        bound = float(multipliers @ pool.rhs[:n_cuts] - overuse)
        self._rebuild_pool()
        return bound, estimate_work(
            python_calls=100,
            array_elements=12 * n_nonzeros + 10 * n_edges,
            scalar_ops=4 * _PASSES_PER_STEP * n_nonzeros,
        )

    def build_proof(self) -> CyclePackingProof:
        pool, n_cuts = self.pool, self.pool.counts[N_CUTS]
        points = downcast_integers(pool.points[: pool.counts[N_POINTS]])
        return CyclePackingProof(
            points, pool.n_points[:n_cuts], pool.is_star[:n_cuts], pool.multipliers[:n_cuts]
        )


def run_cycle_packing(state: SolverState[CorrelationProblem]) -> ProgressIterator:
    """Alternate separation and proximal steps, until the bound stalls."""
    if not state.problem.pairs.nnz:
        return
    solver = CyclePackingSolver(state)
    yield Progress(8.0 * state.problem.estimate_copy_work())
    detector = StallDetector(_MIN_ROUNDS, _MIN_GAIN)
    checked_bound = unchecked_work = 0.0
    degrees = np.diff(state.problem.pairs.indptr).astype(np.int64)
    degrees = degrees[8 * degrees < len(degrees)]  # in denser rows, searches meet early
    neighbor_degree = int(degrees @ degrees) // max(int(degrees.sum()), 1)
    initial_limit = max(_MIN_SEARCH_LIMIT, _MIN_SEARCH_ROWS * neighbor_degree)
    while True:
        limit = initial_limit + _SEARCH_LIMIT_INCREMENT * detector.n_rounds
        _, work = yield from count_work(solver.separate_cuts(min(limit, _MAX_SEARCH_LIMIT)))
        unchecked_work += work
        for _ in range(_STEPS_PER_ROUND):
            bound, work = solver.run_proximal_step()
            unchecked_work += work
            yield Progress(work)
        detector.add_estimate(max(bound, 0.0))
        gap = state.compute_integral_cutoff() - detector.best_estimate
        has_stalled = detector.has_stalled(gap)
        check_work = estimate_work(sorted_elements=solver.pool.counts[N_NONZEROS])
        is_due = unchecked_work > _WORK_PER_CHECK * check_work
        checked_gap = state.primal_bound - checked_bound
        has_improved = state.primal_bound - bound < _GAP_RATIO_PER_CHECK * checked_gap
        if bound > checked_bound and ((is_due and has_improved) or has_stalled or gap < 0.0):
            yield state.update_dual_bound(solver.build_proof())
            checked_bound, unchecked_work = bound, 0.0
        if has_stalled:
            return
