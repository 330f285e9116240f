"""A folder that holds one run's results and none of an earlier run's, and in which no other file is touched."""

import hashlib
import json
from collections.abc import Collection
from pathlib import Path

from mogp.support.files import atomic_write

_LEDGER = ".mogp-results.json"  # the digest of each file that was written


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


class ResultsFolder:
    """`names` are all that any run may write. Such a file is replaced or removed only if it is as a run left it."""

    def __init__(self, path: Path, names: Collection[str]) -> None:
        path.mkdir(parents=True, exist_ok=True)
        self.path, self._earlier = path, [path / name for name in names if (path / name).exists()]

    def check(self) -> None:
        ledger = self.path / _LEDGER
        self._digests = json.loads(ledger.read_text()) if ledger.exists() else {}
        for file in self._earlier:
            if self._digests.get(file.name) != _digest(file):
                raise FileExistsError(
                    f"{file} has the name of a result, but is not as this command left it, so it would be lost or "
                    "taken for one. Move or delete it, or choose another --out-dir."
                )

    def clear(self) -> None:
        for file in self._earlier:
            file.unlink(missing_ok=True)
        self._digests = {}

    def record(self, name: str) -> None:
        """After each file, so that a run that is cut short does not block the next."""
        self._digests[name] = _digest(self.path / name)
        with atomic_write(self.path / _LEDGER) as file:
            file.write(json.dumps(self._digests, indent=1).encode())
