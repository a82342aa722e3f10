"""Transposing small squares of lanes, which every target does quickly within 16 bytes."""

from collections.abc import Callable, Sequence

from megarray.cpu.simd.values import Value


def transposed_squares(rows: Sequence[Value]) -> Sequence[Value]:
    """Cut ``rows``, a power of two of them, into squares side by side, and transpose each."""
    side, lanes = len(rows), rows[0].size
    low = [x // side * side + x % side // 2 + x % 2 * lanes for x in range(lanes)]
    orders = low, [x + side // 2 for x in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [a.shuffle(b, order) for a, b in pairs for order in orders]
    return rows


def halved(x: Value, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
    """The halves of ``x`` combined, again and again, until ``lanes`` are left."""
    while x.size > lanes:
        x = combine(x[: x.size // 2], x[x.size // 2 :])
    return x
