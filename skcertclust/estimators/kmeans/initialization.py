"""The initial search of CertifiedKMeans, from the parameters that it shares with KMeans."""

import math
from typing import Any, NamedTuple, Self

import numpy as np

from ..._utils.typing import Array, Matrix
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.sample_validation import check_samples
from ...solvers.kmeans.center_scaling import to_presolved_centers
from ...solvers.kmeans.heuristics.initialization import find_initial_labels
from ...solvers.kmeans.sample_assignment import explain_infeasibility
from .input import check_centers


def get_fitted_names(estimator: Any) -> tuple[str, ...] | None:
    return tuple(getattr(estimator, "feature_names_in_", ())) or None


def _transfer_columns(
    centers: Array, previous_names: tuple[str, ...], names: tuple[str, ...], X: Matrix
) -> Array:
    """``centers`` in the columns of ``X``. A new column has its mean, and so favors no center."""
    indices = {name: index for index, name in enumerate(previous_names)}
    columns = np.array([indices.get(name, -1) for name in names])
    if (columns < 0).all():  # renamed columns are read by position
        return centers
    return np.where(columns >= 0, centers[:, columns], X.mean(axis=0))


class InitialSearch(NamedTuple):
    """``centers`` are those of an array ``init`` or a warm start, and number the final ones."""

    parameters: dict[str, Any]
    centers: Array | None
    is_warm: bool

    @classmethod
    def from_estimator(
        cls, estimator: Any, X: Matrix, previous_names: tuple[str, ...] | None = None
    ) -> Self:
        """``estimator`` has the column names of ``X``, and its centers have ``previous_names``."""
        feature_names, n_features = get_fitted_names(estimator), X.shape[1]
        names, k = ("init", "n_init", "max_iter", "tol", "algorithm"), int(estimator.n_clusters)
        parameters, centers = {name: getattr(estimator, name) for name in names}, None
        if not (isinstance(estimator.init, str) or callable(estimator.init)):
            centers = check_centers(estimator.init, "init", n_features, k, feature_names)
        previous = getattr(estimator, "cluster_centers_", ())
        if feature_names and previous_names and np.shape(previous) == (k, len(previous_names)):
            previous = _transfer_columns(np.asarray(previous), previous_names, feature_names, X)
        if estimator.warm_start and np.shape(previous) == (k, n_features):
            return cls(parameters | {"n_init": 1}, check_samples(previous), True)
        return cls(parameters, centers, False)

    def find_labels(
        self, original: OriginalKMeansProblem, rng: np.random.Generator, deadline: float = math.inf
    ) -> tuple[Array, int]:
        """Labels (n_points,), and Lloyd's iteration count."""
        init = self.parameters["init"]

        def call_init(_: Any, n_clusters: int, random_state: Any) -> Array:
            centers = self.parameters["init"](
                original.X.copy(), n_clusters, random_state=random_state
            )
            return to_presolved_centers(
                original, check_centers(centers, "init", original.X.shape[1], n_clusters)
            )

        if self.centers is not None:
            init = to_presolved_centers(original, self.centers)
        elif callable(init):
            init = call_init
        parameters = self.parameters | {"init": init}
        with explain_infeasibility(original):
            return find_initial_labels(original.problem, rng, deadline, **parameters)
