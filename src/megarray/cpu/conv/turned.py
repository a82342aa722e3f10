"""A layer as an equal one on rearranged operands, which a kernel is quicker at."""

import math
from collections.abc import Callable
from dataclasses import replace

from megarray.arrays import Array
from megarray.cpu.common.contiguous import MAX_COPIED_BYTES, contiguous
from megarray.cpu.gemm.patches import pointwise
from megarray.cpu.targets import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan
from megarray.plans.windows import Sweep
from megarray.prepacked import Prepacked, derived

Algorithm = Callable[[ConvPlan, int], Kernel | None]

MOVE = 4  # transposing a register takes as long as so many multiply-adds


def channels_last(plan: ConvPlan) -> ConvPlan:
    """The same layer in NHWC."""
    shape = (plan.batch, plan.rows.outputs, plan.cols.outputs, plan.out_channels)
    return replace(plan, format="NHWC", out_shape=shape)


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel's share of the copies, in the units of ``gemm.cost``."""
    if plan.format == "NHWC":
        return 0
    read = plan.batch * plan.in_channels * plan.rows.size * plan.cols.size
    moved = read * plan.left.dtype.itemsize + math.prod(plan.out_shape) * plan.out_dtype.itemsize
    registers = moved / current_target().vector_bytes / plan.out_pixels
    return MOVE * registers if moved <= MAX_COPIED_BYTES else math.inf


def _viewed(
    plan: ConvPlan, kernel: Kernel, view: Callable[[Array], Array], back: Callable[[Array], Array]
) -> Kernel:
    """``kernel`` on a ``view`` of each operand that has four axes."""

    def filters(weight: Array) -> Array:
        return view(weight.reshape(-1, *weight.shape[-3:]))

    def run(images: Array, weight: Array, bias: Array, residual: Array) -> Array:
        if type(weight) is Prepacked:
            weight = derived(weight, view.__name__, lambda x: Prepacked(filters(x), None))
        else:
            weight = filters(weight)
        bias = view(bias) if plan.epilogue.full_bias else bias
        residual = None if residual is None else view(residual)
        return back(kernel.run(view(images), weight, bias, residual))

    return kernel._replace(run=run)


def _as_pixels(x: Array) -> Array:
    return x.transpose(0, 2, 3, 1)


def in_nhwc(algorithm: Algorithm, plan: ConvPlan, threads: int) -> Kernel | None:
    """``algorithm`` for a layer in either layout."""
    kernel = algorithm(channels_last(plan), threads)
    if kernel is None or plan.format == "NHWC":
        return kernel
    return _viewed(plan, kernel, _as_pixels, lambda out: contiguous(out.transpose(0, 3, 1, 2)))


def _as_columns(x: Array) -> Array:
    return contiguous(x).reshape(-1, x.shape[2], 1, x.shape[3])


def in_columns(algorithm: Algorithm, plan: ConvPlan, threads: int) -> Kernel | None:
    """``algorithm`` on each row of an NHWC layer whose rows are pointwise, as a column."""
    batch, shape = plan.batch * plan.rows.size, plan.out_shape
    columns = replace(plan, batch=batch, rows=plan.cols, cols=pointwise(1))
    kernel = algorithm(channels_last(columns), threads)
    return kernel and _viewed(plan, kernel, _as_columns, lambda out: out.reshape(shape))


def skips_pixels(sweep: Sweep) -> bool:
    """Whether a window of one pixel only picks from the image along an axis."""
    return sweep.kernel == 1 < sweep.stride and not sweep.padding


def subsampled(algorithm: Algorithm, plan: ConvPlan, threads: int) -> Kernel | None:
    """``algorithm`` on just the rows and columns that an NCHW layer reads."""
    sweeps = plan.rows, plan.cols
    rows, cols = (pointwise(sweep.outputs) if skips_pixels(sweep) else sweep for sweep in sweeps)
    picks = (..., *(slice(None, None, x.stride if skips_pixels(x) else 1) for x in sweeps))
    kernel = algorithm(replace(plan, rows=rows, cols=cols), threads)
    return kernel and kernel._replace(run=lambda images, *rest: kernel.run(images[picks], *rest))
