"""Triangle cuts: heuristic separation, projection by Hildreth's method (1957), and multipliers.

With A_ij = Z_ij / (s_i s_j), cut (i, j, h) is A_ij + A_ih <= A_ii + A_jh, or A_ij <= A_ii where
h == j. Its apex is i.
"""

from typing import Self

import numpy as np

from ..._utils.jit import jit_fastmath
from ..._utils.typing import Array
from ..cost_model import estimate_work
from .panels import RowPanels

# A is scaled to integers with this largest diagonal entry, since integer maxima vectorize.
_MAX_LEVELS: dict[type, float] = {np.int32: 2.0**28, np.int16: 2.0**13}

# A cut must be violated by MIN_VIOLATION times the median diagonal entry, and by _MIN_LEVELS.
MIN_VIOLATION = 1e-4
_MIN_LEVELS: dict[type, int] = {np.int32: 64, np.int16: 4}

# A slack cut's multiplier decays geometrically. Below this many penalties it is set to 0.
_MIN_WEIGHT = 1e-3

# Transposing in tiles of this order keeps both triangles in the cache.
_TILE = 32


@jit_fastmath
def _quantize_rows(matrix: Array, factors: Array, levels: Array, start: int, stop: int) -> None:
    """Rows ``start:stop`` of diag(factors) @ matrix @ diag(factors), from the upper triangle."""
    for tile in range(start, stop, _TILE):
        end = min(tile + _TILE, stop)
        for j in range(end):
            for i in range(max(tile, j + 1), end):
                levels[i, j] = np.int32(matrix[j, i] * factors[i] * factors[j])
        for i in range(tile, end):
            source, target, column_factors = matrix[i, i:], levels[i, i:], factors[i:]
            for j in range(len(source)):
                target[j] = np.int32(source[j] * factors[i] * column_factors[j])


@jit_fastmath
def _find_violated_cuts(
    levels: Array, order: Array, threshold: int, pairs: Array, violations: Array,
    start: int, stop: int,
) -> int:  # fmt: skip
    """For each apex i and some j with A_ij > 0, find the best h. Returns the number of row scans.

    ``pairs`` (n, n_tries, 2) receives j and h, and ``violations`` (n, n_tries) is relative to A_ii.
    """
    n_points, n_scans = len(levels), 0
    row, level = np.empty(n_points, dtype=levels.dtype), levels.dtype.type
    for i in range(start, stop):
        for h in range(n_points):
            row[h] = levels[i, h]
        diagonal, row[i], n_tried, position = row[i], 0, 0, 37 * i % n_points
        for _ in range(n_points):
            j, position = order[position], position + 1 if position + 1 < n_points else 0
            if row[j] <= threshold:
                continue
            other, best = levels[j], level(0)
            for h in range(n_points):
                best = max(best, level(row[h] - other[h]))
            if row[j] + best - diagonal > threshold:
                h = j
                if best > 0:
                    h = 0
                    while row[h] - other[h] != best:
                        h += 1
                pairs[i, n_tried, 0], pairs[i, n_tried, 1] = min(j, h), max(j, h)
                violations[i, n_tried] = (row[j] + best - diagonal) / max(diagonal, 1)
            n_tried += 1
            if n_tried == violations.shape[1]:
                break
        n_scans += n_tried
    return n_scans


@jit_fastmath
def _merge_cuts(
    triples: Array, weights: Array, pairs: Array, is_selected: Array,
    new_triples: Array, new_weights: Array,
) -> int:  # fmt: skip
    """The active cuts and the selected new ones, by apex and without repeats. Returns the count."""
    old, n_cuts = 0, 0
    for i in range(len(pairs)):
        first = n_cuts
        while old < len(weights) and triples[old, 0] == i:
            for column in range(3):
                new_triples[n_cuts, column] = triples[old, column]
            new_weights[n_cuts] = weights[old]
            n_cuts, old = n_cuts + (weights[old] > 0.0), old + 1
        for candidate in range(pairs.shape[1]):
            if is_selected[i, candidate]:
                j, h, is_new = pairs[i, candidate, 0], pairs[i, candidate, 1], True
                for c in range(first, n_cuts):
                    is_new &= (new_triples[c, 1] != j) | (new_triples[c, 2] != h)
                new_triples[n_cuts, 0], new_triples[n_cuts, 1], new_triples[n_cuts, 2] = i, j, h
                new_weights[n_cuts] = 0.0
                n_cuts += is_new
    return n_cuts


