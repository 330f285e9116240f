"""NumPy's files, read without pickle, and arrays as columns named by place: `sst[lat=14.5 lon=150.5]`, or `Y[7]`."""

import math
import zipfile
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np

from mogp.support.files import FilePath

_LARGEST_EMPTY = 10**9  # An array with an axis of length zero takes no bytes, whatever its other axes.
PLAIN_KINDS = "biufcmMSU"  # Booleans, numbers, times and fixed-width text: nothing that needs pickle.


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array of an .npz file. It is allocated only if the file holds all that it declares."""
    info = archive.getinfo(f"{name}.npy")
    with archive.open(info) as member:
        if np.lib.format.read_magic(member) != (1, 0):
            raise ValueError(f"array {name!r} has an unknown layout")
        shape, _, dtype = np.lib.format.read_array_header_1_0(member)
        if dtype.kind not in PLAIN_KINDS or dtype.itemsize == 0:
            raise ValueError(f"array {name!r} has type {dtype}")
        declared, held = math.prod(shape) * dtype.itemsize, info.file_size - member.tell()
        if declared != held:
            raise ValueError(f"array {name!r} declares {declared} bytes and holds {held}")
        if math.prod(filter(None, shape)) > max(held, _LARGEST_EMPTY):
            raise ValueError(f"array {name!r} is empty, yet declares the shape {shape}")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)


def mapped_table(path: FilePath) -> np.ndarray:
    """A .npy file as [N, P] numbers, which stay on disk."""
    values = np.load(path, mmap_mode="r", allow_pickle=False)
    if not isinstance(values, np.ndarray) or values.ndim not in (1, 2) or values.dtype.kind not in "fiub":
        raise ValueError("it does not hold one table of real numbers")
    return values[:, None] if values.ndim == 1 else values


def axis_labels(size: int, coordinates: Mapping[str, np.ndarray]) -> list[str]:
    """A label for each place along an axis: its coordinates if they tell the places apart, or else its position."""
    parts = [[f"{name}={value!s}" for value in values] for name, values in coordinates.items()]
    labels = list(map(" ".join, zip(*parts, strict=True)))
    return labels if len(set(labels)) == size else list(map(str, range(size)))


def cell_names(name: str, axes: Sequence[Sequence[str]]) -> list[str]:
    """The names of an array's cells in row-major order, from the labels along each axis."""
    return [f"{name}[{' '.join(place)}]" for place in product(*axes)] if axes else [name]


def array_columns(by_row: Mapping[str, np.ndarray], others: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The columns of arrays whose first axis is the row. A vector among `others` labels the one axis of its length."""
    columns: dict[str, np.ndarray] = {}
    for name, array in sorted(by_row.items(), key=lambda item: item[1].ndim):
        shape = array.shape[1:]
        axes = [
            axis_labels(size, {key: v for key, v in others.items() if v.shape == (size,) and shape.count(size) == 1})
            for size in shape
        ]
        names = cell_names(name, axes)
        columns |= zip(names, np.ascontiguousarray(array.reshape(len(array), len(names)).T), strict=True)
    return columns
