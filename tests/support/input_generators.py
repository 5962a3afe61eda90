"""Small, numerically difficult inputs, each with its exact costs."""

import math
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from fractions import Fraction
from itertools import combinations
from unittest import mock

import exact_oracle
import numpy as np
from scipy import sparse

from skcertclust import (
    CertifiedKMeans,
    SDPCorrelationClustering,
    certify_correlation,
    certify_kmeans,
)
from skcertclust.certificate.kmeans.constrained_spec import ConstrainedKMeansSpec
from skcertclust.certificate.kmeans.spec import KMeansSpec
from skcertclust.estimators.correlation.input import build_problem
from skcertclust.estimators.kmeans.size_parameters import parse_size_parameters
from skcertclust.estimators.links import parse_links
from skcertclust.problems import distances
from skcertclust.problems.correlation import group_relaxation
from skcertclust.solvers.correlation import group_matching

SHAPES = ("normal", "blobs", "lattice", "near ties", "one-hot", "powers", "outlier", "far groups")
SHAPES += ("specks", "money")
OFFSETS = (0.0, 1e3, 1e9, -1e15)
ROW_WEIGHTS = ("none", "integers", "reals", "zeros", "extreme", "huge", "tiny")
ROW_FORMS = ("float64", "float32", "sparse", "held sparse", "int64")
SIZE_LIMITS = ("balanced", "minimum", "maximum", "both")
INTEGER_OFFSETS = (0, 2**53, 2**60, -(2**62))

SIGNS = ("signs", "integers", "tenths", "reals", "near ties", "planted", "heavy", "extreme")
AFFINITIES = ("rbf", "cosine", "nearest_neighbors")
SIGNS += ("wide", "edges", *AFFINITIES)
THRESHOLDS = (0.0, 0.5, 0.1, -0.3)
PAIR_FORMS = ("dense", "float32", "triangle", "sparse", "unknown", "absent")
PAIR_FORMS += ("int64", "held sparse")
CONSTRAINTS = ("none", "must", "cannot", "pairs", "both", "sources")


def draw_rows(shape, size, n_clusters, rng):
    n_features = int(rng.choice([1, 2, 2, 3, 5, 9]))
    X = rng.normal(size=(size, n_features))
    grid = rng.integers(0, 3, size=(size, min(n_features, 3))).astype(float)
    groups = rng.normal(size=(n_clusters, n_features))[rng.integers(n_clusters, size=size)]
    separation = 10.0 ** rng.choice([3, 6, 9, 12, 20, 60])
    return {
        "normal": X,
        "blobs": X + 10.0 * groups,
        "lattice": grid,
        "near ties": grid + 10.0 ** -rng.integers(6, 17) * X[:, :3],
        "one-hot": np.eye(size)[rng.integers(size, size=size)],
        "powers": 4.0 ** rng.permutation(size)[:, None],
        "outlier": X
        * np.where(np.arange(size) < rng.integers(1, 3), 1.0, 1.0 / separation)[:, None],
        "far groups": groups + X / separation,
        "specks": X * 10.0 ** rng.choice([0, 0, -130, -160, -320], size=(size, 1)),
        "money": np.round(np.exp(3.0 * X), 2) * 1e-6,
    }[shape]


def draw_row_weights(kind, size, rng):
    reals = rng.uniform(0.1, 3.0, size)
    return {
        "none": None,
        "integers": rng.integers(1, 5, size).astype(float),
        "reals": reals,
        "zeros": reals * ((rng.random(size) < 0.6) | (np.arange(size) == 0)),
        "extreme": reals * 10.0 ** rng.choice([-100, -59, -30, -12, -6, 0, 0, 0], size),
        "huge": reals * 1e150,
        "tiny": reals * 1e-150,
    }[kind]


def to_large_integers(X, rng):
    """X rounded to integers of up to 15 digits, plus an offset for each column or entry."""
    values = np.rint(X / (np.abs(X).max() or 1.0) * 10.0 ** rng.choice([1, 3, 6, 15]))
    offset_shape = X.shape if rng.random() < 0.3 else X.shape[1]
    return values.astype(np.int64) + rng.choice(INTEGER_OFFSETS, offset_shape)


