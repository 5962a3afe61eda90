"""The checker, which is the only source of bounds."""

import math
from collections.abc import Callable, Generator, Sequence
from copy import copy
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np

from .._utils.threads import map_in_threads
from ..problems.base import Problem
from ..problems.error_bounds import UNDERFLOW
from . import work_units
from .field_validation import CertificateError, check_condition, check_type
from .proof import CheckResult, IncrementalCheck, Proof

# The maximum nesting depth of composite proofs.
MAX_DEPTH = 100

# The check of a smaller problem mostly holds the GIL.
_MIN_THREADED_POINTS = 100

# The last result for each proof, with its problem's cache key and constraints. Only `Checker`
# writes it, and verification does not read it.
_results: WeakKeyDictionary[Proof, tuple[tuple[bytes, object], CheckResult]] = WeakKeyDictionary()


def index_subproofs(proof: Proof) -> dict[bytes, Proof]:
    """A proof and its subproofs, by the cache key of the problem of their last check."""
    index = {cached[0][0]: proof} if (cached := _results.get(proof)) else {}
    for value in vars(proof).values():
        for item in value if isinstance(value, tuple) else (value,):
            index |= index_subproofs(item) if isinstance(item, Proof) else {}
    return index


class Checker:
    """Checks proofs, and counts its work.

    The rounding error is subtracted twice from a bound that is issued and once from one that is
    verified, so that a machine which rounds differently still confirms it.
    """

    def __init__(self, *, verifying: bool = False, max_work: float = math.inf):
        self.verifying, self.max_work = verifying, max_work
        self.safety_factor = 1.0 if verifying else 2.0
        self.work = 0.0
        self._depth = 0

    def add_work(self, work: float) -> None:
        self.work += work
        if not self.work <= self.max_work:
            raise CertificateError(
                f"the check takes more work than the proof declares: {self.work:.3g} units, "
                f"with a limit of {self.max_work:.3g}"
            )

    def check_proof(self, proof: Proof, problem: Problem) -> CheckResult:
        proof = check_type(proof, Proof, "proof")
        if (relaxed := problem.relax_constraints(proof.constraint_kinds)) is not problem:
            relaxed_result = self.check_proof(proof, relaxed)
            optimum = relaxed_result.unique_optimum
            if optimum is None or problem.is_feasible(optimum):
                return relaxed_result
            return replace(relaxed_result, unique_optimum=None)
        cached = None if self.verifying else _results.get(proof)
        if cached and cached[0] == (problem.cache_key, problem.constraints):
            self.add_work(cached[1].work)
            return cached[1]
        check_condition(self._depth < MAX_DEPTH, f"proofs nest more than {MAX_DEPTH} deep")
        work_before = self.work
        self._depth += 1
        try:
            with np.errstate(all="ignore"):
                self.add_work(work_units.PROOF_CALL)
                result = proof.compute_lower_bound(problem, self)
        finally:
            self._depth -= 1
        result = result if isinstance(result, CheckResult) else CheckResult(result)
        return self._finalize_result(proof, problem, replace(result, work=self.work - work_before))

    def check_subproofs(
        self, proofs: Sequence[Proof], build_problem: Callable[[int], Problem], n_points: float
    ) -> list[CheckResult]:
        """Check ``proofs[i]`` on ``build_problem(i)``, which has about ``n_points`` points.

        Large problems are checked in threads. The work is added in order, so that it repeats.
        """
        if n_points < _MIN_THREADED_POINTS:
            return [self.check_proof(proof, build_problem(i)) for i, proof in enumerate(proofs)]
        finished_work: list[float] = []

        def check_subproof(index: int) -> CheckResult:
            checker = copy(self)
            checker.max_work, checker.work = self.max_work - self.work - sum(finished_work), 0.0
            result = checker.check_proof(proofs[index], build_problem(index))
            finished_work.append(result.work)
            return result

        results = map_in_threads(check_subproof, range(len(proofs)))
        self.add_work(math.fsum(finished_work))
        return results

    def run_incrementally(self, check: IncrementalCheck) -> Generator[float, None, Proof]:
        """Yield the work of each slice, and return a proof whose search need not be repeated."""
        yield from check.iter_slices()
        proof, result = check.get_result(self.safety_factor)
        if result is not None:
            self._finalize_result(proof, check.problem, result)
        return proof

    def _finalize_result(self, proof: Proof, problem: Problem, result: CheckResult) -> CheckResult:
        """Subtract the underflow error, clamp at 0, round up to a feasible cost, and cache."""
        bound = result.bound - self.safety_factor * UNDERFLOW
        bound = problem.round_up(float(bound)) if 0.0 < bound < math.inf else 0.0
        result = replace(result, bound=bound)
        if not self.verifying:
            _results[proof] = (problem.cache_key, problem.constraints), result
        return result
