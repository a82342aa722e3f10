"""The kernel for any matrix. Its blocks are a register's lanes wide and some rows high."""

from contextlib import nullcontext

from megarray.arrays import FLOAT64, INT64
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, traced_quickly
from megarray.cpu.warp.blend import interpolated
from megarray.cpu.warp.fetch import Fetcher
from megarray.cpu.warp.grid import Grid, walk_far
from megarray.cpu.warp.locate import Locator
from megarray.cpu.warp.records import UNREAD, Block, spare_bytes
from megarray.cpu.warp.store import Destination
from megarray.cpu.warp.tile import Tile
from megarray.cpu.warp.variant import Variant


def _to_next_tile(tile: Tile) -> Value:
    """About how many bytes on the next tile's source pixels are."""
    xp, width = tile.xp, tile.xp.astype(tile.tile_width, FLOAT64)
    x, y = (xp.astype(xp.round(width * tile.matrix[i]), INT64) for i in (0, 3))
    return x * tile.image.pixel_stride + y * tile.image.row_stride


def _read(
    tile: Tile, block: Block, reading: Value, channel: Value, source: Pointer, out: Destination
) -> None:
    """One pass over a block that is located, and not all background."""
    xp, variant = tile.xp, tile.variant
    fetcher = Fetcher(xp, variant, tile.image, source)
    if variant.copies:
        fill = tile.border_pixel(channel) if variant.has_background else None
        fetcher.copy(block, reading, out, fill)
        return
    fetcher.fetch(block, reading, tile.call.scratch(xp.uint8))
    tile.finish(
        *(block, reading, channel, out),
        lambda record: interpolated(xp, variant, record),
        lambda record: record.background.load(0, tile.lanes),
    )


def _warp(tile: Tile) -> None:
    xp, variant, lanes, rows = tile.xp, tile.variant, tile.lanes, tile.call.integer("rows")
    locator = Locator(xp, variant, tile.image)
    records = tile.call.scratch(xp.uint8) + spare_bytes(variant, lanes)
    if not variant.careful:
        grid = Grid(xp, variant, tile.matrix, tile.left, tile.top)
        to_next_tile = _to_next_tile(tile)
    with xp.loop(tile.top, tile.bottom, rows) as y, xp.loop(tile.left, tile.right, lanes) as left:
        x, height = tile.column(left), xp.minimum(rows, tile.bottom - y)
        block = Block(xp, variant, records, height)
        if variant.careful:
            reading = locator.locate(block, walk_far(xp, variant, tile.matrix, locator.sizes, x, y))
        else:
            reading = locator.locate(block, grid.walk(x, y), grid.bounds(x, y, height))
        with tile.each_pass() as (channel, source):
            out = tile.destination(x, y, channel)
            if not variant.careful:
                tile.prefetch_output(block, out, tile.tile_width)
            if variant.has_background:
                with xp.when(reading == UNREAD):
                    tile.fill(block, channel, out)
            with xp.when(reading != UNREAD) if variant.has_background else nullcontext():
                if not variant.careful:
                    tile.prefetch_source(block, source + to_next_tile)
                _read(tile, block, reading, channel, source, out)


@traced_quickly
def warp_slanted(xp: Lanes, call: Call, variant: Variant) -> None:
    with call.tasks() as task:
        Tile(xp, call, variant, task).run(_warp)
