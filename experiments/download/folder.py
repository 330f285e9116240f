"""Fills in what a data folder lacks, from catalogue.toml. Converted files that are already there are never touched."""

import argparse
import os
import pkgutil
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from mogp.support.files import atomic_write

GITHUB = "https://raw.githubusercontent.com"
_CAUTION = "A licence below is that of whoever carries the file, and the data's owner may have other terms."


class Source(NamedTuple):
    name: str
    location: str  # owner/repository/commit/path
    sha256: str


class DataSet(NamedTuple):
    name: str
    files: list[str]
    credit: str
    licence: str
    sources: list[Source]
    mean_size: float | None = None  # of the numbers in the first file's first table


DATA_SETS = {
    name: DataSet(name, **entry | {"sources": [Source(**source) for source in entry["sources"]]})
    for name, entry in tomllib.loads(Path(__file__).with_name("catalogue.toml").read_text("utf-8")).items()
}


def fetch(source: Source, folder: Path, mirror: str) -> Path:
    """The source's file in `folder`, downloaded unless it is there with the right checksum."""
    import pooch

    url = f"{mirror.rstrip('/')}/{source.location}"
    try:
        return Path(pooch.retrieve(url, source.sha256, source.name, folder, downloader=pooch.HTTPDownloader()))
    except OSError as error:
        raise SystemExit(
            f"Could not fetch {url} ({error}). Try again, give a --mirror, or save that file as {folder / source.name}."
        ) from error
    except ValueError as error:
        raise SystemExit(
            f"{url} is not the pinned file, whose SHA-256 is {source.sha256}, so it was discarded. "
            "Try again, or give another --mirror."
        ) from error


def _write(content: pd.DataFrame | dict, path: Path) -> None:
    with atomic_write(path) as file:
        if isinstance(content, pd.DataFrame):
            content.to_csv(file, index=False, lineterminator="\n", compression="gzip" if path.suffix == ".gz" else None)
        else:
            np.savez_compressed(file, **content)


def _check(data_set: DataSet, content: pd.DataFrame | dict) -> None:
    values = content.select_dtypes(float) if isinstance(content, pd.DataFrame) else next(iter(content.values()))
    size = np.abs(np.asarray(values, float)).mean()
    if not np.isclose(size, data_set.mean_size, rtol=1e-7, atol=0):
        raise SystemExit(
            f"The converted {data_set.name} is not the benchmarks': its mean size is {size:.8g}, not "
            f"{data_set.mean_size}. It was not written. Leave it out with --only."
        )


def _complete(data_set: DataSet, folder: Path, mirror: str) -> None:
    paths = [folder / name for name in data_set.files]
    if all(path.exists() for path in paths):
        return
    sources = [fetch(source, folder / "upstream", mirror) for source in data_set.sources]
    contents = pkgutil.resolve_name(f"experiments.download.conversions:{data_set.name}")(*sources)
    if data_set.mean_size is not None:
        _check(data_set, contents[0])
    for content, path in zip(contents, paths, strict=True):
        if not path.exists():
            _write(content, path)


def add_options(parser: argparse.ArgumentParser) -> None:
    usual = os.environ.get("MOGP_DATA_DIR") or "data"
    parser.add_argument("--data", type=Path, default=usual, help="by default MOGP_DATA_DIR, or else ./data")
    parser.add_argument("--mirror", default=GITHUB, help="an address that serves owner/repository/commit/path")


def provide_or_exit(names: Iterable[str], options: argparse.Namespace) -> None:
    """Prints the data sets' credits and licences, and then downloads and converts those that the folder lacks."""
    data_sets = [DATA_SETS[name] for name in dict.fromkeys(names)]
    notices = (f"{own.name}\n  Credit: {own.credit}\n  Licence: {own.licence}" for own in data_sets)
    print(_CAUTION, *notices, sep="\n", end="\n\n", flush=True)
    try:
        for data_set in data_sets:
            _complete(data_set, options.data / data_set.name, options.mirror)
    except ModuleNotFoundError as error:
        raise SystemExit(f'Downloading the data needs {error.name}. Run: pip install ".[experiments]"') from error
    except OSError as error:
        raise SystemExit(str(error)) from error
