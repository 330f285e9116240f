"""Fills in what a data folder lacks. Converted files that are already there are never touched."""

import argparse
import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from experiments.download import conversions
from experiments.download.catalogue import DATA_SETS, DataSet, Source
from mogp.support.files import atomic_write

GITHUB = "https://raw.githubusercontent.com"
_CAUTION = "A licence below is that of whoever carries the file, and the data's owner may have other terms."


class DownloadError(Exception):
    """A source could not be fetched, or is not the file that was pinned."""


def fetch(source: Source, folder: Path, mirror: str) -> Path:
    """The source's file in `folder`, downloaded unless it is there with the right checksum."""
    import pooch
    import requests

    url = f"{mirror.rstrip('/')}/{source.location}"
    try:
        return Path(pooch.retrieve(url, source.sha256, source.name, folder, downloader=pooch.HTTPDownloader()))
    except requests.RequestException as error:
        raise DownloadError(
            f"Could not fetch {url} ({error}). Try again, give a --mirror, or save that file as {folder / source.name}."
        ) from error
    except ValueError as error:
        raise DownloadError(
            f"{url} is not the pinned file, whose SHA-256 is {source.sha256}, so it was discarded. "
            "Try again, or give another --mirror."
        ) from error


def _write(content: pd.DataFrame | conversions.Arrays, path: Path) -> None:
    with atomic_write(path) as file:
        if isinstance(content, pd.DataFrame):
            content.to_csv(file, index=False, lineterminator="\n", compression="gzip" if path.suffix == ".gz" else None)
        else:
            np.savez_compressed(file, **content)


def _check(data_set: DataSet, content: pd.DataFrame | conversions.Arrays) -> None:
    values = content.select_dtypes(float) if isinstance(content, pd.DataFrame) else next(iter(content.values()))
    size = np.abs(np.asarray(values, float)).mean()
    if not np.isclose(size, data_set.mean_size, rtol=1e-7, atol=0):
        raise DownloadError(
            f"The converted {data_set.name} is not the benchmarks': its mean size is {size:.8g}, not "
            f"{data_set.mean_size}. It was not written. Leave it out with --only."
        )


def _complete(data_set: DataSet, folder: Path, mirror: str) -> None:
    paths = [folder / name for name in data_set.files]
    if all(path.exists() for path in paths):
        return
    sources = [fetch(source, folder / "upstream", mirror) for source in data_set.sources]
    contents = getattr(conversions, data_set.name)(*sources)
    if data_set.mean_size is not None:
        _check(data_set, contents[0])
    for content, path in zip(contents, paths, strict=True):
        if not path.exists():
            _write(content, path)


def provide(names: Iterable[str], folder: Path, mirror: str) -> None:
    """Prints the data sets' credits and licences, and then downloads and converts those that `folder` lacks."""
    data_sets = [DATA_SETS[name] for name in dict.fromkeys(names)]
    print(_CAUTION, *(data_set.notice for data_set in data_sets), sep="\n", end="\n\n", flush=True)
    for data_set in data_sets:
        _complete(data_set, folder / data_set.name, mirror)


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--data",
        type=Path,
        default=os.environ.get("MOGP_DATA_DIR") or "data",
        help="the data folder; by default MOGP_DATA_DIR, or else ./data",
    )
    parser.add_argument("--mirror", default=GITHUB, help="an address that serves owner/repository/commit/path")


def provide_or_exit(names: Iterable[str], options: argparse.Namespace) -> None:
    try:
        provide(names, options.data, options.mirror)
    except ModuleNotFoundError as error:
        raise SystemExit(f'Downloading the data needs {error.name}. Run: pip install ".[experiments]"') from error
    except (DownloadError, OSError) as error:
        raise SystemExit(str(error)) from error
