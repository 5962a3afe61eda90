"""Validation of a precomputed similarity matrix, and its conversion to symmetric CSR."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from ..distances import to_canonical_csr
from ..integer_residuals import MAX_EXACT_INTEGER, compute_residuals
from ..sample_validation import sum_integer_duplicates
from .dense_pairs import collect_nonzeros
from .problem import build_csr

# The relative difference between S[i, j] and S[j, i] that float32 arithmetic can cause.
SYMMETRY_TOLERANCE = 4e-6

# The number of rows from which the scale of the entries is estimated.
_N_SAMPLED_ROWS = 200

# Indices are 32-bit, and each pair is stored twice.
MAX_ENTRIES = 2**29

_NOT_FINITE_MESSAGE = (
    "The similarity of the pair ({}, {}) is {}, and NaN and infinity are not allowed. For "
    "'unknown' write the threshold. For 'never' or 'always', clip to a finite number, or use "
    "cannot_link or must_link."
)


class AsymmetryError(ValueError):
    """The two entries of a pair differ by more than rounding."""

    pair: tuple[int, int]


def check_entry_count(n_entries: int, name: str, remedy: str) -> None:
    if n_entries > MAX_ENTRIES:
        raise ValueError(
            f"{name} has {n_entries:,} entries, and the limit is {MAX_ENTRIES:,}. {remedy}"
        )


def check_similarity_count(n_entries: int) -> None:
    remedy = "Use affinity='nearest_neighbors', or a sparse precomputed matrix with fewer pairs."
    check_entry_count(n_entries, "The similarity matrix", remedy)


def reorder_columns(frame: Any, ids: Any = None) -> Any:
    """A pandas DataFrame with its columns in the order of ``ids``, by default its index.

    Any other type is returned unchanged.
    """
    if not is_dataframe(frame):
        return frame
    ids = frame.index if ids is None else ids
    names, expected = frame.columns.map(str), ids.map(str)  # a CSV file turns numbers into text
    if names.equals(expected):
        return frame
    if names.is_unique and expected.is_unique and len(names) == len(expected):
        for indices in (frame.columns.get_indexer(ids), names.get_indexer(expected)):
            if (indices >= 0).all():
                return frame.iloc[:, indices]
    is_unlabeled = any(list(axis) == list(range(len(axis))) for axis in (frame.columns, ids))
    if len(names) != len(expected) or (is_unlabeled and not names.isin(expected).any()):
        return frame
    difference = sorted(set(names) ^ set(expected))[:5] or "a repeated label"
    raise ValueError(
        "The DataFrame's columns must hold the same distinct labels as the rows that are "
        f"clustered. They differ at {difference}. "
        "Relabel them, or pass frame.to_numpy() to match by position."
    )


def is_dataframe(S: Any) -> bool:
    return hasattr(S, "iloc") and hasattr(S, "columns")


def drop_repeated_names(S: Any) -> Any:
    """Number the columns of a DataFrame if their names repeat, which scikit-learn rejects."""
    if is_dataframe(S) and not S.columns.is_unique:
        return S.set_axis(range(S.shape[1]), axis="columns")
    return S


def extract_stored_entries(S: Matrix) -> Matrix:
    """A CSR array of what a sparse matrix stores, or of the non-zeros of a dense one."""
    check_similarity_count(S.nnz if sparse.issparse(S) else int(np.count_nonzero(S)))
    if sparse.issparse(S):
        S = to_canonical_csr(sum_integer_duplicates(S))
        return build_csr(np.array(S.data), np.array(S.indices), np.array(S.indptr), S.shape[1])
    is_stored = S != 0
    columns = np.broadcast_to(np.arange(S.shape[1], dtype=np.int32), S.shape)[is_stored]
    indptr = np.r_[0, np.cumsum(is_stored.sum(axis=1))]
    return build_csr(S[is_stored].astype(np.float64, copy=False), columns, indptr, S.shape[1])


def check_finite_entries(S: Matrix, skip_diagonal: bool = False, first_row: int = 0) -> None:
    """Raise ValueError for NaN or infinity in the dense or CSR ``S``, and name the pair."""
    if sparse.issparse(S):
        indices = np.flatnonzero(~np.isfinite(S.data))
        rows, columns = np.searchsorted(S.indptr, indices, side="right") - 1, S.indices[indices]
    else:
        rows, columns = np.nonzero(~np.isfinite(S))
    for i, j in zip(rows, columns):
        if not (skip_diagonal and first_row + i == j):
            raise ValueError(_NOT_FINITE_MESSAGE.format(first_row + i, j, S[i, j]))


def _truncate_integers(original: Any, S: Matrix, entries: Matrix, threshold: float) -> None:
    """Round the ``entries`` that were integers beyond 2**53 toward 0, in place.

    That is toward ``threshold`` too, so it raises no clustering's cost and bounds stay valid.
    ``S`` is the validated form of the user's matrix ``original``.
    """
    if max(entries.data.max(initial=0.0), -entries.data.min(initial=0.0)) < MAX_EXACT_INTEGER:
        return
    if (residuals := compute_residuals(original, S.astype(float, copy=False))) is None:
        return
    rows, columns = entries.tocoo().coords
    values, errors = entries.data, residuals[rows, columns] * (rows != columns)
    if (
        is_cancelled := (errors != 0.0) & (np.sign(values) * threshold > 0.999 * abs(values))
    ).any():
        raise ValueError(
            f"The integer similarity {values[is_cancelled][0]:.6g} is not exact in float64, so it "
            f"must lie at least 0.1% beyond the threshold; got threshold={threshold:.6g}. "
            "Subtract a constant from both, or convert the matrix to float64."
        )
    np.nextafter(values, 0.0, out=values, where=errors * np.sign(values) < 0.0)


def estimate_scale(scores: Array) -> float:
    """The lower quartile of the non-zero magnitudes. Smaller scores may be rounding noise."""
    magnitudes = np.abs(scores[scores != 0])
    return float(np.quantile(magnitudes, 0.25, method="lower")) if len(magnitudes) else 0.0


def _estimate_matrix_scale(S: Matrix) -> float:
    """The scale of a sample of the off-diagonal entries."""
    step = 1 + S.shape[0] // _N_SAMPLED_ROWS
    sample = extract_stored_entries(S[::step]).tocoo()
    return estimate_scale(sample.data[sample.row * step != sample.col])


def limit_scale(scale: float, max_asymmetric: float) -> float:
    """Limit a scale above 1 to the largest magnitude among the pairs whose two scores differ.

    Rounding at a large scale also perturbs large scores. Sentinels such as -1e9 are symmetric, and
    must not excuse a conflict between small scores.
    """
    return min(scale, max(max_asymmetric, 1.0))


@jit_strict
def _merge_entries(x: float, y: float, i: int, j: int, asymmetry: Array) -> float:
    """The similarity of a pair with the entries ``x != y``: the mean, or the non-zero one.

    ``asymmetry`` (4,) tracks the row, column and difference of the pair that differs most among
    those outside the relative tolerance, and the largest magnitude of any asymmetric pair.
    """
    if x == 0.0 or y == 0.0:
        return x + y
    magnitude, difference = max(abs(x), abs(y)), abs(x - y)
    asymmetry[3] = max(asymmetry[3], magnitude)
    if difference > max(SYMMETRY_TOLERANCE * magnitude, asymmetry[2]):
        asymmetry[0], asymmetry[1], asymmetry[2] = i, j, difference
    return 0.5 * x + 0.5 * y


@jit_strict
def _symmetrize_entries(
    indptr: Array, indices: Array, data: Array, indptr_t: Array, indices_t: Array, data_t: Array,
    absent: float, new_indptr: Array, new_indices: Array, new_data: Array, asymmetry: Array,
) -> None:  # fmt: skip
    """Merge each CSR row with its column into the ``new_`` arrays."""
    n_rows, n_stored = len(indptr) - 1, 0
    for i in range(n_rows):
        p, q = indptr[i], indptr_t[i]
        while p < indptr[i + 1] or q < indptr_t[i + 1]:
            left = indices[p] if p < indptr[i + 1] else n_rows
            right = indices_t[q] if q < indptr_t[i + 1] else n_rows
            j = min(left, right)
            x, y = data[p] if left == j else 0.0, data_t[q] if right == j else 0.0
            p, q = p + (left == j), q + (right == j)
            if j == i:
                continue
            value = x if x == y else _merge_entries(x, y, i, j, asymmetry)
            if value != absent:
                new_indices[n_stored], new_data[n_stored] = j, value
                n_stored += 1
        new_indptr[i + 1] = n_stored


@jit_strict
def symmetrize_block(rows: Array, columns: Array, first_row: int, asymmetry: Array) -> None:
    """Merge ``columns`` (n_rows, n_block_rows) into ``rows`` (n_block_rows, n_rows)."""
    for row in range(len(rows)):
        for j in range(len(columns)):
            x, y = rows[row, j], columns[j, row]
            if x != y:
                rows[row, j] = _merge_entries(x, y, first_row + row, j, asymmetry)


def _check_asymmetry(S: Matrix, asymmetry: Array, strict: bool) -> None:
    i, j, difference, max_asymmetric = asymmetry.tolist()
    if not difference:
        return
    scale, i, j = _estimate_matrix_scale(S.T), int(i), int(j)
    if difference > SYMMETRY_TOLERANCE * (limit_scale(scale, max_asymmetric) if strict else scale):
        error = AsymmetryError(
            f"The pair ({i}, {j}) has two similarities, {float(S[i, j])!r} and "
            f"{float(S[j, i])!r}. Give one triangle, or make the matrix symmetric, "
            "as by (S + S.T) / 2."
        )
        error.pair = i, j
        raise error


def check_unmasked(S: Any, name: str, skip_diagonal: bool = False) -> None:
    """Raise ValueError for a masked entry. Conversion to an array would drop the mask."""
    for i, row in enumerate(S if isinstance(S, list | tuple) or np.ma.is_masked(S) else ()):
        for j in np.flatnonzero(np.ma.getmask(row)):
            if not (skip_diagonal and i == j):
                raise ValueError(
                    f"{name} is masked at the pair ({i}, {j}), and masked entries are not allowed. "
                    "Replace them with numpy.ma.filled, or omit them from a sparse matrix."
                )


def check_matrix(S: Any) -> tuple[Any, Matrix]:
    """The user's matrix with its columns in the order of its rows, and that as an array or CSR."""
    check_unmasked(S, "The similarity matrix", skip_diagonal=True)
    S = drop_repeated_names(reorder_columns(S))
    return S, check_array(
        S, accept_sparse="csr", dtype="numeric", ensure_all_finite=False, input_name="X"
    )


