"""The loops of the blocked product, in the names that BLIS gave them::

task: one block of MC pixels, times one panel of NR output channels, or a few short ones
  for each chunk of KC words of depth      pack the panel, unless that was done ahead
    for each strip of the block's pixels
      for each MR pixels of the strip      the microkernel: MR x NR sums in registers
      after the last chunk, write the strip through the epilogue

Floats and some short sums of bytes in NHWC have no strips: a fused microkernel writes each tile.
"""

from typing import Generic, NamedTuple

from megarray.arrays import INT32, UINT8, DType
from megarray.cpu.epilogue import FIRST_ARRAY, WEIGHT_ZEROS, EpilogueSpec, Store, left_zero_point
from megarray.cpu.gemm.blocks import BlockBuffers, Blocks, PatchParams
from megarray.cpu.gemm.fused import fused_microkernel
from megarray.cpu.gemm.microkernel import microkernel, remove_right_zeros
from megarray.cpu.gemm.pairing import BatchLoops, paired
from megarray.cpu.gemm.panels import PackParams, Panel, pack_chunk
from megarray.cpu.gemm.reaches import ENTRY
from megarray.cpu.gemm.writing import WriteParams, Writer
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call, program

LEFT, RIGHT, ONES, REACHES = range(FIRST_ARRAY, FIRST_ARRAY + 4)
GRID_AXES = 7  # These are two batch loops, images, rows, columns, groups and panels.
NEVER = 1 << 40  # Spread over so many rows, a prefetch does not move.


class GemmBuffers(NamedTuple, Generic[Int]):
    blocks: BlockBuffers[Int]
    sums: Int
    row_sums: Int
    panel: Int


class Correction(NamedTuple, Generic[Int]):
    """The routines that take the right operand's zero points out of sums of bytes, or 0."""

    sum_rows: Int
    remove_zeros: Int


class FusedParams(NamedTuple, Generic[Int]):
    """What only the fused microkernels need. Each feature is off at 0."""

    spread_bits: Int
    row_words: Int  # A row of the filter has so many words, where padding is skipped.
    pixel_bytes: Int  # The images have so many for each output pixel.
    row_share: Int  # Each chunk of each panel prefetches so many of those, for the next block.
    rows_ahead: Int  # The result is prefetched so far ahead.


class GemmParams(NamedTuple, Generic[Int]):
    pairing: BatchLoops[Int]
    left: PatchParams[Int]
    right: PackParams[Int]
    correction: Correction[Int]
    out: WriteParams[Int]
    buffers: GemmBuffers[Int]
    block_tasks: Int
    strip: Int
    is_packed: Int
    left_shift: Int
    fused: FusedParams[Int]


