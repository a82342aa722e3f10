"""Signals that arrive from outside, on every system."""

import os
import signal
import threading
from contextlib import contextmanager, suppress


def send_to_self(number):
    """Call this on a thread of its own, which is also how Windows delivers Ctrl-C."""
    if os.name == "nt":
        signal.raise_signal(number)  # There, os.kill ends the process.
    else:
        os.kill(os.getpid(), number)


@contextmanager
def ctrl_c_after(seconds):
    """Send Ctrl-C's signal into the block, and go on after it."""

    def interrupt(*_):
        if is_inside:
            raise KeyboardInterrupt

    is_inside, timer = False, threading.Timer(seconds, send_to_self, [signal.SIGINT])
    signal.signal(signal.SIGINT, interrupt)
    timer.start()
    with suppress(KeyboardInterrupt):
        try:
            is_inside = True
            yield
        finally:
            is_inside = False
    timer.cancel()
    timer.join()
