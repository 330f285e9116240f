"""What a file's name says of its format. This loads no large library, so that wrong usage is answered at once."""

import bz2
import gzip
import lzma
import sys
import zipfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, get_args

from mogp.support.files import FilePath, check_writable

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET = (".parquet", ".pq")
NETCDF = (".nc", ".nc4", ".cdf")
TABLES = (".csv", ".tsv", ".json", ".npy", *WORKBOOKS, *PARQUET, *NETCDF, *COMPRESSIONS)
STANDARD_OUTPUT = "-"
Format = Literal["csv", "tsv", "parquet", "json"]
_BY_SUFFIX: dict[str, Format] = {".tsv": "tsv", ".json": "json", **dict.fromkeys(PARQUET, "parquet")}


def is_page(path: FilePath) -> bool:
    return Path(path).suffix.lower() in (".html", ".htm")


def is_model_file(path: FilePath) -> bool:
    try:
        return zipfile.Path(path, "mogp.json").exists()
    except (OSError, zipfile.BadZipFile):
        return False


def check_destination(destination: FilePath, format: Format | None = None, inputs: Iterable[FilePath] = ()) -> Format:
    """The format in which a table would be written. Raises now, before any long computation, if it cannot be."""
    if format not in (None, *get_args(Format)):
        raise ValueError(f"format is {format!r}. Give one of {', '.join(get_args(Format))}.")
    if destination == STANDARD_OUTPUT:
        if format == "parquet" and sys.stdout.isatty():
            raise ValueError("Parquet cannot be shown in a terminal. Give a file with --out, or redirect it.")
        return format or "csv"
    check_writable(destination, inputs)
    path = Path(str(destination).lower())
    suffix = (path.with_suffix("") if path.suffix in COMPRESSIONS else path).suffix
    if suffix in (*WORKBOOKS, *NETCDF, ".npy", ".npz", ".zip", ".jsonl", ".mogp"):
        raise ValueError(
            f"Cannot write {destination}: end its name in .csv, which Excel opens, .tsv, .parquet or .json."
        )
    return format or _BY_SUFFIX.get(suffix, "csv")
