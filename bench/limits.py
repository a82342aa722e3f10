"""What this CPU can do at most: memory bandwidth and arithmetic, both measured."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import numpy as np

from bench.case import Call, Work
from bench.timing import best_time, settle, wall_timer


def least_time(work: Work, threads: int) -> tuple[float, str]:
    """The seconds that ``work`` needs at the limit that binds it, and that limit's name."""
    bounds = [(0.0, "")]
    if total := work.read + work.written:
        # Powers of two let cases share a measurement. Below the range, NumPy's call cost shows.
        size = 1 << min(max(round(math.log2(total / threads)), 19), 28)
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
    """Bytes a second when each thread reads, writes or copies within ``size`` bytes."""

    def prepare() -> Call:
        data = np.ones(size, np.uint8)
        calls: dict[str, Call] = {
            "read": data.view(np.int32).max,
            "write": partial(data.fill, 0),
            "copy": partial(np.copyto, data[: size // 2], data[size // 2 :]),
        }
        return calls[kind]

    return size * _calls_per_second(prepare, threads)


@cache
def peak(arithmetic: str, threads: int) -> float:
    """Operations a second in a large float32 or int8 matrix product."""
    import torch

    a = np.ones((1024, 1024), arithmetic)
    tensor = torch.from_numpy(a)
    call = (
        partial(np.matmul, a, a) if a.dtype.kind == "f" else partial(torch._int_mm, tensor, tensor)
    )
    return 2 * 1024**3 / best_time(call, wall_timer, 0.1)


def _calls_per_second(prepare: Callable[[], Call], threads: int) -> float:
    """The rate of all threads together, each repeating a call of its own that frees the GIL."""
    calls = [prepare() for _ in range(threads)]
    settle()
    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(lambda call: 1 / best_time(call, wall_timer, 0.015), calls))
