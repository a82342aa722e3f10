"""The copy that holds the border of planes."""

import numpy as np
import pytest

import megarray
from tests import reference
from tests.cpu.guards import guarded_writes  # noqa: F401
from tests.support.arrays import guarded, random
from tests.support.compare import assert_matches
from tests.support.kernels import ran

pytestmark = pytest.mark.usefixtures("guarded_writes")


@pytest.mark.parametrize("border_mode", ["replicate", "reflect", "reflect_101", "wrap"])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_rows_of_any_width(rng, dtype, border_mode):
    for (height, width), side in zip(
        [(300, 1), (9, 5), (11, 70)], ["before", "after"] * 2, strict=False
    ):
        x, weight = random(rng, (2, 16, height, width), dtype), random(rng, (16, 1, 3, 3), dtype)
        padding = tuple(map(tuple, rng.integers(1, 8, (2, 2)).tolist()))
        options = {"padding": padding, "groups": 16, "border_mode": border_mode}
        with ran() as names:
            out = megarray.conv2d(guarded(x, side=side), weight, **options)
        assert "cpu.pad" in names
        assert_matches(out, reference.conv2d(x, weight, **options))
        np.testing.assert_array_equal(megarray.conv2d(np.asfortranarray(x), weight, **options), out)
