"""The HTML table that a notebook shows for a certificate."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR
from html import escape

import numpy as np

from ..certificate import Certificate
from ..certificate.text_repr import format_modularity_bounds, format_rounded

_ADVICE = {
    "effort": "The budget ran out. Raise effort.",
    "time_limit": "The time ran out. Raise time_limit.",
    "stalled": "No method could do better. If you forced a method, try method='auto'.",
    "suboptimal": "A better clustering exists. Use best_labels, or fit the estimator.",
    "interrupted": "The fit was interrupted. Fit again with warm_start=True.",
    "callback": "A callback stopped the fit. Fit again with warm_start=True.",
}

# A smaller gap is shown as _MIN_GAP_PERCENT, which hides the rounding error bound.
_MIN_GAP_PERCENT = 0.001


def _iter_rows(certificate: Certificate) -> Iterator[tuple[str, str]]:
    constraints = certificate.statement.describe_constraints()
    clustering = f"clustering {constraints}".strip()
    problem = certificate.statement.describe_problem(len(certificate.labels))
    yield "Problem", ", ".join(filter(None, (problem, constraints)))
    n_clusters = len(np.unique(certificate.labels)) or vars(certificate.statement)["n_clusters"]
    clusters = f"{n_clusters:,} cluster" + "s" * (n_clusters != 1)
    yield "Found", f"{clusters}, at a cost of {certificate.objective:.6g}"
    if certificate.best_objective < certificate.objective:
        yield "Better", f"The solver's best_labels cost {certificate.best_objective:.6g}."
    lower_bound = format_rounded(certificate.lower_bound, 6, ROUND_FLOOR)
    yield "Proven", f"No {clustering} costs less than {lower_bound} (by {certificate.method})."
    if certificate.modularity_bounds is not None:
        modularity, upper_bound = format_modularity_bounds(certificate.modularity_bounds)
        yield "Modularity", f"{modularity}, and no {clustering} has more than {upper_bound}."
    if certificate.is_unique:
        yield "Unique", f"Every other {clustering} costs more."
    tolerance = 100.0 * certificate.gap_tol
    gap = format_rounded(
        max(100.0 * certificate.gap, min(tolerance, _MIN_GAP_PERCENT)), 3, ROUND_CEILING
    )
    saving = f"could save at most {gap}%" if certificate.gap else "can save nothing"
    if certificate.is_optimal:
        yield "Verdict", f"Optimal within {tolerance:.3g}%: another {clustering} {saving}."
        return
    yield "Verdict", f"Not proven optimal: another {clustering} {saving}."
    if certificate.attained > 0.0:
        attained = format_rounded(100.0 * certificate.attained, 4, ROUND_FLOOR)
        gain = f"possible gain {constraints}".strip()
        yield "Gain", f"At least {attained}% of the {gain} over not clustering is won."
    reason = certificate.stop_reason
    yield "To narrow the gap", _ADVICE.get(reason, f"The work stopped for this reason: {reason}")


def format_html(certificate: Certificate) -> str:
    """Every cell is escaped, because a file can put any text in a certificate."""
    cell = 'style="text-align: left"'
    rows = "".join(
        f'<tr><th scope="row" {cell}>{name}</th><td {cell}>{escape(text)}</td></tr>'
        for name, text in _iter_rows(certificate)
    )
    return f"<table><caption {cell}>Certificate</caption>{rows}</table>"


# Attached from here, because the certificate package must not import this layer.
Certificate._repr_html_ = format_html  # type: ignore[attr-defined]
