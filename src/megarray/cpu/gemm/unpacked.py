"""What the kernels that read both operands in place have in common."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Generic, NamedTuple

from megarray.arrays import INT32, Array, DType, is_float
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue import (
    FIRST_ARRAY,
    WEIGHT_ZEROS,
    EpilogueSpec,
    ProductLaunch,
    Store,
    left_zero_point,
)
from megarray.cpu.epilogue.launch import MAX_NR
from megarray.cpu.gemm.arithmetic import Arithmetic, arithmetic_of, bfloat16_pairs
from megarray.cpu.gemm.microkernel import MAX_MR, WHOLE_TILES
from megarray.cpu.gemm.pairing import BatchLoops, Pairing, paired
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, Program, Span, Work
from megarray.cpu.runtime.launch import Params
from megarray.cpu.runtime.work import halved
from megarray.cpu.targets.dots import dot_pairs
from megarray.plans.products import MatmulPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, derived
from megarray.sizes import even_part, round_up

LEFT, RIGHT = range(FIRST_ARRAY, FIRST_ARRAY + 2)
AHEAD_BYTES = 2048  # Masked loads start no prefetching themselves.
TASK_PRODUCTS = 1 << 23


class RowsAsChannels(MatmulPlan):
    """A product whose output channels are the rows of the inner loop's matrices."""


class Operands(NamedTuple):
    """The types of a product."""

    left: DType
    right: DType
    arithmetic: Arithmetic  # Kernels that fill words with elements of several depths use this.
    has_zero_points: bool
    channel_rows: bool

    @staticmethod
    def of(plan: MatmulPlan) -> "Operands":
        return Operands(
            left=plan.left.dtype,
            right=plan.right.dtype,
            arithmetic=arithmetic_of(plan, bytes=False, limbs=False),
            has_zero_points=(plan.left.zero_point, plan.right.zero_point) != (0, 0),
            channel_rows=isinstance(plan, RowsAsChannels),
        )

    @staticmethod
    def in_words(plan: MatmulPlan) -> "Operands":
        """For a kernel that fills words, and so can take bfloat16 in pairs."""
        operands, pairs = Operands.of(plan), bfloat16_pairs(plan, plan.depth)
        return operands._replace(arithmetic=pairs or operands.arithmetic)

    @property
    def lane(self) -> DType:
        return self.arithmetic.lane

    def level(self, xp: Lanes, stored: Value, zero: Value, dtype: DType | None = None) -> Value:
        """Stored values less their zero point, as ``dtype`` or else as lanes of sums."""
        dtype = self.lane if dtype is None else dtype
        if is_float(stored.dtype):
            return xp.astype(stored, dtype)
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
        return self.lane == INT32 and xp.target.has_pair_dot


class MatrixParams(NamedTuple, Generic[Int]):
    """Sizes and steps count elements."""

    m: Int
    n: Int
    depth: Int
    left_size: Int
    right_size: Int
    left_row: Int
    left_step: Int
    zero_step: Int
    pairing: BatchLoops[Int]


def matrix_params(plan: MatmulPlan, pairing: Pairing) -> MatrixParams[int]:
    return MatrixParams(
        m=plan.m,
        n=plan.n,
        depth=plan.depth,
        left_size=math.prod(plan.left_batch) * plan.m * plan.depth,
        right_size=math.prod(plan.right_batch) * plan.depth * plan.n,
        left_row=1 if plan.transpose_left else plan.depth,
        left_step=plan.m if plan.transpose_left else 1,
        zero_step=plan.right.channel_zero_points,
        pairing=pairing,
    )


