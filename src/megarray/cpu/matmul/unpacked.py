"""What the kernels that read both operands in place have in common."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from megarray.arrays import FLOAT64, INT32, INT64, Array, DType
from megarray.cpu.boxes import Span, box_parameters, halved, spans
from megarray.cpu.epilogue import FIRST_ARRAY, Ending, finisher
from megarray.cpu.gemm.numbers import Numbers
from megarray.cpu.gemm.pairing import Pairing, paired
from megarray.cpu.gemm.panels import zero_points
from megarray.cpu.simd import Call, Lanes, Pointer, Program, Value
from megarray.cpu.sizes import even_part
from megarray.plans.products import MatmulPlan
from megarray.prepacked import derived

LEFT, RIGHT, ZEROS = range(FIRST_ARRAY, FIRST_ARRAY + 3)
TASK_PRODUCTS = 1 << 22


class Operands(NamedTuple):
    """The types of a product."""

    left: DType
    right: DType
    lane: DType  # of the sums. Those that pass 32 bits are still exact in float64.
    exact: bool
    shifted: bool  # there are zero points

    @staticmethod
    def of(plan: MatmulPlan) -> "Operands":
        lane = (INT32 if plan.sums_fit_int32 else FLOAT64) if plan.is_exact else plan.accumulator
        shifted = (plan.left.zero_point, plan.right.zero_point) != (0, 0)
        return Operands(plan.left.dtype, plan.right.dtype, lane, plan.is_exact, shifted)

    def total(self, xp: Lanes, sums: Value) -> Value:
        """Sums as a ``Store`` takes them."""
        return xp.astype(sums, INT64) if self.exact and self.lane == FLOAT64 else sums

    def level(self, xp: Lanes, stored: Value, zero: Value, dtype: DType) -> Value:
        """Stored values less their zero point, as ``dtype``."""
        value = xp.astype(stored, dtype)
        return value - xp.astype(zero, dtype) if self.shifted else value


class Part(NamedTuple):
    """Some rows and columns of one product. ``out`` is where its whole result starts."""

    left: Pointer
    right: Pointer
    out: Value
    rows: Span
    columns: Span


@contextmanager
def parts(xp: Lanes, call: Call, operands: Operands) -> Iterator[Part]:
    """Loop over the products of all tasks."""
    n = Numbers(call)
    m, columns, depth = call.integers("m n depth")
    left, right = call.array(LEFT, operands.left), call.array(RIGHT, operands.right)
    with call.tasks() as task:
        outer, inner, *box = spans(xp, call, task, 4)
        with xp.loop(outer.start, outer.start + outer.count) as turn:
            first, steps = paired(n, turn, inner.start), (n.inner_left, n.inner_right, 1)
            with xp.loop(0, inner.count) as i:
                a, b, c = (start + i * step for start, step in zip(first, steps, strict=True))
                yield Part(left + a * m * depth, right + b * depth * columns, c * m * columns, *box)


def zeros_of(call: Call, operands: Operands, column: Value) -> Pointer:
    """The right operand's zero points from ``column`` on."""
    return call.array(ZEROS, operands.right) + column * call.integer("zero_step")


def cut(plan: MatmulPlan, pairing: Pairing, threads: int, rows: int, columns: int) -> list[int]:
    """A task's (outer turns, inner turns, rows, columns), with at most those given."""
    box = [pairing.outer.turns, pairing.inner.turns, min(plan.m, rows), min(plan.n, columns)]
    products = pairing.pairs * plan.m * plan.n * plan.depth
    most = min(TASK_PRODUCTS, products // (2 * threads - 1))
    floors = enumerate((1, 1, 8, 64))
    box = halved(box, floors, lambda box: int(np.prod(box)) * plan.depth <= most)
    return [*box[:2], even_part(plan.m, box[2] + 7, 8), even_part(plan.n, box[3] + 63, 64)]


def runner(
    plan: MatmulPlan,
    pairing: Pairing,
    threads: int,
    program: Callable[[Ending], Program],
    box: list[int],
    **numbers: int,
) -> Callable[[Array, Array], Array]:
    """A function of both operands that runs ``program`` in tasks of ``box``."""
    grid = (pairing.outer.turns, pairing.inner.turns, plan.m, plan.n)
    numbers |= box_parameters(grid, box) | pairing.numbers
    numbers |= {"m": plan.m, "n": plan.n, "depth": plan.depth, "threads": threads}
    numbers["zero_step"] = isinstance(plan.right.zero_point, tuple)
    numbers["left_zero"] = int(np.sum(plan.left.zero_point))
    products = pairing.pairs * (plan.m + 2) * (plan.n + 2) * (plan.depth + 8)
    finish = finisher(
        plan,
        lambda ending, scales: program(ending).bind(nanoseconds=products / 60, **numbers, **scales),
    )
    zeros = zero_points(plan.right, plan.right.dtype)
    return lambda left, right: finish(
        None, None, left, derived(right, "contiguous", np.ascontiguousarray), zeros
    )
