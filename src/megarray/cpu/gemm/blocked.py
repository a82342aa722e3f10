"""The loop nest. A task multiplies one block of pixels by one panel, a chunk of depth at a time."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np

from megarray.arrays import INT32, Array, DType
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, Store, finisher
from megarray.cpu.gemm.arithmetic import INT8, UINT8, Arithmetic, shift
from megarray.cpu.gemm.blocks import Blocks
from megarray.cpu.gemm.microkernel import TALLEST_TILE, WHOLE_TILES, multiply, remove_right_zeros
from megarray.cpu.gemm.numbers import Numbers, buffer, lay_out
from megarray.cpu.gemm.pairing import ONE_PAIR, Pairing, paired
from megarray.cpu.gemm.panels import Matrices, Packer, Panel, pack_chunk, zero_points
from megarray.cpu.gemm.patches import Images, Patches
from megarray.cpu.gemm.writing import TURNED_PIXELS, write, writing_numbers
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Program, traced_quickly
from megarray.cpu.runtime.boxes import box_parameters, spans
from megarray.cpu.runtime.launch import MAX_SCRATCH_BYTES
from megarray.cpu.targets import current_target
from megarray.plans.products import ProductPlan
from megarray.prepacked import Prepacked, derived

LEFT, RIGHT, ZEROS, ONES, SHIFTED_ZEROS = range(FIRST_ARRAY, FIRST_ARRAY + 5)
TASKS_PER_THREAD = 6
LARGEST_COPY = 24 << 20  # bytes of a plain right operand that are packed ahead
LAUNCH_BYTES = 64 << 10  # packing so many takes as long as starting a kernel for it
NEVER = 1 << 40  # so many rows that nothing is prefetched


class Nest:
    """The buffers of one thread, and the steps of a task."""

    def __init__(self, xp: Lanes, call: Call, ending: Ending, total: DType, planar: bool) -> None:
        self.xp, self.call, self.n = xp, call, Numbers(call)
        self.store, self.total, self.planar = Store(xp, call, ending), total, planar
        self.blocks, self.summed_group = Blocks(xp, call, LEFT), xp.variable(-1)

    def buffer(self, name: str) -> Pointer:
        return buffer(self.xp, self.call, name)

    def run(self, task: Value) -> None:
        xp, n = self.xp, self.n
        outer, inner, *block, group, number = spans(xp, self.call, task, 7)
        left_matrix, right_matrix, pair = paired(n, outer.start, inner.start)
        images, rows, cols = block
        count = images.count * rows.count * cols.count
        left = self.blocks.open(task // n.block_tasks, left_matrix, block)
        left += group.start * n.group_step
        if self.total == INT32:
            with xp.when((n.remove_zeros != 0) & (self.summed_group.value != task - number.start)):
                self.sum_rows(left, count)
            self.summed_group.value = task - number.start
        panel = Panel(xp, n, right_matrix + group.start, group.start, number.start)
        pixel = (pair + images.start) * n.out_pixels + rows.start * n.out_cols + cols.start
        with xp.loop(0, n.chunks) as chunk:
            self.run_chunk(left, panel, chunk, pixel, count)

    def multiply(
        self, address: Value, chunk: Value, first: Value | int, **arguments: Pointer | Value | int
    ) -> None:
        xp, n = self.xp, self.n
        word = chunk * n.chunk_words
        multiply(
            xp,
            address,
            adds=chunk,
            row_offsets=self.buffer("patches") + 8 * first,
            word_offsets=self.buffer("words") + 8 * word,
            words=xp.minimum(n.chunk_words, n.words - word),
            **arguments,
        )

    def sum_rows(self, left: Pointer, count: Value) -> None:
        """Sum each patch, as a product with a panel of ones."""
        ones, sums = self.call.array(ONES, UINT8), self.buffer("row_sums")
        with self.xp.loop(0, self.n.chunks) as chunk:
            arguments = {"sums": sums, "left": left, "panel": ones, "ahead": ones}
            self.multiply(self.n.sum_rows, chunk, 0, rows=count, ahead_rows=NEVER, **arguments)

    def run_chunk(
        self, left: Pointer, panel: Panel, chunk: Value, pixel: Value, count: Value
    ) -> None:
        xp, n, right = self.xp, self.n, self.call.array(RIGHT, UINT8)
        packed = xp.variable(right + (panel.place * n.chunks + chunk) * n.chunk_bytes)
        with xp.when(n.is_packed == 0):
            packed.value = self.buffer("panel")
            pack_chunk(xp, n, packed.value, right, self.call.array(ZEROS, UINT8), panel, chunk)
        ahead_per_row = n.is_packed * n.chunk_bytes // count
        with xp.loop(0, count, n.strip) as first:
            rows = xp.minimum(n.strip, count - first)
            sums = self.buffer("sums") + xp.where(n.chunks > 1, first * panel.pitch, 0)
            self.multiply(
                panel.multiply,
                chunk,
                first,
                sums=sums,
                left=left,
                rows=rows,
                panel=packed.value,
                ahead=packed.value + (n.is_packed * n.chunk_bytes + first * ahead_per_row),
                ahead_rows=xp.where(n.is_packed != 0, count, NEVER),
            )
            with xp.when(chunk == n.chunks - 1):
                if self.total == INT32:
                    self.remove_zeros(sums, panel, first, rows)
                typed = sums.view(self.total)
                write(xp, n, self.store, self.planar, panel, typed, pixel + first, rows)

    def remove_zeros(self, sums: Pointer, panel: Panel, first: Value, rows: Value) -> None:
        xp, n = self.xp, self.n
        with xp.when(n.remove_zeros != 0):
            remove_right_zeros(
                xp,
                n.remove_zeros,
                sums=sums,
                pitch=panel.pitch,
                rows=rows,
                row_sums=self.buffer("row_sums") + first * xp.target.vector_bytes,
                row_zero=n.left_zero * n.words * 4,
                zeros=self.call.array(SHIFTED_ZEROS, INT32) + panel.channel * n.zero_step,
            )


@traced_quickly
def blocked(xp: Lanes, call: Call, ending: Ending, total: DType, planar: bool) -> None:
    nest = Nest(xp, call, ending, total, planar)
    with call.tasks() as task:
        nest.run(task)


def _right_zeros(plan: ProductPlan, arithmetic: Arithmetic) -> tuple[dict[str, int], list[Array]]:
    """The parameters and arrays that correct sums for the right operand's zero points."""
    offset = shift(plan.right.dtype, INT8) if arithmetic.keeps_zero_points else 0
    if not arithmetic.keeps_zero_points or plan.right.zero_point == -offset:
        return {"remove_zeros": 0, "sum_rows": 0}, []
    ones = np.ones((1 + arithmetic.chunk_words, current_target().vector_bytes), INT8)
    ones[0] = 0
    numbers = {
        "remove_zeros": remove_right_zeros.address(),
        "sum_rows": multiply.address(arithmetic, 1),
    }
    return numbers, [ones, zero_points(plan.right, INT32, offset)]


