"""Grid aggregation of chunked samples. The weights of the corners are sums over the chunks."""

import math
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from ...problems.base import BoundPostsolve
from ...problems.chunked.problem import ChunkedKMeansProblem, Scaling
from ...problems.chunked.samples import Chunk
from ...problems.error_bounds import compute_roundoff_bound
from ...problems.kmeans.problem import KMeansProblem
from ..checker import Checker
from ..field_validation import check_condition, check_finite_scalar, check_limit, check_type
from ..kmeans import grid_aggregation
from ..kmeans.grid_aggregation import BinnedPoints
from ..proof import Proof

# One process holds all corners.
MAX_CORNERS = 2_000_000

type _Grid = tuple[KMeansProblem, BoundPostsolve]

# A fit checks several proofs for one grid, which then takes one pass.
_grids: WeakKeyDictionary[ChunkedKMeansProblem, dict[float, _Grid]] = WeakKeyDictionary()


def _bin_chunk(scaling: Scaling, spacing: float, chunk: Chunk) -> BinnedPoints:
    X, weights = scaling.select_rows(chunk)
    binned = grid_aggregation.bin_points(scaling.scale_rows(X), weights, spacing)
    check_limit(len(binned.keys), MAX_CORNERS, "n_corners")
    return binned


def _merge_bins(bins: list[BinnedPoints]) -> BinnedPoints:
    keys, weights, variances, norms, min_weights = zip(*bins)
    merged_keys, corners = np.unique(np.concatenate(keys), return_inverse=True)
    check_limit(len(merged_keys), MAX_CORNERS, "n_corners")
    merged_weights = np.bincount(corners, np.concatenate(weights))
    norm = math.hypot(*norms) * (1.0 + compute_roundoff_bound(4))
    return BinnedPoints(merged_keys, merged_weights, math.fsum(variances), norm, min(min_weights))


def aggregate_chunks(problem: ChunkedKMeansProblem, spacing: float) -> _Grid:
    check_condition(
        grid_aggregation.is_valid_spacing(spacing, problem.n_features, max_abs=1.0),
        f"the grid coordinates do not fit a key: n_features={problem.n_features}, {spacing=}",
    )
    if spacing not in (grids := _grids.setdefault(problem, {})):
        bin_chunk = partial(_bin_chunk, problem.scaling, spacing)
        binned = problem.samples.reduce_chunks(bin_chunk, _merge_bins)
        grids[spacing] = grid_aggregation.build_corner_problem(problem, binned, spacing)
    return grids[spacing]


class ChunkedGridProof(Proof):
    """The spacing of the grid, and a proof for its corners."""

    spacing: float
    subproof: Proof

    def compute_lower_bound(self, problem: ChunkedKMeansProblem, checker: Checker) -> float:
        check_type(problem, ChunkedKMeansProblem, "problem")
        checker.add_work(grid_aggregation.estimate_aggregation_work(problem))
        corners, postsolve = aggregate_chunks(problem, check_finite_scalar(self.spacing, "spacing"))
        bound = checker.check_proof(self.subproof, corners).bound
        # Another chunking rounds the sums differently, and must still confirm the bound.
        margin = (checker.safety_factor - 1.0) * compute_roundoff_bound(4 * problem.n_points)
        return postsolve(bound * (1.0 - margin))
