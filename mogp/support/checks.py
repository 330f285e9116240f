"""Checks on settings and arguments. They load without TensorFlow."""

from numbers import Integral, Real
from typing import Any, overload

import numpy as np

MOST_RESULT_BYTES = 8 * 2**30


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


@overload
def whole_number(name: str, value: Any, least: int, most: float = ...) -> int: ...
@overload
def whole_number(name: str, value: Any, least: int, most: float = ..., *, auto: bool) -> int | None: ...
def whole_number(name: str, value: Any, least: int, most: float = np.inf, *, auto: bool = False) -> int | None:
    """The value, or None for "auto" where that is allowed."""
    if auto and is_auto(value):
        return None
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        allowed = f"from {least} to {most:,}" if most < np.inf else f"of at least {least}"
        raise ValueError(f"{name} is {value!r}. Give a whole number {allowed}" + (", or 'auto'." if auto else "."))
    return int(value)


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)


def positive_number(name: str, value: Any) -> float:
    if not (_is_number(value) and 0 < value < np.inf):
        raise ValueError(f"{name} is {value!r}. Give a positive number.")
    return float(value)


def between(name: str, value: Any, low: float, high: float, example: float, closed: bool = False) -> float:
    if not (_is_number(value) and (low <= value <= high if closed else low < value < high)):
        span = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
        raise ValueError(f"{name} is {value!r}. Give a number {span}, such as {example:g}.")
    return float(value)


def one_of(name: str, value: Any, *choices: Any) -> Any:
    if np.ndim(value) or value not in choices:
        raise ValueError(f"{name} is {value!r}. Give one of {', '.join(map(repr, choices))}.")
    return value


def fits_memory(what: str, num_values: float, mend: str) -> None:
    if 8 * num_values > MOST_RESULT_BYTES:
        needed, limit = num_values / 2**27, MOST_RESULT_BYTES / 2**30
        raise ValueError(f"{what} would take {needed:,.0f} GiB; the limit is {limit:g}. {mend}")
