"""Errors that name samples: by row number, or by id where the input has ids."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_MAX_LISTED_SAMPLES = 12


class SampleError(ValueError):
    """``SampleError(template, rows)``, where ``template`` has ``{} {}`` for "rows 1 and 2"."""

    ids: Sequence[Any] | None = None

    def __str__(self) -> str:
        template, rows = self.args
        listed = [int(row) for row in rows[:_MAX_LISTED_SAMPLES]]
        names = [repr(row if self.ids is None else self.ids[row]) for row in listed]
        names += [f"{len(rows) - len(listed):,} more"] * (len(rows) > len(listed))
        text = " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
        return template.format(("row" if self.ids is None else "id") + "s" * (len(rows) > 1), text)


@contextmanager
def name_samples(ids: Any) -> Iterator[None]:
    """Let a `SampleError` name its samples by ``ids``, an array or an index, if not None."""
    try:
        yield
    except SampleError as error:
        error.ids = None if ids is None else ids.tolist()
        raise
