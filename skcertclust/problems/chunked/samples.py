"""Two ways to read samples without holding them whole: in chunks, and in parts.

A chunk is a range of rows, of any length. A part takes one row from each group of ``n_parts``
consecutive rows, so it resembles the whole however the rows are sorted. Parts depend only on the
row indices, and proofs refer to them. The last ``n_samples % n_parts`` rows are in no part.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array
from ..integer_residuals import compute_integer_residuals
from ..sample_validation import check_samples, check_weights

if TYPE_CHECKING:
    from .dask_samples import DaskSamples

# 2**64 divided by the golden ratio. It is part of the file format.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hash_indices(indices: Array) -> Array:
    """Fibonacci hashing to ``range(2**32)``, which spreads consecutive indices evenly."""
    return (indices.astype(np.uint64) * _HASH_MULTIPLIER >> np.uint64(32)).astype(np.int64)


def compute_part_rows(groups: Array, parts: Array | int, n_parts: int) -> Array:
    """The row that each group gives to each part. Groups rotate, in case the data is periodic."""
    return groups * n_parts + (parts + hash_indices(groups)) % n_parts


class Chunk(NamedTuple):
    """Validated rows: ``X`` (n_rows, n_features), ``weights`` (n_rows,), and any given labels."""

    X: Array
    weights: Array
    start: int = 0
    labels: Array | None = None


def check_chunk_shape(raw_X: Any, expected: tuple[int, int]) -> None:
    """Dask trusts the shapes that a graph declares, and kernels check no indices."""
    if np.shape(raw_X) != expected:
        raise ValueError(
            f"X has a chunk of shape {np.shape(raw_X)}, but declares {expected}. Pass the true "
            "chunks to map_blocks, or use X.compute_chunk_sizes()."
        )


def load_chunk(raw_X: Any, weights: Any, start: int = 0, labels: Array | None = None) -> Chunk:
    if sparse.issparse(raw_X) or np.ma.is_masked(raw_X):
        raise ValueError(
            f"X must have dense chunks without masked values, got {type(raw_X).__name__}. Convert "
            "them with X.map_blocks, or pass X.compute()."
        )
    X = check_samples(raw_X, ensure_all_finite=False)
    if not (is_finite := np.isfinite(X)).all():
        raise ValueError(
            f"X contains NaN or infinity, first in row {start + is_finite.all(axis=1).argmin()}. "
            "Drop or impute such rows."
        )
    if compute_integer_residuals(raw_X, X) is not None:
        raise ValueError(
            f"X holds values of dtype {raw_X.dtype} that float64 would round. Subtract an offset "
            "from large integers, or accept the rounding with X.astype(float)."
        )
    is_zero = weights is not None and not np.any(weights)
    return Chunk(X, np.zeros(len(X)) if is_zero else check_weights(weights, len(X)), start, labels)


class ChunkedSamples(ABC):
    """Each function may run in another process, so it and its result must be picklable."""

    n_samples: int
    n_features: int

    @abstractmethod
    def reduce_chunks[T, R](
        self,
        function: Callable[[Chunk], T],
        combine: Callable[[list[T]], R],
        labels: Array | None = None,
    ) -> R:
        """``combine([function(chunk) for chunk in chunks])``, with ``labels`` (n_samples,)."""

    @abstractmethod
    def map_parts[T](self, functions: Sequence[Callable[[Chunk], T]]) -> Iterator[T]:
        """Split the rows into one part for each function, and yield the results in order."""


class InMemorySamples(ChunkedSamples):
    """An array or a memory map, for verification without Dask."""

    def __init__(self, X: Any, sample_weight: Any):
        self._X = X.toarray() if sparse.issparse(X) else np.asanyarray(X)
        if self._X.ndim != 2:
            raise ValueError(f"X must have 2 dimensions, got shape {self._X.shape}")
        self.n_samples, self.n_features = self._X.shape
        self._weights = None
        if sample_weight is not None:
            self._weights = check_weights(sample_weight, self.n_samples)

    def _get_rows(self, rows: slice | Array) -> tuple[Array, Array | None]:
        return self._X[rows], None if self._weights is None else self._weights[rows]

    def reduce_chunks[T, R](
        self,
        function: Callable[[Chunk], T],
        combine: Callable[[list[T]], R],
        labels: Array | None = None,
    ) -> R:
        chunks = (
            load_chunk(*self._get_rows(rows), rows.start, None if labels is None else labels[rows])
            for rows in iter_row_chunks(self.n_samples, self.n_features)
        )
        return combine([function(chunk) for chunk in chunks])

    def map_parts[T](self, functions: Sequence[Callable[[Chunk], T]]) -> Iterator[T]:
        groups = np.arange(self.n_samples // len(functions))
        for part, function in enumerate(functions):
            rows = compute_part_rows(groups, part, len(functions))
            yield function(load_chunk(*self._get_rows(rows)))


def is_dask_collection(X: Any) -> bool:
    """Tells without importing Dask, which is optional."""
    return type(X).__module__.startswith("dask.")


def check_dask_array(X: Any) -> Any:
    """``X`` with whole rows in each chunk. Their number may still be unknown."""
    if not hasattr(X, "chunks"):
        raise TypeError(
            f"X must be a Dask array, got a Dask {type(X).__name__}. Convert a DataFrame with "
            "X.to_dask_array(lengths=True)."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            f"X must have shape (n_samples, n_features) with n_features >= 1, got {X.shape}. "
            "Use X.reshape(-1, 1) for one feature, or X.compute_chunk_sizes() for unknown sizes."
        )
    if X.numblocks[1] == 1:
        return X
    return X.rechunk({1: -1} if math.isnan(X.shape[0]) else {0: "auto", 1: -1})


def open_dask_samples(X: Any, sample_weight: Any) -> DaskSamples:
    from .dask_samples import DaskSamples

    return DaskSamples(X, sample_weight)


def open_samples(X: Any, sample_weight: Any) -> ChunkedSamples:
    return (open_dask_samples if is_dask_collection(X) else InMemorySamples)(X, sample_weight)
