"""The initial search of CertifiedKMeans, from the parameters that it shares with KMeans."""

from typing import Any, NamedTuple, Self

import numpy as np

from .._utils.typing import Array
from ..problems.kmeans.original import OriginalKMeansProblem
from ..problems.sample_validation import check_samples
from ..solvers.kmeans.heuristics.initialization import find_initial_labels
from .kmeans_input import check_centers


class InitialSearch(NamedTuple):
    """``centers`` are those of an array ``init`` or a warm start, and number the final ones."""

    parameters: dict[str, Any]
    centers: Array | None
    is_warm: bool

    @classmethod
    def from_estimator(cls, estimator: Any, n_features: int) -> Self:
        names, k = ("init", "n_init", "max_iter", "tol", "algorithm"), int(estimator.n_clusters)
        parameters, centers = {name: getattr(estimator, name) for name in names}, None
        if not (isinstance(estimator.init, str) or callable(estimator.init)):
            centers = check_centers(estimator.init, "init", n_features, k)
        previous = getattr(estimator, "cluster_centers_", ())
        if estimator.warm_start and np.shape(previous) == (k, n_features):
            return cls(parameters | {"n_init": 1}, check_samples(previous), True)
        return cls(parameters, centers, False)

    def find_labels(
        self, original: OriginalKMeansProblem, rng: np.random.Generator
    ) -> tuple[Array, int]:
        """Labels (n_points,), and Lloyd's iteration count."""
        init = self.parameters["init"]

        def call_init(_: Any, n_clusters: int, random_state: Any) -> Array:
            centers = self.parameters["init"](
                original.X.copy(), n_clusters, random_state=random_state
            )
            return original.to_presolved_centers(
                check_centers(centers, "init", original.X.shape[1], n_clusters)
            )

        if self.centers is not None:
            init = original.to_presolved_centers(self.centers)
        elif callable(init):
            init = call_init
        return find_initial_labels(original.problem, rng, **self.parameters | {"init": init})
