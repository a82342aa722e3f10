"""Short products, in register tiles that go from the operands straight to the result."""

from typing import Generic, NamedTuple

from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.strided import is_crowded
from megarray.cpu.common.sums import RunningSums, in_rows
from megarray.cpu.epilogue import EpilogueSpec, Store
from megarray.cpu.gemm.microkernel import each_tile, tile_heights
from megarray.cpu.gemm.pairing import Pairing
from megarray.cpu.gemm.panels import chunk_words
from megarray.cpu.gemm.unpacked import (
    TASK_PRODUCTS,
    InPlace,
    MatrixParams,
    Operands,
    Part,
    cut,
    matrix_params,
    parts,
)
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, program
from megarray.cpu.targets import current_target
from megarray.plans.base import Write
from megarray.plans.products import MAX_FLOAT_TERMS, MatmulPlan
from megarray.sizes import ceil_div

MAX_DEPTH = 1024  # A panel of more rows is worth packing.
LONG_ROW = 1024  # No processor foresees reads that are so many elements apart.
MANY_ROWS = 48  # Fewer wait for memory, and do not pay for a copy of a panel.
CROWDED_DEPTH = 32  # Fewer rows stay cached even if they share few sets.


class SmallParams(NamedTuple, Generic[Int]):
    matrices: MatrixParams[Int]
    copies: Int  # Each panel of the right operand is copied before it is used.
    kc: Int  # Sums are cut as the blocked product cuts them, so that both give the same bits.


class SmallVariant(NamedTuple):
    """All that shapes the code, besides the types."""

    widths: tuple[int, ...]  # A panel is so many registers wide, and then any narrower last one.
    narrow: bool  # A row does not fill one register.
    prefetches: bool  # The next panel of the right operand is asked for early.
    long: bool


