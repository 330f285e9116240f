"""A table's columns, found by name."""

import difflib
import re
import warnings
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from mogp.support.files import FilePath
from mogp.support.wording import listed
from mogp.tables.cells import Column, Conventions, detect_decimal, joined_text, read_column, with_text, without_gaps
from mogp.tables.delimited import DEFAULT_ENCODING
from mogp.tables.formats import Excerpt, read_sheet
from mogp.tables.layout import folded, plain_name, row_name
from mogp.tables.numbers import number_pattern, parse_number


class Table:
    """A CSV, TSV, Excel, Parquet, NetCDF, .npy or .npz file. It keeps each cell, so that it can be written back.

    `decimal` ("." or ",") and `day_first` are worked out from the cells when they are None. `encoding` defaults to
    UTF-8, and `sheet` to a workbook's first. `missing` are numbers or words that mark a gap, such as -999.
    Of a Parquet or .npy file, only `part` is read, if given.
    """

    def __init__(
        self,
        path: FilePath,
        *,
        decimal: str | None = None,
        day_first: bool | None = None,
        encoding: str | None = None,
        sheet: str | None = None,
        missing: Collection[float | str] = (),
        part: Excerpt | None = None,
    ) -> None:
        if decimal not in (None, ".", ","):
            raise ValueError(f"The decimal mark must be '.' or ',', not {decimal!r}.")
        found = read_sheet(path, encoding or DEFAULT_ENCODING, decimal, sheet, part)
        self.path, self.separator, self.header, self.index = path, found.separator, found.names, found.index
        self.labels = [name or self._spare_name(position) for position, name in enumerate(self.header)]
        self.cells = dict(zip(self.labels, found.columns, strict=True))  # each column as the file has it
        missing = [missing] if isinstance(missing, str | float | int) else missing
        text = without_gaps(joined_text(found.columns), list(map(str, missing)))
        self.decimal = found.decimal if found.is_decimal_final else decimal or detect_decimal(text, self.separator)
        conventions = Conventions(self.decimal, day_first, found.day_zero, numeric_codes(missing))
        self.columns: dict[str, Column] = {}
        for name, label, cells in zip(self.header, self.labels, with_text(found.columns, text), strict=True):
            column = read_column(name, cells, conventions)
            if name or column.kind != "empty":
                self.columns[label] = column

    @property
    def kinds(self) -> dict[str, str]:
        """What each column holds, in the file's order."""
        return {name: column.kind for name, column in self.columns.items()}

    @cached_property
    def _by_folded(self) -> dict[str, list[str]]:
        groups = defaultdict(list)
        for name in self.columns:
            groups[folded(name)].append(name)
        return groups

    def match(self, wanted: Iterable[str]) -> dict[str, str]:
        """Map those of `wanted` that the table has to its own spelling, ignoring case where that is unambiguous."""
        wanted = list(wanted)
        exact = self.columns.keys() & set(wanted)
        found = {}
        for name in wanted:
            candidates = [name] if name in exact else [key for key in self._by_folded[folded(name)] if key not in exact]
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
                close = difflib.get_close_matches(name, self.columns, n=1)
                hint = f" Did you mean {close[0]!r}?" if close else ""
                raise ValueError(f"{self.path} has no column {name!r}. It has {listed(self.columns)}.{hint}")
        return [found[name] for name in wanted]

    def expand(self, wanted: Sequence[str]) -> list[str]:
        """As `find`, but the name of an array stands for all its columns that are not empty: Y for Y[0], Y[1], ..."""
        found, names = self.match(wanted), []
        for name in wanted:
            parts = () if name in found else (label for label in self.columns if label.startswith(name + "["))
            names += [label for label in parts if self.columns[label].kind != "empty"] or [name]
        return self.find(names)

    def select(
        self, wanted: Sequence[str], categorical: Collection[str] = (), numeric: Collection[str] = ()
    ) -> pd.DataFrame:
        """The numbers, dates or times in the `wanted` columns, under the names asked for, indexed by line or row.

        Those in `categorical` come as categories, whatever they hold, and those in `numeric` are not taken for dates.
        """
        values = {
            name: self.categories(label) if name in categorical else self._values(label, name in numeric)
            for name, label in zip(wanted, self.find(wanted), strict=True)
        }
        if values and all(column.dtype == np.float64 for column in values.values()):
            return pd.DataFrame(np.stack(list(values.values())).T, self.index, list(values), copy=False)
        return pd.DataFrame(values, self.index)

    def categories(self, name: str) -> pd.Categorical:
        """A column's cells as labels. Only an empty cell is missing, since NA or None may name a category."""
        return as_labels(self.cells[name].to_pandas())

    def to_frame(self) -> pd.DataFrame:
        """Every column: numbers as float64, dates as datetime64, identifiers and text as they were written."""
        kept = [name for name, kind in self.kinds.items() if kind in ("identifier", "text")]
        values = self.select([name for name, kind in self.kinds.items() if kind not in ("identifier", "text")])
        if not kept:
            return values
        text = pd.DataFrame({name: self.cells[name].to_pandas().array for name in kept}, self.index)
        return pd.concat([values, text], axis=1)[list(self.columns)]

    def place(self, row: int, name: str) -> str:
        """A cell's place, for a message."""
        return f"{self.path} {row_name(self.index, row)}, column {name!r}"

    def _values(self, name: str, numeric: bool) -> Any:
        column = self.columns[name]
        if column.fault:
            row, reason = column.fault
            raise ValueError(f"{self.place(row, name)}: {self.cells[name][row].as_py()[:60]!r} {reason}.")
        if column.serials is not None:
            if numeric:
                return column.serials
            row = int(np.argmax(column.values.notna()))
            warnings.warn(
                f"{self.place(row, name)}: {column.serials[row]:.10g} is read as the date "
                f"{column.values[row]:%Y-%m-%d}, and the others likewise. If they are not dates, rename the column.",
                stacklevel=3,
            )
        return column.values

    def _spare_name(self, position: int) -> str:
        name = f"column {position + 1}"
        while name in self.header:
            name += "'"
        return name


def numeric_codes(missing: Iterable[float | str]) -> list[float]:
    """Those that are numbers, and so match however a cell spells them."""
    return [parse_number(str(code), ".") for code in missing if re.fullmatch(number_pattern("."), str(code))]


def as_labels(values: pd.Series) -> pd.Categorical:
    """Values as text, in one spelling whatever their type: 3, 3.0 and " 3" are all "3". Empty text is missing."""
    given = pd.Categorical(values)
    texts = [_label(str(value)) for value in given.categories]
    codes, labels = pd.factorize(np.array([text or None for text in texts], object))
    return pd.Categorical.from_codes(np.append(codes, -1)[given.codes], pd.Index(labels, dtype=str))


def _label(text: str) -> str:
    text = plain_name(text)
    return text[:-2] if text.endswith(".0") and text[:-2].lstrip("-").isdecimal() else text


def read_table(path: FilePath, **options: Any) -> pd.DataFrame:
    """A whole file, indexed by line or row. `options` are those of `Table`, which can also read only some columns."""
    return Table(path, **options).to_frame()