class Nest:
    """The steps of one thread's tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: GemmParams[Value], writer: Writer | None, total: DType
    ) -> None:
        self.xp, self.call, self.p, self.writer, self.total = xp, call, p, writer, total
        self.blocks = Blocks(xp, call, p.left, p.buffers.blocks)
        self.summed_group = xp.variable(-1)

    def run(self, task: Value) -> None:
        xp, p = self.xp, self.p
        outer, inner, *block, groups, panels = self.call.box(task, GRID_AXES)
        left_matrix, right_matrix, pair = paired(p.pairing, outer.start, inner.start)
        images, rows, cols = block
        count, number = images.count * rows.count * cols.count, task // p.block_tasks
        source = self.call.array(LEFT, UINT8) + left_matrix * p.left.image_bytes
        patches, pixel = (
            self.blocks.open(number, source, block),
            self.blocks.first_pixel(block, pair),
        )
        with xp.loop(groups.start, groups.start + groups.count) as group:
            left = patches + group * p.left.group_step
            if self.total == INT32:
                key = number * p.right.groups + group
                with xp.when((p.correction.remove_zeros != 0) & (self.summed_group.value != key)):
                    self.sum_rows(left, count)
                self.summed_group.value = key
            with xp.loop(panels.start, panels.start + panels.count) as index:
                panel = Panel(xp, p.right.panels, right_matrix + group, group, index)
                with xp.loop(0, p.right.chunks) as chunk:
                    self.run_chunk(left, panel, chunk, pixel, count)

    def kept_zero(self) -> Value:
        """The zero point that the left operand has in words of bytes."""
        if self.total != INT32:
            return self.xp.index(0)
        return left_zero_point(self.xp, self.call) + self.p.left_shift

    def chunk_words(self, chunk: Value) -> tuple[Pointer, Value]:
        """The offsets of a chunk's words in a patch, and how many there are."""
        right, first = self.p.right, chunk * self.p.right.kc
        return self.blocks.word_offsets + first, self.xp.minimum(right.kc, right.words - first)

    def sum_rows(self, left: Pointer, count: Value) -> None:
        """Sum each patch, as a product with a panel of ones."""
        xp, p, ones = self.xp, self.p, self.call.array(ONES, UINT8)
        with xp.loop(0, p.right.chunks) as chunk:
            word_offsets, words = self.chunk_words(chunk)
            microkernel.call(
                xp,
                p.correction.sum_rows,
                sums=self.call.buffer(p.buffers.row_sums),
                adds=chunk,
                left=left,
                row_offsets=self.blocks.patch_offsets,
                rows=count,
                word_offsets=word_offsets,
                words=words,
                panel=ones,
                left_zero=xp.index(0),
                ahead=ones,
                ahead_rows=xp.index(NEVER),
            )

    def run_chunk(
        self, left: Pointer, panel: Panel, chunk: Value, pixel: Value, count: Value
    ) -> None:
        xp, call, p, right = self.xp, self.call, self.p, self.p.right
        source = call.array(RIGHT, UINT8)
        packed = xp.variable(source + (panel.place * right.chunks + chunk) * right.chunk_bytes)
        with xp.when(p.is_packed == 0):
            packed.value = call.buffer(p.buffers.panel)
            zeros = call.array(WEIGHT_ZEROS, UINT8)
            pack_chunk(xp, right, packed.value, source, zeros, panel, chunk, self.kept_zero())
        next_chunk = p.is_packed * right.chunk_bytes
        ahead_per_row, (word_offsets, words) = next_chunk // count, self.chunk_words(chunk)
        ahead_rows = xp.where(p.is_packed != 0, count, NEVER)
        if self.writer is None:
            self.run_fused(left, panel, chunk, pixel, count, packed.value, next_chunk, ahead_rows)
            return
        with xp.loop(0, count, p.strip) as first:
            rows = xp.minimum(p.strip, count - first)
            sums = call.buffer(p.buffers.sums) + xp.where(right.chunks > 1, first * panel.pitch, 0)
            microkernel.call(
                xp,
                panel.microkernel,
                sums=sums,
                adds=chunk,
                left=left,
                row_offsets=self.blocks.patch_offsets + first,
                rows=rows,
                word_offsets=word_offsets,
                words=words,
                panel=packed.value,
                left_zero=self.kept_zero(),
                ahead=packed.value + (next_chunk + first * ahead_per_row),
                ahead_rows=ahead_rows,
            )
            with xp.when(chunk == right.chunks - 1):
                if self.total == INT32:
                    self.remove_zeros(sums, panel, first, rows)
                self.writer.write(panel, sums.view(self.total), pixel + first, rows)

    def run_fused(
        self,
        left: Pointer,
        panel: Panel,
        chunk: Value,
        pixel: Value,
        count: Value,
        packed: Pointer,
        next_chunk: Value,
        ahead_rows: Value,
    ) -> None:
        xp, call, p, right, fused = self.xp, self.call, self.p, self.p.right, self.p.fused
        channel, reaches = panel.channel >> fused.spread_bits, xp.variable(left)
        with xp.when(fused.row_words != 0):
            reaches.value = (call.array(REACHES, INT32) + pixel * ENTRY).view(UINT8)
        ends, (word_offsets, words) = xp.index(chunk == right.chunks - 1), self.chunk_words(chunk)
        next_block = call.array(LEFT, UINT8) + (pixel + count) * fused.pixel_bytes
        fused_microkernel.call(
            xp,
            panel.microkernel,
            sums=call.buffer(p.buffers.sums),
            adds=chunk,
            ends=ends,
            left=left,
            row_offsets=self.blocks.patch_offsets,
            rows=count,
            word_offsets=word_offsets,
            first_word=chunk * right.kc,
            words=words,
            row_words=fused.row_words,
            reaches=reaches.value,
            panel=packed,
            left_zero=self.kept_zero(),
            ahead=packed + next_chunk,
            ahead_rows=ahead_rows,
            inputs_ahead=next_block
            + (panel.place * right.chunks + chunk) * count * fused.row_share,
            row_share=fused.row_share,
            rows_ahead=ends * fused.rows_ahead,
            arrays=call.arrays,
            at=pixel * p.out.channels + channel,
            step=p.out.channels,
            channel=channel,
            columns=panel.columns >> fused.spread_bits,
        )

    def remove_zeros(self, sums: Pointer, panel: Panel, first: Value, rows: Value) -> None:
        xp, p = self.xp, self.p
        with xp.when(p.correction.remove_zeros != 0):
            remove_right_zeros.call(
                xp,
                p.correction.remove_zeros,
                sums=sums,
                pitch=panel.pitch,
                rows=rows,
                row_sums=self.call.buffer(p.buffers.row_sums) + first * xp.target.vector_bytes,
                row_zero=self.kept_zero() * p.right.words * 4,
                zeros=self.call.array(WEIGHT_ZEROS, UINT8) + panel.channel * p.right.zero_step,
            )


@program(GemmParams[int], quick=True)
def gemm(
    xp: Lanes,
    call: Call,
    p: GemmParams[Value],
    spec: EpilogueSpec | None,
    total: DType,
    planar: bool,
) -> None:
    """Without a ``spec``, the microkernels are fused ones."""
    writer = spec and Writer(xp, p.out, Store(xp, call, spec), planar)
    nest = Nest(xp, call, p, writer, total)
    with call.tasks() as task, xp.when(call.is_wanted(task), likely=True):
        nest.run(task)
