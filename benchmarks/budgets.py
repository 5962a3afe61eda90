"""Inputs that are hard on time or memory. Each runs at a tenth of its size, then in full.

python benchmarks/budgets.py --only cannot_link --scales 0.1

"extra MB" is the peak resident memory of a new process during the call, less that before it. It is
read from Linux's /proc. A new case is a function in CASES, from a scale to its input and its call.
"""

import argparse
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse
from sklearn.datasets import make_blobs
from suites import generate_overlapping_blobs

from skcertclust import CertifiedKMeans, SDPCorrelationClustering, kmeans_path

# Each process first runs its case at this scale, to keep compilation out of the measurement.
WARM_UP_SCALE = 0.05


def describe_fit(model, X, **constraints):
    try:
        certificate = model.set_params(random_state=0).fit(X, **constraints).certificate_
    except ValueError as error:
        return f"refused: {error}"
    return f"objective {certificate.objective:.6g}  gap {certificate.gap:.3g}"


def prepare_cannot_link(scale, n_nodes):
    rng, n_nodes = np.random.default_rng(0), int(scale * n_nodes)
    edges = np.unique(np.sort(rng.integers(n_nodes, size=(2, 3 * n_nodes)), axis=0), axis=1)
    S = sparse.csr_array((rng.uniform(0.2, 1.0, edges.shape[1]), edges), shape=(n_nodes, n_nodes))
    model = SDPCorrelationClustering("precomputed", threshold=0.5, absent="unknown", time_limit=5)
    return S, partial(describe_fit, model, S, cannot_link=np.arange(n_nodes) % 4)


def prepare_dense_cliques(scale):
    """The scale applies to the number of entries, as in the other dense cases."""
    cliques = np.arange(int(20_000 * scale**0.5)) % 50
    S = np.where(cliques[:, None] == cliques, np.float32(1), np.float32(-1))
    return S, partial(describe_fit, SDPCorrelationClustering("precomputed", effort=0), S)


def prepare_closed_form_chain(scale):
    S = sparse.eye_array(int(20_000 * scale), k=1, format="csr")
    model = SDPCorrelationClustering("precomputed", threshold=0.5, method="closed-form")
    return S, partial(describe_fit, model, S)


def prepare_rbf(scale, n_samples, **parameters):
    X = make_blobs(int(n_samples * scale**0.5), 16, centers=10, cluster_std=6.0, random_state=0)[0]
    return X, partial(describe_fit, SDPCorrelationClustering(effort=0, **parameters), X)


def prepare_first_predict(scale):
    X = generate_overlapping_blobs(int(50_000 * scale))
    start_time = time.perf_counter()
    model = SDPCorrelationClustering("nearest_neighbors", effort=0, random_state=0).fit(X)
    fit_seconds, new_rows = time.perf_counter() - start_time, X[: len(X) // 50] + 0.01
    return X, lambda: f"{len(model.predict(new_rows)):,} rows, after a fit of {fit_seconds:.3g} s"


def prepare_wide_sparse(scale):
    """The scale applies to the number of columns."""
    rng, n_features = np.random.default_rng(0), int(scale * 2**20)
    entries = rng.random(40_000), (np.arange(40_000) // 20, rng.integers(n_features, size=40_000))
    X = sparse.csr_array(entries, shape=(2000, n_features))
    return X, partial(describe_fit, CertifiedKMeans(300, effort=0), X)


def prepare_timed_path(scale):
    X = np.random.default_rng(0).normal(size=(int(200_000 * scale), 5))
    run_path = partial(kmeans_path, X, range(1, 51), time_limit=5, random_state=0)
    return X, lambda: f"{run_path().is_reached.sum()} of 50 values of k reached"


def prepare_many_centers(scale):
    X = np.random.default_rng(0).random((int(50_000 * scale), 2))
    init = X[: int(20_000 * scale)]
    return X, partial(describe_fit, CertifiedKMeans(len(init), init=init, effort=0), X)


def prepare_float32_memmap(scale, **budget):
    rows = make_blobs(int(10**6 * scale), 20, centers=8, cluster_std=8.0, random_state=0)[0]
    with tempfile.TemporaryFile() as file:
        X = np.memmap(file, np.float32, "w+", shape=rows.shape)
    X[:] = rows
    return X, partial(describe_fit, CertifiedKMeans(8, **budget), X)


CASES = {
    "cannot_link_15000": partial(prepare_cannot_link, n_nodes=15_000),
    "cannot_link_1e6": partial(prepare_cannot_link, n_nodes=10**6),
    "dense_cliques": prepare_dense_cliques,
    "closed_form_chain": prepare_closed_form_chain,
    "forced_prices_rbf": partial(prepare_rbf, n_samples=12_000, method="prices"),
    "rbf_10992": partial(prepare_rbf, n_samples=10_992),
    "first_predict": prepare_first_predict,
    "kmeans_wide_sparse": prepare_wide_sparse,
    "kmeans_timed_path": prepare_timed_path,
    "kmeans_many_centers": prepare_many_centers,
    "kmeans_memmap_search": partial(prepare_float32_memmap, effort=0),
    "kmeans_memmap": prepare_float32_memmap,
}


def read_memory_megabytes(field):
    return int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1.024e-3


def measure_case(name, scale):
    CASES[name](min(scale, WARM_UP_SCALE))[1]()
    X, call = CASES[name](scale)
    input_bytes = X.data.nbytes + X.indices.nbytes if sparse.issparse(X) else X.nbytes
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    baseline, start_time = read_memory_megabytes("VmRSS"), time.perf_counter()
    outcome = call()
    seconds, peak = time.perf_counter() - start_time, read_memory_megabytes("VmHWM")
    return (
        f"{name:<20} scale {scale:<4g} seconds {seconds:<7.3g} input MB {input_bytes / 1e6:<7.1f} "
        f"extra MB {peak - baseline:<6.0f} peak MB {peak:<6.0f} {outcome}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the names of cases")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0])
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as executor:
        for name in filter(re.compile(arguments.only).search, CASES):
            for scale in arguments.scales:
                print(executor.submit(measure_case, name, scale).result(), flush=True)


if __name__ == "__main__":
    main()
