"""Dask arrays whose chunks have mixed dtypes, or change between passes."""

import uuid
from collections import Counter
from contextlib import contextmanager

import dask
import dask.array as da
import numpy as np
import proof_generators
from input_generators import KMeansInput

from skcertclust import CertifiedKMeans, certify_kmeans
from skcertclust.certificate.chunked.closed_form import ChunkedClosedFormProof
from skcertclust.certificate.chunked.grid_aggregation import ChunkedGridProof, aggregate_chunks
from skcertclust.certificate.chunked.shards import ShardsProof
from skcertclust.certificate.chunked.spec import ChunkedKMeansSpec
from skcertclust.certificate.kmeans import grid_aggregation
from skcertclust.certificate.kmeans.low_rank_dual import SpectralProof

CHUNK_FORMS = ("float64", "mixed dtypes", "mixed dtypes", "column blocks", "changing", "changing")


def set_shard_count(X, n_shards):
    """Dask's chunk size sets the size of a shard."""
    n_bytes = 32 * X.shape[0] * (X.shape[1] + 6)
    return dask.config.set({"array.chunk-size": -(-n_bytes // n_shards)})


def _build_array(read_block, chunks, dtype):
    meta, name = np.empty((0,) * len(chunks), dtype), f"source-{uuid.uuid4().hex}"
    return da.map_blocks(read_block, chunks=chunks, meta=meta, name=name)


def concatenate_blocks(blocks, declared_dtype, axis=0):
    """Each block keeps its own dtype, as after a join that leaves some partitions with NaN."""
    chunks = [(length,) for length in blocks[0].shape]
    chunks[axis] = tuple(block.shape[axis] for block in blocks)
    return _build_array(lambda block_id=None: blocks[block_id[axis]], tuple(chunks), declared_dtype)


class ChangingSource:
    """Gives ``changed`` in place of ``values`` at the read numbers ``reads`` of each chunk."""

    def __init__(self, values, changed, reads):
        self._values, self._changed, self._reads = values, changed, reads
        self.read_counts = Counter()

    def to_dask(self, lengths):
        edges = np.cumsum([0, *lengths])

        def read_block(block_id=None):
            index = block_id[0]
            source = self._changed if self.read_counts[index] in self._reads else self._values
            self.read_counts[index] += 1
            return source[edges[index] : edges[index + 1]]

        return _build_array(read_block, (tuple(lengths), *zip(self._values.shape[1:])), float)


def _narrow_dtype(block):
    """The smallest of some dtypes that holds the block exactly."""
    with np.errstate(all="ignore"):
        candidates = (block.astype(dtype) for dtype in (bool, np.int64, np.float32))
        return next((c for c in candidates if np.array_equal(c.astype(float), block)), block)


class ChunkedKMeansInput(KMeansInput):
    """``form`` is one of CHUNK_FORMS. ``X`` and ``weights`` are NumPy arrays of the first pass."""

    def __post_init__(self):
        super().__post_init__()
        self._rng = rng = np.random.default_rng(self.seed + 2)
        self._edges = np.sort(rng.integers(self.size + 1, size=rng.integers(3)))
        self._n_shards = int(rng.integers(1, 4))
        if self.form in ("mixed dtypes", "column blocks"):
            prefix = np.s_[: self._edges[0] if len(self._edges) else 0]
            integers = prefix if self.form == "mixed dtypes" else np.s_[:, :1]
            self.X[integers] = self.X[integers].round()
            if self.weighting in ("reals", "zeros"):
                self.weights[prefix] = np.ceil(self.weights[prefix])
            self.partition_costs = self._enumerate_costs(self.X, self.weights)

    def _to_dask(self, values):
        rng, blocks = self._rng, np.split(values, self._edges)
        if self.form == "column blocks" and values.ndim == 2 and values.shape[1] > 1:
            return concatenate_blocks(list(map(_narrow_dtype, np.hsplit(values, [1]))), float, 1)
        if self.form != "changing":
            return concatenate_blocks(list(map(_narrow_dtype, blocks)), float)
        changed = rng.permutation(values) if rng.random() < 0.5 else values * rng.choice([0.5, 1.5])
        first = int(rng.integers(1, 12))
        reads = range(first, first + int(rng.choice([1, 100])))
        return ChangingSource(values, changed, reads).to_dask([len(block) for block in blocks])

    @contextmanager
    def _open_arrays(self):
        weights = None if self.weights is None else self._to_dask(self.weights)
        with set_shard_count(self.X, self._n_shards), dask.config.set(scheduler="synchronous"):
            yield self._to_dask(self.X), weights

    def build_problem(self):
        return ChunkedKMeansSpec(self.size, self.k, None).build_problem(self.X, self.weights)

    def fit(self, **options):
        with self._open_arrays() as (X, weights):
            return CertifiedKMeans(self.k, **options).fit(X, sample_weight=weights).certificate_

    def build_certificate(self, rng, **options):
        clustering = {"labels": rng.permutation(self.size) % self.k}
        if rng.random() < 0.5:
            clustering = {"centers": self._draw_centers(rng)}
        with self._open_arrays() as (X, weights):
            return certify_kmeans(X, sample_weight=weights, **clustering, **options)

    def generate_proof(self, original, rng):
        """A random proof of one of the three kinds for chunked samples."""
        problem, kind = original.problem, rng.integers(3)
        spacing = float(rng.choice([2.0 ** -rng.integers(8), 10.0 ** rng.uniform(-3.0, 0.0)]))
        if kind == 0:
            return ChunkedClosedFormProof(self._draw_centers(rng))
        if kind == 1 and grid_aggregation.is_valid_spacing(spacing, problem.n_features, 1.0):
            corners = aggregate_chunks(problem, spacing)[0]
            if corners.n_points > 8:
                return ChunkedGridProof(spacing, SpectralProof())
            return ChunkedGridProof(spacing, proof_generators.generate_proof(corners, rng, 1))
        n_shards = min(self._n_shards, self.size)
        rows = np.sort(rng.permutation(self.size)[: rng.integers(self.size // n_shards + 1)])[:2]
        copies = np.c_[rows, rng.integers(1, n_shards + 1, len(rows))]
        proofs = [
            SpectralProof()
            if shard is None
            else proof_generators.generate_proof(shard.problem, rng, 1)
            for _, shard in problem.map_shards([lambda shard: shard] * n_shards, copies)
        ]
        return ShardsProof(tuple(proofs), copies)
