"""The third stage: blending fetched taps into one value for each channel."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import deinterleave
from megarray.cpu.warp.records import Record
from megarray.cpu.warp.variant import Variant
from megarray.formulas import interpolation


def element(xp: Lanes, words: Sequence[Value], number: int, dtype: DType) -> Value:
    """Element ``number`` of each lane's run, from the run's transposed words."""
    if dtype.itemsize >= 4:
        return words[number].view(dtype)
    bits = 8 * dtype.itemsize
    word, place = divmod(number * bits, 32)
    if dtype.kind == "f":
        return xp.astype(words[word] >> place, xp.uint16).view(dtype)
    if dtype.kind == "b":  # any byte but 0 is true
        return xp.minimum(element(xp, words, number, xp.uint8), 1)
    if dtype.kind == "i":
        return (words[word] << 32 - bits - place).view(INT32) >> 32 - bits
    if 0 < place < 32 - bits and xp.target.vector_bytes > 16:  # one shuffle, not shift and mask
        octets = words[word].view(xp.uint8)
        order = [i + place // 8 if i % 4 == 0 else octets.size for i in range(octets.size)]
        return octets.shuffle(xp.constant(0, xp.uint8, octets.size), order).view(INT32)
    return (words[word] >> place & (1 << bits) - 1).view(INT32)


def _transposed(xp: Lanes, slots: Pointer, length: int) -> list[Value]:
    """From ``length`` elements for each lane, a vector for each element."""
    lanes = xp.lanes(xp.float32)
    return deinterleave([slots.load(i * lanes, lanes) for i in range(length)])


def _weighted(
    xp: Lanes, variant: Variant, field: Pointer, taps: Sequence[Sequence[Value]]
) -> list[Value]:
    """Each channel's blend of ``taps``, by the weights in a record's ``field``."""
    lanes = xp.lanes(xp.float32)
    weights = [field.load(tap * lanes, lanes) for tap in range(variant.taps)]
    channels = zip(*taps, strict=True)
    return [interpolation.blend(xp, weights, c, finite=not variant.careful) for c in channels]


def _across(xp: Lanes, variant: Variant, record: Record, elements: Sequence[Value]) -> list[Value]:
    if variant.taps == 1:
        return list(elements)
    pixels = [elements[tap * variant.bundle :][: variant.bundle] for tap in range(variant.taps)]
    return _weighted(xp, variant, record.x_weights, pixels)


def fetched_words(xp: Lanes, variant: Variant, record: Record, row: int) -> list[Value]:
    """A vector for each word of one row of a record's ``runs``."""
    word = np.dtype(f"u{max(variant.dtype.itemsize, 4)}")
    slots = record.runs.skip(row * xp.lanes(xp.float32) * variant.slot_bytes).view(word)
    return _transposed(xp, slots, variant.slot_bytes // word.itemsize)


def across_words(
    xp: Lanes, variant: Variant, record: Record, words: Sequence[Value]
) -> list[Value]:
    """Each channel's blend of one row of taps."""
    elements = (element(xp, words, i, variant.dtype) for i in range(variant.taps * variant.bundle))
    return _across(xp, variant, record, [xp.astype(value, variant.real) for value in elements])


def interpolated(xp: Lanes, variant: Variant, record: Record) -> list[Value]:
    """Each channel's blend of all taps."""
    if variant.columns_first:
        return _across(xp, variant, record, _transposed(xp, record.sums, variant.padded_elements))
    rows = [
        across_words(xp, variant, record, fetched_words(xp, variant, record, row))
        for row in range(variant.taps)
    ]
    return rows[0] if variant.taps == 1 else _weighted(xp, variant, record.y_weights, rows)
