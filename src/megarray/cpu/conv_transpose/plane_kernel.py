"""The traced side of ``planes``. Sizes count elements."""

import itertools
from collections import Counter
from typing import Generic, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.common.sums import RunningSums, in_rows
from megarray.cpu.conv_transpose.geometry import OutAxis
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store, left_zero_point
from megarray.cpu.gemm.staging import stage
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload, shuffles
from megarray.cpu.jit.lanes import Variable
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, Span, program

# The table has where the words of each phase down start in it. A word is one row of one input's
# filter, as two offsets: in the staged planes, and in the weight.
IMAGES, WEIGHT, TABLE = range(FIRST_ARRAY, FIRST_ARRAY + 3)


class InAxis(NamedTuple, Generic[Int]):
    """Cell q reads the input from ``q - before`` on, and ``halo`` more."""

    size: Int
    before: Int
    halo: Int


class PlaneBuffers(NamedTuple, Generic[Int]):
    staged: Int
    sums: Int


class PlaneParams(NamedTuple, Generic[Int]):
    in_rows: InAxis[Int]
    in_cols: InAxis[Int]
    rows: OutAxis[Int]
    out_cols: Int
    groups: Int
    inputs: Int  # A group has so many, as it has ``outputs``.
    outputs: Int
    image_bytes: Int  # This is the size of a group's stored planes.
    group_weights: Int
    pitch: Int  # The rows of staged planes, and of sums, are so far apart.
    plane: Int
    sum_plane: Int  # The sums have a plane for each (phase down, output of a tile, phase across).
    staged: Int
    stage: Int
    buffers: PlaneBuffers[Int]


class PlaneVariant(NamedTuple):
    dtype: DType
    phases: int  # There are so many across.
    columns: tuple[tuple[int, int, int], ...]  # Each is (column of the window, phase, tap).
    filter_size: int
    outputs: int  # So many output channels, times ``registers`` of cells, are summed at once.
    registers: int
    long: bool


