"""Signal handlers that raise, small stacks and flushed subnormals change nothing."""

import numpy as np
import pytest

import megarray
from tests.support.process import run_python


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_handler_that_raises_during_first_calls_is_harmless(name):
    code = f"""
        import os, signal, threading, time, numpy as np, megarray
        from tests.support.signals import send_to_self

        class Stop(Exception): ...

        def stop(*_):
            if armed:
                raise Stop

        def pester():
            while True:
                time.sleep(patience)
                send_to_self(signal.{name})

        megarray.sum(np.ones(9))
        armed, patience, stops = False, 0.002, 0
        signal.signal(signal.{name}, stop)
        threading.Thread(target=pester, daemon=True).start()
        for dtype in "u1", "i2", "f4":
            x, patience, out = np.ones((1, 2, 9, 9), dtype), 0.002, None
            while out is None:
                try:
                    try:
                        armed = True
                        out = megarray.max_pool2d(x, 3)
                    finally:
                        armed = False
                except Stop:
                    patience, stops = patience * 1.3, stops + 1
            print(int(out.sum()), flush=True)
        print(stops > 3, flush=True)
        os._exit(0)
    """
    assert run_python(code).split() == ["18", "18", "18", "True"]


def test_first_calls_work_on_a_thread_with_a_small_stack():
    code = """
        import contextlib, sys, threading
        from tests.ecosystem import workload

        with contextlib.suppress(ValueError):  # Some systems have a larger minimum.
            threading.stack_size(256 << 10)
            # From 3.14, Python itself refuses to import a package on the smaller of these.
            threading.stack_size((64 if sys.version_info < (3, 14) else 128) << 10)
        size, found = threading.stack_size(), []
        threading.stack_size(size)
        thread = threading.Thread(target=lambda: found.append(workload.digests()))
        thread.start()
        thread.join()
        print(found == [workload.digests()], threading.stack_size() == size)
    """
    assert run_python(code, MEGARRAY_THREADS="3") == "True True"


def test_steps_that_are_prepared_on_first_need_are_made_once_and_cannot_deadlock():
    code = """
        import faulthandler, threading, time
        from megarray.cpu.runtime import Retry
        from megarray.locks import SETUP_LOCK

        def prepare():
            with SETUP_LOCK:  # Compiling takes it.
                made.append(1)

        faulthandler.dump_traceback_later(30, exit=True)
        made, retry = [], Retry(None, prepare)
        threads = [threading.Thread(target=lambda: retry.careful) for _ in range(3)]
        with SETUP_LOCK:  # Planning another call holds it.
            for thread in threads:
                thread.start()
            time.sleep(0.1)
            Retry(None, list).careful
        for thread in threads:
            thread.join()
        print(len(made))
    """
    assert run_python(code) == "1"


def test_a_first_call_works_at_exit():
    code = """
        import atexit, numpy as np, megarray
        atexit.register(lambda: print(megarray.sum(np.ones(9))))
    """
    assert run_python(code) == "9.0"


def test_workers_treat_subnormals_as_their_caller_does():
    torch = pytest.importorskip("torch")
    tiny, weight = np.full((1, 1, 1500, 1500), 1e-20, "f4"), np.full((1, 1, 3, 3), 1e-20, "f4")
    halves = np.full(99, 2**-24, "f2")
    try:
        for flushes in False, True, False:
            torch.set_flush_denormal(flushes)
            with megarray.config_context(threads=4):
                for _ in range(5):
                    bits = megarray.conv2d(tiny, weight).view("u4")
                    assert bits.min() == bits.max()
                    assert (bits.max() == 0) == flushes
            assert megarray.reduce(halves, "sum", out_dtype="f4") == 99 * 2**-24
    finally:
        torch.set_flush_denormal(False)
