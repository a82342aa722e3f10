"""Threads, forks, Ctrl-C, exit and memory, each in a process of its own."""

import functools
import json
import multiprocessing
import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from tests.ecosystem import workload
from tests.ecosystem.scenarios import LONG_CALLS
from tests.support.process import run_python

ROOT = Path(__file__).parents[2]
SOME = ["warp", "reduce"]
slow = functools.partial(pytest.param, marks=pytest.mark.slow)
digest = functools.cache(workload.digest)


def expected(names=workload.CALLS):
    return {name: digest(name) for name in names}


def scenario(name, *arguments, timeout=180):
    """The findings of a scenario, whose process must end cleanly."""
    command = [sys.executable, "-m", "tests.ecosystem.scenarios", name, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=timeout)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_eight_threads_make_first_calls_at_once_and_then_no_cpu_is_used():
    found = scenario("threads_then_idle")
    assert found["digests"] == [expected()] * 24
    assert found["busy"] < 0.005


def test_a_spawned_child_gives_its_parents_results():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(workload.digests, SOME).result(120) == expected(SOME)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("names", [SOME, slow(list(workload.CALLS))], ids=["some", "all"])
def test_a_child_forked_at_any_moment_works_and_so_does_its_parent(names):
    found = scenario("forks", *names)
    assert len(found) > 10
    assert found == [expected(names)] * len(found)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_forks_and_compilations_never_wait_for_each_other():
    code = """
        import faulthandler, os, threading, time
        import megarray

        # A compilation gets its turn between the fork handlers of these two imports.
        os.register_at_fork(before=lambda: time.sleep(0.005))
        from megarray.cpu.llvm_thread import on_llvm_thread

        faulthandler.dump_traceback_later(60, exit=True)

        def compile_forever():
            while True:
                with megarray.locks.SETUP_LOCK:
                    on_llvm_thread(int)
                time.sleep(0.001)

        threading.Thread(target=compile_forever, daemon=True).start()
        for _ in range(20):
            if not (child := os.fork()):
                os._exit(on_llvm_thread(int))
            assert os.waitpid(child, 0)[1] == 0
        print("done", flush=True)
        os._exit(0)
    """
    assert run_python(code) == "done"


@pytest.mark.parametrize("name", [n if n == "warp" else slow(n) for n in LONG_CALLS])
def test_ctrl_c_ends_a_long_call_within_a_second_and_later_calls_work(name):
    found = scenario("interrupt", name)
    assert 0 <= found["delays"][name] < 1
    assert found["digests"] == expected(SOME)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_ctrl_c_in_a_first_call_leaves_nothing_half_made(seed):
    assert scenario("interrupt_first_calls", seed) == expected()


@pytest.mark.parametrize(
    ("pause", "names"),
    [(0.15, SOME), (1, SOME), *(slow(n / 2, list(workload.CALLS)) for n in range(1, 9))],
)
def test_exit_is_clean_while_daemon_threads_compile_or_compute(pause, names):
    assert scenario("exit_during_calls", pause, *names) == "leaving"


@pytest.mark.parametrize("cap", [0, 2**30], ids=["uncapped", "capped"])
def test_an_impossible_result_is_refused_before_any_work(cap):
    if cap and sys.platform != "linux":
        pytest.skip("needs a cap on the address space")
    found = scenario("impossible_sizes", cap)
    assert len(found["errors"]) == found["calls"]
    for op, message in found["errors"].items():
        assert message.startswith(f"{op}: a result of shape")
    assert found["seconds"] < 0.1


def compiled_under_changing_shapes(count, names):
    """The count of kernels after each fifth of the calls. It is small, and memory stays flat."""
    compiled, memory = zip(*scenario("changing_shapes", count, *names, timeout=900), strict=True)
    assert memory[-1] - memory[2] < 4 * 2**20
    assert 0 < compiled[-1] <= 8 * len(names)
    return compiled


def test_ever_changing_shapes_compile_few_kernels_and_leave_memory_flat():
    # The bounded caches fill in about 6,000 calls. Free-threaded Python's allocator takes longer.
    count = 20000 if sysconfig.get_config_var("Py_GIL_DISABLED") else 10000
    compiled = compiled_under_changing_shapes(count, SOME)
    assert compiled[-1] - compiled[1] <= 1  # a rare kind of shape may first come late


@pytest.mark.slow
def test_a_hundred_thousand_shapes_end_up_compiling_nothing_new():
    compiled = compiled_under_changing_shapes(100_000, workload.CALLS)
    assert compiled[2] == compiled[-1]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems take longer to open files")
def test_importing_adds_little_to_numpys_import(tmp_path):
    code = """
        import time, numpy
        start = time.thread_time()
        import megarray
        print(time.thread_time() - start)
    """
    with_bytecode = {"PYTHONPYCACHEPREFIX": str(tmp_path), "PYTHONDONTWRITEBYTECODE": ""}
    assert min(float(run_python(code, **with_bytecode)) for _ in range(4)) < 0.060
