"""Whatever is changed in a certificate, verify refuses it or confirms only what is true."""

import math
from dataclasses import fields, replace
from fractions import Fraction
from functools import cache

import dask
import golden_files
import numpy as np
import proof_generators
import pytest
from chunked_inputs import ChangingSource, concatenate_blocks
from numpy.testing import assert_array_equal

from skcertclust import (
    CertificateError,
    CertifiedKMeans,
    SDPCorrelationClustering,
    certify_correlation,
    certify_kmeans,
)
from skcertclust._utils.labels import renumber_by_appearance
from skcertclust.certificate.checker import MAX_DEPTH, Checker
from skcertclust.certificate.composite import BranchProof, DecompositionProof
from skcertclust.certificate.correlation.edge_contraction import EdgeContractionProof
from skcertclust.certificate.correlation.enumeration import CorrelationEnumerationProof
from skcertclust.certificate.correlation.set_partitioning import ColumnEnumerator, PartitionSearch
from skcertclust.certificate.kmeans.lagrangian import ExactPricingSolver, KMeansLagrangianProof
from skcertclust.certificate.kmeans.low_rank_dual import SpectralProof
from skcertclust.certificate.kmeans.outlier_reduction import OutlierProof
from skcertclust.certificate.proof import FrozenRecord, TrivialBoundProof

KINDS = sorted(golden_files.GOLDEN_CASES)

WRONG_TYPES = (
    None,
    "<b>",
    True,
    0,
    -1,
    2**70,
    10**400,
    1.5,
    (),
    (None,),
    np.zeros(3),
    TrivialBoundProof(),
)
EXTREME_FLOATS = (math.nan, math.inf, -math.inf, 1e308, -1e308, 1e130, -1e130, 5e-324, 0.0, -1.0)


def with_entry(array, index, value):
    changed = array.copy()
    changed.flat[index] = value
    return changed


def generate_corrupted_arrays(array):
    yield from (array[:-1], array[:0], array[..., :-1], array[..., :0], array[::-1], array.T)
    yield from (array[None], array.ravel(), np.concatenate([array, array[:1]]), np.zeros(()))
    yield from (np.asfortranarray(array), array.astype(array.dtype.newbyteorder()), array.tolist())
    yield from (array.astype(t) for t in (bool, np.int8, np.float16, complex, object, str))
    yield from (np.abs(array).astype(np.uint64), -array, np.ma.masked_less(array, 1))
    if array.dtype.kind == "f":
        array, values = array.astype(np.float64), EXTREME_FLOATS
        yield from (array * factor for factor in (1.0 + 1e-7, 1.1, 0.9, 1e20))
    else:
        array, values = array.astype(np.int64), (-(2**63), -2, -1, 0, 1, 6, 7, 8, 2**32, 2**63 - 1)
        yield from (array + 1, array - 1, np.roll(array, 1), array.astype(np.float64))
    for value in values if array.size else ():
        yield from (with_entry(array, index, value) for index in (0, -1, slice(None)))


def generate_corruptions(value, depth):
    """Values to put in place of a field."""
    yield from WRONG_TYPES
    if isinstance(value, np.ndarray):
        yield from generate_corrupted_arrays(value)
    elif isinstance(value, bool):
        yield not value
    elif isinstance(value, int):
        yield from (value + 1, value - 1, value + 4, float(value))
    elif isinstance(value, float):
        yield from (*EXTREME_FLOATS, -value, value * 0.5, value * 2.0, value * (1.0 + 1e-6))
    elif isinstance(value, str):
        yield from ("", "rbf", "cosine", "nearest_neighbors", "precomputed")
    elif isinstance(value, tuple):
        yield from (value[1:], value[:-1], value[::-1], value * 2, list(value))
        yield from ((item, *value[1:]) for item in generate_corruptions(value[0], depth))
    elif isinstance(value, FrozenRecord):
        yield from (golden_files.load_golden_file(kind)[0].proof for kind in KINDS)
        yield from (golden_files.GOLDEN_CASES[kind].statement for kind in ("spectral", "branch"))
        for field in fields(value) if depth else ():
            yield from tamper_field(value, field.name, depth - 1)


