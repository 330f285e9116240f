"""How dates and times are spelled in a cell."""

import re
from collections.abc import Iterable
from datetime import datetime

import numpy as np
import pandas as pd

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_MONTH = f"(?P<month>{'|'.join(_MONTH_NUMBERS)})[.]?"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th|[.])?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_TIME = (
    r"(?:(?:T|,? +)(?P<time>\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AP]M)?) ?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?"
)
_SPELLINGS = [
    re.compile(_WEEKDAY + date + _TIME, re.IGNORECASE)
    for date in (
        r"(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
        r"(?P<year>\d{4})[-/](?P<month>0[1-9]|1[0-2])",
        rf"(?P<first>\d\d?)[-/.](?P<second>\d\d?)[-/.]{_YEAR}",
        rf"{_DAY}[- /]?{_MONTH},?[- /]?{_YEAR}",
        rf"{_MONTH}[- ]{_DAY},?[- ]{_YEAR}",
        rf"{_MONTH}[- ](?P<year>\d{{4}})",
    )
]


def date_fields(cell: str) -> dict[str, str]:
    """The named parts of a date; empty if `cell` is not spelled like one."""
    for spelling in _SPELLINGS:
        if match := spelling.fullmatch(cell):
            return {name: text for name, text in match.groupdict().items() if text}
    return {}


def detect_day_first(dates: Iterable[dict[str, str]]) -> bool | None:
    """Whether the day precedes the month in a column, or None if its dates do not settle that."""
    orders = set()
    for fields in dates:
        if int(fields.get("second", 0)) > 12:
            orders.add(False)
        elif int(fields.get("first", 0)) > 12 and len(fields["year"]) == 4:  # 24/01/02 may start with its year.
            orders.add(True)
    return orders.pop() if len(orders) == 1 else None


def parse_date(cell: str, day_first: bool | None, zoned: bool) -> np.datetime64:
    """Read `cell`, in UTC if its column is `zoned`. A ValueError says why not."""
    fields = date_fields(cell)
    if not fields:
        raise ValueError("is not a date. Write it like 2024-01-31 or 2024-01-31 14:30")
    if zoned and "zone" not in fields:
        raise ValueError("has no time zone, while others in its column do. Give all of them one, or none")
    if "first" in fields:
        first, second = fields["first"], fields["second"]
        if day_first is None and int(first) != int(second):
            raise ValueError("could have the day or the month first. Say which with --day-first or --month-first")
        fields["day"], fields["month"] = (first, second) if day_first else (second, first)
    year = int(fields["year"]) if len(fields["year"]) == 4 else datetime.strptime(fields["year"], "%y").year
    month = _MONTH_NUMBERS.get(fields["month"].lower()) or int(fields["month"])
    try:
        day = datetime(year, month, int(fields.get("day", 1))).date()
        time = fields.get("time", "00:00").replace(",", ".") + " " + fields.get("zone", "").upper()
        return pd.Timestamp(f"{day} {time}".strip()).to_datetime64().astype("datetime64[us]")
    except ValueError:
        raise ValueError("is not a possible date or time. Correct it, or check the order of day and month") from None
