"""The direct kernel's register tile: a few taps, summed over a rectangle of the gradient."""

from collections.abc import Callable
from typing import NamedTuple

from megarray.cpu.common.sums import in_rows
from megarray.cpu.jit import Lanes, Pointer, Value, preload, shuffles
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.weight_grad.direct.params import DirectParams
from megarray.cpu.weight_grad.direct.variant import DirectVariant


class Reach(NamedTuple):
    """So many places along an axis of an image."""

    start: Value
    size: Value


class Pixels(NamedTuple):
    """A rectangle of so many ``channels`` of an image. Steps count elements."""

    first: Pointer
    rows: Reach
    cols: Reach
    row_step: Value
    step: Value
    channel_step: Value
    channels: Value

    def of_channels(self, start: Value, count: Value) -> "Pixels":
        return self._replace(first=self.first + start * self.channel_step, channels=count)


def _is_below(xp: Lanes, place: Value, size: Value) -> Value:
    return place.view(xp.uint64) < size.view(xp.uint64)


class Tiles:
    """Slides a tile's window along each row, and keeps the columns that it shares in registers."""

    def __init__(
        self, xp: Lanes, p: DirectParams[Value], variant: DirectVariant, zeros: Pointer
    ) -> None:
        self.xp, self.p, self.variant, self.zeros = xp, p, variant, zeros
        self.lanes = xp.lanes(variant.total)
        self.zero = xp.constant(0, variant.total, self.lanes)

    def _loader(self, like: Pointer, count: Value) -> Callable[[Pointer], Value]:
        """A function that reads ``count`` lanes. Staged pixels are whole vectors."""
        xp, lanes, total = self.xp, self.lanes, self.variant.total
        if self.variant.staged:
            return lambda at: at.load(0, lanes)
        if not xp.target.masks(like.dtype.itemsize):
            return lambda at: xp.astype(at.load(0, lanes, count=count), total)
        mask, fill = opaque(xp.lanes_between(0, count, lanes)), xp.constant(0, like.dtype, lanes)
        return lambda at: xp.astype(at.load_where(mask, fill), total)

    def _broadcast(self, at: Pointer) -> Value:
        return self.xp.splat(self.xp.astype(at.load(), self.variant.total), self.lanes)

    def _grad_reader(self, grads: Pixels) -> Callable[[Pointer], list[Value]]:
        """A function that gives, for each pass of a tile, the gradient that goes with each lane."""
        variant, lanes, passes = self.variant, self.lanes, range(self.variant.passes)
        if variant.by_outputs:
            load = self._loader(grads.first, grads.channels)
            return lambda at: [load(at)]
        if variant.groups == 1:
            step = preload(grads.channel_step)
            return lambda at: [self._broadcast(at + n * step) for n in passes]
        starts = range(0, variant.picks[-1] + variant.passes, lanes)
        loaders = {k: self._loader(grads.first, grads.channels - k) for k in starts}
        orders = [[*(pick + n for pick in variant.picks), *[None] * lanes][:lanes] for n in passes]

        def read(at: Pointer) -> list[Value]:
            loaded = [load(at + k) for k, load in loaders.items()]
            return [shuffles.picked(loaded, order) for order in orders]

        return read

    def _line(self, images: Pixels, y: Value) -> Pointer:
        line = self.xp.variable(self.zeros.view(images.first.dtype))
        with self.xp.when(_is_below(self.xp, y, images.rows.size), likely=True):
            line.value = images.first + y * images.row_step
        return opaque(line.value)

    def add(self, sums: Pointer, images: Pixels, grads: Pixels, i: Value, j: Value) -> None:
        """Add to the sums of the tile whose first tap is (i, j). It may overhang the filter."""
        xp, p, variant = self.xp, self.p, self.variant
        taps = variant.height * variant.width
        totals = [xp.variable(self.zero) for _ in range(variant.passes * taps)]
        load = (
            self._broadcast if variant.by_outputs else self._loader(images.first, images.channels)
        )
        read_grads = self._grad_reader(grads)
        rows, cols, kept = preload(p.rows), preload(p.cols), variant.width - variant.fresh
        step, grad_step = preload((images.step, grads.step))
        top = grads.rows.start * rows.stride + i * rows.dilation - rows.before - images.rows.start
        left = grads.cols.start * cols.stride + j * cols.dilation - cols.before - images.cols.start
        length, apart = images.cols.size * step, step * (1 if kept else cols.dilation)
        with xp.loop(0, grads.rows.size) as y:
            ys = (top + y * rows.stride + r * rows.dilation for r in range(variant.height))
            lines = [self._line(images, row) for row in ys]

            def column(at: Value) -> list[Value]:
                found = [xp.variable(self.zero) for _ in lines]
                with xp.when(_is_below(xp, at, length), likely=True):
                    for pixels, line in zip(found, lines, strict=True):
                        pixels.value = load(line + at)
                    for line in lines[-variant.fresh_rows :] if variant.is_in_place else ():
                        line.prefetch(at + p.images.ahead, level=2)
                return [pixels.value for pixels in found]

            window = [[*map(xp.variable, column((left + k) * step))] for k in range(kept)]
            grad, start = xp.variable(grads.first + y * grads.row_step), (left + kept) * step
            with xp.loop(
                start, start + grads.cols.size * cols.stride * step, cols.stride * step
            ) as at:
                columns = [[pixels.value for pixels in old] for old in window]
                columns += [column(at + k * apart) for k in range(variant.fresh)]
                for factor, own in zip(read_grads(grad.value), in_rows(totals, taps), strict=True):
                    for k, total in enumerate(own):
                        pixels = columns[k % variant.width][k // variant.width]
                        total.value = xp.fma(pixels, factor, total.value)
                for old, new in zip(window, columns[variant.fresh :], strict=True):
                    for variable, value in zip(old, new, strict=True):
                        variable.value = value
                if variant.is_in_place:
                    grad.value.prefetch(p.grads.ahead, level=2)
                grad.value += grad_step
        for k, total in enumerate(totals):
            sums.store(k * self.lanes, sums.load(k * self.lanes, self.lanes) + total.value)
