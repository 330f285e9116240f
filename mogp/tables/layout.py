"""Finding the table on a page of cells: its header, its rows, and whether it is within the limits."""

import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import Any

import pandas as pd
import pyarrow as pa

from mogp.tables.dates import is_date, is_time
from mogp.tables.numbers import MISSING, is_amount, is_number, stands_for_number

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 200_000
MAX_CELLS = 200_000_000
SAMPLE_COLUMNS = 100
_SAMPLE_ROWS, _SAMPLE_WIDE_ROWS = 60, 8
DAY_ZERO = "1899-12-30"  # of most spreadsheets
TEXT = pa.large_string()
FORMULA_START = r"[=+\-@]"
_GUARD = re.compile(f"^'(?={FORMULA_START})")
_TOTALS = re.compile("(grand total|totals?|sum|mean|average):?", re.IGNORECASE)

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.


@dataclass(frozen=True)
class Sheet:
    """What a file of any format holds. Errors raised while making one leave the file's name to the caller."""

    names: list[str]  # "" where the header has no name
    columns: list[pa.Array]  # TEXT, unless the format has types
    index: pd.Index  # where each row is in the file
    separator: str = ","
    decimal: str | None = None
    is_decimal_final: bool = False  # whether `decimal`, even None, is all that the cells can tell
    day_zero: str = DAY_ZERO


def check_size(num_rows: int = 0, num_columns: int = 0, num_bytes: int = 0) -> None:
    if num_bytes > MAX_BYTES:
        raise ValueError(f"is over the limit of {MAX_BYTES / 1e9:g} GB for a table, once uncompressed. Split it.")
    if num_columns > MAX_COLUMNS or num_rows * num_columns > MAX_CELLS:
        raise ValueError(
            f"has {num_rows:,} rows and {num_columns:,} columns, which is over the limit of {MAX_COLUMNS:,} columns "
            f"or {MAX_CELLS:,} cells. Split it."
        )


def is_value(cell: str) -> bool:
    return is_number(cell) or is_date(cell) or is_amount(cell)


def plain_name(text: str) -> str:
    """One spelling of a name: without stray spaces, separate accents, or the apostrophe that guards a formula."""
    return unicodedata.normalize("NFC", _GUARD.sub("", text.strip()))


def folded(name: str) -> str:
    """What names that differ only in case, width or spacing have in common."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def row_name(index: pd.Index | None, position: Any) -> str:
    """A row's place, for a message."""
    return f"row {position}" if index is None else f"{'line' if index.name == 'line' else 'row'} {index[position]}"


def sample_rows(rows: Iterable[Row]) -> list[Row]:
    """The first rows of a page, and fewer of a wide one: enough to show its layout."""
    sample, num_wide = [], 0
    for row in islice(rows, _SAMPLE_ROWS):
        sample.append(row)
        num_wide += _extent(row[1]) > SAMPLE_COLUMNS
        if num_wide == _SAMPLE_WIDE_ROWS:
            break
    return sample


def find_header(sample: list[Row]) -> tuple[int, list[str]]:
    """The position among a page's first filled rows of the header, or of units below it, and the columns' names."""
    rows = [cells for _, cells in sample]
    position = _header_position(rows) if rows else 0
    if len(rows) < position + 2:
        raise ValueError("has no rows of data. It needs a row of column names, then a row for each observation.")
    (line, names), below = sample[position], rows[position + 1 :]
    if all(is_value(name) for name in names if name):
        raise ValueError(f"line {line} holds only numbers or dates. Put a row of column names above it.")
    length = mode(map(len, below))
    if _extent(names) <= length and max(map(_extent, below)) <= len(names):
        names = (names + [""] * length)[:length]  # The header and the rows differ only in trailing separators.
    if _holds_units(below[0], below[1:]):
        position += 1
        warnings.warn(f"Line {sample[position][0]} holds no numbers, so it is skipped as a row of units.", stacklevel=2)
    return position, column_names(names)


def _holds_units(cells: list[str], below: list[list[str]]) -> bool:
    """Words or dashes above several columns of numbers, which unlike labels and marks for gaps never come again."""
    if not below or any(is_value(cell) or is_time(cell) or stands_for_number(cell) for cell in cells[:SAMPLE_COLUMNS]):
        return False
    columns = list(zip(cells[:SAMPLE_COLUMNS], zip(*below, strict=False), strict=False))
    measured = [cell for cell, column in columns if 2 * sum(map(is_value, column)) > len(column)]
    if len(measured) < 2 or any(cell in column for cell, column in columns if cell not in ("", "-")):
        return False
    return not MISSING.issuperset(measured) or {"", "-"}.issuperset(cells)


def column_names(header: Iterable[str]) -> list[str]:
    names = list(map(plain_name, header))
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"has {count} columns {name!r}. Give each its own name, in a single header row.")
    return names


def check_no_totals(sheet: Sheet) -> None:
    """A last row labelled as a summary would be modelled as an observation."""
    column = next((column for column in sheet.columns if column[-1].as_py() not in ("", None)), None)
    if column is not None and column.type == TEXT and _TOTALS.fullmatch(column[-1].as_py()):
        earlier = column[:-1].drop_null().unique().to_pylist()
        if not any(map(_TOTALS.fullmatch, earlier)):
            raise ValueError(f"{row_name(sheet.index, -1)} looks like a row of totals. Delete it, or change its label.")


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last filled one: spreadsheets pad short rows."""
    return next(end for end in range(len(cells), 0, -1) if cells[end - 1])


def _header_position(rows: list[list[str]]) -> int:
    """The first row as wide as the table; narrower ones above it are titles."""
    usual_length = mode(map(len, reversed(rows)))
    width = max(_extent(cells) for cells in rows if len(cells) == usual_length)
    position = next(i for i, cells in enumerate(rows) if _extent(cells) >= width)
    if any(map(is_value, rows[position][:SAMPLE_COLUMNS])):
        # This may be data under a header that lacks a name, which must not be dropped as a title.
        return next((i for i in range(position) if 2 * _extent(rows[i]) > width), position)
    return position
