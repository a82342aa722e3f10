"""The kernel. For each block it gathers one plane after another, and then converts them."""

from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

from megarray.cpu.common.phases import write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.runtime import Call, program
from megarray.cpu.sample.coordinates import MAX_ROWS, Bounds, Walk
from megarray.cpu.sample.gather.linear import LinearLocator
from megarray.cpu.sample.gather.locate import Locator
from megarray.cpu.sample.gather.records import Record, Records, load_vectors
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.general import each_block, gatherer
from megarray.cpu.sample.pixels import PixelVariant, PlainPixels
from megarray.cpu.sample.tile import COORDINATES, OutputTile, SampleParams, SampleVariant
from megarray.cpu.sample.yuv.positions import PlanePositions
from megarray.formulas.yuv import to_rgb
from megarray.plans.resampling import YUV


class PlaneVariant(NamedTuple):
    pixels: PixelVariant
    gather: GatherVariant


class YUVVariant(NamedTuple):
    coding: YUV
    luma: PlaneVariant
    chroma: PlaneVariant  # It has a bundle of two where u and v take turns in memory.


class YUVTile:
    """The tile's own variant has the picture's border, and its pixels are the luma."""

    def __init__(self, tile: OutputTile, variant: YUVVariant) -> None:
        xp, call = tile.xp, tile.call
        self.xp, self.tile, self.variant = xp, tile, variant
        self.positions = PlanePositions(tile, variant.coding)
        self._values = xp.stack(tile.variant.gather.compute_dtype, MAX_ROWS * 3 * tile.lanes)
        first = COORDINATES + tile.variant.coordinates.operands
        arrays = 2 + call.extent(first + 1, 0)  # A plane has indices, a table, and its sources.
        self._chroma_at = lambda plane: PlainPixels(
            xp, call, variant.chroma.pixels, first + plane * arrays, tile.number
        )
        self._drift = [xp.index(xp.round(move)) for move in tile.drift(tile.step, 0)]

    def _kept(self, record: Record) -> Pointer:
        """A register each of y, u and v."""
        return self._values + record.number * 3 * self.tile.lanes

    def _gather(
        self, block: Records, plane: Value | int, pixels: PlainPixels, walk: Walk, bounds: Bounds
    ) -> None:
        xp, image, origin, variant = (
            self.xp,
            pixels.image,
            pixels.origin(self.xp.index(0)),
            block.variant,
        )
        locator = (LinearLocator if variant.fused else Locator)(xp, variant, image)
        access, (x, y) = locator.locate(block, walk, bounds), self._drift
        if isinstance(plane, Value):
            x, y = x >> self.variant.coding.halved[1], y >> self.variant.coding.halved[0]
        self.tile.prefetch_source(block, origin + (x * image.pixel_stride + y * image.row_stride))
        gathered = gatherer(block, access, image, origin)
        with block.each() as record, xp.contracting():
            write_pieces(
                self._kept(record) + plane * variant.lanes, pixels.channels(gathered(record))
            )

    def write(self, block: Records, walk: Walk, bounds: Bounds) -> None:
        xp, tile, positions, (coding, luma, chroma) = (
            self.xp,
            self.tile,
            self.positions,
            self.variant,
        )
        meets_border = positions.meets_border(bounds)
        positions.locate(block, walk, meets_border)
        self._gather(
            block._replace(variant=luma.gather), 0, tile.pixels, positions.luma.walk(block), bounds
        )
        with xp.loop(1, 3, chroma.pixels.bundle) as plane:
            placed = positions.chroma.walk(block), positions.chroma_bounds(bounds)
            self._gather(
                block._replace(variant=chroma.gather), plane, self._chroma_at(plane), *placed
            )
        with tile.each_pass() as (_, store):
            tile.prefetch_output(block._replace(x=block.x + tile.step), store)
            with block.each() as record:
                with xp.contracting():
                    colours = to_rgb(xp, coding, *load_vectors(self._kept(record), 3))
                results = [*map(xp.variable, colours)]
                if tile.variant.gather.has_background:
                    with xp.when(meets_border):
                        mixed = store.over_border(colours, 1 - positions.share(record))
                        for result, value in zip(results, mixed, strict=True):
                            result.value = value
                store.write(record.pixel, [result.value for result in results])

    def write_near(self, block: Records) -> None:
        xp, tile = self.xp, self.tile
        walk, bounds = tile.coordinates.walk(block.x, block.y, block.stop)
        is_blank = self.positions.locator.is_background(bounds)
        if has_background := tile.variant.gather.has_background:
            with xp.when(is_blank), tile.each_pass() as (_, store):
                store.fill(block.x, block.y, block.x + 1, block.y + block.stop)
        with xp.when(~is_blank) if has_background else nullcontext():
            self.write(block, walk, bounds)


@program(SampleParams[int], quick=True)
def warp_yuv(
    xp: Lanes, call: Call, p: SampleParams[Value], variant: SampleVariant, planes: YUVVariant
) -> None:
    """A careful variant redoes the tiles that met a huge or non-finite coordinate."""
    with call.tasks() as task, xp.when(call.is_wanted(task)):
        tile = OutputTile(xp, call, p, variant, task)
        with nullcontext() if variant.gather.careful else tile.fast_path():
            picture = YUVTile(tile, planes)
            with each_block(tile) as block:
                if variant.gather.careful:
                    picture.write(block, partial(tile.coordinates.far, tile.pixels.image), ())
                else:
                    picture.write_near(block)
