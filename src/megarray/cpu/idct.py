"""``idct_channel_select``: the steps of ``dct`` backwards."""

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.phases import write_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import vectors
from megarray.cpu.simd import Call, Lanes, Pointer, Value, traced
from megarray.cpu.strips import MAX_BLOCK, Layout, Strip, channel_masks, reach_of, strip_parameters
from megarray.formulas.dct import dct_basis, inverse_dct
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan

COEFFICIENTS, OUT, STEPS = range(3)
MISSING = -1


def _load(strip: Strip, dtype: DType, origins: Pointer) -> None:
    xp, call, layout = strip.xp, strip.call, strip.layout
    given, plane_size = call.integers("given plane_size")
    zero = xp.constant(0, layout.real, strip.lanes)
    with strip.each_image() as (image, begin), xp.loop(0, layout.block**2) as number:
        line, origin = strip.lines + number * layout.line_pitch + begin, origins.load(number)
        offset = (image * given + origin) * plane_size + strip.blocks.start
        source = call.array(COEFFICIENTS, dtype) + offset
        with xp.branch(origin == MISSING) as (missing, present):
            with missing, xp.loop(0, strip.blocks.count, strip.lanes) as x:
                line.store(x, zero)
            with present:
                for x, count in vectors(xp, strip.blocks.count, strip.lanes):
                    line.store(x, xp.astype(source.load(x, strip.lanes, count=count), layout.real))


def _transform_columns(strip: Strip) -> None:
    xp, layout, block = strip.xp, strip.layout, strip.layout.block
    places = range(0, layout.line_room, block * layout.line_pitch)
    with xp.loop(0, block) as v, xp.loop(0, strip.count, strip.lanes) as x:
        column = strip.lines + v * layout.line_pitch + x
        with xp.contracting():
            found = inverse_dct(dct_basis(block), [column.load(i, strip.lanes) for i in places])
        for place, sample in zip(places, found, strict=True):
            column.store(place, sample)


def _transform_rows(strip: Strip) -> None:
    xp, layout, block = strip.xp, strip.layout, strip.layout.block
    with xp.loop(0, block) as i, xp.loop(0, strip.count, strip.lanes) as x:
        row = strip.lines + i * block * layout.line_pitch + x
        with xp.contracting():
            found = inverse_dct(
                dct_basis(block),
                [row.load(v * layout.line_pitch, strip.lanes) for v in range(block)],
            )
        write_phases(strip.pixels(layout.real) + i * layout.row_pitch + x * block, block, found)


@traced
def _idct(xp: Lanes, call: Call, layout: Layout, dtype: DType) -> None:
    with call.tasks() as task:
        strip = Strip(xp, call, layout, task)
        with xp.loop(0, call.extent(STEPS, 0)) as channel:
            _load(strip, dtype, call.array(STEPS, INT64) + channel * layout.block**2)
            _transform_columns(strip)
            _transform_rows(strip)
            strip.copy_pixels(OUT, layout.real, channel, inward=False)


def prepare(plan: InverseDctPlan, threads: int) -> Kernel | None:
    if plan.block > MAX_BLOCK or plan.real != plan.out_dtype:
        return None
    layout, masks = Layout(plan.block, plan.real), channel_masks(plan)
    steps = np.array(plan.origins[: len(masks) * plan.block**2], INT64).reshape(len(masks), -1)
    pixels = plan.batch * plan.channels * plan.block_rows * plan.block_cols * plan.block**2
    launch = _idct(layout, plan.dtype).bind(
        nanoseconds=pixels * (plan.block + 8) / 160,
        threads=threads,
        scratch=(layout.pixel_room + layout.line_room) * plan.real.itemsize,
        **strip_parameters(plan, layout, len(masks)),
        given=sum(map(len, masks)),
    )
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(coefficients: Array) -> Array:
        out = new_result()
        launch(np.ascontiguousarray(coefficients), out, steps)
        return out

    return Kernel("cpu.idct", run)
