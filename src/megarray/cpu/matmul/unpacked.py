"""What the kernels that read both operands in place have in common."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from megarray.arrays import INT32, Array, DType
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store, finisher
from megarray.cpu.gemm.arithmetic import PAIRS, SINGLES, Arithmetic, has_short_levels, single_lane
from megarray.cpu.gemm.microkernel import TALLEST_TILE, WHOLE_TILES
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.gemm.pairing import Pairing, paired
from megarray.cpu.gemm.panels import WIDEST_PANEL, zero_points
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Program, boxes
from megarray.cpu.targets.dots import dot_pairs
from megarray.plans.products import MatmulPlan
from megarray.prepacked import Prepacked, derived
from megarray.sizes import even_part, round_up

LEFT, RIGHT, ZEROS = range(FIRST_ARRAY, FIRST_ARRAY + 3)
AHEAD = 2048  # bytes that are prefetched, as masked loads start no prefetching themselves
TASK_PRODUCTS = 1 << 23


class RowsAsChannels(MatmulPlan):
    """A product whose output channels are the rows of the inner loop's matrices."""


class Operands(NamedTuple):
    """The types of a product."""

    left: DType
    right: DType
    lane: DType  # of the sums
    shifted: bool  # there are zero points
    channel_rows: bool

    @staticmethod
    def of(plan: MatmulPlan) -> "Operands":
        lane = INT32 if has_short_levels(plan) and plan.sums_fit_int32 else single_lane(plan)
        shifted = (plan.left.zero_point, plan.right.zero_point) != (0, 0)
        return Operands(
            plan.left.dtype, plan.right.dtype, lane, shifted, isinstance(plan, RowsAsChannels)
        )

    @property
    def arithmetic(self) -> Arithmetic:
        """For kernels that fill words with elements at several depths."""
        return PAIRS if self.lane == INT32 else SINGLES[self.lane]

    def level(self, xp: Lanes, stored: Value, zero: Value, dtype: DType | None = None) -> Value:
        """Stored values less their zero point, as ``dtype`` or else as lanes of sums."""
        dtype = self.lane if dtype is None else dtype
        return xp.astype(stored, dtype) - xp.astype(zero, dtype)

    def factor(self, xp: Lanes, stored: Value, zero: Value) -> Value:
        """A level as the left side of ``multiply_add``."""
        level = self.level(xp, stored, zero)
        return level & 0xFFFF if self._in_pairs(xp) else level

    def multiply_add(self, xp: Lanes, total: Value, factor: Value, level: Value) -> Value:
        if self._in_pairs(xp):
            return dot_pairs(xp, total, factor, level)
        return xp.fma(factor, level, total)

    def _in_pairs(self, xp: Lanes) -> bool:
        # x86 multiplies 32-bit lanes slowly, and pairs of halves quickly.
        return self.lane == INT32 and xp.target.is_x86


class Part:
    """Some ``rows`` and ``columns`` of one product, whose whole result starts at ``out``."""

    left: Pointer
    right: Pointer
    out: Value
    turn: Value  # of the inner loop
    rows: boxes.Span
    columns: boxes.Span

    def __init__(self, xp: Lanes, call: Call, operands: Operands) -> None:
        self._xp, self.operands = xp, operands
        self.m, self.n, self.depth = call.integers("m n depth")
        self._left_row, self.left_step = call.integers("left_row left_step")
        self._zeros, self._zero_step = call.array(ZEROS, operands.right), call.integer("zero_step")
        left_zero = call.integer("left_zero") if operands.shifted else xp.index(0)
        self.left_zero = xp.astype(left_zero, operands.left)

    def right_zeros(self, column: Value | int, lanes: int | None = None) -> Value:
        if not self.operands.shifted:
            return self._xp.constant(0, self.operands.right, lanes)
        return self._zeros.load(column * self._zero_step, lanes)

    def rows_from(self, first: Value, count: int) -> list[Value]:
        """The rows of a tile. Past the end the last is done again, which needs no branch."""
        return [self._xp.minimum(first + i, self.m - 1) for i in range(count)]

    def left_row(self, row: Value) -> Pointer:
        return self.left + row * self._left_row

    def left_element(self, left_row: Pointer, k: Value) -> Value:
        return left_row.load(k * self.left_step)

    def store(
        self, store: Store, row: Value, column: Value, sums: Value, *, whole: bool = False
    ) -> None:
        """Finish the lanes of ``sums`` that are within the row, or all if it is ``whole``."""
        count = None if whole else self.n - column
        if self.operands.channel_rows:
            channels = store.channels(self.turn * self.m + row)
        else:
            channels = store.channels(column, sums.size, count)
        store(self.out + row * self.n + column, sums, channels, count)


