"""Winograd's minimal filtering for 3 x 3 filters.

A tile of outputs is ``outputs(filters(g) * inputs(d))``, with far fewer products than the sums
of its windows. Each transform acts on one axis; ``on_both_axes`` makes it two-dimensional.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

Line = Sequence[Any]

# By tile size. Polynomials are evaluated at 0, at plus and minus each of these, and at infinity.
# These two give half the round-off error that the usual 1 and 2 do.
POINTS = {2: (1.0,), 4: (0.625, 1.5)}


def _without_roots(values: Line, points: Sequence[float]) -> Line:
    """``values`` correlated with the product of x^2 - point^2 for each point."""
    for point in points:
        values = [far - point**2 * near for near, far in zip(values, values[2:], strict=False)]
    return values


def inputs(values: Line, tile: int) -> Line:
    """Transform ``tile`` + 2 inputs."""
    points = POINTS[tile]
    first, last = _without_roots(values, points)
    middle = []
    for point in points:
        odd, even = _without_roots(values[1:-1], [other for other in points if other != point])
        middle += [even + point * odd, even + -point * odd]
    return [first, *middle, last]


def filters(taps: Line, tile: int) -> Line:
    """Transform three taps into ``tile`` + 2 values."""
    points, middle = POINTS[tile], []
    for point in points:
        others = math.prod(point**2 - other**2 for other in points if other != point)
        weight = 1 / (2 * point**2 * others)
        even, odd = weight * taps[0] + weight * point**2 * taps[2], weight * point * taps[1]
        middle += [even + odd, even - odd]
    return [taps[0] * (1 / math.prod(-(point**2) for point in points)), *middle, taps[2]]


def outputs(products: Line, tile: int) -> Line:
    """Turn ``tile`` + 2 summed products into ``tile`` outputs."""
    pairs = [(a + b, a - b) for a, b in zip(products[1:-1:2], products[2:-1:2], strict=True)]
    ends, results = {0: [products[0]], tile - 1: [products[-1]]}, []
    for power in range(tile):
        terms = [p**power * pair[power % 2] for p, pair in zip(POINTS[tile], pairs, strict=True)]
        first, *rest = ends.get(power, []) + terms
        results.append(sum(rest, first))
    return results


def on_both_axes(
    transform: Callable[[Line, int], Line], element: Callable[[int, int], Any], size: int, tile: int
) -> list[Line]:
    """The rows of a transformed square of ``size``, whose elements are asked for by column."""
    columns = [transform([element(i, j) for i in range(size)], tile) for j in range(size)]
    return [transform(row, tile) for row in zip(*columns, strict=True)]
