"""Tables of numbers that are read a block at a time: arrays, memory-mapped .npy files and Parquet files."""

import os
import threading
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mogp.support.arrays import without_codes
from mogp.support.files import FilePath
from mogp.support.wording import listed
from mogp.tables.arrays import mapped_table
from mogp.tables.formats import PARQUET_OPTIONS

SUFFIXES = (".npy", ".parquet", ".pq")
_READ_BYTES = 2**16  # of each column at a time, however large the file's row groups are
_NUMERIC = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal


class ColumnSurvey(NamedTuple):
    """What a file's metadata or first rows tell of each column [P]."""

    is_numeric: np.ndarray
    needs_reading: np.ndarray  # it may be empty, or count the rows
    index_columns: list[str]  # further columns, which pandas wrote as the index


class Source:
    """[N, P] numbers, with NaN in the gaps. Blocks come as float64."""

    shape: tuple[int, int]
    names: list[Any] | None
    missing: Collection[float] = ()  # codes, which come as NaN

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        """All rows of some columns."""
        raise NotImplementedError

    def stored_columns(self, positions: slice) -> np.ndarray:
        """The same, but in single precision if that is how they are held."""
        return self.columns(positions)

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        """In order, with at most this many rows each."""
        raise NotImplementedError

    def survey(self) -> ColumnSurvey:
        """What each column holds, as far as that shows without reading the table."""
        raise NotImplementedError

    def whole(self) -> np.ndarray | pd.DataFrame:
        """The table, loaded."""
        values = self.columns(slice(None))
        return values if self.names is None else pd.DataFrame(values, columns=self.names, copy=False)


class ArraySource(Source):
    def __init__(self, values: np.ndarray, names: list[Any] | None = None, chosen: np.ndarray | None = None) -> None:
        if chosen is not None and len(chosen) and (np.diff(chosen) == 1).all():  # slices are read much faster
            values, chosen = values[:, chosen[0] : chosen[-1] + 1], None
        self._values, self.names, self._chosen = values, names, chosen
        self.shape = len(values), values.shape[1] if chosen is None else len(chosen)

    def _block(self, rows: slice, positions: slice | np.ndarray) -> np.ndarray:
        values = self._values[rows, positions if self._chosen is None else self._chosen[positions]]
        return without_codes(np.asarray(values, float), self.missing)

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        return self._block(slice(None), positions)

    def stored_columns(self, positions: slice) -> np.ndarray:
        is_plain = self._values.dtype == np.float32 and self._chosen is None and not len(self.missing)
        return np.asarray(self._values[:, positions]) if is_plain else self.columns(positions)

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        return (self._block(slice(start, start + num_rows), slice(None)) for start in range(0, self.shape[0], num_rows))

    def survey(self) -> ColumnSurvey:
        first = self._block(slice(10), slice(None))
        needs_reading = np.isnan(first).all(0) | (np.diff(first, axis=0) == 1).all(0)
        return ColumnSurvey(np.ones(self.shape[1], bool), needs_reading, [])


