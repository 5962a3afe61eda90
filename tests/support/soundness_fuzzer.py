"""Tries to get a false certificate, against enumeration in exact arithmetic.

    python tests/support/soundness_fuzzer.py COUNT [SEED]

``run_case(Case(...))`` repeats a printed failure. The exit status is 1 if any case fails.
"""

import argparse
import math
import time
import traceback
import warnings
from collections import Counter
from contextlib import contextmanager, nullcontext
from fractions import Fraction
from typing import NamedTuple
from unittest import mock

import changed_inputs
import chunked_inputs
import exact_oracle
import hypothesis
import input_generators
import medoid_inputs
import numpy as np
import proof_generators
from hypothesis import strategies as st
from hypothesis.strategies import sampled_from
from sklearn.exceptions import ConvergenceWarning

from skcertclust import CertificateError
from skcertclust._utils.labels import renumber_by_appearance
from skcertclust.certificate.checker import Checker
from skcertclust.certificate.correlation.spec import CorrelationSpec
from skcertclust.certificate.problem_spec import ProblemSpec
from skcertclust.problems.correlation.original import OriginalCorrelationProblem
from skcertclust.problems.lazy_arrays import DataChangedError
from skcertclust.solvers.correlation.methods import METHOD_NAMES as CORRELATION_METHODS
from skcertclust.solvers.kmeans.methods import METHOD_NAMES as KMEANS_METHODS

INPUTS = {
    "kmeans": input_generators.KMeansInput,
    "correlation": input_generators.CorrelationInput,
    "modularity": input_generators.ModularityInput,
    "directed": input_generators.DirectedModularityInput,
    "sizes": input_generators.SizeLimitedKMeansInput,
    "constraints": input_generators.ConstrainedKMeansInput,
    "chunked": chunked_inputs.ChunkedKMeansInput,
    "kmedoids": medoid_inputs.KMedoidsInput,
}
METHODS = {
    "kmeans": KMEANS_METHODS,
    "correlation": CORRELATION_METHODS,
    "modularity": CORRELATION_METHODS,
    "directed": CORRELATION_METHODS,
    "sizes": KMEANS_METHODS,
    "constraints": KMEANS_METHODS,
    "chunked": KMEANS_METHODS,
    "kmedoids": ("auto",),
}
FORMS = {"chunked": chunked_inputs.CHUNK_FORMS, "kmedoids": medoid_inputs.FORMS}
MODULARITY_PROBLEMS = ("modularity", "directed")
CENTER_PROBLEMS = ("kmeans", "sizes", "constraints", "chunked", "kmedoids")

BUDGETS = {
    "no effort": {"effort": 0},
    "no time": {"time_limit": 0.0},
    "low effort": {"effort": 1e-3},
    "loose": {"effort": 0.01, "gap_tol": 0.1},
    "exact": {"effort": 0.01, "gap_tol": 0.0},
    "default": {},
    "unlimited": {"effort": math.inf, "gap_tol": 1e-9},
}

# A forced method may spend a large budget in full, which would slow the fuzzer.
_LARGE_BUDGETS = ("default", "unlimited")

# Hypothesis remembers what it has drawn, so a long run restarts it after this many cases.
_BATCH = 500

# The relative rounding error allowed in a reported cost or gap.
_SLACK = Fraction(1, 10**9)

# The gap up to which centers count as the means of their clusters, with slack.
_MAX_ROUNDING_GAP = Fraction(1, 10**6) + _SLACK


class Case(NamedTuple):
    problem: str
    traits: tuple
    entry: str  # "fit", "certify", or "checker" for proofs that no solver made
    method: str
    budget: str
    seed: int


