"""Products as dot products along the depth, for a few rows or a few columns. Nothing is packed."""

from itertools import product

from megarray.cpu.common import runs
from megarray.cpu.common.sums import RunningSums, in_rows, is_long
from megarray.cpu.epilogue import EpilogueSpec, Store
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.gemm.unpacked import (
    InPlace,
    MatrixParams,
    Operands,
    Part,
    cut,
    matrix_params,
    parts,
)
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import lane_sums
from megarray.cpu.runtime import Call, program
from megarray.cpu.targets import current_target
from megarray.plans.base import Write
from megarray.plans.products import MatmulPlan

SIDE = 4


def _dots(
    xp: Lanes,
    operands: Operands,
    lefts: list[tuple[Pointer, Value]],
    rights: list[tuple[Pointer, Value]],
    depth: Value,
    long: bool,
) -> list[list[Value]]:
    """A register of partial sums for each pair of lines, which come with their zero points."""
    lane, element = operands.lane, operands.arithmetic.left
    lanes, nothing = xp.lanes(element), xp.constant(0, lane, xp.lanes(lane))
    starts = [nothing] * (len(lefts) * len(rights))
    running = RunningSums(xp, starts, long, operands.arithmetic.word)
    for k, count in runs.vectors(xp, depth, lanes):
        levels = [
            operands.level(xp, line.load(k, lanes, count=count, fill=zero), zero, element)
            for line, zero in (*lefts, *rights)
        ]
        for line, _ in rights if len(lefts) == 1 else lefts if len(rights) == 1 else []:
            line.prefetch(k + SIDE * depth)  # A vector product waits for its matrix.
        pairs = product(levels[: len(lefts)], levels[len(lefts) :])
        for (left, right), total in zip(pairs, running.totals, strict=True):
            total.value = operands.arithmetic.multiply_add(xp, total.value, left, right)
        running.end_step()
    return in_rows(running.values(), len(rights))


def _tile(
    xp: Lanes, store: Store, part: Part, rows: list[Value], columns: list[Value], long: bool
) -> None:
    lefts = [(part.left + i * part.depth, part.left_zero) for i in rows]
    present = (xp.minimum(column, part.n - 1) for column in columns)
    rights = [(part.right + j * part.depth, part.right_zeros(j)) for j in present]
    for row, sums in zip(
        rows, _dots(xp, part.operands, lefts, rights, part.depth, long), strict=True
    ):
        part.store(store, row, columns[0], lane_sums(sums))


@program(MatrixParams[int])
def dot_lines(
    xp: Lanes,
    call: Call,
    p: MatrixParams[Value],
    spec: EpilogueSpec,
    operands: Operands,
    is_column: bool,
    long: bool,
) -> None:
    """One row and several rows are in one program, so that a new batch size needs no new code."""
    store = Store(xp, call, spec)

    def multiply(part: Part, height: int, width: int) -> None:
        rows, columns = part.rows, part.columns
        with xp.loop(columns.start, columns.start + columns.count, width) as column:
            with xp.loop(rows.start, rows.start + rows.count, height) as row:
                across = [column + j for j in range(width)]
                _tile(xp, store, part, part.rows_from(row, height), across, long)

    with parts(xp, call, p, operands) as part:
        if is_column:
            multiply(part, SIDE, 1)
        else:
            height = xp.target.registers // 8
            tall = 6 if height == 4 else 0
            is_tall = (part.m > height) & (part.m <= tall)  # One pass then does.
            with xp.when(part.m == 1):
                multiply(part, 1, SIDE)
            with xp.when((part.m > 1) & ~is_tall):
                multiply(part, height, SIDE)
            if tall:
                with xp.when(is_tall):
                    multiply(part, tall, SIDE)


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    """An operand that is not stored along the depth is copied, so it should be the small one."""
    operands = Operands.in_words(plan)
    long = is_long(plan, plan.depth // current_target().lanes(operands.lane))
    transposes = plan.transpose_left, not plan.transpose_right and min(plan.n, plan.depth) > 1
    return InPlace(
        plan,
        lambda spec: dot_lines(spec, operands, plan.n == 1, long),
        matrix_params(plan, pairing),
        cut(plan, pairing, threads, plan.n),
        threads,
        transposes=transposes,
    ).write
