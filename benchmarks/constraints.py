"""k-means with links, limits on weight, and many clusters.

python benchmarks/constraints.py DATA_DIRECTORY --only suite territories
"""

import argparse
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans

from skcertclust import CertifiedKMeans, links_from_pairs

# The baseline starts no iteration after this many seconds.
_BASELINE_SECONDS = 300.0


def time_fit(X, k, fit_params=None, **parameters):
    """The model and the seconds."""
    model = CertifiedKMeans(k, random_state=0).set_params(**parameters)
    start_time = time.perf_counter()
    return model.fit(X, **fit_params or {}), time.perf_counter() - start_time


def report_fit(name, X, k, fit_params=None, **parameters):
    model, seconds = time_fit(X, k, fit_params, **parameters)
    gap, method = model.certificate_.gap, model.certificate_.method
    print(
        f"{name:44} cost {model.inertia_:<13.7g} gap {gap:8.3%} {seconds:6.2f} s  {method}",
        flush=True,
    )
    return model


def load_points(arguments, name, directory="kmeans"):
    return np.loadtxt(arguments.data_directory / directory / f"{name}.csv.gz", delimiter=",")


def build_links(pairs, is_must_link, n_samples):
    ids = np.arange(n_samples)
    return {
        "must_link": links_from_pairs(*pairs[is_must_link].T, ids),
        "cannot_link": links_from_pairs(*pairs[~is_must_link].T, ids),
    }


def run_suite(arguments, **parameters):
    directory, rows = arguments.data_directory / "constrained", []
    for name, instances in pd.read_csv(directory / "instances.csv").groupby("name", sort=False):
        X = load_points(arguments, name, "constrained")
        tables = pd.read_csv(directory / f"{name}_pairs.csv.gz").groupby("instance")
        for instance in instances.itertuples():
            table = tables.get_group(instance.instance)
            is_must_link = table["kind"].str.lower().str.startswith("m").to_numpy()
            links = build_links(table[["i", "j"]].to_numpy(), is_must_link, len(X))
            model, seconds = time_fit(X, instance.k, links, **parameters)
            certificate, excess = model.certificate_, model.inertia_ / instance.value - 1
            rows.append((certificate.is_optimal, excess, certificate.gap, seconds))
            if not certificate.is_optimal or abs(excess) > 1e-4:
                text = f"gap {certificate.gap:.4%}, vs value {excess:+.4%}, {seconds:.2f} s"
                print(f"{name} {instance.instance}: {text}", flush=True)
    is_optimal, excess, gaps, seconds = np.array(rows).T
    print(
        f"{is_optimal.sum():.0f} of {len(rows)} optimal, widest gap {gaps.max():.3%}, cost at most "
        f"{excess.max():+.4%} above value, median {np.median(seconds):.2f} s, "
        f"total {seconds.sum():.0f} s"
    )


def run_letter(arguments):
    X, rng = load_points(arguments, "letter"), np.random.default_rng(0)
    labels = CertifiedKMeans(26, random_state=1).fit(X).labels_
    pairs = rng.permutation(len(X))[:4000].reshape(-1, 2)
    links = build_links(pairs, np.equal(*labels[pairs.T]), len(X))
    for name, fit_params in (("without links", {}), ("2,000 pairs", links)):
        seconds = [time_fit(X, 26, fit_params, effort=0, random_state=s)[1] for s in range(5)]
        print(f"letter, {name}, effort=0: {np.mean(seconds):.2f} s, the mean of 5 seeds")
        report_fit(f"letter, {name}", X, 26, fit_params)