def build_strategy(problem, entries=("fit", "certify", "checker", "checker"), methods=None):
    sizes = sampled_from([6, 5, 7, 4, 6, 7, 8, 3, 2, 1])
    scales = sampled_from([0, 0, 0, -150, 150]) | st.integers(-150, 150)
    if problem in CENTER_PROBLEMS:
        counts = sampled_from([2, 3, 2, 3, 4, 1, 6])
        offsets = st.just(0.0) | sampled_from(input_generators.OFFSETS)
        parts = sampled_from(input_generators.SHAPES), sizes, counts, scales, offsets
        traits = st.tuples(
            *parts,
            sampled_from(
                input_generators.SIZE_LIMITS if problem == "sizes" else input_generators.ROW_WEIGHTS
            ),
            sampled_from(FORMS.get(problem, input_generators.ROW_FORMS)),
        )
    else:
        if problem in MODULARITY_PROBLEMS:
            signs = sampled_from(input_generators.GRAPH_WEIGHTS)
            thresholds = st.just(1.0) | sampled_from(input_generators.RESOLUTIONS)
        else:
            signs = sampled_from(input_generators.SIGNS)
            thresholds = st.just(0.0) | sampled_from(input_generators.THRESHOLDS)
        traits = st.tuples(
            *(signs, sizes, scales, thresholds),
            sampled_from(input_generators.PAIR_FORMS),
            sampled_from(input_generators.CONSTRAINTS),
        )
    configurations = [
        (method, budget)
        for method in methods or METHODS[problem]
        for budget in BUDGETS
        if method == "auto" or budget not in _LARGE_BUDGETS
    ]
    return st.builds(
        lambda traits, entry, configuration: Case(problem, traits, entry, *configuration, 0),
        *(traits, sampled_from(entries), sampled_from(configurations)),
    )


def assert_only_optimum(weights, optimum, labels):
    assert optimum.is_unique, "a tie is called unique"
    counted = slice(None) if weights is None else weights > 0.0
    actual, expected = (
        renumber_by_appearance(given[counted]) for given in (labels, optimum.labels)
    )
    assert np.array_equal(actual, expected), "a clustering that is not optimal is called unique"


def check_proof(data, optimum, original, proof):
    """Check with the smaller error bounds of verify, before the objective clamps the bound."""
    spec = CorrelationSpec if isinstance(original, OriginalCorrelationProblem) else ProblemSpec
    try:
        bound, _, unique_optimum = spec.check_root_proof(
            proof, original, Checker(verifying=True, max_work=0.03)
        )
    except CertificateError:
        return "rejected"
    assert Fraction(bound) <= optimum.cost, (
        f"false bound {bound!r} from {proof_generators.collect_kinds(proof)}"
    )
    if unique_optimum is not None:
        assert_only_optimum(data.weights, optimum, unique_optimum[original.point_of_sample])
    return "tight" if 0 < optimum.cost * (1 - _SLACK) <= bound else "loose"


def find_labels(certificate, X):
    """A certificate of a Dask array's centers implies the labels of the nearest one."""
    if len(certificate.labels):
        return certificate.labels
    rows, centers = map(exact_oracle.to_rational, (X, certificate.statement.centers))
    return ((rows[:, None] - centers) ** 2).sum(axis=2).argmin(axis=1)


def check_certificate(data, optimum, certificate, cost_error):
    assert Fraction(certificate.lower_bound) <= optimum.cost, "false bound"
    cost = data.partition_costs.compute_cost(labels := find_labels(certificate, data.X))
    max_cost = Fraction(certificate.objective) * (1 + _SLACK) + Fraction(cost_error)
    assert cost <= max_cost, "the labels cost more than the objective"
    if certificate.objective > 0.0 or not cost_error:
        assert cost - optimum.cost <= (Fraction(certificate.gap) + _SLACK) * cost, "false gap"
    if certificate.is_unique:
        assert_only_optimum(data.weights, optimum, labels)
    assert certificate.verify(data.X, data.weights) == certificate.lower_bound
    if data.centers is not None:
        cost = data.compute_center_cost()
        assert cost <= max_cost, "the centers cost more than the objective"
        if certificate.is_unique:
            assert cost - optimum.cost <= _MAX_ROUNDING_GAP * cost, "poor centers are called unique"


