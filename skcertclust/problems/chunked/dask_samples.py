"""Chunks and shards of a Dask array. Dask does all scheduling, shuffling, spilling and retries."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any

import dask
import dask.array as da
import numpy as np

from ..._utils.threads import manage_threads
from ..._utils.typing import Array
from ..lazy_arrays import is_dask_collection, list_blocks, unwrap_xarray
from ..sample_validation import convert_missing_values
from .samples import BlockTask, ChunkedSamples, cast_block, compute_shard_rows


def _resolve_chunk_sizes(array: Any) -> Any:
    return array.copy().compute_chunk_sizes() if math.isnan(array.size) else array


def _check_and_cast_block(block: Any, name: str, block_info: Any = None) -> Array:
    """Dask trusts the shapes that a graph declares, and kernels check no indices."""
    expected, actual = block_info[None]["chunk-shape"], np.shape(block)
    if len(actual) != len(expected) or any(abs(a - b) > 0 for a, b in zip(actual, expected)):
        raise ValueError(
            f"{name} has a chunk of shape {actual}, but declares {expected}. Pass the true chunks "
            f"to map_blocks, or use {name}.compute_chunk_sizes(). If the sizes vary between "
            "passes, as after a merge, call persist() first."
        )
    return cast_block(block, name)


def _cast_blocks(array: Any, name: str) -> Any:
    """A rechunk casts each block to the dtype of the first, whatever the array declares."""
    return array.map_blocks(_check_and_cast_block, name, meta=np.empty((0,) * array.ndim))


def check_dask_array(X: Any) -> Any:
    """``X`` in float64, with whole rows in each chunk. Their number may still be unknown."""
    if not hasattr(X := unwrap_xarray(X), "numblocks"):
        raise TypeError(
            f"X must be a Dask array, got a lazy {type(X).__name__}. Convert a DataFrame with "
            "X.to_dask_array(lengths=True), and an xarray Dataset with X.to_dataarray().T.data."
        )
    if X.ndim != 2 or not X.shape[1] > 0:
        raise ValueError(
            f"X must have shape (n_samples, n_features) with n_features >= 1, got {X.shape}. "
            "Use X.reshape(-1, 1) for one feature, or X.compute_chunk_sizes() for unknown sizes."
        )
    if (X := _cast_blocks(X, "X")).numblocks[1] == 1:
        return X
    return X.rechunk({1: -1} if math.isnan(X.shape[0]) else {0: "auto", 1: -1})


def _run_task[T](task: BlockTask[T], X: Array, weights: Array | None) -> T:
    """A shard's blocks have a leading axis of length 1."""
    with manage_threads(), np.errstate(all="ignore"):
        return task(X.reshape(-1, X.shape[-1]), None if weights is None else weights.ravel())


def _partition_rows(
    block: Array, n_shards: int, groups_per_block: int, block_id: Any = None
) -> Array:
    """Reshape (n_groups * n_shards, ...) to (n_shards, n_groups, ...)."""
    first_group = block_id[1] * groups_per_block
    groups = first_group + np.arange(len(block) // n_shards)
    rows = compute_shard_rows(groups, np.arange(n_shards)[:, None], n_shards)
    return block[rows - first_group * n_shards]


class DaskSamples(ChunkedSamples):
    def __init__(self, X: Any, sample_weight: Any):
        self._X = _resolve_chunk_sizes(check_dask_array(X))
        edges = pairwise(np.cumsum([0, *self._X.chunks[0]]).tolist())
        super().__init__([slice(*edge) for edge in edges if edge[0] < edge[1]], self._X.shape[1])
        self._weights = None if sample_weight is None else self._align_weights(sample_weight)

    def _align_weights(self, weights: Any) -> Any:
        if np.isscalar(weights):
            weights = da.full(self.n_samples, weights, chunks=self._X.chunks[:1])
        if not is_dask_collection(weights):
            weights = np.asarray(convert_missing_values(weights, "sample_weight"))
        weights = _resolve_chunk_sizes(da.asarray(unwrap_xarray(weights)))
        if weights.shape != (self.n_samples,):
            raise ValueError(
                f"sample_weight.shape == {weights.shape}, expected {(self.n_samples,)}!"
            )
        return _cast_blocks(weights, "sample_weight").rechunk(self._X.chunks[:1])

    def _delay_tasks(self, tasks: Sequence[BlockTask[Any]], transform: Callable[[Any], Any]) -> Any:
        """One task for each non-empty block of the transformed samples and weights."""
        X = transform(self._X)
        weights = [None] * X.numblocks[0]
        if self._weights is not None:
            weights = list_blocks(transform(self._weights))
        blocks = (pair for *pair, size in zip(list_blocks(X), weights, X.chunks[0]) if size)
        return [dask.delayed(_run_task)(task, *pair) for task, pair in zip(tasks, blocks)]

    def _run_on_chunks[T, R](
        self, tasks: Sequence[BlockTask[T]], combine: Callable[[list[T]], R]
    ) -> R:
        return dask.delayed(combine)(self._delay_tasks(tasks, lambda array: array)).compute()

    def _run_on_shards[T](self, tasks: Sequence[BlockTask[T]]) -> Iterator[T]:
        n_shards = len(tasks)
        n_groups = self.n_samples // n_shards
        groups_per_block = math.ceil(max(self._X.chunks[0]) / n_shards)

        def shuffle_rows(array: Any) -> Any:
            array = array[: n_groups * n_shards].rechunk({0: groups_per_block * n_shards})
            group_counts = tuple(size // n_shards for size in array.chunks[0])
            partitioned_rows = array.map_blocks(
                _partition_rows,
                n_shards,
                groups_per_block,
                new_axis=0,
                chunks=((n_shards,), group_counts, *array.chunks[1:]),
                meta=np.empty((0,) * (array.ndim + 1)),
            )
            return partitioned_rows.rechunk({0: 1, 1: -1})

        # On a cluster, persist returns at once.
        pending = deque(dask.persist(*self._delay_tasks(tasks, shuffle_rows)))
        while pending:
            yield pending.popleft().compute()  # and the worker can then release the result
