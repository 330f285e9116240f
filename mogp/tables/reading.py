"""A table's columns: what each one holds, and its values."""

import csv
import difflib
import io
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, Literal

import numpy as np
import pandas as pd

from mogp.files import FilePath
from mogp.tables.dates import date_fields, detect_day_first, parse_date
from mogp.tables.layout import CELL_END, ROW_END, read_layout
from mogp.tables.numbers import AMBIGUOUS, MISSING, is_number, number_pattern, parse_number

Kind = Literal["number", "date", "identifier", "text", "empty"]
DEFAULT_ENCODING = "utf-8-sig"
_IDENTIFIER_NAME = re.compile(r"|(?i:index|row|unnamed: \d+|id[ _.-].*|(.*[ _.-])?id)|.*[a-z]I[Dd]")


@dataclass(frozen=True)
class _Column:
    kind: Kind
    values: np.ndarray
    problem: str | None = None  # Raised only when the column is used, so that one left out cannot stop a run.


class Table:
    """A delimited text file. It keeps each cell's text, so that what is not modelled can be written back as it was.

    `decimal` ("." or ",") and `day_first` are worked out from the cells when they are None.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        decimal: str | None = None,
        day_first: bool | None = None,
        encoding: str = DEFAULT_ENCODING,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
        layout = read_layout(path, encoding)
        self.path, self.separator, self.header = path, layout.separator, layout.names
        self.index = pd.Index(layout.line_numbers, name="line")
        self._records, self._day_first = layout.records, day_first
        self.decimal = decimal or self._detect_decimal()
        self.labels = [name or self._spare_name(position) for position, name in enumerate(self.header)]
        columns = zip(self.header, self.labels, self._read_columns(), strict=True)
        self._columns = {label: column for name, label, column in columns if name or column.kind != "empty"}

    @property
    def kinds(self) -> dict[str, Kind]:
        """What each column holds, in the file's order."""
        return {name: column.kind for name, column in self._columns.items()}

    def rows(self) -> Iterator[list[str]]:
        """The text of each row's cells, in the order of `header`."""
        return (record.split(CELL_END) for record in self._records)

    def match(self, wanted: Iterable[str]) -> dict[str, str]:
        """Map those of `wanted` that the table has to its own spelling, ignoring case where that is unambiguous."""
        wanted = list(wanted)
        by_folded = defaultdict(list)
        for name in self._columns:
            by_folded[_fold(name)].append(name)
        exact = self._columns.keys() & set(wanted)
        found = {}
        for name in wanted:
            candidates = [name] if name in exact else [own for own in by_folded[_fold(name)] if own not in exact]
            if len(candidates) > 1:
                raise ValueError(f"In {self.path}, {name!r} could be any of {candidates}. Use its exact spelling.")
            if candidates:
                found[name] = candidates[0]
        for name, count in Counter(found[name] for name in wanted if name in found).items():
            if count > 1:
                raise ValueError(f"Column {name!r} of {self.path} is asked for {count} times. Name it once.")
        return found

    def find(self, wanted: Sequence[str]) -> list[str]:
        """The table's own spelling of each of `wanted`, all of which must be present."""
        found = self.match(wanted)
        for name in wanted:
            if name not in found:
                close = difflib.get_close_matches(name, self._columns, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"{self.path} has no column {name!r}. It has {list_names(self._columns)}.{hint}")
        return [found[name] for name in wanted]

    def select(self, wanted: Sequence[str]) -> pd.DataFrame:
        """The numbers or dates in the `wanted` columns, under the names asked for, indexed by line."""
        columns = [self._columns[name] for name in self.find(wanted)]
        for column in columns:
            if column.problem:
                raise ValueError(column.problem)
        return pd.DataFrame({name: column.values for name, column in zip(wanted, columns, strict=True)}, self.index)

    def to_frame(self) -> pd.DataFrame:
        """Every column: numbers as float64, dates as datetime64, identifiers and text as they were written."""
        as_text = [name for name, kind in self.kinds.items() if kind in ("identifier", "text")]
        positions = pd.Index(self.labels).get_indexer(as_text).tolist()
        text = pd.DataFrame(dict(zip(as_text, self._text(positions), strict=True)), self.index)
        values = self.select([name for name in self._columns if name not in text])
        return pd.concat([values, text], axis=1)[list(self._columns)]

    def _spare_name(self, position: int) -> str:
        name = f"column {position + 1}"
        while name in self.header:
            name += "'"
        return name

    def _text(self, positions: list[int]) -> list[tuple[str, ...]]:
        if not positions:
            return []
        last = max(positions)
        rows = (record.split(CELL_END, last + 1) for record in self._records)
        return list(zip(*([cells[position] for position in positions] for cells in rows), strict=True))

    def _positions_matching(self, pattern: str, containing: str) -> Iterator[int]:
        """The column of each cell that matches `pattern`, found without splitting rows into cells."""
        search = re.compile(f"{CELL_END}(?:{pattern})(?={CELL_END})")
        for record in self._records:
            if containing in record:
                text, position, counted = CELL_END + record + CELL_END, 0, 0
                for match in search.finditer(text):
                    position += text.count(CELL_END, counted, match.start())
                    counted = match.start()
                    yield position

    def _detect_decimal(self) -> str | None:
        """The one mark that some cell proves to be decimal; None if cells prove both, or if it is open."""
        proven = []
        for mark in ".,":
            unambiguous = f"(?!{AMBIGUOUS}{CELL_END}){number_pattern(mark, needs_fraction=True)}"
            if next(self._positions_matching(unambiguous, mark), None) is not None:
                proven.append(mark)
        if len(proven) == 1:
            return proven[0]
        # Between commas 1.234 has its usual meaning, unless quoted numbers hold commas too.
        if not proven and self.separator == "," and next(self._positions_matching(AMBIGUOUS, ","), None) is None:
            return "."
        return None

    def _read_columns(self) -> list[_Column]:
        """Leave plain number columns to pandas, which is fast, and read the others cell by cell."""
        frame = pd.read_csv(
            io.BytesIO(ROW_END.join(self._records).encode()),
            sep=CELL_END,
            lineterminator=ROW_END,
            header=None,
            quoting=csv.QUOTE_NONE,  # The quotes are already gone.
            decimal=self.decimal or ".",
            na_values=MISSING,
            keep_default_na=False,
            float_precision="round_trip",
            low_memory=False,
        )
        zero_padded = set(self._positions_matching(r"0\d+", "0"))
        doubtful = set() if self.decimal else set(self._positions_matching(AMBIGUOUS, "."))
        unread = [i for i, dtype in enumerate(frame.dtypes) if dtype.kind not in "if" or i in doubtful]
        text = dict(zip(unread, self._text(unread), strict=True))
        columns = []
        for position, name in enumerate(self.header):
            if position in text:
                column = self._parse_column(self.labels[position], text[position])
            else:
                values = frame[position].to_numpy(dtype=np.float64)
                column = _Column("empty" if np.isnan(values).all() else "number", values)
            if column.kind == "number" and (position in zero_padded or _IDENTIFIER_NAME.fullmatch(name)):
                known = column.values[~np.isnan(column.values)]
                if (known == np.round(known)).all():
                    column = _Column("identifier", column.values, column.problem)
            columns.append(column)
        return columns

    def _parse_column(self, name: str, cells: Sequence[str]) -> _Column:
        """A column is of the kind of most of its cells, so that one stray word is an error and not a text column."""
        filled = [cell for cell in cells if cell not in MISSING]
        kind: Kind = "number" if 2 * sum(map(is_number, filled)) >= len(filled) else "text"
        parse: Callable[[str], Any] = partial(parse_number, decimal=self.decimal)
        values = np.full(len(cells), np.nan)
        if kind == "text" and 2 * len(dates := list(filter(None, map(date_fields, filled)))) >= len(filled):
            day_first = detect_day_first(dates) if self._day_first is None else self._day_first
            parse = partial(parse_date, day_first=day_first, zoned=any("zone" in fields for fields in dates))
            kind, values = "date", np.full(len(cells), "NaT", dtype="datetime64[us]")
        parse = cache(parse)
        for row, cell in enumerate(cells):
            try:
                if cell not in MISSING:
                    values[row] = parse(cell)
            except ValueError as reason:
                problem = f"{self.path} line {self.index[row]}, column {name!r}: {cell[:60]!r} {reason}."
                return _Column(kind, values, problem)
        return _Column(kind, values)


def read_table(
    path: FilePath, *, decimal: str | None = None, day_first: bool | None = None, encoding: str = DEFAULT_ENCODING
) -> pd.DataFrame:
    """Read a whole file, indexed by line. To use only some columns, and ignore faults in others, see `Table`."""
    return Table(path, decimal=decimal, day_first=day_first, encoding=encoding).to_frame()


def list_names(names: Iterable[str], limit: int = 12) -> str:
    """Names for a one-line message."""
    names = list(names)
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(repr(name[:60]) for name in names[:limit]) + rest


def _fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())
