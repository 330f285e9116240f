"""The data sets that can be downloaded, as listed in catalogue.toml."""

import tomllib
from pathlib import Path
from typing import NamedTuple


class Source(NamedTuple):
    name: str
    location: str  # owner/repository/commit/path
    sha256: str


class DataSet(NamedTuple):
    name: str
    files: list[str]
    credit: str
    licence: str
    sources: list[Source]
    mean_size: float | None = None  # of the numbers in the first file's first table

    @property
    def notice(self) -> str:
        return f"{self.name}\n  Credit: {self.credit}\n  Licence: {self.licence}"


DATA_SETS = {
    name: DataSet(name, **entry | {"sources": [Source(**source) for source in entry["sources"]]})
    for name, entry in tomllib.loads(Path(__file__).with_suffix(".toml").read_text("utf-8")).items()
}
