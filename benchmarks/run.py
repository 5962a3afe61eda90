"""Fit every instance of some suites, and print the gap, the time and the ratios to the peers.

python benchmarks/run.py plane classic --data DIRECTORY --set time_limit=60 --peers
"""

import argparse
import ast
import tracemalloc
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from peers import (
    compare_with_fasterpam,
    compare_with_kmeans,
    compare_with_kmeans10,
    compare_with_leiden,
    compare_with_modularity_leiden,
    compare_with_scc,
)
from scipy.sparse.csgraph import connected_components
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.metrics.cluster import contingency_matrix, pair_confusion_matrix
from suites import add_suite_arguments, select_cases
from timing import compile_kernels, time_call

import skcertclust


def compute_pairwise_f1(true_labels, labels):
    (_, false_positives), (false_negatives, true_positives) = pair_confusion_matrix(
        true_labels, labels
    )
    return 2 * true_positives / (2 * true_positives + false_positives + false_negatives)


def compute_margin_error_ratio(true_labels, labels, margins):
    """How many times as often the 2% of records with the smallest margins are in a wrong cluster.

    It is right if that cluster and its entity are each other's largest overlap.
    """
    entities = np.unique(true_labels, return_inverse=True)[1]
    counts = contingency_matrix(labels, entities, sparse=True)
    main_entity, main_cluster = (np.ravel(counts.argmax(axis=axis)) for axis in (1, 0))
    is_wrong = (main_entity[labels] != entities) | (main_cluster[entities] != labels)
    n_reviewed = max(round(0.02 * len(labels)), 1)
    cutoff = np.sort(margins)[n_reviewed - 1]
    is_below = margins < cutoff
    # Tied records count at their mean, so that the order of the file does not matter.
    n_tied_errors = (n_reviewed - is_below.sum()) * is_wrong[margins == cutoff].mean()
    return (is_wrong[is_below].sum() + n_tied_errors) / n_reviewed / is_wrong.mean()


def measure_accuracy(S, model, true_labels):
    """Pairwise F1 of the fit, and of the connected components of the pairs above the threshold."""
    threshold = model.threshold_
    components = connected_components(threshold < S, directed=False)[1]
    return {
        "F1": compute_pairwise_f1(true_labels, model.labels_),
        "components F1": compute_pairwise_f1(true_labels, components),
        "margin error ratio": compute_margin_error_ratio(
            true_labels, model.labels_, model.margins_
        ),
    }


def compare_methods(X, model, seconds, methods):
    """How many times as long each method takes to the same gap. inf if it does not reach it."""
    gap_tol, row = max(model.certificate_.gap, model.gap_tol), {}
    for method in methods:
        other = clone(model).set_params(method=method, gap_tol=gap_tol, time_limit=1 + 2 * seconds)
        with suppress(ValueError):  # the data is too large for this method
            other_seconds = time_call(other.fit, X)[1]
            row[f"{method}/time"] = (
                other_seconds / seconds if other.certificate_.is_optimal else inf
            )
    return row


def time_other_calls(X, model):
    """Seconds of the calls that follow a fit, or their ratio to KMeans where it has them."""
    with TemporaryDirectory() as directory:
        path = Path(directory) / "certificate.npz"
        row = {"save": time_call(model.certificate_.save, path)[1]}
        row["load"] = time_call(skcertclust.Certificate.load, path)[1]
        row["file MB"] = path.stat().st_size / 1e6
    if isinstance(model, skcertclust.CertifiedKMeans):
        row["certify"] = time_call(skcertclust.certify_kmeans, X, model.labels_)[1]
        peer = KMeans(model.n_clusters, init=model.cluster_centers_, max_iter=1).fit(X)
        for name in ("predict", "transform", "score"):
            own_seconds, peer_seconds = (
                time_call(getattr(estimator, name), X)[1] for estimator in (model, peer)
            )
            row[f"{name}/KMeans"] = own_seconds / peer_seconds
    elif isinstance(model, skcertclust.CertifiedKMedoids):
        certify = partial(skcertclust.certify_kmedoids, metric=model.metric)
        row["certify"] = time_call(certify, X, model.medoid_indices_)[1]
        row["predict"] = time_call(model.predict, X)[1]
    else:
        certify = partial(
            skcertclust.certify_correlation, threshold=model.threshold, absent=model.absent
        )
        if model.affinity == "precomputed":
            row["certify"] = time_call(certify, X, model.labels_)[1]
        row["predict"] = time_call(model.predict, X)[1]
    return row


