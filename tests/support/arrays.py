"""Test data, and copies of an array with the same values in awkward memory."""

import ctypes
import mmap
import sys
import tempfile

import numpy as np

import megarray
from tests.reference.numbers import LEVELS, is_float
from tests.support.compare import map_values

PROT_NONE, PAGE_NOACCESS = 0, 1


def make_type(name, scale=0.05, **options):
    """A NumPy dtype, or a quantized type with an off-centre zero point if it is unsigned."""
    if name not in LEVELS:
        return np.dtype(name)
    if name.startswith("qu"):
        options.setdefault("zero_point", LEVELS[name][2] * 2 // 5)
    return getattr(megarray, name)(scale, **options)


def random(rng, shape, dtype):
    """Floats in -1 .. 1, or integers over the whole range of a dtype, quantized type or name."""
    dtype = make_type(dtype) if isinstance(dtype, str) else dtype
    if hasattr(dtype, "zero_point"):
        storage, lowest, highest = LEVELS[dtype.name]
        values = rng.integers(lowest, highest, shape, storage, endpoint=True)
        return megarray.QuantizedArray(values, dtype)
    dtype = np.dtype(dtype)
    if is_float(dtype):
        return rng.uniform(-1, 1, shape).astype(dtype)
    if dtype.kind == "b":
        return rng.integers(0, 2, shape).astype(bool)
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def narrowed(x, bits=25):
    """Integers cut to their top `bits`, so that sums of them or of their products fit 64 bits."""
    is_wide = isinstance(x, np.ndarray) and x.dtype.kind in "iu" and 8 * x.itemsize > bits
    return x >> 8 * x.itemsize - bits if is_wide else x


def copy_into(buffer, offset, array):
    copy = np.ndarray(array.shape, array.dtype, buffer, offset)
    copy[...] = array
    return copy


def forbid_page(address):
    page = ctypes.c_void_p(address), ctypes.c_size_t(mmap.PAGESIZE)
    if sys.platform == "win32":
        before = ctypes.byref(ctypes.c_ulong())
        assert ctypes.windll.kernel32.VirtualProtect(*page, PAGE_NOACCESS, before)
    else:
        assert ctypes.CDLL(None).mprotect(*page, PROT_NONE) == 0


def guarded(array, side):
    """A copy flush against an unreadable page "before" or "after" it, so an overrun crashes."""

    def guard(values):
        page = mmap.PAGESIZE
        end = page + -(-values.nbytes // page) * page
        memory = mmap.mmap(-1, end + page)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        for address in (start, start + end):
            forbid_page(address)
        return copy_into(memory, {"before": page, "after": end - values.nbytes}[side], values)

    return map_values(guard, array)


def read_only(array):
    view = array.view()
    view.flags.writeable = False
    return view


def negative_stride(array):
    backwards = (*[slice(None, None, -1)] * array.ndim, ...)
    return guarded(array[backwards], "before")[backwards]


def fortran(array):
    return guarded(array.T, "after").T


def strided(array):
    """Every other element along each axis of a larger array, which ends with the last of them."""
    larger = guarded(np.full([2 * n for n in array.shape], 99).astype(array.dtype), "after")
    view = larger[(*[slice(1, None, 2)] * array.ndim, ...)]
    view[...] = array
    return view


def cropped(array):
    """The far corner of a larger array: rows are contiguous, but not next to each other."""
    larger = guarded(np.full([n + 1 for n in array.shape], 99).astype(array.dtype), "after")
    view = larger[(*[slice(1, None)] * array.ndim, ...)]
    view[...] = array
    return view


def broadcast(array):
    """The first slice along axis 0, repeated with stride 0. The one maker that changes values."""
    return np.broadcast_to(guarded(array[:1], "after"), array.shape) if array.ndim else array


def unaligned(array):
    return copy_into(bytearray(array.nbytes + 1), 1, array)


def big_endian(array):
    return array.astype(array.dtype.newbyteorder(">"))


def memory_mapped(array):
    with tempfile.TemporaryFile() as file:
        file.write(array.tobytes() or b"\0")  # an empty file cannot be mapped
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=array.shape)


AWKWARD = {
    "guard_before": lambda array: guarded(array, "before"),
    "guard_after": lambda array: guarded(array, "after"),
    "read_only": read_only,
    "negative_stride": negative_stride,
    "fortran": fortran,
    "strided": strided,
    "cropped": cropped,
    "broadcast": broadcast,
    "unaligned": unaligned,
    "big_endian": big_endian,
    "memory_mapped": memory_mapped,
}


def awkward(array, kind):
    """A plain or quantized array remade by `AWKWARD[kind]`."""
    return map_values(AWKWARD[kind], array)
