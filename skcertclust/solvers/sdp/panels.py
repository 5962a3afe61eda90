"""Splits the work on a symmetric matrix into row panels, which threads can share.

The panels depend on the order of the matrix alone, so results do not depend on the thread count.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ..cost_model import PARALLEL_SPEEDUP
from .lapack_routines import compute_gram, multiply_symmetric

# Below this order, dispatching to threads takes longer than it saves.
_MIN_THREADED_ORDER = 700

# Matrix products reach their full speed at about this row count.
_PANEL_HEIGHT = 224


class RowPanels:
    """Matrices are C-ordered, and only their upper triangles are read and written."""

    def __init__(self, order: int, is_threaded: bool):
        is_threaded = is_threaded and order >= _MIN_THREADED_ORDER
        n_panels = 2 * round(order / (2 * _PANEL_HEIGHT)) if is_threaded else 1
        self._ranges = list(pairwise(order * index // n_panels for index in range(n_panels + 1)))
        self.speedup = PARALLEL_SPEEDUP if is_threaded else 1.0

    def map_ranges[T](self, function: Callable[[int, int], T]) -> list[T]:
        """``function(start, stop)`` for the rows of each panel."""
        if len(self._ranges) == 1:
            return [function(*self._ranges[0])]
        return map_in_threads(lambda rows: function(*rows), self._ranges)

    def multiply_block(self, block: Array, matrix: Array, out: Array) -> None:
        """``out = block @ matrix``, for a ``block`` (m, n) and a symmetric ``matrix`` (n, n)."""

        def multiply_panel(start: int, stop: int) -> None:
            rows = slice(start, stop)
            multiply_symmetric(block[:, rows], matrix[rows, rows], out[:, rows])
            if start > 0:
                out[:, rows] += block[:, :start] @ matrix[:start, rows]
            if stop < len(matrix):
                out[:, rows] += block[:, stop:] @ matrix[rows, stop:].T

        self.map_ranges(multiply_panel)


def compute_gram_panel(block: Array, start: int, stop: int, out: Array) -> None:
    """Rows ``start:stop`` of ``out = block.T @ block``, for a ``block`` (m, n)."""
    rows = slice(start, stop)
    compute_gram(block[:, rows], out[rows, rows])
    if stop < len(out):
        np.matmul(block[:, rows].T, block[:, stop:], out=out[rows, stop:])
