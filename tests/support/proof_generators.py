"""Generators of random proofs of every kind for tiny problems, independent of the solvers.

Many are tight, so that only the checker's error bounds keep their bounds below the optimum.
"""

from dataclasses import fields, replace
from itertools import combinations, permutations

import exact_oracle
import numpy as np
from scipy.optimize import linprog

from skcertclust.certificate import schema
from skcertclust.certificate.composite import (
    BranchProof,
    ConnectedComponentsProof,
    DecompositionProof,
)
from skcertclust.certificate.correlation.closed_form import CorrelationClosedFormProof
from skcertclust.certificate.correlation.cycle_packing import CyclePackingProof
from skcertclust.certificate.correlation.edge_contraction import (
    EdgeContractionProof,
    compute_contracted_groups,
)
from skcertclust.certificate.correlation.enumeration import CorrelationEnumerationProof
from skcertclust.certificate.correlation.feasible_sdp_dual import FeasibleSDPDualProof
from skcertclust.certificate.correlation.scale_groups import ScaleGroupsProof
from skcertclust.certificate.correlation.set_partitioning import SetPartitioningProof
from skcertclust.certificate.kmeans import grid_aggregation
from skcertclust.certificate.kmeans.closed_form import KMeansClosedFormProof
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.certificate.kmeans.lagrangian import KMeansLagrangianProof
from skcertclust.certificate.kmeans.low_rank_dual import LowRankDualProof, SpectralProof
from skcertclust.certificate.kmeans.outlier_reduction import OutlierProof, remove_outliers
from skcertclust.certificate.kmeans.size_proofs import (
    SizeBranchProof,
    SizeConstrainedLagrangianProof,
    SizeConstrainedSDPProof,
    get_size_constraint,
)
from skcertclust.certificate.kmeans.weight_splitting import (
    GradedSplittingProof,
    WeightSplittingProof,
    build_batch,
)
from skcertclust.certificate.proof import Proof, TrivialBoundProof
from skcertclust.certificate.sdp_dual import CorrelationSDPProof, KMeansSDPProof
from skcertclust.problems.kmeans.problem import KMeansProblem
from skcertclust.problems.kmeans.size_constraint import SizeConstraint

_KINDS = {cls: kind for kind, (cls, _) in schema.RECORD_TYPES.items() if issubclass(cls, Proof)}

PROOF_KINDS = set(_KINDS.values())


def get_kind(proof):
    """The name of the proof's class in the file format."""
    return _KINDS[type(proof)]


def compute_exact_weights(problem):
    weights = exact_oracle.to_rational(np.outer(problem.node_weights, problem.node_weights))
    weights *= exact_oracle.to_rational(problem.default_weight)
    listed = problem.pairs.tocoo()
    weights[listed.row, listed.col] = exact_oracle.to_rational(listed.data)
    return weights


def get_weight_limits(problem):
    has_limits = any(isinstance(each, SizeConstraint) for each in problem.constraints)
    return get_size_constraint(problem).weight_limits if has_limits else None


def enumerate_costs(problem, must_link=(), cannot_link=()):
    if not isinstance(problem, KMeansProblem):
        return exact_oracle.enumerate_correlation_costs(
            compute_exact_weights(problem), must_link, cannot_link
        )
    cannot_link = [*cannot_link, *problem.list_separated_pairs().tolist()]
    return exact_oracle.enumerate_kmeans_costs(
        problem.points,
        problem.n_clusters,
        problem.weights,
        must_link,
        cannot_link,
        get_weight_limits(problem),
    )


def _find_optimal_labels(problem):
    optimum = enumerate_costs(problem).find_optimum()
    return np.zeros(problem.n_points, dtype=np.int64) if optimum is None else optimum.labels


def build_incidence_matrix(n_points):
    """A row for each non-empty set."""
    return (np.arange(1, 2**n_points)[:, None] >> np.arange(n_points) & 1).astype(float)


def _solve_lp(objective, matrix, limits):
    """A non-negative solution of a linear program, or zeros where the solver fails."""
    scale = np.median(np.abs(limits[limits != 0.0])) if limits.any() else 1.0
    with np.errstate(over="ignore"):
        solution = linprog(-objective, matrix, (limits / scale).clip(-1e12, 1e12)).x
    return np.zeros(len(objective)) if solution is None else scale * solution


