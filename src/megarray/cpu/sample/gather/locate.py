"""The first stage: where each output pixel's taps are, and their weights."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial, reduce

from megarray.arrays import INT32
from megarray.cpu.common.phases import write_pieces
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.coordinates import Bounds, Positions, Walk
from megarray.cpu.sample.gather.records import Access, Record, Records, load_vectors
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.cpu.sample.pixels import Image
from megarray.formulas import borders, interpolation
from megarray.sizes import ceil_div


def joint_share(xp: Lanes, across: Value, down: Value) -> Value:
    """The border value's share of a result, from its share along each axis."""
    return xp.where(down == 1, 1.0, across + down * (1 - across))


class Locator:
    """Fills records for one image."""

    def __init__(self, xp: Lanes, variant: GatherVariant, image: Image) -> None:
        self.xp, self.variant, self.lanes = xp, variant, variant.lanes
        self.before = interpolation.taps_before(variant.taps)
        self.lengths, strides = (image.width, image.height), (image.pixel_stride, image.row_stride)
        self.sizes = [xp.splat(xp.astype(size, INT32), self.lanes) for size in self.lengths]
        self.strides = [xp.splat(xp.astype(s, variant.offset_dtype), self.lanes) for s in strides]
        self.has_runs = (image.pixel_stride == variant.pixel_bytes) & (image.width >= variant.taps)
        self.padded_taps = ceil_div(variant.padded_bytes, variant.pixel_bytes)
        self.is_dense = self.has_runs & (image.row_stride == image.width * image.pixel_stride)
        # Up to these positions, taps can be read with no care for the edge.
        across = image.width - self.padded_taps
        if self.padded_taps > 1:
            across = xp.where(self.has_runs, across, -1)
        self.last_easy = across, image.height - variant.taps

    def _offset(self, index: Value, axis: int) -> Value:
        return self.xp.astype(index, self.variant.offset_dtype) * self.strides[axis]

    def offset(self, indices: Sequence[Value]) -> Value:
        """Where the pixels in these columns and rows are, or only in these columns."""
        return reduce(Value.__add__, map(self._offset, indices, (0, 1)))

    def is_background(self, bounds: Bounds) -> Value:
        """Whether base positions within ``bounds`` give nothing but the border value."""
        across, down = (
            (low >= size + self.before) | (high <= self.before - self.variant.taps)
            for (low, high), size in zip(bounds, self.lengths, strict=True)
        )
        return (across | down) & int(self.variant.border == "constant")

    def locate(self, records: Records, walk: Walk, bounds: Bounds = ()) -> Value:
        """Fill ``records``, and return their access."""
        xp = self.xp
        if not bounds:
            self._as_interior(records, walk)
            return self._apply_border(records)
        inside = [
            (low >= self.before) & (high <= last + self.before)
            for (low, high), last in zip(bounds, self.last_easy, strict=True)
        ]
        access = xp.variable(Access.BLANK)
        with xp.when(~self.is_background(bounds)):
            self._as_interior(records, walk)
            access.value = Access.INTERIOR
            with xp.when(~(inside[0] & inside[1])):
                access.value = self._apply_border(records)
        return access.value

    def weigh(self, field: Pointer, positions: Positions, axis: int) -> Value:
        """Store an axis's weights in ``field``, and return the position of its first taps."""
        xp, taps = self.xp, self.variant.taps
        if taps > 1:
            with xp.contracting():
                write_pieces(field, interpolation.weights(xp, positions.fractions[axis], taps))
        return positions.bases[axis] - self.before

    def _weights(self, record: Record) -> list[Pointer]:
        """The weights of each axis that records hold."""
        return [record.x_weights, record.y_weights][: 1 if self.variant.axis_aligned else 2]

    def _as_interior(self, records: Records, walk: Walk) -> None:
        with records.each() as record:
            positions, fields = walk(record.x, record.y), self._weights(record)
            firsts = [self.weigh(field, positions, axis) for axis, field in enumerate(fields)]
            write_pieces(record.first_taps, firsts)
            record.offsets.store(0, self.offset(firsts))
            if positions.invalid is not None:
                share = self.xp.astype(positions.invalid, self.variant.compute_dtype)
                record.background.store(0, share)

    def _apply_border(self, records: Records) -> Value:
        xp, variant, taps = self.xp, self.variant, self.variant.taps
        folds = taps > 1 and variant.border != "wrap" and not variant.careful
        last_start, last_row, jumps = map(xp.variable, [xp.constant(0, INT32, self.lanes)] * 3)
        last_run = xp.maximum(self.sizes[0] - taps, 0)
        with records.each() as record:
            firsts = load_vectors(record.first_taps, len(self._weights(record)))
            if variant.has_background:
                self._weigh_background(record, firsts)
            columns = self.indices(firsts[0], 0)
            start = columns[0]
            if taps > 1:
                wraps = variant.border in borders.PERIODIC
                start = xp.minimum(reduce(xp.minimum, columns) if wraps else start, last_run)
            last_start.value = xp.maximum(last_start.value, start)
            offsets = [self._offset(start, 0)]
            if not variant.axis_aligned:
                rows = self.indices(firsts[1], 1)
                last_row.value = reduce(xp.maximum, rows, last_row.value)
                offsets = [offsets[0] + self._offset(row, 1) for row in rows]
            write_pieces(record.offsets, offsets)
            if taps > 1:
                write_pieces(record.columns, [column - start for column in columns])
                jumps.value |= columns[-1] - columns[0] - (taps - 1)
        access = xp.index(Access.PADDED)
        if self.padded_taps > taps:
            overruns = xp.any(last_start.value > xp.astype(self.last_easy[0], INT32))
            if not variant.axis_aligned:  # A load may overrun into the next row of a dense image.
                overruns &= ~self.is_dense | xp.any(last_row.value >= self.sizes[1] - 1)
            access = xp.where(overruns, Access.EXACT, Access.PADDED)
        if taps == 1:
            return access
        in_order = xp.all(jumps.value == 0)
        if not folds:
            return xp.where(self.has_runs & in_order, access, Access.SCATTERED)
        # Taps that are fetched one by one are folded too, so that strides change no rounding.
        with xp.when((self.lengths[0] >= taps) & ~in_order), records.each() as record:
            self._fold_weights(record)
            write_pieces(record.columns, [xp.constant(k, INT32, self.lanes) for k in range(taps)])
        return xp.where(self.has_runs, access, Access.SCATTERED)

    def indices(self, first: Value, axis: int) -> list[Value]:
        """The pixel of each tap along one axis."""
        xp, border, taps, size = self.xp, self.variant.border, self.variant.taps, self.sizes[axis]
        if border not in borders.PERIODIC:
            return [borders.mirrored(xp, first + tap, size, border) for tap in range(taps)]
        period = borders.period(xp, size, border).view(xp.uint32)

        def within_period(*candidates: Value) -> Value:
            return reduce(xp.minimum, candidates)  # They are unsigned, so negative ones lose.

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
        shares = [record.border_share()] if variant.careful else []
        if variant.border == "constant":
            shares[:0] = map(self.outside_share, self._weights(record), firsts, (0, 1))
        record.background.store(0, reduce(partial(joint_share, xp), shares))

    def outside_share(self, field: Pointer, first: Value, axis: int) -> Value:
        """Zero the weights of an axis's taps that are outside the image, and return their sum."""
        xp, taps, size = self.xp, self.variant.taps, self.sizes[axis]
        share = xp.constant(0, self.variant.compute_dtype, self.lanes)
        if taps > 1:
            weights = load_vectors(field, taps)
            pairs = [(self.is_inside(first + tap, size), w) for tap, w in enumerate(weights)]
            write_pieces(field, [xp.where(inside, w, 0.0) for inside, w in pairs])
            share = reduce(Value.__add__, (xp.where(inside, 0.0, w) for inside, w in pairs))
        # All the weights sum to 1 only within round-off, and the background should be exact.
        return xp.where(self.is_inside(first + (taps - 1), size + (taps - 1)), share, 1.0)

    def is_inside(self, position: Value, size: Value) -> Value:
        # Unsigned positions need only one comparison.
        return borders.is_inside(position.view(self.xp.uint32), size.view(self.xp.uint32))

    def _fold_weights(self, record: Record) -> None:
        """Move each weight to its pixel's place in the run.

        Clamped or mirrored taps still lie within one run of the image, so with this the border is
        read like the interior.
        """
        xp, taps = self.xp, self.variant.taps
        weights, places = (load_vectors(f, taps) for f in (record.x_weights, record.columns))
        with xp.loop(0, taps, 2) if taps > 2 else nullcontext(xp.index(0)) as first:
            for slot in first, first + 1:
                lands = [place == xp.astype(slot, INT32) for place in places]
                total = xp.where(lands[0], weights[0], 0.0)
                for here, weight in zip(lands[1:], weights[1:], strict=True):
                    total = xp.where(here, total + weight, total)
                record.x_weights.store(slot * self.lanes, total)
