"""A weight's gradient as the blocked product of transposed patches and the result's gradient."""

import math
from functools import partial

from megarray.arrays import Array, DType
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.implicit_gemm import images_of
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.gemm.arithmetic import KC, SINGLES
from megarray.cpu.gemm.microkernel import MAX_MR, WHOLE_TILES
from megarray.cpu.gemm.packing import PackVariant, pack_columns, pack_rows
from megarray.cpu.gemm.panels import cut_panels
from megarray.cpu.gemm.patches import Images, Patches, cut_pixels
from megarray.cpu.gemm.writing import TRANSPOSED_PIXELS, write_params
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.cpu.weight_grad.nest import GradBuffers, GradLayout, GradParams, grad_gemm
from megarray.cpu.weight_grad.splits import EVEN_FROM, cut, in_splits, parts_of_result, splits_of
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div, round_up


def cost(plan: WeightGradPlan) -> float:
    """The time for one pixel of the gradient, in multiply-adds of a register."""
    lanes, costs = current_target().lanes(plan.accumulator), current_tuning().costs
    registers = ceil_div(plan.out_channels // plan.groups, lanes)
    words = round_up(images_of(plan).depth, MAX_MR if registers < 3 else 2)
    staged = plan.in_channels / lanes * plan.rows.stride * plan.cols.stride * costs.transpose
    return (
        plan.groups * (words * max(1.07 * registers, 1 + 2 * costs.load) + costs.store * registers)
        + staged
    )


def packer(plan: WeightGradPlan, dtype: DType, columns: int, planar: bool) -> int:
    """The routine that packs pixels of ``dtype`` as rows of at most so many ``columns``."""
    variant, target = PackVariant(SINGLES[plan.accumulator], dtype), current_target()
    if planar:
        return pack_columns.address(variant)
    registers = min(ceil_div(columns, target.lanes(plan.accumulator)), target.register_tile[1])
    return pack_rows.address(variant._replace(registers=registers))


def _layout(plan: WeightGradPlan, planar: bool) -> GradLayout[int]:
    size, pixels = plan.right.dtype.itemsize, plan.rows.outputs * plan.cols.outputs
    channel, pixel = (pixels * size, size) if planar else (size, plan.out_channels * size)
    pack = packer(plan, plan.right.dtype, plan.out_channels // plan.groups, planar)
    image = pixels * plan.out_channels * size
    return GradLayout(image, channel, pixel, channel if planar else pixel, pack)


def _block(images: Images, itemsize: int) -> tuple[int, int, int]:
    """The pixels of a block, whose input should stay in the second-level cache."""
    rows, cols, l2 = images.rows, images.cols, current_tuning().caches.l2
    pixel_bytes = images.channels * itemsize * min(rows.stride, rows.kernel) * cols.stride
    count = min(max(l2 // 4 // pixel_bytes, KC // 3), KC, max(1, 8 * l2 // pixel_bytes))
    return cut_pixels((images.batch, rows.outputs, cols.outputs), count)


def _write(
    launch: ProductLaunch[GradParams[int]],
    out: Array,
    qparams: QParams,
    images: Array,
    grads: Array,
) -> None:
    launch.run(out, qparams, None, None, contiguous(images), contiguous(grads))


def prepare(plan: WeightGradPlan, threads: int) -> Write | None:
    arithmetic, images = SINGLES[plan.accumulator], images_of(plan)
    lanes, words, groups = current_target().lanes(plan.accumulator), images.depth, plan.groups
    block = _block(images, plan.accumulator.itemsize)
    left = Patches(images, plan.left.dtype, arithmetic, 0, block)
    panels = cut_panels(arithmetic, plan.out_channels // groups)
    places, pixels = groups * panels.panels, math.prod(block)
    products = plan.depth * places * panels.nr * (words + 16)
    work = Work.in_boxes(left.grid, block, arithmetic.nanoseconds(products))

    sum_bytes, l2 = places * words * panels.pitch, current_tuning().caches.l2
    blocks = splits_of(work.units, plan.depth, ceil_div(sum_bytes, l2 // 8))
    parts = parts_of_result(work, blocks, threads)
    fitting = 2 * l2 // (words * panels.pitch) if blocks.most > 1 else places
    by_places = places % parts == 0 or places > EVEN_FROM * parts or words < WHOLE_TILES * parts
    place_cut = cut(places, min(fitting, ceil_div(places, parts) if by_places else places))
    most = min(ceil_div(words, ceil_div(parts, place_cut.parts)), 4 * l2 // panels.pitch)
    word_cut = cut(words, most + WHOLE_TILES - 1, WHOLE_TILES)
    kept = (min(words, word_cut.most) + MAX_MR) * panels.pitch * (blocks.most > 1)
    sizes = GradBuffers(
        blocks=left.buffer_sizes(words, pixels),
        panel=(pixels + lanes) * panels.pitch,
        sums=place_cut.most * kept or (TRANSPOSED_PIXELS + MAX_MR) * panels.pitch,
    )
    buffers, scratch = lay_out(sizes)
    if scratch > MAX_SCRATCH_BYTES:
        return None
    params = GradParams(
        left=left.params,
        grads=_layout(plan, images.planar),
        panels=panels,
        blocks=blocks,
        words=word_cut,
        places=place_cut,
        out=write_params(plan.accumulator, plan.out_channels, words, planar=True),
        buffers=buffers,
        panel_sums=kept,
    )
    work = work._replace(units=blocks.parts * word_cut.parts * place_cut.parts)
    program = partial(grad_gemm, total=plan.accumulator)

    def bound(stored: WeightGradPlan) -> Write:
        return partial(_write, ProductLaunch(stored, program, params, work, threads, scratch))

    return in_splits(plan, blocks.parts, bound, threads)
