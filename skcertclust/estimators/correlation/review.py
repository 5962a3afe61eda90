"""``margins_`` and ``disagreements_``, which rank samples and pairs for a manual review."""

from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import jit_strict
from ..._utils.typing import Array, Matrix
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.problem import CorrelationProblem, build_csr
from ...problems.correlation.similarity_validation import check_matrix, symmetrize_block
from ...solvers.correlation.cannot_link_search import build_cannot_link_membership


@jit_strict
def _is_free(occupied: Array, key: int) -> bool:
    """A binary search of the ascending keys, which compiles far faster than a set."""
    low, high = 0, len(occupied)
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if occupied[middle] < key else (low, middle)
    return low == len(occupied) or occupied[low] != key


@jit_strict
def _compute_point_margins(
    indptr: Array, indices: Array, weights: Array, node_weights: Array, default_weight: float,
    group_indptr: Array, groups: Array, occupied: Array, labels: Array, cluster_weights: Array,
    ranking: Array, first_free: Array, counters: Array, sums: Array, margins: Array,
) -> None:  # fmt: skip
    """Fill ``margins`` (n_points,). ``groups`` holds the CSR indices of the cannot-link groups.

    ``occupied`` holds ``group * n_clusters + cluster`` where they meet. ``ranking`` sorts the
    clusters, best first, for a point that has no stored pair with them. If it is empty, such moves
    do not count. ``first_free`` is each group's position in it.
    """
    n_clusters = len(cluster_weights)
    sizes = counters[0]
    last_point = counters[1]
    touched = counters[2]
    stored_weight, stored_node_weight = sums[0], sums[1]
    for group in range(len(first_free)):
        while first_free[group] < len(ranking) and not _is_free(
            occupied, group * n_clusters + ranking[first_free[group]]
        ):
            first_free[group] += 1

    def is_allowed(point: int, cluster: int) -> bool:
        result = cluster != labels[point]
        for p in range(group_indptr[point], group_indptr[point + 1]):
            result &= _is_free(occupied, groups[p] * n_clusters + cluster)
        return result

    for i in range(len(labels)):
        current, factor = labels[i], default_weight * node_weights[i]
        touched[0], last_point[current], n_touched = current, i, 1
        stored_node_weight[current] = node_weights[i]
        for p in range(indptr[i], indptr[i + 1]):
            c = labels[indices[p]]
            stored_weight[c] += weights[p]
            stored_node_weight[c] += node_weights[indices[p]]
            if last_point[c] != i:
                touched[n_touched], last_point[c], n_touched = c, i, n_touched + 1
        best_weight = 0.0 if sizes[current] > 1 else -np.inf
        start = 0 if sizes[current] == 1 or default_weight > 0.0 else n_clusters
        for group in groups[group_indptr[i] : group_indptr[i + 1]]:
            start = max(start, first_free[group])
        for c in ranking[start:]:
            if last_point[c] != i and is_allowed(i, c):
                best_weight = max(best_weight, factor * cluster_weights[c])
                break
        for c in touched[:n_touched]:
            weight = stored_weight[c] + factor * (cluster_weights[c] - stored_node_weight[c])
            if c == current:
                margins[i] = weight
            elif weight > best_weight and is_allowed(i, c):
                best_weight = weight
            stored_weight[c], stored_node_weight[c] = 0.0, 0.0
        margins[i] -= best_weight


def _to_user_units(values: Array, original: OriginalCorrelationProblem) -> Array:
    """Multiply by ``weight_unit``, which may itself be outside the range of float64."""
    unit = original.weight_unit
    exponent = unit.numerator.bit_length() - unit.denominator.bit_length()
    mantissa = float(unit * 2**-exponent if exponent < 0 else unit / 2**exponent)
    return np.ldexp(values * mantissa, exponent)


