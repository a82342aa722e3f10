"""Cutting a gradient's long sums into *splits*, and adding those up in float64.

Splits follow from the shape alone, so the bits do not depend on the thread count.
"""

import math
from collections.abc import Callable
from typing import Generic, NamedTuple

from megarray.arrays import FLOAT64, Array, DType
from megarray.cpu.common.results import allocator
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.runtime import Call, Work, program
from megarray.plans.adjoints import WeightGradPlan
from megarray.plans.base import Write
from megarray.plans.qparams import QParams
from megarray.sizes import ceil_div, even_part

MAX_BLOCKS = 64  # A split adds no more blocks' sums one after another.
WANTED_TASKS = 32
FEWEST_TERMS = 2000  # With fewer in a split, storing its sums would show.
EVEN_FROM = 4  # With so many things each, it matters little that some get one more.
TASK_NANOSECONDS = 20_000_000  # No task should take much longer, as Ctrl-C waits for it.
TASK_ELEMENTS = 1 << 10


class Cut(NamedTuple, Generic[Int]):
    """So many things, of which each of ``parts`` has ``most`` or the rest."""

    size: Int
    most: Int
    parts: Int


def cut(size: int, most: int, multiple: int = 1) -> Cut[int]:
    most = even_part(size, most, multiple)
    return Cut(size, most, ceil_div(size, most))


def part(xp: Lanes, of: Cut[Value], number: Value) -> tuple[Value, Value]:
    """The first thing of a part, and the one after its last."""
    return number * of.most, xp.minimum((number + 1) * of.most, of.size)


def splits_of(blocks: int, terms: int, parts: int) -> Cut[int]:
    """For sums of so many ``terms`` in ``blocks``, whose results come in independent ``parts``."""
    splits = max(1, min(terms // FEWEST_TERMS, ceil_div(WANTED_TASKS, parts)))
    return cut(blocks, min(MAX_BLOCKS, ceil_div(blocks, splits)))


def parts_of_result(work: Work, splits: Cut[int], threads: int) -> int:
    """How many tasks should share a split. That changes no sum, so it may follow the threads."""
    # Each task stages the split again, so there are only as many as even out the threads' shares.
    parts = 1 if splits.parts > EVEN_FROM * threads else threads // math.gcd(threads, splits.parts)
    return parts * math.ceil(work.nanoseconds / (TASK_NANOSECONDS * splits.parts * parts))


class SplitParams(NamedTuple, Generic[Int]):
    splits: Int
    size: Int


@program(SplitParams[int], quick=True)
def add_splits(
    xp: Lanes, call: Call, p: SplitParams[Value], dtype: DType, out_dtype: DType
) -> None:
    out, partials = call.array(0, out_dtype), call.array(1, dtype)
    (splits, size), lanes = preload(p), 4 * xp.lanes(FLOAT64)
    with call.unit_ranges() as (first, stop), xp.loop(first, stop, lanes) as at:
        total, count = xp.variable(xp.constant(0, FLOAT64, lanes)), stop - at
        with xp.loop(0, splits) as split:
            total.value += xp.astype(partials.load(split * size + at, lanes, count=count), FLOAT64)
        out.store(at, xp.astype(total.value, out_dtype), count=count)


class Splits:
    """Runs a kernel that writes a whole result for each split, one after another."""

    def __init__(self, plan: WeightGradPlan, splits: int, write: Write, threads: int) -> None:
        size = math.prod(plan.out_shape)
        self._write, self._empty = write, allocator((splits, size), plan.accumulator)
        work = Work(size, splits * size / 8, per_task=TASK_ELEMENTS)
        add = add_splits(plan.accumulator, plan.out_dtype)
        self._add = add.bind(SplitParams(splits, size), work, threads)

    def write(self, out: Array, qparams: QParams, images: Array, grads: Array) -> None:
        self._write(partials := self._empty(), qparams, images, grads)
        self._add.run(out, partials)


def in_splits(
    plan: WeightGradPlan, splits: int, prepare: Callable[[WeightGradPlan], Write], threads: int
) -> Write:
    """``prepare`` gets a plan that differs from this one only in the type that it stores."""
    if splits == 1:
        return prepare(plan)
    return Splits(plan, splits, prepare(plan.stored_as(plan.accumulator)), threads).write
