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
import pyarrow.csv

from mogp.tables import layout
from mogp.tables.layout import (
    SAMPLE_COLUMNS,
    TEXT,
    Row,
    Sheet,
    check_no_totals,
    check_size,
    find_header,
    is_value,
    sample_rows,
)
from mogp.tables.numbers import is_number

_HEAD_LINES = 1000
_BLOCK_BYTES = 2**26  # Each block costs time for every column, and must hold a whole row.


def read_delimited(file: IO[bytes], encoding: str) -> Sheet:
    """Split a file into a header and columns of text, without titles, empty rows or stray spaces."""
    data = _as_utf8(file, encoding)
    head = _lines(data, _HEAD_LINES)
    separator = _choose_separator(head)
    sample = sample_rows(_rows(head, separator))
    position, names = find_header(sample)
    header_line, first_line = sample[position][0], sample[position + 1][0]
    num_lines = data.count(b"\n") + 2 - first_line
    check_size(num_lines, len(names))
    columns = _split(data, separator, first_line, len(names))
    if columns and len(columns[0]) == num_lines:
        lines = np.arange(first_line, first_line + num_lines)
    else:
        lines = np.array(list(_checked_lines(data, separator, header_line, len(names))))
    if not columns or len(columns[0]) != len(lines):
        raise ValueError("cannot be split into cells. Check its quotes.")
    sheet = Sheet(names, columns, pd.Index(lines, name="line"), separator)
    check_no_totals(sheet)
    return sheet


def _as_utf8(file: IO[bytes], encoding: str) -> bytes:
    mend = "Save it as CSV in UTF-8, or name its encoding with --encoding, such as cp1252 or utf-16."
    try:
        with io.TextIOWrapper(file, encoding) as text:
            data = text.read(layout.MAX_BYTES + 1).encode()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"cannot be read as text ({error}). {mend}") from None
    check_size(num_bytes=len(data))
    if b"\0" in data:
        line = data.count(b"\n", 0, data.index(b"\0")) + 1
        raise ValueError(f"line {line} holds control characters. {mend}")
    return (data[5:] if re.match(b"sep=.\n", data) else data).rstrip(b"\n")  # That line is a note to Excel.


def _lines(data: bytes, count: int | None = None) -> list[str]:
    return [line.decode() for line in islice(io.BytesIO(data), count)]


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


def _checked_lines(data: bytes, separator: str, header_line: int, width: int) -> Iterator[int]:
    """The line of each row of data, for a file in which lines and rows do not pair up."""
    for line, cells in _rows(_lines(data), separator):
        if line > header_line:
            if len(cells) != width:
                raise ValueError(
                    f"line {line} has {len(cells)} cells, and the header on line {header_line} has {width}. "
                    f"Give each column a cell, quote text that holds {separator!r}, and delete notes."
                )
            yield line


def _split(data: bytes, separator: str, first_line: int, width: int) -> list[pa.Array]:
    """The filled rows that have `width` cells, as columns; none if Arrow cannot split the file."""
    if b' "' in data:  # To Arrow, a quote after a space is part of the text.
        data = re.sub(rf'(?m)(^|[{separator}]) *("[^"]*(?:""[^"]*)*")'.encode(), rb"\1\2", data)
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=_BLOCK_BYTES, skip_rows=first_line - 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, invalid_row_handler=lambda _: "skip"
            ),
            pyarrow.csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(names, TEXT)),
        )
    except pa.ArrowInvalid:
        return []
    count = table.num_rows
    cells = pc.utf8_trim_whitespace(pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks]))
    filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False).reshape(width, count).any(0)
    if not filled.all():
        cells, count = cells.filter(np.tile(filled, width)), int(filled.sum())
    return [cells.slice(position * count, count) for position in range(width)]


def _choose_separator(lines: list[str]) -> str:
    """The separator that leaves most text in whole numbers and dates, then most rows equally long."""
    scores: dict[str, tuple[int, int]] = {}
    for separator in "\t;|,":  # The comma loses ties, since it has other uses.
        if not any(separator in line for line in lines):
            continue
        try:
            rows = [cells for _, cells in sample_rows(_rows(lines, separator))]
        except ValueError:
            continue
        split = [cells[:SAMPLE_COLUMNS] for cells in rows if len(cells) > 1]
        if separator == "," and split and len(rows[0]) == 1 and all(is_number(",".join(cells)) for cells in split):
            return max(scores, key=scores.__getitem__, default=";")  # These commas are all inside numbers.
        if len(split) < max(2, len(rows) // 4):  # Only a title or some text holds it.
            continue
        in_values = sum(len(cell) for cells in split for cell in cells if is_value(cell))
        scores[separator] = (in_values, max(Counter(map(len, split)).values()))
    return max(scores, key=scores.__getitem__, default=",")
