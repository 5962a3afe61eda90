"""The specification of a k-means problem on chunked samples."""

from typing import Any

from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem, OriginalChunkedProblem
from ...problems.chunked.samples import ChunkedSamples, InMemorySamples
from ...problems.lazy_arrays import is_dask_collection
from ..field_validation import check_condition, check_float_array, check_integer
from ..kmeans.spec import MAX_UNIQUE_GAP
from ..problem_spec import ProblemSpec


class ChunkedKMeansSpec(ProblemSpec):
    """With ``centers``, the objective is their cost, and the certificate holds no labels."""

    n_samples: int
    n_clusters: int
    centers: Array | None

    def read_data(self, X: Any, n_labels: int) -> Any:
        n_samples = check_integer(self.n_samples, 1, 2**63, "n_samples")
        is_table = is_dask_collection(X) and hasattr(X, "columns")  # `DaskSamples` refuses it
        return X if is_table else self._check_shape(X, n_samples)

    def build_problem(self, X: Any, sample_weight: Any) -> OriginalChunkedProblem:
        if is_dask_collection(X):
            from ...problems.chunked.dask_samples import DaskSamples

            samples: ChunkedSamples = DaskSamples(X, sample_weight)
        else:
            samples = InMemorySamples(X, sample_weight)
        message = f"certified {self._describe_shape(self.n_samples)}, got {samples.n_samples:,}"
        check_condition(samples.n_samples == self.n_samples, message)
        k, centers = check_integer(self.n_clusters, 1, samples.n_samples + 1, "n_clusters"), None
        if self.centers is not None:
            centers = check_float_array(self.centers, (k, samples.n_features), "centers")
        return OriginalChunkedProblem(ChunkedKMeansProblem(samples, k), centers)

    def describe_problem(self) -> str:
        return f"k-means of {self._describe_shape(self.n_samples)}, with k = {self.n_clusters}"

    def is_partition_cost(self, gap: float) -> bool:
        return gap <= MAX_UNIQUE_GAP
