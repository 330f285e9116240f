"""Tables of numbers that are read a block at a time: arrays, memory-mapped .npy files and Parquet files."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from mogp.checked_table import listed
from mogp.files import FilePath

_READ_BYTES = 2**16  # of each column at a time, however large the file's row groups are


class Source:
    """[N, P] numbers, with NaN in the gaps. Blocks come as float64."""

    shape: tuple[int, int]
    names: list[Any] | None

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        """In order, with at most this many rows each."""
        raise NotImplementedError

    def whole(self) -> np.ndarray | pd.DataFrame:
        values = self.columns(slice(None))
        return values if self.names is None else pd.DataFrame(values, columns=self.names, copy=False)


class ArraySource(Source):
    def __init__(self, values: np.ndarray, names: list[Any] | None = None, chosen: np.ndarray | None = None) -> None:
        self._values, self.names, self._chosen = values, names, chosen
        self.shape = len(values), values.shape[1] if chosen is None else len(chosen)

    def _block(self, rows: slice, positions: slice | np.ndarray) -> np.ndarray:
        return np.asarray(self._values[rows, positions if self._chosen is None else self._chosen[positions]], float)

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        return self._block(slice(None), positions)

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        return (self._block(slice(start, start + num_rows), slice(None)) for start in range(0, self.shape[0], num_rows))


class ParquetSource(Source):
    names: list[str]

    def __init__(self, path: Path, names: Sequence[str] | None) -> None:
        self._path = path
        with self._open() as file:
            schema, num_rows = file.schema_arrow, file.metadata.num_rows
        index = [name for name in (schema.pandas_metadata or {}).get("index_columns", ()) if isinstance(name, str)]
        self.names = [name for name in schema.names if name not in index] if names is None else list(names)
        self._types, self.shape = dict(zip(schema.names, schema.types, strict=True)), (num_rows, len(self.names))
        if missing := [name for name in self.names if name not in self._types]:
            raise ValueError(f"{path} has no column {listed(missing)}. It has {listed(schema.names)}.")

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self._path, buffer_size=_READ_BYTES, pre_buffer=False)

    def _numbers(self, table: pa.Table | pa.RecordBatch) -> np.ndarray:
        kinds = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean, pa.types.is_decimal
        for name in (name for name in table.column_names if not any(kind(self._types[name]) for kind in kinds)):
            raise ValueError(
                f"Column {name!r} of {self._path} holds {self._types[name]}, not numbers. "
                "Name the outputs, as in on_disk(path, columns=[...])."
            )
        numbers = (column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False) for column in table.columns)
        return np.array(list(numbers)).T

    def columns(self, positions: slice | np.ndarray) -> np.ndarray:
        with self._open() as file:
            return self._numbers(file.read([self.names[k] for k in np.arange(self.shape[1])[positions]]))

    def batches(self, num_rows: int) -> Iterator[np.ndarray]:
        with self._open() as file:
            yield from map(self._numbers, file.iter_batches(num_rows, columns=self.names))

    def whole(self) -> pd.DataFrame:
        """With dates and categories as such, which inputs may be."""
        with self._open() as file:
            return file.read(self.names).to_pandas(ignore_metadata=True)


def _array_source(path: Path, columns: Sequence[Any] | None) -> ArraySource:
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(values, np.ndarray) or values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
        raise ValueError("it does not hold one table of real numbers")
    values = values.reshape(len(values), -1)
    if columns is not None and not all(isinstance(k, int | np.integer) and 0 <= k < values.shape[1] for k in columns):
        raise ValueError(f"its columns are numbered 0 to {values.shape[1] - 1}, and have no names")
    return ArraySource(values, None, None if columns is None else np.array(columns, int))


def on_disk(path: FilePath, columns: Sequence[Any] | None = None) -> Source:
    """Some or all columns of a .npy or Parquet file, for `fit` to read as it goes.

    Args:
        columns: names in a Parquet file, or positions in a .npy file.
    """
    file, chosen = Path(path).expanduser(), [columns] if isinstance(columns, str) else columns
    if file.suffix.lower() not in (".npy", ".parquet", ".pq"):
        raise ValueError(f"{path} cannot be read in parts. Save it as .npy or .parquet, or load it and pass the table.")
    try:
        source = _array_source(file, chosen) if file.suffix.lower() == ".npy" else ParquetSource(file, chosen)
    except (ValueError, EOFError) as error:
        raise ValueError(f"Cannot use {path}: {error}") from error
    if 0 in source.shape:
        raise ValueError(f"{path} gives a table of shape {source.shape}. It needs at least one row and one column.")
    return source


def opened(table: Any) -> Any:
    """A file's name as a `Source`; anything else as it is."""
    return on_disk(table) if isinstance(table, str | os.PathLike) else table


def loaded(table: Any) -> Any:
    table = opened(table)
    return table.whole() if isinstance(table, Source) else table
