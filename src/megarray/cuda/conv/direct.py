"""The launch of ``direct.cu``."""

from functools import partial

from megarray.arrays import INT32, INT64, Array
from megarray.cuda.arguments import divisor, narrow, struct, window_axis
from megarray.cuda.launch import Launch
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.sources import instance
from megarray.plans.base import Kernel
from megarray.plans.products import MAX_FLOAT_TERMS, ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked
from megarray.sizes import ceil_div

BAND_ROWS = 4
MAX_GROUP_OUTPUTS = 4
MAX_GROUP_INPUTS = 8
MAX_SPAN = 48  # The kernel unrolls its loop over so many input rows.


def is_preferred(plan: ConvPlan) -> bool:
    """Whether too few outputs share each patch to repay writing it."""
    return (
        plan.out_channels <= MAX_GROUP_OUTPUTS * plan.groups
        and plan.in_channels <= MAX_GROUP_INPUTS * plan.groups
        and (BAND_ROWS - 1) * plan.rows.stride + plan.rows.span <= MAX_SPAN
        and (plan.is_exact or plan.depth // plan.rows.kernel <= MAX_FLOAT_TERMS)
    )


def _launch(plan: ConvPlan, epilogue: EpiloguePolicy) -> Launch:
    rows, cols, planar = plan.rows, plan.cols, plan.format == "NCHW"
    inputs, taps = plan.in_channels // plan.groups, rows.kernel * cols.kernel
    pixels, out_pixels = rows.size * cols.size, rows.outputs * cols.outputs
    bands, tap_step = ceil_div(rows.outputs, BAND_ROWS), 1 if planar else inputs
    threads = plan.batch * plan.out_channels * bands * cols.outputs
    narrow(plan.out_channels * plan.depth)
    shape = struct(
        image_step=plan.in_channels * pixels,
        out_image_step=plan.out_channels * out_pixels,
        rows=window_axis(rows),
        cols=window_axis(cols),
        inner=divisor(1 if planar else plan.out_channels),
        out_width=divisor(cols.outputs),
        bands=divisor(bands),
        planes=divisor(plan.out_channels if planar else 1),
        group_outputs=divisor(plan.out_channels // plan.groups),
        out_height=rows.outputs,
        channel_step=pixels if planar else 1,
        pixel_step=1 if planar else plan.in_channels,
        out_channel_step=out_pixels if planar else 1,
        first_tap=(taps - 1) * tap_step if plan.flip else 0,
        tap_step=-tap_step if plan.flip else tap_step,
        input_step=taps if planar else 1,
        threads=threads,
    )
    total = plan.accumulator if not plan.is_exact else INT32 if plan.sums_fit_int32 else INT64
    types = plan.left.dtype, plan.right.dtype, total
    window = inputs, rows.kernel, cols.kernel, rows.stride, rows.dilation
    name = instance("direct", *types, *window, epilogue.name)
    return Launch("direct.cu", name, threads, shape)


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
