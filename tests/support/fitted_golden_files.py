"""Certificates from whole fits, large enough to reach the checker's loops and its work limit.

    python tests/support/fitted_golden_files.py

writes the missing files. The data comes from RandomState, whose stream NumPy guarantees, through
correctly rounded operations only.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import dask
import dask.array as da
import numpy as np
from chunked_inputs import set_shard_count
from scipy import sparse

from skcertclust import CertifiedKMeans, CertifiedKMedoids, SDPCorrelationClustering, certify_kmeans
from skcertclust.certificate import schema
from skcertclust.certificate.composite import DecompositionProof

GOLDEN_DIRECTORY = Path(__file__).parents[1] / "golden"


class FittedCase(NamedTuple):
    X: Any
    build_certificate: Callable
    weights: Any = None


def define_kmedoids(X, metric, weights=None):
    model = CertifiedKMedoids(4, metric=metric, effort=0.1, random_state=0)
    return FittedCase(X, lambda X, weights: model.fit(X, None, weights).certificate_, weights)


def make_uniform(*shape):
    return np.random.RandomState(0).random_sample(shape)


def make_balls(n_samples, n_features, k, distance):
    offsets = distance * np.eye(k, n_features)[np.arange(n_samples) % k]
    return make_uniform(n_samples, n_features) + offsets


def make_planted_signs(n_samples, k, flip_probability):
    labels = np.arange(n_samples) % k
    is_positive = (labels[:, None] == labels) ^ (
        make_uniform(n_samples, n_samples) < flip_probability
    )
    return np.triu(2.0 * is_positive - 1.0, 1)


def make_graph(n_nodes, group_size, n_edges, n_cross_edges):
    """The upper triangle of a graph with groups of consecutive nodes, and scores in (0, 1)."""
    rng = np.random.RandomState(0)
    first = rng.randint(n_nodes, size=n_edges + n_cross_edges)
    second = first - first % group_size + rng.randint(group_size, size=len(first))
    second[n_edges:] = rng.randint(n_nodes, size=n_cross_edges)
    pairs = np.unique(np.sort(np.c_[first, second], axis=1), axis=0).astype(np.int32)
    scores = rng.randint(1, 64, size=len(pairs)) / 64
    return sparse.csr_array((scores, tuple(pairs.T)), shape=(n_nodes, n_nodes))


def make_wide_sparse(n_samples, n_features):
    rng = np.random.RandomState(0)
    columns = rng.randint(30, size=(n_samples, 4)).astype(np.int32) * (n_features // 30)
    rows = np.repeat(np.arange(n_samples, dtype=np.int32), 4)
    entries = rng.randint(1, 9, size=len(rows)).astype(float), (rows, columns.ravel())
    return sparse.csr_array(entries, shape=(n_samples, n_features))


def fit_kmeans(X, weights, **parameters):
    model = CertifiedKMeans(random_state=0, **parameters)
    return model.fit(X, sample_weight=weights).certificate_


def fit_with_links(X, weights, **parameters):
    rows = np.arange(len(X))
    links = {"must_link": rows % 130, "cannot_link": np.where(rows < 100, rows // 2, np.nan)}
    model = CertifiedKMeans(4, method="sdp", effort=0.1, random_state=0, **parameters)
    return model.fit(X, sample_weight=weights, **links).certificate_


def fit_correlation(X, _, links=None, affinity="precomputed", **parameters):
    model = SDPCorrelationClustering(affinity, random_state=0, **parameters)
    return model.fit(X, **links or {}).certificate_


def certify_poor_labels(X, weights, k, **parameters):
    labels = np.arange(X.shape[0]) % k
    return certify_kmeans(X, labels, sample_weight=weights, random_state=0, **parameters)


def certify_without_presolve(X, weights):
    certificate = certify_poor_labels(X, weights, 4, effort=0.05)
    return replace(certificate, statement=certificate.statement.drop_presolve())


def fit_outliers(X, weights):
    with mock.patch("skcertclust.solvers.kmeans.solve._MAX_POINTS_WITH_OUTLIERS", 0):
        return fit_kmeans(X, weights, n_clusters=5, method="prices", effort=0.3)


def fit_as_decomposition(X, _):
    """A fit writes this kind only for a component of thousands of points."""
    certificate = fit_correlation(X, None, threshold=0.5)
    proof = DecompositionProof(certificate.proof.subproblem_labels, certificate.proof.proofs)
    return replace(certificate, proof=proof)


def define_kmeans(X, weights=None, **parameters):
    return FittedCase(X, partial(fit_kmeans, **parameters), weights)


def define_correlation(X, **parameters):
    return FittedCase(X, partial(fit_correlation, **parameters))


def define_chunked(case, n_shards):
    def build_certificate(X, weights):
        with set_shard_count(X, n_shards), dask.config.set(scheduler="synchronous"):
            return case.build_certificate(da.from_array(X, chunks=(len(X) // 7, -1)), weights)

    return case._replace(build_certificate=build_certificate)


def _make_weights(n_samples):
    return np.random.RandomState(1).randint(0, 4, n_samples).astype(float)


_INTEGERS = np.random.RandomState(0).randint(0, 2**20, (300, 2))
_RECORDS = make_graph(3000, 10, 9000, 30)
_LINKS = {
    "must_link": np.where(np.arange(3000) % 50 < 2, np.arange(3000) // 50, np.nan),
    "cannot_link": sparse.diags_array(np.arange(2997) % 20 == 3, offsets=3, dtype=float),
}
_TWO_SCALES = sparse.block_diag([make_graph(60, 20, 400, 9) * s for s in (1.0, 2.0**80)], "csr")
_TWO_SCALES.data *= np.where(np.arange(_TWO_SCALES.nnz) % 3, 1.0, -1.0)
_TWINS = np.kron(make_planted_signs(30, 5, 0.25) + np.eye(30), np.ones((3, 3)))

FITTED_CASES = {
    "kmeans-spectral": define_kmeans(make_uniform(5000, 40), n_clusters=3, effort=0),
    "kmeans-closed-form": define_kmeans(make_balls(6000, 30, 8, 9.0), _make_weights(6000)),
    "kmeans-exhaustion": define_kmeans(make_uniform(14, 5), n_clusters=4),
    "kmeans-prices": define_kmeans(make_uniform(600, 4), _make_weights(600), n_clusters=6),
    "kmeans-sdp": define_kmeans(make_uniform(150, 20), n_clusters=4, method="sdp", effort=0.05),
    "kmeans-branch": define_kmeans(make_uniform(44, 12), n_clusters=5, method="sdp"),
    "kmeans-factored": define_kmeans(
        make_uniform(1200, 12), n_clusters=3, method="factored", effort=0.1
    ),
    "kmeans-batches": define_kmeans(
        make_uniform(1000, 10) / (make_uniform(1000, 1) + 0.01), method="batches", effort=0.04
    ),
    "kmeans-graded-batches": define_kmeans(
        make_uniform(600, 10) / (make_uniform(600, 1) + 0.01), method="batches", effort=0.02
    ),
    "kmeans-quantized": define_kmeans(make_uniform(800, 30), method="batches", effort=0.045),
    "kmeans-outliers": FittedCase(
        np.r_[make_uniform(500, 2), [[1e9, 0.0], [0.0, -1e7]]], fit_outliers
    ),
    "kmeans-lattice": FittedCase(make_uniform(21_000, 2), certify_without_presolve),
    "kmeans-best-labels": FittedCase(make_uniform(300, 2), partial(certify_poor_labels, k=4)),
    "kmeans-integers": define_kmeans(_INTEGERS + 2**60, n_clusters=3),
    "kmeans-float32": define_kmeans(make_uniform(300, 2).astype(np.float32), n_clusters=3),
    "kmeans-no-cost": define_kmeans(_INTEGERS % 2, n_clusters=4),
    "kmeans-sparse": define_kmeans(make_wide_sparse(90, 60_000), n_clusters=3, effort=0.05),
    "kmeans-center-columns": define_kmeans(make_wide_sparse(90, 110_000), n_clusters=40, effort=0),
    "limited-prices": define_kmeans(
        make_uniform(300, 2), n_clusters=5, size_max=62, method="prices", effort=0.2
    ),
    "limited-axes": define_kmeans(
        make_uniform(200, 3), n_clusters=3, size_max=68, method="prices", effort=0.2
    ),
    "limited-sdp": define_kmeans(
        make_uniform(120, 12), n_clusters=4, size_min=25, size_max=33, method="sdp", effort=0.1
    ),
    "limited-size-branch": define_kmeans(
        make_balls(41, 3, 3, 1.0), n_clusters=4, size_min=10, size_max=11, method="sdp"
    ),
    "limited-relaxed": define_kmeans(make_balls(900, 5, 3, 9.0), n_clusters=3, size_min=100),
    "chunked-closed-form": define_chunked(
        define_kmeans(make_balls(40_000, 6, 3, 9.0), _make_weights(40_000), n_clusters=3), 3
    ),
    "chunked-lattice": define_chunked(
        define_kmeans(make_uniform(60_000, 2), n_clusters=5, gap_tol=0.01), 4
    ),
    "chunked-parts": define_chunked(
        define_kmeans(make_uniform(401, 12), _make_weights(401), n_clusters=3, effort=0.05), 3
    ),
    "chunked-labels": define_chunked(
        FittedCase(make_uniform(1501, 2), partial(certify_poor_labels, k=3)), 2
    ),
    "correlation-closed-form": define_correlation(make_planted_signs(600, 4, 0.1)),
    "correlation-sdp": define_correlation(make_planted_signs(90, 9, 0.3), method="sdp", effort=0.1),
    "correlation-prices": define_correlation(make_planted_signs(40, 5, 0.3), method="prices"),
    "correlation-merges": define_correlation(np.triu(_TWINS, 1), method="prices"),
    "correlation-cycles": define_correlation(
        make_graph(400, 40, 2500, 200), threshold=0.3, method="cycles", effort=0.05
    ),
    "correlation-records": define_correlation(_RECORDS, threshold=0.5),
    "correlation-split": FittedCase(_RECORDS, fit_as_decomposition),
    "correlation-unknown": define_correlation(_RECORDS, threshold=0.5, absent="unknown"),
    "correlation-links": define_correlation(_RECORDS, threshold=0.5, links=_LINKS),
    "correlation-relaxed-groups": define_correlation(
        make_graph(2000, 4, 2000, 2500),
        threshold=0.1,
        absent="unknown",
        links={"cannot_link": np.arange(2000) % 2},
        effort=0.05,
    ),
    "correlation-scale-groups": define_correlation(_TWO_SCALES, threshold=0, effort=0.2),
    "correlation-dense-components": define_correlation(
        np.triu((64 * make_graph(4100, 10, 12_000, 0)).astype(np.int8).toarray() + 1),
        threshold=32,
        effort=0,
    ),
    "rbf": define_correlation(make_balls(240, 4, 4, 0.7), affinity="rbf", gamma=2.0, effort=0.1),
    "rbf-integers": define_correlation(
        _INTEGERS[:60] * 1001 + 2**60, affinity="rbf", gamma=1e-17, effort=0.1
    ),
    "cosine": define_correlation(make_uniform(80, 6) - 0.5, affinity="cosine", effort=0.1),
    "neighbors-duplicates": define_correlation(
        _INTEGERS % 14, affinity="nearest_neighbors", n_neighbors=6, effort=0.1
    ),
    "neighbors-integers": define_correlation(
        _INTEGERS[:100] % 4000 + 2**60, affinity="nearest_neighbors", n_neighbors=6, effort=0.1
    ),
    "modularity-integers": define_correlation(
        (make_graph(60, 15, 200, 30) > 0) * 1, threshold="modularity", effort=0.3
    ),
    "modularity-reals": define_correlation(
        make_graph(200, 40, 900, 150) / 3.0, threshold="modularity", resolution=0.7, effort=0.1
    ),
    "modularity-wide-range": define_correlation(
        make_graph(60, 15, 200, 30) * np.where(np.arange(60) < 5, 1e6, 0.1),
        threshold="modularity",
        effort=0.1,
    ),
    "modularity-one-direction": define_correlation(
        sparse.triu(graph := make_graph(40, 10, 90, 10), 4) + sparse.tril(graph, 3).T,
        threshold="modularity",
    ),
    "modularity-neighbors": define_correlation(
        make_uniform(80, 3), affinity="nearest_neighbors", n_neighbors=5, threshold="modularity"
    ),
    "kmeans-links": FittedCase(make_uniform(150, 6), fit_with_links),
    "kmeans-links-weights": FittedCase(
        make_uniform(150, 2), partial(fit_with_links, size_max=0.26), 0.1 + make_uniform(150)
    ),
    "limited-weights": define_kmeans(
        make_uniform(400, 2),
        0.1 + make_uniform(400),
        n_clusters=5,
        size_min=0.195,
        method="prices",
        effort=0.1,
    ),
    "kmedoids-features": define_kmedoids(make_uniform(600, 5), "euclidean"),
    "kmedoids-cosine": define_kmedoids(make_uniform(300, 9), "cosine", 0.1 + make_uniform(300)),
    "kmedoids-matrix": define_kmedoids((100 * make_uniform(40, 40)).astype(int), "precomputed"),
    "correlation-group-duals": define_correlation(
        make_graph(3000, 12, 9000, 3000),
        links={"cannot_link": np.arange(3000) % 3},
        threshold=0.5,
        effort=0.05,
    ),
    "modularity-directed": define_correlation(
        make_graph(60, 10, 200, 40), threshold="directed-modularity", effort=0.05
    ),
}


def get_fitted_path(name):
    """The file in the oldest version that has one. A new file has the current version."""
    current = GOLDEN_DIRECTORY / f"version_{schema.VERSION}" / "fitted" / f"{name}.npz"
    return min(GOLDEN_DIRECTORY.glob(f"*/fitted/{name}.npz"), default=current)


if __name__ == "__main__":
    for name, (X, build_certificate, weights) in FITTED_CASES.items():
        if not (path := get_fitted_path(name)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            (certificate := build_certificate(X, weights)).save(path)
            print(name, certificate, flush=True)
