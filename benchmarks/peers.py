"""Compares a fit's objective and time with those of KMeans, bkmeans, FasterPAM, Leiden and SCC."""

import random

import numpy as np
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.metrics import pairwise_distances
from timing import time_call


def compare_with_kmeans10(X, case, objective, seconds):
    peer, peer_seconds = time_call(KMeans(case.k, n_init=10, random_state=0).fit, X)
    return {"time/KMeans10": seconds / peer_seconds, "vs KMeans10": objective / peer.inertia_ - 1}


def compare_with_kmeans(X, case, objective, seconds):
    from bkmeans import BKMeans

    row = {"time/KMeans1": seconds / time_call(KMeans(case.k, n_init=1, random_state=0).fit, X)[1]}
    row |= compare_with_kmeans10(X, case, objective, seconds)
    if not sparse.issparse(X) and X.size < 1e6:
        peer = BKMeans(m=min(5, case.k - 1), n_clusters=case.k, random_state=0).fit(X)
        assert len(peer.cluster_centers_) == case.k
        row["vs bkmeans"] = objective / peer.inertia_ - 1
    return row


def compare_with_fasterpam(X, case, objective, seconds):
    """The time of the distances and one run of the kmedoids package, and its best of ten runs."""
    from kmedoids import fasterpam

    def run_once():
        distances = pairwise_distances(X, metric=case.parameters["metric"])
        return distances, fasterpam(distances, case.k, random_state=0).loss

    (distances, loss), peer_seconds = time_call(run_once)
    best = min(loss, *(fasterpam(distances, case.k, random_state=s).loss for s in range(1, 10)))
    return {
        "time/FasterPAM1": seconds / peer_seconds,
        "vs FasterPAM1": objective / loss - 1,
        "vs FasterPAM10": objective / best - 1,
    }


def compare_with_modularity_leiden(adjacency, seconds):
    """The best modularity of ten seeded runs of Leiden, each until it stops improving."""
    import igraph

    edges = sparse.triu(adjacency, 1)
    graph = igraph.Graph(adjacency.shape[0], np.c_[edges.row, edges.col])

    def run_leiden(seed):
        igraph.set_random_number_generator(random.Random(seed))
        return graph.community_leiden("modularity", edges.data, n_iterations=-1).modularity

    best, peer_seconds = time_call(lambda: max(map(run_leiden, range(10))))
    return {"Leiden10": best, "time/Leiden10": seconds / peer_seconds}


def compare_with_leiden(S, case, objective, seconds):
    """The best of ten runs of Leiden. Its resolution is the weight that absent pairs lack."""
    import igraph

    threshold = case.parameters["threshold"]
    pairs = sparse.triu(sparse.coo_array(S + S.T if sparse.issparse(S) else S), 1)
    graph = igraph.Graph(S.shape[0], np.c_[pairs.row, pairs.col])

    def run_leiden():
        partition = graph.community_leiden("CPM", pairs.data, resolution=threshold, n_iterations=10)
        labels = np.array(partition.membership)
        sizes, joined = np.bincount(labels), labels[pairs.row] == labels[pairs.col]
        inner_weight = pairs.data[joined].sum() - threshold * (sizes @ (sizes - 1)) / 2
        return np.maximum(pairs.data - threshold, 0).sum() - inner_weight

    best, peer_seconds = time_call(lambda: min(run_leiden() for _ in range(10)))
    return {
        "time/Leiden10": seconds / peer_seconds,
        "vs Leiden10": objective / max(best, 1e-300) - 1,
    }


def compare_with_scc(S, objective, seconds):
    """The multilevel solver of chszlablib, for the same time. It takes integer signed weights."""
    from chszlablib import Decomposition, Graph

    weights = sparse.csr_array(S + S.T, dtype=np.int64)
    graph = Graph.from_csr(weights.indptr, weights.indices, edge_weights=weights.data)
    labels = Decomposition.correlation_clustering(graph, seed=0, time_limit=seconds).assignment
    pairs = sparse.triu(weights, 1)
    is_joined = labels[pairs.row] == labels[pairs.col]
    cost = np.maximum(np.where(is_joined, -pairs.data, pairs.data), 0).sum()
    return {"vs SCC": objective / max(cost, 1e-300) - 1}