def _compute_problem_margins(
    problem: CorrelationProblem, groups: Matrix, labels: Array, is_sparse: bool = False
) -> Array:
    cluster_weights = np.bincount(labels, problem.node_weights)
    ranking = np.argsort(-problem.default_weight * cluster_weights)
    if is_sparse and problem.default_weight <= 0.0:  # all singletons would tie at an unscored pair
        ranking = ranking[:0]
    n_clusters, margins = len(cluster_weights), np.empty(len(labels))
    keys = groups.indices.astype(np.int64) * n_clusters + labels.repeat(np.diff(groups.indptr))
    counters = np.full((3, n_clusters), -1)
    counters[0] = np.bincount(labels)
    _compute_point_margins(
        *problem.arrays, groups.indptr, groups.indices, np.sort(keys), labels, cluster_weights,
        ranking, np.zeros(groups.shape[1], np.int64), counters, np.zeros((2, n_clusters)), margins,
    )  # fmt: skip
    return margins


def compute_margins(
    original: OriginalCorrelationProblem, labels: Array, is_sparse: bool = False
) -> Array:
    """The rise of the objective (n_samples,) if a sample, with its must-link group, moves.

    With ``is_sparse``, it moves only to a new cluster, or to one with which it has a stored pair.
    """
    problem, points = original.sample_problem, original.point_of_sample
    groups = build_cannot_link_membership(original)
    if original.problem.n_points < len(points):
        problem, labels = problem.contract_groups(points)[0], original.to_point_labels(labels)
    else:  # must-link groups of one sample still reorder the points
        groups, points = groups[points], np.arange(len(points))
    return _to_user_units(
        _compute_problem_margins(problem, groups, labels, is_sparse)[points], original
    )


def find_disagreements(original: OriginalCorrelationProblem, labels: Array) -> Matrix:
    """The upper triangle of the stored pairs that are positive and cut, or negative and joined."""
    pairs, blocks = original.sample_problem.pairs, []
    for chunk in iter_row_chunks(len(labels), 4 * pairs.nnz // len(labels)):
        block = pairs[chunk]
        rows = np.repeat(np.arange(chunk.start, chunk.stop, dtype=np.int32), np.diff(block.indptr))
        is_joined = labels[rows] == labels[block.indices]
        block.data *= (rows < block.indices) & (is_joined == (block.data < 0.0))
        block.eliminate_zeros()
        block.data = _to_user_units(block.data, original)
        blocks.append(block)
    return sparse.vstack(blocks)


def review_dense_components(
    original: OriginalCorrelationProblem, labels: Array, data: Any, threshold: float
) -> tuple[Array, Matrix]:
    """The margins and disagreements of the whole matrix ``data``, under `ComponentRestriction`."""
    S, margins = check_matrix(data)[1], compute_margins(original, labels)
    groups = build_cannot_link_membership(original)
    # Any other sample gains more from a new cluster than from a cluster in another component.
    singletons = np.flatnonzero(np.bincount(labels)[labels] == 1)
    for chunk in iter_row_chunks(len(singletons), 4 * len(S)):
        rows = singletons[chunk]
        block, columns = (np.array(view, np.float64, order="C") for view in (S[rows], S[:, rows]))
        symmetrize_block(block, columns, 0, np.zeros(4))
        block[np.arange(len(rows)), rows] = 0.0
        stored = sparse.csr_array(block)
        indptr = stored.indptr[np.searchsorted(rows, np.arange(len(S) + 1))]
        pairs = build_csr(stored.data - threshold, stored.indices, indptr)
        problem = CorrelationProblem(pairs, -threshold)
        margins[rows] = _compute_problem_margins(problem, groups, labels)[rows]
    # Without the restriction, a dense matrix does not store its zeros.
    disagreements = find_disagreements(original, labels)
    first, second = disagreements.tocoo().coords
    disagreements.data *= (S[first, second] != 0) | (S[second, first] != 0)
    disagreements.eliminate_zeros()
    return margins, disagreements
