"""The memory in which a kernel's threads keep their buffers."""

import threading

import numpy as np

from megarray.arrays import Array
from megarray.cpu.common.buffers import CACHE_LINE
from megarray.cpu.jit.params import Tree, mapped
from megarray.sizes import round_up

MAX_SCRATCH_BYTES = 64 << 20  # This is for all threads together.
SLACK_BYTES = 4 * CACHE_LINE

_kept = threading.local()


def borrow_scratch(nbytes: int) -> Array:
    """The calling thread's memory. Fresh memory would cost a page fault every 4 KiB."""
    try:
        if len(memory := _kept.memory) >= nbytes:
            return memory
    except AttributeError:  # This thread has none yet.
        pass
    memory = _kept.memory = np.empty(nbytes, np.uint8)
    return memory


def lay_out(sizes: Tree) -> tuple[Tree, int]:
    """Where buffers of these sizes start in a thread's scratch, and the bytes that all need.

    Each starts on a cache line, and may be overrun by ``SLACK_BYTES``.
    """
    end = 0

    def place(size: int) -> int:
        nonlocal end
        start, end = end, end + round_up(size, CACHE_LINE) + SLACK_BYTES
        return start

    return mapped(place, sizes), end
