"""One small certificate for each kind of proof, stored in tests/golden.

    python tests/support/golden_files.py

writes the missing files. They test the file format: if one no longer verifies, users' files do not
either, and the format needs a new version.
"""

from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

import exact_oracle
import medoid_inputs
import numpy as np
import proof_generators
from proof_generators import get_kind
from scipy import sparse

from skcertclust import (
    Certificate,
    CertificateError,
    CertifiedKMeans,
    certify_correlation,
    certify_kmeans,
)
from skcertclust.certificate import schema
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.chunked.closed_form import ChunkedClosedFormProof
from skcertclust.certificate.chunked.grid_aggregation import ChunkedGridProof
from skcertclust.certificate.chunked.shards import ShardsProof
from skcertclust.certificate.chunked.spec import ChunkedKMeansSpec
from skcertclust.certificate.composite import ConnectedComponentsProof, DecompositionProof
from skcertclust.certificate.correlation.spec import CorrelationSpec
from skcertclust.certificate.kmeans.constrained_spec import ConstrainedKMeansSpec
from skcertclust.certificate.kmeans.enumeration import KMeansEnumerationProof
from skcertclust.certificate.kmeans.low_rank_dual import SpectralProof
from skcertclust.certificate.kmeans.size_proofs import SizeBranchProof
from skcertclust.certificate.kmeans.spec import KMeansSpec
from skcertclust.certificate.kmedoids.proofs import MedoidBranchProof
from skcertclust.certificate.kmedoids.spec import KMedoidsSpec
from skcertclust.certificate.proof import TrivialBoundProof
from skcertclust.solvers.branch_and_bound import count_proof_bytes

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"

ROWS = np.array([[0, 0], [1, 0.3], [0.2, 2], [3, 3], [3, 3], [4, 2.5], [2.1, 1.1], [5, 0.7]])
BALLS = np.array([[0, 0], [1, 0.3], [0.2, 1], [9, 9], [9, 9], [8, 9.5], [-7, 9], [-7.5, 8]])
ROWS_WITH_OUTLIER = np.r_[ROWS[:-1], [[40.0, -30.0]]]
WEIGHTS = np.array([1.0, 2.0, 0.5, 1.0, 1.5, 3.0, 0.7, 1.0])

# The first rows are integers, so that a chunk of them can have an integer dtype.
MIXED_ROWS, MIXED_BALLS = (np.r_[X[:3].round(), X[3:]] for X in (ROWS, 10.0 * BALLS))

SCORES = np.array(
    [
        [0.0, 0.9, 0.8, 0.1, 0.0, 0.7, 0.0],
        [0.0, 0.0, 0.2, 0.9, 0.0, 0.0, 0.6],
        [0.0, 0.0, 0.0, 1.0, 0.8, 0.0, 0.0],
        [0.0, 0.0, 0.0, 0.0, 0.3, 0.9, 0.0],
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.9, 0.8],
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.7],
        [0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0],
    ]
)
SCORES = SCORES + SCORES.T
HEAVY_SCORES = np.where(SCORES == 1.0, 1e100, SCORES)


class GoldenCase(NamedTuple):
    statement: KMeansSpec | KMedoidsSpec | CorrelationSpec
    X: np.ndarray
    weights: np.ndarray | None
    generate_proof: object  # from a problem and a generator to a proof, or the name of a method


def _make_kmeans_case(generate_proof, X=ROWS, k=2):
    return GoldenCase(KMeansSpec(k, None), X, WEIGHTS, generate_proof)


def _make_size_limited_case(generate_proof):
    statement = ConstrainedKMeansSpec(3, None, size_min=2, size_max=3)
    return GoldenCase(statement, ROWS_WITH_OUTLIER, None, generate_proof)


def _make_chunked_case(proof, X=MIXED_ROWS, k=2):
    """Without ``proof``, it is the closed form of the optimal centers."""

    def generate_proof(*_):
        return proof or ChunkedClosedFormProof(
            CertifiedKMeans(k).fit(X, None, WEIGHTS).cluster_centers_
        )

    return GoldenCase(ChunkedKMeansSpec(len(X), k, None), X, WEIGHTS, generate_proof)


def _make_precomputed_case(generate_proof, X=SCORES, absent=0.0, links=(None, None, None)):
    statement = CorrelationSpec("precomputed", None, None, absent, 0.45, *links)
    return GoldenCase(statement, X, None, generate_proof)


def _make_kernel_case(generate_proof, affinity, gamma, X):
    statement = CorrelationSpec(affinity, gamma, None, 0.0, 0.3, None, None, None)
    return GoldenCase(statement, X, None, generate_proof)


def _make_decomposition_generator(kind):
    def generate_proof(problem, rng):
        proof = proof_generators.generate_decomposition_proof(problem, rng, 1)
        return (
            kind(proof.subproblem_labels, proof.proofs)
            if len(proof.proofs) > 1
            else TrivialBoundProof()
        )

    return generate_proof


