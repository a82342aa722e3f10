"""Measuring the operands of an integer product in one launch: see ``generic.magnitudes``."""

import operator
from collections.abc import Sequence

import numpy as np

from megarray.arrays import UINT8, Array, DType
from megarray.cpu.common.contiguous import FEW_ELEMENTS
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.shuffles import folded
from megarray.cpu.runtime import Call, NoParams, Work, program
from megarray.generic.magnitudes import Measure, extremes
from megarray.plans.products import ProductPlan
from megarray.sizes import ceil_div

TASK_ELEMENTS = 1 << 17
UNROLL = 4
NANOSECONDS_PER_ELEMENT = 0.06


def _bits(xp: Lanes, x: Pointer, start: Value, stop: Value) -> Value:
    def unsigned(values: Value) -> Value:
        """Negative values as their complements."""
        return values ^ values >> 8 * x.dtype.itemsize - 1 if x.dtype.kind == "i" else values

    lanes, at = xp.lanes(x.dtype), xp.variable(start)
    found = xp.constant(0, x.dtype)
    for width in UNROLL * lanes, lanes, None:
        seen = xp.variable(xp.constant(0, x.dtype, width))
        with xp.repeat(lambda: at.value + (width or 1) <= stop):  # noqa: B023
            seen.value |= unsigned(x.load(at.value, width))
            at.value += width or 1
        found |= folded(seen.value, operator.or_) if width else seen.value
    rest, bits = xp.variable(found), xp.variable(0)
    with xp.repeat(lambda: rest.value != 0):
        rest.value, bits.value = rest.value >> 1, bits.value + 1
    return bits.value


@program(NoParams, quick=True)
def find_bits(xp: Lanes, call: Call, _: NoParams, dtypes: tuple[DType, ...]) -> None:
    """Each task writes a row of the first array, with an entry for each of the flat others."""
    out = call.array(0, xp.uint8)
    with call.tasks() as task:
        for i, dtype in enumerate(dtypes):
            start = task * TASK_ELEMENTS
            stop = xp.minimum(start + TASK_ELEMENTS, call.extent(1 + i, 0))
            bits = _bits(xp, call.array(1 + i, dtype), start, stop)
            out.store(task * len(dtypes) + i, xp.astype(bits, xp.uint8))


def _flat(x: Array) -> Array:
    """A dense vector with the magnitude of ``x``."""
    return x.ravel("K") if type(x) is np.ndarray and x.flags.forc else extremes(x)


def measurer(plan: ProductPlan, threads: int, positions: Sequence[int]) -> Measure:
    """The ``Measure`` of the operands at ``positions``."""
    sizes = [plan.operand_sizes[i] for i in positions]
    tasks = ceil_div(max(sizes), TASK_ELEMENTS)
    work = Work(tasks, sum(sizes) * NANOSECONDS_PER_ELEMENT)
    dtypes = tuple(np.dtype(plan.operand_dtypes[i]) for i in positions)
    launch = find_bits(dtypes).bind(NoParams(), work, threads).run
    shape, is_small = (tasks, len(positions)), max(sizes) <= FEW_ELEMENTS

    def measure(operands: Sequence[Array]) -> bytes:
        launch(bits := np.empty(shape, UINT8), *[_flat(operands[i]) for i in positions])
        return (bits.max(0) if tasks > 1 else bits).tobytes()

    def measure_small(operands: Sequence[Array]) -> bytes:
        """Two small factors, without the loop and the checks."""
        left, right = operands[:2]
        right = right.ravel() if type(right) is np.ndarray else extremes(right)
        launch(bits := np.empty(2, UINT8), left.ravel(), right)
        return bits.tobytes()

    return measure_small if is_small and positions == [0, 1] else measure