def generate_lagrangian_proof(problem, rng):
    costs = np.array(
        exact_oracle.enumerate_kmeans_costs(problem.points, 1, problem.weights).costs[1:],
        dtype=float,
    )
    columns, k = build_incidence_matrix(problem.n_points), min(problem.n_clusters, problem.n_points)
    objective, matrix = np.r_[np.ones(problem.n_points), -k], np.c_[columns, -np.ones(len(columns))]
    if (limits := get_weight_limits(problem)) is None:
        proof_type, weighted_duals = KMeansLagrangianProof, _solve_lp(objective, matrix, costs)
        pricing_bound = max((columns @ weighted_duals[:-1] - costs).max(), 0.0)
    else:  # the duals are free in sign
        totals = columns @ problem.weights
        rows = (limits[0] <= totals) & (totals <= limits[1])
        parts = _solve_lp(np.r_[objective, -objective], np.c_[matrix, -matrix][rows], costs[rows])
        proof_type = SizeConstrainedLagrangianProof
        weighted_duals = np.subtract(*parts.reshape(2, -1))
        pricing_bound = max((columns @ weighted_duals[:-1] - costs)[rows], default=0.0)
    pricing_bound *= rng.choice([1, 1, 1 + 1e-9, 0.9, 0])
    d = problem.n_features
    rotation = np.linalg.qr(rng.normal(size=(d, d)))[0]
    axes = [None, None, rotation, 1.9 * rotation, rotation[:, :1]][rng.integers(5)]
    stretch = 1.0 if axes is None else np.linalg.norm(axes, 2) ** 2
    return proof_type(
        stretch * weighted_duals[:-1] / problem.weights, axes, stretch * float(pricing_bound)
    )


def generate_set_partitioning_proof(problem, rng):
    n_points, weights = problem.n_points, problem.to_dense()
    columns = build_incidence_matrix(n_points)
    objective = ((columns @ weights) * columns).sum(axis=1) / 2.0
    duals, scale = _solve_lp(-np.ones(n_points), -columns, -objective), float(np.abs(weights).max())
    duals += scale * rng.choice([0.0, 0.0, 0.01, 1.0]) * rng.normal(size=n_points)
    threshold = scale * rng.choice([0.0, 0.3, 3.0, 100.0])
    clip_threshold = scale * rng.choice([0.5, 1.0, 1.0, 9.0])
    sos_factor = (
        np.sqrt(scale) * rng.choice([0.0, 0.3, 20.0]) * rng.normal(size=(n_points + 1, n_points))
    )
    coefficients = scale * rng.choice([0.0, 1.0]) * rng.normal(size=(n_points, n_points))
    return SetPartitioningProof(
        duals, threshold, clip_threshold, rng.permutation(n_points), sos_factor, coefficients
    )


