"""Data that differs from a fuzzer input, with its exact costs."""

from fractions import Fraction
from typing import Any, NamedTuple

import exact_oracle
import numpy as np
from input_generators import DirectedModularityInput, KMeansInput, ModularityInput
from medoid_inputs import KMedoidsInput
from scipy import sparse


class ChangedData(NamedTuple):
    X: Any
    weights: np.ndarray | None
    costs: exact_oracle.PartitionCosts
    rounding_cost: Fraction = Fraction(0)  # what `verify` may overlook if the certified cost is 0


def _bound_rounding_cost(data, X, weights):
    """The cost of a relative error of 1e-11 in each entry of the rows that have a duplicate."""
    rows = exact_oracle.to_rational(X)
    is_duplicate = (exact_oracle.compute_squared_distances(data._samples) == 0).sum(axis=1) > 1
    is_near = (abs(rows[:, None] - rows) <= abs(rows) / 10**11).all(axis=2).sum(axis=1) > 1
    factors = exact_oracle.to_rational(np.ones(data.size) if weights is None else weights)
    return factors @ ((rows**2).sum(axis=1) * (is_duplicate | is_near)) / 10**22


def _change_samples(data, rng):
    X, weights = data._samples.copy(), None if data.weights is None else data.weights.copy()
    i, j = rng.integers(data.size, size=2)
    match rng.integers(5):
        case 0:
            X[[i, j]] = X[[j, i]]
        case 1:
            X[i] = X[j]
        case 2:
            X = np.ascontiguousarray(X[:, ::-1])
        case 3 if weights is not None:
            weights[i] = weights[j] * 3.0
        case _:  # a change that is small only beside the largest row
            X[i] += (np.abs(X).max() * 10.0 ** -rng.integers(1, 20)).astype(X.dtype)
    return X, weights


def _iter_kmeans_changes(data, rng):
    X, weights, costs = data.perturb_samples(rng)
    dense = X[:, np.unique(X.indices)].toarray() if sparse.issparse(X) else X
    yield "rounded data", ChangedData(X, weights, costs, _bound_rounding_cost(data, dense, weights))
    X, weights = _change_samples(data, rng)
    costs, rounding_cost = data._enumerate_costs(X, weights), _bound_rounding_cost(data, X, weights)
    yield "changed data", ChangedData(data._to_input_form(X), weights, costs, rounding_cost)


def _change_similarities(data, rng):
    """Exchange two samples, and in a matrix also give one stored pair the value of another."""
    weights, order = data.exact_problem[0], np.arange(data.size)
    pair = rng.integers(data.size, size=2)
    order[pair] = pair[::-1]
    if data.parameters["affinity"] != "precomputed":
        return data.X[order], weights[np.ix_(order, order)]
    S, weights = data.X.toarray() if sparse.issparse(data.X) else data.X.copy(), weights.copy()
    is_directed = isinstance(data, DirectedModularityInput)
    if len(stored := np.argwhere(np.triu(S, 1))) and not is_directed and rng.random() < 0.5:
        (i, j), source = map(tuple, rng.choice(stored, 2))
        S[i, j], S[j, i], order = S[source], S[source] * (S[j, i] != 0), np.arange(data.size)
        weights[i, j] = weights[j, i] = weights[source]
        if isinstance(data, ModularityInput):
            adjacency = data.adjacency.copy()
            adjacency[i, j] = adjacency[j, i] = adjacency[source]
            weights = data.compute_weights(adjacency)
    S, weights = S[np.ix_(order, order)], weights[np.ix_(order, order)]
    return sparse.csr_array(S) if sparse.issparse(data.X) else S, weights


def iter_changes(data, rng):
    """Yield a name and a `ChangedData`. A neighbor graph's ties depend on the order of the rows."""
    if isinstance(data, KMeansInput):
        yield from _iter_kmeans_changes(data, rng)
    elif isinstance(data, KMedoidsInput):
        yield "changed data", ChangedData(*data.change_samples(rng))
    elif data.signs != "nearest_neighbors":
        X, weights = _change_similarities(data, rng)
        costs = exact_oracle.enumerate_correlation_costs(weights, *data.exact_problem[1:])
        yield "changed data", ChangedData(X, None, costs)
