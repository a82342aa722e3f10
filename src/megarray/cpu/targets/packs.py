"""Narrowing 32-bit integers with saturation."""

from collections.abc import Sequence

import numpy as np

from megarray.arrays import INT32, DType
from megarray.cpu.jit.lanes import Lanes
from megarray.cpu.jit.values import Value, ir_type

_NAMES = {32: "llvm.x86.avx2.{}", 64: "llvm.x86.avx512.{}.512"}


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
