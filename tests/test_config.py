import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import megarray
from megarray.config import current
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
    with megarray.config_context(kernels=False):
        assert in_another_thread(backend_of_a_warp) == "cpu"
        assert backend_of_a_warp() == "generic"


def test_set_config_holds_for_every_thread():
    in_another_thread(lambda: megarray.set_config(kernels=False))
    assert backend_of_a_warp() == "generic"


@pytest.mark.parametrize(
    "bad", [{"threads": 0}, {"threads": 1.5}, {"device": "gpu"}, {"kernels": "no"}], ids=str
)
def test_a_bad_setting_is_named_and_changes_nothing(bad):
    before = current()
    with pytest.raises(ValueError, match=f"set_config: {next(iter(bad))}"):
        megarray.set_config(**{"threads": before.threads + 1, "kernels": False, **bad})
    assert current() == before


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
def test_the_default_thread_count_is_that_of_the_usable_cores():
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from megarray.config import current
        print(current().threads)
    """
    assert run_python(code) == "1"
