"""Recognizes and computes Dask collections. Dask is optional, so it is imported on use."""

from typing import Any

import numpy as np


class DataChangedError(ValueError):
    """Two passes over a lazy array gave different values, or the same in another order."""

    @classmethod
    def from_name(cls, name: str) -> DataChangedError:
        return cls(
            f"The values of {name} changed between two passes, or their order did, so no bound "
            "would hold for them. Dask's merge, shuffle and unseeded random steps give other rows "
            "in each pass. Call persist() on the table that X, sample_weight and labels come "
            "from, or write it to storage and read it from there."
        )


def is_dask_collection(values: Any) -> bool:
    """Dask's collection protocol, by which an xarray object has a graph only if it is lazy."""
    if type(values).__module__.startswith("xarray."):
        return values.__dask_graph__() is not None
    return hasattr(type(values), "__dask_graph__")


def unwrap_xarray(values: Any) -> Any:
    return values.data if type(values).__name__ == "DataArray" else values


def list_blocks(array: Any) -> Any:
    """The delayed blocks in C order. With query planning, an array has no ``to_delayed``."""
    from dask.core import flatten
    from dask.delayed import Delayed

    graph = array.__dask_graph__()
    return [Delayed(key, graph, layer=key[0]) for key in flatten(array.__dask_keys__())]


def _compute_once(collection: Any) -> Any:
    """Dask's own concatenation casts every block to the dtype of the first."""
    import dask

    if not hasattr(collection, "numblocks"):
        return collection.compute()
    blocks = np.empty(collection.numblocks, dtype=object)
    computed = dask.compute(*list_blocks(collection))
    is_mixed = len({block.dtype for block in computed}) > 1
    if any(np.ma.is_masked(block) or not isinstance(block, np.ndarray) for block in computed):
        return (collection.astype(float) if is_mixed else collection).compute()
    for index, block in enumerate(computed):
        blocks.flat[index] = np.asarray(block, dtype=object if is_mixed else None)
    return np.block(blocks.tolist())


def load_into_memory(values: Any, name: str) -> Any:
    """Compute a Dask collection, twice to confirm that it repeats. Other input is unchanged."""
    if not is_dask_collection(values):
        return values
    from dask.base import tokenize

    collection = unwrap_xarray(values)
    token = tokenize(_compute_once(collection))
    if tokenize(result := _compute_once(collection)) != token:
        raise DataChangedError.from_name(name)
    return result