def to_wide_sparse(X):
    """X with enough zero columns to stay sparse inside the package, and with int64 indices."""
    entries, stride = sparse.coo_array(X), distances._SMALL_ENTRIES // X.size + 1
    coordinates = entries.row.astype(np.int64), entries.col.astype(np.int64) * stride
    return sparse.csr_array((entries.data, coordinates), shape=(len(X), X.shape[1] * stride))


@contextmanager
def relax_all_groups(max_pairs_per_sample=0):
    """Lower the limits up to which cannot-link groups are expanded into pairs."""
    limits = {"MAX_EXPANDED_PAIRS": 0, "_MAX_PAIRS_PER_SAMPLE": max_pairs_per_sample}
    with (
        mock.patch.multiple(group_relaxation, **limits),
        mock.patch.multiple(group_matching, MAX_EXPANDED_PAIRS=-1, _MIN_BIPARTITE_SIZE=2),
    ):
        yield


def patch_size_limits(form):
    """For "held sparse", lower the limits up to which the package makes sparse data dense."""
    if form != "held sparse":
        return nullcontext()
    return mock.patch.multiple(distances, _SMALL_ENTRIES=0, _SPARSE_DENSITY=2.0)


@dataclass(repr=False)
class RowInput:
    """The parameters from which the fuzzer generates rows to cluster."""

    shape: str
    size: int
    n_clusters: int
    scale: int
    offset: float
    weighting: str
    form: str
    seed: int


@dataclass(repr=False)
class KMeansInput(RowInput):
    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.k = min(self.n_clusters, self.size)
        X = draw_rows(self.shape, self.size, self.k, rng) + self.offset
        X = self._draw_weights_and_limits(X, rng)
        # Costs that float64 cannot report are not valid input.
        max_exponent = 35 if self.form == "float32" else 75 if self.weighting == "huge" else 150
        X *= 10.0 ** min(self.scale, max_exponent - np.ceil(np.log10(max(np.abs(X).max(), 1.0))))
        if self.form == "float32":
            X = X.astype(np.float32)
        if self.form == "int64":
            X = to_large_integers(X, rng)
        self.X, self._samples, self.centers = self._to_input_form(X), X, None
        self.partition_costs = self._enumerate_costs(X, self.weights)

    def _draw_weights_and_limits(self, X, rng):
        self.weights = draw_row_weights(self.weighting, self.size, rng)
        self.limits, self._size_options = None, {}
        return X

    def _enumerate_costs(self, X, weights):
        return exact_oracle.enumerate_kmeans_costs(X, self.k, weights, limits=self.limits)

    def _to_input_form(self, X):
        if self.form == "wide sparse":
            return to_wide_sparse(X)
        return sparse.csr_array(X) if "sparse" in self.form else X

    def perturb_samples(self, rng):
        """The samples and weights changed by rounding errors, and their exact costs."""
        noise = rng.choice([2e-16, 1e-14, 1e-12])
        X = self._samples * (1.0 + noise * rng.normal(size=self._samples.shape))
        weights = self.weights
        if weights is not None:
            weights = weights * (1.0 + noise * rng.normal(size=self.size))
        return self._to_input_form(X), weights, self._enumerate_costs(X, weights)

    def compute_center_cost(self):
        return exact_oracle.compute_center_cost(self._samples, self.centers, self.weights)

    def _draw_centers(self, rng):
        """Random samples, or the optimal clusters' means moved away from each other."""
        X, labels = self._samples.astype(float), self.partition_costs.find_optimum().labels
        centers = X[rng.integers(self.size, size=self.k)]
        if rng.random() < 0.75:
            weights = np.ones(self.size) if self.weights is None else self.weights
            for label in np.unique(labels[weights > 0.0]):
                fractions = weights * (labels == label)
                centers[label] = fractions / fractions.sum() @ X
            centers += rng.choice([0.0, 1e-6, 1e-3, 0.3]) * (centers - centers.mean(axis=0))
        return centers

    def build_problem(self):
        return KMeansSpec(self.k, None).build_problem(self.X, self.weights)

    def fit(self, **options):
        model = CertifiedKMeans(self.k, **options, **self._size_options)
        return model.fit(self.X, sample_weight=self.weights).certificate_

    def build_certificate(self, rng, **options):
        options |= {"sample_weight": self.weights, **self._size_options}
        if rng.random() < 0.5 and self.form != "wide sparse":
            self.centers = self._draw_centers(rng)
            return certify_kmeans(self.X, centers=self._to_input_form(self.centers), **options)
        return certify_kmeans(self.X, rng.permutation(self.size) % self.k, **options)


