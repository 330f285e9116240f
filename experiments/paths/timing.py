"""What the benchmark measures of one operation."""

import ctypes
import gc
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

OURS = "mogp"
_WARMED_VALUES = 60_000_000


class Growth(NamedTuple):
    """One axis is ten times its usual size, and time and memory may grow by these factors.

    The defaults are for a linear cost, which caches and the number of sweeps move by half. Steeper costs are allowed
    about twice what was measured, since their asymptotes are too far off to catch anything.
    """

    axis: str
    time: float = 15
    memory: float = 15


@dataclass
class Timing:
    operation: str
    case: str
    by: str = OURS
    seconds: float | None = None  # on the wall clock
    cpu_seconds: float | None = None
    peak_megabytes: float | None = None  # of the whole process
    added_megabytes: float | None = None  # the peak, less what the process held before
    metric: str = ""
    score: float | None = None
    is_floor: bool = False
    is_lower_bound: bool = False
    growth: Growth | None = None
    note: str = ""

    def scored(self, metric: str, score: float) -> Self:
        return replace(self, metric=metric, score=float(score))


@contextmanager
def timed(operation: str, case: object, by: str = OURS, calls: int = 1, **fields: Any) -> Iterator[Timing]:
    """Measures the block, which does the operation `calls` times. The timing is filled in when the block ends."""
    timing = Timing(operation, str(case), by, **fields)
    _forget_earlier_memory()
    held, cpu, wall = _megabytes("VmRSS"), time.process_time(), time.perf_counter()
    yield timing
    timing.seconds, timing.cpu_seconds = (time.perf_counter() - wall) / calls, (time.process_time() - cpu) / calls
    timing.peak_megabytes = max(_megabytes("VmHWM"), held)
    timing.added_megabytes = timing.peak_megabytes - held


def _forget_earlier_memory() -> None:
    """Hands freed pages back, so that reusing them counts, and resets the kernel's high-water mark."""
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    np.ones(_WARMED_VALUES)  # a virtual machine is many times slower to hand out pages that it has not used lately
    Path("/proc/self/clear_refs").write_text("5")


def _megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
