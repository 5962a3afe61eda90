"""Fit a Dask array on a local cluster, beside an in-memory fit of a tenth of its rows.

python benchmarks/dask_arrays.py pixels 100000000 --workers 2 1

The rows are written to a temporary directory first, so every pass reads them from files.
"""

import argparse
import pickle
import resource
import time
from tempfile import TemporaryDirectory

import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from sklearn.datasets import load_sample_image

from skcertclust import CertifiedKMeans

CHUNK_ENTRIES = 3_000_000


def generate_pixels(rows, n_samples, rng):
    """The pixels of china.jpg, sorted by brightness and repeated, with noise of one level."""
    pixels = load_sample_image("china.jpg").reshape(-1, 3)
    pixels = pixels[np.argsort(pixels.sum(axis=1), kind="stable")]
    return pixels[rows * len(pixels) // n_samples] + rng.normal(size=(len(rows), 3))


def generate_blobs(rows, n_samples, rng):
    """Ten blobs in 20 dimensions that overlap, sorted by blob."""
    centers = np.random.default_rng(0).uniform(-10.0, 10.0, (10, 20))
    return centers[rows * 10 // n_samples] + rng.normal(scale=6.0, size=(len(rows), 20))


CASES = {"pixels": (generate_pixels, 3, 8), "blobs": (generate_blobs, 20, 10)}


def generate_array(name, n_samples):
    generate, n_features, _ = CASES[name]
    rows = da.arange(n_samples, chunks=CHUNK_ENTRIES // n_features)
    return rows.map_blocks(
        lambda block: generate(block, n_samples, np.random.default_rng(block[0])),
        new_axis=1,
        chunks=(*rows.chunks, (n_features,)),
        meta=np.empty((0, 0)),
    )


def report_fit(label, X, model, verify):
    start_time = time.perf_counter()
    certificate = model.fit(X).certificate_
    seconds = time.perf_counter() - start_time
    line = (
        f"{label}: gap {certificate.gap:.3%}  {seconds:.1f} s  {1e6 * seconds / len(X):.2f} us/row"
    )
    line += f"  peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB"
    line += f"  proof {len(pickle.dumps(certificate)) / 1e6:.1f} MB"
    if verify:
        certificate.verify(X)
        line += f"  verify {time.perf_counter() - start_time - seconds:.1f} s"
    print(line, flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("rows", type=int)
    parser.add_argument("--workers", type=int, nargs="*", default=[2])
    parser.add_argument("--in-memory", action="store_true", help="fit a tenth of the rows too")
    parser.add_argument("--verify", action="store_true")
    arguments = parser.parse_args()
    model = CertifiedKMeans(CASES[arguments.case][2], random_state=0)
    for n_workers in arguments.workers:
        cluster = LocalCluster(
            n_workers=n_workers,
            threads_per_worker=1,
            memory_limit="1GB",
            host="127.0.0.1",
            dashboard_address=None,
        )
        with TemporaryDirectory() as directory, cluster, Client(cluster):
            da.to_npy_stack(directory, generate_array(arguments.case, arguments.rows))
            X = da.from_npy_stack(directory, mmap_mode=None)
            report_fit(f"{n_workers} workers", X, model, arguments.verify)
    if arguments.in_memory:  # last, since the peak memory is that of the whole process
        X = generate_array(arguments.case, arguments.rows // 10).compute()
        report_fit("in memory", X, model, arguments.verify)


if __name__ == "__main__":
    main()
