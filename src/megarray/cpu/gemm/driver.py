"""Preparing a blocked product: its blocks, its panels and its tasks."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.epilogue import ProductLaunch
from megarray.cpu.epilogue.launch import weight_zeros
from megarray.cpu.gemm.arithmetic import INT8, Arithmetic, shift
from megarray.cpu.gemm.fused import can_fuse, can_fuse_bytes, fused_panels
from megarray.cpu.gemm.microkernel import (
    MAX_MR,
    WHOLE_TILES,
    MicrokernelVariant,
    microkernel,
    remove_right_zeros,
)
from megarray.cpu.gemm.nest import Correction, FusedParams, GemmBuffers, GemmParams, gemm
from megarray.cpu.gemm.pairing import ONE_PAIR, Pairing
from megarray.cpu.gemm.panels import Matrices, Packer, cut_panels
from megarray.cpu.gemm.patches import Images, Patches, parts_for
from megarray.cpu.gemm.reaches import reach_table, with_whole_windows
from megarray.cpu.gemm.writing import TRANSPOSED_PIXELS, write_params
from megarray.cpu.runtime import MAX_SCRATCH_BYTES, Work, lay_out
from megarray.cpu.runtime.work import TASK_NANOSECONDS
from megarray.cpu.targets import current_target, current_tuning
from megarray.locks import setup_property
from megarray.plans.products import ProductPlan
from megarray.plans.qparams import QParams
from megarray.prepacked import Prepacked, derived
from megarray.sizes import ceil_div, even_part

TASKS_PER_THREAD = 6
MAX_PACKED_AHEAD = 24 << 20  # A plain right operand of more bytes is packed within the tasks.
ROWS_AHEAD = 12
LAUNCH_BYTES = 64 << 10  # Packing so many takes as long as starting a kernel for it.


def _correction(plan: ProductPlan, arithmetic: Arithmetic) -> tuple[Correction[int], Array]:
    """The routines that correct sums for the right operand's zero points, and a panel of ones."""
    offset = shift(plan.right.dtype, INT8) if arithmetic.keeps_zero_points else 0
    if not arithmetic.keeps_zero_points or plan.right.zero_point == -offset:
        return Correction(0, 0), None
    ones = np.ones((1 + arithmetic.max_kc, current_target().vector_bytes), INT8)
    ones[0] = 0
    sum_rows = microkernel.address(MicrokernelVariant(arithmetic, 1))
    return Correction(sum_rows, remove_right_zeros.address(plan.right.dtype)), ones


def _prefetching(
    plan: ProductPlan, images: Images, pairing: Pairing, passes: int
) -> tuple[int, int, int]:
    """The last three ``FusedParams``, where each pixel is in so many ``passes``."""
    rows, cols, far = images.rows, images.cols, current_tuning().caches.far
    image_bytes = images.channels * rows.size * cols.size * plan.left.dtype.itemsize
    is_all_read = rows.kernel >= rows.stride and cols.kernel >= cols.stride
    is_in_order = is_all_read and pairing == ONE_PAIR and not images.planar
    reads_far = is_in_order and images.batch * image_bytes > far
    pixel_bytes = image_bytes // (rows.outputs * cols.outputs) if reads_far else 0
    writes_far = math.prod(plan.out_shape) * plan.out_dtype.itemsize > far
    return pixel_bytes, ceil_div(pixel_bytes, passes), ROWS_AHEAD * writes_far


def as_stored(weight: Array, _: QParams) -> Array:
    """The arrangement of a weight whose own order is that of its matrices."""
    return contiguous(weight)


def _spread_out(
    arrange: Callable[[Array, QParams], Array],
    matrices: Matrices,
    spread: int,
    word: int,
    weight: Array,
    qparams: QParams,
) -> Array:
    """Transposed ``matrices``, with each ``spread`` words of a column's depth side by side."""
    runs = arrange(weight, qparams).reshape(matrices.stacked, matrices.columns, -1)
    if word > 1:
        return contiguous(runs.reshape(*runs.shape[:2], -1, spread, word).transpose(0, 2, 4, 1, 3))
    return np.ascontiguousarray(runs.view(f"V{spread * runs.itemsize}").mT)


