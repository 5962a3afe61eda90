"""Chunks of rows that bound the size of temporary arrays."""

from collections.abc import Iterator


def iter_row_chunks(n_rows: int, width: int, max_entries: int = 2**22) -> Iterator[slice]:
    """Ranges of at least one row that hold up to ``max_entries`` entries each."""
    size = max(max_entries // max(width, 1), 1)
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))
