"""Timing helpers of the benchmark scripts."""

import time

import numpy as np
from scipy.spatial.distance import cdist

from skcertclust import CertifiedKMeans, CertifiedKMedoids, SDPCorrelationClustering
from skcertclust.solvers.correlation.methods import METHOD_NAMES as CORRELATION_METHODS
from skcertclust.solvers.kmeans.methods import METHOD_NAMES as KMEANS_METHODS


def time_call(function, *args, clock=time.perf_counter):
    """The result, and the minimum time of up to five calls that start within a second."""
    times = []
    while len(times) < 5 and sum(times) < 1.0:
        start_time = clock()
        result = function(*args)
        times.append(clock() - start_time)
    return result, min(times)


def compile_kernels(cases):
    """Keep compilation and cache loading out of the timings."""
    X = np.random.default_rng(0).normal(size=(120, 3))
    for metric in {case.parameters.get("metric") for case in cases} - {None}:
        data = cdist(X, X) if metric == "precomputed" else X
        CertifiedKMedoids(4, metric=metric, effort=0.1).fit(data)
    for is_kmeans in {case.k is not None for case in cases if "metric" not in case.parameters}:
        model = CertifiedKMeans(4) if is_kmeans else SDPCorrelationClustering()
        for method in KMEANS_METHODS if is_kmeans else CORRELATION_METHODS:
            if method != "cvxpy":
                model.set_params(method=method, effort=0.1).fit(X)
