"""Formats claims as text, with each number rounded so that the claim still holds."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context

from .claims import Claims, compute_relative_gap

# Cancels rounding error before rounding up, so that 1 + 2**-52 is not shown as 1.00001.
_ROUNDOFF_FACTOR = 1.0 - 1e-14

_REMEDIES = {
    "effort": "raise effort",
    "time_limit": "raise time_limit",
    "interrupted": "fit again with warm_start=True",
    "callback": "fit again with warm_start=True",
    "stalled": "no method could do better; if you forced one, try method='auto'",
    "suboptimal": "use best_labels, which cost less",
}


def format_rounded(value: float, digits: int, rounding: str) -> str:
    """Format ``value`` with directed rounding, so that a printed bound remains valid."""
    return f"{float(Context(digits, rounding).create_decimal(repr(value))):.{digits}g}"


def format_percentage(fraction: float) -> str:
    return format_rounded(100.0 * fraction * _ROUNDOFF_FACTOR, 3, ROUND_CEILING) + "%"


def format_modularity_bounds(bounds: tuple[float, float]) -> tuple[str, str]:
    modularity = round(bounds[0], 12) + 0.0  # hides rounding error, and the sign of 0
    return format_rounded(modularity, 6, ROUND_FLOOR), format_rounded(bounds[1], 6, ROUND_CEILING)


def describe_remedy(stop_reason: str) -> str:
    return _REMEDIES.get(stop_reason, f"the work stopped for the reason {stop_reason}")


def format_verdict(claims: Claims) -> str:
    """The gap in a few words. That of the cost would mislead beside two modularities."""
    gap = compute_relative_gap(claims.objective, claims.lower_bound)
    if gap <= claims.gap_tol:
        return f"optimal within {format_percentage(claims.gap_tol)}" + ", unique" * claims.is_unique
    if not claims.lower_bound:
        return "no bound yet"
    return "not proven optimal" if claims.modularity_bounds else f"gap {format_percentage(gap)}"


def format_summary(claims: Claims) -> str:
    """What was found, what is proven, and the verdict, on one line."""
    found = f"cost {format_rounded(claims.objective * _ROUNDOFF_FACTOR, 6, ROUND_CEILING)}"
    proven = f"lower bound {format_rounded(claims.lower_bound, 6, ROUND_FLOOR)}"
    if claims.modularity_bounds is not None:
        modularity, upper_bound = format_modularity_bounds(claims.modularity_bounds)
        found, proven = f"modularity {modularity}", f"upper bound {upper_bound}"
    if claims.stop_reason == "suboptimal" and claims.improved_labels is not None:
        found += f", best_labels cost {claims.improved_objective:.6g}"
    if (verdict := format_verdict(claims)) == "no bound yet":
        reason = "effort" if claims.stop_reason == "suboptimal" else claims.stop_reason
        return f"{found}, {verdict}: {describe_remedy(reason)}"
    return f"{found}, {proven} {claims.statement.describe_constraints()}".strip() + f", {verdict}"
