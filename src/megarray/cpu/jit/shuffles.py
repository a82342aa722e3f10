"""Moving lanes between registers."""

from collections.abc import Callable, Sequence

from megarray.cpu.jit.values import Value


def concatenate(parts: Sequence[Value]) -> Value:
    """One vector with the lanes of all ``parts``, in order."""
    if len(parts) == 1:
        return parts[0]
    half = 1 << (len(parts) - 1).bit_length() - 1
    a, b = concatenate(parts[:half]), concatenate(parts[half:])
    width = max(a.size, b.size)
    order = [*range(a.size), *range(width, width + b.size)]
    return widened(a, width).shuffle(widened(b, width), order)


def widened(x: Value, size: int) -> Value:
    """``x`` followed by lanes that are never looked at."""
    return x if x.size == size else x[[*range(x.size), *[None] * (size - x.size)]]


def picked(sources: Sequence[Value], order: Sequence[int | None]) -> Value:
    """Lanes picked from equally wide ``sources``, which are numbered through."""
    width = sources[0].size
    used = sorted({lane // width for lane in order if lane is not None})
    if len(used) <= 2:
        a, b = used[0], used[-1]
        places = {a: 0} if a == b else {a: 0, b: width}
        lanes = [None if i is None else places[i // width] + i % width for i in order]
        return sources[a].shuffle(sources[b], lanes)
    split = used[(len(used) + 1) // 2] * width
    low = picked(sources, [i if i is not None and i < split else None for i in order])
    high = picked(sources, [i if i is not None and i >= split else None for i in order])
    merged = [None if i is None else n + len(order) * (i >= split) for n, i in enumerate(order)]
    return low.shuffle(high, merged)


def interleave(streams: Sequence[Value]) -> list[Value]:
    """As many vectors as ``streams``, holding lane 0 of each stream, then lane 1, and so on."""
    count, width = len(streams), streams[0].size
    if count > 2 and count % 2 == 0:
        pairs = zip(interleave(streams[0::2]), interleave(streams[1::2]), strict=True)
        return [vector for pair in pairs for vector in interleave(pair)]
    order = [i % count * width + i // count for i in range(count * width)]
    return [picked(streams, order[k * width : (k + 1) * width]) for k in range(count)]


def deinterleave(vectors: Sequence[Value]) -> list[Value]:
    """The inverse of ``interleave``. With as many vectors as lanes, either is a transpose."""
    count, width = len(vectors), vectors[0].size
    if count > 2 and count % 2 == 0:
        pairs = [deinterleave(vectors[k : k + 2]) for k in range(0, count, 2)]
        even, odd = (deinterleave([pair[parity] for pair in pairs]) for parity in range(2))
        return [stream for pair in zip(even, odd, strict=True) for stream in pair]
    return [picked(vectors, range(k, count * width, count)) for k in range(count)]


def transposed_squares(rows: Sequence[Value]) -> Sequence[Value]:
    """Cut ``rows``, a power of two of them, into squares side by side, and transpose each."""
    side, lanes = len(rows), rows[0].size
    low = [x // side * side + x % side // 2 + x % 2 * lanes for x in range(lanes)]
    orders = low, [x + side // 2 for x in low]
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        rows = [a.shuffle(b, order) for a, b in pairs for order in orders]
    return rows


def transposed(square: list[Value]) -> list[Value]:
    """As many vectors as lanes. It works within each 16 bytes first, which is the cheapest."""
    lanes, side = len(square), 16 // square[0].dtype.itemsize
    rows = [row for i in range(0, lanes, side) for row in transposed_squares(square[i : i + side])]
    even = [x // side * 2 * side + x % side for x in range(lanes)]
    for _ in range((lanes // side).bit_length() - 1):
        pairs = [(rows[i], rows[i + side]) for i in even[: lanes // 2]]
        rows = [a.shuffle(b, [x + odd for x in even]) for odd in (0, side) for a, b in pairs]
    return rows


def lane_sums(vectors: Sequence[Value]) -> Value:
    """A lane for the sum of each vector's lanes. Idle lanes may follow."""
    size = vectors[0].size
    for _ in range(size.bit_length() - 1):
        if len(vectors) == 1:
            vectors = [vectors[0][0::2] + vectors[0][1::2]]
            continue
        pairs = zip(vectors[0::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [Value.__add__(*deinterleave(pair)) for pair in pairs]
    return concatenate(vectors)


def folded_to(x: Value, combine: Callable[[Value, Value], Value], lanes: int) -> Value:
    """The halves of ``x`` combined, again and again, until ``lanes`` are left."""
    while x.size > lanes:
        x = combine(x[: x.size // 2], x[x.size // 2 :])
    return x


def folded(x: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All lanes combined into a scalar, by halving. The width must be a power of two."""
    return folded_to(x, combine, 1)[0]
