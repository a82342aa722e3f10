"""The last stage: converting values to the output's type and writing them in its layout."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from megarray.arrays import INT32, DType
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import interleave, picked
from megarray.cpu.warp.records import Record
from megarray.cpu.warp.variant import Variant
from megarray.formulas.rounding import encode
from megarray.sizes import power_of_two

# Writes a record's pixels, given the place of the first.
Writer = Callable[[Pointer], None]

MAX_REPEATED_BYTES = 16  # of a pixel that fills registers


class Destination(NamedTuple):
    """Where a pass over a block goes."""

    place: Callable[[Record], Pointer]
    step: Value  # elements from plane to plane, or if there are no planes, from pixel to pixel
    pixels: Value | int  # of a record


def packed(words: Sequence[Value], count: int, per_word: int) -> list[Value]:
    """The first ``count`` elements that each lane has in ``words``, lane after lane."""
    width = words[0].size
    lanes = range(0, width, per_word)
    order = [c // per_word * width + lane + c % per_word for lane in lanes for c in range(count)]
    pieces = []
    while order:  # LLVM splits a vector of any other width into scalars
        size = min(width, power_of_two(len(order) + 1) // 2)
        pieces.append(picked(words, order[:size]))
        order = order[size:]
    return pieces


def repeated(pixel: Pointer, count: int, lanes: int) -> list[Value]:
    """The ``count`` elements at ``pixel`` for each lane, in pieces of a width that suits LLVM."""
    elements, width = pixel.load(0, count), lanes * math.gcd(count, 4)
    starts = range(0, count * lanes, width)
    return [elements[[(start + i) % count for i in range(width)]] for start in starts]


def _as_pixels(xp: Lanes, values: Sequence[Value], dtype: DType) -> list[Value]:
    """Channels interleaved. Small ones share words first, since words shuffle more cheaply."""
    count, lanes, per_word = len(values), values[0].size, 4 // dtype.itemsize
    if per_word < 2 or count == 1:
        return interleave([xp.astype(value, dtype) for value in values])
    bits, words = 8 * dtype.itemsize, []
    for first in range(0, count, per_word):
        word = xp.constant(0, INT32, lanes)
        for place, value in enumerate(values[first : first + per_word]):
            if dtype.kind == "f":
                value = xp.astype(value.view(xp.uint16), INT32)
            word = word | (value & (1 << bits) - 1 if dtype.kind == "i" else value) << place * bits
        words.append(word)
    if count % per_word == 0:
        return [word.view(dtype) for word in interleave(words)]
    return packed([word.view(dtype) for word in words], count, per_word)


def write(out: Pointer, pieces: Sequence[Value], count: Value | int | None = None) -> None:
    """Store ``pieces`` one after another, up to a ``count`` that is known only at run time."""
    at = 0
    for piece in pieces:
        out.store(at, piece, count=count - at if isinstance(count, Value) else None)
        at += piece.size


def writer(
    xp: Lanes,
    variant: Variant,
    values: Sequence[Value],
    levels: tuple[Value, Value],
    out: Destination,
) -> Writer:
    """Encode a record's values by ``levels``, a scale and a zero point, ready to be written."""
    encoding, dtype, bundle = variant.encoding, variant.encoding.dtype, variant.bundle
    if dtype.kind != "f" and dtype.itemsize < 4:
        encoding = encoding._replace(dtype=INT32)
    finite = variant.dtype.kind != "f" and not variant.normalises
    values = [encode(xp, v, encoding, *levels, finite=finite) for v in values]
    if variant.writes == "planes" or variant.stays_interleaved:
        pieces = [xp.astype(value, dtype) for value in values]
    else:
        pieces = _as_pixels(xp, values, dtype)
    if variant.writes == "parts":
        staging = xp.stack(dtype, bundle * values[0].size)
        write(staging, pieces)

    def write_record(row: Pointer) -> None:
        if variant.writes == "planes":
            for plane, piece in enumerate(pieces):
                write(row + out.step * plane, [piece], out.pixels)
        elif variant.writes == "pixels":
            write(row, pieces, out.pixels * bundle)
        else:
            with xp.loop(0, out.pixels) as lane:
                (row + lane * out.step).copy_from(staging + lane * bundle, bundle)

    return write_record


def repeater(xp: Lanes, variant: Variant, pixel: Pointer, out: Destination) -> Writer:
    """For a record whose pixels all have the bytes of ``pixel``."""
    size = variant.pixel_bytes
    if variant.writes != "parts" and size <= MAX_REPEATED_BYTES:
        pieces = repeated(pixel.view(xp.uint8), size, xp.lanes(INT32))
        return lambda row: write(row.view(xp.uint8), pieces, out.pixels * size)
    step = out.step * variant.dtype.itemsize if variant.writes == "parts" else size

    def write_record(row: Pointer) -> None:
        with xp.loop(0, out.pixels) as lane:
            (row.view(xp.uint8) + lane * step).copy_from(pixel, size)

    return write_record
