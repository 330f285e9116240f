"""The model file: an uncompressed .npz of plain arrays with a JSON header. Reading it runs no code."""

import json
import os
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from mogp.support.files import FilePath, atomic_write
from mogp.tables.arrays import PLAIN_KINDS, read_array

FORMAT_VERSION = 2
_MANIFEST = "mogp.json"


class ModelFileError(ValueError):
    """A file is not a model that this version of mogp can read."""


def write_archive(path: FilePath, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> None:
    """Write settings that JSON can hold and named arrays to one file, atomically."""
    manifest = {"format_version": FORMAT_VERSION, "arrays": list(arrays), "header": dict(header)}
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        # ZipInfo's fixed date makes equal models equal files.
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(manifest, default=_python_scalar))
        for name, values in arrays.items():
            array = np.asarray(values)
            if array.dtype.kind not in PLAIN_KINDS:
                raise ValueError(f"Cannot save array {name!r} of type {array.dtype}. Convert it to numbers or str.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def read_archive(path: FilePath) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the header and arrays given to `write_archive`, or raise `ModelFileError`.

    The header of a file from an earlier release gains its version, as "older_format".
    """
    with open(path, "rb") as file:
        try:
            archive = zipfile.ZipFile(file)
            _check_members_fit(archive, os.fstat(file.fileno()).st_size)
            manifest = json.loads(archive.read(_MANIFEST))
            if (version := manifest["format_version"]) <= FORMAT_VERSION:
                if version < 1 or not isinstance(manifest["header"], dict):
                    raise ValueError("its header is malformed")
                older = {"older_format": version} if version < FORMAT_VERSION else {}
                return manifest["header"] | older, {name: read_array(archive, name) for name in set(manifest["arrays"])}
        except MemoryError:
            raise
        except Exception as error:  # zipfile, json and NumPy report damage through a dozen unrelated types.
            raise ModelFileError(
                f"{path} is not a mogp model file, or is truncated or corrupt ({error}). "
                "Check the path, or copy or save the model again."
            ) from error
    raise ModelFileError(
        f"{path} has model format {version}, and this mogp reads formats up to {FORMAT_VERSION}. "
        "Upgrade mogp to load it."
    )


def _python_scalar(value: object) -> Any:
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    raise ValueError(f"Cannot save a setting of type {type(value).__name__}. Use numbers, text, lists or dicts.")


def _check_members_fit(archive: zipfile.ZipFile, file_size: int) -> None:
    """Bound the memory that reading takes by the size of the file."""
    members = archive.infolist()
    if any(member.compress_type != zipfile.ZIP_STORED for member in members):
        raise ValueError("it is compressed")
    if sum(member.file_size for member in members) > file_size:
        raise ValueError("it declares more data than it holds")
