"""Filters as Winograd's products read them: (panel, chunk of channels, point, channel, output)."""

from collections.abc import Callable
from functools import cache

from megarray.arrays import FLOAT32, Array
from megarray.cpu.common.buffers import aligned_empty, odd_lines
from megarray.cpu.common.contiguous import contiguous
from megarray.cpu.conv.winograd.transforms import transform_filters
from megarray.cpu.gemm.arithmetic import SINGLES, UINT8
from megarray.cpu.gemm.numbers import Numbers, buffer, lay_out
from megarray.cpu.gemm.packing import pack_columns, transpose
from megarray.cpu.gemm.panels import Panel, panel_numbers
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, Launch, traced_quickly
from megarray.cpu.targets import current_target
from megarray.plans.products import ConvPlan
from megarray.sizes import ceil_div, even_part

ARITHMETIC, SIZE = SINGLES[FLOAT32], FLOAT32.itemsize
CHUNK_CHANNELS = 64


def transform_chunk(
    xp: Lanes, call: Call, out: Pointer, filters: Pointer, panel: Panel, chunk: Value
) -> None:
    """Pack and transform the filters of one panel for a chunk of the input channels."""
    n, taps = Numbers(call), buffer(xp, call, "taps")
    first = chunk * n.chunk_channels
    channels = xp.minimum(n.chunk_channels, n.channels - first)
    # Each filter's taps for these channels are one piece in NCHW, and nine in NHWC.
    length, filter_bytes = channels * n.piece_taps, 9 * SIZE * n.channels
    start = filters + (panel.first * filter_bytes + first * n.piece_taps * SIZE)
    with xp.loop(0, 9, n.piece_taps) as tap:
        target, source = taps + tap * channels * panel.pitch, start + tap * n.channels * SIZE
        transpose(xp, n.transpose, target, panel.pitch, source, filter_bytes, panel.columns, length)
    tap_stride = xp.where(n.piece_taps == 1, channels, 1) * panel.pitch
    transform_filters(
        xp,
        n.transform_filters,
        out=out,
        point_stride=n.filter_point,
        taps=taps + n.flip * 8 * tap_stride,
        tap_stride=(1 - 2 * n.flip) * tap_stride,
        channel_stride=n.piece_taps * panel.pitch,
        channels=channels,
        pitch=panel.pitch,
    )


@traced_quickly
def transform_all(xp: Lanes, call: Call) -> None:
    n, (packed, filters), zero = Numbers(call), (call.array(i, UINT8) for i in (0, 1)), xp.index(0)
    with call.tasks() as task:
        panel = Panel(xp, n, zero, zero, task // n.chunks)
        transform_chunk(xp, call, packed + task * n.chunk_bytes, filters, panel, task % n.chunks)


def filter_numbers(plan: ConvPlan, tile: int) -> dict[str, int]:
    """What ``transform_chunk`` reads."""
    numbers = panel_numbers(ARITHMETIC, plan.out_channels)
    chunk = even_part(plan.in_channels, CHUNK_CHANNELS)
    chunks, points = ceil_div(plan.in_channels, chunk), (tile + 2) ** 2
    point = odd_lines(chunk * numbers["pitch"])
    square = current_target().vector_bytes // SIZE  # rows that a transposition may overrun
    return numbers | {
        "tap_bytes": (9 * chunk + square) * numbers["pitch"],
        "filter_bytes": numbers["panels"] * chunks * points * point,
        "channels": plan.in_channels,
        "chunk_channels": chunk,
        "chunks": chunks,
        "filter_point": point,
        "chunk_bytes": points * point,
        "piece_taps": 9 if plan.format == "NCHW" else 1,
        "flip": plan.flip,
        "transpose": pack_columns.address(ARITHMETIC, FLOAT32),
        "transform_filters": transform_filters.address(tile),
    }


def transformer(n: dict[str, int], threads: int) -> Callable[[Array], Array]:
    """A function that transforms all of a weight, by its ``filter_numbers``."""

    @cache
    def launch() -> Launch:
        tasks = n["panels"] * n["chunks"]
        memory = {"threads": threads, **lay_out(taps=n["tap_bytes"])}
        return transform_all().bind(tasks=tasks, nanoseconds=n["filter_bytes"] / 20, **n, **memory)

    def transformed(values: Array) -> Array:
        packed = aligned_empty((n["filter_bytes"],), UINT8)
        launch()(packed, contiguous(values))
        return packed

    return transformed
