import gc
import os
from collections import Counter

import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")

# Tests patch traced code, which the cache's keys cannot see. Their child processes inherit this.
os.environ["MEGARRAY_CACHE"] = "off"

# What a machine may lack. A module of tests that needs one is skipped there, except in CI.
OPTIONAL = {
    *(
        "array_api_compat",
        "array_api_strict",
        "llvmlite",
        "ml_dtypes",
        "platformdirs",
        "hypothesis",
        "psutil",
        "threadpoolctl",
    ),
    *("cv2", "PIL", "scipy", "skimage", "dask", "distributed", "torch", "huggingface_hub"),
}

# The tests of smaller modules are handed out last and singly, so that the workers end together.
FEWEST_IN_A_GROUP = 30


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except (self.CollectError, ModuleNotFoundError) as error:
            cause = error if isinstance(error, ImportError) else error.__cause__
            is_missing = isinstance(cause, ModuleNotFoundError)
            package = (cause.name or "").partition(".")[0] if is_missing else None
            if package not in OPTIONAL or os.environ.get("CI") == "true":
                raise
        pytest.skip(f"{package} is not installed", allow_module_level=True)


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


def paths():
    """Imported late, so that a missing package stops only the tests that need it."""
    from tests.support.paths import PATHS

    return PATHS


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda adds CuPy arrays on a GPU"
    )


def pytest_generate_tests(metafunc):
    """Run a test that takes `path` on every path, or on those named by its `paths` mark."""
    if "path" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("paths")
        on_gpu = metafunc.config.getoption("--device") == "cuda"
        names = [name for name in (mark.args if mark else paths()) if on_gpu or name != "cuda"]
        metafunc.parametrize("path", names, indirect=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "paths(*names): the only paths that a test runs on")
    config.addinivalue_line("markers", "xdist_group(name): tests that share one process")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A module's cases share kernels, so one worker takes them all and compiles each once."""
    if not config.getoption("loadgroup", False):
        return
    free = [item for item in items if not item.get_closest_marker("xdist_group")]
    cases = Counter(item.path for item in free)
    for item in free:
        if cases[item.path] >= FEWEST_IN_A_GROUP:
            item.add_marker(pytest.mark.xdist_group(item.module.__name__))


def pytest_collection_finish():
    """Tracing makes so many objects that full collections would take a fifth of a run."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 200)


@pytest.fixture
def path(request):
    return paths()[request.param]()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
