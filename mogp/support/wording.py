"""Numbers and names in sentences. The command line loads this before NumPy."""

from collections.abc import Iterable
from typing import Any

MOST_LISTED = 8


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * int(count != 1)}"


def first_numbers(values: Any, digits: int) -> str:
    flat = values.ravel()
    return " ".join(f"{value:.{digits}g}" for value in flat[:MOST_LISTED]) + " ..." * (len(flat) > MOST_LISTED)


def listed(names: Iterable[Any], limit: int = 12) -> str:
    """Names for a one-line message."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name[:60] if isinstance(name, str) else name) for name in names[:limit]) + rest
