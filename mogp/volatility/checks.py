"""Checks on settings and arguments. They load without TensorFlow, as all of this package but `WishartProcess` does."""

from numbers import Integral, Real
from typing import Any

import numpy as np

MOST_BYTES = 8 * 2**30


def is_auto(value: Any) -> bool:
    return isinstance(value, str) and value == "auto"


def count(name: str, value: Any, least: int, most: float = np.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int | Integral) or not least <= int(value) <= most:
        span = f"from {least:,} to {most:,}" if most < np.inf else f"of at least {least:,}"
        raise ValueError(f"{name} is {value!r}. Give a whole number {span}.")
    return int(value)


def between(name: str, value: Any, low: float, high: float, example: float, closed: bool = False) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and (low <= value <= high if closed else low < value < high)):
        span = f"from {low:g} to {high:g}" if closed else f"above {low:g} and below {high:g}"
        raise ValueError(f"{name} is {value!r}. Give a number {span}, such as {example:g}.")
    return float(value)


def choice(name: str, value: Any, *options: Any) -> Any:
    if not any(isinstance(value, type(option)) and value == option for option in options):
        raise ValueError(f"{name} is {value!r}. Give one of {', '.join(map(repr, options))}.")
    return value


def fits_memory(what: str, num_values: float, mend: str) -> None:
    if 8 * num_values > MOST_BYTES:
        raise ValueError(f"{what} would take {num_values / 2**27:,.0f} GiB; the limit is {MOST_BYTES >> 30}. {mend}")
