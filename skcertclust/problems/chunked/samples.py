"""Two ways to read samples without holding them whole: in chunks, and in shards.

A chunk is a range of rows, of any length. A shard takes one row from each group of ``n_shards``
consecutive rows, so it resembles the whole however the rows are sorted. Shards depend only on the
row indices, and proofs refer to them. The last ``n_samples % n_shards`` rows are in no shard.

The first pass records a checksum of each chunk. Every later chunk and shard is compared with those
in the task that uses it, so all results are about the same rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array
from ..integer_residuals import compute_residuals
from ..lazy_arrays import DataChangedError
from ..sample_validation import check_weights, convert_missing_values
from ..unique_rows import hash_indexed_rows

# 2**64 divided by the golden ratio. It is part of the file format.
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)

# Takes the results of `cast_block` for the samples, and for their weights or None.
type BlockTask[T] = Callable[[Array, Array | None], T]


def hash_indices(indices: Array) -> Array:
    """Fibonacci hashing to ``range(2**32)``, which spreads consecutive indices evenly."""
    return (indices.astype(np.uint64) * _HASH_MULTIPLIER >> np.uint64(32)).astype(np.int64)


def compute_shard_rows(groups: Array, shards: Array | int, n_shards: int) -> Array:
    """The row that each group gives to each shard. Groups rotate, in case the data is periodic."""
    return groups * n_shards + (shards + hash_indices(groups)) % n_shards


def find_shards(rows: Array, n_shards: int) -> Array:
    """The inverse of `compute_shard_rows`. Row i is at index ``i // n_shards`` of its shard."""
    return (rows - hash_indices(rows // n_shards)) % n_shards


class Chunk(NamedTuple):
    """Validated rows: ``X`` (n_rows, n_features), ``weights`` (n_rows,), and any given labels."""

    X: Array
    weights: Array
    start: int = 0
    labels: Array | None = None


def cast_block(block: Any, name: str) -> Array:
    """A block of samples, or of weights, as float64. Samples must convert without rounding."""
    if sparse.issparse(block):
        raise ValueError(
            f"{name} must have dense chunks, got {type(block).__name__}. Convert them with "
            f"{name}.map_blocks, or pass {name}.compute()."
        )
    block = convert_missing_values(block, name)
    limits = {"ensure_2d": False, "ensure_min_samples": 0, "ensure_min_features": 0}
    values = check_array(block, dtype=np.float64, ensure_all_finite=False, **limits)
    # `load_chunk` rejects non-finite values, which have no residual.
    may_be_rounded = values is not block and values.ndim == 2 and np.isfinite(values).all()
    if may_be_rounded and compute_residuals(block, values, all_types=True) is not None:
        raise ValueError(
            f"{name} holds values that float64 would round. Subtract an offset from large "
            f"integers, or accept the rounding with {name}.astype(float)."
        )
    return values


def load_chunk(
    X: Array, weights: Array | None, start: int = 0, labels: Array | None = None
) -> Chunk:
    if not (is_finite := np.isfinite(X)).all():
        raise ValueError(
            f"X contains NaN or infinity, first in row {start + is_finite.all(axis=1).argmin()}. "
            "Drop or impute such rows."
        )
    if weights is None or weights.any():  # one chunk may have no weight
        weights = check_weights(weights, len(X))
    return Chunk(np.ascontiguousarray(X), np.ascontiguousarray(weights), start, labels)


def _compute_checksum(chunk: Chunk, rows: Array, expected: int | None) -> int:
    checksum = int(hash_indexed_rows(chunk.X, chunk.weights, rows).sum())
    if expected not in (None, checksum):
        raise DataChangedError.from_name("X or sample_weight")
    return checksum


def _process_chunk[T](
    function: Callable[[Chunk], T], start: int, labels: Array | None, expected: int | None,
    X: Array, weights: Array | None,
) -> tuple[T, int]:  # fmt: skip
    chunk = load_chunk(X, weights, start, labels)
    checksum = _compute_checksum(chunk, np.arange(start, start + len(X)), expected)
    return function(chunk), checksum


def _combine_results[T, R](
    combine: Callable[[list[T]], R], results: list[tuple[T, int]]
) -> tuple[R, list[int | None]]:
    return combine([value for value, _ in results]), [checksum for _, checksum in results]


def _sum_shard_checksums(n_shards: int, n_groups: int, chunk: Chunk) -> Array:
    """The chunk's term of each shard's checksum, of shape (n_shards,)."""
    rows = np.arange(chunk.start, chunk.start + len(chunk.X))
    keys, groups = hash_indexed_rows(chunk.X, chunk.weights, rows), rows // n_shards
    sums = np.zeros(n_shards, dtype=np.uint64)
    np.add.at(sums, find_shards(rows, n_shards), keys * (groups < n_groups))
    return sums


def _process_shard[T](
    function: Callable[[Chunk], T], shard: int, n_shards: int, expected: int,
    X: Array, weights: Array | None,
) -> T:  # fmt: skip
    chunk = load_chunk(X, weights)
    _compute_checksum(chunk, compute_shard_rows(np.arange(len(X)), shard, n_shards), expected)
    return function(chunk)


class ChunkedSamples(ABC):
    """Each function may run in another process, so it and its result must be picklable."""

    def __init__(self, chunks: list[slice], n_features: int):
        self._chunks, self._checksums = chunks, list[int | None]([None] * len(chunks))
        self.n_samples, self.n_features = chunks[-1].stop if chunks else 0, n_features

    @abstractmethod
    def _run_on_chunks[T, R](
        self, tasks: Sequence[BlockTask[T]], combine: Callable[[list[T]], R]
    ) -> R:
        """Run one task on each chunk, and combine their results."""

    @abstractmethod
    def _run_on_shards[T](self, tasks: Sequence[BlockTask[T]]) -> Iterator[T]:
        """Run one task on each shard, and yield their results in order."""

    def reduce_chunks[T, R](
        self,
        function: Callable[[Chunk], T],
        combine: Callable[[list[T]], R],
        labels: Array | None = None,
    ) -> R:
        """``combine([function(chunk) for chunk in chunks])``, with ``labels`` (n_samples,)."""
        tasks = [
            partial(
                _process_chunk,
                function,
                rows.start,
                labels if labels is None else labels[rows],
                checksum,
            )
            for rows, checksum in zip(self._chunks, self._checksums)
        ]
        result, self._checksums = self._run_on_chunks(tasks, partial(_combine_results, combine))
        return result

    def map_shards[T](self, functions: Sequence[Callable[[Chunk], T]]) -> Iterator[T]:
        """Split the rows into one shard for each function, and yield the results in order."""
        n_shards = len(functions)
        sum_checksums = partial(_sum_shard_checksums, n_shards, self.n_samples // n_shards)
        checksums: Any = self.reduce_chunks(sum_checksums, partial(np.sum, axis=0))
        yield from self._run_on_shards(
            [
                partial(_process_shard, function, shard, n_shards, int(checksums[shard]))
                for shard, function in enumerate(functions)
            ]
        )


class InMemorySamples(ChunkedSamples):
    """An array or a memory map, for verification without Dask."""

    def __init__(self, X: Any, sample_weight: Any):
        X = X.toarray() if sparse.issparse(X) else X
        # NumPy would round the integers of a list or DataFrame that also holds floats.
        self._X = np.asanyarray(X) if hasattr(type(X), "dtype") else cast_block(X, "X")
        if self._X.ndim != 2:
            raise ValueError(f"X must have 2 dimensions, got shape {self._X.shape}")
        super().__init__(list(iter_row_chunks(*self._X.shape)), self._X.shape[1])
        self._weights: Array | None = None
        if sample_weight is not None:
            self._weights = check_weights(sample_weight, self.n_samples)

    def _run_on_rows[T](self, task: BlockTask[T], rows: Any) -> T:
        weights = None if self._weights is None else self._weights[rows]
        return task(cast_block(self._X[rows], "X"), weights)

    def _run_on_chunks[T, R](
        self, tasks: Sequence[BlockTask[T]], combine: Callable[[list[T]], R]
    ) -> R:
        return combine([self._run_on_rows(*pair) for pair in zip(tasks, self._chunks)])

    def _run_on_shards[T](self, tasks: Sequence[BlockTask[T]]) -> Iterator[T]:
        groups = np.arange(self.n_samples // len(tasks))
        for shard, task in enumerate(tasks):
            yield self._run_on_rows(task, compute_shard_rows(groups, shard, len(tasks)))
