"""Moving between memory and phases: lane x of phase j is the element at ``x * step + j``."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import DType
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import concatenate, deinterleave, interleave, transposed_squares
from megarray.cpu.targets import Target

SHUFFLED_STEP = 4  # up to here, whole vectors are shuffled; beyond, each lane is loaded by itself
UNIT = 16  # bytes. Every target shuffles quickly within so many.
WORD = np.dtype("u4")


def phase_lanes(target: Target, dtype: DType) -> int:
    """The lanes of a phase. Narrow elements travel in 32-bit words."""
    return max(target.vector_bytes // max(dtype.itemsize, WORD.itemsize), UNIT // WORD.itemsize)


def phases_at_once(step: int, dtype: DType) -> int:
    """How many phases are best moved together."""
    return step if step <= SHUFFLED_STEP else min(step, UNIT // dtype.itemsize)


def read_phases(
    xp: Lanes, source: Pointer, step: Value | int, count: int, lanes: int
) -> list[Value]:
    """The first ``count`` phases. Reads stay within ``lanes * step`` elements and one ``UNIT``."""
    dtype = source.dtype
    word = dtype if dtype.itemsize >= WORD.itemsize else WORD
    packed, side = word.itemsize // dtype.itemsize, UNIT // word.itemsize

    def shuffled(start: Pointer, ways: int) -> list[Value]:
        return deinterleave([start.load(k * lanes, lanes) for k in range(ways)])

    def square(start: Pointer) -> Sequence[Value]:
        units = [(start + x * step).view(word).load(0, side) for x in range(lanes)]
        return transposed_squares([concatenate(units[row::side]) for row in range(side)])

    if isinstance(step, int) and step % packed == 0 and step // packed <= SHUFFLED_STEP:
        words = shuffled(source.view(word), step // packed)
    elif isinstance(step, int) and step <= SHUFFLED_STEP:
        return shuffled(source, step)[:count]
    else:
        words = [w for j in range(0, count, side * packed) for w in square(source + j)]
    if packed == 1:
        return words[:count]
    bits = np.dtype(f"u{dtype.itemsize}")
    shifted = (words[j // packed] >> 8 * dtype.itemsize * (j % packed) for j in range(count))
    return [xp.astype(x, bits).view(dtype) for x in shifted]


def write_phases(target: Pointer, step: Value | int, phases: Sequence[Value]) -> None:
    """The inverse of ``read_phases``, for elements of 4 or 8 bytes.

    Up to one ``UNIT`` after the last phase may be overwritten in each lane, unless another of
    these phases is there.
    """
    lanes, side = phases[0].size, UNIT // target.dtype.itemsize
    if isinstance(step, int) and step <= SHUFFLED_STEP:
        for k, vector in enumerate(interleave(phases)):
            target.store(k * lanes, vector)
        return
    for j in reversed(range(0, len(phases), side)):
        rows = transposed_squares([phases[min(j + row, len(phases) - 1)] for row in range(side)])
        for x in range(lanes):
            unit = x // side * side
            target.store(x * step + j, rows[x % side][unit : unit + side])
