"""Chunks of rows that bound the size of temporary arrays."""

from collections.abc import Iterator

from sklearn.utils import gen_batches


def iter_row_chunks(n_rows: int, width: int) -> Iterator[slice]:
    """Ranges of rows that hold a few million entries each."""
    return gen_batches(n_rows, max(2**22 // max(width, 1), 1)) if n_rows else iter(())
