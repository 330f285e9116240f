"""What a column holds, and its values. Arrow converts the plain spellings, and each other one is parsed once."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, count
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mogp.support.arrays import without_codes
from mogp.tables import dates
from mogp.tables.layout import DAY_ZERO, TEXT
from mogp.tables.numbers import (
    AMBIGUOUS,
    AMOUNT,
    MISSING,
    UNIT_MARKS,
    are_quantities,
    is_amount,
    is_number,
    number_pattern,
    parse_number,
    stands_for_number,
)

Kind = Literal["number", "date", "time", "counter", "identifier", "text", "empty"]
_IDENTIFIER_NAME = re.compile(r"|(?i:index|row|unnamed: \d+|__index_level_\d+__|id[ _.-].*|(.*[ _.-])?id)|.*[a-z]I[Dd]")
_DATE_NAME = re.compile(r"(?i:(.*[ _.-])?(date|datetime|timestamp|datum|fecha)([ _.-].*)?|day|month)|.*[a-z]Date")
_PERCENT_NAME = re.compile("%|pct|per ?cent", re.IGNORECASE)
_SERIAL_DAYS = (10_000, 80_000)  # 1927 to 2119
_FEWEST_COUNTED = 10
_SAMPLE = 500
_MISSING, _NULL = pa.array(MISSING, TEXT), pa.scalar(None, TEXT)


@dataclass(frozen=True)
class Column:
    kind: Kind
    values: Any = None  # float64, datetime64 (in UTC if it has zones) or timedelta64; None if there is a fault
    fault: tuple[int, str] | None = None  # a row and what is wrong there, which matters only if the column is used
    serials: np.ndarray | None = None  # the numbers that were taken for a spreadsheet's dates
    unit: str = ""  # the percent sign or currency in its cells
    is_share: bool = False  # whether 9.96% was read as 0.0996


@dataclass(frozen=True)
class Conventions:
    """How a table spells its values. None leaves it to each column's cells."""

    decimal: str | None = None
    day_first: bool | None = None
    day_zero: str = DAY_ZERO  # from which a spreadsheet counts its dates
    missing: Collection[float] = ()  # numbers that stand for a gap


class _Fault(Exception):
    """Its arguments are a row and a reason."""


def without_gaps(cells: pa.Array, spellings: Collection[str] = ()) -> pa.Array:
    """Text with null for each usual spelling of a missing value, and for these `spellings`."""
    missing = pc.is_in(cells, pa.array({*MISSING, *spellings}, TEXT) if spellings else _MISSING)
    return pc.if_else(missing, _NULL, cells) if missing.true_count else cells


def matching(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^(?:{pattern})$")


def joined_text(columns: Iterable[Any]) -> pa.Array:
    """The text columns in one array, since a call for each would take most of a wide table's time."""
    texts = (getattr(column, "chunks", [column]) for column in columns if column.type == TEXT)
    return pa.concat_arrays([pa.array([], TEXT), *chain.from_iterable(texts)])


def with_text(columns: Iterable[Any], text: pa.Array) -> list[Any]:
    """The columns, with the pieces of what `joined_text` gave, since changed, in place of their own text."""
    starts = count()
    return [text.slice(next(starts) * len(cells), len(cells)) if cells.type == TEXT else cells for cells in columns]


def _holding(cells: pa.Array, mark: str) -> pa.Array:
    is_anywhere = mark.encode() in all_bytes(cells)  # far quicker than a search of each cell
    return cells.filter(pc.match_substring(cells, mark)) if is_anywhere else cells[:0]


def all_bytes(cells: pa.Array) -> bytes:
    """The text of all cells, joined."""
    _, offsets, text = cells.buffers()
    ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset) if len(cells) else (0, 0)
    return text[ends[0] : ends[-1]].to_pybytes() if ends[-1] else b""


def detect_decimal(cells: pa.Array, separator: str) -> str | None:
    """The one mark that some cell proves to be decimal; None if both are, or if it is open."""

    def proves(mark: str, some: pa.Array) -> bool:
        fractions = some.filter(matching(some, number_pattern(mark, needs_fraction=True)))
        return bool(matching(fractions, AMBIGUOUS).false_count)

    words = all_bytes(cells).translate(None, b"0123456789.:- ")  # little is left to search
    if amounts := [_amounts(_holding(cells, mark)) for mark in UNIT_MARKS if mark.encode() in words]:
        cells = pa.concat_arrays([cells, *(pc.struct_field(parts, "digits") for parts in amounts)])
    if proven := [mark for mark in ".," if proves(mark, _sample(cells)) or proves(mark, _holding(cells, mark))]:
        return proven[0] if len(proven) == 1 else None
    # Between commas 1.234 has its usual meaning, unless quoted numbers hold commas too.
    return "." if separator == "," and not matching(_holding(cells, ","), AMBIGUOUS).true_count else None


