"""Running LLVM on a thread of its own.

Python runs signal handlers on the main thread only. One that raised inside llvmlite could make it
free an object twice. LLVM also needs far more stack than a caller's thread may have.
"""

import _thread
import atexit
import threading
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from megarray.locks import LLVM_LOCK, SETUP_LOCK

Result = TypeVar("Result")

STACK_BYTES = 8 << 20


@atexit.register
def _wait_for_llvm() -> None:
    """Keep an interrupted program from tearing LLVM down while it still works."""
    with LLVM_LOCK:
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
        with LLVM_LOCK:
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
