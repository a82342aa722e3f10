"""Data on the GPU, and time on its clock. CuPy and PyTorch share the default stream."""

from dataclasses import replace
from functools import cache, partial
from typing import Any

import cupy
import numpy as np

import megarray
from bench.case import Array, Call, Case, Contest, Lacking, Peer, Setup, Suite, Target, Work
from bench.peers import without_kernels
from bench.timing import best_time

COPIED_BYTES = 1 << 29  # far more than any L2 cache holds


def hardware() -> str:
    """The name of the GPU that is measured."""
    return cupy.cuda.runtime.getDeviceProperties(put(np.zeros(1)).device.id)["name"].decode()


def _has_cuda(torch: Any) -> bool:
    return torch.cuda.is_available()


def _view(torch: Any, array: Array) -> Any:
    return torch.from_dlpack(array)


def load_torch() -> Any:
    try:
        import torch
    except ImportError:
        raise Lacking("PyTorch is not installed") from None
    if not _has_cuda(torch):
        raise Lacking("this PyTorch has no CUDA")
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    return torch


def put(values: Array) -> Array:
    """``values`` on the GPU that is measured, which becomes the current one."""
    array = megarray.to_device(values, megarray.config.current().device or "cuda")
    array.device.use()
    return array


def tensor(array: Array) -> Any:
    """The same memory, for PyTorch."""
    return _view(load_torch(), array)


def to_host(result: Any) -> Array:
    result = result.values if isinstance(result, megarray.QuantizedArray) else result
    return result.get() if isinstance(result, cupy.ndarray) else result.cpu().numpy()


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
    try:
        judge = next(iter(contest.peers()))
    except Lacking:
        judge = Peer("kernels=False", partial(without_kernels, contest.ours))
    expected = contest.expected or (lambda: judge.view(judge.run()))
    return replace(contest, peers=tuple, expected=expected, allowed=seconds)


def at_share_of_copy(own: Case, share: float) -> Case:
    def build(setup: Setup) -> Contest:
        contest = own.build(setup)
        return within(least_time(contest.work)[0] / share, contest)

    return Case(f"{own.name} at {share:.0%} of a copy", build)


def against_copy(cases: list[Case], share: float, mean: float | None = None) -> Suite:
    """Each case against that ``share`` of a copy's bandwidth, and then against its peers."""
    timed = [at_share_of_copy(own, share) for own in cases]
    targets = [Target(1, None, "against a copy", timed), Target(mean, None, "against peers", cases)]
    return Suite([*timed, *cases], targets=targets)
