"""The formats that are read, each turned into a `Sheet`. The end of a file's name says which it has."""

import lzma
import math
import os
import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet
import python_calamine as calamine

from mogp.support.files import FilePath
from mogp.support.wording import listed
from mogp.tables.arrays import array_columns, mapped_table, read_array
from mogp.tables.delimited import read_delimited
from mogp.tables.file_names import COMPRESSIONS, NETCDF, PARQUET, WORKBOOKS
from mogp.tables.layout import TEXT, Sheet, check_size, column_names, plain_name
from mogp.tables.workbooks import read_workbook

# Old INT96 timestamps are otherwise taken in nanoseconds, which wrap around outside 1677 to 2262.
PARQUET_OPTIONS = {"pre_buffer": False, "coerce_int96_timestamp_unit": "us"}
_DAMAGE = (
    EOFError,
    OSError,
    KeyError,
    NotImplementedError,
    zlib.error,
    lzma.LZMAError,
    zipfile.BadZipFile,
    pa.ArrowException,
    calamine.CalamineError,
)


class Excerpt(NamedTuple):
    names: Collection[str]
    num_rows: int | None = None  # the first so many, or all


def read_sheet(path: FilePath, encoding: str, decimal: str | None, sheet: str | None, part: Excerpt | None) -> Sheet:
    suffix = Path(path).suffix.lower()
    with open(path, "rb") as file:
        try:
            check_size(num_bytes=0 if part else os.fstat(file.fileno()).st_size)
            if suffix == ".mogp":
                raise ValueError("is a model, not a table. Give a file of data here.")
            if suffix in WORKBOOKS:
                if zipfile.is_zipfile(file):
                    _open_zip(file)  # for its checks
                return read_workbook(file, sheet, decimal)
            if sheet is not None:
                raise ValueError("is not a workbook, so it has no sheets. Omit --sheet.")
            if suffix in PARQUET:
                return _read_parquet(file, part)
            if suffix in NETCDF:
                from mogp.tables.netcdf import netcdf_columns  # only such files wait for xarray

                return _array_sheet(netcdf_columns(file))
            if suffix == ".npy":
                return _read_npy(path, part)
            if suffix == ".npz":
                return _read_npz(file)
            if suffix == ".zip":
                return read_delimited(_only_member(file), encoding)
            return read_delimited(COMPRESSIONS[suffix](file) if suffix in COMPRESSIONS else file, encoding)
        except _DAMAGE as error:
            raise ValueError(
                f"{path} is damaged, or is not a {suffix or 'text'} file ({error}). Save or copy it again."
            ) from None
        except ValueError as error:
            raise ValueError(f"{path} {error}") from None


def _open_zip(file: IO[bytes]) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(file)
    check_size(num_bytes=sum(member.file_size for member in archive.infolist()))
    if any(member.flag_bits & 1 for member in archive.infolist()):
        raise ValueError("needs a password. Save it without one.")
    return archive


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = _open_zip(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(names) != 1:
        raise ValueError(f"holds {len(names)} files ({listed(names)}). Unpack the one to read.")
    return archive.open(names[0])


def _parquet_part(source: pyarrow.parquet.ParquetFile, part: Excerpt) -> pa.Table:
    wanted = set(part.names)
    names = [name for name in source.schema_arrow.names if plain_name(name) in wanted]
    check_size(part.num_rows or source.metadata.num_rows, len(names))
    if part.num_rows and names:
        return pa.Table.from_batches([next(source.iter_batches(part.num_rows, columns=names))])
    return source.read(names, use_threads=False)


def _read_parquet(file: IO[bytes], part: Excerpt | None) -> Sheet:
    source = pyarrow.parquet.ParquetFile(file, **PARQUET_OPTIONS)
    if part is None:
        groups = map(source.metadata.row_group, range(source.num_row_groups))
        num_bytes = sum(group.total_byte_size for group in groups)
        check_size(source.metadata.num_rows, source.metadata.num_columns, num_bytes)
    table = _parquet_part(source, part) if part else source.read(use_threads=False)
    names, columns = table.column_names, [column.combine_chunks() for column in table.columns]
    notes = source.schema_arrow.pandas_metadata or {}
    for note in notes.get("columns", ()):
        if note["numpy_type"].startswith("period") and note["field_name"] in names:  # stored as counts since 1970
            position = names.index(note["field_name"])
            periods = pd.PeriodDtype(note["numpy_type"]).__from_arrow__(columns[position])
            columns[position] = pa.array(periods.to_timestamp().to_numpy())
    for index in notes.get("index_columns", ()):
        if isinstance(index, dict) and index["name"]:  # An evenly spaced index is stored as a note alone.
            values = range(index["start"], index["stop"], index["step"])
            if len(values) == source.metadata.num_rows:
                names, columns = [str(index["name"]), *names], [pa.array(values[: table.num_rows]), *columns]
    return _typed_sheet(names, columns)


def _read_npy(path: FilePath, part: Excerpt | None) -> Sheet:
    """Its columns are named by their positions."""
    try:
        values = mapped_table(path)
    except ValueError as error:
        raise ValueError(f"cannot be read: {error}. Save one array of numbers with np.save.") from None
    positions = list(map(int, part.names)) if part else range(values.shape[1])
    values = values[: part.num_rows] if part else values
    check_size(len(values), len(positions))
    return _array_sheet(dict(zip(map(str, positions), np.ascontiguousarray(values[:, positions].T), strict=True)))


def _read_npz(file: IO[bytes]) -> Sheet:
    archive = _open_zip(file)
    try:
        arrays = {name[:-4]: read_array(archive, name[:-4]) for name in archive.namelist() if name.endswith(".npy")}
    except ValueError as error:
        raise ValueError(f"cannot be read: {error}. Save it with arrays of numbers, dates or str only.") from None
    largest = max(arrays.values(), key=lambda array: (array.ndim > 1, array.size), default=np.empty(0))
    count = len(largest) if largest.ndim else 0
    by_row = {name: array for name, array in arrays.items() if array.shape[:1] == (count,)}
    check_size(count, sum(math.prod(array.shape[1:]) for array in by_row.values()))
    return _array_sheet(array_columns(by_row, {name: array for name, array in arrays.items() if name not in by_row}))


def _array_sheet(columns: dict[str, np.ndarray]) -> Sheet:
    return _typed_sheet(list(columns), list(map(_numpy_column, columns.values())))


def _numpy_column(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "mM":
        return pa.array(values.astype(f"{values.dtype.kind}8[us]"))
    if values.dtype.kind in "cS":
        return pa.array(values.astype(str))
    return pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))


def _typed_sheet(names: list[str], columns: list[pa.Array]) -> Sheet:
    if not columns or not len(columns[0]):
        raise ValueError("has no rows of data.")
    index = pd.RangeIndex(1, len(columns[0]) + 1, name="row")
    return Sheet(column_names(names), list(map(plain_column, columns)), index)


def plain_column(column: pa.Array) -> pa.Array:
    """Numbers, truth values, timestamps and durations as they are, and everything else as TEXT."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return plain_column(column.dictionary_decode())
    if pa.types.is_string(kind) or kind == TEXT:
        return pc.utf8_trim_whitespace(column.cast(TEXT))
    if pa.types.is_date(kind):
        return column.cast(pa.timestamp("us"))
    if pa.types.is_decimal(kind) or pa.types.is_float16(kind) or pa.types.is_null(kind):
        return column.cast(pa.float64())
    if pa.types.is_primitive(kind) and not pa.types.is_time(kind):
        return column
    return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], TEXT)
