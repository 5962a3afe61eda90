"""Encodes labels, group ids and record ids of any hashable type as integers."""

from collections.abc import Iterator, Set
from itertools import count
from numbers import Real
from typing import Any

import numpy as np

from .._utils.labels import is_missing
from .._utils.typing import Array
from ..problems.correlation.graphs import get_graph_library
from ..problems.lazy_arrays import load_into_memory
from ..problems.sample_errors import SampleError
from .alignment import align_to_samples


def _squeeze_column(values: Any) -> Any:
    """Reduce shape (n, 1) to (n,), in the same library, which preserves nullable integers."""
    if isinstance(values, list):
        is_nested = all(isinstance(row, list) and len(row) == 1 for row in values)
        return [row[0] for row in values] if is_nested else values
    if getattr(values, "shape", ())[1:] != (1,):
        return values
    if isinstance(values, np.matrix):
        return values.A1
    return getattr(values, "iloc", values)[:, 0]


def to_column(values: Any, name: str, length: int | None = None) -> Array:
    """A 1-d array that keeps each value's type. NumPy would turn 1 and "1" both into text."""
    values = _squeeze_column(load_into_memory(values, name))
    if isinstance(values, np.ma.MaskedArray) and values.ndim == 1:
        values = values.tolist()  # masked entries become None
    if isinstance(values, list | tuple):
        column = np.fromiter(values, dtype=object, count=len(values))
        value_types = set(map(type, values))
        if value_types & {list, np.ndarray}:
            raise ValueError(
                f"{name} must be one column of single values. Got nested lists. If each list is a "
                f"cluster of a partition, pass map(set, {name})."
            )
        if value_types == {float} or (value_types == {int} and max(map(abs, values)) < 2**63):
            column = np.array(values)
    else:
        column = np.asarray(values)
        to_list = getattr(values, "to_list", None) or getattr(values, "tolist", None)
        if to_list and column is not values and column.dtype.kind == "f" and np.isnan(column).any():
            column = to_column(to_list(), name)  # nullable integers lose digits as floats
    if column.ndim != 1 or length not in (None, len(column)):
        expected = (
            "be one column" if length is None else f"hold one value for each of the {length} rows"
        )
        raise ValueError(f"{name} must {expected}. Got shape {column.shape}.")
    return column


def is_missing_id(column: Array) -> Array:
    """Blank text counts too, since that is how an empty cell reads where all cells are text."""
    missing = is_missing(column)
    if column.dtype.kind in "OSTU":
        missing |= np.fromiter(
            (isinstance(value, str | bytes) and not value.strip() for value in column), bool
        )
    return missing


def check_id_precision(column: Array, name: str) -> None:
    """One empty cell makes pandas read a column of integers as floats, which merges long ids."""
    if column.dtype.kind == "f":
        is_rounded = np.abs(column) >= 2.0 ** (np.finfo(column.dtype).nmant + 1)
        if is_rounded.any():
            raise ValueError(
                f"{name} holds floats, and the id {column[is_rounded][0]} at row "
                f"{is_rounded.argmax()} may have lost its last digits. Read ids as integers or "
                "text, such as dtype=str."
            )


def factorize_values(column: Array) -> tuple[Array, Array]:
    """The distinct values, sorted where they can be, and the index of each value in them."""
    if column.dtype != object:
        return np.unique(column, return_inverse=True)
    first_rows: dict[Any, int] = {}
    try:
        first_occurrences = np.fromiter(
            map(first_rows.setdefault, column, count()), np.int64, len(column)
        )
    except TypeError as error:
        raise ValueError(f"Labels and ids must be single hashable values: {error}.") from error
    values, rows = list(first_rows), np.fromiter(first_rows.values(), np.int64)
    if any(all(issubclass(t, kind) for t in set(map(type, values))) for kind in (str, Real)):
        rows = rows[sorted(range(len(values)), key=values.__getitem__)]
    codes = np.empty(len(column), dtype=np.int64)
    codes[rows] = np.arange(len(rows))
    return column[rows], codes[first_occurrences]


