"""The register tile of the fast inner product."""

from megarray.arrays import FLOAT32
from megarray.cpu.common.sums import in_rows
from megarray.cpu.gemm.fused import Destination, Ending, TileStore
from megarray.cpu.gemm.microkernel import add_earlier, each_tile
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.opaque import accumulate, opaque
from megarray.cpu.jit.routines import Routine
from megarray.cpu.targets import Target

STEP = 3  # A step takes so many products: a pair, and then a plain one.
# A patch or a filter has the sum of its pairs' own products, and then its scale. A patch's sum is
# negated and scaled already.
TERMS = 2
MAX_HEIGHT = 7  # Each row of a tile takes a pointer.
SPARE_REGISTERS = 4  # These hold a pair of a patch, and the two factors made of it.


def tile_heights(target: Target, registers: int) -> list[int]:
    room = (target.registers - SPARE_REGISTERS) // registers - 2
    return [min(room, MAX_HEIGHT), 2]


@Routine
def microkernel(
    xp: Lanes,
    variant: tuple[int, Ending],
    *,
    sums: Pointer,
    adds: Value,
    ends: Value,
    patches: Pointer,
    patch_bytes: Value,
    patch_terms: Pointer,
    rows: Value,
    steps: Value,
    panel: Pointer,
    panel_terms: Pointer,
    ahead: Pointer,
    inputs_ahead: Pointer,
    input_bytes: Value,
    arrays: Pointer,
    at: Value,
    step: Value,
    channel: Value,
    columns: Value,
) -> None:
    """``fused_microkernel`` on scaled patches and filters.

    A chunk of filters at ``ahead`` is prefetched, and so are ``input_bytes`` at ``inputs_ahead``.
    """
    registers, ending = variant
    lanes, heights = xp.lanes(FLOAT32), tile_heights(xp.target, registers)
    store = TileStore(xp, ending, Destination(arrays, at, step, channel, columns), FLOAT32)
    filters_step = xp.minimum(
        STEP * registers * xp.target.vector_bytes * heights[0] // rows // 2, 64
    )
    input_step = xp.minimum(input_bytes * heights[0] // (rows * steps), 64)
    next_filters, next_inputs = xp.variable(ahead), xp.variable(inputs_ahead)

    def panel_row(first: Pointer, row: int) -> list[Value]:
        return [
            first.view(FLOAT32).load((row * registers + j) * lanes, lanes) for j in range(registers)
        ]

    def tile_sums(numbers: list[Value]) -> list[list[Value]]:
        starts = [opaque((patches + i * patch_bytes).view(FLOAT32)) for i in numbers]
        zero, filters = xp.constant(0, FLOAT32, lanes), xp.variable(panel.view(FLOAT32))
        totals = [[xp.variable(zero) for _ in range(registers)] for _ in starts]
        with xp.loop(0, STEP * steps, STEP) as depth:
            k, at = opaque(depth), opaque(filters.value)
            filters.value = at + STEP * registers * lanes
            firsts, seconds = panel_row(at, 0), panel_row(at, 1)
            for start, row in zip(starts, totals, strict=True):
                x0, x1 = (xp.splat((start + k).load(i), lanes) for i in range(2))
                for total, w0, w1 in zip(row, firsts, seconds, strict=True):
                    x0, x1 = opaque(x0), opaque(x1)  # Adding any sooner would take more registers.
                    total.value = accumulate(total.value, x0 + w1, x1 + w0)
            for _ in range(2):
                next_filters.value.prefetch(level=2)
                next_filters.value += filters_step
            next_inputs.value.prefetch(level=2)
            next_inputs.value += input_step
            thirds = panel_row(at, 2)
            for start, row in zip(starts, totals, strict=True):
                x2 = xp.splat((start + k).load(2), lanes)
                for total, w2 in zip(row, thirds, strict=True):
                    total.value = accumulate(total.value, x2, w2)
        return [[total.value for total in row] for row in totals]

    def restored(number: Value, totals: list[Value]) -> list[Value]:
        """Adding 0 keeps a scale of 0 from giving -0."""
        own, scale = (patch_terms.view(FLOAT32).load(TERMS * number + i) for i in range(TERMS))
        columns = zip(totals, panel_row(panel_terms, 0), panel_row(panel_terms, 1), strict=True)
        return [
            xp.fma(xp.fma(total - pairs, scale, own), its, 0.0) for total, pairs, its in columns
        ]

    def tile_rows(first: Value, height: int) -> list[Value]:
        return [xp.minimum(first + i, rows - 1) for i in range(height)]

    for first, height in each_tile(xp, rows, heights):
        totals = add_earlier(xp, sums, first, tile_sums(tile_rows(first, height)), adds)
        with xp.branch(ends != 0) as (finish, keep):
            with finish:
                tile = in_rows([value for _, value in totals], registers)
                numbers = tile_rows(opaque(first), height)
                store.write(numbers, map(restored, numbers, tile), registers)
            with keep:
                for place, value in totals:
                    place.store(0, value)
