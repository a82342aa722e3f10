"""Compiled kernels on disk. Whatever goes wrong with the folder costs only speed.

An entry is a file named by its key's digest. It holds a checksum of that name and its data, and
then the data. Entries are replaced whole and never changed, so processes share them without locks.
"""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256

import platformdirs

from megarray import config
from megarray.cache.permissions import is_private
from megarray.cache.sources import source_digest
from megarray.sizes import round_up

MAX_BYTES = 32 << 20
BLOCK_BYTES = 4096  # A disk gives each file whole blocks of this size.
# Entries whose names start with one digit share a part of the limit, so a write looks only at them.
PARTS = 16
CHECKSUM_BYTES = sha256().digest_size
# Nothing else in the folder is ever touched. A writer that is killed leaves the longer name.
_OURS = re.compile(r"[0-9a-f]{64}\.kernel(\.[0-9a-f]{16})?")


def _folder() -> str:
    try:
        return config.cache_folder() or platformdirs.user_cache_dir("megarray", appauthor=False)
    except (RuntimeError, OSError):
        return "~"  # Older releases of platformdirs start the path so, where there is no home.


def _problem(folder: str, digest: str | None) -> str | None:
    """Why the cache cannot be used, if so."""
    if not os.path.isabs(folder):
        return "there is no home folder; set MEGARRAY_CACHE"
    if digest is None:
        return "megarray's source files are missing, or have changed since it was imported"
    try:
        if not is_private(folder):
            return "another user owns it or can write to it"
    except FileNotFoundError:
        pass
    except OSError as error:
        return error.strerror
    return None


def _checksum(path: str, data: bytes) -> bytes:
    return sha256(os.path.basename(path).encode() + data).digest()


def _read(path: str) -> bytes | None:
    # The open file is checked too, as whoever can write above the folder could swap it meanwhile.
    with suppress(OSError), open(path, "rb") as file:
        if is_private(file.fileno()) and os.fstat(file.fileno()).st_size <= MAX_BYTES // PARTS:
            checksum, data = file.read(CHECKSUM_BYTES), file.read()
            if checksum == _checksum(path, data):
                with suppress(OSError):
                    os.utime(path)  # Those that were used last are evicted last.
                return data
    return None


def _files(folder: str, prefix: str = "") -> Iterator[tuple[float, int, str]]:
    """The time of last use, the size and the path of each of our files."""
    for name in os.listdir(folder):
        if name.startswith(prefix) and _OURS.fullmatch(name):
            with suppress(OSError):
                status = os.stat(path := os.path.join(folder, name))
                yield status.st_mtime, round_up(status.st_size or 1, BLOCK_BYTES), path


def _evict(folder: str, prefix: str) -> None:
    total = 0
    for _, size, path in sorted(_files(folder, prefix), reverse=True):
        if (total := total + size) > MAX_BYTES // PARTS:
            with suppress(OSError):
                os.remove(path)


def _write(path: str, data: bytes) -> None:
    (folder, name), temporary = os.path.split(path), f"{path}.{os.urandom(8).hex()}"
    with suppress(OSError):
        os.makedirs(folder, 0o700, exist_ok=True)
        with open(temporary, "xb", opener=partial(os.open, mode=0o600)) as file:
            file.write(_checksum(path, data) + data)
        os.replace(temporary, path)
        _evict(folder, name[0])
    with suppress(OSError):
        os.remove(temporary)


def cached(key: str | None, make: Callable[[], bytes]) -> bytes:
    """What ``make()`` gave under ``key`` and this very source code, or else what it gives now."""
    if key is None or (folder := _folder()) == config.NO_CACHE:
        return make()
    if _problem(folder, digest := source_digest()):
        return make()
    name = sha256(f"{digest} {key}".encode()).hexdigest()
    if (data := _read(path := os.path.join(folder, f"{name}.kernel"))) is None:
        data = make()
        if not _problem(folder, source_digest()):  # Making it may have imported more.
            _write(path, data)
    return data


def describe() -> str:
    """The cache's place and size, or why it is not used."""
    if (folder := _folder()) == config.NO_CACHE:
        return "off"
    if problem := _problem(folder, source_digest()):
        return f"{folder} is not used: {problem}"
    sizes = []
    with suppress(OSError):
        sizes = [size for _, size, _ in _files(folder)]
    return f"{folder} ({len(sizes)} kernels, {sum(sizes) / 2**20:.1f} of {MAX_BYTES >> 20} MiB)"
