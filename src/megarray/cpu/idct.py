"""``idct_channel_select``: the steps of ``dct`` backwards."""

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.phases import write_phases
from megarray.cpu.common.runs import PREFETCH_BYTES, vectors
from megarray.cpu.dct import large_blocks
from megarray.cpu.dct.strips import (
    MAX_UNROLLED_BLOCK,
    Layout,
    Strip,
    channel_masks,
    strip_parameters,
    suits_strips,
)
from megarray.cpu.jit import Lanes, Pointer
from megarray.cpu.runtime import Call, traced_quickly
from megarray.cpu.runtime.results import allocator
from megarray.formulas.dct import dct_basis, inverse_dct
from megarray.plans.base import Kernel
from megarray.plans.dct import InverseDctPlan

COEFFICIENTS, OUT, ORIGINS, BASIS = range(4)


def _load(strip: Strip, dtype: DType, origins: Pointer) -> None:
    """Fill the lines with one channel's coefficients, and with zeros where the mask has none."""
    xp, call, layout, lanes = strip.xp, strip.call, strip.layout, strip.lanes
    selected, plane_size = call.integers("selected plane_size")
    coefficients = call.array(COEFFICIENTS, dtype) + strip.blocks.start
    ahead = (PREFETCH_BYTES // dtype.itemsize // strip.blocks.count + 1) * plane_size
    with strip.each_image() as (image, begin), xp.loop(0, layout.block**2) as number:
        line, origin = strip.lines + number * layout.line_pitch + begin, origins.load(number)
        source = coefficients + (image * selected + origin) * plane_size
        with xp.branch(origin < 0) as (missing, present):
            with missing, xp.loop(0, strip.blocks.count, lanes) as x:
                line.store(x, xp.constant(0, layout.real, lanes))
            with present:
                for x, count in vectors(xp, strip.blocks.count, lanes):
                    source.prefetch(x + ahead)
                    line.store(x, xp.astype(source.load(x, lanes, count=count), layout.real))


def _transform(strip: Strip) -> None:
    layout, block = strip.layout, strip.layout.block
    with strip.xp.loop(0, block) as v:
        strip.transform_column(inverse_dct, strip.lines + v * layout.line_pitch, block)
    with strip.each_row(strip.lines, layout.real) as (pixels, line):
        coefficients = [line.load(v * layout.line_pitch, strip.lanes) for v in range(block)]
        write_phases(pixels, block, strip.transformed(inverse_dct, coefficients, block))


@traced_quickly
def _idct(xp: Lanes, call: Call, layout: Layout, dtype: DType) -> None:
    with call.tasks() as task:
        strip = Strip(xp, call, layout, task)
        strip.clear_spare_lanes(strip.lines, layout.line_pitch, 1)
        with xp.loop(0, call.integer("period")) as channel:
            _load(strip, dtype, call.array(ORIGINS, INT64) + channel * layout.block**2)
            if layout.block <= MAX_UNROLLED_BLOCK:
                _transform(strip)
            else:
                basis = call.array(BASIS, layout.real)
                large_blocks.transform(strip, strip.lines, basis, layout.block)
                large_blocks.merge(strip)
            strip.copy_pixels(OUT, layout.real, channel, inward=False)


def prepare(plan: InverseDctPlan, threads: int) -> Kernel | None:
    if not suits_strips(plan):
        return None
    layout, masks = Layout(plan.block, plan.out_dtype), channel_masks(plan)
    origins = plan.of_channels(slice(0, len(masks))).origins
    launch = _idct(layout, plan.dtype).bind(
        threads=threads, **strip_parameters(plan, layout, masks)
    )
    basis = large_blocks.weights(dct_basis(plan.block).T, layout.real)
    new_result = allocator(plan.out_shape, plan.out_dtype)

    def run(coefficients: Array) -> Array:
        out = new_result()
        launch(contiguous(coefficients), out, origins, basis)
        return out

    return Kernel("cpu.idct", run)