class SizeLimitedKMeansInput(KMeansInput):
    """``weighting`` is one of SIZE_LIMITS. Half of these inputs have duplicate rows."""

    def _draw_weights_and_limits(self, X, rng):
        low, high = self.size // self.k, -(-self.size // self.k)
        if self.weighting != "balanced":
            low, high = int(rng.integers(1, low + 1)), int(rng.integers(high, self.size + 1))
        self._size_options = {
            "size_min": None if self.weighting == "maximum" else low,
            "size_max": None if self.weighting == "minimum" else high,
        }
        self.weights = None
        self.limits = (
            self._size_options["size_min"] or 1,
            self._size_options["size_max"] or self.size,
        )
        return X[rng.integers(self.size, size=self.size)] if rng.random() < 0.5 else X

    def build_problem(self):
        spec = ConstrainedKMeansSpec(self.k, None, size_min=self.limits[0], size_max=self.limits[1])
        return spec.build_problem(self.X, None)


class ConstrainedKMeansInput(KMeansInput):
    """Links and limits on weight, in any combination, which some planted labels satisfy."""

    def _draw_weights_and_limits(self, X, rng):
        self.weights = draw_row_weights(self.weighting, self.size, rng)
        weights = np.ones(self.size) if self.weights is None else self.weights
        kept = np.flatnonzero(weights > 1e-50 * weights.max())  # the others cannot be linked
        self.k = min(self.k, len(kept))
        self._planted = rng.integers(self.k, size=self.size)
        self._planted[kept] = rng.permutation(len(kept)) % self.k
        labels = np.where(np.isin(np.arange(self.size), kept), self._planted, np.nan)
        self._pairs, self._links = ([], []), {"must_link": (), "cannot_link": ()}
        for kind in rng.choice(CONSTRAINTS, 2):
            arguments, *pairs = draw_constraints(kind, labels, rng)
            self._pairs = [old + new for old, new in zip(self._pairs, pairs)]
            self._links |= {name: (*self._links[name], v) for name, v in arguments.items()}
        self.limits, self._size_options = None, {}
        if rng.random() < 0.6:
            sizes = np.bincount(self._planted, weights)
            low, high = np.array([sizes.min(), sizes.max()]) * rng.choice([[1, 1], [0.7, 1.3]])
            options = {"size_min": low, "size_max": high}
            options.pop(rng.choice(["size_min", "size_max", "", ""]), None)
            total = math.fsum(weights)
            self._size_options = {"size_min": None, "size_max": None} | {
                name: value if value > 1 else min(value / total, 1.0)
                for name, value in options.items()
            }
        return X[rng.integers(self.size, size=self.size)] if rng.random() < 0.3 else X

    def _build_spec(self):
        weights = np.ones(self.size) if self.weights is None else self.weights
        limits = map(self._size_options.get, ("size_min", "size_max"))
        fields = parse_size_parameters(*limits, weights, self.k)
        fields |= parse_links(self.size, None, **self._links)
        return ConstrainedKMeansSpec(self.k, None, **fields)

    def _enumerate_costs(self, X, weights):
        """A size may pass a limit by the tolerance of the check of labels: 4 roundoff bounds."""
        limits = self._build_spec().size_limits
        if limits is not None:
            margin = Fraction(4 * (self.size + 8), 2**53)
            limits = Fraction(limits[0]) * (1 - margin), Fraction(limits[1]) * (1 + margin)
        return exact_oracle.enumerate_kmeans_costs(X, self.k, weights, *self._pairs, limits)

    def build_problem(self):
        return self._build_spec().build_problem(self.X, self.weights)

    def fit(self, **options):
        model = CertifiedKMeans(self.k, **options, **self._size_options)
        return model.fit(self.X, sample_weight=self.weights, **self._links).certificate_

    def build_certificate(self, rng, **options):
        options |= {"sample_weight": self.weights, **self._size_options, **self._links}
        if rng.random() < 0.5 and self.form != "wide sparse":
            centers = self._to_input_form(self._draw_centers(rng))
            return certify_kmeans(self.X, centers=centers, **options)
        return certify_kmeans(self.X, self._planted, **options)


