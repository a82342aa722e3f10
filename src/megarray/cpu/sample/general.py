"""The kernels for any coordinates. They work on blocks that are a register's lanes wide."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial

from megarray.cpu.common.phases import UNIT
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.bands import BandedTile, PatchGather
from megarray.cpu.sample.direct import CopyGather, LinearGather
from megarray.cpu.sample.gather.blend import interpolated
from megarray.cpu.sample.gather.fetch import Fetcher
from megarray.cpu.sample.gather.linear import LinearLocator
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Access, Record, Records
from megarray.cpu.sample.gather.runs import LinearReader
from megarray.cpu.sample.gather.window import window_sizes
from megarray.cpu.sample.patches import LANES
from megarray.cpu.sample.pixels import Image
from megarray.cpu.sample.store import Store
from megarray.cpu.sample.tile import OutputTile, SampleParams, SampleVariant
from megarray.cpu.sample.windowed import WindowGather


@contextmanager
def each_block(tile: OutputTile) -> Iterator[Records]:
    xp, rows = tile.xp, preload(tile.p.records)
    with xp.loop(tile.top, tile.bottom, rows) as y, xp.loop(tile.left, tile.right, tile.lanes) as x:
        yield tile.records(x, y, xp.minimum(rows, tile.bottom - y))


def gatherer(
    records: Records, access: Value, image: Image, origin: Pointer
) -> Callable[[Record], Sequence[Value]]:
    """A function that gives each channel's blend for any of some records that are located."""
    xp, variant = records.xp, records.variant
    if variant.fused:
        return partial(LinearReader(xp, variant, image, origin).read, access)
    Fetcher(xp, variant, image, origin).fetch(records, access)
    return partial(interpolated, xp, variant)


def _read(tile: OutputTile, records: Records, access: Value, origin: Pointer, store: Store) -> None:
    """Make one pass over records that are located."""
    variant, image = records.variant, tile.pixels.image
    if variant.copies:
        fetcher = Fetcher(tile.xp, variant, image, origin)
        return fetcher.copy(records, access, store, variant.has_background)
    gathered = gatherer(records, access, image, origin)
    tile.finish(records, store, gathered, access != Access.INTERIOR, Record.border_share)


def _patch_gathers(xp: Lanes, variant: SampleVariant) -> list[Callable[[BandedTile], PatchGather]]:
    """The ways to write patches that beat records, the quickest first."""
    gather, store = variant.gather, variant.store
    if gather.lanes != LANES:
        return []
    kinds: list[Callable[[BandedTile], PatchGather]]
    kinds = [partial(WindowGather, size=size) for size in window_sizes(xp.target, gather)]
    if gather.copies and gather.pixel_bytes <= UNIT and store.is_flat and not store.narrow:
        kinds.append(CopyGather)
    return [*kinds, LinearGather] if gather.fused else kinds


@program(SampleParams[int], quick=True)
def general(xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant) -> None:
    with call.tasks() as task, (tile := OutputTile(xp, call, p, variant, task)).fast_path():
        image, has_background = tile.pixels.image, variant.gather.has_background
        locator = (LinearLocator if variant.gather.fused else Locator)(xp, variant.gather, image)
        x, y = (xp.index(xp.round(move)) for move in tile.drift(tile.step, 0))
        to_next_tile = x * image.pixel_stride + y * image.row_stride
        blocks = each_block(tile)
        if kinds := _patch_gathers(xp, variant):
            bands = BandedTile(tile, locator, to_next_tile)
            blocks = bands.each_block_left([kind(bands) for kind in kinds])
        with blocks as block:
            access = locator.locate(block, *tile.coordinates.walk(block.x, block.y, block.stop))
            with tile.each_pass() as (origin, store):
                tile.prefetch_output(block._replace(x=block.x + tile.step), store)
                if has_background:
                    with xp.when(access == Access.BLANK):
                        write = store.border_writer()
                        with block.each() as record:
                            write(store.place(record.pixel))
                with xp.when(access != Access.BLANK) if has_background else nullcontext():
                    tile.prefetch_source(block, origin + to_next_tile)
                    _read(tile, block, access, origin, store)


@program(SampleParams[int], quick=True)
def careful(xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant) -> None:
    """Redo the tiles that met a huge or non-finite coordinate, or a non-finite pixel."""
    with call.tasks() as task, xp.when(call.is_wanted(task)):
        tile = OutputTile(xp, call, p, variant, task)
        locator = Locator(xp, variant.gather, tile.pixels.image)
        with each_block(tile) as block:
            access = locator.locate(block, partial(tile.coordinates.far, tile.pixels.image))
            with tile.each_pass() as (origin, store):
                _read(tile, block, access, origin, store)
