"""A digest of the megarray that this process runs.

Files may be edited or upgraded under a running process, whose code is then neither the old nor the
new. Such a process has no digest, so that it neither reads nor writes the wrong entries.
"""

import os
import sys
from functools import cache, lru_cache
from hashlib import sha256
from pathlib import Path

from megarray.config import IMPORTED_AT

PACKAGE = os.path.dirname(os.path.dirname(__file__))

_checked: dict[str, object] = {}  # It holds each module's spec, which a reload replaces.


def _is_untouched(status: os.stat_result) -> bool:
    return max(status.st_mtime_ns, status.st_ctime_ns) < IMPORTED_AT


@cache
def _read_sources() -> tuple[str, set[str]]:
    """A digest of the source files, and the paths of those that are as they were on import."""
    digest, untouched = sha256(), set()
    for folder, folders, names in os.walk(PACKAGE):
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py") and name[0] != "."):
            with open(path := f"{folder}{os.sep}{name}", "rb", buffering=0) as file:
                text = file.read()
                if not _is_untouched(os.fstat(file.fileno())):
                    return "", set()
            digest.update(f"{path[len(PACKAGE) :]} {len(text)} ".encode() + text)
            untouched.add(path)
    return digest.hexdigest(), untouched


@lru_cache(maxsize=1)
def _own_modules(names: tuple[str, ...]) -> list[str]:
    """A large program has thousands of modules, and a call may load ten kernels."""
    return [x for x in names if x.startswith("megarray.") and not x.startswith("megarray.kernels")]


def source_digest() -> str | None:
    """The digest, if every module that has been loaded came from the text that it covers."""
    specs = {
        name: getattr(sys.modules.get(name), "__spec__", None)
        for name in _own_modules(tuple(sys.modules))
    }
    paths = [spec.origin for name, spec in specs.items() if spec and spec is not _checked.get(name)]
    try:
        digest, untouched = _read_sources()
        # A link above the package may have been turned to another release.
        links = [x for x in Path(__file__).parents if x.is_symlink()] if paths else []
        if not untouched.issuperset(paths) or not all(
            map(_is_untouched, [*map(os.stat, paths), *map(os.lstat, links)])
        ):
            return None
    except OSError:
        return None
    _checked.update(specs)
    return digest
