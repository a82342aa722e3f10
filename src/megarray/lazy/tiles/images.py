"""One image of a Dask array, and the windows of it that tiles read."""

import math
from itertools import product
from typing import NamedTuple

import numpy as np

from megarray.arrays import INT64, Array
from megarray.formulas.borders import PERIODIC
from megarray.lazy.regions import Grid, Region, Segment

Rect = tuple[range, range]  # It holds rows, and then columns.
# Boxes of pixels are int64, with axes (row or column, first or stop, box).
Boxes = Array
# A window may be so many chunks large. A tile that is turned by 45 degrees needs two.
WINDOW_CHUNKS = 3
SMALL_CHUNK_BYTES = 2**20  # Smaller chunks do not make windows smaller still.


def area(rect: Rect) -> int:
    return len(rect[0]) * len(rect[1])


def bounds(boxes: Boxes) -> Rect:
    rows, cols = (range(int(first.min()), int(stop.max())) for first, stop in boxes)
    return rows, cols


def letters_of(x: Array, format: str) -> str:
    """The axes of a source."""
    return {4: format, 3: format[1:], 2: "HW"}[x.ndim]


class Window(NamedTuple):
    """A region that stands in for the image. Its first pixel is at ``origin``."""

    region: Region
    origin: tuple[int, int]
    size: tuple[int, int]


class Image(NamedTuple):
    grid: Grid
    letters: str
    number: int  # It is this image of its batch.
    size: tuple[int, int]
    chunk: tuple[int, int]
    budget: int  # A window should have no more pixels.

    @staticmethod
    def first_of(x: Array, format: str, limit: int) -> "Image":
        """The first image of ``x``, whose chunks are within ``limit`` bytes."""
        letters = letters_of(x, format)
        sizes, chunk = (dict(zip(letters, own, strict=True)) for own in (x.shape, x.chunksize))
        nbytes = max(math.prod(x.chunksize) * x.itemsize, min(limit, SMALL_CHUNK_BYTES))
        budget = max(1, WINDOW_CHUNKS * nbytes // (sizes.get("C", 1) * x.itemsize))
        return Image(
            Grid.of(x), letters, 0, (sizes["H"], sizes["W"]), (chunk["H"], chunk["W"]), budget
        )

    def edges(self, axis: int) -> Array:
        return np.array(self.grid.edges[self.letters.index("HW"[axis])])

    def touches(self, boxes: Boxes) -> Array:
        """Which boxes hold a pixel of the image."""
        return ((boxes[:, 1] > 0) & (boxes[:, 0] < np.array(self.size)[:, None])).all(0)

    def confined(self, boxes: Boxes, border: str) -> Boxes:
        """What a window must hold so that, under the same border, ``boxes`` read the same pixels.

        A window ends where the image does, or else holds the periodic border's own pixels.
        """
        boxes = boxes[..., self.touches(boxes)] if border == "constant" else boxes.copy()
        for (first, stop), size in zip(boxes, self.size, strict=True):
            if border not in PERIODIC:
                first[:] = np.minimum(np.maximum(first, 0), size - 1)
                stop[:] = np.maximum(np.minimum(stop, size), first + 1)
            elif stop.size and stop.max() - first.min() >= size:
                first[:], stop[:] = 0, size
        return boxes

    def _window(self, rect: Rect, pieces: list[tuple[Segment, Segment]]) -> Window:
        box = dict(zip(self.letters, self.grid.whole, strict=True))
        wanted = {"N": range(self.number, self.number + 1), "H": rect[0], "W": rect[1]}
        box = {letter: wanted.get(letter, span) for letter, span in box.items()}
        others = {
            letter: list(self.grid.segments(axis, span))
            for axis, (letter, span) in enumerate(box.items())
            if letter in "NC"
        }
        owns = (others | {"H": [rows], "W": [cols]} for rows, cols in pieces)
        found = tuple(piece for own in owns for piece in product(*(own[letter] for letter in box)))
        region = Region(self.grid.name, tuple(box.values()), found)
        return Window(region, (rect[0].start, rect[1].start), (len(rect[0]), len(rect[1])))

    def blank(self) -> Region:
        """A region that reads nothing, and only shows the kind of the chunks."""
        return self._window((range(1), range(1)), []).region

    def window(self, boxes: Boxes, border: str = "constant") -> Window:
        """The window around ``confined`` boxes. It takes from each chunk only what they cover."""
        rect, axes = bounds(boxes), []
        for letter, span, (first, stop) in zip("HW", rect, boxes, strict=True):
            segments = self.grid.segments(self.letters.index(letter), span, border)
            axes.append([(s, (first < s.at.stop) & (stop > s.at.start)) for s in segments])
        pieces = []
        for (rows, in_rows), (cols, in_cols) in product(*axes):
            if (meets := in_rows & in_cols).any():
                down, across = bounds(boxes[..., meets])
                pieces.append((rows.within(down), cols.within(across)))
        return self._window(rect, pieces)

    def block(self, row: int, col: int) -> Window:
        """The pixels of one chunk, with all their channels."""
        ends = [self.edges(axis)[index : index + 2] for axis, index in enumerate((row, col))]
        return self.window(np.array(ends, INT64)[..., None])
