"""Runs a section's jobs, each in a fresh process, so that none inherits another's traces or memory."""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from experiments.paths.timing import Timing

_ROOT = Path(__file__).parents[2]


@dataclass
class Bench:
    folder: Path  # empty at first, for the section's files
    quick: bool = False  # tiny sizes, which only show that the section runs
    peer_python: str | None = None
    matching: str = ""
    failures: list[str] = field(default_factory=list)
    timings: list[Timing] = field(default_factory=list)

    def run(self, job: Callable[..., Iterable[Timing]], *arguments: Any) -> list[Timing]:
        """What the job yields. One that fails, or does not match `--matching`, gives an empty list."""
        return self._run(sys.executable, f"{job.__module__}:{job.__qualname__}", arguments)

    def run_peer(self, job: str, *arguments: Any) -> list[Timing]:
        """Runs "module:function" in the peers' interpreter, if there is one."""
        return self._run(self.peer_python, job, arguments) if self.peer_python else []

    def _run(self, python: str, job: str, arguments: tuple[Any, ...]) -> list[Timing]:
        call = f"{job.rpartition('.')[2]}{arguments}"
        if self.matching not in call:
            return []
        file = self.folder / "timings.pickle"
        process = subprocess.run(
            [python, "-m", "experiments.paths.worker"],
            input=pickle.dumps((file, job, arguments)),
            env={"TF_CPP_MIN_LOG_LEVEL": "2", **os.environ},
            cwd=_ROOT,
            stdout=subprocess.DEVNULL,
        )
        if process.returncode:
            self.failures.append(call)
            return []
        self.timings += (timings := pickle.loads(file.read_bytes()))
        return timings