def read_diagonal(S: Any) -> Array:
    """The diagonal (n_rows,) of a matrix that `read_similarity` accepts."""
    check_unmasked(S, "The adjacency matrix")
    S = check_matrix(S)[1]
    return (extract_stored_entries(S) if sparse.issparse(S) else S).diagonal().astype(np.float64)


def read_residuals(S: Any, first: Array, second: Array, values: Array) -> Array | None:
    """The exact similarities of these pairs minus ``values``. None if float64 holds ``S``."""
    original, S = check_matrix(S)
    S = extract_stored_entries(S) if sparse.issparse(S) else S.astype(np.float64, copy=False)
    if (residuals := compute_residuals(original, S, all_types=True)) is None:
        return None
    sides = (first, second), (second, first)
    total = sum((S[side] - values) * (S[side] != 0.0) + residuals[side] for side in sides)
    return np.where((S[sides[0]] != 0.0) & (S[sides[1]] != 0.0), 0.5 * total, total)


def is_readable_in_blocks(original: Any, S: Matrix) -> bool:
    """Whether the results of `check_matrix` are dense and square, with no rounded integer."""
    if sparse.issparse(S) or S.shape[0] != S.shape[1]:
        return False
    if isinstance(original, np.ndarray) and original.dtype.kind == "f":
        return True
    return float(S.min()) > -MAX_EXACT_INTEGER and float(S.max()) < MAX_EXACT_INTEGER


