"""The rows below a CSV file's header, split by Arrow: as text, or with the plain columns converted on the way."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from mogp.tables.cells import matching, proven_marks, without_gaps
from mogp.tables.layout import TEXT
from mogp.tables.numbers import MISSING

# Each block costs time for every column, and must hold a whole row.
_BLOCK_BYTES, _LEAST_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2**26, 2**20, 2**12
_MOMENT = r"\d{4}-\d\d-\d\d(?:[ T]\d\d:\d\d(?::\d\d(?:\.\d{1,6})?)?)?"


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
    is_number = has_fraction & spelled_as(rf"-?\d*[{mark}]?\d+(?:[eE][+-]?\d+)?", True).all(0)
    is_date = spelled_as(_MOMENT, False).all(0)
    types = TEXT, pa.float64(), pa.timestamp("us")
    return Conversion(
        [types[choice] for choice in is_number + 2 * is_date], mark, ["", "NA", *MISSING.intersection(texts)]
    )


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
        cells, is_filled = _trimmed(table.columns, table.num_rows)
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
        count, columns = table.num_rows, table.columns
        text, is_filled = _trimmed([column for column in columns if column.type == TEXT], count)
        pieces = (text.slice(start, count) for start in range(0, len(text), max(count, 1)))
        columns = [next(pieces) if column.type == TEXT else _joined(column) for column in columns]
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


def _trimmed(columns: list[pa.ChunkedArray], num_rows: int) -> tuple[pa.Array, np.ndarray]:
    """The columns' text in one array, without stray spaces, and whether each row has any."""
    chunks = [pa.array([], TEXT), *(chunk for column in columns for chunk in column.chunks)]
    cells = pc.utf8_trim_whitespace(pa.concat_arrays(chunks))
    return cells, pc.not_equal(cells, "").to_numpy(zero_copy_only=False).reshape(len(columns), num_rows).any(0)
