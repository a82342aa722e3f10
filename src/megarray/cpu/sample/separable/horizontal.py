"""The horizontal pass: sums over a ring's vectors, which have a lane for each row of a band."""

from collections.abc import Sequence

from megarray.arrays import FLOAT32
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.separable.planes import Runs, ring_vectors
from megarray.cpu.sample.separable.taps import Taps, summed
from megarray.cpu.targets import Target
from megarray.sizes import floor_power

MAX_BUNDLE = 4  # Up to so many channels are summed together. More go one at a time.
MAX_GROUP = 8  # More sums than this for each channel hide no more latency.


def bundle_of(channels: int) -> int:
    return channels if channels <= MAX_BUNDLE else 1


def group_pixels(target: Target, channels: int, spare: int) -> int:
    """How many outputs are summed together. Their sums leave so many registers ``spare``."""
    pixels = floor_power((target.registers - spare) // bundle_of(channels))
    return min(pixels, MAX_GROUP, target.lanes(FLOAT32))


def prepare_columns(
    xp: Lanes, runs: Runs[Value], table: Pointer, outputs: Value, rings: Pointer
) -> None:
    """Turn a table's pixels into their bytes in a ring, and clear the pixel after each ring.

    Taps without weight read that pixel, so no NaN or infinity reaches them.
    """
    lanes, block = xp.lanes(FLOAT32), xp.variable(table)
    pixels, step, direction = (
        xp.astype(x, xp.int32) for x in (runs.ring_pixels, runs.step, runs.direction)
    )
    with xp.loop(0, outputs, lanes):
        taps = Taps(xp, block.value)
        with xp.loop(0, taps.count) as tap:
            place = taps.pixels(tap).load(0, lanes) * direction % pixels
            place = xp.where(taps.weights(tap).load(0, lanes) != 0, place, pixels)
            taps.pixels(tap).store(0, place * (step * xp.target.vector_bytes))
        block.value = taps.following
    with xp.loop(1, runs.rings + 1) as ring, xp.loop(1, runs.step + 1) as back:
        at = (ring * ring_vectors(runs) - back) * lanes
        rings.view(FLOAT32).store(at, xp.constant(0, FLOAT32, lanes))


def filter_columns(
    xp: Lanes, taps: Taps, first: Value, pixels: int, channels: Sequence[Pointer]
) -> list[list[Value]]:
    """Each channel of ``pixels`` outputs from a block's ``first``. ``channels`` are in rings."""
    group = Taps(xp, taps.at + first)

    def add(tap: Value, totals: list[Value] | None) -> list[Value]:
        sums: list[Value] = []
        for pixel in range(pixels):
            place = xp.index(group.pixels(tap).view(xp.uint32).load(pixel))
            weight = group.weights(tap).load(pixel)
            for channel in channels:
                x = channel.skip(place).load(0, taps.lanes)
                sums.append(xp.fma(weight, x, totals[len(sums)]) if totals else weight * x)
        return sums

    totals = summed(xp, taps.count, add)
    return [totals[i : i + len(channels)] for i in range(0, len(totals), len(channels))]
