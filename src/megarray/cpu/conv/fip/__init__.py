"""float32 NHWC layers by Winograd's fast inner product (FIP), which trades multiplies for adds::

    x0 * w0 + x1 * w1 = (x0 + w1) * (x1 + w0) - x0 * x1 - w0 * w1

The last two terms are summed once for each patch and once for each filter. Where a core's adders
are apart from its multipliers, two products of every three are made so, and the third plainly.
That keeps both busy, and gives 1.5 times the rate of multiply-adds.

Round-off follows the larger of x and w, so each patch and each filter is first scaled by a power of
two to a norm near 1. Patches that cannot be scaled are redone as plain sums.
"""

import math

from megarray.arrays import FLOAT32, UINT8, Array
from megarray.cpu.common.buffers import aligned_empty, odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv import implicit_gemm
from megarray.cpu.conv.fip.kernel import FipBuffers, FipParams, RedoneParams, convolve, pack_all
from megarray.cpu.conv.fip.microkernel import STEP, TERMS, microkernel, tile_heights
from megarray.cpu.conv.fip.scaling import FilterParams, pack_filters, pack_patches
from megarray.cpu.epilogue import EpilogueSpec, ProductLaunch
from megarray.cpu.gemm.arithmetic import SINGLES
from megarray.cpu.gemm.blocks import Steps
from megarray.cpu.gemm.driver import LAUNCH_BYTES, MAX_PACKED_AHEAD, Gemm
from megarray.cpu.gemm.fused import Ending, can_fuse
from megarray.cpu.gemm.packing import transposer
from megarray.cpu.gemm.panels import PACKED_BYTES_PER_NANOSECOND, PanelParams, panels_for
from megarray.cpu.gemm.patches import Patches, cut_evenly, cut_pixels, parts_for
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Launch, Retry, Work, lay_out
from megarray.cpu.targets import current_target, current_tuning
from megarray.locks import setup_property
from megarray.plans.base import Write
from megarray.plans.products import ConvPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div, even_part, round_up

ARITHMETIC, SIZE = SINGLES[FLOAT32], FLOAT32.itemsize
# Round-off grows with a chunk's steps, with the chunks, and with each lane's share of a patch.
CHUNK_STEPS, MAX_LANE_DEPTH = 48, 288
REDONE_PIXELS = 48
SMALL_BLOCK, LARGE_BLOCK = 105, 140  # These are pixels.
FEWEST_PIXELS = 32  # Fewer only wait for the filters.
NARROW_PANEL = 1.7  # Its loads take the time of so many multiply-adds for each word.
LONGER_CALL = 30_000  # A call takes so many multiply-adds of a register more than a plain one.


def max_depth() -> int:
    return MAX_LANE_DEPTH * current_target().lanes(FLOAT32)


def supports(plan: ConvPlan) -> bool:
    dtypes = {plan.left.dtype, plan.right.dtype, plan.accumulator}
    is_dense = plan.format == "NHWC" and plan.groups == 1
    return dtypes == {FLOAT32} and is_dense and can_fuse(plan) and plan.depth <= max_depth()


def cost(plan: ConvPlan) -> float:
    """The time for one output pixel, as ``Costs`` counts, with packing and the longer call."""
    target = current_target()
    is_suited = current_tuning().has_spare_adders and target.registers >= 32
    if not (is_suited and supports(plan) and plan.out_pixels >= FEWEST_PIXELS):
        return math.inf
    widths = implicit_gemm.panel_widths(plan.out_channels)
    each_word = sum(max(0.75 * width, NARROW_PANEL) for width in widths)
    runs = plan.depth // implicit_gemm.images_of(plan).run()
    packing = 0.5 * plan.depth + 30 + 20 * runs
    return each_word * plan.depth + 5 * sum(widths) + packing + LONGER_CALL / plan.out_pixels


def preferred(plan: ConvPlan) -> bool:
    return cost(plan) < implicit_gemm.float_cost(plan)


