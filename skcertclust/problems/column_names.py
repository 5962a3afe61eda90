"""Matches the columns of a DataFrame, from any library, by name."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import narwhals.stable.v2 as nw
from narwhals.exceptions import DuplicateError


def get_column_names(X: Any) -> tuple[str, ...] | None:
    """None unless ``X`` is a DataFrame whose columns have distinct strings as names."""
    with suppress(DuplicateError):
        frame = nw.from_native(X, eager_only=True, pass_through=True)
        if isinstance(frame, nw.DataFrame) and all(isinstance(c, str) for c in frame.columns):
            return tuple(map(str, frame.columns))
    return None


def match_columns(
    X: Any, expected: Sequence[str] | None, name: str, is_pairwise: bool = False
) -> Any:
    """``X`` with its columns, and its rows if ``is_pairwise``, in the order of ``expected``.

    If either side has no names, ``X`` is read by position.
    """
    if expected is None or (actual := get_column_names(X)) in (None, tuple(expected)):
        return X
    indices = {column: index for index, column in enumerate(actual or ())}
    if sorted(indices) != sorted(expected):
        missing, extra = (
            sorted({*a} - {*b})[:5] for a, b in ((expected, indices), (indices, expected))
        )
        raise ValueError(
            f"{name} has other column names than expected: missing {missing}, unexpected {extra}. "
            f"Rename or drop them, or pass {name}.to_numpy() to match by position"
        )
    order = [indices[column] for column in expected]
    return nw.from_native(X)[order if is_pairwise else slice(None), order].to_native()