class ColumnVectors:
    """Some registers of columns. The last overlaps those before it, so none needs a mask."""

    def __init__(
        self, xp: Lanes, part: Part, variant: SmallVariant, first: Value, width: int, kc: Value
    ) -> None:
        self.xp, self.part, self.variant, self.kc = xp, part, variant, kc
        self.lanes = xp.lanes(part.operands.lane)
        self.columns = [first + j * self.lanes for j in range(width)]
        if not variant.narrow:
            self.columns[-1] = xp.minimum(self.columns[-1], part.n - self.lanes)
        self.count = part.n if variant.narrow else None
        self.zeros = [part.right_zeros(column, self.lanes) for column in self.columns]
        self.source, self.step = part.right + first, part.n
        self.offsets = [column - first for column in self.columns]

    def _stored(self, start: Value) -> list[Value]:
        row = self.source + start
        return [row.load(offset, self.lanes, count=self.count) for offset in self.offsets]

    def copy_if(self, condition: Value, scratch: Pointer) -> None:
        """Read from a dense, aligned copy, where rows would evict each other from the cache."""
        xp, span = self.xp, len(self.columns) * self.lanes
        source = xp.variable(self.source)
        step, last = xp.variable(self.step), xp.variable(self.offsets[-1])
        with xp.when(condition):
            with xp.loop(0, self.part.depth) as k:
                for j, values in enumerate(self._stored(k * self.step)):
                    scratch.store(k * span + j * self.lanes, values)
            source.value, step.value, last.value = scratch, span, span - self.lanes
        self.source, self.step, self.offsets[-1] = source.value, step.value, last.value

    def _levels(self, start: Value) -> list[Value]:
        span, operands = len(self.columns) * self.lanes, self.part.operands
        for offset in self.offsets if self.variant.prefetches else []:
            self.source.prefetch(start + offset + span, level=2)
        return [
            operands.level(self.xp, *x) for x in zip(self._stored(start), self.zeros, strict=True)
        ]

    def _sums(self, rows: list[Value]) -> list[list[Value]]:
        xp, part, operands = self.xp, self.part, self.part.operands
        lines = [opaque(part.left_row(row)) for row in rows]
        nothing = xp.constant(0, operands.lane, self.lanes)
        running = RunningSums(xp, [nothing] * (len(rows) * len(self.columns)), self.variant.long)
        totals = in_rows(running.totals, len(self.columns))
        # Left to itself, LLVM loads all rows' factors first, and then spills the sums.
        in_order = opaque if len(self.columns) > 1 else lambda total: total
        step = xp.variable(0)
        with running.loop(part.depth * self.step, self.step, self.kc) as start:
            rights = self._levels(start)
            for line, sums in zip(lines, totals, strict=True):
                left = xp.splat(
                    operands.factor(xp, line.load(step.value), part.left_zero), self.lanes
                )
                for total, right in zip(sums, rights, strict=True):
                    total.value = in_order(operands.multiply_add(xp, total.value, left, right))
            step.value += part.left_step
        return in_rows(running.values(), len(self.columns))

    def _write(self, store: Store, row: Value, sums: list[Value]) -> None:
        for column, total in zip(self.columns, sums, strict=True):
            self.part.store(store, row, column, total, whole=not self.variant.narrow)

    def multiply(self, store: Store, top: Value, height: int) -> None:
        """Multiply so many rows from ``top`` by the panel, and store the results."""
        xp, part, lanes, width = self.xp, self.part, self.lanes, len(self.columns)
        rows = part.rows_from(top, height)
        ahead = xp.where(part.n > LONG_ROW, width * lanes, 0)
        for start in (part.out + row * part.n + ahead for row in rows):
            for column in self.columns[:: CACHE_LINE // xp.target.vector_bytes]:
                store.prefetch(start + column)
        totals = self._sums(rows)
        if store.is_plain:
            for row, sums in zip(rows, totals, strict=True):
                self._write(store, row, sums)
            return
        held = xp.stack(part.operands.lane, height * width * lanes)  # A loop keeps the code short.
        for place, total in enumerate(total for sums in totals for total in sums):
            held.store(place * lanes, total)
        with xp.loop(0, xp.minimum(part.m - top, height)) as i:
            sums = [held.load((i * width + j) * lanes, lanes) for j in range(width)]
            self._write(store, top + i, sums)


@program(SmallParams[int], quick=True)
def multiply_tiles(
    xp: Lanes,
    call: Call,
    p: SmallParams[Value],
    spec: EpilogueSpec,
    operands: Operands,
    variant: SmallVariant,
) -> None:
    store, lanes = Store(xp, call, spec), xp.lanes(operands.lane)
    with parts(xp, call, p.matrices, operands) as part:
        rows, columns = part.rows, part.columns
        first, stop = xp.variable(columns.start), columns.start + columns.count
        for width in variant.widths:
            with xp.repeat(lambda: stop - first.value > (width - 1) * lanes):  # noqa: B023
                panel = ColumnVectors(xp, part, variant, first.value, width, p.kc)
                if not (variant.narrow or variant.prefetches):
                    panel.copy_if(p.copies != 0, call.scratch(operands.right))
                heights = tile_heights(xp.target, width)
                for top, height in each_tile(xp, rows.count, [heights[0], heights[-1]]):
                    panel.multiply(store, rows.start + top, height)
                first.value += width * lanes


def prepare(plan: MatmulPlan, pairing: Pairing, threads: int) -> Write:
    """A right operand that is transposed is copied, so it should be small."""
    operands, target = Operands.of(plan), current_target()
    lanes, widest = target.lanes(operands.lane), target.register_tile[1]
    whole, rest = divmod(ceil_div(plan.n, lanes), widest)
    variant = SmallVariant(
        widths=(widest,) * bool(whole) + (rest,) * bool(rest),
        narrow=plan.n < lanes,
        prefetches=plan.n > LONG_ROW and plan.m < MANY_ROWS,
        long=not plan.is_exact and plan.depth > MAX_FLOAT_TERMS,
    )
    work = cut(plan, pairing, threads, max(1, TASK_PRODUCTS // (plan.depth * plan.m)))
    evicts = plan.depth > CROWDED_DEPTH and is_crowded(plan.n * operands.right.itemsize)
    copies = plan.m >= MANY_ROWS and (evicts or target.vector_bytes < CACHE_LINE)
    return InPlace(
        plan,
        lambda spec: multiply_tiles(spec, operands, variant),
        SmallParams(
            matrix_params(plan, pairing), copies, chunk_words(operands.arithmetic, plan.depth)
        ),
        work,
        threads,
        scratch=copies * plan.depth * widest * target.vector_bytes,
        transposes=(False, plan.transpose_right),
    ).write
