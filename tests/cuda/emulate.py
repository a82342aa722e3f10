"""A pytest plugin that gives the whole suite the emulator as its GPU:

pytest -p tests.cuda.emulate --device cuda --ignore tests/cuda -k cuda
"""

from contextlib import contextmanager

import pytest

from tests.cuda.emulator.compiler import Compiler
from tests.cuda.emulator.machine import Machine
from tests.cuda.emulator.standin import install


@contextmanager
def emulated_cupy(folder, runner_in=None):
    """Kernels are built in `folder`. Processes that name one `runner_in` build the runner once."""
    if runner_in:
        (folder / "runner").symlink_to(Compiler(runner_in).runner())
    machine = Machine(folder)
    try:
        with install(machine):
            yield
    finally:
        machine.stop()


@pytest.fixture(scope="session", autouse=True)
def emulated_gpu(tmp_path_factory):
    with emulated_cupy(tmp_path_factory.mktemp("kernels")):
        yield