class Part:
    """Some ``rows`` and ``columns`` of one product, whose whole result starts at ``out``."""

    left: Pointer
    right: Pointer
    out: Value
    matrix: Value  # This counts the inner loop.
    rows: Span
    columns: Span

    def __init__(self, xp: Lanes, call: Call, p: MatrixParams[Value], operands: Operands) -> None:
        self._xp, self.operands = xp, operands
        self.m, self.n, self.depth = preload((p.m, p.n, p.depth))
        self._left_row, self.left_step = preload((p.left_row, p.left_step))
        self._zeros, self._zero_step = (
            call.array(WEIGHT_ZEROS, operands.right),
            preload(p.zero_step),
        )
        left_zero = left_zero_point(xp, call) if operands.has_zero_points else xp.index(0)
        self.left_zero = xp.astype(left_zero, operands.left)

    def right_zeros(self, column: Value | int, lanes: int | None = None) -> Value:
        if not self.operands.has_zero_points:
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
            channels = store.channels(self.matrix * self.m + row)
        else:
            channels = store.channels(column, sums.size, count)
        store(self.out + row * self.n + column, sums, channels, count)


@contextmanager
def parts(xp: Lanes, call: Call, p: MatrixParams[Value], operands: Operands) -> Iterator[Part]:
    """Loop over the products of all tasks."""
    part = Part(xp, call, p, operands)
    left = call.array(LEFT, operands.left).readable(p.left_size)
    right = call.array(RIGHT, operands.right).readable(p.right_size)
    sizes = (part.m * part.depth, part.depth * part.n, part.m * part.n)
    steps = (p.pairing.inner.left * sizes[0], p.pairing.inner.right * sizes[1], sizes[2])
    with call.tasks() as task:
        outer, inner, part.rows, part.columns = call.box(task, 4)
        with xp.loop(outer.start, outer.start + outer.count) as stack:
            matrices = paired(p.pairing, stack, inner.start)
            offsets = [xp.variable(i * size) for i, size in zip(matrices, sizes, strict=True)]
            with xp.loop(inner.start, inner.start + inner.count) as part.matrix:
                a, b, part.out = (offset.value for offset in offsets)
                part.left, part.right = left + a, right + b
                yield part
                for offset, step in zip(offsets, steps, strict=True):
                    offset.value += step


def cut(plan: MatmulPlan, pairing: Pairing, threads: int, columns: int) -> Work:
    """Boxes of the two batch loops, of rows, and of about ``columns`` columns or fewer."""
    grid = [pairing.outer.size, pairing.inner.size, plan.m, plan.n]
    most = min(TASK_PRODUCTS // plan.depth, math.prod(grid) // threads)
    # Rows are cut only where there are many, as a tile may need them all.
    floors = enumerate((1, 1, 8 * MAX_MR, MAX_NR))
    box = halved([*grid[:3], min(plan.n, columns)], floors, lambda b: math.prod(b) <= most)
    box[2:] = round_up(box[2], WHOLE_TILES), even_part(plan.n, round_up(box[3], MAX_NR), MAX_NR)
    return Work.in_boxes(
        grid, box, pairing.pairs * (plan.m + 2) * (plan.n + 2) * (plan.depth + 2) / 80
    )


def transposed(x: Array | Prepacked) -> Array:
    """The transposes of an operand's matrices."""
    return derived(x, "transposed", lambda values: contiguous(values.mT))


class InPlace:
    """A product that packs nothing. It copies the operands that it ``transposes`` first."""

    def __init__(
        self,
        plan: MatmulPlan,
        program: Callable[[EpilogueSpec], Program[Params]],
        params: Params,
        work: Work,
        threads: int,
        scratch: int = 0,
        transposes: tuple[bool, bool] = (False, False),
        channels: Array = None,
    ) -> None:
        self._launch = ProductLaunch(plan, program, params, work, threads, scratch, channels)
        self._transposes_left, self._transposes_right = transposes

    def write(
        self,
        out: Array,
        qparams: QParams,
        left: Array,
        right: Array,
        bias: Array = None,
        residual: Array = None,
    ) -> None:
        if self._transposes_left:
            left = transposed(left)
        if self._transposes_right:
            right = transposed(right)
        elif type(right) is Prepacked:
            right = derived(right, "contiguous", contiguous)
        self._launch.run(out, qparams, bias, residual, left, right)
