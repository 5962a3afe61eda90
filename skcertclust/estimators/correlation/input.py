"""Builds a correlation problem and its spec from the parameters, data and constraints."""

from dataclasses import replace
from typing import Any

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.labels import downcast_integers
from ..._utils.typing import Matrix
from ...certificate.correlation.spec import COMPONENT_AFFINITY, CorrelationSpec
from ...certificate.link_fields import read_links
from ...problems.column_names import get_column_names
from ...problems.correlation import similarity_validation
from ...problems.correlation.graphs import get_graph_library, get_node_names, read_graph
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.similarity_validation import (
    AsymmetryError,
    is_dataframe,
    read_similarity,
    reorder_columns,
)
from ...problems.integer_residuals import MAX_EXACT_INTEGER
from ...solvers.correlation.group_matching import find_group_duals, may_need_duals
from .dense_components import needs_omitted_pairs, read_component_pairs
from .thresholds import resolve_absent, resolve_threshold, warn_if_threshold_is_max_score


def convert_graph(
    X: Any, threshold: float | str
) -> tuple[Any, float | str, tuple[str, ...] | None]:
    """A graph's matrix, the threshold that is meant for it, and its nodes' names."""
    if not get_graph_library(X):
        return X, threshold, None
    graph = read_graph(X)
    is_directed = graph.is_directed and threshold == "modularity"
    return (
        graph.matrix,
        "directed-modularity" if is_directed else threshold,
        get_node_names(graph.nodes),
    )


def _check_float_precision(data: Any) -> None:
    """A threshold would amplify the rounding of np.longdouble, which no bound allows for."""
    dtypes = data.dtypes if is_dataframe(data) else [getattr(data, "dtype", None)]
    if any(isinstance(d, np.dtype) and d.kind == "f" and d.itemsize > 8 for d in dtypes):
        S = similarity_validation.check_matrix(data)[1]
        if (abs(S - S.astype(np.float64)) > 0.0).sum():
            raise ValueError(
                "The similarity matrix holds np.longdouble values that float64 would round. "
                "Accept the rounding with S.astype(float)."
            )


def _describe_asymmetric_graph(S: Matrix, i: int, j: int) -> str:
    return (
        "threshold='modularity' requires a symmetric or triangular matrix. Got "
        f"S[{i}, {j}] = {S[i, j]} and S[{j}, {i}] = {S[j, i]}. If S is a directed graph, set "
        "threshold='directed-modularity'. If it is undirected, pass S.maximum(S.T) for a sparse "
        "matrix, or numpy.maximum(S, S.T)."
    )


def _read_adjacency(data: Any) -> tuple[Matrix, float | None]:
    """As `read_similarity`, which would also read the arcs of a directed graph as edges."""
    S = similarity_validation.check_matrix(data)[1]
    try:
        pairs, absent = read_similarity(data, None, strict=True)
    except AsymmetryError as error:
        raise ValueError(_describe_asymmetric_graph(S, *error.pair)) from None
    is_arc = similarity_validation.extract_stored_entries(S) != 0
    rows, columns = is_arc.nonzero()
    if (rows < columns).any() and (rows > columns).any():
        rows, columns = (is_arc > is_arc.T).nonzero()
        if len(rows):
            raise ValueError(_describe_asymmetric_graph(S, rows[0], columns[0]))
    return pairs, absent


def _build_constrained_problem(
    spec: CorrelationSpec, deadline: float, data: Any, pairs: Matrix, *arguments: Any
) -> tuple[CorrelationSpec, OriginalCorrelationProblem]:
    """Call `build_problem_from_edges`, after finding duals for any large cannot-link groups."""
    if spec.cannot_link is not None and may_need_duals(spec.cannot_link):
        links = read_links(spec, len(spec.cannot_link))
        unlinked = replace(spec, must_link=None, cannot_link=None, cannot_link_pairs=None)
        relaxed = unlinked.build_problem_from_edges(data, pairs.copy(), *arguments)
        if result := find_group_duals(relaxed.sample_problem, links, deadline):
            spec = replace(spec, dual_pairs=downcast_integers(result[0]), group_duals=result[1])
        del relaxed
    return spec, spec.build_problem_from_edges(data, pairs, *arguments)


