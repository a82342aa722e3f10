"""The tests of integers that do not fit, on the CUDA kernels."""

import pytest

from tests.test_overflow import *  # noqa: F403

pytestmark = pytest.mark.paths("tuned")  # one run of each, which `path` sends elsewhere


@pytest.fixture
def path(gpu):
    return gpu