class PlaneTiles:
    """The steps of one thread's tiles."""

    def __init__(
        self, xp: Lanes, call: Call, p: PlaneParams[Value], variant: PlaneVariant, store: Store
    ) -> None:
        self.xp, self.call, self.p, self.variant, self.store = xp, call, p, variant, store
        self.staged, self.sums = (call.buffer(x).view(variant.dtype) for x in p.buffers)
        self.lanes = xp.lanes(variant.dtype)
        self.zero = xp.constant(0, variant.dtype, self.lanes)
        with xp.loop(0, p.staged, self.lanes) as at:  # Stale subnormal numbers would be slow.
            self.staged.store(at, self.zero)

    def stage(self, number: Value, rows: Span, cols: Span) -> None:
        xp, p, size = self.xp, self.p, self.variant.dtype.itemsize
        stage.call(
            xp,
            p.stage,
            out=self.staged,
            out_row=p.pitch * size,
            out_plane=p.plane * size,
            image=self.call.array(IMAGES, xp.uint8) + number * p.image_bytes,
            planes=p.inputs,
            group_planes=p.inputs,
            height=p.in_rows.size,
            width=p.in_cols.size,
            top=rows.start - p.in_rows.before,
            step=xp.index(1),
            left=cols.start - p.in_cols.before,
            rows=rows.count + p.in_rows.halo,
            cols=cols.count + p.in_cols.halo,
            zero=left_zero_point(xp, self.call),
        )

    def multiply(self, filters: Pointer, cells: Value) -> None:
        """Sum all phases of the first so many flat ``cells``, for a tile of ``filters``."""
        xp, p, variant, lanes = self.xp, self.p, self.variant, self.lanes
        table, registers = self.call.array(TABLE, INT64), variant.registers
        planes, sum_plane = variant.outputs * variant.phases, preload(p.sum_plane)
        terms = max(Counter(phase for _, phase, _ in variant.columns).values(), default=1)
        with xp.loop(0, cells, registers * lanes) as first, xp.loop(0, p.rows.phases) as down:
            running = RunningSums(xp, [self.zero] * (planes * registers), variant.long, terms)
            words, start = table + table.load(down), self.staged + first
            with running.loop(table.load(down + 1) - table.load(down), xp.index(2)) as word:
                line, row = opaque(start + words.load(word)), opaque(filters + words.load(word + 1))
                self.add_row(in_rows(running.totals, registers), line, row)
            out = xp.variable(self.sums + (down * planes * sum_plane + first))
            for values in in_rows(running.values(), registers):
                for j, value in enumerate(values):
                    out.value.store(j * lanes, value)
                out.value = opaque(out.value + sum_plane)

    def add_row(self, totals: list[list[Variable]], line: Pointer, row: Pointer) -> None:
        """All phases across that read one column of the window share its loads."""
        xp, variant, lanes = self.xp, self.variant, self.lanes
        for x, taps in itertools.groupby(variant.columns, lambda column: column[0]):
            pixels = [opaque(line.load(x + j * lanes, lanes)) for j in range(variant.registers)]
            for (_, phase, tap), o in itertools.product(taps, range(variant.outputs)):
                weight = xp.splat(row.load(o * variant.filter_size + tap), lanes)
                for total, cells in zip(totals[o * variant.phases + phase], pixels, strict=True):
                    total.value = opaque(xp.fma(cells, weight, total.value))

    def write(self, sums: Pointer, plane: Value, channel: Value, rows: Span, cols: Span) -> None:
        """Interleave the phases of one output channel. The last cells may stick out."""
        xp, p, phases, lanes = self.xp, self.p, self.variant.phases, self.lanes
        (height, downs), width, pitch = preload((p.rows, p.out_cols, p.pitch))
        step, channels = preload(p.sum_plane), self.store.channels(channel)
        length = xp.minimum(cols.count * phases, width - cols.start * phases)
        top, whole = rows.start * downs, length // (phases * lanes) * lanes
        count, ahead = xp.minimum(rows.count * downs, height - top), rows.count * downs * width
        with xp.loop(0, rows.count) as row:
            with xp.loop(0, xp.minimum(downs, count - row * downs)) as down:
                line = sums + (down * self.variant.outputs * phases * step + row * pitch)
                first = (plane * height + top + row * downs + down) * width + cols.start * phases

                def store(cell: Value, masked: bool) -> None:
                    parts = [line.load(j * step + cell, lanes) for j in range(phases)]
                    for j, total in enumerate(shuffles.interleave(parts)):
                        x = cell * phases + j * lanes
                        self.store.prefetch(first + x + ahead, level=2)
                        self.store(first + x, total, channels, length - x if masked else None)

                with xp.loop(0, whole, lanes) as cell:
                    store(cell, masked=False)
                with xp.when(whole * phases < length):
                    store(whole, masked=True)


@program(PlaneParams[int])
def phased_planes(
    xp: Lanes, call: Call, p: PlaneParams[Value], variant: PlaneVariant, spec: EpilogueSpec
) -> None:
    tiles = PlaneTiles(xp, call, p, variant, Store(xp, call, spec))
    with call.boxes(4) as (image, group, rows, cols):
        number = image.start * p.groups + group.start
        tiles.stage(number, rows, cols)
        weights = call.array(WEIGHT, variant.dtype) + group.start * p.group_weights
        with xp.loop(0, p.outputs, variant.outputs) as done:
            first = xp.minimum(done, p.outputs - variant.outputs)  # The last tile may overlap.
            cells = (rows.count - 1) * p.pitch + cols.count
            tiles.multiply(weights + first * variant.filter_size, cells)
            with xp.loop(done, first + variant.outputs) as o:
                sums = tiles.sums + (o - first) * variant.phases * p.sum_plane
                tiles.write(sums, number * p.outputs + o, group.start * p.outputs + o, rows, cols)
