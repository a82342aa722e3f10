"""Filters as Winograd's products read them: (panel, chunk of channels, point, channel, output)."""

from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, UINT8, Array
from megarray.cpu.common.buffers import aligned_empty, odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.winograd.transforms import transform_filters
from megarray.cpu.gemm.arithmetic import SINGLES
from megarray.cpu.gemm.packing import transpose, transposer
from megarray.cpu.gemm.panels import Panel, PanelParams, cut_panels
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Launch, Work, lay_out, program
from megarray.cpu.targets import current_target
from megarray.locks import setup_property
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part

ARITHMETIC, SIZE = SINGLES[FLOAT32], FLOAT32.itemsize
MAX_KC = 64  # The guard's factors are measured for sums of so many channels.
WRITTEN_PER_NANOSECOND = 20  # These are bytes.


class TransformParams(NamedTuple, Generic[Int]):
    """The input channels are cut into ``chunks`` of ``kc``."""

    panels: PanelParams[Int]
    channels: Int
    kc: Int
    chunks: Int
    point_bytes: Int
    chunk_bytes: Int
    piece_taps: Int  # So many taps of a filter lie together: all 9 in NCHW, and 1 in NHWC.
    flip: Int
    itemsize: Int
    transpose: Int
    transform: Int


def transform_chunk(
    xp: Lanes,
    p: TransformParams[Value],
    out: Pointer,
    filters: Pointer,
    taps: Pointer,
    panel: Panel,
    chunk: Value,
) -> None:
    """Pack a panel's filters for one chunk of channels in ``taps``, and transform them."""
    first = chunk * p.kc
    channels = xp.minimum(p.kc, p.channels - first)
    length, filter_bytes = channels * p.piece_taps, 9 * p.itemsize * p.channels
    start = filters + (panel.first * filter_bytes + first * p.piece_taps * p.itemsize)
    with xp.loop(0, 9, p.piece_taps) as tap:
        target, source = taps + tap * channels * panel.pitch, start + tap * p.channels * p.itemsize
        transpose(xp, p.transpose, target, panel.pitch, source, filter_bytes, panel.columns, length)
    tap_stride = xp.where(p.piece_taps == 1, channels, 1) * panel.pitch
    transform_filters.call(
        xp,
        p.transform,
        out=out,
        point_stride=p.point_bytes,
        taps=taps + p.flip * 8 * tap_stride,
        tap_stride=(1 - 2 * p.flip) * tap_stride,
        channel_stride=p.piece_taps * panel.pitch,
        channels=channels,
        pitch=panel.pitch,
    )


@program(TransformParams[int], quick=True)
def transform_all(xp: Lanes, call: Call, p: TransformParams[Value]) -> None:
    (packed, filters), zero = (call.array(i, UINT8) for i in (0, 1)), xp.index(0)
    with call.tasks() as task:
        out, panel = (
            packed + task * p.chunk_bytes,
            Panel(xp, p.panels, zero, zero, task // p.chunks),
        )
        transform_chunk(xp, p, out, filters, call.scratch(UINT8), panel, task % p.chunks)


class Filters:
    """What is derived from a layer's weight."""

    def __init__(self, plan: ConvPlan, tile: int, threads: int) -> None:
        panels, lanes = cut_panels(ARITHMETIC, plan.out_channels), current_target().lanes(FLOAT32)
        kc, self._threads = even_part(plan.in_channels, MAX_KC), threads
        point_bytes = odd_lines(kc * panels.pitch)
        self.params = p = TransformParams(
            panels=panels,
            channels=plan.in_channels,
            kc=kc,
            chunks=ceil_div(plan.in_channels, kc),
            point_bytes=point_bytes,
            chunk_bytes=(tile + 2) ** 2 * point_bytes,
            piece_taps=9 if plan.format == "NCHW" else 1,
            flip=plan.flip,
            itemsize=plan.right.dtype.itemsize,
            transpose=transposer(plan.right.dtype),
            transform=transform_filters.address(tile),
        )
        self.tap_bytes = (9 * kc + lanes) * panels.pitch  # A transposition writes whole squares.
        self.nbytes = panels.panels * p.chunks * p.chunk_bytes

    @setup_property
    def _transform(self) -> Launch:
        p = self.params
        work = Work(p.panels.panels * p.chunks, self.nbytes / WRITTEN_PER_NANOSECOND)
        return transform_all().bind(p, work, self._threads, lay_out(self.tap_bytes)[1])

    def transformed(self, values: Array) -> Array:
        packed = aligned_empty((self.nbytes,), UINT8)
        self._transform.run(packed, contiguous(values))
        return packed