def check_modularity_bounds(data, optimum, certificate):
    modularity, upper_bound = map(Fraction, certificate.modularity_bounds)
    expected, maximum = (
        data.compute_modularity(labels) for labels in (certificate.labels, optimum.labels)
    )
    weights = data.exact_problem[0][np.triu_indices(len(certificate.labels), 1)]
    for claimed, exact in (
        (certificate.objective, data.partition_costs.compute_cost(certificate.labels)),
        (certificate.best_objective, data.partition_costs.compute_cost(certificate.best_labels)),
        (certificate.trivial_cost, sum(weights[weights > 0])),
    ):
        assert abs(Fraction(claimed) - exact) <= exact / 10**10 + Fraction(5e-324), "wrong cost"
    assert maximum <= upper_bound, "false upper bound on modularity"
    assert abs(modularity - expected) <= 1e-13 * (1 + data.threshold), "wrong modularity"


def check_proven_mask(data, certificate):
    """Assert that each proven component is within gap_tol of its own optimum."""
    components = exact_oracle.iter_component_costs(*data.exact_problem, certificate.labels)
    for rows, cost, optimum in components:
        if certificate.proven[rows].any():
            tolerance = (Fraction(certificate.gap_tol) + _SLACK) * cost
            assert cost - optimum <= tolerance, f"rows {rows} are falsely proven"


def check_changed_data(certificate, changed, cost_error):
    """Assert that whatever verify accepts for other data is true of that data."""
    try:
        bound = certificate.verify(changed.X, changed.weights)
    except CertificateError:
        return "rejected"
    optimum, labels = changed.costs.find_optimum(), find_labels(certificate, changed.X)
    assert Fraction(bound) <= optimum.cost, "false bound for changed data"
    max_cost = Fraction(certificate.objective) * (1 + 2 * _MAX_ROUNDING_GAP) + Fraction(cost_error)
    max_cost += changed.rounding_cost
    assert changed.costs.compute_cost(labels) <= max_cost, "false objective for changed data"
    if certificate.is_unique:
        assert_only_optimum(changed.weights, optimum, labels)
    return "verified"


@contextmanager
def forbid_rejected_proofs():
    """Fail if the checker rejects a proof. A solver would otherwise drop it silently."""
    check = Checker.check_proof

    def check_strictly(checker, proof, problem):
        try:
            return check(checker, proof, problem)
        except CertificateError as error:
            raise AssertionError(f"a solver's {type(proof).__name__} was rejected") from error

    with mock.patch.object(Checker, "check_proof", check_strictly):
        yield


def _build_certificate(case, data, original, rng):
    """None where a forced method does not support sparse data, or a change of data is caught."""
    options = {"method": case.method, "random_state": case.seed, **BUDGETS[case.budget]}
    try:
        with forbid_rejected_proofs():
            if case.entry == "fit":
                return data.fit(**options)
            return data.build_certificate(rng, **options)
    except ValueError as error:
        if data.form == "changing" and isinstance(error, DataChangedError):
            return None
        if getattr(original.problem, "is_sparse", False) and "dense data" in str(error):
            return None
        if "The cost is beyond the range" in str(error) and data.is_out_of_range():
            return None
        raise