def draw_similarities(signs, size, rng):
    def draw_entries(values):
        return rng.choice(values, size=(size, size))

    reals, planted = rng.normal(size=(size, size)), rng.integers(3, size=size)
    upper = {
        "signs": draw_entries([-1.0, 1.0]),
        "integers": draw_entries(np.arange(-4.0, 5.0)),
        "tenths": draw_entries(np.arange(-9, 10) / 10),
        "reals": reals,
        "near ties": draw_entries([-1.0, 1.0]) + 10.0 ** -rng.integers(6, 17) * reals,
        "planted": np.where(planted[:, None] == planted, 1.0, -1.0) + 0.6 * reals,
        "heavy": reals * draw_entries([1.0, 1.0, 1.0, 1e6, 1e-9, 1e15]),
        "extreme": reals * draw_entries([1.0, 1e-150, 1e150, 1e-171, 1e-173]),
        "edges": draw_entries([0.0, 1.0]),
        "wide": reals * np.where(planted, 1.0, 10.0 ** (12 + 3 * planted.sum() % 10))[:, None],
    }[signs]
    return np.triu(upper, 1)


def draw_constraints(kind, labels, rng):
    """Arguments for fit, and the must-link and cannot-link pairs, all satisfied by labels."""
    size, arguments, must_link, cannot_link = len(labels), {}, [], []
    pairs = list(combinations(range(size), 2))
    if kind in ("must", "both"):
        ids = np.where(rng.random(size) < 0.6, labels, np.nan)
        arguments["must_link"], must_link = ids, [(i, j) for i, j in pairs if ids[i] == ids[j]]
    if kind == "cannot":
        ids = np.full(size, np.nan)
        ids[np.unique(labels, return_index=True)[1]] = 0.0
        ids += 0.0 * labels  # a label of NaN is in no constraint
        arguments["cannot_link"], cannot_link = ids, [(i, j) for i, j in pairs if ids[i] == ids[j]]
    if kind == "sources":  # the i-th sample of each cluster is from source i, or from none
        ids = np.tril(labels[:, None] == labels).sum(axis=1) + 0.0 * labels
        ids[rng.random(size) < rng.choice([0.0, 0.3])] = np.nan
        arguments["cannot_link"], cannot_link = ids, [(i, j) for i, j in pairs if ids[i] == ids[j]]
        if rng.random() < 0.4 and (joined := [p for p in pairs if np.equal(*labels[[*p]])]):
            must_link = [joined[rng.integers(len(joined))]]
            arguments["must_link"] = np.where(np.isin(np.arange(size), must_link), 0.0, np.nan)
    if kind in ("pairs", "both"):
        is_apart = np.triu((abs(labels[:, None] - labels) > 0) & (rng.random((size, size)) < 0.4))
        arguments["cannot_link"] = sparse.csr_array(is_apart)
        cannot_link = np.argwhere(is_apart).tolist()
    return arguments, must_link, cannot_link


