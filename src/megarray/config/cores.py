"""How many cores this process may keep busy."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache

# A control group's files with its microseconds of CPU time and the period that they are for.
QUOTA_FILES = ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us")


def _read(folder: str, name: str) -> str:
    with open(os.path.join(folder, name), encoding="utf-8") as file:
        return file.read()


def _own_groups(root: str) -> Iterator[str]:
    """The folders of this process's CPU control groups, and of all that hold those."""
    for line in _read(root, "proc/self/cgroup").splitlines():
        _, controllers, name = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            parts = name.split("/")
            for depth in range(1, len(parts) + 1):
                yield os.path.join(root, "sys/fs/cgroup", controllers, *parts[:depth])


@cache
def cpu_quota(root: str = "/") -> float:
    """The cores' worth of time that a container allows, or infinity."""
    least = math.inf
    with suppress(OSError, ValueError):
        for folder in _own_groups(root):
            for names in QUOTA_FILES:
                with suppress(OSError, ValueError):  # The file is absent, or it says "max".
                    words = " ".join(_read(folder, name) for name in names).split()
                    quota, period = map(int, words)
                    least = min(least, quota / period if quota > 0 else math.inf)
    return least


def usable_cores() -> int:
    """The cores that the process is pinned to now, or its quota rounded up if that is less."""
    if hasattr(os, "sched_getaffinity"):
        return math.ceil(min(len(os.sched_getaffinity(os.getpid())), cpu_quota()))
    return os.cpu_count() or 1
