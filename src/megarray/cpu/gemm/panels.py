"""The right operand as panels: how it is cut, and packing it, ahead of a product or within it."""

from collections.abc import Callable
from typing import Generic, NamedTuple

from megarray.arrays import UINT8, Array
from megarray.cpu.common.buffers import CACHE_LINE, aligned_empty
from megarray.cpu.gemm.arithmetic import Arithmetic
from megarray.cpu.gemm.microkernel import MicrokernelVariant, microkernel
from megarray.cpu.gemm.packing import PackVariant, pack_columns, pack_rows
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Launch, Work, program
from megarray.cpu.targets import current_target
from megarray.locks import setup_property
from megarray.plans.products import ProductPlan
from megarray.sizes import ceil_div, even_part

PACKED_BYTES_PER_NANOSECOND = 30

# This gives the address of a microkernel for a panel of so many registers and columns.
Kernels = Callable[[int, int], int]


class Matrices(NamedTuple):
    """So many ``stacked`` C-contiguous matrices. Each of ``groups`` has its own output channels."""

    stacked: int
    groups: int
    depth: int
    columns: int
    transposed: bool  # They are stored as (columns, depth).


class PanelParams(NamedTuple, Generic[Int]):
    """``columns`` as ``panels`` of ``nr`` columns. A pitch is the bytes of one row of a panel."""

    columns: Int
    panels: Int
    nr: Int
    pitch: Int
    last_pitch: Int
    microkernel: Int
    last_microkernel: Int


def panels_for(arithmetic: Arithmetic, columns: int, kernel: Kernels) -> PanelParams[int]:
    """Cut ``columns`` into panels of about equal width."""
    target = current_target()
    lanes, (_, widest) = target.lanes(arithmetic.lane), target.register_tile
    nr = even_part(columns, widest // arithmetic.limbs * lanes, lanes)
    widths = min(nr, columns), (columns - 1) % nr + 1
    usual, last = (ceil_div(n, lanes) * arithmetic.limbs for n in widths)
    return PanelParams(
        columns=columns,
        panels=ceil_div(columns, nr),
        nr=nr,
        pitch=usual * target.vector_bytes,
        last_pitch=last * target.vector_bytes,
        microkernel=kernel(usual, widths[0]),
        last_microkernel=kernel(last, widths[1]),
    )


def cut_panels(
    arithmetic: Arithmetic, columns: int, spacing: int = 1, depthwise: bool = False
) -> PanelParams[int]:
    """The panels of ``columns``, with microkernels that leave their sums in a buffer."""

    def kernel(registers: int, _: int) -> int:
        return microkernel.address(MicrokernelVariant(arithmetic, registers, spacing, depthwise))

    return panels_for(arithmetic, columns, kernel)


class Panel:
    """One panel of one matrix."""

    def __init__(
        self, xp: Lanes, p: PanelParams[Value], matrix: Value, group: Value, number: Value
    ) -> None:
        is_last = number == p.panels - 1
        self.matrix, self.first = matrix, number * p.nr
        self.channel = group * p.columns + self.first
        self.columns = xp.minimum(p.nr, p.columns - self.first)
        self.pitch = xp.where(is_last, p.last_pitch, p.pitch)
        self.microkernel = xp.where(is_last, p.last_microkernel, p.microkernel)
        self.place = matrix * p.panels + number  # This counts through all packed panels.


def chunk_words(arithmetic: Arithmetic, words: int) -> int:
    """The KC of a depth of so many ``words``."""
    return even_part(words, arithmetic.max_kc, current_target().lanes(arithmetic.lane))


class PackParams(NamedTuple, Generic[Int]):
    """The depth is cut into ``chunks`` of ``kc`` words."""

    panels: PanelParams[Int]
    groups: Int
    depth: Int
    words: Int
    chunks: Int
    kc: Int
    chunk_depth: Int
    chunk_bytes: Int
    matrix_bytes: Int
    column_bytes: Int
    depth_bytes: Int
    stride: Int
    pack: Int
    zero_step: Int


def pack_chunk(
    xp: Lanes,
    p: PackParams[Value],
    out: Pointer,
    source: Pointer,
    zeros: Pointer,
    panel: Panel,
    chunk: Value,
    sums_columns: Value,
) -> None:
    """Pack one chunk of a panel's depth."""
    first = chunk * p.chunk_depth
    start = panel.matrix * p.matrix_bytes + panel.first * p.column_bytes + first * p.depth_bytes
    pack_rows.call(
        xp,
        p.pack,
        panel=out,
        pitch=panel.pitch,
        source=source + start,
        stride=p.stride,
        columns=panel.columns,
        depth=xp.minimum(p.chunk_depth, p.depth - first),
        zeros=zeros + panel.channel * p.zero_step,
        sums_columns=sums_columns,
    )


@program(PackParams[int], quick=True)
def pack_all(xp: Lanes, call: Call, p: PackParams[Value]) -> None:
    packed, source, zeros = (call.array(i, UINT8) for i in range(3))
    with call.tasks() as task:
        place = task // p.chunks
        matrix = place // p.panels.panels
        panel = Panel(xp, p.panels, matrix, matrix % p.groups, place % p.panels.panels)
        out = packed + task * p.chunk_bytes
        pack_chunk(xp, p, out, source, zeros, panel, task % p.chunks, xp.index(1))


class Packer:
    """Packs ``matrices`` as (matrix, panel, chunk of depth, word, column)."""

    def __init__(
        self,
        plan: ProductPlan,
        arithmetic: Arithmetic,
        matrices: Matrices,
        panels: PanelParams[int],
        threads: int,
    ) -> None:
        count, groups, depth, columns, transposed = matrices
        dtype = plan.right.dtype
        words = ceil_div(depth, arithmetic.word)
        kc = chunk_words(arithmetic, words)
        pack = pack_columns if transposed else pack_rows
        self.params = p = PackParams(
            panels=panels,
            groups=groups,
            depth=depth,
            words=words,
            chunks=ceil_div(words, kc),
            kc=kc,
            chunk_depth=kc * arithmetic.word,
            chunk_bytes=(kc + arithmetic.keeps_zero_points) * panels.pitch,
            matrix_bytes=depth * columns * dtype.itemsize,
            column_bytes=(depth if transposed else 1) * dtype.itemsize,
            depth_bytes=(1 if transposed else columns) * dtype.itemsize,
            stride=(depth if transposed else columns) * dtype.itemsize,
            pack=pack.address(PackVariant(arithmetic, dtype)),
            zero_step=plan.right.channel_zero_points * dtype.itemsize,
        )
        self._tasks, self._threads = count * panels.panels * p.chunks, threads
        self.nbytes = self._tasks * p.chunk_bytes
        self.key = repr((arithmetic, matrices))

    @setup_property
    def _launch(self) -> Launch:
        work = Work(self._tasks, self.nbytes / PACKED_BYTES_PER_NANOSECOND)
        return pack_all().bind(self.params, work, self._threads)

    def pack(self, values: Array, zeros: Array) -> Array:
        """All panels of the C-contiguous ``values``."""
        packed = aligned_empty((self.nbytes + 4 * CACHE_LINE,), UINT8)
        self._launch.run(packed, values, zeros)
        return packed
