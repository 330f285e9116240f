"""Numbers and names in sentences."""

from collections.abc import Iterable
from typing import Any

import numpy as np

MOST_LISTED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def first_numbers(values: np.ndarray, digits: int) -> str:
    flat = np.ravel(values)
    return " ".join(f"{value:.{digits}g}" for value in flat[:MOST_LISTED]) + " ..." * (len(flat) > MOST_LISTED)


def listed(names: Iterable[Any], limit: int = 12) -> str:
    """Names for a one-line message."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name[:60] if isinstance(name, str) else name) for name in names[:limit]) + rest
