"""The decomposition bound over the shards of chunked samples. Each is checked where it is held."""

import math
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._utils.typing import Array
from ...problems.chunked.problem import ChunkedKMeansProblem, Shard
from ...problems.error_bounds import compute_roundoff_bound, unscale_bound
from .. import work_units
from ..checker import Checker
from ..field_validation import (
    check_condition,
    check_index_array,
    check_integer,
    check_limit,
    check_type,
)
from ..proof import CheckResult, IncrementalCheck, OmittedProof, Proof, TrivialBoundProof


class CheckedShard(NamedTuple):
    key: bytes
    bound: float = 0.0  # in the user's units
    work: float = 0.0
    proof: Proof = TrivialBoundProof()


def check_shard(proof: Proof, checker: Checker, keeps_proof: bool, shard: Shard) -> CheckedShard:
    """``checker`` is only for this shard."""
    if shard.original is None:
        return CheckedShard(shard.key)
    result = checker.check_proof(proof, shard.original.problem)
    bound = shard.original.postsolve_bound(result.bound, checker.safety_factor)
    return CheckedShard(
        shard.key, bound, result.work, proof if keeps_proof else OmittedProof(proof.method)
    )


class ShardsCheck(IncrementalCheck):
    """Collects results of `check_shard`. A shard that has none gets the bound 0."""

    problem: ChunkedKMeansProblem

    def __init__(self, problem: ChunkedKMeansProblem, n_shards: int, copies: Array | None):
        n_shards = check_integer(n_shards, 1, problem.n_points + 1, "len(proofs)")
        copies = np.empty((0, 2), dtype=np.int64) if copies is None else copies
        self.copies = check_index_array(copies, (None, 2), problem.n_points + 1, "copies")
        rows, n_copies = self.copies.T
        is_ascending = (np.diff(np.r_[rows, problem.n_points]) > 0).all()
        check_condition(is_ascending, "the rows of copies must be ascending and below n_samples")
        check_index_array(n_copies, (None,), n_shards + 1, "the counts of copies", start=1)
        check_limit(n_copies.sum(), problem.n_points, "the total count of copies")
        self.problem, self._keys = problem, problem.list_shard_keys(n_shards, self.copies)
        self._results: dict[bytes, CheckedShard] = {}

    def add_result(self, result: CheckedShard) -> None:
        self._results[result.key] = result

    def iter_slices(self) -> Iterator[float]:
        return iter(())

    def get_result(self, safety_factor: float) -> tuple[Proof, CheckResult]:
        results = [self._results.get(key, CheckedShard(key)) for key in self._keys]
        total = math.fsum(unscale_bound(each.bound, -self.problem.exponent) for each in results)
        work = math.fsum(each.work or work_units.PROOF_CALL for each in results)
        proof = ShardsProof(tuple(each.proof for each in results), self.copies)
        return proof, CheckResult(total * (1.0 - compute_roundoff_bound(4)), work)


class ShardsProof(Proof):
    """One proof for each shard, about the points that presolve derives from that shard's rows.

    ``copies`` splits the weights of some rows among several shards, as `map_shards` describes.
    """

    method = "parts"

    proofs: tuple[Proof, ...]
    copies: Array | None = None

    def compute_lower_bound(self, problem: ChunkedKMeansProblem, checker: Checker) -> float:
        check_type(problem, ChunkedKMeansProblem, "problem")
        check = ShardsCheck(problem, len(check_type(self.proofs, tuple, "proofs")), self.copies)
        create_checker = partial(Checker, verifying=checker.verifying, max_work=checker.max_work)
        tasks = [partial(check_shard, proof, create_checker(), False) for proof in self.proofs]
        for result in problem.map_shards(tasks, check.copies):
            checker.add_work(result.work)
            check.add_result(result)
        return check.get_result(checker.safety_factor)[1].bound
