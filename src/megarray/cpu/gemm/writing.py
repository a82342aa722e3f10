"""From a block of sums, with a row for each pixel, to the result in either layout."""

from megarray.arrays import FLOAT32, FLOAT64, DType
from megarray.cpu.common import runs
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.epilogue import Store
from megarray.cpu.gemm.arithmetic import SINGLES
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.gemm.packing import pack_columns, transpose
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.jit import Lanes, Pointer, Value

TURNED_PIXELS = 240  # transposed at a time: whole tiles, and whole registers


def writing_numbers(total: DType, channels: int, pixels: int, planar: bool) -> dict[str, int]:
    """What ``write`` reads, for images of so many ``channels`` and ``pixels``."""
    bits = FLOAT32 if total.itemsize == 4 else FLOAT64
    turn = pack_columns.address(SINGLES[bits], bits) if planar else 0
    return {"out_channels": channels, "out_pixels": pixels, "turn": turn}


def write(
    xp: Lanes,
    n: Numbers,
    store: Store,
    planar: bool,
    panel: Panel,
    sums: Pointer,
    pixel: Value,
    count: Value,
) -> None:
    """Store ``count`` rows of a panel's sums, from ``pixel`` on, counting through all images."""
    (_write_planes if planar else _write_pixels)(xp, n, store, panel, sums, pixel, count)


def _write_pixels(
    xp: Lanes, n: Numbers, store: Store, panel: Panel, sums: Pointer, pixel: Value, count: Value
) -> None:
    lanes, step = xp.lanes(sums.dtype), n.out_channels
    next_rows = count * step  # their lines arrive while they are multiplied
    # Whole stores may spill onto rows yet to be written, unless they could report overflow.
    masks = xp.target.masks(1)
    spills = not masks and store.out.dtype.itemsize < 4

    def write_columns(column: Value, width: int, present: Value | None) -> None:
        channels = store.channels(panel.channel + column, width, present)
        at, row = xp.variable(pixel * step + panel.channel + column), xp.variable(sums + column)
        with xp.loop(0, count) as done:
            for line in range(0, width, CACHE_LINE // store.out.dtype.itemsize):
                store.prefetch(at.value + next_rows + line, level=2)
            room = present
            if present is not None and spills:
                room = xp.where(panel.columns == step, (count - done) * step - column, present)
            store(at.value, row.value.load(0, width), channels, room)
            at.value, row.value = at.value + step, row.value.skip(panel.pitch)

    # Two registers at a time hide each other's latency. The rest goes first, last column first.
    paired = (panel.columns + (lanes - 1) * masks) // (2 * lanes) * (2 * lanes)
    with xp.loop(0, panel.columns - paired, lanes) as back:
        column = (panel.columns - 1) // lanes * lanes - back
        write_columns(column, lanes, panel.columns - column)
    with xp.loop(0, paired, 2 * lanes) as column:
        write_columns(column, 2 * lanes, panel.columns - column if masks else None)


def _write_planes(
    xp: Lanes, n: Numbers, store: Store, panel: Panel, sums: Pointer, pixel: Value, count: Value
) -> None:
    lanes, pixels = xp.lanes(sums.dtype), n.out_pixels
    stride = TURNED_PIXELS
    turned, done = xp.stack(sums.dtype, lanes * stride), xp.variable(0)
    with xp.repeat(lambda: done.value < count):
        image = (pixel + done.value) // pixels
        inside = pixel + done.value - image * pixels
        length = xp.minimum(xp.minimum(count - done.value, pixels - inside), TURNED_PIXELS)
        with xp.loop(0, panel.columns, lanes) as column:
            source = sums.skip(done.value * panel.pitch) + column
            turned_stride = stride * sums.dtype.itemsize
            transpose(xp, n.turn, turned, turned_stride, source, panel.pitch, length, lanes)
            with xp.loop(0, xp.minimum(panel.columns - column, lanes)) as i:
                channel = panel.channel + column + i
                channels = store.channels(channel)
                first = (image * n.out_channels + channel) * pixels + inside
                for x, present in runs.vectors(xp, length, lanes):
                    store.prefetch(first + x + length, level=2)
                    store(first + x, turned.load(i * stride + x, lanes), channels, present)
        done.value += length
