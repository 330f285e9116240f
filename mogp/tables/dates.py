"""How dates and times are spelled in a cell, or counted by other calendars."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

import numpy as np

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_MONTH = f"(?P<month>{'|'.join(_MONTH_NUMBERS)})[.]?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|[.])?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_DAYS = [
    re.compile(_WEEKDAY + spelling, re.IGNORECASE)
    for spelling in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/M](?P<month>0[1-9]|1[0-2])",
        r"(?P<month>0[1-9]|1[0-2])/(?P<year>\d{4})",
        r"(?P<year>\d{4})[- ]?Q(?P<quarter>[1-4])",
        rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]{_YEAR}",
        rf"{_DAY}[- /]?{_MONTH},?[- /]?{_YEAR}",
        rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
        rf"{_MONTH}[- ](?P<year>\d{{4}})",
    )
]
_CLOCK = re.compile(
    r"(?P<hour>\d\d?):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?(?: ?(?P<half>[AP])M)? ?"
    r"(?P<zone>Z|UTC|GMT|(?P<sign>[+-])(?P<hours>[01]\d)(?::?(?P<minutes>[0-5]\d))?)?",
    re.IGNORECASE,
)
_DURATION = re.compile(
    r"(?:(?P<days>-?\d+) days?,? \+?|(?P<sign>-))?(?P<hours>\d{1,6}):([0-5]\d):([0-5]\d(?:[.,]\d+)?)"
)
DAY_AND_CLOCK = r"(?s)^(?P<day>.*?)(?:(?:T|,? +)(?P<clock>\d\d?:\d\d.*))?$"  # It matches any text.
_UNIX_JULIAN_DAY = 2_440_588
_DAYS_IN_YEAR = {"360_day": 360, "all_leap": 366}  # calendars with dates that no year has, such as 30 February
_NOT_A_DATE = "is not a date. Write it like 2024-01-31, 2024-01-31 14:30 or 2024-01-31 14:30+01:00"
_IMPOSSIBLE = "is not a possible date or time. Correct it, or check the order of day and month"


def _day_fields(text: str) -> dict[str, str]:
    """The named parts of a day; empty if `text` is not spelled like one."""
    return next((match.groupdict() for spelling in _DAYS if (match := spelling.fullmatch(text))), {})


def starts_as_date(cell: str) -> bool:
    """True even if a time follows that cannot be read."""
    return bool(_day_fields(re.sub(DAY_AND_CLOCK, r"\g<day>", cell)))


def is_date(cell: str) -> bool:
    return starts_as_date(cell) and is_clock(re.sub(DAY_AND_CLOCK, r"\g<clock>", cell) or "0:00")


def is_clock(cell: str) -> bool:
    return bool(_CLOCK.fullmatch(cell))


def is_time(cell: str) -> bool:
    """A time of day, or a duration."""
    return is_clock(cell) or bool(_DURATION.fullmatch(cell))


def has_zone(clock: str) -> bool:
    return bool((match := _CLOCK.fullmatch(clock)) and match["zone"])


def detect_day_first(days: Iterable[str]) -> bool | None:
    """Whether the day precedes the month in a column, or None if its dates do not settle that."""
    orders = set()
    for fields in map(_day_fields, days):
        if int(fields.get("second", 0)) > 12:
            orders.add(False)
        elif int(fields.get("first", 0)) > 12 and len(fields["year"]) == 4:  # 24/01/02 may start with its year.
            orders.add(True)
    return orders.pop() if len(orders) == 1 else None


def parse_day(text: str, day_first: bool | None) -> np.datetime64:
    """The midnight that starts a day, month or quarter. A ValueError says why not."""
    fields = _day_fields(text)
    if not fields:
        raise ValueError(_NOT_A_DATE)
    if "first" in fields:
        first, second = fields["first"], fields["second"]
        if day_first is None and int(first) != int(second):
            raise ValueError("could have the day or the month first. Say which with --day-first or --month-first")
        fields["day"], fields["month"] = (first, second) if day_first else (second, first)
    year = int(fields["year"]) if len(fields["year"]) == 4 else datetime.strptime(fields["year"], "%y").year
    month = fields.get("month") or str(3 * int(fields["quarter"]) - 2)
    try:
        return np.datetime64(datetime(year, _MONTH_NUMBERS.get(month.lower()) or int(month), int(fields.get("day", 1))))
    except ValueError:
        raise ValueError(_IMPOSSIBLE) from None


def parse_clock(text: str, zoned: bool) -> np.timedelta64:
    """The time since midnight, in UTC if its column is `zoned`. No text means midnight. A ValueError says why not."""
    match = _CLOCK.fullmatch(text or "0:00")
    if not match:
        raise ValueError(_NOT_A_DATE)
    if zoned and not match["zone"]:
        raise ValueError("has no time zone, while others in its column do. Give all of them one, or none")
    hour, minute = int(match["hour"]), int(match["minute"])
    if 60 * hour + minute > 24 * 60 or (match["half"] and hour > 12):
        raise ValueError(_IMPOSSIBLE)
    if match["half"]:
        hour = hour % 12 + 12 * (match["half"] in "Pp")
    offset = (60 * int(match["hours"] or 0) + int(match["minutes"] or 0)) * (-1 if match["sign"] == "-" else 1)
    seconds = 60 * (60 * hour + minute - offset) + float((match["second"] or "0").replace(",", "."))
    return np.timedelta64(round(1e6 * seconds), "us")


def parse_time(text: str, zoned: bool) -> np.timedelta64:
    """A duration, such as 26:00:00 or 1 day, 2:00:00, or else the time since midnight."""
    if zoned or not (match := _DURATION.fullmatch(text)):
        return parse_clock(text, zoned)
    days, sign, hours, minutes, seconds = match.groups()
    total = 3600 * (24 * int(days or 0) + int(hours)) + 60 * int(minutes) + float(seconds.replace(",", "."))
    return np.timedelta64(round(1e6 * (-total if sign else total)), "us")


def is_cftime(cell: Any) -> bool:
    return type(cell).__module__.startswith("cftime")


def ordinary_dates(cells: Iterable[Any]) -> np.ndarray:
    """Of a climate model's calendar (cftime), in the same order, with NaT for a cell that is no date."""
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