def by_packing(
    plan: ProductPlan, program: Callable[[Ending], Program], numbers: dict[str, int]
) -> Callable[[bool], Callable[..., Array]]:
    """A ``finisher`` for a right operand that is packed, or one for a plain one, when asked for."""

    @cache
    def product(is_packed: bool) -> Callable[..., Array]:
        return finisher(
            plan, lambda ending, own: program(ending).bind(is_packed=is_packed, **numbers, **own)
        )

    return product


def prepare(
    plan: ProductPlan,
    arithmetic: Arithmetic,
    images: Images,
    matrices: Matrices,
    arrange: Callable[[Array], Array],
    threads: int,
    *,
    planar_out: bool = False,
    pairing: Pairing = ONE_PAIR,
) -> Callable[..., Array] | None:
    """A function of (images, weight, bias, residual), unless a block needs too much scratch.

    ``arrange`` turns the weight's values into ``matrices``.
    """
    packer = Packer(plan, arithmetic, matrices, threads)
    out_pixels = images.rows.outputs * images.cols.outputs
    pixels, panels = pairing.pairs * images.batch * out_pixels, packer.numbers["panels"]
    share = pixels * images.groups * panels // (TASKS_PER_THREAD * threads)
    left = Patches(images, plan.left, arithmetic, share if threads > 1 else pixels)
    corrections, tables = _right_zeros(plan, arithmetic)
    block_rows = math.prod(left.block) + TALLEST_TILE
    memory = lay_out(
        words=8 * packer.numbers["words"],
        patches=8 * block_rows,
        sums=block_rows * packer.numbers["pitch"],
        row_sums=block_rows * current_target().vector_bytes * bool(tables),
        panel=packer.numbers["chunk_bytes"],
        staged=left.nbytes,
    )
    if memory["scratch"] > MAX_SCRATCH_BYTES:
        return None
    channels = images.groups * matrices.columns
    padded_products = pixels * images.groups * panels * packer.numbers["panel_columns"]
    grid = (pairing.outer.turns, pairing.inner.turns, *left.grid, images.groups, panels)
    numbers = {
        **box_parameters(grid, (1, 1, *left.block, 1, 1)),
        **writing_numbers(arithmetic.total, channels, out_pixels, planar_out),
        **(packer.numbers | left.numbers | pairing.numbers | corrections | memory),
        "nanoseconds": arithmetic.nanoseconds(padded_products * (matrices.depth + 16)),
        "threads": threads,
        "block_tasks": images.groups * panels,
        "out_cols": images.cols.outputs,
        "strip": TURNED_PIXELS if planar_out else WHOLE_TILES,
    }

    product = by_packing(
        plan, lambda ending: blocked(ending, arithmetic.total, planar_out), numbers
    )
    repacks = numbers["tasks"] // (matrices.stacked * panels)
    packs_ahead = (repacks - 2) * packer.nbytes > LAUNCH_BYTES and packer.nbytes <= LARGEST_COPY
    key = packer.key + repr((images.run(), images.planar))

    def run(left: Array, weight: Array, bias: Array = None, residual: Array = None) -> Array:
        is_packed = packs_ahead or type(weight) is Prepacked
        right = derived(weight, key, lambda v: packer(arrange(v))) if is_packed else arrange(weight)
        return product(is_packed)(bias, residual, left, right, packer.zeros, *tables)

    return run
