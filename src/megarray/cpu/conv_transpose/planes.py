"""A transposed convolution whose lanes are cells, for groups with few output channels.

A tile of a group's input is staged as padded planes. Taken as one flat run, each tap of each input
is then a plain offset, and the few sums that fall between two rows are never stored. Images and
results are NCHW, whatever the plan's format, which only the weight follows.
"""

import itertools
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
from megarray.cpu.gemm.narrow_staging import planar_stage
from megarray.cpu.gemm.staging import StageVariant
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
BUSY_SUMS = 8  # Fewer sums than this wait for each other.
HALO = 6  # A tile is at least so many times as large as what it shares with the next.
WIDEST = 512
TILES_PER_THREAD = 4


def supports(plan: ConvTransposePlan) -> bool:
    is_narrow = phase_count(plan.cols) <= MAX_INTERLEAVED and plan.cols.kernel <= MAX_UNROLLED
    return is_narrow and is_listable(plan)


class RegisterTile(NamedTuple):
    """So many output channels, times all phases across, times so many registers of cells."""

    cost: float  # This is the time for a cell and a row of one input's filters.
    outputs: int
    registers: int


def _register_tile(plan: ConvTransposePlan) -> RegisterTile:
    target, across = current_target(), phases(plan.cols)
    outputs, taps = plan.out_channels // plan.groups, sum(len(x.taps) for x in across)
    loads = len({offset for x in across for offset in x.offsets})
    height, width = cells(plan.rows), cells(plan.cols)
    flat = (height - 1) * (width + window_of(plan.cols, across).kernel - 1) + width
    lanes = target.lanes(lane_arithmetic(plan).lane)

    def tile(count: int, registers: int) -> RegisterTile:
        products = 1.1 * taps * max(count * registers, BUSY_SUMS / len(across))
        # Most loads of cells cross a cache line, and so count twice.
        each = max(products, 2 * loads * registers + taps * count + 4) + loads * registers / 2
        steps = ceil_div(outputs, count) * ceil_div(flat, registers * lanes)
        return RegisterTile(steps * each / (height * width), count, registers)

    sizes = itertools.product(
        range(1, min(outputs, target.registers) + 1), range(1, MAX_REGISTERS + 1)
    )
    fitting = [(o, n) for o, n in sizes if (o * len(across) + 1) * n < target.registers]
    return min(itertools.starmap(tile, fitting or [(1, 1)]))


def cost(plan: ConvTransposePlan) -> float:
    """The time for one cell, in multiply-adds of a register."""
    moved = plan.in_channels + plan.out_channels * phase_count(plan.rows) * phase_count(plan.cols)
    moves = (
        moved * current_tuning().costs.store / current_target().lanes(lane_arithmetic(plan).lane)
    )
    return plan.in_channels * plan.rows.kernel * _register_tile(plan).cost + moves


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
            stage=planar_stage(StageVariant(arithmetic, plan.left.dtype, 1), pitch),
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
