"""A transposed convolution whose lanes are cells, for groups with few output channels.

A tile of a group's input is staged as padded planes. Taken as one flat run, each tap of each input
is then a plain offset, and the few sums that fall between two rows are never stored. The weight
is read where it is, in either layout; images and results are NCHW.
"""

from functools import partial

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sums import is_long
from megarray.cpu.conv_transpose.geometry import Geometry, OutAxis, cells, is_listable
from megarray.cpu.conv_transpose.plane_kernel import (
    InAxis,
    PlaneBuffers,
    PlaneParams,
    PlaneVariant,
    phased_planes,
)
from megarray.cpu.conv_transpose.weights import lane_arithmetic
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.gemm.staging import StageVariant, stage
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.plans.adjoints import ConvTransposePlan, phase_count
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part, round_up

MAX_INTERLEAVED = 32  # So many phases across are shuffled together.
HALO = 6  # A tile is at least so many times as large as what it shares with the next.
WIDEST = 512
TILES_PER_THREAD = 4


def supports(plan: ConvTransposePlan) -> bool:
    return is_listable(plan) and phase_count(plan.cols) <= MAX_INTERLEAVED


def _register_tile(plan: ConvTransposePlan) -> tuple[int, int]:
    """The output channels, and the registers of cells, that are summed at once."""
    most, widest = current_target().register_tile
    outputs = even_part(plan.out_channels // plan.groups, most)
    return outputs, widest * (2 if 2 * outputs < most else 1)


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell, in multiply-adds of a register."""
    (tile, registers), costs = _register_tile(plan), current_tuning().costs
    lanes, rows, cols = current_target().lanes(lane_arithmetic(plan).lane), plan.rows, plan.cols
    width = cells(cols) + cols.span // phase_count(cols)
    share = round_up(cells(rows) * width, registers * lanes) / (cells(rows) * cells(cols) * lanes)
    passes = ceil_div(plan.out_channels // plan.groups, tile)
    each_pass = max(1.1 * tile, 2 + tile / registers)  # Most loads of cells cross a cache line.
    products = plan.in_channels * rows.kernel * cols.kernel * passes * each_pass
    stores = plan.out_channels * phase_count(rows) * phase_count(cols) * costs.store
    return share * (products + stores)


def _tile(
    plan: ConvTransposePlan, rows: WindowAxis, cols: WindowAxis, cell_bytes: int, threads: int
) -> tuple[int, int]:
    """The rows and columns of cells in a tile, each of which takes ``cell_bytes`` of scratch."""
    caches, lanes = current_tuning().caches, current_target().lanes(plan.accumulator)
    halo = HALO * (rows.kernel - 1)
    widest = min(WIDEST, caches.l2 // 2 // cell_bytes // (halo + rows.kernel))
    width = min(cols.outputs, even_part(cols.outputs, max(widest, HALO * cols.kernel), lanes))
    row_bytes = (width + cols.kernel - 1) * cell_bytes
    height = max(caches.l1 * 2 // 3 // row_bytes, min(halo, caches.l2 // 2 // row_bytes))
    height = max(height, ceil_div(32 * lanes, width))
    others = plan.batch * plan.groups * ceil_div(cols.outputs, width)
    bands = ceil_div(TILES_PER_THREAD * (threads - 1), others)
    height = min(height, max(ceil_div(rows.outputs, max(bands, 1)), halo // 2))
    return even_part(rows.outputs, min(height, 8 * caches.l2 // row_bytes)), width


def _levels(plan: ConvTransposePlan, dtype: DType, weight: Array, qparams: QParams) -> Array:
    """A dense weight of ``dtype``, less its zero points."""
    if plan.right.zero_point == 0:
        return contiguous(weight).astype(dtype, copy=False)
    levels, zeros = np.array(weight, dtype, order="C"), qparams.weight_zero_point
    filters = plan.filters(np, levels)
    filters -= np.reshape(zeros, (plan.groups if np.ndim(zeros) else 1, -1, 1, 1, 1))
    return levels


class Planes:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvTransposePlan, threads: int) -> None:
        geometry, arithmetic = Geometry.of(plan), lane_arithmetic(plan)
        rows, cols, dtype = geometry.rows, geometry.cols, arithmetic.lane
        inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
        (tile, registers), phases = _register_tile(plan), len(geometry.starts) - 1
        height, width = _tile(plan, rows, cols, (inputs + phases * tile) * dtype.itemsize, threads)
        pitch, step = width + cols.kernel - 1, registers * current_target().lanes(dtype)
        plane = odd_lines((height + rows.kernel - 1) * pitch, dtype.itemsize)
        sum_plane = odd_lines(round_up(height * pitch, step), dtype.itemsize)
        staged = inputs * plane + step + cols.kernel
        sizes = PlaneBuffers(staged * dtype.itemsize, phases * tile * sum_plane * dtype.itemsize)
        buffers, self.scratch = lay_out(sizes)

        # A phase's words go through its taps, for each input in turn.
        taps, channels = plan.rows.kernel * plan.cols.kernel, np.arange(inputs)[:, None]
        tap_step, output_step = (1, taps) if plan.format == "NCHW" else (outputs, 1)
        pixels = channels * plane + geometry.ys * pitch + geometry.xs
        weights = channels * outputs * taps + geometry.taps * tap_step
        order = np.argsort(np.tile(geometry.tap_phases, inputs), kind="stable")
        words = np.stack([pixels, weights], axis=-1).reshape(-1, 2)[order]
        starts = phases + 1 + 2 * inputs * geometry.starts
        self._table = np.concatenate([starts, words], axis=None, dtype=INT64)
        params = PlaneParams(
            in_rows=InAxis(rows.size, rows.before, rows.kernel - 1),
            in_cols=InAxis(cols.size, cols.before, cols.kernel - 1),
            rows=OutAxis.of(plan.rows),
            out_cols=plan.cols.size,
            groups=plan.groups,
            inputs=inputs,
            outputs=outputs,
            image_bytes=inputs * rows.size * cols.size * plan.left.dtype.itemsize,
            group_weights=inputs * outputs * taps,
            output_step=output_step,
            pitch=pitch,
            plane=plane,
            sum_plane=sum_plane,
            staged=staged,
            stage=stage.address(StageVariant(arithmetic, plan.left.dtype, 1)),
            buffers=buffers,
        )
        long = is_long(plan, plan.depth)
        variant = PlaneVariant(dtype, phase_count(plan.cols), tile, registers, long)
        grid = plan.batch, plan.groups, rows.outputs, cols.outputs
        nanoseconds = plan.batch * rows.outputs * cols.outputs * cost(plan) / 8
        work = Work.in_boxes(grid, (1, 1, height, width), nanoseconds).grouped()
        program = partial(phased_planes, variant)
        self._launch = ProductLaunch(plan, program, params, work, threads, self.scratch)
        self._levels = partial(_levels, plan, dtype)
        self._key = f"levels {dtype} {plan.format} {plan.groups}"

    def write(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
    ) -> None:
        levels = derived(weight, self._key, self._levels, qparams)
        self._launch.run(out, qparams, bias, residual, contiguous(images), levels, self._table)


def prepare(plan: ConvTransposePlan, threads: int) -> Write | None:
    layer = Planes(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
