"""Helps TensorFlow to the CUDA libraries that pip installed."""

import ctypes
import sys
from contextlib import suppress
from pathlib import Path


def load_cusolver() -> None:
    """TensorFlow 2.21 searches the folder of each NVIDIA wheel but this one, and without it registers no GPU.

    A library that is loaded already is found by its name. If this one is broken, TensorFlow says so when it asks.
    """
    libraries = (Path(folder, "nvidia/cusolver/lib/libcusolver.so.11") for folder in sys.path)
    if library := next(filter(Path.is_file, libraries), None):
        with suppress(OSError):
            ctypes.CDLL(str(library))
