"""Converts lists of pairs of ids to sparse matrices: similarities, or constraints."""

from collections.abc import KeysView, Mapping, ValuesView
from contextlib import suppress
from decimal import Decimal
from numbers import Real
from typing import Any
from uuid import UUID

import numpy as np
from scipy import sparse

from .._utils.typing import Array, Matrix
from ..problems.correlation.problem import build_csr
from ..problems.correlation.similarity_validation import (
    SYMMETRY_TOLERANCE,
    estimate_scale,
    limit_scale,
)
from .input_checks import warn_caller
from .label_encoding import check_id_precision, factorize_values, is_missing_id, to_column
from .links import LinkMatrix

_TWO_TABLES_ADVICE = (
    "If left and right are row numbers of two tables, make the ids distinct, such as ('left', 1) "
    "and ('right', 1): [('left', i) for i in left]."
)


def _parse_number(text: Any, row: int) -> float:
    try:
        return float(text)
    except TypeError, ValueError:
        advice = " If the file has decimal commas, read it with decimal=','." * ("," in str(text))
        raise ValueError(
            f"score must hold numbers, and is {text!r} at row {row}.{advice}"
        ) from None


def _parse_scores(score: Any, n_pairs: int) -> Array:
    if isinstance(score, Real | Decimal) or getattr(score, "shape", None) == ():
        score = np.ma.repeat(score, n_pairs)
    column = to_column(score, "score", n_pairs)
    if column.dtype.kind in "biuf":
        scores = column.astype(np.float64)
    else:
        cells = enumerate(zip(column.tolist(), is_missing_id(column)))
        scores = np.array([np.nan if blank else _parse_number(x, row) for row, (x, blank) in cells])
    if not (is_finite := np.isfinite(scores)).all():
        raise ValueError(
            f"score is {scores[is_finite.argmin()]} at row {is_finite.argmin()}. Drop the pairs "
            "that have no score, and clip infinite ones."
        )
    return scores


def _normalize_id(value: Any) -> Any:
    """The text of an id, without the differences that reading it from a file can introduce."""
    if isinstance(value, tuple):
        return tuple(map(_normalize_id, value))
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value)
    return text.strip().removesuffix(".0")


def _check_id_spellings(unique_ids: Array) -> None:
    """An id that two columns or files spell in two ways would split its record."""
    if unique_ids.dtype.kind not in "OSTU":
        return
    values = unique_ids.tolist()
    parsed: dict[Any, Any] = {v: v for v in values if isinstance(v, Real | Decimal | UUID)}
    has_uuids = any(isinstance(value, UUID) for value in parsed)
    spellings: dict[Any, Any] = {}
    for value in values:
        text = _normalize_id(value)
        other = spellings.setdefault(text, value)
        if type(other) is type(value) and not isinstance(value, str | bytes | tuple):
            other = value  # distinct objects of one class may have the same text
        if parsed and isinstance(value, str | bytes):
            with suppress(ValueError):
                other = parsed.get(int(text) if text.isdecimal() else float(text), other)
            if has_uuids:
                with suppress(ValueError):
                    other = parsed.get(UUID(text), other)
        if other is not value:
            raise ValueError(
                f"The ids {other!r} and {value!r} look like one record. Read all id columns as "
                "one type, such as dtype=str, and strip their spaces. If they are two records, "
                "list both in ids."
            )


def _order_ids(ids: Any) -> Any:
    """A dict keeps its order. A set is sorted, since its order varies between processes."""
    if isinstance(ids, Mapping | KeysView | ValuesView):
        return list(ids)
    if isinstance(ids, set | frozenset):
        try:
            return sorted(ids)
        except TypeError:
            return sorted(ids, key=repr)
    return ids


