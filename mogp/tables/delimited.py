"""CSV and its relatives. Python's `csv` finds the layout and places faults; Arrow splits the bulk of the file."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mogp.tables import layout
from mogp.tables.cells import joined_text, matching, proven_marks, with_text, without_gaps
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
from mogp.tables.numbers import MISSING, is_number

# Each block costs time for every column, and must hold a whole row.
_BLOCK_BYTES, _LEAST_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2**26, 2**20, 2**12
_MOMENT = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"
DEFAULT_ENCODING = "utf-8-sig"
_HEAD_LINES = 1000


class Conversion(NamedTuple):
    types: list[pa.DataType]
    decimal: str
    gaps: list[str]  # their likely spellings: Arrow indexes them anew for each column


def plain_columns(rows: list[list[str]], decimal: str | None) -> Conversion | None:
    """What these first rows suggest of the others; None if they leave the decimal mark open.

    Whole numbers stay text, since a leading zero in any row would make them identifiers.
    """
    texts = [cell for row in rows for cell in row]
    cells = without_gaps(pa.array(texts, TEXT))
    marks = {decimal} if decimal else proven_marks(cells)
    if len(marks) != 1:
        return None
    mark = marks.pop()

    def spelled_as(pattern: str, in_gaps: bool) -> np.ndarray:
        return matching(cells, pattern).fill_null(in_gaps).to_numpy(zero_copy_only=False).reshape(len(rows), -1)

    has_fraction = spelled_as(rf"-?\d*[{mark}]\d*[1-9]\d*", False).any(0)
    has_numbers = has_fraction & spelled_as(rf"-?\d*[{mark}]?\d+(?:[eE][+-]?\d+)?", True).all(0)
    is_date = spelled_as(_MOMENT, False).all(0)
    types, gaps = (TEXT, pa.float64(), pa.timestamp("us")), ["", "NA", *MISSING.intersection(texts)]
    return Conversion([types[choice] for choice in has_numbers + 2 * is_date], mark, gaps)


@dataclass(frozen=True)
class Body:
    data: bytes  # the whole file
    separator: str
    first_line: int
    width: int

    def as_text(self) -> list[pa.Array]:
        """The filled rows that have `width` cells, as columns; none if Arrow cannot split the file."""
        table = self._read([TEXT] * self.width, _BLOCK_BYTES, skips_uneven_rows=True)
        if table is None:
            return []
        cells, is_filled = _trimmed(table.columns)
        is_filled |= self.width == 1  # where "" is a gap. Arrow has skipped the blank lines.
        if not is_filled.all():
            cells = cells.filter(np.tile(is_filled, self.width))
        count = int(is_filled.sum())
        return [cells.slice(position * count, count) for position in range(self.width)]

    def converted(self, plain: Conversion) -> list[pa.Array]:
        """Columns of the plain types, which spares making and searching their text; none if anything is amiss."""
        block = int(np.clip(_BLOCK_BYTES_PER_COLUMN * self.width, _LEAST_BLOCK_BYTES, _BLOCK_BYTES))
        conversion = {"null_values": plain.gaps, "decimal_point": plain.decimal}
        if set(plain.types) == {TEXT} or (table := self._read(plain.types, block, False, **conversion)) is None:
            return []
        text, is_filled = _trimmed(columns := table.columns)
        columns = [column if column.type == TEXT else _joined(column) for column in with_text(columns, text)]
        for column in (column for column in columns if column.type != TEXT):
            if is_filled.all():
                break
            is_filled |= column.is_valid().to_numpy(zero_copy_only=False)
        return columns if is_filled.all() else []  # Only its text tells an empty row from a row of gaps.

    def _read(
        self, types: list[pa.DataType], block: int, skips_uneven_rows: bool, **conversion: Any
    ) -> pa.Table | None:
        names = list(map(str, range(self.width)))
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(self.data if skips_uneven_rows else _arrow_copy(self.data)),
                pyarrow.csv.ReadOptions(
                    use_threads=not skips_uneven_rows,  # which calls back into Python
                    block_size=block,
                    skip_rows=self.first_line - 1,
                    column_names=names,
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.separator,
                    newlines_in_values=b'"' in self.data,
                    invalid_row_handler=(lambda _: "skip") if skips_uneven_rows else None,
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict(zip(names, types, strict=True)), **conversion
                ),
            )
        except pa.ArrowInvalid:
            return None


def _arrow_copy(data: bytes) -> pa.Buffer:
    """Arrow's threads outlive a read, and abort the process if they let go of Python's bytes while it exits."""
    buffer = pa.allocate_buffer(len(data))
    pa.FixedSizeBufferWriter(buffer).write(data)
    return buffer


def _joined(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _trimmed(columns: list[pa.ChunkedArray]) -> tuple[pa.Array, np.ndarray]:
    """The columns' text in one array, without stray spaces, and whether each row has any."""
    cells, rows = pc.utf8_trim_whitespace(joined_text(columns)), len(columns[0])
    is_filled = pc.not_equal(cells, "").to_numpy(zero_copy_only=False)
    return cells, is_filled.reshape(len(cells) // max(rows, 1), rows).any(0)


def read_delimited(file: IO[bytes], encoding: str, decimal: str | None) -> Sheet:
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
    check_size(num_lines, len(names))
    if b'"' in data and b' "' in data:  # To Arrow, a quote after a space is part of the text.
        data = re.sub(rf'(?m)(^|[{separator}]) *("[^"]*(?:""[^"]*)*")'.encode(), rb"\1\2", data)
    body, rows = Body(data, separator, first_line, len(names)), [cells for _, cells in sample[position + 1 :]]
    plain = plain_columns(rows, decimal) if {len(cells) for cells in rows} == {len(names)} else None
    if plain and (columns := body.converted(plain)) and len(columns[0]) == num_lines:
        index = pd.RangeIndex(first_line, first_line + num_lines, name="line")
        sheet = Sheet(names, columns, index, separator, plain.decimal, body.as_text)
    else:
        columns = body.as_text()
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
    data = file.read(layout.MAX_BYTES + 1)
    check_size(num_bytes=len(data))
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
