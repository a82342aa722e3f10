"""Running a kernel on an operand of any strides, when its result must come in C order."""

import itertools
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

from megarray.arrays import Array, DType, Shape
from megarray.cpu import permute
from megarray.cpu.common.results import allocator
from megarray.cpu.common.strided import MAX_VIEWS
from megarray.cpu.runtime.retry import Step
from megarray.cpu.runtime.work import halved
from megarray.cpu.targets import current_tuning
from megarray.plans.convert import ConvertPlan
from megarray.plans.qparams import QParams
from megarray.plans.reduce import ReducePlan
from megarray.sizes import ceil_div
from megarray.strides import dense_strides

FEWEST_RESULTS = 1 << 12  # Fewer results are quicker to scatter than to move.
BOX_BYTES = 2 * current_tuning().caches.l2  # A box of results stays cached until it is moved.
MAX_BOX_BYTES = 64 << 20
RUN_BYTES = 256  # A box has at least so much in one piece, in either order.

ViewPlan = ReducePlan | ConvertPlan
# The arguments are an order of the operand's axes, and a box's shape and strides in that order.
PrepareBox = Callable[[Shape, Shape, Shape], Step]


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


def _permuted(numbers: Sequence[int], order: Shape) -> Shape:
    return tuple(numbers[axis] for axis in order)


class InSourceOrder:
    """Runs ``step`` on each box of a transposed view, and moves its results into place."""

    def __init__(
        self, step: Step, order: Shape, shape: Shape, box: list[int], dtype: DType, threads: int
    ) -> None:
        self._step, self._order, self._shape, permuted = step, order, shape, _permuted(box, order)
        self._cuts, self._new_box = [*map(_cuts, shape, box)], allocator(permuted, dtype)
        dense, out_strides = (dense_strides(x, dtype.itemsize) for x in (permuted, shape))
        strides = [dense[order.index(axis)] for axis in range(len(box))]
        self._move = permute.copier(box, strides, out_strides, dtype, threads)

    def run(self, out: Array, qparams: QParams, x: Array) -> int:
        box, out, status = self._new_box(), out.reshape(self._shape), 0
        for place in itertools.product(*self._cuts):
            status |= self._step(box, qparams, x[place].transpose(self._order))
            self._move(box, out[place])
        return status


def _for_strides(plan: ViewPlan, threads: int, prepare: PrepareBox, strides: Shape) -> Step:
    if isinstance(plan, ReducePlan):
        source, shape, whole = plan.shape, plan.kept_shape, None
    else:  # Boxes share their scales, so none cuts the axis of those.
        source = shape = plan.out_shape
        whole = plan.scheme.axis and plan.scheme.axis % len(shape)
    dtype, axes = plan.out_dtype, range(len(shape))
    order = tuple(sorted(axes, key=lambda axis: -(abs(strides[axis]) or math.inf)))
    moving = [axis for axis in order if shape[axis] > 1]
    if math.prod(shape) >= FEWEST_RESULTS and moving[-1] != max(moving):
        box = _box(shape, order, dtype.itemsize, whole)
        if math.prod(box) * dtype.itemsize <= MAX_BOX_BYTES:
            part = [source[axis] if shape[axis] == 1 else box[axis] for axis in axes]
            step = prepare(order, _permuted(part, order), _permuted(strides, order))
            return InSourceOrder(step, order, shape, box, dtype, threads).run
    return prepare(tuple(axes), source, strides)


class AnyView:
    """A prepared call that keeps a step for each set of strides. A step's status is an overflow."""

    def __init__(self, plan: ViewPlan, threads: int, prepare: PrepareBox) -> None:
        self._plan = plan
        self._steps = lru_cache(MAX_VIEWS)(partial(_for_strides, plan, threads, prepare))
        self._latest: tuple[Any, Any] = None, None

    def write(self, out: Array, qparams: QParams, x: Array) -> None:
        strides, step = self._latest  # Comparing takes half the time of the cache's look-up.
        if x.strides != strides:
            _, step = self._latest = x.strides, self._steps(x.strides)
        if step(out, qparams, x):
            raise self._plan.overflow_error()