def tamper_field(record, name, depth=1):
    for value in generate_corruptions(getattr(record, name), depth):
        yield replace(record, **{name: value})


def assert_rejected_or_valid(certificate, X, weights):
    try:
        bound = certificate.verify(X, weights, max_work=1.0)
    except CertificateError:
        return
    partition_costs = golden_files.enumerate_costs(certificate.statement, X, weights)
    optimum, labels = partition_costs.find_optimum(), np.asarray(certificate.labels)
    assert bound == certificate.lower_bound
    assert Fraction(bound) <= optimum.cost
    assert partition_costs.compute_cost(labels) <= certificate.objective * (1.0 + 1e-9)
    if certificate.is_unique:
        assert optimum.is_unique
        assert_array_equal(renumber_by_appearance(labels), renumber_by_appearance(optimum.labels))


@cache
def make_overclaim(kind):
    """A certificate of poor labels, which is right in all but a bound just above the optimum."""
    certificate, X, weights = golden_files.load_golden_file(kind)
    optimum = golden_files.enumerate_costs(certificate.statement, X, weights).find_optimum().cost
    too_high = float(optimum) if float(optimum) > optimum else math.nextafter(optimum, math.inf)
    original = certificate.statement.build_problem(X, weights)
    labels = original.point_of_sample * (weights is None)
    if kind.startswith("kmedoids"):
        labels = np.zeros_like(labels)
    if certificate.size_limits is not None:
        labels = np.arange(len(labels)) % certificate.statement.n_clusters
    claims = {
        "objective": original.compute_objective(labels),
        "lower_bound": too_high,
        "is_unique": False,
    }
    return replace(certificate, labels=labels, **claims)


def test_every_proof_kind_has_a_golden_file():
    assert set(KINDS) == proof_generators.PROOF_KINDS
    assert [
        proof_generators.get_kind(golden_files.load_golden_file(kind)[0].proof) for kind in KINDS
    ] == KINDS