def run_lloyd_with_highs(X, weights, k, size_min, size_max):
    """The cost from the centers of KMeans, once the time ends or an iteration gains under 1e-4.

    Its assignment is a linear program. That may split samples, which can only lower a step's cost.
    """
    centers, best_cost = KMeans(k, random_state=0).fit(X, None, weights).cluster_centers_, np.inf
    assigned = sparse.kron(sparse.eye_array(len(X)), np.ones((1, k)))
    loads = sparse.kron(weights[None], sparse.eye_array(k))
    limits = sparse.vstack([loads, -loads]), np.repeat([size_max, -size_min], k)
    deadline = time.perf_counter() + _BASELINE_SECONDS
    while time.perf_counter() < deadline:
        costs = weights[:, None] * cdist(X, centers, "sqeuclidean")
        result = linprog(costs.ravel(), *limits, assigned, np.ones(len(X)), method="highs-ipm")
        shares = weights[:, None] * result.x.reshape(costs.shape)
        centers = shares.T @ X / shares.sum(axis=0)[:, None]
        cost = (shares * cdist(X, centers, "sqeuclidean")).sum()
        print(f"  iteration: cost {cost:.7g}", flush=True)
        if cost > (1 - 1e-4) * best_cost:
            return cost
        best_cost = cost
    return best_cost


def load_territories(arguments):
    table = load_points(arguments, "housing_map")
    mean = table[:, 2].sum() / 20
    return (
        table[:, :2],
        {"sample_weight": table[:, 2]},
        {"size_min": 0.95 * mean, "size_max": 1.05 * mean},
    )


def run_territories(arguments):
    X, weights, limits = load_territories(arguments)
    for effort in (0, "auto"):
        report_fit(f"housing_map, effort={effort}", X, 20, weights, effort=effort, **limits)


def run_baseline(arguments):
    (X, weights, limits), start_time = load_territories(arguments), time.perf_counter()
    cost = run_lloyd_with_highs(X, weights["sample_weight"], 20, **limits)
    seconds = time.perf_counter() - start_time
    print(f"{'housing_map, Lloyd with HiGHS':44} cost {cost:<13.7g} {seconds:19.2f} s")


def draw_uneven_points(n_samples):
    """Towns of heavy-tailed sizes and radii, in the plane."""
    rng = np.random.default_rng(0)
    shares, radii = rng.pareto(1.2, 40) + 0.1, rng.lognormal(-4.0, 0.8, 40)
    towns = rng.choice(40, n_samples, p=shares / shares.sum())
    return rng.random((40, 2))[towns] + radii[towns, None] * rng.normal(size=(n_samples, 2))


def run_many_clusters(_):
    for n_samples, k in ((50_000, 100), (10_000, 200), (100_000, 2000), (400, 200), (4000, 2000)):
        X, size = draw_uneven_points(n_samples), n_samples // k
        parameters = {"size_min": size, "size_max": size, "effort": 0}
        report_fit(f"{n_samples:,} points, k={k:,}, effort=0", X, k, **parameters)
        tracemalloc.start()
        time_fit(X, k, time_limit=3, **parameters)
        print(f"{'':44} peak {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB")
        tracemalloc.stop()
    X = draw_uneven_points(50_000)
    report_fit(
        "50,000 points, k=100, time_limit=5", X, 100, size_min=500, size_max=500, time_limit=5
    )


def run_routes(arguments, **parameters):
    X = load_points(arguments, "housing_map")[:, :2]
    X = X[np.random.default_rng(0).choice(len(X), 2000, replace=False)]
    report_fit("2,000 stops, k=50, size_max=42", X, 50, size_max=42, **parameters)


BENCHMARKS = {
    "suite": run_suite,
    "suite-60": lambda arguments: run_suite(arguments, time_limit=60),
    "letter": run_letter,
    "territories": run_territories,
    "baseline": run_baseline,
    "many-clusters": run_many_clusters,
    "routes": run_routes,
    "routes-60": lambda arguments: run_routes(arguments, time_limit=60),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--only", nargs="+", choices=BENCHMARKS, default=list(BENCHMARKS))
    arguments, rng = parser.parse_args(), np.random.default_rng(0)
    X, params = rng.normal(size=(120, 2)), {"cannot_link": np.arange(120) // 2}
    for method in ("prices", "sdp", "batches"):  # keeps compilation out of the timings
        time_fit(X, 4, params, method=method, effort=0.05)
        time_fit(
            X, 4, {"sample_weight": rng.random(120)}, size_max=0.251, method=method, effort=0.05
        )
    for name in arguments.only:
        print(f"# {name}", flush=True)
        BENCHMARKS[name](arguments)


if __name__ == "__main__":
    main()
