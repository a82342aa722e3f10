"""The CUDA kernels on signed types with zero points."""

import pytest

from tests.support.calls import case
from tests.support.rescaling import signed
from tests.test_signed_zero_points import QUICK, SLOW


@pytest.mark.parametrize("name", [QUICK[-2], *SLOW[::3]])
def test_a_call_with_its_unsigned_types_made_signed(gpu, name):
    signed(case(name)).check(gpu)
