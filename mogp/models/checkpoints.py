"""Where a GPRN's fit stands, written after each sweep so that a killed fit can go on from there."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field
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
    restart: Restart | None = None  # once the search has ended
    history: dict[str, np.ndarray] = field(default_factory=dict)
    point: Point | None = None  # of the sweeps over a large table, once its sample has been fitted
    elbo: float | None = None  # at that point
    outcome: tuple | None = None  # of a fit that has converged, in place of all that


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


def from_chief(checkpoint: Checkpoint, cluster: Cluster) -> Checkpoint:
    """The first worker's checkpoint, on every worker."""
    if cluster.is_one_process:
        return checkpoint
    arrays: dict[str, np.ndarray] = {}
    content = np.array(json.dumps(_CODEC.encode(checkpoint, arrays), default=lambda number: number.item()))
    ((content, *values),) = cluster.gathered([(content, *arrays.values())] * cluster.is_chief)
    return _CODEC.decode(json.loads(content.item()), {str(number): array for number, array in enumerate(values)})


class Checkpoints:
    """One file in a folder, replaced atomically. Only the first worker has it, and only if a folder was given."""

    def __init__(self, folder: FilePath | None, settings: dict[str, Any], job: Job) -> None:
        self._monitor, self.are_kept = job.monitor, folder is not None and job.cluster.is_chief
        self.last = Checkpoint()
        if folder is not None and self.are_kept:
            scaling, self._path = job.training.scaling, Path(folder).expanduser() / _FILE
            of_sites = [job.training.sites.variances] if job.training.sites else []
            of_all_rows = job.training.inputs, scaling.centre, scaling.scale  # the job's table may be a sample
            self._fit = _identity(settings, (*job.table, *of_sites, *of_all_rows))
            self._path.parent.mkdir(parents=True, exist_ok=True)
            check_writable(self._path)
            self.last = self._read(self._path) if self._path.exists() else self.last

    def _read(self, path: Path) -> Checkpoint:
        header, arrays = read_archive(path)
        if "older_format" in header:
            raise ValueError(f"{path} comes from an earlier release. Finish the fit with that one, or delete the file.")
        if header.get("checkpoint of") != self._fit:
            raise ValueError(f"{path} comes from a fit with other data or settings. Delete it, or use another folder.")
        try:
            return _CODEC.decode(header["content"], arrays)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelFileError(f"{path} is damaged ({error!r}). Delete it to start afresh.") from error

    def keep(self, restart: Restart | None, **progress: Any) -> Checkpoint:
        history = {name: column.to_numpy() for name, column in self._monitor.history().items()}
        checkpoint, arrays = Checkpoint(restart, history, **progress), dict[str, np.ndarray]()
        if self.are_kept:
            with dispensable("checkpoints"):
                header = {"checkpoint of": self._fit, "content": _CODEC.encode(checkpoint, arrays)}
                write_archive(self._path, header, arrays)
        return checkpoint
