"""Converts dense similarities to CSR a block of rows at a time, which bounds the temporaries."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from .problem import build_csr
from .union_find import join_dense_pairs, label_components

# The index of a block's first row, and its float64 rows (n_block_rows, n_rows).
type Blocks = Iterable[tuple[int, Array]]

# The side of the tiles in which a matrix is transposed, so that they stay in the cache.
_TILE_SIZE = 64

# A kernel whose non-zeros reach both limits stores its zeros too. Unstored pairs make the local
# search copy the weights, which would take more memory than the zeros do.
_MIN_FULL_ENTRIES = 2e7
_MIN_FULL_FRACTION = 0.6


@jit_strict
def _append_rows(
    block: Array, first_row: int, components: Array, indptr: Array, indices: Array, data: Array
) -> float:
    """Append the off-diagonal entries within ``components``, or the non-zeros if it is empty.

    ``data`` may share the memory of ``block``. Returns the largest entry across two components.
    """
    n_stored, max_omitted = indptr[first_row], -np.inf
    for i in range(first_row, first_row + len(block)):
        for j in range(block.shape[1]):
            value = block[i - first_row, j]
            if len(components) and components[i] != components[j]:
                max_omitted = max(max_omitted, value)
            elif i != j and (len(components) or value != 0.0):
                indices[n_stored], data[n_stored] = j, value
                n_stored += 1
        indptr[i + 1] = n_stored
    return max_omitted


def _collect_rows(
    blocks: Blocks, n_rows: int, components: Array, data: Array
) -> tuple[Matrix, float]:
    indptr, indices = np.zeros(n_rows + 1, dtype=np.int64), np.empty(len(data), dtype=np.int32)
    max_omitted = max(
        _append_rows(block, first_row, components, indptr, indices, data)
        for first_row, block in blocks
    )
    return build_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr), max_omitted


def collect_nonzeros(blocks: Blocks, n_rows: int, data: Array) -> Matrix:
    """The off-diagonal non-zeros, whose values go into the buffer ``data``."""
    return _collect_rows(blocks, n_rows, np.empty(0, dtype=np.int64), data)[0]


def count_component_entries(components: Array) -> int:
    sizes = np.bincount(components)
    return int(sizes @ (sizes - 1))


def collect_component_pairs(blocks: Blocks, components: Array) -> tuple[Matrix, float]:
    """All pairs within ``components`` (n_rows,), and the largest similarity of another pair."""
    data = np.empty(count_component_entries(components))
    pairs, max_omitted = _collect_rows(blocks, len(components), components, data)
    return pairs, max_omitted if math.isfinite(max_omitted) else 0.0


@jit_strict
def _mirror_upper_triangle(matrix: Array) -> None:
    for row_start in range(0, len(matrix), _TILE_SIZE):
        for column_start in range(0, row_start + 1, _TILE_SIZE):
            for i in range(row_start, min(row_start + _TILE_SIZE, len(matrix))):
                for j in range(column_start, min(column_start + _TILE_SIZE, i)):
                    matrix[i, j] = matrix[j, i]


def compress_upper_triangle(matrix: Array) -> Matrix:
    """The symmetric CSR array of the upper triangle, in the memory of ``matrix``."""
    _mirror_upper_triangle(matrix)
    n_rows, blocks = len(matrix), [(0, matrix)]
    if np.count_nonzero(matrix) < max(_MIN_FULL_FRACTION * matrix.size, _MIN_FULL_ENTRIES):
        return collect_nonzeros(blocks, n_rows, matrix.reshape(-1))
    return _collect_rows(blocks, n_rows, np.zeros(n_rows, dtype=np.int64), matrix.reshape(-1))[0]


def find_dense_components(
    blocks: Blocks, n_rows: int, threshold: float, max_entries: float = math.inf
) -> Array:
    """The components (n_rows,) of the pairs above ``threshold``.

    Once they hold more than ``max_entries`` entries, those found so far are returned.
    """
    parents = np.arange(n_rows)
    for first_row, block in blocks:
        join_dense_pairs(parents, block, first_row, threshold)
        if count_component_entries(label_components(parents)) > max_entries:
            break
    return label_components(parents)


def iter_blocks(pairs: Matrix, absent: float) -> Iterator[tuple[int, Array]]:
    """The `Blocks` of a symmetric CSR array whose unstored pairs have the value ``absent``."""
    for chunk in iter_row_chunks(*pairs.shape):
        entries = pairs[chunk].tocoo()
        block = np.full(entries.shape, absent)
        block[entries.coords] = entries.data
        yield chunk.start, block