def _generate_sdp_fields(n_points, scale, rng):
    cuts = np.array(
        [(i, j, h) for i, j in permutations(range(n_points), 2) for h in range(n_points)]
    )
    cuts = cuts[cuts[:, 0] != cuts[:, 2]] if n_points > 1 else np.empty((0, 3), dtype=np.int64)
    cuts = cuts[rng.random(len(cuts)) < rng.choice([0.0, 0.03])]
    strength = scale * rng.choice([0.0, 0.0, 1e-15, 0.1, 1.0])
    pair_weights, cut_weights = (
        strength * rng.normal(size=count) for count in (n_points * (n_points - 1) // 2, len(cuts))
    )
    return pair_weights, cuts, cut_weights, float(scale * rng.choice([0.5, 4.0, 1e30]))


def generate_kmeans_sdp_proof(problem, rng):
    labels = rng.integers(problem.n_clusters, size=problem.n_points)
    scale = problem.compute_centroids(labels)[1]
    return KMeansSDPProof(*_generate_sdp_fields(problem.n_points, scale, rng))


def generate_size_constrained_sdp_proof(problem, rng):
    """Random multipliers, or with pair duals that leave only the diagonal to the eigenvalues."""
    n_points, labels = problem.n_points, _find_optimal_labels(problem)
    scale = problem.compute_centroids(labels)[1]
    pair_duals, *rest = _generate_sdp_fields(n_points, scale, rng)
    if rng.random() < 0.5:
        roots, distances = np.sqrt(problem.weights), problem.compute_distance_lower_bounds()
        duals = (distances * np.outer(roots, roots) / 2.0 - scale) * (labels[:, None] != labels)
        pair_duals, rest[-1] = duals[np.triu_indices(n_points, 1)], 1e30
    strengths = scale * rng.choice([0.0, 1e-15, 0.1, 1.0, 100.0], size=3)
    ratio_cuts = rng.integers(n_points, size=(rng.integers(6), 2))
    return SizeConstrainedSDPProof(
        pair_duals,
        *rest,
        strengths[0] * rng.normal(size=n_points),
        float(strengths[1] * rng.normal(1.0)),
        ratio_cuts,
        strengths[2] * rng.normal(1.0, size=len(ratio_cuts)),
    )


def generate_correlation_sdp_proof(problem, rng):
    labels, weights = _find_optimal_labels(problem), problem.to_dense()
    diagonal = (weights * (labels[:, None] == labels)).sum(axis=1)
    _, *rest = _generate_sdp_fields(problem.n_points, np.abs(weights).max(), rng)
    cancelled = -(weights * (labels[:, None] != labels))[np.triu_indices(problem.n_points, 1)]
    return CorrelationSDPProof(cancelled, *rest, diagonal)


def generate_feasible_sdp_proof(problem, rng):
    """Random multipliers, with a diagonal that is barely feasible or barely infeasible."""
    n_points, weights = problem.n_points, problem.to_dense()
    source = generate_correlation_sdp_proof(problem, rng)
    is_triangle = source.cuts[:, 1] != source.cuts[:, 2]
    cuts, cut_duals = source.cuts[is_triangle], source.cut_duals[is_triangle]
    unit = float(np.abs(weights).max()) / 2**14 or 1.0
    pair_duals = (source.pair_duals / unit).astype((np.int16, np.float32)[rng.integers(2)])
    matrix = np.zeros_like(weights)
    matrix[np.triu_indices(n_points, 1)] = unit * pair_duals.clip(0).astype(float)
    for (i, j, h), dual in zip(cuts, cut_duals.clip(0.0)):
        matrix[[i, i, j], [j, h, h]] += [-dual, -dual, dual]
    matrix += matrix.T + weights.clip(-source.clip_threshold, source.clip_threshold)
    shift = np.linalg.eigvalsh(matrix - np.diag(source.diagonal))[-1]
    shift += unit * rng.choice([-1e-3, 0.0, 1e-8, 1e-3])
    return FeasibleSDPDualProof(
        pair_duals, unit, cuts, cut_duals, source.clip_threshold, source.diagonal + shift
    )


def generate_low_rank_proof(problem, rng):
    left, right = rng.normal(size=(2, problem.n_points, rng.integers(3)))
    skew = 10.0 ** rng.choice([0, 0, 8, -60])
    return LowRankDualProof(left * skew, right / skew * 10.0 ** rng.uniform(-16.0, 0.0))


def generate_cycle_packing_proof(problem, rng):
    """Optimal multipliers for random inequalities, many with wrong signs or repeated points."""
    n_points, weights = problem.n_points, problem.to_dense()
    inequalities = [rng.integers(n_points, size=rng.integers(3, 6)) for _ in range(12)]
    inequalities += [
        (i, j, h)
        for i, j, h in permutations(range(n_points), 3)
        if i < h and weights[i, h] < 0.0 < min(weights[i, j], weights[j, h])
    ]
    is_star = (np.arange(len(inequalities)) < 6).astype(np.int8)
    usage = np.zeros((2, n_points, n_points, len(inequalities)))
    for number, (first, *others) in enumerate(inequalities):
        starts = [first] * len(others) if is_star[number] else [first, *others]
        negative = combinations(others, 2) if is_star[number] else [(first, others[-1])]
        for sign, pairs in enumerate((zip(starts, others), negative)):
            for pair in pairs:
                usage[sign, min(pair), max(pair), number] += 1.0
    lengths = np.array([len(points) for points in inequalities])
    capacity = np.maximum([weights, -weights], 0.0).ravel()
    multipliers = _solve_lp(
        np.where(is_star, lengths - 2.0, 1.0), usage.reshape(len(capacity), -1), capacity
    )
    multipliers[:12] += rng.choice([0.0, 0.0, 1.0]) * multipliers.max() * rng.normal(size=12)
    return CyclePackingProof(np.concatenate(inequalities), lengths, is_star, multipliers)


def _generate_partition(n_points, rng):
    return np.unique(rng.integers(rng.integers(1, 4), size=n_points), return_inverse=True)[1]


def generate_enumeration_proof(problem, rng):
    sizes = np.bincount(_generate_partition(problem.n_points, rng))
    clip_thresholds = np.abs(problem.to_dense()).max() * rng.choice(
        [2.0, 2.0, 0.5, -1.0], size=len(sizes)
    )
    max_operations = float(rng.choice([1e6, 1e6, 100.0, 20.0]))
    return CorrelationEnumerationProof(
        rng.permutation(problem.n_points), sizes, clip_thresholds, max_operations
    )


def generate_closed_form_proof(problem, rng):
    is_kmeans = isinstance(problem, KMeansProblem)
    k = problem.n_clusters if is_kmeans else rng.integers(1, problem.n_points + 1)
    labels = (
        _find_optimal_labels(problem)
        if rng.random() < 0.8
        else rng.permutation(problem.n_points) % k
    )
    return (KMeansClosedFormProof if is_kmeans else CorrelationClosedFormProof)(labels)


def generate_branch_proof(problem, rng, depth):
    if problem.n_points < 2:
        return TrivialBoundProof()
    pair = sorted(rng.choice(problem.n_points, 2, replace=False).tolist())
    sides = (restrict(*pair)[0] for restrict in (problem.merge_points, problem.separate_points))
    return BranchProof(*pair, *(generate_proof(side, rng, depth - 1) for side in sides))


def generate_size_branch_proof(problem, rng, depth):
    point = int(rng.integers(problem.n_points))
    constraint = get_size_constraint(problem)
    size_min, size_max = constraint.compute_size_ranges(problem.n_points)[point]
    if size_min >= size_max or constraint.tolerance:
        return generate_size_constrained_sdp_proof(problem, rng)
    size = int(rng.integers(size_min, size_max))
    sides = constraint.split_size_range(problem, point, size)
    return SizeBranchProof(point, size, *(generate_proof(side, rng, depth - 1) for side in sides))


def generate_decomposition_proof(problem, rng, depth):
    subproblem_labels = _generate_partition(problem.n_points, rng) - (rng.random() < 0.2)
    subsets = (
        problem.select_points(np.flatnonzero(subproblem_labels == p))
        for p in range(subproblem_labels.max() + 1)
    )
    kind = (DecompositionProof, ConnectedComponentsProof)[rng.integers(2)]
    return kind(
        subproblem_labels, tuple(generate_proof(subset, rng, depth - 1) for subset in subsets)
    )


def generate_weight_splitting_proof(problem, rng, depth):
    labels = np.where(
        rng.random(problem.n_points) < 0.3, -1, _generate_partition(problem.n_points, rng)
    )
    labels[labels >= 0] = np.unique(labels[labels >= 0], return_inverse=True)[1]
    shared, n_batches = np.flatnonzero(labels < 0), labels.max() + 1
    batches = (
        build_batch(
            problem, np.r_[np.flatnonzero(labels == b), shared], np.where(labels < 0, n_batches, 1)
        )
        for b in range(n_batches)
    )
    return WeightSplittingProof(labels, tuple(generate_proof(b, rng, depth - 1) for b in batches))


def generate_graded_splitting_proof(problem, rng, depth):
    """A point may be in no batch, in several, or in one of them twice."""
    n_points = problem.n_points
    sizes = rng.integers(max(n_points - 2, 1), n_points + 1, size=rng.integers(1, 4))
    batches = [rng.choice(n_points, size, replace=rng.random() < 0.3) for size in sizes]
    n_copies = np.bincount(indices := np.concatenate(batches), minlength=n_points)
    proofs = (generate_proof(build_batch(problem, b, n_copies), rng, depth - 1) for b in batches)
    return GradedSplittingProof(indices, sizes, tuple(proofs))


def generate_outlier_proof(problem, rng, depth):
    max_outliers = min(problem.n_clusters, problem.n_points) - 1
    if not max_outliers:
        return SpectralProof()
    labels = _find_optimal_labels(problem)
    singletons_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    order = singletons_first if rng.random() < 0.5 else rng.permutation(problem.n_points)
    chosen = order[: rng.integers(max_outliers) + 1]
    return OutlierProof(chosen, generate_proof(remove_outliers(problem, chosen), rng, depth - 1))


def generate_contraction_proof(problem, rng, depth):
    left, pairs = rng.permutation(problem.n_points).tolist(), []
    while len(left) > 1 and (not pairs or rng.random() < 0.5):
        u, v = left[-2], left[-1]
        if rng.random() < 0.7:  # the strongest pair often contracts at no loss
            u, v = max(permutations(left, 2), key=problem.to_dense().__getitem__)
        pairs.append((u, v))
        left.remove(v)
    pairs = np.array(pairs, dtype=np.int64).reshape(-1, 2)
    coefficients = rng.choice([0.0, 0.5, 1.0, rng.random(), -1.0, 3.0], size=len(pairs))
    merged = problem.contract_groups(compute_contracted_groups(problem.n_points, pairs))[0]
    return EdgeContractionProof(pairs, coefficients, generate_proof(merged, rng, depth - 1))


def generate_grid_proof(problem, rng, depth):
    spacing = float(np.abs(problem.points).max() * 10.0 ** rng.uniform(-3.0, 0.5))
    if not grid_aggregation.is_applicable(problem, spacing):
        return SpectralProof()
    corners = grid_aggregation.aggregate_on_grid(problem, spacing)[0]
    rest = generate_proof(corners, rng, depth - 1) if corners.n_points <= 8 else SpectralProof()
    return grid_aggregation.GridAggregationProof(spacing, rest)


def generate_proof(problem, rng, depth=2):
    """A random proof of a kind that applies to the problem."""
    if isinstance(problem, KMeansProblem):
        leaves = [generate_kmeans_sdp_proof, lambda *_: KMeansEnumerationProof()]
        composites = [generate_branch_proof, generate_decomposition_proof, generate_outlier_proof]
        composites += [generate_weight_splitting_proof, generate_graded_splitting_proof]
        if get_weight_limits(problem):
            composites += [generate_size_branch_proof, generate_branch_proof]
            leaves += [generate_size_constrained_sdp_proof] * 2
        if not problem.is_sparse:
            composites += [generate_grid_proof]
            leaves += [generate_low_rank_proof, lambda *_: SpectralProof()]
            leaves += [generate_lagrangian_proof] * (problem.n_features <= 3)
            leaves += [generate_closed_form_proof] * (1 < problem.n_clusters <= problem.n_points)
    else:
        leaves = [
            generate_correlation_sdp_proof,
            generate_feasible_sdp_proof,
            generate_set_partitioning_proof,
            generate_closed_form_proof,
            generate_cycle_packing_proof,
            generate_enumeration_proof,
        ]
        composites = [
            generate_branch_proof,
            generate_decomposition_proof,
            generate_contraction_proof,
        ]
    if depth and rng.random() < 0.4:
        return composites[rng.integers(len(composites))](problem, rng, depth)
    return leaves[rng.integers(len(leaves))](problem, rng)


def make_root_proof(original, rng):
    """A random proof for the original problem, sometimes of a kind valid only at the root."""
    if isinstance(original.problem, KMeansProblem) or rng.random() < 0.8:
        return generate_proof(original.problem, rng)
    groups = _generate_partition(len(original.point_of_sample), rng) - (rng.random() < 0.2)
    thresholds = rng.choice([1e-300, 0.5, 3.0, 1e15, 1e300], size=groups.max() + 1)
    selected = (
        original.select_rows(np.flatnonzero(groups == index), threshold)
        for index, threshold in enumerate(thresholds.tolist())
    )
    subproofs = tuple(generate_proof(group.problem, rng, 1) for group in selected)
    return ScaleGroupsProof(groups, thresholds, subproofs)


def perturb_proof(value, rng, noise):
    """A proof with all of its real numbers moved by a relative error of about ``noise``."""
    if isinstance(value, Proof):
        perturbed = {
            f.name: perturb_proof(getattr(value, f.name), rng, noise) for f in fields(value)
        }
        return replace(value, **perturbed)
    if isinstance(value, tuple):
        return tuple(perturb_proof(item, rng, noise) for item in value)
    if isinstance(value, float | np.ndarray) and np.asarray(value).dtype.kind == "f":
        perturbed = value * (1.0 + noise * rng.normal(size=np.shape(value)))
        return perturbed.astype(value.dtype) if isinstance(value, np.ndarray) else perturbed
    return value


def collect_kinds(value):
    if isinstance(value, tuple):
        return set().union(*map(collect_kinds, value))
    if not isinstance(value, Proof):
        return set()
    return {get_kind(value)} | collect_kinds(
        tuple(getattr(value, field.name) for field in fields(value))
    )
