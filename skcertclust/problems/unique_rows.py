"""The distinct rows of a matrix, in an order that depends on their values alone."""

import numpy as np
from scipy import sparse

from .._utils.chunks import iter_row_chunks
from .._utils.jit import as_read_only, jit_strict
from .._utils.typing import Array, Matrix


@jit_strict
def _hash_entry(bits: np.uint64, column: int) -> np.uint64:
    """The SplitMix64 finalizer of one entry. Zeros give 0, so sparse and dense rows agree."""
    if bits << np.uint64(1) == 0:
        return np.uint64(0)
    state = bits + np.uint64(column + 1) * np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@jit_strict
def _hash_dense_rows(X: Array, keys: Array) -> None:
    for i in range(len(X)):
        for j in range(X.shape[1]):
            keys[i] += _hash_entry(np.float64(X[i, j]).view(np.uint64), j)


@jit_strict
def _hash_sparse_rows(indptr: Array, indices: Array, bits: Array, keys: Array) -> None:
    for i in range(len(keys)):
        for p in range(indptr[i], indptr[i + 1]):
            keys[i] += _hash_entry(bits[p], indices[p])


@jit_strict
def hash_indexed_rows(X: Array, weights: Array, indices: Array) -> Array:
    """A uint64 key for each float64 row, which also depends on its weight and its index."""
    keys = np.empty(len(X), dtype=np.uint64)
    for i in range(len(X)):
        key = _hash_entry(np.float64(weights[i]).view(np.uint64), X.shape[1])
        for j in range(X.shape[1]):
            key += _hash_entry(np.float64(X[i, j]).view(np.uint64), j)
        keys[i] = _hash_entry(key, indices[i])
    return keys


def hash_rows(X: Matrix) -> Array:
    """A uint64 key for each row, which depends on its values and not on their dtype or format."""
    keys = np.zeros(X.shape[0], dtype=np.uint64)
    if sparse.issparse(X):
        _hash_sparse_rows(*map(as_read_only, (X.indptr, X.indices, X.data.view(np.uint64))), keys)
    else:
        _hash_dense_rows(as_read_only(X), keys)
    return keys


def find_unique_rows(X: Matrix, keep_mask: Array, keys: Array | None = None) -> tuple[Array, Array]:
    """The index (n_unique,) of each distinct row, and the inverse map (n_rows,).

    Rows outside ``keep_mask`` have the inverse -1. The order is pseudo-random, so any prefix is a
    uniform sample. The ``keys`` of `hash_rows` only sort: rows merge when their entries are equal.
    """
    keys = hash_rows(X) if keys is None else keys
    order = np.argsort(keys)
    if not keep_mask.all():
        order = order[keep_mask[order]]
    keys = keys[order]
    collisions = np.flatnonzero(keys[1:] == keys[:-1]) + 1
    is_new = np.ones(len(order), dtype=bool)
    for batch in iter_row_chunks(len(collisions), X.size // X.shape[0]):
        chunk = collisions[batch]
        is_new[chunk] = (X[order[chunk]] != X[order[chunk - 1]]).sum(axis=1) > 0
    inverse = np.full(X.shape[0], -1)
    inverse[order] = np.cumsum(is_new) - 1
    return order[is_new], inverse