@jit_fastmath
def _build_rows(
    triples: Array, scale: Array, has_unit_diagonal: bool,
    offsets: Array, coefficients: Array, norms: Array,
) -> None:  # fmt: skip
    """Each cut's offsets (4,) of ii, ij, ih and jh, and their coefficients with the constant (5,).

    The rows have unit norm, so that uneven sample weights cannot overflow float32.
    """
    n_points = len(scale)
    for c in range(len(triples)):
        i, j, h = triples[c, 0], triples[c, 1], triples[c, 2]
        offsets[c, 0], offsets[c, 1] = i * n_points + i, min(i, j) * n_points + max(i, j)
        offsets[c, 2], offsets[c, 3] = min(i, h) * n_points + max(i, h), j * n_points + h
        ii, ij = (not has_unit_diagonal) / scale[i] ** 2, -1.0 / (scale[i] * scale[j])
        ih, jh = (h != j) * -1.0 / (scale[i] * scale[h]), (h != j) / (scale[j] * scale[h])
        norm = norms[c] = np.sqrt(ii**2 + 0.5 * (ij**2 + ih**2 + jh**2))
        coefficients[c, 0], coefficients[c, 1], coefficients[c, 2] = ii / norm, ij / norm, ih / norm
        coefficients[c, 3], coefficients[c, 4] = jh / norm, has_unit_diagonal / norm


@jit_fastmath
def _add_cuts(matrix: Array, offsets: Array, coefficients: Array, weights: Array) -> None:
    """An entry above the diagonal takes half of its coefficient, and its mirror image the rest."""
    for c in range(len(weights)):
        for t in range(4):
            matrix[offsets[c, t]] += weights[c] * coefficients[c, t] * (1.0 if t == 0 else 0.5)


@jit_fastmath
def _run_hildreth(
    iterate: Array, offsets: Array, coefficients: Array, weights: Array, n_passes: int
) -> None:
    """Coordinate ascent on the cuts' weights. Clipping the iterate at 0 enforces Z >= 0."""
    zero, half = iterate.dtype.type(0.0), iterate.dtype.type(0.5)
    for _ in range(n_passes):
        for c in range(len(weights)):
            slack = coefficients[c, 4]
            for t in range(4):
                slack += coefficients[c, t] * max(iterate[offsets[c, t]], zero)
            change = max(-slack, -weights[c])
            weights[c] += change
            iterate[offsets[c, 0]] += change * coefficients[c, 0]
            for t in range(1, 4):
                iterate[offsets[c, t]] += half * change * coefficients[c, t]


@jit_fastmath
def _update_multipliers(
    matrix: Array, offsets: Array, weights: Array, penalty: float, rate: float, duals: Array
) -> None:
    for c in range(len(weights)):
        violation = matrix[offsets[c, 1]] + matrix[offsets[c, 2]] - matrix[offsets[c, 3]] - 1.0
        duals[c] = max(weights[c] + penalty * violation, 0.0)
        weight = weights[c] + rate * (duals[c] - weights[c])
        weights[c] = weight if duals[c] > 0.0 or weight > _MIN_WEIGHT * penalty else 0.0


@jit_fastmath
def _add_triangles(
    matrix: Array, offsets: Array, triples: Array, duals: Array, counts: Array
) -> None:
    for c in range(len(duals)):
        if duals[c] > 0.0:
            for t in range(3):
                matrix[offsets[c, t + 1]] += duals[c] if t == 2 else -duals[c]
                counts[triples[c, t]] += 1.0