def can_compare_with_leiden(S, model):
    """Leiden is slow, and compare_with_leiden assumes a numeric threshold and absent=0."""
    is_supported = model.affinity == "precomputed" and model.threshold != "modularity"
    return is_supported and not model.absent_ and S.shape[0] <= 20_000 and S.size <= 5e6


def measure_case(case, settings, arguments):
    X, model = case.load(), case.make_estimator()
    _, seconds = time_call(model.set_params(**settings).fit, X)
    certificate = model.certificate_
    row = {
        "name": case.label,
        "objective": certificate.objective,
        "gap": certificate.gap,
        "seconds": seconds,
        "work": certificate.history["work"][-1],
        "method": certificate.method + "*" * certificate.is_unique,
        "stop": certificate.stop_reason,
        "vs known": certificate.objective / case.known - 1,
        "published gap": case.published_gap,
        "published/time": case.published_seconds / seconds,
    }
    if certificate.modularity_bounds is not None:
        row["modularity"], row["upper bound"] = certificate.modularity_bounds
        row["published bound"] = case.published_bound
        row |= compare_with_modularity_leiden(X, seconds)
    if case.k is None and not model.proven_.all():
        row["rows proven"] = model.proven_.mean()
    if case.load_true_labels:
        row |= measure_accuracy(X, model, case.load_true_labels())
    if arguments.verify:
        row["verify seconds"] = time_call(certificate.verify, X)[1]
    if arguments.calls:
        row |= time_other_calls(X, model)
    row |= compare_methods(X, model, seconds, arguments.against)
    if arguments.memory:
        tracemalloc.start()
        model.fit(X)
        row["peak MB"] = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
    if "metric" in case.parameters:
        row |= (
            compare_with_fasterpam(X, case, certificate.objective, seconds)
            if arguments.peers
            else {}
        )
    elif case.k and (arguments.peers or arguments.kmeans10):
        compare = compare_with_kmeans if arguments.peers else compare_with_kmeans10
        row |= compare(X, case, certificate.objective, seconds)
    elif arguments.peers and can_compare_with_leiden(X, model):
        row |= compare_with_leiden(X, case, certificate.objective, seconds)
    if arguments.peers and case.suite == "signed":
        row |= compare_with_scc(X, certificate.objective, seconds)
    return row, certificate.is_optimal


def format_row(row):
    digits = {"objective": 10} | dict.fromkeys(("modularity", "upper bound", "Leiden10"), 6)
    return "  ".join(
        f"{value:<12}" if isinstance(value, str) else f"{key} {value:<8.{digits.get(key, 3)}g}"
        for key, value in row.items()
        if value == value
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add_suite_arguments(parser)
    parser.add_argument("--set", nargs="*", default=[], metavar="NAME=VALUE", help="parameters")
    parser.add_argument("--peers", action="store_true", help="run the other libraries too")
    parser.add_argument("--kmeans10", action="store_true", help="run only KMeans(n_init=10) too")
    parser.add_argument("--verify", action="store_true", help="verify each certificate")
    parser.add_argument("--calls", action="store_true", help="time save, predict and the like")
    parser.add_argument("--against", nargs="*", default=[], metavar="METHOD", help="time these too")
    parser.add_argument("--memory", action="store_true", help="fit again, tracing allocations")
    arguments = parser.parse_args()
    settings = {"random_state": 0} | dict(item.split("=") for item in arguments.set)
    for name, text in settings.items():
        with suppress(ValueError):
            settings[name] = ast.literal_eval(text)
    cases = select_cases(parser, arguments)
    compile_kernels(cases)
    for suite in arguments.suites:
        rows, n_optimal = [], 0
        for case in (case for case in cases if case.suite == suite):
            row, is_optimal = measure_case(case, settings, arguments)
            print(format_row(row), flush=True)
            rows.append(row)
            n_optimal += is_optimal
        if rows:
            table = pd.DataFrame(rows)
            summary = {
                "worst gap": table["gap"].max(),
                "slowest": table["seconds"].max(),
                "geometric mean of published/time": np.exp(np.log(table["published/time"]).mean()),
            }
            summary |= {f"mean {name}": table[name].mean() for name in table if "F1" in name}
            print(
                f"== {suite}: {n_optimal} of {len(rows)} optimal  {format_row(summary)}", flush=True
            )


if __name__ == "__main__":
    main()
