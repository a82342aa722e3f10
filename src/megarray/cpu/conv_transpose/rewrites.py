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
from megarray.strides import dense_strides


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


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell's share of the copies to and from NCHW, as ``Costs`` counts."""
    if plan.format == "NCHW":
        return 0
    moved = plan.operand_sizes[0] * plan.left.dtype.itemsize * (plan.in_channels > 1)
    moved += math.prod(plan.out_shape) * plan.out_dtype.itemsize
    count = plan.batch * cells(plan.rows) * cells(plan.cols)
    return 4 * current_tuning().costs.transpose * moved / current_target().vector_bytes / count


def _as_planes(x: Array) -> Array:
    return x.transpose(0, 3, 1, 2) if x is not None and x.ndim == 4 else x


class InPlanes:
    """An NHWC layer that runs in NCHW."""

    def __init__(self, plan: ConvTransposePlan, write: Write, threads: int) -> None:
        shape = in_format("NCHW", plan.batch, plan.out_channels, plan.rows.size, plan.cols.size)
        self._write, self._empty = write, allocator(shape, plan.out_dtype)
        n, c, h, w = dense_strides(shape, plan.out_dtype.itemsize)
        strides = (n, h, w, c), dense_strides(plan.out_shape, plan.out_dtype.itemsize)
        self._copy = permute.copier(plan.out_shape, *strides, plan.out_dtype, threads)

    def write(
        self, out: Array, qparams: QParams, images: Array, weight: Array, *addends: Array
    ) -> None:
        result = self._empty()
        self._write(result, qparams, _as_planes(images), weight, *map(_as_planes, addends))
        self._copy(result, out)


def in_planes(plan: ConvTransposePlan, threads: int) -> Write | None:
    """The kernel of ``planes``, on a layer in either layout."""
    write = planes.prepare(plan, threads)
    return InPlanes(plan, write, threads).write if write and plan.format == "NHWC" else write
