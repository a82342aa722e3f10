"""From a block of sums, with a row for each pixel, to the result in either layout."""

from typing import Generic, NamedTuple

from megarray.arrays import DType
from megarray.cpu.common import runs
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.epilogue import Store
from megarray.cpu.gemm.packing import transpose, transposer
from megarray.cpu.gemm.panels import Panel
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload

TRANSPOSED_PIXELS = 240  # So many are moved at a time. They fill whole tiles and whole registers.


class WriteParams(NamedTuple, Generic[Int]):
    """The result's images have so many ``channels`` and ``pixels``."""

    channels: Int
    pixels: Int
    transpose: Int


def write_params(total: DType, channels: int, pixels: int, planar: bool) -> WriteParams[int]:
    return WriteParams(channels, pixels, transposer(total) if planar else 0)


class Writer:
    """Stores sums through an epilogue, in NCHW if it is ``planar`` and else in NHWC."""

    def __init__(self, xp: Lanes, p: WriteParams[Value], store: Store, planar: bool) -> None:
        self._xp, self._p, self._store, self._planar = xp, p, store, planar

    def write(self, panel: Panel, sums: Pointer, pixel: Value, count: Value) -> None:
        """Store ``count`` rows of a panel's sums, from ``pixel`` on, counted through all images."""
        (self._write_planes if self._planar else self._write_pixels)(panel, sums, pixel, count)

    def _write_pixels(self, panel: Panel, sums: Pointer, pixel: Value, count: Value) -> None:
        xp, store = self._xp, self._store
        lanes, step = xp.lanes(sums.dtype), preload(self._p.channels)
        next_rows = count * step  # Their lines arrive while they are multiplied.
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

    def _write_planes(self, panel: Panel, sums: Pointer, pixel: Value, count: Value) -> None:
        xp, p, store, stride = self._xp, self._p, self._store, TRANSPOSED_PIXELS
        lanes, pixels = xp.lanes(sums.dtype), preload(p.pixels)
        planes, done = xp.stack(sums.dtype, lanes * stride), xp.variable(0)
        plane_bytes = stride * sums.dtype.itemsize
        with xp.repeat(lambda: done.value < count):
            image = (pixel + done.value) // pixels
            inside = pixel + done.value - image * pixels
            length = xp.minimum(xp.minimum(count - done.value, pixels - inside), stride)
            with xp.loop(0, panel.columns, lanes) as column:
                source = sums.skip(done.value * panel.pitch) + column
                transpose(xp, p.transpose, planes, plane_bytes, source, panel.pitch, length, lanes)
                with xp.loop(0, xp.minimum(panel.columns - column, lanes)) as i:
                    channel = panel.channel + column + i
                    channels = store.channels(channel)
                    first = (image * p.channels + channel) * pixels + inside
                    for x, present in runs.vectors(xp, length, lanes):
                        store.prefetch(first + x + length, level=2)
                        store(first + x, planes.load(i * stride + x, lanes), channels, present)
            done.value += length
