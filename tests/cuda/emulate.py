"""A pytest plugin that gives the whole suite the emulator as its GPU:

pytest -p tests.cuda.emulate --device cuda --ignore tests/cuda -k cuda
"""

import pytest

from tests.cuda.emulator.machine import Machine
from tests.cuda.emulator.standin import install


@pytest.fixture(scope="session", autouse=True)
def emulated_gpu(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("kernels"))
    with install(machine):
        yield
    machine.stop()
