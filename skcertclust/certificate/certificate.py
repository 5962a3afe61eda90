"""The certificate: a clustering, a bound, and the proof that connects them."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from operator import methodcaller
from typing import Any, Self

import numpy as np

from .._utils.threads import manage_threads
from .._utils.typing import Array
from ..problems.base import OriginalProblem
from ..problems.lazy_arrays import DataChangedError
from . import schema, serialization
from .checker import Checker
from .claims import (
    COST_TOLERANCE,
    Claims,
    check_bound_below_cost,
    check_claims,
    compute_relative_gap,
    validate_fields,
)
from .field_validation import CertificateError, check_condition, check_type
from .problem_spec import ProblemSpec
from .proof import OmittedProof, Proof
from .text_repr import format_summary

# About an hour, in the checker's work units.
DEFAULT_MAX_WORK = 3600.0

_HISTORY_DTYPE = np.dtype([("work", "f8"), ("lower_bound", "f8"), ("objective", "f8")])


_OTHER_DATA = (
    "the values of X or sample_weight, or the order of their rows or columns, differ from the "
    "certified data, unless the certificate was altered ({})"
)


@contextmanager
def _explain_failure(template: str) -> Iterator[None]:
    try:
        yield
    except (CertificateError, ValueError) as error:
        cause = error if isinstance(error, DataChangedError) else template.format(error)
        raise CertificateError(
            f"The certificate does not hold for this data: {str(cause).removesuffix('.')}. "
            "Pass the rows and weights that the estimator saw; in a Pipeline, those are the "
            "transformed data."
        ) from error


class Certificate(Claims):
    """A clustering's cost, and a proven bound that no clustering of the same data can beat.

    Estimators and the ``certify_*`` functions make certificates. One holds what defines the
    problem, never the data.

    Attributes
    ----------
    statement : ProblemSpec
        The problem that is certified. It prints in words: the objective, the shape of the data, k
        or the threshold, and the constraints.
    objective : float
        The cost of the clustering, on the original rows.
    lower_bound : float
        No clustering costs less.
    labels : ndarray of shape (n_samples,)
        The clustering that is certified. Empty for the centers of a Dask array. For k-medoids, each
        label is the row number of the sample's medoid.
    is_unique : bool
        Whether it is also proven that no other clustering ties. Rows of weight 0 do not count.
    gap_tol : float
        The gap up to which the clustering is called optimal.
    stop_reason : str
        ``"gap_tol"``: the gap closed. ``"effort"`` or ``"time_limit"``: that budget ran out, and
        more may narrow the gap. ``"stalled"``: no method could improve further.
        ``"suboptimal"``: the given clustering is at fault, and `best_labels` is better.
        ``"interrupted"``: Ctrl-C ended the fit. ``"callback"``: a callback ended it.
    trivial_cost : float
        The cost of one cluster, or for correlation clustering of singletons. For k-medoids, the
        best of 64 evenly spaced rows is that cluster's medoid.
    check_work : float
        The work that `verify` takes, in work units.
    proven : ndarray of shape (n_samples,) or None
        Marks the samples whose whole component of positive pairs has a proven bound within
        `gap_tol` of its own cost. None for other problems, and for files of format version 1.
    modularity_bounds : tuple of two floats, or None
        With ``threshold="modularity"``: the modularity of `labels`, and a proven upper bound on
        the modularity of any clustering. None for other problems.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.statement, ProblemSpec) and isinstance(self.labels, np.ndarray):
            vars(self.statement).setdefault("n_labels", self.labels.size)

    @classmethod
    def from_proof(
        cls,
        statement: ProblemSpec,
        original: OriginalProblem,
        labels: Array,
        objective: float,
        proof: Proof,
        *,
        gap_tol: float,
        stop_reason: str,
        progress: list[tuple[float, float, float]],
        improvement: tuple[Array, float] | None = None,
    ) -> Self:
        """Check ``proof``, and certify ``labels`` (n_samples,) with its bound. Internal.

        ``improvement`` is a better clustering and its cost.
        """
        improved_labels, improved_objective = improvement or (None, None)
        checker = Checker()
        root = statement.check_root_proof(proof, original, checker)
        check_bound_below_cost(root.bound, improvement[1] if improvement else objective, original)
        lower_bound = min(root.bound, objective)
        if (gap := compute_relative_gap(objective, lower_bound)) <= gap_tol:
            stop_reason = "gap_tol"
        elif stop_reason == "gap_tol":
            stop_reason = "stalled"
        history = np.array([*progress, (progress[-1][0], lower_bound, objective)])
        history[:, 1] = np.minimum(history[:, 1], lower_bound)
        return cls(
            statement=statement,
            labels=labels,
            objective=objective,
            lower_bound=lower_bound,
            trivial_cost=original.compute_trivial_cost(),
            is_unique=statement.is_partition_cost(gap)
            and statement.is_unique_optimum(root, original, labels),
            gap_tol=float(gap_tol),
            stop_reason=stop_reason,
            progress=history,
            proof=proof,
            check_work=checker.work,
            proven=statement.compute_proven_mask(
                root, original, labels, gap_tol, checker.safety_factor
            ),
            modularity_bounds=statement.compute_modularity_bounds(original, labels, lower_bound),
            improved_labels=improved_labels,
            improved_objective=improved_objective,
        )

    @property
    def best_labels(self) -> Array:
        """The best clustering that the solver found: `labels`, unless ``certify_*`` beat those."""
        return self.labels if self.improved_labels is None else self.improved_labels

    @property
    def best_objective(self) -> float:
        """The cost of `best_labels`. For k-means, better labels are priced at their means."""
        return self.objective if self.improved_objective is None else self.improved_objective

    @property
    def gap(self) -> float:
        """``(objective - lower_bound) / objective``, and 0 when both are 0."""
        return compute_relative_gap(self.objective, self.lower_bound)

    @property
    def is_optimal(self) -> bool:
        """Whether ``gap <= gap_tol``."""
        return self.gap <= self.gap_tol

    @property
    def attained(self) -> float:
        """``(trivial_cost - objective) / (trivial_cost - lower_bound)``; 1 if the gap is 0."""
        max_improvement = self.trivial_cost - self.lower_bound
        if self.objective - self.lower_bound <= COST_TOLERANCE * self.objective:
            return 1.0
        return (
            (self.trivial_cost - self.objective) / max_improvement
            if max_improvement > 0.0
            else -math.inf
        )

    @property
    def size_limits(self) -> tuple[float, float] | None:
        """``(size_min, size_max)`` in samples or weight, if the bound holds only within them."""
        return getattr(self.statement, "size_limits", None)

    @property
    def method(self) -> str:
        """The name of the method that found the proof."""
        return self.proof.method

    @property
    def history(self) -> Array:
        """A record array of ``work``, ``lower_bound`` and ``objective`` during the fit."""
        return np.ascontiguousarray(self.progress, dtype=np.float64).view(_HISTORY_DTYPE)[:, 0]

    def verify(self, X: Any, sample_weight: Any = None, *, max_work: float | None = None) -> float:
        """Check every claim again, against the data.

        Parameters
        ----------
        X : array-like or sparse matrix
            The data that the estimator saw: in a Pipeline, the transformed data. For a callable
            affinity, the similarity matrix. Named columns and a graph's nodes are matched by name.
        sample_weight : array-like of shape (n_samples,), default=None
            The weights that the estimator saw.
        max_work : float, default=None
            Refuse a proof that declares more work than this, in work units. None is an hour.

        Returns
        -------
        lower_bound : float
            The bound that holds for this data. It is `lower_bound`, unless k-means data differs
            from the certified data by rounding, which can lower it by up to a millionth.

        Raises
        ------
        CertificateError
            If any claim fails, or the estimator had ``store_proof=False``.
        """
        self._check_has_proof("verified")
        validate_fields(self)
        limit = DEFAULT_MAX_WORK if max_work is None else max_work
        check_condition(
            self.check_work <= limit,
            f"The proof declares {self.check_work:.3g} work units of work, more than "
            f"max_work={limit:g}. Raise max_work to check it.",
        )
        with _explain_failure("{}"):
            X = self.statement.read_data(X, len(self.labels))
        with _explain_failure(_OTHER_DATA), manage_threads(), np.errstate(all="ignore"):
            return check_claims(self, self.statement.build_problem(X, sample_weight))

    def _check_has_proof(self, action: str) -> None:
        check_condition(
            not isinstance(self.proof, OmittedProof),
            f"This certificate cannot be {action}: it has no proof, because the estimator was "
            "fitted with store_proof=False. Fit with store_proof=True.",
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one ``.npz`` file, exactly at ``path``. A failure leaves an earlier file intact."""
        self._check_has_proof("saved")
        serialization.write_archive(serialization.serialize_record(self, _SCHEMA), path)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Certificate:
        """Read a file that `save` wrote. Nothing is unpickled, and nothing is yet verified."""
        return serialization.read_archive(path, partial(cls._deserialize, is_file=True))

    @staticmethod
    def _deserialize(members: dict[str, Array], is_file: bool = False) -> Certificate:
        content = serialization.deserialize_record(members, _SCHEMA if is_file else _PICKLE_SCHEMA)
        certificate = check_type(content, Certificate, "content")
        validate_fields(certificate)
        check_type(certificate.method, str, "method")  # repr reads it
        certificate.statement.read_constraints(len(certificate.labels))  # and validates these
        return certificate

    def __reduce__(self) -> tuple[Any, ...]:
        members = serialization.serialize_record(self, _PICKLE_SCHEMA)
        return methodcaller("_deserialize", members), (Certificate,)

    def __repr__(self) -> str:
        return f"Certificate({format_summary(self)})"


_SCHEMA = schema.RECORD_TYPES | {
    "certificate": schema.define_record(Certificate, schema.CERTIFICATE_KEYS)
}
_PICKLE_SCHEMA = _SCHEMA | {"omitted": schema.define_record(OmittedProof, "method:method_name")}
