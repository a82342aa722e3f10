"""``conv2d`` on the CPU: the choice of algorithm, by the shape alone."""

import math
from collections.abc import Iterator
from functools import partial

from megarray.arrays import FLOAT32
from megarray.cpu.common.magnitudes import measurer
from megarray.cpu.conv import direct, dots, gemm, pointwise, turned, winograd
from megarray.cpu.conv.turned import Algorithm
from megarray.cpu.targets import current_target
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan

MANY_STRIDED_INPUTS = 6
FEW_ROWS, WIDE_FILTER = 4, 7  # of an NCHW layer that pays for its transposition


def _has_many_inputs(plan: ConvPlan) -> bool:
    """Whether lanes are better spent on input channels than on pixels."""
    size, inputs = current_target().vector_bytes, plan.in_channels // plan.groups
    if plan.format == "NCHW":
        return inputs * FLOAT32.itemsize >= 2 * size
    if plan.cols.stride > 1 and plan.groups == 1:  # pixels would have to be picked apart
        return inputs >= MANY_STRIDED_INPUTS
    return inputs * plan.left.dtype.itemsize >= size


def _suits_dots(plan: ConvPlan) -> bool:
    cost = dots.cost(turned.channels_last(plan)) + turned.cost(plan)
    return cost < min(gemm.cost(plan), winograd.cost(plan))


def _direct(plan: ConvPlan) -> Algorithm:
    """Direct kernels share loads among rows, which a filter of one row gives them no way to do."""
    is_flat = plan.rows.is_pointwise and plan.cols.kernel > 1
    fills_lanes = plan.out_channels * FLOAT32.itemsize >= current_target().vector_bytes
    pays = plan.rows.size < FEW_ROWS and plan.cols.kernel >= WIDE_FILTER
    may_turn = plan.format == "NHWC" or (pays and turned.cost(plan) < math.inf)
    if is_flat and fills_lanes and may_turn:
        return partial(turned.in_nhwc, partial(turned.in_columns, direct.prepare))
    return direct.prepare


def _algorithms(plan: ConvPlan) -> Iterator[Algorithm]:
    """The fastest first."""
    has_planes = plan.format == "NCHW" and plan.in_channels > plan.groups
    if has_planes and turned.skips_pixels(plan.cols) and turned.cost(plan) < math.inf:
        yield partial(turned.subsampled, _first_that_runs)
    suits_dots = _suits_dots(plan)
    if pointwise.has_few_pixels(plan):
        yield pointwise.as_vectors
    if pointwise.suits_planes(plan):
        yield pointwise.as_planes
    if direct.is_preferred(plan) and not (suits_dots and _has_many_inputs(plan)):
        yield _direct(plan)
    if suits_dots:
        yield partial(turned.in_nhwc, dots.prepare)
    if tile := winograd.best_tile(plan):
        yield partial(winograd.prepare, tile=tile)
    yield from (gemm.prepare, direct.prepare)


def _first_that_runs(plan: ConvPlan, threads: int) -> Kernel | None:
    """The first algorithm that suits ``plan`` and can run it."""
    return next(filter(None, (algorithm(plan, threads) for algorithm in _algorithms(plan))), None)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _first_that_runs(plan, threads), threads, measurer)
