"""The Python side of a store: the result, the arrays that it reads, and its reports."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue.ending import Ending
from megarray.cpu.epilogue.store import BIAS_TOO_LARGE, store_numbers
from megarray.cpu.runtime import Launch
from megarray.cpu.runtime.results import allocator
from megarray.plans.products import ProductPlan


def finisher(
    plan: ProductPlan, bind: Callable[[Ending, dict[str, Any]], Launch], channels: Array = None
) -> Callable[..., Array]:
    """A function of ``(bias, residual, *the kernel's arrays)`` that returns the plan's result.

    ``bind(ending, numbers)`` compiles the kernel and binds it, with ``numbers`` among its
    parameters. It is called again only for an unusually large bias. ``channels`` lists the
    output channel that each of the kernel's own numbers stands for, where a vector may wrap around.
    """
    ending, numbers = Ending.of(plan), store_numbers(plan)
    launch = bind(ending, numbers)
    careful_launch = cache(lambda: bind(ending.for_any_bias, numbers))
    real = FLOAT32 if plan.epilogue.real is None else plan.epilogue.real
    scales = np.array(plan.scale, real) if ending.channel_scales else None
    if channels is not None and scales is not None:
        scales = scales.take(channels)
    picks_bias = channels is not None and not plan.epilogue.full_bias
    allocate = allocator(plan.out_shape, plan.out_dtype)
    reports = ending.checks_bias or plan.epilogue.checks_range

    def finish(bias: Array, residual: Array, *arrays: Array) -> Array:
        out, flags = allocate(), np.zeros(BIAS_TOO_LARGE + 1, np.uint8) if reports else None
        if bias is not None:
            bias = bias.take(channels) if picks_bias else contiguous(bias)
        if residual is not None:
            residual = contiguous(residual)
        launch(out, bias, residual, scales, flags, *arrays)
        if flags is not None and 1 in flags.tobytes():
            if flags[BIAS_TOO_LARGE]:
                flags[:] = 0
                careful_launch()(out, bias, residual, scales, flags, *arrays)
            if flags.any():
                raise plan.overflow_error(int(flags.argmax()))
        return out

    return finish
