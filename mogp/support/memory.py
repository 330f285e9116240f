"""The memory that this process may still take. In a container, that is less than the host has free."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

# By the controller that /proc/self/cgroup names, which version 2 leaves empty: the files of the limit and of the
# usage, and the prefix of the statistics that cover a group's children.
_FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def free_memory(root: Path = Path("/")) -> int:
    """In bytes: the least that the host and each control group around this process have left."""
    return min([psutil.virtual_memory().available, *_left_in_control_groups(root)])


def _left_in_control_groups(root: Path) -> Iterator[int]:
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, group = line.split(":", 2)
        # A container sees its own group at the top, whatever path the host gives it.
        for path in (Path(group), *Path(group).parents) if controller in _FILES else ():
            with suppress(OSError, ValueError):  # a group that is out of sight, or whose limit is "max"
                yield _left(root / "sys/fs/cgroup" / controller / path.relative_to("/"), *_FILES[controller])


def _left(folder: Path, limit_file: str, usage_file: str, prefix: str) -> int:
    limit, usage = (int((folder / name).read_text()) for name in (limit_file, usage_file))
    statistics = dict(line.split() for line in (folder / "memory.stat").read_text().splitlines())
    cached = sum(int(statistics.get(prefix + name, 0)) for name in ("active_file", "inactive_file"))  # gives way
    return max(limit - usage + cached, 0)
