"""Converts labels of the presolved problem into feasible labels of the samples."""

from ..._utils.labels import renumber_by_appearance
from ..._utils.typing import Array
from ...problems.correlation.original import OriginalCorrelationProblem
from ...problems.correlation.union_find import join_partitions


def _split_clusters(original: OriginalCorrelationProblem, point_labels: Array) -> Array:
    """The components of the positive pairs within each cluster, which cost no more."""
    if not (original.scaling.has_underflow or original.group_relaxation):
        return original.problem.find_components(point_labels)
    points = original.point_of_sample  # only the original weights have every sign
    components = original.free.problem.find_components(point_labels[points])
    return original.to_point_labels(join_partitions(components, points))


def postsolve_labels(original: OriginalCorrelationProblem, point_labels: Array) -> Array:
    """Feasible labels (n_samples,) from ``point_labels`` (n_points,).

    They cost no more, unless those violate a cannot-link group that the presolve relaxes.
    """
    problem, constraints, points = original.problem, original.constraints, original.point_of_sample
    labels = _split_clusters(original, point_labels)
    if original.group_relaxation:
        singletons = points[constraints.find_group_conflicts(labels[points])[:, 1]]
        labels[singletons] = problem.n_points + singletons
        labels = _split_clusters(original, labels)
    # A cannot-link penalty can vanish in rounding. Making the endpoint of smaller positive degree
    # a singleton cannot increase the objective.
    if len(violated := constraints.find_cannot_links_within(labels)):
        degrees = problem.compute_positive_degrees()
        for pair in violated:
            if labels[pair[0]] == labels[pair[1]]:
                singleton = pair[degrees[pair].argmin()]
                labels[singleton] = problem.n_points + singleton
        labels = _split_clusters(original, labels)
    return renumber_by_appearance(labels[points])