def _encode_ids(columns: dict[str, Array]) -> tuple[Array, dict[str, Array]]:
    """The distinct ids of all the columns, and each column as indices into them."""
    nonempty = [column for column in columns.values() if len(column)] or [columns["left"]]
    is_mixed = len({column.dtype.kind for column in nonempty}) > 1
    unique_ids, codes = factorize_values(
        np.concatenate(nonempty, dtype=object if is_mixed else None)
    )
    stops = np.cumsum([len(column) for column in columns.values()])
    indices, is_blank = dict(zip(columns, np.split(codes, stops))), is_missing_id(unique_ids)
    for name, column in columns.items():
        if (missing := is_blank[indices[name]]).any():
            raise ValueError(
                f"{name} has no id at row {missing.argmax()}. Fill it in, or drop that row. If the "
                "id is text such as 'NA', read the file with keep_default_na=False."
            )
        check_id_precision(column, name)
    return unique_ids, indices


def _find_id_rows(unique_ids: Array, listed: Array) -> Array:
    """The position of each of ``unique_ids`` in the user's list, which ``listed`` encodes."""
    counts = np.bincount(listed, minlength=len(unique_ids))
    if not counts.all():
        _check_id_spellings(unique_ids)
    for is_invalid, cause in (
        (counts > 1, "is repeated in ids"),
        (counts == 0, "is in a pair, but not in ids"),
    ):
        if is_invalid.any():
            example = unique_ids[is_invalid][:1].tolist()[0]
            raise ValueError(f"The id {example!r} {cause}. List every record once.")
    return np.argsort(listed)


def _check_self_pairs(left: Array, right: Array, scores: Array, ids: Array) -> None:
    """Detect two tables that share ids. ``left`` and ``right`` are indices into ``ids``."""
    is_self_pair = left == right
    if not is_self_pair.any():
        return
    example = ids[left[is_self_pair][:1]].tolist()[0]
    if is_self_pair.all():
        raise ValueError(
            f"left equals right in every pair, such as {(example, example)}. {_TWO_TABLES_ADVICE} "
            "Otherwise drop these pairs, and list the records in ids."
        )
    # The diagonal of one table's matrix is usually 0 or the maximum score.
    diagonal = scores[is_self_pair]
    if not diagonal.any() or np.allclose(diagonal, scores.max(), SYMMETRY_TOLERANCE, 0.0):
        return
    keys, reversed_keys = left * len(ids) + right, right * len(ids) + left
    if not np.isin(reversed_keys, keys).all():  # not the long form of a whole matrix
        warn_caller(
            f"left equals right in {len(diagonal)} of {len(scores)} pairs, such as "
            f"{(example, example)}, and their scores are ignored, except as self-loops by "
            f"threshold='modularity'. {_TWO_TABLES_ADVICE} Otherwise drop these pairs, unless they "
            "are self-loops."
        )


def _merge_repeated_pairs(left: Array, right: Array, scores: Array, ids: Array) -> Matrix:
    """Average the scores of a pair that differ by rounding, as for the two sides of a matrix."""
    n_records, scale = len(ids), estimate_scale(scores[left != right])
    keys = np.minimum(left, right) * n_records + np.maximum(left, right)
    order = np.argsort(keys)
    keys, scores = keys[order], scores[order]
    starts = np.flatnonzero(np.diff(keys, prepend=-1))
    first, second = np.divmod(keys[starts], max(n_records, 1))
    low, high = np.minimum.reduceat(scores, starts), np.maximum.reduceat(scores, starts)
    differs, magnitudes = low != high, np.maximum(-low, high)
    scale = limit_scale(scale, magnitudes.max(initial=0.0, where=differs))
    if (is_conflict := high > low + SYMMETRY_TOLERANCE * np.maximum(magnitudes, scale)).any():
        index = is_conflict.argmax()
        names = ids[[first[index], second[index]]].tolist()
        raise ValueError(
            f"The pair {tuple(names)} has two scores, {high[index]} and {low[index]}. Keep one, or "
            f"combine them first. {_TWO_TABLES_ADVICE}"
        )
    scores, is_pair = np.where(differs, 0.5 * low + 0.5 * high, low), first != second
    coordinates = np.r_[first, second[is_pair]], np.r_[second, first[is_pair]]
    S = sparse.csr_array((np.r_[scores, scores[is_pair]], coordinates), (n_records, n_records))
    return build_csr(S.data, S.indices, S.indptr)


