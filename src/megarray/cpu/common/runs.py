"""Traced loops over runs of elements whose length is known only at run time."""

import math
from collections.abc import Callable, Iterator
from functools import partial

from megarray.arrays import DType
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit import Lanes, Pointer, Value
from megarray.cpu.jit.streaming import stream
from megarray.cpu.targets import current_tuning
from megarray.plans.base import Plan

Copier = Callable[[Pointer, Pointer], None]

# Masked loads and stores do not set off the processor's own prefetching, so kernels look ahead.
PREFETCH_BYTES = 4096
MEMCPY_BYTES = 4096  # From here on, the C library's string instructions are quicker.
STREAMED_BYTES = 1024  # The ends of a shorter run cost more than streaming saves.


def copiers(
    xp: Lanes,
    count: Value,
    dtype: DType,
    *,
    gap: Value | None = None,
    uncached: Value | None = None,
) -> Iterator[Copier]:
    """Ways to ``copy(target, source)`` a run of ``count`` > 0 elements, each under its condition.

    The caller traces its whole loop nest once for each, so short runs pay for no choice. No byte
    outside the run is touched. ``gap`` is the bytes between source elements, if they may be apart.
    Where ``uncached`` holds, long runs are written past the caches.
    """
    lanes = xp.lanes(dtype)
    if gap is not None:
        with xp.when(gap != dtype.itemsize):
            yield partial(_gather, xp, count, gap)
        count = xp.where(gap == dtype.itemsize, count, 0)
    if uncached is not None:
        streams = uncached & (count >= STREAMED_BYTES // dtype.itemsize)
        with xp.when(streams):
            yield partial(_stream, xp, count)
        count = xp.where(streams, 0, count)
    masked, shortest = xp.target.masks(1), 1
    for width in (lanes // 4, lanes // 2, lanes) if masked else ():
        with xp.when((count >= shortest) & (count <= width)):
            yield partial(_copy_masked, count, width)
        shortest = width + 1
    width = lanes if masked else 1
    while width <= lanes:
        with xp.when((count >= shortest) & (count <= 2 * width)):
            yield partial(_copy_ends, count, width)
        shortest, width = 2 * width + 1, 2 * width
    with xp.when(count >= shortest):
        yield partial(_copy_long, xp, count, lanes)


def _gather(xp: Lanes, count: Value, gap: Value, target: Pointer, source: Pointer) -> None:
    with xp.loop(0, count) as x:
        target.store(x, source.skip(x * gap).load())


def _stream(xp: Lanes, count: Value, target: Pointer, source: Pointer) -> None:
    """Stream bytes, since the elements of an unaligned array never start a cache line."""
    stream(xp, target.view(xp.uint8), source.view(xp.uint8), count * target.dtype.itemsize)


def _copy_masked(count: Value, width: int, target: Pointer, source: Pointer) -> None:
    target.store(0, source.load(0, width, count=count), count=count)


def _copy_ends(count: Value, width: int, target: Pointer, source: Pointer) -> None:
    for x in 0, count - width:
        target.store(x, source.load(x, width))


def _copy_vectors(target: Pointer, source: Pointer, count: int, lanes: int) -> None:
    for x in range(0, count, lanes):
        target.store(x, source.load(x, lanes))


def _copy_long(xp: Lanes, count: Value, lanes: int, target: Pointer, source: Pointer) -> None:
    size = target.dtype.itemsize
    step = lanes * min(2, CACHE_LINE // (lanes * size))  # One narrow vector is too little a step.
    with xp.branch(count * size < MEMCPY_BYTES) as (looped, string):
        with looped:
            target.store(0, source.load(0, lanes))
            with xp.loop(lanes - target.address // size % lanes, count - step, step) as x:
                _copy_vectors(target + x, source + x, step, lanes)
            _copy_vectors(target + count - step, source + count - step, step, lanes)
        with string:
            target.copy_from(source, count)


def vectors(xp: Lanes, count: Value, lanes: int) -> Iterator[tuple[Value, Value | None]]:
    """The whole vectors of a run and then its rest, as offsets and ``count=`` for memory."""
    whole = count // lanes * lanes
    with xp.loop(0, whole, lanes) as x:
        yield x, None
    with xp.when(whole < count):
        yield whole, count - whole


def is_uncached(plan: Plan) -> bool:
    """Whether the result is too large to gain from being written through the caches."""
    return math.prod(plan.out_shape) * plan.out_dtype.itemsize > current_tuning().caches.l3 // 2
