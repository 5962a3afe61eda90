"""Measure seconds per unit of work, which is 1 where the cost model matches the machine.

python benchmarks/calibrate.py                                # every method, on a few inputs
python benchmarks/calibrate.py bundled pace --data DIRECTORY  # default fits of these suites
"""

import argparse
import re
import time
from functools import partial

import pandas as pd
from sklearn.datasets import make_blobs
from suites import Case, add_suite_arguments, generate_records, select_cases
from timing import CORRELATION_METHODS, KMEANS_METHODS, compile_kernels, time_call

from skcertclust.datasets import make_noisy_correlation


def generate_blobs(n_samples, n_features):
    """Overlapping clusters, so that the gap stays open."""
    return make_blobs(n_samples, n_features, centers=12, cluster_std=8.0, random_state=0)[0]


def generate_signs(n_samples):
    return make_noisy_correlation([5] * (n_samples // 5), 0.3, random_state=0)[0]


def list_method_cases():
    """Pairs of a case and a method. cvxpy gets a case of its own, since it is slow."""
    kmeans = [
        Case("kmeans", f"blobs_{n}x{d}", partial(generate_blobs, n, d), 8)
        for n, d in ((40, 5), (400, 10), (2000, 3), (10_000, 30))
    ]
    correlation = [
        Case("correlation", f"signs_{n}", partial(generate_signs, n), None, {"threshold": 0})
        for n in (30, 80, 400)
    ]
    load = partial(generate_records, 20_000, 0.1)
    correlation.append(Case("correlation", "records", load, None, {"threshold": 0.5}))
    for cases, methods in ((kmeans, KMEANS_METHODS), (correlation, CORRELATION_METHODS)):
        for method in methods:
            for case in cases[:1] if method == "cvxpy" else cases[1:]:
                yield case, method


def measure_budgeted_part(case, method, effort, clock):
    """The seconds and the work of a fit, minus those of the fit with effort=0."""
    X, measurements = case.load(), []
    model = case.make_estimator().set_params(method=method, effort=0, random_state=0)
    model.fit(X)  # the first fit of an input may load kernels
    for fit_effort in (effort, 0):
        seconds = time_call(model.set_params(effort=fit_effort).fit, X, clock=clock)[1]
        measurements.append((seconds, model.certificate_.history["work"][-1]))
    (seconds, work), (base_seconds, base_work) = measurements
    return seconds - base_seconds, work - base_work


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_suite_arguments(parser, nargs="*")
    parser.add_argument("--methods", nargs="+", metavar="METHOD", help="measure only these")
    parser.add_argument("--effort", type=float, default=1.0, help="the budget of each fit")
    parser.add_argument("--min-seconds", type=float, default=0.2, help="skip shorter fits")
    parser.add_argument("--cpu", action="store_true", help="use CPU time, summed over threads")
    arguments = parser.parse_args()
    if arguments.suites:
        cases = select_cases(parser, arguments)
        runs = [(case, method) for method in arguments.methods or ["auto"] for case in cases]
    else:
        runs = [
            (case, method)
            for case, method in list_method_cases()
            if method in (arguments.methods or [method]) and re.search(arguments.only, case.label)
        ]
    if not runs:
        parser.error(f"no fit matches --only {arguments.only!r} and --methods {arguments.methods}")
    compile_kernels([case for case, _ in runs])
    clock = time.process_time if arguments.cpu else time.perf_counter
    rows = []
    for case, method in runs:
        prefix = f"{case.suite:<12}{method:<12}{case.label:<28}"
        try:
            seconds, work = measure_budgeted_part(case, method, arguments.effort, clock)
        except ValueError as error:  # the method does not apply to this input
            print(f"{prefix}skipped: {error}", flush=True)
            continue
        # Either number suffices: a long fit that counts little work is a calibration error.
        if max(seconds, work) < arguments.min_seconds or min(seconds, work) <= 0.0:
            result = "skipped: too short to measure"
        else:
            rows.append((case.suite, method, seconds / work))
            result = f"seconds/work {seconds / work:.2f}"
        print(f"{prefix}seconds {seconds:<8.3f}work {work:<8.3f}{result}", flush=True)
    if rows:
        table = pd.DataFrame(rows, columns=["suite", "method", "rate"])
        summary = table.groupby(["suite", "method"]).rate.agg(["count", "min", "median", "max"])
        print(summary.round(2).to_string())
        print(f"== largest / smallest seconds per work: {table.rate.max() / table.rate.min():.2f}")


if __name__ == "__main__":
    main()