class TriangleCutPool:
    """``triples`` (n_cuts, 3), sorted by apex, and their ``weights`` (n_cuts,).

    Cuts act on the upper triangles of C-ordered matrices. A weight applies to the cut divided by
    its entry in ``norms``.
    """

    def __init__(self, triples: Array, weights: Array, scale: Array, has_unit_diagonal: bool):
        self._scale, self._has_unit_diagonal = scale, has_unit_diagonal
        self._set_cuts(triples, weights)

    def _set_cuts(self, triples: Array, weights: Array) -> None:
        self.triples, self.weights, self.norms = triples, weights, np.empty(len(weights))
        self._offsets = np.empty((len(weights), 4), dtype=np.uint32)
        self._coefficients = np.empty((len(weights), 5), dtype=weights.dtype)
        rows = self._offsets, self._coefficients, self.norms
        _build_rows(triples, self._scale, self._has_unit_diagonal, *rows)

    def __len__(self) -> int:
        return len(self.weights)

    def project_iterate(self, iterate: Array, other: Array, n_passes: int) -> float:
        """Update the weights, and add the change in their matrix to both. Returns the work."""
        previous = self.weights.copy()
        _run_hildreth(iterate.ravel(), self._offsets, self._coefficients, self.weights, n_passes)
        _add_cuts(other.ravel(), self._offsets, self._coefficients, self.weights - previous)
        return estimate_work(python_calls=5, scalar_ops=8 * (n_passes + 1) * len(self))

    def add_to_matrix(self, matrix: Array) -> None:
        """Add the weighted sum of the cuts' matrices."""
        _add_cuts(matrix.ravel(), self._offsets, self._coefficients, self.weights)

    def update_multipliers(self, A: Array, penalty: float, rate: float) -> Array:
        """Return the augmented Lagrangian's duals (n_cuts,), and move the weights toward them.

        This method and `add_triangles` take a unit diagonal, and ignore ``norms``.
        """
        duals = np.empty_like(self.weights)
        _update_multipliers(A.ravel(), self._offsets, self.weights, penalty, rate, duals)
        return duals

    def add_triangles(self, matrix: Array, duals: Array) -> Array:
        """Add the cuts' entries times ``duals``. Returns each point's count of active cuts."""
        counts = np.zeros(len(matrix), dtype=matrix.dtype)
        _add_triangles(matrix.ravel(), self._offsets, self.triples, duals, counts)
        return counts

    def separate_cuts(
        self,
        Z: Array,
        max_new: int,
        n_tries: int,
        panels: RowPanels,
        rng: np.random.Generator,
        min_violation: float = MIN_VIOLATION,
    ) -> float:
        """Drop the inactive cuts, and add up to ``max_new`` that Z violates. Returns the work.

        If 16 bits resolve ``min_violation``, the search takes half the time and memory.
        """
        n_points, diagonal = len(Z), Z.diagonal() / self._scale**2
        max_entry, violation = diagonal.max(initial=1e-30), min_violation * np.median(diagonal)
        is_coarse = violation * _MAX_LEVELS[np.int16] >= _MIN_LEVELS[np.int16] * max_entry
        level_type = np.int16 if is_coarse else np.int32
        unit = _MAX_LEVELS[level_type] / max_entry
        factors = np.sqrt(unit) / self._scale
        levels: Array = np.empty(Z.shape, dtype=level_type)
        panels.map_ranges(lambda *rows: _quantize_rows(Z, factors, levels, *rows))
        threshold = np.fmax(violation * unit, _MIN_LEVELS[level_type])
        pairs = np.empty((n_points, n_tries, 2), dtype=np.int64)
        violations = np.zeros((n_points, n_tries), dtype=np.float32)
        arguments = levels, rng.permutation(n_points), int(threshold), pairs, violations
        n_scans = sum(panels.map_ranges(lambda *rows: _find_violated_cuts(*arguments, *rows)))
        is_selected = violations > np.partition(violations.ravel(), ~max_new)[~max_new]
        capacity = len(self) + max_new + 1
        triples, weights = np.empty((capacity, 3), np.int64), np.empty(capacity, self.weights.dtype)
        n_cuts = _merge_cuts(self.triples, self.weights, pairs, is_selected, triples, weights)
        self._set_cuts(triples[:n_cuts], weights[:n_cuts])
        n_words = n_scans * n_points * levels.itemsize / 4
        search_work = estimate_work(scalar_ops=1.5 * Z.size, simd_ops=2.5 * n_words)
        return search_work / panels.speedup + estimate_work(
            python_calls=60, scalar_ops=40 * n_scans + 25 * n_cuts
        )

    def remap_points(self, index_map: Array, scale: Array) -> Self:
        """The active cuts that remain cuts when point p becomes ``index_map[p]``."""
        triples, n_points = index_map[self.triples], len(scale)
        was_pair_cut = self.triples[:, 1] == self.triples[:, 2]
        keep_mask = (triples[:, :1] != triples[:, 1:]).all(axis=1) & (self.weights > 0)
        keep_mask &= was_pair_cut | (triples[:, 1] != triples[:, 2])
        triples = triples[keep_mask]
        triples[:, 1:].sort(axis=1)
        keys = triples @ [n_points**2, n_points, 1]
        _, first, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(inverse, self.weights[keep_mask]).astype(self.weights.dtype)
        return type(self)(triples[first], weights, scale, self._has_unit_diagonal)
