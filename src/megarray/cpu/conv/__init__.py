"""``conv2d`` on the CPU: the choice of algorithm, by the shape alone."""

import math
from functools import partial

from megarray.arrays import FLOAT32
from megarray.cpu.algorithms import Algorithm, always, choose
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.conv import (
    channelwise,
    depthwise,
    direct,
    dots,
    fip,
    implicit_gemm,
    pointwise,
    rewrites,
    winograd,
)
from megarray.cpu.targets import current_target, current_tuning
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel, Write
from megarray.plans.products import ConvPlan

MANY_STRIDED_INPUTS = 6
FEW_ROWS, WIDE_FILTER = 4, 7  # Within these, an NCHW layer pays for its transposition.
# A layer that is moved to NHWC waits so many times as long for its copies as they would take in the
# cache, and its call takes so many multiply-adds of a register more.
COPY_FACTOR, TRANSPOSED_CALL = 3, 60_000


def _has_many_inputs(plan: ConvPlan) -> bool:
    """Whether lanes are better spent on input channels than on pixels."""
    target, inputs = current_target(), plan.in_channels // plan.groups
    if plan.format == "NCHW":
        return inputs >= 2 * target.lanes(FLOAT32)
    if plan.cols.stride > 1 and plan.groups == 1:  # Pixels would have to be picked apart.
        return inputs >= MANY_STRIDED_INPUTS
    return inputs >= target.lanes(plan.left.dtype)


def _prefers_dots(plan: ConvPlan) -> bool:
    cost = dots.cost(rewrites.channels_last(plan)) + rewrites.cost(plan)
    return dots.supports(plan) and cost < min(implicit_gemm.cost(plan), winograd.cost(plan))


def _prefers_direct(plan: ConvPlan) -> bool:
    if not direct.beats_gemm(plan):
        return False
    spreads = implicit_gemm.best_spread(plan) > 1
    return not (_has_many_inputs(plan) and (spreads or _prefers_dots(plan)))


def _gains_in_nhwc(plan: ConvPlan) -> bool:
    """Whether the product's faster forms repay moving the images, and perhaps the filters."""
    if (
        plan.format != "NCHW"
        or not plan.left.dtype == plan.right.dtype == plan.accumulator == FLOAT32
    ):
        return False
    moved, lanes = rewrites.channels_last(plan), current_target().lanes(FLOAT32)
    filters = current_tuning().costs.memory * plan.depth * plan.out_channels / lanes
    copies = COPY_FACTOR * rewrites.cost(plan) + (filters + TRANSPOSED_CALL) / plan.out_pixels
    own = min(implicit_gemm.float_cost(moved), fip.cost(moved))
    return own + copies < implicit_gemm.float_cost(plan)


def _prepare_in_nhwc(plan: ConvPlan, threads: int) -> Write | None:
    is_fip = fip.preferred(rewrites.channels_last(plan))
    return rewrites.in_nhwc(fip.prepare if is_fip else implicit_gemm.prepare, plan, threads)


def _supports_columns(plan: ConvPlan) -> bool:
    return plan.rows.is_pointwise and direct.supports(rewrites.as_columns(plan))


def _prefers_columns(plan: ConvPlan) -> bool:
    """Direct kernels share loads among rows, which a filter of one row gives them no way to do."""
    fills_lanes = plan.out_channels >= current_target().lanes(FLOAT32)
    pays = plan.rows.size < FEW_ROWS and plan.cols.kernel >= WIDE_FILTER
    may_transpose = plan.format == "NHWC" or (pays and rewrites.cost(plan) < math.inf)
    return plan.cols.kernel > 1 and fills_lanes and may_transpose and _prefers_direct(plan)


def _winograd(tile: int) -> Algorithm[ConvPlan]:
    return Algorithm(
        f"winograd{tile}",
        winograd.supports,
        lambda plan: winograd.best_tile(plan) == tile,
        partial(winograd.prepare, tile=tile),
    )


_prepare_columns = partial(rewrites.in_nhwc, partial(rewrites.in_columns, direct.prepare))

ALGORITHMS: tuple[Algorithm[ConvPlan], ...] = (
    Algorithm("gemv", pointwise.supports_gemv, pointwise.has_few_pixels, pointwise.as_gemv),
    Algorithm("tiny", pointwise.supports_tiny, pointwise.prefers_tiny, pointwise.as_tiny),
    Algorithm("planes", pointwise.supports_planes, pointwise.prefers_planes, pointwise.as_planes),
    Algorithm("columns", _supports_columns, _prefers_columns, _prepare_columns),
    Algorithm("depthwise", depthwise.supports, depthwise.preferred, depthwise.prepare),
    Algorithm("channelwise", channelwise.supports, channelwise.preferred, channelwise.prepare),
    Algorithm("direct", direct.supports, _prefers_direct, direct.prepare),
    Algorithm("dots", dots.supports, _prefers_dots, partial(rewrites.in_nhwc, dots.prepare)),
    _winograd(2),
    _winograd(4),
    Algorithm("fip", fip.supports, fip.preferred, fip.prepare),
    Algorithm("transposed", always, _gains_in_nhwc, _prepare_in_nhwc),
    Algorithm("gemm", always, always, implicit_gemm.prepare),
    # This one takes the windows that are too large for the product's scratch.
    Algorithm("direct", direct.supports, always, direct.prepare),
)


def _chosen(plan: ConvPlan, threads: int) -> Kernel | None:
    if rewrites.should_subsample(plan):
        choice = choose(ALGORITHMS, rewrites.subsampled(plan), threads)
        return choice and choice._replace(write=rewrites.Subsampled(plan, choice.write).write)
    return choose(ALGORITHMS, plan, threads)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    choice = _chosen(plan, threads)
    kernel = choice and Kernel(f"cpu.conv.{choice.name}", choice.write)
    return by_magnitudes(plan, kernel, threads, measurer)
