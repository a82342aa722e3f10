"""``idct_channel_select``: the steps of the DCT backwards."""

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.phases import write_phases
from megarray.cpu.common.runs import PREFETCH_BYTES, vectors
from megarray.cpu.dct import large_blocks
from megarray.cpu.dct.strips import Strip, StripParams, Strips, StripScratch, suits_strips
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.formulas.dct import dct_basis, inverse_dct
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan
from megarray.plans.qparams import QParams

COEFFICIENTS, OUT, ORIGINS, BASIS = range(4)


def _load(strip: Strip, dtype: DType, origins: Pointer) -> None:
    """Fill the lines with one channel's coefficients, and with zeros where the mask has none."""
    xp, p, lanes, count = strip.xp, preload(strip.p), strip.lanes, strip.blocks.count
    coefficients = strip.call.array(COEFFICIENTS, dtype) + strip.blocks.start
    ahead = (PREFETCH_BYTES // dtype.itemsize // count + 1) * p.plane_size
    with strip.each_image() as (image, begin), xp.loop(0, strip.block**2) as number:
        line, origin = strip.lines + number * strip.scratch.line_pitch + begin, origins.load(number)
        source = coefficients + (image * p.selected + origin) * p.plane_size
        with xp.branch(origin < 0) as (missing, present):
            with missing, xp.loop(0, count, lanes) as x:
                line.store(x, xp.constant(0, line.dtype, lanes))
            with present:
                for x, rest in vectors(xp, count, lanes):
                    source.prefetch(x + ahead)
                    line.store(x, xp.astype(source.load(x, lanes, count=rest), line.dtype))


def _transform(strip: Strip) -> None:
    block, pitch = strip.block, strip.scratch.line_pitch
    with strip.xp.loop(0, block) as v:
        strip.transform_column(inverse_dct, strip.lines + v * pitch, block)
    with strip.each_row(strip.lines, strip.lines.dtype) as (pixels, line):
        coefficients = [line.load(v * pitch, strip.lanes) for v in range(block)]
        write_phases(pixels, block, strip.transformed(inverse_dct, coefficients, block))


@program(StripParams[int], quick=True)
def idct_strips(
    xp: Lanes, call: Call, p: StripParams[Value], scratch: StripScratch, dtype: DType
) -> None:
    block = scratch.block
    with call.tasks() as task:
        strip = Strip(xp, call, p, scratch, task)
        strip.clear_spare_lanes(strip.lines, scratch.line_pitch, 1)
        with xp.loop(0, p.period) as channel:
            _load(strip, dtype, call.array(ORIGINS, INT64) + channel * block**2)
            if strip.is_unrolled:
                _transform(strip)
            else:
                large_blocks.transform(strip, strip.lines, call.array(BASIS, scratch.dtype), block)
                large_blocks.merge(strip)
            strip.copy_pixels(OUT, scratch.dtype, channel, inward=False)


class InverseDct:
    def __init__(self, plan: InverseDctPlan, threads: int) -> None:
        strips = Strips(plan, plan.out_dtype)
        self._launch = strips.bind(idct_strips(strips.scratch, plan.dtype), threads)
        self._origins = plan.of_channels(slice(0, len(strips.masks))).origins
        self._basis = np.array(dct_basis(plan.block), plan.out_dtype, order="C")

    def write(self, out: Array, _: QParams, coefficients: Array) -> None:
        self._launch.run(contiguous(coefficients), out, self._origins, self._basis)


def prepare(plan: InverseDctPlan, threads: int) -> Kernel | None:
    if not suits_strips(plan):
        return None
    return Kernel("cpu.idct", InverseDct(plan, threads).write)
