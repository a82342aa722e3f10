"""Where an image's elements lie in memory, and where the vertical pass leaves their sums.

The pass reads a row as a flat run of elements, whatever its channels, a chunk at a time. Element e
of the run becomes vector ``e % length`` of a ring. Channels that lie apart have a ring each. Each
ring is followed by a pixel of zeros.
"""

from typing import Generic, NamedTuple

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Int, Lanes, Pointer, Value
from megarray.cpu.targets import Target

MAX_PLANAR_STEP = 4  # A row whose elements lie further apart is gathered.
CHUNK_VECTORS = 4  # The sums of a chunk fill so many registers.
MOST_CHUNKS = 3  # The pass takes so many at once, where a row has so many left.
AHEAD = 256  # Each row is prefetched so many elements ahead.


def chunk_elements(target: Target) -> int:
    """The least of each row that the vertical pass takes at once: a register of bytes."""
    return target.vector_bytes


def prefetch_chunks(at: Pointer, chunks: int) -> None:
    for line in range(0, chunks * chunk_elements(at.xp.target) * at.dtype.itemsize, CACHE_LINE):
        (at + AHEAD).skip(line).prefetch()


class Strided(NamedTuple, Generic[Int]):
    """An image. Its strides are in bytes."""

    address: Int
    height: Int
    width: Int
    channels: Int
    row_stride: Int
    pixel_stride: Int
    channel_stride: Int


class Runs(NamedTuple, Generic[Int]):
    """An image's rows as runs of elements."""

    image: Strided[Int]
    gathered: Int  # If it is 1, the runs are not in memory, and hold whole pixels without gaps.
    rings: Int
    step: Int  # Pixels are so many elements apart.
    direction: Int  # It is -1 if they go down through memory, and otherwise 1.
    first_channel: Int  # The first channel is this element of its pixel.
    ring_pixels: Int  # They fill whole chunks.
    channel_step: Int  # Channels are so many vectors apart, within a ring or between two.


def ring_vectors(runs: Runs[Value]) -> Value:
    """How far apart the rings are."""
    return (runs.ring_pixels + 1) * runs.step


def exponent(xp: Lanes, x: Value) -> Value:
    """The least e with ``2 ** e >= x``, and at least 0."""
    bits = xp.maximum(xp.astype(x, xp.float64), 1.0).view(xp.int64)
    return (bits - 1 >> 52) - 1022


def as_runs(
    xp: Lanes, image: Strided[Value], dtype: DType, window: Value, dense: bool
) -> Runs[Value]:
    """Runs whose rings keep ``window`` pixels. If ``dense``, they are whole pixels in order."""
    size, channels, chunk = dtype.itemsize, image.channels, chunk_elements(xp.target)
    apart, between = image.pixel_stride // size, image.channel_stride // size
    step, whole = xp.abs(apart), (image.pixel_stride % size == 0) & (apart != 0)
    mixed = whole & (image.channel_stride % size == 0) & (xp.abs(between) * (channels - 1) < step)
    mixed &= (step == channels) & (between == 1) if dense else step <= 2 * channels
    planar = whole & ~mixed & (step <= (0 if dense else MAX_PLANAR_STEP))
    gathered = ~mixed & ~planar
    step = xp.where(gathered, channels, step)
    pixels = window + MOST_CHUNKS * chunk // step + 2
    pixels += -pixels & chunk // xp.minimum(step & -step, chunk) - 1
    return Runs(
        image,
        gathered=xp.where(gathered, 1, 0),
        rings=xp.where(planar, channels, 1),
        step=step,
        direction=xp.where(~gathered & (apart < 0), -1, 1),
        first_channel=xp.where(mixed, xp.maximum(-between * (channels - 1), 0), 0),
        ring_pixels=pixels,
        channel_step=xp.where(mixed, between, xp.where(planar, (pixels + 1) * step, 1)),
    )
