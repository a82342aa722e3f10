"""Which elements of a run can be read where they are, and copies of those that cannot."""

from megarray.arrays import DType
from megarray.cpu.jit import Lanes, Pointer, Value, preload
from megarray.cpu.sample.separable.planes import Runs, chunk_elements


def stage(
    xp: Lanes, runs: Runs[Value], first_row: Pointer, rows: Value, element: Value, staging: Pointer
) -> None:
    """Copy what exists of a chunk of ``rows`` runs, so that nothing around them is read."""
    image, chunk, size = runs.image, chunk_elements(xp.target), staging.dtype.itemsize
    pitch = preload(image.row_stride)
    with xp.branch(runs.gathered != 0) as (gathered, flat):
        with gathered, xp.loop(0, xp.minimum(image.width * runs.step - element, chunk)) as i:
            pixel = (element + i) // runs.step
            channel = element + i - pixel * runs.step
            source = first_row.skip(pixel * image.pixel_stride + channel * image.channel_stride)
            with xp.loop(0, rows) as row:
                staging.store(row * chunk + i, source.skip(row * pitch).load())
        with flat:
            low, high = _bounds(xp, runs)
            start, stop = xp.maximum(low, element), xp.minimum(high, element + chunk)
            with xp.when(start < stop), xp.loop(0, rows) as row:
                source = first_row.skip(row * pitch + start * size)
                (staging + row * chunk + (start - element)).copy_from(source, stop - start)


def _bounds(xp: Lanes, runs: Runs[Value]) -> tuple[Value, Value]:
    """The first element of a run that is in memory, and the one after the last."""
    last_pixel = (runs.image.width - 1) * runs.step * runs.direction
    others = xp.where(runs.rings > 1, 0, xp.abs(runs.channel_step) * (runs.image.channels - 1))
    return xp.minimum(last_pixel, 0), xp.maximum(last_pixel, 0) + others + 1


def readable(xp: Lanes, runs: Runs[Value], dtype: DType, last_row: Value) -> tuple[Value, Value]:
    """The elements that need no staging. A row may run on into one that follows without a gap."""
    low, high = _bounds(xp, runs)
    runs_on = (runs.image.row_stride == high * dtype.itemsize) & (last_row + 1 < runs.image.height)
    high = xp.where(runs_on & (low == 0), 2 * high, high)
    return low, xp.where(runs.gathered != 0, low, high)