@pytest.mark.parametrize("kind", KINDS)
def test_no_change_to_a_proof_proves_more_than_the_optimum(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    with pytest.raises(CertificateError, match="the proof gives"):
        make_overclaim(kind).verify(X, weights)
    for forged in tamper_field(make_overclaim(kind), "proof"):
        with pytest.raises(CertificateError):
            forged.verify(X, weights)
    if certificate.is_unique:
        for forged in tamper_field(certificate, "proof"):
            assert_rejected_or_valid(forged, X, weights)


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind.startswith("chunked")])
def test_no_chunk_dtype_or_changed_pass_proves_more_than_the_optimum(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    overclaim, spread = make_overclaim(kind), X.mean(axis=0) + 9.0 * (X - X.mean(axis=0))
    mixed = concatenate_blocks([X[:3].astype(np.int64), X[3:]], float)
    with dask.config.set(scheduler="synchronous"):
        assert certificate.verify(mixed, weights) == certificate.lower_bound
        for index, forged in enumerate(tamper_field(overclaim, "proof")):
            source = ChangingSource(X, spread, range(1 + index // 2 % 8, 99))
            with pytest.raises(CertificateError):
                forged.verify(mixed if index % 2 else source.to_dask((3, 5)), weights)
        for read in range(1, 10):
            with pytest.raises(CertificateError):
                overclaim.verify(ChangingSource(X, spread, [read]).to_dask((3, 5)), weights)


@pytest.mark.parametrize(
    "kind",
    [
        "chunked-parts",
        "kmeans-prices",
        "kmeans-size-branch",
        "kmedoids-prices",
        "kmedoids-branch",
        "correlation-closed-form",
        "correlation-cycles",
        "correlation-exhaustion",
    ],
)
def test_no_change_to_a_claim_or_a_statement_makes_it_false(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    for name in {field.name for field in fields(certificate)} - {"proof"}:
        for forged in tamper_field(certificate, name):
            assert_rejected_or_valid(forged, X, weights)


def generate_malformed_values(value):
    yield "text"
    if isinstance(value, np.ndarray) and value.size:
        is_real = value.dtype.kind == "f"
        wide = value.astype(np.float64 if is_real else np.int64)
        yield from (value[None], value.astype(np.int64 if is_real else np.float64))
        yield from (with_entry(wide, 0, bad) for bad in ([math.nan] if is_real else [-2, 2**32]))
    elif isinstance(value, float | int):
        yield from (math.nan, 2**70)


@pytest.mark.parametrize("kind", KINDS)
def test_a_malformed_field_is_rejected_even_where_nothing_is_claimed(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    zero_bound = replace(certificate, lower_bound=0.0, is_unique=False)
    for name in ("proof", "statement"):
        record = getattr(zero_bound, name)
        for field in fields(record):
            value = getattr(record, field.name)
            is_unused = field.name == "absent" and record.affinity != "precomputed"
            for bad in () if value is None or is_unused else generate_malformed_values(value):
                with pytest.raises(CertificateError):
                    replace(zero_bound, **{name: replace(record, **{field.name: bad})}).verify(
                        X, weights
                    )


@pytest.mark.parametrize(
    "kind", sorted(set(KINDS) - {"inspection", "branch", "split", "components"})
)
def test_a_proof_for_the_other_problem_is_rejected(kind):
    certificate, X, weights = golden_files.load_golden_file(
        "spectral" if "correlation" in kind else "branch"
    )
    with pytest.raises(CertificateError, match="problem must be of type"):
        replace(certificate, proof=golden_files.load_golden_file(kind)[0].proof).verify(X, weights)


@pytest.mark.parametrize(
    ("kind", "name", "change", "message"),
    [
        ("kmeans-closed-form", "labels", lambda labels: labels % 2, "is empty"),
        ("correlation-closed-form", "labels", lambda labels: labels + 1, "is empty"),
        ("split", "subproblem_labels", np.zeros_like, "a subproblem is empty"),
        ("correlation-sdp", "cuts", np.zeros_like, "j != i != h"),
        ("kmeans-prices", "axes", lambda _: 3.0 * np.eye(2), "at most 2.0, got 3.0"),
        ("kmeans-prices", "axes", lambda _: np.ones((2, 3)), r"range\(1, 3\), got 3"),
        ("kmeans-prices", "axes", lambda _: np.eye(3), "must have shape"),
        ("kmeans-lattice", "spacing", lambda _: 1e-10, "got n_features=2, spacing="),
        ("kmeans-lattice", "spacing", lambda spacing: -spacing, "got n_features=2, spacing="),
        ("kmeans-outliers", "outliers", lambda _: np.arange(3), "1 to 2 distinct indices, got 3"),
        (
            "correlation-exhaustion",
            "point_indices",
            lambda point_indices: point_indices[1:],
            "point_indices must have shape",
        ),
        ("correlation-merges", "edges", np.zeros_like, "two distinct points"),
        ("correlation-prices", "order", np.zeros_like, "must be a permutation"),
        ("correlation-prices", "sos_factor", lambda factor: factor + 1e6, "must be at most"),
    ],
)
def test_invalid_proof_error_names_the_violated_condition(kind, name, change, message):
    certificate, X, weights = golden_files.load_golden_file(kind)
    proof = replace(certificate.proof, **{name: change(getattr(certificate.proof, name))})
    with pytest.raises(CertificateError, match=message):
        replace(certificate, proof=proof).verify(X, weights)


@pytest.mark.parametrize(
    ("kind", "limit"),
    [
        ("factored", "kmeans.low_rank_dual.MAX_WIDTH"),
        ("kmeans-closed-form", "kmeans.closed_form.MAX_ENTRIES"),
        ("kmeans-prices", "kmeans.lagrangian.MAX_FEATURES"),
        ("kmeans-lattice", "kmeans.grid_aggregation.MIN_CORNER_LIMIT"),
        ("kmeans-lattice", "kmeans.grid_aggregation.MAX_FEATURES"),
        ("kmeans-sdp", "sdp_dual.MAX_POINTS"),
        ("correlation-closed-form", "correlation.closed_form.MAX_POINTS"),
        ("correlation-cycles", "correlation.cycle_packing.MAX_EDGES"),
        ("correlation-sdp-feasible", "correlation.feasible_sdp_dual.MAX_POINTS"),
        ("correlation-merges", "correlation.edge_contraction.MAX_POINTS"),
        ("correlation-prices", "correlation.set_partitioning.MAX_POINTS"),
        ("correlation-prices", "correlation.set_partitioning.MAX_COLUMNS"),
    ],
)
def test_checker_enforces_size_limits(kind, limit, monkeypatch):
    certificate, X, weights = golden_files.load_golden_file(kind)
    monkeypatch.setattr(f"skcertclust.certificate.{limit}", 1)
    with pytest.raises(CertificateError, match=r"at most \d+|n_features <= 1"):
        certificate.verify(X, weights)


def test_an_unfinished_check_gives_no_bound():
    certificate, X, weights = golden_files.load_golden_file("kmeans-prices")
    problem = certificate.statement.build_problem(X, weights).problem
    with pytest.raises(CertificateError, match="not finished"):
        ExactPricingSolver(problem, certificate.proof).compute_lower_bound(1.0)

    certificate, X, weights = golden_files.load_golden_file("correlation-prices")
    problem = certificate.statement.build_problem(X, weights).problem
    enumerator = ColumnEnumerator(problem, certificate.proof)
    with pytest.raises(CertificateError, match="enumeration is not finished"):
        PartitionSearch(enumerator, 0.0)
    list(enumerator.enumerate_columns())
    with pytest.raises(CertificateError, match="search is not finished"):
        PartitionSearch(enumerator, 0.0).get_result(1.0)


def test_decomposition_proof_requires_a_partition_problem():
    proof = golden_files.load_golden_file("split")[0].proof
    certificate, X, weights = golden_files.load_golden_file("chunked-closed-form")
    problem = certificate.statement.build_problem(X, weights).problem
    with pytest.raises(CertificateError, match="must be of type PartitionProblem"):
        Checker().check_proof(proof, problem)


def test_claims_must_agree_with_each_other_and_with_the_rows():
    certificate, X, _ = golden_files.load_golden_file("branch")
    with pytest.raises(CertificateError, match="certified 7 rows, got 6"):
        certificate.verify(X[:6, :6])
    with pytest.raises(CertificateError, match=r"labels must be in range\(0, 7\)"):
        replace(certificate, labels=certificate.labels + 7).verify(X)
    with pytest.raises(CertificateError, match="lower_bound must be at most"):
        replace(certificate, lower_bound=2.0 * certificate.objective).verify(X)


def test_no_change_to_the_centers_makes_a_claim_false():
    X, weights = golden_files.BALLS, golden_files.WEIGHTS
    certificate = CertifiedKMeans(3, random_state=0).fit(X, sample_weight=weights).certificate_
    assert certificate.is_unique
    for name in ("statement", "labels"):
        for forged in tamper_field(certificate, name):
            assert_rejected_or_valid(forged, X, weights)


def test_a_changed_number_of_neighbors_is_rejected():
    model = SDPCorrelationClustering("nearest_neighbors", n_neighbors=2, threshold=0.5)
    certificate = model.fit(golden_files.ROWS).certificate_
    for statement in tamper_field(certificate.statement, "n_neighbors"):
        with pytest.raises(CertificateError):
            replace(certificate, statement=statement).verify(golden_files.ROWS)


@pytest.mark.parametrize("kind", KINDS)
def test_other_data_weights_labels_and_claims_are_rejected(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    assert certificate.verify(X, weights) == certificate.lower_bound
    other_weights = np.ones(X.shape[0]) if weights is None else weights[::-1]
    if certificate.size_limits or kind == "kmedoids-branch":  # weights of 1 are the same as none
        other_weights *= 2.0
    others = [(X * X * 1.01, weights), (X[:-1], weights), (X * np.nan, weights), (X, other_weights)]
    for other in others:
        with pytest.raises(CertificateError, match="does not hold for this data"):
            certificate.verify(*other)
    for claim in (
        {"labels": np.roll(certificate.labels, 1)},
        {"lower_bound": certificate.lower_bound * (1.0 + 1e-6) + 1e-9},
        {"objective": certificate.objective * (1.0 + 1e-6)},
        {"trivial_cost": certificate.trivial_cost * (1.0 + 1e-6)},
    ):
        with pytest.raises(CertificateError):
            replace(certificate, **claim).verify(X, weights)


@pytest.mark.parametrize("kind", KINDS)
def test_uniqueness_requires_a_closed_form_of_the_same_labels(kind):
    certificate, X, weights = golden_files.load_golden_file(kind)
    assert certificate.is_unique == (kind in ("kmeans-closed-form", "correlation-closed-form"))
    with pytest.raises(CertificateError, match="uniqueness"):
        replace(make_overclaim(kind), lower_bound=0.0, is_unique=True).verify(X, weights)


def test_labels_that_separate_duplicates_are_not_unique():
    X = np.array([[0.0], [0.0], [0.0], [9.0], [9.5]])
    assert certify_kmeans(X, [0, 0, 0, 1, 1]).is_unique
    for index in range(3):
        assert not certify_kmeans(X, with_entry(np.array([0, 0, 0, 1, 1]), index, 1)).is_unique


def test_labels_must_obey_the_constraints():
    S = np.zeros((3, 3))
    for links, labels in (
        ({"must_link": [0, 0, 1]}, [0, 0, 1]),
        ({"cannot_link": [0, 0, 1]}, [0, 1, 1]),
    ):
        certificate = certify_correlation(S, labels, threshold=0, **links)
        with pytest.raises(CertificateError, match=next(iter(links))):
            replace(certificate, labels=np.array([0, 1 - labels[1], 1])).verify(S)


def test_the_error_of_a_kernel_cannot_hide_a_gap():
    X = np.array([[0.0], [6.5], [13.0]])  # similarities far below the allowance for their error
    model = SDPCorrelationClustering(gamma=1.0, threshold=1e-19, random_state=0)
    certificate = model.fit(X).certificate_
    assert certificate.lower_bound == 0.0 < certificate.objective
    assert replace(certificate, objective=2.0 * certificate.objective).verify(X) == 0.0
    with pytest.raises(CertificateError, match="the gap is"):
        replace(certificate, labels=np.arange(3), objective=0.0).verify(X)


def build_branch_tree(problem):
    """Branch on the first pair until one point is left, and solve the other side."""
    if problem.n_points == 1:
        return TrivialBoundProof()
    size = problem.n_points
    cannot_link = CorrelationEnumerationProof(
        np.arange(size), np.array([size]), np.array([1e9]), 1e6
    )
    return BranchProof(0, 1, build_branch_tree(problem.merge_points(0, 1)[0]), cannot_link)


def test_a_branch_with_a_leaf_removed_is_rejected():
    certificate, X, _ = golden_files.load_golden_file("branch")
    tree = build_branch_tree(certificate.statement.build_problem(X, None).problem)
    complete = replace(certificate, proof=tree, lower_bound=certificate.objective * (1.0 - 1e-9))
    assert complete.verify(X) == complete.lower_bound
    for pruned in (
        replace(tree, cannot_link=None),
        replace(tree, must_link=None),
        replace(tree, cannot_link=TrivialBoundProof()),
        replace(tree, must_link=TrivialBoundProof()),
        replace(tree, must_link=replace(tree.must_link, cannot_link=TrivialBoundProof())),
        replace(tree, second=0),
    ):
        with pytest.raises(CertificateError):
            replace(complete, proof=pruned).verify(X)


def test_repeated_members_and_outliers_are_rejected():
    certificate, X, _ = golden_files.load_golden_file("branch")
    twice = CorrelationEnumerationProof(
        np.tile(np.arange(7), 2), np.array([7, 7]), np.full(2, 9.0), 1e6
    )
    with pytest.raises(CertificateError, match="must be disjoint"):
        replace(certificate, proof=twice).verify(X)
    certificate, X, weights = golden_files.load_golden_file("kmeans-outliers")
    twice = OutlierProof(np.tile(certificate.proof.outliers, 2), SpectralProof())
    with pytest.raises(CertificateError, match="distinct indices"):
        replace(certificate, proof=twice).verify(X, weights)


@pytest.mark.parametrize("pairs", [[[0, 1], [1, 2]], [[0, 1], [2, 1]]])
def test_edge_contraction_rejects_a_removed_point(pairs):
    certificate, X, _ = golden_files.load_golden_file("branch")
    with pytest.raises(CertificateError, match="two distinct points"):
        replace(
            certificate,
            proof=EdgeContractionProof(np.array(pairs), np.ones(2), TrivialBoundProof()),
        ).verify(X)


def test_checker_enforces_max_depth():
    certificate, X, weights = golden_files.load_golden_file("spectral")
    proof = certificate.proof
    for _ in range(10 * MAX_DEPTH):
        proof = DecompositionProof(np.zeros(7, dtype=np.int8), (proof,))
    with pytest.raises(CertificateError, match="nest"):
        replace(certificate, proof=proof).verify(X, weights)
    for _ in range(50 * MAX_DEPTH):
        proof = BranchProof(0, 1, TrivialBoundProof(), proof)
    with pytest.raises(CertificateError, match="nest"):
        replace(certificate, proof=proof).verify(X, weights)


def test_verify_enforces_the_declared_work():
    X = np.eye(40)  # boxes in this many dimensions would take forever
    certificate = certify_kmeans(X, np.arange(40) % 3, effort=0)
    endless = replace(certificate, proof=KMeansLagrangianProof(np.full(40, 0.25), None, 0.0))
    with pytest.raises(CertificateError, match="more work than the proof declares"):
        endless.verify(X)
    with pytest.raises(CertificateError, match="max_work"):
        replace(certificate, check_work=1e6).verify(X)
    with pytest.raises(CertificateError, match="max_work"):
        certificate.verify(X, max_work=0.0)


def test_verification_ignores_the_cache():
    _, X, weights = golden_files.load_golden_file("spectral")
    forged = replace(make_overclaim("spectral"), proof=SpectralProof())
    problem = forged.statement.build_problem(X, weights).problem
    check_result = Checker().check_proof(forged.proof, problem)
    Checker()._finalize_result(forged.proof, problem, replace(check_result, bound=1e9))
    assert (
        Checker(verifying=True).check_proof(forged.proof, problem).bound
        < 1.001 * check_result.bound
    )


def test_checker_cache_is_keyed_by_problem():
    certificate, X, weights = golden_files.load_golden_file("spectral")
    problem, proof = certificate.statement.build_problem(X, weights).problem, SpectralProof()
    others = [problem.select_points(np.arange(4)), problem.select_points(np.arange(3, 7)), problem]
    others += [
        problem.merge_points(0, 1)[0],
        problem.separate_points(0, 1)[0],
        problem.merge_points(0, 2)[0],
    ]
    for other in others:
        assert Checker().check_proof(proof, other) == Checker().check_proof(SpectralProof(), other)


def test_a_certificate_is_immutable():
    certificate = golden_files.load_golden_file("kmeans-prices")[0]
    with pytest.raises(ValueError, match="read-only"):
        certificate.proof.duals[0] = 1.0
    with pytest.raises(AttributeError):
        certificate.lower_bound = 1.0
