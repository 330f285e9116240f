"""One check on all that a command will write, made before any work so that no result and no earlier file is lost."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from typer import BadParameter

from mogp.support.files import FilePath, atomic_write, check_writable
from mogp.tables.file_names import STANDARD_OUTPUT, TABLES, Format, check_destination, is_model_file

Paths = Mapping[str, FilePath | None]  # by the option that names each; None where it was omitted


def check_destinations(
    inputs: Iterable[FilePath | None],
    *,
    table: tuple[str | None, Format | None] = (None, None),
    files: Paths | None = None,
    models: Paths | None = None,
    folders: Paths | None = None,
) -> None:
    """Each file can be written, and is neither an input nor another output. Only a model replaces a model, and a
    model replaces nothing else. `table` holds --out and --format. `folders` will be created, and may be one folder."""
    sources = [path for path in inputs if path]
    taken = {_identity(parent): option for option, path in _given(folders) for parent in (path, *path.parents)}
    for option, path in _given(models):
        if str(path) == STANDARD_OUTPUT:
            raise BadParameter("A model goes to a file, such as fit.mogp.", param_hint=option)
    for option, path in [*_given(models), *_given({"--out": table[0]}), *_given(files)]:
        if str(path) == STANDARD_OUTPUT:
            continue
        check_writable(path, sources)
        if (other := taken.setdefault(_identity(path), option)) != option:
            raise BadParameter(f"{other} writes {path} too. Give each its own name.", param_hint=option)
        if option in (models or ()):
            _check_for_model(path)
        elif is_model_file(path):
            raise FileExistsError(f"Cannot write {path}: it holds a model, which would be lost. Choose another name.")
    if table[0]:
        check_destination(table[0], table[1])


def _given(paths: Paths | None) -> list[tuple[str, Path]]:
    return [(option, Path(path)) for option, path in (paths or {}).items() if path]


def _identity(path: Path) -> str:
    """Equal for two spellings of one place. Case is ignored, as the usual disks of macOS and Windows ignore it."""
    return os.path.realpath(path).casefold()


def _check_for_model(path: Path) -> None:
    if path.suffix.lower() in TABLES:
        raise ValueError(f"Cannot write a model to {path}, which is the name of a table. End the name in .mogp.")
    if path.suffix.lower() != ".mogp" and path.exists() and path.stat().st_size and not is_model_file(path):
        raise FileExistsError(f"Cannot write {path}: it is not a model, and would be lost. Choose another name.")


def write_figure(path: Path, figure: Any) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower())
