"""The dates of climate models' calendars (cftime) as ordinary ones."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np

_UNIX_JULIAN_DAY = 2_440_588
_DAYS_IN_YEAR = {"360_day": 360, "all_leap": 366}  # calendars with dates that no year has, such as 30 February


def is_cftime(cell: Any) -> bool:
    return type(cell).__module__.startswith("cftime")


def ordinary_dates(cells: Iterable[Any]) -> np.ndarray:
    """In the same order, with NaT for a cell that is no date."""
    return np.array([_ordinary(cell) if is_cftime(cell) else None for cell in cells], "datetime64[us]")


def _ordinary(date: Any) -> np.datetime64:
    clock = timedelta(hours=date.hour, minutes=date.minute, seconds=date.second, microseconds=date.microsecond)
    year = np.datetime64(date.year - 1970, "Y")
    if date.calendar in _DAYS_IN_YEAR:  # equally far through the year
        start, end = year.astype("datetime64[us]"), (year + 1).astype("datetime64[us]")
        return start + (end - start) * ((date.dayofyr - 1 + clock / timedelta(1)) / _DAYS_IN_YEAR[date.calendar])
    if date.calendar == "noleap":
        day = year + np.timedelta64(date.month - 1, "M") + np.timedelta64(date.day - 1, "D")
    else:
        day = np.datetime64(date.toordinal() - _UNIX_JULIAN_DAY, "D")
    return day + np.timedelta64(clock)
