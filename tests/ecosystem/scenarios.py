"""What a whole process goes through. `python -m` runs the one named, and prints its findings."""

import faulthandler
import json
import os
import random
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import psutil

import megarray
from tests.ecosystem.workload import CALLS, TURN, digest, digests
from tests.support.signals import ctrl_c_after

# Seconds of work each, on pages that are mostly never touched.
LONG_CALLS = {
    "warp": lambda: megarray.warp_affine(
        np.zeros((99, 99, 4), "u1"), TURN, 20_000, "wrap", interp_mode="lanczos4"
    ),
    "conv": lambda: megarray.conv2d(zeros(1, 256, 512, 512), zeros(256, 256, 9, 9)),
    "int8 conv": lambda: megarray.conv2d(
        zeros(1, 512, 512, 512, dtype="u1"), zeros(512, 512, 7, 7, dtype="i1")
    ),
    "transposed conv": lambda: megarray.conv_transpose2d(
        zeros(1, 2048, 256, 256), zeros(2048, 128, 8, 8), stride=2
    ),
    "weight gradient": lambda: megarray.conv2d_weight_grad(
        zeros(1, 256, 520, 520), zeros(1, 256, 512, 512), 9
    ),
    "winograd": lambda: megarray.conv2d(zeros(1, 2048, 256, 256), zeros(2048, 2048, 3, 3)),
    "image filter": lambda: megarray.conv2d(zeros(1, 1, 8000, 8000), zeros(1, 1, 127, 127)),
    "float32 matmul": lambda: megarray.matmul(zeros(12_000, 12_000), zeros(12_000, 12_000)),
    "float16 matmul": lambda: megarray.matmul(*[zeros(12_000, 12_000, dtype="f2")] * 2),
    "int8 matmul": lambda: megarray.matmul(*[zeros(20_000, 20_000, dtype="i1")] * 2),
    "pool": lambda: megarray.avg_pool2d(zeros(1, 1, 12_000, 12_000), 2001, 1),
    "reduce": lambda: megarray.sum(np.broadcast_to(zeros(10**6), (10**6, 10**6))),
    "dct": lambda: megarray.dct_channel_select(
        zeros(16, 1, 8192, 8192, dtype="u1"), block_size=1024
    ),
    "array API": lambda: megarray.config_context(kernels=False)(LONG_CALLS["warp"])(),
}


def zeros(*shape, dtype="f4"):
    return np.zeros(shape, dtype)