def is_named_as_label(name: str) -> bool:
    """Whether numbers under this name may be identifiers or dates."""
    return bool(_IDENTIFIER_NAME.fullmatch(name) or _DATE_NAME.fullmatch(name))


def read_column(name: str, cells: pa.Array, conventions: Conventions) -> Column:
    """`cells` are null where missing."""
    column = read_text(name, cells, conventions) if cells.type == TEXT else _read_typed(cells)
    if column.kind != "number" or column.fault:
        return column
    if conventions.missing:
        column = replace(column, values=without_codes(column.values, conventions.missing))
    if column.unit:
        return column
    if len(cells) and float(column.values[0]) % 1 > 0 and not _DATE_NAME.fullmatch(name):
        return column  # a measurement, as its first cell shows
    known = column.values[~np.isnan(column.values)]
    if not len(known):
        return replace(column, kind="empty")
    if _DATE_NAME.fullmatch(name) and (as_dates := _numbered_dates(column.values, known, conventions.day_zero)):
        return as_dates
    if not known[0].is_integer() or (known != np.round(known)).any():
        return column
    if _IDENTIFIER_NAME.fullmatch(name) or (cells.type == TEXT and matching(cells, r"0\d+").true_count):
        return replace(column, kind="identifier")
    is_counter = len(known) >= _FEWEST_COUNTED and (column.values[1:] == column.values[:-1] + 1).all()
    return replace(column, kind="counter") if is_counter else column


def read_text(name: str, cells: pa.Array, conventions: Conventions) -> Column:
    if (numbers := _plain_numbers(cells, conventions.decimal)) is not None:
        return Column("number", numbers)
    sample = _sample(cells.drop_null()).to_pylist()
    kind = _kind_of(sample)
    try:
        if kind == "date":
            return Column(kind, _read_dates(cells, conventions.day_first))
        if kind == "time":
            return Column(kind, _read_clocks(cells, dates.parse_time)[0])
        if kind == "number" and any(map(is_amount, sample)):
            return _read_amounts(name, cells, conventions.decimal)
        return Column(kind, _read_numbers(cells, conventions.decimal))
    except _Fault as fault:
        return Column(kind, fault=(fault.args[0], fault.args[1]))


def _kind_of(sample: list[str]) -> Kind:
    """That of most cells, so that one stray word is an error and not a text column."""
    counts = Counter(sample)

    def tally(test: Callable[[str], bool]) -> int:
        return sum(times for cell, times in counts.items() if test(cell))

    numbers, stand_ins = tally(is_number) + tally(is_amount), tally(stands_for_number)
    # With no number beside them, <18 and >65 name classes, and ND is a state.
    if not numbers and (stand_ins < len(sample) or any(cell.startswith((">", "≥")) for cell in counts)):
        stand_ins = 0
    if 2 * (numbers + stand_ins) >= len(sample):
        return "number"
    if 2 * tally(dates.starts_as_date) >= len(sample):
        return "date"
    if 2 * tally(dates.is_time) >= len(sample):
        return "time"
    return "number" if are_quantities(counts) else "text"


def _read_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray:
    parse = partial(parse_number, decimal=decimal)
    _parse_each(cells[:_SAMPLE], parse, np.nan)  # text fails here, before all of it is looked at
    return _parse_each(cells, parse, np.nan)


def _amounts(cells: pa.Array) -> pa.StructArray:
    return pc.extract_regex(cells, f"^{AMOUNT}$")


def _read_amounts(name: str, cells: pa.Array, decimal: str | None) -> Column:
    """Money or percentages. 9.96% is 0.0996, as in a spreadsheet, unless the column's name says it is in percent."""
    before, prefix, inside, digits, suffix, after = _amounts(cells).flatten()
    digits = pc.coalesce(digits, cells)
    values = _plain_numbers(digits, decimal)
    values = _read_numbers(digits, decimal) if values is None else values
    nothing = pa.scalar("", TEXT)
    signs = _parse_each(pc.binary_join_element_wise(before, inside, after, nothing), _sign, 1.0)
    units = pc.binary_join_element_wise(prefix, suffix, nothing).fill_null("").to_numpy(zero_copy_only=False)
    unit = units[np.argmax(units != "")]
    is_share = unit == "%" and not _PERCENT_NAME.search(name)
    for row in np.flatnonzero((units != unit) & (units != ""))[:1]:
        raise _Fault(int(row), f"is not in {unit}, as the cells above it are. Give the column one unit")
    for row in np.flatnonzero((units == "") & (np.abs(values) > 0) & is_share)[:1]:
        raise _Fault(int(row), "has no percent sign, while others in its column do. Give all of them one, or none")
    return Column("number", signs * values / (100 if is_share else 1), unit=unit, is_share=is_share)


