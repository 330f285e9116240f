"""The results file: a line of JSON for each timing, stamped with its section and the start of its run."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from experiments.paths.timing import Growth, Timing


class Log(NamedTuple):
    """One run of one section."""

    path: Path
    section: str
    started: str

    def append(self, timing: Timing) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            print(json.dumps({"section": self.section, "started": self.started, **asdict(timing)}), file=file)

    def timings(self) -> list[Timing]:
        return _runs(self.path).get((self.section, self.started), [])


def latest(path: Path) -> dict[str, list[Timing]]:
    """Each section's timings from the last run that included it."""
    return {section: timings for (section, _), timings in _runs(path).items()}


def _runs(path: Path) -> dict[tuple[str, str], list[Timing]]:
    runs: dict[tuple[str, str], list[Timing]] = {}
    for fields in map(json.loads, path.read_text("utf-8").splitlines()):
        fields["growth"] = fields["growth"] and Growth(*fields["growth"])
        runs.setdefault((fields.pop("section"), fields.pop("started")), []).append(Timing(**fields))
    return runs
