"""What reaches standard error: one plain line per message, and none of TensorFlow's start-up noise."""

import gc
import logging
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from mogp.support.cuda import GPU_MEND, take_memory_as_needed

_PRELOADED = "keras.src.optimizers"
_AS_OPTIONS = {
    r"num_inducing(=|\b)": "--inducing ",
    r"num_latents(=|\b)": "--latents ",
    r'precision="(\w+)"': r"--precision \1",
}


def say(message: object) -> None:
    print(" ".join(str(message).splitlines()), file=sys.stderr)


def _about_memory(message: str) -> str:
    """The library's refusal of a fit, with options in the place of its settings. Any other message names no mend."""
    mended = message
    for setting, option in _AS_OPTIONS.items():
        mended = re.sub(setting, option, mended)
    if mended == message:
        return "Out of memory. Use fewer rows, outputs or inducing points."
    return re.sub(r" (?=[ ,])", "", mended)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and the library's own errors without a traceback. Any other error is a bug, and keeps it."""

    say_once = cache(say)

    def show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
        say_once(f"Warning: {message}")

    with warnings.catch_warnings():
        warnings.showwarning = show_warning
        try:
            yield
        except (ValueError, OSError, MemoryError) as error:
            if isinstance(error, OSError) and error.filename:
                say(f"Error: {error.filename}: {error.strerror}.")
            elif isinstance(error, MemoryError):
                say(f"Error: {_about_memory(str(error))}")
            else:
                say(f"Error: {error}")
            raise SystemExit(1) from None


def _import_without_keras() -> Any:
    """TensorFlow preloads Keras, with pyplot and more, unless that import fails. Keras still loads if it is used."""
    sys.modules[_PRELOADED] = None  # type: ignore[assignment]
    try:
        return import_module("tensorflow")
    finally:
        del sys.modules[_PRELOADED]


def why_gpu_is_unusable(log: str) -> str | None:
    """From TensorFlow's log. None if all it says is that there is no driver (error 303) or no device."""
    reasons = re.findall(r"\] (Cannot dlopen some GPU libraries|failed call to cuInit.*|Ignoring visible gpu.*)", log)
    return next((reason.rstrip(".") + "." for reason in reasons if not re.search(r"\(303\)|NO_DEVICE", reason)), None)


def import_tensorflow_quietly(first: Callable[[], Any] = lambda: None) -> Any:
    """Import TensorFlow, showing what it prints only if that fails or a GPU cannot be used.

    Returns what `first` does, which is called before TensorFlow starts.
    """
    if "tensorflow" in sys.modules:
        return first()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "1")  # A warning may say why a GPU is unusable.
    # The first lines come from C++ before that level is read, so only moving the descriptor catches them.
    with tempfile.TemporaryFile() as noise, warnings.catch_warnings(action="ignore"):
        sys.stderr.flush()
        original = os.dup(2)
        os.dup2(noise.fileno(), 2)
        try:
            gc.disable()  # Modules last, so the collector need not search them: neither while they load, nor later.
            tf = _import_without_keras()
            take_memory_as_needed()
            result = first()
            import_module("mogp.models")
            tf.config.list_logical_devices()  # Looking for a GPU complains where there is none.
        except Exception:
            noise.seek(0)
            os.write(original, noise.read())
            raise
        finally:
            gc.freeze()
            gc.enable()
            sys.stderr.flush()
            os.dup2(original, 2)
            os.close(original)
        noise.seek(0)
        reason = why_gpu_is_unusable(noise.read().decode(errors="replace"))
    if reason and not tf.config.list_logical_devices("GPU"):
        say(f"Warning: TensorFlow cannot use this machine's GPU. It says: {reason} {GPU_MEND}")
    logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return result
