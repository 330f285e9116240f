"""Finding a table in a text file: its separator, its header and its rows."""

import csv
import os
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from statistics import mode

from mogp.files import FilePath
from mogp.tables.dates import date_fields
from mogp.tables.numbers import is_number

MAX_BYTES = 2_000_000_000
MAX_COLUMNS = 200_000
MAX_CELLS = 200_000_000

# A row is kept as one string, its cells joined by CELL_END: a string per cell would take eight times the memory.
CELL_END, ROW_END = "\x1f", "\x1e"
FORMULA_STARTS = ("=", "+", "-", "@")
_FORMULA_GUARDS = tuple("'" + start for start in FORMULA_STARTS)
_TOTALS = re.compile(f"{CELL_END}*(grand total|totals?|sum|mean|average):?{CELL_END}", re.IGNORECASE)
_SAMPLE_ROWS, _SAMPLE_COLUMNS = 60, 100

Row = tuple[int, list[str]]  # The line on which it starts, and its cells.


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]  # "" where the header has no name
    line_numbers: list[int]
    records: list[str]


def read_layout(path: FilePath, encoding: str) -> Layout:
    """Split a file into a header and equally long rows of cells, without titles, empty rows or stray spaces."""
    lines = _read_lines(path, encoding)
    separator = _choose_separator(lines)
    try:
        sample = list(islice(_rows(lines, separator), _SAMPLE_ROWS))
        header_at = _header_position(sample) if sample else 0
        if len(sample) < header_at + 2:
            raise ValueError("has no rows of data. It needs a row of column names, then a row for each observation.")
        names = _column_names(sample[header_at], [cells for _, cells in sample[header_at + 1 :]])
        if len(names) > MAX_COLUMNS or len(names) * len(lines) > MAX_CELLS:
            raise ValueError(f"is over the limit of {MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Split it.")
        line_numbers, records = [], []
        for line, cells in islice(_rows(lines, separator), header_at + 1, None):
            if len(cells) != len(names):
                raise ValueError(
                    f"line {line} has {len(cells)} cells, and the header on line {sample[header_at][0]} has "
                    f"{len(names)}. Give each column a cell, quote text that holds {separator!r}, and delete notes."
                )
            line_numbers.append(line)
            records.append(CELL_END.join(cells))
        if _TOTALS.match(records[-1]) and not any(map(_TOTALS.match, records[:-1])):
            raise ValueError(f"line {line_numbers[-1]} looks like a row of totals. Delete it, or change its label.")
    except ValueError as error:
        raise ValueError(f"{path} {error}") from None
    return Layout(separator, names, line_numbers, records)


def _read_lines(path: FilePath, encoding: str) -> list[str]:
    if os.path.getsize(path) > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES / 1e9:g} GB for a table. Split it.")
    mend = "Save it as CSV in UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16."
    try:
        with open(path, encoding=encoding) as file:
            lines = file.readlines()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"{path} cannot be read as text ({error}). {mend}") from None
    for number, line in enumerate(lines, 1):
        if "\0" in line or CELL_END in line or ROW_END in line:  # pandas would end the cell there.
            raise ValueError(f"{path} line {number} holds control characters. {mend}")
    if lines and re.fullmatch(r"sep=.\n", lines[0]):  # A note to Excel.
        lines[0] = "\n"
    return lines


def _rows(lines: list[str], separator: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for raw in reader:
            if reader.line_num > start + 1:  # A stray quote must not swallow the rows below it.
                list(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            cells = list(map(str.strip, raw))
            if any(cells):
                yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1} cannot be split into cells ({error}). Check its quotes.") from None


def _is_value(cell: str) -> bool:
    return is_number(cell) or bool(date_fields(cell))


def _choose_separator(lines: list[str]) -> str:
    """The separator that leaves most text in whole numbers and dates, then most rows equally long."""
    scores: dict[str, tuple[int, int]] = {}
    for separator in "\t;|,":  # The comma loses ties, since it has other uses.
        try:
            rows = [cells for _, cells in islice(_rows(lines, separator), _SAMPLE_ROWS)]
        except ValueError:
            continue
        split = [cells[:_SAMPLE_COLUMNS] for cells in rows if len(cells) > 1]
        if separator == "," and split and len(rows[0]) == 1 and all(is_number(",".join(cells)) for cells in split):
            return max(scores, key=scores.__getitem__, default=";")  # These commas are all inside numbers.
        if len(split) < max(2, len(rows) // 4):  # Only a title or some text holds it.
            continue
        in_values = sum(len(cell) for cells in split for cell in cells if _is_value(cell))
        scores[separator] = (in_values, max(Counter(map(len, split)).values()))
    return max(scores, key=scores.__getitem__, default=",")


def _extent(cells: list[str]) -> int:
    """The number of cells up to the last filled one: spreadsheets pad short rows."""
    return next(end for end in range(len(cells), 0, -1) if cells[end - 1])


def _header_position(sample: list[Row]) -> int:
    """The first row as wide as the table; narrower ones above it are titles."""
    rows = [cells for _, cells in sample]
    usual_length = mode(map(len, reversed(rows)))
    width = max(_extent(cells) for cells in rows if len(cells) == usual_length)
    position = next(i for i, cells in enumerate(rows) if _extent(cells) >= width)
    if any(map(_is_value, rows[position])):
        # This may be data under a header that lacks a name, which must not be dropped as a title.
        return next((i for i in range(position) if 2 * _extent(rows[i]) > width), position)
    return position


def _column_names(header: Row, rows: list[list[str]]) -> list[str]:
    line, cells = header
    if all(_is_value(cell) for cell in cells if cell):
        raise ValueError(f"line {line} holds only numbers or dates. Put a row of column names above it.")
    length = mode(map(len, rows))
    if _extent(cells) <= length and max(map(_extent, rows)) <= len(cells):
        cells = (cells + [""] * length)[:length]  # The header and the rows differ only in trailing separators.
    names = [unicodedata.normalize("NFC", cell[1:] if cell.startswith(_FORMULA_GUARDS) else cell) for cell in cells]
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"line {line} names {count} columns {name!r}. Give each its own name.")
    return names
