"""Writing results as CSV, TSV, Parquet or JSON, alone or beside the cells of the table that they came from."""

import csv
import io
import json
import sys
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from mogp.support.files import FilePath, atomic_write
from mogp.tables.cells import Column, all_bytes, cast_or_none, joined_text, matching, with_text, without_gaps
from mogp.tables.file_names import COMPRESSIONS, STANDARD_OUTPUT, Format, check_destination
from mogp.tables.formats import plain_column
from mogp.tables.layout import FORMULA_START, TEXT
from mogp.tables.numbers import number_pattern
from mogp.tables.reading import Table

_CELLS_AT_ONCE = 1_000_000
_SIGNED_AMOUNT = r"[+-]\p{Sc}?[\d.,]+(?:e-?\d+)?\p{Zs}?[%\p{Sc}]?"


def write_frame(
    destination: FilePath, frame: pd.DataFrame, *, format: Format | None = None, inputs: Iterable[FilePath] = ()
) -> None:
    """Write `frame` to a file, atomically and never over one of `inputs`, or to "-" for standard output.

    The format follows the file's name unless given, and is otherwise CSV. The index is written if it has a name.
    """
    format = check_destination(destination, format, inputs)
    levels = [name for name in frame.index.names if name is not None]
    columns = [_as_arrow(frame.index.get_level_values(name).to_series()) for name in levels]
    _write(destination, format, list(map(str, [*levels, *frame.columns])), columns + _frame_columns(frame), ",", ".")


def write_table(
    destination: FilePath,
    source: Table,
    *,
    drop: Collection[str] = (),
    fill: pd.DataFrame | None = None,
    append: pd.DataFrame | None = None,
    format: Format | None = None,
) -> None:
    """Write `source` as `write_frame` would. CSV has the source's own separator and decimal mark.

    The columns in `drop` are left out, gaps in the columns of `fill` take its numbers, and the columns of
    `append` follow. Both frames have a row for each row of `source`. Every other cell is kept as it is.
    """
    format = check_destination(destination, format, [source.path])
    is_text, dropped = format in ("csv", "tsv"), set(drop)
    decimal = (source.decimal or ".") if is_text else "."
    fills = {} if fill is None else dict(zip(source.find(list(fill.columns)), _frame_columns(fill), strict=True))
    names, columns = [], []
    for name, (label, cells) in zip(source.header, source.cells.items(), strict=True):
        column = source.columns.get(label)
        if label in dropped or (column is None and not is_text):
            continue
        if not is_text and cells.type == TEXT and column and not column.fault:
            cells = pa.array(column.values, from_pandas=True) if label in fills else _typed(cells, column)
        names.append(name if is_text else label)
        columns.append(_filled(cells, column, fills[label], decimal) if column and label in fills else cells)
    if append is not None:
        names, columns = names + list(append.columns), columns + _frame_columns(append)
    _write(destination, format, names, columns, source.separator, decimal)


def _typed(cells: pa.Array, column: Column) -> pa.Array:
    """Text as the numbers or dates that it spells, for a format that has types."""
    if column.kind not in ("number", "counter", "date"):
        return cells
    whole = cast_or_none(without_gaps(cells), pa.int64())
    return pa.array(column.values, from_pandas=True) if whole is None else whole


def _as_arrow(values: pd.Series) -> pa.Array:
    try:
        column = pa.array(values.astype(str) if isinstance(values.dtype, pd.PeriodDtype) else values)
    except pa.ArrowException:  # cells of mixed types
        column = pa.array(values.astype(str))
    return plain_column(column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column)


def _frame_columns(frame: pd.DataFrame) -> list[pa.Array]:
    if set(frame.dtypes) == {np.dtype(np.float64)}:
        return [pa.array(values, from_pandas=True) for values in np.ascontiguousarray(frame.to_numpy().T)]
    return [_as_arrow(values) for _, values in frame.items()]


def _spelled(numbers: pa.Array, decimal: str) -> pa.Array:
    text = numbers.cast(TEXT)
    return text if decimal == "." else pc.replace_substring(text, ".", decimal)


def _filled(cells: pa.Array, column: Column, numbers: pa.Array, decimal: str) -> pa.Array:
    gaps = pc.and_(pa.array(pd.isna(column.values)), numbers.is_valid())
    if not gaps.true_count:
        return cells
    if cells.type == TEXT:
        text = _spelled(pc.multiply(numbers, 100) if column.is_share else numbers, decimal)
        if column.unit == "%":
            text = pc.binary_join_element_wise(text, *pa.array(["%", ""], TEXT))
        return pc.if_else(gaps, text, cells)
    kind = cells.type if pa.types.is_floating(cells.type) else pa.float64()
    return pc.if_else(gaps, numbers.cast(kind), cells.cast(kind, safe=False))


