"""CSV and its relatives. Python's `csv` finds the layout and places faults; Arrow splits the bulk of the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv

from mogp.tables import layout
from mogp.tables.cells import joined_text
from mogp.tables.layout import SAMPLE_COLUMNS, TEXT, Row, Sheet, find_header, is_value, sample_rows
from mogp.tables.numbers import is_number

_BLOCK_BYTES = 2**26  # each block costs time for every column, and must hold a whole row
DEFAULT_ENCODING = "utf-8-sig"
_HEAD_LINES = 1000


def read_delimited(file: IO[bytes], encoding: str) -> Sheet:
    """Split a file into a header and columns, without titles, empty rows or stray spaces."""
    data = _as_utf8(file, encoding)
    head = _lines(data, _HEAD_LINES)
    separator = _choose_separator(head)
    sample = sample_rows(_rows(head, separator))
    position, names = find_header(sample)
    header_line, first_line = sample[position][0], sample[position + 1][0]
    if len(names) == 1:  # the first value may be a gap
        first_line = header_line + 1 + sample[position][1][0].count("\n")
    num_lines = data.count(b"\n") + 2 - first_line
    layout.check_size(num_lines, len(names))
    if b'"' in data and b' "' in data:  # To Arrow, a quote after a space is part of the text.
        data = re.sub(rf'(?m)(^|[{separator}]) *("[^"]*(?:""[^"]*)*")'.encode(), rb"\1\2", data)
    columns, lines = _columns(data, separator, first_line, len(names)), np.arange(num_lines) + first_line
    if not columns or len(columns[0]) != num_lines:
        lines = np.array(list(_checked_lines(data, separator, header_line, len(names))))
    if not columns or len(columns[0]) != len(lines):
        raise ValueError("cannot be split into cells. Check its quotes.")
    sheet = Sheet(names, columns, pd.Index(lines, name="line"), separator)
    layout.check_no_totals(sheet)
    return sheet


def _columns(data: bytes, separator: str, first_line: int, width: int) -> list[pa.Array]:
    """The text of the filled rows that have `width` cells, without stray spaces; none if Arrow cannot split it."""
    names = list(map(str, range(width)))
    try:
        table = read_csv(
            pa.BufferReader(data),
            # Arrow's threads would call back into Python, and abort the process if they did so while it exits.
            ReadOptions(use_threads=False, block_size=_BLOCK_BYTES, skip_rows=first_line - 1, column_names=names),
            ParseOptions(delimiter=separator, newlines_in_values=b'"' in data, invalid_row_handler=lambda _: "skip"),
            ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return []
    cells = pc.utf8_trim_whitespace(joined_text(table.columns))
    # With one column, "" is a gap. Arrow has skipped the blank lines.
    is_filled = pc.binary_length(cells).to_numpy().reshape(width, -1).any(0) | (width == 1)
    cells, count = cells if is_filled.all() else cells.filter(np.tile(is_filled, width)), int(is_filled.sum())
    return [cells.slice(position * count, count) for position in range(width)]


def _as_utf8(file: IO[bytes], encoding: str) -> bytes:
    mend = "Save it as CSV in UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16."
    data = file.read(layout.MAX_BYTES + 1)
    layout.check_size(num_bytes=len(data))
    if encoding != DEFAULT_ENCODING or not data.isascii() or b"\r" in data:
        try:
            data = io.TextIOWrapper(io.BytesIO(data), encoding).read().encode()
        except (UnicodeError, LookupError) as error:
            raise ValueError(f"cannot be read as text ({error}). {mend}") from None
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(f"line {line} holds control characters. {mend}")
    return (data[5:] if re.match(b"sep=.\n", data) else data).rstrip(b"\n")  # That line is a note to Excel.


def _lines(data: bytes, count: int | None = None) -> list[str]:
    return [line.decode() for line in islice(io.BytesIO(data), count)]


def _rows(lines: list[str], separator: str, keeps_gaps: bool = False) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    start = 0
    try:
        for raw in reader:
            if reader.line_num > start + 1:  # A stray quote must not swallow the rows below it.
                list(csv.reader(lines[start : reader.line_num], reader.dialect, strict=True))
            cells = list(map(str.strip, raw))
            if any(cells) or (keeps_gaps and cells):
                yield start + 1, cells
            start = reader.line_num
    except csv.Error as error:
        raise ValueError(f"line {start + 1} cannot be split into cells ({error}). Check its quotes.") from None


def _checked_lines(data: bytes, separator: str, header_line: int, width: int) -> Iterator[int]:
    """The line of each row of data, for a file in which lines and rows do not pair up."""
    for line, cells in _rows(_lines(data), separator, keeps_gaps=width == 1):
        if line > header_line:
            if len(cells) != width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, and the header on line {header_line} has {width}. "
                    f"Give each column a cell, quote text that holds {separator!r}, and delete notes."
                )
            yield line


def _choose_separator(lines: list[str]) -> str:
    """The separator that leaves most text in whole numbers and dates, then most rows equally long."""
    splits: dict[str, list[list[str]]] = {}
    for separator in "\t;|,":  # The comma loses ties, since it has other uses.
        if not any(separator in line for line in lines):
            continue
        try:
            rows = [cells for _, cells in sample_rows(_rows(lines, separator))]
        except ValueError:
            continue
        split = [cells[:SAMPLE_COLUMNS] for cells in rows if len(cells) > 1]
        if separator == "," and split and len(rows[0]) == 1 and all(is_number(",".join(cells)) for cells in split):
            return _best(splits, ";")  # These commas are all inside numbers.
        if len(split) >= max(2, len(rows) // 4):  # Otherwise only a title or some text holds it.
            splits[separator] = split
    return _best(splits, ",")


def _best(splits: dict[str, list[list[str]]], default: str) -> str:
    def score(separator: str) -> tuple[int, int]:
        in_values = sum(len(cell) for cells in splits[separator] for cell in cells if is_value(cell))
        return in_values, max(Counter(map(len, splits[separator])).values())

    return max(splits, key=score) if len(splits) > 1 else next(iter(splits), default)
