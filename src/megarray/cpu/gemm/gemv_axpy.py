"""A few rows times a large matrix, as weighted sums of its rows, which are read once, in order."""

from megarray.cpu.common import runs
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
from megarray.cpu.jit.shuffles import interleave
from megarray.cpu.runtime import Call, program
from megarray.cpu.targets import current_tuning
from megarray.plans.base import Write
from megarray.plans.products import MatmulPlan

MAX_ROWS = 4
HEIGHTS = 1, 2, MAX_ROWS
WORDS = 4  # The matrix's rows for so many words of depth are read side by side.


def _weight(xp: Lanes, part: Part, row: Value, depths: list[Value]) -> Value:
    """A word of the left operand in all lanes."""
    line, operands = part.left_row(row), part.operands
    (element, *_), lane = operands.arithmetic, operands.lane
    levels = [
        operands.level(xp, part.left_element(line, k), part.left_zero, element) for k in depths
    ]
    if operands.arithmetic.word == 2:
        low, *high = (xp.astype(level.view(xp.uint16), xp.int32) for level in levels)
        levels = [(low | high[0] << 16 if high else low).view(lane)]
    return xp.splat(levels[0], xp.lanes(lane))


def _add_rows(xp: Lanes, part: Part, sums: Pointer, height: int, depths: list[Value]) -> None:
    """Add some rows of the matrix to ``sums``, which holds a register of each row in turn."""
    operands, arithmetic, start = part.operands, part.operands.arithmetic, part.columns.start
    lanes, word = xp.lanes(operands.lane), arithmetic.word
    words = [depths[k : k + word] for k in range(0, len(depths), word)]
    weights = [
        [_weight(xp, part, i, ks) for ks in words] for i in part.rows_from(part.rows.start, height)
    ]
    for x, present in runs.vectors(xp, part.columns.count, lanes * word):
        zeros, registers = part.right_zeros(start + x, lanes * word), []
        for ks in words:
            stored = (
                part.right.load(k * part.n + start + x, zeros.size, count=present) for k in ks
            )
            levels = [operands.level(xp, values, zeros, arithmetic.right) for values in stored]
            nothing = xp.constant(0, arithmetic.right, zeros.size)
            registers.append(interleave([*levels, nothing][:word]))
        for j, rights in enumerate(zip(*registers, strict=True)):
            for i, row in enumerate(weights):
                total = xp.constant(0, operands.lane, lanes)
                for weight, right in zip(row, rights, strict=True):
                    total = arithmetic.multiply_add(xp, total, weight, right)
                at = (x + j * lanes) * height + i * lanes
                sums.store(at, sums.load(at, lanes) + total)


def _sum_rows(xp: Lanes, part: Part, sums: Pointer, height: int) -> None:
    streams = WORDS * part.operands.arithmetic.word
    whole = part.depth // streams * streams
    for start, stop, step in (0, whole, streams), (whole, part.depth, 1):
        with xp.loop(start, stop, step) as k:
            _add_rows(xp, part, sums, height, [k + i for i in range(step)])


@program(MatrixParams[int])
def sum_rows(
    xp: Lanes, call: Call, p: MatrixParams[Value], spec: EpilogueSpec, operands: Operands
) -> None:
    """It holds a loop for each of ``HEIGHTS``, so that a new batch size needs no new code."""
    store, lanes = Store(xp, call, spec), xp.lanes(operands.lane)
    with parts(xp, call, p, operands) as part:
        sums, columns = call.scratch(operands.lane), part.columns
        height = xp.where(part.m <= 2, part.m, MAX_ROWS)
        with xp.loop(0, (columns.count + 2 * lanes) * height, lanes) as x:
            sums.store(x, xp.constant(0, sums.dtype, lanes))
        for unrolled in HEIGHTS:
            with xp.when(height == unrolled):
                _sum_rows(xp, part, sums, unrolled)
        with xp.loop(0, part.rows.count) as i, xp.loop(0, columns.count, lanes) as x:
            total = sums.load(x * height + i * lanes, lanes)
            part.store(store, part.rows.start + i, columns.start + x, total)


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    """For at most ``MAX_ROWS`` rows and a right operand that is not transposed."""
    operands = Operands.in_words(plan)
    height = plan.m if plan.m <= 2 else MAX_ROWS
    column_bytes = height * operands.lane.itemsize
    work = cut(plan, pairing, threads, current_tuning().caches.l1 // 3 // column_bytes)
    return InPlace(
        plan,
        lambda spec: sum_rows(spec, operands),
        matrix_params(plan, pairing),
        work,
        threads,
        scratch=(work.axes[-1].most + 64) * column_bytes,
    ).write