_LINKS = np.array([0, -1, -1, -1, -1, 0, -1]), np.array([-1, 0, -1, 0, -1, -1, -1]), [[4, 6]]

GOLDEN_CASES = {
    "inspection": _make_kmeans_case(lambda *_: TrivialBoundProof()),
    "spectral": _make_kmeans_case(lambda *_: SpectralProof()),
    "factored": _make_kmeans_case("factored"),
    "kmeans-closed-form": _make_kmeans_case(proof_generators.generate_closed_form_proof, BALLS, 3),
    "kmeans-exhaustion": _make_kmeans_case(lambda *_: KMeansEnumerationProof(), k=3),
    "kmeans-prices": _make_kmeans_case(proof_generators.generate_lagrangian_proof, k=3),
    "kmeans-sdp": _make_kmeans_case("sdp", k=3),
    "kmeans-limited-prices": _make_size_limited_case("prices"),
    "kmeans-limited-sdp": _make_size_limited_case("sdp"),
    "kmeans-size-branch": _make_size_limited_case(
        lambda problem, _: SizeBranchProof(0, 2, KMeansEnumerationProof(), KMeansEnumerationProof())
    ),
    "kmeans-outliers": _make_kmeans_case(
        lambda *given: proof_generators.generate_outlier_proof(*given, 1), ROWS_WITH_OUTLIER, 3
    ),
    "kmeans-lattice": _make_kmeans_case(
        lambda *given: proof_generators.generate_grid_proof(*given, 1)
    ),
    "split": _make_kmeans_case(_make_decomposition_generator(DecompositionProof)),
    "kmeans-batches": _make_kmeans_case(
        lambda *given: proof_generators.generate_weight_splitting_proof(*given, 1),
        ROWS_WITH_OUTLIER,
        3,
    ),
    "kmeans-graded-batches": _make_kmeans_case(
        lambda *given: proof_generators.generate_graded_splitting_proof(*given, 1),
        ROWS_WITH_OUTLIER,
        3,
    ),
    "chunked-closed-form": _make_chunked_case(None, MIXED_BALLS, 3),
    "chunked-lattice": _make_chunked_case(ChunkedGridProof(0.125, SpectralProof()), k=2),
    "chunked-parts": _make_chunked_case(
        ShardsProof((KMeansEnumerationProof(),) * 2, np.array([[1, 2], [4, 1]]))
    ),
    "kmedoids-prices": GoldenCase(
        KMedoidsSpec(3, "euclidean", np.array([7, 0, 1, 2, 4, 5, 6])),
        ROWS,
        WEIGHTS,
        medoid_inputs.generate_lagrangian_proof,
    ),
    "kmedoids-branch": GoldenCase(
        KMedoidsSpec(2, "precomputed", None),
        np.rint(10.0 * (1.0 - SCORES)) * (1.0 - np.eye(7)) + np.tri(7, k=-1),
        None,
        lambda problem, rng: MedoidBranchProof(
            np.array([3]),
            (leaf := medoid_inputs.generate_lagrangian_proof(problem, rng)),
            MedoidBranchProof(np.array([0, 6]), leaf, leaf),
        ),
    ),
    "components": _make_precomputed_case(_make_decomposition_generator(ConnectedComponentsProof)),
    "branch": _make_precomputed_case(
        lambda *given: proof_generators.generate_branch_proof(*given, 1)
    ),
    "correlation-closed-form": _make_kernel_case(
        proof_generators.generate_closed_form_proof, "rbf", 1.07, BALLS
    ),
    "correlation-cycles": _make_precomputed_case(
        proof_generators.generate_cycle_packing_proof, sparse.csr_array(SCORES), absent=0.25
    ),
    "correlation-exhaustion": _make_precomputed_case(
        proof_generators.generate_enumeration_proof, links=tuple(map(np.array, _LINKS))
    ),
    "correlation-merges": _make_precomputed_case(
        lambda *given: proof_generators.generate_contraction_proof(*given, 1)
    ),
    "correlation-prices": _make_kernel_case(
        proof_generators.generate_set_partitioning_proof, "cosine", None, ROWS - 2.0
    ),
    "correlation-scale-groups": _make_precomputed_case("auto", HEAVY_SCORES),
    "correlation-sdp": _make_precomputed_case("sdp"),
    "correlation-sdp-feasible": _make_precomputed_case(
        proof_generators.generate_feasible_sdp_proof
    ),
}


def _list_group_pairs(groups):
    rows = [] if groups is None else np.flatnonzero(groups >= 0).tolist()
    return [(i, j) for i, j in combinations(rows, 2) if groups[i] == groups[j]]


