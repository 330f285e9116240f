"""Where a GPRN's fit stands, written after each sweep so that a killed fit can go on from there."""

import hashlib
import json
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from mogp.inference.large.cluster import Cluster
from mogp.inference.large.sweeps import Point
from mogp.inference.search.calibration import Correction
from mogp.inference.search.whole import Restart
from mogp.inference.shared.noise_scale import NoiseScale, Pool
from mogp.inference.sparse.snapshot import Snapshot
from mogp.io.archive import ModelFileError, read_archive, write_archive
from mogp.io.codec import Codec
from mogp.io.records import RECORDS, Record
from mogp.models.estimator import Job
from mogp.support.files import FilePath, check_writable, dispensable

_FILE = "checkpoint.npz"
_NO_BEARING = ("max_sweeps", "progress", "device")


@dataclass(frozen=True)
class Checkpoint:
    restart: Restart
    history: dict[str, np.ndarray]
    point: Point | None = None  # of the sweeps over a large table, once its sample has been fitted
    elbo: float | None = None  # at that point


# A checkpoint serves one fit, so these are no part of the file format.
_CHECKPOINT_RECORDS = {
    kind.__name__: Record.mirroring(kind) for kind in (Checkpoint, Restart, Snapshot, Correction, NoiseScale, Pool)
}
_CODEC = Codec(RECORDS | _CHECKPOINT_RECORDS)


def _identity(settings: dict[str, Any], tables: Iterable[np.ndarray]) -> str:
    """A hash that tells one fit from another."""
    arrays: dict[str, np.ndarray] = {}
    encoded = _CODEC.encode({name: value for name, value in settings.items() if name not in _NO_BEARING}, arrays)
    digest = hashlib.sha256(json.dumps(encoded, default=str).encode())
    for values in (*arrays.values(), *tables):
        digest.update(np.ascontiguousarray(values).data)
    return digest.hexdigest()


def _write(path: FilePath, checkpoint: Checkpoint, fit: str) -> None:
    arrays: dict[str, np.ndarray] = {}
    write_archive(path, {"checkpoint of": fit, "content": _CODEC.encode(checkpoint, arrays)}, arrays)


def _read(path: FilePath, fit: str) -> Checkpoint:
    header, arrays = read_archive(path)
    if "older_format" in header:
        raise ValueError(f"{path} comes from an earlier release. Finish the fit with that one, or delete the file.")
    if header.get("checkpoint of") != fit:
        raise ValueError(f"{path} comes from a fit with other data or settings. Delete it, or use another folder.")
    try:
        return _CODEC.decode(header["content"], arrays)
    except (KeyError, TypeError, ValueError) as error:
        raise ModelFileError(f"{path} is damaged ({error!r}). Delete it to start afresh.") from error


def from_chief(checkpoint: Checkpoint | None, cluster: Cluster) -> Checkpoint | None:
    """The first worker's checkpoint, on every worker."""
    if cluster.is_one_process:
        return checkpoint
    with tempfile.TemporaryDirectory() as folder:
        path, sent = Path(folder, _FILE), []
        if checkpoint and cluster.is_chief:
            _write(path, checkpoint, "")
            sent = [(np.fromfile(path, np.uint8),)]
        for (content,) in list(cluster.gathered(sent)):
            content.tofile(path)
            return _read(path, "")
    return None


class Checkpoints:
    """One file in a folder, replaced atomically. Only the first worker has it, and only if a folder was given."""

    def __init__(self, folder: FilePath | None, settings: dict[str, Any], job: Job) -> None:
        self._monitor, self.are_kept = job.monitor, folder is not None and job.cluster.is_chief
        if folder is not None and self.are_kept:
            scaling, self._path = job.training.scaling, Path(folder).expanduser() / _FILE
            of_sites = [job.training.sites.variances] if job.training.sites else []
            self._fit = _identity(settings, (*job.table, *of_sites, scaling.centre, scaling.scale))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(self._path)

    def read(self) -> Checkpoint | None:
        """The last one, whose history the monitor then goes on from."""
        if not (self.are_kept and self._path.exists()):
            return None
        checkpoint = _read(self._path, self._fit)
        self._monitor.after(checkpoint.history)
        return checkpoint

    def keep(self, restart: Restart, point: Point | None = None, elbo: float | None = None) -> Checkpoint:
        history = {name: column.to_numpy() for name, column in self._monitor.history().items()}
        checkpoint = Checkpoint(restart, history, point, elbo)
        if self.are_kept:
            with dispensable("checkpoints"):
                _write(self._path, checkpoint, self._fit)
        return checkpoint
