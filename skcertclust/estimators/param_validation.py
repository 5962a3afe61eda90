"""The constraints on the parameters of all entry points, and their validation."""

import math
from collections.abc import Callable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ..problems.correlation.modularity import MAX_RESOLUTION, MIN_RESOLUTION, is_valid_resolution
from ..solvers.budget import Budget
from ..solvers.correlation.methods import METHOD_NAMES as CORRELATION_METHODS
from ..solvers.kmeans.methods import METHOD_NAMES as KMEANS_METHODS
from ..solvers.method import SolverOptions


class InvalidParameterError(ValueError, TypeError):
    """Like scikit-learn's error of this name, it is caught as either of its bases."""


class Constraint(NamedTuple):
    """A value is valid if it is one of ``options``, or else passes ``is_valid``."""

    description: str
    is_valid: Callable[[Any], bool] = lambda _: False
    options: tuple[str | None, ...] = ()


def is_count(value: Any, minimum: int = 1) -> bool:
    return isinstance(value, Integral) and int(value) >= minimum


def _is_in_range(value: Any, minimum: float = 0.0, maximum: float = math.inf) -> bool:
    return isinstance(value, Real) and minimum <= float(value) <= maximum


def _is_finite(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _is_size_limit(value: Any) -> bool:
    if isinstance(value, Integral):
        return is_count(value, 0) and not isinstance(value, bool)
    return _is_in_range(value)


def _is_init(value: Any) -> bool:
    return callable(value) or isinstance(value, list | tuple) or bool(getattr(value, "shape", ()))


def _is_seed(value: Any) -> bool:
    return isinstance(value, np.random.RandomState) or (is_count(value, 0) and value < 2**32)


def _are_distinct_counts(values: Any) -> bool:
    return (
        isinstance(values, list)
        and all(map(is_count, values))
        and 0 < len(set(values)) == len(values)
    )


_AFFINITIES = ("rbf", "cosine", "nearest_neighbors", "precomputed")
_SIZE_LIMIT = Constraint(
    "None or a number, at least 0, where a float up to 1 is a fraction of the total",
    _is_size_limit,
    (None,),
)
_POSITIVE_INT = Constraint("an int in the range [1, inf)", is_count)
_BOOL = Constraint("a bool", lambda x: isinstance(x, bool | np.bool_))

_SOLVER_CONSTRAINTS = {
    "warm_start": _BOOL,
    "store_proof": _BOOL,
    "gap_tol": Constraint("a float in the range [0, 1]", lambda x: _is_in_range(x, 0.0, 1.0)),
    "effort": Constraint("'auto' or a float in the range [0, inf]", _is_in_range, ("auto",)),
    "time_limit": Constraint("None or a number of seconds, at least 0", _is_in_range, (None,)),
    "n_jobs": Constraint(
        "None or an int other than 0", lambda x: isinstance(x, Integral) and x != 0, (None,)
    ),
    "verbose": Constraint(
        "a bool or an int, at least 0", lambda x: is_count(x, 0) or isinstance(x, np.bool_)
    ),
    "random_state": Constraint("None, a RandomState or an int in [0, 2**32)", _is_seed, (None,)),
}
KMEANS_CONSTRAINTS = _SOLVER_CONSTRAINTS | {
    "method": Constraint(f"one of {list(KMEANS_METHODS)}", options=tuple(KMEANS_METHODS)),
    "n_clusters": _POSITIVE_INT,
    "size_min": _SIZE_LIMIT,
    "size_max": _SIZE_LIMIT,
    "init": Constraint(
        "'k-means++', 'random', a callable or an array-like", _is_init, ("k-means++", "random")
    ),
    "n_init": Constraint("'auto' or an int, at least 1", is_count, ("auto",)),
    "max_iter": _POSITIVE_INT,
    "tol": Constraint("a float in the range [0, inf)", lambda x: _is_finite(x) and x >= 0),
    "copy_x": _BOOL,
    "algorithm": Constraint("'lloyd' or 'elkan'", options=("lloyd", "elkan")),
}
PATH_CONSTRAINTS = KMEANS_CONSTRAINTS | {
    "n_clusters": Constraint(
        "a sequence of distinct ints, each at least 1, such as range(1, 11)", _are_distinct_counts
    ),
    "n_resamples": Constraint("an int, at least 0", lambda x: is_count(x, 0)),
}
KMEDOIDS_CONSTRAINTS = _SOLVER_CONSTRAINTS | {
    "n_clusters": _POSITIVE_INT,
    "metric": Constraint(
        "'precomputed', a callable, or a metric of sklearn.metrics.pairwise_distances",
        lambda x: callable(x) or isinstance(x, str),
    ),
    "metric_params": Constraint("None or a dict", lambda x: isinstance(x, Mapping), (None,)),
}
CORRELATION_CONSTRAINTS = _SOLVER_CONSTRAINTS | {
    "method": Constraint(f"one of {list(CORRELATION_METHODS)}", options=tuple(CORRELATION_METHODS)),
    "affinity": Constraint(f"a callable or one of {list(_AFFINITIES)}", callable, _AFFINITIES),
    "gamma": Constraint(
        "'auto' or a positive number", lambda x: _is_finite(x) and x > 0, ("auto",)
    ),
    "n_neighbors": _POSITIVE_INT,
    "threshold": Constraint(
        "'auto', 'mean', 'modularity', 'directed-modularity' or a finite number",
        _is_finite,
        ("auto", "mean", "modularity", "directed-modularity"),
    ),
    "resolution": Constraint(
        f"0 or a float in the range [{MIN_RESOLUTION:g}, {MAX_RESOLUTION:g}]",
        lambda x: _is_finite(x) and is_valid_resolution(float(x)),
    ),
    "absent": Constraint("'auto', 'unknown' or a finite number", _is_finite, ("auto", "unknown")),
}


def validate_parameters(
    owner: str, constraints: Mapping[str, Constraint], params: Mapping[str, Any]
) -> tuple[SolverOptions, np.random.Generator]:
    """Check each of ``params`` that has a constraint, and start the budget's clock."""
    for name, value in params.items():
        if (constraint := constraints.get(name)) is None:
            continue
        is_option = isinstance(value, str | None) and value in constraint.options
        if not (is_option or constraint.is_valid(value)):
            raise InvalidParameterError(
                f"The {name!r} parameter of {owner} must be {constraint.description}. "
                f"Got {value!r} instead."
            )
    budget = Budget(params["effort"], params["time_limit"])
    options = SolverOptions(
        params.get("method", "auto"),
        float(params["gap_tol"]),
        params["n_jobs"],
        int(params["verbose"]),
        budget,
        bool(params.get("store_proof", True)),
    )
    return options, np.random.default_rng(check_random_state(params["random_state"]).randint(2**31))
