"""A task takes a block of pixels, whose patches it packs, and one panel of output channels."""

from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, UINT8
from megarray.cpu.conv.fip.microkernel import STEP, TERMS, microkernel
from megarray.cpu.conv.fip.scaling import FilterParams, pack_panel, pack_patches
from megarray.cpu.epilogue import FIRST_ARRAY
from megarray.cpu.gemm.blocks import BlockBuffers, Blocks, PatchParams
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import REDO, Call, program

IMAGES, FILTERS = range(FIRST_ARRAY, FIRST_ARRAY + 2)


class RedoneParams(NamedTuple, Generic[Int]):
    """Each image of the result is redone in blocks of ``rows`` by ``cols``."""

    height: Int
    width: Int
    rows: Int
    cols: Int
    down: Int
    across: Int
    flags: Int  # After a flag for each block comes one for the whole layer.


class FipBuffers(NamedTuple, Generic[Int]):
    blocks: BlockBuffers[Int]
    patches: Int
    terms: Int
    sums: Int
    panel: Int


class FipParams(NamedTuple, Generic[Int]):
    """A patch is so many ``runs`` of neighbouring floats."""

    left: PatchParams[Int]
    runs: Int
    run: Int
    patch_bytes: Int
    pack_patches: Int
    filters: FilterParams[Int]
    chunk_steps: Int
    redone: RedoneParams[Int]
    buffers: FipBuffers[Int]
    is_packed: Int


@program(FilterParams[int], quick=True)
def pack_all(xp: Lanes, call: Call, p: FilterParams[Value]) -> None:
    (packed, filters), zero = (call.array(i, UINT8) for i in range(2)), xp.index(0)
    with call.tasks() as task:
        panel = Panel(xp, p.panels, zero, zero, task)
        with xp.when(pack_panel(xp, p, packed + task * p.panel_bytes, filters, panel)):
            call.report(REDO)


class Block:
    """The steps of a task, on ``count`` pixels from ``first``."""

    def __init__(
        self, xp: Lanes, call: Call, p: FipParams[Value], first: Value, count: Value
    ) -> None:
        self.xp, self.call, self.p, self.first, self.count = xp, call, p, first, count

    def pack(self, left: Pointer, blocks: Blocks) -> None:
        xp, p, terms = self.xp, self.p, self.call.buffer(self.p.buffers.terms)
        has_doubts = pack_patches.call(
            xp,
            p.pack_patches,
            out=self.call.buffer(p.buffers.patches),
            patch_bytes=p.patch_bytes,
            terms=terms,
            left=left,
            patch_offsets=blocks.patch_offsets,
            count=self.count,
            run_offsets=blocks.word_offsets,
            runs=p.runs,
            run=p.run,
        )
        with xp.when(has_doubts != 0, likely=False), xp.loop(0, self.count) as i:
            with xp.when(xp.isnan(terms.view(FLOAT32).load(TERMS * i + 1))):
                self._flag(self.first + i)

    def _flag(self, pixel: Value) -> None:
        p = self.p.redone
        row, x = pixel // p.width, pixel % p.width
        band = row // p.height * p.down + row % p.height // p.rows
        self.call.flag(band * p.across + x // p.cols)

    def multiply(self, panel: Panel, packed: Pointer) -> None:
        """Meanwhile each step prefetches a share of the next block's inputs."""
        xp, call, p, steps = self.xp, self.call, self.p, self.p.filters.steps
        outputs, step_bytes = p.filters.panels.columns, STEP * panel.pitch
        each_pixel = p.left.image_bytes // p.left.out_pixels
        next_inputs = call.array(IMAGES, UINT8) + (self.first + self.count) * each_pixel
        share = self.count * each_pixel // (steps * p.filters.panels.panels)
        with xp.loop(0, steps, p.chunk_steps) as first:
            count = xp.minimum(p.chunk_steps, steps - first)
            taps = packed + (TERMS * panel.pitch + first * step_bytes)
            microkernel.call(
                xp,
                panel.microkernel,
                sums=call.buffer(p.buffers.sums),
                adds=first,
                ends=xp.index(first + count == steps),
                patches=call.buffer(p.buffers.patches) + first * (STEP * FLOAT32.itemsize),
                patch_bytes=p.patch_bytes,
                patch_terms=call.buffer(p.buffers.terms),
                rows=self.count,
                steps=count,
                panel=taps,
                panel_terms=packed,
                ahead=taps + count * step_bytes,
                inputs_ahead=next_inputs + (panel.place * steps + first) * share,
                input_bytes=count * share,
                arrays=call.arrays,
                at=self.first * outputs + panel.channel,
                step=outputs,
                channel=panel.channel,
                columns=panel.columns,
            )


@program(FipParams[int], quick=True)
def convolve(xp: Lanes, call: Call, p: FipParams[Value]) -> None:
    blocks, zero = Blocks(xp, call, p.left, p.buffers.blocks), xp.index(0)
    packed_block, gave_up = xp.variable(-1), xp.variable(0)
    with call.tasks() as task, xp.when(gave_up.value == 0):
        *box, index = call.box(task, 4)
        images, rows, cols = box
        block = Block(xp, call, p, blocks.first_pixel(box), images.count * rows.count * cols.count)
        panel, number = Panel(xp, p.filters.panels, zero, zero, index.start), task - index.start
        filters = call.array(FILTERS, UINT8)
        packed = xp.variable(filters + panel.place * p.filters.panel_bytes)
        with xp.when(p.is_packed == 0):
            packed.value = call.buffer(p.buffers.panel)
            with xp.when(pack_panel(xp, p.filters, packed.value, filters, panel)):
                call.flag(p.redone.flags)
                gave_up.value = 1
        with xp.when(packed_block.value != number):
            block.pack(blocks.open(number, call.array(IMAGES, UINT8), box), blocks)
        packed_block.value = number
        block.multiply(panel, packed.value)
