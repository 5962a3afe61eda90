"""Assigns the user's samples to given centers, under any constraints."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
from scipy import sparse

from ..._utils.typing import Array
from ...problems.distances import find_nearest_centers, to_canonical_csr
from ...problems.kmeans.original import OriginalKMeansProblem
from ...problems.kmeans.problem import KMeansProblem
from ...problems.sample_errors import SampleError
from .assignment.exact_feasibility import NoFeasibleLabelsError
from .center_scaling import to_presolved_centers
from .constraint_registry import create_handler


@contextmanager
def explain_infeasibility(original: OriginalKMeansProblem) -> Iterator[None]:
    """Restate a `NoFeasibleLabelsError` in terms of the samples and the parameters."""
    try:
        yield
    except NoFeasibleLabelsError as error:
        k, is_proven, points = error.args
        advice = "Widen size_min and size_max, remove some links, or change n_clusters."
        if len(points):
            raise SampleError(
                f"No n_clusters={k} clusters can separate {{}} {{}} as cannot_link requires, given "
                "any must_link. Raise n_clusters, or remove some of their constraints.",
                np.flatnonzero(np.isin(original.point_of_sample, points)),
            ) from None
        if is_proven:
            raise ValueError(
                f"The constraints are infeasible: no clustering into n_clusters={k} clusters "
                f"satisfies them all, since no sample is split. {advice}"
            ) from None
        raise ValueError(
            f"The search found no clustering into n_clusters={k} clusters that satisfies the "
            f"constraints, but has not proved that there is none. {advice} Another random_state "
            "may also succeed."
        ) from None


def assign_samples(
    original: OriginalKMeansProblem, centers: Array, start: Array | None = None
) -> tuple[Array, float]:
    """Feasible labels (n_samples,) for ``centers`` (k, n_features), and their cost.

    Where the best are NP-hard to find, they are no worse than the labels ``start``.
    """
    if not original.constraints:
        return original.assign_samples(centers)
    problem, scaled = original.problem, to_presolved_centers(original, centers)
    if problem.n_features < centers.shape[1]:  # one empty column stands for the omitted ones
        points = to_canonical_csr(sparse.hstack([problem.points, np.zeros((problem.n_points, 1))]))
        padded = KMeansProblem(points, problem.weights, problem.n_clusters)
        problem = padded.replace_constraints(problem.constraints)
        with np.errstate(over="ignore"):
            omitted = np.delete(centers, original.columns, axis=1).astype(np.float64)
            omitted = np.ldexp(omitted, -original.presolve.point_exponent).clip(-1e100, 1e100)
        scaled = np.c_[scaled, np.linalg.norm(omitted, axis=1)]
    start = None if start is None else original.to_point_labels(start)
    with explain_infeasibility(original):
        labels = create_handler(problem).assign_points(np.ascontiguousarray(scaled, float), start)
    labels = label_samples(original, labels, centers)
    return labels, original.compute_center_cost(centers, labels)


def label_samples(original: OriginalKMeansProblem, point_labels: Array, centers: Array) -> Array:
    """The label of each sample's point, or its nearest center if presolve omits it."""
    labels = point_labels[original.point_of_sample].astype(np.int32)
    if len(omitted := np.flatnonzero(original.point_of_sample < 0)):
        labels[omitted] = find_nearest_centers(original.X[omitted], centers)[0]
    return labels