def build_problem(
    data: Any,
    threshold: float | str,
    absent: float | str,
    links: dict[str, Any],
    affinity: str = "precomputed",
    gamma: float | None = None,
    n_neighbors: int | None = None,
    resolution: float | None = None,
    neighbor_graph: Matrix | None = None,
    may_omit_pairs: bool = True,
    node_names: tuple[str, ...] | None = None,
    deadline: float = np.inf,
) -> tuple[CorrelationSpec, OriginalCorrelationProblem]:
    """``links`` comes from `parse_links`, and any ``neighbor_graph`` from `build_neighbor_graph`.

    ``may_omit_pairs`` allows a `ComponentRestriction`. The search for the duals of cannot-link
    groups ends at ``deadline``.
    """
    arguments = data, threshold, absent, links
    spec = CorrelationSpec(affinity, gamma, n_neighbors, None, 0.0, None, None, None)
    spec = replace(
        spec,
        merges_duplicates=affinity == "nearest_neighbors",
        resolution=resolution,
        is_directed=threshold == "directed-modularity",
    )
    if affinity == "precomputed" and resolution is None:
        _check_float_precision(data)
    may_omit_pairs &= affinity == "precomputed" and "must_link" not in links and resolution is None
    absent_score: float | None
    error, max_score = 0.0, -np.inf
    if may_omit_pairs and (restricted := read_component_pairs(data, threshold)):
        pairs, absent_score, threshold = restricted
        spec, max_score = replace(spec, affinity=COMPONENT_AFFINITY), absent_score or -np.inf
    elif affinity == "precomputed" and not spec.is_directed:
        pairs, absent_score = (
            read_similarity(data, None, strict=True)
            if resolution is None
            else _read_adjacency(data)
        )
    elif neighbor_graph is not None:
        pairs, absent_score = read_similarity(neighbor_graph, 0.0)
    else:
        pairs, absent_score, error = spec.compute_similarities(data)
    max_score = float(pairs.data.max(initial=max_score))
    if absent_score is None:  # the matrix is sparse, and all of its stored pairs were read
        absent_score = resolve_absent(absent, threshold, pairs.data)
        spec = replace(spec, absent=absent_score)
        if absent_score is not None and (pairs.data == absent_score).any():
            pairs = spec.compute_similarities(data)[0]  # without these pairs, as verify reads it
    else:  # every pair has a score, so absent applies only to sparse input of predict
        spec = replace(spec, absent=resolve_absent(absent, 0.0, pairs.data))
    first_occurrences = spec.find_first_occurrences(data)
    n_absent = 0 if absent_score is None else pairs.shape[0] * (pairs.shape[0] - 1) - pairs.nnz
    scores = (pairs.data[chunk] for chunk in iter_row_chunks(pairs.nnz, 1))
    threshold = resolve_threshold(threshold, scores, pairs.nnz, n_absent, absent_score, error)
    if spec.affinity == "precomputed" and abs(threshold) >= MAX_EXACT_INTEGER / 2:
        read_similarity(data, None, threshold=threshold)  # rejects integers that it would cancel
    spec = replace(spec, threshold=threshold, **links)
    names = get_column_names(reorder_columns(data) if affinity == "precomputed" else data)
    spec = replace(spec, n_features=np.shape(data)[1], feature_names=names or node_names)
    spec, original = _build_constrained_problem(
        spec, deadline, data, pairs, absent_score, error, first_occurrences
    )
    if spec.affinity == COMPONENT_AFFINITY and needs_omitted_pairs(original):
        return build_problem(*arguments, may_omit_pairs=False, deadline=deadline)
    if resolution is None:
        warn_if_threshold_is_max_score(threshold, max_score, absent_score)
    return spec, original
