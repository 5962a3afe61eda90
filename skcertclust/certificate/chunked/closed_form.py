"""The closed-form k-means proof on chunked samples. It needs only sums and maxima over chunks."""

from functools import partial

import numpy as np

from ..._utils.labels import downcast_integers, split_indices_by_label
from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem, Scaling
from ...problems.chunked.samples import Chunk
from ...problems.distances import find_nearest_centers
from ...problems.kmeans.presolve import UNDERFLOW_DISTANCE
from .. import work_units
from ..checker import Checker
from ..field_validation import check_float_array, check_limit, check_type
from ..kmeans.closed_form import MAX_ENTRIES, compute_closed_form_bound, compute_extents
from ..kmeans.moments import bound_moments, compute_gram_matrix
from ..proof import CheckResult, Proof

# Grams (k, d + 1, d + 1), extents (k, k), and whether every row of positive weight is included.
type _Summary = tuple[Array, Array, bool]


def _summarize_chunk(centers: Array, scaling: Scaling, chunk: Chunk) -> _Summary:
    X, weights = scaling.select_rows(chunk)
    labels = downcast_integers(find_nearest_centers(X, centers)[0])
    points, origins = scaling.scale_rows(X), scaling.scale_rows(centers)
    grams = [
        compute_gram_matrix(points, weights, indices, origin)
        for indices, origin in zip(split_indices_by_label(labels, len(centers)), origins)
    ]
    extents = compute_extents(points, labels.astype(np.int64), origins)
    return np.array(grams), extents, len(X) == np.count_nonzero(chunk.weights)


def _combine_summaries(summaries: list[_Summary]) -> _Summary:
    grams, extents, is_complete = zip(*summaries)
    return np.sum(grams, axis=0), np.max(extents, axis=0), all(is_complete)


class ChunkedClosedFormProof(Proof):
    """The ``centers`` (n_clusters, n_features), whose nearest rows form the clusters."""

    method = "closed-form"

    centers: Array

    def compute_lower_bound(self, problem: ChunkedKMeansProblem, checker: Checker) -> CheckResult:
        check_type(problem, ChunkedKMeansProblem, "problem")
        k, d = problem.n_clusters, problem.n_features
        check_limit(k * d * max(k, d), MAX_ENTRIES, "k * d * max(k, d)")
        centers = check_float_array(self.centers, (k, d), "proof.centers")
        origins = problem.scaling.scale_rows(centers)
        check_limit(np.abs(origins).max(), 2.0, "the magnitude of the scaled centers")
        checker.add_work(problem.n_points * d * (k + 8) * work_units.KMEANS_CLOSED_FORM_TERM)
        grams, extents, is_complete = problem.samples.reduce_chunks(
            partial(_summarize_chunk, centers, problem.scaling), _combine_summaries
        )
        if not grams[:, d, d].all():  # a center is nearest to no row
            return CheckResult(0.0)
        clusters = [bound_moments(gram, problem.n_points, checker) for gram in grams]
        bound, is_unique = compute_closed_form_bound(
            clusters, origins, extents, problem.n_points, UNDERFLOW_DISTANCE, checker
        )
        return CheckResult(bound, unique_optimum=centers if is_unique and is_complete else None)
