"""Decides when a dense matrix gets a `ComponentRestriction`, which must change no result."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from ..._utils.labels import renumber_labels, split_indices_by_label
from ..._utils.typing import Array, Matrix
from ...certificate.checker import Checker
from ...certificate.correlation import closed_form
from ...problems.correlation import dense_pairs, similarity_validation
from ...problems.correlation.original import OriginalCorrelationProblem
from ...solvers.correlation.heuristics.iterated_search import find_initial_labels
from ...solvers.progress import run_to_completion
from .thresholds import resolve_threshold

# With fewer rows, all pairs take at most 200 MB, which is not worth the search for components.
_MIN_RESTRICTED_ROWS = 4096


def _iter_off_diagonal_entries(blocks: dense_pairs.Blocks) -> Iterator[Array]:
    for first_row, block in blocks:
        yield np.delete(block, first_row + np.arange(len(block)) * (block.shape[1] + 1))


def read_component_pairs(data: Any, threshold: float | str) -> tuple[Matrix, float, float] | None:
    """The pairs within the components of a large dense matrix, the rest's maximum, the threshold.

    None unless the components hold at most half of the non-zeros.
    """
    if sparse.issparse(data):
        return None
    original, S = similarity_validation.check_matrix(data)
    n_rows = S.shape[0]
    if n_rows < _MIN_RESTRICTED_ROWS or not similarity_validation.is_readable_in_blocks(
        original, S
    ):
        return None
    iter_blocks = partial(similarity_validation.iter_symmetric_blocks, S, strict=True)

    def resolve_dense_threshold() -> float:
        scores = _iter_off_diagonal_entries(iter_blocks())
        return resolve_threshold(threshold, scores, n_rows * (n_rows - 1))

    value = 0.0 if threshold == "auto" else resolve_dense_threshold()
    max_entries = min(int(np.count_nonzero(S)) // 2, similarity_validation.MAX_ENTRIES)
    components = dense_pairs.find_dense_components(iter_blocks(), n_rows, value, max_entries)
    if dense_pairs.count_component_entries(components) > max_entries:
        return None
    if threshold == "auto":  # it is 0 or an error, so the pass can wait until it is needed
        resolve_dense_threshold()
    return *dense_pairs.collect_component_pairs(iter_blocks(), components), value


def needs_omitted_pairs(original: OriginalCorrelationProblem) -> bool:
    """Whether the closed form of the whole matrix may be needed to prove ``is_unique``.

    Its matrix is positive definite only if that of each component is.
    """
    if original.has_duals:  # a relaxation proves no uniqueness
        return False
    problem, components = original.problem, original.problem.find_components()
    if problem.n_points > closed_form.MAX_POINTS or original.agrees_with_every_pair(components):
        return False
    search = find_initial_labels(problem, np.random.default_rng(0))
    labels = problem.find_components(run_to_completion(search))
    costs = problem.compute_group_costs(labels, components)
    members = split_indices_by_label(components, len(costs))
    for component in np.argsort(-costs):  # a component of high cost is the likeliest to fail
        points = members[component]
        proof = closed_form.CorrelationClosedFormProof(renumber_labels(labels[points]))
        if Checker().check_proof(proof, problem.select_points(points)).unique_optimum is None:
            return False
    return True
