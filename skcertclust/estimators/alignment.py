"""Aligns pandas objects and dicts that hold per-sample values with the rows of X."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._utils.typing import Array
from ..problems.correlation.graphs import get_graph_library, list_nodes
from ..problems.correlation.similarity_validation import is_dataframe, reorder_columns


def get_sample_index(X: Any) -> Any:
    """The index of a pandas Series or DataFrame, an array of a graph's nodes, or else None."""
    if get_graph_library(X):
        return list_nodes(X)
    return X.index if hasattr(X, "iloc") else None


def to_pandas_index(sample_index: Any) -> Any:
    """Call it only beside a pandas object, since pandas is not a dependency."""
    import pandas

    is_array = isinstance(sample_index, np.ndarray)
    return pandas.Index(sample_index, tupleize_cols=False) if is_array else sample_index


def _align_mapping(values: Mapping[Any, Any], ids: Sequence[Any], name: str) -> list[Any]:
    """The value of each of ``ids``, or None."""
    if unknown := values.keys() - set(ids):
        raise ValueError(
            f"{name} has the keys {sorted(unknown, key=repr)[:5]}, which are not samples of X. Its "
            "keys must be nodes of a graph, index labels of a DataFrame, or else row numbers."
        )
    if len(set(ids)) < len(ids):
        raise ValueError(f"{name} is matched by id, but the ids of X repeat. Pass an array.")
    return list(map(values.get, ids))


def _find_row_order(index: Any, sample_index: Any, name: str) -> Array:
    """The position in ``index`` of each label of ``sample_index``."""
    actual, expected = index.map(str), sample_index.map(str)  # a CSV file turns numbers into text
    for source, target in ((index, sample_index), (actual, expected)):
        if source.is_unique and target.is_unique and len(source) == len(target):
            order = source.get_indexer(target)
            if (order >= 0).all():
                return order
    missing, extra = (
        list(a.difference(b)[:5]) for a, b in ((expected, actual), (actual, expected))
    )
    cause = f"missing {missing}, unexpected {extra}" if missing or extra else "a label is repeated"
    raise ValueError(
        f"{name} has an index that does not match the index of X: {cause}. Write "
        f"{name}.reindex(X.index) to match by label, or {name}.to_numpy() to match by position."
    )


def align_to_samples(values: Any, sample_index: Any, name: str, n_samples: int) -> Any:
    """Reorder a Series, DataFrame or dict to ``sample_index``, which is None if X has no index."""
    if isinstance(values, Mapping) and not sparse.issparse(values):  # dok_array is a dict
        ids = range(n_samples) if sample_index is None else sample_index.tolist()
        return _align_mapping(values, ids, name)
    index = values.index if hasattr(values, "iloc") else None
    if index is not None and isinstance(sample_index, np.ndarray):
        sample_index, index = to_pandas_index(sample_index), index.to_flat_index()
    if index is None or (sample_index is not None and index.equals(sample_index)):
        return values
    if sample_index is None:
        if index.is_monotonic_increasing:
            return values
        raise ValueError(
            f"{name} has an index that is not ascending, {index[:5].tolist()}..., and X has no "
            f"index to match it with. Write {name}.reindex(ids).to_numpy(), where ids holds the "
            f"id of each row of X, or {name}.to_numpy() if it is already in the order of X."
        )
    order = _find_row_order(index, sample_index, name)
    if is_dataframe(values) and values.shape[1] == len(index):  # a matrix of pairs
        return reorder_columns(values).iloc[order, order]
    return values.iloc[order]


def check_same_index(values: Any, X: Any, name: str) -> None:
    """Refuse the labels of X in another order, for values that are read by position."""
    index, expected = get_sample_index(values), get_sample_index(X)
    if index is None or expected is None or index.equals(expected):
        return
    if len(index) == len(expected) and index.isin(expected).all():
        raise ValueError(
            f"{name} is read by position, but has the labels of X in another order. Write "
            f"{name}.reindex(X.index) to match by label, or {name}.to_numpy() to match by position."
        )
