"""What this CPU can do at most: memory bandwidth and arithmetic, measured with bare loops."""

import math
from functools import cache, partial, reduce
from itertools import product
from operator import add
from typing import Generic, NamedTuple

import numpy as np

from bench.case import Array, Work
from bench.timing import best_time, settle, wall_timer
from megarray.arrays import FLOAT32, FLOAT64, INT32, bfloat16
from megarray.cpu.common.buffers import aligned_empty
from megarray.cpu.gemm.arithmetic import INT8, PAIRS, SINGLES, Arithmetic
from megarray.cpu.jit import Int, Lanes, Value, preload
from megarray.cpu.jit.opaque import opaque
from megarray.cpu.runtime import Call, Program, program
from megarray.cpu.runtime import Work as Tasks
from megarray.cpu.targets import current_target

STREAMS = (1, 4)  # A memory loop advances in so many places at once,
STEP, AHEAD_BYTES = 4, 8 << 10  # by so many registers in all, and may prefetch so far ahead.
CHAINS = 12  # independent sums: enough to hide latency, and few enough for 16 registers
ARITHMETICS = ("float32", "float64", "bfloat16", "int8", "int16")


class LoopParams(NamedTuple, Generic[Int]):
    turns: Int
    width: Int


def least_time(work: Work, threads: int) -> tuple[float, str]:
    """The seconds that ``work`` needs at the limit that binds it, and that limit's name."""
    bounds = [(0.0, "")]
    if total := work.read + work.written:
        # Powers of two let cases share a measurement, and no cache holds the largest.
        # Rounding up could measure a slower cache than the one that holds the case.
        size = 1 << min(max(math.floor(math.log2(total / threads)), 12), 28)
        copied = 2 * min(work.read, work.written)
        rest = "read" if work.read > work.written else "write"
        parts = {"copy": copied, rest: total - copied}
        seconds = sum(count / bandwidth(kind, size, threads) for kind, count in parts.items())
        bounds.append((seconds, "memory"))
    if work.operations:
        bounds.append((work.operations / peak(work.arithmetic, threads), work.arithmetic))
    return max(bounds)


@cache
def bandwidth(kind: str, size: int, threads: int) -> float:
    """Bytes a second when each thread reads, writes or copies within ``size`` bytes of its own."""
    data = aligned_empty((threads, size // INT32.itemsize), INT32)
    data.fill(1)
    # The C library's routines bypass the cache where that is faster.
    library = {
        "read": [],
        "write": [_stream("memset", 1, False)],
        "copy": [_stream("memcpy", 1, False)],
    }[kind]
    loops = [*library, *(_stream(kind, *way) for way in product(STREAMS, (False, True)))]
    turns = math.ceil(20e6 / size)
    return size * max(_turns_per_second(loop, data, turns) for loop in loops)


def _instruction(arithmetic: str) -> Arithmetic:
    """The target's quickest exact multiply-add for one of ``ARITHMETICS``."""
    if arithmetic == "int8" and (left := current_target().byte_dot_left):
        return Arithmetic(left, INT8, INT32)
    if arithmetic == "bfloat16" and current_target().has_bfloat16_dot:
        return Arithmetic(bfloat16(), bfloat16(), FLOAT32)
    return PAIRS if "int" in arithmetic else SINGLES[FLOAT64 if "64" in arithmetic else FLOAT32]


@cache
def peak(arithmetic: str, threads: int) -> float:
    """Operations a second, in one of ``ARITHMETICS``."""
    instruction = _instruction(arithmetic)
    data = np.zeros((threads, 1024), instruction.lane)
    products = CHAINS * current_target().lanes(instruction.left)
    rate = _turns_per_second(_multiply_add(instruction, False), data, 200_000)
    if arithmetic == "float32":
        rate = max(rate, 3 * _turns_per_second(_multiply_add(instruction, True), data, 100_000))
    return 2 * products * rate


def forget() -> None:
    """Have each limit measured again."""
    bandwidth.cache_clear()
    peak.cache_clear()


def _turns_per_second(loop: Program[LoopParams[int]], data: Array, turns: int) -> float:
    """The rate of all threads together. Each works on one row of ``data``."""
    threads, width = data.shape
    launch = loop.bind(LoopParams(turns, width), Tasks(threads, threads * 1e6), threads)
    settle()
    return threads * turns / best_time(partial(launch.run, data), wall_timer, 0.01)


@program(LoopParams[int])
def _stream(
    xp: Lanes, call: Call, p: LoopParams[Value], kind: str, streams: int, prefetches: bool
) -> None:
    turns, width = preload(p)
    lanes = xp.lanes(INT32)
    span = width // 2 if kind in ("copy", "memcpy") else width
    with call.tasks() as task, xp.loop(0, turns):
        row = call.array(0, INT32) + task * width
        if kind == "memcpy":
            row.copy_from(row + span, span)
            return
        if kind == "memset":  # which is what LLVM makes of this loop
            with xp.loop(0, span, lanes) as at:
                row.store(at, xp.constant(0, INT32, lanes))
            return
        totals = [xp.variable(row.load(i * lanes, lanes)) for i in range(STEP)]
        with xp.loop(0, span // streams, STEP // streams * lanes) as start:
            for i, total in enumerate(totals):
                at = start + i % streams * (span // streams) + i // streams * lanes
                if prefetches:
                    (row + at + span * (kind == "copy")).skip(AHEAD_BYTES).prefetch()
                if kind == "read":
                    total.value += row.load(at, lanes)
                else:
                    row.store(at, row.load(span + at, lanes) if kind == "copy" else total.value)
        row.store(0, reduce(add, (total.value for total in totals)))  # keeps the reads alive


@program(LoopParams[int])
def _multiply_add(
    xp: Lanes, call: Call, p: LoopParams[Value], instruction: Arithmetic, pairs: bool
) -> None:
    """With ``pairs``, each step has two more products, by Winograd's fast inner product."""
    turns, width = preload(p)
    lanes = xp.lanes(instruction.lane)
    with call.tasks() as task:
        row = call.array(0, instruction.lane) + task * width
        factor, *starts = (row.load(i * lanes, lanes) for i in range(CHAINS + 1))
        sums = [xp.variable(start) for start in starts]
        with xp.loop(0, turns):
            for total in sums:  # Without ``opaque``, LLVM would take a product only once.
                factor = opaque(factor)
                total.value = instruction.multiply_add(xp, total.value, factor, factor)
                if pairs:
                    left, right = ((factor := opaque(factor)) + factor for _ in range(2))
                    total.value = xp.fma(left, right, total.value)
        row.store(0, reduce(add, (total.value for total in sums)))
