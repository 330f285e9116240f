"""TensorFlow's devices: finding the one that a setting names, and working on it."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, NamedTuple, TypeVar

import tensorflow as tf

from mogp.linalg.backend import NUMPY, TENSORFLOW, Backend
from mogp.support.blas import held_together
from mogp.support.cuda import GPU_MEND, take_memory_as_needed

HOST = "CPU:0"
_DEVICE_VALUES = 2**23
T = TypeVar("T")


class Placement(NamedTuple):
    """Where a fit or a prediction computes."""

    device: str = HOST
    backend: Backend = NUMPY

    def __str__(self) -> str:
        return "CPU" if self.device == HOST else self.device

    @classmethod
    def on(cls, device: str, backend: str = "auto") -> "Placement":
        if device != HOST and backend == "numpy":
            raise ValueError(f'The backend "numpy" cannot work on {device}. Omit it, or set device="cpu".')
        return cls(device, NUMPY if device == HOST and backend != "tensorflow" else TENSORFLOW)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """For this thread."""
        token = _PLACEMENT.set(self)
        try:
            with tf.device(self.device), nullcontext() if self.device == HOST else _without_tf32():
                yield
        finally:
            _PLACEMENT.reset(token)


def placed(method: Callable[..., T]) -> Callable[..., T]:
    """For a method of an object that computes later, in the `_placement` that it was given."""

    @wraps(method)
    def within(self: Any, *arguments: Any, **named: Any) -> T:
        with self._placement.entered():
            return method(self, *arguments, **named)

    return within


_PLACEMENT = ContextVar("placement", default=Placement())  # noqa: B039  (it is immutable)


def placement() -> Placement:
    """That of the fit or the prediction under way."""
    return _PLACEMENT.get()


def current_backend() -> Backend:
    """Its `array` puts data where the fit or the prediction under way computes. `ops` keeps them there."""
    return _PLACEMENT.get().backend


def batch_values(on_host: int) -> int:
    """The values in a batch of work: on a CPU so few that they stay in the cache, and on a GPU enough to fill it."""
    return on_host if _PLACEMENT.get().device == HOST else max(on_host, _DEVICE_VALUES)


@held_together
@contextmanager
def _without_tf32() -> Iterator[None]:
    """A GPU would round float32 factors to 10 bits, which moves the ELBO by more than the stopping rule allows."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(before)


def find_device(setting: object, gains_from_gpu: bool, required: bool = True) -> str:
    """TensorFlow's name for the device of a setting. One that is absent and not `required` counts as "auto"."""
    match = re.fullmatch(r"auto|(cpu|gpu)(?::(\d+))?", setting.lower()) if isinstance(setting, str) else None
    if match is None:
        raise ValueError(f'device is {setting!r}. Give "auto", "cpu", "gpu", or a number with it, as in "gpu:1".')
    take_memory_as_needed()
    if match[1]:
        kind, number = match[1].upper(), int(match[2] or 0)
        if number < (count := len(tf.config.list_logical_devices(kind))):
            return f"{kind}:{number}"
        if required:
            reason = f"TensorFlow's last is {match[1]}:{count - 1}." if count else _why_no_gpu()
            raise ValueError(f'The device {setting!r} is not there. {reason} Or choose the device "auto".')
    return "GPU:0" if gains_from_gpu and tf.config.list_logical_devices("GPU") else HOST


def _why_no_gpu() -> str:
    if tf.config.list_physical_devices("GPU"):
        return "This program has hidden the GPUs with tf.config.set_visible_devices. Leave one visible."
    if not tf.test.is_built_with_gpu_support():
        return "This build of TensorFlow has no GPU support. Install one that has."
    return f"TensorFlow finds no GPU. Check that CUDA_VISIBLE_DEVICES does not hide it. {GPU_MEND}."
