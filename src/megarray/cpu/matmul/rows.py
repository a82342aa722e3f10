"""Products as sums of the right operand's rows, which are read once and never packed.

This suits a few rows times a large matrix, and batches of tiny matrices.
"""

from typing import NamedTuple

import numpy as np

from megarray.arrays import INT32, Array
from megarray.cpu.epilogue import Ending, Store
from megarray.cpu.gemm.arithmetic import panel_registers
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.matmul.unpacked import Operands, Part, cut, parts, runner, zeros_of
from megarray.cpu.simd import Call, Lanes, Value, Variable, current_target, traced
from megarray.cpu.simd.dots import dot_pairs
from megarray.cpu.sizes import round_up
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan
from megarray.prepacked import unpacked

NARROW = 4  # lanes that are enough for the smallest matrices
STREAMS = 8  # rows of a large right operand that are read side by side
CACHED_BYTES = 24 << 10  # of the right operand, or of partial sums
LONGEST_CHUNK = 256


class Tile(NamedTuple):
    rows: int
    registers: int
    lanes: int


def _sums(
    xp: Lanes, call: Call, operands: Operands, tile: Tile, part: Part, corner: list[Value]
) -> list[list[Variable]]:
    """One chunk of the tile at ``corner``: its first row, column and depth."""
    (row, column, first), lane, lanes = corner, operands.lane, tile.lanes
    m, n, depth, chunk, row_step, step = call.integers("m n depth chunk left_row left_step")
    starts = [part.left + xp.minimum(row + i, m - 1) * row_step for i in range(tile.rows)]
    places = [column + j * lanes for j in range(tile.registers)]
    zeros = [zeros_of(call, operands, place).load(0, lanes) for place in places]
    left_zero = call.integer("left_zero")
    totals = [[xp.variable(xp.constant(0, lane, lanes)) for _ in places] for _ in starts]
    in_pairs = lane == INT32 and lanes == xp.lanes(INT32) and xp.target.is_x86
    with xp.loop(first, xp.minimum(first + chunk, depth)) as k:
        stored = ((part.right + k * n).load(place, lanes, count=n - place) for place in places)
        rights = [operands.level(xp, x, zero, lane) for x, zero in zip(stored, zeros, strict=True)]
        for start, sums in zip(starts, totals, strict=True):
            left = operands.level(xp, start.load(k * step), left_zero, lane)
            # With its upper half cleared, one cheap instruction multiplies and adds.
            left = xp.splat(left & 0xFFFF if in_pairs else left, lanes)
            for total, right in zip(sums, rights, strict=True):
                if in_pairs:
                    total.value = dot_pairs(xp, total.value, left, right)
                else:
                    total.value = xp.fma(left, right, total.value)
    return totals


@traced
def sum_rows(xp: Lanes, call: Call, ending: Ending, operands: Operands, tile: Tile) -> None:
    store, width, lanes = Store(xp, call, ending), tile.registers * tile.lanes, tile.lanes
    n, depth, chunk = call.integers("n depth chunk")
    with parts(xp, call, operands) as part:
        end_row, end_column = (span.start + span.count for span in (part.rows, part.columns))
        with xp.loop(0, depth, chunk) as first:
            partial = xp.variable(call.scratch(operands.lane))
            with (
                xp.loop(part.columns.start, end_column, width) as column,
                xp.loop(part.rows.start, end_row, tile.rows) as row,
            ):
                totals = _sums(xp, call, operands, tile, part, [row, column, first])
                flat = [total for sums in totals for total in sums]
                with xp.when(first > 0):
                    for i, total in enumerate(flat):
                        total.value += partial.value.load(i * lanes, lanes)
                with xp.branch(first + chunk < depth) as (more, last):
                    with more:
                        for i, total in enumerate(flat):
                            partial.value.store(i * lanes, total.value)
                    with last:
                        places = [column + j * lanes for j in range(tile.registers)]
                        channels = [store.channels(place, lanes, n - place) for place in places]
                        for i, sums in enumerate(totals):
                            with xp.when(row + i < end_row):
                                at = part.out + (row + i) * n
                                for total, place, own in zip(sums, places, channels, strict=True):
                                    value = operands.total(xp, total.value)
                                    store(at + place, value, own, n - place)
                partial.value += len(flat) * lanes


def _tile(plan: MatmulPlan, operands: Operands) -> Tile:
    target = current_target()
    lanes = target.vector_bytes // operands.lane.itemsize
    if plan.n <= NARROW:
        return Tile(4, 1, NARROW)
    if plan.m == 1:
        return Tile(1, 4, lanes)
    if plan.n <= lanes or (plan.n <= 2 * lanes and plan.m > 4):
        return Tile(8, 1, lanes)
    return Tile(4, panel_registers(target), lanes)


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Kernel:
    operands = Operands.of(plan)
    tile, size = _tile(plan, operands), operands.lane.itemsize
    chunk = min(
        max(CACHED_BYTES // 8 // (plan.n * plan.right.dtype.itemsize), STREAMS), LONGEST_CHUNK
    )
    if plan.depth * plan.n * plan.right.dtype.itemsize <= CACHED_BYTES:
        chunk = LONGEST_CHUNK
    rows = 64 * (1 if chunk < plan.depth else 64)
    box = cut(plan, pairing, threads, rows, max(64, CACHED_BYTES // (size * min(plan.m, rows))))
    run = runner(
        plan,
        pairing,
        threads,
        lambda ending: sum_rows(ending, operands, tile),
        box,
        scratch=round_up(box[2], tile.rows) * box[3] * size if chunk < plan.depth else 1,
        chunk=chunk,
        left_row=1 if plan.transpose_left else plan.depth,
        left_step=plan.m if plan.transpose_left else 1,
    )

    def run_turned(left: Array, right: Array) -> Array:
        return run(left, np.ascontiguousarray(unpacked(right).mT))

    return Kernel("cpu.matmul.rows", run_turned if plan.transpose_right else run)