def run_case(case):
    """Assert that everything claimed for a case is true, and name what it exercised."""
    data, rng = INPUTS[case.problem](*case.traits, case.seed), np.random.default_rng(case.seed + 1)
    optimum = data.partition_costs.find_optimum()
    is_relaxed = "sources" in case.traits and case.seed % 3
    relaxation = (
        input_generators.relax_all_groups(case.seed % 2 / 3) if is_relaxed else nullcontext()
    )
    with input_generators.patch_size_limits(data.form), relaxation, warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings(
            "ignore", "No score is above|X is square and symmetric|The rows form|The diagonal"
        )
        original, coverage = data.build_problem(), []
        if case.entry == "checker":
            generate_proof = getattr(data, "generate_proof", proof_generators.make_root_proof)
            proofs = [generate_proof(original, rng) for _ in range(3)]
        elif (certificate := _build_certificate(case, data, original, rng)) is not None:
            check_certificate(data, optimum, certificate, original.cost_error)
            for name, changed in changed_inputs.iter_changes(data, rng):
                coverage.append(
                    (name, check_changed_data(certificate, changed, original.cost_error))
                )
            if case.problem not in CENTER_PROBLEMS:
                check_proven_mask(data, certificate)
                coverage.append(("proven mask", "any" if certificate.proven.any() else "none"))
            if case.problem in MODULARITY_PROBLEMS:
                check_modularity_bounds(data, optimum, certificate)
            if certificate.is_unique and data.centers is not None:
                coverage.append(("given centers", "unique"))
            proofs = [certificate.proof]
        else:
            proofs, coverage = [], [("input", "refused")]
        for proof in proofs:
            perturbed = proof_generators.perturb_proof(
                proof, rng, rng.choice([1e-15, 1e-8, 1e-3, 1.0])
            )
            check_proof(data, optimum, original, perturbed)
            outcome = check_proof(data, optimum, original, proof)
            coverage += [(kind, outcome) for kind in proof_generators.collect_kinds(proof)]
    return coverage


def _widen_sparse_input(case):
    """Give a fraction of the sparse k-means fits millions of entries, which is slow."""
    is_eligible = (
        case.problem in CENTER_PROBLEMS and case.entry != "checker" and "sparse" in case.traits
    )
    if is_eligible and case.seed % 5 == 0:
        return case._replace(traits=(*case.traits[:-1], "wide sparse"))
    return case


def draw_cases(cases_strategy, count, seed):
    """Cases as a list, so that one failure does not end the run."""
    cases = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases_strategy)
    def collect_case(case):
        cases.append(case)

    collect_case()
    # Hypothesis favors small numbers and repeats them, so each case gets a seed of its own.
    seeds = np.random.default_rng(seed).integers(2**32 - 1, size=len(cases)).tolist()
    cases = [case._replace(seed=case_seed) for case, case_seed in zip(cases, seeds)]
    return [_widen_sparse_input(case) for case in cases]


def run_cases(cases):
    """A report for each case that fails, and a count of what the others exercised."""
    failures, coverage = [], Counter()
    for case in cases:
        try:
            coverage.update(run_case(case))
        except Exception:
            failures.append(f"{case}\n{traceback.format_exc(limit=-2)}")
    return failures, coverage


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("count", type=int)
    parser.add_argument("seed", type=int, nargs="?", default=0)
    parser.add_argument("--problems", nargs="+", choices=INPUTS, default=list(INPUTS))
    arguments = parser.parse_args()
    strategy = st.one_of(map(build_strategy, arguments.problems))
    start_time, n_done, n_failed, coverage = time.perf_counter(), 0, 0, Counter()
    while n_done < arguments.count:
        count = min(_BATCH, arguments.count - n_done)
        cases = draw_cases(strategy, count, arguments.seed * 2**32 + n_done)
        failures, counts = run_cases(cases)
        n_done = n_done + len(cases)
        n_failed = n_failed + len(failures)
        coverage = coverage + counts
        rate = n_done / (time.perf_counter() - start_time)
        print(*failures, f"{n_done} cases, {n_failed} failed, {rate:.0f} a second", flush=True)
    print(f"{'proofs with a part of kind':28}{'tight':>8}{'loose':>8}{'rejected':>9}")
    for kind in sorted(proof_generators.PROOF_KINDS):
        print(
            f"{kind:28}",
            *(f"{coverage[kind, outcome]:7}" for outcome in ("tight", "loose", "rejected")),
        )
    for (name, outcome), count in sorted(coverage.items()):
        if name not in proof_generators.PROOF_KINDS:
            print(f"{name}, {outcome}: {count}")
    return int(n_failed > 0)


if __name__ == "__main__":
    raise SystemExit(main())
