"""The one-line text representation of a certificate."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .certificate import Certificate


# Cancels rounding error before rounding up, so that 1 + 2**-52 is not shown as 1.00001.
_ROUNDOFF_FACTOR = 1.0 - 1e-14


def format_rounded(value: float, digits: int, rounding: str) -> str:
    """Format ``value`` with directed rounding, so that a printed bound remains valid."""
    return f"{float(Context(digits, rounding).create_decimal(repr(value))):.{digits}g}"


def format_modularity_bounds(bounds: tuple[float, float]) -> tuple[str, str]:
    modularity = round(bounds[0], 12) + 0.0  # hides rounding error, and the sign of 0
    return format_rounded(modularity, 6, ROUND_FLOOR), format_rounded(bounds[1], 6, ROUND_CEILING)


def format_text(certificate: Certificate) -> str:
    if certificate.is_optimal:
        tolerance = format_rounded(100.0 * certificate.gap_tol * _ROUNDOFF_FACTOR, 3, ROUND_CEILING)
        status = f"optimal within {tolerance}%" + ", unique" * certificate.is_unique
    else:
        gap = format_rounded(100.0 * certificate.gap * _ROUNDOFF_FACTOR, 3, ROUND_CEILING)
        attained = format_rounded(100.0 * certificate.attained, 4, ROUND_FLOOR)
        status = f"gap {gap}%, {attained}% of the gain attained"
        if certificate.stop_reason == "suboptimal" and certificate.improved_labels is not None:
            status += f", best_labels cost {certificate.best_objective:.6g}"
    lower = format_rounded(certificate.lower_bound, 6, ROUND_FLOOR)
    upper = format_rounded(certificate.objective * _ROUNDOFF_FACTOR, 6, ROUND_CEILING)
    constraints = certificate.statement.describe_constraints()
    quantity = f"best {constraints or 'possible'}"
    if certificate.modularity_bounds is not None:
        lower, upper = format_modularity_bounds(certificate.modularity_bounds)
        quantity = f"best modularity {constraints}".strip()
    return f"Certificate({status}: {lower} <= {quantity} <= {upper}, by {certificate.method})"
