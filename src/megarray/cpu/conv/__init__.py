"""``conv2d`` on the CPU: the choice of algorithm, by the shape alone."""

from collections.abc import Callable, Iterator
from functools import partial

from megarray.arrays import FLOAT32
from megarray.cpu.conv import direct, dots, gemm, planes, turned, winograd
from megarray.cpu.simd import current_target
from megarray.plans.base import Kernel
from megarray.plans.products import ConvPlan

Algorithm = Callable[[ConvPlan, int], Kernel | None]


def _has_many_inputs(plan: ConvPlan) -> bool:
    """Whether lanes are better spent on input channels than on pixels."""
    size, inputs = current_target().vector_bytes, plan.in_channels // plan.groups
    if plan.format == "NCHW":
        return inputs * FLOAT32.itemsize >= 2 * size
    return inputs * plan.left.dtype.itemsize >= size


def _suits_dots(plan: ConvPlan) -> bool:
    cost = dots.cost(plan) if plan.format == "NHWC" else turned.cost(plan, dots.cost)
    return cost < min(gemm.cost(plan), winograd.cost(plan))


def _algorithms(plan: ConvPlan) -> Iterator[Algorithm]:
    """The fastest first."""
    suits_dots = _suits_dots(plan)
    if planes.is_preferred(plan):
        yield planes.prepare
    if direct.is_preferred(plan) and not (suits_dots and _has_many_inputs(plan)):
        yield direct.prepare
    if suits_dots:
        yield dots.prepare if plan.format == "NHWC" else partial(turned.prepare, dots.prepare)
    if tile := winograd.best_tile(plan):
        yield partial(winograd.prepare, tile=tile)
    yield from (gemm.prepare, direct.prepare)


def prepare(plan: ConvPlan, threads: int) -> Kernel | None:
    """The first algorithm that suits ``plan`` and can run it."""
    return next(filter(None, (algorithm(plan, threads) for algorithm in _algorithms(plan))), None)
