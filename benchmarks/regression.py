"""Compare fits at a fixed amount of work with the table in regression.csv.

python benchmarks/regression.py                # compare; the exit status is 1 if a row is worse
python benchmarks/regression.py --only limits  # the rows whose names match a regular expression
python benchmarks/regression.py --write        # store the results of the selected rows

Work is deterministic, so an unchanged solver repeats each row exactly on one machine. Rows whose
names differ only in the last number lie on the two sides of a size threshold between methods.
"""

import argparse
import csv
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path
from typing import NamedTuple

import dask
import dask.array as da
import numpy as np
from scipy import sparse

from skcertclust import CertifiedKMeans, CertifiedKMedoids, SDPCorrelationClustering, kmeans_path

TABLE_PATH = Path(__file__).with_suffix(".csv")

# Another BLAS can lead the search to another proof. A value may move by this fraction of the
# objective, which is the default gap_tol, plus this fraction of the stored absolute gap.
OBJECTIVE_TOLERANCE, GAP_TOLERANCE = 1e-4, 0.1

# The search is less sensitive than the bound: its cost may rise by at most this fraction.
MAX_COST_INCREASE = 2e-3

# A gap that closes leaves only the work to compare: a factor and an absolute allowance.
MAX_WORK_RATIO, WORK_TOLERANCE = 1.5, 0.02


class Result(NamedTuple):
    objective: float
    lower_bound: float
    gap: float
    work: float
    method: str


def create_rng():
    """NumPy guarantees the stream of RandomState across releases."""
    return np.random.RandomState(0)


def make_blobs(n_samples, n_features, n_blobs=6, separation=1.0):
    """A larger n_samples only appends rows."""
    rng = create_rng()
    centers = separation * rng.normal(size=(n_blobs, n_features))
    return centers[np.arange(n_samples) % n_blobs] + rng.normal(size=(n_samples, n_features))


def make_heavy_tails(n_samples, n_features):
    return create_rng().standard_t(3, (n_samples, n_features))


def make_outliers(n_samples):
    X = make_blobs(n_samples, 12, 3)
    X[:2, :2] = [[1e9, 0.0], [0.0, -1e7]]
    return X


def make_documents(n_samples, n_features):
    """Sparse counts of 20 terms in each row, half of them from one of five topics."""
    rng, rows = create_rng(), np.arange(n_samples, dtype=np.int32).repeat(20)
    columns = rng.randint(n_features, size=len(rows)).astype(np.int32)
    columns[::2] = columns[::2] % 40 + 40 * (rows[::2] % 5)
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=(n_samples, n_features))


def make_signs(n_samples, n_clusters, flip_probability):
    labels = np.arange(n_samples) % n_clusters
    is_flipped = create_rng().random_sample((n_samples, n_samples)) < flip_probability
    upper = np.triu(2.0 * ((labels[:, None] == labels) ^ is_flipped) - 1.0, 1)
    return upper + upper.T


