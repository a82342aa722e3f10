"""A transposed convolution whose lanes are cells, for groups with few output channels.

A tile of a group's input is staged as padded planes. Taken as one flat run, each tap of each input
is then a plain offset, and the few sums that fall between two rows are never stored. Images and
results are NCHW, whatever the plan's format, which only the weight follows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array, DType
from megarray.cpu.common.buffers import odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.common.sums import is_long
from megarray.cpu.conv_transpose.geometry import OutAxis, cells, is_listable, window_of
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
from megarray.plans.adjoints import ConvTransposePlan, phase_count, phases
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.plans.windows import WindowAxis
from megarray.prepacked import derived
from megarray.sizes import ceil_div, even_part, round_up

MAX_INTERLEAVED = 32  # So many phases across are shuffled together.
MAX_UNROLLED = 64  # A filter may have so many columns.
MAX_REGISTERS = 6
HALO = 6  # A tile is at least so many times as large as what it shares with the next.
WIDEST = 512
TILES_PER_THREAD = 4


def supports(plan: ConvTransposePlan) -> bool:
    is_narrow = phase_count(plan.cols) <= MAX_INTERLEAVED and plan.cols.kernel <= MAX_UNROLLED
    return is_narrow and is_listable(plan)


class RegisterTile(NamedTuple):
    """So many output channels, times all phases across, times so many registers of cells."""

    cost: float  # This is the time for a register of cells and a row of one input's filters.
    outputs: int
    registers: int


def _register_tile(plan: ConvTransposePlan) -> RegisterTile:
    room, across = current_target().registers - 1, phases(plan.cols)
    outputs, taps = plan.out_channels // plan.groups, sum(len(x.taps) for x in across)
    loads = len({offset for x in across for offset in x.offsets})

    def tile(count: int) -> RegisterTile:
        registers = max(1, min(room // (count * len(across) + 1), MAX_REGISTERS))
        # Most loads of cells cross a cache line, and so count twice.
        each = max(1.1 * taps * count, 2 * loads + (taps * count + 4) / registers)
        return RegisterTile(ceil_div(outputs, count) * each, count, registers)

    return min(map(tile, range(1, max(1, min(outputs, room // 2 // len(across))) + 1)))


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell, in multiply-adds of a register."""
    tile, costs = _register_tile(plan), current_tuning().costs
    lanes, rows, cols = current_target().lanes(lane_arithmetic(plan).lane), plan.rows, plan.cols
    width = cells(cols) + cols.span // phase_count(cols)
    flat = round_up(cells(rows) * width, tile.registers * lanes)
    inputs = plan.in_channels * (rows.kernel * tile.cost + costs.store)
    outputs = plan.out_channels * phase_count(rows) * phase_count(cols) * costs.store
    return flat / (cells(rows) * cells(cols) * lanes) * (inputs + outputs)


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
    """A dense NCHW weight of ``dtype``, less its zero points."""
    filters, zeros = plan.filters(np, weight).swapaxes(1, 2), qparams.weight_zero_point
    if plan.right.zero_point == 0:
        return contiguous(filters).astype(dtype, copy=False)
    zeros = np.reshape(zeros, (plan.groups if np.ndim(zeros) else 1, 1, -1, 1, 1))
    return np.subtract(filters, zeros, dtype=dtype, order="C")


class Planes:
    """A layer that this kernel ``supports``."""

    def __init__(self, plan: ConvTransposePlan, threads: int) -> None:
        downs, acrosses, arithmetic = phases(plan.rows), phases(plan.cols), lane_arithmetic(plan)
        rows, cols = window_of(plan.rows, downs), window_of(plan.cols, acrosses)
        inputs, outputs = plan.in_channels // plan.groups, plan.out_channels // plan.groups
        (_, tile, registers), dtype = _register_tile(plan), arithmetic.lane
        planes = len(downs) * tile * len(acrosses)
        height, width = _tile(plan, rows, cols, (inputs + planes) * dtype.itemsize, threads)
        pitch, step = width + cols.kernel - 1, registers * current_target().lanes(dtype)
        plane = odd_lines((height + rows.kernel - 1) * pitch, dtype.itemsize)
        sum_plane = odd_lines(round_up(height * pitch, step), dtype.itemsize)
        staged = inputs * plane + step + cols.kernel
        sizes = PlaneBuffers(staged * dtype.itemsize, planes * sum_plane * dtype.itemsize)
        buffers, self.scratch = lay_out(sizes)

        taps = plan.rows.kernel * plan.cols.kernel
        firsts = np.outer(range(inputs), [plane, outputs * taps])[:, None]
        steps = pitch, plan.cols.kernel
        words = [
            firsts + np.transpose([np.add(x.offsets, rows.before), x.taps]) * steps for x in downs
        ]
        starts = np.cumsum([len(downs) + 1, *(x.size for x in words)])
        self._table = np.concatenate([starts, *words], axis=None).astype(INT64)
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
            pitch=pitch,
            plane=plane,
            sum_plane=sum_plane,
            staged=staged,
            stage=stage.address(StageVariant(arithmetic, plan.left.dtype, 1)),
            buffers=buffers,
        )
        long = is_long(plan, plan.depth)
        columns = sorted(
            (x + cols.before, number, tap)
            for number, phase in enumerate(acrosses)
            for x, tap in zip(phase.offsets, phase.taps, strict=True)
        )
        variant = PlaneVariant(dtype, len(acrosses), tuple(columns), taps, tile, registers, long)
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
