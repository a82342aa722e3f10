"""Time calls so that none of them is disturbed by the one before."""

import math
import signal
import time

from bench.case import Call, Timer

SHORTEST_SAMPLE = 200e-6


def wall_timer(call: Call, count: int) -> float:
    """Seconds on the wall clock for ``count`` calls."""
    start = time.perf_counter()
    for _ in range(count):
        call()
    return time.perf_counter() - start


def best_time(call: Call, timer: Timer, budget: float, give_up: float = math.inf) -> float:
    """The least seconds for one call, sampled for about ``budget`` seconds.

    Sampling ends early for a call that stays slower than ``give_up``.
    """
    best = spent = timer(call, 1)
    samples = 1
    while samples < 2 or (best < give_up and (spent < budget or samples < 3)):
        count = math.ceil(SHORTEST_SAMPLE / max(best, 1e-7))
        seconds = timer(call, count)
        best, spent, samples = min(best, seconds / count), spent + seconds, samples + 1
    return best


def finishes_within(call: Call, seconds: float) -> bool:
    """Make the call, and abandon it after so long."""

    def abandon(*_: object) -> None:
        raise TimeoutError

    signal.signal(signal.SIGVTALRM, abandon)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
        call()
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except TimeoutError:
        return False
    return True


def settle() -> None:
    """Wait until the worker threads of the last call, whoever owns them, have stopped spinning."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.001:
            return
