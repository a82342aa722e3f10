"""A band's sums of 8-bit rows in one sweep down, which reads each row only once.

In a shrink each row is in the sums of a few neighbouring outputs, at most ``overlap``. Those sums
stay in registers together. They are integers, so they equal those that are made one at a time.
"""

from collections.abc import Callable

from megarray.arrays import FLOAT32, INT32
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.sample.separable.pairs import paired
from megarray.cpu.sample.separable.planes import CHUNK_VECTORS, chunk_elements
from megarray.cpu.sample.separable.taps import TAPS_PER_SUM, Taps
from megarray.cpu.targets import Target
from megarray.cpu.targets.dots import dot_pairs

SPARE_REGISTERS = 8
MAX_OVERLAP = 4  # With more, the weights would not stay in registers.
MIN_STEP = 3  # A sweep pays where outputs are more rows apart than this.
SPAN = 2 * TAPS_PER_SUM  # Each output has room for so many weights. The first half are zeros.


def sweep_chunks(target: Target, overlap: int) -> int:
    """How many chunks' sums fit the registers."""
    if not 0 < overlap <= MAX_OVERLAP:
        return 0
    return (target.registers - SPARE_REGISTERS) // (CHUNK_VECTORS * overlap)


def sweep_bytes(target: Target) -> int:
    return (2 + SPAN // 2 + 1) * target.vector_bytes


class Sweep:
    """A band's weights, by their source row."""

    def __init__(self, xp: Lanes, at: Pointer, taps: Taps, overlap: int) -> None:
        self._xp, self._taps, self._overlap, self._head = xp, taps, overlap, at.view(INT32)
        self._starts = self._head + taps.lanes  # Each output's weight of row 0 would lie here.
        self._weights = (self._head + 2 * taps.lanes).view(xp.int16)

    @property
    def is_chosen(self) -> Value:
        return self._head.load() != 0

    def prepare(self, rows: Value) -> None:
        """Copy the weights of taps that are quantized, and whose pixels follow one another."""
        xp, taps, lanes, overlap = self._xp, self._taps, self._taps.lanes, self._overlap
        first, lane = taps.pixels(0).load(0, lanes), xp.arange(lanes)
        before = taps.highest.load(0, lanes)[[max(i - overlap, 0) for i in range(lanes)]]
        lead = first - xp.where(lane < overlap, first[0], before + 1)  # These rows weigh 0.
        fits = (lead <= TAPS_PER_SUM) & ((lead >= 0) | (lane >= xp.astype(rows, INT32)))
        is_chosen = xp.all(fits) & (taps.count > MIN_STEP * overlap) & (taps.count <= TAPS_PER_SUM)
        self._head.store(0, xp.astype(is_chosen, INT32))
        with xp.when(is_chosen):
            self._starts.store(0, lane * SPAN + TAPS_PER_SUM - first)
            with xp.loop(0, lanes) as row:
                self._weights.store(row * SPAN, xp.constant(0, xp.int16, TAPS_PER_SUM))
            with xp.loop(0, taps.count, 2) as tap:
                pairs, own = taps.weights(tap).view(INT32), self._weights + TAPS_PER_SUM + tap
                for i in range(lanes):
                    (own + i * SPAN).view(INT32).store(0, pairs.load(i))

    def run(
        self,
        rows: Value,
        source: Pointer,
        pitch: Value,
        chunks: int,
        keep: Callable[[Value, list[Value]], None],
    ) -> None:
        """Call ``keep`` with each output's number and its totals, in the order of ``paired``."""
        xp, taps, lanes = self._xp, self._taps, self._taps.lanes
        zero, width = xp.constant(0, INT32, lanes), chunks * chunk_elements(xp.target)
        blank = xp.stack(source.dtype, width)  # It is the partner of a row that has none.
        blank.store(0, xp.constant(0, source.dtype, width))
        sums = [
            [xp.variable(zero) for _ in range(chunks * CHUNK_VECTORS)] for _ in range(self._overlap)
        ]
        start = xp.variable(taps.lowest)
        with xp.loop(0, rows) as row:
            highest = xp.index(taps.highest.load(row))
            outputs = (xp.minimum(row + i, rows - 1) for i in range(self._overlap))
            places = [self._weights + self._starts.load(output) for output in outputs]
            with xp.loop(start.value, highest + 1, 2) as y:
                upper = source + y * pitch
                lower = (upper + pitch).where(y < highest, blank)
                weights = [xp.splat((at + y).view(INT32).load(), lanes) for at in places]
                for i, x in enumerate(paired(xp, [upper, lower], chunks)):
                    for totals, weight in zip(sums, weights, strict=True):
                        totals[i].value = dot_pairs(xp, totals[i].value, x, weight)
            start.value = highest + 1
            keep(row, [xp.astype(total.value, FLOAT32) for total in sums[0]])
            for column in zip(*sums, strict=True):
                moved = [*(total.value for total in column[1:]), zero]
                for total, value in zip(column, moved, strict=True):
                    total.value = value
