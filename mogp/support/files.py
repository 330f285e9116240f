"""Writing files so that nothing is lost, and a failure never leaves half of one."""

import os
import secrets
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

FilePath = str | os.PathLike[str]


def check_writable(path: FilePath, inputs: Iterable[FilePath] = ()) -> None:
    """Raise now, before any long computation, if `path` cannot be written or is one of `inputs`."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist. Create it first.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a folder or a device. Give the name of a file.")
    if not os.access(target.parent, os.W_OK) or (target.exists() and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot write {path}: it or its folder is read-only. Choose another place.")
    if target.exists() and any(target.samefile(source) for source in inputs):
        raise FileExistsError(f"Cannot write {path}: it is also an input, and would be lost. Choose another name.")


def run_folder(log_dir: FilePath) -> Path:
    """Where TensorBoard logs go. A folder that holds a run gets a numbered subfolder, so curves never overlap."""
    folder = Path(log_dir).expanduser()
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise PermissionError(f"Cannot write logs in {folder}. Choose another log_dir.")
    runs = chain([folder], (folder / f"run-{number}" for number in count(2)))
    run = next(candidate for candidate in runs if not any(candidate.glob("events.out.tfevents.*")))
    run.mkdir(exist_ok=True)
    return run


@contextmanager
def dispensable(what: str, *errors: type[Exception]) -> Iterator[None]:
    """Writing that only accompanies a fit, and so must not end it. `errors` are the writer's, besides OSError."""
    caught: tuple[type[Exception], ...] = OSError, *errors
    try:
        yield
    except caught:
        message = f"The {what} could not be written, as when a disk is full. The fit goes on without them."
        warnings.warn(message, RuntimeWarning, stacklevel=1)  # from one place, so that it shows once


@contextmanager
def atomic_write(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a binary file that replaces `path` once the block has ended without an error."""
    check_writable(path)
    target = Path(os.path.realpath(path))  # Write through a symbolic link, as open() does.
    # A rename is atomic only within one file system. tempfile's files would be private to their owner.
    temporary = target.with_name(f".mogp-{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.errno is None or error.filename not in (None, str(temporary)):
            raise
        reason = f"{error.strerror}, so it was not written. Any earlier file is unchanged"
        raise OSError(error.errno, reason, os.fspath(path)) from error
    finally:
        temporary.unlink(missing_ok=True)
