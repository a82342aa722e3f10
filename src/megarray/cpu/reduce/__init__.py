"""``reduce`` in one pass over an array of any strides."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from megarray.arrays import INT64, Array, Shape
from megarray.cpu.reduce.kernel import reduce_blocks, reduce_directly
from megarray.cpu.reduce.schedule import schedule
from megarray.cpu.reduce.totals import ARRIVALS, DOES_NOT_FIT, STATUS, Arithmetic
from megarray.cpu.results import allocator
from megarray.cpu.strided import MAX_VIEWS
from megarray.formulas.reduction import Numbers
from megarray.plans.base import Kernel
from megarray.plans.reduce import ReducePlan

NANOSECONDS_PER_BYTE = 0.01


def prepare(plan: ReducePlan, threads: int) -> Kernel | None:
    if plan.needs_wide_mean:
        return None

    @lru_cache(maxsize=MAX_VIEWS)
    def for_view(strides: Shape, careful: bool = False) -> Callable[[Array], Array]:
        how = Arithmetic.of(plan, careful)
        work = schedule(plan, strides, how)
        kernel = reduce_directly if work.direct else reduce_blocks
        launch = kernel(how, work.loop, work.step).bind(
            tasks=work.tasks,
            nanoseconds=work.cost * NANOSECONDS_PER_BYTE,
            threads=threads,
            scratch=work.scratch,
            **work.parameters,
            **Numbers.of(plan)._asdict(),
        )
        empty, kept, reduced = allocator(plan.out_shape, plan.out_dtype), work.kept, work.reduced
        words, partial_bytes = ARRIVALS + work.shared_tiles, work.partial_bytes

        def run(x: Array) -> Array:
            out, signals = empty(), np.zeros(words, INT64)
            partials = np.empty(partial_bytes, np.uint8) if partial_bytes else signals
            launch(x, out, kept, reduced, signals, partials)
            if not (status := signals.item(STATUS)):
                return out
            if status == DOES_NOT_FIT:
                raise plan.overflow_error()
            del out
            return for_view(strides, True)(x)

        return run

    return Kernel("cpu.reduce", lambda x: for_view(x.strides)(x))