def enumerate_costs(statement, X, weights):
    """The exact costs of the problem that a specification defines."""
    if isinstance(statement, KMedoidsSpec):
        return medoid_inputs.MedoidCosts(X, statement.metric, statement.n_clusters, weights)
    if not isinstance(statement, CorrelationSpec):
        return exact_oracle.enumerate_kmeans_costs(
            X, statement.n_clusters, weights, limits=getattr(statement, "size_limits", None)
        )
    if statement.affinity != "precomputed":
        similarities = (
            exact_oracle.compute_rbf(X, statement.gamma)
            if statement.affinity == "rbf"
            else exact_oracle.compute_cosine(X)
        )
    else:
        similarities = exact_oracle.to_rational(X)
        if sparse.issparse(X):
            absent = statement.threshold if statement.absent is None else statement.absent
            similarities[similarities == 0] = Fraction(absent)
    listed = statement.cannot_link_pairs
    cannot_link = _list_group_pairs(statement.cannot_link) + (
        [] if listed is None else listed.tolist()
    )
    must_link = _list_group_pairs(statement.must_link)
    return exact_oracle.enumerate_correlation_costs(
        similarities - Fraction(statement.threshold), must_link, cannot_link
    )


_LEAVES = (
    "spectral",
    "kmeans-exhaustion",
    "kmeans-closed-form",
    "correlation-exhaustion",
    "correlation-cycles",
    "kmedoids-prices",
)


def _score_proof(proof, problem):
    try:
        bound = Checker(max_work=0.01).check_proof(proof, problem).bound
    except CertificateError:
        return 0.0, 0
    return float(f"{bound:.3g}"), count_proof_bytes(proof)


def _generate_best_proof(kind, case, problem, labels):
    statement, X, weights, generate_proof = case
    if not isinstance(generate_proof, str):
        candidates = (generate_proof(problem, np.random.default_rng(seed)) for seed in range(40))
        # No file depends on the format of a second large kind of proof.
        candidates = (
            p
            for p in candidates
            if get_kind(p) == kind and proof_generators.collect_kinds(p) <= {kind, *_LEAVES}
        )
        return max(candidates, key=lambda proof: _score_proof(proof, problem))
    options = {"method": generate_proof, "random_state": 0, "effort": 0.1}
    if isinstance(statement, KMeansSpec):
        options |= zip(("size_min", "size_max"), getattr(statement, "size_limits", ()))
        proof = certify_kmeans(X, labels, sample_weight=weights, **options).proof
    else:
        proof = certify_correlation(X, labels, threshold=statement.threshold, **options).proof
    return proof.proofs[0] if get_kind(proof) == "components" else proof


def build_certificate(kind):
    statement, X, weights, _ = case = GOLDEN_CASES[kind]
    original = statement.build_problem(X, weights)
    labels = enumerate_costs(statement, X, weights).find_optimum().labels
    proof = _generate_best_proof(kind, case, original.problem, labels)
    assert get_kind(proof) == kind, f"the proof for {kind} is of kind {get_kind(proof)}"
    return _create_certificate(statement, original, labels, proof)


def _create_certificate(statement, original, labels, proof):
    objective = original.compute_objective(labels)
    fields = {"gap_tol": 1e-4, "stop_reason": "stalled", "progress": [(0.0, 0.0, objective)]}
    return Certificate.from_proof(statement, original, labels, objective, proof, **fields)


def get_golden_path(kind):
    """The file in the oldest version that has one. A new file has the current version."""
    current = GOLDEN_DIRECTORY / f"version_{schema.VERSION}" / f"{kind}.npz"
    return min(GOLDEN_DIRECTORY.glob(f"*/{kind}.npz"), default=current)


PRESOLVE_PATH = GOLDEN_DIRECTORY / "version_2" / "kmeans-presolve.npz"

# A duplicate, a sample of weight 0, a feature that is shifted, and a scale other than 1.
PRESOLVE_X = ROWS * 100.0 + [1e4, 0.0]
PRESOLVE_WEIGHTS = np.r_[WEIGHTS[:-1], 0.0]


@cache
def load_golden_file(kind):
    """The stored certificate, and the data and weights that it is for."""
    return Certificate.load(get_golden_path(kind)), GOLDEN_CASES[kind].X, GOLDEN_CASES[kind].weights


if __name__ == "__main__":
    for kind in GOLDEN_CASES:
        if not get_golden_path(kind).exists():
            build_certificate(kind).save(get_golden_path(kind))
            print(kind, load_golden_file(kind)[0])
    if not PRESOLVE_PATH.exists():
        model = CertifiedKMeans(3, method="sdp", random_state=0)
        labels = model.fit(PRESOLVE_X, sample_weight=PRESOLVE_WEIGHTS).labels_
        original = KMeansSpec(3, None).build_problem(PRESOLVE_X, PRESOLVE_WEIGHTS)
        proof = _generate_best_proof(
            "kmeans-prices", GOLDEN_CASES["kmeans-prices"], original.problem, labels
        )
        spec = replace(model.certificate_.statement, centers=None)
        _create_certificate(spec, original, labels, proof).save(PRESOLVE_PATH)