def _block(
    grid: tuple[int, int, int], patch_bytes: int, panels: PanelParams[int], threads: int
) -> tuple[int, int, int]:
    """Patches that stay in the second-level cache. Threads that share a block each pack it."""
    pixels, target = math.prod(grid), current_target()
    most = min(max(3 * current_tuning().caches.l2 // 8 // patch_bytes, SMALL_BLOCK), LARGE_BLOCK)
    height = tile_heights(target, panels.pitch // target.vector_bytes)[0]
    return cut_evenly(grid, most, parts_for(pixels, panels.panels, threads), height)


class Fip:
    """A layer that this algorithm ``supports``."""

    def __init__(self, plan: ConvPlan, threads: int) -> None:
        self._plan, self._threads = plan, threads
        spec, lanes = EpilogueSpec.of(plan), current_target().lanes(FLOAT32)
        panels = panels_for(
            ARITHMETIC,
            plan.out_channels,
            lambda registers, width: microkernel.address(
                (registers, Ending(spec, width % lanes > 0))
            ),
        )
        images, steps = implicit_gemm.images_of(plan), ceil_div(plan.depth, STEP)
        height, width = images.rows.outputs, images.cols.outputs
        _, tall, wide = self._redone_block = cut_pixels((1, height, width), REDONE_PIXELS)
        down, across = ceil_div(height, tall), ceil_div(width, wide)
        redone = RedoneParams(height, width, tall, wide, down, across, plan.batch * down * across)
        if plan.is_pointwise:  # A block may then end anywhere in an image.
            images = images._replace(batch=1, cols=images.cols._replace(size=plan.out_pixels))
        patch_bytes = odd_lines((round_up(plan.depth, STEP * lanes) + 2 * lanes) * SIZE)
        grid = images.batch, images.rows.outputs, images.cols.outputs
        block = _block(grid, patch_bytes, panels, threads)
        left, runs = Patches(images, FLOAT32, ARITHMETIC, 0, block), plan.depth // images.run()
        pixels = math.prod(block) + 2 * lanes
        panel_bytes = (TERMS + round_up(STEP * steps, lanes)) * panels.pitch
        sizes = FipBuffers(
            blocks=left.buffer_sizes(runs, pixels),
            patches=pixels * patch_bytes,
            terms=pixels * TERMS * SIZE,
            sums=pixels * panels.pitch,
            panel=panel_bytes,
        )
        buffers, self.scratch = lay_out(sizes)
        filters = FilterParams(
            panels, plan.depth, steps, panel_bytes, transposer(FLOAT32), pack_filters.address(None)
        )
        rows, cols, _ = left.params.word_loops  # Only where each run starts is listed.
        self.params = FipParams(
            left=left.params._replace(word_loops=(rows, cols, Steps(1, 0))),
            runs=runs,
            run=images.run(),
            patch_bytes=patch_bytes,
            pack_patches=pack_patches.address(None),
            filters=filters,
            chunk_steps=even_part(steps, CHUNK_STEPS),
            redone=redone,
            buffers=buffers,
            is_packed=0,
        )
        nanoseconds = ARITHMETIC.nanoseconds(plan.out_pixels * plan.out_channels * plan.depth) / 1.3
        self.work = Work.in_boxes((*grid, panels.panels), (*block, 1), nanoseconds)
        self._nbytes = panels.panels * panel_bytes
        repays = (self.work.tasks // panels.panels - 2) * self._nbytes > LAUNCH_BYTES
        self._packs_ahead = repays and self._nbytes <= MAX_PACKED_AHEAD
        self._retry = Retry(self._fast, lambda: self._careful, self.params.redone.flags + 1)

    def _bound(self, is_packed: bool) -> ProductLaunch[FipParams[int]]:
        params = self.params._replace(is_packed=is_packed)
        return ProductLaunch(
            self._plan, lambda _: convolve(), params, self.work, self._threads, self.scratch
        )

    @setup_property
    def _on_packed(self) -> ProductLaunch[FipParams[int]]:
        return self._bound(is_packed=True)

    @setup_property
    def _on_plain(self) -> ProductLaunch[FipParams[int]]:
        return self._bound(is_packed=False)

    @setup_property
    def _packer(self) -> Launch:
        filters = self.params.filters
        work = Work(filters.panels.panels, self._nbytes / PACKED_BYTES_PER_NANOSECOND)
        return pack_all().bind(filters, work, self._threads)

    @setup_property
    def _plain_sums(self) -> Gemm:
        return implicit_gemm.product(self._plan, self._threads)

    @setup_property
    def _flagged_sums(self) -> Gemm:
        return implicit_gemm.product(self._plan, self._threads, self._redone_block)

    def _pack(self, values: Array) -> tuple[Array]:
        """The panels, or None if some filter needs plain sums."""
        packed = aligned_empty((self._nbytes,), UINT8)
        return (None if self._packer.run(packed, contiguous(values)) else packed,)

    def _fast(
        self,
        out: Array,
        qparams: QParams,
        images: Array,
        weight: Array,
        bias: Array,
        residual: Array,
        flags: Array,
    ) -> int:
        if not self._packs_ahead and type(weight) is not Prepacked:
            return self._on_plain.run(
                out, qparams, bias, residual, images, contiguous(weight), flags
            )
        (packed,) = derived(weight, "fip", self._pack)
        if packed is None:
            return self._plain_sums.write(out, qparams, images, weight, bias, residual)
        return self._on_packed.run(out, qparams, bias, residual, images, packed, flags)

    def _careful(self, *arrays: Array) -> int:
        """The last flag stands for the whole layer."""
        return (self._plain_sums if arrays[-1][-1] else self._flagged_sums).write(*arrays)

    def write(self, out: Array, qparams: QParams, images: Array, *rest: Array) -> None:
        self._retry.run(out, qparams, contiguous(images), *rest)


def prepare(plan: ConvPlan, threads: int) -> Write | None:
    layer = Fip(plan, threads)
    return layer.write if layer.scratch <= MAX_SCRATCH_BYTES else None
