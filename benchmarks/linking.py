"""Linking sources one to one, the review loop, and graph objects as input.

python benchmarks/linking.py DATA_DIRECTORY --only two-sources review
"""

import argparse
import time
from pathlib import Path

import igraph
import networkx
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching
from sklearn.metrics.cluster import pair_confusion_matrix

from skcertclust import SDPCorrelationClustering, similarity_from_pairs
from skcertclust.estimators.correlation.input import convert_graph

_N_CANDIDATES, _N_REVIEWED = 10, 50


def time_call(function, *arguments, **keywords):
    start_time = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start_time


def create_model(**parameters):
    return SDPCorrelationClustering("precomputed", threshold=0.5, random_state=0, **parameters)


def draw_candidates(n_records, n_sources, is_planted):
    """Each record is compared with ten of later sources. Planted matches tend to score higher."""
    rng, sources = np.random.default_rng(0), np.arange(n_records * n_sources) // n_records
    left = np.repeat(np.arange(n_records * (n_sources - 1)), _N_CANDIDATES)
    right = rng.integers((sources[left] + 1) * n_records, len(sources))
    is_true = is_planted & (np.arange(len(left)) % _N_CANDIDATES < n_sources - 1 - sources[left])
    right[is_true] = (left + n_records * (1 + np.arange(len(left)) % _N_CANDIDATES))[is_true]
    scores = np.where(is_true, rng.beta(6, 2, len(left)), rng.beta(2, 4, len(left)))
    scores = scores if is_planted else rng.random(len(left))
    kept = np.unique(left * len(sources) + right, return_index=True)[1]
    return sparse.csr_array((scores[kept], (left[kept], right[kept])), (len(sources),) * 2), sources


def match_with_scipy(S, n_records):
    """The cost of a maximum matching. Each row has a column of its own, to stay unmatched."""
    gains = S[:n_records, n_records:]
    gains.data = (gains.data - 0.5).clip(0.0)
    gains.eliminate_zeros()
    costs = sparse.hstack(
        [2.0 * gains.astype(bool) - gains, 2.0 * sparse.eye_array(n_records)]
    ).tocsr()
    return gains.sum() - (2.0 - costs[min_weight_full_bipartite_matching(costs)]).sum()


def report_fit(name, S, sources, **parameters):
    model, seconds = time_call(create_model(**parameters).fit, S, cannot_link=sources)
    certificate = model.certificate_
    print(
        f"{name:48} cost {certificate.objective:<12.8g} gap {certificate.gap:8.4%} {seconds:.2f} s",
        flush=True,
    )


def run_two_sources(_):
    for n_records in (1000, 100_000):
        for is_planted in (True, False):
            S, sources = draw_candidates(n_records, 2, is_planted)
            report_fit(f"2 x {n_records:,}, {'planted' if is_planted else 'uniform'}", S, sources)
            cost, seconds = time_call(match_with_scipy, S, n_records)
            print(f"{'  SciPy':48} cost {cost:<25.8g} {seconds:6.2f} s", flush=True)


def run_four_sources(_):
    for n_records, time_limit in ((1000, None), (25_000, None), (250_000, 30), (250_000, 10)):
        S, sources = draw_candidates(n_records, 4, True)
        report_fit(f"4 x {n_records:,}, {time_limit=}", S, sources, time_limit=time_limit)


def compute_f1(entities, labels):
    (_, false_positives), (false_negatives, true_positives) = pair_confusion_matrix(
        entities, labels
    )
    return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)


def measure_refit(S, entities):
    """The fraction of unchanged clusters that keep their number, and the F1 of the refit."""
    old_rows = np.sort(np.random.default_rng(0).permutation(len(entities))[len(entities) // 20 :])
    old_numbers = np.full(len(entities), np.nan)
    old_numbers[old_rows] = create_model().fit_predict(S[old_rows][:, old_rows])
    labels = create_model().fit(S, init_labels=old_numbers).labels_
    table = pd.DataFrame({"old": old_numbers, "new": labels})
    sizes = [
        table.groupby(keys)["new"].transform("size") for keys in ("old", "new", ["old", "new"])
    ]
    unchanged = table[(sizes[0] == sizes[2]) & (sizes[1] == sizes[2])]
    return (unchanged["old"] == unchanged["new"]).mean(), compute_f1(entities, labels)


def run_review(arguments):
    for path in sorted((arguments.data_directory / "linkage").glob("*_pairs.csv.gz")):
        name, pairs = path.name.removesuffix("_pairs.csv.gz"), pd.read_csv(path)
        records = pd.read_csv(path.with_name(f"{name}_records.csv.gz"))
        S, _ = similarity_from_pairs(pairs["left"], pairs["right"], pairs["score"], records["id"])
        entities, model = pd.factorize(records["entity"])[0], create_model().fit(S)
        kept, f1 = measure_refit(S, entities)
        singletons = np.flatnonzero(np.bincount(model.labels_)[model.labels_] == 1)
        is_wrong = np.bincount(entities)[entities[singletons]] > 1
        by_margin, by_score = (
            is_wrong[np.argsort(keys[singletons], kind="stable")[:_N_REVIEWED]].mean()
            for keys in (model.margins_, -S.max(axis=1).toarray())
        )
        print(
            f"{name:12} numbers kept {kept:.0%}, F1 {f1:.4f} (from scratch "
            f"{compute_f1(entities, model.labels_):.4f}); wrong singletons by margin "
            f"{by_margin:.0%}, by score {by_score:.0%}",
            flush=True,
        )


def run_conversion(_):
    rng = np.random.default_rng(0)
    edges, weights = rng.integers(10**5, size=(10**6, 2)).tolist(), rng.random(10**6).tolist()
    graph = networkx.Graph((*edge, {"weight": weight}) for edge, weight in zip(edges, weights))
    other = igraph.Graph(edges, edge_attrs={"weight": weights})
    for each, export in (
        (graph, networkx.to_scipy_sparse_array),
        (other, lambda g: g.get_adjacency_sparse("weight")),
    ):
        ours, theirs = (
            min(time_call(f, each)[1] for _ in range(3))
            for f in (lambda g: convert_graph(g, 0), export)
        )
        print(f"{type(each).__module__:24} {ours:.2f} s, its own export {theirs:.2f} s", flush=True)


BENCHMARKS = {
    "two-sources": run_two_sources,
    "four-sources": run_four_sources,
    "review": run_review,
    "conversion": run_conversion,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments = parser.parse_args()
    S, sources = draw_candidates(1000, 4, True)
    create_model(effort=0.1).fit(S, cannot_link=sources)  # keeps compilation out of the timings
    for name in arguments.only:
        print(f"# {name}", flush=True)
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