class Gemm:
    """Patches of ``images`` times ``matrices``, which ``arrange`` makes of a weight's values.

    With a ``redone_block`` of (images, rows, columns), only flagged blocks of that size are made.
    A ``spread`` gives each column so many lanes; it must divide the words of an NHWC ``run``.
    A fused product skips the padding of those weights that are ``skippable``.
    """

    def __init__(
        self,
        plan: ProductPlan,
        arithmetic: Arithmetic,
        images: Images,
        matrices: Matrices,
        arrange: Callable[[Array, QParams], Array],
        threads: int,
        *,
        planar_out: bool = False,
        pairing: Pairing = ONE_PAIR,
        redone_block: tuple[int, int, int] | None = None,
        spread: int = 1,
        skippable: Callable[[Array], bool] | None = None,
    ) -> None:
        self._plan, self._arrange, self._threads = plan, arrange, threads
        is_fused = (can_fuse(plan) or can_fuse_bytes(plan, arithmetic)) and not planar_out
        channels = images.groups * matrices.columns
        self._program = lambda spec: gemm(None if is_fused else spec, arithmetic.total, planar_out)
        if spread > 1:
            self._arrange = partial(_spread_out, arrange, matrices, spread, arithmetic.word)
            depth, columns = matrices.depth // spread, matrices.columns * spread
            matrices = matrices._replace(depth=depth, columns=columns, transposed=False)
        fused = partial(fused_panels, plan, spread=spread, skips=skippable is not None)
        panel_params = (fused if is_fused else cut_panels)(arithmetic, matrices.columns)
        self._packer = packer = Packer(plan, arithmetic, matrices, panel_params, threads)
        right, out_pixels = packer.params, images.rows.outputs * images.cols.outputs
        pixels, panels = pairing.pairs * images.batch * out_pixels, right.panels.panels
        all_panels = images.groups * panels
        share = pixels * all_panels // (TASKS_PER_THREAD * threads) if threads > 1 else pixels
        parts = parts_for(pixels, all_panels, threads) if pairing.pairs == 1 else 1
        left = Patches(
            images, plan.left.dtype, arithmetic, share, redone_block, spread=spread, parts=parts
        )
        self._skippable, row_words = (
            skippable,
            right.words // images.rows.kernel if skippable else 0,
        )
        self._reaches = reach_table(images, left.block, row_words) if skippable else None
        correction, self._ones = _correction(plan, arithmetic)
        each_pixel = arithmetic.nanoseconds(right.panels.nr * (matrices.depth + 16))
        together = max(1, int(TASK_NANOSECONDS / (each_pixel * math.prod(left.block))))
        stack = even_part(images.groups, together // panels), even_part(panels, together)
        block_tasks = ceil_div(images.groups, stack[0]) * ceil_div(panels, stack[1])
        block_rows = math.prod(left.block) + MAX_MR
        sizes = GemmBuffers(
            blocks=left.buffer_sizes(right.words, block_rows),
            sums=block_rows * right.panels.pitch,
            row_sums=block_rows * current_target().vector_bytes * (self._ones is not None),
            panel=right.chunk_bytes,
        )
        buffers, self.scratch = lay_out(sizes)
        self.params = GemmParams(
            pairing=pairing,
            left=left.params,
            right=right,
            correction=correction,
            out=write_params(arithmetic.total, channels, out_pixels, planar_out),
            buffers=buffers,
            block_tasks=block_tasks,
            strip=TRANSPOSED_PIXELS if planar_out else WHOLE_TILES,
            is_packed=0,
            left_shift=arithmetic.left_shift(plan.left.dtype),
            fused=FusedParams(
                spread.bit_length() - 1,
                row_words,
                *_prefetching(plan, images, pairing, all_panels * right.chunks),
            ),
        )
        grid = (pairing.outer.size, pairing.inner.size, *left.grid, images.groups, panels)
        work = Work.in_boxes(grid, (1, 1, *left.block, *stack), pixels * all_panels * each_pixel)
        self.work = work.where_flagged(block_tasks) if redone_block else work
        repacks = work.tasks // block_tasks * images.groups // matrices.stacked
        repays = (repacks - 2) * packer.nbytes > LAUNCH_BYTES
        self._packs_ahead = repays and packer.nbytes <= MAX_PACKED_AHEAD
        self._key = packer.key + repr((images.run(), images.planar, spread))

    @property
    def fits(self) -> bool:
        return self.scratch <= MAX_SCRATCH_BYTES

    def _bound(self, is_packed: bool) -> ProductLaunch[GemmParams[int]]:
        params = self.params._replace(is_packed=is_packed)
        return ProductLaunch(
            self._plan, self._program, params, self.work, self._threads, self.scratch
        )

    @setup_property
    def _on_packed(self) -> ProductLaunch[GemmParams[int]]:
        return self._bound(is_packed=True)

    @setup_property
    def _on_plain(self) -> ProductLaunch[GemmParams[int]]:
        return self._bound(is_packed=False)

    def _pack(self, values: Array, qparams: QParams) -> Array:
        return self._packer.pack(self._arrange(values, qparams), weight_zeros(self._plan, qparams))

    def write(
        self,
        out: Array,
        qparams: QParams,
        left: Array,
        weight: Array,
        bias: Array = None,
        residual: Array = None,
        flags: Array = None,
    ) -> int:
        if self._packs_ahead or type(weight) is Prepacked:
            launch, right = self._on_packed, derived(weight, self._key, self._pack, qparams)
        else:
            launch, right = self._on_plain, self._arrange(weight, qparams)
        reaches = self._reaches
        if self._skippable and not self._skippable(weight):
            reaches = with_whole_windows(
                reaches, self.params.right.words, self.params.fused.row_words
            )
        arrays = contiguous(left), right, self._ones, reaches, flags
        return launch.run(out, qparams, bias, residual, *arrays)
