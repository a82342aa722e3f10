"""The store: it normalises values, converts them to the result's type, and writes its layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import Generic, Literal, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, Array, DType, is_float
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.common.phases import WORD, compacted, encoded_pieces, write_pieces
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.runtime import Call
from megarray.cpu.sample.gather.variant import WHOLE
from megarray.formulas.interpolation import normalised
from megarray.formulas.rounding import encode
from megarray.plans.encoding import Encoding
from megarray.plans.qparams import QParams
from megarray.plans.resampling import ResamplingPlan
from megarray.plans.warp import WarpPlan

OUT, CONSTANTS = range(2)  # These are the first arrays of a launch.
MAX_REPEATED_BYTES = 16  # A border pixel up to this size is repeated in registers.


class StoreVariant(NamedTuple):
    encoding: Encoding
    compute_dtype: DType
    bundle: int  # One pass writes so many channels: whole pixels, parts of them, or planes.
    writes: Literal["pixels", "parts", "planes"]
    copies: bool
    normalises: bool
    finite: bool
    narrow: bool  # The result has fewer columns than a register has lanes.

    @property
    def is_flat(self) -> bool:
        """Whether the elements that one pass writes to a row are consecutive."""
        return self.writes == "pixels" or (self.writes == "planes" and self.bundle == 1)

    @staticmethod
    def of(plan: WarpPlan, bundle: int, lanes: int) -> "StoreVariant":
        planar, normalises = plan.out_format == "NCHW" and plan.channels > 1, plan.normalises
        return StoreVariant(
            encoding=Encoding(np.dtype(f"V{plan.dtype.itemsize}"))
            if plan.copies
            else plan.encoding,
            compute_dtype=FLOAT32 if plan.copies else plan.compute_dtype,
            bundle=bundle,
            writes="planes" if planar else "pixels" if bundle == plan.channels else "parts",
            copies=plan.copies,
            normalises=normalises,
            finite=not (plan.copies or normalises or is_float(plan.dtype)),
            narrow=plan.out_size[1] < lanes,
        )


class StoreParams(NamedTuple, Generic[Int]):
    height: Int
    width: Int
    channels: Int


def store_constants(plan: ResamplingPlan, qparams: QParams) -> Array:
    """Each channel's border value, shift, gain, scale and zero point, or a copy's border pixel."""
    if plan.copies:
        # Spare elements let a kernel load a whole word from any channel on.
        return np.array(plan.border_value + plan.border_value[:1] * 3, plan.dtype)
    levels = qparams.out_scale, qparams.out_zero_point
    channels = zip(plan.border_value, *plan.normalisation(qparams), strict=True)
    with np.errstate(over="ignore"):
        return np.array([(*own, *levels) for own in channels], plan.compute_dtype)


class Store:
    """Writes a register of pixels at a time to one output, in the bundle from ``channel`` on."""

    def __init__(
        self,
        xp: Lanes,
        call: Call,
        p: StoreParams[Value],
        variant: StoreVariant,
        number: Value,
        channel: Value,
    ) -> None:
        self.xp, self.variant, self.lanes, self._width = xp, variant, xp.lanes(FLOAT32), p.width
        self.pixels = p.width if variant.narrow else self.lanes  # One write has so many.
        steps = {"planes": 1, "pixels": variant.bundle}
        self.step = steps.get(variant.writes, p.channels)  # Pixels are so many elements apart.
        self._plane, dtype = p.height * p.width, variant.encoding.dtype
        first = channel * self._plane if variant.writes == "planes" else channel
        self._start = call.array(OUT, dtype) + number * self._plane * p.channels + first
        self.border_pixel = call.array(CONSTANTS, dtype) + channel
        if not variant.copies:
            row = call.array(CONSTANTS, variant.compute_dtype) + 5 * channel
            self.fills, self._shifts, self._gains = (
                [xp.splat(row.load(5 * c + k), self.lanes) for c in range(variant.bundle)]
                for k in range(3)
            )
            self._levels = row.load(3), row.load(4)

    def place(self, pixel: Value) -> Pointer:
        """The first element of a pixel, which is counted through all rows."""
        return self._start + pixel * self.step

    def prefetch(self, pixel: Value) -> None:
        planes = self.variant.bundle if self.variant.writes == "planes" else 1
        nbytes = self.lanes * self.variant.bundle // planes * self._start.dtype.itemsize
        for plane, at in product(range(planes), range(0, nbytes, CACHE_LINE)):
            (self.place(pixel) + self._plane * plane).skip(at).prefetch(write=True)

    def with_borders(self, values: Sequence[Value], share: Value) -> Iterator[Value]:
        """``values`` plus a ``share`` of the border value. A share of 1 gives it exactly."""
        for value, fill in zip(values, self.fills, strict=True):
            with self.xp.contracting():
                mixed = self.xp.where(share != 0, value + share * fill, value)
            yield self.xp.where(share == 1, fill, mixed)

    def over_border(self, values: Sequence[Value], share: Value) -> list[Value]:
        """A ``share`` of ``values``, and the border value for the rest. 0 and 1 are exact."""
        xp = self.xp
        if self.variant.copies:
            return [xp.where(share, values[0], self.border_pixel.view(WORD).load())]
        if values[0].dtype != INT32:
            return [*self.with_borders([value * share for value in values], 1 - share)]
        levels = (xp.floor((fill + 0.5) * WHOLE) for fill in self.fills)
        pairs = zip(values, levels, strict=True)
        return [xp.astype(xp.fma(xp.astype(x, FLOAT32) - k, share, k), INT32) for x, k in pairs]

    def encoded(self, value: Value) -> Value:
        """Elements of the result, from floats that need no normalising."""
        return encode(
            self.xp, value, self.variant.encoding, *self._levels, finite=self.variant.finite
        )

    def write(self, pixel: Value, values: Sequence[Value]) -> None:
        """Write each channel's floats, or a vector of bytes or words that start with a pixel."""
        self._writer(values)(self.place(pixel))

    def fill(self, left: Value, top: Value, right: Value, bottom: Value) -> None:
        """Give a box the border value, in whole registers. None passes the end of a row."""
        xp, width, last_x = self.xp, self._width, self._width - self.pixels
        write = self.border_writer()
        nbytes = self.variant.bundle * self._start.dtype.itemsize
        # Narrow pixels make short stores, so several share one step of a loop.
        step = self.lanes * (4 if self.variant.is_flat and nbytes <= 2 else 1)
        rest = left + xp.maximum(xp.minimum(right, width) - left, 0) // step * step
        with xp.loop(top * width, bottom * width, width) as row:
            with xp.loop(row + left, row + rest, step) as pixel:
                for skipped in range(0, step, self.lanes):
                    write(self.place(pixel + skipped))
            with xp.loop(rest, right, self.lanes) as x:
                write(self.place(row + xp.minimum(x, last_x)))

    def border_writer(self) -> Callable[[Pointer], None]:
        return self._repeater() if self.variant.copies else self._writer(self.fills)

    def _writer(self, values: Sequence[Value]) -> Callable[[Pointer], None]:
        """Encode each channel's values, and return a function that writes them to a place."""
        xp, variant = self.xp, self.variant
        if variant.normalises:
            values = [*map(normalised, values, self._shifts, self._gains)]
        encoding, finite, is_planar = variant.encoding, variant.finite, variant.writes == "planes"
        if values[0].dtype == xp.uint8:
            planes = [list(values)]
        elif values[0].dtype == WORD:
            count = variant.bundle if is_planar else 1
            nbytes = variant.bundle // count * encoding.dtype.itemsize
            words = ((values[0] >> 8 * plane).view(xp.uint8) for plane in range(count))
            planes = [compacted([word], nbytes, WORD.itemsize) for word in words]
        else:
            groups = [[value] for value in values] if is_planar else [values]
            planes = [encoded_pieces(xp, group, encoding, self._levels, finite) for group in groups]
        if variant.writes != "parts":
            return partial(self._write_planes, planes)
        staging = xp.stack(encoding.dtype, variant.bundle * self.lanes)
        write_pieces(staging, planes[0])
        return partial(self._write_each_pixel, staging, variant.bundle)

    def _repeater(self) -> Callable[[Pointer], None]:
        """A function that writes the bytes of the border pixel to each pixel of a place."""
        size = self.variant.bundle * self._start.dtype.itemsize
        if self.variant.writes == "parts" or size > MAX_REPEATED_BYTES:
            return partial(self._write_each_pixel, self.border_pixel, 0)
        pixel = self.border_pixel.view(self.xp.uint8).load(0, size)
        width = self.lanes * math.gcd(size, 4)  # LLVM splits other widths into scalars.
        starts = range(0, size * self.lanes, width)
        pieces = [pixel[[i % size for i in range(start, start + width)]] for start in starts]
        return partial(self._write_planes, [pieces])

    def _write_planes(self, planes: list[list[Value]], place: Pointer) -> None:
        count = self._width * self.step if self.variant.narrow else None
        for plane, pieces in enumerate(planes):
            write_pieces(place + self._plane * plane, pieces, count)

    def _write_each_pixel(self, source: Pointer, step: int, place: Pointer) -> None:
        with self.xp.loop(0, self.pixels) as lane:
            (place + lane * self.step).copy_from(source + lane * step, self.variant.bundle)
