"""The HTML table that a notebook shows for a certificate."""

from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR
from html import escape

import numpy as np

from ..certificate import Certificate
from ..certificate.text_repr import describe_remedy, format_modularity_bounds, format_rounded

# A smaller gap is shown as _MIN_GAP_PERCENT, which hides the rounding error bound.
_MIN_GAP_PERCENT = 0.001


def _iter_rows(certificate: Certificate) -> Iterator[tuple[str, str]]:
    constraints = certificate.statement.describe_constraints()
    clustering = f"clustering {constraints}".strip()
    yield "Problem", repr(certificate.statement)
    n_clusters = len(np.unique(certificate.labels)) or vars(certificate.statement)["n_clusters"]
    clusters = f"{n_clusters:,} cluster" + "s" * (n_clusters != 1)
    if certificate.modularity_bounds is None:
        yield "Found", f"{clusters}, at a cost of {certificate.objective:.6g}"
        claim = f"costs less than {format_rounded(certificate.lower_bound, 6, ROUND_FLOOR)}"
    else:
        modularity, upper_bound = format_modularity_bounds(certificate.modularity_bounds)
        yield "Found", f"{clusters}, with a modularity of {modularity}"
        claim = f"has a modularity above {upper_bound}"
    if certificate.best_objective < certificate.objective:
        yield "Better", f"The solver's best_labels cost {certificate.best_objective:.6g}."
    has_bound = certificate.lower_bound or certificate.is_optimal
    yield "Proven", f"No {clustering} {claim}." if has_bound else "No bound yet."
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
    if has_bound and certificate.modularity_bounds is None:
        yield "Verdict", f"Not proven optimal: another {clustering} {saving}."
    remedy = describe_remedy(certificate.stop_reason)
    yield "To prove more", f"{remedy[0].upper()}{remedy[1:]}."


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
