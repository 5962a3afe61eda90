"""Validation of the fields of a proof, which may come from any file."""

import math
import reprlib
from typing import Any

import numpy as np

from .._utils.typing import Array

type Shape = tuple[int | None, ...]


class CertificateError(Exception):
    """A certificate does not hold for the data, or a file is not a certificate."""


def check_condition(condition: Any, message: str) -> None:
    if not condition:
        raise CertificateError(message)


def check_limit(value: float, limit: float, name: str) -> None:
    check_condition(value <= limit, f"{name} must be at most {limit}, got {value}")


def check_type[T](value: Any, expected: type[T], name: str) -> T:
    check_condition(
        isinstance(value, expected),
        f"{name} must be of type {expected.__name__}, got {type(value).__name__}",
    )
    return value


def check_finite_scalar(value: Any, name: str) -> float:
    is_number = type(value) is float or (type(value) is int and abs(value) < 2**53)
    if not (is_number and math.isfinite(value)):
        raise CertificateError(f"{name} must be a finite number, got {reprlib.repr(value)}")
    return float(value)


def check_integer(value: Any, start: int, stop: int, name: str) -> int:
    check_condition(
        type(value) is int and start <= value < stop,
        f"{name} must be an integer in range({start}, {stop}), got {reprlib.repr(value)}",
    )
    return value


def _convert_array(value: Any, shape: Shape, dtype: type[np.number], name: str) -> Array:
    kind = np.floating if dtype is np.float64 else np.integer
    if not (
        check_type(value, np.ndarray, name).dtype.kind in ("f" if kind is np.floating else "iu")
        and value.ndim == len(shape)
        and all(expected in (None, actual) for expected, actual in zip(shape, value.shape))
    ):
        raise CertificateError(
            f"{name} must have shape {shape} and {kind.__name__} dtype, "
            f"got shape {value.shape} and dtype {value.dtype}"
        )
    return np.array(value, dtype=dtype, order="C")


def check_float_array(value: Any, shape: Shape, name: str) -> Array:
    """Return a finite float64 copy of a field. None in ``shape`` matches any length."""
    array = _convert_array(value, shape, np.float64, name)
    check_condition(np.isfinite(array).all(), f"{name} must be finite, got NaN or infinity")
    return array


def check_index_array(value: Any, shape: Shape, stop: int, name: str, start: int = 0) -> Array:
    """Return an int64 copy of a field whose entries are all in ``range(start, stop)``."""
    array = _convert_array(value, shape, np.int64, name)
    if array.size and not start <= array.min() <= array.max() < stop:
        raise CertificateError(
            f"{name} must be in range({start}, {stop}), got {array.min()} to {array.max()}"
        )
    return array
