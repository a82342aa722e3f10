"""Rewrite a convolution as an equivalent one on rearranged operands, to reach a faster kernel."""

import math
from collections.abc import Callable
from dataclasses import replace

from megarray.arrays import Array
from megarray.cpu import permute
from megarray.cpu.common.contiguous import FEW_ELEMENTS, MAX_COPIED_BYTES, contiguous
from megarray.cpu.common.results import allocator
from megarray.cpu.common.strided import dense_strides
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import Prepacked, derived

Prepare = Callable[[ConvPlan, int], Write | None]
View = Callable[[Array], Array]


def channels_last(plan: ConvPlan) -> ConvPlan:
    """The same layer in NHWC."""
    shape = (plan.batch, plan.rows.outputs, plan.cols.outputs, plan.out_channels)
    return replace(plan, format="NHWC", out_shape=shape)


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel's share of the copies to and from NHWC, as ``Costs`` counts."""
    if plan.format == "NHWC":
        return 0
    read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size
    moved = read * plan.left.dtype.itemsize + math.prod(plan.out_shape) * plan.out_dtype.itemsize
    registers = moved / current_target().vector_bytes / plan.out_pixels
    return current_tuning().costs.transpose * registers if moved <= MAX_COPIED_BYTES else math.inf


class Viewed:
    """A layer on a ``view`` of each operand that has four axes."""

    def __init__(self, plan: ConvPlan, write: Write, view: View) -> None:
        self._write, self._view, self._full_bias = write, view, plan.epilogue.full_bias

    def _filters(self, weight: Array) -> Array:
        return self._view(weight.reshape(-1, *weight.shape[-3:]))

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        view = self._view
        if type(weight) is Prepacked:
            weight = derived(weight, view.__name__, lambda x: Prepacked(self._filters(x), None))
        else:
            weight = self._filters(weight)
        bias = view(bias) if self._full_bias else bias
        self._write(
            out, qparams, view(images), weight, bias, None if residual is None else view(residual)
        )


def _as_pixels(x: Array) -> Array:
    return x.transpose(0, 2, 3, 1)


class Transposed:
    """An NCHW layer that runs in NHWC."""

    def __init__(self, plan: ConvPlan, write: Write, threads: int) -> None:
        shape, dtype = channels_last(plan).out_shape, plan.out_dtype
        self._write, self._empty = Viewed(plan, write, _as_pixels).write, allocator(shape, dtype)
        n, h, w, c = dense_strides(shape, dtype.itemsize)
        strides = (n, c, h, w), dense_strides(plan.out_shape, dtype.itemsize)
        is_small = math.prod(shape) <= FEW_ELEMENTS
        self._copy = None if is_small else permute.copier(plan.out_shape, *strides, dtype, threads)

    def write(self, out: Array, qparams: QParams, *operands: Array) -> None:
        self._write(pixels := self._empty(), qparams, *operands)
        if self._copy:
            self._copy(pixels, out)
        else:
            out[...] = pixels.transpose(0, 3, 1, 2)


def in_nhwc(prepare: Prepare, plan: ConvPlan, threads: int) -> Write | None:
    """An algorithm for NHWC, on a layer in either layout."""
    write = prepare(channels_last(plan), threads)
    return Transposed(plan, write, threads).write if write and plan.format == "NCHW" else write


def as_columns(plan: ConvPlan) -> ConvPlan:
    """The NHWC layer that has each row of this one, whose rows are pointwise, as a column."""
    batch = plan.batch * plan.rows.size
    return channels_last(replace(plan, batch=batch, rows=plan.cols, cols=WindowAxis.pointwise(1)))


def _as_columns(x: Array) -> Array:
    return contiguous(x).reshape(-1, x.shape[2], 1, x.shape[3])


def in_columns(prepare: Prepare, plan: ConvPlan, threads: int) -> Write | None:
    write = prepare(as_columns(plan), threads)
    return write and Viewed(plan, write, _as_columns).write


def _skips_pixels(axis: WindowAxis) -> bool:
    """Whether a window of one pixel only picks from the image along an axis."""
    return axis.kernel == 1 < axis.stride and not axis.is_padded


def should_subsample(plan: ConvPlan) -> bool:
    has_planes = plan.format == "NCHW" and plan.in_channels > plan.groups
    return has_planes and _skips_pixels(plan.cols) and cost(plan) < math.inf


def subsampled(plan: ConvPlan) -> ConvPlan:
    """The same NCHW layer on just the rows and columns that it reads."""
    rows, cols = (
        WindowAxis.pointwise(x.outputs) if _skips_pixels(x) else x for x in (plan.rows, plan.cols)
    )
    return replace(plan, rows=rows, cols=cols)


class Subsampled:
    """A layer that runs as its ``subsampled`` one."""

    def __init__(self, plan: ConvPlan, write: Write) -> None:
        steps = (x.stride if _skips_pixels(x) else 1 for x in (plan.rows, plan.cols))
        self._write, self._picks = write, (..., *(slice(None, None, step) for step in steps))

    def write(self, out: Array, qparams: QParams, images: Array, *rest: Array) -> None:
        self._write(out, qparams, images[self._picks], *rest)
