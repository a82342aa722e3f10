"""The device, thread count, kernel switch and cache folder in force."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from time import monotonic, time_ns
from typing import Any, NamedTuple

import numpy as np

from megarray.config.cores import usable_cores

MAX_THREADS = 256
ALL_CORES = 0  # This count is stored for the default, and ``current`` replaces it.
RECOUNT_SECONDS = 0.001  # A process may be pinned at any time, but asking takes a system call.
NO_CACHE = "off"
IMPORTED_AT = time_ns()  # A source file that changes later is not the code that runs.
_KEEP: Any = object()


class Settings(NamedTuple):
    device: str | None
    threads: int
    kernels: bool
    threads_chosen: bool = False  # A count that a call chose holds on other machines too.


def checked_device(op: str, device: Any) -> str:
    """``device`` in lower case, if it names one."""
    name = str(device).lower()  # A torch.device prints as these names too.
    if not re.fullmatch(r"cpu|auto|cuda(:[0-9]+)?", name):
        raise ValueError(f"{op}: device must be 'cpu', 'cuda', 'cuda:N' or 'auto', got {device!r}")
    return name


def _checked_threads(op: str, threads: Any) -> int:
    if not isinstance(threads, int | np.integer) or isinstance(threads, bool) or threads < 1:
        raise ValueError(f"{op}: threads must be a positive integer, got {threads!r}")
    return min(int(threads), MAX_THREADS)


def _threads_from_environment() -> int | None:
    if own := os.environ.get("MEGARRAY_THREADS", "").strip():
        return _checked_threads("MEGARRAY_THREADS", int(own) if own.isdecimal() else own)
    # OpenMP's variable may list a count for each nesting level, and is not ours to reject.
    shared = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    return min(int(shared), MAX_THREADS) if shared.isdecimal() and int(shared) else None


def _default_device() -> str | None:
    name = os.environ.get("MEGARRAY_DEVICE", "").strip()
    return checked_device("MEGARRAY_DEVICE", name) if name else None


def _checked_cache(op: str, cache: Any) -> str:
    """``NO_CACHE``, or a folder's path that does not depend on the working folder."""
    if isinstance(cache, str) and cache.lower() == NO_CACHE:
        return NO_CACHE
    path = os.fsdecode(cache) if isinstance(cache, str | os.PathLike) else ""
    # Whoever writes one of these words means a switch, and would get a folder of that name.
    if "\0" in path or path.lower() in ("", "0", "1", "on", "no", "yes", "none", "false", "true"):
        raise ValueError(f"{op}: cache must be a folder's path or 'off', got {cache!r}")
    return os.path.abspath(os.path.expanduser(path))


def _default_cache() -> str | None:
    name = os.environ.get("MEGARRAY_CACHE", "").strip()
    return _checked_cache("MEGARRAY_CACHE", name) if name else None


def _changes(op: str, device: Any, threads: Any, kernels: Any) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    if device is not _KEEP:
        changes["device"] = _default_device() if device is None else checked_device(op, device)
    if threads is not _KEEP:
        changes["threads_chosen"] = threads is not None
        count = _threads_from_environment() if threads is None else _checked_threads(op, threads)
        changes["threads"] = count or ALL_CORES
    if kernels is not _KEEP:
        if kernels is not None and not isinstance(kernels, bool | np.bool_):
            raise ValueError(f"{op}: kernels must be True or False, got {kernels!r}")
        changes["kernels"] = kernels is None or bool(kernels)
    return changes


_process = Settings(_default_device(), _threads_from_environment() or ALL_CORES, True)
_counted = 1, -math.inf  # These are the usable cores, and when that count expires.
_shared = lru_cache(MAX_THREADS)(Settings)  # Keys that hold one object compare quickly.


class _Scope:
    """The changes that a context makes to the process's settings."""

    __slots__ = ("changes", "resolved")

    def __init__(self, changes: dict[str, Any]) -> None:
        self.changes = changes
        # These are the process's settings, the same with the changes, and any time of expiry.
        self.resolved: tuple[Any, Any, float | None] = None, None, None

    def resolve(self) -> Settings:
        global _counted
        process, expiry = _process, None
        device, threads, *rest = map(self.changes.get, Settings._fields, process)
        if threads == ALL_CORES:
            if monotonic() > _counted[1]:
                _counted = min(usable_cores(), MAX_THREADS), monotonic() + RECOUNT_SECONDS
            threads, expiry = _counted
        self.resolved = process, (settings := _shared(device, threads, *rest)), expiry
        return settings


_UNCHANGED = _Scope({})
_scope = ContextVar("megarray_config", default=_UNCHANGED)
_cache = _default_cache()
# While this holds the addresses of a library's GOMP_parallel and omp_get_thread_num, CPU kernels
# run on that library's threads.
OPENMP: ContextVar[tuple[int, int] | None] = ContextVar("megarray_openmp", default=None)


def cache_folder() -> str | None:
    """The folder that was named for compiled kernels, or ``NO_CACHE``. None is the usual one."""
    return _cache


def current() -> Settings:
    """The settings for a call made here and now."""
    process, settings, expiry = _scope.get().resolved
    if process is _process and (expiry is None or monotonic() <= expiry):
        return settings
    return _scope.get().resolve()


def set_config(
    *,
    device: str | None = _KEEP,
    threads: int | None = _KEEP,
    kernels: bool | None = _KEEP,
    cache: str | os.PathLike[str] | None = _KEEP,
) -> None:
    """Change settings for the whole process. ``None`` restores a setting's default.

    ``device`` is ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"auto"``: inputs move there and results
    stay there. By default it is ``MEGARRAY_DEVICE``, or else work runs where the data is.
    ``threads`` is the most threads that a CPU kernel uses. By default it is ``MEGARRAY_THREADS``,
    ``OMP_NUM_THREADS``, or the usable cores. ``kernels=False`` forces the array API path.
    ``cache`` is the folder for compiled kernels, or ``"off"``. By default it is
    ``MEGARRAY_CACHE``, or else the user's cache folder.
    """
    global _process, _cache
    changes = _changes("set_config", device, threads, kernels)
    if cache is not _KEEP:
        _cache = _default_cache() if cache is None else _checked_cache("set_config", cache)
    _process = _process._replace(**changes)


@contextmanager
def config_context(
    *, device: str | None = _KEEP, threads: int | None = _KEEP, kernels: bool | None = _KEEP
) -> Iterator[None]:
    """Override ``set_config`` inside a ``with`` block, for this thread or async task only.

    >>> with config_context(threads=1):
    ...     current().threads
    1
    """
    changes = _changes("config_context", device, threads, kernels)
    token = _scope.set(_Scope(_scope.get().changes | changes))
    try:
        yield
    finally:
        _scope.reset(token)
