"""``dct_channel_select``: rows, then the columns that the mask needs, then the selected lines.

The mask is data. The transform is traced for a few numbers of leading frequencies, and a table says
which of them each channel and column needs.
"""

import itertools

import numpy as np

from megarray.arrays import FLOAT64, INT64, Array, DType
from megarray.cpu.phases import read_phases
from megarray.cpu.results import allocator
from megarray.cpu.runs import vectors
from megarray.cpu.simd import Call, Lanes, Pointer, Value, traced
from megarray.cpu.simd.shuffles import interleave
from megarray.cpu.strips import MAX_BLOCK, Layout, Strip, channel_masks, reach_of, strip_parameters
from megarray.formulas.dct import dct, dct_basis
from megarray.formulas.rounding import encode
from megarray.plans.base import Kernel
from megarray.plans.dct import DctPlan
from megarray.plans.encoding import Encoding
from megarray.quantized import scale_and_zero

import os

PF = int(os.environ.get("PF", 1))
IMAGES, OUT, STEPS, PLACES = range(4)
# A row of the steps: a channel, where its lines go, the packs that it completes, and ``reach_of``.
CHANNEL, LINES, FIRST_PACK, END_PACK, REACH = range(5)


def _transform_rows(
    strip: Strip, dtype: DType, lines: Pointer, step: Pointer, masked: bool, pf
) -> None:
    xp, layout, block = strip.xp, strip.layout, strip.layout.block
    for reach in strip.reaching(step.load(REACH), masked):
        with xp.loop(0, block) as i, xp.loop(0, strip.count, strip.lanes) as x:
            source = strip.pixels(dtype) + i * layout.row_pitch + x * block
            phases = read_phases(xp, source, block, block, strip.lanes)
            with xp.contracting():
                found = dct(dct_basis(block)[:reach], [xp.astype(p, layout.real) for p in phases])
            for v, coefficient in enumerate(found):
                (lines + i * block * layout.line_pitch + x).store(
                    v * layout.line_pitch, coefficient
                )
            pf(i, x)


def _transform_columns(strip: Strip, lines: Pointer, step: Pointer, masked: bool) -> None:
    xp, layout, block = strip.xp, strip.layout, strip.layout.block
    places = range(0, layout.line_room, block * layout.line_pitch)
    with xp.loop(0, step.load(REACH)) as v:
        for reach in strip.reaching(step.load(REACH + 1 + v), masked):
            with xp.loop(0, strip.count, strip.lanes) as x:
                column = lines + v * layout.line_pitch + x
                with xp.contracting():
                    found = dct(
                        dct_basis(block)[:reach], [column.load(i, strip.lanes) for i in places]
                    )
                for place, coefficient in zip(places, found, strict=False):
                    column.store(place, coefficient)


def _store_packed(target: Pointer, packed: list[Value], count: Value | None) -> None:
    xp, pack, lanes = target.xp, len(packed), packed[0].size
    if pack * target.dtype.itemsize == 4 and pack > 1:
        # Shifts are quicker than byte shuffles, and whole words can be masked.
        bytes_ = [xp.astype(x.view(xp.uint8), xp.uint32) << 8 * k for k, x in enumerate(packed)]
        target.view(xp.uint32).store(0, bytes_[0] | bytes_[1] | bytes_[2] | bytes_[3], count=count)
        return
    for k, vector in enumerate(interleave(packed)):
        target.store(k * lanes, vector, count=None if count is None else count * pack - k * lanes)


def _store(strip: Strip, step: Pointer, encoding: Encoding, pack: int, finite: bool) -> None:
    xp, call, real = strip.xp, strip.call, strip.layout.real
    scale, zero_point = call.number("scale", real), call.number("zero_point", real)
    packs, plane_size = call.integers("packs plane_size")
    places, out = call.array(PLACES, INT64), call.array(OUT, encoding.dtype)
    first, end = step.load(FIRST_PACK), step.load(END_PACK)
    with strip.each_image() as (image, begin), xp.loop(first, end) as t:
        lines = [strip.lines + begin + places.load(t * pack + k) for k in range(pack)]
        target = out + ((image * packs + t) * plane_size + strip.blocks.start) * pack
        for x, count in vectors(xp, strip.blocks.count, strip.lanes):
            found = [line.load(x, strip.lanes) for line in lines]
            stored = [encode(xp, y, encoding, scale, zero_point, finite=finite) for y in found]
            _store_packed(target + x * pack, stored, count)


@traced
def _dct(
    xp: Lanes, call: Call, layout: Layout, dtype: DType, encoding: Encoding, pack: int, masked: bool
) -> None:
    with call.tasks() as task:
        strip = Strip(xp, call, layout, task)
        with xp.loop(0, call.extent(STEPS, 0)) as number:
            step = call.array(STEPS, INT64) + number * (REACH + 1 + layout.block)
            lines = strip.lines + step.load(LINES)
            strip.copy_pixels(IMAGES, dtype, step.load(CHANNEL), inward=True)
            packs, plane_size = call.integers("packs plane_size")
            first, end = step.load(FIRST_PACK), step.load(END_PACK)
            out = call.array(OUT, encoding.dtype)

            def pf(i, x):
                if PF:
                    with (
                        xp.when(strip.images.most == 1),
                        xp.loop(first + i, end, layout.block) as t,
                    ):
                        out.prefetch(
                            ((strip.images.start * packs + t) * plane_size + strip.blocks.start + x)
                            * pack,
                            write=PF == 3,
                            level=2 if PF == 2 else 1,
                        )

            _transform_rows(strip, dtype, lines, step, masked, pf)
            _transform_columns(strip, lines, step, masked)
            _store(strip, step, encoding, pack, finite=dtype.kind != "f")


def _tables(masks: tuple[tuple[int, ...], ...], layout: Layout, pack: int) -> tuple[Array, Array]:
    """The steps, and the place in scratch of each channel of the result.

    A pack may need the lines of several channels, which then take turns at ``pack`` sets of lines.
    """
    sets = itertools.cycle(range(pack if any(len(mask) % pack for mask in masks) else 1))
    steps, places = [], []
    for channel, mask in enumerate(masks):
        if mask:
            lines, done = next(sets) * layout.line_room, len(places)
            places += [lines + number * layout.line_pitch for number in mask]
            packs = done // pack, len(places) // pack
            steps.append([channel, lines, *packs, *reach_of(mask, layout.block)])
    return np.array(steps, INT64), np.array(places, INT64)


def prepare(plan: DctPlan, threads: int) -> Kernel | None:
    layout, pack = Layout(plan.block, plan.real), plan.pack
    # Traced code would round float64 to float16 twice.
    if plan.block > MAX_BLOCK or (plan.real == FLOAT64 and plan.out_dtype == np.float16):
        return None
    masks = channel_masks(plan, pack)
    steps, places = _tables(masks, layout, pack)
    scale, zero_point = scale_and_zero(plan.out_type)
    pixels = plan.batch * plan.channels * plan.block_rows * plan.block_cols * plan.block**2
    program = _dct(layout, plan.dtype, Encoding.of(plan.out_type), pack, plan.selection is not None)
    launch = program.bind(
        nanoseconds=pixels * (plan.block + 8) / 160,
        threads=threads,
        scratch=(layout.pixel_room + int(steps[:, LINES].max()) + layout.line_room)
        * plan.real.itemsize,
        **strip_parameters(plan, layout, len(masks)),
        packs=len(places) // pack,
        scale=scale,
        zero_point=zero_point,
    )
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(images: Array) -> Array:
        out = new_result()
        launch(images, out, steps, places)
        return out

    return Kernel("cpu.dct", run)
