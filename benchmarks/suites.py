"""The benchmark suites: instances from a data directory, and generated ones."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from sklearn import datasets, preprocessing, utils
from sklearn.feature_extraction.image import extract_patches_2d

from skcertclust import (
    CertifiedKMeans,
    CertifiedKMedoids,
    SDPCorrelationClustering,
    similarity_from_pairs,
)
from skcertclust.datasets import make_noisy_correlation, make_stochastic_balls


@dataclass
class Case:
    """One instance of a suite. ``k`` is None for correlation clustering."""

    suite: str
    name: str
    load: Callable
    k: int | None = None
    parameters: dict = field(default_factory=dict)
    known: float = np.nan
    published_gap: float = np.nan
    published_seconds: float = np.nan
    load_true_labels: Callable | None = None
    published_bound: float = np.nan

    @property
    def label(self):
        return self.name + (f" k={self.k}" if self.k else "")

    def make_estimator(self):
        if self.k is None:
            return SDPCorrelationClustering(**{"affinity": "precomputed"} | self.parameters)
        if "metric" in self.parameters:
            return CertifiedKMedoids(self.k, **self.parameters)
        return CertifiedKMeans(self.k)


def _load_points(path):
    if (sparse_path := path.with_name(path.name.replace(".csv.gz", ".npz"))).exists():
        return sparse.load_npz(sparse_path)
    return np.ascontiguousarray(pd.read_csv(path, header=None, float_precision="round_trip"), float)


def _load_graph(path, n_samples, absent):
    pairs = pd.read_csv(path)
    # A listed pair scores its weight minus `absent`, and the threshold is `-absent`.
    scores = (pairs.weight - absent).to_numpy(float)
    return sparse.csr_array((scores, (pairs.i, pairs.j)), shape=(n_samples, n_samples))


def list_published_cases(data_directory: Path) -> Iterator[Case]:
    for row in pd.read_csv(data_directory / "kmeans" / "instances.csv").itertuples():
        load = partial(_load_points, data_directory / "kmeans" / f"{row.name}.csv.gz")
        yield Case(row.suite, row.name, load, row.k, {}, row.value, row.peer_gap, row.peer_seconds)
    for row in pd.read_csv(data_directory / "correlation" / "instances.csv").itertuples():
        load = partial(
            _load_graph, data_directory / "correlation" / f"{row.name}.csv.gz", row.n, row.absent
        )
        parameters = {"threshold": -row.absent, "absent": 0}
        yield Case(row.suite, row.name, load, None, parameters, row.value, np.nan, row.peer_seconds)


@lru_cache(maxsize=1)
def _load_distances(path, suite, n_samples):
    """Shortest paths for orlib, and Euclidean distances rounded down for tsplib."""
    if suite == "orlib":
        edges = pd.read_csv(path)
        graph = sparse.csr_array((edges.length, (edges.i, edges.j)), shape=(n_samples, n_samples))
        return shortest_path(graph, directed=False)
    distances = cdist(points := _load_points(path), points)
    return np.floor(distances, out=distances)


def list_medoid_cases(data_directory: Path) -> Iterator[Case]:
    for row in pd.read_csv(data_directory / "medoids" / "instances.csv").itertuples():
        path = data_directory / "medoids" / f"{row.name}.csv.gz"
        parameters = {"metric": "precomputed"}
        load = partial(_load_distances, path, row.suite, row.n)
        yield Case(
            row.suite, row.name, load, row.k, parameters, row.value, np.nan, row.peer_seconds
        )
    for name, k, metric in (
        ("frogs", 10, "euclidean"),
        ("mnist_pca50", 10, "euclidean"),
        ("banking_lsa", 77, "cosine"),
    ):
        load = partial(_load_points, data_directory / "kmeans" / f"{name}.csv.gz")
        yield Case("medoids", name, load, k, {"metric": metric})


def _load_adjacency(path, n_nodes):
    edges = pd.read_csv(path)
    upper = sparse.csr_array((np.ones(len(edges)), (edges.i, edges.j)), shape=(n_nodes, n_nodes))
    return upper + upper.T


def list_modularity_cases(data_directory: Path) -> Iterator[Case]:
    for row in pd.read_csv(data_directory / "graphs" / "instances.csv").itertuples():
        yield Case(
            "modularity",
            row.name,
            partial(_load_adjacency, data_directory / "graphs" / f"{row.name}.csv.gz", row.n),
            parameters={"threshold": "modularity"},
            published_bound=row.modularity_published_bound,
        )


def _load_first_rows(path, n_samples):
    return _load_points(path)[:n_samples]


def list_published_affinity_cases(data_directory: Path) -> Iterator[Case]:
    for n_samples in (2000, 5000, 10_992):
        load = partial(_load_first_rows, data_directory / "kmeans" / "pendigits.csv.gz", n_samples)
        yield Case("affinity", f"pendigits_{n_samples}_rbf", load, None, {"affinity": "rbf"})


def _load_scored_pairs(pairs_path, records_path):
    pairs, records = pd.read_csv(pairs_path), pd.read_csv(records_path)
    return similarity_from_pairs(pairs["left"], pairs["right"], pairs["score"], records["id"])[0]


def _load_entities(records_path):
    return pd.read_csv(records_path)["entity"].to_numpy()


def list_linkage_cases(data_directory: Path) -> Iterator[Case]:
    for pairs_path in sorted((data_directory / "linkage").glob("*_pairs.csv.gz")):
        name = pairs_path.name.removesuffix("_pairs.csv.gz")
        records_path = pairs_path.with_name(f"{name}_records.csv.gz")
        yield Case(
            "linkage",
            name,
            partial(_load_scored_pairs, pairs_path, records_path),
            parameters={"threshold": 0.5},
            load_true_labels=partial(_load_entities, records_path),
        )


def _load_standardized(loader):
    return preprocessing.scale(loader().data)


def _load_pixels(name):
    return datasets.load_sample_image(f"{name}.jpg").reshape(-1, 3).astype(float)


def _load_patches(name):
    """All 3 x 3 patches of an image, of shape (n_patches, 27)."""
    patches = extract_patches_2d(datasets.load_sample_image(f"{name}.jpg"), (3, 3))
    return patches.reshape(-1, 27).astype(float)


def _generate_blobs(n_samples, n_features=50, n_blobs=10, deviation=8.0):
    options = {"centers": n_blobs, "cluster_std": deviation, "random_state": 0}
    return datasets.make_blobs(n_samples, n_features, **options)[0]


def _generate_documents(n_samples, n_words=100_000, length=60, n_topics=10):
    """Unit rows of word counts. Half of a row's words come from its topic's own ranking."""
    rng = np.random.default_rng(0)
    words = (n_words ** rng.random((n_samples, length))).astype(int) - 1
    topics = rng.integers(n_topics, size=(n_samples, 1))
    words[:, ::2] = (words[:, ::2] + topics * (n_words // n_topics)) % n_words
    rows = np.repeat(np.arange(n_samples, dtype=np.int32), length)
    entries = (np.ones(words.size), (rows, words.ravel().astype(np.int32)))
    return preprocessing.normalize(sparse.csr_array(entries, shape=(n_samples, n_words)))


def generate_overlapping_blobs(n_samples):
    return datasets.make_blobs(n_samples, 5, centers=20, cluster_std=2.5, random_state=0)[0]


def generate_records(n_samples, false_match_rate=0.01):
    """About three scored pairs a record: most pairs inside small groups, and some false matches."""
    rng = np.random.default_rng(0)
    sizes = 1 + rng.poisson(5.8, size=n_samples)
    group = np.repeat(np.arange(n_samples), sizes)[:n_samples]
    lefts = [np.flatnonzero(group[step:] == group[:-step]) for step in range(1, sizes.max())]
    left = np.concatenate(lefts)
    right = np.concatenate([rows + step for step, rows in enumerate(lefts, start=1)])
    scored = rng.random(len(left)) < 0.9
    false_matches = np.sort(
        rng.integers(n_samples, size=(2, int(false_match_rate * len(left)))), axis=0
    )
    false_matches = np.unique(
        false_matches[:, group[false_matches[0]] != group[false_matches[1]]], axis=1
    )
    scores = np.r_[rng.beta(8, 1.5, scored.sum()), rng.uniform(0.5, 0.9, false_matches.shape[1])]
    shuffle = rng.permutation(n_samples)
    pairs = (
        shuffle[np.r_[left[scored], false_matches[0]]],
        shuffle[np.r_[right[scored], false_matches[1]]],
    )
    return sparse.csr_array((scores, pairs), shape=(n_samples, n_samples))


def _generate_data(generator, *args):
    return generator(*args, random_state=0)[0]


def list_generated_cases() -> Iterator[Case]:
    iris = datasets.load_iris().data
    yield Case("bundled", "iris", lambda: iris, 3)
    yield Case("bundled", "iris_100", lambda: utils.shuffle(iris, n_samples=100, random_state=0), 3)
    yield Case("bundled", "wine", lambda: datasets.load_wine().data, 3)
    yield Case("bundled", "wine_std", partial(_load_standardized, datasets.load_wine), 3)
    yield Case("bundled", "cancer_std", partial(_load_standardized, datasets.load_breast_cancer), 2)
    yield Case("bundled", "digits", lambda: datasets.load_digits().data, 10)
    for name in ("china", "flower"):
        yield Case("bundled", name, partial(_load_pixels, name), 16)
    yield Case("features", "china_patches", partial(_load_patches, "china"), 16)
    digits, neighbors = datasets.load_digits().data, {"affinity": "nearest_neighbors"}
    yield Case("affinity", "digits_rbf", lambda: digits, None, {"affinity": "rbf"})
    yield Case("affinity", "digits_neighbors", lambda: digits, None, neighbors)
    load = partial(generate_overlapping_blobs, 10**5)
    yield Case("affinity", "blobs_1e5_neighbors", load, None, neighbors)
    for power in (5, 6, 7):
        load = partial(_generate_data, make_stochastic_balls, 10**power, 6, 2, 2.3)
        yield Case("balls", f"balls_1e{power}", load, 2)
    for power in (4, 5):
        load = partial(_generate_blobs, 10**power, 20, 30, 4.0)
        yield Case("medoids-large", f"blobs_1e{power}", load, 100, {"metric": "euclidean"})
    for power in (5, 6):
        yield Case("wide", f"dense_1e{power}", partial(_generate_blobs, 10**power), 10)
        yield Case(
            "wide", f"sparse_1e{power - 1}", partial(_generate_documents, 10 ** (power - 1)), 10
        )
        load = partial(generate_records, 10**power)
        yield Case("records", f"records_1e{power}", load, None, {"threshold": 0.5, "absent": 0})
    for n_samples, n_clusters, p in ((2000, 10, 0.1), (2000, 4, 1 / 3), (10_000, 10, 0.2)):
        load = partial(
            _generate_data, make_noisy_correlation, [n_samples // n_clusters] * n_clusters, p
        )
        yield Case("planted", f"n{n_samples}_k{n_clusters}_p{p:.2f}", load, None, {"threshold": 0})


def add_suite_arguments(parser, nargs="+"):
    parser.add_argument("suites", nargs=nargs)
    parser.add_argument("--data", type=Path, help="the directory of published instances")
    parser.add_argument("--only", default="", help="a regular expression for 'name k=K'")
    parser.add_argument("--k", type=int, nargs="+", help="replace the k of each k-means instance")


def select_cases(parser, arguments) -> list[Case]:
    cases = list(list_generated_cases())
    if arguments.data:
        for list_cases in (
            list_published_cases,
            list_linkage_cases,
            list_modularity_cases,
            list_medoid_cases,
            list_published_affinity_cases,
        ):
            cases += list_cases(arguments.data)
    if unknown := set(arguments.suites) - {case.suite for case in cases}:
        parser.error(f"no suite {sorted(unknown)}; the published suites need --data")
    cases = [case for case in cases if case.suite in arguments.suites]
    cases = [case for case in cases if re.search(arguments.only, case.label)]
    if not arguments.k:
        return cases
    # Published results apply only to their own k, so they are dropped.
    datasets_by_name = {(case.suite, case.name): case for case in cases if case.k}
    return [case for case in cases if not case.k] + [
        Case(case.suite, case.name, case.load, k, case.parameters)
        for case in datasets_by_name.values()
        for k in arguments.k
    ]