def _index_pairs(columns: dict[str, Array], ids: Any) -> tuple[Array, Array, Array]:
    """The rows of the columns "left" and "right", and the id of each row."""
    if ids is not None:
        columns = columns | {"ids": to_column(_order_ids(ids), "ids")}
    unique_ids, indices = _encode_ids(columns)
    if ids is None:
        _check_id_spellings(unique_ids)
        return indices["left"], indices["right"], unique_ids
    rows = _find_id_rows(unique_ids, indices["ids"])
    return rows[indices["left"]], rows[indices["right"]], columns["ids"].copy()


def links_from_pairs(left: Any, right: Any, ids: Any) -> Matrix:
    """Build a ``must_link`` or ``cannot_link`` matrix from pairs of ids.

    Parameters
    ----------
    left, right : array-like of shape (n_pairs,)
        The two samples of each pair, in either order. There may be no pairs.
    ids : array-like of shape (n_samples,)
        The id of each row of the data, in order: such as ``X.index``, or the ids that
        :func:`similarity_from_pairs` returns. Errors of a fit name samples by these.

    Returns
    -------
    links : sparse array of shape (n_samples, n_samples)
        Symmetric, and True for each pair.

    Examples
    --------
    >>> from skcertclust import links_from_pairs
    >>> links_from_pairs(["c"], ["a"], ids=["a", "b", "c"]).toarray()[0].tolist()
    [False, False, True]
    """
    if ids is None or isinstance(ids, set | frozenset):
        raise ValueError(f"ids must list the id of each row in order. Got {type(ids).__name__}.")
    columns = {"left": to_column(left, "left")}
    columns["right"] = to_column(right, "right", len(columns["left"]))
    first, second, ids = _index_pairs(columns, ids)
    if (is_self_pair := first == second).any():
        raise ValueError(
            f"left and right are both {ids[first[is_self_pair]].tolist()[0]!r} at row "
            f"{is_self_pair.argmax()}. Drop the pairs of a sample with itself."
        )
    entries = np.ones(2 * len(first), dtype=bool), (np.r_[first, second], np.r_[second, first])
    links = LinkMatrix(entries, shape=(len(ids), len(ids)))
    links.ids = ids
    return links


def similarity_from_pairs(
    left: Any, right: Any, score: Any, ids: Any = None
) -> tuple[Matrix, Array]:
    """Build the symmetric sparse similarity matrix of scored pairs of records.

    Parameters
    ----------
    left, right : array-like of shape (n_pairs,)
        The two records of each pair, as ids of any hashable type, in either order. The score of a
        record with itself goes on the diagonal, which a fit reads only with
        ``threshold="modularity"``, as a self-loop. Two tables need distinct ids, such as
        ``("left", 1)`` and ``("right", 1)``.
    score : float or array-like of shape (n_pairs,)
        The similarity of each pair, or of all pairs. A pair may repeat, with the same score up to
        float32 rounding.
    ids : array-like of shape (n_records,), set or dict keys, default=None
        All records, in the order of the result. A set is sorted. Give it to keep records that are
        in no pair.

    Returns
    -------
    S : sparse array of shape (n_records, n_records)
        The scores. A score of 0 is stored, and so differs from a pair that is absent.
    ids : ndarray of shape (n_records,)
        The id of each row: as given, or else sorted where the ids can be.

    Examples
    --------
    >>> from skcertclust import similarity_from_pairs
    >>> S, ids = similarity_from_pairs(["b", "b"], ["a", "c"], [0.9, 0.2])
    >>> ids.tolist(), float(S[0, 1])
    (['a', 'b', 'c'], 0.9)
    """
    columns = {"left": to_column(left, "left")}
    n_pairs = len(columns["left"])
    columns["right"] = to_column(right, "right", n_pairs)
    scores = _parse_scores(score, n_pairs)
    if ids is None and not n_pairs:
        raise ValueError(
            "There are no pairs and no ids, so there are no records. Write "
            "similarity_from_pairs(left, right, score, ids=all_ids) to get singletons."
        )
    first, second, ids = _index_pairs(columns, ids)
    _check_self_pairs(first, second, scores, ids)
    return _merge_repeated_pairs(first, second, scores, ids), ids