@dataclass(repr=False)
class CorrelationInput:
    signs: str
    size: int
    scale: int
    threshold: float
    form: str
    constraints: str
    seed: int

    weights = None
    centers = None

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self._labels, duplicates = rng.integers(3, size=self.size), []
        if self.signs == "nearest_neighbors":
            weights, duplicates = self._draw_neighbors(rng)
        self.links, must_link, cannot_link = draw_constraints(self.constraints, self._labels, rng)
        if self.signs != "nearest_neighbors":
            draw = self._draw_features if self.signs in AFFINITIES else self._draw_matrix
            weights = draw(rng)
        self.exact_problem = weights, must_link + duplicates, cannot_link
        self.partition_costs = exact_oracle.enumerate_correlation_costs(*self.exact_problem)

    def _set_features(self, X):
        self.X = sparse.csr_array(X) if "sparse" in self.form else X
        self.parameters = {"threshold": self.threshold, "absent": 0.0, "affinity": self.signs}

    def _draw_neighbors(self, rng):
        """The weights, and the pairs of equal rows. Distances on a grid are exact, with ties."""
        X = rng.integers(rng.integers(2, 6), size=(self.size, 2))
        X = X + rng.choice(INTEGER_OFFSETS, 2) if self.form == "int64" else X * 2.0**self.scale
        first_occurrences = (X[:, None] == X).all(axis=2).argmax(axis=1)
        self._labels, distinct = self._labels[first_occurrences], np.unique(first_occurrences)
        self._set_features(X)
        # The estimator uses at most a quarter of the distinct rows as neighbors.
        self.parameters["n_neighbors"] = min(max(len(distinct) // 4, 1), len(distinct) - 1)
        graph = exact_oracle.compute_neighbor_graph(X[distinct], self.parameters["n_neighbors"])
        weights = exact_oracle.to_rational(np.zeros((self.size, self.size)))
        weights[np.ix_(distinct, distinct)] = graph - Fraction(self.threshold)
        return weights, [(int(i), j) for j, i in enumerate(first_occurrences) if i != j]

    def _draw_features(self, rng):
        X = draw_rows(rng.choice(SHAPES), self.size, 3, rng) * 10.0**self.scale
        if self.form == "int64":
            X = to_large_integers(X, rng)
        self._set_features(X)
        if self.signs == "cosine":
            return exact_oracle.compute_cosine(X) - Fraction(self.threshold)
        self.parameters["gamma"] = 10.0 ** (rng.uniform(-1.0, 1.0) - 2 * self.scale)
        return exact_oracle.compute_rbf(X, self.parameters["gamma"]) - Fraction(self.threshold)

    def _draw_matrix(self, rng):
        upper, scale_factor = draw_similarities(self.signs, self.size, rng), 10.0**self.scale
        if self.form == "float32":
            scale_factor = 10.0 ** np.clip(self.scale, -45, 15)
            upper = (upper * scale_factor).clip(-1e38, 1e38).astype(np.float32)
        elif self.form == "int64":
            scale_factor, upper = 1.0, np.rint(3.0 * upper.clip(-1e15, 1e15)).astype(np.int64)
            large = rng.choice([2**53 + 3, 2**60 + 129, 2**63 - 1], upper.shape)
            is_large = rng.random(upper.shape) < rng.choice([0.2, 1.0])
            upper = np.where(is_large, np.sign(upper) * large, upper)
        else:
            upper = upper * scale_factor
        if self.form in ("sparse", "held sparse", "unknown", "absent"):
            upper *= rng.random(upper.shape) < 0.7
        threshold = self.threshold * scale_factor
        absent = {"unknown": threshold, "absent": scale_factor * rng.choice([-1.0, 0.3, 0.7])}
        absent, symmetric = absent.get(self.form, 0.0), upper + upper.T
        self.X = {
            "dense": symmetric,
            "float32": symmetric,
            "int64": symmetric,
            "triangle": upper,
        }.get(self.form, sparse.csr_array(upper))
        self.parameters = {"threshold": threshold, "absent": absent, "affinity": "precomputed"}
        if self.form == "unknown":
            self.parameters["absent"] = "unknown"
        similarities = np.where(
            symmetric == 0, Fraction(absent), exact_oracle.to_rational(symmetric)
        )
        return similarities - Fraction(threshold)

    def build_problem(self):
        links = {"must_link": None, "cannot_link": None, **self.links}
        return build_problem(
            self.X, **self.parameters, links=parse_links(self.size, None, **links)
        )[1]

    def fit(self, **options):
        model = SDPCorrelationClustering(**self.parameters, **options)
        if model.n_neighbors == 0:  # all rows are equal
            model.n_neighbors = 1
        return model.fit(self.X, **self.links).certificate_

    def build_certificate(self, rng, **options):
        parameters = dict(self.parameters)
        if parameters.pop("affinity") != "precomputed":
            return self.fit(**options)
        return certify_correlation(self.X, self._labels, **parameters, **self.links, **options)


GRAPH_WEIGHTS = tuple(signs for signs in SIGNS if signs not in ("rbf", "cosine"))
RESOLUTIONS = (1.0, 0.5, 2.0, 0.7, 1.3, 0.0, 1e-9, 1e9)


class ModularityInput(CorrelationInput):
    """A graph with the magnitudes of ``signs`` as weights. ``threshold`` is the resolution."""

    def _set_graph(self, adjacency):
        self.adjacency = adjacency
        self.parameters |= {"threshold": "modularity", "resolution": self.threshold, "absent": 0.0}
        return self.compute_weights(adjacency)

    def compute_weights(self, adjacency):
        return exact_oracle.compute_modularity_weights(adjacency, self.threshold)

    def compute_modularity(self, labels):
        return exact_oracle.compute_modularity(self.adjacency, self.threshold, labels)

    def _draw_neighbors(self, rng):
        weights, duplicates = super()._draw_neighbors(rng)
        is_first = ~np.isin(np.arange(self.size), [j for _, j in duplicates])
        adjacency = (weights + Fraction(self.threshold)) * np.outer(is_first, is_first)
        return self._set_graph(adjacency), duplicates

    def _draw_matrix(self, rng):
        weights = np.abs(draw_similarities(self.signs, self.size + 1, rng))[:-1, 1:]
        is_edge = rng.random(weights.shape) < rng.choice([0.4, 0.7, 1.0])
        np.fill_diagonal(is_edge, rng.random(self.size) < rng.choice([0.0, 0.4]))
        upper = weights * is_edge
        if self.form == "int64":
            upper = np.rint(3.0 * upper.clip(0, 1e15)).astype(np.int64)
            upper[(upper > 0) & (rng.random(upper.shape) < rng.choice([0.0, 0.3, 1.0]))] = (
                2**60 + 129
            )
        elif self.form == "float32":
            upper = upper.clip(0, 1e38).astype(np.float32)
        else:
            upper = upper * 10.0 ** min(self.scale, 140)
        symmetric = upper + np.triu(upper, 1).T
        dense_forms = dict.fromkeys(("dense", "float32", "int64"), symmetric) | {"triangle": upper}
        self.X = dense_forms.get(self.form, sparse.csr_array(upper))
        self.parameters = {"affinity": "precomputed"}
        return self._set_graph(exact_oracle.to_rational(symmetric))


class DirectedModularityInput(ModularityInput):
    """Arcs in both directions, with weights in the range that directed modularity takes."""

    def _draw_neighbors(self, rng):
        self.signs = "reals"
        return None, []

    def _draw_matrix(self, rng):
        forward, backward = (
            np.abs(draw_similarities(self.signs, self.size + 1, rng))[:-1, 1:] for _ in range(2)
        )
        arcs = (forward + np.triu(backward, 1).T) * (
            rng.random(forward.shape) < rng.choice([0.3, 0.6, 1.0])
        )
        arcs = np.where(arcs > 1e-25 * arcs.max(), arcs / (arcs.max() or 1.0), 0.0)
        if self.form == "int64":
            arcs = np.rint(arcs * rng.choice([3.0, 1e15])).astype(np.int64)
        elif self.form == "float32":
            arcs = arcs.astype(np.float32)
        else:
            arcs = arcs * 10.0**self.scale
        self.X = sparse.csr_array(arcs) if "sparse" in self.form else arcs
        self.parameters = {
            "affinity": "precomputed",
            "threshold": "directed-modularity",
            "resolution": self.threshold,
            "absent": 0.0,
        }
        self.adjacency = exact_oracle.to_rational(arcs)
        return self.compute_weights(self.adjacency)

    def compute_weights(self, adjacency):
        terms = exact_oracle.compute_directed_terms(adjacency, self.threshold)
        return terms + terms.T

    def compute_modularity(self, labels):
        terms = exact_oracle.compute_directed_terms(self.adjacency, self.threshold)
        return terms[labels[:, None] == labels].sum() / (self.adjacency.sum() or 1)
