"""A transposed convolution as a blocked product, whose lanes are output channels."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from megarray.arrays import INT64, Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv_transpose.geometry import Geometry, OutAxis, is_listable
from megarray.cpu.conv_transpose.nest import PhaseBuffers, PhaseParams, phased_gemm
from megarray.cpu.conv_transpose.weights import PhasePacker, arithmetic_for, is_depthwise
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.epilogue.launch import weight_zeros
from megarray.cpu.gemm.blocks import Steps
from megarray.cpu.gemm.driver import LAUNCH_BYTES, MAX_PACKED_AHEAD, TASKS_PER_THREAD
from megarray.cpu.gemm.microkernel import MAX_MR, WHOLE_TILES
from megarray.cpu.gemm.patches import FEWEST_PIXELS, MOST_PIXELS, Images, Patches, cut_pixels
from megarray.cpu.gemm.writing import write_params
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.locks import setup_property
from megarray.plans.adjoints import ConvTransposePlan, most_taps, phase_count
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div


def supports(plan: ConvTransposePlan) -> bool:
    return is_listable(plan) and most_taps(plan.rows) * most_taps(plan.cols) <= MAX_FLOAT_TERMS


def _joined(plan: ConvTransposePlan) -> ConvTransposePlan:
    """The same NHWC layer with a cell's phases across as the channels of one pixel, if it is one.

    That fills wider panels. It takes phases that all read the same pixels, and no ragged cell.
    """
    size, kernel, stride, before, after, dilation = plan.cols
    lengths = size, kernel, before, after
    is_aligned = dilation == 1 and not any(length % stride for length in lengths)
    if plan.format == "NCHW" or plan.groups > 1 or plan.right.channel_zero_points or not is_aligned:
        return plan
    size, kernel, before, after = (length // stride for length in lengths)
    cols = WindowAxis(size, kernel, 1, before, after, 1)
    return replace(plan, out_channels=plan.out_channels * stride, cols=cols)


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell, in multiply-adds of a register."""
    plan = _joined(plan)
    arithmetic, costs = arithmetic_for(plan), current_tuning().costs
    lanes, groups = (
        current_target().lanes(arithmetic.lane),
        1 if is_depthwise(plan) else plan.groups,
    )
    registers = ceil_div(plan.out_channels // groups, lanes)
    words = ceil_div(plan.in_channels // plan.groups, arithmetic.word)
    products = words * plan.rows.kernel * plan.cols.kernel * max(registers, 1 + 2 * costs.load)
    is_planar, phases = plan.format == "NCHW", phase_count(plan.rows) * phase_count(plan.cols)
    stores = phases * registers * (costs.store + 3 * costs.transpose * is_planar)
    return groups * (products + stores + words / lanes * costs.store * is_planar)


def _images(plan: ConvTransposePlan, geometry: Geometry) -> Images:
    """``flip`` only keeps each word within one pixel, as the offsets are listed here."""
    groups, planar = 1 if is_depthwise(plan) else plan.groups, plan.format == "NCHW"
    window = geometry.rows, geometry.cols
    return Images(plan.batch, plan.in_channels, groups, *window, planar, flip=True)


def _block(
    images: Images, pixel_bytes: int, sum_bytes: int, weight_bytes: int, share: int
) -> tuple[int, int, int]:
    """The cells of a block, whose input and sums should stay in the second-level cache.

    If the weight cannot, reading it fewer times matters more.
    """
    l2 = current_tuning().caches.l2
    fewest = FEWEST_PIXELS * (3 if weight_bytes > l2 else 1)
    count = max(3 * l2 // 16 // max(pixel_bytes, sum_bytes), min(fewest, l2 // 2 // sum_bytes))
    count = max(min(count, MOST_PIXELS, share), WHOLE_TILES)
    count = max(1, min(count, 2 * l2 // pixel_bytes))
    return cut_pixels((images.batch, images.rows.outputs, images.cols.outputs), count)


class PhasedGemm:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvTransposePlan, threads: int) -> None:
        outputs, plan = plan.out_channels, _joined(plan)
        self._plan, self._threads = plan, threads
        is_joined = plan.out_channels > outputs
        self._channels = np.arange(plan.out_channels) % outputs if is_joined else None
        geometry, arithmetic = Geometry.of(plan), arithmetic_for(plan)
        self._packer = packer = PhasePacker(plan, geometry, arithmetic, threads)
        right, rows, cols = packer.params, OutAxis.of(plan.rows), OutAxis.of(plan.cols)
        images = _images(plan, geometry)
        count = plan.batch * images.rows.outputs * images.cols.outputs
        block_tasks, kept = images.groups * right.panels.panels, right.chunks > 1
        share = count * block_tasks // (TASKS_PER_THREAD * threads) if threads > 1 else count
        cell_bytes, kept_phases = cols.phases * right.panels.pitch, rows.phases if kept else 1
        pixel_bytes = plan.in_channels * arithmetic.left.itemsize
        block = _block(images, pixel_bytes, kept_phases * cell_bytes, packer.nbytes, share)
        # A depthwise layer reads whole registers, even at the end of a pixel.
        overruns = is_depthwise(plan) and pixel_bytes % current_target().vector_bytes != 0
        left = Patches(images, plan.left.dtype, arithmetic, share, block, staged=overruns)
        block_rows = math.prod(block) + MAX_MR
        sizes = PhaseBuffers(
            blocks=left.buffer_sizes(0, block_rows),
            sums=kept_phases * block_rows * cell_bytes,
            panel=right.chunk_bytes,
        )
        buffers, self.scratch = lay_out(sizes)

        word_step = left.params.staging.plane_bytes if images.planar else arithmetic.lane.itemsize
        taps = geometry.ys * left.params.row_step + geometry.xs * left.params.col_step
        words = ceil_div(right.chunk_inputs, right.word)
        last_words = (ceil_div(right.inputs, right.word) - 1) % words + 1
        offsets = [np.add.outer(taps, np.arange(n) * word_step) for n in (words, last_words)]
        self._table = np.concatenate([packer.table, *offsets], axis=None, dtype=INT64)
        self._params = PhaseParams(
            left=left.params._replace(word_loops=(Steps(0, 0),) * 3),
            right=right,
            rows=rows,
            cols=cols,
            out=write_params(
                arithmetic.total, plan.out_channels, rows.size * cols.size, images.planar
            ),
            buffers=buffers,
            block_tasks=block_tasks,
            is_packed=0,
            left_shift=arithmetic.left_shift(plan.left.dtype),
            chunk_step=words * word_step,
            column_step=arithmetic.left.itemsize * is_depthwise(plan),
            phase_bytes=block_rows * cell_bytes * kept,
            offsets=packer.table.size,
            last_offsets=packer.table.size + offsets[0].size,
        )
        self._program = partial(phased_gemm, total=arithmetic.total, planar=images.planar)
        depth = right.inputs * len(taps) + 16 * right.phases
        nanoseconds = arithmetic.nanoseconds(count * block_tasks * right.panels.nr * depth)
        grid = *left.grid, images.groups, right.panels.panels
        self._work = Work.in_boxes(grid, (*block, 1, 1), nanoseconds)
        repays = (self._work.tasks // block_tasks - 2) * packer.nbytes > LAUNCH_BYTES
        self._packs_ahead = repays and packer.nbytes <= MAX_PACKED_AHEAD

    def _bound(self, is_packed: bool) -> ProductLaunch[PhaseParams[int]]:
        params = self._params._replace(is_packed=is_packed)
        return ProductLaunch(
            self._plan,
            self._program,
            params,
            self._work,
            self._threads,
            self.scratch,
            self._channels,
        )

    @setup_property
    def _on_packed(self) -> ProductLaunch[PhaseParams[int]]:
        return self._bound(is_packed=True)

    @setup_property
    def _on_plain(self) -> ProductLaunch[PhaseParams[int]]:
        return self._bound(is_packed=False)

    def _pack(self, values: Array, qparams: QParams) -> Array:
        return self._packer.pack(values, weight_zeros(self._plan, qparams))

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        if self._packs_ahead or type(weight) is Prepacked:
            launch, right = self._on_packed, derived(weight, self._packer.key, self._pack, qparams)
        else:
            launch, right = self._on_plain, self._packer.arranged(weight)
        launch.run(out, qparams, bias, residual, contiguous(images), right, self._table)


def prepare(plan: ConvTransposePlan, threads: int) -> Write | None:
    layer = PhasedGemm(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
