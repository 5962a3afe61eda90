"""k-means with sizes of n / k rounded down or up, and k-means-constrained beside it.

python benchmarks/balanced.py DATA_DIRECTORY --peer-python PYTHON --only iris suite

k-means-constrained pins its own dependencies, so it runs in the interpreter that --peer-python
names. Without that option, its rows are omitted.
"""

import argparse
import csv
import subprocess
import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np
from sklearn.cluster import KMeans
from sklearn.datasets import load_iris, make_blobs

from skcertclust import CertifiedKMeans, certify_kmeans

LARGE_INSTANCES = {"pendigits": 10, "letter": 26}

_PEER_SCRIPT = """
import sys, time, numpy as np
from k_means_constrained import KMeansConstrained
X, (k, n_init, seed) = np.load(sys.argv[1]), map(int, sys.argv[2:])
model = KMeansConstrained(k, len(X) // k, -(-len(X) // k), n_init=n_init, random_state=seed)
start_time = time.perf_counter()
labels = model.fit(X).labels_
print(time.perf_counter() - start_time)
np.save(sys.argv[1], labels)
"""


def fit_balanced(X, k, seed=0, **parameters):
    """The certificate and the seconds."""
    limits = {"size_min": len(X) // k, "size_max": -(-len(X) // k)}
    model, start_time = CertifiedKMeans(k, random_state=seed, **limits), time.perf_counter()
    return model.set_params(**parameters).fit(X).certificate_, time.perf_counter() - start_time


def fit_peer(python, X, k, n_init, seed=0):
    """The cost of the peer's labels at their means, and the seconds."""
    with tempfile.TemporaryDirectory() as directory:
        np.save(path := Path(directory) / "array.npy", X)
        command = [python, "-I", "-c", _PEER_SCRIPT, path, *map(str, (k, n_init, seed))]
        seconds = float(subprocess.check_output(command))
        return certify_kmeans(X, np.load(path), effort=0).objective, seconds


def load_points(arguments, name):
    return np.loadtxt(arguments.data_directory / "kmeans" / f"{name}.csv.gz", delimiter=",")


def report_fit(arguments, name, X, k, reference=None, has_peer=True, **parameters):
    certificate, seconds = fit_balanced(X, k, **parameters)
    text = f"{name:24} cost {certificate.objective:<13.7g} gap {certificate.gap:8.4%}"
    text += f" {seconds:6.2f} s  {certificate.method:8}"
    if reference is not None:
        text += f" vs reference {certificate.objective / reference - 1:+.4%}"
    if arguments.peer_python and has_peer:
        cost, seconds = fit_peer(arguments.peer_python, X, k, n_init=10)
        text += f"  vs peer {certificate.objective / cost - 1:+.4%} ({seconds:.2f} s)"
    print(text, flush=True)


def run_iris(arguments):
    report_fit(arguments, "iris", load_iris().data, 3, reference=81.2778)


def run_suite(arguments, **parameters):
    with (arguments.data_directory / "kmeans" / "instances.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["suite"] == "balanced"]
    for row in rows:
        X = load_points(arguments, row["name"])
        report_fit(arguments, row["name"], X, int(row["k"]), float(row["value"]), **parameters)


def run_one_search(arguments):
    """Means over five seeds, of effort=0 and of the peer's n_init=1."""
    for name, k in LARGE_INSTANCES.items():
        X = load_points(arguments, name)
        fits = [fit_balanced(X, k, seed, effort=0) for seed in range(5)]
        results = {"effort=0": [(certificate.objective, seconds) for certificate, seconds in fits]}
        if arguments.peer_python:
            results["peer"] = [fit_peer(arguments.peer_python, X, k, 1, seed) for seed in range(5)]
        for label, rows in results.items():
            cost, seconds = np.mean(rows, axis=0)
            print(f"{name:12} {label:11} cost {cost:<13.7g} {seconds:6.2f} s", flush=True)


def run_defaults(arguments):
    for name, k in LARGE_INSTANCES.items():
        report_fit(arguments, name, load_points(arguments, name), k)


def run_plane(arguments):
    report_fit(arguments, "d15112", load_points(arguments, "d15112"), 10, time_limit=60)


def run_scaling(_):
    for n_samples in (10**5, 10**6):
        X = make_blobs(n_samples, 10, centers=20, cluster_std=4.0, random_state=0)[0]
        start_time = time.perf_counter()
        KMeans(20, n_init=1, random_state=0).fit(X)
        baseline, seconds = time.perf_counter() - start_time, fit_balanced(X, 20, effort=0)[1]
        tracemalloc.start()
        fit_balanced(X, 20, effort=0)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{n_samples:>9,} x 10: {seconds:.2f} s, KMeans {baseline:.2f} s, {megabytes:.0f} MB")


BENCHMARKS = {
    "iris": run_iris,
    "suite": run_suite,
    "suite-60": lambda arguments: run_suite(arguments, has_peer=False, time_limit=60),
    "one-search": run_one_search,
    "defaults": run_defaults,
    "plane": run_plane,
    "scaling": run_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--peer-python", help="an interpreter that has k-means-constrained")
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    X = np.random.default_rng(0).normal(size=(121, 3))
    for method in ("auto", "prices", "sdp", "batches"):  # keeps compilation out of the timings
        fit_balanced(X, 4, method=method, effort=0.1)
    for name in arguments.only:
        print(f"# {name}", flush=True)
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