def _reject_noise_label(unique_labels: Array, codes: Array) -> None:
    """Density-based estimators label noise -1. A single such row is a singleton either way."""
    values = unique_labels.tolist()
    noise_codes = [code for code, value in enumerate(values) if value in (-1, "-1")]
    is_binary = len(values) == 2 and (1 in values or "1" in values)
    if not is_binary and (noise_count := np.isin(codes, noise_codes).sum()) > 1:
        raise ValueError(
            f"labels is -1 for {noise_count} rows. In DBSCAN, HDBSCAN and OPTICS, -1 means noise, "
            "not a cluster. Drop these rows from the data and the labels (labels != -1), or make "
            "each a singleton with np.where(labels == -1, labels.max() + 1 + "
            "np.arange(len(labels)), labels). If they are one cluster, pass labels + 1."
        )


def _map_sets(sets: list[Any], name: str) -> dict[Any, int]:
    labels = {member: label for label, members in enumerate(sets) for member in members}
    if len(labels) < sum(map(len, sets)):
        repeated = next(
            m for label, members in enumerate(sets) for m in members if labels[m] != label
        )
        raise ValueError(f"{name} has {repeated!r} in two sets. Clusters must be disjoint.")
    return labels


def _read_membership(partition: Any, sample_index: Any, name: str) -> Any:
    """A dict if the partition's graph names the samples, or else a list in their order."""
    graph, labels = getattr(partition, "graph", None), list(partition.membership)
    if sample_index is None or graph is None or get_graph_library(graph) != "igraph":
        return labels
    ids, indices = sample_index.tolist(), list(range(len(labels)))
    # Graph.from_networkx sets "_nx_name".
    name_lists = [graph.vs[key] for key in ("_nx_name", "name") if key in graph.vertex_attributes()]
    id_of_text = dict(zip(map(str, ids), ids))  # a CSV file turns numbers into text
    for names in name_lists:
        for matched in (names, [id_of_text.get(str(each)) for each in names]):
            if set(matched) == set(ids):
                return labels if matched == ids else dict(zip(matched, labels))
    if name_lists and ids != indices:
        raise ValueError(
            f"{name} is for the vertices {name_lists[0][:5]}..., which are not the samples of X, "
            f"{ids[:5]}... Pass {name}.membership if vertex i is the i-th sample."
        )
    if ids != indices and set(ids) == set(indices):
        raise ValueError(
            f"{name} has vertices without names, and the nodes of X are those numbers in another "
            f"order. Pass dict(enumerate({name}.membership)) if vertex i is node i, or "
            f"{name}.membership if it is the i-th node."
        )
    return labels


def read_partition(partition: Any, n_samples: int, sample_index: Any, name: str) -> Array:
    """The label of each sample (n_samples,), which is None where a dict or the sets omit it.

    ``partition`` may also be an iterable of sets, or have a ``membership``, as those of igraph do.
    """
    if hasattr(type(partition), "fit"):
        raise ValueError(
            f"{name} must hold one label for each row. Got the estimator "
            f"{type(partition).__name__}. Pass estimator.labels_, or estimator.fit_predict(X)."
        )
    if hasattr(type(partition), "membership") or "membership" in getattr(partition, "__dict__", ()):
        partition = _read_membership(partition, sample_index, name)
    if isinstance(partition, Iterator | Set):
        partition = list(partition)
    if isinstance(partition, list | tuple) and all(isinstance(each, Set) for each in partition):
        # One frozenset for each sample is a label, unless the sets are those of a partition.
        is_hashable = all(isinstance(each, frozenset) for each in partition)
        if not (is_hashable and len(set(partition)) < len(partition) == n_samples):
            partition = _map_sets(list(partition), name)
    return to_column(align_to_samples(partition, sample_index, name, n_samples), name, n_samples)


def encode_labels(labels: Any, n_samples: int, sample_index: Any = None) -> Array:
    """Number the clusters from 0. ``sample_index`` is the index of X, if X is a DataFrame."""
    column = read_partition(labels, n_samples, sample_index, "labels")
    if (missing := is_missing(column)).any():
        raise SampleError("labels is missing at {} {}. Give every row a label.", [missing.argmax()])
    unique_labels, codes = factorize_values(column)
    _reject_noise_label(unique_labels, codes)
    return codes
