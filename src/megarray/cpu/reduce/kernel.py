"""The kernel of a reduction: tasks, tiles and blocks, as ``schedule`` describes them."""

from megarray.arrays import INT64
from megarray.cpu.common.strided import Spaced, walk, walk_tasks
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.reduce.arithmetic import Arithmetic, stored
from megarray.cpu.reduce.loops import Loop
from megarray.cpu.reduce.totals import (
    ARRIVALS,
    KEPT,
    PARTIALS,
    REDUCED,
    RESULT,
    SIGNALS,
    SOURCE,
    Totals,
)
from megarray.cpu.runtime import Call, traced


def _partials(call: Call, totals: Totals, tile: Value) -> Pointer:
    """Where the parts of a tile hand in their totals."""
    parts, pitch = call.integers("parts partial_pitch")
    return call.array(PARTIALS, totals.how.total) + tile * parts * pitch


def _resume(xp: Lanes, call: Call, totals: Totals, tile: Value, part: Value, width: Value) -> None:
    """Go on from the totals of the part before, where one thread takes all parts in order."""
    before = _partials(call, totals, tile) + (part - 1) * call.integer("partial_pitch")
    with xp.when(part > 0), xp.loop(0, width, totals.lanes) as at:
        totals.add(at, before.load(at, totals.lanes))


def _merge_parts(
    xp: Lanes, call: Call, totals: Totals, tile: Value, part: Value, width: Value
) -> Value:
    """Hand in one part's totals. The last to do so combines all in order, and is told so."""
    parts, pitch = call.integers("parts partial_pitch")
    lanes, complete = totals.lanes, xp.variable(parts == 1)
    with xp.when(parts > 1):
        partials = _partials(call, totals, tile)
        with xp.loop(0, width, lanes) as at:
            partials.store(part * pitch + at, totals.values.load(at, lanes))
        arrivals = call.array(SIGNALS, INT64) + ARRIVALS + tile
        complete.value = arrivals.atomic("add", 1) == parts - 1
        with xp.when(complete.value & (not totals.how.in_order)):
            totals.clear(width)
            with xp.loop(0, parts) as other, xp.loop(0, width, lanes) as at:
                totals.add(at, partials.load(other * pitch + at, lanes))
            totals.settle(width)
    return complete.value


def _operands(call: Call, how: Arithmetic, step: int) -> tuple[Spaced, Pointer]:
    origin = call.array(SOURCE, stored(how.dtype)).skip(call.integer("origin"))
    out = call.array(RESULT, stored(how.conversion.encoding.dtype)) + call.integer("out_origin")
    return Spaced(
        origin, call.integer("stride"), step, origin.address + call.integer("dense_bytes")
    ), out


@traced
def reduce_blocks(
    xp: Lanes, call: Call, hows: tuple[Arithmetic, ...], kind: type[Loop], step: int
) -> None:
    """Any reduction, or several that take each block in turn."""
    source, out = _operands(call, hows[0], step)
    sides = [Totals(xp, call, how, side) for side, how in enumerate(hows)]
    tiles, tiles_per_task, extent, most = call.integers("turns each extent width")
    blocks, blocks_per_part, parts, out_step = call.integers(
        "blocks blocks_per_part parts out_step"
    )
    with call.tasks() as task:
        first_tile, part = task // parts * tiles_per_task, task % parts
        tile_range = first_tile, xp.minimum(first_tile + tiles_per_task, tiles)
        block_range = part * blocks_per_part, xp.minimum((part + 1) * blocks_per_part, blocks)
        with walk(xp, call, KEPT, 3, *tile_range) as (tile, tile_offset, out_offset, position):
            width = xp.minimum(extent - position, most)
            loops = [kind(xp, call, totals, width) for totals in sides]
            for loop in loops:
                loop.totals.clear(loop.slots)
            if hows[0].in_order:
                _resume(xp, call, sides[0], tile, part, width)
            with walk(xp, call, REDUCED, 3, *block_range) as (_, block_offset, row, first):
                for loop in loops:
                    loop.add_block(source.skip(tile_offset + block_offset), row, first)
            for side, (loop, totals) in enumerate(zip(loops, sides, strict=True)):
                totals.settle(loop.slots)
                loop.collapse()
                with xp.when(_merge_parts(xp, call, totals, side * tiles + tile, part, width)):
                    totals.store(out + side * call.integer("results") + out_offset, out_step, width)
    sides[0].close()


@traced
def reduce_directly(xp: Lanes, call: Call, how: Arithmetic, kind: type[Loop], step: int) -> None:
    """Each result is one partial total, and lies next to its neighbours."""
    (source, out), totals = _operands(call, how, step), Totals(xp, call, how)
    extent, most = call.integers("extent width")
    with walk_tasks(xp, call, KEPT, 3) as (tile_offset, out_offset, position):

        def store(at: Value, partial: Value, count: Value | None) -> None:
            results = totals.results(xp.astype(partial, how.total), count)
            out.store(out_offset + at, results, count=count)

        loop = kind(xp, call, totals, xp.minimum(extent - position, most), store)
        loop.add_block(source.skip(tile_offset), xp.index(0), xp.index(0))
    totals.close()
