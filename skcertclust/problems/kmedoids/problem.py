"""The k-medoids problem on weighted points, and its branches."""

import math
from copy import copy
from typing import Self

import numpy as np

from ..._utils.chunks import iter_row_chunks
from ..._utils.jit import as_read_only, jit_strict
from ..._utils.threads import map_in_threads
from ..._utils.typing import Array
from ..base import Problem
from .distances import Distances

# Each task computes the distances to at most this many candidates.
_CHUNK_SIZE = 256


@jit_strict
def _add_gains(tile: Array, weights: Array, duals: Array, gains: Array) -> None:
    for i in range(len(tile)):
        weight, dual = weights[i], duals[i]
        for j in range(len(gains)):
            gains[j] += max(dual - weight * tile[i, j], 0.0)


def split_candidates(candidates: Array) -> list[Array]:
    return [candidates[chunk] for chunk in iter_row_chunks(len(candidates), 1, _CHUNK_SIZE)]


class KMedoidsProblem(Problem):
    """Choose at most ``n_clusters`` of ``candidates``. A solution is their point indices.

    Each point costs its weight times its distance from the nearest one. In a branch, a solution
    includes all of ``opened``, and at least one of ``required`` unless that is None.
    """

    def __init__(self, distances: Distances, weights: Array, n_clusters: int, step: float):
        self.distances, self.weights = distances, weights
        self.n_points, self.n_clusters, self.step = len(weights), n_clusters, step
        self.candidates, self.opened = np.arange(len(weights)), np.empty(0, dtype=np.int64)
        self.required: Array | None = None
        self._last_gains = b"", np.empty(0)
        self._set_cache_key(None)

    def compute_cost(self, medoids: Array, /) -> float:
        def find_minima(chunk: Array) -> Array:
            return np.concatenate(
                [tile.min(axis=1) for _, tile in self.distances.iter_tiles(chunk)]
            )

        minima = np.minimum.reduce(map_in_threads(find_minima, split_candidates(np.sort(medoids))))
        return float(self.weights @ minima)

    def estimate_pass_work(self, n_candidates: int) -> float:
        """The work of the distances from all points to this many candidates."""
        return 1e-4 + self.n_points * n_candidates * (8e-10 + 1.5e-11 * self.distances.n_terms)

    def estimate_copy_work(self) -> float:
        return self.estimate_pass_work(self.n_clusters)

    def compute_gains(self, duals: Array) -> Array:
        """For each candidate, the sum over the points of ``max(dual - cost, 0)``."""

        def sum_chunk(chunk: Array) -> Array:
            gains = np.zeros(len(chunk))
            for points, tile in self.distances.iter_tiles(chunk):
                _add_gains(tile, self.weights[points], duals[points], gains)
            return gains

        # A solver prices the candidates at the duals that it has just had checked.
        if (key := duals.tobytes() + self.candidates.tobytes()) != (last := self._last_gains)[0]:
            chunks = map_in_threads(sum_chunk, split_candidates(self.candidates))
            self._last_gains = last = key, as_read_only(np.concatenate([np.empty(0), *chunks]))
        return last[1]

    def create_branches(self, subset: Array) -> tuple[Self, Self]:
        """A relaxation of the solutions with a medoid in ``subset``, and those without one."""
        with_medoid, without_medoid = copy(self), copy(self)
        if len(subset) == 1:
            with_medoid.opened = np.union1d(self.opened, subset)
        else:
            with_medoid.required = subset
        without_medoid.candidates = np.setdiff1d(self.candidates, subset)
        with_medoid.cache_key = self._derive_cache_key("with", subset)
        without_medoid.cache_key = self._derive_cache_key("without", subset)
        return with_medoid, without_medoid

    def round_up(self, bound: float) -> float:
        return math.ceil(bound / self.step) * self.step if bound < 2.0**52 * self.step else bound
