"""Moving between memory and phases: lane x of phase j is the element at ``x * step + j``."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import INT32, DType, is_float
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import (
    concatenate,
    deinterleave,
    interleave,
    picked,
    transposed_squares,
)
from megarray.cpu.targets import Target
from megarray.formulas.rounding import encode
from megarray.plans.encoding import Encoding
from megarray.sizes import floor_power

SHUFFLED_STEP = 4  # Up to here whole vectors are shuffled. Beyond, each lane is loaded alone.
UNIT = 16  # Every target shuffles quickly within so many bytes.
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
        write_pieces(target, interleave(phases))
        return
    for j in reversed(range(0, len(phases), side)):
        rows = transposed_squares([phases[min(j + row, len(phases) - 1)] for row in range(side)])
        for x in range(lanes):
            unit = x // side * side
            target.store(x * step + j, rows[x % side][unit : unit + side])


def write_pieces(target: Pointer, pieces: Sequence[Value], count: Value | None = None) -> None:
    """Store vectors one after another, up to any ``count`` of the target's elements."""
    if count is not None:
        count = count * target.dtype.itemsize // pieces[0].dtype.itemsize
    target, at = target.view(pieces[0].dtype), 0
    for piece in pieces:
        target.store(at, piece, count=None if count is None else count - at)
        at += piece.size


def compacted(words: Sequence[Value], count: int, per_word: int) -> list[Value]:
    """The first ``count`` elements that each lane has in ``words``, lane after lane."""
    width = words[0].size
    lanes = range(0, width, per_word)
    order = [c // per_word * width + lane + c % per_word for lane in lanes for c in range(count)]
    pieces = []
    while order:
        size = min(width, floor_power(len(order)))  # LLVM splits other widths into scalars.
        pieces.append(picked(words, order[:size]))
        order = order[size:]
    return pieces


def encoded_pieces(
    xp: Lanes, phases: Sequence[Value], encoding: Encoding, levels: Sequence[Value], finite: bool
) -> list[Value]:
    """Phases of floats, encoded by a scale and a zero point, and interleaved for ``write_pieces``.

    Narrow elements share 32-bit words first, since words shuffle more cheaply.
    """
    dtype, count = encoding.dtype, len(phases)
    per_word, bits = WORD.itemsize // dtype.itemsize, 8 * dtype.itemsize
    if per_word < 2 or count == 1:
        return interleave([encode(xp, x, encoding, *levels, finite=finite) for x in phases])
    wide = encoding if is_float(dtype) else encoding._replace(dtype=INT32)
    words = [xp.constant(0, INT32)] * len(range(0, count, per_word))
    for j, phase in enumerate(phases):
        x = encode(xp, phase, wide, *levels, finite=finite)
        x = xp.astype(x.view(xp.uint16), INT32) if is_float(dtype) else x
        x = x & (1 << bits) - 1 if dtype.kind == "i" else x
        words[j // per_word] |= x << j % per_word * bits
    if count % per_word == 0:
        return interleave(words)
    return compacted([word.view(dtype) for word in words], count, per_word)