def forked(function):
    """Start `function` in a child. Returns a function that waits for its result."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            faulthandler.register(signal.SIGALRM, chain=True)
            signal.alarm(60)  # a child that hangs says where, and does not outlive the test
            os.write(writer, json.dumps(function()).encode())
        finally:
            os._exit(0)
    os.close(writer)

    def result():
        with os.fdopen(reader) as pipe:
            text = pipe.read()
        os.waitpid(child, 0)
        return json.loads(text)

    return result


def forever(function):
    """Call `function` over and over in a daemon thread."""

    def loop():
        while True:
            function()

    threading.Thread(target=loop, daemon=True).start()


def threads_then_idle():
    """Eight threads make their first calls at once, each starting with another operator."""
    names, barrier = list(CALLS), threading.Barrier(8)

    def work(number):
        barrier.wait()
        return [digests(names[number // 2 :] + names[: number // 2]) for _ in range(3)]

    with ThreadPoolExecutor(8) as pool:
        found = [entry for entries in pool.map(work, range(8)) for entry in entries]
    time.sleep(0.5)
    start = time.process_time()
    time.sleep(0.3)
    return {"digests": found, "busy": time.process_time() - start}


def forks(*names):
    """Fork before the first call, during first calls, during later ones, and when all is quiet."""
    names, done, rounds = names or CALLS, threading.Event(), []

    def work():
        while not done.is_set():
            rounds.append(digests(names))

    found = [forked(lambda: digests(names))()]
    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    compiling = []
    for pause in 0.02, 0.1:
        time.sleep(pause)
        compiling.append(forked(lambda: digests(names)))
    found += [result() for result in compiling]
    while not rounds and worker.is_alive():
        time.sleep(0.01)
    found += [forked(lambda: digests(names))() for _ in range(6)]
    done.set()
    worker.join()
    return [*found, forked(lambda: digests(names))(), *rounds]


def interrupt(*names):
    """How long each call goes on after Ctrl-C, and then what ordinary calls give."""
    delays = {}
    faulthandler.dump_traceback_later(10, exit=True)
    for name in names:
        start = time.monotonic()
        with ctrl_c_after(0.7):
            LONG_CALLS[name]()
        delays[name] = time.monotonic() - start - 0.7
    faulthandler.cancel_dump_traceback_later()
    return {"delays": delays, "digests": digests(["warp", "reduce"])}


def interrupt_first_calls(seed):
    """Ctrl-C lands in imports, tracing and compiling, later each time, until the calls finish."""
    rng, found = random.Random(seed), {}
    for name in CALLS:
        patience = 0.005
        while name not in found:
            with ctrl_c_after(patience := patience * rng.uniform(1, 2)):
                found[name] = digest(name)
    return found


def exit_during_calls(pause, *names):
    """Leave while daemon threads compile, or run kernels."""
    for name in names:
        forever(lambda name=name: digest(name))
    time.sleep(float(pause))
    return "leaving"


def impossible_sizes(cap):
    """The errors of results too large for the address space, or for `cap` bytes more of it."""
    if cap := int(cap):
        import resource  # Windows has none.

        limit = psutil.Process().memory_info().vms + cap
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
    side = 2**16 if cap else 2**24
    image, huge = zeros(1, 1, 8, 8), np.broadcast_to(zeros(), (1, 1, side, side))
    calls = {
        "warp_affine": lambda: megarray.warp_affine(image[0, 0], TURN, side),
        "conv2d": lambda: megarray.conv2d(image, image, padding=side // 2),
        "matmul": lambda: megarray.matmul(huge[0, 0, :, :1], huge[0, 0, :1]),
        "im2col": lambda: megarray.im2col(image, 1, side // 2),
        "sliding_window": lambda: megarray.sliding_window(image, 1, side // 2),
        "col2im": lambda: megarray.col2im(zeros(1, 1, 1), side, 1, stride=side),
        "max_pool2d": lambda: megarray.max_pool2d(image, side, 1, side - 1),
        "sum": lambda: megarray.sum(huge, 0),
        "dct_channel_select": lambda: megarray.dct_channel_select(huge),
        "idct_channel_select": lambda: megarray.idct_channel_select(huge, [0, 1], [0]),
        "quantize": lambda: megarray.quantize(huge, megarray.qint8(1)),
        "relayout": lambda: megarray.relayout(huge, "NCHW", "NHWC"),
    }
    errors, start = {}, time.process_time()
    with mock.patch("megarray.dispatch.backends.select", side_effect=AssertionError("ran")):
        for op, call in calls.items():
            try:
                call()
            except (ValueError, MemoryError) as error:
                errors[op] = str(error)
    return {"errors": errors, "calls": len(calls), "seconds": time.process_time() - start}


def changing_shapes(count, *names):
    """Kernels compiled and memory in use, after each fifth of `count` calls."""
    from megarray.cpu.jit import compiler

    rng, names, stages = random.Random(0), names or list(CALLS), []
    with mock.patch.object(compiler, "translate", mock.Mock(wraps=compiler.translate)) as translate:
        for _ in range(5):
            for _ in range(int(count) // 5):
                CALLS[rng.choice(names)](rng.randint(1, 4), rng.randint(1, 40), rng.randint(1, 70))
            stages.append((translate.call_count, psutil.Process().memory_info().rss))
    return stages


if __name__ == "__main__":
    megarray.set_config(threads=3)
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
