"""The specification of a k-means problem on chunked samples."""

from dataclasses import dataclass
from typing import Any

from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem
from ...problems.chunked.samples import open_samples
from ..field_validation import check_condition, check_float_array, check_integer
from ..kmeans.spec import MAX_UNIQUE_GAP
from ..problem_spec import ProblemSpec


@dataclass(frozen=True, eq=False, repr=False)
class ChunkedKMeansSpec(ProblemSpec):
    """With ``centers``, the objective is their cost, and the certificate holds no labels."""

    n_samples: int
    n_clusters: int
    centers: Array | None

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalChunkedProblem:
        samples = open_samples(X, sample_weight)
        check_condition(
            samples.n_samples == self.n_samples,
            f"X has {samples.n_samples} rows, expected {self.n_samples}",
        )
        k, centers = check_integer(self.n_clusters, 1, samples.n_samples + 1, "n_clusters"), None
        if self.centers is not None:
            centers = check_float_array(self.centers, (k, samples.n_features), "centers")
        return OriginalChunkedProblem(ChunkedKMeansProblem(samples, k), centers)

    def is_partition_cost(self, gap: float) -> bool:
        return gap <= MAX_UNIQUE_GAP