@contextmanager
def parts(xp: Lanes, call: Call, operands: Operands) -> Iterator[Part]:
    """Loop over the products of all tasks."""
    n, part = Numbers(call), Part(xp, call, operands)
    left = call.array(LEFT, operands.left).readable(n.left_size)
    right = call.array(RIGHT, operands.right).readable(n.right_size)
    sizes = (part.m * part.depth, part.depth * part.n, part.m * part.n)
    steps = (n.inner_left * sizes[0], n.inner_right * sizes[1], sizes[2])
    with call.tasks() as task:
        outer, inner, part.rows, part.columns = boxes.spans(xp, call, task, 4)
        with xp.loop(outer.start, outer.start + outer.count) as turn:
            matrices = paired(n, turn, inner.start)
            offsets = [xp.variable(i * size) for i, size in zip(matrices, sizes, strict=True)]
            with xp.loop(inner.start, inner.start + inner.count) as part.turn:
                a, b, part.out = (offset.value for offset in offsets)
                part.left, part.right = left + a, right + b
                yield part
                for offset, step in zip(offsets, steps, strict=True):
                    offset.value += step


def cut(plan: MatmulPlan, pairing: Pairing, threads: int, columns: int) -> list[int]:
    """A task's outer turns, inner turns, rows, and about ``columns`` columns or fewer."""
    grid = [pairing.outer.turns, pairing.inner.turns, plan.m, plan.n]
    most = min(TASK_PRODUCTS // plan.depth, math.prod(grid) // threads)
    # Rows are cut only where there are many, as a tile may need them all.
    floors = enumerate((1, 1, 8 * TALLEST_TILE, WIDEST_PANEL))
    box = boxes.halved([*grid[:3], min(plan.n, columns)], floors, lambda b: math.prod(b) <= most)
    columns = even_part(plan.n, round_up(box[3], WIDEST_PANEL), WIDEST_PANEL)
    return [*box[:2], round_up(box[2], WHOLE_TILES), columns]


def turned(x: Array | Prepacked) -> Array:
    """The transposes of an operand's matrices."""
    return derived(x, "turned", lambda values: contiguous(values.mT))


def runner(
    plan: MatmulPlan,
    pairing: Pairing,
    threads: int,
    program: Callable[[Ending], Program],
    box: list[int],
    **numbers: int,
) -> Callable[..., Array]:
    """A function of (left, right, bias, residual) that runs ``program`` in tasks of ``box``."""
    m, n, depth = plan.m, plan.n, plan.depth
    numbers |= boxes.box_parameters((pairing.outer.turns, pairing.inner.turns, m, n), box)
    numbers |= pairing.numbers | {
        "m": m,
        "n": n,
        "depth": depth,
        "left_size": math.prod(plan.left_batch) * m * depth,
        "right_size": math.prod(plan.right_batch) * depth * n,
        "left_row": 1 if plan.transpose_left else depth,
        "left_step": m if plan.transpose_left else 1,
        "left_zero": plan.left.shared_zero_point,
        "zero_step": isinstance(plan.right.zero_point, tuple),
        "threads": threads,
        "nanoseconds": pairing.pairs * (m + 2) * (n + 2) * (depth + 2) // 80,
    }
    finish = finisher(plan, lambda ending, scales: program(ending).bind(**numbers, **scales))
    zeros = zero_points(plan.right, plan.right.dtype)

    def run(left: Array, right: Array, bias: Array = None, residual: Array = None) -> Array:
        if type(right) is Prepacked:
            right = derived(right, "contiguous", contiguous)
        return finish(bias, residual, left, right, zeros)

    return run
