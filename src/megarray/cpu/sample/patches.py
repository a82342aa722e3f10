"""Coordinates in square patches, which is how windows take them.

A patch of 4 x 4 output pixels fills a register. Four patches side by side are a group, and 4 x 4
groups are a band. A band's patches are numbered across each strip of four rows, and then down.
"""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

from megarray.arrays import INT32
from megarray.cpu.jit import Value
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.jit.shuffles import folded
from megarray.cpu.jit.values import BOOL
from megarray.cpu.sample.gather.records import load_vectors

SIDE = 4
LANES = SIDE * SIDE
BAND_WIDTH, BAND_HEIGHT = SIDE * LANES, LANES
BAND_PATCHES = SIDE * LANES


class Band(NamedTuple):
    """Its last column and strip of groups move back to start at ``last_x`` and ``last_y``."""

    left: Value
    top: Value
    last_x: Value
    last_y: Value
    columns: Value
    strips: Value

    def x(self, column: Value) -> Value:
        return column.xp.minimum(self.left + column * LANES, self.last_x)

    def y(self, strip: Value) -> Value:
        return strip.xp.minimum(self.top + strip * SIDE, self.last_y)


class Patch(NamedTuple):
    """Positions from a patch's corner. A base is one more where it has a carry that holds."""

    bases: Sequence[Value]
    fractions: Sequence[Value]
    carries: Sequence[Value] = ()


def regrouped(vectors: Sequence[Value]) -> list[Value]:
    """A group's patches from its rows, or its rows from its patches."""
    even = [i // SIDE * 2 * SIDE + i % SIDE for i in range(LANES)]
    orders = even, [i + SIDE for i in even]
    for _ in range(2):
        pairs = vectors[:2], vectors[2:]
        vectors = [opaque(a.shuffle(b, order)) for order in orders for a, b in pairs]
    return list(vectors)


class Patches:
    """The patches of any source, from its walks. A source may have a quicker subclass."""

    def __init__(self, coordinates: Any) -> None:
        """``coordinates`` is a ``Coordinates``, whose module imports this one."""
        self.xp, self.coordinates = coordinates.xp, coordinates
        self.shared_bases: Sequence[Value] = ()  # They are every patch's, if there are any.

    def locate(self, band: Band) -> Sequence[Value]:
        """Move to ``band``. Return how far a base can be from its patch's corner, in x and y."""
        xp, zero = self.xp, self.xp.constant(0, INT32, LANES)
        self._corners = [xp.stack(INT32, BAND_PATCHES) for _ in range(2)]
        self._vectors = xp.stack(INT32, BAND_PATCHES * 4 * LANES)
        spans = [xp.variable(zero.view(xp.uint32)) for _ in range(2)]
        with xp.loop(0, band.strips) as strip, xp.loop(0, band.columns) as column:
            x, y, number = band.x(column), band.y(strip), strip * LANES + column * SIDE
            walk, _ = self.coordinates.walk(x, y, xp.index(SIDE))
            rows, fields = [walk(x, y + row) for row in range(SIDE)], []
            for axis, span in enumerate(spans):
                corner = reduce(xp.minimum, (row.bases[axis] for row in rows))
                for flip in 1, 2:
                    corner = xp.minimum(corner, corner[[i ^ flip for i in range(LANES)]])
                self._corners[axis].store(number, corner[::SIDE])
                fields.append(bases := [row.bases[axis] - corner for row in rows])
                span.value = reduce(xp.maximum, (x.view(xp.uint32) for x in bases), span.value)
            for invalid in (row.invalid for row in rows if row.invalid is not None):
                spans[0].value = xp.where(invalid, 2**31, spans[0].value)
            fields += zip(*(row.fractions for row in rows), strict=True)  # type: ignore[arg-type]
            self._dtypes = [own[0].dtype for own in fields]
            for field, own in enumerate(fields):
                for k, vector in enumerate(regrouped(own)):
                    self._vectors.store(((number + k) * 4 + field) * LANES, vector.view(INT32))
        return [xp.index(folded(span.value, xp.maximum)) for span in spans]

    def corners(self, band: Band, strip: Value) -> Sequence[Value]:
        """For x and y, a lane for each patch of a strip. None of its bases is lower."""
        return [corners.load(strip * LANES, LANES) for corners in self._corners]

    def patch(self, number: Value) -> Patch:
        """The positions of a patch whose strip's ``corners`` were asked for."""
        stored = load_vectors(self._vectors + number * 4 * LANES, 4)
        vectors = [*map(Value.view, stored, self._dtypes)]
        return Patch(vectors[:2], vectors[2:])

    def is_doubtful(self) -> Value:
        """Whether any patch so far may have had a wrong base, so that walks must redo its band."""
        return self.xp.constant(0, BOOL)
