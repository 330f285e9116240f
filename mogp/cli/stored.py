"""A Parquet or .npy table too large to load. Only its inputs are read here, and `fit` reads the outputs in parts."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from mogp.cli.options import Reading, split_names
from mogp.data.sources import SUFFIXES, Source, on_disk
from mogp.tables import Table
from mogp.tables.cells import Column, Conventions, is_named_as_label, read_column
from mogp.tables.formats import Excerpt
from mogp.tables.layout import column_names
from mogp.tables.reading import numeric_codes

LOADED_COLUMNS, LOADED_CELLS = 4096, 10_000_000
_FIRST_ROWS = 1000  # tell the kind of a column that is not stored as numbers
_BLOCK_CELLS = 4_000_000


def is_large(path: Path) -> bool:
    if path.suffix.lower() in SUFFIXES:
        with suppress(ValueError, OSError):  # `Table` says what is wrong with the file
            num_rows, num_columns = on_disk(path).shape
            return num_columns > LOADED_COLUMNS or num_rows * num_columns > LOADED_CELLS
    return False


class StoredTable(Table):
    """Finds columns by name as a `Table` does. Those of a .npy file are named by `prefix` and their position."""

    def __init__(self, path: Path, reading: Reading, prefix: str = "") -> None:
        self.path, self._read = path, partial(reading.other_table, path)
        self._codes = numeric_codes(split_names(reading.missing))
        source = on_disk(path, missing=self._codes)
        (is_numeric, needs_reading, index), self.num_rows = source.survey(), source.shape[0]
        keys = source.names or range(source.shape[1])
        names = column_names(source.names) if source.names else [f"{prefix}{key}" for key in keys]
        self._numeric = {name: key for name, key, is_number in zip(names, keys, is_numeric, strict=True) if is_number}
        others = [*column_names(index), *(name for name in names if name not in self._numeric)]
        first = self._read(part=Excerpt(others, _FIRST_ROWS)).columns if others else {}
        self.columns = first | dict.fromkeys(self._numeric, Column("number"))
        unsettled = np.flatnonzero(is_numeric & (needs_reading | np.fromiter(map(is_named_as_label, names), bool)))
        size = _BLOCK_CELLS // self.num_rows + 1
        for block in (unsettled[start : start + size] for start in range(0, len(unsettled), size)):
            for position, values in zip(block, source.columns(block).T, strict=True):
                name = names[position]
                self.columns[name] = Column(read_column(name, pa.array(values), Conventions()).kind)

    def select(
        self, wanted: Sequence[str], categorical: Collection[str] = (), numeric: Collection[str] = ()
    ) -> pd.DataFrame:
        return self._read(part=Excerpt(self.find(wanted))).select(wanted, categorical, numeric)

    def categories(self, name: str) -> pd.Categorical:
        return self._read(part=Excerpt([name])).categories(name)

    def source(self, names: list[str]) -> Source:
        for name in (name for name in names if name not in self._numeric):
            raise ValueError(
                f"Column {name!r} of {self.path} is not stored as a column of numbers, as each output of so large a "
                "table must be. Convert it, or leave it out with --exclude."
            )
        source = on_disk(self.path, [self._numeric[name] for name in names], self._codes)
        source.names = names
        return source
