"""Tables of taps for the filters of ``resize``."""

from typing import Generic, NamedTuple

from megarray.arrays import FLOAT32, FLOAT64, INT32
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.params import record_at
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import folded
from megarray.cpu.sample.separable.taps import LAST, Taps
from megarray.formulas import resampling
from megarray.formulas.rounding import clamp
from megarray.formulas.yuv import chroma_centre, chroma_map
from megarray.plans.resampling import YUV


class AxisMap(NamedTuple, Generic[Int]):
    """Where a box goes on one axis. The first three words are the bits of float64."""

    start: Int
    length: Int
    shown: Int  # So many outputs show the box,
    before: Int  # and so many come before those.
    first: Int  # The outputs from this one to the one before ``stop`` lie on the image.
    stop: Int


def centre_of(xp: Lanes, axis: AxisMap[Value], output: Value) -> Value:
    start, length, shown = (x.view(FLOAT64) for x in axis[:3])
    within = xp.astype(output, FLOAT64) - xp.astype(axis.before, FLOAT64)
    return resampling.centre(start, length, shown, within)


class Filter(NamedTuple):
    """A filter along one axis of a picture, or of its ``chroma`` planes."""

    interpolation: str
    antialias: bool
    chroma: tuple[YUV, int] | None = None  # The number is the axis.

    @property
    def overlap(self) -> int:
        """In a shrink no pixel is in more outputs. It is 0 if taps may repeat or skip pixels."""
        if self.interpolation == "nearest" or not self.antialias:
            return 0
        return round(2 * resampling.RADII.get(self.interpolation, 1))

    def step(self, axis: AxisMap[Value]) -> Value:
        """The pixels from one output to the next."""
        step = axis.length.view(FLOAT64) / axis.shown.view(FLOAT64)
        return step * chroma_map(*self.chroma)[0] if self.chroma else step

    def most_taps(self, xp: Lanes, axis: AxisMap[Value], size: Value) -> Value:
        """No output has more taps than this float64."""
        if self.interpolation == "nearest":
            return xp.constant(1, FLOAT64)
        if not self.antialias:
            return xp.constant(2 * resampling.RADII[self.interpolation], FLOAT64)
        reach = resampling.reach(xp, self.interpolation, self.step(axis))
        return xp.minimum(2.0 * reach + 2.0, xp.astype(size, FLOAT64))

    def support(self, xp: Lanes, centre: Value, step: Value, size: Value) -> tuple[Value, Value]:
        """The position of each output's first tap, and the one after its last."""
        if self.interpolation == "nearest":
            first = resampling.nearest(xp, centre, size)
            return first, first + 1.0
        if not self.antialias:
            base, radius = xp.floor(centre + 0.5), resampling.RADII[self.interpolation]
            return base - radius, base + radius
        return resampling.support(xp, centre, resampling.reach(xp, self.interpolation, step), size)

    def weight(self, xp: Lanes, offset: Value, step: Value) -> Value:
        if self.interpolation == "nearest":
            return xp.constant(1, FLOAT32, offset.size)
        if not self.antialias:
            distance = xp.abs(xp.astype(offset, FLOAT32))
            return resampling.falloff(xp, self.interpolation, distance, resampling.WARP_CUBIC_SLOPE)
        if self.interpolation != "area":  # An area can be too narrow for float32.
            offset, step = xp.astype(offset, FLOAT32), xp.astype(step, FLOAT32)
        return xp.astype(resampling.weight(xp, self.interpolation, offset, step), FLOAT32)


@Routine
def fill_table(
    xp: Lanes,
    kind: Filter,
    *,
    table: Pointer,
    record: Pointer,
    size: Value,
    first: Value,
    stop: Value,
) -> None:
    """The blocks of the outputs from ``first`` to before ``stop``. Idle lanes repeat the last."""
    axis: AxisMap[Value] = record_at(AxisMap, record)
    lanes, block, extent = xp.lanes(FLOAT32), xp.variable(table), xp.astype(size, FLOAT64)
    step = kind.step(axis)

    def pixel(position: Value) -> Value:
        return xp.astype(clamp(xp, position, 0.0, extent - 1.0), INT32)

    with xp.loop(first, stop, lanes) as own:
        outputs = xp.minimum(xp.arange(lanes) + xp.astype(own, INT32), xp.astype(stop - 1, INT32))
        taps, centre = Taps(xp, block.value), centre_of(xp, axis, outputs)
        if kind.chroma:
            centre = chroma_centre(xp, *kind.chroma, centre, extent)
        low, high = kind.support(xp, centre, step, extent)
        starts, counts = xp.astype(low, INT32), xp.astype(high - low, INT32)
        highest, offset = pixel(high - 1.0), low + 0.5 - centre
        taps.describe(folded(counts, xp.maximum), pixel(low)[0], highest)
        total = xp.variable(xp.constant(0, FLOAT64, lanes))
        with xp.loop(0, taps.count) as tap:
            number = xp.astype(tap, INT32)
            weight = kind.weight(xp, offset + xp.astype(tap, FLOAT64), step)
            weight = xp.where(counts > number, weight, 0.0)
            total.value += xp.astype(weight, FLOAT64)
            taps.weights(tap).store(0, weight)
            taps.pixels(tap).store(0, xp.minimum(xp.maximum(starts + number, 0), highest))
        divisor = xp.astype(total.value, FLOAT32)
        with xp.loop(0, taps.count) as tap:
            taps.weights(tap).store(0, taps.weights(tap).load(0, lanes) / divisor)
        Taps(xp, table).at.store(LAST, highest[lanes - 1])
        block.value = taps.following
