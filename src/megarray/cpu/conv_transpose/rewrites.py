"""Rewrite a transposed convolution as an ordinary one, or as one in NCHW."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu import conv, permute
from megarray.cpu.common.results import allocator
from megarray.cpu.conv_transpose import planes
from megarray.cpu.conv_transpose.geometry import cells
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.adjoints import ConvTransposePlan, in_format, phase_count, phases
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import Prepacked, derived
from megarray.sizes import even_part
from megarray.strides import dense_strides

PART_BYTES = 4 << 20  # So much of a batch is transposed at a time.


def _cropped(axis: WindowAxis) -> tuple[slice, WindowAxis]:
    """What is left of an axis by negative padding, and the axis of that."""
    start, stop = max(-axis.before, 0), axis.size + min(axis.after, 0)
    padding = {"before": max(axis.before, 0), "after": max(axis.after, 0)}
    return slice(start, stop), axis._replace(size=stop - start, **padding)


def is_one_phase(plan: ConvTransposePlan) -> bool:
    if phase_count(plan.rows) * phase_count(plan.cols) > 1:
        return False
    part = plan.of_phase(*phases(plan.rows), *phases(plan.cols))
    return part.depth > 0 and all(_cropped(x)[1].size > 0 for x in (part.rows, part.cols))


class AsConv:
    """A layer of one phase, on the kernel that ``conv2d`` would choose for it."""

    def __init__(self, plan: ConvTransposePlan, write: Write, crop: tuple[slice, slice]) -> None:
        (down,), (across,) = phases(plan.rows), phases(plan.cols)
        self._filters: Callable[[Array], Array] = partial(plan.phase_weight, np, down, across)
        self._write, self._crop = write, (*[slice(None)] * plan.format.index("H"), *crop)
        self._key = repr(("one phase", plan.format, plan.groups, down.taps, across.taps))

    def _prepacked(self, values: Array) -> Prepacked:
        return Prepacked(self._filters(values), None)

    def write(
        self, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
    ) -> None:
        make = self._prepacked if type(weight) is Prepacked else self._filters
        self._write(out, qparams, images[self._crop], derived(weight, self._key, make), *addends)


def as_conv(plan: ConvTransposePlan, threads: int) -> Write | None:
    part = plan.of_phase(*phases(plan.rows), *phases(plan.cols))
    (down, rows), (across, cols) = _cropped(part.rows), _cropped(part.cols)
    flip = rows.kernel * cols.kernel > 1
    kernel = conv.prepare(replace(part, rows=rows, cols=cols, flip=flip), threads)
    return kernel and AsConv(plan, kernel.write, (down, across)).write


def _moved_bytes(plan: ConvTransposePlan) -> int:
    read = plan.operand_sizes[0] * plan.left.dtype.itemsize
    return read + math.prod(plan.out_shape) * plan.out_dtype.itemsize


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell's share of the copies to and from NCHW, as ``Costs`` counts."""
    registers = _moved_bytes(plan) / current_target().vector_bytes * (plan.format == "NHWC")
    count = plan.batch * cells(plan.rows) * cells(plan.cols)
    return 4 * current_tuning().costs.transpose * registers / count


class InPlanes:
    """An NHWC layer that runs in NCHW, as many images at a time as ``part`` has."""

    def __init__(self, part: ConvTransposePlan, write: Write, threads: int) -> None:
        shape = in_format("NCHW", part.batch, part.out_channels, part.rows.size, part.cols.size)
        self._write, self._empty = write, allocator(shape, part.out_dtype)
        self._step, self._full_bias = part.batch, part.epilogue.full_bias
        n, c, h, w = dense_strides(shape, part.out_dtype.itemsize)
        strides = (n, h, w, c), dense_strides(part.out_shape, part.out_dtype.itemsize)
        self._copy = permute.copier(part.out_shape, *strides, part.out_dtype, threads)

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        result, last = self._empty(), len(out) - self._step
        for first in *range(0, last, self._step), last:  # The last part may overlap.
            cut = slice(first, first + self._step)
            own_bias = _as_planes(bias, cut) if self._full_bias else bias
            addends = own_bias, _as_planes(residual, cut)
            self._write(result, qparams, _as_planes(images, cut), weight, *addends)
            self._copy(result, out[cut])


def _as_planes(x: Array, cut: slice) -> Array:
    return None if x is None else x[cut].transpose(0, 3, 1, 2)


def in_planes(plan: ConvTransposePlan, threads: int) -> Write | None:
    """The kernel of ``planes``, on a layer in either layout."""
    if plan.format == "NCHW":
        return planes.prepare(plan, threads)
    batch = even_part(plan.batch, PART_BYTES * plan.batch // _moved_bytes(plan))
    part = replace(plan, batch=batch, out_shape=(batch, *plan.out_shape[1:]))
    write = planes.prepare(part, threads)
    return write and InPlanes(part, write, threads).write
