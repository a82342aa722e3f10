"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

# A control group's files with its microseconds of CPU time and the period that they are for.
QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")


def _own_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's CPU control groups, and of all that hold those."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            mount, group = root / "sys/fs/cgroup" / controllers, PurePosixPath(name.lstrip("/"))
            yield from (mount / part for part in (group, *group.parents))


@cache
def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that a container allows, or infinity."""
    least = math.inf
    with suppress(OSError, ValueError):
        for folder in _own_groups(root):
            for names in QUOTA_FILES:
                with suppress(OSError, ValueError):  # The file is absent, or it says "max".
                    words = " ".join((folder / name).read_text() for name in names).split()
                    quota, period = map(int, words)
                    least = min(least, quota / period if quota > 0 else math.inf)
    return least


def usable_cores() -> int:
    """The cores that the process is pinned to now, or its quota rounded up if that is less."""
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(os.getpid())), cpu_quota()))
    return os.cpu_count() or 1
