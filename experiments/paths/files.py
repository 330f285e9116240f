"""Reading and writing tables, beside pandas and pyarrow."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

from experiments.paths.bench import Bench
from experiments.paths.timing import OURS, Growth, Timing, timed
from mogp.tables import read_table, write_frame

_STATIONS = 50


def _dates(path: Path) -> list[str]:
    return ["date"] * path.stem.startswith("long")


_READERS: dict[str, dict[str, Callable[[Path], Any]]] = {
    "csv": {
        # Its default parser is quicker, but misreads the last digits.
        "pandas": lambda path: pd.read_csv(path, float_precision="round_trip", parse_dates=_dates(path)),
        "pyarrow": lambda path: pyarrow.csv.read_csv(path).to_pandas(),
    },
    "parquet": {"pandas": pd.read_parquet},
    "xlsx": {"pandas": lambda path: pd.read_excel(path, engine="calamine")},
}
_WRITERS: dict[str, dict[str, Callable[[Path, pd.DataFrame], Any]]] = {
    "csv": {
        "pandas": lambda path, frame: frame.to_csv(path, index=False),
        "pyarrow": lambda path, frame: pyarrow.csv.write_csv(pa.Table.from_pandas(frame), path),
    },
    "parquet": {"pandas": lambda path, frame: frame.to_parquet(path)},
    "json": {"pandas, to 15 decimals": lambda path, frame: frame.to_json(path, orient="records", double_precision=15)},
}
_NAMES = {"csv": "CSV", "parquet": "Parquet", "json": "JSON", "xlsx": "Excel"}


def run(bench: Bench) -> None:
    if bench.quick:
        bench.run(read_and_write, 100, None, ["csv", "parquet", "json", "xlsx"], bench.folder)
        return
    bench.run(read_and_write, 1000, 20, ["csv", "xlsx"], bench.folder)
    bench.run(read_and_write, 2000, 1000, ["csv", "parquet", "json"], bench.folder)
    bench.run(read_and_write, 100, 20_000, ["csv", "parquet"], bench.folder)
    bench.run(read_and_write, 1_000_000, None, ["csv", "parquet"], bench.folder)
    bench.run(grow, 2000, 200, bench.folder)


def _frame(rows: int, columns: int | None) -> pd.DataFrame:
    """Without a number of columns, a long table."""
    rng = np.random.default_rng(0)
    if columns:
        return pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("y")
    hours = pd.date_range("2020-01-01", periods=rows // _STATIONS, freq="h", unit="us")
    stations = [f"S{number}" for number in range(_STATIONS)] * len(hours)
    return pd.DataFrame({"date": hours.repeat(_STATIONS), "station": stations, "value": rng.normal(size=rows)})


def _warm_up(folder: Path) -> None:
    """The first call of each library loads parts of it."""
    frame = _frame(_STATIONS, None)
    for suffix in ("csv", "parquet"):
        for write in (write_frame, *_WRITERS[suffix].values()):
            write(folder / f"long.{suffix}", frame)
        for read in (read_table, *_READERS[suffix].values()):
            read(folder / f"long.{suffix}")


def read_and_write(rows: int, columns: int | None, suffixes: list[str], folder: Path) -> Iterator[Timing]:
    _warm_up(folder)
    frame, case = _frame(rows, columns), f"{rows:,} × " + (f"{columns:,}" if columns else "date, name, value")
    for suffix in suffixes:
        path = folder / f"{'wide' if columns else 'long'}.{suffix}"
        if suffix == "xlsx":
            frame.to_excel(path, index=False)
        # Ours comes last, so that its file is the one that all of them read.
        for by, write in (_WRITERS[suffix] | {OURS: write_frame} if suffix in _WRITERS else {}).items():
            with timed(f"Write {_NAMES[suffix]}", case, by) as timing:
                write(path, frame)
            yield timing
        for by, read in (_READERS[suffix] | {OURS: read_table} if suffix in _READERS else {}).items():
            pa.default_memory_pool().release_unused()
            with timed(f"Read {_NAMES[suffix]}", case, by) as timing:
                read(path)
            yield timing


def grow(rows: int, columns: int, folder: Path) -> Iterator[Timing]:
    _warm_up(folder)
    for size, axis in (((rows, columns), None), ((10 * rows, columns), "N"), ((rows, 10 * columns), "P")):
        frame, case, growth = _frame(*size), f"{rows:,} × {columns:,}", axis and Growth(axis)
        for suffix in ("csv", "parquet"):
            with timed(f"Write {_NAMES[suffix]}", case, growth=growth) as timing:
                write_frame(folder / f"table.{suffix}", frame)
            yield timing
            pa.default_memory_pool().release_unused()
            with timed(f"Read {_NAMES[suffix]}", case, growth=growth) as timing:
                read_table(folder / f"table.{suffix}")
            yield timing
