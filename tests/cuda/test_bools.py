"""Any byte but 0 is a true bool on a GPU too."""

import pytest

import megarray
from tests.support.bools import BOOL_CALLS, check_bool_call
from tests.support.kernels import ran

TUNED = ["sum over None", "max over 0", "min over 3", "warp turned of 3"]


@pytest.mark.parametrize("name", TUNED)
def test_our_kernels(gpu, name):
    with ran() as names:
        check_bool_call(gpu, name)
    assert all(name.startswith("cuda.") for name in names)


@pytest.mark.parametrize("name", BOOL_CALLS)
def test_cupys_kernels(gpu, name):
    with megarray.config_context(kernels=False):
        check_bool_call(gpu, name)
