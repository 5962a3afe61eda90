"""The decomposition bound over the parts of chunked samples. Each is checked where it is held."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from ...problems.chunked.problem import ChunkedKMeansProblem
from ...problems.chunked.samples import Chunk
from ...problems.error_bounds import compute_roundoff_bound, unscale_bound
from ...problems.kmeans.original import OriginalKMeansProblem
from .. import work_units
from ..checker import Checker
from ..field_validation import check_integer, check_type
from ..proof import CheckResult, IncrementalCheck, OmittedProof, Proof, TrivialBoundProof

# Returns a proof for a part, and a report for its caller. Neither is trusted.
type PartSolver = Callable[[OriginalKMeansProblem], tuple[Proof, Any]]


class _PartResult(NamedTuple):
    bound: float = 0.0  # in the user's units
    work: float = 0.0
    proof: Proof = TrivialBoundProof()
    report: Any = None


def _check_part(
    solve: PartSolver,
    n_clusters: int,
    checker_options: dict[str, Any],
    keeps_proof: bool,
    part: Chunk,
) -> _PartResult:
    if not part.weights.any():
        return _PartResult()
    original = OriginalKMeansProblem(part.X, part.weights, n_clusters)
    (proof, report), checker = solve(original), Checker(**checker_options)
    result = checker.check_proof(proof, original.problem)
    bound = original.postsolve_bound(result.bound, checker.safety_factor)
    return _PartResult(
        bound, checker.work, proof if keeps_proof else OmittedProof(proof.method), report
    )


def _iter_part_results(
    problem: ChunkedKMeansProblem,
    solvers: Sequence[PartSolver],
    keeps_proofs: bool,
    **checker_options: Any,
) -> Iterator[_PartResult]:
    check_integer(len(solvers), 1, problem.n_points + 1, "len(proofs)")
    arguments = problem.n_clusters, checker_options, keeps_proofs
    return problem.samples.map_parts([partial(_check_part, solve, *arguments) for solve in solvers])


def _sum_bounds(problem: ChunkedKMeansProblem, results: list[_PartResult]) -> float:
    total = math.fsum(unscale_bound(result.bound, -problem.exponent) for result in results)
    return total * (1.0 - compute_roundoff_bound(4))


def _return_proof(proof: Proof, _: OriginalKMeansProblem) -> tuple[Proof, None]:
    return proof, None


class PartsProof(Proof):
    """One proof for each part, about the points that presolve derives from that part's rows."""

    method = "parts"

    proofs: tuple[Proof, ...]

    def compute_lower_bound(self, problem: ChunkedKMeansProblem, checker: Checker) -> float:
        check_type(problem, ChunkedKMeansProblem, "problem")
        solvers = [
            partial(_return_proof, proof) for proof in check_type(self.proofs, tuple, "proofs")
        ]
        options = {"verifying": checker.verifying, "max_work": checker.max_work}
        results = []
        for result in _iter_part_results(problem, solvers, False, **options):
            checker.add_work(result.work)
            results.append(result)
        return _sum_bounds(problem, results)


class PartsCheck(IncrementalCheck):
    """Runs one solver on each part, and checks its proof there. Each slice is one more part."""

    problem: ChunkedKMeansProblem

    def __init__(
        self, problem: ChunkedKMeansProblem, solvers: Sequence[PartSolver], keeps_proofs: bool
    ):
        self.problem, self._n_parts = problem, len(solvers)
        self._pending = _iter_part_results(problem, solvers, keeps_proofs)
        self._results: list[_PartResult] = []

    @property
    def last_report(self) -> Any:
        """What the last part's solver reported, or None if that part has no weight."""
        return self._results[-1].report

    def iter_slices(self) -> Iterator[float]:
        self._results.append(next(self._pending))
        yield self._results[-1].work

    def get_result(self, safety_factor: float) -> tuple[Proof, CheckResult]:
        results = self._results + [_PartResult()] * (self._n_parts - len(self._results))
        work = math.fsum(result.work or work_units.PROOF_CALL for result in results)
        proof = PartsProof(tuple(result.proof for result in results))
        return proof, CheckResult(_sum_bounds(self.problem, results), work)
