"""Everything that defines a correlation clustering problem, but the data."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..._utils.typing import Array, Matrix
from ...problems.column_names import match_columns
from ...problems.correlation import affinity, dense_pairs, features, graphs, similarity_validation
from ...problems.correlation.directed_modularity import OriginalDirectedModularityProblem, read_arcs
from ...problems.correlation.group_relaxation import GroupRelaxation
from ...problems.correlation.modularity import OriginalModularityProblem, is_valid_resolution
from ...problems.correlation.original import OriginalCorrelationProblem, Relaxations
from ...problems.correlation.presolve import CannotLinkRelaxation, ComponentRestriction
from ...problems.correlation.problem import build_csr
from ...problems.correlation.similarity_validation import read_similarity, reorder_columns
from ...problems.correlation.union_find import join_partitions
from ...problems.lazy_arrays import load_into_memory
from ...problems.links import (
    MAX_EXPANDED_PAIRS,
    PairwiseConstraints,
    count_group_pairs,
)
from ...problems.sample_errors import SampleError
from ...problems.sample_validation import check_samples
from ..checker import Checker
from ..field_validation import (
    check_condition,
    check_finite_scalar,
    check_float_array,
    check_index_array,
    check_integer,
    check_limit,
    check_type,
)
from ..link_fields import describe_links, read_links
from ..problem_spec import ProblemSpec, RootResult
from ..proof import Proof
from .component_optimality import find_proven_samples
from .scale_groups import ScaleGroupsProof

# The ``affinity`` of a precomputed dense matrix that is read with a `ComponentRestriction`.
COMPONENT_AFFINITY = "precomputed-components"

# That reads every pair of a sparse matrix too. No dense matrix in memory has more rows.
_MAX_EXPANDED_ROWS = 2**18


def _add_duplicate_links(
    constraints: PairwiseConstraints, first_occurrences: Array
) -> PairwiseConstraints:
    """The constraints, with a must-link from each row to the first row that equals it."""
    if conflict := constraints.find_violated_cannot_link(first_occurrences):
        raise SampleError(
            "cannot_link separates {} {}, which are equal, and "
            "affinity='nearest_neighbors' keeps equal rows in one cluster. Remove that "
            "constraint, add a feature that distinguishes the rows, or choose another affinity.",
            conflict,
        )
    return replace(
        constraints, must_link=join_partitions(first_occurrences, constraints.point_of_row)
    )


def _is_relaxed(groups: Array | None, pairs: Array | None) -> bool:
    """Whether the cannot-link ``pairs`` replace the ``groups`` in the presolved problem."""
    if groups is None or pairs is None or count_group_pairs(groups) <= MAX_EXPANDED_PAIRS:
        return False
    # A pair outside the groups would restrict the problem, where the list claims to relax it.
    first, second = groups[pairs.T]
    invalid_pairs = pairs[(first != second) | (first < 0)]
    check_condition(
        not len(invalid_pairs),
        "each of cannot_link_pairs must be within one cannot_link group, "
        f"got {invalid_pairs[:5].tolist()}",
    )
    return True


def _expand_pairs(pairs: Matrix, is_first: Array) -> Matrix:
    """The pairs of the distinct rows as pairs of all rows, with none stored for a duplicate."""
    indptr = pairs.indptr[np.r_[0, np.cumsum(is_first)]]
    return build_csr(pairs.data, np.flatnonzero(is_first)[pairs.indices], indptr)


class CorrelationSpec(ProblemSpec):
    """How rows become weights, and the constraints. None for ``absent`` means the threshold.

    With ``merges_duplicates``, the problem is that of the distinct rows in order of first
    occurrence: a later duplicate joins the cluster of its first occurrence, and adds no cost.
    With a ``resolution``, the weights are those of modularity, and ``threshold`` and ``absent``
    are 0. ``dual_pairs`` and ``group_duals`` define a `GroupRelaxation` of ``cannot_link``. Without
    them, where ``cannot_link`` has more than MAX_EXPANDED_PAIRS pairs and ``cannot_link_pairs`` is
    given too, the latter are some of those pairs, and proofs are for the relaxation that separates
    only them.

    ``rounds_integers`` marks format versions 1 and 2, which rounded features
    to float64, rounded kernels differently, and computed modularity costs from rounded weights.
    """

    affinity: str
    gamma: float | None
    n_neighbors: int | None
    absent: float | None
    threshold: float
    must_link: Array | None
    cannot_link: Array | None
    cannot_link_pairs: Array | None
    merges_duplicates: bool = False
    resolution: float | None = None
    rounds_integers: bool = False
    is_directed: bool = False
    dual_pairs: Array | None = None
    group_duals: Array | None = None

    def read_data(self, X: Any, n_labels: int) -> Any:
        if check_type(self.affinity, str, "affinity") in ("precomputed", COMPONENT_AFFINITY):
            X = reorder_columns(load_into_memory(self._read_graph(X), "X"))
            X = match_columns(X, self.feature_names, "X", is_pairwise=True)
        check_type(self.rounds_integers, bool, "rounds_integers")
        return super().read_data(X, n_labels)

    def _read_graph(self, X: Any) -> Any:
        """The matrix of a graph, in the certified order of its nodes. Other input is unchanged."""
        if not graphs.get_graph_library(X):
            return X
        graph = graphs.read_graph(X)
        check_condition(
            self.resolution is None or self.is_directed or not graph.is_directed,
            "certified an undirected graph, got a directed one",
        )
        check_condition(  # the two definitions of modularity differ in what a self-loop weighs
            graph.is_directed or not (self.is_directed and graph.matrix.diagonal().any()),
            "certified a directed graph, got an undirected one with self-loops",
        )
        return graphs.match_nodes(graph, self.feature_names)

    def describe_problem(self) -> str:
        name = "precomputed" if self.affinity == COMPONENT_AFFINITY else self.affinity
        data = f"{self._describe_shape(self.n_labels)}, with affinity {name}"
        for key in ("gamma", "n_neighbors", "absent"):
            data += f", {key} {value}" if (value := getattr(self, key)) else ""
        if self.resolution is None:
            return f"correlation clustering of {data} and threshold {self.threshold}"
        return (
            f"{'directed ' * self.is_directed}modularity of {data} and resolution {self.resolution}"
        )

    def describe_objective(self) -> str:
        if self.resolution is not None:
            return "The cost falls as the modularity rises."
        return (
            "The cost sums the distance from the threshold over the similar pairs that are split "
            "and the dissimilar pairs that are joined."
        ) + " A pair without a score counts as neither." * (self.absent is None)

    def describe_constraints(self) -> str:
        return describe_links(self)

    def _read_features(self, X: Any) -> Matrix:
        # A cosine does not amplify the relative error of its operands, as a difference does.
        if self.rounds_integers or self.affinity == "cosine":
            return features.to_float64_features(check_samples(X))
        return features.add_residuals(X, check_samples(X))

    def find_first_occurrences(self, X: Any) -> Array | None:
        """For each row, the index of the first row that equals it. None if no rows merge."""
        if not check_type(self.merges_duplicates, bool, "merges_duplicates"):
            return None
        check_condition(
            check_type(self.affinity, str, "affinity") == "nearest_neighbors",
            "merges_duplicates requires affinity='nearest_neighbors'",
        )
        first_occurrences = features.find_first_occurrences(self._read_features(X))
        has_duplicates = (first_occurrences != np.arange(len(first_occurrences))).any()
        return first_occurrences if has_duplicates else None

    def compute_similarities(self, X: Any) -> tuple[Matrix, float | None, float]:
        """The listed pairs, the similarity of all others, and the error of any one.

        With ``merges_duplicates``, these are the pairs of the distinct rows.
        """
        absent = None if self.absent is None else check_finite_scalar(self.absent, "absent")
        if check_type(self.is_directed, bool, "is_directed"):
            check_condition(
                self.affinity == "precomputed" and self.resolution is not None,
                "is_directed requires affinity='precomputed' and a resolution",
            )
            return read_arcs(X), 0.0, 0.0
        if check_type(self.affinity, str, "affinity") == "precomputed":
            threshold = check_finite_scalar(self.threshold, "threshold")
            return *read_similarity(X, absent, threshold=threshold), 0.0
        if self.affinity == COMPONENT_AFFINITY:
            return *self._read_component_pairs(X, absent), 0.0
        rows = self._read_features(X)
        if self.affinity == "nearest_neighbors":
            if (first_occurrences := self.find_first_occurrences(X)) is not None:
                rows = rows[np.unique(first_occurrences)]
            n_links = check_integer(self.n_neighbors, 0, rows.shape[0], "n_neighbors")
            return *read_similarity(affinity.build_neighbor_graph(rows, n_links)[0], 0.0), 0.0
        return self.compute_kernel(rows)

    def compute_kernel(self, X: Matrix) -> tuple[Matrix, float, float]:
        """`compute_similarities` for the rbf or cosine affinity, on features already read."""
        affinity.check_dense_size(X.shape[0])
        gamma = None
        if self.affinity != "cosine":
            check_condition(
                self.affinity == "rbf",
                "affinity must be 'precomputed', 'nearest_neighbors', 'cosine' or 'rbf', "
                f"got {self.affinity!r:.40}",
            )
            gamma = check_finite_scalar(self.gamma, "gamma")
            check_condition(gamma > 0.0, f"gamma must be positive, got {gamma!r}")
        # Rounding decides the sign of a pair at the threshold, and so the components of ``proven``.
        if not self.rounds_integers:
            kernel = affinity.compute_upper_kernel(X, gamma)
        elif gamma is None:
            kernel = affinity.compute_cosine(X, X)
        else:
            kernel = affinity.apply_rbf(affinity.compute_cross_distances(X, X), gamma)
        return dense_pairs.compress_upper_triangle(kernel), 0.0, affinity.compute_kernel_error(X)

    def _read_component_pairs(self, X: Any, absent: float | None) -> tuple[Matrix, float]:
        original, S = similarity_validation.check_matrix(X)
        check_condition(
            self.must_link is None and self.resolution is None,
            f"affinity={COMPONENT_AFFINITY!r} requires must_link=None and resolution=None",
        )
        threshold = check_finite_scalar(self.threshold, "threshold")
        if similarity_validation.is_readable_in_blocks(original, S):
            iter_blocks = partial(similarity_validation.iter_symmetric_blocks, S, strict=False)
        else:
            check_limit(S.shape[0], _MAX_EXPANDED_ROWS, "the row count of a sparse X")
            S, absent = read_similarity(X, absent, threshold=threshold)
            iter_blocks = partial(
                dense_pairs.iter_blocks, S, threshold if absent is None else absent
            )
        components = dense_pairs.find_dense_components(iter_blocks(), S.shape[0], threshold)
        similarity_validation.check_similarity_count(
            dense_pairs.count_component_entries(components)
        )
        return dense_pairs.collect_component_pairs(iter_blocks(), components)

    def build_problem_from_edges(
        self,
        X: Any,
        pairs: Matrix,
        absent: float | None,
        error: float,
        first_occurrences: Array | None,
    ) -> OriginalCorrelationProblem:
        """The problem for ``X``, given `compute_similarities` and `find_first_occurrences`."""
        n_samples = pairs.shape[0] if first_occurrences is None else len(first_occurrences)
        constraints = read_links(self, n_samples)
        relaxations: Relaxations = (ComponentRestriction,) * (self.affinity == COMPONENT_AFFINITY)
        if self.dual_pairs is not None:
            check_condition(constraints.cannot_link is not None, "dual_pairs requires cannot_link")
            dual_pairs = check_index_array(self.dual_pairs, (None, 2), n_samples, "dual_pairs")
            duals = check_float_array(self.group_duals, dual_pairs.shape, "group_duals")
            constraints = replace(constraints, group_duals=(dual_pairs, duals))
            relaxations += (GroupRelaxation,)
        elif _is_relaxed(constraints.cannot_link, self.cannot_link_pairs):
            relaxations += (CannotLinkRelaxation,)
        node_weights = None
        if first_occurrences is not None:
            # A duplicate has no stored edge and node weight 0, so all its edges have weight 0.
            is_first = first_occurrences == np.arange(n_samples)
            pairs, node_weights = _expand_pairs(pairs, is_first), is_first.astype(np.float64)
            constraints = _add_duplicate_links(constraints, first_occurrences)
        threshold = check_finite_scalar(self.threshold, "threshold")
        if self.resolution is None:
            return OriginalCorrelationProblem(
                pairs, absent, threshold, error, constraints, relaxations, node_weights
            )
        resolution = check_finite_scalar(self.resolution, "resolution")
        check_condition(
            is_valid_resolution(resolution) and threshold == absent == error == 0.0,
            "modularity requires a graph, threshold=0, absent=0 and a resolution in its range, got "
            f"affinity={self.affinity!r}, {threshold=}, {absent=} and {resolution=}",
        )
        if self.is_directed:
            return OriginalDirectedModularityProblem(pairs, resolution, constraints, relaxations)
        matrix = X if self.affinity == "precomputed" else None
        original = OriginalModularityProblem(pairs, matrix, resolution, constraints, relaxations)
        if self.rounds_integers:
            original.cost_error = original.to_user_cost(original.input_error)
        return original

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalCorrelationProblem:
        check_condition(sample_weight is None, "correlation clustering takes no sample_weight")
        return self.build_problem_from_edges(
            X, *self.compute_similarities(X), self.find_first_occurrences(X)
        )

    @staticmethod
    def check_root_proof(proof: Proof, original: Any, checker: Checker) -> RootResult:
        if isinstance(proof, ScaleGroupsProof):
            return proof.check_groups(original, checker)
        return ProblemSpec.check_root_proof(proof, original, checker)

    def is_unique_optimum(self, root: RootResult, original: Any, labels: Array) -> bool:
        is_proven = super().is_unique_optimum(root, original, labels)
        return is_proven or original.agrees_with_every_pair(labels)

    def compute_proven_mask(
        self, root: RootResult, original: Any, labels: Array, gap_tol: float, safety_factor: float
    ) -> Array:
        if super().is_unique_optimum(root, original, labels):
            return np.ones(len(labels), dtype=bool)
        return find_proven_samples(original, root, labels, gap_tol, safety_factor)

    def compute_modularity_bounds(
        self, original: Any, labels: Array, lower_bound: float
    ) -> tuple[float, float] | None:
        if self.resolution is None:
            return None
        return original.compute_modularity_bounds(labels, lower_bound)
