import pytest

from tests.cuda.emulator.machine import Machine
from tests.cuda.emulator.standin import install
from tests.cuda.gpu import Gpu
from tests.cuda.tools import need_emulator


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep the emulator's tests in one worker, which then builds each kernel once."""
    for item in items:
        if config.getoption("--device") == "cpu" and {"gpu", "machine"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.xdist_group("emulator"))


@pytest.fixture(scope="session")
def machine(request, tmp_path_factory):
    if request.config.getoption("--device") == "cuda":
        pytest.skip("a check for machines without a GPU")
    need_emulator()
    machine = Machine(tmp_path_factory.mktemp("kernels"))
    yield machine
    machine.stop()


@pytest.fixture(scope="module")
def emulated(machine):
    with install(machine):
        yield Gpu(machine)


@pytest.fixture(scope="module")
def gpu(request):
    """The real GPU with `--device cuda`, and else the emulator."""
    if request.config.getoption("--device") == "cpu":
        yield request.getfixturevalue("emulated")
        return
    import cupy

    # Without the pool, compute-sanitizer sees where each array ends.
    with cupy.cuda.using_allocator(None):
        yield Gpu()
