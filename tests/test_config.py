import math
import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import megarray
from megarray.config import cache_folder, cores, current
from tests.support.calls import case, cases_of
from tests.support.calls.warp import shift
from tests.support.kernels import ran
from tests.support.process import run_python


@pytest.fixture(autouse=True)
def restore_defaults():
    yield
    megarray.set_config(device=None, threads=None, kernels=None)


def backend_of_a_warp():
    with ran() as names:
        megarray.warp_affine(np.zeros((1, 4, 4, 3), "uint8"), shift(0), (4, 4))
    return names[0].partition(".")[0]


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_importing_loads_no_compiler_and_no_other_array_library():
    code = """
        import sys, megarray
        print([name for name in ("llvmlite", "cupy", "torch", "dask") if name in sys.modules])
    """
    assert run_python(code) == "[]"


@pytest.mark.paths("generic", "strict")
@pytest.mark.parametrize("name", cases_of(1))
def test_only_the_array_api_runs_without_kernels_and_for_unknown_libraries(path, name):
    with ran() as names:
        case(name).run(path)
    assert {name.partition(".")[0] for name in names} == {"generic"}


def test_a_context_wins_over_set_config_until_it_ends():
    assert backend_of_a_warp() == "cpu"
    megarray.set_config(kernels=False)
    with megarray.config_context(kernels=True):
        assert backend_of_a_warp() == "cpu"
    assert backend_of_a_warp() == "generic"


def test_a_context_is_undone_by_an_exception():
    with pytest.raises(KeyError), megarray.config_context(kernels=False):
        raise KeyError
    assert backend_of_a_warp() == "cpu"


def test_nested_contexts_keep_what_they_do_not_set():
    with megarray.config_context(threads=3, kernels=False):
        with megarray.config_context(threads=5):
            assert (current().threads, current().kernels) == (5, False)
        assert current().threads == 3


def test_a_context_holds_for_its_own_thread_only():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()  # In free-threaded Python, a new thread inherits the context.
        with megarray.config_context(kernels=False):
            assert pool.submit(backend_of_a_warp).result() == "cpu"
            assert backend_of_a_warp() == "generic"


def test_set_config_holds_for_every_thread():
    in_another_thread(lambda: megarray.set_config(kernels=False))
    assert backend_of_a_warp() == "generic"


@pytest.mark.parametrize(
    "bad",
    [
        {"threads": 0},
        {"threads": 1.5},
        {"device": "gpu"},
        {"kernels": "no"},
        *({"cache": cache} for cache in [False, 3, "", "0", "False", "a\0"]),
    ],
    ids=repr,
)
def test_a_bad_setting_is_named_and_changes_nothing(bad):
    before = current()
    with pytest.raises(ValueError, match=f"set_config: {next(iter(bad))}"):
        megarray.set_config(**{"threads": before.threads + 1, "kernels": False, **bad})
    assert (current(), cache_folder()) == (before, "off")


@pytest.mark.parametrize(
    ("variables", "threads"),
    [
        ({"MEGARRAY_THREADS": "3", "OMP_NUM_THREADS": "5"}, "3"),
        ({"OMP_NUM_THREADS": "5"}, "5"),
        ({"OMP_NUM_THREADS": "4,2"}, "4"),
    ],
    ids=str,
)
def test_the_environment_sets_the_default_thread_count(variables, threads):
    code = "from megarray.config import current; print(current().threads)"
    assert run_python(code, **variables) == threads


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_the_default_thread_count_follows_later_pinning():
    code = """
        import os, time, numpy as np, megarray
        from megarray.config import current
        megarray.sum(np.ones(9))
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        time.sleep(0.01)
        print(current().threads)
        with megarray.config_context(kernels=False):
            print(current().threads)
        megarray.set_config(threads=3)
        print(current().threads)
    """
    assert run_python(code).split() == ["1", "1", "3"]


V1 = {"cpu,cpuacct/cpu.cfs_period_us": "100000"}


@pytest.mark.parametrize(
    ("groups", "files", "quota"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/pod/box", {"pod/cpu.max": "50000 100000", "pod/box/cpu.max": "3000 1000"}, 0.5),
        ("4:memory:/\n3:cpu,cpuacct:/hidden", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "200000"}, 2),
        ("3:cpu,cpuacct:/", V1 | {"cpu,cpuacct/cpu.cfs_quota_us": "-1"}, math.inf),
        ("garbled", {}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_control_groups(tmp_path, groups, files, quota):
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cores.cpu_quota(tmp_path) == quota


@pytest.mark.parametrize(("quota", "count"), [(0.5, 1), (2.5, 3), (math.inf, 8)])
def test_a_quota_limits_the_usable_cores(monkeypatch, quota, count):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8), raising=False)
    monkeypatch.setattr(cores, "cpu_quota", lambda: quota)
    assert cores.usable_cores() == count


def test_the_configuration_prints_without_an_installation():
    code = """
        import importlib.metadata, runpy
        importlib.metadata.Distribution.discover = lambda **_: iter([])
        runpy.run_module("megarray")
    """
    assert run_python(code).split()[:2] == ["megarray", megarray.__version__]
