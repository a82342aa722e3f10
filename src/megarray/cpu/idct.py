"""``idct_channel_select``: the steps of ``dct`` backwards."""

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.phases import write_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import vectors
from megarray.cpu.simd import Call, Lanes, Pointer, traced
from megarray.cpu.strips import MAX_BLOCK, Layout, Strip, channel_masks, strip_parameters
from megarray.formulas.dct import inverse_dct
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan

COEFFICIENTS, OUT, ORIGINS = range(3)
PREFETCHED_PLANES = 2


def _load(strip: Strip, dtype: DType, origins: Pointer) -> None:
    """Fill the lines with one channel's coefficients, and with zeros where the mask has none."""
    xp, call, layout, lanes = strip.xp, strip.call, strip.layout, strip.lanes
    selected, plane_size = call.integers("selected plane_size")
    coefficients = call.array(COEFFICIENTS, dtype) + strip.blocks.start
    with strip.each_image() as (image, begin), xp.loop(0, layout.block**2) as number:
        line, origin = strip.lines + number * layout.line_pitch + begin, origins.load(number)
        source = coefficients + (image * selected + origin) * plane_size
        with xp.branch(origin < 0) as (missing, present):
            with missing, xp.loop(0, strip.blocks.count, lanes) as x:
                line.store(x, xp.constant(0, layout.real, lanes))
            with present:
                for x, count in vectors(xp, strip.blocks.count, lanes):
                    source.prefetch(x + PREFETCHED_PLANES * plane_size)
                    line.store(x, xp.astype(source.load(x, lanes, count=count), layout.real))


def _transform(strip: Strip) -> None:
    layout, block = strip.layout, strip.layout.block
    with strip.xp.loop(0, block) as v:
        strip.transform_column(inverse_dct, strip.lines + v * layout.line_pitch, block)
    with strip.each_row(strip.lines, layout.real) as (pixels, line):
        coefficients = [line.load(v * layout.line_pitch, strip.lanes) for v in range(block)]
        write_phases(pixels, block, strip.transformed(inverse_dct, coefficients, block))


@traced
def _idct(xp: Lanes, call: Call, layout: Layout, dtype: DType) -> None:
    with call.tasks() as task:
        strip = Strip(xp, call, layout, task)
        strip.clear_spare_lanes(strip.lines, layout.line_pitch, 1)
        with xp.loop(0, call.integer("period")) as channel:
            _load(strip, dtype, call.array(ORIGINS, INT64) + channel * layout.block**2)
            _transform(strip)
            strip.copy_pixels(OUT, layout.real, channel, inward=False)


def prepare(plan: InverseDctPlan, threads: int) -> Kernel | None:
    if plan.block > MAX_BLOCK or plan.real != plan.out_dtype:
        return None
    layout, masks = Layout(plan.block, plan.real), channel_masks(plan)
    origins = np.array(plan.origins[: len(masks) * plan.block**2], INT64)
    parameters = strip_parameters(plan, layout, masks)
    launch = _idct(layout, plan.dtype).bind(threads=threads, **parameters)
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(coefficients: Array) -> Array:
        out = new_result()
        launch(np.ascontiguousarray(coefficients), out, origins)
        return out

    return Kernel("cpu.idct", run)
