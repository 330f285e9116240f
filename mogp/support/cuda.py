"""Sets TensorFlow up for a GPU, before it starts."""

import ctypes
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

GPU_MEND = "A GPU needs NVIDIA's driver, and the libraries from: pip install 'mogp-tf[gpu]'"


def load_cusolver() -> None:
    """TensorFlow 2.21 searches the folder of each NVIDIA wheel but this one, and without it registers no GPU.

    A library that is loaded already is found by its name. If this one is broken, TensorFlow says so when it asks.
    """
    libraries = (Path(folder, "nvidia/cusolver/lib/libcusolver.so.11") for folder in sys.path)
    if library := next(filter(Path.is_file, libraries), None):
        with suppress(OSError):
            ctypes.CDLL(str(library))


@cache
def take_memory_as_needed() -> None:
    """Left to itself, TensorFlow takes all of every card. A program that has configured or started it is let be."""
    import tensorflow as tf

    gpus, config = tf.config.list_physical_devices("GPU"), tf.config.experimental
    if all(
        config.get_memory_growth(gpu) is None and not tf.config.get_logical_device_configuration(gpu) for gpu in gpus
    ):
        with suppress(RuntimeError):  # it has started
            for gpu in gpus:
                config.set_memory_growth(gpu, True)
