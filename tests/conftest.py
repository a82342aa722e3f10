import numpy as np
import pytest

pytest.register_assert_rewrite("tests.support")

from tests.support.paths import PATHS  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="cuda adds CuPy arrays on a GPU"
    )


def pytest_generate_tests(metafunc):
    """Run a test that takes `path` on every path, or on those named by its `paths` mark."""
    if "path" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("paths")
        on_gpu = metafunc.config.getoption("--device") == "cuda"
        names = [name for name in (mark.args if mark else PATHS) if on_gpu or name != "cuda"]
        metafunc.parametrize("path", names, indirect=True)


def pytest_configure(config):
    config.addinivalue_line("markers", "paths(*names): the only paths that a test runs on")


@pytest.fixture
def path(request):
    return PATHS[request.param]()


@pytest.fixture
def rng():
    return np.random.default_rng(0)
