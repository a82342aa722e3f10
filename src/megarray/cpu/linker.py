"""Putting an object file into memory without LLVM, on x86-64 Linux.

Loading LLVM takes longer than all else that a process does with a warm cache. A kernel needs little
of a linker: its file is mapped as it is, and the distances to its constants are filled in.
"""

import ctypes
import mmap
import os
import struct
import weakref
from functools import cache
from typing import Any

_HEADER = struct.Struct("<40x Q 12x H")  # It says where the sections' headers are, and how many.
_SECTION = struct.Struct("<4x I Q 8x Q Q I I 16x")  # kind, flags, offset, size, link, info
_SYMBOL = struct.Struct("<I 2x H Q 8x")  # name, section, offset
_RELOCATION = struct.Struct("<Q I I q")  # offset, kind, symbol, addend
SHT_SYMTAB, SHT_RELA, SHF_WRITE, R_X86_64_PC32, R_X86_64_PLT32 = 2, 4, 1, 2, 4

# The C library may lie beyond a call's reach. This instruction jumps to the address after it.
FAR_JUMP = b"\xff\x25\0\0\0\0"


@cache
def _libc() -> Any:
    libc, address, size = ctypes.CDLL(None, use_errno=True), ctypes.c_void_p, ctypes.c_size_t
    libc.mmap.argtypes = address, size, *[ctypes.c_int] * 3, ctypes.c_long
    libc.mmap.restype = ctypes.c_ssize_t
    libc.mprotect.argtypes = address, size, ctypes.c_int
    libc.munmap.argtypes = address, size
    return libc


def _linked(image: bytes, entry: str) -> tuple[bytes, int] | None:
    """Code that runs at the start of any page, and the offset of ``entry`` in it."""
    start, count = _HEADER.unpack_from(image)
    sections = list(_SECTION.iter_unpack(image[start : start + count * _SECTION.size]))
    kinds, flags, offsets, sizes, links, infos = zip(*sections, strict=True)
    contents = [image[offset : offset + size] for offset, size in zip(offsets, sizes, strict=True)]
    table = kinds.index(SHT_SYMTAB)
    names, code = contents[links[table]], bytearray(image)

    places: list[int | None] = []  # Each symbol has its offset in the code, if that can hold it.
    named = {}
    for at, section, offset in _SYMBOL.iter_unpack(contents[table]):
        name, place = names[at : names.index(0, at)].decode(), None
        if 0 < section < count and not flags[section] & SHF_WRITE:
            place = named[name] = offsets[section] + offset
        elif name and not section and (function := getattr(_libc(), name, None)):
            place = len(code)
            code += FAR_JUMP + bytes(ctypes.cast(function, ctypes.c_void_p))
        places.append(place)

    for section in (i for i, kind in enumerate(kinds) if kind == SHT_RELA):
        for offset, kind, symbol, addend in _RELOCATION.iter_unpack(contents[section]):
            if (place := places[symbol]) is None or kind not in (R_X86_64_PC32, R_X86_64_PLT32):
                return None
            at = offsets[infos[section]] + offset
            struct.pack_into("<i", code, at, place + addend - at)
    return bytes(code), named[entry]


def _checked(result: int) -> int:
    if result == -1:
        error = ctypes.get_errno()
        raise OSError(error, f"cannot map a kernel's code: {os.strerror(error)}")
    return result


def can_link(triple: str) -> bool:
    return triple.startswith("x86_64") and "-linux" in triple


def link(image: bytes, triple: str, entry: str, owner: object) -> int | None:
    """The address of ``entry`` while ``owner`` lives, or None if the file needs a full linker."""
    if not can_link(triple) or (found := _linked(image, entry)) is None:
        return None
    (code, offset), libc = found, _libc()
    # Python's own mappings go at its exit, when a daemon thread may still be running the code.
    anonymous = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    start = _checked(libc.mmap(None, len(code), mmap.PROT_READ | mmap.PROT_WRITE, anonymous, -1, 0))
    weakref.finalize(owner, libc.munmap, start, len(code)).atexit = False
    ctypes.memmove(start, code, len(code))
    _checked(libc.mprotect(start, len(code), mmap.PROT_READ | mmap.PROT_EXEC))
    return start + offset
