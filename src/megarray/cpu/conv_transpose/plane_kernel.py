"""The traced side of ``planes``. Sizes count elements."""

from typing import Generic, NamedTuple

from megarray.arrays import INT64, DType
from megarray.cpu.common.sums import RunningSums, in_rows
from megarray.cpu.conv_transpose.geometry import OutAxis
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store, left_zero_point
from megarray.cpu.gemm.staging import stage
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload, shuffles
from megarray.cpu.runtime import Call, Span, program

# The table has where each phase's words start in it. Each word is two offsets: in the staged
# planes, and in the weight.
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
    output_step: Int
    pitch: Int  # The rows of staged planes, and of sums, are so far apart.
    plane: Int
    sum_plane: Int  # The sums have a plane for each (phase, output of a register tile).
    staged: Int
    stage: Int
    buffers: PlaneBuffers[Int]


class PlaneVariant(NamedTuple):
    dtype: DType
    phases: int  # There are so many across.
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

    def multiply(self, filters: list[Pointer], cells: Value) -> None:
        """Sum each phase of the first so many flat ``cells``, for each of the ``filters``."""
        xp, p, variant, lanes = self.xp, self.p, self.variant, self.lanes
        table, registers = self.call.array(TABLE, INT64), variant.registers
        phases, sum_plane = p.rows.phases * variant.phases, preload(p.sum_plane)
        with xp.loop(0, cells, registers * lanes) as first, xp.loop(0, phases) as phase:
            running = RunningSums(xp, [self.zero] * (len(filters) * registers), variant.long)
            start = table.load(phase)
            with running.loop(table.load(phase + 1) - start, xp.index(2)) as word:
                at, tap = (
                    self.staged + first + table.load(start + word),
                    table.load(start + word + 1),
                )
                pixels = [at.load(j * lanes, lanes) for j in range(registers)]
                for weights, row in zip(filters, in_rows(running.totals, registers), strict=True):
                    weight = xp.splat(weights.load(tap), lanes)
                    for total, x in zip(row, pixels, strict=True):
                        total.value = xp.fma(x, weight, total.value)
            for o, values in enumerate(in_rows(running.values(), registers)):
                out = self.sums + ((phase * len(filters) + o) * sum_plane + first)
                for j, value in enumerate(values):
                    out.store(j * lanes, value)

    def write(self, sums: Pointer, plane: Value, channel: Value, rows: Span, cols: Span) -> None:
        """Interleave the phases of one output channel. The last cells may stick out."""
        xp, p, phases, lanes = self.xp, self.p, self.variant.phases, self.lanes
        (height, downs), width, pitch = preload((p.rows, p.out_cols, p.pitch))
        step, channels = p.sum_plane * self.variant.outputs, self.store.channels(channel)
        length = xp.minimum(cols.count * phases, width - cols.start * phases)
        top, whole = rows.start * downs, length // (phases * lanes) * lanes
        count, ahead = xp.minimum(rows.count * downs, height - top), rows.count * downs * width
        with xp.loop(0, rows.count) as row:
            with xp.loop(0, xp.minimum(downs, count - row * downs)) as down:
                line = sums + (down * phases * step + row * pitch)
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
        with xp.loop(0, p.outputs, variant.outputs) as first:
            outputs = (xp.minimum(first + o, p.outputs - 1) for o in range(variant.outputs))
            cells = (rows.count - 1) * p.pitch + cols.count
            tiles.multiply([weights + o * p.output_step for o in outputs], cells)
            with xp.loop(first, xp.minimum(first + variant.outputs, p.outputs)) as o:
                sums = tiles.sums + (o - first) * p.sum_plane
                tiles.write(sums, number * p.outputs + o, group.start * p.outputs + o, rows, cols)