def make_graph(n_nodes, group_size, degree, cross_fraction, is_weighted=False):
    """Random edges within groups of consecutive nodes, and a fraction of them between any two."""
    rng = create_rng()
    first = rng.randint(n_nodes, size=n_nodes * degree // 2)
    within = (first - first % group_size + rng.randint(group_size, size=len(first))) % n_nodes
    is_cross = rng.random_sample(len(first)) < cross_fraction
    second = np.where(is_cross, rng.randint(n_nodes, size=len(first)), within)
    pairs = np.unique(np.sort(np.c_[first, second][first != second], axis=1), axis=0)
    weights = rng.random_sample(len(pairs)) if is_weighted else np.ones(len(pairs))
    upper = sparse.csr_array((weights, tuple(pairs.T.astype(np.int32))), shape=(n_nodes, n_nodes))
    return upper + upper.T


def make_twins():
    return np.kron(make_signs(30, 5, 0.25) + np.eye(30), np.ones((3, 3)))


def make_two_scales():
    block = sparse.coo_array(make_signs(40, 5, 0.25))
    return sparse.block_diag([block, 2.0**80 * block], "csr")


def fit_kmedoids(shape, n_clusters, effort, metric):
    model = CertifiedKMedoids(n_clusters, metric=metric, effort=effort, random_state=0)
    return [model.fit(make_blobs(*shape)).certificate_]


def fit_kmeans(make_input, n_clusters, effort, sample_weight=None, **parameters):
    model = CertifiedKMeans(n_clusters, effort=effort, random_state=0, **parameters)
    return [model.fit(make_input(), sample_weight=sample_weight).certificate_]


def fit_dask(make_input, n_clusters, effort, chunk_size):
    """Dask's ``array.chunk-size`` sets the size of the parts."""
    with dask.config.set({"array.chunk-size": chunk_size, "scheduler": "synchronous"}):
        return fit_kmeans(lambda: da.from_array(make_input(), (1000, -1)), n_clusters, effort)


def fit_path(make_input, n_clusters, effort):
    path = kmeans_path(make_input(), n_clusters, n_resamples=0, effort=effort, random_state=0)
    return [model.certificate_ for model in path.estimator]


def fit_correlation(make_input, effort, affinity="precomputed", links=None, **parameters):
    model = SDPCorrelationClustering(affinity, effort=effort, random_state=0, **parameters)
    return [model.fit(make_input(), **links or {}).certificate_]


def define_cases():
    """Each row's name, and a function that returns its certificates."""
    cases = {}

    def add_case(name, fit, generator, arguments, *settings, **parameters):
        cases[name] = partial(fit, partial(generator, *arguments), *settings, **parameters)

    def add_kmeans(name, *arguments, **parameters):
        add_case(f"kmeans-{name}", fit_kmeans, *arguments, **parameters)

    def add_correlation(name, *arguments, **parameters):
        add_case(f"correlation-{name}", fit_correlation, *arguments, **parameters)

    add_kmeans("closed-form", make_blobs, (3000, 30, 6, 3.0), 6, 1)
    add_kmeans("prices-weights", make_blobs, (600, 3), 5, 0.5, 1.0 + np.arange(600) % 7)
    add_kmeans("sdp-branching", make_blobs, (50, 12, 1), 5, 1, method="sdp")
    add_kmeans("sparse", make_documents, (2000, 5000), 5, 0.5)
    for n in (14, 15):
        add_kmeans(f"enumeration-{n}", make_blobs, (n, 5, 1), 4, 1)
    for n in (1500, 1501):
        add_kmeans(f"batches-{n}", make_blobs, (n, 20), 8, 0.6)
    for n in (2000, 2001):
        add_kmeans(f"outliers-{n}", make_outliers, (n,), 5, 0.4)
    add_kmeans("prices-pilot", make_blobs, (10_000, 5, 2, 1.5), 2, 0.5)
    add_kmeans("heavy-tails", make_heavy_tails, (6000, 6), 8, 0.5)
    for n in (20_000, 20_001):
        add_kmeans(f"grid-{n}", make_blobs, (n, 2), 5, 0.3, gap_tol=0.01)
    for n in (49_999, 50_000):
        add_kmeans(f"factored-{n}", make_blobs, (n, 30, 4, 0.8), 4, 0.4)

    add_kmeans("limits-prices", make_blobs, (400, 2), 5, 0.5, size_max=82)
    add_kmeans("limits-relaxation", make_blobs, (4000, 20), 6, 0.4, size_min=100)
    for d in (8, 9):
        add_kmeans(f"limits-features-{d}", make_blobs, (150, d), 4, 0.4, size_min=35, size_max=40)
    for n in (3000, 3001):
        add_kmeans(f"limits-sdp-{n}", make_blobs, (n, 20), 4, 0.6, size_max=760)

    add_case("kmeans-dask-parts", fit_dask, make_blobs, (3000, 12), 4, 0.15, "600kB")
    add_case("kmeans-dask-grid", fit_dask, make_blobs, (60_000, 2), 5, 0.1, "4MB")
    add_case("kmeans-path", fit_path, make_blobs, (1000, 2), range(1, 7), 0.3)

    record_arguments = (3000, 10, 6, 0.01, True)
    indices = np.arange(3000)
    links = {
        "must_link": np.where(indices % 50 < 2, indices // 50, np.nan),
        "cannot_link": sparse.diags_array(indices[3:] % 20 == 6, offsets=3, dtype=float),
    }
    add_correlation("closed-form", make_signs, (600, 4, 0.1), 1)
    add_correlation("enumeration", make_graph, (3000, 10, 6, 0.0, True), 1, threshold=0.5)
    add_correlation("components", make_graph, (600, 40, 14, 0.0), 0.5, threshold=0.5)
    add_correlation("links", make_graph, record_arguments, 0.5, threshold=0.5, links=links)
    add_correlation(
        "relaxed-groups",
        make_graph,
        (2000, 4, 4, 0.5, True),
        0.2,
        threshold=0.1,
        absent="unknown",
        links={"cannot_link": np.arange(2000) % 2},
    )
    add_correlation("cycles", make_graph, (4000, 20, 8, 0.2), 0.3, threshold=0.5)
    add_correlation("star-packing", make_graph, (60_000, 20, 8, 0.2), 0.2, threshold=0.5)
    add_correlation("prices", make_signs, (50, 10, 0.3), 1)
    add_correlation("sdp", make_signs, (100, 4, 0.35), 0.3)
    add_correlation("contraction", make_twins, (), 1)
    add_correlation("scale-groups", make_two_scales, (), 0.5, threshold=0)
    add_correlation("neighbors", make_blobs, (500, 4), 0.3, "nearest_neighbors")
    for n in (150, 151):
        add_correlation(f"modularity-{n}", make_graph, (n, 50, 8, 0.3), 0.4, threshold="modularity")
    for n in (512, 513):
        add_correlation(f"prices-{n}", make_graph, (n, 16, 16, 0.2), 0.4, threshold=0.5)
    for n in (400, 401):
        add_correlation(f"low-rank-{n}", make_signs, (n, 6, 0.4), 0.4)
    add_correlation("rbf", make_blobs, (1000, 4), 0.4, "rbf", gamma=0.2, threshold="mean")
    add_correlation("modularity", make_graph, (3200, 100, 8, 0.1), 1, threshold="modularity")
    add_correlation("decomposition", make_graph, (13_000, 100, 12, 0.02), 1, threshold=0.02)
    for name, arguments in {
        "plane": ((1500, 2), 60, 0.2, "euclidean"),
        "cosine": ((2000, 30), 12, 0.2, "cosine"),
        "branching": ((200, 10), 6, 0.2, "chebyshev"),
    }.items():
        cases[f"kmedoids-{name}"] = partial(fit_kmedoids, *arguments)
    return cases


def summarize_certificates(certificates):
    """The certificates of a path are summed."""
    objective = float(sum(each.objective for each in certificates))
    lower_bound = float(sum(each.lower_bound for each in certificates))
    work = float(sum(each.history["work"][-1] for each in certificates))
    method = "+".join(sorted({each.method for each in certificates}))
    return Result(objective, lower_bound, 1.0 - lower_bound / objective, work, method)


def compare_results(actual, expected):
    """Return "identical", "similar" (within the tolerances), "better" or "worse"."""
    if actual == expected:
        return "identical"
    tolerance = OBJECTIVE_TOLERANCE + GAP_TOLERANCE * expected.gap
    tolerances = expected.objective * np.array([min(tolerance, MAX_COST_INCREASE), tolerance])
    losses = np.array(
        [actual.objective - expected.objective, expected.lower_bound - actual.lower_bound]
    )
    if (losses > tolerances).any():
        return "worse"
    if (losses < -tolerances).any():
        return "better"
    if actual.work > MAX_WORK_RATIO * expected.work + WORK_TOLERANCE:
        return "worse"
    return "better" if expected.work > MAX_WORK_RATIO * actual.work + WORK_TOLERANCE else "similar"


def read_table():
    if not TABLE_PATH.exists():
        return {}
    with TABLE_PATH.open(newline="") as file:
        _, *rows = csv.reader(file)
    return {name: Result(*map(float, values), method) for name, *values, method in rows}


def write_table(table):
    with TABLE_PATH.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["name", *Result._fields])
        writer.writerows([name, *result] for name, result in table.items())


def format_result(result):
    return (
        f"objective {result.objective:<12.7g} bound {result.lower_bound:<12.7g} "
        f"gap {result.gap:<8.3%} work {result.work:<6.3f} {result.method}"
    )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--only", default="", metavar="REGEX", help="select rows by name")
    parser.add_argument("--write", action="store_true", help=f"update {TABLE_PATH.name}")
    arguments = parser.parse_args()
    cases, table, counts = define_cases(), read_table(), Counter()
    if not (names := [name for name in cases if re.search(arguments.only, name)]):
        parser.error(f"--only {arguments.only!r} matches none of: {', '.join(cases)}")
    for name in names:
        expected, table[name] = table.get(name), summarize_certificates(cases[name]())
        status = compare_results(table[name], expected) if expected else "missing"
        counts[status] += 1
        print(f"{name:<28} {status:<10} {format_result(table[name])}", flush=True)
        if expected and status != "identical":
            print(f"{'':<28} {'stored':<10} {format_result(expected)}")
    print(", ".join(f"{count} {status}" for status, count in counts.items()))
    if arguments.write:
        write_table({name: table[name] for name in cases if name in table})
        return 0
    return int(counts["worse"] + counts["missing"] > 0)


if __name__ == "__main__":
    sys.exit(main())
