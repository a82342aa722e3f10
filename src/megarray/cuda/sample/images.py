"""The images of a call as the structs of ``images.cuh``. Crops and video planes stay in place."""

import math
import struct
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from megarray.arrays import Array, DType, Shape
from megarray.cuda.arguments import VECTOR_BYTES, narrow
from megarray.cuda.memory import dense, on_device
from megarray.cuda.sources import instance
from megarray.plans.resampling import ResamplingPlan

MAX_SIDE = 2**29
MAX_ELEMENTS = 2**31 - 2**16  # Kernels work out some offsets a little past an image.
MAX_YUV_STEP = 4  # Samples lie so far apart in YUYV.
INLINE_BYTES = 1536  # A launch has room for two lists of this size.
MAX_LAYOUTS = 256
PLANE_BYTES = 32
INLINE_PLANES = INLINE_BYTES // PLANE_BYTES

_pointer = struct.Struct("Q").pack


def group_of(plan: ResamplingPlan) -> int:
    """How many channels a thread makes. Registers do not hold 8 x 8 taps of as many."""
    most = 4
    if plan.family == "warp" and plan.interpolation == "lanczos4":
        most = 2 if plan.compute_dtype.itemsize == 8 else 3
    return next(size for size in range(most, 0, -1) if plan.channels % size == 0)


def inline(entries: bytes, room: int) -> tuple[Array, bytes]:
    """An ``Inline`` of ``room`` bytes, after the table that takes its place if it is too small."""
    if len(entries) <= room:
        return None, entries.ljust(room, b"\0")
    return on_device(np.frombuffer(entries, np.uint8)), bytes(room)


def uploaded(x: Array, dtype: DType) -> Array:
    """A small operand as a dense array of ``dtype`` on the device."""
    return on_device(x.astype(dtype, copy=False)) if isinstance(x, np.ndarray) else dense(x, dtype)


class Layout(NamedTuple):
    """An array that kernels can read as it is."""

    steps: bytes  # This is a ``Plane`` after its pointer.
    batch: bytes  # This is ``steps`` and then ``image_bytes``.
    images: int
    image_bytes: int
    size: tuple[int, int]


# The type of a call's struct, any table, the struct, the largest height and width, and the arrays.
# Any copies among those must live until the launch.
Found = tuple[str, Array, Array, tuple[int, int], Sequence[Array]]


class Images:
    def __init__(self, plan: ResamplingPlan, group: int) -> None:
        """Kernels may load ``group`` interleaved channels as one vector."""
        self._plan, self._planes, size = plan, plan.planes, plan.dtype.itemsize
        is_vector = plan.format == "NHWC" and not plan.yuv and group != 3
        self._alignment = min(group * size, VECTOR_BYTES) if is_vector else size
        self._layout = lru_cache(MAX_LAYOUTS)(self._find_layout)
        self._batch = instance("Batch", plan.planes)
        self._listed = instance("Listed", plan.planes, INLINE_PLANES)

    def _find_layout(self, shape: Shape, strides: Shape) -> Layout | None:
        plan, item = self._plan, self._plan.dtype.itemsize
        axes = "NHW" if plan.yuv or len(shape) == 2 else plan.format
        is_interleaved = axes == "NHWC"
        sizes = dict.fromkeys("NCHW", 1)
        steps = {"N": 0, "H": 0, "W": item * (plan.channels if is_interleaved else 1), "C": item}
        wanted = steps.copy()
        for axis, length, stride in zip(axes[::-1], shape[::-1], strides[::-1], strict=False):
            if length > 1:
                sizes[axis], steps[axis] = length, stride
        narrow(max(sizes["H"], sizes["W"]), MAX_SIDE)
        narrow(sizes["C"] * sizes["H"] * sizes["W"], MAX_ELEMENTS)
        extent = sum(steps[axis] * (sizes[axis] - 1) for axis in "CHW") // item
        is_readable = (
            (0 < steps["W"] <= MAX_YUV_STEP if plan.yuv else steps["W"] == wanted["W"])
            and (steps["C"] == item or not is_interleaved)
            and min(steps.values()) >= 0
            and math.gcd(steps["N"], steps["H"]) % self._alignment == steps["C"] % item == 0
            and extent < MAX_ELEMENTS
        )
        if not is_readable:
            return None
        size = sizes["H"], sizes["W"]
        packed = struct.pack("5i4x", *size, *(steps[axis] // item for axis in "HWC"))
        return Layout(packed, packed + _pointer(steps["N"]), sizes["N"], steps["N"], size)

    def _copy(self, arrays: list[Array], found: list[Any], index: int) -> None:
        x = arrays[index] = dense(arrays[index])
        found[index] = x.data.ptr, self._layout(x.shape, x.strides)

    def find(self, indices: Array, operands: Sequence[Array]) -> Found:
        """Raises ``TooLarge`` for an image whose offsets pass 31 bits."""
        find_layout, alignment, planes = self._layout, self._alignment, self._planes
        if len(operands) == 1 and indices is None:  # The commonest call takes a shortcut.
            (x,) = operands
            layout, start = find_layout(x.shape, x.strides), x.data.ptr
            if layout and not start % alignment:
                return self._batch, None, np.void(_pointer(start) + layout.batch), layout.size, ()
        arrays = list(operands)
        found: list[Any] = [(x.data.ptr, find_layout(x.shape, x.strides)) for x in operands]
        for i, (start, layout) in enumerate(found):
            if layout is None or start % alignment:
                self._copy(arrays, found, i)
            if i % planes == 2 and found[i][1].steps != found[i - 1][1].steps:
                for own in i - 1, i:  # Kernels read v with the steps of u.
                    self._copy(arrays, found, own)
        size = found[0][1].size
        if len(arrays) > planes:
            heights, widths = zip(*[layout.size for _, layout in found], strict=True)
            size, rows = (max(heights), max(widths)), [_pointer(a) + b.steps for a, b in found]
            if indices is not None:
                rows = [rows[k * planes + i] for k in indices.tolist() for i in range(planes)]
        elif indices is None or found[0][1].images == 1:
            value = b"".join([_pointer(start) + layout.batch for start, layout in found])
            return self._batch, None, np.void(value), size, arrays
        else:
            rows = [
                _pointer(start + k * layout.image_bytes) + layout.steps
                for k in indices.tolist()
                for start, layout in found
            ]
        table, value = inline(b"".join(rows), INLINE_BYTES)
        return self._listed, table, np.void(value), size, arrays
