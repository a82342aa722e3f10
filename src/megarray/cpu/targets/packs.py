"""Narrowing integers with saturation."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.shuffles import concatenate
from megarray.cpu.jit.values import Value, ir_type
from megarray.cpu.targets.capabilities import Target

_NAMES = {32: "llvm.x86.avx2.{}", 64: "llvm.x86.avx512.{}.512"}


def can_pack(target: Target) -> bool:
    return target.vector_bytes in _NAMES


def _packed(xp: Lanes, a: Value, b: Value, dtype: DType) -> Value:
    """Each 16 bytes of the result hold those of ``a`` and then of ``b``, at half the width."""
    name = f"pack{'s' if dtype.kind == 'i' else 'u'}s{'wb' if dtype.itemsize == 1 else 'dw'}"
    kind = ir_type(dtype, 2 * a.size)
    return Value(xp, xp.call(_NAMES[xp.target.vector_bytes].format(name), kind, a.ir, b.ir), dtype)


def packed_words(xp: Lanes, vectors: Sequence[Value], dtype: DType) -> Value:
    """Full registers of int32 as one, whose lanes hold a saturated ``dtype`` from each in turn."""
    count, bits = len(vectors), 8 * dtype.itemsize
    if count == 1:
        return vectors[0]
    if xp.target.vector_bytes not in _NAMES:
        limits, word = np.iinfo(dtype), xp.constant(0, INT32)
        for i, x in enumerate(vectors):
            word |= (
                xp.minimum(xp.maximum(x, limits.min), limits.max) & (1 << bits) - 1
            ) << i * bits
        return word
    if count == 4:
        vectors = [_packed(xp, vectors[i], vectors[i + 1], xp.int16) for i in (0, 2)]
    narrow, unit = _packed(xp, vectors[0], vectors[1], dtype), 4 * count
    order = [i // unit * unit + i % count * 4 + i % unit // count for i in range(narrow.size)]
    return narrow[order].view(INT32)


def narrowed(xp: Lanes, vectors: Sequence[Value], dtype: DType) -> Value:
    """Full registers of int16 or int32, one after another, saturated to a ``dtype`` no wider."""
    source, limits = vectors[0].dtype, np.iinfo(dtype)
    count = source.itemsize // dtype.itemsize
    if xp.target.vector_bytes not in _NAMES or count == 1 or len(vectors) < 2:
        high = min(limits.max, np.iinfo(source).max)
        return xp.astype(xp.minimum(xp.maximum(concatenate(vectors), limits.min), high), dtype)
    parts, side = [], xp.target.vector_bytes // 16
    for first in range(0, len(vectors), count):
        own = list(vectors[first : first + count])
        size = len(own) * own[0].size
        own += own[-1:] * (count - len(own))
        if count == 4:
            own = [_packed(xp, own[i], own[i + 1], xp.int16) for i in (0, 2)]
        words, run = _packed(xp, own[0], own[1], dtype).view(INT32), 4 // count
        order = [4 * i + run * j + k for j in range(count) for i in range(side) for k in range(run)]
        parts.append(words[order].view(dtype)[:size])
    return concatenate(parts)