def iter_symmetric_blocks(S: Array, strict: bool) -> Iterator[tuple[int, Array]]:
    """The `dense_pairs.Blocks` of the similarities. Asymmetry raises an error after the last."""
    asymmetry = np.zeros(4)
    for chunk in iter_row_chunks(*S.shape):
        rows, columns = (np.array(view, np.float64, order="C") for view in (S[chunk], S[:, chunk]))
        if not np.isfinite(rows).all():
            check_finite_entries(rows, skip_diagonal=True, first_row=chunk.start)
        symmetrize_block(rows, columns, chunk.start, asymmetry)
        yield chunk.start, rows
    _check_asymmetry(S, asymmetry, strict)


def read_similarity(
    S: Any, absent: float | None, strict: bool = False, threshold: float = 0.0
) -> tuple[Matrix, float | None]:
    """The symmetric CSR array of the similarities other than ``absent``, and ``absent``.

    ``absent`` is the similarity of unstored pairs: None for unknown, and always 0 for a dense
    ``S``. ``threshold`` is only checked against integers that float64 rounds.

    ``strict`` applies `limit_scale` to the symmetry check, and never changes the result. Fits set
    it. ``verify`` does not, since version 1 certificates exist for matrices that it rejects.
    """
    original, S = check_matrix(S)
    n_rows, absent = S.shape[0], absent if sparse.issparse(S) else 0.0
    if is_readable_in_blocks(original, S):
        check_similarity_count(n_entries := int(np.count_nonzero(S)))
        data = np.empty(min(2 * n_entries, n_rows * (n_rows - 1)))
        return collect_nonzeros(iter_symmetric_blocks(S, strict), n_rows, data), absent
    entries = extract_stored_entries(S)
    check_finite_entries(entries, skip_diagonal=S.shape[1] == n_rows)
    if S.shape[1] != n_rows:
        raise ValueError(
            f"A precomputed similarity matrix must be square. Got shape {S.shape}. For rows of "
            "features choose another affinity, and for a table of pairs use similarity_from_pairs."
        )
    _truncate_integers(original, S, entries, threshold)
    transposed, capacity = entries.T.tocsr(), min(2 * entries.nnz, n_rows * (n_rows - 1))
    indptr, asymmetry = np.zeros(n_rows + 1, dtype=np.int64), np.zeros(4)
    indices, data = np.empty(capacity, dtype=np.int32), np.empty(capacity)
    _symmetrize_entries(
        entries.indptr, entries.indices, entries.data,
        transposed.indptr, transposed.indices, transposed.data,
        np.nan if absent is None else absent, indptr, indices, data, asymmetry,
    )  # fmt: skip
    _check_asymmetry(entries, asymmetry, strict)
    return build_csr(data[: indptr[-1]], indices[: indptr[-1]], indptr), absent
