"""The loops of the blocked product, for all phases of a transposed convolution at once::

task: one block of cells, staged once, times one panel of output channels
  for each chunk of input channels      pack the panel, unless that was done ahead
    for each phase down
      for each phase across             the microkernel, whose sums interleave with the others'
      after the last chunk, write those rows through the epilogue
"""

from typing import Generic, NamedTuple

from megarray.arrays import INT32, INT64, UINT8, DType
from megarray.cpu.conv_transpose.geometry import OutAxis
from megarray.cpu.conv_transpose.packing import Chunk, PhasePackParams
from megarray.cpu.epilogue import FIRST_ARRAY, WEIGHT_ZEROS, EpilogueSpec, Store, left_zero_point
from megarray.cpu.gemm.blocks import BlockBuffers, Blocks, PatchParams
from megarray.cpu.gemm.microkernel import microkernel
from megarray.cpu.gemm.nest import NEVER
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.gemm.writing import WriteParams, Writer
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Span, program

IMAGES, WEIGHT, TABLE = range(FIRST_ARRAY, FIRST_ARRAY + 3)
GRID_AXES = 5  # These are images, rows and columns of cells, groups and panels.


class PhaseBuffers(NamedTuple, Generic[Int]):
    blocks: BlockBuffers[Int]
    sums: Int
    panel: Int


class PhaseParams(NamedTuple, Generic[Int]):
    left: PatchParams[Int]
    right: PhasePackParams[Int]
    rows: OutAxis[Int]
    cols: OutAxis[Int]
    out: WriteParams[Int]
    buffers: PhaseBuffers[Int]
    block_tasks: Int
    is_packed: Int
    left_shift: Int
    chunk_step: Int  # Each chunk's words lie so many bytes after those of the last.
    column_step: Int  # So do those of each column, in a depthwise layer.
    phase_bytes: Int  # The sums of each phase down lie so far after the last, or in their place.
    offsets: Int  # At this place the table has the offsets of a chunk's words, for each listed tap.
    last_offsets: Int


class PhaseNest:
    """The steps of one thread's tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: PhaseParams[Value], writer: Writer, total: DType
    ) -> None:
        self.xp, self.call, self.p, self.writer, self.total = xp, call, p, writer, total
        self.blocks = Blocks(xp, call, p.left, p.buffers.blocks)

    def run(self, task: Value) -> None:
        xp, call, p = self.xp, self.call, self.p
        *block, group, number = call.box(task, GRID_AXES)
        panel = Panel(xp, p.right.panels, group.start, group.start, number.start)
        left = self.blocks.open(task // p.block_tasks, call.array(IMAGES, UINT8), block)
        left += group.start * p.left.group_step + panel.first * p.column_step
        with xp.loop(0, p.right.chunks) as chunk:
            self.run_chunk(left + chunk * p.chunk_step, panel, chunk, block)

    def run_chunk(self, left: Pointer, panel: Panel, number: Value, block: list[Span]) -> None:
        xp, call, p, right = self.xp, self.call, self.p, self.p.right
        weight, table = call.array(WEIGHT, UINT8), call.array(TABLE, INT64)
        chunk, is_last = Chunk(xp, right, table, panel, number), number == right.chunks - 1
        packed = xp.variable(weight + (panel.place * right.chunks + number) * right.chunk_bytes)
        with xp.when(p.is_packed == 0):
            packed.value = call.buffer(p.buffers.panel)
            chunk.pack(packed.value, weight, call.array(WEIGHT_ZEROS, UINT8))
        offsets = table + xp.where(is_last, p.last_offsets, p.offsets)
        count = block[0].count * block[1].count * block[2].count
        zero = left_zero_point(xp, call) + p.left_shift if self.total == INT32 else xp.index(0)
        with xp.loop(0, p.rows.phases) as down:
            sums = call.buffer(p.buffers.sums) + down * p.phase_bytes
            with xp.loop(0, p.cols.phases) as across:
                phase = down * p.cols.phases + across
                first, taps = chunk.taps(phase)
                microkernel.call(
                    xp,
                    panel.microkernel,
                    sums=sums + across * panel.pitch,
                    adds=number,
                    left=left,
                    row_offsets=self.blocks.patch_offsets,
                    rows=count,
                    word_offsets=offsets + first * chunk.words,
                    words=taps * chunk.words,
                    panel=chunk.rows(packed.value, phase, first),
                    left_zero=zero,
                    ahead=chunk.rows(packed.value, phase, first + taps),
                    ahead_rows=xp.where(p.is_packed != 0, count, NEVER),
                )
            with xp.when(is_last):
                self.write(panel, sums, block, down)

    def write(self, panel: Panel, sums: Pointer, block: list[Span], down: Value) -> None:
        """Store the rows of one phase down. The last cells may stick out of the result."""
        xp, p, (images, rows, cols) = self.xp, self.p, block
        x, length = cols.start * p.cols.phases, cols.count * p.cols.phases
        with xp.loop(0, images.count) as image, xp.loop(0, rows.count) as row:
            y = (rows.start + row) * p.rows.phases + down
            with xp.when(y < p.rows.size):
                line = sums + (image * rows.count + row) * length * panel.pitch
                pixel = ((images.start + image) * p.rows.size + y) * p.cols.size + x
                count = xp.minimum(length, p.cols.size - x)
                self.writer.write(panel, line.view(self.total), pixel, count)


@program(PhaseParams[int], quick=True)
def phased_gemm(
    xp: Lanes, call: Call, p: PhaseParams[Value], spec: EpilogueSpec, total: DType, planar: bool
) -> None:
    nest = PhaseNest(xp, call, p, Writer(xp, p.out, Store(xp, call, spec), planar), total)
    with call.tasks() as task:
        nest.run(task)
