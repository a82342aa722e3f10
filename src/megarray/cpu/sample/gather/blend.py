"""The third stage: blending fetched taps into one value for each channel."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import INT32, is_float
from megarray.cpu.jit import Lanes, Value
from megarray.cpu.jit.shuffles import deinterleave
from megarray.cpu.sample.gather.records import Record, load_vectors
from megarray.cpu.sample.gather.variant import GatherVariant
from megarray.formulas import interpolation


def element(xp: Lanes, variant: GatherVariant, words: Sequence[Value], number: int) -> Value:
    """Element ``number`` of each lane's run as a float, from the run's transposed words."""
    dtype, bits = variant.dtype, 8 * variant.dtype.itemsize
    word, place = divmod(number * bits, max(bits, 32))
    if bits >= 32:
        x = words[word].view(dtype)
    elif is_float(dtype):
        x = xp.astype(words[word] >> place, xp.uint16).view(dtype)
    elif dtype.kind == "i":
        x = (words[word] << 32 - bits - place).view(INT32) >> 32 - bits
    else:
        x = (words[word] >> place & (1 << bits) - 1).view(INT32)
    # Any byte but 0 is a true bool.
    return xp.astype(xp.minimum(x, 1) if dtype.kind == "b" else x, variant.compute_dtype)


def weighted(
    xp: Lanes, variant: GatherVariant, weights: Sequence[Value], taps: Sequence[Sequence[Value]]
) -> list[Value]:
    """Each channel's blend of ``taps``. A single tap has no weight."""
    if variant.taps == 1:
        return list(taps[0])
    channels = zip(*taps, strict=True)
    return [interpolation.blend(xp, weights, c, finite=not variant.careful) for c in channels]


def _across(xp: Lanes, variant: GatherVariant, record: Record, run: Sequence[Value]) -> list[Value]:
    pixels = [run[tap * variant.bundle :][: variant.bundle] for tap in range(variant.taps)]
    return weighted(xp, variant, load_vectors(record.x_weights, variant.taps), pixels)


def across_words(
    xp: Lanes, variant: GatherVariant, record: Record, words: Sequence[Value]
) -> list[Value]:
    """Each channel's blend of a run, given a vector for each of its words."""
    elements = [element(xp, variant, words, i) for i in range(variant.taps * variant.bundle)]
    return _across(xp, variant, record, elements)


def run_words(variant: GatherVariant, record: Record, row: int) -> list[Value]:
    """A vector for each word in one row of a record's ``runs``."""
    word = np.dtype(f"u{max(variant.dtype.itemsize, 4)}")
    slots = record.runs.skip(row * variant.lanes * variant.slot_bytes).view(word)
    return deinterleave(load_vectors(slots, variant.slot_bytes // word.itemsize))


def across_run(xp: Lanes, variant: GatherVariant, record: Record, row: int) -> list[Value]:
    """Each channel's blend of one row of a record's ``runs``."""
    return across_words(xp, variant, record, run_words(variant, record, row))


def grid_blend(
    xp: Lanes, variant: GatherVariant, fractions: Sequence[Value], taps: Sequence[Sequence[Value]]
) -> list[Value]:
    """Each channel's blend of its taps, given row by row. It rounds as ``interpolated`` does."""
    weights, count = [interpolation.weights(xp, t, variant.taps) for t in fractions], variant.taps
    pixels = [*zip(*taps, strict=True)]
    lines = [pixels[first : first + count] for first in range(0, len(pixels), count)]
    if variant.columns_first:
        lines, weights = [pixels[first::count] for first in range(count)], weights[::-1]
    return weighted(xp, variant, weights[1], [weighted(xp, variant, weights[0], x) for x in lines])


def interpolated(xp: Lanes, variant: GatherVariant, record: Record) -> list[Value]:
    """Each channel's blend of all taps."""
    if variant.columns_first:
        sums = deinterleave(load_vectors(record.sums, variant.padded_elements))
        return _across(xp, variant, record, sums)
    rows = [across_run(xp, variant, record, row) for row in range(variant.taps)]
    return weighted(xp, variant, load_vectors(record.y_weights, variant.taps), rows)
