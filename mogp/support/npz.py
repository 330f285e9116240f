"""The arrays of .npz files, which may be tables or models. Nothing is unpickled."""

import math
import zipfile

import numpy as np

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
