"""The copy that holds a convolution's border, a row at a time."""

import math
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.runs import copiers
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, Work, program
from megarray.formulas.borders import border_index
from megarray.generic import pad
from megarray.plans.base import Kernel
from megarray.plans.composite import PadPlan
from megarray.plans.qparams import QParams

OUT, IMAGES, ROWS, COLS = range(4)
BYTES_PER_NANOSECOND = 30
FEW_ROWS = 256


class PadParams(NamedTuple, Generic[Int]):
    """The copy's columns from ``start`` to ``stop`` are inside the image."""

    height: Int
    width: Int
    out_height: Int
    out_width: Int
    start: Int
    stop: Int


@program(PadParams[int], quick=True)
def copy_rows(xp: Lanes, call: Call, p: PadParams[Value], dtype: DType) -> None:
    """``ROWS`` and ``COLS`` have the source of each row and column."""
    out, images, p = call.array(OUT, dtype), call.array(IMAGES, dtype), preload(p)
    rows, cols = call.array(ROWS, INT64), call.array(COLS, INT64)
    inner = cols.load(p.start)
    with call.boxes(2) as (planes, band):
        for copy in copiers(xp, p.stop - p.start, dtype):
            with xp.loop(planes.start, planes.start + planes.count) as plane:
                with xp.loop(band.start, band.start + band.count) as y:
                    target = out + (plane * p.out_height + y) * p.out_width
                    source = images + (plane * p.height + rows.load(y)) * p.width
                    copy(target + p.start, source + inner)
                    for first, stop in (0, p.start), (p.stop, p.out_width):
                        with xp.loop(first, stop) as x:
                            target.store(x, source.load(cols.load(x)))


def prepare(plan: PadPlan, threads: int) -> Kernel | None:
    """Slices are as fast for pixels of several channels, and where there are few rows."""
    axis = plan.format.index("H")
    planes, pixel = math.prod(plan.out_shape[:axis]), math.prod(plan.out_shape[axis + 2 :])
    sides, (height, width), left = plan.out_shape[axis : axis + 2], plan.size, plan.corner[1]
    start, stop = max(-left, 0), min(width - left, sides[1])
    if pixel > 1 or start >= stop or planes * sides[0] < FEW_ROWS:
        return None
    rows, cols = (
        border_index(np, np.arange(first, first + count, dtype=INT64), size, plan.border)
        for first, count, size in zip(plan.corner, sides, plan.size, strict=True)
    )
    nanoseconds = math.prod(plan.out_shape) * plan.out_dtype.itemsize / BYTES_PER_NANOSECOND
    work = Work.in_boxes((planes, sides[0]), (1, FEW_ROWS), nanoseconds).grouped()
    params = PadParams(height, width, sides[0], sides[1], start, stop)
    launch = copy_rows(np.dtype(f"u{plan.out_dtype.itemsize}")).bind(params, work, threads)
    by_slices = pad.prepare(plan)

    def write(out: Array, qparams: QParams, images: Array) -> None:
        if images.flags.c_contiguous:
            launch.run(out, images, rows, cols)
        else:
            by_slices(out, qparams, images)

    return Kernel("cpu.pad", write)
