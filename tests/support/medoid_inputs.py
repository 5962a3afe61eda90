"""Small k-medoids inputs with their exact costs, and proofs for them that no solver made."""

from dataclasses import dataclass
from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import combinations

import numpy as np
from exact_oracle import Optimum, to_rational
from input_generators import SHAPES, RowInput, draw_row_weights, draw_rows
from scipy import sparse

from skcertclust import CertifiedKMedoids, certify_kmedoids
from skcertclust.certificate.kmedoids.proofs import MedoidBranchProof, MedoidLagrangianProof
from skcertclust.estimators.kmedoids.metrics import Metric, TrainingData

METRICS = ("euclidean", "sqeuclidean", "manhattan", "cosine", "precomputed", "precomputed")
FORMS = ("float64", "float32", "sparse", "held sparse")


def _compute_root(value):
    with localcontext(prec=150):
        return Fraction((Decimal(value.numerator) / Decimal(value.denominator)).sqrt())


def compute_exact_distances(X, metric):
    """Square roots have 150 digits."""
    X, take_roots = to_rational(X), np.frompyfunc(_compute_root, 1, 1)
    if metric == "precomputed":
        return X
    if metric == "cosine":
        X = X / take_roots((X**2).sum(axis=1))[:, None]
    totals = (abs(X[:, None] - X) ** (1 if metric == "manhattan" else 2)).sum(axis=2)
    return take_roots(totals) if metric == "euclidean" else totals / (1 + (metric == "cosine"))


class MedoidCosts:
    """A label is the row of the sample's medoid."""

    def __init__(self, X, metric, n_clusters, weights=None):
        weights = to_rational(np.ones(X.shape[0]) if weights is None else weights)
        self.costs = weights[:, None] * compute_exact_distances(X, metric)
        self.candidates, self.n_clusters = np.flatnonzero(weights > 0), n_clusters

    def compute_cost(self, labels):
        return self.costs[np.arange(len(labels)), labels].sum()

    def find_optimum(self):
        subsets = map(np.array, combinations(self.candidates, self.n_clusters))
        labels = min((s[self.costs[:, s].argmin(axis=1)] for s in subsets), key=self.compute_cost)
        return Optimum(self.compute_cost(labels), labels, False)


def generate_lagrangian_proof(problem, rng):
    """Duals at or between the two least costs of some medoids, which are often tight."""
    draws = (rng.permutation(problem.n_points)[: problem.n_clusters] for _ in range(3))
    medoids = min(draws, key=problem.compute_cost)
    tiles = [tile for _, tile in problem.distances.iter_tiles(medoids)]
    costs = np.sort(np.vstack(tiles), axis=1) * problem.weights[:, None]
    second = costs[:, min(1, len(medoids) - 1)] * rng.choice([1.0, 1.0, 3.0, 1e20])
    return MedoidLagrangianProof(costs[:, 0] + rng.choice([0.0, 0.5, 1.0]) * (second - costs[:, 0]))


def generate_branch_proof(problem, rng, depth=3):
    """Subsets may be empty, repeat points, and overlap those of the enclosing branches."""
    subset = rng.integers(problem.n_points, size=rng.choice([0, 1, 1, 1, 2, 4]))
    generators = generate_lagrangian_proof, lambda *given: generate_branch_proof(*given, depth - 1)
    proofs = (generators[int(rng.integers(2)) * (depth > 1)](problem, rng) for _ in range(2))
    return MedoidBranchProof(subset, *proofs)


def _draw_matrix(shape, size, rng):
    """Asymmetric, with ties, zeros, a non-zero diagonal, or entries that mean "unreachable"."""
    matrix = rng.random((size, size))
    matrix = [
        matrix,
        np.rint(3.0 * matrix),
        np.rint(3.0 * matrix) + 1e-15 * rng.random((size, size)),
        matrix * 10.0 ** rng.choice([-30, -8, 0, 0, 8, 30], (size, size)),
        np.where(rng.random((size, size)) < 0.4, 1e30, np.rint(100.0 * matrix)),
    ][SHAPES.index(shape) % 5]
    return matrix * (1.0 - np.eye(size) * rng.integers(2))


@dataclass(repr=False)
class KMedoidsInput(RowInput):
    centers = None

    def __post_init__(self):
        rng = np.random.default_rng(self.seed)
        self.metric = str(rng.choice(METRICS))
        self.weights = draw_row_weights(self.weighting, self.size, rng)
        self.k = min(
            self.n_clusters, self.size if self.weights is None else np.count_nonzero(self.weights)
        )
        if self.metric == "precomputed":
            X = _draw_matrix(self.shape, self.size, rng)
        else:
            X = draw_rows(self.shape, self.size, self.k, rng) + self.offset
        max_exponent = 35 if self.form == "float32" else 70
        X *= 10.0 ** min(self.scale // 3, max_exponent - np.ceil(np.log10(max(abs(X).max(), 1.0))))
        X = X.astype(np.float32) if self.form == "float32" else X
        if self.metric == "cosine":
            X[~X.any(axis=1), 0] = 1.0
        self._samples, self.X = X, self._to_input_form(X)
        self.partition_costs = MedoidCosts(X, self.metric, self.k, self.weights)

    def _to_input_form(self, X):
        return sparse.csr_array(X) if "sparse" in self.form and self.metric != "precomputed" else X

    def is_out_of_range(self):
        """Whether the package may refuse the input, for an optimum beyond its stated range."""
        weights = to_rational(np.ones(self.size) if self.weights is None else self.weights)
        power = 2 if self.metric == "sqeuclidean" else 1
        unit = weights.max() * abs(to_rational(self._samples)).max() ** power
        return self.partition_costs.find_optimum().cost < max(unit / 10**115, Fraction(1, 10**295))

    def build_problem(self):
        return TrainingData(self.X, self.weights, self.k, Metric(self.metric, None, None)).original

    def fit(self, method=None, **options):
        model = CertifiedKMedoids(self.k, metric=self.metric, **options)
        return model.fit(self.X, sample_weight=self.weights).certificate_

    def build_certificate(self, rng, method=None, **options):
        medoids = rng.permutation(self.partition_costs.candidates)[: self.k]
        options |= {"metric": self.metric, "sample_weight": self.weights}
        return certify_kmedoids(self.X, medoids, **options)

    def generate_proof(self, original, rng):
        generate = generate_branch_proof if rng.random() < 0.5 else generate_lagrangian_proof
        return generate(original.problem, rng)

    def change_samples(self, rng):
        """Another input, in which one row is replaced or rounded differently, and its costs."""
        X, (i, j) = self._samples.copy(), rng.integers(self.size, size=2)
        X[i] = X[j] if rng.random() < 0.5 else X[i] * (1.0 - 10.0 ** -rng.integers(1, 16))
        if self.metric == "cosine" and not X[i].any():
            X[i] = X[j]
        return (
            self._to_input_form(X),
            self.weights,
            MedoidCosts(X, self.metric, self.k, self.weights),
        )
