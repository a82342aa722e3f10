"""The kernel of a reduction. A unit of its work is one part of a tile, as ``tiling`` describes."""

from typing import Generic, NamedTuple

from megarray.arrays import INT64
from megarray.cpu.common.strided import Spaced, walk, walk_units
from megarray.cpu.jit import Int, Lanes, Pointer, Value, preload
from megarray.cpu.reduce.loops import Columns, TileLoop, TileParams, piece_length
from megarray.cpu.reduce.totals import SCALES, Totals, TotalsParams
from megarray.cpu.reduce.variant import ReduceVariant, stored
from megarray.cpu.runtime import Call, program

# The last two arrays exist only if tiles have several parts.
KEPT, REDUCED, RESULT, SOURCE, ARRIVALS, PART_TOTALS = range(SCALES + 1, SCALES + 7)


class PartParams(NamedTuple, Generic[Int]):
    per_tile: Int
    tile_blocks: Int
    blocks: Int
    pitch: Int  # The totals that two parts hand in lie so many elements apart.


class ReduceParams(NamedTuple, Generic[Int]):
    tile: TileParams[Int]
    totals: TotalsParams[Int]
    parts: PartParams[Int]
    origin: Int
    dense_bytes: Int
    out_origin: Int
    out_step: Int
    results: Int  # Each side has so many results.


def _resume(call: Call, p: PartParams[Value], loop: TileLoop, tile: Value, part: Value) -> None:
    """Go on from the totals of the part before, where one thread takes all parts in order."""
    xp, totals, before = loop.xp, loop.totals, (tile * p.per_tile + part - 1) * p.pitch
    with xp.when(part > 0), xp.loop(0, loop.width, totals.lanes) as at:
        totals.add(at, call.array(PART_TOTALS, totals.values.dtype).load(before + at, totals.lanes))


def _hand_in(call: Call, p: PartParams[Value], loop: TileLoop, tile: Value, part: Value) -> Value:
    """Hand in one part's totals. The last to do so combines all in order, and is told so."""
    xp, totals, width, lanes = loop.xp, loop.totals, loop.width, loop.totals.lanes
    complete = xp.variable(p.per_tile == 1)
    with xp.when(p.per_tile > 1):
        parts = call.array(PART_TOTALS, totals.values.dtype) + tile * p.per_tile * p.pitch
        with xp.loop(0, width, lanes) as at:
            parts.store(part * p.pitch + at, totals.values.load(at, lanes))
        complete.value = (call.array(ARRIVALS, INT64) + tile).atomic("add", 1) == p.per_tile - 1
        with xp.when(complete.value & (not totals.variant.in_order)):
            totals.clear(width)
            with xp.loop(0, p.per_tile) as other, xp.loop(0, width, lanes) as at:
                totals.add(at, parts.load(other * p.pitch + at, lanes))
            totals.settle(width)
    return complete.value


@program(ReduceParams[int])
def reduce_tiles(
    xp: Lanes,
    call: Call,
    p: ReduceParams[Value],
    variants: tuple[ReduceVariant, ...],
    kind: type[TileLoop],
    step: int,
    direct: bool,
) -> None:
    """Any reduction, or several sides that all take a block before the next.

    In a ``direct`` one, each result is one partial total and lies next to its neighbours.
    """
    p, variant = preload(p), variants[0]
    origin = call.array(SOURCE, stored(variant.dtype)).skip(p.origin)
    along = p.tile.across if kind is Columns else p.tile.run
    source = Spaced(origin, along.stride, step, origin.address + p.dense_bytes)
    out = call.array(RESULT, stored(variant.conversion.encoding.dtype)) + p.out_origin
    sides = [Totals(xp, call, p.totals, own, side) for side, own in enumerate(variants)]
    if direct:
        with walk_units(xp, call, KEPT, 3) as (offset, out_offset, position):
            loop = kind(p.tile, sides[0], piece_length(p.tile.across, position))
            for at, partial, count in loop.partials(source.skip(offset), xp.index(0), xp.index(0)):
                results = loop.totals.results(xp.astype(partial, variant.total), count)
                out.store(out_offset + at, results, count=count)
    else:
        _by_blocks(call, p, kind, sides, source, out)
    if sides[0].guard:
        sides[0].guard.report(call)


def _by_blocks(
    call: Call,
    p: ReduceParams[Value],
    kind: type[TileLoop],
    sides: list[Totals],
    source: Spaced,
    out: Pointer,
) -> None:
    xp, parts = out.xp, p.parts
    with call.unit_ranges() as (unit, stop):  # A task has several units only if they are tiles.
        first_tile, part = unit // parts.per_tile, unit % parts.per_tile
        tiles = first_tile, first_tile + stop - unit
        blocks = part * parts.blocks, xp.minimum((part + 1) * parts.blocks, parts.tile_blocks)
        with walk(xp, call, KEPT, 3, *tiles) as (tile, offset, out_offset, position):
            loops = [kind(p.tile, own, piece_length(p.tile.across, position)) for own in sides]
            for loop in loops:
                loop.totals.clear(loop.slots)
            if sides[0].variant.in_order:
                _resume(call, parts, loops[0], tile, part)
            with walk(xp, call, REDUCED, 3, *blocks) as (_, block_offset, row, first):
                block = source.skip(offset + block_offset)
                for loop in loops:
                    for at, partial, _ in loop.partials(block, row, first):
                        loop.totals.add(at, partial)
            for side, loop in enumerate(loops):
                loop.totals.settle(loop.slots)
                loop.collapse()
                with xp.when(_hand_in(call, parts, loop, tile * len(sides) + side, part)):
                    loop.totals.store(out + side * p.results + out_offset, p.out_step, loop.width)