class ParquetSource(Source):
    def __init__(self, path: Path, names: Sequence[str] | None) -> None:
        # It stays open, since opening takes time in proportion to all its columns.
        self._path, self._file = path, pq.ParquetFile(path, buffer_size=_READ_BYTES, **PARQUET_OPTIONS)
        self._lock, schema = threading.Lock(), self._file.schema_arrow
        self._notes, self._types = schema.pandas_metadata or {}, dict(zip(schema.names, schema.types, strict=True))
        index = self._notes.get("index_columns", ())
        self._stored = [name for name in schema.names if name not in index] if names is None else list(names)
        self.names, self.shape = self._stored, (self._file.metadata.num_rows, len(self._stored))
        if missing := [name for name in self._stored if name not in self._types]:
            raise ValueError(f"{path} has no column {listed(missing)}. It has {listed(schema.names)}.")

    def __reduce__(self) -> tuple:
        return ParquetSource, (self._path, self._stored), {"names": self.names, "missing": self.missing}

    def _is_numeric(self, name: str) -> bool:
        return any(kind(self._types[name]) for kind in _NUMERIC)

    def _numbers(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        for name in (name for name in table.column_names if not self._is_numeric(name)):
            raise ValueError(
                f"Column {name!r} of {self._path} holds {self._types[name]}, not numbers. "
                "Name the outputs, as in on_disk(path, columns=[...])."
            )
        numbers = (column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for column in table.columns)
        return without_codes(np.array(list(numbers)).T, self.missing)

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        with self._lock:
            table = self._file.read([self._stored[k] for k in np.arange(self.shape[1])[positions]])
        return self._numbers(table)

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        return map(self._numbers, self._file.iter_batches(num_rows, columns=self._stored))

    def survey(self) -> ColumnSurvey:
        """From the statistics of the first group of rows."""
        group = self._file.metadata.row_group(0)
        chunks = (group.column(k) for k in range(group.num_columns))
        statistics = {chunk.path_in_schema: chunk.statistics for chunk in chunks}
        periods = {note["field_name"] for note in self._notes.get("columns", ()) if note["numpy_type"][:6] == "period"}
        rows = []
        for name in self._stored:
            is_numeric, summary = self._is_numeric(name) and name not in periods, statistics.get(name)
            is_numeric &= not pa.types.is_boolean(self._types[name])
            span = summary.max - summary.min if is_numeric and summary is not None and summary.has_min_max else None
            rows.append((is_numeric, span in (None, group.num_rows - 1) or (span == 0 and bool(self.missing))))
        index = (note["name"] if isinstance(note, dict) else note for note in self._notes.get("index_columns", ()))
        is_numeric, needs_reading = np.array(rows, bool).T
        return ColumnSurvey(is_numeric, needs_reading, [str(name) for name in index if name])

    def whole(self) -> pd.DataFrame:
        """With dates and categories as such, which inputs may be."""
        frame = self._file.read(self._stored).to_pandas(ignore_metadata=True).set_axis(self.names, axis=1)
        for name in frame.select_dtypes("number", exclude="timedelta") if len(self.missing) else ():
            frame[name] = without_codes(frame[name].to_numpy(float), self.missing)
        return frame


def _array_source(path: Path, columns: Sequence[Any] | None) -> ArraySource:
    values = mapped_table(path)
    if columns is not None and not all(isinstance(k, int | np.integer) and 0 <= k < values.shape[1] for k in columns):
        raise ValueError(f"its columns are numbered 0 to {values.shape[1] - 1}, and have no names")
    return ArraySource(values, None, None if columns is None else np.array(columns, int))


def on_disk(path: FilePath, columns: Sequence[Any] | None = None, missing: float | Sequence[float] = ()) -> Source:
    """Some or all columns of a .npy or Parquet file, for `fit` to read as it goes.

    Args:
        columns: names in a Parquet file, or positions in a .npy file.
        missing: numbers that mark a gap, such as -999.
    """
    file, chosen = Path(path).expanduser(), [columns] if isinstance(columns, str) else columns
    if file.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} cannot be read in parts. Save it as .npy or .parquet, or load it and pass the table.")
    try:
        source = _array_source(file, chosen) if file.suffix.lower() == ".npy" else ParquetSource(file, chosen)
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    if 0 in source.shape:
        raise ValueError(f"{path} gives a table of shape {source.shape}. It needs at least one row and one column.")
    source.missing = np.ravel(missing).tolist()
    return source


def opened(table: Any) -> Any:
    """A file's name as a `Source`; anything else as it is."""
    return on_disk(table) if isinstance(table, str | os.PathLike) else table


def loaded(table: Any, index: pd.Index | None = None) -> Any:
    """A source's rows have no labels, so they take `index`: that of the inputs which they are paired with."""
    table = opened(table)
    if not isinstance(table, Source):
        return table
    whole = table.whole()
    is_paired = isinstance(whole, pd.DataFrame) and index is not None and len(index) == len(whole)
    return pd.DataFrame(whole).set_axis(index) if is_paired else whole
