"""Directed modularity (Leicht and Newman, 2008) as correlation clustering with dense weights.

With arcs A of total weight m, a pair weighs A_ij + A_ji - resolution * (out_i in_j + out_j in_i) /
m. Degrees are summed exactly, and so is any weight that cancels, so that every weight has the exact
sign and a small relative error.
"""

import math
from fractions import Fraction
from itertools import count
from typing import Any

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.typing import Array, Matrix
from ..error_bounds import compute_roundoff_bound
from ..integer_residuals import compute_residuals
from ..links import PairwiseConstraints
from ..unique_rows import find_unique_rows
from .dense_pairs import collect_nonzeros
from .exact_modularity import iter_digits
from .modularity import BaseModularityProblem, check_edge_weights, check_total_weight
from .original import Relaxations
from .similarity_validation import check_matrix, check_unmasked, extract_stored_entries

MAX_NODES = 12_000

# Within this ratio of the weights, no product underflows, and no cancelled weight.
_MAX_WEIGHT_RATIO = 2.0**200

# A weight errs by at most _N_ROUNDINGS roundings of its two terms.
_N_ROUNDINGS = 8

# One below this fraction of its first term is computed exactly, so that all have ten right digits.
_CANCELLATION = 2.0**-14


def read_arcs(S: Any) -> Matrix:
    """The positive entries of the user's matrix, as CSR."""
    check_unmasked(S, "The adjacency matrix")
    original, S = check_matrix(S)
    if S.shape[0] != S.shape[1] or S.shape[0] > MAX_NODES:
        raise ValueError(
            f"Directed modularity takes a square matrix of at most {MAX_NODES:,} nodes. Got shape "
            f"{S.shape}. For a larger graph, pass S + S.T with threshold='modularity', which "
            "ignores the directions."
        )
    arcs = extract_stored_entries(S)
    sources, targets = arcs.tocoo().coords
    check_edge_weights(sources, targets, arcs.data)
    residuals = compute_residuals(original, S.astype(np.float64), all_types=True)
    arcs.eliminate_zeros()
    is_too_wide = arcs.data.max(initial=0.0) / _MAX_WEIGHT_RATIO > arcs.data.min(initial=math.inf)
    if is_too_wide or (residuals is not None and abs(residuals).sum()):
        raise ValueError(
            "Directed modularity requires weights that are exact in float64, and within a factor "
            f"of {_MAX_WEIGHT_RATIO:.0e}. Convert them with astype(float), and drop tiny arcs."
        )
    return arcs


def _sum_exactly(nodes: Array, weights: Array, n_nodes: int) -> Array:
    """The sum of the ``weights`` at each node, as fractions."""
    totals = np.full(n_nodes, Fraction(0))
    for digits, exponent in iter_digits(np.r_[weights, 0.0]):
        sums = np.bincount(nodes, digits[:-1], n_nodes).astype(np.int64).astype(object)
        totals += sums * Fraction(2) ** exponent
    return totals


class OriginalDirectedModularityProblem(BaseModularityProblem):
    """``arcs`` is the result of `read_arcs`, with its self-loops, and is overwritten."""

    def __init__(
        self, arcs: Matrix, resolution: float, constraints: PairwiseConstraints,
        relaxations: Relaxations,
    ):  # fmt: skip
        n_nodes, exponent = arcs.shape[0], math.frexp(arcs.data.max(initial=0.0))[1]
        arcs.data = np.ldexp(arcs.data, -exponent)
        out_degrees, in_degrees = (
            _sum_exactly(nodes, arcs.data, n_nodes) for nodes in arcs.tocoo().coords
        )
        total = out_degrees.sum() or Fraction(1)  # without arcs, every weight is 0
        self.weight_unit, self._modularity_unit = Fraction(2) ** exponent, 1 / total
        check_total_weight(self.weight_unit * total * Fraction(2.0 + 2.0 * resolution))
        out_degrees *= Fraction(resolution) / total
        out_floats, in_floats = out_degrees.astype(float), in_degrees.astype(float)
        reversed_arcs = arcs.T.tocsr()
        # Each node's class is the first node with the same two degrees.
        first_nodes: dict[tuple[Fraction, Fraction], int] = {}
        classes = np.array([*map(first_nodes.setdefault, zip(out_degrees, in_degrees), count())])

        def compute_expected(i: int, j: int) -> Fraction:
            return out_degrees[i] * in_degrees[j] + out_degrees[j] * in_degrees[i]

        def compute_block(rows: slice) -> tuple[int, Array]:
            forward, backward = arcs[rows].toarray(), reversed_arcs[rows].toarray()
            expected = np.outer(out_floats[rows], in_floats) + np.outer(in_floats[rows], out_floats)
            block = (observed := forward + backward) - expected
            i, j = np.nonzero(np.abs(block) < _CANCELLATION * observed)
            if not len(i):
                return rows.start, block
            # Cancelled pairs repeat their operands, as in a complete bipartite graph.
            operands = np.c_[forward[i, j], backward[i, j], classes[rows][i], classes[j]]
            first_rows, inverse = find_unique_rows(operands, np.ones(len(i), dtype=bool))
            values = [
                float(Fraction(a) + Fraction(b) - compute_expected(int(u), int(v)))
                for a, b, u, v in operands[first_rows].tolist()
            ]
            block[i, j] = np.array(values)[inverse]
            return rows.start, block

        blocks = map(compute_block, iter_row_chunks(n_nodes, 4 * n_nodes))
        pairs = collect_nonzeros(blocks, n_nodes, np.empty(n_nodes * (n_nodes - 1)))
        self._diagonal_sum = math.fsum(arcs.diagonal() - out_floats * in_floats)
        magnitude = 2.0 * (1.0 + resolution) * float(total) * bool(arcs.nnz)
        input_error = compute_roundoff_bound(_N_ROUNDINGS + 4 * n_nodes) * magnitude
        self._sum_error, self._uncertain_rows = 4.0 * input_error, np.empty(0, dtype=np.int64)
        super().__init__(pairs, 0.0, 0.0, 0.0, constraints, relaxations, None, input_error)
        self.cost_error = 0.0  # every cost has only a relative error
