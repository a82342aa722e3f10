"""From a band's sums to the result: they are converted, packed into words and transposed back."""

from collections.abc import Sequence
from typing import Generic, NamedTuple

import numpy as np

from megarray.arrays import FLOAT32, INT32, DType, is_float
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.jit.routines import Routine
from megarray.cpu.jit.shuffles import transposed
from megarray.cpu.targets.packs import packed_words
from megarray.formulas.interpolation import normalised
from megarray.formulas.resampling import straight
from megarray.formulas.rounding import before_truncation, encode
from megarray.formulas.yuv import to_rgb
from megarray.plans.encoding import Encoding
from megarray.plans.resampling import YUV


class OutputVariant(NamedTuple):
    encoding: Encoding
    normalises: bool
    bounded: bool  # Every value is finite, and far within the range of int32.
    yuv: YUV | None
    transparent_below: float | None  # It is None unless the last channel is opacity.


def finished(
    xp: Lanes, variant: OutputVariant, sums: Sequence[Value], constants: Pointer
) -> list[Value]:
    """Channels as 32-bit words for ``write_columns``. ``constants`` are those of the first."""
    encoding, below = variant.encoding, variant.transparent_below
    if variant.yuv:
        sums = to_rgb(xp, variant.yuv, *sums)
    if below is not None:
        sums = [*(straight(xp, x, sums[-1], below) for x in sums[:-1]), sums[-1]]
    if variant.normalises:
        rows = [constants + 5 * channel for channel in range(len(sums))]
        sums = [normalised(x, at.load(1), at.load(2)) for x, at in zip(sums, rows, strict=True)]
    if encoding.dtype == FLOAT32:
        return [x.view(INT32) for x in sums]
    if is_float(encoding.dtype):
        return [xp.astype(xp.astype(x, encoding.dtype).view(xp.uint16), INT32) for x in sums]
    if variant.bounded and encoding == Encoding.of(encoding.dtype):  # Packing will saturate.
        signed = encoding.low < 0
        return [xp.astype(before_truncation(xp, x, "away", signed=signed), INT32) for x in sums]
    levels = constants.load(3), constants.load(4)
    return [encode(xp, x, encoding._replace(dtype=INT32), *levels) for x in sums]


def word_type(dtype: DType) -> DType:
    """The integers that ``write_columns`` moves a result's elements as."""
    return np.dtype(f"u{dtype.itemsize}") if is_float(dtype) else dtype


@Routine
def write_columns(
    xp: Lanes,
    variant: tuple[DType, int],
    *,
    out: Pointer,
    pitch: Value,
    rows: Value,
    columns: Pointer,
    count: Value,
) -> None:
    """Write ``count`` columns as so many elements in each of ``rows``.

    The variant is the elements' type, and how many columns share a vector of words.
    """
    dtype, packed = variant
    lanes, per_word = xp.lanes(INT32), INT32.itemsize // dtype.itemsize
    width = lanes * per_word
    with xp.loop(0, count, width) as first:
        source, at = columns.view(INT32) + first * (lanes // packed), out.view(dtype) + first
        vectors = [source.load(i * lanes, lanes) for i in range(width // packed)]
        more = per_word // packed
        words = [packed_words(xp, vectors[i * more :][:more], dtype) for i in range(lanes)]
        square = [row.view(dtype) for row in transposed(words)]
        with xp.branch((rows == lanes) & (first + width <= count), likely=True) as (whole, part):
            with whole:
                for row, elements in enumerate(square):
                    at.skip(row * pitch).store(0, elements)
                    # The next call writes here.
                    (at + count).skip(row * pitch).prefetch(write=True)
            with part:
                kept = xp.stack(dtype, lanes * width)
                for row, elements in enumerate(square):
                    kept.store(row * width, elements)
                with xp.loop(0, rows) as y:
                    at.skip(y * pitch).copy_from(kept + y * width, xp.minimum(count - first, width))


class Result(NamedTuple, Generic[Int]):
    """The layout of a result. It has ``planes`` of pixels that have ``pixel_bytes``."""

    height: Int
    width: Int
    planes: Int
    pixel_bytes: Int


def place_of(out: Pointer, result: Result[Value], plane: Value, y: Value, x: Value) -> Pointer:
    """A pixel in a ``plane``, which is counted through all outputs."""
    return out.skip(((plane * result.height + y) * result.width + x) * result.pixel_bytes)


def fill(
    xp: Lanes, at: Pointer, pitch: Value, rows: Value, count: Value, pixel: Pointer, size: Value
) -> None:
    """Repeat a ``pixel`` of ``size`` bytes ``count`` times in each of ``rows``."""
    nbytes, done = count * size, xp.variable(size)
    at.copy_from(pixel, size)
    with xp.repeat(lambda: done.value < nbytes):
        (at + done.value).copy_from(at, xp.minimum(done.value, nbytes - done.value))
        done.value *= 2
    with xp.loop(1, rows) as row:
        (at + row * pitch).copy_from(at, nbytes)
