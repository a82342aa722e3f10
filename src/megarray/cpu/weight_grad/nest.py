"""The blocked product with the parts of a patch's pixels and words exchanged::

task: one split of the pixels, times some words of a patch, times some panels of the gradient
  for each block of the split             stage it, as for the convolution itself
    for each panel                        pack the block's gradient
      for each strip of the words         the microkernel, whose depth is the block's pixels
        after the last block, write the strip, transposed so that each filter is one run
"""

from typing import Generic, NamedTuple

from megarray.arrays import UINT8, DType
from megarray.cpu.epilogue import FIRST_ARRAY, EpilogueSpec, Store
from megarray.cpu.gemm.blocks import BlockBuffers, Blocks, PatchParams
from megarray.cpu.gemm.microkernel import microkernel
from megarray.cpu.gemm.nest import NEVER
from megarray.cpu.gemm.packing import pack_rows
from megarray.cpu.gemm.panels import Panel, PanelParams
from megarray.cpu.gemm.writing import TRANSPOSED_PIXELS, WriteParams, Writer
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Span, program
from megarray.cpu.weight_grad.splits import Cut, part

IMAGES, GRADS = range(FIRST_ARRAY, FIRST_ARRAY + 2)


class GradBuffers(NamedTuple, Generic[Int]):
    blocks: BlockBuffers[Int]
    panel: Int
    sums: Int


class GradLayout(NamedTuple, Generic[Int]):
    """The gradient's strides in bytes, and the routine that packs it."""

    image: Int
    channel: Int
    pixel: Int
    stride: Int
    pack: Int


class GradParams(NamedTuple, Generic[Int]):
    left: PatchParams[Int]
    grads: GradLayout[Int]
    panels: PanelParams[Int]
    blocks: Cut[Int]
    words: Cut[Int]
    places: Cut[Int]  # These are the panels of all groups.
    out: WriteParams[Int]
    buffers: GradBuffers[Int]
    panel_sums: Int  # Each panel's sums lie so many bytes after the last's, or in their place.


class GradNest:
    """The steps of one thread's tasks."""

    def __init__(
        self, xp: Lanes, call: Call, p: GradParams[Value], writer: Writer, total: DType
    ) -> None:
        self.xp, self.call, self.p, self.writer, self.total = xp, call, p, writer, total
        self.blocks, self.packed = Blocks(xp, call, p.left, p.buffers.blocks), p.buffers.panel

    def run(self, task: Value) -> None:
        xp, call, p = self.xp, self.call, self.p
        split = task // p.words.parts // p.places.parts
        first_block, end_block = part(xp, p.blocks, split)
        first_place, end_place = part(xp, p.places, task // p.words.parts % p.places.parts)
        first_word, end_word = part(xp, p.words, task % p.words.parts)
        with xp.loop(first_block, end_block) as number:
            block = call.box(number, 3)
            left = self.blocks.open(number, call.array(IMAGES, UINT8), block)
            with xp.loop(first_place, end_place) as place:
                group = place // p.panels.panels
                panel = Panel(xp, p.panels, group, group, place % p.panels.panels)
                self.pack(panel, block)
                patches = left + group * p.left.group_step
                kept = call.buffer(p.buffers.sums) + (place - first_place) * p.panel_sums
                with xp.loop(first_word, end_word, TRANSPOSED_PIXELS) as word:
                    words = xp.minimum(TRANSPOSED_PIXELS, end_word - word)
                    sums = kept + xp.where(p.panel_sums != 0, (word - first_word) * panel.pitch, 0)
                    self.multiply(sums, number - first_block, patches, panel, block, word, words)
                    with xp.when(number == end_block - 1):
                        at = split * p.out.pixels + word
                        self.writer.write(panel, sums.view(self.total), at, words)

    def pack(self, panel: Panel, block: list[Span]) -> None:
        xp, p, (images, rows, cols) = self.xp, self.p, block
        pixel, pixels = rows.start * p.left.out_cols + cols.start, rows.count * cols.count
        first = panel.channel * p.grads.channel + pixel * p.grads.pixel
        with xp.loop(0, images.count) as i:
            source = self.call.array(GRADS, UINT8) + (first + (images.start + i) * p.grads.image)
            pack_rows.call(
                xp,
                p.grads.pack,
                panel=self.call.buffer(self.packed) + i * pixels * panel.pitch,
                pitch=panel.pitch,
                source=source,
                stride=p.grads.stride,
                columns=panel.columns,
                depth=pixels,
                zeros=source,  # Floats have none.
                sums_columns=xp.index(0),
            )

    def multiply(
        self,
        sums: Pointer,
        adds: Value,
        patches: Pointer,
        panel: Panel,
        block: list[Span],
        word: Value,
        words: Value,
    ) -> None:
        xp, packed = self.xp, self.call.buffer(self.packed)
        microkernel.call(
            xp,
            panel.microkernel,
            sums=sums,
            adds=adds,
            left=patches,
            row_offsets=self.blocks.word_offsets + word,
            rows=words,
            word_offsets=self.blocks.patch_offsets,
            words=block[0].count * block[1].count * block[2].count,
            panel=packed,
            left_zero=xp.index(0),
            ahead=packed,
            ahead_rows=xp.index(NEVER),
        )


@program(GradParams[int], quick=True)
def grad_gemm(
    xp: Lanes, call: Call, p: GradParams[Value], spec: EpilogueSpec, total: DType
) -> None:
    nest = GradNest(xp, call, p, Writer(xp, p.out, Store(xp, call, spec), planar=True), total)
    with call.tasks() as task:
        nest.run(task)
