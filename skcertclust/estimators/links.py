"""Parses ``must_link`` and ``cannot_link``, for all estimators."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from .._utils.labels import downcast_integers
from .._utils.typing import Array
from ..problems.correlation.similarity_validation import check_unmasked, reorder_columns
from ..problems.links import count_group_pairs, find_equal_key_pairs
from .alignment import align_to_samples, get_sample_index
from .label_encoding import check_id_precision, factorize_values, is_missing_id, to_column
from .param_validation import is_count


class LinkMatrix(sparse.csr_array):
    """Pairs of samples, with the ``ids`` by which errors name its rows."""

    ids: Array | None = None


def _describe_formats(name: str, n_samples: int) -> str:
    return (
        f"{name} must hold one group id for each of the {n_samples} rows, or be a sparse matrix of "
        f"shape {(n_samples, n_samples)} that marks pairs, as from links_from_pairs. Only group "
        "ids survive cross-validation."
    )


def _extract_pairs(matrix: Any, name: str, n_samples: int) -> Array:
    """The indices of the non-zero off-diagonal entries, of shape (n_pairs, 2)."""
    if matrix.shape != (n_samples, n_samples):
        raise ValueError(f"{_describe_formats(name, n_samples)} Got shape {matrix.shape}.")
    check_unmasked(matrix, name, skip_diagonal=True)
    entries = sparse.coo_array(reorder_columns(matrix))
    is_pair = (entries.row != entries.col) & (entries.data != 0)
    if (is_invalid := is_pair & ~(entries.data > 0)).any():
        index = is_invalid.argmax()
        raise ValueError(
            f"{name} is {entries.data[index]} for the pair ({entries.row[index]}, "
            f"{entries.col[index]}). Mark its pairs with 1, and leave all others 0."
        )
    return np.c_[entries.row, entries.col][is_pair]


def _is_index_pair(value: Any, n_samples: int) -> bool:
    is_pair = isinstance(value, tuple | list | np.ndarray) and len(value) == 2
    return is_pair and all(is_count(row, 0) and row < n_samples for row in value)


def _encode_groups(constraint: Any, name: str, n_samples: int) -> Array:
    """Group codes of shape (n_samples,), with -1 for none. Rejects ambiguous formats."""
    is_collection = isinstance(constraint, list | tuple | set) and constraint
    if is_collection and all(_is_index_pair(value, n_samples) for value in constraint):
        raise ValueError(f"{_describe_formats(name, n_samples)} Got a list of pairs.")
    column = to_column(constraint, name)
    if len(column) != n_samples:
        raise ValueError(f"{_describe_formats(name, n_samples)} Got {len(column)} values.")
    check_id_precision(column, name)
    codes, has_group = np.full(n_samples, -1), ~is_missing_id(column)
    if np.count_nonzero(column[has_group] == -1) > 1:
        raise ValueError(
            f"{name} gives several rows the id -1, which could be a group or mean none. "
            "Write None or NaN for no group, and give a real group another id."
        )
    codes[has_group] = factorize_values(column[has_group])[1]
    return codes


def _list_items(constraint: Any) -> list[Any]:
    """A tuple of arrays, lists and matrices holds several constraints. Any other holds ids."""
    is_nested = isinstance(constraint, tuple) and any(
        getattr(item, "shape", ())
        or isinstance(item, Mapping)
        or (isinstance(item, list) and len(item) != 2)
        for item in constraint
    )
    is_empty = isinstance(constraint, tuple) and all(item is None for item in constraint)
    items = constraint if is_nested or is_empty else [constraint]
    return [item for item in items if item is not None]


def _check_link_order(item: Any, name: str, sample_index: Any) -> None:
    """The ids of a `LinkMatrix` may be those of the index, or numbers that only look the same."""
    if not isinstance(item, LinkMatrix) or item.ids is None or sample_index is None:
        return
    ids, labels = item.ids.tolist(), sample_index.tolist()
    if ids != labels and set(ids) == set(labels):
        raise ValueError(
            f"{name} is read by position, but its ids are the labels of X in another order. Build "
            "it with ids=X.index, or the nodes of a graph, to match by label, or fit a plain "
            "matrix to match by position."
        )


def _reject_dict_of_pairs(item: Any, name: str, n_samples: int, sample_index: Any) -> None:
    """As group ids, distinct values constrain nothing. As partners, they would."""
    if not isinstance(item, dict) or sparse.issparse(item) or not 0 < len(item) < n_samples:
        return
    values = set(factorize_values(to_column(list(item.values()), name))[0].tolist())
    ids = range(n_samples) if sample_index is None else sample_index.tolist()
    if len(values) == len(item) and values.issubset(ids):
        raise ValueError(
            f"{name} is a dict whose values are distinct samples. A dict holds each sample's group "
            "id, so this would constrain nothing. For pairs, use links_from_pairs."
        )


def _parse_items(
    constraint: Any, name: str, n_samples: int, sample_index: Any
) -> tuple[list[Array], list[Array]]:
    """The group ids (n_samples,) and the pairs (n_pairs, 2), of each item that has that form."""
    groupings, pair_lists = [], []
    for item in _list_items(constraint):
        _check_link_order(item, name, sample_index)
        _reject_dict_of_pairs(item, name, n_samples, sample_index)
        item = align_to_samples(item, sample_index, name, n_samples)
        shape: tuple[int, ...] = getattr(item, "shape", ())
        if len(shape) != 2 or (shape[1] == 1 and not sparse.issparse(item)):
            groupings.append(_encode_groups(item, name, n_samples))
        else:
            pair_lists.append(_extract_pairs(item, name, n_samples))
    return groupings, pair_lists


def _join_groups(groupings: list[Array], pair_lists: list[Array], n_samples: int) -> Array:
    """The connected components (n_samples,) of all groups and pairs."""
    if len(groupings) == 1 and not pair_lists:
        return groupings[0]
    for groups in groupings:
        rows, representatives = np.flatnonzero(groups >= 0), np.empty(n_samples, dtype=np.int64)
        representatives[groups[rows]] = rows
        pair_lists = [*pair_lists, np.c_[rows, representatives[groups[rows]]]]
    pairs = np.vstack(pair_lists)
    graph = sparse.csr_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(n_samples, n_samples))
    return connected_components(graph, directed=False)[1]


def parse_links(
    n_samples: int, sample_index: Any, must_link: Any, cannot_link: Any
) -> dict[str, Any]:
    """The fields of a specification, for the constraints that are given.

    Of several cannot-link groupings, all but the one with most pairs are expanded into pairs.
    """
    fields = {}
    if any(items := _parse_items(must_link, "must_link", n_samples, sample_index)):
        fields["must_link"] = _join_groups(*items, n_samples)
    groupings, pair_lists = _parse_items(cannot_link, "cannot_link", n_samples, sample_index)
    if groupings:
        fields["cannot_link"], *others = sorted(groupings, key=count_group_pairs, reverse=True)
        for groups in others:
            pair_lists.append(
                find_equal_key_pairs(groups[groups >= 0], np.flatnonzero(groups >= 0))
            )
    if pair_lists:
        fields["cannot_link_pairs"] = np.vstack(pair_lists)
    return {field: downcast_integers(value) for field, value in fields.items()}


def find_sample_ids(X: Any, must_link: Any = None, cannot_link: Any = None, **_: Any) -> Any:
    """The ids by which an error names samples: of `links_from_pairs`, or else of ``X``, or None."""
    for item in (*_list_items(must_link), *_list_items(cannot_link)):
        if isinstance(item, LinkMatrix) and item.ids is not None:
            return item.ids
    index = get_sample_index(X)
    return None if index is None or np.array_equal(index, np.arange(len(index))) else index
