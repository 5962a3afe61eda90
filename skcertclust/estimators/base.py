"""The fit logic that the estimators share: Ctrl-C, warm starts and callbacks."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.utils.metadata_routing import process_routing

from .._utils.threads import manage_threads
from ..certificate import Certificate
from ..certificate.proof import OmittedProof
from ..certificate.text_repr import format_verdict
from ..problems.sample_errors import name_samples
from ..solvers.fit_context import FitContext
from ..solvers.method import SolverOptions
from ..solvers.result import SolveResult
from .callbacks import CallbackReporter, count_tasks
from .links import find_sample_ids
from .param_validation import Constraint, validate_parameters

# A certificate without its proof keeps at most _MAX_SUMMARY_ROWS rows of its history.
_MAX_SUMMARY_ROWS = 100


def drop_proof(certificate: Certificate) -> Certificate:
    """A copy with the same claims, and without what only `verify` reads."""
    n_rows = len(certificate.progress)
    rows = np.linspace(0, n_rows - 1, min(n_rows, _MAX_SUMMARY_ROWS), dtype=np.int64)
    return replace(
        certificate,
        statement=certificate.statement.drop_presolve(),
        progress=certificate.progress[rows],
        proof=OmittedProof(certificate.method),
    )


class FitPlan(NamedTuple):
    """``solve`` runs the solver. ``build_attributes`` gives fitted attributes for any result."""

    solve: Callable[[], SolveResult]
    build_attributes: Callable[[SolveResult], dict[str, Any]]


class DisplayText(str):
    """A string whose repr has no quotes."""

    __repr__ = str.__str__


class BaseCertifiedEstimator(CallbackSupportMixin, BaseEstimator):
    """A subclass implements `_plan_fit`, and calls `_run_fit` from its ``fit``."""

    warm_start: bool
    store_proof: bool

    # Attributes that are None until a property computes them.
    _lazy_attributes: tuple[str, ...] = ()

    def _plan_fit(
        self, X: Any, options: SolverOptions, rng: np.random.Generator, **fit_params: Any
    ) -> FitPlan:
        """Validate the input and build the problem. ``self`` is a copy, and may be changed."""
        raise NotImplementedError

    def _get_previous_certificate(self) -> Certificate | None:
        return getattr(self, "certificate_", None) if self.warm_start else None

    def _route_callback_metadata(
        self, params: Mapping[str, Any], fit_params: Mapping[str, Any]
    ) -> Mapping[str, Any]:
        """The metadata for each hook, by its name. ``params`` are for the callbacks alone."""
        metadata = {name: value for name, value in fit_params.items() if value is not None}
        if (params or metadata) and get_config()["enable_metadata_routing"]:
            return process_routing(self, "fit", **metadata, **params).callback
        if params:
            raise TypeError(
                f"{type(self).__name__}.fit got the unexpected arguments {sorted(params)}. To pass "
                "metadata to callbacks, call sklearn.set_config(enable_metadata_routing=True)."
            )
        metadata = {name: metadata[name] for name in metadata.keys() & {"sample_weight"}}
        return dict.fromkeys(("on_fit_task_begin", "on_fit_task_end"), metadata)

    def _get_fitted_attr_html(self, doc_link: str = "") -> Any:
        """Overrides a private method, since scikit-learn has no public hook for its table.

        That table reads every attribute, and keeps 30 characters of a repr, without the gap.
        """
        view = copy(self)
        for name in self._lazy_attributes:
            if vars(view).get(name) is None:
                setattr(view, name, DisplayText("computed on first use"))
        attributes = BaseEstimator._get_fitted_attr_html(view, doc_link)
        if row := attributes.get("certificate_"):
            row["value"] = DisplayText(format_verdict(row["value"]))
        return attributes

    @with_callbacks
    def _run_fit(
        self,
        constraints: Mapping[str, Constraint],
        X: Any,
        y: Any,
        params: Mapping[str, Any] = {},
        /,
        **fit_params: Any,
    ) -> Self:
        options, rng = validate_parameters(type(self).__name__, constraints, vars(self))
        root = self._init_callback_context(max_subtasks=count_tasks(options.budget))
        metadata = self._route_callback_metadata(params, fit_params)
        reporter = CallbackReporter(root, options.budget, metadata, estimator=self, X=X, y=y)
        fitted, context = copy(self), options.context  # a fit that fails changes only the copy
        with manage_threads(), name_samples(find_sample_ids(X, **fit_params)):
            plan = fitted._plan_fit(X, options, rng, **fit_params)

            def build_attributes(result: SolveResult) -> dict[str, Any]:
                attributes = vars(fitted) | plan.build_attributes(result)
                if not self.store_proof:
                    attributes["certificate_"] = drop_proof(attributes["certificate_"])
                return attributes

            context.should_stop = partial(reporter.report_step, build_attributes)
            try:
                self.__dict__ = build_attributes(plan.solve())
            except KeyboardInterrupt:
                if context.result is not None:  # else the initial search has not ended
                    result = replace(context.result, stop_reason="interrupted")
                    self.__dict__ = build_attributes(result)
                raise
            finally:
                context.should_stop = FitContext.should_stop  # frees the problem without the GC
        reporter.report_end(self.__dict__)
        return self
