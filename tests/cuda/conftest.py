"""The fixtures import what they need, so that a missing package cannot stop the collection."""

import pytest

from tests.cuda.tools import FOR_THE_STAND_IN, need_emulator


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Keep the emulator's tests in one worker, which then builds each kernel once."""
    for item in items:
        if config.getoption("--device") == "cpu" and {"gpu", "machine"} & {*item.fixturenames}:
            item.add_marker(pytest.mark.xdist_group("emulator"))
        elif "huge" in item.fixturenames:  # each worker would take its gigabytes of a real GPU
            item.add_marker(pytest.mark.xdist_group("huge"))


@pytest.fixture(scope="session")
def machine(request, tmp_path_factory):
    if request.config.getoption("--device") == "cuda":
        pytest.skip(FOR_THE_STAND_IN)
    need_emulator()
    from tests.cuda.emulator.machine import Machine

    machine = Machine(tmp_path_factory.mktemp("kernels"))
    yield machine
    machine.stop()


@pytest.fixture(scope="module")
def emulated(machine):
    from tests.cuda.emulator.standin import install
    from tests.cuda.gpu import Gpu

    with install(machine):
        yield Gpu(machine)


@pytest.fixture(scope="module")
def gpu(request):
    """The real GPU with `--device cuda`, and else the emulator."""
    if request.config.getoption("--device") == "cpu":
        yield request.getfixturevalue("emulated")
        return
    import cupy

    from tests.cuda.emulator import standin
    from tests.cuda.gpu import Gpu

    # Without the pool, compute-sanitizer sees where each array ends.
    with cupy.cuda.using_allocator(None):
        yield Gpu(standin.machine if cupy is standin.cupy else None)  # the first in a rehearsal
