"""The weight of a transposed convolution as panels, straight from the order it is stored in.

The input channels are cut into chunks. A packed chunk of a panel holds each phase in turn, as
(tap, word, column), after a row of column sums if the arithmetic keeps zero points.
"""

from typing import Generic, NamedTuple

from megarray.arrays import INT64, UINT8, DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.gemm.arithmetic import Arithmetic, converted
from megarray.cpu.gemm.packing import pack_rows, write_first_row, zero_points
from megarray.cpu.gemm.panels import Panel, PanelParams
from megarray.cpu.jit import Int, Lanes, Pointer, Value, shuffles
from megarray.cpu.jit.routines import Routine
from megarray.cpu.runtime import Call, program

MAX_SPLIT_TAPS = 16  # So many taps are picked apart in registers.
AHEAD_ROWS = 4


class PhasePackParams(NamedTuple, Generic[Int]):
    """The kernel's table has the ``starts`` of ``Geometry``, and then the lists named here."""

    panels: PanelParams[Int]
    inputs: Int  # A group has so many input channels.
    word: Int
    chunks: Int
    chunk_inputs: Int
    chunk_bytes: Int
    phases: Int
    sum_rows: Int  # Each phase has so many rows before its taps.
    input_bytes: Int
    tap_bytes: Int
    column_bytes: Int
    zero_step: Int
    taps: Int  # At this place the table has the ``taps`` of ``Geometry``.
    ranks: Int  # At this one it has each tap's place among those, or one past them if it has none.
    split_taps: Int  # Either this routine or the next is 0.
    pack_rows: Int
    sum_columns: Int


class SplitVariant(NamedTuple):
    element: DType
    dtype: DType
    taps: int


@Routine
def split_taps(
    xp: Lanes,
    variant: SplitVariant,
    *,
    out: Pointer,
    pitch: Value,
    ranks: Pointer,
    source: Pointer,
    stride: Value,
    columns: Value,
    depth: Value,
    zeros: Pointer,
) -> None:
    """Pack (depth, column, tap) as (rank of the tap, depth, column). A word is one element."""
    element, dtype, taps = variant
    lanes = xp.lanes(element)
    with xp.loop(0, depth) as k, xp.loop(0, columns, lanes) as column:
        first, count = (source + k * stride).view(dtype) + column * taps, (columns - column) * taps
        for at in range(0, taps * lanes * dtype.itemsize, CACHE_LINE):
            first.skip(AHEAD_ROWS * stride + at).prefetch()
        vectors = [first.load(i * lanes, lanes, count=count - i * lanes) for i in range(taps)]
        zero = zero_points(xp, zeros, dtype, column, lanes)
        for tap, stored in enumerate(shuffles.deinterleave(vectors)):
            row = out + (ranks.view(INT64).load(tap) * depth + k) * pitch
            row.view(element).store(column, converted(xp, stored, element, zero))


@Routine
def sum_columns(
    xp: Lanes, arithmetic: Arithmetic, *, panel: Pointer, pitch: Value, words: Value
) -> None:
    write_first_row(xp, arithmetic, panel, pitch, words * arithmetic.word, xp.index(1))


class Chunk:
    """One chunk of the input channels, for one panel."""

    def __init__(
        self, xp: Lanes, p: PhasePackParams[Value], table: Pointer, panel: Panel, number: Value
    ) -> None:
        self._xp, self._p, self._table, self._panel = xp, p, table, panel
        self.first = number * p.chunk_inputs
        self.inputs = xp.minimum(p.chunk_inputs, p.inputs - self.first)
        self.words = (self.inputs + p.word - 1) // p.word

    def taps(self, phase: Value) -> tuple[Value, Value]:
        """The first of a phase's listed taps, and their number."""
        first = self._table.load(phase)
        return first, self._table.load(phase + 1) - first

    def rows(self, packed: Pointer, phase: Value, rank: Value) -> Pointer:
        """Where the microkernel would start, for a phase that starts with the tap at ``rank``."""
        return packed + (rank * self.words + phase * self._p.sum_rows) * self._panel.pitch

    def pack(self, out: Pointer, weight: Pointer, zeros: Pointer) -> None:
        xp, p, panel = self._xp, self._p, self._panel
        row = panel.matrix * p.inputs + self.first
        source = weight + (row * p.input_bytes + panel.first * p.column_bytes)
        zeros += panel.channel * p.zero_step
        with xp.branch(p.split_taps != 0) as (taps_last, columns_last):
            with taps_last:
                split_taps.call(
                    xp,
                    p.split_taps,
                    out=out,
                    pitch=panel.pitch,
                    ranks=self._table + p.ranks,
                    source=source,
                    stride=p.input_bytes,
                    columns=panel.columns,
                    depth=self.inputs,
                    zeros=zeros,
                )
            with columns_last, xp.loop(0, p.phases) as phase:
                self._pack_phase(out, source, zeros, phase)

    def _pack_phase(self, out: Pointer, source: Pointer, zeros: Pointer, phase: Value) -> None:
        xp, p, pitch, (first, count) = self._xp, self._p, self._panel.pitch, self.taps(phase)
        # The last tap goes first, as a row of sums is written over the end of the tap before.
        with xp.loop(0, count) as back:
            rank = first + count - 1 - back
            pack_rows.call(
                xp,
                p.pack_rows,
                panel=self.rows(out, phase, rank),
                pitch=pitch,
                source=source + self._table.load(p.taps + rank) * p.tap_bytes,
                stride=p.input_bytes,
                columns=self._panel.columns,
                depth=self.inputs,
                zeros=zeros,
                sums_columns=xp.index(0),
            )
        with xp.when(p.sum_rows != 0):
            rows = self.rows(out, phase, first)
            sum_columns.call(xp, p.sum_columns, panel=rows, pitch=pitch, words=count * self.words)


@program(PhasePackParams[int], quick=True)
def pack_all(xp: Lanes, call: Call, p: PhasePackParams[Value]) -> None:
    packed, weight, zeros = (call.array(i, UINT8) for i in range(3))
    with call.tasks() as task:
        place = task // p.chunks
        group = place // p.panels.panels
        panel = Panel(xp, p.panels, group, group, place % p.panels.panels)
        chunk = Chunk(xp, p, call.array(3, INT64), panel, task % p.chunks)
        chunk.pack(packed + task * p.chunk_bytes, weight, zeros)
