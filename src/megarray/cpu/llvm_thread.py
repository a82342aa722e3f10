"""Running LLVM on a thread of its own.

Python runs signal handlers on the main thread only. One that raised inside llvmlite could make it
free an object twice. LLVM also needs far more stack than a caller's thread may have.
"""

import _thread
import atexit
import os
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from megarray.locks import SETUP_LOCK

Result = TypeVar("Result")

STACK_BYTES = 8 << 20

# A caller that is interrupted lets go of SETUP_LOCK while its thread goes on, so that thread holds
# this lock. A fork takes the two in the order that a compilation does.
_LLVM_LOCK = threading.RLock()


def _before_fork() -> None:
    with SETUP_LOCK:
        _LLVM_LOCK.acquire()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_LLVM_LOCK.release, after_in_child=_LLVM_LOCK.release
    )


@atexit.register
def _wait_for_llvm() -> None:
    """Keep an interrupted program from tearing LLVM down while it still works."""
    with _LLVM_LOCK:
        pass


def with_large_stacks(start_threads: Callable[[], object]) -> None:
    """Call a function that starts threads. Python has only a process-wide setting for this."""
    with SETUP_LOCK:
        before = threading.stack_size(STACK_BYTES)
        try:
            start_threads()
        finally:
            threading.stack_size(before)


def on_llvm_thread(function: Callable[[], Result]) -> Result:
    """``function()``, which must not take SETUP_LOCK. A signal may end the wait for it."""
    outcomes: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def work() -> None:
        with _LLVM_LOCK:
            try:
                outcomes.put((function(), None))
            except BaseException as error:
                outcomes.put((None, error))

    # A handler that raises inside Thread.start or Thread.join can leave their state wrong.
    with_large_stacks(lambda: _thread.start_new_thread(work, ()))
    result, error = outcomes.get()
    if error is not None:
        raise error
    return result
