"""Chunks and parts of a Dask array. Dask does all scheduling, shuffling, spilling and retries."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.delayed import delayed
from dask.utils import parse_bytes

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from .samples import (
    Chunk,
    ChunkedSamples,
    check_chunk_shape,
    check_dask_array,
    compute_part_rows,
    is_dask_collection,
    load_chunk,
)

# A row takes as much memory in the solver as this many more features would.
_OVERHEAD_FEATURES = 6


def _resolve_chunk_sizes(array: da.Array) -> da.Array:
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _call_on_chunk[T](function: Callable[[Chunk], T], *fields: Any) -> T:
    with manage_threads(), np.errstate(all="ignore"):
        return function(load_chunk(*fields))


def _call_with_checksum[T](
    function: Callable[[Chunk], T], shape: tuple[int, int], raw_X: Any, *fields: Any
) -> tuple[T, int]:
    """The checksum is a sum of bit patterns: fast, and independent of the order of the rows."""

    def process_chunk(chunk: Chunk) -> tuple[T, int]:
        arrays = chunk.X, chunk.weights
        checksum = sum(int(array.view(f"u{array.itemsize}").sum()) for array in arrays)
        return function(chunk), checksum

    check_chunk_shape(raw_X, shape)
    return _call_on_chunk(process_chunk, raw_X, *fields)


def _combine_with_checksum[T, R](
    combine: Callable[[list[T]], R], results: list[tuple[T, int]]
) -> tuple[R, int]:
    values, checksums = zip(*results)
    return combine(list(values)), sum(checksums) % 2**64


def _partition_rows(
    block: Array, n_parts: int, groups_per_block: int, block_id: Any = None
) -> Array:
    """Reshape (n_groups * n_parts, ...) to (n_parts, n_groups, ...)."""
    first_group = block_id[1] * groups_per_block
    groups = first_group + np.arange(len(block) // n_parts)
    rows = compute_part_rows(groups, np.arange(n_parts)[:, None], n_parts)
    return block[rows - first_group * n_parts]


class DaskSamples(ChunkedSamples):
    def __init__(self, X: Any, sample_weight: Any):
        self._X = _resolve_chunk_sizes(check_dask_array(X))
        self.n_samples, self.n_features = self._X.shape
        self._weights = None if sample_weight is None else self._align_weights(sample_weight)
        self._checksum: int | None = None

    def _align_weights(self, sample_weight: Any) -> da.Array:
        if np.isscalar(sample_weight):
            return da.full(self.n_samples, sample_weight, chunks=self._X.chunks[:1])
        if not is_dask_collection(sample_weight):
            sample_weight = np.asarray(sample_weight)
        weights = _resolve_chunk_sizes(da.asarray(sample_weight))
        if weights.shape != (self.n_samples,):
            raise ValueError(
                f"sample_weight.shape == {weights.shape}, expected {(self.n_samples,)}!"
            )
        return weights.rechunk(self._X.chunks[:1])

    def count_parts(self) -> int:
        """Enough parts for each to take about a quarter of Dask's default chunk size."""
        n_bytes = 4 * 8 * self.n_samples * (self.n_features + _OVERHEAD_FEATURES)
        return math.ceil(n_bytes / parse_bytes(dask.config.get("array.chunk-size")))

    def count_threads(self) -> int:
        """The tasks that the current scheduler runs at once."""
        client = getattr(dask.base.get_scheduler(), "__self__", None)
        return max(sum(client.nthreads().values()), 1) if client else dask.system.CPU_COUNT

    def _list_blocks(self, transform: Callable[[da.Array], da.Array]) -> list[tuple[Any, Any]]:
        """The delayed blocks of the transformed samples and weights."""
        blocks = transform(self._X).to_delayed().ravel()
        if self._weights is None:
            return [(block, None) for block in blocks]
        return list(zip(blocks, transform(self._weights).to_delayed().ravel()))

    def reduce_chunks[T, R](
        self,
        function: Callable[[Chunk], T],
        combine: Callable[[list[T]], R],
        labels: Array | None = None,
    ) -> R:
        edges = np.cumsum([0, *self._X.chunks[0]]).tolist()
        results = [
            delayed(_call_with_checksum)(
                function,
                (stop - start, self.n_features),
                *blocks,
                start,
                None if labels is None else labels[start:stop],
            )
            for blocks, start, stop in zip(self._list_blocks(lambda array: array), edges, edges[1:])
            if stop > start
        ]
        result, checksum = delayed(_combine_with_checksum)(combine, results).compute()
        if self._checksum not in (None, checksum):
            raise ValueError(
                "The values of X or sample_weight changed between two passes, so no bound would "
                "hold for them. Seed any random step, call persist(), or write the array to "
                "storage and read it from there."
            )
        self._checksum = checksum
        return result

    def map_parts[T](self, functions: Sequence[Callable[[Chunk], T]]) -> Iterator[T]:
        n_parts = len(functions)
        n_groups = self.n_samples // n_parts
        groups_per_block = math.ceil(max(self._X.chunks[0]) / n_parts)

        def shuffle_rows(array: da.Array) -> da.Array:
            array = array[: n_groups * n_parts].rechunk({0: groups_per_block * n_parts})
            group_counts = tuple(size // n_parts for size in array.chunks[0])
            dealt = array.map_blocks(
                _partition_rows,
                n_parts,
                groups_per_block,
                new_axis=0,
                chunks=((n_parts,), group_counts, *array.chunks[1:]),
                meta=np.empty((0,) * (array.ndim + 1), array.dtype),
            )
            return dealt.rechunk({0: 1, 1: -1})

        tasks = [
            delayed(_call_on_chunk)(function, X[0], None if weights is None else weights[0])
            for function, (X, weights) in zip(functions, self._list_blocks(shuffle_rows))
        ]
        pending = deque(dask.persist(*tasks))  # on a cluster, this returns at once
        while pending:
            yield pending.popleft().compute()  # and the worker can then release the result
