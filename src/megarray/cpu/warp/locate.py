"""The first stage: where each output pixel's taps are, and their weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce

from megarray.arrays import INT32
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import folded
from megarray.cpu.warp.grid import Positions, Walk
from megarray.cpu.warp.records import (
    EXACT,
    INTERIOR,
    PADDED,
    SCATTERED,
    UNREAD,
    Block,
    Image,
    Record,
)
from megarray.cpu.warp.variant import Variant
from megarray.formulas import borders, interpolation


def joint_share(xp: Lanes, across: Value, down: Value) -> Value:
    """The border value's share of a result, from its share along each axis."""
    return xp.where(down == 1, 1.0, across + down * (1 - across))


class Locator:
    """Fills records for one image."""

    def __init__(self, xp: Lanes, variant: Variant, image: Image) -> None:
        self.xp, self.variant, self.lanes = xp, variant, xp.lanes(xp.float32)
        self.image = image
        self.before = interpolation.taps_before(variant.taps)
        self.lengths = image.width, image.height
        self.sizes = [xp.splat(xp.astype(size, INT32), self.lanes) for size in self.lengths]
        self.strides = [
            xp.splat(xp.astype(s, variant.offset), self.lanes)
            for s in (image.pixel_stride, image.row_stride)
        ]
        self.has_runs = (image.pixel_stride == variant.pixel_bytes) & (image.width >= variant.taps)
        # For each axis, the last position from which taps can be read with no care for the edge.
        across = image.width - variant.padded_taps
        if variant.padded_taps > 1:
            across = xp.where(self.has_runs, across, -1)
        self.last_easy = across, image.height - variant.taps

    def store_rows(self, field: Pointer, rows: Sequence[Value]) -> None:
        for number, row in enumerate(rows):
            field.store(number * self.lanes, row)

    def _load_rows(self, field: Pointer, count: int) -> list[Value]:
        return [field.load(number * self.lanes, self.lanes) for number in range(count)]

    def is_followed(self, row: Value) -> Value:
        """Whether a padded load at the end of ``row`` stays within the image."""
        return self.has_runs & self.image.is_dense & (row < self.image.height - 1)

    def _offset(self, index: Value, axis: int) -> Value:
        return self.xp.astype(index, self.variant.offset) * self.strides[axis]

    def _is_background(self, bounds: Sequence[tuple[Value, Value]]) -> Value:
        """Whether base positions within ``bounds`` give nothing but the border value."""
        across, down = (
            (low >= size + self.before) | (high <= self.before - self.variant.taps)
            for (low, high), size in zip(bounds, self.lengths, strict=True)
        )
        return (across | down) & int(self.variant.border == "constant")

    def locate(self, block: Block, walk: Walk, bounds: Sequence[tuple[Value, Value]] = ()) -> Value:
        """Fill a block's records, and return how it is read.

        ``bounds`` has the range of base positions on each axis, where that is known.
        """
        xp = self.xp
        if not bounds:
            self._as_interior(block, walk)
            return self._apply_border(block)
        inside = [
            (low >= self.before) & (high <= last + self.before)
            for (low, high), last in zip(bounds, self.last_easy, strict=True)
        ]
        reading = xp.variable(UNREAD)
        with xp.when(~self._is_background(bounds)):
            self._as_interior(block, walk)
            reading.value = INTERIOR
            with xp.when(~(inside[0] & inside[1])):
                reading.value = self._apply_border(block)
        return reading.value

    def weigh(self, field: Pointer, positions: Positions, axis: int) -> Value:
        """Store an axis's weights in ``field``, and return the position of its first taps."""
        xp, taps = self.xp, self.variant.taps
        if taps > 1:
            with xp.contracting():
                self.store_rows(field, interpolation.weights(xp, positions.fractions[axis], taps))
        return positions.bases[axis] - self.before

    def _weights(self, record: Record) -> list[Pointer]:
        """The weights of each axis that records hold."""
        return [record.x_weights] if self.variant.upright else [record.x_weights, record.y_weights]

    def _as_interior(self, block: Block, walk: Walk) -> None:
        with block.each_record() as record:
            positions = walk(record.number)
            firsts = [
                self.weigh(f, positions, axis) for axis, f in enumerate(self._weights(record))
            ]
            self.store_rows(record.firsts, firsts)
            record.offsets.store(0, reduce(Value.__add__, map(self._offset, firsts, (0, 1))))
            if positions.invalid is not None:
                record.background.store(0, self.xp.astype(positions.invalid, self.variant.real))

    def _apply_border(self, block: Block) -> Value:
        xp, variant, taps = self.xp, self.variant, self.variant.taps
        folds = taps > 1 and variant.border != "wrap" and not variant.careful
        last_start, last_row, jumps = (
            xp.variable(xp.constant(0, INT32, self.lanes)) for _ in range(3)
        )
        last_run = xp.maximum(self.sizes[0] - taps, 0)
        with block.each_record() as record:
            firsts = self._load_rows(record.firsts, len(self._weights(record)))
            if variant.has_background:
                self._weigh_background(record, firsts)
            columns = self.indices(firsts[0], 0)
            start = columns[0]
            if taps > 1:
                lowest = (
                    reduce(xp.minimum, columns) if variant.border in borders.PERIODIC else start
                )
                start = xp.minimum(lowest, last_run)
            last_start.value = xp.maximum(last_start.value, start)
            offsets = [self._offset(start, 0)]
            if not variant.upright:
                rows = self.indices(firsts[1], 1)
                last_row.value = reduce(xp.maximum, rows, last_row.value)
                offsets = [offsets[0] + self._offset(row, 1) for row in rows]
            self.store_rows(record.offsets, offsets)
            if taps > 1:
                self.store_rows(record.columns, [column - start for column in columns])
                jumps.value |= columns[-1] - columns[0] - (taps - 1)
        reading = xp.index(PADDED)
        if variant.padded_taps > taps:
            overruns = xp.any(last_start.value > xp.astype(self.last_easy[0], INT32))
            if not variant.upright:  # into the next row is still within the image
                overruns &= ~self.is_followed(xp.index(folded(last_row.value, xp.maximum)))
            reading = xp.where(overruns, EXACT, PADDED)
        if taps == 1:
            return reading
        in_order = xp.all(jumps.value == 0)
        if not folds:
            return xp.where(self.has_runs & in_order, reading, SCATTERED)
        with xp.when(self.has_runs & ~in_order), block.each_record() as record:
            self._fold_weights(record)
        return xp.where(self.has_runs, reading, SCATTERED)

    def indices(self, first: Value, axis: int) -> list[Value]:
        """The pixel of each tap along one axis."""
        xp, border, taps, size = self.xp, self.variant.border, self.variant.taps, self.sizes[axis]
        if border not in borders.PERIODIC:
            return [borders.mirrored(xp, first + tap, size, border) for tap in range(taps)]
        period = borders.period(xp, size, border).view(xp.uint32)

        def within_period(*candidates: Value) -> Value:
            return reduce(xp.minimum, candidates)  # unsigned, so negative ones lose

        # Dividing is slow, so it is left for positions more than a period away.
        position = first.view(xp.uint32)
        start = xp.variable(within_period(position, position + period, position - period))
        with xp.when(xp.any(start.value >= period)):
            start.value = borders.nearby(xp, first, size, border).view(xp.uint32)
        positions = [start.value]
        while len(positions) < taps:
            positions.append(within_period(positions[-1] + 1, positions[-1] + (1 - period)))
        return [borders.mirrored(xp, position.view(INT32), size, border) for position in positions]

    def _weigh_background(self, record: Record, firsts: Sequence[Value]) -> None:
        xp, variant = self.xp, self.variant
        shares = [record.background.load(0, self.lanes)] if variant.careful else []
        if variant.border == "constant":
            shares[:0] = map(self.outside_share, self._weights(record), firsts, (0, 1))
        record.background.store(0, reduce(partial(joint_share, xp), shares))

    def outside_share(self, field: Pointer, first: Value, axis: int) -> Value:
        """Zero the weights of an axis's taps that are outside the image, and return their sum."""
        xp, taps, size = self.xp, self.variant.taps, self.sizes[axis]
        share = xp.constant(0, self.variant.real, self.lanes)
        if taps > 1:
            weights = self._load_rows(field, taps)
            pairs = [(self._is_inside(first + tap, size), w) for tap, w in enumerate(weights)]
            self.store_rows(field, [xp.where(inside, w, 0.0) for inside, w in pairs])
            share = reduce(Value.__add__, (xp.where(inside, 0.0, w) for inside, w in pairs))
        # All the weights sum to 1 only within round-off, and the background should be exact.
        return xp.where(self._is_inside(first + (taps - 1), size + (taps - 1)), share, 1.0)

    def _is_inside(self, position: Value, size: Value) -> Value:
        # Unsigned, it takes one comparison.
        return borders.is_inside(position.view(self.xp.uint32), size.view(self.xp.uint32))

    def _fold_weights(self, record: Record) -> None:
        """Move each weight to its pixel's place in the run.

        Clamped or mirrored taps still lie within one run of the image, so with this the border is
        read like the interior.
        """
        xp, taps = self.xp, self.variant.taps
        weights, places = (self._load_rows(f, taps) for f in (record.x_weights, record.columns))

        def fold(slot: Value) -> None:
            lands = [place == xp.astype(slot, INT32) for place in places]
            total = xp.where(lands[0], weights[0], 0.0)
            for here, weight in zip(lands[1:], weights[1:], strict=True):
                total = xp.where(here, total + weight, total)
            record.x_weights.store(slot * self.lanes, total)

        with xp.loop(0, taps, 2) if taps > 2 else nullcontext(xp.index(0)) as slot:
            fold(slot)
            fold(slot + 1)