def _write(
    destination: FilePath, format: Format, names: list[str], columns: list[pa.Array], separator: str, decimal: str
) -> None:
    for name, count in Counter(filter(None, names)).items():
        if count > 1:
            raise ValueError(f"The result would have two columns {name!r}. Rename or delete that of the table.")
    with ExitStack() as stack:
        if destination == STANDARD_OUTPUT:
            sys.stdout.flush()
            stack.callback(sys.stdout.buffer.flush)
        file = sys.stdout.buffer if destination == STANDARD_OUTPUT else stack.enter_context(atomic_write(destination))
        if compress := COMPRESSIONS.get(Path(destination).suffix.lower()):
            file = stack.enter_context(compress(file, "wb"))
        if format == "parquet":
            pyarrow.parquet.write_table(pa.table(columns, names), file, use_dictionary=False)
        elif format == "json":
            _write_json(file, names, columns)
        else:
            _write_delimited(file, names, columns, "\t" if format == "tsv" else separator, decimal)


def _briefly(column: pa.Array) -> pa.Array:
    """Dates in the coarsest unit that holds them, so that a time is written only if some cell has one.

    A duration becomes its seconds.
    """
    if pa.types.is_duration(column.type):
        return _as_arrow(column.to_pandas().dt.total_seconds())
    if not pa.types.is_timestamp(column.type):
        return column
    if column.type.tz:
        return _as_arrow(column.to_pandas().astype(str))
    for kind in (pa.date32(), *map(pa.timestamp, ("s", "ms", "us"))):
        coarse = column.cast(kind, safe=False)
        if coarse.cast(column.type, safe=False).equals(column):
            return coarse
    return column


def _as_json(column: pa.Array) -> pa.Array:
    """JSON has no NaN or infinity, so they become null."""
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    elif column.type == TEXT or pa.types.is_temporal(column.type):
        encoded = column.cast(TEXT).dictionary_encode()
        quoted = [json.dumps(text, ensure_ascii=False) for text in encoded.dictionary.to_pylist()]
        column = pa.array(quoted, TEXT).take(encoded.indices)
    return column.cast(TEXT)


def _write_json(file: IO[bytes], names: list[str], columns: list[pa.Array]) -> None:
    """An array with an object for each row."""
    keys = [f"{json.dumps(name, ensure_ascii=False)}: " for name in names]
    prefixes = [f",\n{{{key}" for key in keys[:1]] + [f", {key}" for key in keys[1:]]
    *starts, end, nothing = pa.array([*prefixes, "}", ""], TEXT)
    columns, size = list(map(_briefly, columns)), max(1, _CELLS_AT_ONCE // max(1, len(names)))
    file.write(b"[")
    for first in range(0, len(columns[0]) if columns else 0, size):
        cells = (_as_json(column.slice(first, size)) for column in columns)
        parts = chain.from_iterable(zip(starts, cells, strict=True))
        rows = pc.binary_join_element_wise(*parts, end, nothing, null_handling="replace", null_replacement="null")
        file.write(all_bytes(rows)[first == 0 :])  # The first row has no comma before it.
    file.write(b"\n]\n")


def _write_delimited(file: IO[bytes], names: list[str], columns: list[pa.Array], separator: str, decimal: str) -> None:
    file.write(_csv_lines([_guarded(pa.array(names, TEXT)).to_pylist()], separator))
    columns = list(map(_briefly, columns))
    if decimal != ".":
        columns = [_spelled(column, decimal) if pa.types.is_floating(column.type) else column for column in columns]
    columns = with_text(columns, text := _guarded(joined_text(columns)))
    if len(columns) == 1 and (columns[0].null_count or (len(text) and "" in columns[0].to_pylist())):
        # Arrow would write a gap as a blank line, which readers skip. `csv` writes "".
        file.write(_csv_lines(([cell] for cell in columns[0].cast(TEXT).to_pylist()), separator))
        return
    # Arrow quotes all text or none.
    quoting = "needed" if any(map(all_bytes(text).__contains__, f'{separator}"\r\n'.encode())) else "none"
    options = pyarrow.csv.WriteOptions(include_header=False, delimiter=separator, quoting_style=quoting)
    pyarrow.csv.write_csv(pa.table(columns, names), file, options)


def _csv_lines(rows: Iterable[list[str]], separator: str) -> bytes:
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator="\n").writerows(rows)
    return text.getvalue().encode()


def _guarded(text: pa.Array) -> pa.Array:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    suspects = pc.match_substring_regex(text, rf"^\s*{FORMULA_START}")
    if not suspects.true_count:
        return text
    numbers = f"{number_pattern('.')}|{number_pattern(',')}|{_SIGNED_AMOUNT}|--?|-inf"
    formulas = pc.and_not(suspects, matching(text, numbers))
    return pc.if_else(formulas, pc.utf8_replace_slice(text, 0, 0, "'"), text) if formulas.true_count else text
