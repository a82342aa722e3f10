"""The launch of ``direct.cu``."""

import math
from functools import partial

from megarray.arrays import INT32, INT64, Array
from megarray.cuda.arguments import SECTOR_BYTES, divisor, narrow, struct, window_axis
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES, Launch
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked
from megarray.sizes import ceil_div, even_part, round_up

BAND_ROWS = 4
MAX_GROUP_OUTPUTS = 4
MAX_GROUP_INPUTS = 8
VECTOR_CHANNELS, MAX_VECTOR_TAPS = 4, 7  # Taller filters leave no registers for more channels.
MAX_SPAN = 48  # The kernel unrolls its loop over so many input rows.


def has_narrow_groups(plan: ConvPlan) -> bool:
    """Whether too few outputs share each patch to repay writing it."""
    outputs, inputs = plan.out_channels // plan.groups, plan.in_channels // plan.groups
    return outputs <= MAX_GROUP_OUTPUTS and inputs <= MAX_GROUP_INPUTS


def is_preferred(plan: ConvPlan) -> bool:
    return (
        has_narrow_groups(plan)
        and (BAND_ROWS - 1) * plan.rows.stride + plan.rows.span <= MAX_SPAN
        and (plan.is_exact or plan.depth // plan.rows.kernel <= MAX_FLOAT_TERMS)
    )


def _channel_lanes(plan: ConvPlan) -> tuple[int, int]:
    """How many neighbouring output channels a thread makes, and how many a block does."""
    if plan.format == "NCHW":
        return 1, 1
    sizes, channels = (plan.left.dtype.itemsize, plan.out_dtype.itemsize), plan.out_channels
    is_depthwise = plan.groups == plan.in_channels == channels
    has_room = is_depthwise and max(sizes) <= 4 and plan.rows.kernel <= MAX_VECTOR_TAPS
    # With few channels a block has many pixels, whose windows overlap.
    run = math.gcd(channels, 2 * SECTOR_BYTES // min(sizes))
    return (
        VECTOR_CHANNELS if has_room and channels % VECTOR_CHANNELS == 0 else 1,
        run if run * min(sizes) >= SECTOR_BYTES else channels,
    )


def _launch(plan: ConvPlan, epilogue: EpiloguePolicy) -> Launch:
    rows, cols, planar = plan.rows, plan.cols, plan.format == "NCHW"
    inputs, taps = plan.in_channels // plan.groups, rows.kernel * cols.kernel
    pixels, out_pixels = rows.size * cols.size, rows.outputs * cols.outputs
    bands, tap_step = ceil_div(rows.outputs, BAND_ROWS), 1 if planar else inputs
    length, run = _channel_lanes(plan)
    staged = planar and cols.outputs * plan.out_dtype.itemsize % SECTOR_BYTES > 0
    across, block_threads = cols.outputs, BLOCK_THREADS
    if staged and across <= BLOCK_THREADS:
        block_threads -= BLOCK_THREADS % across
    elif staged:
        block_threads = even_part(across, BLOCK_THREADS, WARP_LANES)
        across = round_up(across, block_threads)
    threads = plan.batch * plan.out_channels // length * bands * across
    narrow(plan.out_channels * plan.depth)
    shape = struct(
        image_step=plan.in_channels * pixels,
        out_image_step=plan.out_channels * out_pixels,
        rows=window_axis(rows),
        cols=window_axis(cols),
        inner=divisor(run // length),
        across=divisor(across),
        bands=divisor(bands),
        planes=divisor(plan.out_channels // run),
        group_outputs=divisor(plan.out_channels // plan.groups),
        out_height=rows.outputs,
        out_width=cols.outputs,
        channel_step=pixels if planar else 1,
        pixel_step=1 if planar else plan.in_channels,
        out_channel_step=out_pixels if planar else 1,
        out_pixel_step=1 if planar else plan.out_channels,
        first_tap=(taps - 1) * tap_step if plan.flip else 0,
        tap_step=-tap_step if plan.flip else tap_step,
        input_step=taps if planar else 1,
        threads=threads,
        block_threads=block_threads,
    )
    total = plan.accumulator if not plan.is_exact else INT32 if plan.sums_fit_int32 else INT64
    types = plan.left.dtype, plan.right.dtype, total
    window = inputs, rows.kernel, cols.kernel, rows.stride, rows.dilation
    name = instance("direct", *types, *window, length, staged, epilogue.name)
    block = round_up(block_threads, WARP_LANES)
    return Launch("direct.cu", name, ceil_div(threads, block_threads) * block, shape, block=block)


def _write(
    epilogue: EpiloguePolicy,
    launch: Launch,
    out: Array,
    qparams: QParams,
    images: Array,
    weight: Array,
    *addends: Array,
) -> None:
    with epilogue.arguments(qparams, *addends) as arguments:
        launch(dense(images), dense(unpacked(weight)), out, *arguments)


def prepare(plan: ConvPlan) -> Kernel:
    epilogue = EpiloguePolicy(plan)
    return Kernel("cuda.conv.direct", partial(_write, epilogue, _launch(plan, epilogue)))
