"""Data on the GPU, and time on its clock. CuPy and PyTorch share the default stream."""

from dataclasses import replace
from functools import cache
from typing import Any

import cupy
import torch
from torch.utils import dlpack

import megarray
from bench.case import Array, Call, Contest, Work
from bench.timing import best_time

COPIED_BYTES = 1 << 29  # far more than any L2 cache holds

torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True


def put(values: Array) -> Array:
    """``values`` on the GPU that is measured, which becomes the current one."""
    array = megarray.to_device(values, megarray.config.current().device or "cuda")
    array.device.use()
    return array


def tensor(array: Array) -> Any:
    """The same memory, for PyTorch."""
    return dlpack.from_dlpack(array)


def to_host(result: Any) -> Array:
    if isinstance(result, torch.Tensor):
        return result.cpu().numpy()
    return megarray.to_device(result, "cpu")


def event_timer(call: Call, count: int) -> float:
    """Seconds between two events around ``count`` calls, on a GPU that is already busy."""
    start, stop = cupy.cuda.Event(), cupy.cuda.Event()
    call()
    start.record()
    for _ in range(count):
        call()
    stop.record()
    stop.synchronize()
    return cupy.cuda.get_elapsed_time(start, stop) / 1000


@cache
def copy_bandwidth() -> float:
    """Bytes read and written in a second."""
    source, target = (cupy.zeros(COPIED_BYTES, "uint8") for _ in range(2))
    seconds = best_time(
        lambda: target.data.copy_from_device_async(source.data, COPIED_BYTES), event_timer, 0.05
    )
    return 2 * COPIED_BYTES / seconds


def least_time(work: Work, threads: int = 1) -> tuple[float, str]:
    """The time to copy as many bytes. Cases that arithmetic binds name no bytes, and no limit."""
    moved = work.read + work.written
    return moved / copy_bandwidth(), "copy" if moved else ""


def within(seconds: float, contest: Contest) -> Contest:
    """``contest`` against a time in place of its peers, of which the first still checks it."""
    judge = next(iter(contest.peers()))
    expected = contest.expected or (lambda: judge.view(judge.run()))
    return replace(contest, peers=tuple, expected=expected, allowed=seconds)
