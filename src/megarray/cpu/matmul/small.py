"""Small matrices, in register tiles that read both operands where they are."""

from megarray.cpu.epilogue import Ending, Store
from megarray.cpu.gemm.arithmetic import panel_registers
from megarray.cpu.gemm.microkernel import TALLEST_TILE
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.matmul.unpacked import AHEAD, Operands, Part, cut, parts, runner
from megarray.cpu.simd import Call, Lanes, Value, current_target, traced
from megarray.plans.base import Kernel
from megarray.plans.products import MatmulPlan


def _tile(xp: Lanes, store: Store, part: Part, rows: list[Value], columns: list[Value]) -> None:
    operands, lanes = part.operands, xp.lanes(part.operands.lane)
    lines = [part.left_row(row) for row in rows]
    zeros = [part.right_zeros(column, lanes) for column in columns]
    totals = [[xp.variable(xp.constant(0, operands.lane, lanes)) for _ in columns] for _ in rows]
    with xp.loop(0, part.depth) as k:
        for x in columns:
            (part.right + (k * part.n + x)).skip(AHEAD).prefetch()
        stored = ((part.right + k * part.n).load(x, lanes, count=part.n - x) for x in columns)
        rights = [operands.level(xp, x, zero) for x, zero in zip(stored, zeros, strict=True)]
        for line, sums in zip(lines, totals, strict=True):
            left = xp.splat(operands.factor(xp, part.left_element(line, k), part.left_zero), lanes)
            for total, right in zip(sums, rights, strict=True):
                total.value = operands.multiply_add(xp, total.value, left, right)
    for row, sums in zip(rows, totals, strict=True):
        for column, total in zip(columns, sums, strict=True):
            (store.out + (part.out + row * part.n + column)).skip(AHEAD).prefetch(write=True)
            part.store(store, row, column, total.value)


@traced
def tiles(xp: Lanes, call: Call, ending: Ending, operands: Operands, registers: int) -> None:
    store, lanes = Store(xp, call, ending), xp.lanes(operands.lane)
    height = min(TALLEST_TILE, xp.target.registers // 2 // registers)
    with parts(xp, call, operands) as part:
        rows, columns = part.rows, part.columns
        with xp.loop(rows.start, rows.start + rows.count, height) as row:
            with xp.loop(columns.start, columns.start + columns.count, registers * lanes) as column:
                across = [column + j * lanes for j in range(registers)]
                _tile(xp, store, part, part.rows_from(row, height), across)


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Kernel:
    """For a right operand that is not transposed."""
    operands, target = Operands.of(plan), current_target()
    needed = plan.n * operands.lane.itemsize / target.vector_bytes
    registers = 1 if needed <= 1 else 2 if needed <= 2 else panel_registers(target)
    box = cut(plan, pairing, threads, plan.n)
    run = runner(plan, pairing, threads, lambda ending: tiles(ending, operands, registers), box)
    return Kernel("cpu.matmul.small", run)
