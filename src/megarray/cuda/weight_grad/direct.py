"""The launch of ``weight_grad.cu``."""

from functools import partial

from megarray.arrays import Array
from megarray.cuda.arguments import divisor, narrow, struct, window_axis
from megarray.cuda.conv.direct import has_narrow_groups
from megarray.cuda.launch import BLOCK_THREADS, WARP_LANES, Launch
from megarray.cuda.memory import dense
from megarray.cuda.reduce.passes import BUSY_BLOCKS
from megarray.cuda.sources import instance
from megarray.cuda.weight_grad.runs import Runs
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Kernel
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div, even_part

MAX_SIDE = 7  # A thread holds the whole filter.
# These bound how many terms a lane adds one after another, and so its round-off.
MIN_LANE_PIXELS, MAX_LANE_PIXELS = 8, 256


def is_preferred(plan: WeightGradPlan) -> bool:
    return has_narrow_groups(plan) and max(plan.rows.kernel, plan.cols.kernel) <= MAX_SIDE


def _write(launch: Launch, runs: Runs, out: Array, _: QParams, images: Array, grads: Array) -> None:
    launch(dense(images), dense(grads), sums := runs.empty())
    runs.add(out, sums)


def prepare(plan: WeightGradPlan) -> Kernel:
    rows, cols, planar = plan.rows, plan.cols, plan.format == "NCHW"
    inputs, taps = plan.in_channels // plan.groups, rows.kernel * cols.kernel
    pixels, out_pixels = rows.size * cols.size, rows.outputs * cols.outputs
    pairs = plan.out_channels * inputs
    columns = 1 if planar else min(pairs, WARP_LANES)
    lanes, groups = BLOCK_THREADS // columns, ceil_div(pairs, columns)
    share = plan.depth * groups // (lanes * BUSY_BLOCKS)
    most = lanes * min(max(share, MIN_LANE_PIXELS), MAX_LANE_PIXELS)
    run_pixels = even_part(plan.depth, most, lanes)
    count = ceil_div(plan.depth, run_pixels)
    narrow(plan.depth + run_pixels + lanes)
    shape = struct(
        rows=window_axis(rows),
        cols=window_axis(cols),
        runs=divisor(count),
        columns=divisor(columns),
        inputs=divisor(inputs),
        group_outputs=divisor(plan.out_channels // plan.groups),
        out_width=divisor(cols.outputs),
        out_height=divisor(rows.outputs),
        lanes=lanes,
        run_pixels=run_pixels,
        pixels=plan.depth,
        pairs=pairs,
        image_step=plan.in_channels * pixels,
        channel_step=pixels if planar else 1,
        pixel_step=1 if planar else plan.in_channels,
        grad_image_step=plan.out_channels * out_pixels,
        grad_channel_step=out_pixels if planar else 1,
        grad_pixel_step=1 if planar else plan.out_channels,
        input_step=taps if planar else 1,
        tap_step=1 if planar else inputs,
    )
    types = plan.left.dtype, plan.right.dtype, plan.accumulator
    name = instance("weight_grad", *types, rows.kernel, cols.kernel)
    launch = Launch("weight_grad.cu", name, groups * count * BLOCK_THREADS, shape)
    runs = Runs.of(plan, count, plan.accumulator, plan.out_dtype)
    return Kernel("cuda.weight_grad.direct", partial(_write, launch, runs))
