"""Running a kernel on a transposed view, when its result must come in C order."""

import itertools
import math
from collections.abc import Callable, Sequence

from megarray.arrays import Array, DType, Shape
from megarray.cpu import permute
from megarray.cpu.common.strided import Run, dense_strides
from megarray.cpu.runtime.boxes import halved
from megarray.cpu.runtime.results import allocator
from megarray.sizes import ceil_div

FEWEST_RESULTS = 1 << 12  # fewer are quicker to scatter than to move
BOX_BYTES = 2 << 20  # of results, which stay cached until they are moved
MAX_BOX_BYTES = 64 << 20
RUN_BYTES = 256  # the least that a box has in one piece, in either order

# Takes the operand's axes in a new order, and the shape and strides of a box in that order.
Preparer = Callable[[Shape, Shape, Shape], Run]


def _box(shape: Shape, order: Shape, itemsize: int, whole: int | None) -> list[int]:
    """The part of a result that is made at once. It does not depend on the thread count."""

    def floor(axis: int) -> int:
        inner = shape[axis + 1 :], [shape[other] for other in order[order.index(axis) + 1 :]]
        return ceil_div(RUN_BYTES, itemsize * min(map(math.prod, inner)))

    floors = [(axis, floor(axis)) for axis in order if axis != whole]
    return halved(shape, floors, lambda box: math.prod(box) * itemsize <= BOX_BYTES)


def _cuts(size: int, length: int) -> list[slice]:
    """Slices of one length that cover ``size``. The last may overlap the one before."""
    starts = [*range(0, size - length, length), size - length]
    return [slice(None) if length == size else slice(at, at + length) for at in starts]


def in_source_order(
    source: Shape,
    strides: Shape,
    shape: Shape,
    dtype: DType,
    threads: int,
    prepare: Preparer,
    whole: int | None = None,
) -> Run | None:
    """For a transposed view: make boxes of results in its own order, and move them into place.

    The result has ``shape``, which is that of the ``source`` or else 1 along each axis. No box cuts
    the axis ``whole``. Returns None if there is nothing to gain.
    """
    order = tuple(sorted(range(len(shape)), key=lambda axis: -(abs(strides[axis]) or math.inf)))
    lying = [axis for axis in order if shape[axis] > 1]
    if math.prod(shape) < FEWEST_RESULTS or lying[-1] == max(lying):
        return None

    def moved(numbers: Sequence[int]) -> Shape:
        return tuple(numbers[axis] for axis in order)

    box = _box(shape, order, dtype.itemsize, whole)
    if math.prod(box) * dtype.itemsize > MAX_BOX_BYTES:
        return None
    part = [source[axis] if size == 1 else box[axis] for axis, size in enumerate(shape)]
    compute = prepare(order, moved(part), moved(strides))
    dense = dense_strides(moved(box), dtype.itemsize)
    made = [dense[order.index(axis)] for axis in range(len(box))]
    move = permute.copier(box, made, dense_strides(shape, dtype.itemsize), dtype, threads)
    cuts, empty = [*map(_cuts, shape, box)], allocator(shape, dtype)

    def run(x: Array) -> Array:
        out = empty()
        for place in itertools.product(*cuts):
            move(compute(x[place].transpose(order)), out[place])
        return out

    return run
