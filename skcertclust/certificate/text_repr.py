"""Formats bounds as text."""

from decimal import ROUND_CEILING, ROUND_FLOOR, Context


def format_rounded(value: float, digits: int, rounding: str) -> str:
    """Format ``value`` with directed rounding, so that a printed bound remains valid."""
    return f"{float(Context(digits, rounding).create_decimal(repr(value))):.{digits}g}"


def format_modularity_bounds(bounds: tuple[float, float]) -> tuple[str, str]:
    modularity = round(bounds[0], 12) + 0.0  # hides rounding error, and the sign of 0
    return format_rounded(modularity, 6, ROUND_FLOOR), format_rounded(bounds[1], 6, ROUND_CEILING)