def _sign(marks: str) -> float:
    if marks not in ("", "+", "-", "−", "()"):
        raise ValueError("is not a number. Check its signs and brackets")
    return 1.0 if marks in ("", "+") else -1.0


def _sample(cells: pa.Array) -> pa.Array:
    return cells.take(np.linspace(0, len(cells) - 1, min(len(cells), _SAMPLE)).astype(int))


def cast_or_none(cells: pa.Array, kind: pa.DataType) -> pa.Array | None:
    with suppress(pa.ArrowInvalid):
        if len(cells) > 20 * _SAMPLE:  # Arrow is slow to fail on many cells.
            _sample(cells).cast(kind)
        return cells.cast(kind)
    return None


def _plain_numbers(cells: pa.Array, decimal: str | None) -> np.ndarray | None:
    if decimal == ",":
        if pc.match_substring(cells, ".").true_count:
            return None
        cells = pc.replace_substring(cells, ",", ".")
    numbers = cast_or_none(cells, pa.float64())
    if numbers is None or (decimal is None and matching(cells, AMBIGUOUS).true_count):
        return None
    return numbers.to_numpy(zero_copy_only=False)


def _parse_each(cells: pa.Array, parse: Callable[[str], Any], gap: Any) -> np.ndarray:
    encoded = cells.dictionary_encode()  # in order of appearance, so the first fault is found first
    codes, values = encoded.indices.fill_null(-1).to_numpy(), []
    for code, text in enumerate(encoded.dictionary):
        try:
            values.append(parse(text.as_py()))
        except ValueError as reason:
            raise _Fault(int(np.argmax(codes == code)), str(reason)) from None
    return np.array([*values, gap])[codes]


def _read_dates(cells: pa.Array, day_first: bool | None) -> pd.DatetimeIndex:
    for zone in (None, "UTC"):
        if (moments := cast_or_none(cells, pa.timestamp("us", zone))) is not None:
            return pd.DatetimeIndex(moments.to_pandas())
    days, clocks = pc.extract_regex(cells, dates.DAY_AND_CLOCK).flatten()  # Each half has few distinct values.
    if day_first is None:
        day_first = dates.detect_day_first(days.unique().drop_null().to_pylist())
    midnights = _parse_each(days, partial(dates.parse_day, day_first=day_first), np.datetime64("NaT", "us"))
    times, zoned = _read_clocks(clocks, dates.parse_clock)
    return pd.DatetimeIndex(midnights + times, tz="UTC" if zoned else None)


def _read_clocks(cells: pa.Array, parse: Callable[..., np.timedelta64]) -> tuple[np.ndarray, bool]:
    zoned = any(map(dates.has_zone, cells.unique().drop_null().to_pylist()))
    return _parse_each(cells, partial(parse, zoned=zoned), np.timedelta64("NaT", "us")), zoned


def _read_typed(cells: pa.Array) -> Column:
    if pa.types.is_timestamp(cells.type):
        return Column("date", pd.DatetimeIndex(cells.to_pandas()))
    if pa.types.is_duration(cells.type):
        return Column("time", cells.to_numpy(zero_copy_only=False))
    values = (cells.cast(pa.float64(), safe=False) if cells.null_count else cells).to_numpy(zero_copy_only=False)
    return Column("text" if pa.types.is_boolean(cells.type) else "number", values.astype(np.float64, copy=False))


def _numbered_dates(numbers: np.ndarray, known: np.ndarray, day_zero: str) -> Column | None:
    """Under a name that says date: a spreadsheet's count of days, such as 45322, or digits, such as 20240131."""
    low, high = known.min(), known.max()
    if _SERIAL_DAYS[0] <= low and high <= _SERIAL_DAYS[1]:
        moments = pd.to_datetime(numbers, unit="D", origin=day_zero).round("ms")
        return Column("date", moments.as_unit("us"), serials=numbers)
    for spelling, least, most in (("%Y%m%d", 1700_01_01, 2200_01_01), ("%Y%m", 1700_01, 2200_01)):
        if least <= low and high <= most and not (known % 1).any():
            digits = pd.Index(numbers).astype("Int64").astype("string")
            moments = pd.to_datetime(digits, format=spelling, errors="coerce")
            if moments.notna().sum() == len(known):
                return Column("date", moments.as_unit("us"), serials=numbers)
    return None
