"""``conv_transpose2d``: cuBLAS multiplies each pixel by each tap, and one pass folds the products.

Narrow groups skip cuBLAS, and that pass multiplies for itself.
"""

from functools import partial

from megarray.arrays import INT32, INT64, Array
from megarray.cuda.arguments import Policy, narrow, struct
from megarray.cuda.conv.direct import has_narrow_groups
from megarray.cuda.conv_transpose import gemm
from megarray.cuda.conv_transpose.tiles import fold_launch, weight_steps, whole_images
from megarray.cuda.launch import Launch, where_it_fits
from megarray.cuda.memory import dense
from megarray.cuda.products.epilogue import EpiloguePolicy
from megarray.cuda.sources import instance
from megarray.generic.magnitudes import by_magnitudes
from megarray.plans.adjoints import ConvTransposePlan, as_slice, most_taps
from megarray.plans.base import Kernel
from megarray.plans.products import MAX_FLOAT_TERMS
from megarray.plans.qparams import QParams
from megarray.prepacked import unpacked


def _operands(plan: ConvTransposePlan) -> Policy:
    pixels, planar = plan.rows.outputs * plan.cols.outputs, plan.format == "NCHW"
    total = plan.accumulator if not plan.is_exact else INT32 if plan.sums_fit_int32 else INT64
    inputs, (output_step, tap_step) = plan.in_channels // plan.groups, weight_steps(plan)
    steps = struct(
        image_step=plan.in_channels * pixels,
        pixel_step=1 if planar else plan.in_channels,
        channel_step=pixels if planar else 1,
        input_step=narrow(plan.operand_sizes[1]) // plan.in_channels,
        output_step=output_step,
        tap_step=tap_step,
    )
    return Policy(instance("Operands", plan.left.dtype, plan.right.dtype, total, inputs), steps)


def _write_direct(
    epilogue: EpiloguePolicy,
    launches: list[tuple[slice, Launch]],
    out: Array,
    qparams: QParams,
    images: Array,
    weight: Array,
    *addends: Array,
) -> None:
    images, weight = dense(images), dense(unpacked(weight))
    with epilogue.arguments(qparams, *addends) as arguments:
        for cut, launch in launches:
            launch(images[cut], weight, out, *arguments)


@where_it_fits
def _choose(plan: ConvTransposePlan) -> Kernel | None:
    narrow(plan.in_channels * plan.rows.outputs * plan.cols.outputs)
    if not plan.is_exact and max(map(most_taps, (plan.rows, plan.cols))) > MAX_FLOAT_TERMS:
        return None
    if not has_narrow_groups(plan):
        return gemm.prepare(plan)
    epilogue, terms = EpiloguePolicy(plan), _operands(plan)
    launches = [
        (as_slice(tile.images), fold_launch(plan, epilogue, tile, terms))
        for tile in whole_images(plan, plan.batch)
    ]
    return Kernel("cuda.conv_transpose.direct", partial(_write_direct, epilogue, launches))


def prepare(plan: ConvTransposePlan, threads: int) -> Kernel | None:
    return by_magnitudes(plan, _choose(plan, threads), threads)
